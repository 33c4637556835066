"""A notebook's outputs: shown in place, and saved as files."""

import base64
import html
import json
import math
import os
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from IPython.display import HTML, Markdown, display, update_display
from matplotlib.figure import Figure

from nhtlib.analysis.claims import Claim, Ruling
from nhtlib.analysis.events import shortcut_free
from nhtlib.core.cells import definitions
from nhtlib.core.console import escape, label
from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.files import as_json, file_sha256
from nhtlib.core.project import STAGE_VARIABLE, Project, mapping
from nhtlib.report import ledger, tables
from nhtlib.report.inputs import draw_inputs
from nhtlib.report.parameters import check_parameters
from nhtlib.report.plots import label_log_axes, panel_boxes, save, use_style
from nhtlib.training.results import Results, joint_scale

_PAGE = '<meta charset="utf-8"><body style="white-space: pre-wrap; background: white">'
_POINTS = 60  # of a curve, for `dvc plots`
_MOST_FOLDS = 10  # in a row; more go inside one fold


def answer_here() -> None:
    """Keep this place, at the top of a notebook, for what `Section.answer` will say."""
    display(Markdown("*Run all the cells, and the answer will show here.*"), display_id="answer")


class Section:
    """Shows and saves the results of the notebook `NN_<name>.ipynb` or `<name>.ipynb`.

    Under the pipeline the files go to `reports/`. Anywhere else, as in JupyterLab, they go to
    `scratch/`, so that trying something out never disturbs the paper.

    `task` is the task that the notebook is written for, and a sweep of any other is refused. For
    several, it maps patterns of sweeps' names to tasks: `{"modular_*": "modular", "*": "cifar"}`.
    """

    def __init__(self, name: str, task: str | Mapping[str, str] = "") -> None:
        self._project, self._name = Project.find(), name
        folder, stage = self._project.root / "notebooks", os.environ.get(STAGE_VARIABLE)
        notebooks = {p.stem: p for p in folder.glob("[!0-9]*.ipynb")} | self._project.notebooks()
        if name not in notebooks:
            raise NhtError(unknown("section", name, notebooks))
        if stage not in (None, name):
            raise NhtError(f"the notebook '{stage}' opens Section('{name}'). Give it its own name.")
        self._notebook, self._curves_at = notebooks[name].stem, ""
        self._top = self._project.reports if stage else self._project.root / "scratch"
        self._findings: dict[str, Any] = {"metrics": {}, "verdicts": {}, "tables": {}, "answer": {}}
        self._claims: dict[str, ledger.Row] = {}  # every one that `rules` can show
        sys.path.insert(0, str(folder))  # so that a copy in reports/ finds the modules there too
        use_style()
        params = {} if stage else self._project.params()  # a stage has its values already
        own = mapping(params.get(name), f"'{name}' in params.yaml")
        paper = {"profile": params["profile"]} | own if own else {}
        tasks = {"*": task} if isinstance(task, str) else task
        for note in check_parameters(notebooks[name], paper, tasks):
            self.say(note)

    def say(self, text: str) -> None:
        """Show Markdown. A sentence that states a result is built here from the computed value."""
        display(Markdown(text))

    def answer(self, *sentences: str) -> None:
        """Show the notebook's answer, as Markdown, at `answer_here`; and keep it for the index."""
        self._record("answer", {"text": (text := " ".join(filter(None, sentences)))})
        update_display(Markdown(f"**Answer.** {text}"), display_id="answer")

    def note(self, text: str) -> None:
        """Show text as it is, whatever a user's labels or file names have put in it."""
        self.say(escape(text))

    def private(self, content: str | Figure, name: str) -> None:
        """Show text or a figure from a file in `scratch/`, so that no saved notebook holds it."""
        path = self._project.root / "scratch" / self._notebook / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (path := path.with_suffix(".html")).write_text(_PAGE + html.escape(content), "utf-8")
            form = '<iframe src="{}?{}" width="100%"></iframe>'
        else:
            content.savefig(path := path.with_suffix(".png"))
            form = '<img src="{}?{}">'
        tag = form.format(quote(os.path.relpath(path)), file_sha256(path)[:8])  # past any cache
        display(HTML(f"{tag}<p>This is kept in {html.escape(self._project.show(path))}.</p>"))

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
        a Vega-Lite 5 spec with `params` and `config.view`. A menu of "task: setting" becomes two.
        """
        label_log_axes(figure)
        scale = _scale(results)
        stamp = label(textwrap.fill(scale, round(15.5 * figure.get_figwidth())))
        figure.supxlabel(stamp, fontsize=7.5, color="0.35")
        (folder := self._top / self._notebook).mkdir(parents=True, exist_ok=True)
        png, pdf = folder / f"{name}.png", folder / f"{name}.pdf"
        save(figure, png, pdf)
        shown: dict[str, Any] = {"text/plain": f"<Figure {name}>"}
        shown["image/png"] = base64.b64encode(png.read_bytes()).decode()
        if chart:
            shown["application/vnd.vegalite.v5+json"] = chart
        about = {"name": name, "panels": panel_boxes(figure), "scale": scale, "in_paper": in_paper}
        display(shown, raw=True, metadata=about)
        display(Markdown(f"**Figure.** {caption}"), metadata={"in_paper": in_paper})
        # Reduced runs take the place of paper-size ones, since they are what a tweak changes.
        main = results[0] if results and self._curves_at in ("", "paper") else None
        if isinstance(main, Results) and main.profile != self._curves_at:
            self._write(f"curves/{self._name}.csv", tables.csv(_main_curves(main)))
            self._curves_at = main.profile

    def inputs(self, results: Results, name: str = "inputs") -> None:
        """Show training images as the network gets them: real ones, if the data is on disk.

        The pipeline always uses a generated picture, so that a report holds nobody's images.
        """
        figure, caption, real = draw_inputs(results, real=STAGE_VARIABLE not in os.environ)
        scale = results.scale if real else f"a generated picture, treated as in: {results.scale}"
        if real and results.runs["task"].eq("folder").any():  # a user's own
            self.private(figure, name)
            self.note(caption)
        else:
            self.figure(figure, name, caption, scale, in_paper=False)

    def table(
        self,
        frame: pd.DataFrame,
        name: str,
        caption: str,
        *results: Results | str,
        keep: bool = False,
        in_paper: bool = True,
        show: bool = True,
        formats: Mapping[str, str] | None = None,
    ) -> None:
        """Show a table, under a caption that names its scale, and save it as CSV and LaTeX.

        With `keep`, a later stage can get it from `read_table`. One that is too long to `show` is
        only saved. `formats` maps columns of numbers or intervals to formats such as ".1%", and the
        CSV file gets the numbers themselves.
        """
        if keep:
            kept: dict[str, Any] = {"caption": caption, "scale": _scale(results)}
            kept["columns"] = {str(column): list(map(_plain, frame[column])) for column in frame}
            self._record("tables", {name: kept})
        caption += f" ({_scale(results)})" if results else ""
        self._write(f"{self._notebook}/{name}.csv", tables.csv(frame))
        frame = tables.formatted(frame, formats or {})
        tasks = {t for each in results if isinstance(each, Results) for t in each.runs["task"]}
        if tasks == {"cifar"}:
            frame = frame.rename(columns={"conflict_acc": "wrong-border accuracy"})
        self._write(f"{self._notebook}/{name}.tex", tables.latex(frame, caption))
        if show:
            text = f"**Table.** {escape(caption)}\n\n{tables.markdown(frame)}"
            display(Markdown(text), metadata={"name": name, "in_paper": in_paper})

    def read_table(self, section: str, name: str) -> pd.DataFrame:
        """Return a table that another section kept, with its `caption` and `scale` in `attrs`."""
        if name not in (kept := ledger.read_findings(self._project, section)["tables"]):
            raise NhtError(f"{section}: {unknown('kept table', name, kept)}")
        frame = pd.DataFrame(kept[name].pop("columns")).replace({None: np.nan}).infer_objects()
        frame.attrs = kept[name]
        return frame

    def claims_of(self, section: str) -> SimpleNamespace:
        """Return the rules of another section: all that its saved cells tagged `claims` define."""
        notebook = self._project.notebooks()[self._project.section_name(section)]
        found = definitions(notebook, "claims")
        self._claims |= {c.id: c.row() for c in vars(found).values() if isinstance(c, Claim)}
        return found

    def verdicts(
        self, rulings: Iterable[Ruling], *results: Results | str, caveat: str = ""
    ) -> None:
        """Enter rulings in the ledger, and show them with their rules, in a table for each size.

        A ruling from `Sizes.judge` has its own scale, and any other that of these `results`.
        `caveat` is added to each one's own.
        """
        rows, by_size = {}, defaultdict[bool, dict[str, Any]](dict)
        for ruling in rulings:
            on = getattr(ruling, "on", None) or results
            trained = [each for each in on if isinstance(each, Results)]
            rows[ruling.claim] = ledger.ledger_row(ruling, trained, _scale(on), caveat)
            by_size[all(each.paper_scale for each in trained)][ruling.claim] = on
        self._claims |= rows
        self._record("verdicts", rows)
        for _, own in sorted(by_size.items(), reverse=True):
            scale = _scale([x for name, on in own.items() for x in on or [rows[name]["scale"]]])
            judged = [rows[name] for name in own]
            table = tables.markdown(ledger.verdict_table(judged)) + ledger.missing_runs(judged)
            self.say(f"**Table.** Verdicts ({escape(scale)}).\n\n{table}")
        self.rules(rows)

    def rules(self, claims: Iterable[str]) -> None:
        """Show a fold for each claim, by id: its rule, the runs that it needs, and its code."""
        for name in set(claims := list(claims)) - self._claims.keys():
            raise NhtError(unknown("claim", name, self._claims))
        text = "".join(ledger.rule_fold(name, self._claims[name]) for name in claims)
        if len(claims) > _MOST_FOLDS:
            text = f"<details><summary>The rules' code</summary>\n\n{text}</details>"
        # The paper has each fold once, beside the claim's verdict.
        in_paper = self._findings["verdicts"].keys() >= set(claims)
        display(Markdown(text), metadata={"folded": True, "in_paper": in_paper})

    def metrics(self, **numbers: float) -> None:
        """Record headline numbers for `dvc metrics show`, to four digits."""
        self._record("metrics", {name: _plain(float(x), digits=4) for name, x in numbers.items()})

    def numbers(self, **values: float | str) -> None:
        """Name values for `notebooks/article.md`, which gets each as `<section>.<name>`."""
        plain = {name: _plain(value) for name, value in values.items()}
        table = tables.markdown(pd.DataFrame(plain.items(), None, ["name", "value"], dtype=object))
        text = f"<details><summary>Numbers for the article</summary>\n\n{table}\n\n</details>"
        display(Markdown(text), metadata={"numbers": plain, "in_paper": False})

    def answers(self) -> Iterator[tuple[str, str, str, str]]:
        """List each section that has an answer: its notebook's name, title, question and answer."""
        for section, path in ledger.sections(self._project).items():
            if answer := ledger.read_findings(self._project, section).get("answer"):
                opening = "".join(json.loads(path.read_bytes())["cells"][0]["source"])
                title, _, question = opening.partition("\n")
                yield path.stem, title.lstrip("# "), question.strip("*\n"), answer["text"]

    def ledger(self) -> pd.DataFrame:
        """Join the sections' verdicts. Except in the article, save them, and the metrics."""
        self._claims, metrics = ledger.gather(self._project)
        if STAGE_VARIABLE not in os.environ:
            self.say("*These are the verdicts of the last `dvc repro`. Run it to see your edits.*")
        frame = pd.DataFrame(self._claims.values(), columns=ledger.COLUMNS)
        if self._name != "article":
            self._write("claims.csv", tables.csv(frame))
            self._write("metrics.json", as_json(metrics))
        return frame

    def _record(self, kind: str, entries: dict[str, Any]) -> None:
        self._findings[kind] |= entries
        self._write(f"findings/{self._notebook}.json", as_json(self._findings))

    def _write(self, name: str, text: str) -> None:
        (self._top / name).parent.mkdir(parents=True, exist_ok=True)
        (self._top / name).write_text(text, encoding="utf-8")


