"""The store as users see it: `scans`, `results` and `incidents`."""

import sqlite3
from datetime import datetime
from decimal import Decimal
from typing import Any

import polars as pl

from fieldhealth.sql import Mentions, identifier
from fieldhealth.text import from_json

Row = dict[str, Any]

SCANS = 'SELECT id, table_name AS "table", stored_at, seconds, status, backfill FROM scans'
RESULTS = """
    SELECT r.scan_id, m.table_name AS "table", m.name AS monitor, r.test, r.column_name AS "column", r.metric,
           r.mode, r.level, r.dimension, g.label AS "group", r.at, r.window_start, r.window_end, x.status,
           x.value, x.lower, x.upper, x.row_count AS "rows", x.failing, x.incident_id AS incident, x.message
    FROM readings AS r
    CROSS JOIN monitors AS m ON m.id = r.monitor_id
    CROSS JOIN results AS x ON x.reading_id = r.id
    CROSS JOIN groups AS g ON g.id = x.group_id"""
# A mute ends by itself, whether or not anything has written that down yet.
STATUS = "iif(i.status = 'muted' AND i.muted_until <= strftime('%Y-%m-%dT%H:%M:%S+00:00'), 'open', i.status)"
INCIDENTS = f"""
    SELECT i.id, i.table_name AS "table", m.name AS monitor, g.label AS "group", {STATUS} AS status, i.level, i.cause,
           i.occurrences, i.shifted_point IS NOT NULL AS level_shift, i.feedback, i.opened_at, i.last_seen_at,
           iif({STATUS} = 'muted', i.muted_until, NULL) AS muted_until, i.resolved_at, i.resolution, i.message
    FROM incidents AS i LEFT JOIN monitors AS m ON m.id = i.monitor_id JOIN groups AS g ON g.id = i.group_id"""
VIEWS = {"scans": SCANS, "results": f"SELECT *, value AS value_text FROM ({RESULTS})", "incidents": INCIDENTS}

_NUMBERS = ("value", "lower", "upper")
_FLAGS = ("backfill", "level_shift")
_TIMES = ("at", "window_start", "window_end", "stored_at", "opened_at", "last_seen_at", "muted_until", "resolved_at")
_COUNTS = ("id", "scan_id", "rows", "failing", "incident", "occurrences")


def rows(connection: sqlite3.Connection, query: str, parameters: Row) -> list[Row]:
    """In the form of a run's JSON."""
    cursor = connection.execute(query, parameters)
    header = [column[0] for column in cursor.description]
    found = [{key: _restored(key, value) for key, value in zip(header, row, strict=True)} for row in cursor]
    for row in found if "window_start" in header else ():
        start, end = row.pop("window_start"), row.pop("window_end")
        row["window"] = start and {"start": start, "end": end}
    return found


def frames(connection: sqlite3.Connection, mentions: Mentions) -> dict[str, pl.DataFrame]:
    """What SQL does not name is left empty or null, and is there for SHOW TABLES and for hints."""
    found = {}
    named = {name.lower() for name in mentions.columns or ()}
    for name, view in VIEWS.items():
        header = [column[0] for column in connection.execute(f"{view} LIMIT 0").description]
        used = [key for key in header if mentions.columns is None or key in named or key == header[0]]
        query = f"SELECT {', '.join(map(identifier, used))} FROM ({view})"
        records = connection.execute(query).fetchall() if name in mentions.tables else []
        columns = {key: _typed(key, [record[at] for record in records]) for at, key in enumerate(used)}
        found[name] = pl.DataFrame(columns).select(key if key in used else pl.lit(None).alias(key) for key in header)
    return found


def _restored(key: str, value: Any) -> Any:
    if key in _NUMBERS and isinstance(value, str):
        return Decimal(value) if "." in value else int(value)
    return (
        from_json(value)
        if key in ("group", "result", "samples", "changes") and value
        else bool(value)
        if key in _FLAGS
        else value
    )


def _typed(key: str, values: list[Any]) -> pl.Series:
    if key in _TIMES:
        times = {text: datetime.fromisoformat(text) for text in set(values) - {None}}
        return pl.Series([times.get(text) for text in values], dtype=pl.Datetime("us", "UTC"))
    if key in _COUNTS or key in _FLAGS:
        return pl.Series(values, dtype=pl.Int64).cast(pl.Boolean if key in _FLAGS else pl.Int64)
    kind, dtype = (float, pl.Float64) if key in _NUMBERS or key == "seconds" else (str, pl.String)
    return pl.Series([None if value is None else kind(value) for value in values], dtype=dtype)
