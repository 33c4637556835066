"""Checked settings, with errors that name the parameter and the fix."""

import typing
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from nhtlib.core.errors import NhtError, unknown


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]


class Settings(BaseModel):
    """Frozen and strict, except that 1, 1.0 and NumPy's numbers are the same value."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: object) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        return value + 0.0 if isinstance(value, float) else value  # -0.0 becomes 0.0


S = TypeVar("S", bound=Settings)


def validate(model: type[S], fields: Mapping[str, Any]) -> S:
    """Build `model` from `fields`, or raise one short error that lists every problem."""
    try:
        return model.model_validate(dict(fields))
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
