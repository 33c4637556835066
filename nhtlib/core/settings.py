"""Checked settings, with errors that name the parameter and the fix."""

import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nhtlib.core.errors import NhtError, unknown


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]


class Settings(BaseModel):
    """A frozen set of fields, which refuses unknown names, wrong types, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


@contextmanager
def explained(model: type[Settings]) -> Iterator[None]:
    """Turn pydantic's report on a `model` into one short error that lists every problem."""
    try:
        yield
    except ValidationError as error:
        raise NhtError(" ".join(_explain(model, problem) for problem in error.errors())) from None


def _explain(model: type[Settings], problem: Mapping[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    message = message.rstrip(".") + "."
    if not problem["loc"]:
        return str(message)
    name = str(problem["loc"][0])
    if name not in model.model_fields:
        return unknown("parameter", name, model.model_fields.keys() - {"arguments"})
    if problem["type"] == "literal_error":
        choices = typing.get_args(model.model_fields[name].annotation)
        return unknown(name, problem["input"], choices)
    return f"parameter '{name}' is {problem['input']!r}: {message}"
