"""ResNet18 for small images (appendix C.2)."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from nhtlib.models.cnn import Mode, initialise


class _Halving(nn.Conv2d):
    """A 1 x 1 convolution with a stride of 2, as a slice and then a stride of 1.

    oneDNN's strided kernel writes outside its buffer when a channels-last input has few channels
    (uxlfoundation/oneDNN#6035), which crashes narrow networks on a CPU.
    """

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input[:, :, ::2, ::2])


class ResNet18(nn.Module):
    """torchvision's ResNet18 with a 3 x 3 stem and no max-pool, at any width.

    Its four stages have 2, 4, 8 and 16 times `width` channels, and GroupNorm has `width` groups,
    so a width of 32 is the standard network. No convolution has a bias, even with no normalisation.
    """

    def __init__(
        self, model: str, classes: int, width: int, init_mode: Mode, init_variance: float
    ) -> None:
        super().__init__()
        # Here, because importing torchvision costs each worker seconds.
        from torchvision.models.resnet import BasicBlock

        layers: dict[str, Callable[[int], nn.Module]] = {
            "resnet18": nn.Identity,
            "resnet18_groupnorm": partial(nn.GroupNorm, width),
            "resnet18_batchnorm": nn.BatchNorm2d,
        }
        normalise, channels = layers[model], 2 * width
        self.conv1 = nn.Conv2d(3, channels, 3, padding=1, bias=False)
        self.bn1 = normalise(channels)
        for number, stride in enumerate([1, 2, 2, 2], start=1):
            wider, skip = stride * channels, None
            if stride > 1:
                skip = nn.Sequential(_Halving(channels, wider, 1, bias=False), normalise(wider))
            first = BasicBlock(channels, wider, stride, skip, norm_layer=normalise)
            second = BasicBlock(wider, wider, norm_layer=normalise)
            self.add_module(f"layer{number}", nn.Sequential(first, second))
            channels = wider
        self.head = nn.Linear(channels, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                initialise(module, init_mode, init_variance)

    def features(self, images: Tensor) -> Tensor:
        """Map images to the head's input, (batch, 16 * width)."""
        x: Tensor = self.bn1(self.conv1(images)).relu_()
        for number in range(1, 5):
            x = self.get_submodule(f"layer{number}")(x)
        return x.permute(0, 2, 3, 1).mean((1, 2))  # as in SimpleCNN

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits
