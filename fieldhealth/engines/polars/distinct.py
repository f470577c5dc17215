"""Count distinct values exactly across batches. Hashes only narrow down the rows whose values are compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars import spill
from fieldhealth.engines.polars.hashes import (
    Finder,
    KnownRows,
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

        return self.total(list(parallel_map(of_partition, partitions)))

    def total(self, counts: list[pl.DataFrame]) -> pl.DataFrame:
        """Add up several counts by group."""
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
    dtype = rows.schema[key.columns[0]]
    is_integer = dtype.is_temporal() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))
    is_one_integer = is_integer and len(key.columns) == 1
    fits_bitmap = is_one_integer and not key.groups
    if fits_bitmap:
        _, least, most = _Bitmap(key).take(first)
        if rows.height and most - least < tuning.bitmap_bytes:
            return _Bitmap(key)
    if cast(int, hash_rows(rows).approx_n_unique()) < tuning.few_distinct_share * rows.height:
        return ValueSet(key, drops_copies=rows.width > 1 or dtype == pl.String)
    if is_one_integer:
        return _NumbersInGroups(key) if key.groups else _Bitmap(key)
    has_text = any(first[name].dtype in (pl.String, pl.Binary) for name in key.columns)
    return _SortedHashes(key, reread if has_text else None)


def _unique(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.lazy().unique().collect(engine="streaming")


class ValueSet:
    """Keeps the distinct values themselves, which is quickest if they are few.

    Polars takes longer to find distinct text, or distinct rows, than it takes to drop the copies of an earlier batch's.
    """

    counts_duplicates = False

    def __init__(self, key: Key, drops_copies: bool = False) -> None:
        self.key, self.drops_copies = key, drops_copies
        self.known: KnownRows | None = None
        self.values = MergeBuffer()

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Return the batch's distinct rows, and perhaps those of an earlier batch."""
        rows = self.key.rows(batch)
        if self.drops_copies and (known := self.known):
            others = rows.filter(~known.copies(rows, hash_rows(rows)))
            self.drops_copies = 2 * others.height <= rows.height  # In sorted rows, the values move on.
            return _unique(pl.concat([known.rows, others]))
        distinct = _unique(rows)
        if self.drops_copies and distinct.height < tuning.known_rows_share * rows.height:
            self.known = KnownRows(distinct)
        return distinct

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
            self.seen[least - self.first :][_offsets(values, least)] = True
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


def _offsets(values: pl.Series, least: int) -> NDArray[np.int64]:
    numbers = values.to_numpy()
    return np.asarray(np.subtract(numbers, numbers.dtype.type(least), dtype=np.int64, casting="unsafe"))


class _NumbersInGroups:
    """Only a number that repeats in the whole column can repeat in a group. In a dense range, those are soon found."""

    counts_duplicates = True

    def __init__(self, key: Key) -> None:
        self.key = key
        self.parts: list[pl.DataFrame] = []

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        return self.key.rows(batch)

    def add(self, taken: pl.DataFrame) -> None:
        self.parts.append(taken)

    def finish(self) -> pl.DataFrame:
        parts, self.parts = self.parts, []
        hashes = _SortedHashes(self.key, None)
        for taken in parallel_map(hashes.take, self._with_repeated_numbers(parts)):
            hashes.add(taken)
        return hashes.finish()

    def _with_repeated_numbers(self, parts: list[pl.DataFrame]) -> list[pl.DataFrame]:
        """Drop the rows whose number stands only once, if the range suggests that many do."""
        columns = [part[self.key.columns[0]].to_physical() for part in parts]
        numbers = pl.concat(columns)
        least, most = cast(int, numbers.min() or 0), cast(int, numbers.max() or 0)
        if not len(numbers) / 2 <= most - least <= DENSE_SPAN * len(numbers):
            return parts
        counts = np.zeros(most - least + 1, np.uint8)
        for column in columns:
            np.add.at(counts, _offsets(column, least), np.uint8(1))
        if counts.sum() != len(numbers):  # A count has passed 255 and started again.
            return parts
        repeats = (pl.Series(counts.take(_offsets(column, least)) > 1) for column in columns)
        return [pl.concat(part.filter(is_repeated) for part, is_repeated in zip(parts, repeats, strict=True))]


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
        sizes: list[int] = []

        def read(work: Callable[[pl.DataFrame], Any]) -> Iterable[Any]:
            def pick(batch: pl.DataFrame) -> Any:
                rows = self.key.rows(batch)
                if among:
                    rows = filtered_copy(rows, among(hash_rows(rows)))
                sizes.append(rows.height)
                return work(rows)

            assert self.reread
            return self.reread(self.key.names, pick)

        if expected <= tuning.rows_before_spilling:
            duplicates = self.key.count_duplicates([pl.concat(read(lambda rows: rows))])
        else:
            duplicates = _count_spilled(self.key, read, expected)
        if sum(sizes) != expected:
            hint = "Scan it when it is not being written; a lazy frame or filter must give the same rows twice."
            raise SourceError.of(Code.CHANGED, "the rows changed during the scan", hint)
        return duplicates


def _count_spilled(key: Key, read: Callable[[Callable[[pl.DataFrame], Any]], Iterable[Any]], size: int) -> pl.DataFrame:
    """Count the duplicates among more rows than may stay in memory."""
    first, partitions = spill.FirstRows(), spill.partitions_for(size)
    counts: list[pl.DataFrame] = []
    types: dict[Any, Any] = {}

    def serialize(rows: pl.DataFrame) -> dict[int, bytes]:
        types.update(rows.schema)
        hashes = hash_rows(rows)
        is_copy = first.copies(rows, hashes)
        counts.append(key.count(rows.filter(is_copy)))
        return spill.serialize(rows.filter(~is_copy), hashes.filter(~is_copy), partitions)

    others = key.count_duplicates(rows.cast(types) for rows in spill.by_partition(read(serialize)))
    return key.total([*counts, others])
