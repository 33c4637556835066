"""The fast models against the plain ones, and against published counts."""

from collections import OrderedDict
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import resnet18

from baseline import PlainTransformer, plain_cnn
from nhtlib.models.cnn import SimpleCNN
from nhtlib.models.resnet import ResNet18
from nhtlib.models.transformer import AVAILABLE, OneDnnLinear, Transformer
from nhtlib.training import count_parameters


def test_parameter_counts_are_the_papers():
    assert count_parameters("cifar") == 287_850
    assert count_parameters("modular") == 223_713
    assert count_parameters("celeba") == 286_818
    assert count_parameters("cifar", model="resnet18") == 11_164_362
    assert count_parameters("cifar", model="resnet18_groupnorm") == 11_173_962
    assert count_parameters("cifar", model="resnet18_batchnorm") == 11_173_962


def assert_same_function(fast, plain, inputs, classes):
    for parameter in fast.parameters():  # so that zero biases and unit gains hide nothing
        parameter.data += torch.randn_like(parameter) / max(20, len(parameter))
    plain.load_state_dict(fast.state_dict())
    labels = torch.randint(classes, (len(inputs),))
    outputs = [model.double()(inputs) for model in (fast, plain)]
    torch.testing.assert_close(*outputs, rtol=1e-9, atol=1e-11)
    for logits in outputs:
        F.cross_entropy(logits, labels).backward()
    gradients = [{n: p.grad for n, p in model.named_parameters()} for model in (fast, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-11)


def test_transformer_has_the_plain_outputs_and_gradients():
    torch.manual_seed(0)
    assert_same_function(
        Transformer(97, 128, 4, 4), PlainTransformer(), torch.randint(97, (512, 2)), 97
    )


@pytest.mark.skipif(not AVAILABLE, reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs", "biased"), [(128, 512, 1), (512, 97, 1), (7, 9, 0)])
def test_the_onednn_layer_has_the_plain_outputs_and_gradients(inputs, outputs, biased):
    torch.manual_seed(0)
    shapes = [(50, inputs), (outputs, inputs), (outputs,)][: 2 + biased]
    given = [torch.randn(shape, requires_grad=True) for shape in shapes]
    upstream = torch.randn(50, outputs)
    fast, plain = OneDnnLinear.apply(*[*given, None][:3]), F.linear(*given)
    found = [(y, *torch.autograd.grad(y, given, upstream)) for y in (fast, plain)]
    torch.testing.assert_close(*found, rtol=1e-5, atol=2e-4)


def test_cnn_has_the_plain_outputs_and_gradients():
    torch.manual_seed(0)
    fast = SimpleCNN(10, 32, "fan_out", 1).to(memory_format=torch.channels_last)
    assert_same_function(fast, plain_cnn(), torch.randn(4, 3, 32, 32).double(), 10)


@pytest.mark.parametrize(
    ("norm", "layer"),
    [
        ("resnet18", nn.Identity),
        ("resnet18_groupnorm", partial(nn.GroupNorm, 32)),
        ("resnet18_batchnorm", nn.BatchNorm2d),
    ],
)
def test_resnet_has_torchvisions_outputs_and_gradients(norm, layer):
    torch.manual_seed(0)
    adapted = resnet18(num_classes=10, norm_layer=layer)
    adapted.conv1, adapted.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    layers = OrderedDict(list(adapted.named_children())[:-1], flat=nn.Flatten(), head=adapted.fc)
    ours = ResNet18(norm, 10, 32, "fan_out", 1)
    for stage in (ours.layer1, ours.layer2, ours.layer3, ours.layer4):
        assert stage[1].conv2.weight.var().item() == pytest.approx(
            2 / 9 / len(stage[1].conv2.weight), 0.05
        )
    assert_same_function(ours, nn.Sequential(layers), torch.randn(3, 3, 16, 16).double(), 10)


@pytest.mark.parametrize(
    ("mode", "variance", "expected"),
    # Kaiming gives a layer V = 2 x its input channels (fan-out) or output channels (fan-in).
    [("fan_out", 1, 2 * 323), ("fan_out", 0.5, 323), ("fan_in", 1, 2 * 448)],
)
def test_initial_norm_is_kaimings(mode, variance, expected):
    torch.manual_seed(0)
    model = SimpleCNN(10, 32, mode, variance)
    weights = [p.detach() for n, p in model.named_parameters() if n.startswith("conv")]
    assert float(sum(w.square().sum() for w in weights)) == pytest.approx(expected, rel=0.02)


def test_a_narrow_resnet_has_the_same_gradients_in_single_and_double_precision():
    """Only single precision goes through oneDNN, whose strided 1 x 1 kernel fails at this width."""
    torch.manual_seed(0)
    model, images = ResNet18("resnet18", 10, 2, "fan_out", 1), torch.randn(64, 3, 16, 16)
    gradients = []
    for dtype in (torch.float32, torch.float64):
        model.to(dtype, memory_format=torch.channels_last)
        loss = model(images.to(dtype, memory_format=torch.channels_last)).square().mean()
        gradients.append(torch.autograd.grad(loss, list(model.parameters())))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3, check_dtype=False)
