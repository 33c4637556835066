"""Generated images for the smoke profile and the tests. They say nothing of real ones.

Integer arithmetic throughout, so that every machine makes the same pixels.
"""

import numpy as np

from nhtlib.datasets._images import ATTRIBUTES, Data, Grouped, Images, Split
from nhtlib.datasets._random import stream


def generate(task: str, size: int = 32) -> Data:
    return classes() if task == "cifar" else _grouped(len(ATTRIBUTES[task]), size)


def classes() -> Images:
    """2,000 training and 500 test images: a blocky pattern per class, under blocky noise."""
    random = stream("stand-in")
    patterns = random.randint(96, size=(10, 4, 4, 3), dtype=np.int64)

    def split(count: int) -> Split:
        labels = np.arange(count, dtype=np.int64) % 10
        blocks = patterns[labels] + random.randint(160, size=(count, 4, 4, 3), dtype=np.int64)
        return Split(blocks.repeat(8, axis=1).repeat(8, axis=2).astype(np.uint8), labels)

    return Images(split(2000), split(500))


def _grouped(count: int, size: int) -> Grouped:
    """400, 100 and 100 images with `count` attributes, which mostly agree. Each adds a pattern."""
    random = stream("stand-in groups")
    attributes = random.randint(2, size=(600, 1)) ^ (random.randint(8, size=(600, count)) == 0)
    patterns = attributes @ random.randint(192 // count, size=(count, 48), dtype=np.int64)
    blocks = (patterns + random.randint(64, size=(600, 48), dtype=np.int64)).reshape(-1, 4, 4, 3)
    block_of = np.arange(size) * 4 // size
    images = np.ascontiguousarray(blocks.astype(np.uint8)[:, block_of][:, :, block_of])
    split = np.repeat(np.arange(3, dtype=np.uint8), [400, 100, 100])
    return Grouped(images, attributes.astype(np.uint8), split)
