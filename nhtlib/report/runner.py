"""Runs a section's notebook with papermill, to the same bytes every time."""

import hashlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from nhtlib.core.cells import cell_parameters, with_values
from nhtlib.core.console import TERMINAL_VARIABLE, in_terminal, say
from nhtlib.core.errors import NhtError
from nhtlib.core.project import STAGE_VARIABLE, Project, python_path
from nhtlib.report.experiments import CURVE_COLUMNS, curves_file, write_metrics

# By default, Python would spend a fifth of each import looking for garbage.
_FEWER_COLLECTIONS = "--IPKernelApp.exec_lines=__import__('gc').set_threshold(100_000)"
# Dropping the variables closes any file left open, so the kernel can then be killed outright.
_LAST_CELL = "__import__('gc').freeze(); get_ipython().reset(new_session=False)"
_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def prepare(project: Project) -> None:
    """Check every section's parameters, then copy the notebooks to build/ without outputs.

    Stages depend on these copies, so running or saving a notebook in JupyterLab reruns nothing.
    """
    # Here, so that running a notebook does not wait for pandas twice.
    from nhtlib.training import compute
    from nhtlib.training.sections import section_runs

    _check_cache_path(project)
    compute(project)
    sections = section_runs(project, list(project.notebooks()))
    params, build = project.params(), project.root / "build"
    (build / "notebooks").mkdir(parents=True, exist_ok=True)
    # The controls score every section's runs, and so depend on this list of them.
    runs = {f"{run.key} {run.spec.checkpoint}\n" for own in sections.values() for run in own}
    (build / "runs.txt").write_text("".join(sorted(runs)))
    overridden = []
    for section, path in project.notebooks().items():
        used = project.section_parameters(section, params)
        cell = cell_parameters(path)
        if names := [name for name, value in used.items() if value != cell[name]]:
            overridden.append(f"{path.stem} ({', '.join(names)})")
        copy = normalise(_read(path), outputs=False)
        # So that an edit to a user's task, model or optimiser reruns the sections that train it.
        if code := sorted({run.code for run in sections[section] if run.spec.user_code}):
            copy.metadata["user_code"] = code
        nbformat.write(copy, build / "notebooks" / path.name)
    if overridden:
        say(
            f"Note: the parameters cell differs from params.yaml in {', '.join(overridden)}. "
            "The pipeline uses params.yaml; JupyterLab uses the cell."
        )


def _check_cache_path(project: Project) -> None:
    """DVC takes the path of its cache for a template, and crashes on a brace in it."""
    if "DVC_ROOT" in os.environ and re.search("[{}]", str(project.root)):
        command = [sys.executable, "-m", "dvc", "cache", "dir"]
        if re.search("[{}]", subprocess.run(command, capture_output=True, text=True).stdout):
            raise NhtError(
                "DVC cannot keep its cache below a folder with a brace in its name. Rename the "
                "folder, or move the cache: dvc cache dir --local ~/.cache/nhtlib-dvc"
            )


def execute(project: Project, section: str) -> None:
    """Write the executed notebook to reports/, or raise unless every cell ran to its end."""
    section = project.section_name(section)
    path = project.notebooks()[section]
    parameters = project.section_parameters(section)
    notebook = normalise(_read(path), outputs=False)
    # papermill takes sys.exit() for success. This last cell shows that the end was reached.
    notebook.cells.append(nbformat.v4.new_code_cell(_LAST_CELL, id="end"))
    attempt = project.root / "build" / "failed" / path.name
    attempt.parent.mkdir(parents=True, exist_ok=True)
    where = f"See {project.show(attempt)}."
    variables = {STAGE_VARIABLE: section, TERMINAL_VARIABLE: "1" * in_terminal()}
    (curves := curves_file(project.reports, section)).parent.mkdir(parents=True, exist_ok=True)
    if section != "summary" and path != project.article():
        curves.write_text(",".join(CURVE_COLUMNS) + "\n")  # a stage's output, even with no runs
    try:
        executed = run_notebook(notebook, parameters, attempt, project.root, variables)
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "NhtError" else f"{error.ename}: {error.evalue}"
        raise NhtError(
            f"{path.name} failed in cell [{error.exec_count}]: {cause}\n{where}"
        ) from None
    except DeadKernelError:
        raise NhtError(f"{path.name}: its kernel exited or ran out of memory. {where}") from None
    errors = [o for cell in executed.cells for o in cell.get("outputs", []) if "ename" in o]
    if executed.cells.pop().execution_count is None or errors:
        raise NhtError(f"{path.name} exited before its end. Remove the call to exit. {where}")
    attempt.unlink()
    _merge_parameters(executed, parameters)
    (project.reports / path.stem).mkdir(exist_ok=True)  # a stage's output, even with no figure
    nbformat.write(normalise(executed, outputs=True), project.reports / path.name)
    # The paper depends on the folder of findings, and through this hash on every notebook in it.
    if (findings := project.reports / "findings" / f"{path.stem}.json").exists():
        digest = hashlib.sha256((project.reports / path.name).read_bytes()).hexdigest()
        content = json.loads(findings.read_bytes()) | {"notebook_sha256": digest}
        findings.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")
        write_metrics(project.reports, section, content)


