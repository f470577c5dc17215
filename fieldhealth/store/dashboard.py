"""The queries of the web page's lists. Each one uses an index, so it does not slow down as the store grows."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from fieldhealth.core.windows import EPOCH, TICK, utc_text
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.listings import (
    ALL_MONITORS,
    FROM_RESULTS,
    INCIDENTS,
    IS_NEWEST,
    MONITOR_ID,
    NAMED_MONITORS,
    NEWEST_READINGS,
    RESULT_COLUMNS,
    RESULTS,
    among_tables,
    listed_rows,
    monitor_parameters,
)
from fieldhealth.store.scans import STATUS_BY_URGENCY
from fieldhealth.store.tables import VISIBLE_TABLES

_VALUE, _LOWER, _UPPER = (f"as_number(x.{name})" for name in ("value", "lower", "upper"))
_BELOW, _ABOVE = f"{_LOWER} - {_VALUE}", f"{_VALUE} - {_UPPER}"
_DISTANCE_FROM_BAND = f"""coalesce(greatest(coalesce({_BELOW}, {_ABOVE}), coalesce({_ABOVE}, {_BELOW}))
                                   / nullif(abs(coalesce({_UPPER}, 0)) + abs(coalesce({_LOWER}, 0)), 0), {_VALUE})"""

_FAILED = STATUS_BY_URGENCY.index("failed")
_ALONE = {status: frozenset({status}) for status in STATUS_BY_URGENCY}
_DAY = 86_400_000_000

# Whether the result `x` of the reading `r` would pass now. Accepting a failure moves no fixed bound.
_MADE_NORMAL = """EXISTS (
    SELECT 1 FROM incidents AS i WHERE i.id = x.incident_id AND i.resolution IN ('accepted', 'false_alarm')
        AND x.status = 'failed' AND (r.mode IN ('auto', 'rolling', 'watch') OR r.test = 'schema'))"""

NewestStatuses = dict[str, tuple[int, frozenset[str]]]  # The point and the statuses, by the monitor's name.


class DashboardQueries:
    def __init__(self, db: Connection, now: int) -> None:
        self._db, self._now = db, now

    def last_scans(self, tables: Collection[str] | None) -> dict[str, Row]:
        """The status and time of each table's last scan that was no backfill."""
        query = f"""SELECT t.name, s.status, s.stored_at AS last_run FROM {VISIBLE_TABLES} AS t CROSS JOIN scans AS s
                    ON s.id = (SELECT max(id) FROM scans WHERE table_id = t.id AND NOT backfill)
                    WHERE {among_tables(tables)} ORDER BY s.id"""
        return {row.pop("name"): row for row in self._db.rows(query, tables=list(tables or ()))}

    def newest_statuses(self, tables: Collection[str] | None) -> defaultdict[str, NewestStatuses]:
        """By table, the point of each monitor's newest scan, and the set of the statuses of its groups.

        Missing data that opened an incident counts as failed, and a failure that a person has since made normal as
        passed. A future scan counts only if there is no other.
        """
        status = f"""CASE WHEN x.incident_id IS NULL OR x.status = 'error' THEN x.status
                          WHEN {_MADE_NORMAL} THEN 'passed' ELSE 'failed' END"""
        query = f"""SELECT DISTINCT m.id, t.name, m.name, r.point, {status} FROM {ALL_MONITORS}
                    CROSS JOIN {NEWEST_READINGS} ON {IS_NEWEST}
                    CROSS JOIN results AS x ON x.reading_id = r.id WHERE {among_tables(tables)}"""
        found: defaultdict[str, NewestStatuses] = defaultdict(dict)
        rows, last_id = self._db.tuples(query, now=self._now, tables=list(tables or ())), None
        for id, table, monitor, point, status in sorted(rows):
            statuses = found[table][monitor][1] | _ALONE[status] if id == last_id else _ALONE[status]
            found[table][monitor], last_id = (point, statuses), id
        return found

    def days_of(self, tables: Collection[str], days: int) -> Row:
        """The last `days` up to the newest scan, and under `statuses` each table's worst status on each of them."""
        last = self._db.value("SELECT max(point) FROM scans WHERE point <= :now", now=self._now) or self._now
        # An incident may have failing windows from before the first run, which have no results.
        query = f"""SELECT t.name, r.day, min(r.urgency) FROM {ALL_MONITORS} AND t.name IN :tables
                    CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.point BETWEEN :since AND :last GROUP BY 1, 2
                    UNION ALL
                    SELECT t.name, substr(w.start, 1, 10), {_FAILED} FROM {VISIBLE_TABLES} AS t
                    CROSS JOIN incidents AS i ON i.table_id = t.id AND t.name IN :tables AND i.status != 'resolved'
                    CROSS JOIN incident_windows AS w ON w.incident_id = i.id AND w.point BETWEEN :since AND :last
                    WHERE i.cause = 'failed' AND i.windowed"""
        rows = self._db.tuples(query, tables=list(tables), since=last - (days + 1) * _DAY, last=last)
        statuses: dict[str, dict[str, str]] = {}
        for table, day, urgency in sorted(rows, key=lambda row: -row[2]):
            statuses.setdefault(table, {})[day] = STATUS_BY_URGENCY[urgency]
        last_day = datetime.fromisoformat(max([_as_text(last - 1)[:10], *(day for _, day, _ in rows)])).date()
        return {"days": [str(last_day - timedelta(back)) for back in reversed(range(days))], "statuses": statuses}

    def findings(self, table: str, day: str | None, limit: int) -> list[Row]:
        """A table's newest results that failed, could not run or had no data, on one day or on any."""
        worst = f"""SELECT r.id FROM {ALL_MONITORS} CROSS JOIN readings AS r ON r.monitor_id = m.id
                    WHERE t.name = :table AND r.status NOT IN ('passed', 'learning') AND (:day IS NULL OR r.day = :day)
                    ORDER BY r.point DESC, r.urgency, r.id LIMIT :limit"""
        query = f"""{RESULTS} WHERE r.id IN ({worst}) AND x.status NOT IN ('passed', 'learning')
                    ORDER BY r.point DESC, r.urgency, r.id, x.incident_id IS NULL, x.group_id LIMIT :limit"""
        return listed_rows(self._db, query, table=table, day=day, limit=limit)

    def incident_counts(self, tables: Collection[str] | None) -> list[tuple[str, str, bool, int]]:
        """The number of unresolved incidents, after their table, their level and whether they have stopped."""
        query = f"""SELECT t.name, level, stopped_at IS NOT NULL, count(*)
                    FROM {VISIBLE_TABLES} AS t CROSS JOIN incidents ON table_id = t.id
                    WHERE status != 'resolved' AND {among_tables(tables)} GROUP BY 1, 2, 3"""
        return self._db.tuples(query, tables=list(tables or ()))

    def latest_failures(self, table: str, limit: int) -> list[Row]:
        """The `id` of each of a table's unresolved incidents, the most serious first, and its latest `result`."""
        query = f"""SELECT i.id, i.result FROM {VISIBLE_TABLES} AS t CROSS JOIN incidents AS i ON i.table_id = t.id
                    WHERE t.name = :table AND i.status != 'resolved'
                    ORDER BY i.level != 'critical', i.level = 'info', i.id LIMIT :limit"""
        return listed_rows(self._db, query, table=table, limit=limit)

    def incident_context(self, incident: Row) -> Row:
        """Its `parent_incident`, its `child_incidents` by urgency, and whether its table is a `collected` source."""
        parents = listed_rows(self._db, f"{INCIDENTS} WHERE i.id = :id", id=incident["parent"])
        query = f"""{INCIDENTS} WHERE i.parent_id = :id
                    ORDER BY i.status = 'resolved', i.level != 'critical', i.level = 'info', i.id"""
        children = listed_rows(self._db, query, id=incident["id"])
        query = "SELECT 1 FROM incidents AS i CROSS JOIN sources AS s ON s.table_id = i.table_id WHERE i.id = :id"
        collected = incident["result"]["test"] == "collect" or bool(self._db.value(query, id=incident["id"]))
        return {"parent_incident": next(iter(parents), None), "child_incidents": children, "collected": collected}

    def monitors_with_incidents(self) -> set[tuple[str, str]]:
        """The table and name of each monitor that has an unresolved incident."""
        query = f"""SELECT DISTINCT t.name, m.name FROM incidents AS i CROSS JOIN monitors AS m ON m.id = i.monitor_id
                    CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = m.table_id WHERE i.status != 'resolved'"""
        return set(self._db.tuples(query))

    def recent_scans(self, monitors: Collection[tuple[str, str]], scans: int) -> dict[tuple[str, str], list[Row]]:
        """The time and status of each monitor's last scans, oldest first."""
        first = (
            "SELECT DISTINCT point FROM readings WHERE monitor_id = m.id ORDER BY point DESC LIMIT 1 OFFSET :scans - 1"
        )
        query = f"""SELECT t.name AS "table", m.name, r.point, r.at, r.window_start, r.window_end, r.status
                    FROM {NAMED_MONITORS}
                    CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.point >= coalesce(({first}), -{2**62})
                    ORDER BY r.point, r.urgency, r.id"""
        found: dict[tuple[str, str], dict[int, Row]] = {key: {} for key in monitors}
        for row in listed_rows(self._db, query, scans=scans, **monitor_parameters(monitors)):
            shown = {key: row[key] for key in ("at", "window", "status")}
            found.get((row["table"], row["name"]), {}).setdefault(row["point"], shown)
        return {key: list(by_point.values()) for key, by_point in found.items()}

    def newest_results(self, table: str, monitor: str, limit: int, offset: int) -> list[Row]:
        """The results of a monitor's newest scan, worst first. Each has its `group_id`."""
        newest = f"SELECT r.id FROM monitors AS m CROSS JOIN {NEWEST_READINGS} ON {IS_NEWEST} WHERE m.id = {MONITOR_ID}"
        query = f"""SELECT x.group_id, {RESULT_COLUMNS} {FROM_RESULTS} WHERE r.id IN ({newest})
                    ORDER BY x.incident_id IS NULL, x.status = 'passed', x.status != 'failed',
                        {_DISTANCE_FROM_BAND} DESC NULLS LAST, x.group_id, x.reading_id
                    LIMIT :limit OFFSET :offset"""
        return listed_rows(self._db, query, table=table, monitor=monitor, limit=limit, offset=offset, now=self._now)

    def earlier_monitors(self, table: str, monitor: str, test: str, column: str | None) -> list[str]:
        """The names under which this test of this column has run on the table, apart from the monitor as it is now."""
        newest = "SELECT id FROM readings WHERE monitor_id = m.id ORDER BY point DESC LIMIT 1"
        query = f"""SELECT m.name FROM {ALL_MONITORS} CROSS JOIN readings AS r ON r.id = ({newest})
                    WHERE t.name = :table AND CASE WHEN m.name = :monitor
                        THEN EXISTS (SELECT 1 FROM readings WHERE monitor_id = m.id AND series != m.series)
                        ELSE r.test = :test AND coalesce(r.column_name, '') = :column END
                    ORDER BY r.point DESC"""
        return self._db.column(query, table=table, monitor=monitor, test=test, column=column or "")

    def watch_results(self, table: str, monitor: str, limit: int) -> list[Row]:
        """A watched table's last results, the newest scan first, and each scan's findings in their order."""
        query = f"""{RESULTS} WHERE r.monitor_id = {MONITOR_ID} AND r.series = m.series
                    ORDER BY r.point DESC, r.id, x.group_id LIMIT :limit"""
        return listed_rows(self._db, query, table=table, monitor=monitor, limit=limit)

    def last_scheduled_scan(self) -> str | None:
        query = f"""SELECT stored_at FROM scans AS s CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = s.table_id
                    WHERE scheduled ORDER BY s.id DESC LIMIT 1"""
        time: str | None = self._db.value(query)
        return time


def _as_text(point: int) -> str:
    return utc_text(EPOCH + point * TICK)
