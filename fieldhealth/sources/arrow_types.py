"""Arrow types that Polars refuses by default: intervals, and time zones that are an offset such as +05:30."""

import os
import zoneinfo
from functools import cache

import polars as pl
from polars.datatypes import DataType, DataTypeClass

# Without these settings Polars panics as soon as a file has such a column, even if nobody reads that column.
# They stay set, because a lazy frame opens its files later and on other threads.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
os.environ.setdefault("POLARS_IMPORT_INTERVAL_AS_STRUCT", "1")
pl.Config.reload_env_vars()

INTERVAL = pl.Struct({"months": pl.Int32, "days": pl.Int32, "nanoseconds": pl.Duration("ns")})


def with_named_zones(dtype: DataType | DataTypeClass) -> DataType:
    """Return the type with UTC in place of each zone that Polars cannot compute with. The instants stay the same."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone and not _is_named_zone(dtype.time_zone):
        return pl.Datetime(dtype.time_unit, "UTC")
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: with_named_zones(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(with_named_zones(dtype.inner))
    return dtype if isinstance(dtype, DataType) else dtype()


def has_interval(dtype: DataType | DataTypeClass) -> bool:
    if isinstance(dtype, pl.Struct):
        return dtype == INTERVAL or any(has_interval(field.dtype) for field in dtype.fields)
    return isinstance(dtype, pl.List) and has_interval(dtype.inner)


@cache
def _is_named_zone(zone: str) -> bool:
    try:
        zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError):
        return False
    return True
