"""Train on request, and show which past windows would have fired."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.groups import Groups
from fieldhealth.metrics import Failing
from fieldhealth.results import NO_DATA, Reading
from fieldhealth.scanning import learning, training
from fieldhealth.scanning.job import Job, Request
from fieldhealth.scanning.plan import Plan
from fieldhealth.store import Ledger, Memory, Store, transaction
from fieldhealth.thresholds import Auto, Band, Moving, replay
from fieldhealth.windows import Window, moment_of

Row = dict[str, Any]


def train(job: Job, request: Request, store: Store, sensitivities: Sequence[float]) -> Iterator[Row]:
    """One row for each measure whose band moves, at each sensitivity."""
    request.progress(job.table, 0)
    plan = Plan(job, replace(request, store=store.path))
    lessons = {lesson.task.title: lesson for lesson in training.plan_lessons(plan, plan.tasks, store, afresh=True)}
    plan.execute()
    pasts = {}
    with transaction(store.path, write=not request.dry_run) as (connection, _):
        memory = Memory(Ledger(connection, job.table, datetime.now(UTC)))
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
    for task in plan.tasks:
        problem = task.problem or (lessons[task.title].problem if task.title in lessons else None)
        for measure in task.measures:
            for tried in _variants(measure, sensitivities):
                row: Row = {"table": job.table, "monitor": task.title, "metric": measure.name}
                row |= {"sensitivity": getattr(tried.threshold, "sensitivity", None), "windows": 0, "judged": 0}
                row |= {"fired": [], "error": problem and str(problem), "trainable": training.can_learn(plan, task)}
                if found := pasts.get((task.title, measure)):
                    row |= _replayed(job.table, task.monitor, tried, *found)
                yield row


def _variants(measure: Measure, sensitivities: Sequence[float]) -> list[Measure]:
    if not isinstance(threshold := measure.threshold, Auto) or not sensitivities:
        return [measure]
    return [replace(measure, threshold=replace(threshold, sensitivity=each)) for each in sensitivities]


def _replayed(table: str, monitor: Monitor, measure: Measure, groups: Groups, past: learning.Past) -> Row:
    assert isinstance(measure.threshold, Moving)
    values, rows = past.history.values, past.history.rows.astype(int)
    lower, upper = past.edges(replay(measure.threshold, past.history), monitor, measure)
    judged, fired = ~np.isnan(values + lower), []
    for scan in np.flatnonzero(((values < lower) | (values > upper)).any(1)):
        entry, band = past.entries[scan], Band(lower[scan], upper[scan])
        window = Window(*(moment_of(point, monitor.zone) for point in (entry.start, entry.point)))
        failing = (
            np.rint(np.nan_to_num(values[scan]) * rows[scan] / 100) if isinstance(measure.metric, Failing) else None
        )
        about = (table, monitor, measure, window, groups, np.full(len(groups), NO_DATA, np.int8), judged[scan])
        numbers = (values[scan], rows[scan], None if failing is None else failing.astype(int))
        reading = Reading(*about, np.zeros(len(groups), bool), *numbers, band)
        reading.hold(band)
        for result in reading.results(reading.fails.nonzero()[0].tolist()):
            own = {key: getattr(result, key) for key in ("group", "value", "lower", "upper", "rows", "message")}
            fired.append({"window": window.to_dict(), **own})
    return {"windows": int((~np.isnan(values)).any(1).sum()), "judged": int(judged.sum()), "fired": fired}
