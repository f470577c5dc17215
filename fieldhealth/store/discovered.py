"""What a project has found out about its tables: where discovered ones are, their timestamps and matched columns."""

import json
from collections.abc import Mapping
from dataclasses import field

from fieldhealth.core.value_classes import value_class
from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import VISIBLE_TABLES, TableRepository


@value_class
class Discovered:
    """The comments on the table `discovered` in schema.sql explain the fields."""

    origin: str | None = None
    path: tuple[str, ...] = ()
    timestamp: str | None = None
    schedule: str | None = None
    chosen_at: int | None = None
    columns: Mapping[str, list[str]] = field(default_factory=dict)


class DiscoveredRepository:
    def __init__(self, db: Connection, tables: TableRepository) -> None:
        self._db, self._tables = db, tables

    def all(self) -> dict[str, Discovered]:
        query = f"""SELECT name, origin, path, timestamp, schedule, chosen_at, columns
                    FROM {VISIBLE_TABLES} AS t CROSS JOIN discovered ON table_id = t.id ORDER BY name"""
        return {
            name: Discovered(origin, tuple(json.loads(path)), timestamp, schedule, chosen_at, json.loads(columns))
            for name, origin, path, timestamp, schedule, chosen_at, columns in self._db.tuples(query)
        }

    def version(self) -> tuple[int, int]:
        """It changes whenever a row does."""
        [(count, newest)] = self._db.tuples("SELECT count(*), coalesce(max(id), 0) FROM discovered")
        return count, newest

    def save(self, name: str, found: Discovered) -> None:
        table = self._tables.register(name).id
        self._db.execute("DELETE FROM discovered WHERE table_id = :table", table=table)
        as_json = {"path": json.dumps(found.path), "columns": json.dumps(found.columns)}
        self._db.insert("discovered", {"table_id": table, **vars(found), **as_json})
