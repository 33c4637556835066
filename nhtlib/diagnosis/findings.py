"""`diagnose`: what a run's logs and checkpoints show, in numbers, plain sentences and a picture."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.core.measures import FIT_ACCURACY
from nhtlib.core.settings import explained
from nhtlib.diagnosis import accuracy, norms
from nhtlib.diagnosis.forecast import Forecast, at_fit, forecast
from nhtlib.diagnosis.log import Log, Options
from nhtlib.diagnosis.log_cells import CAUTION
from nhtlib.diagnosis.log_columns import MEASURED, listing
from nhtlib.diagnosis.log_sources import read_log
from nhtlib.diagnosis.plots import draw, png

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. A value is None where the log cannot give it.

    Attributes:
        t_fit, t_transition: The first steps at which training and validation accuracy reach
            their thresholds. A transition that falls back at once does not count.
        norm_shape: `flat`, `growing`, `peak-then-decay` or `decaying`.
        decay_percent: How far V ends below its peak.
        contraction_rate: The rate per step at which V falls from the fit on.
        regime: `strong` (never fits), `weak` (fits, with no transition), `intermediate` (fits,
            with a transition) or `inconclusive`. It never depends on the norm.
        schedule_explains: Whether the learning rate and weight decay alone give the norm's shape.
        forecast: The transition's `step`, `low` and `high`, from the runs in `like`.
        columns: The log's column that was taken for each role.
        sentences: All this in words, the most important first.
        unit: What those steps count: "step", "epoch", "logging call" or "checkpoint".
        decay_limit_percent: The most by which weight decay could shrink V over the run.
        halving_weight_decay: The weight decay at which that would be half.
        gap: Between training and held-out accuracy: `none`, `closing`, `stuck` or `collapsing`.
        t_diverged: The step from which V is no number.
        layers: Each layer's `v_first`, `v_final` and `distance`, the one that moved the most first.
        checkpoints: The `step`, `sq_norm` and `sq_distance` from the first, of each that was read.
    """

    t_fit: float | None
    t_transition: float | None
    norm_shape: str | None
    decay_percent: float | None
    contraction_rate: float | None
    regime: str
    schedule_explains: bool | None
    forecast: Forecast | None
    columns: dict[str, str]
    sentences: list[str]
    _curve: pd.DataFrame = field(repr=False, compare=False)
    _null: pd.Series | None = field(repr=False, compare=False)
    unit: str = "step"
    decay_limit_percent: float | None = None
    halving_weight_decay: float | None = None
    gap: str | None = None
    t_diverged: float | None = None
    layers: dict[str, dict[str, float | None]] = field(default_factory=dict, repr=False)
    checkpoints: list[dict[str, float | None]] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return "\n".join(self.sentences)

    def to_dict(self) -> dict[str, Any]:
        """What `nht diagnose --json` prints."""
        found = {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}
        return found | {"forecast": self.forecast and self.forecast._asdict()}

    def plot(self) -> "Figure":
        """V beside its null curve, the accuracies with the events, and each layer's change."""
        curve = self._curve.set_index("step").replace(np.inf, np.nan)
        null = {} if self._null is None else {"schedule alone": self._null}
        panels = {
            "Squared norm, V": {"measured": curve["sq_norm"], **null},
            "Accuracy": {"training": curve["train_acc"], "held-out": curve["val_acc"]},
        }
        if len(self.layers) > 1:
            named = norms.named_layers(list(self.layers))
            panels["A layer's V, over its first"] = {
                name if name in named else f"\0{name}": curve[f"sq_norm/{name}"] / layer["v_first"]
                for name, layer in self.layers.items()
                if layer["v_first"]
            }
        figure = draw(panels, self.unit)
        if self.norm_shape == "flat" and (peak := curve["sq_norm"].max()):
            figure.axes[0].set_ylim(0.9 * peak, 1.05 * peak)  # or any drift would fill the panel
        axes = figure.axes[1]
        axes.set(ylim=(-0.03, 1.03))
        for name, step, style in (
            ("fit", self.t_fit, ":"),
            ("transition", self.t_transition, "--"),
        ):
            if step is not None:
                axes.axvline(step, color="0.3", linestyle=style, linewidth=1, label=name)
        if self.forecast:
            axes.axvspan(*self.forecast[1:], color="0.9", label="forecast, 80%")
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper right", ncols=3, frameon=False)
        return figure

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        print(self)  # as plain text, since a column's name is the user's
        return {"image/png": png(self.plot())}


