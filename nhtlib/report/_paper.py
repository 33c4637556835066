"""Joins the executed notebooks into one HTML file that needs no network."""

from pathlib import Path

import nbformat
import pypandoc
from nbconvert import MarkdownExporter
from traitlets.config import Config

from nhtlib._config import staged
from nhtlib._errors import NhtError
from nhtlib._project import Project

TITLE = "Norm-Hierarchy Transitions in Representation Learning"
SUBTITLE = "An independent reproduction of Truong and Truong (arXiv 2603.07323)"
_HERE = Path(__file__).parent


def assemble(project: Project) -> None:
    """nbconvert makes Markdown, and pandoc the page: nbconvert's own loads its maths online."""
    settings = Config()
    settings.ExtractOutputPreprocessor.enabled = False  # the template embeds the images
    settings.TagRemovePreprocessor.remove_cell_tags = {"parameters"}  # the injected cell stays
    template = (_HERE / "paper.md.j2").read_text(encoding="utf-8")
    exporter = MarkdownExporter(config=settings, raw_template=template)
    sections = []
    for notebook in staged(project).values():
        executed = project.reports / notebook.name
        if not executed.exists():
            raise NhtError(f"{project.show(executed)} is missing. Run `dvc repro`.")
        sections.append(exporter.from_notebook_node(nbformat.read(executed, as_version=4))[0])

    style = (_HERE / "paper.css").read_text(encoding="utf-8")
    options = [
        *("--standalone", "--mathml", "--toc", "--toc-depth=1", "--wrap=none"),
        *("--metadata=lang:en", f"--metadata=title:{TITLE}", f"--metadata=subtitle:{SUBTITLE}"),
        *("--variable=document-css:", f"--variable=header-includes:<style>{style}</style>"),
    ]
    page = pypandoc.convert_text("\n\n".join(sections), "html5", "gfm-yaml_metadata_block", options)
    (project.reports / "paper.html").write_text(page, encoding="utf-8")
