"""A claim is a decorated function: the paper's statement, the runs that it needs, and its rule."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from nhtlib.analysis.claims.ruling import MARGIN_AMENDMENT, Ruling
from nhtlib.core.errors import NhtError, unknown

VERDICTS = ("reproduced", "not reproduced", "inconclusive", "needs paper scale", "not run")
CLAIMS: dict[str, "Claim"] = {}  # the library's, in the ledger's order
# What a run needs to be one of the paper's, and not one of our controls.
PLAIN = {"intervention": "none", "shuffle_labels": False}
_SYMBOLS = {"weight_decay": "λ", "rho": "ρ"}
_WORDS = {True: "reproduced", False: "not reproduced", None: "inconclusive"}
_PLUMBING = ("listed", "span", "paper_values")  # not worth showing with a rule

Answer = tuple[Any, str] | Ruling  # a pair is a ruling's `holds` and `ours`


@dataclass(frozen=True)
class Finding:
    """A claim's rule, applied. `holds` is None where the runs cannot tell."""

    claim: str
    holds: bool | None
    ours: str
    _by: "Claim | None" = field(default=None, repr=False, compare=False)
    _ruling: Ruling | None = field(default=None, repr=False, compare=False)

    @property
    def caveat(self) -> str:
        """Why the answer may not mean what the claim says, if there is a reason."""
        return self._ruling.caveat if self._ruling else ""

    def __post_init__(self) -> None:
        if self.holds is not None:
            object.__setattr__(self, "holds", bool(self.holds))  # NumPy's are not JSON


@dataclass
class claim:
    """Turns a rule into a claim, which gives a `Finding` when it is called on summarised runs.

    The rule returns whether it holds (None if the runs cannot tell), and our figures in words; or
    a `Ruling`. Its docstring is "The claim. Rule: the rule in words." If it has a parameter
    `paper`, that gets the numbers in the paper's values.

    Args:
        id, section, paper: The claim's name, the paper's section, and the values printed there.
        kind: "trend", "theory", "exact", or "value", which needs the paper's scale.
        needs: The value that a field must have; other runs are left out, and the finding says so.
            A list holds values that must all occur, of one field or of a tuple of them. "seeds"
            is the fewest seeds.
        over: The fields across which the rule compares. If any other varies, each of its values is
            judged apart, and they must agree. None lets the rule pool every setting.
        each_seed: Whether the claim is inconclusive if one seed alone gives the other answer.
        unfair: Why a run below the paper's scale is no fair test of this trend.
        amended: How and why the rule was changed after its results were seen.
    """

    id: str
    section: str
    paper: str = ""
    kind: str = "trend"
    needs: Mapping[Any, Any] = field(default_factory=dict)
    over: Sequence[str] | None = ()
    each_seed: bool = False
    unfair: str = ""
    amended: str = ""

    def __call__(self, rule: Callable[..., Answer]) -> "Claim":
        if ". Rule: " not in " ".join(str(rule.__doc__).split()):
            raise NhtError(f'{self.id} needs a docstring such as """The claim. Rule: in words."""')
        made = Claim(self, rule)
        if rule.__module__.startswith("nhtlib."):
            CLAIMS[self.id] = made
        return made


@dataclass(frozen=True)
class Claim:
    about: claim
    rule: Callable[..., Answer]

    def __call__(self, runs: Any, *more: Any) -> Finding:
        if not isinstance(runs, pd.DataFrame) or "status" not in runs:  # no runs of the trainer's
            return self.finding(self._answer(runs, *more).settled())
        kept = finished(runs)
        notes = (
            [f"leaves out {len(runs) - len(kept)} that diverged"] if len(kept) < len(runs) else []
        )
        for name, value in self.about.needs.items():
            if isinstance(value, list) or name not in kept or kept[name].eq(value).all():
                continue
            others, kept = kept[kept[name] != value], kept[kept[name] == value]
            has = _setting(name, list(others[name].unique()))
            if kept.empty:
                lack = f"needs {_setting(name, value)}, and these runs have {has}"
                return self.finding(Ruling(None, lack))
            notes.append(f"leaves out {len(others)} with {has}")
        found = self._judge_each_setting(kept, *more)
        return self.finding(replace(found, ours="; ".join([found.ours, *notes])))

    def finding(self, ruling: Ruling) -> Finding:
        return Finding(self.about.id, ruling.holds, ruling.ours, self, ruling)

    def row(self) -> dict[str, str]:
        """The claim's columns in the ledger, the `settings` that it needs, and its `code`."""
        about, words = self.about, " ".join(str(self.rule.__doc__).split())
        text, _, rule = words.removesuffix(".").partition(". Rule: ")
        needs = "; ".join(map(_setting, about.needs, about.needs.values()))
        settings = f"Needs {needs}. " if needs else ""
        if about.over is None:
            settings += "Pools every setting. "
        elif about.kind in ("trend", "value"):
            across = ", ".join([*(_SYMBOLS.get(name, name) for name in about.over), "seeds"])
            settings += f"Compares across {across}, and pools no other setting. "
        if about.each_seed:
            settings += "No seed alone may give the other answer."
        row = {"section": about.section, "kind": about.kind, "claim": text, "paper": about.paper}
        code = "\n\n".join(_sources(self.rule, {}).values())
        return row | {"rule": rule, "settings": settings.strip(), "code": code}

    def _judge_each_setting(self, runs: pd.DataFrame, *more: Any) -> Ruling:
        if self.about.over is None or not (apart := also_varied(runs, self.about.over)):
            return self._judge(runs, *more)
        parts = {
            f"At {', '.join(map(_setting, apart, values))}": self._judge(part, *more)
            for values, part in runs.groupby(apart, dropna=False)
        }
        holds, first = ({getattr(p, name) for p in parts.values()} for name in ("holds", "first"))
        return replace(Ruling.all_of(parts), holds=_agreed(holds), first=_agreed(first))

    def _judge(self, runs: pd.DataFrame, *more: Any) -> Ruling:
        found = self._if_enough(runs, *more)
        seeds = runs.groupby("seed") if self.about.each_seed else []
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
            return Ruling(None, "needs a run that finishes")
        for name, value in self.about.needs.items():
            if name == "seeds" and runs["seed"].nunique() < value:
                return Ruling(None, f"needs {value} seeds, and has {runs['seed'].nunique()}")
            if isinstance(value, list) and not set(value) <= set(runs.set_index(_each(name)).index):
                return Ruling(None, f"needs {_setting(name, value)}")
        return self._answer(runs, *more)

    def _answer(self, *given: Any) -> Ruling:
        asks = "paper" in inspect.signature(self.rule).parameters
        found = self.rule(*given, **{"paper": _numbers(self.about.paper)} if asks else {})
        return found if isinstance(found, Ruling) else Ruling(*found)


