"""The third step of a scan: turn each monitor's numbers into statuses, for all its groups at once."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure, Schema, Watch
from fieldhealth.core.groups import WHOLE, Groups
from fieldhealth.core.windows import TICK
from fieldhealth.engines import Measured
from fieldhealth.metrics import Failing, Metric, Rows
from fieldhealth.results.readings import ERROR, NO_DATA, Reading, percent
from fieldhealth.scanning import learning, maturity
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.task import Measurement, Task
from fieldhealth.scanning.within import rows_compared
from fieldhealth.store import MetricHistory, Outcome, SeriesKey
from fieldhealth.store.history import group_ids_in
from fieldhealth.thresholds import Band, Fixed, LearnedThreshold, Values

VANISHED_SCANS = 5  # A group that has vanished is reported for this many scans, and while it has an incident.
VANISHED_VOLUME_SPAN = timedelta(32)  # A learned volume looks farther back, for a group that comes once a month.
REGULAR_SCANS = 5  # A learned volume remembers a group that had rows this often for its whole history.


class ReportedGroups(NamedTuple):
    """The groups that get a result, and the position of each among those that were measured.

    The position of a group that has no rows is -1. `positions` is None if the two lists are the same.
    """

    groups: Groups
    positions: Values | None

    def pick(self, values: Values) -> Values:
        return values if self.positions is None else np.append(values, np.zeros(1, values.dtype))[self.positions]


def evaluate(
    job: Job, measurements: Sequence[Measurement], history: MetricHistory | None, now: int | None = None
) -> list[Outcome]:
    """Judge each measurement, and add it to the history. Without a history, learned bands stay `learning`.

    `now` is the point as at which they were measured.
    """
    outcomes, to_learn = [], []
    reported: dict[object, ReportedGroups] = {}  # Monitors with the same groups share the work.
    for measurement in measurements:
        task, numbers = measurement.task, measurement.numbers
        key = job.series_key(task.monitor, task.slot)
        if numbers and isinstance(task.monitor, Schema):
            from fieldhealth.scanning.schema_changes import judge_schema

            outcomes.append(Outcome(key, [judge_schema(job.table, task, numbers, key, history)]))
            continue
        readings = _readings(job, measurement, key, history, reported)
        for reading, sentence in zip(readings, measurement.sentences, strict=False):
            reading.sentence = sentence
        for reading in readings:
            reading.compared = rows_compared(job, task.monitor, task.slot)
            if history and reading.empty and learning.is_closed_for_holiday(history, key, reading):
                reading.fails[:] = False
        outcomes.append(Outcome(key, readings))
        if history and numbers:
            entry = learning.blank_entry(task.monitor, task.slot, trained=False, now=now)
            for reading in readings:
                samples = learning.samples(history, reading.measure, numbers).tobytes()
                maturity.add_scan(history, key, reading, entry._replace(samples=samples))
                if isinstance(reading.measure.threshold, LearnedThreshold) and reading.judged.any():
                    to_learn.append((history, key, reading))
    learning.apply_learned_bands(to_learn)
    for at, (measurement, (key, [first, *_])) in enumerate(zip(measurements, outcomes, strict=True)):
        if isinstance(first.monitor, Watch) and measurement.numbers:
            from fieldhealth.scanning.watch_step import judge_watch

            entry = learning.blank_entry(first.monitor, measurement.task.slot, trained=False, now=now)
            outcomes[at] = Outcome(key, judge_watch(first, measurement.numbers, key, entry, history))
    for outcome in outcomes:
        for reading in outcome.readings:
            reading.mask = job.mask
            if reading.shared_incident:  # A finding's slice has not been through a pass, which masks all other groups.
                reading.groups = replace(reading.groups, mask=job.mask)
    return outcomes


def _readings(
    job: Job,
    measurement: Measurement,
    key: SeriesKey,
    history: MetricHistory | None,
    reported: dict[object, ReportedGroups],
) -> list[Reading]:
    task, numbers = measurement.task, measurement.numbers
    if measurement.problem:
        return [_unmeasured(job.table, measurement, task.measures[0])]
    zero_is_a_value = not (task.measures[0].needs_rows or measurement.empty_is_ok)
    if numbers and (numbers.rows or zero_is_a_value or _query_failed(task, numbers)):
        vanished = _vanished_groups(history, key, task, numbers.groups) if history else []
        cache_key = id(numbers), key.slice, *vanished
        if cache_key not in reported:
            gone = history.groups.by_ids(task.monitor.grouping, vanished) if history and vanished else None
            reported[cache_key] = _reported_groups(task, numbers, gone)
        if groups := reported[cache_key].groups:
            values = {metric: reported[cache_key].pick(numbers.values[metric]) for metric in task.metrics}
            return [_judged(job.table, task, measure, groups, values) for measure in task.measures]
    return [_unmeasured(job.table, measurement, measure) for measure in task.measures]


def _can_fail_without_rows(task: Task) -> bool:
    """A query over all records can return rows although its own table is empty, and must then fail."""
    monitor = task.monitor
    return monitor.test == "custom_sql" and not (monitor.windowed or monitor.grouping or task.measures[0].unit)


def _query_failed(task: Task, numbers: Measured) -> bool:
    return _can_fail_without_rows(task) and bool((numbers.values[task.measures[0].metric] > 0).any())


def _vanished_groups(history: MetricHistory, key: SeriesKey, task: Task, present: Groups) -> list[int]:
    """The ids of the groups that have no rows now, but had some lately or have an unresolved incident."""
    measure = task.measures[0]
    if not task.monitor.grouping or task.monitor.groups:
        return []
    learns_volume = measure.metric == Rows() and isinstance(measure.threshold, LearnedThreshold)
    entries = history.entries(
        key.series, measure, key.point - 1, task.monitor.depth if learns_volume else VANISHED_SCANS
    )
    remembered = [
        group_ids_in(entries[-VANISHED_SCANS:]),
        np.array(history.groups_with_incidents(key.series, key.point), int),
    ]
    if learns_volume:
        since = key.point - VANISHED_VOLUME_SPAN // TICK
        remembered.append(group_ids_in([entry for entry in entries if entry.point >= since]))
        remembered.append(group_ids_in(entries, times=REGULAR_SCANS))
    present_ids = np.array(history.groups.ids(present), int)
    mentions = np.bincount(np.concatenate(remembered), minlength=present_ids.max(initial=0) + 1)
    mentions[present_ids] = 0
    return list(mentions.nonzero()[0].tolist())


def _reported_groups(task: Task, numbers: Measured, vanished: Groups | None) -> ReportedGroups:
    found = numbers.groups
    if task.monitor.groups:
        listed = replace(found, keys=task.monitor.listed_groups)
        wanted = dict(zip(listed.identities, listed.keys, strict=True))
    elif vanished:
        wanted = dict(zip(found.identities + vanished.identities, found.keys + vanished.keys, strict=True))
    else:
        return ReportedGroups(found, None)
    groups, positions = found.pick(wanted)
    return ReportedGroups(groups, np.array(positions))


def _judged(table: str, task: Task, measure: Measure, groups: Groups, numbers: dict[Metric, Values]) -> Reading:
    monitor, rows, values = task.monitor, numbers[Rows()], numbers[measure.metric]
    judged = numbers[measure.present or Rows()].astype(bool) if measure.needs_rows else np.ones(len(rows), bool)
    if _can_fail_without_rows(task):
        judged |= values > 0
    must_have_values = not monitor.allow_empty and bool(monitor.groups or not monitor.grouping)
    fails = ~judged if must_have_values else np.zeros(len(rows), bool)
    if monitor.min_rows and measure.needs_rows:
        too_few_rows = (rows > 0) & (rows < monitor.min_rows)
        judged[too_few_rows] = fails[too_few_rows] = False
    reading = Reading(
        table,
        monitor,
        measure,
        task.slot.window,
        groups,
        status=np.full(len(rows), NO_DATA, np.int8),
        judged=judged,
        fails=fails,
        values=percent(values, rows) if measure.unit == "%" else values,
        rows=rows,
        failing=values if isinstance(measure.metric, Failing) else None,
        band=_initial_band(measure, len(rows)),
        noise=numbers[measure.noise] if measure.noise else None,
    )
    reading.apply_band(reading.band)
    return reading


def _unmeasured(table: str, measurement: Measurement, measure: Measure) -> Reading:
    task, problem = measurement.task, measurement.problem
    return Reading(
        table,
        task.monitor,
        measure,
        task.slot.window,
        WHOLE,
        status=np.array([ERROR if problem else NO_DATA], np.int8),
        judged=np.zeros(1, bool),
        fails=np.array([not (problem or task.monitor.allow_empty or measurement.empty_is_ok)]),
        values=np.zeros(1, np.int64),
        rows=np.zeros(1, np.int64),
        failing=None,
        band=_initial_band(measure, 1),
        problem=problem,
        why_empty=measurement.why_empty or "no row passes the where filter",
        empty=bool(measurement.why_empty),
    )


def _initial_band(measure: Measure, groups: int) -> Band:
    """A learned band is NaN, which means `learning`, until the history gives one."""
    return measure.threshold if isinstance(measure.threshold, Fixed) else Band(*np.full((2, groups), np.nan))
