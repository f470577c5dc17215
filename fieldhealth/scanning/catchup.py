"""The scan of several windows of a table. They are measured together, and then recorded one by one."""

from dataclasses import replace
from datetime import datetime

from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import point_of
from fieldhealth.results.report import Report
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.evaluate import evaluate
from fieldhealth.scanning.job import Job, series_of
from fieldhealth.scanning.measure import MeasuredScan, measure
from fieldhealth.scanning.pending import Pending, has_failing_windows, pending_windows
from fieldhealth.scanning.plan import tasks_for, with_history
from fieldhealth.scanning.revisits import Revisits
from fieldhealth.scanning.run import combined, evaluate_and_record, table_notes
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.source_versions import SourceVersions
from fieldhealth.scanning.task import Measurement, Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import TableRepositories
from fieldhealth.store.scans import ScannedWindow


def catch_up(job: Job, context: Context, options: RunOptions, recheck: bool) -> Report:
    assert context.store
    with context.store.kept_open():
        pending = pending_windows(job, context.store, context.as_at(options) or context.now, recheck)
        return scan_windows(job, context, replace(options, scheduled=True), pending)


def scan_windows(job: Job, context: Context, options: RunOptions, pending: dict[str, Pending]) -> Report:
    """Scan these windows, which are given by the names of their monitors."""
    assert context.store
    monitors = [monitor for monitor in job.monitors if monitor.title in pending]
    may_revisit = has_failing_windows(job, context.store)
    read = [monitor for monitor in job.monitors if monitor.enabled] if may_revisit else monitors
    source = OpenSource(job.with_monitors(read), context, options)
    tasks = [task for monitor in monitors for task in tasks_for(source, monitor, list(pending[monitor.title]))]
    oldest = [Task(it, [Slot.of(next(iter(pending[it.title])))]) for it in monitors if it.smart_training]
    with job.connected():
        measured = measure(with_history(source, tasks, oldest), source)
    if any(len(windows) >= tuning.max_catch_up_windows for windows in pending.values()):
        source.notes[f"only the newest {tuning.max_catch_up_windows:,} windows are caught up"] = None

    by_time: dict[datetime, list[Measurement]] = {}
    for measurement in measured.measurements:
        by_time.setdefault(measurement.task.slot.at, []).append(measurement)
    reports, enabled = [Report([], table_notes(source, source.notes))], sum(it.enabled for it in job.monitors)
    if may_revisit:
        reports.append(evaluate_and_record(replace(measured, measurements=[], training=[]), source, complete=False))
    # What is left to do about failing windows is to note those that fail now.
    measured = replace(measured, revisits=Revisits(source, SourceVersions(source)), revisited=[])
    for at in sorted(by_time):
        training = [it for it in measured.training if it.gaps.key.at == at]
        reports += _record_window(
            replace(measured, measurements=by_time[at], training=training), source, pending, enabled
        )
        measured = replace(measured, seconds=0)  # The time of the pass counts towards the first window.
    return combined(reports, context, options)


def _record_window(
    measured: MeasuredScan, source: OpenSource, pending: dict[str, Pending], enabled: int
) -> list[Report]:
    """`enabled` is the number of the table's enabled monitors."""
    job = source.job

    def earlier_scan(task: Task) -> ScannedWindow | None:
        return pending[task.monitor.title][task.windows[0]]

    def is_due(table: TableRepositories, task: Task) -> bool:
        """It is not if another scheduler has been quicker."""
        point, earlier = point_of(task.slot.at), earlier_scan(task)
        scan = table.scans.scanned_windows(
            task.monitor.title, series_of(job.table, task.monitor), point - 1, point
        ).get(point)
        return (scan and (scan.scan_id, scan.broken)) == (earlier and (earlier.scan_id, earlier.broken))

    new, still_broken = [], []
    for measurement in measured.measurements:
        earlier = earlier_scan(measurement.task)
        if measured.profile:
            measurement = measured.profile.with_own_error(measurement)
        if earlier and earlier.broken and measurement.problem:
            still_broken.append(measurement)
        else:
            new.append(measurement)
    reports = []
    if still_broken:  # These are reported again, but the store has them already.
        reports.append(Report([reading for it in evaluate(job, still_broken, None) for reading in it.readings]))
    if new:
        reports.append(
            evaluate_and_record(replace(measured, measurements=new), source, len(new) == enabled, is_due=is_due)
        )
    return reports
