"""The paper's six-layer SimpleCNN (appendix C.1)."""

from typing import Literal

from torch import Tensor, nn

Mode = Literal["fan_in", "fan_out"]


def initialise(conv: nn.Conv2d, mode: Mode, variance: float) -> None:
    """Draw the weights at `variance` times Kaiming's variance."""
    nn.init.kaiming_normal_(conv.weight, mode=mode, nonlinearity="relu")
    conv.weight.data *= variance**0.5


class SimpleCNN(nn.Module):
    """Six bias-free 3 x 3 convolutions with ReLU, a global mean and a linear head.

    Maps images (batch, 3, height, width) to logits (batch, classes). The channels are 1, 1, 2,
    2, 4 and 4 times `width`. Convolutions start at `init_variance` times Kaiming's variance;
    the head keeps PyTorch's default, as torchvision's heads do.
    """

    def __init__(self, classes: int, width: int, init_mode: Mode, init_variance: float) -> None:
        super().__init__()
        channels = 3
        layers = [(1, 1), (1, 1), (2, 2), (2, 1), (4, 2), (4, 1)]
        for number, (multiple, stride) in enumerate(layers, start=1):
            conv = nn.Conv2d(channels, multiple * width, 3, stride, padding=1, bias=False)
            initialise(conv, init_mode, init_variance)
            self.add_module(f"conv{number}", conv)
            channels = multiple * width
        self.head = nn.Linear(channels, classes)

    def features(self, images: Tensor) -> Tensor:
        """Map images to the head's input, (batch, 4 * width)."""
        x = images
        for layer in self.children():
            if layer is not self.head:
                x = layer(x).relu_()
        # A mean, because adaptive pooling has no deterministic backward pass on CUDA. Taken in
        # channels-last order, so that its gradient arrives in that order too.
        return x.permute(0, 2, 3, 1).mean((1, 2))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits
