"""Turn a monitor's numbers into statuses, for all its groups at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.engines import Measured
from fieldhealth.groups import WHOLE, Groups, identity
from fieldhealth.metrics import Columns, Failing, Metric, Rows
from fieldhealth.results import ERROR, NO_DATA, Reading, percent
from fieldhealth.scanning import learning
from fieldhealth.scanning.columns import judge_columns
from fieldhealth.scanning.task import Task
from fieldhealth.store import Entry, Filing, Memory, past
from fieldhealth.thresholds import Band, Fixed, Moving, Values


def judge(table: str, filed: Sequence[tuple[Task, Filing]], memory: Memory | None) -> list[list[Reading]]:
    """The readings of each task. Without a memory there is no history."""
    found = list(_readings(table, filed, memory))
    if memory:
        moving, slots = [], {id(task.slot): task for task, _ in filed}
        blank = {key: learning.entry(task.monitor, task.slot, trained=False) for key, task in slots.items()}
        for (task, filing), readings in zip(filed, found, strict=True):
            if task.measured and not task.excused and Columns() not in task.metrics:
                for reading in readings:
                    samples = learning.samples(memory, reading.measure, task.measured).tobytes()
                    memory.add(filing.series, reading.measure, Entry(*blank[id(task.slot)][:-1], samples))
                    if isinstance(reading.measure.threshold, Moving) and reading.judged.any():
                        moving.append((filing, reading))
        learning.hold(memory, moving)
    return found


def _readings(table: str, filed: Sequence[tuple[Task, Filing]], memory: Memory | None) -> Iterator[list[Reading]]:
    lineups: dict[object, tuple[Groups, Any]] = {}
    for task, filing in filed:
        measured, groups = task.measured, None
        if measured and Columns() in task.metrics:
            yield [judge_columns(table, task, filing, memory)]
            continue
        if measured and (measured.rows or not (task.measures[0].needs_rows or task.excused)):
            asks = memory and task.monitor.grouping and not task.monitor.groups
            gone = past.vanished(memory, filing, task.measures[0], measured.groups) if memory and asks else []
            if (key := (id(measured), filing.slice, *gone)) not in lineups:
                extra = memory.ledger.groups(task.monitor.grouping, gone) if memory and gone else None
                lineups[key] = _line_up(task, measured.groups, extra)
            groups, positions = lineups[key]
        if measured and groups:
            numbers = {metric: _at(measured, metric, positions) for metric in task.metrics}
            yield [_judged(table, task, measure, groups, numbers) for measure in task.measures]
        else:
            yield [_unmeasured(table, task, measure) for measure in task.measures[: 1 if task.problem else None]]


def _line_up(task: Task, found: Groups, vanished: Groups | None) -> tuple[Groups, Any]:
    """The groups to report on, and where each is among those found: None if they are the same."""
    if task.monitor.groups:
        wanted = {identity(found.columns, key): key for key in task.monitor.listed}
    elif vanished:
        wanted = dict(zip(found.identities + vanished.identities, found.keys + vanished.keys, strict=True))
    else:
        return found, None
    groups, positions = found.pick(wanted)
    return groups, np.array(positions)


def _at(measured: Measured, metric: Metric, positions: Any) -> Values:
    values = measured.values[metric]
    # The position of a group that was not found is -1, which picks the zero.
    return values if positions is None else np.append(values, np.zeros(1, values.dtype))[positions]


def _judged(table: str, task: Task, measure: Measure, groups: Groups, numbers: dict[Metric, Values]) -> Reading:
    monitor, rows, values = task.monitor, numbers[Rows()], numbers[measure.metric]
    failing = values if isinstance(measure.metric, Failing) else None
    missing = lacking = numbers[measure.present or Rows()] == 0
    if not measure.needs_rows:
        missing = lacking = np.zeros(len(rows), bool)
    elif monitor.min_rows:
        too_few = (rows > 0) & (rows < monitor.min_rows)
        missing, lacking = missing | too_few, lacking & ~too_few
    fails = lacking & (not monitor.allow_empty and bool(monitor.groups or not monitor.grouping))
    about = (table, monitor, measure, task.slot.window, groups, np.full(len(rows), NO_DATA, np.int8), ~missing, fails)
    values, noise = (
        percent(values, rows) if measure.unit == "%" else values,
        numbers[measure.noise] if measure.noise else None,
    )
    reading = Reading(*about, values, rows, failing, _first_band(measure, len(rows)), noise)
    reading.hold(reading.band)
    return reading


def _unmeasured(table: str, task: Task, measure: Measure) -> Reading:
    status, zero = np.array([ERROR if task.problem else NO_DATA], np.int8), np.zeros(1, np.int64)
    fails = np.array([not (task.problem or task.monitor.allow_empty or task.excused)])
    about = (table, task.monitor, measure, task.slot.window, WHOLE, status, np.zeros(1, bool), fails)
    why_empty = task.why_empty or "no row passes the where filter"
    numbers = (zero, zero, None, _first_band(measure, 1))
    return Reading(*about, *numbers, problem=task.problem, why_empty=why_empty, empty=bool(task.why_empty))


def _first_band(measure: Measure, series: int) -> Band:
    """Until the history has been asked, a band that moves is learning."""
    return measure.threshold if isinstance(measure.threshold, Fixed) else Band(*np.full((2, series), np.nan))
