"""Sketches and the commonest values as queries. Each starts from the count of every value, and sends back little."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from fieldhealth.core.sketches import HUGE, LARGE, NARROW, TAIL, FrequentItems, Sketch
from fieldhealth.engines.measured import labels
from fieldhealth.sources import Column
from fieldhealth.sql.dialects import Database, Expr, fill, layer
from fieldhealth.sql.dialects.base import series
from fieldhealth.sql.dialects.syntax import column, over

MOST_RUNS = 10_000
# Of a rank, the number of values and that of runs. It rises at each place where a run may end.
_PLACE = f"""FLOOR((_0 - 1) * _2 / _1) + FLOOR({TAIL} * LN(LEAST(_0, _1 * {TAIL} / _2)))
    - FLOOR({TAIL} * LN(LEAST(_1 - _0 + 1, _1 * {TAIL} / _2)))
    + CASE WHEN 2 * _0 > _1 + 2 THEN 3 WHEN 2 * _0 > _1 + 1 THEN 2 WHEN 2 * _0 >= _1 THEN 1 ELSE 0 END"""
_BOUNDED = "CASE WHEN _0 > _1 THEN _1 WHEN _0 < -_1 THEN -_1 WHEN ABS(_0) < _2 THEN 0 ELSE _0 END"
_NEEDS_ORIGIN = f"""ABS(CAST(_0 AS DOUBLE)) > {LARGE}
    AND CAST(_1 AS DOUBLE) - CAST(_0 AS DOUBLE) < ABS(CAST(_0 AS DOUBLE)) * {NARROW}"""


def sketch(database: Database, rows: Expr, by: Sequence[str], of: Column, runs: int) -> tuple[Expr, dict[str, Expr]]:
    """A query with a row for each run, and the totals over it that `to_sketch` takes."""
    cell, runs = {key: column(key) for key in by}, min(runs, MOST_RUNS)
    counted, value = _counted(rows, by, of), database.carried(column("x"), of.dtype)
    origin = fill("CAST(NULL AS TEXT)")
    number = fill("CAST(_0 AS DOUBLE)", value)
    if of.dtype.is_integer() or of.dtype.is_decimal():
        extremes = {end: over(fill(f"{end}(_0)", "x"), by) for end in ("min", "max")}
        counted = layer(cell | {"x": column("x"), "w": column("w")} | extremes, counted)
        needs_origin = fill(_NEEDS_ORIGIN, "min", "max")
        origin = fill("CASE WHEN _0 THEN _1 END", needs_origin, database.fill(database.digits, "min"))
        number = fill("CASE WHEN _0 THEN CAST(_1 - _2 AS DOUBLE) ELSE _3 END", needs_origin, value, "min", number)
    number = fill(_BOUNDED, number, database.literal(HUGE), database.literal(1 / HUGE))
    weighed = {"x": column("x"), "v": number, "w": fill("CAST(_0 AS DOUBLE)", "w"), "origin": origin}
    own = cell | {name: column(name) for name in weighed}
    windows = {
        "last": over(fill("SUM(_0)", "w"), by, ["x"]),
        "n": over(fill("SUM(_0)", "w"), by),
        "d": over(fill("COUNT(*)"), by),
        "total": over(fill("SUM(_0 * _1)", "v", "w"), by),
    }
    ranked = layer(own | windows, layer(cell | weighed, counted))
    ends = (database.fill(_PLACE, rank, "n", runs) for rank in (fill("_0 - _1 + 1", "last", "w"), column("last")))
    placed = {
        "d": column("d"),
        "square": database.fill("_0 * (_1 - _2 / _3) * (_1 - _2 / _3)", "w", "v", "total", "n"),
        "run": fill("CASE WHEN _0 <= _1 THEN _2 ELSE _3 + _4 END", "d", runs, "last", *ends),
    }
    merged = {
        "v": database.fill("CASE WHEN COUNT(*) = 1 THEN MIN(_0) ELSE SUM(_0 * _1) / SUM(_1) END", "v", "w"),
        "w": fill("CASE WHEN COUNT(*) = 1 THEN 1 ELSE -1 END * SUM(_0)", "w"),
        "d": fill("MAX(_0)", "d"),
        "zeros": fill("SUM(CASE WHEN _0 = 0 THEN _1 ELSE 0 END)", "v", "w"),
        "square": fill("SUM(_0)", "square"),
        "origin": fill("MAX(_0)", "origin"),
    }
    pair = fill("_0 || ' ' || _1", *(database.fill(database.digits, name) for name in "vw"))
    return layer(cell | merged, layer(own | placed, ranked), by=[*by, "run"]), {
        "runs": database.fill(database.joined, pair),
        "kinds": fill("MAX(_0)", "d"),
        "zeros": fill("SUM(_0)", "zeros"),
        "squares": fill("SUM(_0)", "square"),
        "origin": fill("MAX(_0)", "origin"),
    }


def to_sketch(rows: Sequence[Sequence[Any]]) -> Sketch | None:
    [(text, distinct, zeros, squares, origin)] = rows or [[None] * 5]
    if not text:
        return None
    runs = np.array(text.split(), float).reshape(-1, 2)
    values, weights = runs[np.argsort(runs[:, 0])].T
    found = Sketch(values, weights.astype(np.int64), distinct, int(zeros), squares)
    return found if origin is None else found.counted_from(Decimal(origin))


def commonest(database: Database, rows: Expr, by: Sequence[str], of: Column, most: int) -> tuple[Expr, dict[str, Expr]]:
    """A query with a row for each value that is kept and for the first, and its columns that `to_commonest` takes."""
    own = {key: column(key) for key in (*by, "x", "w")}
    windows = {"d": over(fill("COUNT(*)"), by), "place": over(exp.RowNumber(), by, [fill("-_0", "w"), "x"])}
    kept = fill("_0 = 1 OR (_0 <= _1 AND (_2 <= _1 OR _3 > 1))", "place", most, "d", "w")
    values = {f"item {of.dtype}": database.carried(column("x"), of.dtype), "times": column("w"), "kinds": column("d")}
    return layer(None, layer(own | windows, _counted(rows, by, of)), [kept]), values | {"place": column("place")}


def to_commonest(rows: Sequence[Sequence[Any]], dtype: pl.DataType, most: int) -> FrequentItems | None:
    kept = [row for row in sorted(rows, key=lambda row: row[3]) if row[2] <= most or row[1] > 1]
    values = labels(series([row[0] for row in kept], dtype))
    return FrequentItems(values, [row[1] for row in kept], rows[0][2]) if rows else None


def _counted(rows: Expr, by: Sequence[str], of: Column) -> Expr:
    values = {key: column(key) for key in by} | {"x": column(of.key), "w": fill("COUNT(*)")}
    return layer(values, rows, [fill("_0 IS NOT NULL", of.key)], by=dict.fromkeys([*by, of.key]))
