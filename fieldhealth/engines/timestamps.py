"""Compare a column of dates or timestamps with the edges of windows. A tick is the unit that the column counts in."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.core.windows import EPOCH, TICK, Window, local_time, with_fixed_offset

NANOSECONDS = {"ns": 1, "us": 1_000, "ms": 1_000_000}


def inside(stamp: pl.Expr, dtype: pl.DataType, window: Window, zone: ZoneInfo) -> pl.Expr:
    """The column is compared as it is, with constants of its own type, so that row groups can be skipped."""
    if not isinstance(dtype, pl.Date | pl.Datetime):
        return stamp.is_not_null()
    start, end = (pl.lit(edge(moment, dtype, zone), pl.Int64).cast(dtype) for moment in (window.start, window.end))
    return (stamp >= start) & (stamp < end)


def until(stamp: pl.Expr, dtype: pl.DataType, moment: datetime, zone: ZoneInfo) -> pl.Expr:
    """Return the timestamps as ticks, with null for those after `moment`."""
    ticks = stamp.to_physical().cast(pl.Int64)
    return pl.when(ticks < edge(moment + TICK, dtype, zone)).then(ticks)


def seconds_per_tick(dtype: pl.DataType) -> float:
    return NANOSECONDS[dtype.time_unit] / 1e9 if isinstance(dtype, pl.Datetime) else 86_400.0


def age(ticks: int, dtype: pl.DataType, now: datetime, zone: ZoneInfo) -> float:
    """Return the seconds from a timestamp until `now`. A date counts from its midnight."""
    seconds = ticks * NANOSECONDS[dtype.time_unit] / 1e9 if isinstance(dtype, pl.Datetime) else ticks * 86_400
    clamped = min(max(seconds, -6e10), 2.5e11)  # Python's years end at 1 and 9999.
    moment = EPOCH + timedelta(seconds=clamped)
    local = with_fixed_offset(moment if getattr(dtype, "time_zone", None) else moment.replace(tzinfo=None), zone)
    return (now - local).total_seconds() - (seconds - clamped)


def cannot_hold_rows(dtype: pl.DataType, window: Window, zone: ZoneInfo) -> bool:
    """Whether no row can fall in the window: local times cannot name the second of two equal hours."""
    naive = isinstance(dtype, pl.Datetime) and not dtype.time_zone
    return naive and local_time(window.start, zone) >= local_time(window.end, zone)


def as_moment(stamp: date, zone: ZoneInfo) -> datetime:
    """Convert a value of a timestamp column. A date stands for its midnight."""
    return with_fixed_offset(stamp if isinstance(stamp, datetime) else datetime.combine(stamp, time()), zone)


def edge(moment: datetime, dtype: pl.DataType, zone: ZoneInfo) -> int:
    """Convert a moment to the column's ticks. Rounding up is right for both ends of a half-open window."""
    if not isinstance(dtype, pl.Datetime):
        return ((local_time(moment, zone) - TICK).date() - EPOCH.date()).days + 1
    instant = moment if dtype.time_zone else local_time(moment, zone).replace(tzinfo=UTC)
    ticks = -((EPOCH - instant) // TICK * 1_000 // NANOSECONDS[dtype.time_unit])
    return min(max(ticks, -(2**63)), 2**63 - 1)
