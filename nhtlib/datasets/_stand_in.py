"""Generated images in CIFAR-10's shape, for the smoke profile. They say nothing of real ones."""

import numpy as np

from nhtlib.datasets._images import Images, Split
from nhtlib.datasets._random import stream


def generate() -> Images:
    """2,000 training and 500 test images: a blocky pattern per class, under blocky noise.

    Integer arithmetic throughout, so that every machine makes the same pixels.
    """
    random = stream("stand-in")
    patterns = random.randint(96, size=(10, 4, 4, 3), dtype=np.int64)

    def split(count: int) -> Split:
        labels = np.arange(count, dtype=np.int64) % 10
        blocks = patterns[labels] + random.randint(160, size=(count, 4, 4, 3), dtype=np.int64)
        return Split(blocks.repeat(8, axis=1).repeat(8, axis=2).astype(np.uint8), labels)

    return Images(split(2000), split(500))
