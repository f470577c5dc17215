"""Which window a run is about, and the time that its results are stored under."""

from collections.abc import Iterator
from dataclasses import astuple
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice
from zoneinfo import ZoneInfo

from fieldhealth.checks import Monitor
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import (
    TICK,
    Moment,
    Window,
    before,
    last_complete_window,
    moment_of,
    parse_moment,
    point_of,
    split_duration,
    window_of,
    windows_before,
    with_fixed_offset,
)

MAX_STEPS_BACK = 200_000

WindowSetting = tuple[Moment, Moment] | Window


@value_class
class Slot:
    """The time of one scan, and its window if it has one."""

    at: datetime
    window: Window | None

    @classmethod
    def of(cls, window: Window) -> "Slot":
        return cls(window.end, window)

    @property
    def day(self) -> datetime:
        """What fills {date} in a path."""
        return self.window.start if self.window else self.at


def given_slot(monitor: Monitor, window: WindowSetting, at: Moment | None) -> Slot:
    given = astuple(window) if isinstance(window, Window) else window
    edges = [parse_moment(edge, monitor.zone) for edge in given] if isinstance(given, tuple | list) else []
    if len(edges) != 2 or edges[0] >= edges[1] or at is not None:
        hint = "Give window=(start, end) with the start first, and no at."
        raise ConfigError.of(Code.CONFLICT, "the window is not a span of time, or at is given too", hint)
    return Slot.of(Window(*edges))


def slot_at(monitor: Monitor, at: datetime) -> Slot:
    """The last whole window of a monitor with a calendar schedule, and otherwise the lookback up to `at`."""
    zone = monitor.zone
    if monitor.period:
        return Slot.of(last_complete_window(before(at, str(monitor.delay or "0"), zone), monitor.period, zone))
    return Slot(at, Window(before(at, monitor.span, zone), at) if monitor.span else None)


def slot_with_row(monitor: Monitor, newest_row: datetime, at: datetime) -> Slot:
    """The slot that `--at latest` picks."""
    if monitor.period:
        return Slot.of(window_of(newest_row, monitor.period, monitor.zone))
    if monitor.span:
        return slot_at(monitor, min(at, _just_after(newest_row, monitor)))
    return Slot(with_fixed_offset(newest_row, monitor.zone), None)


def file_dates(monitor: Monitor, limit: datetime, hourly: bool) -> Iterator[datetime]:
    """Yield the times before `limit` that could fill {date} in a path, the newest first."""
    period = monitor.period or ("1h" if hourly else "1d")
    windows = windows_before(window_of(limit - TICK, period, monitor.zone).end, period, monitor.zone)
    return (window.start for window in islice(windows, MAX_STEPS_BACK))


def start_before(monitor: Monitor, point: int) -> int | None:
    """The start of the monitor's window that ends at this point."""
    return _start_before(monitor.period, monitor.span, monitor.zone, point)


@lru_cache(maxsize=4_096)
def _start_before(period: str | None, span: str | None, zone: ZoneInfo, point: int) -> int | None:
    end = moment_of(point, zone)
    return None if end.year < 1900 else point_of(_ending(period, span, zone, end).start)


def slot_before(monitor: Monitor, later: Slot) -> Slot | None:
    if not (later.window and (monitor.period or monitor.span)):
        return None
    return Slot(later.window.start, _ending(monitor.period, monitor.span, monitor.zone, later.window.start))


def _ending(period: str | None, span: str | None, zone: ZoneInfo, end: datetime) -> Window:
    return window_of(end - TICK, period, zone) if period else Window(before(end, str(span), zone), end)


def _just_after(moment: datetime, monitor: Monitor) -> datetime:
    """The end of the day, hour or second that holds `moment`, as suits the unit of the lookback."""
    _, unit = split_duration(str(monitor.span))
    if unit in ("s", "m"):
        return with_fixed_offset(moment.replace(microsecond=0) + timedelta(seconds=1), monitor.zone)
    return window_of(moment, "1h" if unit == "h" else "1d", monitor.zone).end
