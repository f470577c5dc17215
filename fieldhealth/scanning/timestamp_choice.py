"""Choose the column that dates a table's rows, and find how often rows come."""

import re
from datetime import datetime, timedelta
from itertools import groupby, islice

import numpy as np
import polars as pl

from fieldhealth.checks import Monitor, Null, Volume
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import HOURS, Window, last_complete_window, window_of, windows_before
from fieldhealth.metrics import Failing, IsNull
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, current_tasks, tasks_for
from fieldhealth.scanning.source import OpenSource
from fieldhealth.sources import ReadRequest
from fieldhealth.sources.layout import layout_of, single_fields
from fieldhealth.thresholds import Values

WINDOWS_TRIED = {"daily": 56, "weekly": 26, "monthly": 18}
COLUMNS_TRIED = 3
MIN_WINDOWS, MIN_ROWS = 7, 10
MIN_FILLED_SHARE = 0.65  # Weekends may be empty.
MAX_NULL_SHARE = 0.05
LOOKUP_ROWS = 1_000  # A smaller table that does not get rows on most days is a lookup table, and is scanned whole.
STRAY_GAP = 4  # Fewer than MIN_ROWS rows after so many empty windows are strays.
MAX_STEPS_BACK = 10
_LIKELY_NAMES = ("creat|insert|load|ingest|event|record", "time|^ts$|_ts$|date|day|_at$|_on$")
_UNLIKELY_NAMES = r"birth|dob|expir|(^|_)ends?($|_)|due|until|valid|delet|cancel|clos|last"


@value_class
class TimeColumn:
    name: str
    schedule: str
    gap_days: int  # The longest run of windows without rows.
    newest: Window  # The last window with rows, apart from strays.
    newest_row: datetime
    lag_days: int  # The days since its last window, if the table is behind.
    stale: bool  # Its rows stopped long before now.


def choose_timestamp(job: Job, context: Context) -> TimeColumn | None:
    """Return the table's timestamp with the schedule that suits it, or None if no column dates its rows.

    The job's monitors play no part. A table that cannot be read raises a `ProblemError`.
    """
    with job.connected():
        rows, names = _filled_time_columns(job, context)
        for schedule in WINDOWS_TRIED if rows >= LOOKUP_ROWS else ["daily"]:
            for name in sorted(names, key=_preference, reverse=True)[:COLUMNS_TRIED]:
                if found := _try_schedule(job, context, name, schedule):
                    return found
    return None


def column_types(job: Job, context: Context) -> dict[str, pl.DataType]:
    """The types of the columns that can be tested, among them fields of structs and JSON objects, as in address.zip."""
    table = job.read(ReadRequest(None, types_only=True), context.now)
    paths = [path for fields in layout_of(table).nested.values() for path in single_fields(fields.items())]
    if paths:
        table = job.read(ReadRequest(None, types_only=True, named=paths), context.now)
    types = {}
    for name in table.names:
        try:
            dtype = table.column(name).dtype
        except ProblemError:  # A monitor that names such a column reports why.
            continue
        types[name] = pl.Object() if table.position(name) in table.nested else dtype
    return types


def _preference(name: str) -> tuple[bool, ...]:
    return (*(bool(re.search(words, name.lower())) for words in _LIKELY_NAMES), "updat" not in name.lower())


def _filled_time_columns(job: Job, context: Context) -> tuple[int, list[str]]:
    """Return the number of rows, and the columns of dates or times that nearly all of them have."""
    monitors = [
        Null(name)
        for name, dtype in column_types(job, context).items()
        if isinstance(dtype, pl.Date | pl.Datetime) and not re.search(_UNLIKELY_NAMES, name.lower())
    ]
    source = OpenSource(job.with_monitors(monitors), context, RunOptions())
    tasks, rows, names = current_tasks(source), 0, []
    for monitor, task, measurement in zip(monitors, tasks, measure(Plan(tasks), source).measurements, strict=True):
        if (numbers := measurement.numbers) and numbers.rows:
            rows = numbers.rows
            is_filled = numbers.values[Failing(IsNull(monitor.column))][0] < MAX_NULL_SHARE * rows
            # The types came from the first rows of a text file, and a later value may be no date.
            if is_filled and source.table_for(task).fits(monitor.column, "time"):
                names.append(monitor.column)
    return rows, names


def _try_schedule(job: Job, context: Context, name: str, schedule: str) -> TimeColumn | None:
    """A column and a schedule fit if most of the newest windows have enough rows."""
    period = NAMED[schedule]
    monitor = Volume(min=0, timestamp=name, schedule=schedule, timezone=context.zone)
    source = OpenSource(job.with_monitors([monitor]), context, RunOptions())
    due = last_complete_window(context.now, period, context.zone)
    if not (found := _newest_windows(source, monitor, due.end, WINDOWS_TRIED[schedule])):
        return None
    newest_row, rows = found[0], np.trim_zeros(found[1], "f")
    newest = window_of(newest_row, period, context.zone)
    if len(rows) < MIN_WINDOWS or np.median(rows) < MIN_ROWS or np.mean(rows > 0) < MIN_FILLED_SHARE:
        return None
    window_days = HOURS[period] / 24
    gap_days = round(window_days * max((len(list(run)) for empty, run in groupby(rows == 0) if empty), default=0))
    lag = context.now - newest.end
    is_behind = due != newest and lag > timedelta(gap_days + 1)
    stale = lag > timedelta(gap_days + 3 * window_days)
    return TimeColumn(name, schedule, gap_days, newest, newest_row, lag.days if is_behind else 0, stale)


def _newest_windows(
    source: OpenSource, monitor: Monitor, limit: datetime, count: int
) -> tuple[datetime, Values] | None:
    """Return the time of the last row and the windows' row counts up to it, leaving out stray late rows."""
    period = str(monitor.period)
    for _ in range(MAX_STEPS_BACK):
        if not (newest_row := source.newest_row(monitor, limit)):
            return None
        end = window_of(newest_row, period, monitor.zone).end
        windows = list(islice(windows_before(end, period, monitor.zone), count))[::-1]
        [measurement] = measure(Plan(tasks_for(source, monitor, windows, training=True)), source).measurements
        if not measurement.numbers:
            return None
        rows = measurement.numbers.in_window
        is_in_tail = np.cumsum(rows[::-1])[::-1] < MIN_ROWS
        first = int(is_in_tail.argmax()) if is_in_tail.any() else len(rows)
        if np.count_nonzero(rows[first:] == 0) < STRAY_GAP:
            return newest_row, rows
        limit = windows[first + int((rows[first:] == 0).argmax())].start
    return None
