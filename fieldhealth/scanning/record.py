"""Keep what a scan found: its monitors, incidents and results."""

import os
from collections.abc import Sequence
from pathlib import Path

from fieldhealth.incidents import Tracker, reconcile
from fieldhealth.report import Report
from fieldhealth.results import Reading
from fieldhealth.scanning.job import Job, Roster
from fieldhealth.scanning.plan import Task
from fieldhealth.store import Filing, Ledger, past

Outcome = tuple[Task, Filing, list[Reading]]


def record(
    ledger: Ledger, job: Job, outcomes: Sequence[Outcome], roster: Roster | None, store: Path, seconds: float
) -> bool:
    """Say whether the scan was a backfill, for any of its monitors."""
    late = past.backfills(ledger, {task.title: filing for task, filing, _ in outcomes})
    project = None
    if roster:
        project = Path(os.path.relpath(roster.file, store.parent)).as_posix()
        reconcile(ledger, project, roster.series, retire=len(late) < len(outcomes))
    ids = ledger.enrol({task.title: filing.series for task, filing, _ in outcomes}, project)
    tracker = Tracker(ledger)
    empty, with_rows = [], []
    for task, filing, readings in outcomes:
        if task.title in late or task.problem:
            continue
        if not task.why_empty:
            with_rows.append(filing.clock)
        if task.why_empty and not readings[0].judged.any():
            empty += [(filing, reading) for reading in readings if reading.fails[0]]
        else:
            tracker.monitor(ids[task.title], filing, readings)
    tracker.table(empty, set(with_rows), whole=job.whole and len(with_rows) == len(outcomes))
    status = Report([reading for _, _, readings in outcomes for reading in readings]).status
    found = {ids[task.title]: (filing, readings) for task, filing, readings in outcomes}
    ledger.put(status, bool(late), seconds, found)
    return bool(late)
