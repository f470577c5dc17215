"""Count distinct whole numbers, dates and times. In a dense range, each has its own place in an array."""

from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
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
    numbers = values.to_numpy()
    return np.asarray(np.subtract(numbers, numbers.dtype.type(least), dtype=np.int64, casting="unsafe"))


class NumbersInGroups:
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
        hashes = SortedHashes(self.key, None)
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
