"""Everything that an engine can compute. Metrics compare by value, so equal ones are computed once."""

from typing import Any, Literal, assert_never

from fieldhealth.core.sketches import RUNS
from fieldhealth.core.value_classes import value_class

# How a metric uses a column, which decides how a text file's column is read. A "key" may be a code that only looks
# like a number, a "value" is compared with numbers, and "written" is the text as the file has it.
ColumnUse = Literal["any", "key", "value", "group", "number", "text", "time", "written"]
# What the schema test can expect of a column. A "number" is an integer, a float or a decimal.
ColumnType = Literal[
    "any",
    "integer",
    "float",
    "decimal",
    "number",
    "text",
    "boolean",
    "date",
    "timestamp",
    "time",
    "binary",
    "list",
    "object",
]
DifferenceKind = Literal["missing", "extra", "changed"]
Match = Literal["whole", "anywhere", "like"]  # How a pattern is applied.


@value_class
class IsNull:
    column: str


@value_class
class Duplicate:
    """A row whose key is also in an earlier row. A key with a null in it is never a duplicate.

    The reader's selection says whether any rows before the window count.
    """

    columns: tuple[str, ...]


@value_class
class Veto:
    """Rejects a value in which `pattern` is found. No value shorter than `shortest` can hold it."""

    pattern: str
    shortest: int


@value_class
class Mismatch:
    """A non-null value that the pattern does not match, or that the veto rejects."""

    column: str
    pattern: str
    match: Match = "whole"
    veto: Veto | None = None


@value_class
class NotIn:
    """A non-null value that is not in `allowed`, which has the allowed values as text."""

    column: str
    allowed: tuple[str, ...]
    numeric: bool = False  # Whether the user gave all of them as numbers.


@value_class
class Orphan:
    """A non-null value that another table's column does not hold."""

    column: str
    table: str
    target: str


@value_class
class Query:
    """A row that this SELECT returns."""

    sql: str


@value_class
class Violation:
    """A row for which this SQL expression is false. Null is not false."""

    sql: str


# An engine counts and finds the rows that break these with one condition.
ValueRule = Mismatch | NotIn | Orphan | Violation
RowRule = ValueRule | IsNull | Duplicate | Query


@value_class
class Outside:
    """A value, or its length, beyond `edge`. It finds the rows behind a failed bound, and is never counted."""

    column: str
    length: bool
    end: Literal["min", "max"]
    edge: Any


@value_class
class Among:
    """One of these values, which were read from the column. It finds the rows of a finding, and is never counted."""

    column: str
    values: tuple[Any, ...]


@value_class
class Difference:
    """A row in which the table differs from another. `comparing/` counts these, and no engine is asked for them."""

    kind: DifferenceKind


@value_class
class Rows:
    pass


@value_class
class Failing:
    rule: RowRule | Difference


@value_class
class Present:
    """The number of non-null values. Where it is 0, a mean, extreme or length has no meaning."""

    column: str
    past: bool = False  # Whether to leave out times in the future.


@value_class
class Distinct:
    column: str


@value_class
class Repeated:
    """The number of distinct keys that also stand in the earlier rows of the reader's selection."""

    columns: tuple[str, ...]


@value_class
class Mean:
    column: str


@value_class
class MeanNoise:
    """How far floating-point rounding can have moved the mean."""

    column: str


@value_class
class Sum:
    column: str


@value_class
class SumNoise:
    """How far floating-point rounding can have moved the sum."""

    column: str


@value_class
class Extreme:
    column: str
    end: Literal["min", "max"]


@value_class
class Length:
    """The least or greatest number of characters in a value."""

    column: str
    end: Literal["min", "max"]


@value_class
class MeanLength:
    column: str


@value_class
class Age:
    """The seconds since the newest value that is not in the future. With no column, since the last commit."""

    column: str | None


@value_class
class Columns:
    """A mapping of each column to its type."""


@value_class
class Contents:
    """A packed summary of all columns, which `watch/` puts together from other metrics."""


@value_class
class NaNs:
    column: str


@value_class
class Distribution:
    """A `Sketch` of a column of numbers or times, or None where it has no value."""

    column: str
    runs: int = RUNS


@value_class
class Frequent:
    """The `most` commonest values as `FrequentItems`, or None where the column has no value."""

    column: str
    most: int


@value_class
class Formula:
    """An aggregate in portable SQL over columns of numbers, which it calls _0, _1 and so on. Null becomes NaN."""

    template: str
    columns: tuple[str, ...]


@value_class
class Aggregate:
    """A user's aggregate, in the source's dialect. `what` is its name in error messages. Null becomes NaN."""

    sql: str
    what: str


@value_class
class Profiled:
    """A number of the table's stored profile, or whether it is `known`. No engine is asked for it."""

    column: str | None
    name: str
    against: Literal["previous", "baseline"] | None
    known: bool = False


NonAdditive = Distribution | Frequent | Formula | Aggregate  # These do not add up from batch to batch.
Count = Rows | Failing | Present | NaNs | Distinct | Repeated
Statistic = Mean | MeanNoise | Sum | SumNoise | Extreme | Length | MeanLength
Metric = Count | Statistic | Age | Columns | NonAdditive | Profiled | Contents


def inputs(metric: Metric | RowRule | Outside | Among | Difference) -> list[tuple[str, ColumnUse]]:
    """Return the columns that a metric or rule reads, and how it uses each. Those that SQL names are left out."""
    match metric:
        case Rows() | Difference() | Columns() | Query() | Violation() | Aggregate() | Profiled() | Contents():
            return []
        case Age(name):
            return [] if name is None else [(name, "time")]
        case Present(column, past=True):
            return [(column, "time")]
        case Failing(rule):
            return inputs(rule)
        case Outside(column, length):
            return [(column, "text" if length else "number")]
        case Among(column):
            return [(column, "group")]
        case Duplicate(columns) | Repeated(columns):
            return [(column, "key") for column in columns]
        case Formula(columns=columns):
            return [(column, "number") for column in columns]
        case NotIn(column, numeric=True):
            return [(column, "value")]
        case Distinct(column) | NotIn(column) | Orphan(column):
            return [(column, "key")]
        case IsNull(column) | Present(column) | Frequent(column) | Distribution(column):
            return [(column, "any")]
        case NaNs(column) | Mean(column) | MeanNoise(column) | Sum(column) | SumNoise(column) | Extreme(column):
            return [(column, "number")]
        case Mismatch(column) | Length(column) | MeanLength(column):
            return [(column, "text")]
    assert_never(metric)
