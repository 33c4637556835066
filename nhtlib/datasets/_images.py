"""The form in which an image data set reaches training."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Split(NamedTuple):
    images: NDArray[np.uint8]  # (count, height, width, 3), RGB
    labels: NDArray[np.int64]  # (count,)


class Images(NamedTuple):
    train: Split
    test: Split
