"""The monitors that have run on each table."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import MANAGED_TABLES, StoredTable


class StoredMonitor(NamedTuple):
    id: int
    table: str
    name: str
    series: str


class MonitorRepository:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def register(self, table: StoredTable, series: Mapping[str, str], in_project: bool) -> dict[str, int]:
        """Note the series of each monitor by its name, and return the ids of all the table's monitors."""
        self._db.execute_many(
            """INSERT INTO monitors (table_id, name, in_project, series) VALUES (:table, :name, :in_project, :series)
               ON CONFLICT (table_id, name) DO UPDATE SET in_project = in_project OR :in_project, series = :series
               WHERE (:in_project AND NOT in_project) OR series != :series""",
            [{"table": table.id, "name": name, "in_project": in_project, "series": it} for name, it in series.items()],
        )
        return self.ids(table)

    def of_project(self) -> Iterator[StoredMonitor]:
        query = f"""SELECT m.id, t.name, m.name, m.series
                    FROM {MANAGED_TABLES} AS t CROSS JOIN monitors AS m ON m.table_id = t.id WHERE in_project"""
        return map(StoredMonitor._make, self._db.execute(query))

    def ids(self, table: StoredTable) -> dict[str, int]:
        """The id of each monitor that has run on the table, by its name."""
        return dict(self._db.execute("SELECT name, id FROM monitors WHERE table_id = :table", table=table.id))

    def rename(self, id: int, name: str) -> None:
        self._db.update("monitors", id, {"name": name})

    def set_in_project(self, id: int, in_project: bool) -> None:
        self._db.update("monitors", id, {"in_project": in_project})