def _scale(results: Sequence[Results | str]) -> str:
    texts = [each for each in results if isinstance(each, str)]
    if trained := [each for each in results if isinstance(each, Results)]:
        texts.append(joint_scale([each.runs for each in trained], [t.profile for t in trained]))
    return " · ".join(dict.fromkeys(texts))


def _plain(value: Any, digits: int = 6) -> Any:
    """Make a value fit for JSON. Rounding keeps a processor's last bit out of the files."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return float(f"{value:.{digits}g}") if math.isfinite(value) else None
    return value


def _main_curves(results: Results) -> pd.DataFrame:
    """Return the first seed of each setting, thinned out, for `dvc plots`."""
    runs = results.runs.drop_duplicates("setting").set_index("run")
    names = list(dict.fromkeys(["weight_decay", *results.varied]))
    settings = {run: ", ".join(f"{n}={row[n]}" for n in names) for run, row in runs.iterrows()}
    curves = results.curves[results.curves["run"].isin(runs.index)]
    place, count = (by_run := curves.groupby("run")).cumcount(), by_run["step"].transform("size")
    curves = curves[(place % (count // _POINTS + 1) == 0) | (place == count - 1)]
    accuracy = curves.get(shortcut_free(runs["task"].iloc[0], curves))
    curves = curves.assign(setting=curves["run"].map(settings), shortcut_free_acc=accuracy)
    digits = {"train_acc": 4, "shortcut_free_acc": 4, "sq_norm": 3}
    return curves[["setting", "step", *digits]].round(digits)
