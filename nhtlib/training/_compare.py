"""Whether a retrained run agrees with its record."""

from typing import Any, NamedTuple

import numpy as np

Record = dict[str, Any]
_ACCURACIES = ("train_acc", "val_acc", "test_acc", "clean_acc", "colored_acc")
# On another machine sums are ordered differently. A run starts alike, and then drifts.
TOLERANCES = {
    "initial V": 1e-4,
    "mean V": 0.15,
    "mean accuracy": 0.1,
    "final accuracy": 0.1,
    "length": 0.25,
}


class Comparison(NamedTuple):
    agrees: bool
    words: str


def compare(stored: Record, fresh: Record) -> Comparison:
    """Equality on one kind of machine, and `TOLERANCES` across two."""
    results = ("status", "parameters", "curves", "final", "weights_sha256")
    differing = [name for name in results if stored[name] != fresh[name]]
    if not differing:
        return Comparison(True, "equal, bit for bit")
    there, here = (
        f"{record['origin']['hardware']}, torch {record['origin']['torch']}"
        for record in (stored, fresh)
    )
    if there == here:
        return Comparison(False, f"differs in {', '.join(differing)}, though both ran on {here}")
    same_metrics = stored["curves"].keys() == fresh["curves"].keys()
    if {"status", "parameters"} & set(differing) or not same_metrics:
        return Comparison(False, "differs in its status, its size or its metrics")
    found = distances(stored, fresh)
    agrees = all(found[name] <= limit for name, limit in TOLERANCES.items())
    listed = ", ".join(f"{name} {found[name]:.2g} of {most:g}" for name, most in TOLERANCES.items())
    word = "within" if agrees else "outside"
    return Comparison(agrees, f"{word} tolerance of a run on {there} ({listed})")


def distances(stored: Record, fresh: Record) -> dict[str, float]:
    """V and the length as absolute log ratios, and accuracies as the largest difference."""
    both = stored["curves"], fresh["curves"]
    rows = min(len(curves["step"]) for curves in both)

    def gap(values: Any) -> Any:
        """A value that only one side lacks is infinitely far."""
        first, second = np.array(values, float)
        apart = np.nan_to_num(np.abs(first - second), nan=np.inf)
        return np.where(np.isnan(first) & np.isnan(second), 0, apart)

    norm = gap(np.log(np.array([curves["sq_norm"][:rows] for curves in both], float)))
    names = [name for name in _ACCURACIES if name in both[0]]
    return {
        "initial V": norm[0],
        "mean V": norm.mean(),
        "mean accuracy": max(gap([curves[n][:rows] for curves in both]).mean() for n in names),
        "final accuracy": gap([[r["final"].get(n) for n in names] for r in (stored, fresh)]).max(),
        "length": gap(np.log1p([curves["step"][-1] for curves in both])).item(),
    }
