"""The closed set of things that an engine computes. They are values, so equal ones are computed once."""

from dataclasses import dataclass
from typing import Any, Literal, assert_never

from fieldhealth.patterns import Match

Need = Literal["any", "key", "group", "number", "text", "time", "written"]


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


@dataclass(frozen=True)
class NotIn:
    """A non-null value that is none of these, which are spelled as text."""

    column: str
    allowed: tuple[str, ...]


@dataclass(frozen=True)
class Orphan:
    """A non-null value that another table's column does not hold."""

    column: str
    table: str
    target: str


@dataclass(frozen=True)
class Query:
    """A row that this SELECT returns."""

    sql: str


RowRule = IsNull | Duplicate | Mismatch | NotIn | Orphan | Query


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
    past: bool = False  # Only the times that are not in the future.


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


@dataclass(frozen=True)
class Age:
    """The seconds since the newest value that is not in the future, or with no column since the last commit."""

    column: str | None


@dataclass(frozen=True)
class Columns:
    """A mapping of each column to its type."""


Metric = Age | Columns | Rows | Failing | Present | Distinct | Mean | MeanNoise | Extreme | Length | MeanLength


def inputs(metric: Metric | RowRule | Outside) -> list[tuple[str, Need]]:
    """The columns that a metric reads, and what each must hold."""
    match metric:
        case Rows() | Columns() | Query():
            return []
        case Age(name):
            return [] if name is None else [(name, "time")]
        case Failing(rule):
            return inputs(rule)
        case Outside(column, length):
            return [(column, "text" if length else "number")]
        case Duplicate(columns):
            return [(column, "key") for column in columns]
        case Distinct(column) | NotIn(column) | Orphan(column):
            return [(column, "key")]
        case IsNull(column) | Present(column):
            return [(column, "any")]
        case Mean(column) | MeanNoise(column) | Extreme(column):
            return [(column, "number")]
        case Mismatch(column) | Length(column) | MeanLength(column):
            return [(column, "text")]
    assert_never(metric)
