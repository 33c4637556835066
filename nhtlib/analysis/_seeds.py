"""From runs to tables of text, with one row per setting."""

from collections.abc import Sequence

import pandas as pd

_ONE_CLASS = 0.99


def over_seeds(runs: pd.DataFrame, by: Sequence[str], formats: dict[str, str]) -> pd.DataFrame:
    """A table of text, one row per setting: the mean ± standard deviation of each column.

    `formats` maps a column to a format such as ".1%", or to "" for words, which are counted.
    Where some seeds lack a value, the cell says how many have one.
    """

    def cell(values: pd.Series, form: str) -> str:
        if not form:
            counts = sorted(values.value_counts().items())
            return ", ".join(f"{word} ({n})" if len(counts) > 1 else word for word, n in counts)
        known = values.dropna()
        if known.empty:
            return "none"
        spread = f" ± {known.std():{form}}".removesuffix("%") if known.nunique() > 1 else ""
        share = f" ({len(known)} of {len(values)})" if len(known) < len(values) else ""
        return f"{known.mean():{form}}{spread}{share}"

    by = list(dict.fromkeys(by))
    rows = [
        dict(zip(by, setting, strict=True))
        | {"seeds": len(group)}
        | {name: cell(group[name], form) for name, form in formats.items()}
        for setting, group in runs.groupby(by)
    ]
    return pd.DataFrame(rows)


def group_table(runs: pd.DataFrame, by: Sequence[str], names: Sequence[str]) -> pd.DataFrame:
    """Test accuracy in each group, which `names` lists, under a heading that gives its size.

    A group with no image shows as "none". Runs that predict one class are flagged.
    """
    groups = {
        f"test_acc/{group}": f"{name} (n = {runs[f'test_count/{group}'].max():,.0f})"
        for group, name in enumerate(names)
    }
    formats = dict.fromkeys([*groups, "test_worst_acc", "test_acc", "test_weighted_acc"], ".1%")
    one_class = (runs["test_predicted_yes"] - 0.5).abs() >= _ONE_CLASS - 0.5
    flagged = runs.assign(one_class=one_class.map({True: "yes", False: "no"}))
    return over_seeds(flagged, by, formats | {"one_class": ""}).rename(columns=groups)