def paper_values(name: str) -> np.ndarray:
    """The numbers that the paper gives for the claim `name`, as it prints them: 58.5% is 58.5."""
    if name not in CLAIMS:
        raise NhtError(unknown("claim", name, CLAIMS))
    return _numbers(CLAIMS[name].about.paper)


def verdict(finding: Finding, kind: str, paper_scale: bool, stand_in: bool) -> str:
    """The ledger's word for a finding on a claim of this `kind`, at this scale."""
    if stand_in and kind != "exact":
        return "not run"
    if (kind == "value" or (finding._by and finding._by.about.unfair)) and not paper_scale:
        return "needs paper scale"
    return _WORDS[finding.holds]


def amendment(finding: Finding, paper_scale: bool) -> str:
    """Each amendment that bears on a finding, and the verdict of the rule as first written."""
    if not (finding._by and finding._ruling):
        return ""
    about, ruling = finding._by.about, finding._ruling
    reasons = [about.amended, MARGIN_AMENDMENT * (ruling.margin is not None)]
    if about.unfair and not paper_scale:
        reasons.insert(0, f"A reduced run is no fair test: {about.unfair}")
    words = ". ".join(filter(None, reasons))
    return words and f"{words}. First rule: {_WORDS[ruling.first]}"


def finished(runs: pd.DataFrame) -> pd.DataFrame:
    # The copy joins the columns in memory, or pandas would warn when a rule adds one more.
    return runs[runs["status"] == "finished"].copy()


def also_varied(runs: pd.DataFrame, over: Sequence[str]) -> list[str]:
    """The fields of the spec that differ between runs that agree in `over`, seeds aside."""
    names = set(" ".join(set(runs.get("fields", ()))).split())
    cells = runs.groupby([runs[name] for name in over if name in runs] or np.zeros(len(runs)))
    others = sorted(name for name in names if name in runs and name not in ("seed", *over))
    return [name for name in others if cells[name].nunique(dropna=False).max() > 1]


def in_order(runs: pd.DataFrame, column: str, order: Sequence[str]) -> tuple[bool | None, str]:
    """Whether all of `order` appear in `column`, and in that order, as lambda rises.

    Each lambda counts as its commonest value; a tie goes to the earlier in `order`.
    """
    ranks = runs[column].map(list(order).index).groupby(runs["weight_decay"])
    usual = ranks.agg(lambda rank: rank.mode().iloc[0])
    if len(usual) < len(order):
        return None, f"needs {len(order)} values of λ"
    where = [listed(usual.index[usual == rank], "g") for rank in range(len(order))]
    where = [f"λ = {at}" if at else "no λ" for at in where]
    ours = (f"{word} at {at}" for word, at in zip(order, where, strict=True))
    return usual.is_monotonic_increasing and usual.nunique() == len(order), "; ".join(ours)


def within(ours: ArrayLike, paper: ArrayLike, margin: float) -> bool:
    return bool((np.abs(np.asarray(ours) - np.asarray(paper)).round(9) <= margin).all())


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join(f"{value:{form}}" for value in values)


def span(values: Iterable[float], form: str) -> str:
    numbers = np.array(list(values))
    low, high = f"{numbers.min():{form}}", f"{numbers.max():{form}}"
    return low if low == high else f"{low} to {high}"


def _agreed(answers: set[bool | None]) -> bool | None:
    return answers.pop() if len(answers) == 1 else None


def _numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?", text), float)


def _each(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _setting(name: str | tuple[str, ...], value: Any) -> str:
    words = (f"{v:g}" if isinstance(v, float) else str(v) for v in _each(value))
    return f"{' and '.join(_SYMBOLS.get(n, n) for n in _each(name))} = {', '.join(words)}"


def _sources(rule: Callable[..., Any], found: dict[str, str]) -> dict[str, str]:
    """The source of a rule, and of the helpers and constants beside it that it uses."""
    found[rule.__name__] = source = inspect.getsource(rule).strip()
    for name in re.findall(r"\b[A-Za-z_]\w*", source.partition("def ")[2]):
        value = None if name in (*found, *_PLUMBING) else rule.__globals__.get(name)
        if inspect.isfunction(value) and value.__module__ in (rule.__module__, __name__):
            _sources(value, found)
        elif name.isupper() and isinstance(value, str | int | float | tuple | list | dict):
            found[name] = f"{name} = {value!r}"
    return found
