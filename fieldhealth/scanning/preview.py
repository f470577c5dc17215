"""Show which past windows would have fired, and train on request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.checks import Measure, Monitor, Watch
from fieldhealth.checks.watch import CONTENTS
from fieldhealth.core.errors import ConfigError, Problem
from fieldhealth.core.groups import WHOLE, Groups
from fieldhealth.core.windows import Window, moment_of
from fieldhealth.engines.measured import TooManyGroups, check_size
from fieldhealth.metrics import Failing
from fieldhealth.results.readings import NO_DATA, PASSED, Reading, Result
from fieldhealth.scanning import learning
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, can_train, current_tasks, plan_training, recent_tasks
from fieldhealth.scanning.run import add_training, evaluate_without_history, scan_transaction, with_profile_metrics
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.watch_replay import replay_watch
from fieldhealth.store import NO_STORE, MetricHistory
from fieldhealth.store.history import group_ids_in
from fieldhealth.thresholds import Auto, Band, LearnedThreshold, replay

WINDOWS_TRIED = 60  # With a fixed bound.

Row = dict[str, Any]


class Trained(NamedTuple):
    """One monitor after training: the groups and the past of each measure that has any."""

    task: Task
    pasts: dict[Measure, tuple[Groups, learning.Past]]
    problem: Problem | None


def backtest(job: Job, context: Context) -> list[Result]:
    """What a job's one monitor would have found in its last windows, or now if it has none. Nothing is stored.

    A result with no data is listed only if it would fail a run.
    """
    source = OpenSource(job, context, RunOptions(at="latest", dry_run=True))
    [task] = current_tasks(source)
    if can_train(source, task) and isinstance(task.monitor, Watch):
        [readings] = replay_watch(source, task, [task.monitor.sensitivity])
        problem = _first_problem(readings)
    elif can_train(source, task):
        [(_, pasts, problem)] = _train(source, [task])
        readings = [it for measure, past in pasts.items() for it in _replayed(job, task.monitor, measure, *past)]
    else:
        readings = evaluate_without_history(measure(Plan(recent_tasks(source, task, WINDOWS_TRIED)), source), source)
        problem = _first_problem(readings)
        readings = list(dropwhile(lambda reading: reading.empty, readings)) or readings[-len(task.measures) :]
    if problem:
        raise ConfigError(problem)
    return [result for it in readings for result in it.results((it.judged | it.fails).nonzero()[0].tolist())]


def train(job: Job, context: Context, options: RunOptions, sensitivities: Sequence[float]) -> Iterator[Row]:
    """Yield a row for each measure of each monitor, at each sensitivity."""
    source = OpenSource(job, context, options)
    source.report_progress(0)
    tasks = current_tasks(source)
    # The replay of a watch reads its own windows, so it is trained only in order to be stored.
    to_train = [task for task in tasks if not (options.dry_run and isinstance(task.monitor, Watch))]
    trained = {it.task: it for it in _train(source, to_train)}
    for task in tasks:
        _, pasts, problem = trained.get(task, Trained(task, {}, task.problem))
        if isinstance(task.monitor, Watch):
            yield from _watch_rows(source, task, sensitivities or [task.monitor.sensitivity], problem)
            continue
        for own in task.measures:
            for tried in _variants(own, sensitivities):
                readings = list(_replayed(job, task.monitor, tried, *pasts[own])) if own in pasts else []
                yield _row(source, task, own, getattr(tried.threshold, "sensitivity", None), problem) | {
                    "windows": sum(bool(it.judged.any()) for it in readings),
                    "judged": sum(int((it.judged & ~it.band.learning()).sum()) for it in readings),
                    "fired": list(_failures(readings)),
                }


def _row(source: OpenSource, task: Task, own: Measure, sensitivity: float | None, problem: Problem | None) -> Row:
    return {
        "table": source.job.table,
        "monitor": task.monitor.title,
        "test": task.monitor.test,
        "metric": own.name,
        "sensitivity": sensitivity,
        "error": problem and str(problem),
        "trainable": can_train(source, task),
    }


def _watch_rows(
    source: OpenSource, task: Task, sensitivities: Sequence[float], problem: Problem | None
) -> Iterator[Row]:
    """A window may have several findings, so `judged` counts windows here."""
    can_replay = can_train(source, task) and not problem
    replays = replay_watch(source, task, sensitivities) if can_replay else [[] for _ in sensitivities]
    for sensitivity, readings in zip(sensitivities, replays, strict=True):
        yield _row(source, task, CONTENTS, sensitivity, problem or _first_problem(readings)) | {
            "windows": len({it.window for it in readings}),
            "judged": len({it.window for it in readings if it.status[0] == PASSED or it.fails[0]}),
            "fired": list(_failures(readings)),
        }


def _first_problem(readings: Sequence[Reading]) -> Problem | None:
    return next((reading.problem for reading in readings if reading.problem), None)


def _train(source: OpenSource, tasks: Sequence[Task]) -> list[Trained]:
    job, context = source.job, source.context
    with (context.store or NO_STORE).read() as tx:
        training = plan_training(source, tx.table(job.table).history, tasks, again=True)
    measured = measure(Plan([], training), source)
    with scan_transaction(measured, source) as tx:
        table = tx.table(job.table)
        measured = with_profile_metrics(measured, table)
        add_training(measured, table.history, source)
        trained = [_with_pasts(table.history, source, task) for task in tasks]
        if not source.options.dry_run:
            table.history.save()
    problems: dict[str, Problem] = {}
    for gaps, measurements in measured.training:
        for problem in filter(None, (it.problem for it in measurements)):
            problems.setdefault(gaps.monitor.title, problem)
    return [it._replace(problem=it.problem or problems.get(it.task.monitor.title)) for it in trained]


def _with_pasts(history: MetricHistory, source: OpenSource, task: Task) -> Trained:
    try:
        return Trained(task, dict(_pasts(history, source.job, task)), task.problem)
    except TooManyGroups as error:
        return Trained(task, {}, source.problem(error, task.monitor))


def _pasts(history: MetricHistory, job: Job, task: Task) -> Iterator[tuple[Measure, tuple[Groups, learning.Past]]]:
    monitor, key = task.monitor, job.series_key(task.monitor, task.slot)
    for own in task.measures:
        assert isinstance(own.threshold, LearnedThreshold)
        entries = history.entries(key.series, own, key.point, own.threshold.depth + 1)
        if monitor.groups:
            groups = Groups(monitor.grouping, monitor.listed_groups, job.mask)
        elif monitor.grouping:
            ids = group_ids_in(entries)
            check_size(len(ids), monitor.grouping, cut=True, windows=len(entries))
            groups = history.groups.by_ids(monitor.grouping, ids.tolist())
            groups.mask = job.mask
        else:
            groups = WHOLE
        if groups and entries:
            yield own, (groups, learning.load_past(history, key, monitor, own, groups, replay=True))


def _variants(measure: Measure, sensitivities: Sequence[float]) -> list[Measure]:
    if not isinstance(threshold := measure.threshold, Auto) or not sensitivities:
        return [measure]
    return [replace(measure, threshold=replace(threshold, sensitivity=each)) for each in sensitivities]


def _replayed(job: Job, monitor: Monitor, measure: Measure, groups: Groups, past: learning.Past) -> Iterator[Reading]:
    """Yield a reading for each past scan, judged by the band that it had at the time."""
    values, rows = past.history.values, past.history.rows.astype(int)
    threshold = learning.with_holidays(measure, monitor, job.can_rescan(monitor))
    lower, upper = past.edges(replay(threshold, past.history), monitor, measure)
    failing = np.rint(np.nan_to_num(values) * rows / 100).astype(int) if isinstance(measure.metric, Failing) else None
    for scan, entry in enumerate(past.entries):
        reading = Reading(
            job.table,
            monitor,
            measure,
            Window(moment_of(entry.start, monitor.zone), moment_of(entry.point, monitor.zone)),
            groups,
            status=np.full(len(groups), NO_DATA, np.int8),
            judged=~np.isnan(values[scan]),
            fails=np.zeros(len(groups), bool),
            values=values[scan],
            rows=rows[scan],
            failing=None if failing is None else failing[scan],
            band=Band(lower[scan], upper[scan]),
            mask=job.mask,
        )
        reading.apply_band(reading.band)
        yield reading


def _failures(readings: Sequence[Reading]) -> Iterator[Row]:
    for reading in readings:
        if reading.any_fails:
            for row in map(Result.to_dict, reading.results(reading.fails.nonzero()[0].tolist())):
                yield {
                    key: row[key] for key in ("window", "column", "group", "value", "lower", "upper", "rows", "message")
                }
