"""Cut a column of dates or timestamps at a window's edges."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.core.windows import EPOCH, TICK, Window, local_time, with_fixed_offset

_NANOSECONDS = {"ns": 1, "us": 1_000, "ms": 1_000_000}


def inside(stamp: pl.Expr, dtype: pl.DataType, window: Window, zone: ZoneInfo) -> pl.Expr:
    """The column is compared as it is, with constants of its own type, so that row groups can be skipped."""
    if not isinstance(dtype, pl.Date | pl.Datetime):
        return stamp.is_not_null()
    start, end = (pl.lit(edge(it, dtype, zone), pl.Int64).cast(dtype) for it in (window.start, window.end))
    return (stamp >= start) & (stamp < end)


def until(stamp: pl.Expr, dtype: pl.DataType, moment: datetime, zone: ZoneInfo) -> pl.Expr:
    """As whole numbers, and null where it is later."""
    ticks = stamp.to_physical().cast(pl.Int64)
    return pl.when(ticks < edge(moment + TICK, dtype, zone)).then(ticks)


def age(ticks: int, dtype: pl.DataType, now: datetime, zone: ZoneInfo) -> float:
    """In seconds. A date is as old as its midnight."""
    seconds = ticks * _NANOSECONDS[dtype.time_unit] / 1e9 if isinstance(dtype, pl.Datetime) else ticks * 86_400
    moment = EPOCH + timedelta(seconds=(held := min(max(seconds, -6e10), 2.5e11)))  # Python's years end at 1 and 9999.
    local = with_fixed_offset(moment if getattr(dtype, "time_zone", None) else moment.replace(tzinfo=None), zone)
    return (now - local).total_seconds() - (seconds - held)


def cannot_hold_rows(dtype: pl.DataType, window: Window, zone: ZoneInfo) -> bool:
    """Whether no row can fall in the window: local times cannot name the second of two equal hours."""
    naive = isinstance(dtype, pl.Datetime) and not dtype.time_zone
    return naive and local_time(window.start, zone) >= local_time(window.end, zone)


def cutter(dtype: pl.DataType, cuts: Sequence[datetime], zone: ZoneInfo) -> Callable[[pl.Series], pl.Series]:
    """Gives the number of cuts that each timestamp has reached."""
    edges = pl.Series([edge(cut, dtype, zone) for cut in cuts], dtype=pl.Int64)
    return lambda stamps: edges.search_sorted(stamps.to_physical().cast(pl.Int64), side="right")


def edge(moment: datetime, dtype: pl.DataType, zone: ZoneInfo) -> int:
    """Rounded up to what the column can hold, which keeps the meaning of both ends of a half-open window."""
    if not isinstance(dtype, pl.Datetime):
        return ((local_time(moment, zone) - TICK).date() - EPOCH.date()).days + 1
    instant = moment if dtype.time_zone else local_time(moment, zone).replace(tzinfo=UTC)
    ticks = -((EPOCH - instant) // TICK * 1_000 // _NANOSECONDS[dtype.time_unit])
    return min(max(ticks, -(2**63)), 2**63 - 1)
