"""Removes from a notebook whatever differs between two runs of the same code."""

import re

import nbformat
from nbformat import NotebookNode

_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def normalise(notebook: NotebookNode, outputs: bool) -> NotebookNode:
    """A copy with the cells' text and tags alone, and with their `outputs` if asked."""
    cells: list[dict[str, object]] = []
    for cell in notebook.cells:
        if not cell.source.strip():  # JupyterLab adds an empty cell after the last one run
            continue
        tags = cell.metadata.get("tags")
        clean = {
            "cell_type": cell.cell_type,
            "id": f"cell-{len(cells)}",
            "metadata": {"tags": tags} if tags else {},
            "source": cell.source,
        }
        if cell.get("attachments"):
            clean["attachments"] = cell.attachments
        if cell.cell_type == "code":
            clean["execution_count"] = cell.execution_count if outputs else None
            clean["outputs"] = _steady(cell.outputs) if outputs else []
        cells.append(clean)
    content = {"cells": cells, "metadata": _METADATA, "nbformat": 4, "nbformat_minor": 5}
    copy: NotebookNode = nbformat.from_dict(content)
    return copy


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
