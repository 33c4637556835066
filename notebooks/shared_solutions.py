"""Keeps each least-norm network that a notebook solves for, in data/solutions/.

Many networks have nearly the least cost, and a processor's rounding decides which one the solver
stops at. Their predictions differ by about 0.01, so only stored ones give the same paper on every
machine. A file is named by its data and by the solver's source: a change to either solves again.
"""

import hashlib
import json
from pathlib import Path

import numpy as np

from nhtlib.core.files import replacing
from nhtlib.core.project import Project
from tasks import least_norm

FOLDER = Project(Path(__file__).parents[1]).store / "solutions"


def solved(inputs: np.ndarray, labels: np.ndarray) -> least_norm.Solution:
    """Return what `least_norm.solve` gave for these examples, and solve only if they are new."""
    given = {"inputs": np.asarray(inputs, float), "labels": np.asarray(labels, float)}
    source = Path(least_norm.__file__).read_text("utf-8")
    path = FOLDER / f"{hashlib.sha256(source.encode() + _as_json(given)).hexdigest()[:16]}.json"
    if not path.exists():
        with replacing(path) as file:
            file.write(_as_json(given | least_norm.solve(**given)._asdict()))
    try:
        kept = json.loads(path.read_bytes())
        network = np.array(kept["neurons"]), np.array(kept["weights"])
        found = least_norm.Solution(kept["cost"], kept["bound"], *network)
        margin = (given["labels"] * found.predict(given["inputs"])).min()
        if np.allclose([margin, np.abs(found.weights).sum()], [1, found.cost], 1e-4):
            return found
    except (ValueError, KeyError, TypeError):
        pass
    raise ValueError(f"data/solutions/{path.name} is damaged. Delete it, and it is solved again.")


def _as_json(content: dict[str, object]) -> bytes:
    return json.dumps(content, default=np.ndarray.tolist, separators=(",", ":")).encode() + b"\n"
