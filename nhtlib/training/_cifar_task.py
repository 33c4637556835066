"""Coloured CIFAR-10 (appendix C.4): its borders, batches and four test sets."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from nhtlib.datasets._images import Images
from nhtlib.datasets._random import stream
from nhtlib.datasets._transforms import crop_and_flip, paint_border, shrink
from nhtlib.models._cnn import SimpleCNN
from nhtlib.training._spec import CifarSpec
from nhtlib.training._task import Row, Task, logit_scale, score

CLASSES = 10
MEAN, STD = (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)  # of the training set, from 0 to 255
GREY = 128.0
# On a CPU, a slice whose first-layer output has this many numbers stays in the cache.
CACHED_ACTIVATIONS = 2**19
RIDGE = 1e-3


class CifarTask(Task):
    """Images whose border has the class's colour with probability `rho`, else another class's.

    The test sets are `colored` (right border), `clean` (no border), `conflict` (wrong border)
    and `shortcut` (a border on grey).
    """

    model: SimpleCNN

    def __init__(self, spec: CifarSpec, data: Images, device: torch.device) -> None:
        self.spec, self.data, self.device = spec, data, device
        self.model = SimpleCNN(CLASSES, spec.width, spec.init_mode, spec.init_variance)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.steps_per_epoch = math.ceil(len(data.train.labels) / spec.batch_size)
        cached = max(1, CACHED_ACTIVATIONS // (spec.image_size**2 * spec.width))
        self.slice_size = cached if device.type == "cpu" else spec.batch_size
        self.eval_slice = cached if device.type == "cpu" else 2000

        # On a CPU these share the memory-mapped arrays, and so do all workers.
        self.train_images = self._tensor(data.train.images)
        self.train_labels = self._tensor(data.train.labels)
        self.test_images = self._tensor(data.test.images)
        colours = [list(bytes.fromhex(colour)) for colour in spec.palette.split()]
        self.palette = torch.tensor(colours, dtype=torch.float32, device=device)
        self.mean, self.std = torch.tensor([MEAN, STD], device=device).unbind()

        # With 40 evaluations, these are the same fractions of the run as epochs 1, 5, ... 200.
        fifths = [1, *range(5, 5 * spec.evaluations + 1, 5)]
        self.eval_steps = {spec.steps * fifth // fifths[-1] for fifth in fifths}

    def draw(self, epoch: int) -> NDArray[np.int64]:
        spec = self.spec
        random = stream("batches", spec.seed, epoch)
        shape = (self.steps_per_epoch, spec.batch_size)
        # The last batch is filled from the start of the order, so every step has one shape.
        index = np.resize(random.permutation(len(self.data.train.labels)), shape)
        top, left = random.randint(2 * spec.crop_padding + 1, size=(2, *shape))
        flip = random.randint(2, size=shape) * spec.flip
        colour = self._train_colours(epoch if spec.colour_draw == "each_epoch" else 0)[index]
        return np.stack([index, top, left, flip, colour], axis=1).astype(np.int64)

    def batch(self, draws: Tensor) -> tuple[Tensor, Tensor]:
        spec = self.spec
        index, top, left, flip, colour = draws.unbind()
        x = shrink(self.train_images.index_select(0, index), spec.image_size)
        if spec.border_placement == "before_crop":
            x = crop_and_flip(self._paint(x, colour), spec.crop_padding, top, left, flip)
        else:
            x = self._paint(crop_and_flip(x, spec.crop_padding, top, left, flip), colour)
        return self._normalise(x), self.train_labels.index_select(0, index)

    def evaluates_at(self, step: int) -> bool:
        return step in self.eval_steps

    def measure(self, final: bool) -> Row:
        spec, (train, test), head = self.spec, self.data, self.model.head
        seen = _first_of_each_class(train.labels, spec.eval_size // CLASSES)
        held = _first_of_each_class(test.labels, None if final else spec.eval_size // CLASSES)
        seen_labels, held_labels = self._tensor(train.labels[seen]), self._tensor(test.labels[held])

        seen_colours = self._train_colours(0)[seen]
        train_logits = head(self._features(self.train_images, seen, seen_colours))
        row = score("train", train_logits, seen_labels)
        row["train_spurious_acc"] = float(np.mean(seen_colours == train.labels[seen]))
        row["logit_scale"] = logit_scale(train_logits)

        # Test borders ignore the seed: every run is scored on the same images.
        right = 1.0 if spec.colored_test == "always_right" else spec.rho
        for name, rho in (("colored", right), ("conflict", 0.0)):
            colours = border_colours(test.labels, rho, stream("test colours"))[held]
            row |= score(name, head(self._features(self.test_images, held, colours)), held_labels)
        clean = self._features(self.test_images, held)
        row |= score("clean", head(clean), held_labels)

        # Grey images differ in their border alone, so one per class is the whole test set.
        classes = np.arange(CLASSES)
        grey = torch.full((CLASSES, 32, 32, 3), GREY, device=self.device)
        row |= score(
            "shortcut", head(self._features(grey, classes, classes)), self._tensor(classes)
        )

        borderless = self._features(self.train_images, seen)
        row["refit_acc"] = refit_accuracy(borderless, seen_labels, clean, held_labels)
        return row

    def _train_colours(self, epoch: int) -> NDArray[np.int64]:
        random = stream("colours", self.spec.seed, epoch)
        return border_colours(self.data.train.labels, self.spec.rho, random)

    def _features(
        self, images: Tensor, index: NDArray[np.int64], colours: NDArray[np.int64] | None = None
    ) -> Tensor:
        """The head's input for `images[index]`, not augmented, with borders if `colours`."""
        features = []
        for start in range(0, len(index), self.eval_slice):
            part = slice(start, start + self.eval_slice)
            x = shrink(images.index_select(0, self._tensor(index[part])), self.spec.image_size)
            if colours is not None:
                x = self._paint(x, self._tensor(colours[part]))
            features.append(self.model.features(self._normalise(x)))
        return torch.cat(features)

    def _paint(self, images: Tensor, colours: Tensor) -> Tensor:
        return paint_border(images, self.palette.index_select(0, colours), self.spec.border)

    def _normalise(self, images: Tensor) -> Tensor:
        # The permutation only relabels the axes: the result is channels-last as it stands.
        return ((images - self.mean) / self.std).permute(0, 3, 1, 2)

    def _tensor(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def border_colours(
    labels: NDArray[np.int64], rho: float, random: np.random.RandomState
) -> NDArray[np.int64]:
    """Each image's own class with probability `rho`, else any of the other nine."""
    right = random.random_sample(len(labels)) < rho
    wrong = (labels + random.randint(1, CLASSES, size=len(labels))) % CLASSES
    return np.where(right, labels, wrong)


def refit_accuracy(train: Tensor, train_labels: Tensor, test: Tensor, test_labels: Tensor) -> float:
    """Test accuracy of a new head, fitted to standardised features by ridge regression."""
    train, test = train.cpu().double(), test.cpu().double()
    if not train.isfinite().all():
        return math.nan
    mean, std = train.mean(0), train.std(0) + 1e-8
    x = (train - mean) / std
    gram = x.T @ x + RIDGE * len(x) * torch.eye(x.shape[1], dtype=x.dtype)
    weights = torch.linalg.solve(gram, x.T @ F.one_hot(train_labels.cpu(), CLASSES).double())
    return score("refit", (test - mean) / std @ weights, test_labels.cpu())["refit_acc"]


def _first_of_each_class(labels: NDArray[np.int64], count: int | None) -> NDArray[np.int64]:
    return np.concatenate([np.flatnonzero(labels == label)[:count] for label in range(CLASSES)])
