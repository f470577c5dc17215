"""Read what the store holds."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth import sql
from fieldhealth.errors import Code, ConfigError
from fieldhealth.store.database import transaction
from fieldhealth.store.ledger import Ledger
from fieldhealth.text import from_json

Row = dict[str, Any]

_RESULTS = """
    SELECT r.scan_id, m.table_name AS "table", m.name AS monitor, r.test, r.column_name AS "column", r.metric,
           r.mode, r.level, r.dimension, g.label AS "group", r.at, r.window_start, r.window_end, x.status,
           x.value, x.lower, x.upper, x.row_count AS "rows", x.failing, x.incident_id AS incident, x.message
    FROM readings AS r
    JOIN monitors AS m ON m.id = r.monitor_id
    JOIN results AS x ON x.reading_id = r.id
    JOIN groups AS g ON g.id = x.group_id"""
_INCIDENTS = """
    SELECT i.id, i.table_name AS "table", m.name AS monitor, g.label AS "group", i.status, i.level,
           i.occurrences, i.level_shift, i.opened_at, i.last_seen_at, i.resolved_at, i.resolution, i.message
    FROM incidents AS i LEFT JOIN monitors AS m ON m.id = i.monitor_id JOIN groups AS g ON g.id = i.group_id"""
_SCANS = 'SELECT id, table_name AS "table", started_at, seconds, status, backfill FROM scans'
VIEWS = {"scans": _SCANS, "results": _RESULTS, "incidents": _INCIDENTS}

_NUMBERS = ("value", "lower", "upper")
_TYPES = {
    **dict.fromkeys(("id", "scan_id", "rows", "failing", "incident", "occurrences"), pl.Int64),
    **dict.fromkeys((*_NUMBERS, "seconds"), pl.Float64),
    **dict.fromkeys(("backfill", "level_shift"), pl.Boolean),
}
_TIMES = ("at", "window_start", "window_end", "started_at", "opened_at", "last_seen_at", "resolved_at")


class Store:
    """The results and incidents in a store's file. Reading one that does not exist finds nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()

    def history(
        self, table: str | None = None, monitor: str | None = None, limit: int | None = None
    ) -> list[Row]:
        """Results, the newest first."""
        rows = self._rows(
            f"""{_RESULTS} WHERE (:table IS NULL OR m.table_name = :table) AND (:monitor IS NULL OR m.name = :monitor)
                ORDER BY r.point DESC, r.id, x.group_id LIMIT :limit""",
            {"table": table, "monitor": monitor, "limit": -1 if limit is None else min(limit, 2**62)},
        )
        return list(map(_with_window, rows))

    def incidents(self, table: str | None = None, *, all: bool = False) -> list[Row]:
        """The unresolved incidents, or all: the most serious first."""
        return self._rows(
            f"""{_INCIDENTS} WHERE (:table IS NULL OR i.table_name = :table) {"" if all else "AND i.status != 'resolved'"}
                ORDER BY i.status = 'resolved', i.level != 'critical', i.level = 'info', i.id""",
            {"table": table},
        )

    def incident(self, id: int) -> Row:
        """One incident, with its `events` and the `results` that are attached to it."""
        key = {"id": max(min(id, 2**62), 0)}
        found = self._rows(f"{_INCIDENTS} WHERE i.id = :id", key)
        if not found:
            hint = "fieldhealth incidents list --all shows those there are."
            raise ConfigError.of(Code.NOT_FOUND, f"there is no incident {id}", hint)
        events = "SELECT time, author, event, detail FROM incident_events WHERE incident_id = :id ORDER BY id"
        results = f"""{_RESULTS} JOIN incidents AS i ON i.id = :id
            WHERE m.table_name = i.table_name AND m.id = coalesce(i.monitor_id, m.id) AND r.point >= i.first_point
                AND x.group_id = i.group_id AND x.incident_id = i.id ORDER BY r.point DESC, r.id"""
        return found[0] | {
            "events": self._rows(events, key),
            "results": list(map(_with_window, self._rows(results, key))),
        }

    def latest(self) -> list[Row]:
        """For each monitor: the time, and the worst status, of its newest scan."""
        return self._rows(
            """SELECT m.table_name AS "table", m.name AS monitor, r.at,
                      CASE WHEN max(r.broken) THEN 'error' WHEN max(x.status = 'failed') THEN 'failed'
                           WHEN max(x.status = 'no_data' AND x.incident_id IS NOT NULL) THEN 'no_data'
                           WHEN max(x.status = 'passed') THEN 'passed' ELSE min(x.status) END AS status
               FROM monitors AS m
               JOIN readings AS r ON r.monitor_id = m.id AND r.series = m.series
                   AND r.point = (SELECT max(point) FROM readings WHERE series = m.series AND +monitor_id = m.id)
               JOIN results AS x ON x.reading_id = r.id GROUP BY m.id""",
            {},
        )

    def sql(self, query: str, others: sql.Catalog = lambda mentions: {}) -> list[Row]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results` and `incidents`."""

        def catalog(mentions: sql.Mentions) -> dict[str, pl.DataFrame]:
            names = {name.lower() for name in mentions.tables}
            foreign = replace(mentions, tables=frozenset(names - VIEWS.keys()))
            return others(foreign) | self._frames(names)

        return sql.query(query, catalog)

    def _frames(self, names: Collection[str]) -> dict[str, pl.DataFrame]:
        """The views from one snapshot. Those that are not named are empty, for SHOW TABLES and for hints."""
        frames = {}
        with transaction(self.path, write=False) as (connection, _):
            for name, view in VIEWS.items():
                cursor = connection.execute(view if name in names else f"{view} LIMIT 0")
                header, rows = [column[0] for column in cursor.description], cursor.fetchall()
                columns = {key: [row[index] for row in rows] for index, key in enumerate(header)}
                if "value" in columns:
                    columns["value_text"] = [
                        None if value is None else str(value) for value in columns["value"]
                    ]
                frames[name] = pl.DataFrame({key: _typed(key, values) for key, values in columns.items()})
        return frames

    @contextmanager
    def ledger(self, table: str, now: datetime, write: bool) -> Iterator[tuple[Ledger, bool]]:
        """One scan's transaction, and whether it makes the store."""
        with transaction(self.path, write) as (connection, new):
            yield Ledger(connection, table, now), new and write

    def _rows(self, query: str, parameters: Row) -> list[Row]:
        with transaction(self.path, write=False) as (connection, _):
            cursor = connection.execute(query, parameters)
            header = [column[0] for column in cursor.description]
            return [
                {key: _restored(key, value) for key, value in zip(header, row, strict=True)} for row in cursor
            ]


def _restored(key: str, value: Any) -> Any:
    if value is None:
        return None
    if key in _NUMBERS and isinstance(value, str):
        return Decimal(value) if "." in value else int(value)
    return from_json(value) if key == "group" else bool(value) if _TYPES.get(key) == pl.Boolean else value


def _with_window(row: Row) -> Row:
    start, end = row.pop("window_start"), row.pop("window_end")
    return row | {"window": start and {"start": start, "end": end}}


def _typed(key: str, values: list[Any]) -> pl.Series:
    if key in _TIMES:
        times = {text: datetime.fromisoformat(text) for text in set(values) - {None}}
        return pl.Series([times.get(text) for text in values], dtype=pl.Datetime("us", "UTC"))
    if key in _NUMBERS:
        values = [None if value is None else float(value) for value in values]
    return pl.Series(values, dtype=_TYPES.get(key, pl.String), strict=False)
