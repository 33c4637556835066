"""Joins the article and the executed notebooks into one HTML file, and sets each as a PDF.

It needs no network, TeX or browser. paper.md.j2 turns each notebook into Markdown, pandoc joins
them, paper.lua numbers and links them, and Typst sets the PDF.
"""

import base64
import csv
import html
import io
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import pypandoc
import typst
import vl_convert
from PIL import Image, ImageChops, ImageStat

from nhtlib.core.console import column_shares, escape
from nhtlib.core.errors import NhtError
from nhtlib.core.files import replacing
from nhtlib.core.project import Project
from nhtlib.pipeline.article import fill_article
from nhtlib.pipeline.normalise import Node

_HERE = Path(__file__).parent
_READER = "gfm+attributes+bracketed_spans-yaml_metadata_block-autolink_bare_uris-emoji"
_FOR_HTML = [
    "--to=html5",
    f"--defaults={_HERE / 'html.yaml'}",
    f"--template={_HERE / 'paper.html'}",
]
_FOR_PDF = ["--to=typst-smart", "--extract-media=media", f"--template={_HERE / 'paper.typ'}"]
_TABLE = re.compile(r"^\|.*\|\n\|[-:| ]+\|(\n\|.*\|)+$", re.MULTILINE)
_CODE = re.compile(r"<code>[^<]*</code>")
_LINE, _LONG_CELL = 125, 40  # in characters: a table's line, and a cell that makes it wrap
# A figure in the HTML has the fewer colours if its mean error is then at most so many 255ths.
_COLOURS, _LEVELS = (32, 96), 1.2
_LEDGER = """**Table.** The verdicts. Each appendix, in the supplement, gives the rule,
our figures and the full scale of the runs. A † marks a verdict that has a caveat there."""
_VEGA = """/*! Vega, Vega-Lite and Vega-Embed. Copyright University of Washington Interactive Data
Lab. BSD 3-Clause licence, https://github.com/vega/vega/blob/main/LICENSE */"""


def assemble(project: Project, editions: list[str]) -> None:
    """Write these of paper.html, paper.pdf and supplement.pdf. Each is replaced only if all are."""
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(partial(_edition, project), editions))
    for name, content in zip(editions, made, strict=True):
        with replacing(project.reports / name) as file:
            file.write(content)


def _edition(project: Project, name: str) -> bytes:
    # The sections are the appendices, and the summary is the last of them.
    paths = dict(sorted(project.staged().items(), key=lambda item: item[0] == "summary"))
    executed = {n: json.loads(project.built(p.name).read_bytes()) for n, p in paths.items()}
    with project.built("claims.csv").open(encoding="utf-8") as table:
        ledger = {row["id"]: row for row in csv.DictReader(table)}
    export = partial(_export, project, web := name == "paper.html")
    parts = ["# Supplement: the experiments, one by one"]
    if name != "supplement.pdf":
        article = fill_article(project, executed, ledger, partial(export, paths["article"].stem))
        parts = [article, (project.root / "notebooks/references.md").read_text(encoding="utf-8")]
    titles = {p.stem: executed[n]["cells"][0]["source"][0] for n, p in paths.items()}
    parts += [_compact(ledger, titles)] if name == "paper.pdf" else []
    parts.append("<!-- appendices -->")
    for section in (section for section in paths if section != "article"):
        # The article alone still needs each appendix's title, to number it.
        cells = executed[section]["cells"][: 1 if name == "paper.pdf" else None]
        parts.append(export(paths[section].stem, *cells))

    claims = " ".join(f"{claim}={row['notebook']}" for claim, row in ledger.items())
    command = [pandoc_path(), f"--from={_READER}", "--wrap=none", *(_FOR_HTML if web else _FOR_PDF)]
    command += [f"--lua-filter={_HERE / 'paper.lua'}", f"-Mclaims:{claims}", f"-Medition:{name}"]
    given = _TABLE.sub(_with_widths, "\n\n".join(parts)).encode()
    with tempfile.TemporaryDirectory(prefix="nht") as folder:
        # Not through pypandoc, which would change the working directory of every thread.
        done = subprocess.run(command, input=given, cwd=folder, capture_output=True)
        if done.returncode:
            raise NhtError(f"pandoc cannot read the notebooks' text: {done.stderr.decode()}")
        if web:
            # Version 5, as JupyterLab has. In 6.4 the nearest point's tooltip is undefined.
            vega = vl_convert.javascript_bundle(vl_version="5.21")  # type: ignore[call-arg]
            # Only an attribute needs its quotes escaped, and the notebooks' code is full of them.
            page = _CODE.sub(lambda code: code[0].replace("&quot;", '"'), done.stdout.decode())
            return _with_scripts(page, vega).encode()
        (main := Path(folder, "paper.typ")).write_bytes(done.stdout)
        try:  # with Typst's own fonts only, so that every machine sets the same pages
            return bytes(typst.compile(str(main), ignore_system_fonts=True))
        except typst.TypstError as error:
            raise NhtError(f"the PDF cannot be set: {error}. Mend that notebook's text.") from None


