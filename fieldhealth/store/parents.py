"""Read what the grouping of incidents needs, and store the parents that it finds."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from fieldhealth.checks import rank
from fieldhealth.core.windows import point_of
from fieldhealth.results.symptoms import Symptom, symptom_of
from fieldhealth.store.connection import Connection
from fieldhealth.store.tables import MANAGED_TABLES

_OURS = f"incidents AS i CROSS JOIN {MANAGED_TABLES} AS t ON t.id = i.table_id AND (:name IS NULL OR t.name = :name)"
_ORPHAN = """i.status != 'resolved' AND +i.parent_id IS NOT NULL
             AND (SELECT status FROM incidents WHERE id = i.parent_id) = 'resolved'"""
_RESULT_KEYS = ("test", "value", "lower", "column", "window")


class Fault(NamedTuple):
    """An incident, as the grouping sees it. Times are points."""

    id: int
    table: str
    symptom: Symptom
    test: str
    column: str | None
    level: int  # Its rank.
    start: int  # Of its first failing window.
    first_point: int
    last_point: int
    last_good: int  # When a late table was last written. For any other it is `start`.
    windowed: bool
    ongoing: bool  # It has neither stopped nor been resolved.
    new: bool  # It has not been grouped yet.
    parent: int | None
    outlived: int | None  # The resolved parent that it had until now.
    error: str | None  # The message of a table that cannot be read.


class ParentRepository:
    """A method that takes a `table` covers all the project's tables without one."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def any_ungrouped(self, table: str | None = None) -> bool:
        """Whether an incident is new, or has outlived its parent."""
        in_any_project = self._db.has_rows("incidents WHERE NOT grouped")
        return in_any_project and self._db.has_rows(f"{_OURS} WHERE NOT i.grouped", name=table)

    def release_orphans(self, table: str | None = None) -> dict[int, list[int]]:
        """Have the unresolved children of resolved parents grouped anew, and return them by their former parent."""
        orphans: dict[int, list[int]] = {}
        query = f"SELECT i.id, i.parent_id FROM {_OURS} WHERE {_ORPHAN}"
        for id, parent in sorted(self._db.tuples(query, name=table)):
            orphans.setdefault(parent, []).append(id)
        statement = "UPDATE incidents SET grouped = false WHERE id IN :ids"
        self._db.execute(statement, ids=[id for ids in orphans.values() for id in ids])
        return orphans

    def faults(self, table: str | None = None) -> list[Fault]:
        """The unresolved incidents, and those that were resolved before they could be grouped."""
        select = f"""
            SELECT i.id, t.name, cause, monitor_id IS NOT NULL, group_id > 0, result, level, since, first_point,
                   last_point, status != 'resolved' AND stopped_at IS NULL, NOT grouped, parent_id, {_ORPHAN},
                   message, metric
            FROM {_OURS}"""
        query = f"{select} WHERE NOT grouped UNION ALL {select} WHERE status != 'resolved' AND grouped"
        faults = []
        for row in sorted(self._db.tuples(query, name=table)):
            id, table, cause, has_monitor, has_group, result, level, since, first, last = row[:10]
            ongoing, new, parent, is_orphan, message, metric = row[10:]
            test, value, lower, column, window = map(json.loads(result).get, _RESULT_KEYS)
            symptom = symptom_of(cause, has_monitor, has_group, test, metric, value, lower)
            start = min(_point_at(since), first - 1)  # A scan without a window counts as a very short one.
            last_good = min(start, last - int(value * 1e6)) if symptom == "late" and value else start
            timing = start, first, last, last_good, bool(window), ongoing
            parent, outlived = (None, parent) if is_orphan else (parent, None)
            error = message if symptom == "unreadable" else None
            faults.append(Fault(id, table, symptom, test, column, rank(level), *timing, new, parent, outlived, error))
        return faults

    def save(self, parents: Mapping[int, int | None]) -> None:
        """Give these incidents their parents, and count them as grouped."""
        for id, parent in parents.items():
            self._db.update("incidents", id, {"parent_id": parent, "grouped": True})
        # A parent that has become a child hands on its resolved children too.
        statement = """UPDATE incidents
                       SET parent_id = (SELECT parent_id FROM incidents AS p WHERE p.id = incidents.parent_id)
                       WHERE parent_id IN :ids"""
        children = [id for id, parent in parents.items() if parent]
        self._db.execute(statement, ids=children)
        # A parent may have opened and ended within one run. The children that outlive it must be grouped again.
        self._db.execute(f"UPDATE incidents AS i SET grouped = false WHERE id IN :ids AND {_ORPHAN}", ids=children)

    def collected_delta_tables(self) -> list[str]:
        query = f"SELECT name FROM sources CROSS JOIN {MANAGED_TABLES} AS t ON t.id = table_id WHERE kind = 'delta'"
        return self._db.column(query)

    def children(self, parent: int) -> list[int]:
        """Those that are unresolved."""
        query = "SELECT id FROM incidents WHERE parent_id = :parent AND status != 'resolved' ORDER BY id"
        return self._db.column(query, parent=parent)


@lru_cache(maxsize=1_024)
def _point_at(time: str) -> int:
    return point_of(datetime.fromisoformat(time))
