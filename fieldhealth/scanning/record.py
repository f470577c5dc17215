"""The last step of a scan: store its results, update the incidents and queue the alerts."""

from collections.abc import Iterator, Mapping, Sequence
from zoneinfo import ZoneInfo

from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import before, point_of, utc_text
from fieldhealth.incidents import ScanFacts, Tracker, attach_commits, let_time_pass
from fieldhealth.incidents.lifecycle import Step
from fieldhealth.results.display import time_text, window_text
from fieldhealth.results.report import Report
from fieldhealth.scanning.context import Context, RunOptions, no_channels
from fieldhealth.scanning.job import series_of
from fieldhealth.sources import VersionedTable
from fieldhealth.store import Outcome, TableRepositories, Transaction

IDS_NAMED = 10


@value_class
class EvaluatedScan:
    table: str
    outcomes: Sequence[Outcome]
    complete: bool = False  # It has an outcome for every monitor of the table.
    seconds: float = 0
    versioned: VersionedTable | None = None
    is_revisit: bool = False  # It is a failing window that was read again, and is no part of the run's results.


def record(tx: Transaction, scan: EvaluatedScan, context: Context, options: RunOptions) -> list[str]:
    """Return notes for the run's report."""
    table, as_at = tx.table(scan.table), point_of(context.as_at(options) or context.now)
    tx.incidents.end_expired_mutes()
    backfills = _backfills(tx, table, scan.outcomes)
    scheduled = options.scheduled and not scan.is_revisit
    is_backfill = scan.is_revisit or (bool(backfills) and not scheduled)
    series = {outcome.name: outcome.key.series for outcome in scan.outcomes}
    ids = tx.monitors.register(table.stored, series, in_project=context.registry is not None)
    outcomes = {ids[outcome.name]: outcome for outcome in scan.outcomes}
    if without_samples := [id for id, outcome in outcomes.items() if not outcome.readings[0].monitor.samples]:
        tx.incidents.delete_samples(without_samples)

    not_scanned = set(context.registry[scan.table].values()) - set(series.values()) if context.registry else set()
    facts = ScanFacts(as_at, backfills, scan.complete, not_scanned, scheduled)
    tracker = Tracker(tx, table, context.route if options.notify else no_channels, facts)
    tracker.apply(outcomes)
    if any(key.windowed and any(reading.incidents for reading in readings) for key, readings in scan.outcomes):
        table.revisits.mark_incomplete()
    if scan.versioned:
        attach_commits(tx, table, tracker.opened, scan.versioned, context.now if options.scheduled else None)

    row = {
        "stored_at": utc_text(tx.now),
        "seconds": scan.seconds,
        "status": Report([reading for outcome in scan.outcomes for reading in outcome.readings]).status,
        "backfill": is_backfill,
        "scheduled": scheduled,
        "as_at": as_at,
        "row_count": max(int(outcome.readings[0].rows.sum()) for outcome in scan.outcomes),
        "version": scan.versioned.version if scan.versioned else None,
    }
    table.scans.add(row, outcomes)
    if options.notify:
        tx.outbox.enqueue(table.stored.id)
    if context.retention and not is_backfill:
        _prune(tx, table, scan, context)
    return list(_notes(scan, is_backfill, tracker.steps))


def end_waits(tx: Transaction, table: TableRepositories, now: int, options: RunOptions) -> list[str]:
    """Resolve the stopped incidents that nobody has repaired in time, and return a note on them."""
    unrepaired = let_time_pass(tx, table, now)
    if options.notify:
        tx.outbox.enqueue(table.stored.id)
    return [f"{_named(unrepaired)} resolved as unrepaired after 14 days"] if unrepaired else []


def _backfills(tx: Transaction, table: TableRepositories, outcomes: Sequence[Outcome]) -> dict[str, int]:
    """The monitors for which a later window was scanned before, by their names, each with its newest point.

    A scan dated in the future does not count against one that is not. Otherwise one mistyped date would turn every
    real run into a backfill, and no incident would open again.
    """
    if not table.scans.has_later_than(min(outcome.key.point for outcome in outcomes)):
        return {}
    found = {}
    for outcome in outcomes:
        until = point_of(tx.now) if outcome.key.at <= tx.now else 2**62
        newest = table.scans.newest_measured(outcome.name, outcome.key, until)
        if newest is not None and newest > outcome.key.point:
            found[outcome.name] = newest
    return found


def _notes(scan: EvaluatedScan, is_backfill: bool, steps: Mapping[Step, list[int]]) -> Iterator[str]:
    key = scan.outcomes[0].key
    if scan.is_revisit:
        when = window_text(key.window) if key.window else time_text(key.at)
        if recovered := steps.get("recovered"):
            yield f"{when} was read again, and {_named(recovered)} recovered"
        if opened := steps.get("opened"):
            yield f"{when} was read again and fails, so {_named(opened)} opened"
    elif is_backfill:
        yield "a backfill, as a later window was scanned before"
    if stopped := steps.get("stopped"):
        yield f"{_named(stopped)} stopped: newer rows pass, but the rows that failed are not repaired"


def _named(ids: list[int]) -> str:
    if len(ids) == 1:
        return f"incident {ids[0]}"
    named = [str(id) for id in ids[:IDS_NAMED]]
    if len(ids) > IDS_NAMED:
        named.append(f"{len(ids) - IDS_NAMED:,} more")
    return f"incidents {', '.join(named[:-1])} and {named[-1]}"


def _prune(tx: Transaction, table: TableRepositories, scan: EvaluatedScan, context: Context) -> None:
    """Retention counts back from the scan's own time, so that work on old data keeps its results."""
    newest = max(outcome.key.at for outcome in scan.outcomes)
    cutoff = point_of(before(min(newest, tx.now), str(context.retention), ZoneInfo("UTC")))
    if not table.scans.has_older_than(cutoff):
        return
    needed: dict[str, int] = {}  # The scans of history that each series still needs.
    for monitor in next(job.monitors for job in context.catalog if job.table == scan.table):
        series = series_of(scan.table, monitor)
        needed[series] = max(needed.get(series, 0), monitor.depth + 1)
    pruned = table.scans.prune(cutoff, needed)
    table.history.prune(cutoff, {series: needed.get(series, 0) for series in pruned})
