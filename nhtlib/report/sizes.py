"""A section's sweeps at two sizes: the paper's, as far as the store has them, and a profile's.

This is the one place that decides which size a claim is judged at, and which runs it lacks.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from nhtlib.analysis.claims import Ruling, setting_in_words
from nhtlib.analysis.events import summarise
from nhtlib.core.errors import NhtError, unknown
from nhtlib.core.project import Project
from nhtlib.training.plan import cost_in_words
from nhtlib.training.results import Results, collect
from nhtlib.training.store import Run
from nhtlib.training.sweep import FULL_ONLY, full_size_runs, grid, read_profile, train_named


class Size:
    """The runs of several sweeps at one size.

    Attributes:
        full: Whether this is the paper's size.
        title: The size in words, to open a sentence with.
        results: The `Results` of each sweep that has a run, by the sweep's name.
        curves: The curves of all those runs.
    """

    def __init__(self, results: dict[str, Results], full: bool, like: "Size | None" = None) -> None:
        self.full, self.results = full, results
        self.title = "At the paper's size" if full else "At a reduced size"
        self._runs = {name: summarise(found.runs, found.curves) for name, found in results.items()}
        # A size with no runs still has tables, with the columns of the size that it is `like`.
        self._blank: pd.DataFrame = like._blank if like else self.runs(*results)[:0]
        curves = [found.curves for found in results.values()] or [like and like.curves[:0]]
        self.curves: pd.DataFrame = pd.concat(curves, ignore_index=True)
        self.curves = self.curves.drop_duplicates(["run", "step"], ignore_index=True)

    def runs(self, *names: str) -> pd.DataFrame:
        """Return the runs of these sweeps, as `summarise` gives them. There may be none."""
        tables = [self._runs[name] for name in names if name in self._runs] or [self._blank]
        return pd.concat(tables, ignore_index=True).drop_duplicates("run", ignore_index=True).copy()

    def of(self, *names: str) -> list[Results]:
        """Return the `Results` of those of these sweeps that have a run, for a caption."""
        return [self.results[name] for name in names if name in self.results]

    def named(self, name: str) -> str:
        """Name the file of a figure or a table that is made at each size."""
        return f"{name}_full" if self.full else name


class Sizes:
    """Sweeps by name: trained at `profile`, and read from the store at the paper's size.

    No run at the paper's size is started here, unless `profile` is "paper". A sweep whose name
    starts with `full_` has no reduced runs.

    Attributes:
        full, reduced: The two sizes.
    """

    def __init__(self, profile: str, **sweeps: Mapping[str, Any]) -> None:
        names = [name for name in sweeps if profile == "paper" or not name.startswith(FULL_ONLY)]
        trained = train_named(profile, **{name: sweeps[name] for name in names})
        # Modular addition has the paper's size at every profile, so its runs serve at both.
        full = {name: found for name, found in trained.items() if found.paper_scale}
        project, self._wanted = Project.find(), dict[str, list[Run] | None]()
        for name, sweep in sweeps.items():
            if name not in trained:
                grid(sweep, read_profile(project, "paper"))  # which checks it
            self._wanted[name] = [] if name in full else full_size_runs(project, sweep)
            if stored := [run for run in self._wanted[name] or () if run.record.exists()]:
                full[name] = collect(stored, "paper")
        self.reduced = Size(trained, full=False)
        self.full = Size(full, full=True, like=self.reduced)

    def shown(self, *names: str) -> list[Size]:
        """List the sizes at which to show these sweeps.

        The paper's is first, if it has a run. The reduced one follows until the paper's has all.
        """
        sizes = [] if self._complete(names) else [self.reduced]
        return [size for size in (self.full, *sizes) if size.of(*names)]

    @property
    def coverage(self) -> str:
        """Say how many of the sweeps' runs the store has at the paper's size."""
        wanted = self._runs_of(self._wanted)
        if not (lacking := [run for run in wanted if not run.record.exists()]):
            return "Every run at the paper's size has ended." if wanted else ""
        have = (
            f"Of these sweeps' {len(wanted)} runs at the paper's size, {len(lacking)} are missing"
        )
        return f"{have} ({cost_in_words(lacking)}), so reduced runs fill in."

    def judge(
        self,
        rule: Callable[..., Ruling],
        *names: str,
        given: Callable[[Size], Sequence[Any]] | None = None,
    ) -> Ruling:
        """Apply a claim's rule to the largest runs that decide it, and name those that it lacks.

        That is the paper's size once the rule has an answer there, or once no run is missing.

        Args:
            names: The sweeps that the claim rests on. The rule gets the runs of each, in order.
            given: Makes the rule's arguments from a size instead.
        """

        def at(size: Size) -> Ruling:
            ruling = rule(*(given(size) if given else map(size.runs, names)))
            return replace(ruling, on=size.of(*names))

        complete, wanted = self._complete(names), self._runs_of(names)
        lacking, notes = [run for run in wanted if not run.record.exists()], []
        full = at(self.full) if self.full.of(*names) else None
        if full and (complete or full.holds is not None):
            ruling, have = full, len(wanted) - len(lacking)
            notes += [f"Rests on {have} of its {len(wanted)} full-size runs"] if lacking else []
        else:
            ruling = at(self.reduced)
            if full and not full.lacking:
                notes.append(f"At full size so far: {full.ours}")
            ruling = replace(ruling, lacks=_lacks(wanted, lacking) if lacking else "")
        return replace(ruling, caveat=". ".join(filter(None, [ruling.caveat, *notes])))

    def _complete(self, names: Sequence[str]) -> bool:
        for name in set(names) - self._wanted.keys():
            raise NhtError(unknown("sweep", name, self._wanted))
        exist = all(self._wanted[name] is not None for name in names)
        return exist and all(run.record.exists() for run in self._runs_of(names))

    def _runs_of(self, names: Iterable[str]) -> list[Run]:
        return list({run.key: run for name in names for run in self._wanted[name] or ()}.values())


def _lacks(wanted: list[Run], lacking: list[Run]) -> str:
    """Name the settings that have no run, and count the further seeds, each with their cost."""
    table = pd.DataFrame([run.spec.fields for run in wanted], dtype=object)
    table["lacking"] = [run in lacking for run in wanted]
    fields = list(table.columns.drop(["seed", "lacking"]))
    unrun = table[table.groupby(fields, dropna=False)["lacking"].transform("all")]
    unrun, places = unrun.drop_duplicates(fields), []
    for task, own in unrun.groupby("task", sort=False):
        varied = [name for name in fields if table.loc[table["task"] == task, name].nunique() > 1]
        *outer, inner = sorted(varied, key=lambda name: name == "weight_decay") or ["task"]
        outer = ["task", *outer] if table["task"].nunique() > 1 else outer
        for values, part in own.groupby(outer, sort=False) if outer else [((), own)]:
            last = setting_in_words(inner, sorted(part[inner]))
            places.append(" with ".join([*map(setting_in_words, outer, values), last]))
    first = [wanted[place] for place in unrun.index]
    where = f"{'each of ' if len(first) > 1 else ''}{'; '.join(places)}"
    parts = [f"a run at {where} ({cost_in_words(first)})"] if first else []
    if more := [run for run in lacking if run not in first]:
        parts.append(f"{len(more)} more seed{'s' if len(more) > 1 else ''} ({cost_in_words(more)})")
    return ", and ".join(parts)
