"""Strips from a notebook all that would differ between two runs of it."""

import re
from pathlib import Path

import nbformat
from nbformat import NotebookNode

_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def read_notebook(path: Path) -> NotebookNode:
    """Read a saved notebook, without its outputs."""
    return normalise(nbformat.reads(path.read_text(encoding="utf-8-sig"), 4), outputs=False)


def normalise(notebook: NotebookNode, outputs: bool) -> NotebookNode:
    """Keep only the cells' text, tags and attachments, and their `outputs` if asked."""
    # JupyterLab adds an empty cell after the last one run.
    notebook.cells = [cell for cell in notebook.cells if cell.source.strip()]
    for number, cell in enumerate(notebook.cells):
        tags = cell.metadata.get("tags")
        cell.update(id=f"cell-{number}", metadata={"tags": tags} if tags else {})
        if cell.cell_type == "code":
            cell.execution_count = cell.execution_count if outputs else None
            cell.outputs = _steady(cell.outputs) if outputs else []
    notebook.update(metadata=_METADATA, nbformat_minor=5)
    return notebook


def _steady(outputs: list[NotebookNode]) -> list[NotebookNode]:
    """Drop stderr, join stdout however it was split, and blank memory addresses."""
    kept: list[NotebookNode] = []
    for output in outputs:
        if output.output_type != "stream":
            kept.append(output)
        elif output.name == "stdout" and kept and kept[-1].output_type == "stream":
            kept[-1].text += output.text
        elif output.name == "stdout":
            kept.append(output)
    for output in kept:
        for holder, name in ((output, "text"), (output.get("data", {}), "text/plain")):
            if name in holder:
                holder[name] = re.sub(r" at 0x[0-9a-fA-F]+", "", holder[name])
        if html := output.get("data", {}).get("text/html"):  # a pandas Styler's random id
            output.data["text/html"] = re.sub(r"\bT_[0-9a-f]{5}(?![0-9a-z])", "T_table", html)
    return kept
