"""Which column dates a table's rows, and how often they come."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np

from fieldhealth.checks import Volume
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.windows import HOURS, last_whole
from fieldhealth.scanning import Context, Job, OpenSource, RunOptions
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, current_tasks, tasks_for
from fieldhealth.store.profiles import Record

WINDOWS = {"daily": 56, "weekly": 26, "monthly": 18}  # The last so many tell whether a period suits.
LEAST_WINDOWS, LEAST_ROWS = 7, 10
_LIKELY = ("creat|insert|load|ingest|event|record", "time|^ts$|_ts$|date|day|_at$|_on$")
_UNLIKELY = r"birth|dob|expir|(^|_)ends?($|_)|due|until|valid|delet|cancel|clos|last"


@dataclass(frozen=True)
class Rhythm:
    timestamp: str
    schedule: str
    gap_days: int  # The longest that it has gone without rows, in whole windows.
    newest: datetime
    lag_days: int  # If the last whole window has no rows: the days since the last that has.
    stale: bool  # Its rows stopped long before now.


def find_rhythm(job: Job, context: Context, columns: dict[str, Record]) -> Rhythm | None:
    def merit(name: str) -> tuple[bool, ...]:
        return (*(bool(re.search(words, name.lower())) for words in _LIKELY), "updat" not in name.lower())

    times = [name for name, it in columns.items() if "min" in it.numbers and not it.sketch]
    times = [it for it in times if columns[it].numbers["percent_null"] < 5 and not re.search(_UNLIKELY, it.lower())]
    candidates = ((name, schedule) for schedule in WINDOWS for name in sorted(times, key=merit, reverse=True)[:3])
    return next(filter(None, (_tried(job, context, *candidate) for candidate in candidates)), None)


def _tried(job: Job, context: Context, timestamp: str, schedule: str) -> Rhythm | None:
    """A weekend may be empty."""
    monitor = Volume(min=0, timestamp=timestamp, schedule=schedule, timezone=context.zone)
    source, period = OpenSource(job.with_monitors([monitor]), context, RunOptions(at="latest")), NAMED[schedule]
    [newest] = current_tasks(source)
    windows = newest.windows
    while len(windows) < WINDOWS[schedule]:
        windows.insert(0, last_whole(windows[0].start, period, context.zone))
    [measurement] = measure(Plan(tasks_for(source, monitor, windows, training=True)), source).measurements
    if not measurement.numbers:
        return None
    rows = np.trim_zeros(measurement.numbers.in_window, "f")
    if len(rows) < LEAST_WINDOWS or np.median(rows) < LEAST_ROWS or np.mean(rows > 0) < 0.65:
        return None
    days = HOURS[period] / 24
    gap = round(days * max((len(list(run)) for empty, run in groupby(rows == 0) if empty), default=0))
    lag = context.now - windows[-1].end
    late = last_whole(context.now, period, context.zone) != windows[-1] and lag > timedelta(gap + 1)
    return Rhythm(timestamp, schedule, gap, windows[-1].start, lag.days * late, lag > timedelta(gap + 3 * days))
