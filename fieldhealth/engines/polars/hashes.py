"""Hashes of rows, and which of them come more than once."""

from collections.abc import Callable

import numpy as np
import polars as pl

from fieldhealth.core.threads import parallel_map

SORT_THREADS = 4

MonitorSearch = Callable[[pl.Series], pl.Series]


def hash_rows(rows: pl.DataFrame) -> pl.Series:
    return rows.hash_rows()


def shortened(hashes: pl.Series) -> pl.Series:
    return pl.Series("short", hashes.to_numpy().astype(np.uint32))


def repeats(hashes: pl.Series) -> pl.Series:
    """Each hash as often as it repeats. NumPy sorts on one core, so each thread takes a range of them."""

    def within(low: int) -> pl.Series:
        ordered = hashes.filter(hashes.is_between(low, min(low + step, 2**32) - 1)).to_numpy(writable=True)
        ordered.sort()
        return pl.Series(ordered[1:][ordered[1:] == ordered[:-1]])

    step = 2**32 // min(pl.thread_pool_size(), SORT_THREADS) + 1
    return pl.concat(parallel_map(within, range(0, 2**32, step)))


def finder(hashes: pl.Series) -> MonitorSearch:
    """Marks those that are among these. For each batch, `is_in` would build its table of them again."""
    ordered = np.sort(hashes.to_numpy())
    lowest = ordered.dtype.type(2 ** min((16 * len(ordered)).bit_length(), 28) - 1)
    (seen := np.zeros(int(lowest) + 1, bool))[ordered & lowest] = True

    def among(others: pl.Series) -> pl.Series:
        values = others.to_numpy()
        found = seen[values & lowest]
        likely = values[found]
        found[found] = ordered.take(ordered.searchsorted(likely), mode="clip") == likely
        return pl.Series(found)

    return among
