"""Keep what a scan found, in one transaction: its monitors, results, history, incidents and alerts."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from fieldhealth.incidents import Tracker, note_changes, reconcile
from fieldhealth.report import Report
from fieldhealth.results import Reading
from fieldhealth.scanning.job import Job, Request, Roster, identities, nobody
from fieldhealth.scanning.task import Task
from fieldhealth.sources.delta_log import Log
from fieldhealth.store import Desk, Filing, Memory, past, prune, transaction
from fieldhealth.text import count
from fieldhealth.windows import before, point_of

Outcome = tuple[Task, Filing, list[Reading]]


def record(
    memory: Memory,
    job: Job,
    request: Request,
    outcomes: Sequence[Outcome],
    store: Path,
    seconds: float,
    delta: tuple[Log, int] | None,
) -> list[str]:
    """Gives what the run has to say of it."""
    ledger, roster, project = memory.ledger, request.roster, None
    desk = Desk(ledger.connection, ledger.now, as_at=request.as_at)
    desk.end_mutes()
    late = set() if request.scheduled else past.backfills(ledger, {task.title: filing for task, filing, _ in outcomes})
    if roster:
        reconcile(desk, project := roster.name(store), roster.series, retiring=len(late) < len(outcomes))
    ids = ledger.enrol({task.title: filing.series for task, filing, _ in outcomes}, project)
    found = {ids[task.title]: (filing, readings) for task, filing, readings in outcomes}
    for monitor_id, (filing, readings) in found.items():
        ledger.inherit(monitor_id, filing, readings)
    if bare := [ids[task.title] for task, _, _ in outcomes if not task.monitor.samples]:
        desk.forget_samples(bare)
    revisits = {filing.series for task, filing, _ in outcomes if task.revisit} if request.scheduled else None
    others = set(roster.series[job.table].values() if roster else ()) - {filing.series for _, filing, _ in outcomes}
    current = [(ids[task.title], filing, readings) for task, filing, readings in outcomes if task.title not in late]
    tracker = Tracker(memory, desk, request.route if request.notify else nobody, revisits)
    _track(tracker, current, others, job.whole and not late)
    if delta:
        note_changes(ledger, *delta, request.now if request.scheduled else None)
    status = Report([reading for _, _, readings in outcomes for reading in readings]).status
    scan: dict[str, object] = {
        "status": status,
        "seconds": seconds,
        "backfill": bool(late),
        "scheduled": request.scheduled,
    }
    scan |= {"row_count": max(int(it[0].rows.sum()) for _, _, it in outcomes), "version": delta and delta[1]}
    ledger.put(scan | {"as_at": point_of(request.as_at or request.now)}, found)
    memory.save()
    if request.notify:
        desk.post(job.table)
    if request.retention and not late:
        _prune(memory, job, request, max(filing.at for _, filing, _ in outcomes))
    notes = ["a backfill, as a later window was scanned before; no incident was touched"] * bool(late)
    if shifted := tracker.shifted:
        named = ", ".join(map(str, shifted[:10])) + ", ..." * (len(shifted) > 10)
        notes.append(f"what passes is not back at its earlier level in {count(len(shifted), 'open incident')}: {named}")
    return notes


def follow_edits(roster: Roster, store: Path) -> None:
    """Before the scheduler asks what a renamed monitor is owed, and though no scan may be due for a month."""
    if store.exists():
        with transaction(store, write=True) as (connection, _):
            reconcile(desk := Desk(connection, datetime.now(UTC)), roster.name(store), roster.series, retiring=True)
            desk.post()


def _track(
    tracker: Tracker, outcomes: Sequence[tuple[int, Filing, list[Reading]]], others: Collection[str], whole: bool
) -> None:
    """`others` are the table's series that were not scanned."""
    unreadable, empty, sound, with_rows = [], [], [], []
    for monitor_id, filing, readings in outcomes:
        pair, problem = (filing, readings[0]), readings[0].problem
        if problem and problem.code.startswith("FH-SRC"):
            unreadable.append(pair)
            continue
        tracker.broken(monitor_id, [pair] if problem else [], [pair])
        if problem:
            continue
        sound.append(pair)
        if readings[0].empty:
            empty += [(filing, reading) for reading in readings if reading.fails[0]]
            continue
        tracker.monitor(monitor_id, filing, readings)
        if readings[0].monitor.by_window and (readings[0].measure.needs_rows or readings[0].rows.any()):
            with_rows.append(pair)
    # One damaged column breaks some monitors only, and the others prove nothing about it.
    at_fault = [incident.series for incident in tracker.unresolved.get(None, {}).values() if incident.cause == "error"]
    tracker.broken(None, unreadable, [] if set(at_fault).intersection(others) else sound)
    tracker.empty(empty, with_rows, whole and len(sound) == len(outcomes) and not any(it.empty for _, it in sound))


def _prune(memory: Memory, job: Job, request: Request, newest: datetime) -> None:
    """Counted back from the scan, so that work on old data keeps its results."""
    cutoff = point_of(before(min(newest, datetime.now(UTC)), str(request.retention), ZoneInfo("UTC")))
    if memory.ledger.connection.execute("SELECT 1 FROM readings WHERE point < ? LIMIT 1", [cutoff]).fetchall():
        depths: dict[str, int] = {}
        for monitor in next(other.monitors for other in request.others if other.table == job.table):
            series = identities(job.table, monitor)[-1]
            depths[series] = max(depths.get(series, 0), monitor.depth)
        prune(memory.ledger, cutoff, depths)
