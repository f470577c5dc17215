"""The failing windows of a table's unresolved incidents, and when each was last read."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fieldhealth.store.connection import Connection

_FAILING = """incidents AS i CROSS JOIN incident_windows AS w ON w.incident_id = i.id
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
        return self._db.has_rows(_FAILING, table=self._table)

    def failing_windows(self) -> list[WindowToRevisit]:
        query = f"""SELECT (SELECT name FROM monitors WHERE id = monitor_id), clock, start, at, empty
                    FROM (SELECT DISTINCT i.monitor_id, w.clock, w.start, w.at, w.empty AND i.group_id = 0 AS empty
                          FROM {_FAILING}) AS failing ORDER BY start, at, monitor_id NULLS FIRST"""
        return list(map(WindowToRevisit._make, self._db.tuples(query, table=self._table)))

    def visits(self) -> list[Visit]:
        query = f"SELECT {', '.join(Visit._fields)} FROM revisits WHERE table_id = :table"
        return list(map(Visit._make, self._db.tuples(query, table=self._table)))

    def save(self, visits: Sequence[Visit]) -> None:
        changes = ", ".join(f"{name} = excluded.{name}" for name in Visit._fields[3:])
        on_conflict = f"ON CONFLICT (table_id, monitor, start, at) DO UPDATE SET {changes}"
        self._db.insert_rows("revisits", ((self._table, *visit) for visit in visits), on_conflict)

    def delete(self, visits: Collection[Visit]) -> None:
        statement = (
            "DELETE FROM revisits WHERE table_id = :table AND monitor = :monitor AND start = :start AND at = :at"
        )
        self._db.execute_many(statement, (visit._asdict() | {"table": self._table} for visit in visits))

    def mark_incomplete(self) -> None:
        """Say that there may be failing windows with no visit. The next run then goes through all of them."""
        self.save([Visit("", "", "", None, "", 0, 0, 0)])
