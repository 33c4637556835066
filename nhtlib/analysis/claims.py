"""What a claim is: a statement of the paper, the runs that it needs, and a rule that judges it.

The rules themselves are in the notebooks.
"""

import inspect
import math
import re
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nhtlib.analysis.transitions import CANNOT_TELL, at_face_value
from nhtlib.core.errors import NhtError, unknown

VERDICTS = ("reproduced", "not reproduced", "inconclusive", "needs paper scale", "not run")
SOURCES = ("paper", "conjecture", "ours")
DECAY_BANDS = {"weak": (0.001, 0.01), "middle": (0.05, 0.3), "strong": (0.5, 1.0)}  # the paper's λ
_PRINTED = tomllib.loads(Path(__file__).with_name("paper_values.toml").read_text(encoding="utf-8"))
_SYMBOLS = {"weight_decay": "λ", "rho": "ρ"}
_WORDS = {True: "reproduced", False: "not reproduced", None: "inconclusive"}
LEAST_MARGIN = 2  # standard errors
MARGIN_AMENDMENT = "A difference that decides it must exceed twice its standard error"
NOISE_AMENDMENT = "A transition must be beyond the sampling error of its test sets, and must last"


@dataclass(frozen=True)
class Ruling:
    """A rule's answer. A rule that needs only the first two may return them as a pair.

    Attributes:
        holds: Whether the rule holds, or None if the runs cannot tell.
        ours: Our figures, in words.
        margin: If a difference decides the rule, its size in standard errors; NaN if unknown.
        caveat: Why the answer may not mean what the claim says.
        first: What the rule answered before it was amended, if that can differ from `holds`.
        amended: An amendment that bears on these runs, besides those that the claim states.
        lacking: Whether the runs lack what the rule needs, so that `ours` has no figures.
        lacks: The full-size runs that the claim still waits for, in words, from `Sizes.judge`.
        by: The claim whose rule this is. Calling a claim fills it in.
        on: The `Results` that it was judged on, if `Sizes.judge` chose them.
    """

    holds: Any
    ours: str
    margin: float | None = None
    caveat: str = ""
    first: Any = ...
    amended: str = ""
    lacking: bool = False
    lacks: str = ""
    by: "Claim | None" = field(default=None, repr=False, compare=False)
    on: Sequence[Any] = field(default=(), repr=False, compare=False)

    @property
    def claim(self) -> str:
        """The id of the claim that was judged."""
        return self.by.id if self.by else ""

    def __post_init__(self) -> None:
        first = self.holds if self.first is ... else self.first
        for name, value in (("holds", self.holds), ("first", first)):  # NumPy's are not JSON
            object.__setattr__(self, name, None if value is None else bool(value))

    def settled(self) -> "Ruling":
        """Withdraw the answer if its margin is within the seeds' spread, or is unknown."""
        if self.margin is None or self.holds is None or math.isinf(self.margin):
            return self
        size = abs(self.margin)
        words = f"is {size:.1f} standard errors" if size >= 0 else "has no known spread"
        holds = self.holds if size > LEAST_MARGIN else None
        ours = f"{self.ours}; the deciding difference {words}"
        return replace(self, holds=holds, ours=ours, margin=math.inf)

    def amending(self, before: "Ruling") -> "Ruling":
        """Keep the first answer from `before`, a ruling on the same runs `at_face_value`."""
        same = (self.holds, self.ours) == (before.holds, before.ours)
        return self if same else replace(self, first=before.first, amended=NOISE_AMENDMENT)

    @staticmethod
    def all_of(parts: "Mapping[str, Ruling]", deciding: Collection[str] | None = None) -> "Ruling":
        """Join rulings into one that fails if any part does, and holds if all do.

        Each name starts a sentence, as "On CIFAR-10" does. With `deciding`, only those parts count.
        """
        parts = {name: part.settled() for name, part in parts.items()}
        words = {True: "holds", False: "fails", None: "cannot be told"}
        ours = ". ".join(f"{name} it {words[p.holds]}: {p.ours}" for name, p in parts.items())
        counted = [p.holds for name, p in parts.items() if deciding is None or name in deciding]
        return Ruling(
            holds=_every(counted),
            ours=ours,
            margin=math.inf if any(part.margin for part in parts.values()) else None,
            caveat=". ".join(dict.fromkeys(part.caveat for part in parts.values() if part.caveat)),
            first=_every([part.first for part in parts.values()]),
        )


def _every(answers: list[bool | None]) -> bool | None:
    return False if False in answers else True if set(answers) == {True} else None


