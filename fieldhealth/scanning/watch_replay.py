"""Show what `watch` would have found: judge its last windows in order, on a history that is never stored."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import numpy as np

from fieldhealth.checks.watch import CONTENTS
from fieldhealth.core.windows import point_of
from fieldhealth.results.readings import PASSED, Reading
from fieldhealth.scanning.evaluate import evaluate
from fieldhealth.scanning.measure import MeasuredScan, measure
from fieldhealth.scanning.plan import Plan, plan_training, recent_tasks
from fieldhealth.scanning.run import add_training
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.watch_maturity import suspects
from fieldhealth.store import NO_STORE
from fieldhealth.watch.summaries import Grid, Summary

WINDOWS_REPLAYED = 30


def replay_watch(source: OpenSource, task: Task, sensitivities: Sequence[float]) -> list[list[Reading]]:
    """Return, for each sensitivity, the readings of the windows up to the task's, the oldest first."""
    tasks = recent_tasks(source, task, WINDOWS_REPLAYED)
    with NO_STORE.read() as tx:
        training = plan_training(source, tx.table(source.job.table).history, tasks[0].parts()[:1])
    measured = measure(Plan(tasks, training), source)
    return [_judged_in_order(source, measured, sensitivity) for sensitivity in sensitivities]


def _judged_in_order(source: OpenSource, measured: MeasuredScan, sensitivity: float) -> list[Reading]:
    job, readings = source.job, list[Reading]()
    watch = measured.measurements[0].task.monitor.model_copy(update={"sensitivity": sensitivity})
    measurements = [replace(it, task=replace(it.task, monitor=watch)) for it in measured.measurements]
    with NO_STORE.read() as tx:
        history = tx.table(job.table).history
        add_training(measured, history, source)
        has_earlier_rows = any(it.numbers and it.numbers.rows for _, trained in measured.training for it in trained)
        for measurement in dropwhile(lambda it: it.why_empty and not has_earlier_rows, measurements):
            [outcome] = evaluate(job, [measurement], history, source.now)
            readings += outcome.readings
        key = job.series_key(watch, measurements[-1].task.slot)
        entries = history.entries(key.series, CONTENTS, key.point, watch.depth)
    if not entries:
        return readings
    # Only the newest windows show that a column changes with age, so its findings in young windows are passed now.
    settled = suspects(entries, Grid([Summary.unpack(entry.samples or b"") for entry in entries]))
    passed: dict[str, Any] = {"status": np.array([PASSED], np.int8), "fails": np.zeros(1, bool)}
    return [replace(it, **passed) if _is_unsettled(it, settled, source.now) else it for it in readings]


def _is_unsettled(reading: Reading, settled: dict[str, int], now: int) -> bool:
    assert reading.window
    return reading.own_column in settled and now - point_of(reading.window.end) < settled[reading.own_column]
