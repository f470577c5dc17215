"""The second step of a scan: read the rows. Tasks that select the same rows share one pass over them."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, NamedTuple

from fieldhealth.checks import Compare, Rule, Watch
from fieldhealth.core.errors import Code, ProblemError
from fieldhealth.core.text import counted
from fieldhealth.core.value_classes import value_class
from fieldhealth.engines import Measured, Reader, timestamps
from fieldhealth.engines.measured import TooManyGroups
from fieldhealth.metrics import Metric
from fieldhealth.scanning.plan import Plan
from fieldhealth.scanning.revisits import Revisits
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Measurement, Task, profile_of
from fieldhealth.scanning.training import Gaps, TrainingSize

if TYPE_CHECKING:
    from fieldhealth.scanning.profile_step import ProfileStep
    from fieldhealth.scanning.watch_measure import WatchPasses


class MeasuredTraining(NamedTuple):
    gaps: Gaps
    measurements: list[Measurement]


@value_class
class MeasuredScan:
    """`measurements` has one item for each monitor and window that is judged.

    The tests of a profile have no numbers yet. They get them from the stored profile, once `profile` is saved.
    """

    measurements: list[Measurement]
    training: list[MeasuredTraining]
    profile: "ProfileStep | None"
    seconds: float
    revisits: Revisits | None = None
    revisited: list[Measurement] = field(default_factory=list)


def measure(plan: Plan, source: OpenSource) -> MeasuredScan:
    by_task: dict[Task, list[Measurement]] = {}
    by_day: dict[object, list[Task]] = {}
    profile_tasks = []
    revisit_tasks = plan.revisits.tasks() if plan.revisits else []
    for task in [*plan.tasks, *revisit_tasks, *(task for training in plan.training for task in training.tasks)]:
        if task.problem:
            by_task[task] = [Measurement(task, problem=task.problem)]
        elif profile_of(task.monitor):
            by_task[task] = [Measurement(part) for part in task.parts()]
            profile_tasks.append(task)
        else:
            by_day.setdefault(task.slot.day if source.by_day else None, []).append(task)
    profile = None
    if profile_tasks:
        from fieldhealth.scanning.profile_step import refresh_profile

        profile = refresh_profile(profile_tasks, source)
    watches = _watch_passes(source, [task for tasks in by_day.values() for task in tasks])
    sizes = {task: size for size in (TrainingSize(it.tasks) for it in plan.training) for task in size.tasks}
    for tasks in by_day.values():
        for task, measurements in _measure_together([it for it in tasks if it not in by_task], source, watches):
            by_task[task] = measurements
            try:
                if task in sizes:
                    sizes[task].add(*measurements)
            except TooManyGroups as error:
                by_task |= {refused: [source.failed(refused, error)] for refused in sizes[task].tasks}
        source.release_day()
    source.close()

    def of(tasks: Sequence[Task]) -> list[Measurement]:
        return [measurement for task in tasks for measurement in by_task[task]]

    trained = [MeasuredTraining(training.gaps, of(training.tasks)) for training in plan.training]
    seconds = time.perf_counter() - source.opened_at
    return MeasuredScan(of(plan.tasks), trained, profile, seconds, plan.revisits, of(revisit_tasks))


def _watch_passes(source: OpenSource, tasks: Sequence[Task]) -> "WatchPasses | None":
    if not any(isinstance(task.monitor, Watch) for task in tasks):
        return None
    from fieldhealth.scanning.watch_measure import WatchPasses

    return WatchPasses(source, tasks)


def _measure_together(
    tasks: Sequence[Task], source: OpenSource, watches: "WatchPasses | None"
) -> Iterator[tuple[Task, list[Measurement]]]:
    passes: dict[Reader, list[Task]] = {}
    for task in tasks:
        has_parts = len(task.parts()) > 1
        try:
            if has_parts and source.table_for(task).uneven:  # Each window has the columns of its own files.
                yield _measure_by_window(task, source, watches)
            elif isinstance(task.monitor, Compare):
                from fieldhealth.scanning.compare_step import measure_comparison

                yield task, [measure_comparison(task, source)]
            elif watches and isinstance(task.monitor, Watch):
                reader = source.reader_for(task)
                yield from _with_results(reader, [task], source, {(): watches.measure(task, reader)})
            else:
                passes.setdefault(source.reader_for(task), []).append(task)
        except ProblemError as error:
            is_damaged = isinstance(task.monitor, Watch) and not _breaks_all(error)
            if has_parts and (is_damaged or error.problems[0].code == Code.COLUMN_TYPE):
                yield _measure_by_window(task, source, watches)
            else:
                yield task, [source.failed(part, error) for part in task.parts()]
    for reader, sharing in passes.items():
        yield from _run_pass(reader, sharing, source)


def _run_pass(reader: Reader, tasks: list[Task], source: OpenSource) -> Iterator[tuple[Task, list[Measurement]]]:
    wanted: dict[tuple[str, ...], dict[Metric, None]] = {}
    for task in tasks:
        wanted.setdefault(task.monitor.grouping, {}).update(dict.fromkeys(task.metrics))
    try:
        by_grouping = reader.measure(wanted, source.report_progress)
    except ProblemError as error:
        yield from _isolate_failure(reader, tasks, source, error)
        return
    yield from _with_results(reader, tasks, source, by_grouping)


def _with_results(
    reader: Reader, tasks: list[Task], source: OpenSource, by_grouping: dict[tuple[str, ...], Measured]
) -> Iterator[tuple[Task, list[Measurement]]]:
    source.notes |= dict.fromkeys(reader.table.notes)  # Measuring may have added some.
    if mask := source.job.mask:
        by_grouping = {by: replace(it, groups=replace(it.groups, mask=mask)) for by, it in by_grouping.items()}
    for task in tasks:
        numbers = by_grouping[task.monitor.grouping]
        yield task, _with_numbers(task, numbers, reader)
    if numbers.undated:
        source.notes[f"{counted(numbers.undated, 'row')} with a null timestamp fell in no window"] = None


def _isolate_failure(
    reader: Reader, tasks: list[Task], source: OpenSource, error: ProblemError
) -> Iterator[tuple[Task, list[Measurement]]]:
    """A damaged column or too many groups breaks only some monitors, and a damaged file only some windows."""
    rules = sum(isinstance(task.monitor, Rule) for task in tasks) if error.problems[0].code == Code.SQL else 0
    share_the_groups = isinstance(error, TooManyGroups) and len({task.monitor.grouping for task in tasks}) == 1
    if len(tasks) > 1 and (rules or not (share_the_groups or _breaks_all(error))):
        middle = len(tasks) // 2
        if 0 < rules < len(tasks):  # The fault is most likely in a rule's SQL, so the other monitors stay together.
            tasks, middle = sorted(tasks, key=lambda task: not isinstance(task.monitor, Rule)), rules
        yield from _run_pass(reader, tasks[:middle], source)
        yield from _run_pass(reader, tasks[middle:], source)
        return
    for task in tasks:
        if len(task.parts()) > 1:
            yield _measure_by_window(task, source, None)
        else:
            yield task, [source.failed(task, error)]


def _breaks_all(error: ProblemError) -> bool:
    return error.problems[0].code in (Code.SQL, Code.CONNECTION)


def _measure_by_window(task: Task, source: OpenSource, watches: "WatchPasses | None") -> tuple[Task, list[Measurement]]:
    parts = task.parts()
    measured = dict(_measure_together(parts, source, watches))
    return task, [measurement for part in parts for measurement in measured[part]]


def _with_numbers(task: Task, numbers: Measured, reader: Reader) -> list[Measurement]:
    if task.training:
        return [Measurement(task, numbers)]
    found = []
    for number, part in enumerate(task.parts()):
        window = reader.window and part.slot.window
        cannot_have_rows = bool(
            window and timestamps.cannot_hold_rows(reader.timestamp_type, window, task.monitor.zone)
        )
        found.append(Measurement.of(part, numbers.part(number), windowed=bool(window), empty_is_ok=cannot_have_rows))
    return found
