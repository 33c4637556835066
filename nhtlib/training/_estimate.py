"""What `nht plan` reports."""

from typing import Any

from nhtlib.training._cost import CORE_FLOPS, core_seconds
from nhtlib.training._store import Run
from nhtlib.training._sweep import describe, missing

_LISTED = 20


def estimate(sections: dict[str, list[Run]]) -> dict[str, Any]:
    """The missing runs and their cost, by section and in all. Shared runs count once in all."""
    wanted = [run for runs in sections.values() for run in runs]
    lacking, labels = missing(wanted), describe(wanted)
    steps_done = {run.key: run.progress() for run in lacking}

    def count(runs: list[Run]) -> dict[str, Any]:
        specs = {run.key: run.spec for run in runs}
        left = [
            core_seconds(s, s.steps - steps_done[k]) for k, s in specs.items() if k in steps_done
        ]
        return {"runs": len(specs), "missing": len(left), "core_hours": round(sum(left) / 3600, 4)}

    return count(wanted) | {
        "sections": {name: count(runs) for name, runs in sections.items() if runs},
        "missing_runs": [
            {"key": key, "label": labels[key], "steps_done": done}
            for key, done in steps_done.items()
        ],
    }


def in_words(plan: dict[str, Any]) -> str:
    lines = [f"{'section':24}{'runs':>6}{'missing':>9}{'core-hours':>12}"]
    for name, row in (plan["sections"] | {"all": plan}).items():
        lines.append(f"{name:24}{row['runs']:6}{row['missing']:9}{row['core_hours']:12.2f}")
    if not plan["missing"]:
        return "\n".join([*lines, "", "Nothing to train."])
    lines += ["", "Missing:"]
    for run in plan["missing_runs"][:_LISTED]:
        resumed = f", stopped near step {run['steps_done']:,}" if run["steps_done"] else ""
        lines.append(f"  {run['label']}{resumed}")
    if plan["missing"] > _LISTED:
        lines.append(f"  and {plan['missing'] - _LISTED:,} more; --json lists them all")
    note = f"The cost assumes {CORE_FLOPS / 1e9:.0f} GFLOP/s a core, and that no run stops early."
    return "\n".join([*lines, "", note])
