"""The `nht` command. Each command imports what it needs, so none waits for the others'."""

import json
import math
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.diagnosis.command import command

app = typer.Typer(
    help="Reproduce the Norm-Hierarchy Transitions paper, and diagnose your own training.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data = typer.Typer(help="Work with data sets.", no_args_is_help=True)
app.add_typer(data, name="data")
app.command("diagnose")(command)

_WHAT = """In order: sections (correlation, or 04), their sweeps (04.seed_sweep), sweeps written out
('{task: cifar, seed: 0}'), or YAML files of sweeps. Default: all in dvc.yaml."""
_SET = "Change the profile, as in cifar.edition=jpeg. Repeatable."
_RUNS = "Tasks to sample, or the keys or files of runs. Default: modular."
Sections = Annotated[list[str] | None, typer.Argument(help=_WHAT)]
Profile = Annotated[str | None, typer.Option(help="Default: the one in params.yaml.")]
Overrides = Annotated[list[str] | None, typer.Option("--set", "-S", help=_SET)]
Device = Annotated[str | None, typer.Option(help="auto, cpu or cuda.")]
Workers = Annotated[int | None, typer.Option(help="Runs or SLURM jobs at one time.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def plan(
    sections: Sections = None,
    profile: Profile = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """List the runs that are missing, and estimate their cost."""
    from nhtlib.training.plan import estimate, plan_in_words
    from nhtlib.training.sections import section_runs

    found = estimate(section_runs(Project.find(), sections or (), profile, overrides or ()))
    print(json.dumps(found, indent=2) if as_json else plan_in_words(found))


@app.command()
def train(
    sections: Sections = None,
    profile: Profile = None,
    overrides: Overrides = None,
    time_limit: Annotated[str | None, typer.Option(help="Stop after 90s, 30m or 1:30:00.")] = None,
    workers: Workers = None,
    cores: Annotated[int | None, typer.Option(help="The most cores to use. Default: all.")] = None,
    device: Device = None,
    backend: Annotated[str | None, typer.Option(help="local or slurm.")] = None,
) -> None:
    """Train the runs that are missing. Needs neither DVC nor Jupyter."""
    from nhtlib.training.compute import compute_settings
    from nhtlib.training.dispatch import train_missing
    from nhtlib.training.sections import section_runs

    project, limit = Project.find(), math.inf if time_limit is None else seconds(time_limit)
    where = compute_settings(project, workers=workers, cores=cores, device=device, backend=backend)
    wanted = section_runs(project, sections or (), profile, overrides or ())
    if left := train_missing([run for runs in wanted.values() for run in runs], where, limit):
        print(f"Stopped at the time limit with {len(left)} to go. The same command goes on.")
    else:
        print("Every run is in the store.")


@app.command("verify")
def verify_runs(
    runs: Annotated[list[str] | None, typer.Argument(help=_RUNS)] = None,
    sample: Annotated[int, typer.Option(min=1, help="Runs to draw from each task.")] = 1,
    seed: Annotated[int | None, typer.Option(help="Fixes the draw.")] = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="Retrain full-size runs too.")] = False,
    workers: Workers = None,
    device: Device = None,
) -> None:
    """Check some records: by retraining, or for a full-size run by scoring its weights."""
    from nhtlib.training.compute import compute_settings
    from nhtlib.verification.verify import choose, verify

    project = Project.find()
    where = compute_settings(project, workers=workers, device=device)
    chosen = choose(project, runs or (), sample, seed)
    found = verify(project, chosen, where, retrain)
    for label, (agrees, words) in found.items():
        print(f"{'pass' if agrees else 'FAIL'}  {label}: {words}.")
    if not all(agrees for agrees, _ in found.values()):
        raise NhtError("a record disagrees. Retrained runs are in data/cache/verify.")


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="A new or empty folder.")]) -> None:
    """Lay out the pipeline with its published records."""
    from nhtlib.layout import init

    init(folder)
    print(f"In {folder}, `dvc repro` now builds the paper. It needs the extra `nhtlib[paper]`.")


@app.command("certify")
def certify_source(
    new: Annotated[bool, typer.Option("--new", help="Start new references.")] = False,
) -> None:
    """Keep the stored runs after an edit to the training source that changes no result."""
    from nhtlib.verification.certify import REFERENCES, certify

    for task in REFERENCES:
        print(certify(task, new))


@data.command("check")
def check_data(
    name: Annotated[str, typer.Argument(help="cifar10, waterbirds or celeba.")],
    path: Annotated[Path, typer.Argument(help="An archive, or a folder that is or holds a copy.")],
    as_json: AsJson = False,
) -> None:
    """Read a copy of a data set, and print its edition and the size of each group."""
    from nhtlib.datasets.copies import check

    found = check(name, path)
    lines = [f"{k}: {value}" for k, value in (found | found["groups"]).items() if k != "groups"]
    print(json.dumps(found) if as_json else "\n".join(lines))


def seconds(text: str) -> float:
    """Parse a duration: seconds, a number with units such as `1h30m`, or `H:MM:SS`."""
    number = r"([0-9]+(?:\.[0-9]+)?)"
    compact = text.lower().replace(" ", "")
    found = re.fullmatch(r"([0-9]+):([0-5][0-9]):([0-5][0-9])", compact) or re.fullmatch(
        rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", compact
    )
    parts = found.groups() if found else (0, 0, 0)
    total = sum(float(part or 0) * unit for part, unit in zip(parts, (3600, 60, 1), strict=True))
    if total <= 0:
        raise NhtError(f"--time-limit is {text!r}: give a duration like 90s, 30m, 2h or 1:30:00.")
    return total


def main() -> None:
    try:
        app(prog_name="nht")
    except (NhtError, OSError) as error:
        sys.exit(f"error: {error}")
