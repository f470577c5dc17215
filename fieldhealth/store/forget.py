"""Delete all that the store holds of one table."""

from fieldhealth.store.connection import Connection
from fieldhealth.store.outbox import OutboxRepository
from fieldhealth.store.tables import StoredTable


def _owned(table: str) -> str:
    return f"(SELECT id FROM {table} WHERE table_id = :table)"


_READINGS = f"readings WHERE monitor_id IN {_owned('monitors')}"
_PROFILE_ROWS = [
    f"profile_records WHERE window_id IN {_owned('profile_windows')}",
    f"profile_drift WHERE window_id IN {_owned('profile_windows')}",
    "profile_windows WHERE table_id = :table",
    "profiles WHERE table_id = :table",
]
_OTHER_ROWS = [
    f"""history WHERE table_ordinal = :ordinal
        AND series IN (SELECT series FROM {_READINGS} UNION SELECT series FROM monitors WHERE table_id = :table)""",
    f"results WHERE reading_id IN (SELECT id FROM {_READINGS})",
    _READINGS,
    *(
        f"{name} WHERE incident_id IN {_owned('incidents')}"
        for name in ("accepted", "incident_events", "incident_windows", "covered")
    ),
    *(
        f"{name} WHERE source_id IN {_owned('sources')}"
        for name in ("commits", "commit_actions", "files", "events", "job_runs")
    ),
    *(
        f"{name} WHERE table_id = :table"
        for name in ("incidents", "revisits", "deliveries", "scans", "monitors", "groups", "sources")
    ),
    "discovered WHERE table_id = :table",
    "maturity WHERE table_id = :table",
    "other_ages WHERE table_id = :table",
    "tables WHERE id = :table",
]


def forget(db: Connection, table: StoredTable, profiles_only: bool) -> int:
    """Return the number of rows that were deleted."""
    db.overwrite_deleted_data()
    if not profiles_only:
        OutboxRepository(db).remove_events_of(table)
        release = f"UPDATE incidents SET parent_id = NULL, grouped = false WHERE parent_id IN {_owned('incidents')}"
        db.execute(release, table=table.id)
    deleted = _PROFILE_ROWS if profiles_only else _PROFILE_ROWS + _OTHER_ROWS
    return sum(db.count_changed(f"DELETE FROM {rows}", table=table.id, ordinal=table.ordinal) for rows in deleted)
