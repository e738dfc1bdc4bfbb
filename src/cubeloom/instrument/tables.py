"""TOML files as validated, immutable tables, with messages that name the key."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import tomli_w
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from cubeloom.errors import InputError

MAX_FILE_BYTES = 64 << 20
MAX_PROBLEMS_SHOWN = 4

Item = TypeVar("Item")
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def _listed(value: Any) -> Any:
    return [value] if np.isscalar(value) else value


PerBand = Annotated[list[Item], BeforeValidator(_listed), Field(min_length=1)]
"""One value for each band, or a single value that stands for all."""


class Table(BaseModel):
    """A table whose keys, and the words that choose a kind, may be in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, table: Any) -> Any:
        table = fold_case(table)
        for key, field in cls.model_fields.items() if isinstance(table, dict) else ():
            if field.annotation in (int, float) and isinstance(table.get(key), bool):
                raise ValueError(f"{key}: needs a number, not {table[key]}")
        return table

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


Model = TypeVar("Model", bound=Table)


def fold_case(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    folded = {key.lower(): value for key, value in table.items()}
    if len(folded) < len(table):
        raise ValueError("a key is given twice, in different letter case")
    for key, value in folded.items():
        if key in ("kind", "side", "response") and isinstance(value, str):
            folded[key] = value.lower()
    return folded


def per_band(values: Sequence[Any], bands: int, key: str) -> np.ndarray:
    """Spread a single value over the bands; refuse any other count than theirs."""
    if len(values) not in (1, bands):
        raise ValueError(f"{key} has {len(values)} values for {bands} bands")
    array = np.asarray(values, float)
    return np.broadcast_to(array, (bands, *array.shape[1:]))


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: over {MAX_FILE_BYTES >> 20} MB. Check that it is the file.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error


def parse_table(model: type[Model], text: str, source: str) -> Model:
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{source}: not valid TOML: {error}. "
            "Write `key = value`, with decimal points, and commas between the values of a list."
        ) from error
    if not table:
        raise InputError(f"{source}: the file sets nothing. Check that it was saved whole.")
    try:
        return model.model_validate(table)
    except ValidationError as error:
        problems = "; ".join(map(_describe, error.errors()[:MAX_PROBLEMS_SHOWN]))
        raise InputError(f"{source}: {problems}. Correct the file and try again.") from error


def _describe(problem: ErrorDetails) -> str:
    key = "".join(f" #{p + 1}" if isinstance(p, int) else f".{p}" for p in problem["loc"])
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "unknown key"
    elif np.isscalar(problem["input"]):
        cause += f", not {problem['input']!r}"
    return f"{key[1:]}: {cause}" if key else cause
