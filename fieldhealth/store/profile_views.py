"""Profiles as users see them: TABLE_profile_metrics and TABLE_drift_metrics."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from fieldhealth.profile_columns import DRIFT, PROFILE, Statistic
from fieldhealth.sql import Mentions
from fieldhealth.store.profiles import Place, Record, unpacked

QUANTILES = 1_000
ITEMS_SHOWN = 100
Row = dict[str, Any]

_QUERY = """
    SELECT iif(granularity = 'baseline', NULL, start) AS window_start,
           iif(granularity = 'baseline', NULL, "end") AS window_end,
           iif(granularity IN ('snapshot', 'baseline'), NULL, granularity) AS granularity, version AS monitor_version,
           {}, slice_key, slice_value, model_id, column_name, data_type, numbers, {}
    FROM profiles AS p CROSS JOIN profile_windows AS w ON w.profile_id = p.id CROSS JOIN {} AS r ON r.window_id = w.id
    WHERE table_name = ? ORDER BY w.granularity, w.start, r.rowid"""
_OF_PROFILE = """iif(granularity = 'baseline', 'BASELINE', 'INPUT') AS log_type,
                 iif(granularity = 'baseline', NULL, CAST(origin AS INTEGER)) AS logging_table_commit_version"""
_OF_DRIFT = """other_start AS window_cmp_start, other_end AS window_cmp_end,
               iif(other_start IS NULL, 'BASELINE', 'CONSECUTIVE') AS drift_type"""
_QUERIES = {
    "profile": _QUERY.format(_OF_PROFILE, "{}", "profile_records"),
    "drift": _QUERY.format(_OF_DRIFT, "NULL, NULL", "profile_drift"),
}


def frames(
    connection: sqlite3.Connection, mentions: Mentions
) -> tuple[dict[str, pl.DataFrame], dict[str, dict[str, str]]]:
    """The tables and the comments on their columns. One that SQL does not name is left empty."""
    abouts: dict[str, Row] = {}
    for table, text in connection.execute("SELECT table_name, about FROM profiles ORDER BY version"):
        about = json.loads(text)
        abouts[table] = about | {"metrics": abouts.get(table, about)["metrics"] | about["metrics"]}
    found, comments = {}, {}
    named = None if mentions.columns is None else {"model_id", *map(str.lower, mentions.columns)}
    for table, about in abouts.items():
        for kind, query in _QUERIES.items():
            name, columns = f"{table}_{kind}_metrics".lower(), columns_of(kind, about)
            rows: list[Row] = []
            if name in mentions.tables:
                heavy = (
                    it if named is None or of in named else "NULL"
                    for it, of in (("sketch", "quantiles"), ("items", "frequent_items"))
                )
                cursor = connection.execute(query.format(", ".join(heavy)), [table])
                keys = [column[0] for column in cursor.description[:-8]]
                rows = [
                    dict(zip(keys, row, strict=False)) | as_row(Place(*row[-8:-4]), unpacked(*row[-4:]))
                    for row in cursor
                ]
            frame = as_frame(rows, columns, named)
            own = about["model_id"]  # Databricks names that column as the table does.
            found[name] = (
                frame.with_columns(pl.col("model_id").alias(own))
                if own and own.lower() not in map(str.lower, columns)
                else frame
            )
            comments[name] = {key: column.meaning for key, column in columns.items() if column.meaning}
    return found, comments


def columns_of(kind: str, about: Row) -> dict[str, Statistic]:
    unused = {"classification", "regression"} - {about["problem"]}
    built_in = {name: it for name, it in (DRIFT if kind == "drift" else PROFILE).items() if it.of not in unused}
    own = {
        name.lower(): (name, text)
        for name, (of, text) in about["metrics"].items()
        if (of == "drift") == (kind == "drift")
    }
    return built_in | {name: Statistic("both", text or "") for name, text in own.values()}


def as_row(place: Place, record: Record) -> Row:
    row: Row = dict(zip(("slice_key", "slice_value", "model_id", "column_name"), place, strict=True))
    row |= {"data_type": record.data_type} | record.numbers
    if record.sketch:
        row["quantiles"] = record.sketch.quantiles(QUANTILES).tolist()
    if record.items:
        pairs = zip(record.items.values[:ITEMS_SHOWN], record.items.counts, strict=False)
        row["frequent_items"] = [{"item": item, "count": count} for item, count in pairs]
    return row


def as_frame(
    rows: Iterable[Row], columns: Mapping[str, Statistic], named: Collection[str] | None = None
) -> pl.DataFrame:
    """NaN is null. So is a column that is not `named`, which saves making it."""
    rows = list(rows)

    def column(name: str, dtype: pl.DataType) -> pl.Series:
        values = [row.get(name) for row in rows] if named is None or name.lower() in named else [None] * len(rows)
        found = pl.Series(name, values, pl.Int64 if dtype == pl.Datetime else dtype).cast(dtype)
        return found.fill_nan(None) if dtype.is_float() else found

    return pl.DataFrame([column(name, it.dtype) for name, it in columns.items()])
