"""Exact distinct counts. A hash only narrows down the rows whose real values are then compared."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.engines.pile import Pile
from fieldhealth.errors import Code, SourceError

FEW_SHARE = 0.5  # With a smaller share of distinct values in a batch, its distinct values are kept.
DENSE_SPAN = 8  # Whole numbers go in a bitmap if their range is at most this many times their number.

# Reads the same rows again with only these columns, and passes each batch through a function.
Reread = Callable[[list[str], Callable[[pl.DataFrame], pl.DataFrame]], Iterable[pl.DataFrame]]


@dataclass(frozen=True)
class Key:
    groups: tuple[str, ...]
    columns: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.groups + self.columns))

    def rows(self, batch: pl.DataFrame) -> pl.DataFrame:
        rows = batch[self.names]
        return rows.drop_nulls(self.columns) if any(rows[key].has_nulls() for key in self.columns) else rows

    def tally(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of each group, as `n`."""
        if not self.groups:
            return pl.DataFrame({"n": [rows.height]})
        return rows.group_by(self.groups).agg(n=pl.len().cast(pl.Int64))

    def surplus(self, parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
        """The rows of each group less its distinct rows, as `n`."""
        distinct, tallies = Pile(pl.DataFrame.unique), []
        for part in parts:
            distinct.add(part.unique())
            tallies.append(self.tally(part))
        signed = pl.concat([*tallies, self.tally(distinct.total()).with_columns(-pl.col("n"))])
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
        return _Few(key)
    if rows.height and hash_rows(rows).approx_n_unique() < FEW_SHARE * rows.height:  # type: ignore[operator]
        return _Few(key)
    if (
        len(dtypes) == 1
        and not key.groups
        and dtypes[0].is_integer()
        and dtypes[0] not in (pl.Int128, pl.UInt128)
    ):
        return _Integers(key)
    wide = any(first[name].dtype in (pl.String, pl.Binary) for name in key.columns)
    return _Sieve(key, reread if wide else None)


def hash_rows(rows: pl.DataFrame) -> pl.Series:
    return rows.hash_rows()


class _Few:
    """Keeps the distinct values themselves."""

    counts_surplus = False

    def __init__(self, key: Key) -> None:
        self.key, self.pile = key, Pile(pl.DataFrame.unique)

    def take(self, batch: pl.DataFrame) -> pl.DataFrame:
        return self.key.rows(batch).unique()

    def add(self, taken: pl.DataFrame) -> None:
        self.pile.add(taken)

    def finish(self) -> pl.DataFrame:
        return self.key.tally(self.pile.total())


class _Integers:
    """Marks whole numbers in a bitmap, where their range is dense."""

    counts_surplus = False

    def __init__(self, key: Key) -> None:
        self.key, self.parts = key, list[pl.Series]()

    def take(self, batch: pl.DataFrame) -> pl.Series:
        return self.key.rows(batch).to_series()

    def add(self, taken: pl.Series) -> None:
        self.parts.append(taken)

    def finish(self) -> pl.DataFrame:
        values = pl.concat(self.parts)
        least, most = values.min(), values.max()
        if not (isinstance(least, int) and isinstance(most, int) and most - least < DENSE_SPAN * len(values)):
            return pl.DataFrame({"n": [values.n_unique()]})
        seen = np.zeros(most - least + 1, bool)
        for part in self.parts:
            numbers = part.to_numpy()
            seen[np.subtract(numbers, numbers.dtype.type(least), dtype=np.int64, casting="unsafe")] = True
        return pl.DataFrame({"n": [int(np.count_nonzero(seen))]})


class _Sieve:
    """Sorts 32-bit hashes to find the few rows that can have a twin, and compares only those.

    Text from a file would fill the memory, so 64-bit hashes stand in for it. If any of them repeat, the file
    is read again for the real values.
    """

    counts_surplus = True

    def __init__(self, key: Key, reread: Reread | None) -> None:
        self.key, self.reread = key, reread
        self.parts: list[tuple[pl.DataFrame, NDArray[np.uint32]]] = []

    def take(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
        rows = self.key.rows(batch)
        hashes = hash_rows(rows)
        return hashes.to_frame() if self.reread else rows, hashes.to_numpy().astype(np.uint32)

    def add(self, taken: tuple[pl.DataFrame, NDArray[np.uint32]]) -> None:
        self.parts.append(taken)

    def finish(self) -> pl.DataFrame:
        suspects = self._suspects()
        if not self.reread:
            return self.key.surplus([pl.concat(suspects)])
        hashes = pl.concat(suspects).to_series()
        return self._compare_again(hashes.filter(hashes.is_duplicated()), self.reread)

    def _suspects(self) -> list[pl.DataFrame]:
        ordered = np.concatenate([hashes for _, hashes in self.parts])
        ordered.sort()
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        shift = 32 - min((64 * len(repeated)).bit_length() + 1, 26)
        sieve = np.zeros(1 << (32 - shift), bool)
        sieve[repeated >> shift] = True
        return [rows[np.flatnonzero(sieve.take(hashes >> shift))] for rows, hashes in self.parts]

    def _compare_again(self, repeated: pl.Series, reread: Reread) -> pl.DataFrame:
        if repeated.is_empty():
            return pl.DataFrame()
        wanted, found = repeated.unique().implode(), []

        def pick(batch: pl.DataFrame) -> pl.DataFrame:
            rows = self.key.rows(batch)
            rows = rows.filter(hash_rows(rows).is_in(wanted))
            found.append(rows.height)
            return rows

        surplus = self.key.surplus(reread(self.key.names, pick))
        if sum(found) != len(repeated):
            hint = (
                "Scan it when it is not being written; a lazy frame or filter must give the same rows twice."
            )
            raise SourceError.of(Code.CHANGED, "the rows changed during the scan", hint)
        return surplus
