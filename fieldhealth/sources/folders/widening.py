"""Find one type for a column that several files store with different types, so that no value changes."""

from collections.abc import Iterator, Sequence
from typing import Literal

import polars as pl

from fieldhealth.sources.table import is_text

_TIME_UNITS: tuple[Literal["ns", "us", "ms"], ...] = ("ns", "us", "ms")


def common_type(parts: Sequence[pl.LazyFrame]) -> pl.DataType | None:
    """Return a type that holds every value of these one-column frames, or None if there is none.

    Values are read only where the types alone do not decide.
    """
    by_type: dict[pl.DataType, list[pl.LazyFrame]] = {}
    for part in parts:
        by_type.setdefault(part.collect_schema().dtypes()[0], []).append(part.select(value=pl.first()))
    columns = {dtype: pl.concat(frames) for dtype, frames in by_type.items() if dtype != pl.Null}
    if (found := _widen(columns)) is not None:
        return found
    # Writers give a column without values any type: pandas, for one, makes it a float.
    filled = {dtype: column for dtype, column in columns.items() if has_values(column)}
    return _widen(filled) if len(filled) < len(columns) else None


def convert(column: pl.Expr, dtype: pl.DataType, target: pl.DataType) -> pl.Expr:
    """Cast to the type that `common_type` found. NaN becomes null, and so does a field that a struct lacks."""
    if dtype == target:
        return column
    if _kind(dtype) != _kind(target):  # Then the column has no values.
        return pl.lit(None, target)
    return column.cast(target, strict=False)


def has_values(column: pl.LazyFrame) -> bool:
    """This reads a one-column frame only as far as its first value."""
    values = _values(column.collect_schema().dtypes()[0])
    return not column.filter(values.is_not_null()).head(1).collect().is_empty()


def _kind(dtype: pl.DataType) -> object:
    """Only types of one kind can be widened into each other."""
    if dtype.is_numeric():
        return "number"
    if is_text(dtype):
        return "text"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return "instant" if getattr(dtype, "time_zone", None) else "local time"
    return "list" if isinstance(dtype, pl.List | pl.Array) else dtype.base_type()


def _widen(columns: dict[pl.DataType, pl.LazyFrame]) -> pl.DataType | None:
    if len(columns) <= 1:
        return next(iter(columns), pl.Null())
    kinds = {_kind(dtype) for dtype in columns}
    if len(kinds) > 1:
        return None
    if kinds == {"text"}:
        return pl.String()
    if kinds == {"list"}:
        item = common_type([column.select(pl.first().explode()) for column in columns.values()])
        return None if item is None else pl.List(item)
    if kinds == {pl.Struct}:
        return _widen_structs(columns)
    candidates = _number_types(list(columns)) if kinds == {"number"} else _time_types(list(columns))
    for target in candidates:
        if all(_fits(column, dtype, target) for dtype, column in columns.items()):
            return target
    return None


def _widen_structs(columns: dict[pl.DataType, pl.LazyFrame]) -> pl.DataType | None:
    parts: dict[str, list[pl.LazyFrame]] = {}
    for dtype, column in columns.items():
        assert isinstance(dtype, pl.Struct)
        for position, field in enumerate(dtype.fields):
            parts.setdefault(field.name, []).append(column.select(pl.first().struct[position]))
    fields = {}
    for name, frames in parts.items():
        if (found := common_type(frames)) is None:
            return None
        fields[name] = found
    return pl.Struct(fields)


def _number_types(dtypes: list[pl.DataType]) -> Iterator[pl.DataType]:
    """Yield the types to try, best first."""
    if scales := [dtype.scale for dtype in dtypes if isinstance(dtype, pl.Decimal)]:
        yield pl.Decimal(38, max(scales))
    elif any(dtype.is_integer() for dtype in dtypes):
        yield pl.Int64()
    if any(dtype.is_float() for dtype in dtypes):
        yield pl.Float64()
    elif not scales:
        yield pl.Int128()


def _time_types(dtypes: list[pl.DataType]) -> Iterator[pl.DataType]:
    """The finest unit comes first, but nanoseconds end in the year 2262."""
    units = [unit for unit in _TIME_UNITS if any(getattr(dtype, "time_unit", None) == unit for dtype in dtypes)]
    zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    zone = zones.pop() if len(zones) == 1 else "UTC"
    if units and "us" not in units:
        units.append("us")
    for unit in units:
        yield pl.Duration(unit) if isinstance(dtypes[0], pl.Duration) else pl.Datetime(unit, zone)


def _fits(column: pl.LazyFrame, dtype: pl.DataType, target: pl.DataType) -> bool:
    if dtype == target or (dtype.is_float() and target == pl.Float64):
        return True
    if dtype in (pl.Int8, pl.Int16, pl.Int32) and target in (pl.Int64, pl.Float64):
        return True
    values = _values(dtype)
    there_and_back = values.cast(target, strict=False).cast(dtype, strict=False)
    return not column.select(there_and_back.ne_missing(values).any()).collect().item()


def _values(dtype: pl.DataType) -> pl.Expr:
    return pl.first().fill_nan(None) if dtype.is_float() else pl.first()
