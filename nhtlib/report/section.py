"""A notebook's outputs: shown in place, and saved as files."""

import base64
import html
import io
import json
import math
import os
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from nhtlib.analysis.claims.claim import CLAIMS, Finding, amendment, verdict
from nhtlib.core.cells import cell_parameters
from nhtlib.core.console import label
from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.project import STAGE_VARIABLE, Project, mapping
from nhtlib.report import tables as _tables
from nhtlib.report.experiments import curves_file, main_curves
from nhtlib.report.inputs import draw_inputs
from nhtlib.report.ledger import (
    COLUMNS,
    findings_file,
    gather,
    known_claims,
    named,
    notes,
    read_findings,
)
from nhtlib.report.parameters import check_cell, check_tasks, scroll_to_errors
from nhtlib.report.plots import label_log_axes, panel_boxes, save, use_style
from nhtlib.training.results import Results, joint_scale


class Section:
    """Shows and saves the results of the notebook `NN_<name>.ipynb` or `<name>.ipynb`.

    Under the pipeline the files go to `reports/`. Anywhere else, as in JupyterLab, they go to
    `scratch/`, so that trying something out never disturbs the paper.

    `task` is the task that the notebook is written for, and a sweep of any other is refused. For
    several, it maps patterns of sweeps' names to tasks: `{"modular_*": "modular", "*": "cifar"}`.
    """

    def __init__(self, name: str, task: str | Mapping[str, str] = "") -> None:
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
        self._findings: dict[str, Any] = {"metrics": {}, "verdicts": {}, "tables": {}}
        self._claims, self._has_curves = known_claims(self._project), False
        use_style()
        self._check_parameters(notebooks[name], task)

    def say(self, text: str) -> None:
        """Show Markdown. A sentence that states a result is built here from the computed value."""
        display(Markdown(text))

    def note(self, text: str) -> None:
        """Show text as it is, whatever a user's labels or file names have put in it."""
        self.say(_tables.escape(text))

    def figure(
        self,
        figure: Figure,
        name: str,
        caption: str,
        *results: Results | str,
        in_paper: bool = True,
        chart: Mapping[str, Any] | None = None,
    ) -> None:
        """Stamp the figure with its scale and data edition, show it, and save it as PNG and PDF.

        Here and below, a simulation has no `results`, and gives its scale as text. The first
        `results` of a notebook are its main curves, for `dvc plots`. What is not `in_paper` shows
        in the notebook alone. JupyterLab and the HTML paper show a `chart` instead of the figure:
        a Vega-Lite 5 spec, whose first parameter is a menu of "task: setting".
        """
        label_log_axes(figure)
        scale = _scale(results)
        stamp = label(textwrap.fill(scale, round(15.5 * figure.get_figwidth())))
        figure.supxlabel(stamp, fontsize=7.5, color="0.35")
        save(figure, self._file(f"{name}.png"), self._file(f"{name}.pdf"))
        shown: dict[str, Any] = {"text/plain": f"<Figure {name}>"}
        shown["image/png"] = base64.b64encode(self._file(f"{name}.png").read_bytes()).decode()
        if chart:
            shown["application/vnd.vegalite.v5+json"] = chart
        about = {"name": name, "panels": panel_boxes(figure), "scale": scale}
        display(shown, raw=True, metadata={"figure": about, "in_paper": in_paper})
        display(Markdown(f"**Figure.** {caption}"), metadata={"in_paper": in_paper})
        if not self._has_curves and results and isinstance(results[0], Results):
            _write(_tables.csv(main_curves(results[0])), curves_file(self._top, self._name))
            self._has_curves = True

    def inputs(self, results: Results, name: str = "inputs") -> None:
        """Show training images as the network gets them: real ones, if the data is on disk.

        The pipeline always uses a generated picture, so that a report holds nobody's images.
        """
        figure, caption, real = draw_inputs(results, real=STAGE_VARIABLE not in os.environ)
        scale = results.scale if real else f"a generated picture, treated as in: {results.scale}"
        self.figure(figure, name, caption, scale, in_paper=False)

    def table(
        self,
        frame: pd.DataFrame,
        name: str,
        caption: str,
        *results: Results | str,
        keep: bool = False,
        in_paper: bool = True,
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
        text = f"**Table.** {_tables.escape(caption)}\n\n{_tables.markdown(frame)}"
        display(Markdown(text), metadata={"in_paper": in_paper})

    def repeat_table(self, section: str, name: str) -> None:
        """Show a table that another section kept when the pipeline last ran it."""
        if section not in self._project.staged():
            self.say(f"It is not built, because `dvc.yaml` has no stage for `{section}`.")
            return
        kept = read_findings(self._project, section)["tables"][name]
        self.table(pd.DataFrame(kept["columns"]), name, kept["caption"])

    def keep(self, frame: pd.DataFrame, name: str, *results: Results | str) -> None:
        """Keep a small table of numbers with the findings, for the article to read with `kept`."""
        lines = frame.to_csv(index=False, lineterminator="\n", float_format="%.6g").splitlines()
        self._findings.setdefault("kept", {})[name] = {"scale": _scale(results), "csv": lines}
        self._save_findings()

    def kept(self, section: str, name: str) -> pd.DataFrame | None:
        """What a section kept when the pipeline last ran it, with its scale in `attrs["scale"]`.

        It is None if `dvc.yaml` has no stage for the section, or the section keeps no such table.
        """
        if section not in self._project.staged():
            return None
        if not (found := read_findings(self._project, section).get("kept", {}).get(name)):
            return None
        frame = pd.read_csv(io.StringIO("\n".join(found["csv"])))
        frame.attrs["scale"] = found["scale"]
        return frame

    def verdicts(
        self,
        findings: Iterable[Finding],
        *results: Results | str,
        caveat: str = "",
        overrule: bool = False,
    ) -> None:
        """Enter findings in the ledger, at the scale of their `results`, and show their rules.

        `caveat` is added to each one's own. With `overrule`, the ledger takes these verdicts in
        place of another section's on the same claims, as it should those of larger runs.
        """
        trained, scale = [each for each in results if not isinstance(each, str)], _scale(results)
        paper_scale = all(result.paper_scale for result in trained)
        stand_in = any(result.stand_in for result in trained)
        rows = {}
        for finding in findings:
            # A notebook's own claim reaches the summary through its findings.
            name, by = finding.claim, finding._by
            own = by.row() if by and by is not CLAIMS.get(name) else {}
            row = own or self._claim(name)
            word = verdict(finding, row["kind"], paper_scale, stand_in)
            found = {"ours": finding.ours, "verdict": word}
            found["scale"] = "paper-size model; no data" if row["kind"] == "exact" else scale
            found["caveat"] = ". ".join(filter(None, [caveat, finding.caveat]))
            found["amended"] = "" if word == "not run" else amendment(finding, paper_scale)
            self._findings["verdicts"][name] = found | own
            if overrule:
                self._findings.setdefault("overrules", []).append(name)
            self._claims[name] = rows[name] = row | found
        self._save_findings()
        frame = pd.DataFrame(rows.values(), columns=COLUMNS).assign(id=list(rows), claim=named)
        frame = frame[["claim", "paper", "rule", "ours", "verdict"]].assign(note=notes(frame))
        frame = frame.drop(columns=[name for name in ("paper", "note") if not frame[name].any()])
        self.say(f"**Table.** Verdicts ({_tables.escape(scale)}).\n\n{_tables.markdown(frame)}")
        self.rules(rows)

    def rules(self, claims: Iterable[str]) -> None:
        """Show a fold for each claim, by id: its rule, the runs that it needs, and its code."""
        claims = list(claims)
        # The paper has each fold once, beside the claim's verdict.
        in_paper = self._findings["verdicts"].keys() >= set(claims)
        folds = []
        for name in claims:
            row = self._claim(name)
            title = f"<summary>The rule's code: {html.escape(row['claim'])}</summary>"
            words = _tables.escape(f"{name}: {row['rule']}. {row.get('settings', '')}")
            words += _tables.escape(f" Amended: {row['amended']}.") if row.get("amended") else ""
            code = f"``````python\n{row['code']}\n``````" if "code" in row else ""
            folds.append(f'<details id="rule-{html.escape(name)}">{title}\n\n{words}\n\n{code}')
        text = "".join(f"{fold}\n\n</details>\n\n" for fold in folds)
        display(Markdown(text), metadata={"folded": True, "in_paper": in_paper})

    def metrics(self, **numbers: float) -> None:
        """Record headline numbers for `dvc metrics show`, to four digits."""
        for name, value in numbers.items():
            self._findings["metrics"][name] = (
                float(f"{value:.4g}") if math.isfinite(value) else None
            )
        self._save_findings()

    def ledger(self) -> pd.DataFrame:
        """Join the sections' verdicts. Except in the article, save them, and the metrics."""
        self._claims, metrics = gather(self._project, self._name)
        rows = [row | {"id": name} for name, row in self._claims.items()]
        ledger = pd.DataFrame(rows, columns=COLUMNS)
        if self._name != "article":
            _write(_tables.csv(ledger), self._top / "claims.csv")
            _write_json(metrics, self._top / "metrics.json")
        return ledger

    def _claim(self, name: str) -> dict[str, str]:
        if name not in self._claims:
            raise NhtError(unknown("claim", name, self._claims))
        return self._claims[name]

    def _check_parameters(self, notebook: Path, tasks: str | Mapping[str, str]) -> None:
        params = self._project.params()
        own = mapping(params.get(self._name), f"'{self._name}' in params.yaml")
        if STAGE_VARIABLE in os.environ:
            check_tasks(list(cell_parameters(notebook)), tasks)
            return
        scroll_to_errors()
        paper = {"profile": params["profile"]} | own if own else {}
        names, lines = check_cell(notebook, paper)
        check_tasks(names, tasks)
        for line in lines:
            self.say(line)

    def _file(self, name: str) -> Path:
        (self._top / self._notebook).mkdir(parents=True, exist_ok=True)
        return self._top / self._notebook / name

    def _save_findings(self) -> None:
        _write_json(self._findings, findings_file(self._top, self._notebook))


def _scale(results: Sequence[Results | str]) -> str:
    trained = [result for result in results if isinstance(result, Results)]
    texts = [result for result in results if isinstance(result, str)]
    return " · ".join(dict.fromkeys([*texts, *([joint_scale(trained)] if trained else [])]))


def _write_json(content: dict[str, Any], path: Path) -> None:
    _write(json.dumps(content, indent=1, ensure_ascii=False) + "\n", path)


def _write(text: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
