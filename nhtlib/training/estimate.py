"""Which runs are missing, and how long they will take: for `nht plan`, and for a sweep."""

import math
from collections import defaultdict
from contextlib import suppress
from typing import Any

from nhtlib.core.console import say
from nhtlib.core.errors import NhtError
from nhtlib.training.fingerprint import registry
from nhtlib.training.store import Run, stored_run
from nhtlib.training.timing import core_seconds

_LISTED = 20
_MOST_COMPARED = 2000  # runs of a sweep; any others are counted at their full length
_FARTHEST = 2.0  # the summed log ratio of the settings, past which a stored run is no guide


def missing(runs: list[Run]) -> list[Run]:
    """The runs with no intact record. Says what is damaged, and if the trainer has changed."""
    lacking = {}
    for run in {run.key: run for run in runs}.values():
        if (state := run.record_state()) == "intact":
            continue
        lacking[run.key] = run
        if state == "damaged":
            say(f"{run.project.show(run.record)} is damaged; its run has to be trained again.")
        if run.checkpoint_state() == "damaged":
            checkpoint = run.project.show(run.working("checkpoint"))
            say(f"{checkpoint} is damaged; its run has to start again.")
    certified = {source for task in registry().values() for source in task["sources"]}
    for task, code in sorted({(run.spec.task, run.code) for run in lacking.values()}):
        if code.partition("+")[0] not in certified:
            say(
                f"The training source of '{task}' has changed, so earlier runs do not apply. "
                "If it computes the same, `nht certify` brings them back."
            )
    return list(lacking.values())


def describe(runs: list[Run]) -> dict[str, str]:
    """A label for each key, with the fields that tell the run from the others of its task."""
    values = defaultdict[tuple[str, str], set[object]](set)
    for run in runs:
        for name, value in run.spec.fields.items():
            values[run.spec.task, name].add(value)
    labels = {}
    for run in runs:
        varied = {name for name in run.spec.fields if len(values[run.spec.task, name]) > 1}
        shown = {"seed", "weight_decay", *varied} - {"checkpoint"}
        fields = (f"{name}={value}" for name, value in run.spec.fields.items() if name in shown)
        labels[run.key] = f"{run.key} ({', '.join(fields)})"
    return labels


def likely_ends(runs: list[Run]) -> dict[Run, list[int]]:
    """The last steps of the stored runs that are like each of `runs`, the most alike first.

    Only a task that stops early has any.
    """
    ends: dict[Run, list[int]] = {run: [] for run in runs}
    early = [run for run in runs if "stop_after" in type(run.spec).model_fields][:_MOST_COMPARED]
    for task in {run.spec.task for run in early}:
        stored = []
        for path in sorted(runs[0].project.runs.glob(f"{task}-*.json")):
            with suppress(NhtError):
                other = stored_run(runs[0].project, path)
                if (record := other.read_record())["status"] == "finished":
                    stored.append((other.spec.fields, record["curves"]["step"][-1]))
        for run in (run for run in early if run.spec.task == task):
            apart = sorted((_apart(run.spec.fields, fields), end) for fields, end in stored)
            ends[run] = [min(end, run.spec.steps) for far, end in apart if far <= _FARTHEST]
    return ends


def _apart(ours: dict[str, Any], theirs: dict[str, Any]) -> float:
    total = 0.0
    for name in ours.keys() - {"seed", "checkpoint"}:
        one, other = ours[name], theirs.get(name, "")
        if one != other:
            sized = all(type(value) in (int, float) and value > 0 for value in (one, other))
            total += abs(math.log(one / other)) if sized else math.inf
    return total


def estimate(sections: dict[str, list[Run]]) -> dict[str, Any]:
    """The missing runs and their cost, by section and in all. Shared runs count once in all."""
    wanted = [run for runs in sections.values() for run in runs]
    lacking, labels = missing(wanted), describe(wanted)
    steps_done = {run.key: run.progress() for run in lacking}
    seconds = core_seconds({run: run.spec.steps - steps_done[run.key] for run in lacking})

    def count(runs: list[Run]) -> dict[str, Any]:
        keys = dict.fromkeys(run.key for run in runs)
        left = [seconds[key] for key in keys if key in seconds]
        return {"runs": len(keys), "missing": len(left), "core_hours": round(sum(left) / 3600, 4)}

    return count(wanted) | {
        "sections": {name: count(runs) for name, runs in sections.items() if runs},
        "missing_runs": [
            {"key": key, "label": labels[key], "steps_done": done}
            | {"core_hours": round(seconds[key] / 3600, 4)}
            for key, done in steps_done.items()
        ],
    }


def in_words(plan: dict[str, Any]) -> str:
    wide = max([24, *map(len, plan["sections"])])
    lines = [f"{'section':{wide}}{'runs':>6}{'missing':>9}{'core-hours':>12}"]
    for name, row in (plan["sections"] | {"all": plan}).items():
        lines.append(f"{name:{wide}}{row['runs']:6}{row['missing']:9}{row['core_hours']:12.2f}")
    if not plan["missing"]:
        return "\n".join([*lines, "", "Nothing to train."])
    lines += ["", "Missing:"]
    for run in plan["missing_runs"][:_LISTED]:
        resumed = f", stopped near step {run['steps_done']:,}" if run["steps_done"] else ""
        lines.append(f"  {run['label']}{resumed}")
    if plan["missing"] > _LISTED:
        lines.append(f"  and {plan['missing'] - _LISTED:,} more; --json lists them all")
    note = "The cost is from steps timed on this machine's CPU. A modular run may stop early."
    return "\n".join([*lines, "", note])
