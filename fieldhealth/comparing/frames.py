"""Find the keys that differ between two files or frames. Only two hashes of each row stay in memory."""

from functools import partial

import numpy as np
import polars as pl

from fieldhealth.comparing.columns import OURS, THEIRS, Comparison
from fieldhealth.comparing.values import Pair, comparable, plain
from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.polars.hashes import finder
from fieldhealth.engines.polars.merge_buffer import filtered_copy
from fieldhealth.thresholds import Values


def differing_rows(comparison: Comparison) -> tuple[int, list[pl.DataFrame]]:
    """Return the number of rows in this table, and each side's rows of the keys that may differ, if there are any."""

    def hashes(side: int, rows: pl.DataFrame) -> pl.DataFrame:
        values = _comparable(rows, side, comparison.pairs)
        return pl.DataFrame({"key": values[:, : comparison.key_size].hash_rows(), "row": values.hash_rows()})

    sides = [pl.concat(comparison.map_batches(side, partial(hashes, side))) for side in (OURS, THEIRS)]
    unmatched = _unmatched(*parallel_map(lambda side: np.sort(side["row"].to_numpy()), sides))
    if not len(unmatched):
        return sides[OURS].height, []
    is_unmatched = finder(pl.Series(unmatched))
    is_wanted = finder(pl.concat(parallel_map(lambda side: side["key"].filter(is_unmatched(side["row"])), sides)))

    def wanted(side: int, rows: pl.DataFrame) -> pl.DataFrame:
        return filtered_copy(rows, is_wanted(_comparable(rows, side, comparison.keys).hash_rows()))

    found = [pl.concat(comparison.map_batches(side, partial(wanted, side))) for side in (OURS, THEIRS)]
    return sides[OURS].height, found


def _comparable(rows: pl.DataFrame, side: int, pairs: list[Pair]) -> pl.DataFrame:
    types = (plain(pl.Series(dtype=pair.columns[1 - side].dtype)).dtype for pair in pairs)
    return pl.DataFrame([comparable(rows[it.label], other, it) for it, other in zip(pairs, types, strict=True)])


def _unmatched(one: Values, other: Values) -> Values:
    """Return the hashes that the two sorted arrays do not hold equally often."""
    if np.array_equal(one, other):
        return one[:0]
    merged = np.concatenate([one, other])
    merged.sort(kind="stable")  # This merges the two sorted halves.
    # A hash that stands once in each array is there twice. So is one that stands twice in one array.
    repeats = np.concatenate([hashes[1:][hashes[1:] == hashes[:-1]] for hashes in (one, other)])
    repeats = repeats[_occurrences(one, repeats) != _occurrences(other, repeats)]
    is_new = np.concatenate([[True], merged[1:] != merged[:-1], [True]])
    return np.concatenate([merged[is_new[:-1] & is_new[1:]], repeats])


def _occurrences(ordered: Values, wanted: Values) -> Values:
    return ordered.searchsorted(wanted, "right") - ordered.searchsorted(wanted)
