"""Joins the executed notebooks into one HTML file and one PDF, with no network, TeX or browser.

nbconvert exports each notebook as Markdown, by paper.md.j2. pandoc joins them, and paper.lua
numbers and links them. nbconvert's own HTML is not used, because it loads its maths online.
"""

import base64
import html
import io
import json
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pandas as pd
import pypandoc
import typst
from nbconvert import MarkdownExporter
from nbformat import NotebookNode
from PIL import Image, ImageChops, ImageStat

from nhtlib.analysis.claims.claim import VERDICTS
from nhtlib.core.errors import NhtError
from nhtlib.core.project import Project
from nhtlib.report.tables import column_shares

_HERE = Path(__file__).parent
_READER = "gfm+attributes-yaml_metadata_block-autolink_bare_uris-emoji"
_TABLE = re.compile(r"^\|.*\|\n\|[-:| ]+\|(\n\|.*\|)+$", re.MULTILINE)
_LINE, _LONG_CELL = 125, 40  # in characters: a table's line, and a cell that makes it wrap
# A figure in the HTML has the fewer colours if its mean error is then at most so many 255ths.
_COLOURS, _LEVELS = (32, 96), 1.2
_VEGA = """/*! Vega, Vega-Lite and Vega-Embed. Copyright University of Washington Interactive Data
Lab. BSD 3-Clause licence, https://github.com/vega/vega/blob/main/LICENSE */"""
# For a study with no article.
_OPENING = """# An independent reproduction of “Norm-Hierarchy Transitions in Representation \
Learning”

Truong and Truong (2026) say that weight decay moves a network from a high-norm shortcut to a
low-norm structured solution, after a predictable delay. This report judges each of their claims by
a rule, from stored records of our own training runs.

**Of {total} claims: {counts}.** Each verdict names its scale, and a claim that fails at a reduced
scale may hold at the paper's. Our sections, figures and tables have an S before their numbers. Any
other number is the paper's."""


def assemble(project: Project) -> None:
    article, sections = project.article(), list(project.staged().values())
    notebooks = {path.stem: _executed(project, path) for path in [article, *sections] if path}
    ledger = pd.read_csv(project.reports / "claims.csv", dtype=str, keep_default_na=False)
    references = (project.root / "notebooks" / "references.md").read_text(encoding="utf-8")
    counts = ledger["verdict"].value_counts()
    words = ", ".join(f"{counts[word]} {word}" for word in VERDICTS if word in counts)
    judged = ledger[ledger["notebook"] != ""]
    claims = " ".join(judged["id"] + "=" + judged["notebook"])

    def convert(to: str, options: list[str], folder: str | None = None) -> str:
        parts = _export(project, notebooks, web=to == "html5")
        first = parts.pop(0) if article else _OPENING.format(total=len(ledger), counts=words)
        text = "\n\n".join([first, references, "<!-- appendices -->", *parts])
        options = [*options, f"--metadata=claims:{claims}"]
        return _pandoc(_TABLE.sub(_with_widths, text), to, options, folder)

    with ThreadPoolExecutor() as pool, tempfile.TemporaryDirectory(prefix="nht") as folder:
        options = ["--mathml", "--no-highlight", f"--template={_HERE / 'paper.html'}"]
        page = pool.submit(lambda: _with_scripts(convert("html5", options)))
        options_pdf = [f"--template={_HERE / 'paper.typ'}", "--extract-media=media"]
        pdf = _pdf(convert("typst-smart", options_pdf, folder), Path(folder))
        (project.reports / "paper.html").write_text(page.result(), encoding="utf-8")
        (project.reports / "paper.pdf").write_bytes(pdf)


def _executed(project: Project, notebook: Path) -> NotebookNode:
    executed: NotebookNode = nbformat.read(_built(project, notebook.name), as_version=4)
    return executed


def _built(project: Project, name: str) -> Path:
    if not (path := project.reports / name).exists():
        raise NhtError(f"{project.show(path)} is missing. Run `dvc repro`.")
    return path


def _export(project: Project, notebooks: dict[str, NotebookNode], web: bool) -> list[str]:
    """Each notebook as Markdown: with its code for the `web`, and else with vector figures."""

    def address(output: NotebookNode, notebook: str) -> str:
        kind, data = "image/png", base64.b64decode(output.data["image/png"])
        if web:
            kind, data = "image/webp", _smaller(data)
        elif figure := output.metadata.get("figure"):
            path = _built(project, f"{notebook}/{figure['name']}.pdf")
            kind, data = "application/pdf", path.read_bytes()
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"

    exporter = MarkdownExporter(
        raw_template=(_HERE / "paper.md.j2").read_text(encoding="utf-8"),
        filters={"address": address, "script": _as_script},
        default_preprocessors=[],
    )
    return [
        exporter.from_notebook_node(notebook, {"notebook": name, "web": web})[0]
        for name, notebook in notebooks.items()
    ]


def _smaller(png: bytes) -> bytes:
    """With fewer colours, and its background white again."""
    image, saved = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    for colours in _COLOURS:
        fewer = image.quantize(colours, Image.Quantize.FASTOCTREE).convert("RGB")
        fewer = fewer.point(lambda level: 255 if level > 250 else level)
        if sum(ImageStat.Stat(ImageChops.difference(image, fewer)).mean) / 3 <= _LEVELS:
            break
    fewer.save(saved, "webp", lossless=True)
    return saved.getvalue()


def _as_script(value: object) -> str:
    """JSON that cannot close the script element around it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")


def _with_scripts(page: str) -> str:
    """The page with its own script, and with the charting library if it has a chart."""
    scripts = [(_HERE / "paper.js").read_text(encoding="utf-8")]
    if 'class="chart"' in page:
        import vl_convert

        bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]
        scripts.insert(0, f"{_VEGA}\n{{{bundle}}}")  # in a block, which keeps its names to itself
    start, end, rest = page.rpartition("</body>")
    return "".join([start, *(f"<script>{script}</script>\n" for script in scripts), end, rest])


def _pandoc(text: str, to: str, options: list[str], folder: str | None) -> str:
    # Not through pypandoc, which would change the working directory of both threads.
    command = [pypandoc.get_pandoc_path(), f"--from={_READER}", f"--to={to}", "--wrap=none"]
    command += [f"--lua-filter={_HERE / 'paper.lua'}", *options]
    done = subprocess.run(command, input=text, cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise NhtError(f"pandoc cannot read the notebooks' text: {done.stderr.strip()}")
    return done.stdout


def _pdf(source: str, folder: Path) -> bytes:
    (main := folder / "paper.typ").write_text(source, encoding="utf-8")
    try:
        # Typst's own fonts only, so that every machine sets the same pages.
        return typst.compile(str(main), ignore_system_fonts=True)
    except typst.TypstError as error:
        raise NhtError(f"the PDF cannot be set: {error}. Mend that notebook's text.") from None


def _with_widths(table: re.Match[str]) -> str:
    """A Markdown table with long cells, under the attribute that paper.lua reads."""
    text = re.sub(r"\]\([^)]*\)|\\_", " ", table[0])  # a link's address, and a break in a name
    heading, _, *body = (re.split(r"(?<!\\)\|", line)[1:-1] for line in text.split("\n"))
    rows = [[html.unescape(cell.strip()) for cell in row] for row in (heading, *body)]
    if max(len(cell) for row in rows[1:] for cell in row) <= _LONG_CELL:
        return table[0]
    shares = " ".join(f"{share:.4f}" for share in column_shares(rows, _LINE))
    return f'{{widths="{shares}"}}\n{table[0]}'
