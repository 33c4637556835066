"""Reads the label, group, subject and split of a user's images from the names of their folders."""

from pathlib import Path, PurePosixPath

import pandas as pd

from nhtlib.core.errors import NhtError
from nhtlib.datasets.own_labels import Rows, split_named

_ROLES = ("label", "group", "subject", "split")


def class_folders(folder: Path, images: list[str], layout: str | None) -> Rows:
    """Label `images` by their folders. `layout` names the levels, as "group/label" does.

    Without one, it reads `<label>/`, `<split>/<label>/` and `<label>/<split>/`, and else asks.
    """
    # Unpacking a ZIP file often adds a folder at the top, or doubles one.
    above = {name: list(PurePosixPath(name).parts[:-1]) for name in images}
    single = {parts[0] for parts in above.values() if parts and parts[:1] != parts[1:2]}
    above = {name: p[1:] if p and p[0] not in single else p for name, p in above.items()}
    while len({parts[0] for parts in above.values() if parts}) == 1:
        above = {name: parts[1:] for name, parts in above.items()}
    roles = layout.lower().strip("/").split("/") if layout else _usual_roles(list(above.values()))
    named = [role for role in roles if role != "*"]
    if "label" not in roles or not set(named) <= set(_ROLES) or len(set(named)) < len(named):
        fix = "Give label, and perhaps group, subject or split, once each; * skips a level."
        raise NhtError(f"layout is {layout!r}. {fix} For example: 'split/*/label'.")
    above = {name: parts for name, parts in above.items() if len(parts) >= len(roles)}
    if not above:
        fix = "Put each class's images in a folder, or list their labels in a CSV file, `labels`."
        raise NhtError(f"{folder} has no class folders as <{'>/<'.join(roles)}>/. {fix}")
    if not layout:
        _ask_if_unclear(folder, list(above.values()), roles)
    table = pd.DataFrame([parts[: len(roles)] for parts in above.values()], list(above), roles)
    note = f"Read the folders as <{'>/<'.join(roles)}>/."
    note += "" if "group" in roles else " Each label is one group."
    return table[named].assign(at=[folder / name for name in above]), [note]


def _usual_roles(above: list[list[str]]) -> list[str]:
    tops, seconds = ({parts[level] for parts in above if parts[level:]} for level in (0, 1))
    # A lone `train` may be a class beside `bus`, and so may `test tube` and `bullet train`.
    nested = {parts[0] for parts in above if parts[1:]}
    if len(set(map(split_named, nested or tops))) > 1 and all(map(split_named, nested or tops)):
        return ["split", "label"]
    return ["label", "split"] if seconds and all(map(split_named, seconds)) else ["label"]


def _ask_if_unclear(folder: Path, above: list[list[str]], roles: list[str]) -> None:
    """Raise if a class has several folders, for they might be the classes, groups or subjects."""
    inside: dict[str, set[str]] = {}
    for parts in (parts for parts in above if parts[len(roles) :]):
        inside.setdefault("/".join(parts[: len(roles)]), set()).add("/".join(parts[len(roles) :]))
    for name, own in ((name, sorted(own)) for name, own in inside.items() if len(own) > 1):
        others = "/".join(roles).replace("label", "%s")
        ways = ("group/label", "label/group", "label/subject", "label")
        options = ", ".join(repr(others % way) for way in ways)
        problem = f"{folder}: {name}/ holds folders such as {own[0]}/ and {own[1]}/"
        raise NhtError(
            f"{problem}. Say what each level is, by setting `layout` to one of {options}."
        )
