"""Find the rows that may be equal by their hashes, so that only those need to be compared."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.threads import parallel_map

SORT_THREADS = 4
SAMPLED_HASHES = 10_000
MOST_TABLE_BITS = 26

Finder = Callable[[pl.Series], pl.Series]


def hash_rows(rows: pl.DataFrame) -> pl.Series:
    return rows.hash_rows()


def shortened(hashes: pl.Series) -> pl.Series:
    return pl.Series("short", hashes.to_numpy().astype(np.uint32))


def repeats(hashes: pl.Series, end: int = 2**32) -> pl.Series:
    """Return every occurrence of a 32-bit hash but its first. All must be below `end`.

    NumPy sorts on one core, so threads share the range.
    """

    def within(low: int) -> pl.Series:
        ordered = hashes.filter(hashes.is_between(low, min(low + step, end) - 1)).to_numpy(writable=True)
        ordered.sort()
        return pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])

    step = end // min(pl.thread_pool_size(), SORT_THREADS) + 1
    return pl.concat(parallel_map(within, range(0, end, step)))


def repeated_share(hashes: pl.Series) -> float:
    """Estimate the share of 32-bit hashes that repeat, from those at the low end of their range."""
    lowest = hashes.filter(hashes < min(2**32 * SAMPLED_HASHES // max(len(hashes), 1), 2**32 - 1))
    return 1 - lowest.n_unique() / len(lowest) if len(lowest) else 0


def rough_finder(hashes: pl.Series) -> Finder:
    """Return a function that is true for these hashes, and for about one in 64 of all others."""
    seen = np.zeros(2 ** min((64 * len(hashes)).bit_length(), 28), bool)  # A flag for each value of the low bits.
    seen[hashes.to_numpy() & (len(seen) - 1)] = True
    return lambda others: pl.Series(seen.take(others.to_numpy().astype(np.intp) & (len(seen) - 1), mode="clip"))


def finder(hashes: pl.Series) -> Finder:
    """Return a function like `is_in(hashes)`. Polars would build its hash table again for each batch."""
    ordered, roughly = np.sort(hashes.to_numpy()), rough_finder(hashes)

    def among(others: pl.Series) -> pl.Series:
        found = roughly(others).to_numpy(writable=True)
        likely = others.to_numpy()[found]
        found[found] = ordered.take(ordered.searchsorted(likely), mode="clip") == likely
        return pl.Series(found)

    return among


class KnownRows:
    """Recognises copies of some rows. Each row of a batch is compared with the one known row that its hash leads to."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.rows = rows.rechunk()
        self._positions = np.zeros(2 ** min((64 * rows.height).bit_length(), MOST_TABLE_BITS), np.uint32)
        self._positions[self._entries(hash_rows(self.rows))] = np.arange(rows.height, dtype=np.uint32)

    def copies(self, rows: pl.DataFrame, hashes: pl.Series) -> pl.Series:
        """Return true for most of the rows that equal a known row, and for no others."""
        known = self.rows[self._positions.take(self._entries(hashes))]
        return reduce(operator.and_, (own.eq_missing(other) for own, other in zip(rows, known, strict=True)))

    def _entries(self, hashes: pl.Series) -> NDArray[np.int64]:
        return hashes.to_numpy().view(np.int64) & (len(self._positions) - 1)
