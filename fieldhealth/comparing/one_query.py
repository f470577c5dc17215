"""Compare two tables of one database in one query, which groups the rows of both by their key."""

from collections import Counter
from dataclasses import replace
from typing import Self

import polars as pl
from sqlglot import exp

from fieldhealth.comparing.columns import OURS, THEIRS, Comparison
from fieldhealth.comparing.pairing import Counts
from fieldhealth.comparing.ranges import DatabaseSide
from fieldhealth.comparing.values import FLOAT_ERROR, NUMBERS, Pair, exact_type
from fieldhealth.sql.dialects.syntax import Expr, all_of, any_of, column, columns, fill, select

ALL_HASHES = 2**40  # With this many ranges, a range is a single hash.
MOST_COLUMNS = 300  # A database limits the aggregates of a statement, and the depth of its conditions.


class OneQuery:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.sides = [DatabaseSide(comparison, side) for side in (OURS, THEIRS)]
        self.database = self.sides[OURS].query.database
        self.options = max((side.query.options for side in self.sides), key=lambda options: bool(options.what))

    @classmethod
    def of(cls, comparison: Comparison) -> Self | None:
        """Return None unless one statement can read both tables, and compare their keys as they are."""
        if not all(comparison.table(side).remote for side in (OURS, THEIRS)):
            return None
        ours, theirs = comparison.in_database(OURS), comparison.in_database(THEIRS)
        needs_two_zones = ours.zone != theirs.zone and ours.options.what and theirs.options.what
        if needs_two_zones or len(comparison.pairs) > MOST_COLUMNS or not all(map(_is_native, comparison.keys)):
            return None
        beside = ours.beside(theirs.table, theirs.selection)
        return cls(replace(comparison, readers=(ours, beside))) if beside else None

    def counts(self) -> tuple[Counts, bool]:
        """Also return whether the counts are final. They are not if some keys' rows must be fetched to be judged."""
        values = self.comparison.values
        # A database cannot pair the rows of a repeated key, and unequal text may yet mean the same.
        is_exact = all(_is_native(pair) and not self._is_tolerated(pair) for pair in values)
        is_single = fill("_0 = 1 AND _1 = 1", "here", "there") if is_exact else exp.false()
        differs = fill("_0 > 0 AND _1 > 0 AND _2", "here", "there", self._any_differs())
        has_null = any_of(fill("_0 IS NULL", pair.label) for pair in self.comparison.keys)
        lost = fill("CASE WHEN _1 > _0 THEN _1 - _0 ELSE 0 END", "here", "there")
        totals = {
            "rows": column("here"),
            "lost": lost,
            "missing": fill("CASE WHEN _0 THEN _1 WHEN _2 = 0 THEN 1 ELSE 0 END", has_null, lost, "here"),
            "extra": fill("CASE WHEN _0 > _1 THEN _0 - _1 ELSE 0 END", "here", "there"),
            "changed": _flag(differs),
            "unsure": _flag(fill("_0 AND NOT _1", differs, is_single)),
            **{
                pair.label: fill("CASE WHEN _0 > 0 AND _1 > 0 THEN _2 END", "here", "there", pair.label)
                for pair in values
            },
        }
        sums = {name: fill("CAST(COALESCE(SUM(_0), 0) AS BIGINT)", value) for name, value in totals.items()}
        query = select(sums, self._by_key(with_hash=False))
        [found] = self.database.frame(query, dict.fromkeys(sums, pl.Int64()), self.options).iter_rows(named=True)
        by_column = Counter({pair.name: found[pair.label] for pair in values if found[pair.label]})
        repeats = found["lost"] - found["missing"]
        counts = Counts(found["rows"], found["missing"], found["extra"], found["changed"], repeats, by_column)
        return counts, not found["unsure"]

    def differing_hashes(self, most: int) -> dict[int, int]:
        """Return the hashes of up to `most` keys that may differ, each with a bound on the rows of a side."""
        differs = fill("_0 <> _1 OR _2", "here", "there", self._any_differs())
        values = {"hash": column("hash"), "rows": fill("CAST(SUM(_0 + _1) AS BIGINT)", "here", "there")}
        query = select(values, self._by_key(with_hash=True), [differs], by=["hash"]).limit(most)
        return dict(self.database.frame(query, dict.fromkeys(values, pl.Int64()), self.options).iter_rows())

    def _any_differs(self) -> Expr:
        return any_of(fill("_0 = 1", pair.label) for pair in self.comparison.values)

    def _by_key(self, with_hash: bool) -> Expr:
        """Select each key, its rows `here` and `there`, and for each other column 1 unless its values surely agree."""
        branches = []
        for side in self.sides:
            values = {
                pair.label: self._native(pair, side) if _is_native(pair) else side.spelling.text(pair)
                for pair in self.comparison.pairs
            }
            for pair in filter(self._is_tolerated, self.comparison.values):
                values[f"{pair.label} number"] = (
                    fill("CAST(_0 AS DOUBLE)", pair.label)
                    if set(pair.kinds) <= NUMBERS
                    else fill("CAST(NULL AS DOUBLE)")
                )
            values["side"] = fill("_0", side.side)
            if with_hash:
                values["hash"] = side.spelling.key_hash()
            branches.append(select(values, side.rows()))
        keys = [pair.label for pair in self.comparison.keys]
        totals = {"here": fill("SUM(1 - _0)", "side"), "there": fill("SUM(_0)", "side")}
        totals |= {pair.label: _flag(fill("NOT _0", self._agrees(pair))) for pair in self.comparison.values}
        if with_hash:
            totals["hash"] = fill("MIN(_0)", "hash")
        both = exp.Union(this=branches[OURS], expression=branches[THEIRS], distinct=False)
        return select(columns(keys) | totals, both, by=keys)

    def _native(self, pair: Pair, side: DatabaseSide) -> Expr:
        """Not every database has a minimum of Booleans or of bytes."""
        return side.spelling.text(pair) if pair.kinds[OURS] in ("boolean", "binary") else column(pair.label)

    def _is_tolerated(self, pair: Pair) -> bool:
        return any(self.comparison.tolerance_of(pair))

    def _agrees(self, pair: Pair) -> Expr:
        """Write whether all the values of a key are null, or none is and all are equal or well within the tolerance."""
        alike = [fill("MIN(_0) = MAX(_0)", pair.label)]
        if self._is_tolerated(pair):
            absolute, relative = (self.database.literal(float(it)) for it in self.comparison.tolerance)
            error = self.database.literal(
                2.0**-22 if any(it.dtype == pl.Float32 for it in pair.columns) else FLOAT_ERROR
            )
            gap = "MAX(_0) - MIN(_0) + MAX(ABS(_0)) * _1"
            is_near = f"CASE WHEN MAX(ABS(_0)) < 1e300 THEN {gap} <= _2 + _3 * MIN(ABS(_0)) ELSE FALSE END"
            alike.append(fill(is_near, f"{pair.label} number", error, absolute, relative))
        has_no_null = fill("COUNT(_0) = COUNT(*)", pair.label)
        return any_of([fill("COUNT(_0) = 0", pair.label), all_of([has_no_null, any_of(alike)])])


def _is_native(pair: Pair) -> bool:
    """Whether a database compares the two columns exactly as `values.py` does."""
    ours, theirs = (it.dtype for it in pair.columns)
    return ours == theirs or bool(exact_type(ours, theirs))


def _flag(condition: Expr) -> Expr:
    return fill("CASE WHEN _0 THEN 1 ELSE 0 END", condition)
