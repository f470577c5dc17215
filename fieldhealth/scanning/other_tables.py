"""Select the rows of another table that belong to a monitor's window."""

import re
from collections.abc import Iterator

from fieldhealth.checks import Compare, Monitor
from fieldhealth.core.errors import Code, ConfigError, suggest
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import Window
from fieldhealth.engines import Selection
from fieldhealth.scanning.context import Context
from fieldhealth.scanning.job import Job


def job_named(name: str, context: Context) -> Job:
    for job in context.catalog:
        if job.table.lower() == name.lower():
            return job
    known = suggest(name, [job.table for job in context.catalog], "tables")
    hint = f"{known} Name a table of the project, or give it to fh.scan in tables."
    raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)}", hint, ("to",))


def windowed_alongside(
    monitor: Monitor, window: Window, table: str, context: Context
) -> Iterator[tuple[str, Selection]]:
    """In `raw EXCEPT orders`, all of raw beside one window of orders would be wrong, so raw gets that window too."""
    text = monitor.expressions.get("sql", "")
    if not re.search(r"(?i)\b(except|minus)\b", text):  # Other queries need not wait for SQLGlot.
        return
    from fieldhealth.sql import guard

    names = guard.subtracted_from(text, table.lower())
    for job in context.catalog:
        if job.table.lower() in names and job.defaults.timestamp:
            zone = (job.defaults if job.defaults.timezone else monitor).zone
            yield job.table.lower(), Selection((job.defaults.timestamp, window), None, zone)


def mirrored(monitor: Compare, own: Job, other: Job) -> Monitor:
    """Return the monitor that reads the other side of a comparison, with that table's names and settings."""
    timestamp = None
    if monitor.timestamp or own.dated or own.batch:  # Otherwise this side is whole, and so is the other.
        same_column = monitor.name_there(monitor.timestamp) if isinstance(monitor.timestamp, str) else monitor.timestamp
        timestamp = monitor.to_timestamp or other.defaults.timestamp or (None if other.dated else same_column)
    has_own_filter = monitor.where != own.defaults.where
    settings = {
        "timestamp": timestamp,
        "timezone": other.defaults.timezone or monitor.timezone,
        "where": monitor.to_where or (monitor.where if has_own_filter else other.defaults.where),
        "key": tuple(map(monitor.name_there, monitor.key)),
        "columns": monitor.columns and tuple(map(monitor.name_there, monitor.columns)),
        "renamed": {theirs: ours for ours, theirs in monitor.renamed.items()},
    }
    return monitor.model_copy(update=settings)
