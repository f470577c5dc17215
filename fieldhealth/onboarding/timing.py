"""Suggest a table's timestamp, schedule and delay, so that a run today judges a window that has its rows."""

import math
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from fieldhealth.checks import Monitor, Options, Volume, Watch
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.text import counted
from fieldhealth.core.windows import HOURS, Window, last_complete_window
from fieldhealth.results.display import when_text
from fieldhealth.results.report import Report
from fieldhealth.scanning import Context, Job, RunOptions, TimeColumn, choose_timestamp, run
from fieldhealth.store import NO_STORE

# The age that a daily table's newest row may have, by how long before midnight the last row of a day came.
DAILY_FRESHNESS = {timedelta(hours=2): "26h", timedelta(hours=6): "36h", timedelta.max: "2d"}


@dataclass
class Timing:
    settings: dict[str, Any]
    freshness: dict[str, Any] = field(default_factory=dict)  # The bound of the timestamp's age.
    ended: Window | None = None  # The last window of a table whose rows stopped long ago.
    notes: list[str] = field(default_factory=list)

    @property
    def timestamp(self) -> str | None:
        return self.settings.get("timestamp")


def suggest_timing(job: Job, context: Context) -> Timing:
    if not (time := choose_timestamp(job, context)):
        return Timing({"schedule": "daily"})
    timing = Timing({"timestamp": time.name, "schedule": time.schedule})
    last, delay_days = time.newest, 0
    if time.stale or time.lag_days:
        if rows := _unfinished_rows(job, context, time):
            day = when_text({"window": last.to_dict()})
            timing.notes.append(f"{day} has only {counted(rows, 'row')}, so it is taken to be unfinished")
            last = last_complete_window(last.start, NAMED[time.schedule], context.zone)
        # If the rows stopped so lately that watch still expects some, they are taken to come that late.
        if time.stale and _try_out(job, context, Watch(allow_empty=True, **timing.settings), context.now).ok:
            timing.ended = last
        else:
            delay_days = (context.now - last.end).days
    if timing.ended or time.gap_days:
        timing.settings["allow_empty"] = True
    if delay_days:
        timing.settings["delay"] = f"{delay_days}d"
        age = counted(delay_days, "day")
        timing.notes.append(f"its rows end {age} ago, so it has delay: {delay_days}d. Remove that if they are overdue")
    timing.freshness = {"auto": True} if timing.ended else {"max": _greatest_age(time, delay_days)}
    return timing


def _unfinished_rows(job: Job, context: Context, time: TimeColumn) -> int | None:
    """The rows of the last window, if they are too few and stop early, as when a table is exported at noon."""
    volume = Volume(auto=True, timestamp=time.name, schedule=time.schedule)
    [count] = _try_out(job, context, volume, time.newest.end)
    is_short = count.status == "failed" and (count.rows or 0) < (count.lower or 0)
    return count.rows if is_short and time.newest.end - time.newest_row > min(DAILY_FRESHNESS) else None


def _try_out(job: Job, context: Context, monitor: Monitor, at: datetime) -> Report:
    """What the monitor's first run would find. Nothing is stored."""
    monitors = [monitor.with_defaults(Options(timezone=context.zone))]
    return run([job.with_monitors(monitors)], replace(context, store=NO_STORE), RunOptions(at, dry_run=True))


def _greatest_age(time: TimeColumn, delay_days: int) -> str:
    """It allows for a table that is loaded once in each window, and tested just before the next load."""
    if time.schedule == "daily" and not (time.gap_days or delay_days):
        return next(age for most, age in DAILY_FRESHNESS.items() if time.newest.end - time.newest_row <= most)
    return f"{time.gap_days + delay_days + math.ceil(2 * HOURS[NAMED[time.schedule]] / 24)}d"
