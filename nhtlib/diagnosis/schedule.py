"""The sums of a run's rate and decay, and how far they let decay shrink the norm.

Each of the rate, the decay and the optimiser is given by the user, or logged, or unknown.
"""

import math
from typing import Any

import numpy as np

from nhtlib.core.errors import NhtError
from nhtlib.diagnosis.log import LARGEST, MEASURED, PARTS, Finding, Log, Options

FLAT_PERCENT = 4.5  # a change in V that is no more than this counts as none
_LONGEST_GAP = 0.34  # of a run, between two logged rates; across more, its schedule is unknown
# The integral of each schedule's rate, as a share of its peak, up to the share x of its steps.
_SUMS: dict[str, Any] = {"constant": lambda x: x, "linear": lambda x: x - x**2 / 2}
_SUMS["cosine"] = lambda x: x / 2 + np.sin(np.pi * x) / (2 * np.pi)


def add_sums(log: Log, options: Options) -> Log:
    """Add `summed_lr` and `summed_decay` where they are known. An option wins over the source."""
    if (options.schedule or options.steps) and not options.lr:
        raise NhtError("--schedule and --steps describe a rate. Give its peak too, with --lr.")
    given = options.model_dump(include={"weight_decay", "optimizer", "momentum"}, exclude_none=True)
    curve, step, settings = log.curve, log.curve["step"].to_numpy(float), log.settings | given
    # Libraries have many names for AdamW, such as "adamw_torch_fused".
    name = str(settings.get("optimizer", "")).lower()
    log.settings = settings | {"optimizer": "adamw" if "adamw" in name else name}
    logged = {n: v[v < LARGEST] for n, v in curve.set_index("step").items() if (v < LARGEST).any()}
    summed, rate, decay = (
        np.interp(step, logged[n].index, logged[n]) if n in logged and n not in given else None
        for n in ("summed_lr", "lr", "weight_decay")
    )
    if options.lr:
        shape, length = options.schedule or "constant", options.steps or max(step[-1], 1)
        summed = options.lr * length * _SUMS[shape](np.minimum(step / length, 1))
        log.notes.append(f"The rate is {options.lr:g} as given, on a {shape} schedule.")
    elif summed is None and rate is not None:
        if np.diff(np.r_[0, logged["lr"].index, step[-1]]).max() <= _LONGEST_GAP * step[-1]:
            summed = np.cumsum(np.diff(step, prepend=0) * (rate + np.r_[rate[0], rate[:-1]]) / 2)
        else:
            log.notes.append("The rate is logged too seldom to show its schedule.")
    if (decay := settings.get("weight_decay") if decay is None else decay) is not None:
        log.settings["weight_decay"] = float(np.max(decay))
    kept = PARTS[:-1] if options.lr or "weight_decay" in given else PARTS  # the groups' own sums
    parts = [name for name in curve if name.startswith(kept)]
    log.curve = curve.reindex(columns=["step", *MEASURED, *parts]).copy()
    if summed is not None:
        log.curve["summed_lr"] = summed = np.maximum.accumulate(summed)
        if decay is not None:
            log.curve["summed_decay"] = np.cumsum(np.diff(summed, prepend=0) * decay)
    return log


def reach(log: Log) -> Finding:
    """Decay multiplies V by exp(-2 g Σ lr λ): g is 1 for AdamW, and 1/(1 - momentum) for SGD."""
    curve, settings, kind = log.curve, log.settings, log.settings["optimizer"]
    decay = float(curve.filter(regex="^summed_decay").max().max())  # of the most decayed group
    lacks = {"--lr": "summed_lr" not in curve, "--weight-decay": "weight_decay" not in settings}
    lacks |= {"--steps-per-epoch": log.unit != "step", "--optimizer": not kind}
    lacks["--momentum"] = kind == "sgd" and not 0 <= settings.get("momentum", 1) < 1
    needs = ", ".join(option for option, lacking in lacks.items() if lacking)
    if needs or kind not in ("adamw", "sgd") or not curve["summed_lr"].max() > 1 / LARGEST:
        if decay == 0 or (math.isnan(decay) and settings.get("weight_decay") == 0):
            return "This run has no weight decay, or a rate of 0.", {"decay_limit_percent": 0}
        why = f"give {needs}" if needs else f"{kind} does not shrink weights at a set rate"
        adamw, sgd = _most(decay), _most(10 * decay)
        guess = f" If it is AdamW, decay could shrink V {adamw}; if SGD with momentum 0.9, {sgd}."
        unknown = f"Whether weight decay can matter is unknown: {why}."
        return unknown + guess * (needs == "--optimizer"), {}
    gain = 1 / (1 - settings["momentum"]) if kind == "sgd" else 1
    name = f"SGD with momentum {settings['momentum']:g}" if kind == "sgd" else "AdamW"
    percent, halving = _percent(gain * decay), math.log(2) / (2 * gain * curve["summed_lr"].max())
    words = f"Weight decay {'can matter' if percent > FLAT_PERCENT else 'cannot matter much'}: "
    words += f"by {log.at(curve['step'].max())}, under {name}, it could shrink V, the squared norm "
    words += f"of the weights, {_most(gain * decay)}. Halving V would take λ = {halving:.3g}."
    caution = " Check both values, since no run trains once lr × λ reaches 1." * overshoots(log)
    return words + caution, {"decay_limit_percent": percent, "halving_weight_decay": halving}


def overshoots(log: Log) -> bool:
    """Tell whether lr × λ reaches 1, where a step of decay passes through zero."""
    steps, decays = np.diff(log.curve[["step", "summed_decay"]], axis=0, prepend=0).T
    return bool(((decays >= steps) & (steps > 0)).any())


def _percent(summed_decay: float) -> float:
    return -100 * math.expm1(-2 * summed_decay)


def _most(summed_decay: float) -> str:
    return f"by at most {x:.2g}%" if (x := _percent(summed_decay)) < 99 else "to almost nothing"
