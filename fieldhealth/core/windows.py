"""Durations, moments, and the half-open windows into which a period divides time."""

import re
from bisect import bisect_right
from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from fieldhealth.core import cron
from fieldhealth.core.errors import Code, ConfigError, closest_name
from fieldhealth.core.text import quoted

Moment = datetime | date | str

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)
# The periods, with the length of a usual window of each.
HOURS = {"5m": 1 / 12, "30m": 0.5, "1h": 1, "3h": 3, "6h": 6, "12h": 12, "1d": 24}
HOURS |= {"1w": 168, "2w": 336, "3w": 504, "4w": 672, "1mo": 730.5, "1y": 8_766}
FIRST_MONDAY = date(1970, 1, 5)  # Windows of several weeks are counted from this day.
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800, "mo": 2_678_400}
_CENTURY = 36_525 * 86_400


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        closest = closest_name(name, sorted(available_timezones()))
        hint = f'Did you mean "{closest}"?' if closest else "Use a name such as Europe/Berlin or UTC."
        raise ConfigError.of(Code.VALUE, f"unknown time zone {quoted(name)}", hint) from None
    return name


@lru_cache(maxsize=256)
def split_duration(text: str) -> tuple[int, str]:
    found = re.fullmatch(r"([0-9]{1,10}) ?(mo|[smhdw])", "0s" if text == "0" else text.strip().lower())
    if not found or int(found[1]) * _SECONDS[found[2]] > _CENTURY:
        hint = "Write a whole number and one of s, m, h, d, w or mo, such as 90m or 7d, up to 100 years."
        raise ConfigError.of(Code.VALUE, f"{quoted(text)} is no duration", hint)
    return int(found[1]), found[2]


def as_duration(value: str | timedelta) -> str:
    number, unit = split_duration(f"{value.total_seconds():.0f}s" if isinstance(value, timedelta) else str(value))
    return f"{number}{unit}"


ZoneName = Annotated[str, AfterValidator(_zone), BeforeValidator(lambda zone: getattr(zone, "key", zone))]
_DurationInput = Annotated[str, Field(pattern="^[0-9]+ ?(mo|[smhdw])$")] | Literal[0]
Duration = Annotated[str, BeforeValidator(as_duration, json_schema_input_type=_DurationInput)]


@dataclass(frozen=True)
class Window:
    """It includes `start` and excludes `end`."""

    start: datetime
    end: datetime

    @classmethod
    def from_dict(cls, edges: dict[str, str]) -> Self:
        return cls(datetime.fromisoformat(edges["start"]), datetime.fromisoformat(edges["end"]))

    def to_dict(self) -> dict[str, str]:
        return {"start": self.start.isoformat(), "end": self.end.isoformat()}


def with_fixed_offset(moment: datetime, zone: ZoneInfo) -> datetime:
    """Return the moment with the fixed offset that `zone` has then. A naive moment is taken to be in `zone`.

    Python compares and subtracts datetimes of one zone by their wall clock, which is wrong across a clock
    change. With a fixed offset it goes by the instant.
    """
    local = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC).astimezone(zone)
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta()), fold=0)


def point_of(moment: datetime) -> int:
    """A point is a time as a whole number of microseconds since 1970."""
    return (moment - EPOCH) // TICK


def utc_text(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds")


def moment_of(point: int, zone: ZoneInfo) -> datetime:
    return with_fixed_offset(EPOCH + point * TICK, zone)


def local_time(moment: datetime, zone: ZoneInfo) -> datetime:
    """Return the naive time that stands for a window's edge in a column of local times.

    It is read an instant early, so that a repeated local time counts as its first occurrence and a skipped
    one still falls in a window.
    """
    return (moment - TICK).astimezone(zone).replace(tzinfo=None, fold=0) + TICK


def parse_moment(value: Any, zone: ZoneInfo) -> datetime:
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value.strip())
        if 1000 <= moment.year < 9000:
            return with_fixed_offset(moment, zone)
    except (ValueError, AttributeError):
        pass
    hint = "Write 2026-03-01, 2026-03-01T06:00 or 2026-03-01T06:00+01:00."
    raise ConfigError.of(Code.VALUE, f"{quoted(value)} is no date or time", hint)


def seconds(duration: str) -> int:
    """A month counts as 31 days."""
    number, unit = split_duration(duration)
    return number * _SECONDS[unit]


def before(moment: datetime, duration: str, zone: ZoneInfo) -> datetime:
    return after(moment, duration, zone, -1)


def after(moment: datetime, duration: str, zone: ZoneInfo, times: int = 1) -> datetime:
    """Days, weeks and months go by the calendar; shorter units by the clock."""
    number, unit = split_duration(duration)
    if unit in ("s", "m", "h"):
        return with_fixed_offset(moment + timedelta(seconds=times * seconds(duration)), zone)
    return with_fixed_offset(_shift(with_fixed_offset(moment, zone).replace(tzinfo=None), times * number, unit), zone)


def window_of(moment: datetime, period: str, zone: ZoneInfo) -> Window:
    """Return the window that holds `moment`. A period is one of `HOURS`, or a parsed cron expression."""
    return _window_of(with_fixed_offset(moment, zone), period, zone)


@lru_cache(maxsize=16_384)  # The monitors of a project ask for the same few windows again and again.
def _window_of(moment: datetime, period: str, zone: ZoneInfo) -> Window:
    if period not in HOURS:
        return Window(*(with_fixed_offset(fire, zone) for fire in cron.around(moment, period, zone)))
    number, unit = split_duration("12mo" if period == "1y" else period)
    local = moment.astimezone(zone)
    if unit == "m":
        elapsed = timedelta(minutes=local.minute % number, seconds=local.second, microseconds=local.microsecond)
        start = with_fixed_offset(moment, zone) - elapsed
        return Window(with_fixed_offset(start, zone), with_fixed_offset(start + timedelta(minutes=number), zone))
    first = datetime.combine(local.date(), time())
    if unit == "h":
        first = first.replace(hour=local.hour // number * number)
    elif unit == "w":
        first -= timedelta((local.date() - FIRST_MONDAY).days % (7 * number))
    elif unit == "mo":
        first = first.replace(month=first.month - (first.month - 1) % number, day=1)
    # A clock change can move the moment out of the window that its local time suggests, so look at those around it.
    starts = [_shift(first, step * number, unit) for step in range(-2, 4)]
    edges = {with_fixed_offset(start, zone) for start in starts}
    if period == "1h":  # An hour that the clock goes through twice is two windows.
        edges |= {
            max(with_fixed_offset(start, zone), with_fixed_offset(start.replace(fold=1), zone)) for start in starts
        }
    ordered = sorted(edges)
    end = bisect_right(ordered, moment)
    return Window(ordered[end - 1], ordered[end])


def last_complete_window(moment: datetime, period: str, zone: ZoneInfo) -> Window:
    """Return the last window that had ended by `moment`."""
    return window_of(window_of(moment, period, zone).start - TICK, period, zone)


def windows_before(end: datetime, period: str, zone: ZoneInfo) -> Iterator[Window]:
    """Yield the whole windows that end at or before `end`, the newest first."""
    while end.year > 10:  # Python has no dates before the year 1.
        window = last_complete_window(end, period, zone)
        yield window
        end = window.start


def _shift(local: datetime, number: int, unit: str) -> datetime:
    if unit != "mo":
        return local + timedelta(seconds=number * _SECONDS[unit])
    year, month = divmod(local.year * 12 + local.month - 1 + number, 12)
    return local.replace(year=year, month=month + 1, day=min(local.day, monthrange(year, month + 1)[1]))
