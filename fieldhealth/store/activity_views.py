"""Commits and events as SQL sees them: the store's rows go to DuckDB, where the views are."""

import json
import re
import sqlite3
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from fieldhealth import sql
from fieldhealth.errors import Code, ConfigError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_PARTS = re.findall(
    r"(?ms)^-- (always|default) (\w+)\n(.*?)(?=^-- |\Z)", Path(__file__).with_suffix(".sql").read_text("utf-8")
)
_ALWAYS, DEFAULT_VIEWS = ({name: text for kind, name, text in _PARTS if kind == it} for it in ("always", "default"))

_PATH = "iif(s.status = 'replaced', s.name || '#' || s.id, s.name) AS path"
_OF = "JOIN sources AS s ON s.id = source_id"
_LIVE = "FROM files WHERE source_id = s.id AND removed IS NULL"
SCANS_AS_RUNS = """SELECT *, unixepoch(stored_at) * 1000000 AS ended, 'fieldhealth ' || table_name AS pipeline,
                       'scan-' || id AS update_id, iif(status IN ('error', 'failed'), 'FAILED', 'COMPLETED') AS outcome
                   FROM scans WHERE table_name NOT IN (SELECT name FROM sources)"""
# A scan is a run of three events. Its rows count as those of one flow, which is its table.
_SCAN = """SELECT 'fieldhealth', {}, json_object(
               'id', update_id || '-{kind}', 'event_type', '{kind}', 'message', table_name || ': ' || status,
               'level', CASE status WHEN 'error' THEN 'ERROR' WHEN 'failed' THEN 'WARN' ELSE 'INFO' END,
               'origin', json_object('pipeline_id', 'fieldhealth', 'pipeline_name', pipeline,
                                     'update_id', update_id, 'flow_name', table_name)
           ), json_object('{kind}', json_object({})) FROM ({runs})"""
_SCAN_EVENTS = (
    ("ended - CAST(seconds * 1e6 AS INT)", "create_update", "'cause', iif(scheduled, 'SCHEDULE', 'USER_ACTION')"),
    ("ended", "flow_progress", "'metrics', json_object('num_upserted_rows', row_count)"),
    ("ended", "update_progress", "'state', outcome"),
)
_STORED = {
    "_commits": f"""SELECT {_PATH}, c.*, info, (SELECT coalesce(sum(size), 0) FROM files
                        WHERE source_id = s.id AND removed = c.version) AS bytes_removed
                    FROM commits AS c JOIN commit_actions USING (source_id, version) {_OF}""",
    "_actions": f"""SELECT {_PATH}, version, point, j.value ->> 0 AS action, j.value -> 1 AS body
                    FROM commits JOIN commit_actions USING (source_id, version) {_OF}, json_each(actions) AS j
                    WHERE body != '{{}}'""",
    "_files": f"""SELECT {_PATH}, f.path AS file_path, vector, size AS size_bytes, row_count, partition_values, added,
                         removed FROM files AS f {_OF}""",
    "_tables": f"""SELECT {_PATH}, status, error, checkpoint ->> 'version' AS version, checkpoint ->> 'id' AS table_id,
                       checkpoint ->> 'name' AS name, checkpoint ->> 'partitionColumns' AS partition_columns,
                       (SELECT count(*) {_LIVE}) AS files, (SELECT coalesce(sum(size), 0) {_LIVE}) AS size_bytes,
                       (SELECT iif(count(row_count) = count(*), coalesce(sum(row_count), 0), NULL) {_LIVE}) row_count,
                       (SELECT max(point) FROM commits WHERE source_id = s.id) AS last_commit,
                       (SELECT max(point) FROM commits WHERE source_id = s.id AND is_write) AS last_write
                   FROM sources AS s WHERE kind = 'delta' AND checkpoint != '{{}}'""",
    "_events": " UNION ALL ".join(
        [
            f"SELECT substr(name, instr(name, ' ') + 1) AS source, point, body, details FROM events {_OF}",
            *(_SCAN.format(time, details, kind=kind, runs=SCANS_AS_RUNS) for time, kind, details in _SCAN_EVENTS),
        ]
    ),
    "_job_runs": 'SELECT *, "end" AS finish FROM job_runs',
}
_WHOLE = re.compile(
    r"(?:rows|files|bytes)(?:_\w+)?|point|version|is_write|size_bytes|row_count|added|removed|start|finish|end|last_\w+|source_id"
)
_TEXTS = ("id", "event_type", "level", "message")
_ORIGIN = ("pipeline_id", "pipeline_name", "update_id", "flow_name")

RESERVED = {"scans", "results", "incidents", "profile_metrics", "drift_metrics", *_ALWAYS, *_STORED}


class Views:
    """Those that a query needs. `listed` are a project's own, in place of the defaults, on which they may build."""

    def __init__(self, mentions: sql.Mentions, listed: Mapping[str, str] | None) -> None:
        self.known, self.needed, self.mentions = (
            _ALWAYS | DEFAULT_VIEWS | dict(listed or {}),
            dict[str, str](),
            mentions,
        )
        shown = [*_ALWAYS, *(DEFAULT_VIEWS if listed is None else listed)]
        for name in mentions.tables.intersection(self.known).difference(shown):
            hint = f"Add - {{name: {name}}} to views under activity."
            raise ConfigError.of(Code.NOT_FOUND, f"the project's views leave {name} out", hint)
        self.filled = bool(mentions.tables)  # Else it is such as SHOW TABLES.
        for name in mentions.tables or (shown if mentions.columns is None else ()):
            self._need(name, ())

    def _need(self, name: str, path: tuple[str, ...]) -> None:
        if name in path:
            circle = " needs ".join((*path[path.index(name) :], name))
            raise ConfigError.of(Code.CONFLICT, f"the view {circle}", "A view cannot be built on itself.")
        if name in self.known and name not in self.needed:
            own = sql.select(self.known[name], f"the view {name}")
            every = own.columns is None or self.mentions.columns is None
            columns = None if every else frozenset().union(own.columns or (), self.mentions.columns or ())
            self.mentions = replace(self.mentions, columns=columns, tables=self.mentions.tables | own.tables)
            for other in own.tables:
                self._need(other, (*path, name))
            self.needed[name] = self.known[name]

    def frames(self, connection: sqlite3.Connection) -> dict[str, pl.DataFrame]:
        found = {}
        for name in self.mentions.tables.intersection(_STORED):
            cursor = connection.execute(_STORED[name] + " LIMIT 0" * (not self.filled))
            schema = {it[0]: pl.Int64 if _WHOLE.fullmatch(it[0]) else pl.String for it in cursor.description}
            found[name] = pl.DataFrame(cursor.fetchall(), schema, orient="row")
        return found

    def create(self, connection: "DuckDBPyConnection") -> None:
        for name, text in self.needed.items():
            with sql.explained(f"the view {name}"):
                if name == "pipeline_events":
                    [(found,)] = connection.execute("SELECT json_group_structure(body::JSON) FROM _events").fetchall()
                    fields = _event_fields(json.loads(found or "{}")).replace("'", "''")
                    text = text.replace("getvariable('event_fields')", f"'{fields}'")
                connection.execute(f"CREATE TEMP VIEW {sql.identifier(name)} AS\n{text}")


def _event_fields(found: Any) -> str:
    """All that any event has, and always those that the views need."""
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
