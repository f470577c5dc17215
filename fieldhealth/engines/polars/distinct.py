"""Count distinct values exactly across batches, in the way that suits the first batch."""

from typing import Any, Protocol, cast

import polars as pl

from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars.hashes import KnownRows, hash_rows
from fieldhealth.engines.polars.key import Key, Reread, distinct_rows
from fieldhealth.engines.polars.merge_buffer import MergeBuffer
from fieldhealth.engines.polars.sorted_hashes import SortedHashes
from fieldhealth.engines.polars.whole_numbers import Bitmap, NumbersInGroups, is_whole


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
    is_one_integer = is_whole(dtype) and len(key.columns) == 1
    if is_one_integer and not key.groups:
        _, least, most = Bitmap(key).take(first)
        if rows.height and most - least < tuning.bitmap_bytes:
            return Bitmap(key)
    if cast(int, hash_rows(rows).approx_n_unique()) < tuning.few_distinct_share * rows.height:
        return ValueSet(key, drops_copies=rows.width > 1 or dtype == pl.String)
    if is_one_integer:
        return NumbersInGroups(key) if key.groups else Bitmap(key)
    has_text = any(first[name].dtype in (pl.String, pl.Binary) for name in key.columns)
    return SortedHashes(key, reread if has_text else None)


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
            return distinct_rows(pl.concat([known.rows, others]))
        distinct = distinct_rows(rows)
        if self.drops_copies and distinct.height < tuning.known_rows_share * rows.height:
            self.known = KnownRows(distinct)
        return distinct

    def add(self, taken: pl.DataFrame) -> None:
        self.values.add(taken, distinct_rows)

    def finish(self) -> pl.DataFrame:
        return self.key.count(self.values.total(distinct_rows))
