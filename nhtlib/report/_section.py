"""A notebook's outputs: shown in place, and saved as files."""

import json
import math
import os
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.core.getipython import get_ipython
from IPython.display import Image, Markdown, display
from matplotlib.figure import Figure

from nhtlib._config import STAGE_VARIABLE, read_params, section_parameters, staged
from nhtlib._errors import NhtError, unknown
from nhtlib._plotting import label
from nhtlib._project import Project
from nhtlib.analysis._findings import Finding, verdict
from nhtlib.report import _ledger, _tables
from nhtlib.report._style import label_log_axes, use_style
from nhtlib.training._results import Results, joint_scale


class Section:
    """Shows and saves the results of the notebook `NN_<name>.ipynb` or `<name>.ipynb`.

    Under the pipeline the files go to `reports/`. Anywhere else, as in JupyterLab, they go to
    `scratch/`, so that trying something out never disturbs the paper.
    """

    def __init__(self, name: str) -> None:
        self._project, self._name = Project.find(), name
        unnumbered = (self._project.root / "notebooks").glob("[!0-9]*.ipynb")
        notebooks = {path.stem: path for path in unnumbered} | self._project.notebooks()
        stage = os.environ.get(STAGE_VARIABLE)
        if name not in notebooks:
            raise NhtError(unknown("section", name, notebooks))
        if stage not in (None, name):
            raise NhtError(
                f"the notebook of '{stage}' opens Section('{name}'). Give it its own name."
            )
        self._notebook = notebooks[name].stem
        self._top = self._project.reports if stage else self._project.root / "scratch"
        self._findings: dict[str, dict[str, Any]] = {"metrics": {}, "verdicts": {}, "tables": {}}
        use_style()
        if not stage and name in self._project.notebooks():
            self._explain_parameters()

    def say(self, text: str) -> None:
        """Show Markdown. A sentence that states a result is built here from the computed value."""
        display(Markdown(text))

    def note(self, text: str) -> None:
        """Show text as it is, whatever a user's labels or file names have put in it."""
        self.say(_tables.escape(text))

    def figure(self, figure: Figure, name: str, caption: str, *results: Results | str) -> None:
        """Stamp the figure with its scale and data edition, show it, and save it as PNG and PDF.

        Here and below, a simulation has no `results`, and gives its scale as text.
        """
        label_log_axes(figure)
        stamp = label(textwrap.fill(_scale(results), 140))
        figure.supxlabel(stamp, fontsize=7.5, color="0.35")
        figure.savefig(self._file(f"{name}.png"), metadata={"Software": None})
        figure.savefig(self._file(f"{name}.pdf"), metadata={"CreationDate": None})
        display(Image(self._file(f"{name}.png").read_bytes()))
        self.say(f"**Figure.** {caption}")

    def table(
        self,
        frame: pd.DataFrame,
        name: str,
        caption: str,
        *results: Results | str,
        keep: bool = False,
    ) -> None:
        """Show a table, under a caption that names its scale, and save it as CSV and LaTeX.

        With `keep`, the summary can show it again with `repeat_table`.
        """
        caption += f" ({_scale(results)})" if results else ""
        if keep:
            self._findings["tables"][name] = {"caption": caption, "columns": frame.to_dict("list")}
            self._save_findings()
        _write(_tables.csv(frame), self._file(f"{name}.csv"))
        _write(_tables.latex(frame, caption), self._file(f"{name}.tex"))
        self.say(f"**Table.** {_tables.escape(caption)}\n\n{_tables.markdown(frame)}")

    def repeat_table(self, section: str, name: str) -> None:
        """Show a table that another section kept when the pipeline last ran it."""
        if section not in staged(self._project):
            self.say(f"It is not built, because `dvc.yaml` has no stage for `{section}`.")
            return
        kept = _ledger.findings(self._project, section)["tables"][name]
        self.table(pd.DataFrame(kept["columns"]), name, kept["caption"])

    def verdicts(self, findings: Iterable[Finding], *results: Results | str) -> None:
        """Enter findings in the ledger, at the scale of their `results`, and show them."""
        claims, scale = _ledger.claims(self._project), _scale(results)
        trained = [result for result in results if not isinstance(result, str)]
        paper_scale = all(result.paper_scale for result in trained)
        stand_in = any(result.stand_in for result in trained)
        rows = []
        for finding in findings:
            if finding.claim not in claims.index:
                raise NhtError(unknown("claim", finding.claim, claims.index))
            claim = claims.loc[finding.claim]
            word = verdict(finding, claim["kind"], paper_scale, stand_in)
            self._findings["verdicts"][finding.claim] = {
                "ours": finding.ours,
                "verdict": word,
                "scale": "paper-size model; no data" if claim["kind"] == "exact" else scale,
            }
            rows.append([claim["claim"], claim["paper"], finding.ours, word])
        self._save_findings()
        frame = pd.DataFrame(rows, columns=["claim", "paper", "ours", "verdict"])
        if not frame["paper"].any():
            frame = frame.drop(columns="paper")
        self.say(f"**Table.** Verdicts ({_tables.escape(scale)}).\n\n{_tables.markdown(frame)}")

    def metrics(self, **numbers: float) -> None:
        """Record headline numbers for `dvc metrics show`, to four digits."""
        for name, value in numbers.items():
            self._findings["metrics"][name] = (
                float(f"{value:.4g}") if math.isfinite(value) else None
            )
        self._save_findings()

    def ledger(self) -> pd.DataFrame:
        """Join the other sections' verdicts, and save `claims.csv` and `metrics.json`."""
        ledger, metrics = _ledger.gather(self._project, self._name)
        _write(_tables.csv(ledger), self._top / "claims.csv")
        _write_json(metrics, self._top / "metrics.json")
        return ledger

    def _explain_parameters(self) -> None:
        """Outside the pipeline, say which of the notebook's values are not those of params.yaml."""
        used = section_parameters(self._project, self._name, read_params(self._project))
        here = getattr(get_ipython(), "user_ns", {})
        if names := [f"`{n}`" for n in used if n in here and not _same(here[n], used[n])]:
            self.say(
                f"*This run differs from `params.yaml` in {', '.join(names)}. It writes to "
                "`scratch/`; the paper is built with the values in `params.yaml`.*"
            )

    def _file(self, name: str) -> Path:
        (self._top / self._notebook).mkdir(parents=True, exist_ok=True)
        return self._top / self._notebook / name

    def _save_findings(self) -> None:
        _write_json(self._findings, _ledger.findings_file(self._top, self._notebook))


def _same(ours: object, theirs: object) -> bool:
    try:
        return bool(ours == theirs)
    except ValueError:  # a NumPy array, which params.yaml cannot hold
        return False


def _scale(results: Sequence[Results | str]) -> str:
    trained = [result for result in results if isinstance(result, Results)]
    texts = [result for result in results if isinstance(result, str)]
    return " · ".join(dict.fromkeys([*texts, *([joint_scale(trained)] if trained else [])]))


def _write_json(content: dict[str, Any], path: Path) -> None:
    _write(json.dumps(content, indent=1, ensure_ascii=False) + "\n", path)


def _write(text: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
