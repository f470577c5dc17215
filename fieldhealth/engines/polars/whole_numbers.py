"""Count distinct whole numbers, dates and times. In a dense range, each has its own place in an array."""

from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars.hashes import repeats
from fieldhealth.engines.polars.key import Key
from fieldhealth.engines.polars.sorted_hashes import SortedHashes

# Whole numbers go in a bitmap if their range is at most `tuning.bitmap_bytes`,
# or at most this many times the number of values seen so far.
DENSE_SPAN = 8


class Bitmap:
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
    numbers = values.to_physical().to_numpy()
    return np.asarray(np.subtract(numbers, numbers.dtype.type(least), dtype=np.int64, casting="unsafe"))


class NumbersInGroups:
    """Counts the duplicates in each group. It keeps the rows, since their range decides on the quickest way."""

    counts_duplicates = True

    def __init__(self, key: Key) -> None:
        self.key = key
        self.parts: list[pl.DataFrame] = []

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        return self.key.rows(batch)

    def add(self, taken: pl.DataFrame) -> None:
        self.parts.append(taken)

    def finish(self) -> pl.DataFrame:
        rows, self.parts = pl.concat(self.parts), []
        if rows.is_empty():
            return pl.DataFrame()
        numbers, groups = _range_of(rows[self.key.columns[0]]), rows[self.key.groups[0]]
        size = numbers.stop - numbers.start
        if rows.height / 2 <= size <= DENSE_SPAN * rows.height:
            rows = self._with_repeated_numbers(rows, numbers)
        elif len(self.key.groups) == 1 and is_whole(groups.dtype) and not groups.has_nulls():
            group_numbers = _range_of(groups)
            if size * (group_numbers.stop - group_numbers.start) < 2**32:
                return self._count_pairs(rows, group_numbers, numbers)
        hashes = SortedHashes(self.key, None)
        for taken in parallel_map(hashes.take, list(rows.iter_slices(tuning.batch_rows)) or [rows]):
            hashes.add(taken)
        return hashes.finish()

    def _with_repeated_numbers(self, rows: pl.DataFrame, numbers: range) -> pl.DataFrame:
        """Only a number that repeats in the whole column can repeat in a group."""
        name, counts = self.key.columns[0], np.zeros(len(numbers), np.uint8)
        parts = list(rows.iter_slices(tuning.batch_rows))
        for part in parts:
            np.add.at(counts, _offsets(part[name], numbers.start), np.uint8(1))
        if counts.sum() != rows.height:  # A count has passed 255 and started again.
            return rows
        return pl.concat(part.filter(pl.Series(counts.take(_offsets(part[name], numbers.start)) > 1)) for part in parts)

    def _count_pairs(self, rows: pl.DataFrame, groups: range, numbers: range) -> pl.DataFrame:
        """Each pair of a group and a number gets a 32-bit code of its own, so a code that repeats is a duplicate."""
        [group], [name] = self.key.groups, self.key.columns

        def code(part: pl.DataFrame) -> pl.Series:
            codes = _offsets(part[group], groups.start) * len(numbers) + _offsets(part[name], numbers.start)
            return pl.Series(codes.astype(np.uint32))

        codes = pl.concat(parallel_map(code, rows.iter_slices(tuning.batch_rows)))
        offsets = repeats(codes, end=len(groups) * len(numbers)) // len(numbers)
        counts = self.key.count(offsets.to_frame(group))
        values = (pl.col(group).cast(pl.Int128) + groups.start).cast(rows[group].to_physical().dtype)
        return counts.with_columns(values.cast(rows[group].dtype))


def is_whole(dtype: pl.DataType) -> bool:
    """Whether its values are whole numbers that NumPy can hold."""
    return dtype.is_temporal() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))


def _range_of(values: pl.Series) -> range:
    numbers = values.to_physical()
    return range(cast(int, numbers.min()), cast(int, numbers.max()) + 1)
