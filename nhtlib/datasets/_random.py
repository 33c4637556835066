"""Random streams that depend on nothing but their name and numbers."""

import zlib

import numpy as np


def stream(purpose: str, *numbers: int) -> np.random.RandomState:
    """An independent generator for each `purpose`, seed and epoch.

    No generator lives across steps, so a resumed run needs no random state, and every device
    sees the same batches. NumPy has frozen `RandomState`; its newer generators may change.
    """
    return np.random.RandomState([zlib.crc32(purpose.encode()), *numbers])
