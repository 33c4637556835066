"""Runs a section's notebook with papermill, to the same bytes every time."""

from pathlib import Path

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from nhtlib._config import STAGE_VARIABLE, cell_parameters, read_params, section_parameters
from nhtlib._console import say
from nhtlib._errors import NhtError
from nhtlib._project import Project
from nhtlib._stages.kernel import run_notebook
from nhtlib._stages.normalise import normalise
from nhtlib.training._plan import compute, section_name, section_runs


def prepare(project: Project) -> None:
    """Check every section's parameters, then copy the notebooks to build/ without outputs.

    Stages depend on these copies, so running or saving a notebook in JupyterLab reruns nothing.
    """
    compute(project)
    sections = section_runs(project, list(project.notebooks()))
    params, build = read_params(project), project.root / "build"
    (build / "notebooks").mkdir(parents=True, exist_ok=True)
    # The controls score every section's runs, and so depend on this list of them.
    runs = {f"{run.key} {run.spec.checkpoint}\n" for own in sections.values() for run in own}
    (build / "runs.txt").write_text("".join(sorted(runs)))
    overridden = []
    for section, path in project.notebooks().items():
        used = section_parameters(project, section, params)
        if names := [name for name, value in cell_parameters(path).items() if value != used[name]]:
            overridden.append(f"{path.stem} ({', '.join(names)})")
        nbformat.write(normalise(_read(path), outputs=False), build / "notebooks" / path.name)
    if overridden:
        say(
            f"Note: the parameters cell differs from params.yaml in {', '.join(overridden)}. "
            "The pipeline uses params.yaml; JupyterLab uses the cell."
        )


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
        executed = run_notebook(
            notebook, parameters, attempt, project.root, {STAGE_VARIABLE: section}
        )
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
    for cell in executed.cells:
        if "injected-parameters" in cell.metadata.get("tags", []):
            lines = (f"{name} = {_literal(value)}" for name, value in parameters.items())
            cell.source = "\n".join(["# The values in force, from params.yaml", *lines])
    project.reports.mkdir(exist_ok=True)
    nbformat.write(normalise(executed, outputs=True), project.reports / path.name)


def _read(path: Path) -> NotebookNode:
    notebook: NotebookNode = nbformat.reads(path.read_text(encoding="utf-8-sig"), as_version=4)
    return notebook


def _literal(value: object) -> str:
    if not isinstance(value, dict) or not value:
        return repr(value)
    return "\n".join(["{", *(f"    {name!r}: {item!r}," for name, item in value.items()), "}"])
