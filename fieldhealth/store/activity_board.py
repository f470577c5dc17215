"""What the Activity page shows. Each query goes by an index on the time, and reads no more than is shown."""

import sqlite3
from datetime import UTC, datetime

from fieldhealth.store import views
from fieldhealth.store.activity_views import SCANS_AS_RUNS
from fieldhealth.store.desk import stamp
from fieldhealth.store.views import Row

_DAY = 86_400_000_000
_ISO = "strftime('%Y-%m-%dT%H:%M:%S+00:00', {} / 1000000, 'unixepoch')"
_OWN = "CROSS JOIN sources AS s ON s.id = source_id AND s.name = coalesce(:source, s.name)"

_COMMITS = f"""SELECT s.name AS source, c.*, iif(is_write, 'writes', 'other commits') AS kind FROM commits AS c {_OWN}
               WHERE point >= :since ORDER BY point DESC, c.rowid DESC LIMIT :limit"""
_RUNS = f"""SELECT *, iif(outcome = 'FAILED', 'failed runs', 'other runs') AS kind FROM (
                SELECT * FROM (SELECT point, s.name AS source, update_id, outcome FROM events {_OWN}
                               WHERE outcome NOT NULL AND point >= :since ORDER BY point DESC LIMIT :limit)
                UNION ALL
                SELECT * FROM (SELECT ended, pipeline, update_id, outcome FROM ({SCANS_AS_RUNS})
                               WHERE :source IS NULL AND stored_at >= :stamp ORDER BY stored_at DESC LIMIT :limit)
            ) ORDER BY point DESC LIMIT :limit"""
_BY_DAY = f"""SELECT point / {_DAY} AS day, kind, count(*) AS n
              FROM (SELECT point, kind FROM ({_COMMITS}) UNION ALL SELECT point, kind FROM ({_RUNS})) GROUP BY 1, 2"""
_LAST = """coalesce((SELECT point FROM commits WHERE source_id = s.id ORDER BY version DESC LIMIT 1),
                    (SELECT max(point) FROM events WHERE source_id = s.id AND outcome NOT NULL))"""
_SOURCES = f"""SELECT name, kind, error, checkpoint ->> 'version' AS version, {_ISO.format(_LAST)} AS last,
                   (SELECT min(id) FROM incidents WHERE table_name = name AND status != 'resolved') AS incident
               FROM sources AS s WHERE status = 'active' AND name = coalesce(:source, name)
               ORDER BY incident IS NULL, name"""


def recent_activity(connection: sqlite3.Connection, source: str | None, days: int, limit: int) -> Row:
    keys: Row = {"source": source, "limit": limit, "since": -(2**63), "stamp": ""}
    found = {
        name: views.rows(connection, f"SELECT *, {_ISO.format('point')} AS timestamp FROM ({query})", keys)
        for name, query in (("commits", _COMMITS), ("runs", _RUNS))
    }
    newest = max((rows[0]["point"] for rows in found.values() if rows), default=0)
    since = (newest // _DAY - days + 1) * _DAY
    keys |= {"limit": -1, "since": since, "stamp": stamp(datetime.fromtimestamp(max(since / 1e6, 0), UTC))}
    return found | {"sources": views.rows(connection, _SOURCES, keys), "by_day": views.rows(connection, _BY_DAY, keys)}
