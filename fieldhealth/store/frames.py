"""The store's rows as Polars frames, which users' SQL reads."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import polars as pl

from fieldhealth.sql.sandbox import Mentions, identifier
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.listings import FROM_RESULTS, INCIDENTS, RESULT_COLUMNS, SCANS

_VIEWS = {
    "scans": f"{SCANS} ORDER BY s.id",
    "results": f"SELECT {RESULT_COLUMNS}, x.value AS value_text, t.project {FROM_RESULTS} ORDER BY r.id, x.group_id",
    "incidents": f"{INCIDENTS} ORDER BY i.id",
}
_TIMES = "at window_start window_end stored_at since opened_at last_seen_at muted_until resolved_at"
_TYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(_TIMES.split(), pl.Datetime("us", "UTC")),
    **dict.fromkeys(("value", "lower", "upper", "seconds"), pl.Float64()),
    **dict.fromkeys(("backfill", "level_shift"), pl.Boolean()),
    **dict.fromkeys(("id", "scan_id", "rows", "failing", "incident", "occurrences", "parent", "children"), pl.Int64()),
}


def result_frames(db: Connection, mentions: Mentions) -> dict[str, pl.DataFrame]:
    """`scans`, `results` and `incidents`. Only the tables and columns that the SQL names are read."""
    frames = {}
    for name, view in _VIEWS.items():
        columns = column_names(db, view)
        read = [it for it in columns if it == columns[0] or is_named(it, mentions.columns)]
        query = f"SELECT {', '.join(map(identifier, read))} FROM ({view}) AS shown"
        rows = db.rows(query) if name in mentions.tables else []
        frames[name] = to_frame(rows, {column: _TYPES.get(column, pl.String()) for column in columns})
    return frames


def column_names(db: Connection, query: str) -> list[str]:
    return db.select(f"SELECT * FROM ({query}) AS shown LIMIT 0")[0]


def is_named(column: str, named: Collection[str] | None) -> bool:
    """`named` has the columns that some SQL mentions, and is None if it may use any."""
    return named is None or column.lower() in map(str.lower, named)


def to_frame(rows: Sequence[Row], types: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """A value that a row lacks is null, and so is NaN."""
    return pl.DataFrame([_series(name, [row.get(name) for row in rows], dtype) for name, dtype in types.items()])


def _series(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Datetime:  # A time is stored as ISO 8601 text or as a point.
        parsed = {text: datetime.fromisoformat(text) for text in set(values) if isinstance(text, str)}
        return pl.Series(name, [parsed.get(value, value) for value in values], dtype)
    if dtype == pl.Boolean:
        return pl.Series(name, values, pl.Int64).cast(dtype)
    if dtype == pl.Float64:
        return pl.Series(name, [None if value is None else float(value) for value in values], dtype).fill_nan(None)
    if dtype == pl.String:
        return pl.Series(name, [None if value is None else str(value) for value in values], dtype)
    return pl.Series(name, values, dtype)