def _compact(ledger: dict[str, Any], titles: dict[str, str]) -> str:
    """Write the ledger in Markdown, with a line for each claim under its appendix."""
    lines = ["## Every claim {.unnumbered}", "", "<!-- ledger -->", "", _LEDGER, ""]
    lines += ["| claim | source | verdict | runs |", "|---|---|---|---|"]
    for notebook, rows in groupby(ledger.values(), lambda row: row["notebook"]):
        lines.append(f"| **[]({notebook}.ipynb): {titles[notebook].strip('# ').strip()}** | | | |")
        for row in rows:
            words = f"[{escape(row['claim'])}]{{#{row['id']}}}{' †' if row['caveat'] else ''}"
            lines.append(
                f"| {words} | {row['source']} | {row['verdict']} | {escape(row['runs'])} |"
            )
    return "\n".join(lines)


def pandoc_path() -> str:
    """Find the pandoc that came with pypandoc or with conda. pypandoc would take the newest."""
    own = Path(pypandoc.__file__).with_name("files") / "pandoc", Path(sys.prefix, "bin", "pandoc")
    return str(next(filter(Path.is_file, own), None) or pypandoc.get_pandoc_path())


def _export(project: Project, web: bool, notebook: str, *cells: Node) -> str:
    """Turn cells into Markdown: with their code for the `web`, and else with vector figures."""

    def address(output: Node) -> str:
        kind, data = "image/png", base64.b64decode("".join(output["data"]["image/png"]))
        if web:
            kind, data = "image/webp", _smaller(data)
        elif name := output["metadata"].get("name"):
            kind, data = "application/pdf", project.built(f"{notebook}/{name}.pdf").read_bytes()
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"

    template: jinja2.Template = jinja2.Template((_HERE / "paper.md.j2").read_text(encoding="utf-8"))
    return template.render(cells=cells, notebook=notebook, web=web, address=address, script=_script)


def _smaller(png: bytes) -> bytes:
    """Turn a PNG into a lossless WebP with fewer colours, and its background white again."""
    image, saved = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    for colours in _COLOURS:
        fewer = image.quantize(colours, Image.Quantize.FASTOCTREE).convert("RGB")
        fewer = fewer.point(lambda level: 255 if level > 250 else level)
        if sum(ImageStat.Stat(ImageChops.difference(image, fewer)).mean) / 3 <= _LEVELS:
            break
    fewer.save(saved, "webp", lossless=True, quality=100)  # which here is the effort
    return saved.getvalue()


def _script(value: object) -> str:
    """Write JSON that cannot close the script element around it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")


def _with_scripts(page: str, vega: str) -> str:
    """Add the page's own script to it, and the charting library if it has a chart."""
    scripts = [(_HERE / "paper.js").read_text(encoding="utf-8")]
    if 'class="chart"' in page:
        scripts.insert(0, f"{_VEGA}\n{{{vega}}}")  # in a block, which keeps its names to itself
    start, end, rest = page.rpartition("</body>")
    return "".join([start, *(f"<script>{script}</script>\n" for script in scripts), end, rest])


def _with_widths(table: re.Match[str]) -> str:
    """Give a Markdown table with long cells the column widths that paper.lua reads."""
    text = re.sub(r"\]\([^)]*\)|\\_", " ", table[0])  # a link's address, and a break in a name
    heading, _, *body = (re.split(r"(?<!\\)\|", line)[1:-1] for line in text.split("\n"))
    rows = [[html.unescape(cell.strip()) for cell in row] for row in (heading, *body)]
    if max(len(cell) for row in rows[1:] for cell in row) <= _LONG_CELL:
        return table[0]
    shares = " ".join(f"{share:.4f}" for share in column_shares(rows, _LINE))
    return f'{{widths="{shares}"}}\n{table[0]}'
