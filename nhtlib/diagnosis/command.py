"""The options of `nht diagnose`."""

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nhtlib.core.errors import NhtError
from nhtlib.core.measures import FIT_ACCURACY
from nhtlib.core.project import parse_yaml

_LOG = "A CSV, TSV or JSON log, or a folder of checkpoints and logs. Leave it out to plan a run."
_LIKE = """A finished run of the same task, for a forecast. Repeatable. Its own settings may follow,
as in old.csv,lr=0.001,weight_decay=1."""
_NUMERIC = ("lr", "steps", "weight_decay", "momentum", "steps_per_epoch")


def command(
    log: Annotated[Path | None, Argument(help=_LOG)] = None,
    like: Annotated[list[str] | None, Option(help=_LIKE)] = None,
    fit_accuracy: Annotated[float, Option(help="The training accuracy of a fit.")] = FIT_ACCURACY,
    transition_accuracy: Annotated[float, Option(help="The held-out one.")] = FIT_ACCURACY,
    column: Annotated[list[str] | None, Option(help="As in val_acc=ood_acc. Repeatable.")] = None,
    run: Annotated[str | None, Option(help="Which run, if the log holds several.")] = None,
    percent: Annotated[str | None, Option(help="In percent: both, train, val or none.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: '.' or ','.")] = None,
    lr: Annotated[float | None, Option(help="The learning rate, at its peak.")] = None,
    schedule: Annotated[str | None, Option(help="Of --lr: constant, linear or cosine.")] = None,
    steps: Annotated[float | None, Option(help="Its length. Default: the log's.")] = None,
    weight_decay: Annotated[float | None, Option(help="A constant λ.")] = None,
    optimizer: Annotated[str | None, Option(help="adamw, adam, sgd or another.")] = None,
    momentum: Annotated[float | None, Option(help="SGD's momentum.")] = None,
    steps_per_epoch: Annotated[float | None, Option(help="If the log counts no steps.")] = None,
    weights: Annotated[str | None, Option(help="Their key, in checkpoints with several.")] = None,
    plot: Annotated[Path | None, Option(help="Save a plot as .png, .pdf or .svg.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say whether weight decay can matter in a run, what its gap does, and which layers moved."""
    own = ("log", "like", "column", "plot", "as_json", "own")  # the others go on as they are
    options = {name: value for name, value in locals().items() if name not in own}
    from nhtlib.diagnosis.findings import diagnose

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise NhtError(f"--plot is '{plot}': give a name that ends in .png, .pdf or .svg.")
    for pair in (pair for pair in column or () if "=" not in pair):
        raise NhtError(f"--column takes ROLE=NAME, as in val_acc=ood_acc: {pair!r}.")
    columns = dict(pair.split("=", 1) for pair in column or ())
    found = diagnose(log, list(map(_with_settings, like or ())), columns=columns, **options)
    if plot:
        found.plot().savefig(plot)
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)


def _with_settings(given: str) -> tuple[str, dict[str, object]]:
    """Split a path from the settings after it: `old.csv,lr=0.001`."""
    settings: dict[str, object] = {}
    while not Path(given).exists() and (pair := re.fullmatch(r"(.+),\s*([\w-]+)=([^,]*)", given)):
        given, name, value = pair[1], pair[2].replace("-", "_"), pair[3]
        settings[name] = parse_yaml(value, f"--like {name}") if name in _NUMERIC else value
    return given, settings