def _read(path: Path) -> NotebookNode:
    notebook: NotebookNode = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    return notebook


def _merge_parameters(executed: NotebookNode, parameters: dict[str, Any]) -> None:
    """Leave one cell with the values in force. papermill's own would override a reader's edits."""
    tags = [cell.metadata.get("tags", []) for cell in executed.cells]
    for cell in (c for c, own in zip(executed.cells, tags, strict=True) if "parameters" in own):
        cell.source = with_values(cell.source, parameters)
    kept = zip(executed.cells, tags, strict=True)
    executed.cells = [cell for cell, own in kept if "injected-parameters" not in own]
    for count, cell in enumerate((c for c in executed.cells if c.cell_type == "code"), start=1):
        for holder in (cell, *(o for o in cell.outputs if "execution_count" in o)):
            holder.execution_count = count


def run_notebook(
    notebook: NotebookNode,
    parameters: dict[str, Any],
    to: Path,
    cwd: Path,
    variables: dict[str, str],
) -> NotebookNode:
    """Execute `notebook` into the file `to`, with these environment `variables` added."""
    kernels: list[AsyncKernelManager] = []
    interrupted = False

    def interrupt(*_: object) -> None:
        """Pass Ctrl-C on to the running cell, so that its sweep saves and stops in good order."""
        nonlocal interrupted
        pid = kernels and getattr(kernels[0].provisioner, "pid", None)
        if interrupted or not pid:
            raise KeyboardInterrupt
        interrupted = True
        os.kill(pid, signal.SIGINT)

    with tempfile.TemporaryDirectory(prefix="nht") as folder:

        class Kernels(AsyncKernelManager):
            """This very Python, whatever kernels the user has installed, over local sockets."""

            def __init__(self, **options: Any) -> None:
                ours = KernelSpecManager(kernel_dirs=[])
                super().__init__(
                    kernel_spec_manager=ours, transport="ipc", ip=f"{folder}/k", **options
                )
                kernels.append(self)

        # IPYTHONDIR keeps the user's start-up files out.
        os.environ.update(
            variables, IPYTHONDIR=folder, PYTHONHASHSEED="0", PYTHONPATH=python_path()
        )
        # Else it warns whenever black is not installed.
        logging.getLogger("papermill").setLevel(logging.ERROR)
        source = Path(folder, "source.ipynb")
        nbformat.write(notebook, source)
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            executed: NotebookNode = papermill.execute_notebook(
                # papermill reads a path as a template.
                *(str(path).replace("{", "{{").replace("}", "}}") for path in (source, to)),
                parameters,
                cwd=cwd,
                kernel_manager_class=Kernels,
                # Shutting a kernel down interrupts it, which it would sometimes log as an error.
                extra_arguments=["--IPKernelApp.log_level=CRITICAL", _FEWER_COLLECTIONS],
                progress_bar=False,
                request_save_on_cell_execute=False,
                stderr_file=sys.stderr,  # where sweeps show their progress
                start_timeout=300,
                shutdown_kernel="immediate",  # a graceful one takes up to three seconds
            )
        finally:
            signal.signal(signal.SIGINT, before)
            if interrupted:
                raise KeyboardInterrupt
    return executed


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
