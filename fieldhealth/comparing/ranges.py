"""Find the keys that differ between two engines, by comparing hashes of ranges of keys.

A key's range is its hash modulo the number of ranges, so any key spreads evenly. Each engine gives the count and the
sum of the row hashes of each range. The ranges that differ are divided again, and at last their rows are fetched.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import polars as pl

from fieldhealth.comparing.columns import OURS, THEIRS, Comparison
from fieldhealth.comparing.spelling import Spelling
from fieldhealth.comparing.values import TIMES, kind_of, wall_clock
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars.merge_buffer import filtered_copy
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import ZONED
from fieldhealth.sql.dialects.duckdb import DuckDb
from fieldhealth.sql.dialects.syntax import Expr, column, columns, fill, is_in, select, table

MOST_LISTED = 20_000  # The ranges that one statement lists.
MOST_PARTS = 256  # A range is divided into at most this many.
FETCHED_SHARE = 0.005  # Ranges are divided until those that differ hold no more of the rows than this.
_SUMMARY = {"range": pl.Int64(), "rows": pl.Int64(), "hash": pl.Int64()}


class Ranges(NamedTuple):
    """Some of the ranges, by their numbers."""

    count_of_all: int
    numbers: list[int]


class Side(ABC):
    def __init__(self, comparison: Comparison, side: int) -> None:
        self.comparison, self.side = comparison, side

    @abstractmethod
    def summaries(self, count: int, within: Ranges | None) -> pl.DataFrame:
        """Divide the keys into `count` ranges. Return the `rows` and the `hash` of each `range` that has rows."""

    @abstractmethod
    def fetch(self, ranges: Ranges) -> pl.DataFrame:
        """Return the rows of these ranges, with the labels as their columns."""


class DatabaseSide(Side):
    def __init__(self, comparison: Comparison, side: int) -> None:
        super().__init__(comparison, side)
        self.query = comparison.in_database(side)
        self.types = {it.label: ZONED if it.zone_added == side else it.columns[side].dtype for it in comparison.pairs}
        self.spelling = Spelling(comparison, self.query.database, list(self.types.values()))

    def rows(self) -> Expr:
        keys = {pair.label: pair.columns[self.side].key for pair in self.comparison.pairs}
        values, database = {label: column(key) for label, key in keys.items()}, self.query.database
        for pair in self.comparison.pairs:
            if pair.zone_added == self.side:
                values[pair.label] = database.add_zone(values[pair.label], pair.zones[self.side])
        return select(values, self.query.rows(set(keys.values())))

    def summaries(self, count: int, within: Ranges | None) -> pl.DataFrame:
        hashes = {"range": fill("_0 % _1", self.spelling.key_hash(), count), "hash": self.spelling.row_hash()}
        rows = select(hashes, self.rows(), self._conditions(within))
        totals = {"range": column("range"), "rows": fill("COUNT(*)"), "hash": fill("CAST(SUM(_0) AS BIGINT)", "hash")}
        return self.query.database.frame(select(totals, rows, by=["range"]), _SUMMARY, self.query.options)

    def fetch(self, ranges: Ranges) -> pl.DataFrame:
        query = select(columns(self.types), self.rows(), self._conditions(ranges))
        return self.query.database.frame(query, self.types, self.query.options)

    def _conditions(self, ranges: Ranges | None) -> list[Expr]:
        if not self.query.database.text_hash:
            hint = "Give its dialect the template text_hash."
            raise ConfigError.of(Code.CONFLICT, f"the database of {self.query.table.name} cannot hash rows", hint)
        if ranges is None:
            return []
        number = fill("_0 % _1", self.spelling.key_hash(), ranges.count_of_all)
        return [is_in(number, list(map(self.query.database.literal, ranges.numbers)))]


class FrameSide(Side):
    """DuckDB hashes the batches of a file or a frame, with the same SQL that a database gets."""

    def __init__(self, comparison: Comparison, side: int) -> None:
        super().__init__(comparison, side)
        self._statements: dict[bool, str] = {}  # They take long to write for a wide table.

    def summaries(self, count: int, within: Ranges | None) -> pl.DataFrame:
        hashes = self._hashes.filter(_is_among(within)) if within else self._hashes
        totals = hashes.group_by(range=pl.col("key") % count).agg(rows=pl.len(), hash=pl.sum("hash"))
        return totals.cast(pl.Schema(_SUMMARY))

    def fetch(self, ranges: Ranges) -> pl.DataFrame:
        def wanted(rows: pl.DataFrame) -> pl.DataFrame:
            return filtered_copy(rows, self._hashed(rows, with_rows=False).select(_is_among(ranges)).to_series())

        return pl.concat(self.comparison.map_batches(self.side, wanted))

    @cached_property
    def _hashes(self) -> pl.DataFrame:
        return pl.concat(self.comparison.map_batches(self.side, lambda rows: self._hashed(rows, with_rows=True)))

    def _hashed(self, rows: pl.DataFrame, with_rows: bool) -> pl.DataFrame:
        """Return the hash of each row's `key`, and perhaps the `hash` of the whole row."""
        for pair in self.comparison.pairs:
            if kind_of((values := rows[pair.label]).dtype) in TIMES - {"date"}:
                times = wall_clock(values, pair.zone)
                rows = rows.with_columns(times.dt.cast_time_unit("us") if times.dtype == pl.Datetime("ms") else times)
        with sandbox.converting_errors("the comparison"), sandbox.connect() as connection:
            if with_rows not in self._statements:
                spelling = Spelling(self.comparison, DuckDb(connection), rows.dtypes)
                hashes = {"key": spelling.key_hash()} | ({"hash": spelling.row_hash()} if with_rows else {})
                self._statements[with_rows] = spelling.database.sql(select(hashes, table("batch")))
            sandbox.register(connection, {"batch": rows if with_rows else rows[:, : self.comparison.key_size]})
            connection.execute(f"CREATE TEMP TABLE hashes AS {self._statements[with_rows]}")
            return pl.DataFrame(connection.table("hashes")).cast(pl.Int64)


