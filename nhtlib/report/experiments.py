"""The files by which DVC compares two experiments: each section's own metrics and main curves."""

import json
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from nhtlib.training.results import Results

CURVE_COLUMNS = ["setting", "step", "train_acc", "shortcut_free_acc", "sq_norm"]
_POINTS = 60  # of a curve


def curves_file(folder: Path, section: str) -> Path:
    return folder / "curves" / f"{section}.csv"


def main_curves(results: "Results") -> "pd.DataFrame":
    """The first seed of each setting, thinned out."""
    from nhtlib.analysis.events import shortcut_free

    runs = results.runs.drop_duplicates("setting").set_index("run")
    names = list(dict.fromkeys(["weight_decay", *results.varied]))
    settings = {run: ", ".join(f"{n}={row[n]}" for n in names) for run, row in runs.iterrows()}
    curves = results.curves[results.curves["run"].isin(runs.index)]
    place, count = (by_run := curves.groupby("run")).cumcount(), by_run["step"].transform("size")
    curves = curves[(place % (count // _POINTS + 1) == 0) | (place == count - 1)]
    accuracy = curves.get(shortcut_free(runs["task"].iloc[0], curves))
    curves = curves.assign(setting=curves["run"].map(settings), shortcut_free_acc=accuracy)
    return curves[CURVE_COLUMNS].round({"train_acc": 4, "shortcut_free_acc": 4, "sq_norm": 3})


def write_metrics(folder: Path, section: str, findings: dict[str, Any]) -> None:
    """One file for each number and verdict, because DVC prints a row a file and a column a name."""
    values = {name: row["verdict"] for name, row in findings["verdicts"].items()}
    values |= {name: "none" if v is None else v for name, v in findings["metrics"].items()}
    shutil.rmtree(own := folder / "metrics" / section, ignore_errors=True)
    own.mkdir(parents=True)
    for name, value in values.items():
        stem = re.sub(r"[^\w.-]", "_", name)
        (own / f"{stem}.json").write_text(json.dumps({"value": value}) + "\n")
