"""Write sketches and frequent values as queries. Each starts from the count of every value, and returns few rows."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sqlglot import exp

from fieldhealth.core.sketches import HUGE, LARGE, NARROW, TAIL, FrequentItems, Sketch
from fieldhealth.engines.measured import labels
from fieldhealth.sources import Column
from fieldhealth.sql.dialects.base import Database, Row, to_series
from fieldhealth.sql.dialects.syntax import Expr, column, columns, fill, not_null, over, select

MAX_RUNS = 10_000
# This takes a rank, the number of values and the number of runs. It rises at each rank where a run may end, which is
# more often in the tails and around the median.
_RUN_NUMBER = f"""FLOOR((_0 - 1) * _2 / _1) + FLOOR({TAIL} * LN(LEAST(_0, _1 * {TAIL} / _2)))
    - FLOOR({TAIL} * LN(LEAST(_1 - _0 + 1, _1 * {TAIL} / _2)))
    + CASE WHEN 2 * _0 > _1 + 2 THEN 3 WHEN 2 * _0 > _1 + 1 THEN 2 WHEN 2 * _0 >= _1 THEN 1 ELSE 0 END"""
# Values are clipped, so that their squares neither overflow nor underflow.
_CLIPPED = "CASE WHEN _0 > _1 THEN _1 WHEN _0 < -_1 THEN -_1 WHEN ABS(_0) < _2 THEN 0 ELSE _0 END"
# Floats cannot tell apart large numbers in a narrow range, so those are counted from their minimum.
_NEEDS_ORIGIN = f"""ABS(CAST(_0 AS DOUBLE)) > {LARGE}
    AND CAST(_1 AS DOUBLE) - CAST(_0 AS DOUBLE) < ABS(CAST(_0 AS DOUBLE)) * {NARROW}"""


def sketch(database: Database, rows: Expr, by: Sequence[str], of: Column, runs: int) -> tuple[Expr, dict[str, Expr]]:
    """Return a query with a row for each run of neighbouring values, and the totals over it that `to_sketch` takes."""
    runs = min(runs, MAX_RUNS)
    counts = _value_counts(rows, by, of)
    item = database.for_transfer(column("item"), of.dtype)
    number = fill("CAST(_0 AS DOUBLE)", item)
    origin = fill("CAST(NULL AS TEXT)")
    if of.dtype.is_integer() or of.dtype.is_decimal():
        extremes = {end: over(fill(f"{end}(_0)", "item"), by) for end in ("min", "max")}
        counts = select(columns([*by, "item", "weight"]) | extremes, counts)
        needs_origin = fill(_NEEDS_ORIGIN, "min", "max")
        origin = fill("CASE WHEN _0 THEN _1 END", needs_origin, database.fill(database.float_as_text, "min"))
        number = fill("CASE WHEN _0 THEN CAST(_1 - _2 AS DOUBLE) ELSE _3 END", needs_origin, item, "min", number)
    number = fill(_CLIPPED, number, database.literal(HUGE), database.literal(1 / HUGE))
    numbers = columns([*by, "item"]) | {
        "value": number,
        "weight": fill("CAST(_0 AS DOUBLE)", "weight"),
        "origin": origin,
    }
    ranks = {
        "last_rank": over(fill("SUM(_0)", "weight"), by, ["item"]),
        "size": over(fill("SUM(_0)", "weight"), by),
        "distinct": over(fill("COUNT(*)"), by),
        "total": over(fill("SUM(_0 * _1)", "value", "weight"), by),
    }
    ranked = select(columns(numbers) | ranks, select(numbers, counts))
    first_run = database.fill(_RUN_NUMBER, fill("_0 - _1 + 1", "last_rank", "weight"), "size", runs)
    last_run = database.fill(_RUN_NUMBER, "last_rank", "size", runs)
    with_run = columns([*numbers, "distinct"]) | {
        "square": database.fill("_0 * (_1 - _2 / _3) * (_1 - _2 / _3)", "weight", "value", "total", "size"),
        # With few distinct values, each is a run of its own.
        "run": fill("CASE WHEN _0 <= _1 THEN _2 ELSE _3 + _4 END", "distinct", runs, "last_rank", first_run, last_run),
    }
    merged = {
        "value": database.fill(
            "CASE WHEN COUNT(*) = 1 THEN MIN(_0) ELSE SUM(_0 * _1) / SUM(_1) END", "value", "weight"
        ),
        # A sketch marks a run of several values by a negative weight.
        "weight": fill("CASE WHEN COUNT(*) = 1 THEN 1 ELSE -1 END * SUM(_0)", "weight"),
        "distinct": fill("MAX(_0)", "distinct"),
        "zeros": fill("SUM(CASE WHEN _0 = 0 THEN _1 ELSE 0 END)", "value", "weight"),
        "square": fill("SUM(_0)", "square"),
        "origin": fill("MAX(_0)", "origin"),
    }
    pair = fill("_0 || ' ' || _1", *(database.fill(database.float_as_text, name) for name in ("value", "weight")))
    totals = {
        "runs": database.fill(database.join_with_spaces, pair),
        "distinct": fill("MAX(_0)", "distinct"),
        "zeros": fill("SUM(_0)", "zeros"),
        "squares": fill("SUM(_0)", "square"),
        "origin": fill("MAX(_0)", "origin"),
    }
    return select(columns(by) | merged, select(with_run, ranked), by=[*by, "run"]), totals


def to_sketch(rows: Sequence[Row]) -> Sketch | None:
    if not rows:
        return None
    [(text, distinct, zeros, squares, origin)] = rows
    if not text:
        return None
    numbers = [sum(map(float, word.split("~"))) for word in text.split()] if "~" in text else text.split()
    runs = np.array(numbers, float).reshape(-1, 2)
    values, weights = runs[np.argsort(runs[:, 0])].T
    found = Sketch(values, weights.astype(np.int64), distinct, int(zeros), squares)
    return found if origin is None else found.counted_from(Decimal(origin))


class _Item(NamedTuple):
    value: Any
    weight: int
    distinct: int  # The number of distinct values in its group.
    rank: int


def frequent_items(
    database: Database, rows: Expr, by: Sequence[str], of: Column, most: int
) -> tuple[Expr, dict[str, Expr]]:
    """Return a query with a row for each frequent value, and the columns of `_Item` over it.

    If there are more than `most` distinct values, those that occur once are left out. The first row is always
    there, since it gives the number of distinct values.
    """
    ranks = {"distinct": over(fill("COUNT(*)"), by), "rank": over(exp.RowNumber(), by, [fill("-_0", "weight"), "item"])}
    ranked = select(columns([*by, "item", "weight"]) | ranks, _value_counts(rows, by, of))
    kept = fill("_0 = 1 OR (_0 <= _1 AND (_2 <= _1 OR _3 > 1))", "rank", most, "distinct", "weight")
    # The name holds the type, because branches share a column of the UNION if they use the same name.
    item = {f"item {of.dtype}": database.for_transfer(column("item"), of.dtype)}
    return select(None, ranked, [kept]), item | columns(["weight", "distinct", "rank"])


def to_frequent_items(rows: Sequence[Row], dtype: pl.DataType, most: int) -> FrequentItems | None:
    if not rows:
        return None
    items = sorted(map(_Item._make, rows), key=lambda item: item.rank)
    kept = [item for item in items if item.distinct <= most or item.weight > 1]
    values = labels(to_series([item.value for item in kept], dtype))
    return FrequentItems(values, [item.weight for item in kept], items[0].distinct)


def _value_counts(rows: Expr, by: Sequence[str], of: Column) -> Expr:
    values = columns(by) | {"item": column(of.key), "weight": fill("COUNT(*)")}
    return select(values, rows, [not_null(of.key)], by=dict.fromkeys([*by, of.key]))
