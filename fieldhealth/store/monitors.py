"""The monitors that have run on a table, and the groups that they have seen."""

from collections.abc import Mapping
from typing import NamedTuple

from fieldhealth.core.groups import Groups
from fieldhealth.core.text import from_json
from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import MANAGED_TABLES, StoredTable

WHOLE_TABLE = 0  # The group id of a result that is not grouped.


class StoredMonitor(NamedTuple):
    id: int
    table: str
    name: str
    series: str
    in_project: bool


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
        return dict(self._db.execute("SELECT name, id FROM monitors WHERE table_id = :table", table=table.id))

    def of_project(self) -> list[StoredMonitor]:
        query = f"""SELECT m.id, t.name, m.name, m.series, m.in_project
                    FROM {MANAGED_TABLES} AS t CROSS JOIN monitors AS m ON m.table_id = t.id"""
        return list(map(StoredMonitor._make, self._db.execute(query)))

    def rename(self, id: int, name: str) -> None:
        self._db.update("monitors", id, {"name": name})

    def retire(self, id: int) -> None:
        self._db.update("monitors", id, {"in_project": False})


class GroupRepository:
    """Results and history refer to a group by its id."""

    def __init__(self, db: Connection, table: StoredTable) -> None:
        self._db, self._table = db, table.name
        # Many monitors share one Groups object. It is kept here, so that its id() is not reused.
        self._known: dict[int, tuple[Groups, list[int]]] = {}

    def ids(self, groups: Groups) -> list[int]:
        """The id of each group. Those that the store lacks are added."""
        if not groups.columns:
            return [WHOLE_TABLE]
        if id(groups) not in self._known:
            self._mask_stored(groups)
            ids = self._look_up(groups)
            if new := [index for index, found in enumerate(ids) if found is None]:
                identities, labels = [groups.identities[at] for at in new], [groups.json[at] for at in new]
                self._db.insert_columns(
                    "groups", {"table_name": [self._table], "identity": identities, "label": labels}
                )
                ids = self._look_up(groups)
            self._known[id(groups)] = groups, ids
        return self._known[id(groups)][1]

    def by_ids(self, columns: tuple[str, ...], ids: list[int]) -> Groups:
        rows = self._db.rows("SELECT id, identity, label FROM groups WHERE id IN :ids ORDER BY id", ids=ids)
        groups = Groups(columns, [tuple(from_json(row["label"]).values()) for row in rows])
        groups.identities = [row["identity"] for row in rows]
        self._known[id(groups)] = groups, [row["id"] for row in rows]
        return groups

    def _look_up(self, groups: Groups) -> list[int]:
        query = """SELECT g.id FROM json_each(:identities) AS j
                   LEFT JOIN groups AS g ON g.table_name = :table AND g.identity = j.value ORDER BY j.key"""
        return self._db.column(query, identities=groups.identities, table=self._table)

    def _mask_stored(self, groups: Groups) -> None:
        """A group that was stored before its value became a ${NAME} keeps its id, and loses the value."""
        if groups.masked:
            self._db.overwrite_deleted_data()
            self._db.execute_many(
                "UPDATE OR IGNORE groups SET identity = ?, label = ? WHERE table_name = ? AND identity = ?",
                [(groups.identities[at], groups.json[at], self._table, plain) for at, plain in groups.masked.items()],
            )
