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
        self._db.insert_rows(
            "monitors",
            ((table.id, name, in_project, it) for name, it in series.items()),
            """ON CONFLICT (table_id, name) DO UPDATE
               SET in_project = monitors.in_project OR excluded.in_project, series = excluded.series,
                   newest_point = NULL
               WHERE (excluded.in_project AND NOT monitors.in_project) OR monitors.series != excluded.series""",
            columns=("table_id", "name", "in_project", "series"),
        )
        return self.ids(table)

    def of_project(self) -> Iterator[StoredMonitor]:
        query = f"""SELECT m.id, t.name, m.name, m.series
                    FROM {MANAGED_TABLES} AS t CROSS JOIN monitors AS m ON m.table_id = t.id
                    WHERE in_project ORDER BY t.id, m.name"""
        return map(StoredMonitor._make, self._db.tuples(query))

    def ids(self, table: StoredTable) -> dict[str, int]:
        """The id of each monitor that has run on the table, by its name."""
        return dict(self._db.tuples("SELECT name, id FROM monitors WHERE table_id = :table", table=table.id))

    def rename(self, id: int, name: str) -> None:
        self._db.update("monitors", id, {"name": name})

    def set_in_project(self, id: int, in_project: bool) -> None:
        self._db.update("monitors", id, {"in_project": in_project})
