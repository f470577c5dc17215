"""Write values as text in SQL, so that two engines can hash them.

Values with the same text always mean the same. The reverse holds for the usual types only, and where it does not, more
rows are fetched and `values.py` decides. A key's range uses only the text on which all engines agree.
"""

from collections.abc import Sequence

import polars as pl

from fieldhealth.comparing.columns import Comparison
from fieldhealth.comparing.values import LARGEST_WHOLE_FLOAT, NUMBERS, TIMES, Pair, kind_of
from fieldhealth.sql.dialects.base import NAIVE, ZONED, Database
from fieldhealth.sql.dialects.syntax import Expr, fill

PRIME = 2**31 - 1
LARGEST_ROUNDED = 1e11  # In steps of the tolerance. Beyond it, a float's own error could matter.


class Spelling:
    """It writes over the columns of one side, which have their labels as names and these `types`."""

    def __init__(self, comparison: Comparison, database: Database, types: Sequence[pl.DataType]) -> None:
        self.comparison, self.database = comparison, database
        self.types = {pair.label: dtype for pair, dtype in zip(comparison.pairs, types, strict=True)}

    def key_hash(self) -> Expr:
        """Write a number from 0 up that is the same for equal keys in every engine."""
        first, *others = self.comparison.keys
        if not others and first.kinds == ("integer", "integer"):  # This is much faster than a hash of text.
            mixed = f"COALESCE(ABS(CAST(_0 % {PRIME} AS BIGINT)) * 48271 % {PRIME}, 0)"
            return fill(mixed, first.label)
        parts = [part for pair in self.comparison.keys if (part := self._key_text(pair))]
        return self._hash(parts) if parts else fill("0")

    def row_hash(self) -> Expr:
        parts = []
        for pair in self.comparison.pairs:
            text = self.text(pair)
            if self.comparison.tolerance.absolute and pair in self.comparison.values and set(pair.kinds) <= NUMBERS:
                text = self._rounded(pair, text)
            # With its length before it, text cannot run into the next value or pass for a null.
            is_free = "text" in pair.kinds or "nested" in pair.kinds
            parts.append(fill("_0 || ':' || _1", self._digits(fill("LENGTH(_0)", text)), text) if is_free else text)
        return self._hash(parts)

    def text(self, pair: Pair) -> Expr:
        database, dtype, value = self.database, self.types[pair.label], fill("_0", pair.label)
        match kind_of(dtype):
            case "null" | "integer":
                return self._digits(value)
            case "boolean":
                return fill("CASE WHEN _0 THEN '1' WHEN NOT _0 THEN '0' END", value)
            case "decimal":
                return self._without_zeros(database.fill(database.float_as_text, value))
            case "float":
                is_small = fill("ABS(_0) < _1", value, database.literal(LARGEST_WHOLE_FLOAT))
                whole = fill("CASE WHEN _0 THEN _1 = FLOOR(_1) END", is_small, value)
                digits = self._digits(fill("CAST(_0 AS BIGINT)", value))
                return fill(
                    "CASE WHEN _0 THEN _1 ELSE _2 END", whole, digits, database.fill(database.float_as_text, value)
                )
            case "date" | "naive" | "zoned":
                return fill("'@' || _0", self._microseconds(value, dtype, pair.zone))
            case "binary":
                return database.for_transfer(value, dtype)
        if pair.empty_is_null:
            value = fill("NULLIF(_0, '')", value)
        if "binary" in pair.kinds:
            return fill("REPLACE(LOWER(_0), '-', '')", value)
        return self._without_zeros(value) if pair.has_numbers or pair.has_times_of_day else value

    def _key_text(self, pair: Pair) -> Expr | None:
        kinds, text = set(pair.kinds), self.text(pair)
        is_short_float = any(column.dtype in (pl.Float32, pl.Float16) for column in pair.columns)
        is_parsed = "text" in kinds and kinds & {"float", "boolean", *TIMES}
        depends_on_zone = pair.zone != "UTC" and "zoned" in kinds  # The engines' rules for a zone may differ in age.
        if is_short_float or is_parsed or depends_on_zone or kinds & {"nested", "duration"}:
            return None
        if kinds & {"decimal", "float"}:  # Only whole numbers have one spelling everywhere.
            return fill(
                "CASE WHEN _0 NOT LIKE '%.%' AND LOWER(_0) NOT LIKE '%e%' AND LOWER(_0) NOT LIKE '%n%' THEN _0 END",
                text,
            )
        return text

    def _rounded(self, pair: Pair, text: Expr) -> Expr:
        """Numbers that round to the same multiple of the tolerance are within it."""
        step = self.comparison.tolerance.absolute
        value = fill("CAST(_0 AS DOUBLE)", pair.label)
        size, limit, half = map(self.database.literal, (step, step * LARGEST_ROUNDED, 0.5))
        steps = self._digits(fill("CAST(FLOOR(_0 / _1 + _2) AS BIGINT)", value, size, half))
        return fill("CASE WHEN ABS(_0) < _1 THEN '#' || _2 ELSE _3 END", value, limit, steps, text)

    def _microseconds(self, value: Expr, dtype: pl.DataType, zone: str) -> Expr:
        database = self.database
        ticks = database.for_transfer(value, dtype)
        if dtype == pl.Date:
            return self._digits(fill("CAST(_0 AS BIGINT) * 86400000000", ticks))
        if kind_of(dtype) == "zoned" and zone != "UTC":
            if dtype != ZONED or not (local := database.to_local_ticks(value, zone)):
                return fill("_0 || ' UTC'", self._digits(ticks))
            ticks = local
        if dtype in (NAIVE, ZONED):
            return self._digits(ticks)
        whole = self._digits(database.fill(database.integer_division, ticks, 1_000))
        return fill("CASE WHEN _0 % 1000 = 0 THEN _1 ELSE _2 || ' ns' END", ticks, whole, self._digits(ticks))

    def _without_zeros(self, text: Expr) -> Expr:
        has_fraction = "_0 LIKE '%.%' AND _0 NOT LIKE '%.%.%' AND LOWER(_0) NOT LIKE '%e%'"
        return fill(f"CASE WHEN {has_fraction} THEN RTRIM(RTRIM(_0, '0'), '.') ELSE _0 END", text)

    def _digits(self, integer: Expr) -> Expr:
        return self.database.fill(self.database.as_text, integer)

    def _hash(self, parts: Sequence[Expr]) -> Expr:
        return self.database.fill(self.database.text_hash, _joined(parts))


def _joined(parts: Sequence[Expr]) -> Expr:
    """Join by halves, so that hundreds of columns do not nest too deeply."""
    if middle := len(parts) // 2:
        return fill("_0 || '|' || _1", _joined(parts[:middle]), _joined(parts[middle:]))
    return fill("COALESCE(_0, '~')", parts[0])
