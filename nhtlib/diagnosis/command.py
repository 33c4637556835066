"""The options of `nht diagnose`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from nhtlib.core.errors import NhtError
from nhtlib.core.measures import FIT_ACCURACY
from nhtlib.core.project import parse_yaml


def command(
    log: Annotated[
        Path, typer.Argument(help="A CSV, TSV or JSON log, or a folder of checkpoints and logs.")
    ],
    like: Annotated[
        list[str] | None,
        typer.Option(
            help="A finished run of the same task, for a forecast. Repeatable. Its own settings "
            "may follow, as in old.csv,lr=0.001,weight_decay=1."
        ),
    ] = None,
    fit_accuracy: Annotated[
        float, typer.Option(help="The training accuracy of a fit.")
    ] = FIT_ACCURACY,
    transition_accuracy: Annotated[
        float, typer.Option(help="The validation accuracy of a transition.")
    ] = FIT_ACCURACY,
    column: Annotated[
        list[str] | None, typer.Option(help="ROLE=NAME, as in val_acc=ood_acc. Repeatable.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="Which run, if the log holds several.")] = None,
    percent: Annotated[
        str | None, typer.Option(help="Which accuracies are in percent: both, train, val or none.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: '.' or ','.")] = None,
    lr: Annotated[float | None, typer.Option(help="A constant, if the log has none.")] = None,
    weight_decay: Annotated[
        float | None, typer.Option(help="A constant λ, if the log has none.")
    ] = None,
    optimizer: Annotated[str | None, typer.Option(help="adamw, adam, sgd or another.")] = None,
    momentum: Annotated[float | None, typer.Option(help="SGD's momentum.")] = None,
    steps_per_epoch: Annotated[
        float | None, typer.Option(help="For logs that count epochs or logging calls.")
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="Their key, in checkpoints with several sets.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a plot as .png, .pdf or .svg.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say whether weight decay can matter in a run, what its gap does, and which layers moved."""
    from nhtlib.diagnosis.findings import diagnose

    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise NhtError(f"--plot is '{plot}': give a name that ends in .png, .pdf or .svg.")
    for pair in column or ():
        if "=" not in pair:
            raise NhtError(f"--column takes ROLE=NAME, as in val_acc=ood_acc: {pair!r}.")
    found = diagnose(
        log,
        [_with_settings(each) for each in like or ()],
        fit_accuracy=fit_accuracy,
        transition_accuracy=transition_accuracy,
        columns=dict(pair.split("=", 1) for pair in column or ()),
        run=run,
        percent=percent,
        decimal=decimal,
        lr=lr,
        weight_decay=weight_decay,
        optimizer=optimizer,
        momentum=momentum,
        steps_per_epoch=steps_per_epoch,
        weights=weights,
    )
    if plot:
        found.plot().savefig(plot)
    print(json.dumps(found.to_dict(), indent=2) if as_json else found)


def _with_settings(given: str) -> tuple[str, dict[str, object]]:
    """A path, and the settings after it: `old.csv,lr=0.001`."""
    settings: dict[str, object] = {}
    while not Path(given).exists() and (pair := re.fullmatch(r"(.+),\s*([\w-]+)=([^,]*)", given)):
        given, name, value = pair[1], pair[2].replace("-", "_"), pair[3]
        numeric = name in ("lr", "weight_decay", "momentum", "steps_per_epoch")
        settings[name] = parse_yaml(value, f"--like {name}") if numeric else value
    return given, settings
