"""The failing windows of a table's unresolved incidents, and when each was last read."""

from collections.abc import Sequence
from typing import NamedTuple

from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import StoredTable

_FAILING = """FROM incidents AS i CROSS JOIN incident_windows AS w ON w.incident_id = i.id
              WHERE i.status != 'resolved' AND i.table_id = :table AND i.windowed"""


class WindowToRevisit(NamedTuple):
    monitor: str | None
    clock: str
    start: str
    at: str
    empty: bool


class Visit(NamedTuple):
    """The last time that one monitor read one failing window. The table `revisits` explains the fields."""

    monitor: str
    point: int
    source_version: str | None
    numbers: str
    read_at: int
    runs_between: int
    runs_since: int


class RevisitRepository:
    def __init__(self, db: Connection, table: StoredTable) -> None:
        self._db, self._table = db, table.id

    def has_failing_windows(self) -> bool:
        return bool(self._db.value(f"SELECT 1 {_FAILING} LIMIT 1", table=self._table))

    def failing_windows(self) -> list[WindowToRevisit]:
        query = f"""SELECT (SELECT name FROM monitors WHERE id = monitor_id), clock, start, at, empty
                    FROM (SELECT DISTINCT i.monitor_id, w.clock, w.start, w.at, w.empty {_FAILING})"""
        return list(map(WindowToRevisit._make, self._db.execute(query, table=self._table)))

    def visits(self) -> dict[tuple[str, int], Visit]:
        query = f"SELECT {', '.join(Visit._fields)} FROM revisits WHERE table_id = :table"
        return {(it.monitor, it.point): it for it in map(Visit._make, self._db.execute(query, table=self._table))}

    def save(self, visits: Sequence[Visit]) -> None:
        """The visits to windows that no longer fail are deleted."""
        if visits:
            rows = ((self._table, *visit) for visit in visits)
            self._db.execute_many("INSERT OR REPLACE INTO revisits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            statement = f"DELETE FROM revisits WHERE table_id = :table AND point NOT IN (SELECT w.point {_FAILING})"
            self._db.execute(statement, table=self._table)
