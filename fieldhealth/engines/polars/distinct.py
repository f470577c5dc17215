"""Count distinct values exactly across batches. Hashes only narrow down the rows whose values are compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars import spill
from fieldhealth.engines.polars.hashes import (
    Finder,
    finder,
    hash_rows,
    repeated_share,
    repeats,
    rough_finder,
    shortened,
)
from fieldhealth.engines.polars.merge_buffer import MergeBuffer, filtered_copy

# Whole numbers go in a bitmap if their range is at most `tuning.bitmap_bytes`,
# or at most this many times the number of values seen so far.
DENSE_SPAN = 8

# Reads the same rows again with only these columns, and passes each batch through a function.
Reread = Callable[[list[str], Callable[[pl.DataFrame], Any]], Iterable[Any]]


@dataclass(frozen=True)
class Key:
    """The columns whose distinct values are counted, and the columns of the groups that they are counted in."""

    groups: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.groups + self.columns))

    def rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return these columns of a batch, without the rows that have a null in a counted column."""
        rows = pl.DataFrame([batch.get_column(name) for name in self.names])
        return rows.drop_nulls(self.columns) if any(rows[key].has_nulls() for key in self.columns) else rows

    def count(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count the rows of each group, as `n`."""
        if not self.groups:
            return pl.DataFrame({"n": [rows.height]})
        return rows.group_by(self.groups).agg(n=pl.len().cast(pl.Int64))

    def count_duplicates(self, partitions: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """Count each group's rows minus its distinct rows, as `n`. Equal rows must be in the same partition."""

        def of_partition(rows: pl.DataFrame) -> pl.DataFrame:
            return pl.concat([self.count(rows), self.count(_unique(rows)).with_columns(-pl.col("n"))])

        counts = list(parallel_map(of_partition, partitions))
        if not counts:
            return pl.DataFrame()
        return pl.concat(counts).group_by(self.groups).sum() if self.groups else pl.concat(counts).sum()


class Counter(Protocol):
    """`take` reduces a batch on any thread, and `add` collects what it returned on one thread.

    `finish` returns a column `n` with each group's distinct values, or its duplicates if `counts_duplicates`.
    """

    counts_duplicates: bool

    def take(self, batch: pl.DataFrame) -> Any: ...
    def add(self, taken: Any) -> None: ...
    def finish(self) -> pl.DataFrame: ...


def counter(key: Key, first: pl.DataFrame, reread: Reread | None) -> Counter:
    """Choose a counter by the first batch. `reread` is None if the rows are in memory, where keeping them is free."""
    rows = key.rows(first)
    if any(dtype.is_nested() or dtype == pl.Null for dtype in rows.dtypes):
        return ValueSet(key)
    dtype = rows.dtypes[0]
    is_integer = dtype.is_temporal() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))
    fits_bitmap = is_integer and rows.width == 1 and not key.groups
    if fits_bitmap:
        _, least, most = _Bitmap(key).take(first)
        if rows.height and most - least < tuning.bitmap_bytes:
            return _Bitmap(key)
    if rows.height and hash_rows(rows).approx_n_unique() < tuning.few_distinct_share * rows.height:  # type: ignore[operator]
        return ValueSet(key)
    if fits_bitmap:
        return _Bitmap(key)
    has_text = any(first[name].dtype in (pl.String, pl.Binary) for name in key.columns)
    return _SortedHashes(key, reread if has_text else None)


