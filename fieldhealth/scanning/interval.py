"""A run over a span of time that may hold several windows, such as an orchestrator's data interval."""

from collections.abc import Sequence
from itertools import islice, takewhile

from fieldhealth.checks import Monitor, rank
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import Moment, Window, before, parse_moment, point_of, windows_before
from fieldhealth.incidents import reconcile
from fieldhealth.results.report import Report
from fieldhealth.scanning.catchup import scan_windows
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job, series_of
from fieldhealth.scanning.pending import Pending
from fieldhealth.scanning.run import combined, run
from fieldhealth.scanning.timing import slot_at
from fieldhealth.store import Transaction


def run_interval(since: Moment, jobs: Sequence[Job], context: Context, options: RunOptions) -> Report:
    """Scan the earlier windows that ended after `since`, in one pass for each table, and then run as usual."""
    assert context.store
    rank(options.fail_on)  # This raises on an unknown level.
    if options.window or options.at == "latest" or any(job.batch for job in jobs):
        hint = 'Give it with a time as at, and without window, data or at="latest".'
        raise ConfigError.of(Code.CONFLICT, "since selects windows by the clock", hint)
    with context.store.read() as tx:
        earlier = [(job, pending) for job in jobs if (pending := _pending(tx, job, since, context, options))]
    if earlier and context.registry and not options.dry_run:
        with context.store.write() as tx:
            reconcile(tx, context.registry)
    reports = [scan_windows(job, context, options, pending) for job, pending in earlier]
    return combined([*reports, run(jobs, context, options)], context, options)


def _pending(tx: Transaction, job: Job, since: Moment, context: Context, options: RunOptions) -> dict[str, Pending]:
    pending = {}
    for monitor in job.monitors:
        if (windows := _earlier_windows(monitor, since, context, options)) and job.can_rescan(monitor):
            span = point_of(windows[0].start), point_of(windows[-1].end)
            scans = tx.table(job.table).scans.scanned_windows(monitor.title, series_of(job.table, monitor), *span)
            pending[monitor.title] = {window: scans.get(point_of(window.end)) for window in windows}
    return pending


def _earlier_windows(monitor: Monitor, since: Moment, context: Context, options: RunOptions) -> list[Window]:
    """The windows whose delay ended after `since`, without the last one. The oldest comes first."""
    zone, most = monitor.zone, tuning.max_catch_up_windows
    start, end = parse_moment(since, zone), context.time_in(zone, options)
    if start > end:
        raise ConfigError.of(Code.CONFLICT, "since is later than the time of the run", "Give an earlier time.")
    if not (monitor.period and (last := slot_at(monitor, end).window)):
        return []
    limit = before(start, str(monitor.delay or "0"), zone)
    older = takewhile(lambda window: window.end > limit, windows_before(last.start, monitor.period, zone))
    if len(windows := list(islice(older, most))) == most:
        message = f"more than {most:,} windows of {quoted(monitor.title)} lie in the interval"
        raise ConfigError.of(Code.LIMIT, message, "Scan it in shorter parts.")
    return windows[::-1]
