"""The queries of the web page on activity."""

import json

from fieldhealth.core.windows import EPOCH, TICK, utc_text
from fieldhealth.store.activity import ActivityRepository
from fieldhealth.store.activity_views import SCANS_AS_RUNS
from fieldhealth.store.connection import Connection, Row, as_limit
from fieldhealth.store.event_outcomes import ENDS_UPDATE, IS_JUDGED_RUN, IS_VALIDATION
from fieldhealth.store.listings import RESULTS, listed_rows
from fieldhealth.store.tables import VISIBLE_TABLES

MOST_DAYS_DRAWN = 730
_DAY = 86_400_000_000
_JOIN_SOURCE = f"""CROSS JOIN sources AS s ON s.id = source_id
                   CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = s.table_id AND (:source IS NULL OR t.name = :source)"""
_COMMITS = f"""
    SELECT t.name AS source, c.*, iif(is_write, 'writes', 'other commits') AS kind FROM commits AS c {_JOIN_SOURCE}
    WHERE point >= :since ORDER BY point DESC, c.source_id DESC, c.version DESC LIMIT :limit"""
_RUNS = f"""
    SELECT point, source, update_id, outcome, is_validation,
           iif(outcome = 'FAILED' AND NOT is_validation, 'failed runs', 'other runs') AS kind FROM (
        SELECT * FROM (SELECT point, t.name AS source, update_id, outcome, {IS_VALIDATION} AS is_validation, 0 AS id
                       FROM events {_JOIN_SOURCE}
                       WHERE {ENDS_UPDATE} AND point >= :since ORDER BY point DESC LIMIT :limit) AS updates
        UNION ALL
        SELECT * FROM (SELECT ended, pipeline, update_id, outcome, false, id FROM ({SCANS_AS_RUNS}) AS runs
                       WHERE :source IS NULL AND stored_at >= :since_text
                       ORDER BY stored_at DESC, id DESC LIMIT :limit) AS own
    ) AS runs ORDER BY point DESC, id DESC, source, update_id LIMIT :limit"""
_ACTIVE_SOURCES = f"""sources AS s CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = s.table_id
                      AND s.status = 'active' AND (:source IS NULL OR t.name = :source)"""
_SOURCES = f"""
    SELECT s.id, table_id, name, kind, error, checkpoint FROM {_ACTIVE_SOURCES}
    ORDER BY NOT EXISTS (SELECT 1 FROM incidents WHERE table_id = t.id AND status != 'resolved'), name
    LIMIT :limit OFFSET :offset"""
_INCIDENTS = """
    SELECT i.id, i.table_id, iif(i.cause = 'error', NULL, m.name) AS monitor
    FROM incidents AS i LEFT JOIN monitors AS m ON m.id = i.monitor_id
    WHERE i.table_id IN :tables AND i.status != 'resolved' ORDER BY i.id"""
_NEWEST_EXPECTATIONS = f"""
    SELECT (SELECT id FROM readings WHERE monitor_id = m.id ORDER BY point DESC LIMIT 1) FROM {_ACTIVE_SOURCES}
    CROSS JOIN monitors AS m ON m.table_id = t.id WHERE s.kind = 'events' AND substr(m.name, 1, 12) = 'expectation:'"""


class ActivityPageQueries:
    def __init__(self, db: Connection, now: int) -> None:
        self._db, self._now = db, now

    def sources(self, source: str | None, limit: int, offset: int) -> list[Row]:
        """Those with `incidents` come first. `last` is the time of the last write or run that counts in judging."""
        sources = self._db.rows(_SOURCES, source=source, limit=limit, offset=offset)
        incidents = self._db.rows(_INCIDENTS, tables=[row["table_id"] for row in sources])
        query = f"SELECT source_id, max(point) FROM events WHERE {IS_JUDGED_RUN} AND source_id IN :ids GROUP BY 1"
        last_runs = dict(self._db.tuples(query, ids=[row["id"] for row in sources if row["kind"] == "events"]))
        for row in sources:
            checkpoint = json.loads(row.pop("checkpoint"))
            is_table = row["kind"] == "delta"
            row["point"] = self._last_write(row["table_id"], checkpoint) if is_table else last_runs.get(row["id"])
            row["last"] = None if row["point"] is None else _as_text(row["point"])
            row["version"] = checkpoint.get("version") if is_table else None
            row["incidents"] = [it for it in incidents if it["table_id"] == row["table_id"]]
        return sources

    def newest(self, source: str | None, limit: int) -> Row:
        """The newest `commits` and `runs`."""
        keys = {"source": source, "limit": limit, "since": -(2**63), "since_text": ""}
        return {
            name: [row | {"timestamp": _as_text(row["point"])} for row in self._db.rows(query, **keys)]
            for name, query in (("commits", _COMMITS), ("runs", _RUNS))
        }

    def expectations(self, source: str | None, limit: int) -> list[Row]:
        """The newest result of each expectation, worst first."""
        query = f"""{RESULTS} WHERE r.id IN ({_NEWEST_EXPECTATIONS}) AND x.failing IS NOT NULL
                    ORDER BY x.status != 'failed', as_number(x.value) DESC, m.name LIMIT :limit"""
        return listed_rows(self._db, query, source=source, limit=limit)

    def by_day(self, source: str | None, last: int, days: int) -> tuple[range, dict[tuple[int, str], int]]:
        """The days from so many before the point `last` up to today, and the commits and runs by day and kind."""
        today = self._now // _DAY
        first = max(min(last // _DAY, today) - days, today - MOST_DAYS_DRAWN) + 1
        query = f"""SELECT point / {_DAY}, kind, count(*) FROM (
                        SELECT point, kind FROM ({_COMMITS}) AS c UNION ALL SELECT point, kind FROM ({_RUNS}) AS r
                    ) AS each_one GROUP BY 1, 2"""
        keys = {"source": source, "limit": as_limit(None), "since": first * _DAY, "since_text": _as_text(first * _DAY)}
        counts = {(day, kind): number for day, kind, number in self._db.tuples(query, **keys)}
        query = f"""SELECT EXISTS (SELECT 1 FROM commits {_JOIN_SOURCE} WHERE point < :since)
                        OR EXISTS (SELECT 1 FROM events {_JOIN_SOURCE} WHERE {ENDS_UPDATE} AND point < :since)"""
        if not self._db.value(query, source=source, since=first * _DAY):  # The days before the first are not silent.
            first = min([today, *(day for day, _ in counts)])
        return range(first, today + 1), counts

    def _last_write(self, table: int, checkpoint: Row) -> int | None:
        activity, until = ActivityRepository(self._db), self._now + _DAY
        query = """SELECT point, operation FROM commits WHERE is_write AND point <= :until
                   AND source_id = (SELECT id FROM sources WHERE table_id = :table AND status = 'active')
                   ORDER BY version DESC LIMIT 1"""
        newest = self._db.tuples(query, table=table, until=until)
        if not newest or newest[0][1] == "UPDATE":  # Only the other writes tell whether an UPDATE counts.
            newest = activity.writes(table, until)[:1]
        points: list[int] = [point for point, *_ in newest]
        if cleaned := checkpoint.get("cleaned_write"):
            points.append(cleaned["point"])
        return max(points, default=None)


def _as_text(point: int) -> str:
    return utc_text(EPOCH + point * TICK)
