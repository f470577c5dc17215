"""Cut a column of dates or timestamps at a window's edges."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.windows import EPOCH, TICK, Window, wall

_NANOSECONDS = {"ns": 1, "us": 1_000, "ms": 1_000_000}


def inside(stamp: pl.Expr, dtype: pl.DataType, window: Window, zone: ZoneInfo) -> pl.Expr:
    """The column is compared as it is, with constants of its own type, so that row groups can be skipped."""
    if not isinstance(dtype, pl.Date | pl.Datetime):
        return stamp.is_not_null()
    return (stamp >= _edge(window.start, dtype, zone)) & (stamp < _edge(window.end, dtype, zone))


def is_blind(dtype: pl.DataType, window: Window, zone: ZoneInfo) -> bool:
    """Whether no row can fall in the window: local times cannot name the second of two equal hours."""
    naive = isinstance(dtype, pl.Datetime) and not dtype.time_zone
    return naive and wall(window.start, zone) >= wall(window.end, zone)


def _edge(moment: datetime, dtype: pl.Date | pl.Datetime, zone: ZoneInfo) -> pl.Expr:
    """Rounded up to what the column can hold, which keeps the meaning of both ends of a half-open window."""
    if isinstance(dtype, pl.Date):
        return pl.lit((wall(moment, zone) - TICK).date() + timedelta(1))
    instant = moment if dtype.time_zone else wall(moment, zone).replace(tzinfo=UTC)
    ticks = -((EPOCH - instant) // TICK * 1_000 // _NANOSECONDS[dtype.time_unit])
    return pl.lit(min(max(ticks, -(2**63)), 2**63 - 1), pl.Int64).cast(dtype)
