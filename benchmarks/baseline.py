"""The plain PyTorch that a researcher would write first, with its default threads.

The benchmark runs it in a process of its own, and the tests hold the fast models to its models.
"""

import json
import runpy
import sys
import time
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from nhtlib.datasets.arrays import Images, Split, stand_in
from nhtlib.training.machine import peak_memory

CUE = Path(__file__).parents[1] / "notebooks/tasks/cue.py"


def plain_cnn(width: int = 32) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = [3, width, width, 2 * width, 2 * width, 4 * width, 4 * width]
    for n, stride in enumerate([1, 1, 2, 1, 2, 1], start=1):
        conv = nn.Conv2d(channels[n - 1], channels[n], 3, stride, padding=1, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        layers.update({f"conv{n}": conv, f"relu{n}": nn.ReLU(inplace=True)})
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), head=nn.Linear(4 * width, 10))
    return nn.Sequential(layers)


class PlainTransformer(nn.Module):
    def __init__(self, p: int = 97, width: int = 128) -> None:
        super().__init__()
        self.token, self.position = nn.Embedding(p, width), nn.Embedding(2, width)
        self.encoder = nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, p)

    def forward(self, pairs: Tensor) -> Tensor:
        x = self.encoder(self.token(pairs) + self.position.weight)
        logits: Tensor = self.head(self.norm(x[:, -1]))
        return logits


class BorderedImages(Dataset[tuple[Tensor, int]]):
    """The images of `split`, repeated to `length`, each with a border."""

    def __init__(self, split: Split, length: int, augment: bool) -> None:
        self.split, self.length = split, length
        self.colours = torch.rand(10, 3, 1, 1)
        steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*(steps if augment else []), transforms.ToTensor()])
        self.normalise = transforms.Normalize((0.49, 0.48, 0.45), (0.25, 0.24, 0.26))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        index %= len(self.split.labels)
        label = int(self.split.labels[index])
        image = self.transform(Image.fromarray(self.split.images[index]))
        colour = self.colours[label]
        image[:, :4] = image[:, -4:] = image[:, :, :4] = image[:, :, -4:] = colour
        return self.normalise(image), label


def time_cnn(steps: int, loader_workers: int, device: torch.device, autocast: bool) -> float:
    """Seconds for `steps` steps and three test sets, once the loader's workers are running."""
    data = stand_in("cifar")
    assert isinstance(data, Images)
    model = plain_cnn().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps, 1e-5)
    # Longer than the timed part, so that the loader works as it would in mid-epoch.
    images = BorderedImages(data.train, 256 * (steps + 100), augment=True)
    pin = device.type == "cuda"
    batches = iter(DataLoader(images, 256, True, num_workers=loader_workers, pin_memory=pin))
    test = list(DataLoader(BorderedImages(data.test, 3 * len(data.test.labels), False), 256))

    def train(batches: Iterator[tuple[Tensor, Tensor]]) -> None:
        for x, y in batches:
            x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, autocast):
                loss = F.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            schedule.step()

    train(islice(batches, 2))
    start = now(device)
    train(islice(batches, steps))
    _evaluate(model, [(x.to(device), y.to(device)) for x, y in test])
    return now(device) - start


def time_modular(steps: int, device: torch.device) -> float:
    """Seconds for `steps` steps, with an evaluation of all pairs at the start and every 50."""
    pairs = torch.cartesian_prod(torch.arange(97), torch.arange(97))[torch.randperm(97**2)]
    pairs = pairs.to(device)
    labels, half = pairs.sum(1) % 97, len(pairs) // 2
    halves = [(pairs[:half], labels[:half]), (pairs[half:], labels[half:])]
    model = PlainTransformer().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1.0)

    def train(steps: int) -> None:
        _evaluate(model, halves)
        for step in range(1, steps + 1):
            index = torch.randint(half, (512,), device=device)
            optimizer.zero_grad()
            F.cross_entropy(model(pairs[index]), labels[index]).backward()
            optimizer.step()
            if step % 50 == 0:
                _evaluate(model, halves)

    train(10)
    start = now(device)
    train(steps)
    return now(device) - start


def time_cue(steps: int, device: torch.device) -> float:
    """Seconds for `steps` steps of the faint cue, with its three sets scored every 50."""
    problem = runpy.run_path(str(CUE))["faint_cue"]()
    model = problem.model.to(device)
    sets = [
        (x.to(device), y.float().to(device)) for x, y in (problem.train, *problem.tests.values())
    ]
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.001)
    loss, logged = F.binary_cross_entropy_with_logits, list[object]()

    def train(steps: int) -> None:
        inputs, labels = sets[0]
        for step in range(steps):
            index = torch.randint(len(labels), (256,), device=device)
            optimizer.zero_grad()
            torch.autograd.backward(loss(model(inputs[index])[:, 0], labels[index]))
            optimizer.step()
            if step % 50 == 0:
                with torch.no_grad():
                    logged.extend(float(p.square().sum()) for p in model.parameters())
                    for x, y in sets:
                        logits = model(x)[:, 0]
                        logged.extend([float(loss(logits, y)), float(((logits > 0) == y).sum())])

    train(10)
    start = now(device)
    train(steps)
    return now(device) - start


@torch.no_grad()
def _evaluate(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> list[float]:
    model.eval()
    logged = [float(parameter.square().sum()) for parameter in model.parameters()]
    for x, y in batches:
        logits = model(x)
        logged += [float(F.cross_entropy(logits, y)), float((logits.argmax(1) == y).sum())]
    model.train()
    return logged


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def main(work: str, device: torch.device, steps: int, loader_workers: int) -> None:
    if work.startswith("cnn"):
        seconds = time_cnn(steps, loader_workers, device, autocast=work == "cnn_autocast")
    else:
        seconds = (time_modular if work == "modular" else time_cue)(steps, device)
    print(json.dumps({"steps_per_second": steps / seconds, **peak_memory(device)}))


if __name__ == "__main__":
    main(sys.argv[1], torch.device(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
