"""Show which past windows would have fired, and train on request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import dropwhile
from typing import Any

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.errors import ConfigError
from fieldhealth.groups import Groups
from fieldhealth.metrics import Failing
from fieldhealth.results import NO_DATA, Reading, Result
from fieldhealth.scanning import learning, training
from fieldhealth.scanning.job import Job, Request
from fieldhealth.scanning.judge import judge
from fieldhealth.scanning.plan import Plan
from fieldhealth.scanning.timing import slot_before
from fieldhealth.store import Ledger, Memory, Store, transaction
from fieldhealth.thresholds import Auto, Band, Moving, replay
from fieldhealth.windows import Window, moment_of

WINDOWS_TRIED = 60  # By a fixed bound.

Row = dict[str, Any]
Recalled = tuple[Groups, learning.Past]


def backtest(job: Job, request: Request, store: Store) -> list[Result]:
    """What a job's one monitor would have found in its last windows, or else now. Nothing is stored.

    A result with no data is listed only where it would fail a run.
    """
    plan = Plan(job, replace(request, store=store.path))
    [task] = plan.tasks
    if task.monitor.learns and training.can_learn(plan, task):
        lessons, pasts = _learned(plan, store)
        task.problem = task.problem or next((lesson.problem for lesson in lessons.values()), None)
        readings = [
            it for (_, measure), found in pasts.items() for it in _replayed(job.table, task.monitor, measure, *found)
        ]
    else:
        slots = [task.slot]
        while (
            len(slots) < WINDOWS_TRIED
            and plan.filing(task).windowed
            and (earlier := slot_before(task.monitor, slots[0]))
        ):
            slots.insert(0, earlier)
        spans = (
            plan.spread([task.monitor], [it.window for it in slots if it.window])[0] if slots[1:] else plan.bind().tasks
        )
        plan.execute()
        parts = [part for span in spans for part in (span.parts() if slots[1:] else [span])]
        task.problem = next((part.problem for part in parts if part.problem), task.problem)
        parts = list(dropwhile(lambda part: part.why_empty, parts)) or parts[-1:]
        readings = [
            it for found in judge(job.table, [(part, plan.filing(part)) for part in parts], None) for it in found
        ]
    if task.problem:
        raise ConfigError(task.problem)
    return [result for it in readings for result in it.results((it.judged | it.fails).nonzero()[0].tolist())]


def _learned(plan: Plan, store: Store) -> tuple[dict[str, training.Lesson], dict[tuple[str, Measure], Recalled]]:
    request, pasts = plan.request, {}
    lessons = {lesson.task.title: lesson for lesson in training.plan_lessons(plan, plan.tasks, store, afresh=True)}
    plan.execute()
    with transaction(store.path, write=not request.dry_run) as (connection, _):
        memory = Memory(Ledger(connection, plan.job.table, datetime.now(UTC)))
        for lesson in lessons.values():
            training.absorb(memory, lesson, request.now)
        for task in plan.tasks:
            for measure in task.measures:
                assert isinstance(measure.threshold, Moving)
                monitor, filing = task.monitor, plan.filing(task)
                entries = memory.entries(filing.series, measure, filing.point, measure.threshold.depth + 1)
                groups = Groups(monitor.grouping, monitor.listed) or memory.groups(monitor.grouping, entries)
                if groups and entries:
                    pasts[task.title, measure] = groups, learning.recall(memory, filing, monitor, measure, groups)
        if not request.dry_run:
            memory.save()
    return lessons, pasts


def train(job: Job, request: Request, store: Store, sensitivities: Sequence[float]) -> Iterator[Row]:
    """One row for each measure whose band moves, at each sensitivity."""
    request.progress(job.table, 0)
    lessons, pasts = _learned(plan := Plan(job, replace(request, store=store.path)), store)
    for task in plan.tasks:
        problem = task.problem or (lessons[task.title].problem if task.title in lessons else None)
        for measure in task.measures:
            for tried in _variants(measure, sensitivities):
                row: Row = {"table": job.table, "monitor": task.title, "metric": measure.name}
                row |= {"sensitivity": getattr(tried.threshold, "sensitivity", None), "windows": 0, "judged": 0}
                row |= {"fired": [], "error": problem and str(problem), "trainable": training.can_learn(plan, task)}
                if found := pasts.get((task.title, measure)):
                    row |= _fired(list(_replayed(job.table, task.monitor, tried, *found)))
                yield row


def _variants(measure: Measure, sensitivities: Sequence[float]) -> list[Measure]:
    if not isinstance(threshold := measure.threshold, Auto) or not sensitivities:
        return [measure]
    return [replace(measure, threshold=replace(threshold, sensitivity=each)) for each in sensitivities]


def _replayed(table: str, monitor: Monitor, measure: Measure, groups: Groups, past: learning.Past) -> Iterator[Reading]:
    """One for each past scan."""
    assert isinstance(measure.threshold, Moving)
    values, rows = past.history.values, past.history.rows.astype(int)
    lower, upper = past.edges(replay(measure.threshold, past.history), monitor, measure)
    failing = np.rint(np.nan_to_num(values) * rows / 100).astype(int) if isinstance(measure.metric, Failing) else None
    for scan, entry in enumerate(past.entries):
        band, window = (
            Band(lower[scan], upper[scan]),
            Window(*(moment_of(it, monitor.zone) for it in (entry.start, entry.point))),
        )
        about = (
            table,
            monitor,
            measure,
            window,
            groups,
            np.full(len(groups), NO_DATA, np.int8),
            ~np.isnan(values[scan]),
        )
        numbers = (values[scan], rows[scan], None if failing is None else failing[scan])
        reading = Reading(*about, np.zeros(len(groups), bool), *numbers, band)
        reading.hold(band)
        yield reading


def _fired(readings: Sequence[Reading]) -> Row:
    failures = (
        it for reading in readings if reading.fails.any() for it in reading.results(reading.fails.nonzero()[0].tolist())
    )
    keys = ("window", "group", "value", "lower", "upper", "rows", "message")
    return {
        "windows": sum(bool(it.judged.any()) for it in readings),
        "judged": sum(int((it.judged & ~it.band.learning()).sum()) for it in readings),
        "fired": [{key: row[key] for key in keys} for row in map(Result.to_dict, failures)],
    }
