"""Which of a log's columns is what, from their names."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache

from nhtlib.core.errors import NhtError, unknown

MEASURED = ("sq_norm", "train_acc", "val_acc")
# Series that keep their names: each layer's norm and distance, and each parameter group's decay.
PARTS = ("sq_norm/", "sq_distance", "summed_decay/")
_ACC = r"(top ?1 )?(acc|accuracy|acc ?1)( top ?1)?( pct| percent)?"
_TRAIN, _VAL = r"(train|training|trn)", r"(val|valid|validation|eval|dev)"
_OF, _SQ = r"(weights?|params?|parameters?|model|w)", r"(sq|squared|square)"


def _accuracy(split: str, suffix: str = "( epoch)?") -> str:
    return rf"(metrics? |eval )?({split} {_ACC}|{_ACC} {split}){suffix}( dataloader idx \d+)?"


# For each role, its spellings from the surest down. Names are first reduced to lower-case words.
_SPELLINGS = {
    # Weights & Biases calls its count of logging calls "Step", so a global step comes first.
    "step": [
        r"(trainer |train )?global step",
        r"(train |training )?steps?",
        r"it|iter|iters|iterations?|updates?",
        r"(train )?epochs?",
    ],
    "sq_norm": [rf"(train |total )?({_OF} )?({_SQ} ({_OF} )?(l2 )?norm|(l2 )?norm {_SQ})", "v"],
    "weight_norm": [rf"(train |total )?({_OF} (l2 )?norm( l2)?|{_OF} l2)", "l2 norm"],
    "train_acc": [_accuracy(_TRAIN), _accuracy(_TRAIN, " step")],
    "val_acc": [_accuracy(_VAL), _accuracy("(test|testing)")],
    "lr": [r"(train |optimizer )?(lr|learning rate)", r"lr [a-z]+( w)?( pg ?1)?"],
    "weight_decay": [r"(train |optimizer )?(weight decay|wd|lambda|λ)", r"lr .* weight decay"],
    "summed_lr": ["summed lr"],
    "run": [r"run( id| name)?|experiment|trial", "seed|name"],
}
ROLES = tuple(_SPELLINGS)
# Names that could be either of two things.
_UNCLEAR = {
    r"(total )?norm( ?2)?": ("sq_norm", "weight_norm"),
    rf"{_ACC}( epoch)?": ("train_acc", "val_acc"),
}
_ANY = "|".join([*_UNCLEAR, *map("|".join, _SPELLINGS.values())])


def is_candidate(name: str) -> bool:
    return name.startswith(PARTS) or _matches(_ANY, name)


def assign(names: Collection[str], given: Mapping[str, str], run: str | None) -> dict[str, str]:
    """The column for each role that has one. `given` settles roles, and `run` picks a run."""
    for role, name in given.items():
        if role not in ROLES:
            raise NhtError(f"--column: {unknown('role', role, ROLES)}")
        if name not in names:
            raise NhtError(f"--column {role}: {unknown('column', name, names)}")
    found = dict(given)
    names = [name for name in names if is_candidate(name) and not name.startswith(PARTS)]
    # A chart exported from Weights & Biases has a column "<run> - <metric>" for each run.
    runs = {_run_of(name) for name in names} - {""}
    if run is None and len(runs) > 1:
        raise NhtError(f"it has columns for several runs: {listing(runs)}. Pick one with --run.")
    if run is not None and runs and run not in runs:
        raise NhtError(f"--run: {unknown('run', run, runs)}")
    free = [n for n in names if n not in given.values() and _run_of(n) in ("", run or _run_of(n))]

    for role, patterns in _SPELLINGS.items():
        if role in found or (role.endswith("_norm") and found.keys() & {"sq_norm", "weight_norm"}):
            continue
        if role in free and role != "step":
            found[role] = role
        elif tier := next(
            filter(None, ([n for n in free if _matches(p, n)] for p in patterns)), []
        ):
            if len(tier) > 1 and role != "run":
                raise NhtError(
                    f"{role} could be {listing(tier)}. Pick one with --column {role}=NAME."
                )
            found[role] = tier[0]

    for pattern, (first, second) in _UNCLEAR.items():
        unclear = [name for name in free if _matches(pattern, name)]
        if not unclear or first in found or (second in found and second == "weight_norm"):
            continue
        if second in found and len(unclear) == 1:  # Keras logs accuracy and val_accuracy
            found[first] = unclear[0]
            continue
        raise NhtError(
            f"column '{unclear[0]}' could be {first} or {second}. "
            f"Say which, as in --column '{second}={unclear[0]}'."
        )
    return found


def listing(names: Collection[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in sorted(names)[:12])
    return shown + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")


def _run_of(name: str) -> str:
    return name.rpartition(" - ")[0]


@lru_cache(maxsize=2**16)
def _matches(pattern: str, name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.rpartition(" - ")[2][:100])
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
    # Names with no break between their words, such as TRAINACC, are spelt the same way.
    return bool(re.fullmatch(pattern.replace(" ?", " ").replace(" ", " ?"), words))


def names_a_run(name: str) -> bool:
    return _matches("|".join(_SPELLINGS["run"]), name)


def is_epoch(name: str) -> bool:
    return _matches(_SPELLINGS["step"][-1], name)


def is_step(name: str) -> bool:
    return _matches("|".join(_SPELLINGS["step"][:-1]), name)


def split_named(name: str) -> str:
    """ "train", "val" or "test" if that is one of the words of `name`, and else nothing."""
    words = re.findall("[a-z]+", name.lower())
    splits = {"train": _TRAIN, "val": _VAL, "test": "test|testing"}
    return next((s for s in splits if any(re.fullmatch(splits[s], word) for word in words)), "")
