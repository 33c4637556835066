"""Where a project keeps its files, and how its parameters, profiles and notebooks are read."""

import copy
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nhtlib.core.cells import COMPUTED, cell_parameters, is_sweep
from nhtlib.core.errors import NhtError, unknown

PACKAGE = Path(__file__).parents[1]
# The pipeline sets this to the section that it is running.
STAGE_VARIABLE = "NHT_STAGE"


@dataclass(frozen=True)
class Project:
    """The folder that holds `params.yaml`, and the fixed places below it."""

    root: Path
    data: str = "data"  # the folder of the run store

    @classmethod
    def find(cls) -> "Project":
        """The project that contains the working directory."""
        here = Path.cwd()
        for folder in (here, *here.parents):
            if (folder / "params.yaml").is_file() and (folder / "profiles").is_dir():
                return cls(folder)
        raise NhtError(
            f"no params.yaml and profiles/ in {here} or above it. Run this inside the project."
        )

    @cached_property
    def _workspace(self) -> Path:
        """The root, or if that is DVC's throwaway copy for an experiment, the project itself.

        So `dvc exp run --temp` and `--queue` share the store and the data, and their runs are kept.
        """
        temporary = (p for p in self.root.parents if p.parts[-3:] == (".dvc", "tmp", "exps"))
        return next((folder.parents[2] for folder in temporary), self.root)

    @property
    def runs(self) -> Path:
        return self._workspace / self.data / "runs"

    @property
    def weights(self) -> Path:
        return self._workspace / self.data / "weights"

    @property
    def raw(self) -> Path:
        return self._workspace / "data" / "raw"

    @property
    def cache(self) -> Path:
        return self._workspace / self.data / "cache"

    @property
    def backbones(self) -> Path:
        return self.root / "profiles" / "backbones.json"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    def aside(self, name: str) -> "Project":
        """The project with another store, in the cache, for runs that are trained again."""
        return Project(self.root, f"{self.data}/cache/{name}/data")

    def notebooks(self) -> dict[str, Path]:
        """Each section's notebook, in the paper's order: `03_weight_decay` is `weight_decay`."""
        paths = sorted((self.root / "notebooks").glob("[0-9][0-9]_*.ipynb"))
        return {path.stem[3:]: path for path in paths}

    def section_name(self, given: str) -> str:
        """`weight_decay`, from that, `03` or `03_weight_decay`."""
        for name, path in self.notebooks().items():
            if given in (name, path.stem) or given.zfill(2) == path.stem[:2]:
                return name
        raise NhtError(unknown("section", given, self.notebooks()))

    def show(self, path: Path) -> str:
        """`path` as a message should give it: relative to the project where it lies inside."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def params(self) -> dict[str, Any]:
        params = self._read(self.root / "params.yaml")
        valid = ("profile", "compute", *self.notebooks())
        for name in params:
            if name not in valid:
                raise NhtError(f"params.yaml: {unknown('entry', name, valid)}")
        if "profile" not in params:
            raise NhtError("params.yaml names no profile. Add the line `profile: cpu`.")
        return params

    def profile(self, name: object) -> dict[str, Any]:
        profiles = {path.stem: path for path in (self.root / "profiles").glob("*.yaml")}
        if not isinstance(name, str) or name not in profiles:
            raise NhtError(unknown("profile", name, profiles))
        return self._read(profiles[name])

    def staged(self) -> dict[str, Path]:
        """The notebooks that are the paper's appendices: those in `dvc.yaml`, the summary last."""
        stages = self._stages()
        stages.pop("article", None)
        listed = mapping(stages.get("section"), "'section' in dvc.yaml").get("foreach") or {}
        every = sorted(self.notebooks().items(), key=lambda item: item[0] == "summary")
        return {name: path for name, path in every if name in (*listed, *stages)}

    def article(self) -> Path | None:
        """The notebook that opens the paper, if `dvc.yaml` has a stage for one."""
        return self.notebooks().get("article") if "article" in self._stages() else None

    def section_parameters(
        self, section: str, params: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """What the pipeline gives a notebook: its cell's plain values, under `params.yaml`'s."""
        notebook, params = self.notebooks()[section], params or self.params()
        values = cell_parameters(notebook)
        given = mapping(params.get(section), f"'{section}' in params.yaml")
        settable = values.keys() - {"profile"}
        for name in given:
            if name not in settable:
                problem = unknown("parameter", name, settable)
                where = f"It is not in the saved parameters cell of {notebook.name}."
                raise NhtError(f"params.yaml, {section}: {problem} {where} Make the two agree.")
            if isinstance(values[name], dict) and not is_sweep(name):  # a sweep has its own checks
                given[name] = values[name] | mapping(given[name], f"{section}.{name}")
                for inner in given[name].keys() - values[name].keys():
                    raise NhtError(f"{section}.{name}: {unknown('parameter', inner, values[name])}")
        values |= given | ({"profile": params["profile"]} if "profile" in values else {})
        for name in (name for name in values if is_sweep(name) and values[name] is COMPUTED):
            raise NhtError(
                f"{notebook.name} computes '{name}', so it cannot be checked before it trains. "
                f"Write it out in params.yaml, under '{section}'."
            )
        return {name: value for name, value in values.items() if value is not COMPUTED}

    def _stages(self) -> dict[str, Any]:
        return mapping(self._read(self.root / "dvc.yaml").get("stages"), "dvc.yaml")

    def _read(self, path: Path) -> dict[str, Any]:
        where = self.show(path)
        return mapping(parse_yaml(path.read_bytes(), where), where)


def offline() -> bool:
    """Whether `NHT_OFFLINE` forbids all downloads."""
    return os.environ.get("NHT_OFFLINE", "") not in ("", "0")


def cores() -> int:
    """The cores that this process may use, within a job's affinity and a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = count or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


def python_path() -> str:
    """A PYTHONPATH under which a child process imports this very copy of nhtlib."""
    return os.pathsep.join(filter(None, [str(PACKAGE.parent), os.getenv("PYTHONPATH")]))


def parse_yaml(text: str | bytes, where: object) -> Any:
    """YAML 1.2, as DVC reads it: `1e-3` is a number, and a repeated key is an error."""
    try:
        return copy.deepcopy(_load(text))
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise NhtError(f"{where}{line} is not valid YAML: {problem}.") from None


@lru_cache(maxsize=16)
def _load(text: str | bytes) -> Any:
    return YAML(typ="safe", pure=True).load(text)


def mapping(value: object, where: object) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise NhtError(f"{where} must hold `name: value` pairs, not {value!r:.60}.")
    return dict(value or {})