def claim(*given: Any, **options: Any) -> Callable[[Callable[..., Any]], "Claim"]:
    """Decorate a rule, to make a claim. Calling that on summarised runs gives a `Ruling`.

    The rule returns whether it holds and our figures in words, or None and what the runs lack, or
    else a `Ruling`. Its docstring is "The claim. Rule: the rule in words." Its thresholds are its
    keyword-only defaults, which fill the fields in those words, such as `{least}`. If it has a
    parameter `paper`, that gets the numbers among the paper's values.

    Args:
        id, section: The claim's name, and the section of the paper that makes it.
        paper: The values that the paper prints, if `paper_values` does not know them.
        kind: "trend", "theory", "exact", or "value", which needs the paper's scale.
        needs: The value that a field must have; other runs are left out, and the ruling says so.
            A list holds values that must all occur, of one field or of a tuple of them. "seeds"
            is the fewest seeds.
        over: The fields across which the rule compares. If any other varies, each of its values is
            judged apart, and they must agree. None lets the rule pool every setting.
        each_seed: Whether the claim is inconclusive if one seed alone gives the other answer.
        unfair: Why a run below the paper's scale is no fair test of this trend.
        full_size: Whether the rule was written for runs at the paper's size alone.
        amended: How and why the rule was changed after its results were seen.
        source: Whose claim it is: "paper" if the paper asserts it, "conjecture" if the paper
            proposes it without a test, or "ours".
    """
    return lambda rule: Claim(rule, *given, **options)


@dataclass
class Claim:
    """A rule, with the arguments that `claim` was given."""

    rule: Callable[..., Any]
    id: str
    section: str
    paper: str = ""
    kind: str = "trend"
    needs: Mapping[Any, Any] = field(default_factory=dict)
    over: Sequence[str] | None = ()
    each_seed: bool = False
    unfair: str = ""
    amended: str = ""
    source: str = "paper"
    full_size: bool = False

    def __post_init__(self) -> None:
        if ". Rule: " not in " ".join(str(self.rule.__doc__).split()):
            raise NhtError(f'{self.id} needs a docstring such as """The claim. Rule: in words."""')
        if self.source not in SOURCES:
            raise NhtError(f"{self.id}: {unknown('source', self.source, SOURCES)}")
        self.paper = self.paper or _PRINTED.get(self.id, "")

    def __call__(self, runs: Any, *more: Any) -> Ruling:
        if not isinstance(runs, pd.DataFrame) or "status" not in runs:  # no runs of the trainer's
            return replace(self._answer(runs, *more).settled(), by=self)
        diverged = len(runs) - len(kept := finished(runs))
        notes = [f"leaves out {diverged} that diverged"] if diverged else []
        for name, value in self.needs.items():
            if isinstance(value, list) or name not in kept or kept[name].eq(value).all():
                continue
            others, kept = kept[kept[name] != value], kept[kept[name] == value]
            has = setting_in_words(name, list(others[name].unique()))
            if kept.empty:
                lack = f"needs {setting_in_words(name, value)}, and these runs have {has}"
                return Ruling(None, lack, lacking=True, by=self)
            notes.append(f"leaves out {len(others)} with {has}")
        found = self._judge_each_setting(kept, *more)
        if _has_doubt(kept) or any(map(_has_doubt, more)):
            given = (at_face_value(x) if _has_doubt(x) else x for x in (kept, *more))
            found = found.amending(self._judge_each_setting(*given))
        return replace(found, ours="; ".join([found.ours, *notes]), by=self)

    def row(self) -> dict[str, str]:
        """Return the claim's columns in the ledger, the `settings` it needs, and its `code`."""
        words, code = " ".join(str(self.rule.__doc__).split()), inspect.getsource(self.rule)
        if thresholds := self.rule.__kwdefaults__:
            words = words.format(**thresholds)
        text, _, rule = words.removesuffix(".").partition(". Rule: ")
        needs = "; ".join(map(setting_in_words, self.needs, self.needs.values()))
        settings = f"Needs {needs}. " if needs else ""
        if self.over is None:
            settings += "Pools every setting. "
        elif self.kind in ("trend", "value"):
            across = ", ".join([*(_SYMBOLS.get(name, name) for name in self.over), "seeds"])
            settings += f"Compares across {across}, and pools no other setting. "
        if self.each_seed:
            settings += "No seed alone may give the other answer."
        row = {"section": self.section, "kind": self.kind, "claim": text, "paper": self.paper}
        row |= {"source": self.source, "rule": rule, "settings": settings.strip()}
        return row | {"code": code.strip()}

    def verdict(self, ruling: Ruling, paper_scale: bool, stand_in: bool) -> str:
        """Return the ledger's word for a `ruling` on runs of this scale and this kind of data."""
        if stand_in and self.kind != "exact":
            return "not run"
        if (self.kind == "value" or self.unfair or self.full_size) and not paper_scale:
            return "needs paper scale"
        return _WORDS[ruling.holds]

    def amendment(self, ruling: Ruling, paper_scale: bool) -> dict[str, str]:
        """State each amendment that bears on a `ruling`, and the verdict of the first rule."""
        reasons = [self.amended, "" if ruling.margin is None else MARGIN_AMENDMENT, ruling.amended]
        if self.unfair and not paper_scale:
            reasons.insert(0, f"A reduced run is no fair test: {self.unfair}")
        words = ". ".join(filter(None, reasons))
        return {"amended": words, "first_verdict": _WORDS[ruling.first] if words else ""}

    def _judge_each_setting(self, runs: pd.DataFrame, *more: Any) -> Ruling:
        if self.over is None or not (apart := also_varied(runs, self.over)):
            return self._judge(runs, *more)
        parts = {
            f"At {', '.join(map(setting_in_words, apart, values))}": self._judge(part, *more)
            for values, part in runs.groupby(apart, dropna=False)
        }
        holds, first = ({getattr(p, name) for p in parts.values()} for name in ("holds", "first"))
        return replace(Ruling.all_of(parts), holds=_agreed(holds), first=_agreed(first))

    def _judge(self, runs: pd.DataFrame, *more: Any) -> Ruling:
        found = self._if_enough(runs, *more)
        seeds = runs.groupby("seed") if self.each_seed else []
        alone = [self._if_enough(group, *more) for _, group in seeds]
        if any(each.first not in (None, found.first) for each in alone):
            found = replace(found, first=None)
        answers = [each.holds for each in alone if each.holds is not None]
        if found.holds is None or all(answer == found.holds for answer in answers):
            return found.settled()
        ours = f"{found.ours}; holds in {sum(answers)} of {len(answers)} seeds taken alone"
        return replace(found, holds=None, ours=ours)

    def _if_enough(self, runs: pd.DataFrame, *more: Any) -> Ruling:
        if runs.empty:
            return Ruling(None, "needs a run that finishes", lacking=True)
        for name, value in self.needs.items():
            if name == "seeds" and runs["seed"].nunique() < value:
                has = runs["seed"].nunique()
                return Ruling(None, f"needs {value} seeds, and has {has}", lacking=True)
            if isinstance(value, list) and not set(value) <= set(runs.set_index(_each(name)).index):
                return Ruling(None, f"needs {setting_in_words(name, value)}", lacking=True)
        return self._answer(runs, *more)

    def _answer(self, *given: Any) -> Ruling:
        asks = "paper" in inspect.signature(self.rule).parameters
        found = self.rule(*given, **{"paper": _numbers(self.paper)} if asks else {})
        if isinstance(found, Ruling):
            return found
        return replace(Ruling(*found), lacking=found[0] is None)


