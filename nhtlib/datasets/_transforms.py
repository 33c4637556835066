"""Image transforms on whole batches. Images are (batch, size, size, 3), from 0 to 255."""

import torch
from torch import Tensor
from torch.nn import functional as F


def shrink(images: Tensor, size: int) -> Tensor:
    """Convert to floats, and average blocks of pixels down to `size` x `size`."""
    x = images.float()
    factor = x.shape[1] // size
    if factor == 1:
        return x
    return F.avg_pool2d(x.permute(0, 3, 1, 2), factor).permute(0, 2, 3, 1)


def crop_and_flip(images: Tensor, padding: int, top: Tensor, left: Tensor, flip: Tensor) -> Tensor:
    """Pad with black, cut each image out at its `top` and `left`, and mirror it if `flip`."""
    count, size = images.shape[:2]
    side = size + 2 * padding
    padded = F.pad(images, (0, 0, padding, padding, padding, padding))
    ramp = torch.arange(size, device=images.device)
    rows = (torch.arange(count, device=images.device) * side + top)[:, None] + ramp
    columns = left[:, None] + torch.where(flip[:, None] > 0, size - 1 - ramp, ramp)
    pixels = rows[:, :, None] * side + columns[:, None, :]
    return padded.reshape(-1, 3).index_select(0, pixels.flatten()).view(count, size, size, 3)


def paint_border(images: Tensor, colours: Tensor, width: int) -> Tensor:
    """Overwrite the outer `width` pixels of each image with its colour, (batch, 3)."""
    inside = slice(width, images.shape[1] - width)
    painted = colours[:, None, None, :].expand_as(images).contiguous()
    painted[:, inside, inside] = images[:, inside, inside]
    return painted
