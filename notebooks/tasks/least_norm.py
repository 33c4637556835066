"""The two-layer ReLU network of least norm that classifies a few points at margin 1.

Once each neuron's input weights and bias are scaled to length 1, the network's cost is the L1 norm
of its output weights. That makes a linear programme with one variable for each possible neuron. We
solve it over a few neurons, add those that would lower the cost, and repeat (column generation).
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

MOST_OF_A_CLASS = 16  # the search visits every subset of a class
GAP, MOST_ROUNDS, NEW_NEURONS, SWEEPS = 1e-4, 300, 40, 200
Predict = Callable[[np.ndarray], np.ndarray]


class Solution(NamedTuple):
    """A network's `cost`, a `bound` that no network can beat, and the network itself.

    Each row of `neurons` holds one neuron's input weights and bias, and `weights` has the output's.
    """

    cost: float
    bound: float
    neurons: np.ndarray
    weights: np.ndarray

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(_with_bias(inputs) @ self.neurons.T, 0) @ self.weights)


def least_norm(inputs: np.ndarray, labels: np.ndarray) -> tuple[float, Predict]:
    """Return the least sum of |v_j| ‖(w_j, b_j)‖ at margin 1, which is half of V, and the network.

    `inputs` has shape (n, d), and `labels` has shape (n,) and values of -1 and 1. The network maps
    inputs of shape (m, d) to outputs of shape (m,). It has no output bias.
    """
    found = solve(inputs, labels)
    return found.cost, found.predict


def solve(inputs: np.ndarray, labels: np.ndarray) -> Solution:
    """Do what `least_norm` does, and also return the dual bound."""
    points, signs = _distinct(inputs, labels)
    # Start from many random neurons, and one that points at each example.
    neurons = np.vstack([np.random.RandomState(0).randn(50 * len(signs), points.shape[1]), points])
    bound = 0.0
    for _ in range(MOST_ROUNDS):
        neurons = neurons / np.linalg.norm(neurons, axis=1, keepdims=True)
        margins = signs[:, None] * np.maximum(points @ neurons.T, 0)
        programme = np.ones(2 * len(neurons)), np.hstack([-margins, margins]), -np.ones(len(signs))
        found = linprog(*programme)
        if not found.success:  # the simplex method can lose its way among nearly equal neurons
            found = linprog(*programme, method="highs-ipm")
        if not found.success:
            raise ValueError("some inputs with opposite labels are too close to tell apart.")
        weights, prices = np.subtract(*found.x.reshape(2, -1)), -found.ineqlin.marginals
        used, pulls = weights != 0, (prices * signs)[:, None] * points
        network = neurons[used], weights[used]
        # Prices that no neuron can earn more than 1 from are feasible in the dual programme.
        searches = [_best_neurons(pulls[signs == s] * s, pulls[signs != s] * -s) for s in (1, -1)]
        bound = max(bound, prices.sum() / max(most for most, _ in searches))
        if found.fun - bound <= GAP * found.fun:
            break
        useful = used | (np.abs(prices @ margins) > 0.9)
        neurons = np.vstack([neurons[useful], *(best for _, best in searches)])
    return Solution(float(found.fun), float(bound), *network)


def _best_neurons(own: np.ndarray, other: np.ndarray) -> tuple[float, np.ndarray]:
    """Maximise sum(relu(own @ u)) - sum(relu(other @ u)) over unit vectors u.

    Returns an upper bound on the maximum, and the best vectors found. If u fires on a given subset
    of `own`, the maximum is the distance from that subset's sum to the nearest t @ other with t in
    [0, 1]. Any such t overstates the distance, so the bound holds however early the descent stops.
    """
    own, other = (rows[rows.any(axis=1)] for rows in (own, other))
    gaps = np.array(list(itertools.product((0.0, 1.0), repeat=len(own)))) @ own
    shares = np.zeros((len(other), len(gaps)))
    for _ in range(SWEEPS):
        before = gaps.copy()
        for share, row in zip(shares, other, strict=True):
            change = np.clip(share + gaps @ row / (row @ row), 0, 1) - share
            share += change
            gaps -= change[:, None] * row
        lengths = np.linalg.norm(gaps, axis=1)
        moved = np.abs(gaps - before).max()
        keep = lengths >= min(1, lengths.max())  # a shorter gap can neither help nor be the largest
        gaps, shares, lengths = gaps[keep], shares[:, keep], lengths[keep]
        if moved < GAP / 100:
            break
    best = np.argsort(-lengths, kind="stable")[:NEW_NEURONS]
    return max(1, float(lengths.max())), gaps[best[lengths[best] > 0]]


def _with_bias(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([inputs, np.ones(len(inputs))])


def _distinct(inputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Check the data, drop repeated examples, and append the constant input."""
    inputs, labels = np.asarray(inputs, float), np.asarray(labels, float)
    if inputs.ndim != 2 or labels.shape != inputs.shape[:1] or not np.isfinite(inputs).all():
        raise ValueError("give finite inputs of shape (n, d), and labels of shape (n,).")
    if set(labels) != {-1, 1}:
        raise ValueError("the labels must be -1 and 1, and both must occur.")
    rows = np.unique(np.column_stack([inputs, labels]), axis=0)
    if len(np.unique(inputs, axis=0)) < len(rows):
        raise ValueError("one input has both labels, so no network fits. Remove one of the two.")
    if (most := np.unique(rows[:, -1], return_counts=True)[1].max()) > MOST_OF_A_CLASS:
        limit = f"the limit is {MOST_OF_A_CLASS}. Keep only the features that decide the label."
        raise ValueError(f"a class has {most} distinct inputs, and {limit}")
    return _with_bias(rows[:, :-1]), rows[:, -1]
