"""Compile metrics to Polars: what each batch adds up, how batches merge, and how totals become numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Literal, assert_never

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.engines import stamps
from fieldhealth.engines.members import operands
from fieldhealth.engines.selection import RowReader
from fieldhealth.errors import Code, ConfigError, SourceError
from fieldhealth.sources import Column
from fieldhealth.thresholds import Values

Totals = dict[str, Values]
Finish = Callable[[Totals], Values]
Merge = Literal["count", "sum", "min", "max"]

_SHRINK = 2.0**-40  # Keeps a sum of huge floats finite, and is exact for all floats above 1e-296.
# The error of a mean, relative to the mean magnitude: what adding loses, or what a short float never had.
_ERROR: dict[object, float] = {pl.Float64: 1e-12, pl.Float32: 2.0**-24, pl.Float16: 2.0**-11}


class Aggregates:
    """The aggregates of one grouping, by name, so that one that several metrics need is there once."""

    def __init__(self, reader: RowReader) -> None:
        self.table, self.reader = reader.table, reader
        self.keys: set[str] = set()
        self.partial: dict[str, pl.Expr] = {"rows": pl.len().alias("rows")}
        self.merges: dict[str, Merge] = {"rows": "count"}
        self.masks: dict[str, tuple[str, m.Mismatch | m.NotIn | m.Orphan]] = {}
        self.distinct: dict[str, tuple[str, ...]] = {}

    def compile(self, metric: m.Metric) -> Finish:
        columns = operands(self.reader, metric)
        self.keys.update(column.key for column in columns)
        match metric:
            case m.Rows():
                return _count("rows")
            case m.Age():
                return self._age(columns[0]) if columns else self._commit_age()
            case m.Columns():
                return lambda totals: np.array([self.table.types()])
            case m.Present(past=True):
                return _count(self._add(f"past {columns[0].key}", self._past(columns[0]).is_not_null().cast(pl.Int64)))
            case m.Present():
                return _count(self._present(columns))
            case m.Distinct():
                return _count(self._distinct(columns))
            case m.Failing(rule):
                return self._failing(rule, columns)
            case m.Length(end=end):
                return itemgetter(self._add(f"{end} length {columns[0].key}", length(columns[0]), end))
            case m.MeanLength():
                total = self._add(f"sum length {columns[0].key}", length(columns[0]).cast(pl.Int64))
                size = self._size(columns[0])
                return lambda totals: totals[total] / size(totals)
            case m.Extreme(end=end):
                return itemgetter(self._extreme(columns[0], end))
            case m.Mean():
                return (self._float_mean if columns[0].dtype.is_float() else self._exact_mean)(columns[0])
            case m.MeanNoise():
                return self._noise(columns[0])
        assert_never(metric)

    def merged(self) -> list[pl.Expr]:
        """A batch counts in 32 bits, which a sum of batches could outgrow."""
        return [
            pl.col(name).cast(pl.Int64).sum() if how == "count" else getattr(pl.col(name), how)()
            for name, how in self.merges.items()
        ]

    def _failing(self, rule: m.RowRule, columns: list[Column]) -> Finish:
        match rule:
            case m.IsNull():
                return _count("rows", less=self._present(columns))
            case m.Duplicate():
                return _count(self._present(columns), less=self._distinct(columns))
            case m.Query():
                return _count("rows")  # It is counted after the pass.
            case m.Mismatch() | m.NotIn() | m.Orphan():
                mask = repr(replace(rule, column=columns[0].key))
                self.masks[mask] = (columns[0].key, rule)
                self.partial[mask], self.merges[mask] = pl.col(mask).sum(), "count"
                return _count(mask)
        assert_never(rule)

    def _past(self, column: Column) -> pl.Expr:
        assert self.reader.now
        return stamps.until(pl.col(column.key), column.dtype, self.reader.now, self.reader.zone)

    def _age(self, column: Column) -> Finish:
        now, zone = self.reader.now, self.reader.zone
        assert now
        newest = self._add(f"newest {column.key}", self._past(column), "max")

        def finish(totals: Totals) -> Values:
            ages = (stamps.age(ticks, column.dtype, now, zone) for ticks in totals[newest].tolist())
            return np.fromiter((max(age, 0) for age in ages), float)

        return finish

    def _commit_age(self) -> Finish:
        now, commits = self.reader.now, self.table.commits
        if not (commits and now):
            raise ConfigError.of(Code.MISSING_KEY, "freshness needs a column", "Only a Delta table does without one.")
        if (written := next((time for time in commits() if time <= now), None)) is None:
            raise SourceError.of(Code.NO_SOURCE, f"the log of {self.table.name} has no write up to that time")
        return lambda totals: np.full(len(totals["rows"]), (now - written).total_seconds())

    def _add(self, name: str, values: pl.Expr, how: Merge = "sum") -> str:
        if name not in self.partial:
            self.partial[name], self.merges[name] = getattr(values, how)().alias(name), how
        return name

    def _extreme(self, column: Column, end: Merge) -> str:
        return self._add(f"{end} {column.key}", pl.col(column.key), end)

    def _present(self, columns: list[Column]) -> str:
        keys = _keys(columns)
        if (name := present_name(keys)) not in self.partial:
            count = pl.col(keys[0]).count() if len(keys) == 1 else _whole(keys).sum()
            self.partial[name], self.merges[name] = count.alias(name), "count"
        return name

    def _distinct(self, columns: list[Column]) -> str:
        self._present(columns)
        keys = _keys(columns)
        values = pl.col(keys[0]).drop_nulls() if len(keys) == 1 else pl.struct(keys).filter(_whole(keys))
        name = f"distinct {' '.join(keys)}"
        self.partial[name], self.distinct[name] = values.n_unique().alias(name), keys
        return name

    def _exact_mean(self, column: Column) -> Finish:
        """Whole numbers and decimals are added without rounding or wrapping, and divided once."""
        values, dtype = pl.col(column.key), column.dtype
        if dtype in (pl.Int128, pl.UInt128) or dtype.is_decimal():
            unit = pl.lit(2**64, pl.UInt128 if dtype == pl.UInt128 else pl.Int128)
            parts = {1: values.to_physical() % unit, 2**64: values.to_physical() // unit}
        else:
            parts = {1: values.cast(pl.Int128 if dtype in (pl.Int64, pl.UInt64, pl.UInt32) else pl.Int64)}
        sums = {weight: self._add(f"sum {column.key} {weight}", part) for weight, part in parts.items()}
        size, scale = self._size(column), 10 ** getattr(dtype, "scale", 0)

        def finish(totals: Totals) -> Values:
            total = sum(totals[name].astype(object) * weight for weight, name in sums.items())
            return np.array(total / (size(totals).astype(object) * scale), float)

        return finish

    def _float_mean(self, column: Column) -> Finish:
        total = itemgetter(self._add(f"sum {column.key}", pl.col(column.key).cast(pl.Float64) * _SHRINK))
        least, most = itemgetter(self._extreme(column, "min")), itemgetter(self._extreme(column, "max"))
        size = self._size(column)

        def finish(totals: Totals) -> Values:
            with np.errstate(over="ignore"):
                mean = total(totals) / size(totals) / _SHRINK
            bounded: Values = np.minimum(np.maximum(mean, least(totals)), most(totals))
            return bounded

        return finish

    def _noise(self, column: Column) -> Finish:
        if not column.dtype.is_float():
            return lambda totals: np.zeros(len(totals["rows"]))
        size, error = self._size(column), _ERROR[type(column.dtype)]
        magnitude = self._add(f"sum magnitude {column.key}", pl.col(column.key).cast(pl.Float64).abs() * _SHRINK)

        def finish(totals: Totals) -> Values:
            noise = totals[magnitude] / size(totals) * (error / _SHRINK)
            return np.asarray(np.where(np.isfinite(noise), noise, 0))

        return finish

    def _size(self, column: Column) -> Finish:
        count = _count(self._present([column]))
        return lambda totals: np.maximum(count(totals), 1)


def present_name(keys: Sequence[str]) -> str:
    return f"present {' '.join(keys)}"


def _keys(columns: list[Column]) -> tuple[str, ...]:
    return tuple(sorted({column.key for column in columns}))


def _whole(keys: Sequence[str]) -> pl.Expr:
    return pl.all_horizontal(pl.col(keys).is_not_null())


def length(column: Column) -> pl.Expr:
    values = pl.col(column.key)
    coded = isinstance(column.dtype, pl.Categorical | pl.Enum)
    return values.cat.len_chars() if coded else values.cast(pl.String).str.len_chars()


def _count(name: str, less: str | None = None) -> Finish:
    return lambda totals: np.subtract(totals[name], totals[less] if less else 0, dtype=np.int64)


def to_arrays(totals: pl.DataFrame) -> Totals:
    """Each aggregate with all its digits, and 0 where it has no value."""
    arrays = {}
    for column in totals:
        values = column.fill_null(0) if column.has_nulls() else column
        wide = isinstance(values.dtype, pl.Int128 | pl.UInt128 | pl.Decimal)
        arrays[values.name] = np.array(values.to_list(), object) if wide else values.to_numpy()
    return arrays
