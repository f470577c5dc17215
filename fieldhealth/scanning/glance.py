"""A profile of any table, or the drift between two, with no project and no store."""

from dataclasses import replace
from typing import Any

from fieldhealth.checks import Drift, Profile
from fieldhealth.errors import SourceError
from fieldhealth.profile_columns import TABLE
from fieldhealth.profiling.drift import between
from fieldhealth.profiling.history import ProfileHistory
from fieldhealth.profiling.measuring import Measuring
from fieldhealth.profiling.refresh import selection
from fieldhealth.profiling.summary import Summary
from fieldhealth.scanning.job import Job, Request, as_data
from fieldhealth.scanning.plan import Plan
from fieldhealth.sources import Source
from fieldhealth.store.profiles import Place, Record


def profile(data: Any, *, table: str = "data", **settings: Any) -> Summary:
    """The statistics of each column of a frame, a file or a database's `table`. Nothing is stored.

    The settings are those of `Profile`, such as `columns`, `exclude`, `slices`, `where` and `metrics`.
    """
    return snapshot(Job(table, [Profile(**settings)], as_data(data)), Request())


def drift(base: Any, current: Any, *, table: str = "data", **settings: Any) -> Summary:
    """How far each column of `current` has moved from `base`. The settings are those of `profile`."""
    given = Profile(**settings)
    before, now = (snapshot(Job(table, [given], as_data(data)), Request()) for data in (base, current))
    [drifts] = between([(now.records, before.records)], given.metrics)
    return Summary(now.title, now.records, now.about, [*before.notes, *now.notes], before.records, drifts)


def snapshot(job: Job, request: Request) -> Summary:
    """Of all the rows of a job whose one monitor is a profile."""
    [given], plan = job.monitors, Plan(job, request)
    assert isinstance(given, Profile)
    day = plan.tasks[0].slot.day
    measuring = Measuring(given, plan.table(day), selection(given, None), plan.others(day))
    [records], _ = measuring.records(plan.advance)
    records = records or {Place(None, None, None, TABLE): Record(None, {"count": 0, "non_null_columns": []})}
    named = job.table == "data" and isinstance(job.data, Source) and job.data.path
    return Summary(named or job.table, records, given.about, [*plan.notes, *measuring.notes])


def summarised(job: Job, request: Request) -> Summary:
    """Refresh a project's table's profile, and give its newest window: a whole one, if there is any."""
    given = next((it for it in job.monitors if isinstance(it, Profile)), None)
    if not given:
        return snapshot(replace(job, monitors=[Profile(timezone=request.zone)]), replace(request, at="latest"))
    if not given.dates and any(isinstance(it, Drift) for it in job.monitors):
        # Stored, it would be what the next run compares with, and no test would have judged it.
        found = snapshot(job.with_monitors([given]), request)
        return replace(found, notes=[*found.notes, "this snapshot is not stored; run stores one, and tests its drift"])
    plan = Plan(replace(job, monitors=[given]), request).bind()
    plan.execute()
    if problem := plan.tasks[0].problem:
        raise SourceError(problem)
    assert request.store
    newest = ProfileHistory(request.store, job.table, given).newest(request.as_at or request.now)
    return replace(
        newest or Summary(job.table, {}, given.about), notes=[request.redact(it, False) for it in plan.told()]
    )
