"""Smart Training: measure the older windows that a monitor's history lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.errors import Problem
from fieldhealth.groups import Groups, Key
from fieldhealth.scanning import learning
from fieldhealth.scanning.plan import Plan, Task
from fieldhealth.scanning.timing import Slot, start_before
from fieldhealth.store import Filing, Memory
from fieldhealth.thresholds import Moving
from fieldhealth.windows import Window, moment_of, point_of


@dataclass
class Lesson:
    """The windows that one monitor lacks for each measure, by their ends, and the tasks that measure them."""

    monitor: Monitor
    filing: Filing
    edges: list[int]  # From the newest back, as points.
    lacking: dict[Measure, set[int]]
    tasks: list[tuple[Task, list[Window]]] = field(default_factory=list)

    @property
    def problem(self) -> Problem | None:
        return next((task.problem for task, _ in self.tasks if task.problem), None)

    @property
    def groups(self) -> Groups:
        found: dict[str, Key] = {}
        for measured in (task.measured for task, _ in self.tasks if task.measured):
            found.update(zip(measured.groups.identities, measured.groups.keys, strict=True))
        return Groups(self.monitor.grouping, list(found.values()))


def can_learn(plan: Plan, task: Task) -> bool:
    """Whether its bands move, and older rows can be told apart by their windows."""
    monitor = task.monitor
    windowed = monitor.span or (monitor.period and (monitor.timestamp or plan.job.dated))
    return bool(windowed and task.slot.window and not plan.job.batch and _moving(task))


def lesson(memory: Memory, task: Task, filing: Filing, afresh: bool) -> Lesson:
    """`afresh` takes in the task's own window, and those that were trained before."""
    assert filing.window
    end, thresholds = point_of(filing.window.end if afresh else filing.window.start), _moving(task)
    starts: dict[int, int] = {}
    known: dict[Measure, set[int]] = {}
    depth = max(threshold.depth for threshold in thresholds.values()) + afresh
    for measure, threshold in thresholds.items():
        index = memory.index(filing.series, measure, filing.point - (not afresh), depth)
        starts.update(row[:2] for row in index)
        with_rows = {point for point, _, trained, size in index if size and not (afresh and trained)}
        # While there is too little to judge by, older rows may yet arrive.
        known[measure] = with_rows if afresh or len(with_rows) < threshold.least else {row[0] for row in index}
        if with_rows and not task.monitor.period:  # Runs at times of their own leave no gaps to tell.
            end = min(end, starts[min(with_rows)])
            depth = min(depth, threshold.depth - len(index)) if len(with_rows) < threshold.least or afresh else 0
    edges = [end]
    while len(edges) <= depth:
        start = starts[edges[-1]] if edges[-1] in starts else start_before(task.monitor, edges[-1])
        if start is None:
            break
        edges.append(start)
    lacking = {measure: set(edges[:-1]) - points for measure, points in known.items()}
    return Lesson(task.monitor, filing, edges, {measure: ends for measure, ends in lacking.items() if ends})


def prepare(plan: Plan, lessons: Sequence[Lesson]) -> None:
    """Monitors on one clock get the same windows, so that they share a pass."""
    for clock in {lesson.filing.clock for lesson in lessons}:
        peers = [lesson for lesson in lessons if lesson.filing.clock == clock and lesson.lacking]
        by_grid: dict[object, list[Lesson]] = {}
        for peer in peers:
            by_grid.setdefault(peer.monitor.period or peer.edges[0], []).append(peer)
        for members in by_grid.values():
            _prepare(plan, members)


def _prepare(plan: Plan, lessons: Sequence[Lesson]) -> None:
    ends = {end for lesson in lessons for lacking in lesson.lacking.values() for end in lacking}
    points = sorted({point for lesson in lessons for point in lesson.edges if point <= max(ends)})
    points = points[points.index(min(ends)) - 1 :]
    edges = [moment_of(point, lessons[0].monitor.zone) for point in points]
    windows = [Window(*pair) for pair in pairwise(edges)]
    if not plan.job.dated:
        for lesson in lessons:
            lesson.tasks = [(plan.add(lesson.monitor, edges), windows)]
        return
    job = replace(plan.job, monitors=[lesson.monitor for lesson in lessons])
    for window in (window for window in windows if point_of(window.end) in ends):
        one = Plan(job, replace(plan.request, at=None, window=window))  # Each has its own files.
        one.execute()
        for lesson, task in zip(lessons, one.tasks, strict=True):
            lesson.tasks.append((task, [window]))


def absorb(memory: Memory, lesson: Lesson, now: datetime) -> None:
    for measure, ends in lesson.lacking.items():
        begun = False  # Before the first row, nothing says that a window had none: the source may be pruned.
        for window, samples in _by_window(memory, lesson, measure):
            begun = begun or bool(samples)
            entry = learning.entry(lesson.monitor, Slot(window.end, window), trained=True)
            if entry.point in ends and (samples or window.end <= now):
                memory.add(lesson.filing.series, measure, entry._replace(samples=samples if begun else None))


def _by_window(memory: Memory, lesson: Lesson, measure: Measure) -> Iterator[tuple[Window, bytes | None]]:
    for task, windows in lesson.tasks:
        if measured := task.measured:
            samples = learning.samples(memory, measure, measured)
            cuts = np.searchsorted(measured.cells[0], range(1, len(windows))).tolist() if measured.cells else []
            yield from zip(windows, (part.tobytes() for part in np.split(samples, cuts)), strict=True)
        elif not task.problem:
            yield windows[0], None


def _moving(task: Task) -> dict[Measure, Moving]:
    return {measure: measure.threshold for measure in task.measures if isinstance(measure.threshold, Moving)}
