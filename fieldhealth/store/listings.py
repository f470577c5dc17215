"""The store as users see it: results, incidents and scores, in the form of a run's JSON."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

from fieldhealth.checks import rank
from fieldhealth.core.text import from_json
from fieldhealth.results.incident_list import folded
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.scans import NEWEST_POINT
from fieldhealth.store.tables import VISIBLE_TABLES

SCANS = f"""
    SELECT s.id, t.name AS "table", stored_at, seconds, status, backfill, t.project
    FROM scans AS s CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = s.table_id"""
RESULT_COLUMNS = """
    r.scan_id, t.name AS "table", m.name AS monitor, r.test, r.column_name AS "column", r.metric,
    r.mode, r.level, r.dimension, g.label AS "group", r.at, r.window_start, r.window_end, x.status,
    x.value, x.lower, x.upper, x.row_count AS "rows", x.failing, x.incident_id AS incident, x.message"""
FROM_RESULTS = f"""
    FROM readings AS r
    CROSS JOIN monitors AS m ON m.id = r.monitor_id
    CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = m.table_id
    CROSS JOIN results AS x ON x.reading_id = r.id
    CROSS JOIN groups AS g ON g.id = x.group_id"""
RESULTS = f"SELECT {RESULT_COLUMNS} {FROM_RESULTS}"
# A mute ends at its time, whether or not a run has stored that yet.
_MUTED = "(i.status = 'muted' AND i.muted_until > :utc_now)"
STATUS = f"""(CASE WHEN i.status != 'resolved' AND i.stopped_at IS NOT NULL THEN 'stopped'
                   WHEN i.status = 'muted' AND NOT {_MUTED} THEN 'open' ELSE i.status END)"""
# An unresolved child outlives its parent, whether or not a run has stored that yet.
PARENT = """(SELECT p.id FROM incidents AS p
             WHERE p.id = i.parent_id AND (p.status != 'resolved' OR i.status = 'resolved'))"""
CHILDREN = """(SELECT count(*) FROM incidents AS c
               WHERE c.parent_id = i.id AND (c.status = 'resolved') = (i.status = 'resolved'))"""
_FROM_INCIDENTS = f"""
    FROM incidents AS i CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = i.table_id
    LEFT JOIN monitors AS m ON m.id = i.monitor_id"""
MOST_FOLDED = 20_000  # A list reads this many incidents beyond its page, since children take up no lines.
INCIDENTS = f"""
    SELECT i.id, t.name AS "table", m.name AS monitor, g.label AS "group", {STATUS} AS status, i.level, i.cause,
           i.occurrences, i.level_shift, i.feedback, i.opened_at, i.last_seen_at,
           iif({_MUTED}, i.muted_until, NULL) AS muted_until, i.resolved_at, i.resolution, i.message, t.project,
           i.since, {PARENT} AS parent, {CHILDREN} AS children, i.owner, i.tags, i.description, i.runbook
    {_FROM_INCIDENTS} JOIN groups AS g ON g.id = i.group_id"""
ALL_MONITORS = f"{VISIBLE_TABLES} AS t CROSS JOIN monitors AS m ON m.table_id = t.id"
# It also finds a monitor whose name was given only for another of the tables.
NAMED_MONITORS = f"{ALL_MONITORS} AND t.name IN :tables AND +m.name IN :monitors"
MONITOR_ID = f"(SELECT m.id FROM {ALL_MONITORS} WHERE t.name = :table AND m.name = :monitor)"
# Whether `r` is a reading of the newest scan of `m`. A scan dated after now counts only if there is no other.
IS_NEWEST = f"""r.monitor_id = m.id AND r.series = m.series AND r.point = CASE
    WHEN m.newest_point <= :now THEN m.newest_point
    ELSE coalesce(({NEWEST_POINT} AND point <= :now), ({NEWEST_POINT})) END"""
# In this index the newest readings of all monitors lie together, and in the others each is on a page of its own.
NEWEST_READINGS = "readings AS r INDEXED BY readings_by_point"
_JOIN_LATEST = f"""CROSS JOIN readings AS r ON r.id = (
    SELECT id FROM {NEWEST_READINGS} WHERE {IS_NEWEST} ORDER BY urgency, id LIMIT 1)"""


def among_tables(names: Collection[str] | None) -> str:
    """The condition that the table `t` is in the parameter `tables`, or none if there are no names to choose by."""
    return "true" if names is None else "t.name IN :tables"


def monitor_parameters(monitors: Collection[tuple[str, str]]) -> Row:
    """The parameters of NAMED_MONITORS, from pairs of a table's name and a monitor's."""
    return {"tables": list({table for table, _ in monitors}), "monitors": list({name for _, name in monitors})}


def listed_rows(db: Connection, query: str, /, **parameters: Any) -> list[Row]:
    """Run a query, and turn stored JSON, flags, long numbers and windows back into values."""
    rows = [{name: _restored(name, value) for name, value in row.items()} for row in db.rows(query, **parameters)]
    for row in rows:
        if "window_start" in row:
            start, end = row.pop("window_start"), row.pop("window_end")
            row["window"] = {"start": start, "end": end} if start else None
    return rows


def _restored(name: str, value: Any) -> Any:
    if name in ("value", "lower", "upper") and isinstance(value, str):
        return Decimal(value) if "." in value else int(value)
    if name in ("group", "result", "samples", "changes", "tags") and value:
        return from_json(value)
    return bool(value) if name == "level_shift" else value


def _chosen_incidents(resolved: bool | None, also: str = "true") -> str:
    """The clauses after FROM. Written like this, the condition and the order use the same index."""
    condition = "true" if resolved is None else "(i.status = 'resolved') = false"
    order = "i.status = 'resolved', i.level != 'critical', i.level = 'info', i.id"
    if resolved:
        condition, order = "i.status = 'resolved'", "i.resolved_at DESC, i.id DESC"
    return f"""WHERE {condition} AND {also} AND (:table IS NULL OR t.name = :table)
               AND (:monitor IS NULL OR m.name = :monitor) AND (:level IS NULL OR i.level = :level)
               AND (:status IS NULL OR {STATUS} = :status) AND (:owner IS NULL OR i.owner = :owner)
               AND (:tag IS NULL OR :tag IN (SELECT value FROM json_each(i.tags)))
               ORDER BY {order} LIMIT :limit OFFSET :offset"""


class Listings:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def results(self, table: str | None, monitor: str | None, limit: int) -> list[Row]:
        query = f"""{RESULTS} WHERE (:table IS NULL OR t.name = :table) AND (:monitor IS NULL OR m.name = :monitor)
                    ORDER BY r.point DESC, r.id, x.group_id LIMIT :limit"""
        return listed_rows(self._db, query, table=table, monitor=monitor, limit=limit)

    def incidents(self, resolved: bool | None, **filters: Any) -> list[Row]:
        """`resolved` is None for all. The filters are table, monitor, level, status, owner, tag, limit and offset."""
        return listed_rows(self._db, f"{INCIDENTS} {_chosen_incidents(resolved)}", **filters)

    def folded_incidents(self, limit: int, offset: int = 0, **chosen: str | None) -> tuple[list[Row], int]:
        """One page of the list in which children are folded into their parents, and the number of lines up to its end.

        Only the incidents on the page are read whole.
        """
        filters = dict.fromkeys(("table", "monitor", "level", "status", "owner", "tag")) | chosen
        rank(filters["level"] or "info")  # This raises on an unknown level.
        lines = folded(self._incidents_for_lines(offset + limit, filters))[: offset + limit]
        ids = [line["id"] for line in lines[offset:]]
        by_id = {row["id"]: row for row in listed_rows(self._db, f"{INCIDENTS} WHERE i.id IN :ids", ids=ids)}
        return [by_id[id] for id in ids], len(lines)

    def _incidents_for_lines(self, lines: int, filters: Row) -> list[Row]:
        """Enough incidents to decide the first so many lines of the folded list."""

        def read(limit: int, also: str = "true", **parameters: Any) -> list[Row]:
            query = f"""SELECT i.id, {PARENT} AS parent, i.level, {STATUS} AS status {_FROM_INCIDENTS}
                        {_chosen_incidents(filters["status"] == "resolved", also)}"""
            return self._db.rows(query, **filters, **parameters, limit=limit, offset=0)

        most = lines + MOST_FOLDED
        for limit in (min(4 * lines, most), min(40 * lines, most)):
            if len(first := read(limit)) < limit:
                return first
            # These are sure to be lines, and only the relatives of the rows so far can come before them.
            if sum(row["parent"] is None and row["status"] != "stopped" for row in first) >= lines:
                families = list({row["parent"] or row["id"] for row in first})
                relatives = "SELECT id FROM incidents WHERE id IN :families OR parent_id IN :families"
                return read(most, f"i.id IN ({relatives})", families=families)
        return read(most)

    def incident(self, id: int) -> Row | None:
        found = listed_rows(self._db, f"{INCIDENTS} WHERE i.id = :id", id=id)
        if not found:
            return None
        query = "SELECT result, coalesce(samples, '[]') AS samples, commits AS changes FROM incidents WHERE id = :id"
        [details] = listed_rows(self._db, query, id=id)
        details["result"]["incident"] = id
        query = "SELECT time, author, event, detail FROM incident_events WHERE incident_id = :id ORDER BY id"
        details["events"] = self._db.rows(query, id=id)
        details["windows"] = self.failing_windows([id]).get(id, [])
        [keys] = self._db.rows("SELECT id, monitor_id, group_id, first_point FROM incidents WHERE id = :id", id=id)
        of_monitor = "AND r.monitor_id = :monitor_id" if keys["monitor_id"] else ""
        # The findings of a watched table share an incident, whatever their groups.
        of_group = "" if "findings" in details["result"] else "AND x.group_id = :group_id"
        query = f"""{RESULTS} WHERE x.incident_id = :id {of_monitor} AND r.point >= :first_point
                    {of_group} ORDER BY r.point DESC, r.id, x.group_id"""
        details["results"] = listed_rows(self._db, query, **keys)
        return found[0] | details

    def failing_windows(self, incidents: list[int]) -> dict[int, list[Row]]:
        """The `start` and `end` of each window that still fails, oldest first. A scan of all records has no window."""
        query = """SELECT incident_id, start, at FROM incident_windows CROSS JOIN incidents AS i ON i.id = incident_id
                   WHERE incident_id IN :ids AND i.windowed AND start != at GROUP BY 1, 2, 3 ORDER BY min(point), 2"""
        found: dict[int, list[Row]] = {}
        for id, start, end in self._db.tuples(query, ids=incidents):
            found.setdefault(id, []).append({"start": start, "end": end})
        return found

    def latest(self, monitors: Collection[tuple[str, str]] | None, now: int) -> list[Row]:
        query = f"""SELECT t.name AS "table", m.name AS monitor, r.at, r.window_start, r.window_end, r.status,
                           (SELECT stored_at FROM scans WHERE id = r.scan_id) AS last_run
                    FROM {ALL_MONITORS if monitors is None else NAMED_MONITORS} {_JOIN_LATEST} ORDER BY m.id"""
        rows = listed_rows(self._db, query, now=now, **monitor_parameters(monitors or ()))
        wanted = set(monitors or ())
        return [row for row in rows if monitors is None or (row["table"], row["monitor"]) in wanted]

    def latest_statuses(self, now: int) -> list[tuple[str, str, str, str | None]]:
        """The table, monitor, status and last run of each row of `latest`, for callers who read thousands."""
        query = f"""SELECT t.name, m.name, r.status, (SELECT stored_at FROM scans WHERE id = r.scan_id)
                    FROM {ALL_MONITORS} {_JOIN_LATEST}"""
        return self._db.tuples(query, now=now)

    def monitors_with_status(self, status: str | None, now: int) -> set[tuple[str, str]]:
        """The table and name of each monitor whose newest scan has this status, or any."""
        query = f"SELECT t.name, m.name FROM {ALL_MONITORS} {_JOIN_LATEST} WHERE :status IS NULL OR r.status = :status"
        return set(self._db.tuples(query, status=status, now=now))

    def monitor_names(self) -> list[Row]:
        return self._db.rows(f'SELECT t.name AS "table", m.name AS monitor FROM {ALL_MONITORS}')
