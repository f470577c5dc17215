"""Commits and events as SQL sees them: the store's rows go to DuckDB, where the views are."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.sql import sandbox
from fieldhealth.store.connection import Connection
from fieldhealth.store.frames import column_names, to_frame
from fieldhealth.store.tables import VISIBLE_TABLES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_DEFINITIONS = re.findall(
    r"(?ms)^-- (always|default) (\w+)\n(.*?)(?=^-- |\Z)", Path(__file__).with_suffix(".sql").read_text("utf-8")
)
_ALWAYS = {name: text for kind, name, text in _DEFINITIONS if kind == "always"}
DEFAULT_VIEWS = {name: text for kind, name, text in _DEFINITIONS if kind == "default"}

_PATH = "iif(s.status = 'replaced', t.name || '#' || s.id, t.name) AS path"
_JOIN_TABLE = f"CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = s.table_id"
_JOIN_SOURCE = f"CROSS JOIN sources AS s ON s.id = source_id {_JOIN_TABLE}"
_LIVE_FILES = "FROM files WHERE source_id = s.id AND removed IS NULL"
_TOTAL_SIZE = "CAST(coalesce(sum(size), 0) AS BIGINT)"
SCANS_AS_RUNS = f"""
    SELECT s.id, stored_at, status, scheduled, row_count, t.name AS table_name, unixepoch(stored_at) * 1000000 AS ended,
           seconds, 'fieldhealth ' || t.name AS pipeline,
           'scan-' || s.id AS update_id, iif(status IN ('error', 'failed'), 'FAILED', 'COMPLETED') AS outcome
    FROM scans AS s {_JOIN_TABLE} WHERE s.table_id NOT IN (SELECT table_id FROM sources)"""

_STORED = {
    "_commits": f"""
        SELECT {_PATH}, c.*, actions,
               (SELECT {_TOTAL_SIZE} FROM files WHERE source_id = s.id AND removed = c.version) AS bytes_removed
        FROM commits AS c JOIN commit_actions USING (source_id, version) {_JOIN_SOURCE} ORDER BY source_id, version""",
    "_files": f"""
        SELECT {_PATH}, f.path AS file_path, vector, size AS size_bytes, row_count, partition_values, added, removed
        FROM files AS f {_JOIN_SOURCE}""",
    "_tables": f"""
        SELECT {_PATH}, status, error, checkpoint,
               (SELECT count(*) {_LIVE_FILES}) AS files, (SELECT {_TOTAL_SIZE} {_LIVE_FILES}) AS size_bytes,
               (SELECT iif(count(row_count) = count(*), CAST(coalesce(sum(row_count), 0) AS BIGINT), NULL)
                {_LIVE_FILES}) AS row_count,
               (SELECT max(point) FROM commits WHERE source_id = s.id) AS last_commit,
               (SELECT max(point) FROM commits WHERE source_id = s.id AND is_write) AS last_write
        FROM sources AS s {_JOIN_TABLE} WHERE kind = 'delta' AND checkpoint != '{{}}' ORDER BY s.id""",
    "_events": f"""
        SELECT substr(t.name, instr(t.name, ' ') + 1) AS source, point, body, details, outcome
        FROM events {_JOIN_SOURCE}""",
    "_scan_runs": f"{SCANS_AS_RUNS} ORDER BY s.id",
    "_job_runs": f'SELECT j.*, "end" AS finish FROM job_runs AS j {_JOIN_SOURCE}',
}
_INTEGER_COLUMN = re.compile(
    r"(?:rows|files|bytes)(?:_\w+)?|point|version|is_write|size_bytes|row_count|added|removed|start|finish|end|last_\w+"
    r"|source_id|scheduled|ended"
)
_TEXTS = ("id", "event_type", "level", "message")
_ORIGIN = ("pipeline_id", "pipeline_name", "update_id", "flow_name")

RESERVED = {"scans", "results", "incidents", "profile_metrics", "drift_metrics", *_ALWAYS, *_STORED}


class Views:
    """The views that a query needs. `listed` has a project's own, which replace the defaults but may build on them."""

    def __init__(self, mentions: sandbox.Mentions, listed: Mapping[str, str] | None) -> None:
        self.known = _ALWAYS | DEFAULT_VIEWS | dict(listed or {})
        self.needed: dict[str, str] = {}
        self.mentions = mentions  # It grows by what the needed views mention.
        shown = [*_ALWAYS, *(DEFAULT_VIEWS if listed is None else listed)]
        for name in mentions.tables.intersection(self.known).difference(shown):
            hint = f"Add - {{name: {name}}} to views under activity."
            raise ConfigError.of(Code.NOT_FOUND, f"the project's views leave {name} out", hint)
        self.reads_rows = bool(mentions.tables)  # SHOW TABLES, for one, does not.
        for name in mentions.tables or (shown if mentions.columns is None else ()):
            self._need(name, ())

    def _need(self, name: str, path: tuple[str, ...]) -> None:
        if name in path:
            circle = " needs ".join((*path[path.index(name) :], name))
            raise ConfigError.of(Code.CONFLICT, f"the view {circle}", "A view cannot be built on itself.")
        if name in self.known and name not in self.needed:
            own = sandbox.select(self.known[name], f"the view {name}")
            every = own.columns is None or self.mentions.columns is None
            columns = None if every else frozenset().union(own.columns or (), self.mentions.columns or ())
            self.mentions = replace(self.mentions, columns=columns, tables=self.mentions.tables | own.tables)
            for other in own.tables:
                self._need(other, (*path, name))
            self.needed[name] = self.known[name]

    def frames(self, db: Connection) -> dict[str, pl.DataFrame]:
        found = {}
        for name in self.mentions.tables.intersection(_STORED):
            columns = column_names(db, _STORED[name])
            types = {it: pl.Int64() if _INTEGER_COLUMN.fullmatch(it) else pl.String() for it in columns}
            found[name] = to_frame(db.rows(_STORED[name]) if self.reads_rows else [], types)
        return found

    def create(self, connection: "DuckDBPyConnection") -> None:
        for name, text in self.needed.items():
            with sandbox.converting_errors(f"the view {name}"):
                if name == "pipeline_events":
                    [(found,)] = connection.execute("SELECT json_group_structure(body::JSON) FROM _events").fetchall()
                    fields = _event_fields(json.loads(found or "{}")).replace("'", "''")
                    text = text.replace("getvariable('event_fields')", f"'{fields}'")
                connection.execute(f"CREATE TEMP VIEW {sandbox.identifier(name)} AS\n{text}")


def _event_fields(found: Any) -> str:
    """The fields that any event has, together with those that the views always need."""
    found = found if isinstance(found, dict) else {}
    origin = origin if isinstance(origin := found.get("origin"), dict) else {}
    own = dict.fromkeys(_TEXTS, "VARCHAR") | {"origin": origin | dict.fromkeys(_ORIGIN, "VARCHAR")}
    return json.dumps(_distinct(own | found | own))


def _distinct(fields: Any) -> Any:
    """DuckDB takes names that differ only in case for the same, and has no struct without fields."""
    if isinstance(fields, dict):
        names = {name.lower(): name for name in reversed(fields) if name}
        return {name: _distinct(it) for name, it in fields.items() if names.get(name.lower()) == name} or "JSON"
    return list(map(_distinct, fields)) if isinstance(fields, list) else "JSON" if fields == "NULL" else fields
