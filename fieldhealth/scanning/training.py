"""Smart Training: measure the older windows that a monitor's history lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.errors import Problem
from fieldhealth.scanning import learning
from fieldhealth.scanning.plan import Plan
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot, start_before
from fieldhealth.store import Filing, Ledger, Memory, Store, transaction
from fieldhealth.thresholds import Moving
from fieldhealth.windows import Window, moment_of, point_of


@dataclass
class Lesson:
    """The windows that one monitor lacks, and the tasks that measure them. A window is known by its end."""

    task: Task
    filing: Filing
    edges: list[int]  # From the newest back.
    lacking: dict[Measure, set[int]]
    with_rows: set[int]  # Those that the history has rows for.
    spans: list[Task] = field(default_factory=list)

    @property
    def problem(self) -> Problem | None:
        return next((span.problem for span in self.spans if span.problem), None)


def can_learn(plan: Plan, task: Task) -> bool:
    """Whether its bands move, and older rows can be told apart by their windows."""
    monitor = task.monitor
    windowed = monitor.span or (monitor.period and (monitor.timestamp or plan.job.dated))
    return bool(windowed and monitor.by_window and task.slot.window and not plan.job.batch and _moving(task))


def plan_lessons(plan: Plan, tasks: Sequence[Task], store: Store, afresh: bool = False) -> list[Lesson]:
    """Add the lacking windows to the plan. `afresh` takes in each task's own, and those trained before."""
    pupils = [task for task in tasks if (afresh or task.monitor.smart_training) and can_learn(plan, task)]
    if not (pupils := [task for task in pupils if not task.problem]):
        return []
    with transaction(store.path, write=False) as (connection, _):
        memory = Memory(Ledger(connection, plan.job.table, plan.request.now))
        lessons = [found for task in pupils if (found := _lesson(memory, task, plan.filing(task), afresh)).lacking]
    classes: dict[object, list[Lesson]] = {}  # Monitors with the same windows share a pass.
    for lesson in lessons:
        classes.setdefault((lesson.filing.clock, lesson.task.monitor.period or lesson.edges[0]), []).append(lesson)
    for members in classes.values():
        ends = {end for lesson in members for lacking in lesson.lacking.values() for end in lacking}
        points = sorted({point for lesson in members for point in lesson.edges if point <= max(ends)})
        # One older window with rows shows that the source reaches back that far.
        witness = max((end for end in members[0].with_rows if points[0] < end < min(ends)), default=min(ends))
        zone, first = members[0].task.monitor.zone, int(np.searchsorted(points, witness)) - 1
        windows = [Window(*pair) for pair in pairwise(moment_of(point, zone) for point in points[first:])]
        if plan.job.dated:
            windows = [window for window in windows if point_of(window.end) in ends]
        spread = plan.spread([lesson.task.monitor for lesson in members], windows)
        for lesson, spans in zip(members, spread, strict=True):
            lesson.spans = spans
            for span in spans:
                span.training = True
    return lessons


def _lesson(memory: Memory, task: Task, filing: Filing, afresh: bool) -> Lesson:
    assert filing.window
    end, thresholds = point_of(filing.window.end if afresh else filing.window.start), _moving(task)
    depth = max(threshold.depth for threshold in thresholds.values()) + afresh
    starts: dict[int, int] = {}
    known: dict[Measure, set[int]] = {}
    for measure, threshold in thresholds.items():
        index = memory.index(filing.series, measure, filing.point - (not afresh), depth)
        starts.update(row[:2] for row in index)
        with_rows = {point for point, *_, size in index if size}
        known[measure] = {point for point, _, trained, size in index if size and not trained}
        if not afresh:  # While there is too little to judge by, older rows may yet arrive.
            known[measure] = with_rows if len(with_rows) < threshold.least else {row[0] for row in index}
    if with_rows and not task.monitor.period:  # Runs at times of their own leave no gaps to tell.
        end = min(end, starts[min(with_rows)])
        depth = depth - len(with_rows) if afresh or len(with_rows) < threshold.least else 0
    edges = [end]
    while len(edges) <= depth:
        start = starts[edges[-1]] if edges[-1] in starts else start_before(task.monitor, edges[-1])
        if start is None:
            break
        edges.append(start)
    lacking = {measure: ends for measure, points in known.items() if (ends := set(edges[:-1]) - points)}
    return Lesson(task, filing, edges, lacking, with_rows)


def absorb(memory: Memory, lesson: Lesson, now: datetime) -> None:
    """The source may have been pruned, so what lies before its first row is not taken for empty."""
    for measure, ends in lesson.lacking.items():
        begun = False
        for window, samples in _by_window(memory, lesson, measure):
            entry = learning.entry(lesson.task.monitor, Slot(window.end, window), trained=True)
            if (
                entry.point in ends
                and (samples or window.end <= now)
                and (begun or entry.point not in lesson.with_rows)
            ):
                memory.add(lesson.filing.series, measure, entry._replace(samples=samples if begun else samples or None))
            begun = begun or bool(samples)


def _by_window(memory: Memory, lesson: Lesson, measure: Measure) -> Iterator[tuple[Window, bytes | None]]:
    for span in lesson.spans:
        if measured := span.measured:
            samples = learning.samples(memory, measure, measured)
            cuts = np.searchsorted(measured.cells[0], range(1, len(span.windows))).tolist() if measured.cells else []
            yield from zip(span.windows, (part.tobytes() for part in np.split(samples, cuts)), strict=True)
        elif not span.problem:
            yield span.windows[0], None


def _moving(task: Task) -> dict[Measure, Moving]:
    return {measure: measure.threshold for measure in task.measures if isinstance(measure.threshold, Moving)}
