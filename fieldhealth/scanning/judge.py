"""Turn a monitor's numbers into statuses, for all its groups at once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.engines import Measured
from fieldhealth.groups import WHOLE, Groups, identity
from fieldhealth.metrics import Failing, Metric, Rows
from fieldhealth.results import ERROR, FAILED, LEARNING, NO_DATA, PASSED, Reading
from fieldhealth.scanning.plan import Task
from fieldhealth.store import Filing, Ledger, past
from fieldhealth.thresholds import Values


def judge(table: str, filed: Sequence[tuple[Task, Filing]], ledger: Ledger | None) -> Iterator[list[Reading]]:
    """The readings of each task. Without a ledger there is no history."""
    lineups: dict[tuple[int, str], tuple[Groups, Any]] = {}
    for task, filing in filed:
        measured = task.measured
        if task.problem or not measured or not measured.rows:
            yield [_unmeasured(table, task, measure) for measure in task.measures[: 1 if task.problem else None]]
            continue
        if (key := (id(measured), filing.slice)) not in lineups:
            peers = [other for _, other in filed if other.slice == filing.slice]
            lineups[key] = _line_up(task, measured.groups, peers, ledger)
        groups, positions = lineups[key]
        numbers = {metric: _at(measured, metric, positions) for metric in task.metrics}
        yield [_judged(table, task, measure, groups, numbers, filing, ledger) for measure in task.measures]


def _line_up(task: Task, found: Groups, filings: list[Filing], ledger: Ledger | None) -> tuple[Groups, Any]:
    """The groups to report on, and where each is among those found: None if they are the same."""
    if task.monitor.groups:
        wanted = {identity(found.columns, key): key for key in task.monitor.listed}
    elif ledger and found.columns and (vanished := past.vanished(ledger, filings, found)):
        wanted = dict(zip(found.identities, found.keys, strict=True)) | vanished
    else:
        return found, None
    groups, positions = found.pick(wanted)
    return groups, np.array(positions)


def _at(measured: Measured, metric: Metric, positions: Any) -> Values:
    values = measured.values[metric]
    # The position of a group that was not found is -1, which picks the zero.
    return values if positions is None else np.append(values, np.zeros(1, values.dtype))[positions]


def _judged(
    table: str,
    task: Task,
    measure: Measure,
    groups: Groups,
    numbers: dict[Metric, Values],
    filing: Filing,
    ledger: Ledger | None,
) -> Reading:
    monitor, threshold, rows, values = (task.monitor, measure.threshold, numbers[Rows()], numbers[measure.metric])
    failing = values if isinstance(measure.metric, Failing) else None
    if measure.unit == "%":
        values = values * 100 / np.maximum(rows, 1)  # One division of whole numbers: 7 of 100 is exactly 7.
    if ledger and threshold.depth:
        band = threshold.band(past.history(ledger, filing, measure.name, groups, threshold.depth))
    else:
        band = threshold.band(_no_history(len(groups), measure))
    holds = band.holds(values, numbers[measure.noise] if measure.noise else None)
    status = np.where(holds, np.int8(PASSED), np.int8(FAILED))
    if threshold.depth:
        status[band.learning()] = LEARNING
    missing = lacking = numbers[measure.present or Rows()] == 0
    if monitor.min_rows:
        too_few = (rows > 0) & (rows < monitor.min_rows)
        missing, lacking = missing | too_few, lacking & ~too_few
    status[missing] = NO_DATA
    fails = status == FAILED
    if not monitor.allow_empty and (monitor.groups or not monitor.grouping):
        fails |= lacking
    normal = None
    if ledger and threshold.depth and fails.any():
        normal = threshold.band(past.history(ledger, filing, measure.name, groups, threshold.depth, sound=True))
    about = (table, monitor, measure, filing.window, groups)
    return Reading(*about, status, ~missing, fails, values, rows, failing, band, normal)


def _unmeasured(table: str, task: Task, measure: Measure) -> Reading:
    status, zero = np.array([ERROR if task.problem else NO_DATA], np.int8), np.zeros(1, np.int64)
    fails = np.array([not (task.problem or task.monitor.allow_empty or task.excused)])
    band = measure.threshold.band(_no_history(1, measure))
    why_empty = task.why_empty or "no row passes the where filter"
    about = (table, task.monitor, measure, task.slot.window, WHOLE)
    return Reading(*about, status, np.zeros(1, bool), fails, zero, zero, None, band, None, task.problem, why_empty)


def _no_history(series: int, measure: Measure) -> Values:
    return np.full((series, measure.threshold.depth), np.nan)
