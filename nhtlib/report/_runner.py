"""Runs a section's notebook with papermill, to the same bytes every time."""

import logging
import os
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

from nhtlib._config import cell_parameters, read_params, section_parameters
from nhtlib._console import say
from nhtlib._errors import NhtError
from nhtlib._project import Project
from nhtlib.report._normalise import normalise
from nhtlib.report._section import STAGE_VARIABLE
from nhtlib.training._backend import python_path
from nhtlib.training._plan import compute, section_name, section_runs


def prepare(project: Project) -> None:
    """Check every section's parameters, then copy the notebooks to build/ without outputs.

    Stages depend on these copies, so running or saving a notebook in JupyterLab reruns nothing.
    """
    compute(project)
    section_runs(project, list(project.notebooks()))
    params = read_params(project)
    (project.root / "build" / "notebooks").mkdir(parents=True, exist_ok=True)
    for section, path in project.notebooks().items():
        used = section_parameters(project, section, params)
        for name, value in cell_parameters(path).items():
            if name != "profile" and value != used[name]:
                say(
                    f"Note: `{name}` in {project.show(path)} differs from {section}.{name} in "
                    "params.yaml. The pipeline uses params.yaml; JupyterLab uses the cell."
                )
        notebook = normalise(_read(path), outputs=False)
        nbformat.write(notebook, project.root / "build" / "notebooks" / path.name)


def execute(project: Project, section: str) -> None:
    """Write the executed notebook to reports/, or raise unless every cell ran to its end."""
    section = section_name(project, section)
    path = project.notebooks()[section]
    parameters = section_parameters(project, section, read_params(project))
    notebook = normalise(_read(path), outputs=False)
    # papermill takes sys.exit() for success. This last cell shows that the end was reached.
    notebook.cells.append(nbformat.v4.new_code_cell("None", id="end"))
    attempt = project.root / "build" / "failed" / path.name
    attempt.parent.mkdir(parents=True, exist_ok=True)
    where = f"See {project.show(attempt)}."
    try:
        executed = _papermill(project, section, notebook, parameters, attempt)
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
    project.reports.mkdir(exist_ok=True)
    nbformat.write(normalise(executed, outputs=True), project.reports / path.name)


def _read(path: Path) -> NotebookNode:
    notebook: NotebookNode = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    return notebook


def _papermill(
    project: Project, section: str, notebook: NotebookNode, parameters: dict[str, Any], to: Path
) -> NotebookNode:
    with tempfile.TemporaryDirectory(prefix="nht") as folder:

        class Kernels(AsyncKernelManager):
            """This very Python, whatever kernels the user has installed, over local sockets."""

            def __init__(self, **options: Any) -> None:
                ours = KernelSpecManager(kernel_dirs=[])
                super().__init__(
                    kernel_spec_manager=ours, transport="ipc", ip=f"{folder}/k", **options
                )

        os.environ.update(
            {
                STAGE_VARIABLE: section,
                "IPYTHONDIR": folder,  # no start-up files
                "PYTHONHASHSEED": "0",
                "PYTHONPATH": python_path(),
            }
        )
        # Else it warns whenever black is not installed.
        logging.getLogger("papermill").setLevel(logging.ERROR)
        source = Path(folder, "source.ipynb")
        nbformat.write(notebook, source)
        executed: NotebookNode = papermill.execute_notebook(
            source,
            to,
            parameters,
            cwd=project.root,
            kernel_manager_class=Kernels,
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,  # where sweeps show their progress
            start_timeout=300,
        )
    for cell in executed.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            lines = (f"{name} = {_literal(value)}" for name, value in parameters.items())
            cell.source = "\n".join(["# The values in force, from params.yaml", *lines])
    return executed


def _literal(value: object) -> str:
    if not isinstance(value, dict) or not value:
        return repr(value)
    return "\n".join(["{", *(f"    {name!r}: {item!r}," for name, item in value.items()), "}"])