def _is_among(ranges: Ranges) -> pl.Expr:
    return (pl.col("key") % ranges.count_of_all).is_in(pl.Series(ranges.numbers, dtype=pl.Int64).implode())


def sides_of(comparison: Comparison) -> list[Side]:
    return [(DatabaseSide if comparison.table(it).remote else FrameSide)(comparison, it) for it in (OURS, THEIRS)]


def differing_ranges(sides: list[Side]) -> tuple[int, Iterator[Ranges]]:
    """Return the number of rows in this table, and the ranges that differ, in lots that can be fetched at once."""
    count = tuning.first_key_ranges
    found, totals = _differing(sides, count, None)
    while 0 < len(found) <= MOST_LISTED:
        rows = sum(found.values())
        parts = min(math.isqrt(rows // len(found)), MOST_PARTS)
        if parts < 2 or rows <= max(FETCHED_SHARE * max(totals), tuning.first_key_ranges):
            break
        found, _ = _differing(sides, count * parts, Ranges(count, list(found)))
        count *= parts
        if sum(found.values()) > rows / 2:  # Most rows differ, so dividing does not help.
            break
    return totals[OURS], in_lots(count, found)


def in_lots(count: int, sizes: Mapping[int, int]) -> Iterator[Ranges]:
    numbers, rows = list[int](), 0
    for number, size in sizes.items():
        if numbers and (rows + size > tuning.fetched_rows or len(numbers) == MOST_LISTED):
            yield Ranges(count, numbers)
            numbers, rows = [], 0
        numbers.append(number)
        rows += size
    if numbers:
        yield Ranges(count, numbers)


def _differing(sides: list[Side], count: int, within: Ranges | None) -> tuple[dict[int, int], list[int]]:
    """Return the ranges that differ with the rows of their larger side, and the number of rows on each side."""
    ours, theirs = on_both(sides, lambda side: side.summaries(count, within))
    unmatched = pl.concat([ours, theirs]).unique(keep="none").group_by("range").agg(pl.max("rows")).sort("range")
    return dict(unmatched.iter_rows()), [int(ours["rows"].sum()), int(theirs["rows"].sum())]


def on_both(sides: list[Side], work: Callable[[Side], pl.DataFrame]) -> list[pl.DataFrame]:
    """Two engines work at the same time. Two databases of one kind may share a connection, so they take turns."""
    remotes = [sides[OURS].comparison.table(side).remote for side in (OURS, THEIRS)]
    are_alike = len({type(remote and remote.database) for remote in remotes}) == 1
    return list(map(work, sides) if are_alike else parallel_map(work, sides))
