"""The first step of a scan: decide which windows each monitor needs measured."""

from collections.abc import Sequence
from dataclasses import field
from datetime import datetime

from fieldhealth.checks import Monitor
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window
from fieldhealth.scanning.revisits import Revisits
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.source_versions import SourceVersions
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot, given_slot, slot_at, slot_before, slot_with_row
from fieldhealth.scanning.training import Gaps, find_gaps, windows_to_measure
from fieldhealth.store import MetricHistory


@value_class
class Training:
    """The gaps in one monitor's history, and the tasks that fill them."""

    gaps: Gaps
    tasks: list[Task]


@value_class
class Plan:
    tasks: list[Task]  # These are judged.
    training: list[Training] = field(default_factory=list)
    revisits: Revisits | None = None  # The failing windows of unresolved incidents.


def plan_scan(source: OpenSource) -> Plan:
    tasks = current_tasks(source)
    return with_history(source, tasks, [task for task in tasks if task.monitor.smart_training])


def with_history(source: OpenSource, tasks: list[Task], to_train: Sequence[Task]) -> Plan:
    """Add the older windows that the store asks for: those to learn from, and those that may have been repaired."""
    store, job = source.context.store, source.job
    if not store:
        return Plan(tasks)
    revisits = Revisits(source, SourceVersions(source))
    may_revisit = job.rereadable and not source.options.dry_run and any(map(job.can_rescan, job.monitors))
    if not (may_revisit or any(can_train(source, task) for task in to_train)):
        return Plan(tasks, [], revisits)
    with store.read() as tx:
        table = tx.table(job.table)
        training = plan_training(source, table.history, to_train)
        if may_revisit:
            revisits.plan(table, tasks)
    return Plan(tasks, training, revisits)


def current_tasks(source: OpenSource) -> list[Task]:
    """A task for each monitor, in the slot that the run's options select."""
    tasks, slots = [], dict[object, Slot]()
    for monitor in source.job.monitors:
        clock = monitor.timestamp, monitor.period, monitor.span, monitor.delay, monitor.timezone
        if source.options.window:
            slots[clock] = given_slot(monitor, source.options.window, source.options.at)
        elif clock not in slots:
            now = source.context.time_in(monitor.zone, source.options)
            slot = slot_at(monitor, now)
            try:
                slots[clock] = _latest_slot(source, monitor, slot, now) if source.options.at == "latest" else slot
            except ProblemError as error:
                tasks.append(Task(monitor, [slot], problem=source.problem(error, monitor)))
                continue
        tasks.append(Task(monitor, [slots[clock]]))
    return tasks


def _latest_slot(source: OpenSource, monitor: Monitor, current: Slot, now: datetime) -> Slot:
    newest_row = source.newest_row(monitor, current.at)
    return slot_with_row(monitor, newest_row, now) if newest_row else current


def tasks_for(source: OpenSource, monitor: Monitor, windows: Sequence[Window], training: bool = False) -> list[Task]:
    """Consecutive windows share a task, unless each window has its own files or its own query."""
    separate = source.by_day or monitor.has_own_query
    runs: list[list[Slot]] = []
    for window in windows:
        if runs and not separate and runs[-1][-1].at == window.start:
            runs[-1].append(Slot.of(window))
        else:
            runs.append([Slot.of(window)])
    return [Task(monitor, slots, training) for slots in runs]


def recent_tasks(source: OpenSource, task: Task, count: int) -> list[Task]:
    """The tasks for so many windows up to this task's, or the task itself if older windows cannot be read."""
    if task.problem or not source.job.can_rescan(task.monitor):
        return [task]
    slots = [task.slot]
    while len(slots) < count and (earlier := slot_before(task.monitor, slots[0])):
        slots.insert(0, earlier)
    return tasks_for(source, task.monitor, [slot.window for slot in slots if slot.window]) or [task]


def plan_training(
    source: OpenSource, history: MetricHistory, tasks: Sequence[Task], again: bool = False
) -> list[Training]:
    """Plan to fill the history before these tasks. `again` also measures their own windows and the trained ones."""
    job = source.job
    trainable = [task for task in tasks if can_train(source, task) and not task.problem]
    found = [find_gaps(history, task, job.series_key(task.monitor, task.slot), again) for task in trainable]
    # Monitors that cut the table into the same windows share a pass.
    by_clock: dict[object, list[Gaps]] = {}
    for gaps in found:
        if gaps.missing:
            by_clock.setdefault((gaps.key.clock, gaps.monitor.period or gaps.edges[0]), []).append(gaps)
    planned = []
    for members in by_clock.values():
        windows = windows_to_measure(members, only_missing=job.dated)
        planned += [Training(gaps, tasks_for(source, gaps.monitor, windows, training=True)) for gaps in members]
    return planned


def can_train(source: OpenSource, task: Task) -> bool:
    """Whether the monitor learns, and older rows can be told apart by their windows."""
    monitor = task.monitor
    has_windows = monitor.span or (monitor.period and (monitor.timestamp or source.job.dated))
    return bool(has_windows and monitor.by_window and task.slot.window and not source.job.batch and monitor.learns)
