"""Break each metric down into totals that any engine can add up, and compute the metric from those totals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from operator import itemgetter
from typing import Literal, assert_never

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.errors import Code, ConfigError, SourceError
from fieldhealth.core.windows import point_of
from fieldhealth.engines import timestamps
from fieldhealth.engines.members import operands
from fieldhealth.engines.reader import Reader, nan_key
from fieldhealth.sources import Column
from fieldhealth.sources.layout import layout_of
from fieldhealth.thresholds import Values

Arrays = dict[str, Values]  # Each total by its name, with 0 where it has no value.
Finish = Callable[[Arrays], Values]
How = Literal["count", "sum", "min", "max"]
# What is added up: each value, its length in characters, its ticks if it is not in the future ("past"), the value
# times SHRINK ("shrunk"), or its absolute value times SHRINK ("magnitude").
Form = Literal["value", "length", "past", "shrunk", "magnitude"]

SHRINK = 2.0**-40  # Keeps a sum of huge floats finite, and is exact for all floats above 1e-296.
# The error of a mean, relative to the mean magnitude. It comes from adding, or from a short float's own precision.
_ERROR: dict[object, float] = {pl.Float64: 1e-12, pl.Float32: 2.0**-24, pl.Float16: 2.0**-11}


class Totals(ABC):
    """The totals that one grouping needs. The total "rows" is always among them.

    Each abstract method adds a total and returns its name. Metrics that need the same total get the same name, so it
    is computed once.
    """

    error_per_row = 0.0  # What each row adds to a mean's relative error, in an engine that adds floats one by one.

    def __init__(self, reader: Reader) -> None:
        self.table, self.reader = reader.table, reader
        self.keys: set[str] = set()

    @abstractmethod
    def total(self, how: How, form: Form, column: Column) -> str: ...

    @abstractmethod
    def present(self, keys: tuple[str, ...]) -> str:
        """Count the rows that have no null in these columns."""

    @abstractmethod
    def distinct(self, keys: tuple[str, ...]) -> str: ...

    @abstractmethod
    def repeated(self, keys: tuple[str, ...]) -> str:
        """Count the distinct keys that also stand in the reader's earlier rows."""

    @abstractmethod
    def count_failing(self, rule: m.ValueRule) -> str:
        """Count the rows that break the rule."""

    @abstractmethod
    def returned(self, rule: m.Query) -> str:
        """Count the rows that the query returns."""

    @abstractmethod
    def non_additive(self, metric: m.NonAdditive, columns: list[Column]) -> str:
        """Add a metric that needs all the rows of a group at once."""

    @abstractmethod
    def sum_parts(self, column: Column) -> tuple[dict[str, int], int]:
        """Add the totals of an exact sum. Return the weight of each, and a divisor for their weighted sum."""

    def compile(self, metric: m.Metric) -> Finish:
        """Add the totals that a metric needs, and return the function that computes it from them."""
        columns = operands(self.reader, metric)
        self.keys.update(column.key for column in columns)
        match metric:
            case m.Rows():
                return _count("rows")
            case m.Age():
                return self._age(columns[0]) if columns else self._commit_age()
            case m.Columns():
                return lambda totals: np.array([layout_of(self.table)])
            case m.Present(past=past):
                return _count(self.total("count", "past", columns[0]) if past else self.present(_keys(columns)))
            case m.Distinct():
                return _count(self.distinct(_keys(columns)))
            case m.Repeated():
                return _count(self.repeated(_keys(columns)))
            case m.Failing(rule):
                assert not isinstance(rule, m.Difference)
                return self._failing(rule, columns)
            case m.Length(end=end):
                return itemgetter(self.total(end, "length", columns[0]))
            case m.MeanLength():
                total, size = self.total("sum", "length", columns[0]), self._mean_divisor(columns[0])
                return lambda totals: totals[total] / size(totals)
            case m.Extreme(end=end):
                return itemgetter(self.total(end, "value", columns[0]))
            case m.Mean():
                return (self._float_mean if columns[0].dtype.is_float() else self._exact_mean)(columns[0])
            case m.MeanNoise():
                return self._noise(columns[0])
            case m.Sum():
                return (self._float_sum if columns[0].dtype.is_float() else self._exact_sum)(columns[0])
            case m.SumNoise():
                of_mean, size = self._noise(columns[0]), self._mean_divisor(columns[0])
                return lambda totals: of_mean(totals) * size(totals)
            case m.NaNs():
                self.keys.add(key := nan_key(columns[0].key))
                return _count(self.present((key,)))
            case m.Distribution() | m.Frequent() | m.Formula() | m.Aggregate():
                return itemgetter(self.non_additive(metric, columns))
            case m.Profiled() | m.Contents():
                raise TypeError(f"{metric} is made from other metrics, not measured")
        assert_never(metric)

    def _failing(self, rule: m.RowRule, columns: list[Column]) -> Finish:
        match rule:
            case m.IsNull():
                return _count("rows", less=self.present(_keys(columns)))
            case m.Duplicate():
                return self._duplicates(_keys(columns))
            case m.Query():
                return _count(self.returned(rule))
        return _count(self.count_failing(rule))

    def _duplicates(self, keys: tuple[str, ...]) -> Finish:
        """All rows of a key but its first are duplicates. So is the first, if the key stands in an earlier row."""
        surplus = _count(self.present(keys), less=self.distinct(keys))
        if not self.reader.earlier:
            return surplus
        repeated = _count(self.repeated(keys))
        return lambda totals: surplus(totals) + repeated(totals)

    def _age(self, column: Column) -> Finish:
        now, zone, newest = self.reader.now, self.reader.zone, self.total("max", "past", column)
        assert now

        def finish(totals: Arrays) -> Values:
            ages = (timestamps.age(ticks, column.dtype, now, zone) for ticks in totals[newest].tolist())
            return np.fromiter((max(age, 0) for age in ages), float)

        return finish

    def _commit_age(self) -> Finish:
        now, versioned = self.reader.now, self.table.versioned
        if not (versioned and now):
            raise ConfigError.of(
                Code.MISSING_KEY, "freshness needs a column", "Only a Delta or Iceberg table does without one."
            )
        written = versioned.last_write(point_of(now))
        if written is None:
            raise SourceError.of(Code.NO_SOURCE, f"the log of {self.table.name} has no write up to that time")
        if written.note:
            self.table.notes.append(written.note)
        return lambda totals: np.full(len(totals["rows"]), (point_of(now) - written.point) / 1e6)

    def _exact_mean(self, column: Column) -> Finish:
        """Whole numbers and decimals are summed exactly, so that only the one division rounds."""
        total, scale = self._scaled_sum(column)
        size = self._mean_divisor(column)
        return lambda totals: np.array(total(totals) / (size(totals).astype(object) * scale), float)

    def _exact_sum(self, column: Column) -> Finish:
        total, scale = self._scaled_sum(column)
        return lambda totals: np.array([_exact_number(value, scale) for value in total(totals)], object)

    def _scaled_sum(self, column: Column) -> tuple[Finish, int]:
        """Return an exact sum as Python numbers, and what it must be divided by."""
        weights, scale = self.sum_parts(column)

        def finish(totals: Arrays) -> Values:
            return np.asarray(sum(totals[name].astype(object) * weight for name, weight in weights.items()))

        return finish, scale

    def _float_sum(self, column: Column) -> Finish:
        total = self.total("sum", "shrunk", column)
        least, most = self.total("min", "value", column), self.total("max", "value", column)

        def finish(totals: Arrays) -> Values:
            with np.errstate(over="ignore"):
                found = totals[total] / SHRINK
            return np.where(np.isneginf(totals[least]) & np.isposinf(totals[most]), np.nan, found)

        return finish

    def _float_mean(self, column: Column) -> Finish:
        total, size = self.total("sum", "shrunk", column), self._mean_divisor(column)
        least, most = self.total("min", "value", column), self.total("max", "value", column)

        def finish(totals: Arrays) -> Values:
            with np.errstate(over="ignore"):
                mean = np.clip(totals[total] / size(totals) / SHRINK, totals[least], totals[most])
            return np.where(np.isneginf(totals[least]) & np.isposinf(totals[most]), np.nan, mean)

        return finish

    def _noise(self, column: Column) -> Finish:
        if not column.dtype.is_float():
            return lambda totals: np.zeros(len(totals["rows"]))
        size, magnitude = self._mean_divisor(column), self.total("sum", "magnitude", column)

        def finish(totals: Arrays) -> Values:
            error = np.maximum(_ERROR[type(column.dtype)], size(totals) * self.error_per_row)
            noise = totals[magnitude] / size(totals) * (error / SHRINK)
            return np.asarray(np.where(np.isfinite(noise), noise, 0))

        return finish

    def _mean_divisor(self, column: Column) -> Finish:
        """The divisor of a mean: the number of values, or 1 if there are none."""
        count = _count(self.present((column.key,)))
        return lambda totals: np.maximum(count(totals), 1)


def total_name(how: How, form: Form, key: str) -> str:
    return f"{how} {form} {key}"


def present_name(keys: Sequence[str]) -> str:
    return f"present {' '.join(keys)}"


def _exact_number(total: int | Fraction | float, scale: int) -> int | Decimal | float:
    """A float stands for the infinity that a database's decimals may hold."""
    if isinstance(total, float):
        return total
    exact = Fraction(total, scale)
    return exact.numerator if exact.denominator == 1 else Context(prec=80).divide(exact.numerator, exact.denominator)


def _keys(columns: list[Column]) -> tuple[str, ...]:
    return tuple(sorted({column.key for column in columns}))


def _count(name: str, less: str | None = None) -> Finish:
    return lambda totals: np.subtract(totals[name], totals[less] if less else 0, dtype=np.int64)
