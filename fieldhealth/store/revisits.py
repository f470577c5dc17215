"""The failing windows of a table's unresolved incidents, and when each was last read."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fieldhealth.store.connection import Connection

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
    start: str
    at: str
    source_version: str | None
    numbers: str
    read_at: int
    runs_between: int
    runs_since: int


class RevisitRepository:
    def __init__(self, db: Connection, table_id: int) -> None:
        self._db, self._table = db, table_id

    def has_failing_windows(self) -> bool:
        return bool(self._db.value(f"SELECT 1 {_FAILING} LIMIT 1", table=self._table))

    def failing_windows(self) -> list[WindowToRevisit]:
        query = f"""SELECT (SELECT name FROM monitors WHERE id = monitor_id), clock, start, at, empty
                    FROM (SELECT DISTINCT i.monitor_id, w.clock, w.start, w.at, w.empty AND i.group_id = 0 AS empty
                          {_FAILING})"""
        return list(map(WindowToRevisit._make, self._db.execute(query, table=self._table)))

    def visits(self) -> list[Visit]:
        query = f"SELECT {', '.join(Visit._fields)} FROM revisits WHERE table_id = :table"
        return list(map(Visit._make, self._db.execute(query, table=self._table)))

    def save(self, visits: Sequence[Visit]) -> None:
        rows = ((self._table, *visit) for visit in visits)
        self._db.execute_many("INSERT OR REPLACE INTO revisits VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def delete(self, visits: Collection[Visit]) -> None:
        statement = "DELETE FROM revisits WHERE (table_id, monitor, start, at) = (?, ?, ?, ?)"
        self._db.execute_many(statement, ((self._table, it.monitor, it.start, it.at) for it in visits))

    def mark_incomplete(self) -> None:
        """Say that there may be failing windows with no visit. The next run then goes through all of them."""
        self.save([Visit("", "", "", None, "", 0, 0, 0)])
