"""Profiles as users' SQL sees them: TABLE_profile_metrics and TABLE_drift_metrics."""

import json
from collections.abc import Iterable, Mapping

import polars as pl

from fieldhealth.core.profile_columns import DRIFT, PROFILE, ProfileColumn
from fieldhealth.sql.sandbox import Mentions
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.databricks_queries import with_databricks_columns
from fieldhealth.store.frames import is_named, to_frame
from fieldhealth.store.profiles import Record, RecordKey, record_key
from fieldhealth.store.tables import VISIBLE_TABLES

QUANTILES = 1_000
ITEMS_SHOWN = 100

_QUERY = f"""
    SELECT iif(granularity = 'baseline', NULL, start) AS window_start,
           iif(granularity = 'baseline', NULL, "end") AS window_end,
           iif(granularity IN ('snapshot', 'baseline'), NULL, granularity) AS granularity, version AS monitor_version,
           slice_key, slice_value, model_id, column_name, data_type, numbers, {{columns}}
    FROM {VISIBLE_TABLES} AS t CROSS JOIN profile_windows AS w ON w.table_id = t.id
    CROSS JOIN profiles AS p ON p.id = w.profile_id CROSS JOIN {{rows}} AS r ON r.window_id = w.id
    WHERE t.name = :table ORDER BY w.granularity, w.start, r.rowid"""
_QUERIES = {
    "profile": _QUERY.format(
        rows="profile_records",
        columns="""iif(granularity = 'baseline', 'BASELINE', 'INPUT') AS log_type,
                   iif(granularity = 'baseline', NULL, CAST(origin AS BIGINT)) AS logging_table_commit_version,
                   iif(:quantiles, sketch, NULL) AS sketch, iif(:frequent_items, items, NULL) AS items""",
    ),
    "drift": _QUERY.format(
        rows="profile_drift",
        columns="""other_start AS window_cmp_start, other_end AS window_cmp_end,
                   iif(other_start IS NULL, 'BASELINE', 'CONSECUTIVE') AS drift_type, NULL AS sketch, NULL AS items""",
    ),
}


def profile_frames(db: Connection, mentions: Mentions) -> tuple[dict[str, pl.DataFrame], dict[str, dict[str, str]]]:
    """Return the tables, and the comments on their columns. A table that the SQL does not name is left empty."""
    frames, comments = {}, {}
    large = {column: is_named(column, mentions.columns) for column in ("quantiles", "frequent_items")}
    for table, about in _profiles(db).items():
        for kind, query in _QUERIES.items():
            name, columns = f"{table}_{kind}_metrics".lower(), columns_of(kind, about)
            stored = db.rows(query, table=table, **large) if name in mentions.tables else []
            frame = as_frame([row | as_row(record_key(row), Record.from_stored(row)) for row in stored], columns)
            model_column = about["model_id"]
            if model_column and not is_named(model_column, columns):  # Databricks names it as the table does.
                frame = frame.with_columns(pl.col("model_id").alias(model_column))
            frames[name] = with_databricks_columns(frame)
            comments[name] = {key: column.meaning for key, column in columns.items() if column.meaning}
    return frames, comments


def _profiles(db: Connection) -> dict[str, Row]:
    """The newest description of each table's profile, with the custom metrics of all its versions."""
    found: dict[str, Row] = {}
    query = f"SELECT name, about FROM profiles CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = table_id ORDER BY version"
    for table, text in db.tuples(query):
        about = json.loads(text)
        found[table] = about | {"metrics": found.get(table, about)["metrics"] | about["metrics"]}
    return found


def columns_of(kind: str, about: Row) -> dict[str, ProfileColumn]:
    """The columns of a profile's table of the kind "profile" or "drift"."""
    unused = {"classification", "regression"} - {about["problem"]}
    built_in = {name: it for name, it in (DRIFT if kind == "drift" else PROFILE).items() if it.of not in unused}
    custom = {  # SQL takes names that differ only in case for the same, so the last of them counts.
        name.lower(): (name, description)
        for name, (metric_kind, description) in about["metrics"].items()
        if (metric_kind == "drift") == (kind == "drift")
    }
    return built_in | {name: ProfileColumn("both", description or "") for name, description in custom.values()}


def as_row(key: RecordKey, record: Record) -> Row:
    row: Row = key._asdict() | {"data_type": record.data_type} | record.numbers
    if record.sketch:
        row["quantiles"] = record.sketch.quantiles(QUANTILES).tolist()
    if record.items:
        pairs = zip(record.items.values[:ITEMS_SHOWN], record.items.counts, strict=False)
        row["frequent_items"] = [{"item": item, "count": count} for item, count in pairs]
    return row


def as_frame(rows: Iterable[Row], columns: Mapping[str, ProfileColumn]) -> pl.DataFrame:
    return to_frame(list(rows), {name: column.dtype for name, column in columns.items()})
