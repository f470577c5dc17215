"""Compare two tables row by row, in the way that suits where they are."""

from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from fieldhealth.comparing import frames
from fieldhealth.comparing.columns import OURS, THEIRS, Comparison
from fieldhealth.comparing.pairing import DIFFERENCE, Counts, Differences, differences
from fieldhealth.core.tuning import tuning

if TYPE_CHECKING:  # These need SQLGlot, which two files do not wait for.
    from fieldhealth.comparing.one_query import OneQuery
    from fieldhealth.comparing.ranges import Ranges, Side


class Compared(NamedTuple):
    counts: Counts
    rows: Callable[[], pl.DataFrame]  # The rows that differ. A database may only be asked for them then.


def compare_by_key(comparison: Comparison, most: int | None) -> Compared:
    """Keep at most `most` rows of each kind of difference, or all for None."""
    if not any(comparison.table(side).remote for side in (OURS, THEIRS)):
        rows, sides = frames.differing_rows(comparison)
        return _collected(rows, [differences(comparison, *sides)] if sides else [], most)
    from fieldhealth.comparing.one_query import OneQuery

    if not (query := OneQuery.of(comparison)):
        return _by_ranges(comparison, most)
    counts, is_final = query.counts()
    if not is_final:
        return _by_keys(query, counts.rows, most)
    if most is None:
        return Compared(counts, lambda: _by_keys(query, counts.rows, None).rows())
    return Compared(counts, lambda: _of_hashes(query, query.differing_hashes(20 * most), counts.rows, most).rows())


def _by_ranges(comparison: Comparison, most: int | None) -> Compared:
    from fieldhealth.comparing import ranges

    sides = ranges.sides_of(comparison)
    rows, lots = ranges.differing_ranges(sides)
    return _collected(rows, _fetched(sides, lots), most)


def _by_keys(query: "OneQuery", rows: int, most: int | None) -> Compared:
    """Fetch the rows of each key that may differ. With very many, ranges take fewer statements."""
    hashes = query.differing_hashes(tuning.listed_keys + 1)
    return (
        _by_ranges(query.comparison, most)
        if len(hashes) > tuning.listed_keys
        else _of_hashes(query, hashes, rows, most)
    )


def _of_hashes(query: "OneQuery", hashes: dict[int, int], rows: int, most: int | None) -> Compared:
    from fieldhealth.comparing import one_query, ranges

    return _collected(rows, _fetched([*query.sides], ranges.in_lots(one_query.ALL_HASHES, hashes)), most)


def _fetched(sides: list["Side"], lots: Iterable["Ranges"]) -> Iterator[Differences]:
    from fieldhealth.comparing.ranges import on_both

    for lot in lots:
        yield differences(sides[OURS].comparison, *on_both(sides, methodcaller("fetch", lot)))


def _collected(rows: int, parts: Iterable[Differences], most: int | None) -> Compared:
    counts, kept = Counts(rows), pl.DataFrame(schema={DIFFERENCE: pl.String})
    for part in parts:
        counts.add(part.counts)
        kept = pl.concat([kept, part.rows], how="diagonal_relaxed")
        if most is not None:
            kept = kept.filter(pl.int_range(pl.len()).over(DIFFERENCE) < most)
    return Compared(counts, lambda: kept)
