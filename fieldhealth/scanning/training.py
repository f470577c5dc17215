"""Smart Training: find the older windows that a monitor's history lacks, and add them once they are measured."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from fieldhealth.checks import Measure, Monitor, Watch
from fieldhealth.checks.watch import CONTENTS, MEASURED_AGAIN
from fieldhealth.core.groups import Key
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window, moment_of, point_of
from fieldhealth.engines.measured import check_size
from fieldhealth.metrics import Contents
from fieldhealth.scanning import learning, maturity
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Measurement, Task
from fieldhealth.scanning.timing import Slot, start_before
from fieldhealth.store import MetricHistory, SeriesKey
from fieldhealth.thresholds import LearnedThreshold


@value_class
class Gaps:
    """The windows that one monitor's history lacks. Each window is given as the point of its end."""

    monitor: Monitor
    key: SeriesKey
    edges: list[int]  # The edges of all the windows that its band could use, the newest first.
    missing: dict[Measure, set[int]]
    with_rows: set[int]  # The windows for which the history has rows.
    aged: dict[Measure, set[int]]  # The missing windows that the history has at a younger age.


class TrainingSize:
    """Holds one monitor's training to the limit on groups times windows, while its tasks are measured one by one."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self._groups: set[Key] = set()
        self._windows = 0  # Those from the first one with rows on.

    def add(self, measurement: Measurement) -> None:
        task, numbers = measurement.task, measurement.numbers
        if numbers and numbers.rows and task.monitor.grouping:
            self._groups.update(numbers.groups.keys)
            first = task.windows[numbers.cells[0][0] if numbers.cells else 0]
            later = sum(window.start >= first.start for each in self.tasks for window in each.windows)
            self._windows = max(self._windows, later)
            check_size(len(self._groups), task.monitor.grouping, cut=True, windows=self._windows)


def find_gaps(history: MetricHistory, task: Task, key: SeriesKey, again: bool) -> Gaps:
    """With `again`, the task's own window counts as missing, and so do those that were trained before."""
    assert key.window
    thresholds = {it: it.threshold for it in task.measures if isinstance(it.threshold, LearnedThreshold)}
    depth = max(threshold.depth for threshold in thresholds.values())
    if again:
        end, until, depth = point_of(key.window.end), key.point, depth + 1
    else:
        end, until = point_of(key.window.start), key.point - 1
    starts: dict[int, int] = {}
    known: dict[Measure, set[int]] = {}
    aged: dict[Measure, set[int]] = {}
    for measure, threshold in thresholds.items():
        entries = history.summaries(key.series, measure, until, depth)
        starts |= {entry.point: entry.start for entry in entries}
        with_rows = {entry.point for entry in entries if entry.has_rows}
        too_few = len(with_rows) < threshold.least
        if again:
            known[measure] = {entry.point for entry in entries if entry.has_rows and not entry.trained}
        elif too_few:  # Older rows may still arrive, so empty windows are measured again.
            known[measure] = with_rows
        else:
            known[measure] = {entry.point for entry in entries}
        maturing = CONTENTS if isinstance(task.monitor, Watch) else measure
        aged[measure] = known[measure] & maturity.windows_to_measure_again(history, key, maturing, entries)
        known[measure] = known[measure] - aged[measure]
    if with_rows and not task.monitor.period:
        # Without a calendar there are no gaps between scans, so only the time before the first scan can be filled.
        end = min(end, starts[min(with_rows)])
        depth = depth - len(with_rows) if again or too_few else 0
        if not depth and (aged_ends := set().union(*aged.values())):
            end = edge = max(aged_ends)
            while edge in aged_ends:  # Lookbacks may overlap, and only those that adjoin share a pass.
                edge, depth = starts[edge], depth + 1
    edges = [end]
    while len(edges) <= depth:
        start = starts[edges[-1]] if edges[-1] in starts else start_before(task.monitor, edges[-1])
        if start is None:
            break
        edges.append(start)
    missing = {measure: ends for measure, points in known.items() if (ends := set(edges[:-1]) - points)}
    return Gaps(task.monitor, key, edges, missing, with_rows, aged)


def windows_to_measure(members: Sequence[Gaps], only_missing: bool) -> list[Window]:
    """The consecutive windows that cover the gaps of these monitors, or only the missing ones."""
    ends = {end for gaps in members for missing in gaps.missing.values() for end in missing}
    oldest, newest = min(ends), max(ends)
    edges = sorted({edge for gaps in members for edge in gaps.edges if edge <= newest})
    # One older window that had rows is measured too. It shows whether the source still reaches back that far.
    first_end = max((end for end in edges[1:] if end in members[0].with_rows and end < oldest), default=oldest)
    moments = [moment_of(edge, members[0].monitor.zone) for edge in edges[edges.index(first_end) - 1 :]]
    windows = [Window(start, end) for start, end in pairwise(moments)]
    return [window for window in windows if point_of(window.end) in ends] if only_missing else windows


def fill_gaps(history: MetricHistory, gaps: Gaps, measurements: Sequence[Measurement], source: OpenSource) -> set[int]:
    """Add the measured windows to the history, and return those that had rows.

    The source may have been pruned. So a window before its first row is unknown, not empty, and never replaces one
    for which the history has rows.
    """
    filled, now = set(), source.now
    for measure, ends in gaps.missing.items():
        after_first_row = False
        for window, samples in _samples_by_window(history, measure, measurements):
            end = point_of(window.end)
            is_missing = end in ends and (after_first_row or end not in gaps.with_rows)
            entry = learning.blank_entry(gaps.monitor, Slot.of(window), trained=True, now=now)
            if end in gaps.aged[measure]:
                if not isinstance(gaps.monitor, Watch):
                    maturity.keep(history, gaps.key, measure, entry._replace(samples=samples))
            elif is_missing and (samples or window.end <= source.context.now):
                history.add(
                    gaps.key.series, measure, entry._replace(samples=samples if after_first_row else samples or None)
                )
                if samples:
                    filled.add(end)
            after_first_row = after_first_row or bool(samples)
    _add_summaries(history, gaps, measurements, filled, now)
    return filled


def _add_summaries(
    history: MetricHistory, gaps: Gaps, measurements: Sequence[Measurement], filled: set[int], now: int
) -> None:
    """A watched table also has a summary of each window with rows."""
    aged = set[int]().union(*gaps.aged.values())
    for measurement in measurements:
        if (numbers := measurement.numbers) and Contents() in numbers.values:
            parts, windows = numbers.cells[0].tolist() if numbers.cells else [0], measurement.task.windows
            for part, summary in zip(parts, numbers.values[Contents()], strict=True):
                if (end := point_of(windows[part].end)) in filled or end in aged:
                    entry = learning.blank_entry(gaps.monitor, Slot.of(windows[part]), trained=True, now=now)
                    history.add(
                        gaps.key.series, MEASURED_AGAIN if end in aged else CONTENTS, entry._replace(samples=summary)
                    )


def _samples_by_window(
    history: MetricHistory, measure: Measure, measurements: Sequence[Measurement]
) -> Iterator[tuple[Window, bytes | None]]:
    for measurement in measurements:
        numbers, windows = measurement.numbers, measurement.task.windows
        if numbers:
            samples = learning.samples(history, measure, numbers)
            cuts = np.searchsorted(numbers.cells[0], range(1, len(windows))).tolist() if numbers.cells else []
            parts = (samples[start:end].tobytes() for start, end in pairwise([0, *cuts, len(samples)]))
            yield from zip(windows, parts, strict=True)
        elif not measurement.problem:
            yield windows[0], None
