"""Run the monitors of some tables, and keep what they found."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fieldhealth.checks import Level, Monitor, Options, Profile, linked, rank
from fieldhealth.errors import Code, ConfigError
from fieldhealth.report import Report
from fieldhealth.results import Reading
from fieldhealth.scanning import samples, training
from fieldhealth.scanning.job import NOTHING_ENABLED, Job, Request, WindowSetting, as_data, clashes
from fieldhealth.scanning.judge import judge
from fieldhealth.scanning.plan import Plan
from fieldhealth.scanning.record import record
from fieldhealth.scanning.task import Task
from fieldhealth.store import Filing, Ledger, Memory, Store, transaction
from fieldhealth.text import count
from fieldhealth.windows import Moment


def scan(
    data: Any,
    monitors: Monitor | Iterable[Monitor],
    *,
    table: str | None = None,
    store: str | os.PathLike[str] | None = None,
    at: Moment | None = None,
    window: WindowSetting | None = None,
    fail_on: Level = "info",
    tables: Mapping[str, Any] | None = None,
) -> Report:
    """Test a Polars, pandas or Arrow table, or the files at a path. Bad data is a result, not an exception.

    Nothing is kept unless `store` names a file. The scan is then one of `table`, known by `at`, as under
    `schedule: external`: a retry with the same `at` replaces its results. `window` takes the place of the one
    that `at` would select. `tables` are the frames or paths that `reference` and SQL may name besides.
    """
    given = as_monitors(monitors)
    if store is not None and not table:
        raise ConfigError.of(Code.MISSING_KEY, "a store keeps results by table", 'Name it, as in table="orders".')
    if store is not None:
        given = [monitor.under(Options(schedule="external")) for monitor in given]
    given = linked(given)
    if problems := [*clashes(given), *(problem for monitor in given for problem in monitor.idle([monitor]))]:
        raise ConfigError(*problems)
    job = Job(table or "data", [monitor for monitor in given if monitor.enabled], as_data(data), whole=False)
    return run(
        [job], Request(at, window, fail_on=fail_on, others=as_others(tables)), None if store is None else Store(store)
    )


def as_others(tables: Mapping[str, Any] | None) -> list[Job]:
    return [Job(name, (), as_data(data)) for name, data in (tables or {}).items()]


def as_monitors(monitors: Monitor | Iterable[Monitor]) -> list[Monitor]:
    given = [monitors] if isinstance(monitors, Monitor) else list(monitors)
    if odd := [item for item in given if not isinstance(item, Monitor)]:
        hint = 'Give a list such as [fh.Null("email"), fh.Unique("id")].'
        raise ConfigError.of(Code.VALUE, f"an object of type {type(odd[0]).__name__} is no monitor", hint)
    return given


def run(jobs: Sequence[Job], request: Request, store: Store | None) -> Report:
    rank(request.fail_on)
    if not any(job.monitors for job in jobs):
        raise ConfigError(NOTHING_ENABLED)
    readings: list[Reading] = []
    notes: list[str] = []
    for job in jobs:
        readings += _scan_table(job, request, store, notes)
    if request.dry_run:
        notes.append("a dry run: nothing was stored")
    return Report(shown(readings), [request.redact(note, False) for note in notes], request.fail_on)


def shown(readings: Sequence[Reading]) -> list[Reading]:
    """A profile judges nothing, so beside other monitors it is told of only if it could not run."""
    others = [it for it in readings if not isinstance(it.monitor, Profile) or it.problem or it.fails.any()]
    return others or list(readings)


def _scan_table(job: Job, request: Request, store: Store | None, notes: list[str]) -> list[Reading]:
    request.progress(job.table, 0)
    with job.held():
        plan = Plan(job, replace(request, store=store.path if store else None)).bind()
        lessons = training.plan_lessons(plan, plan.tasks, store) if store else []
        plan.execute()
    notes += plan.told()
    if store:
        return settle(plan, plan.tasks, lessons, store, notes)
    filed = [(task, plan.filing(task)) for task in plan.tasks]
    return [reading for found in judge(job.table, filed, None) for reading in found]


def settle(
    plan: Plan,
    tasks: Sequence[Task],
    lessons: Sequence[training.Lesson],
    store: Store,
    notes: list[str],
    still: Callable[[Ledger, Task, Filing], bool] = lambda ledger, task, filing: True,
) -> list[Reading]:
    """Judge and record one scan, of the tasks that are `still` wanted once the store is locked.

    Judging is in the transaction too, so that two runs at once each see a whole history.
    """
    job, request, said = plan.job, plan.request, []
    with transaction(store.path, write=not request.dry_run) as (connection, new):
        memory = Memory(Ledger(connection, job.table, datetime.now(UTC)))
        filed = [(task, filing) for task in tasks if still(memory.ledger, task, filing := plan.filing(task))]
        if not filed:
            return []
        for lesson in lessons:
            training.absorb(memory, lesson, request.now)
            if lesson.problem and not any(task.problem for task in tasks if task.title == lesson.task.title):
                said.append(f"{lesson.task.title} was not fully trained: {lesson.problem}")
        if trained := {point for added in memory.added.values() for point, entry in added.items() if entry.samples}:
            said.append(f"learned from {count(len(trained), 'earlier window')}")
        outcomes = [(*pair, found) for pair, found in zip(filed, judge(job.table, filed, memory), strict=True)]
        if not request.dry_run:
            said += record(memory, job, request, outcomes, store.path, plan.lap(), plan.delta)
        wanting = [] if request.dry_run else samples.wanting(connection, outcomes)
    said += samples.keep(job, request, store, wanting)
    notes += [*(f"{job.table}: {note}" for note in said), *[f"made a new store at {store.path}"] * new]
    return [reading for _, _, found in outcomes for reading in found]
