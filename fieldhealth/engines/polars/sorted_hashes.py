"""Count duplicates exactly. Hashes only narrow down the rows whose values are compared."""

from collections.abc import Callable, Iterable
from typing import Any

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
from fieldhealth.engines.polars.key import Key, Reread
from fieldhealth.engines.polars.merge_buffer import filtered_copy


class SortedHashes:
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
