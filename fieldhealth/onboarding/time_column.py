"""Find the column that dates a table's rows, and how often rows come."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby, islice

import numpy as np

from fieldhealth.checks import Volume
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.windows import HOURS, last_complete_window, windows_before
from fieldhealth.scanning import Context, Job, OpenSource, RunOptions
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, current_tasks, tasks_for
from fieldhealth.store.profiles import Record

WINDOWS_TRIED = {"daily": 56, "weekly": 26, "monthly": 18}
MIN_WINDOWS, MIN_ROWS = 7, 10
MIN_FILLED_SHARE = 0.65  # Weekends may be empty.
_LIKELY_NAMES = ("creat|insert|load|ingest|event|record", "time|^ts$|_ts$|date|day|_at$|_on$")
_UNLIKELY_NAMES = r"birth|dob|expir|(^|_)ends?($|_)|due|until|valid|delet|cancel|clos|last"


@dataclass(frozen=True)
class TimeColumn:
    name: str
    schedule: str
    gap_days: int  # The longest run of windows without rows.
    newest: datetime
    lag_days: int  # The days since the last window with rows, if the table is behind.
    stale: bool  # Its rows stopped long before now.


def find_time_column(job: Job, context: Context, columns: dict[str, Record]) -> TimeColumn | None:
    def preference(name: str) -> tuple[bool, ...]:
        return (*(bool(re.search(words, name.lower())) for words in _LIKELY_NAMES), "updat" not in name.lower())

    candidates = []
    for name, record in columns.items():
        is_time = "min" in record.numbers and not record.sketch  # Numbers have a minimum too, but also a sketch.
        if is_time and record.numbers["percent_null"] < 5 and not re.search(_UNLIKELY_NAMES, name.lower()):
            candidates.append(name)
    for schedule in WINDOWS_TRIED:
        for name in sorted(candidates, key=preference, reverse=True)[:3]:
            if found := _try_schedule(job, context, name, schedule):
                return found
    return None


def _try_schedule(job: Job, context: Context, name: str, schedule: str) -> TimeColumn | None:
    """A column and a schedule fit if most of the newest windows have enough rows."""
    period = NAMED[schedule]
    monitor = Volume(min=0, timestamp=name, schedule=schedule, timezone=context.zone)
    source = OpenSource(job.with_monitors([monitor]), context, RunOptions(at="latest"))
    [task] = current_tasks(source)
    [newest] = task.windows
    windows = list(islice(windows_before(newest.end, period, context.zone), WINDOWS_TRIED[schedule]))
    [measurement] = measure(Plan(tasks_for(source, monitor, windows[::-1], training=True)), source).measurements
    if not measurement.numbers:
        return None
    rows = np.trim_zeros(measurement.numbers.in_window, "f")
    if len(rows) < MIN_WINDOWS or np.median(rows) < MIN_ROWS or np.mean(rows > 0) < MIN_FILLED_SHARE:
        return None
    window_days = HOURS[period] / 24
    gap_days = round(window_days * max((len(list(run)) for empty, run in groupby(rows == 0) if empty), default=0))
    lag = context.now - newest.end
    is_behind = last_complete_window(context.now, period, context.zone) != newest and lag > timedelta(gap_days + 1)
    stale = lag > timedelta(gap_days + 3 * window_days)
    return TimeColumn(name, schedule, gap_days, newest.start, lag.days if is_behind else 0, stale)