def paper_values(name: str) -> np.ndarray:
    """Return the numbers that the paper gives for the claim `name`, as printed: 58.5% is 58.5."""
    if name not in _PRINTED:
        raise NhtError(unknown("claim with printed values", name, _PRINTED))
    return _numbers(_PRINTED[name])


def finished(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs that did not diverge."""
    # The copy joins the columns in memory, or pandas would warn when a rule adds one more.
    return runs[runs["status"] == "finished"].copy()


def also_varied(runs: pd.DataFrame, over: Sequence[str]) -> list[str]:
    """List the spec's fields, but the seed, that differ between runs that agree in `over`."""
    names = set(" ".join(set(runs.get("fields", ()))).split())
    cells = runs.groupby([runs[name] for name in over if name in runs] or np.zeros(len(runs)))
    others = sorted(name for name in names if name in runs and name not in ("seed", *over))
    return [name for name in others if cells[name].nunique(dropna=False).max() > 1]


def _has_doubt(runs: Any) -> bool:
    """Tell whether these are summarised runs, and some cannot tell if they made a transition."""
    summarised = isinstance(runs, pd.DataFrame) and {"t_crossing", "regime"} <= set(runs)
    return summarised and bool(runs["regime"].eq(CANNOT_TELL).any())


def _each(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def setting_in_words(name: str | tuple[str, ...], value: Any) -> str:
    """Write a field and its values as a reader would, as in "λ = 0.01, 0.1"."""
    words = (f"{v:g}" if isinstance(v, float) else str(v) for v in _each(value))
    return f"{' and '.join(_SYMBOLS.get(n, n) for n in _each(name))} = {', '.join(words)}"


def _agreed(answers: set[bool | None]) -> bool | None:
    return answers.pop() if len(answers) == 1 else None


def _numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?", text), float)