def diagnose(
    log: Any,
    like: Iterable[Any] = (),
    *,
    fit_accuracy: float = FIT_ACCURACY,
    transition_accuracy: float = FIT_ACCURACY,
    columns: Mapping[str, str] | None = None,
    run: str | None = None,
    percent: str | None = None,
    decimal: str | None = None,
    lr: float | None = None,
    weight_decay: float | None = None,
    optimizer: str | None = None,
    momentum: float | None = None,
    steps_per_epoch: float | None = None,
    weights: str | None = None,
) -> Diagnosis:
    """Can weight decay matter in this run, is its gap closing, and which of its layers moved?

    Args:
        log: A `NormMonitor`, a DataFrame, or a path: of a CSV, TSV or JSON log, or of a folder
            with checkpoints, TensorBoard events or a trainer's output.
        like: Finished runs of the same task, for a forecast. Each is such a log, or a pair of one
            and its own options: `("old.csv", {"lr": 0.001, "weight_decay": 0.5})`.
        fit_accuracy, transition_accuracy: The training and held-out accuracies, as fractions,
            that count as the fit and the transition.
        columns: The column for each role that its name does not settle, in every log.
        run: Which run to read, if `log` holds several.
        percent: Which accuracies are in percent: "both", "train", "val" or "none".
        decimal: The decimal mark, "." or ",".
        lr, weight_decay: Constants that `log` lacks. They say nothing of the runs in `like`.
        optimizer, momentum: "adamw", "adam", "sgd" or another name; and SGD's momentum.
        steps_per_epoch: The optimiser's steps in each epoch, if that is what the logs count.
        weights: The key of the weights, in checkpoints that hold several sets.

    Raises:
        NhtError: If a log cannot be read, or could be read in two ways.
    """
    for name, value in (("fit", fit_accuracy), ("transition", transition_accuracy)):
        if not isinstance(value, int | float) or not 0 < value <= 1:
            raise NhtError(f"{name}_accuracy is {value!r}: give a fraction above 0, such as 0.9.")
    levels = fit_accuracy, transition_accuracy
    shared: dict[str, Any] = {"columns": dict(columns or {}), "percent": percent}
    shared |= {"decimal": decimal, "steps_per_epoch": steps_per_epoch, "weights": weights}
    own = {"run": None if run is None else str(run), "lr": lr, "weight_decay": weight_decay}
    own |= {"optimizer": optimizer, "momentum": momentum}
    read = read_log(log, _options(shared | own))
    found, others = accuracy.events(read.curve, *levels), list(_others(like, shared))

    reach, layers, shape = norms.reach(read), norms.layers(read.curve), norms.shape(read)
    rate = norms.contraction_rate(read, found.t_fit)
    gap, about_gap = accuracy.gap(read, found)
    regime, about_regime = accuracy.behaviour(read, found, *levels)
    predicted, about_forecast = _forecast(read, found, others, levels) if others else (None, "")
    sentences = [
        *_cautions(read, found),
        reach.words,
        about_gap,
        about_regime,
        norms.moved(read, layers),
        shape.words,
        f"From the fit on, V nears its floor at a rate of {rate:.3g} a step."
        if rate * read.curve["step"].iloc[-1] > norms.FLAT_PERCENT / 100 and shape.name != "flat"
        else "",
        about_forecast,
        *_sources(read),
    ]
    return Diagnosis(
        t_fit=_step(found.t_fit - read.offset),
        t_transition=_step(found.t_transition - read.offset),
        norm_shape=shape.name,
        decay_percent=shape.decay_percent,
        contraction_rate=_finite(rate),
        regime=regime,
        schedule_explains=shape.explained,
        forecast=predicted,
        columns=read.columns,
        sentences=list(filter(None, sentences)),
        _curve=read.curve.assign(step=read.curve["step"] - read.offset),
        _null=shape.null,
        unit=read.unit,
        decay_limit_percent=reach.percent,
        halving_weight_decay=_finite(reach.halving),
        gap=gap,
        t_diverged=_step(found.t_diverged - read.offset),
        layers={name: _all_finite(row) for name, row in layers.to_dict("index").items()},
        checkpoints=[_all_finite(row) | {"step": _step(row["step"])} for row in read.checkpoints],
    )


def _others(like: Any, shared: dict[str, Any]) -> Iterator[Log]:
    def is_pair(each: Any) -> bool:
        return isinstance(each, tuple) and len(each) == 2 and isinstance(each[1], Mapping)

    one = isinstance(like, str | os.PathLike | pd.DataFrame) or not isinstance(like, Iterable)
    for other in [like] if one or is_pair(like) else like:
        source, own = other if is_pair(other) else (other, {})
        yield read_log(source, _options(shared | dict(own)))


def _forecast(
    log: Log, found: accuracy.Events, others: list[Log], levels: tuple[float, float]
) -> tuple[Forecast | None, str]:
    if len(units := sorted({each.unit for each in (log, *others)})) > 1:
        counted = " and by ".join(units)
        return None, f"No forecast: the logs count by {counted}. Give --steps-per-epoch."
    like = [at_fit(o.curve, accuracy.events(o.curve, *levels), levels[1]) for o in others]
    predicted, words = forecast(at_fit(log.curve, found, levels[1]), like)
    if predicted is None:
        return None, words
    step, low, high = predicted = Forecast(*(each - log.offset for each in predicted))
    when = f"near {log.unit} {step:,} (80% interval {low:,} to {high:,})"
    return predicted, f"The forecast is a transition {when}. {words}"


def _cautions(log: Log, found: accuracy.Events) -> Iterator[str]:
    if not math.isnan(found.t_diverged):
        yield f"The run diverged at {log.at(found.t_diverged)}: from there on, V is no number."
    if norms.overshoots(log):
        yield f"{CAUTION}lr × weight decay reaches 1, at which no run trains. Check both values."
    yield from (note for note in log.notes if note.startswith(CAUTION))


def _sources(log: Log) -> Iterator[str]:
    """What was read, and what might have been."""
    if log.columns:
        yield f"Read {', '.join(f'{name!r} as {role}' for role, name in log.columns.items())}."
    yield from (note for note in log.notes if not note.startswith(CAUTION))
    if lacking := [role for role in MEASURED if not log.curve[role].count()]:
        names = " or ".join(lacking).replace("sq_norm", "sq_norm (or its root, weight_norm)")
        fix = f" If one of {listing(log.unused)} is it, say so with --column ROLE=NAME."
        yield f"Found no {names}." + fix * bool(log.unused)


def _step(value: float) -> float | None:
    return None if math.isnan(value) else int(value) if value % 1 == 0 else value


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _all_finite(row: Mapping[str, float]) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in row.items()}


def _options(given: Mapping[str, Any]) -> Options:
    plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in given.items()}
    with explained(Options):
        return Options.model_validate(plain)
