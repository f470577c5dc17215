"""Profiles on request: of any table, of the drift between two tables, or of a project's table."""

from dataclasses import replace
from typing import Any

from fieldhealth.checks import Drift, Profile
from fieldhealth.core.errors import SourceError
from fieldhealth.core.profile_columns import TABLE
from fieldhealth.profiling.drift import between
from fieldhealth.profiling.history import ProfileHistory
from fieldhealth.profiling.profiler import Profiler
from fieldhealth.profiling.refresh import selection
from fieldhealth.profiling.summary import Summary
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job, as_data
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, current_tasks
from fieldhealth.scanning.run import new_store_notes, table_notes, with_profile_metrics
from fieldhealth.scanning.source import OpenSource
from fieldhealth.sources import Source
from fieldhealth.store.profiles import Record, RecordKey


def profile(data: Any, *, table: str = "data", **settings: Any) -> Summary:
    """The statistics of each column of a frame, a file or a database's `table`. Nothing is stored.

    The settings are those of `Profile`, such as `columns`, `exclude`, `slices`, `where` and `metrics`.
    """
    return snapshot(Job(table, [Profile(**settings)], as_data(data)), Context(), RunOptions())


def drift(base: Any, current: Any, *, table: str = "data", **settings: Any) -> Summary:
    """How far each column of `current` has moved from `base`. The settings are those of `profile`."""
    given = Profile(**settings)
    before, now = (snapshot(Job(table, [given], as_data(data)), Context(), RunOptions()) for data in (base, current))
    [drifts] = between([(now.records, before.records)], given.metrics)
    return Summary(now.title, now.records, now.about, [*before.notes, *now.notes], before.records, drifts)


def snapshot(job: Job, context: Context, options: RunOptions) -> Summary:
    """Profile all the rows of a job whose one monitor is a profile."""
    [given], source = job.monitors, OpenSource(job, context, options)
    assert isinstance(given, Profile)
    [task] = current_tasks(source)
    profiler = Profiler(given, source.table(task.slot.day), selection(given, None), source.others(task.slot.day))
    [records], _ = profiler.records(source.report_progress)
    records = records or {RecordKey(None, None, None, TABLE): Record(None, {"count": 0, "non_null_columns": []})}
    title = job.data.path if job.table == "data" and isinstance(job.data, Source) else job.table
    return Summary(title or job.table, records, given.about, [*source.notes, *profiler.notes])


def refreshed_summary(job: Job, context: Context, options: RunOptions) -> Summary:
    """Refresh the profile of a project's table, and return its newest window: a whole one, if there is any."""
    given = next((monitor for monitor in job.monitors if isinstance(monitor, Profile)), None)
    if not given:
        return snapshot(job.with_monitors([Profile(timezone=context.zone)]), context, replace(options, at="latest"))
    if not given.has_windows and any(isinstance(monitor, Drift) for monitor in job.monitors):
        # If it were stored, the next run would compare with a snapshot that no test has judged.
        found = snapshot(job.with_monitors([given]), context, options)
        return replace(found, notes=[*found.notes, "this snapshot is not stored; run stores one, and tests its drift"])
    source = OpenSource(job.with_monitors([given]), context, options)
    measured = measure(Plan(current_tasks(source)), source)
    assert context.store
    with context.store.write() as tx:
        [measurement] = with_profile_metrics(measured, tx.table(job.table)).measurements
    if measurement.problem:
        raise SourceError(measurement.problem)
    newest = ProfileHistory(context.store, job.table, given).newest(context.as_at(options) or context.now)
    notes = [*table_notes(source, source.notes), *new_store_notes(tx, measured, context.store)]
    return replace(newest or Summary(job.table, {}, given.about), notes=[context.redact(it, False) for it in notes])
