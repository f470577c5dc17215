"""The closed set of things that an engine computes. They are values, so equal ones are computed once."""

from dataclasses import dataclass
from typing import Any, Literal, assert_never

from fieldhealth.patterns import Match

Need = Literal["any", "key", "group", "number", "text", "time"]


@dataclass(frozen=True)
class IsNull:
    column: str


@dataclass(frozen=True)
class Duplicate:
    """A row whose key came before. A key with a null part is skipped."""

    columns: tuple[str, ...]


@dataclass(frozen=True)
class Veto:
    """Rejects a value in which `pattern` is found. No value shorter than `shortest` can hold it."""

    pattern: str
    shortest: int


@dataclass(frozen=True)
class Mismatch:
    """A non-null value that the pattern does not match, or that the veto rejects."""

    column: str
    pattern: str
    match: Match = "whole"
    veto: Veto | None = None


RowRule = IsNull | Duplicate | Mismatch


@dataclass(frozen=True)
class Outside:
    """A value, or its length, below the least or above the greatest that is allowed. It is never counted."""

    column: str
    length: bool
    end: Literal["min", "max"]
    edge: Any


@dataclass(frozen=True)
class Rows:
    pass


@dataclass(frozen=True)
class Failing:
    rule: RowRule


@dataclass(frozen=True)
class Present:
    """The number of non-null values. Where it is 0, a mean, extreme or length has no meaning."""

    column: str


@dataclass(frozen=True)
class Distinct:
    column: str


@dataclass(frozen=True)
class Mean:
    column: str


@dataclass(frozen=True)
class MeanNoise:
    """How far floating-point rounding can have moved the mean."""

    column: str


@dataclass(frozen=True)
class Extreme:
    column: str
    end: Literal["min", "max"]


@dataclass(frozen=True)
class Length:
    """The least or greatest number of characters in a value."""

    column: str
    end: Literal["min", "max"]


@dataclass(frozen=True)
class MeanLength:
    column: str


Metric = Rows | Failing | Present | Distinct | Mean | MeanNoise | Extreme | Length | MeanLength


def inputs(metric: Metric | RowRule | Outside) -> list[tuple[str, Need]]:
    """The columns that a metric reads, and what each must hold."""
    match metric:
        case Rows():
            return []
        case Failing(rule):
            return inputs(rule)
        case Outside(column, length):
            return [(column, "text" if length else "number")]
        case Duplicate(columns):
            return [(column, "key") for column in columns]
        case Distinct(column):
            return [(column, "key")]
        case IsNull(column) | Present(column):
            return [(column, "any")]
        case Mean(column) | MeanNoise(column) | Extreme(column):
            return [(column, "number")]
        case Mismatch(column) | Length(column) | MeanLength(column):
            return [(column, "text")]
    assert_never(metric)
