"""Delete a source's old commits, events and job runs. This happens only if the `activity` block has a `retention`."""

from fieldhealth.store.connection import Connection
from fieldhealth.store.event_outcomes import IS_JUDGED_RUN

WRITES_KEPT = 10  # A table is judged by its earlier writes, even if it has been late for longer than the retention.
_DAY = 86_400_000_000
_OF_TABLE = "source_id IN (SELECT id FROM sources WHERE table_id = :table)"


def prune_commits(db: Connection, table: int, cutoff: int) -> None:
    if not db.has_rows(f"commits WHERE {_OF_TABLE} AND point < :at", table=table, at=cutoff):
        return
    query = f"""SELECT point FROM commits WHERE {_OF_TABLE}
                ORDER BY is_write DESC, point DESC LIMIT {WRITES_KEPT}"""
    keys = {"table": table, "cutoff": min(cutoff, *db.column(query, table=table))}
    if db.count_changed(f"DELETE FROM commits WHERE {_OF_TABLE} AND point < :cutoff", **keys):
        statement = f"""DELETE FROM commit_actions WHERE {_OF_TABLE} AND NOT EXISTS (
                            SELECT 1 FROM commits AS c
                            WHERE c.source_id = commit_actions.source_id AND c.version = commit_actions.version)"""
        db.execute(statement, table=table)
        statement = f"""DELETE FROM files WHERE {_OF_TABLE} AND removed IS NOT NULL AND NOT EXISTS (
                            SELECT 1 FROM commits AS c
                            WHERE c.source_id = files.source_id AND c.version <= files.removed)"""
        db.execute(statement, table=table)


def prune_events(db: Connection, source: int, cutoff: int) -> None:
    """Each pipeline keeps its last run, by which it is judged. An update that runs across the cutoff stays whole."""
    query = f"SELECT pipeline, update_id FROM events WHERE source_id = :id AND {IS_JUDGED_RUN} ORDER BY point"
    last_runs = [update or "" for update in dict(db.tuples(query, id=source)).values()]
    statement = f"""DELETE FROM events WHERE source_id = :id AND point < :cutoff
                    AND NOT coalesce(update_id, '') IN :kept
                    AND NOT (point >= :cutoff - {_DAY} AND coalesce(update_id, '') IN (
                        SELECT update_id FROM events
                        WHERE source_id = :id AND point >= :cutoff AND update_id IS NOT NULL))"""
    db.execute(statement, id=source, cutoff=cutoff, kept=last_runs)


def prune_job_runs(db: Connection, source: int, cutoff: int) -> None:
    db.execute("DELETE FROM job_runs WHERE source_id = :id AND start < :cutoff", id=source, cutoff=cutoff)
