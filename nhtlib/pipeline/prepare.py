"""The pipeline's first stage, which checks every parameter before anything trains."""

import nbformat

from nhtlib.core.console import say
from nhtlib.core.project import Project
from nhtlib.pipeline.normalise import read_notebook
from nhtlib.training.compute import compute_settings
from nhtlib.training.sections import section_runs


def prepare(project: Project) -> None:
    """Check every section's parameters, then copy the notebooks to build/ without outputs.

    Stages depend on these copies, so running or saving a notebook in JupyterLab reruns nothing.
    """
    compute_settings(project)
    sections, build = section_runs(project, list(project.notebooks())), project.root / "build"
    (build / "notebooks").mkdir(parents=True, exist_ok=True)
    # The controls score every section's runs, and so depend on this list of them.
    runs = {f"{run.key} {run.spec.checkpoint}\n" for own in sections.values() for run in own}
    (build / "runs.txt").write_text("".join(sorted(runs)))
    for section, path in project.notebooks().items():
        if names := ", ".join(project.overrides(section)):
            note = f"Note: the parameters cell of {path.name} differs from params.yaml in {names}."
            say(f"{note} The pipeline uses params.yaml; JupyterLab uses the cell.")
        copy = read_notebook(path)
        # So that an edit to a user's task, model or optimiser reruns the sections that train it.
        if code := sorted({run.code for run in sections[section] if run.spec.user_code}):
            copy.metadata["user_code"] = code
        nbformat.write(copy, build / "notebooks" / path.name)
