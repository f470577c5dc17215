"""Which earlier rows the keys of a window are compared with: by `unique` as its `within` says, and by `watch`."""

from datetime import UTC, datetime
from itertools import takewhile

from fieldhealth.checks import Monitor, Unique, Watch
from fieldhealth.checks.watch import EARLIER_WINDOWS
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import counted
from fieldhealth.core.windows import before, split_duration, window_of
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.timing import Slot, file_dates

EVER = datetime(1000, 1, 1, tzinfo=UTC)  # No window starts before this.
_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week", "mo": "month"}


def earlier_start(job: Job, monitor: Monitor, slot: Slot) -> datetime | None:
    """Return where the earlier rows that the slot is compared with start, or None if it is compared with none."""
    if isinstance(monitor, Watch) and slot.window and _reads_a_window(job, monitor, slot) and not job.batch:
        return slot.window.start - EARLIER_WINDOWS * (slot.window.end - slot.window.start)
    if not isinstance(monitor, Unique) or monitor.within == "window":
        return None
    setting = f"within: {monitor.within}"
    if job.batch:
        hint = "Load the rows and scan the table, or test the batch with a monitor that has no within."
        raise ConfigError.of(Code.CONFLICT, f"{setting} cannot compare a batch with earlier rows", hint, ("within",))
    if _reads_a_window(job, monitor, slot):
        return EVER if monitor.within == "table" else before(slot.day, str(monitor.within), monitor.zone)
    if monitor.within == "table":  # The monitor reads all records anyway.
        return None
    hint = "Give the monitor a timestamp and a schedule or lookback, or take within out to compare all records."
    raise ConfigError.of(Code.CONFLICT, f"{setting} needs a window to count back from", hint, ("within",))


def earlier_days(job: Job, monitor: Monitor, slot: Slot) -> list[datetime]:
    """Return the days besides `slot.day` whose files the monitor reads, if the source has {date} in its path.

    Only days that have files are listed, and of the days that give the same path only one.
    """
    start = earlier_start(job, monitor, slot)
    if start is None or not job.dated:
        return []
    source, hourly = job.data, "%H" in job.data.path
    if start == EVER:
        start = datetime(source.first_year(slot.day.year, job.folder), 1, 1, tzinfo=monitor.zone)
    first = window_of(start, monitor.period or ("1h" if hourly else "1d"), monitor.zone).start
    by_path = {
        source.on(day).path: day for day in takewhile(lambda day: day >= first, file_dates(monitor, slot.day, hourly))
    }
    by_path.pop(source.on(slot.day).path, None)
    return [day for day in by_path.values() if source.on(day).location(job.folder).exists()]


def rows_compared(job: Job, monitor: Monitor, slot: Slot) -> str:
    """Say which rows were searched for duplicates. Nothing needs saying of a scan of all records."""
    if not isinstance(monitor, Unique):
        return ""
    if job.batch:
        return "within this batch"
    if not _reads_a_window(job, monitor, slot):
        return ""
    own = "this window" if slot.window else "this file"
    if monitor.within == "window":
        return f"within {own}"
    if monitor.within == "table":
        return f"within the table up to {own}'s end"
    number, unit = split_duration(str(monitor.within))
    return f"within {own} and the {_UNITS[unit] if number == 1 else counted(number, _UNITS[unit])} before"


def _reads_a_window(job: Job, monitor: Monitor, slot: Slot) -> bool:
    return job.dated or bool(monitor.timestamp and slot.window)
