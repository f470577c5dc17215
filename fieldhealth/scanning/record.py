"""The last step of a scan: store its results, update the incidents and queue the alerts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from fieldhealth.core.windows import before, point_of, utc_text
from fieldhealth.incidents import Tracker, attach_commits, reconcile
from fieldhealth.results.report import Report
from fieldhealth.scanning.context import Context, RunOptions, no_channels
from fieldhealth.scanning.job import series_of
from fieldhealth.sources import VersionedTable
from fieldhealth.store import Outcome, TableRepositories, Transaction

IDS_NAMED = 10


@dataclass(frozen=True)
class EvaluatedScan:
    table: str
    outcomes: Sequence[Outcome]
    complete: bool = False  # It has an outcome for every monitor of the table.
    seconds: float = 0
    versioned: VersionedTable | None = None
    rescanned: Collection[str] = ()  # The series for which the scheduler has judged this window before.


def record(tx: Transaction, scan: EvaluatedScan, context: Context, options: RunOptions) -> list[str]:
    """Return notes for the run's report."""
    table, notes = tx.table(scan.table), []
    tx.incidents.end_expired_mutes()
    backfills = set() if options.scheduled else _backfills(tx, table, scan.outcomes)
    if backfills:
        notes.append("a backfill, as a later window was scanned before; no incident was touched")
    if context.registry:
        reconcile(tx, context.registry, retiring=len(backfills) < len(scan.outcomes))
    series = {outcome.name: outcome.key.series for outcome in scan.outcomes}
    ids = tx.monitors.register(table.stored, series, in_project=context.registry is not None)
    outcomes = {ids[outcome.name]: outcome for outcome in scan.outcomes}
    if without_samples := [id for id, outcome in outcomes.items() if not outcome.readings[0].monitor.samples]:
        tx.incidents.delete_samples(without_samples)

    route = context.route if options.notify else no_channels
    tracker = Tracker(tx, table, route, scan.rescanned if options.scheduled else None)
    tracker.link_reruns(outcomes)
    not_scanned = set(context.registry[scan.table].values()) - set(series.values()) if context.registry else set()
    current = {id: outcome for id, outcome in outcomes.items() if outcome.name not in backfills}
    tracker.apply(current, not_scanned, scan.complete and not backfills)
    if tracker.still_shifted:
        notes.append(_shift_note(tracker.still_shifted))
    if scan.versioned:
        attach_commits(tx, table, tracker.opened, scan.versioned, context.now if options.scheduled else None)

    row = {
        "stored_at": utc_text(tx.now),
        "seconds": scan.seconds,
        "status": Report([reading for outcome in scan.outcomes for reading in outcome.readings]).status,
        "backfill": bool(backfills),
        "scheduled": options.scheduled,
        "as_at": point_of(context.as_at(options) or context.now),
        "row_count": max(int(outcome.readings[0].rows.sum()) for outcome in scan.outcomes),
        "version": scan.versioned.version if scan.versioned else None,
    }
    table.scans.add(row, outcomes)
    if options.notify:
        tx.outbox.enqueue(table.stored.id)
    if context.retention and not backfills:
        _prune(tx, table, scan, context)
    return notes


def _backfills(tx: Transaction, table: TableRepositories, outcomes: Sequence[Outcome]) -> set[str]:
    """The names of the monitors for which a later window was scanned before.

    A scan dated in the future does not count against one that is not. Otherwise one mistyped date would turn every
    real run into a backfill, and no incident would open again.
    """
    if not table.scans.has_later_than(min(outcome.key.point for outcome in outcomes)):
        return set()
    found = set()
    for outcome in outcomes:
        until = point_of(tx.now) if outcome.key.at <= tx.now else 2**62
        newest = table.scans.newest_measured(outcome.name, outcome.key, until)
        if newest is not None and newest > outcome.key.point:
            found.add(outcome.name)
    return found


def _shift_note(ids: list[int]) -> str:
    if len(ids) == 1:
        return f"incident {ids[0]} stays open: its value has not returned to its earlier level"
    named = [str(id) for id in ids[:IDS_NAMED]]
    if len(ids) > IDS_NAMED:
        named.append(f"{len(ids) - IDS_NAMED:,} more")
    listed = f"{', '.join(named[:-1])} and {named[-1]}"
    return f"incidents {listed} stay open: their values have not returned to their earlier levels"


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
