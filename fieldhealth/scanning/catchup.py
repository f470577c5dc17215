"""The scheduler's scan of a table: the windows that the store lacks, measured together and judged in order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby

from fieldhealth.checks import Monitor
from fieldhealth.errors import Code
from fieldhealth.report import Report
from fieldhealth.results import Reading
from fieldhealth.scanning import training
from fieldhealth.scanning.dues import MAX_WINDOWS, Owed, owed, scan_of
from fieldhealth.scanning.job import Job, Request
from fieldhealth.scanning.judge import judge
from fieldhealth.scanning.plan import Plan
from fieldhealth.scanning.run import settle, shown
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import Filing, Ledger, Store, transaction
from fieldhealth.windows import Window


def debts(job: Job, store: Store, now: datetime, recheck: bool = False) -> dict[str, Owed]:
    """For each monitor that the scheduler runs and that has a window to scan."""
    monitors = [monitor for monitor in job.monitors if monitor.enabled and monitor.timed]
    with transaction(store.path, write=False) as (connection, _):
        ledger = Ledger(connection, job.table, now)
        return {each.title: found for each in monitors if (found := owed(ledger, job, each, recheck))}


def catch_up(job: Job, request: Request, store: Store, recheck: bool) -> Report:
    request = replace(request, scheduled=True, store=store.path)
    due = debts(job, store, request.as_at or request.now, recheck)
    monitors = [monitor for monitor in job.monitors if monitor.title in due]
    whole = len(monitors) == sum(monitor.enabled for monitor in job.monitors)
    plan = Plan(replace(job, monitors=monitors, whole=False), request)
    firsts = [Task(each, each.measures(), _slot(next(iter(due[each.title])))) for each in monitors]
    with job.held():
        lessons = training.plan_lessons(plan, firsts, store)
        tasks = sorted(_measure(plan, {each.title: list(due[each.title]) for each in monitors}), key=_end)
    notes = plan.told()
    if any(len(windows) >= MAX_WINDOWS for windows in due.values()):
        notes.append(f"{job.table}: only the newest {MAX_WINDOWS:,} windows are caught up")

    def still(ledger: Ledger, task: Task, filing: Filing) -> bool:
        """Not if another scheduler has been quicker."""
        assert filing.window
        return scan_of(ledger, task.title, filing) == due[task.title][filing.window]

    readings: list[Reading] = []
    for end, members in groupby(tasks, _end):
        scan = []
        for task in members:
            before = task.slot.window and due[task.title][task.slot.window]
            task.revisit = bool(before and not before.broken)
            if task.problem and before and before.broken:  # It is reported again, but is no news to the store.
                readings += judge(job.table, [(task, plan.filing(task))], None)[0]
            else:
                scan.append(task)
        plan.job = replace(plan.job, whole=whole and len(scan) == len(monitors))
        own = [lesson for lesson in lessons if lesson.task.slot.at == end]
        readings += settle(plan, scan, own, store, notes, still) if scan else []
    return Report(shown(readings), [request.redact(note, False) for note in dict.fromkeys(notes)])


def _measure(plan: Plan, wanted: dict[str, list[Window]]) -> Iterator[Task]:
    """A task for each monitor and window. Consecutive windows share a pass, unless that fails."""
    alike: dict[tuple[Window, ...], list[Monitor]] = {}
    for monitor in plan.job.monitors:
        for run in _runs(wanted[monitor.title]):
            alike.setdefault(run, []).append(monitor)
    spans = [span for run, monitors in alike.items() for each in plan.spread(monitors, run) for span in each]
    bound = [not span.problem for span in spans]
    plan.execute()
    apart = [span for span, was_bound in zip(spans, bound, strict=True) if _needs_single_windows(span, was_bound)]
    yield from (part for span in spans if not any(span is other for other in apart) for part in span.parts())
    singles = [plan.spread([span.monitor], [window])[0][0] for span in apart for window in span.windows]
    plan.execute()
    yield from singles


def _needs_single_windows(span: Task, was_bound: bool) -> bool:
    """One damaged day must not make errors of the others, and each day of a folder has the columns of its own files."""
    if len(span.windows) < 2:
        return False
    if span.problem:
        return was_bound or span.uneven or span.problem.code == Code.COLUMN_TYPE
    return span.uneven


def _runs(windows: Sequence[Window]) -> Iterator[tuple[Window, ...]]:
    start = 0
    for at in range(1, len(windows) + 1):
        if at == len(windows) or windows[at].start != windows[at - 1].end:
            yield tuple(windows[start:at])
            start = at


def _slot(window: Window) -> Slot:
    return Slot(window.end, window)


def _end(task: Task) -> datetime:
    return task.slot.at
