"""Compile metrics to Polars: what each batch adds up, how batches merge, and how the totals become numbers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, assert_never

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.sources import Column, Table
from fieldhealth.thresholds import Values

Finish = Callable[[pl.DataFrame], Values]

_SHRINK = 2.0**-40  # Scaling by a power of two is exact, and keeps a sum of huge floats finite.
_SUM_ERROR = 1e-12  # Relative to the mean magnitude, and well above what adding in any order loses.


class Aggregates:
    """The aggregates of one grouping, by name, so that one that several metrics need is there once."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.keys: set[str] = set()
        self.partial: dict[str, pl.Expr] = {}
        self.merge: dict[str, pl.Expr] = {}
        self.masks: dict[str, tuple[str, m.Mismatch]] = {}
        self.distinct: dict[str, tuple[str, ...]] = {}

    def compile(self, metric: m.Metric) -> Finish:
        columns = [self.table.column(name, need) for name, need in m.inputs(metric)]
        self.keys.update(column.key for column in columns)
        rows = self._add("rows", lambda: pl.len().cast(pl.Int64))
        match metric:
            case m.Rows():
                return _read(rows)
            case m.Present():
                return _read(self._present(columns))
            case m.Distinct():
                return _read(self._distinct(columns))
            case m.Failing(rule):
                match rule:
                    case m.IsNull():
                        return _difference(rows, self._present(columns))
                    case m.Duplicate():
                        return _difference(self._present(columns), self._distinct(columns))
                    case m.Mismatch():
                        mask = repr(replace(rule, column=columns[0].key))
                        self.masks[mask] = (columns[0].key, rule)
                        return _read(self._add(mask, lambda: pl.col(mask).sum().cast(pl.Int64)))
                assert_never(rule)
            case m.Length(end=end):
                return _read(self._extreme(f"length {columns[0].key}", _length(columns[0]), end))
            case m.Extreme(end=end):
                return _read(self._extreme(columns[0].key, pl.col(columns[0].key), end))
            case m.Mean():
                return (
                    self._float_mean(columns[0])
                    if columns[0].dtype.is_float()
                    else self._exact_mean(columns[0])
                )
            case m.MeanNoise():
                return self._noise(columns[0])
        assert_never(metric)

    def _add(self, name: str, partial: Callable[[], pl.Expr], merge: str = "sum") -> str:
        if name not in self.partial:
            self.partial[name], self.merge[name] = partial().alias(name), getattr(pl.col(name), merge)()
        return name

    def _extreme(self, name: str, values: pl.Expr, end: Literal["min", "max"]) -> str:
        return self._add(f"{end} {name}", values.min if end == "min" else values.max, end)

    def _present(self, columns: list[Column]) -> str:
        keys = sorted({column.key for column in columns})

        def count() -> pl.Expr:
            return (
                pl.col(keys[0]).count()
                if len(keys) == 1
                else pl.all_horizontal(pl.col(keys).is_not_null()).sum()
            )

        return self._add(present_name(keys), lambda: count().cast(pl.Int64))

    def _distinct(self, columns: list[Column]) -> str:
        self._present(columns)
        keys = tuple(sorted({column.key for column in columns}))
        self.distinct[name := f"distinct {' '.join(keys)}"] = keys
        return name

    def _exact_mean(self, column: Column) -> Finish:
        """Whole numbers and decimals are added without rounding, and divided once."""
        count, values = self._present([column]), pl.col(column.key).to_physical().cast(pl.Int128)
        scale = 10**column.dtype.scale if isinstance(column.dtype, pl.Decimal) else 1
        if column.dtype in (pl.Int128, pl.UInt128) or column.dtype.is_decimal():
            wide = pl.col(column.key).to_physical()
            unit = pl.lit(2**64, pl.UInt128 if column.dtype == pl.UInt128 else pl.Int128)
            halves = {1: wide % unit, 2**64: wide // unit}
        else:
            small = column.dtype in (pl.Int8, pl.Int16, pl.Int32, pl.UInt8, pl.UInt16)
            halves = {1: pl.col(column.key).cast(pl.Int64) if small else values}
        sums = {
            weight: self._add(f"sum {column.key} {weight}", lambda half=half: half.sum().cast(pl.Int128))
            for weight, half in halves.items()
        }

        def finish(totals: pl.DataFrame) -> Values:
            total = sum(
                np.array(totals[name].fill_null(0).to_list(), object) * weight
                for weight, name in sums.items()
            )
            return np.array(total / (np.maximum(totals[count].to_numpy(), 1).astype(object) * scale), float)

        return finish

    def _float_mean(self, column: Column) -> Finish:
        values, count = pl.col(column.key).cast(pl.Float64), self._present([column])
        total = self._add(f"sum {column.key}", values.sum)
        shrunk = self._add(f"shrunk {column.key}", (values * _SHRINK).sum)
        least, most = (self._extreme(column.key, pl.col(column.key), end) for end in _ENDS)

        def finish(totals: pl.DataFrame) -> Values:
            plain, size = totals[total].to_numpy(), np.maximum(totals[count].to_numpy(), 1)
            with np.errstate(over="ignore"):
                mean = np.where(np.isfinite(plain), plain / size, totals[shrunk].to_numpy() / size / _SHRINK)
            return np.clip(mean, _read(least)(totals), _read(most)(totals))

        return finish

    def _noise(self, column: Column) -> Finish:
        if not column.dtype.is_float():
            return lambda totals: np.zeros(totals.height)
        count = self._present([column])
        magnitude = self._add(
            f"magnitude {column.key}", (pl.col(column.key).cast(pl.Float64).abs() * _SHRINK).sum
        )
        error = {pl.Float64: _SUM_ERROR, pl.Float32: 2.0**-24, pl.Float16: 2.0**-11}[type(column.dtype)]

        def finish(totals: pl.DataFrame) -> Values:
            noise = totals[magnitude].to_numpy() / np.maximum(totals[count].to_numpy(), 1) * (error / _SHRINK)
            return np.where(np.isfinite(noise), noise, 0)

        return finish


_ENDS: tuple[Literal["min", "max"], ...] = ("min", "max")


def present_name(keys: tuple[str, ...] | list[str]) -> str:
    return f"present {' '.join(keys)}"


def _length(column: Column) -> pl.Expr:
    values = pl.col(column.key)
    coded = isinstance(column.dtype, pl.Categorical | pl.Enum)
    return values.cat.len_chars() if coded else values.cast(pl.String).str.len_chars()


def _read(name: str) -> Finish:
    def finish(totals: pl.DataFrame) -> Values:
        values = totals[name]
        if values.has_nulls():
            values = values.fill_null(0)
        if values.dtype in (pl.Int128, pl.UInt128) or values.dtype.is_decimal():
            return np.array(values.to_list(), object)
        return values.to_numpy()

    return finish


def _difference(whole: str, part: str) -> Finish:
    return lambda totals: _read(whole)(totals) - _read(part)(totals)
