"""A pipeline's failed run opens an incident, and its next good one resolves it."""

import sqlite3
from collections.abc import Iterator

from fieldhealth.activity.verdicts import Judge, Verdict
from fieldhealth.store import past
from fieldhealth.store.activity import Known


def verdicts(connection: sqlite3.Connection, judge: Judge, source: Known) -> Iterator[Verdict]:
    """For each pipeline in the log: the runs that ended since the last one judged, else the newest."""
    query = """SELECT pipeline, point, update_id, outcome FROM events
               WHERE source_id = ? AND outcome NOT NULL AND outcome != 'CANCELED' AND point <= ? ORDER BY point"""
    runs: dict[str | None, list[tuple[int, str | None, str]]] = {}
    for pipeline, point, update, outcome in connection.execute(query, [source.id, judge.until]):
        runs.setdefault(pipeline, []).append((point, update, outcome))
    for pipeline, own in runs.items():
        monitor = judge.watch("run", name=f"run:{pipeline}"[:200] if pipeline else None)
        for at in past.unjudged(connection, source.name, monitor.title, [point for point, *_ in own]):
            point, update, outcome = own[at]
            told = f"the update {update} {outcome.lower()}" if update else f"an update {outcome.lower()}"
            yield judge.outcome(source.name, monitor, point, outcome == "FAILED", told)
