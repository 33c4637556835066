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


class Grouped(NamedTuple):
    """Images with attributes, any two of which divide them into groups."""

    images: NDArray[np.uint8]  # (count, size, size, 3), RGB
    attributes: NDArray[np.uint8]  # (count, attributes), in the order of ATTRIBUTES
    split: NDArray[np.uint8]  # (count,), an index into SPLITS


Data = Images | Grouped
SPLITS = ("train", "val", "test")
MOST_GROUPS = 256
ATTRIBUTES = {
    "folder": ("label", "group"),  # a user's own; all other attributes are 0 or 1
    "waterbirds": ("y", "place"),  # 1 is a waterbird, and a background of water
    "celeba": (
        *("5_o_Clock_Shadow", "Arched_Eyebrows", "Attractive", "Bags_Under_Eyes", "Bald", "Bangs"),
        *("Big_Lips", "Big_Nose", "Black_Hair", "Blond_Hair", "Blurry", "Brown_Hair"),
        *("Bushy_Eyebrows", "Chubby", "Double_Chin", "Eyeglasses", "Goatee", "Gray_Hair"),
        *("Heavy_Makeup", "High_Cheekbones", "Male", "Mouth_Slightly_Open", "Mustache"),
        *("Narrow_Eyes", "No_Beard", "Oval_Face", "Pale_Skin", "Pointy_Nose", "Receding_Hairline"),
        *("Rosy_Cheeks", "Sideburns", "Smiling", "Straight_Hair", "Wavy_Hair", "Wearing_Earrings"),
        *("Wearing_Hat", "Wearing_Lipstick", "Wearing_Necklace", "Wearing_Necktie", "Young"),
    ),
}


def groups(
    attributes: NDArray[np.uint8], task: str, first: str, second: str, values: int = 2
) -> NDArray[np.int64]:
    """Each image's group: its `first` attribute times the `values` of its `second`, plus that."""
    high, low = (attributes[:, ATTRIBUTES[task].index(name)] for name in (first, second))
    return values * high.astype(np.int64) + low