def _unique(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.lazy().unique().collect(engine="streaming")


class ValueSet:
    """Keeps the distinct values themselves, which is quickest if they are few."""

    counts_duplicates = False

    def __init__(self, key: Key) -> None:
        self.key = key
        self.values = MergeBuffer()

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        return _unique(self.key.rows(batch))

    def add(self, taken: pl.DataFrame) -> None:
        self.values.add(taken, _unique)

    def finish(self) -> pl.DataFrame:
        return self.key.count(self.values.total(_unique))


class _Bitmap:
    """Keeps a flag for each whole number in a range. A batch that would widen the range too much is kept as it is."""

    counts_duplicates = False

    def __init__(self, key: Key) -> None:
        self.key = key
        self.rows = 0
        self.seen = np.zeros(0, bool)
        self.first = 0  # The number that `seen[0]` stands for.
        self.sparse: list[pl.Series] = []

    def take(self, batch: pl.DataFrame) -> tuple[pl.Series, Any, Any]:
        values = self.key.rows(batch).to_series().to_physical()
        return values, values.min(), values.max()

    def add(self, taken: tuple[pl.Series, Any, Any]) -> None:
        values, least, most = taken
        self.rows += len(values)
        if len(values) and self._cover(least, most + 1):
            numbers = values.to_numpy()
            places = np.subtract(numbers, numbers.dtype.type(least), dtype=np.int64, casting="unsafe")
            self.seen[least - self.first :][places] = True
        elif len(values):
            self.sparse.append(values)

    def _cover(self, start: int, end: int) -> bool:
        """Grow the bitmap to hold this range, with spare room on that side. Return False if it would be too large."""
        old = self.seen
        first = self.first if len(old) else start
        if first <= start and end <= first + len(old):
            return True
        low, high = min(start, first), max(end, first + len(old))
        if high - low > max(DENSE_SPAN * self.rows, tuning.bitmap_bytes):
            return False
        if low < first:
            low -= len(old)
        if end == high:
            high += len(old)
        self.first = low
        self.seen = np.zeros(high - low, bool)
        self.seen[first - self.first :][: len(old)] = old
        return True

    def finish(self) -> pl.DataFrame:
        if not self.sparse:
            return pl.DataFrame({"n": [int(np.count_nonzero(self.seen))]})
        numbers = pl.Series(np.flatnonzero(self.seen)).cast(pl.Int128) + pl.Series([self.first], dtype=pl.Int128)
        return pl.DataFrame({"n": [pl.concat([*self.sparse, numbers.cast(self.sparse[0].dtype)]).n_unique()]})


class _SortedHashes:
    """Sorts 32-bit hashes to find the few rows that may be duplicates, and compares only those.

    Text from a file would fill the memory, so 64-bit hashes stand in for it. If any of them repeat, the file
    is read again for the real values.
    """

    counts_duplicates = True

    def __init__(self, key: Key, reread: Reread | None) -> None:
        self.key, self.reread = key, reread
        self.parts: list[pl.DataFrame] = []

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = self.key.rows(batch)
        hashes = hash_rows(rows).alias("hash")
        short = shortened(hashes)
        return pl.DataFrame([hashes, short]) if self.reread else rows.hstack([short])

    def add(self, taken: pl.DataFrame) -> None:
        self.parts.append(taken)

    def finish(self) -> pl.DataFrame:
        parts, self.parts = self.parts, []
        hashes = pl.concat(part["short"] for part in parts)
        size = len(hashes)
        if repeated_share(hashes) > tuning.repeated_hash_share:
            if not self.reread:
                return self.key.count_duplicates([pl.concat(parts).drop("short")])
            del parts, hashes
            return self._reread_and_count(None, size)
        may_repeat = rough_finder(repeats(hashes))
        suspects = pl.concat(parallel_map(lambda part: part.filter(may_repeat(part["short"])), parts)).drop("short")
        if not self.reread:
            return self.key.count_duplicates([suspects])
        del parts, hashes
        repeated = suspects["hash"].filter(suspects["hash"].is_duplicated())
        return self._reread_and_count(finder(repeated), len(repeated)) if len(repeated) else pl.DataFrame()

    def _reread_and_count(self, among: Finder | None, expected: int) -> pl.DataFrame:
        """Read the rows with these hashes again, or all of them."""
        assert self.reread
        partitions = spill.partitions_for(expected)
        sizes: list[int] = []
        types: dict[Any, Any] = {}

        def pick(batch: pl.DataFrame) -> Any:
            rows = self.key.rows(batch)
            if among:
                rows = filtered_copy(rows, among(hash_rows(rows)))
            sizes.append(rows.height)
            types.update(rows.schema)
            return rows if partitions == 1 else spill.serialize(rows, hash_rows(rows), partitions)

        batches = self.reread(self.key.names, pick)
        if partitions == 1:
            duplicates = self.key.count_duplicates([pl.concat(batches)])
        else:
            duplicates = self.key.count_duplicates(rows.cast(types) for rows in spill.by_partition(batches))
        if sum(sizes) != expected:
            hint = "Scan it when it is not being written; a lazy frame or filter must give the same rows twice."
            raise SourceError.of(Code.CHANGED, "the rows changed during the scan", hint)
        return duplicates
