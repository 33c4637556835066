"""The steps of the pipeline, as `dvc.yaml` runs them: `prepare`, `notebook SECTION` and `paper`."""

import gc
import sys

from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.project import Project


def run_stage(name: str, section: str = "") -> None:
    # nbformat's validator would spend seconds building this optional parser, and never use it.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    if name == "paper":
        from nhtlib.report.paper import assemble

        assemble(Project.find())
    elif name in ("prepare", "notebook"):
        from nhtlib.report.runner import execute, prepare

        prepare(Project.find()) if name == "prepare" else execute(Project.find(), section)
    else:
        raise NhtError(unknown("stage", name, ("prepare", "notebook", "paper")))


if __name__ == "__main__":
    gc.disable()  # a stage is short, and looking for garbage would slow its imports
    try:
        run_stage(*sys.argv[1:])
        gc.freeze()
    except (NhtError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
