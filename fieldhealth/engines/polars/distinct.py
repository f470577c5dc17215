"""Exact distinct counts. A hash only narrows down the rows whose real values are then compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import numpy as np
import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars import spill
from fieldhealth.engines.polars.hashes import MonitorSearch, finder, hash_rows, repeats, shortened
from fieldhealth.engines.polars.merge_buffer import MergeBuffer, picked

# Whole numbers go in a bitmap if their range is within this size, or this many times their number.
DENSE_SPAN = 8

# Reads the same rows again with only these columns, and passes each batch through a function.
Reread = Callable[[list[str], Callable[[pl.DataFrame], Any]], Iterable[Any]]


@dataclass(frozen=True)
class Key:
    groups: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.groups + self.columns))

    def rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = pl.DataFrame([batch.get_column(name) for name in self.names])
        return rows.drop_nulls(self.columns) if any(rows[key].has_nulls() for key in self.columns) else rows

    def tally(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of each group, as `n`."""
        if not self.groups:
            return pl.DataFrame({"n": [rows.height]})
        return rows.group_by(self.groups).agg(n=pl.len().cast(pl.Int64))

    def surplus(self, heaps: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The rows of each group less its distinct rows, as `n`. No row of one heap equals any of another."""
        tallies = [(self.tally(heap), self.tally(_unique(heap)).with_columns(-pl.col("n"))) for heap in heaps]
        if not tallies:
            return pl.DataFrame()
        signed = pl.concat(chain.from_iterable(tallies))
        return signed.group_by(self.groups).sum() if self.groups else signed.sum()


class Counter(Protocol):
    """`take` runs on any thread, and `add` on one. `finish` gives each group's distinct or surplus rows."""

    counts_surplus: bool

    def take(self, batch: pl.DataFrame) -> Any: ...
    def add(self, taken: Any) -> None: ...
    def finish(self) -> pl.DataFrame: ...


def counter(key: Key, first: pl.DataFrame, reread: Reread | None) -> Counter:
    """Choose by the first batch. `reread` is None where the rows are in memory, and free to keep."""
    rows = key.rows(first)
    dtypes = rows.dtypes
    if any(dtype.is_nested() or dtype == pl.Null for dtype in dtypes):
        return Few(key)
    whole = dtypes[0].is_temporal() or (dtypes[0].is_integer() and dtypes[0] not in (pl.Int128, pl.UInt128))
    if whole := whole and len(dtypes) == 1 and not key.groups:
        _, least, most = _Integers(key).take(first)
        if rows.height and most - least < tuning.bitmap_bytes:
            return _Integers(key)
    if rows.height and hash_rows(rows).approx_n_unique() < tuning.few_distinct_share * rows.height:  # type: ignore[operator]
        return Few(key)
    if whole:
        return _Integers(key)
    wide = any(first[name].dtype in (pl.String, pl.Binary) for name in key.columns)
    return _Sieve(key, reread if wide else None)


def _unique(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.lazy().unique().collect(engine="streaming")


class Few:
    """Keeps the distinct values themselves."""

    counts_surplus = False

    def __init__(self, key: Key) -> None:
        self.key, self.pile = key, MergeBuffer()

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        return _unique(self.key.rows(batch))

    def add(self, taken: pl.DataFrame) -> None:
        self.pile.add(taken, _unique)

    def finish(self) -> pl.DataFrame:
        return self.key.tally(self.pile.total(_unique))


class _Integers:
    """Marks whole numbers in a bitmap. A batch that would stretch it too far is kept as it is."""

    counts_surplus = False

    def __init__(self, key: Key) -> None:
        self.key, self.rows, self.sparse = key, 0, list[pl.Series]()
        self.seen, self.first = np.zeros(0, bool), 0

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
        """Grow the bitmap to hold this range, with room to spare on the side where it grew."""
        old, first = self.seen, self.first if len(self.seen) else start
        if first <= start and end <= first + len(old):
            return True
        low, high = min(start, first), max(end, first + len(old))
        if high - low > max(DENSE_SPAN * self.rows, tuning.bitmap_bytes):
            return False
        self.first = low - len(old) * (low < first)
        self.seen = np.zeros(high + len(old) * (end == high) - self.first, bool)
        self.seen[first - self.first :][: len(old)] = old
        return True

    def finish(self) -> pl.DataFrame:
        if not self.sparse:
            return pl.DataFrame({"n": [int(np.count_nonzero(self.seen))]})
        marked = pl.Series(np.flatnonzero(self.seen)).cast(pl.Int128) + pl.Series([self.first], dtype=pl.Int128)
        return pl.DataFrame({"n": [pl.concat([*self.sparse, marked.cast(self.sparse[0].dtype)]).n_unique()]})


class _Sieve:
    """Sorts 32-bit hashes to find the few rows that can have a twin, and compares only those.

    Text from a file would fill the memory, so 64-bit hashes stand in for it. If any of them repeat, the file
    is read again for the real values.
    """

    counts_surplus = True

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
        parts, self.parts = pl.concat(self.parts), []
        size, repeated = parts.height, repeats(parts["short"])
        if len(repeated) > tuning.repeated_hash_share * size:
            if not self.reread:
                return self.key.surplus([parts.drop("short")])
            del parts, repeated
            return self._compare_again(None, size)
        suspects = parts.lazy().filter(pl.col("short").is_in(repeated.implode())).drop("short").collect()
        if not self.reread:
            return self.key.surplus([suspects])
        del parts
        twins = suspects["hash"].filter(suspects["hash"].is_duplicated())
        return self._compare_again(finder(twins), len(twins)) if len(twins) else pl.DataFrame()

    def _compare_again(self, among: MonitorSearch | None, expected: int) -> pl.DataFrame:
        """Read the rows with these hashes again, or all of them."""
        assert self.reread
        found, types, heaps = [], dict[Any, Any](), spill.heaps(expected)

        def pick(batch: pl.DataFrame) -> Any:
            rows = self.key.rows(batch)
            rows = picked(rows, among(hash_rows(rows))) if among else rows
            found.append(rows.height)
            types.update(rows.schema)
            return rows if heaps == 1 else spill.packed(rows, hash_rows(rows), heaps)

        parts = self.reread(self.key.names, pick)
        surplus = self.key.surplus(
            [pl.concat(parts)] if heaps == 1 else (it.cast(types) for it in spill.by_heap(parts))
        )
        if sum(found) != expected:
            hint = "Scan it when it is not being written; a lazy frame or filter must give the same rows twice."
            raise SourceError.of(Code.CHANGED, "the rows changed during the scan", hint)
        return surplus
