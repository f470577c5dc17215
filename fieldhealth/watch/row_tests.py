"""Say which rows a finding is about, by the items that summaries count, so that no value has to be stored."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fieldhealth.core import codes
from fieldhealth.watch.scores import Miss
from fieldhealth.watch.signals import RISE
from fieldhealth.watch.summaries import Grid

_FAR = 10**9  # It is beyond every bin and every length.


class RowTest(NamedTuple):
    """It is stored as JSON. The rows have one of the `items`, or for bins and lengths lie between the two.

    `detail` has the column's bins, or the place of a character. `slice` has a column and the item of its value.
    """

    kind: Literal[
        "null", "duplicate", "redelivered", "values", "bins", "kinds", "lengths", "characters", "not ascii",
        "risen", "fallen",
    ]  # fmt: skip
    columns: Sequence[str]
    items: Sequence[int] = ()
    detail: Any = None
    slice: tuple[str, int] | None = None


def of_miss(grid: Grid, column: str, miss: Miss) -> RowTest | None:
    """There is none if the signal shows that rows of some sort are missing."""
    kind, item, columns, bins = miss.signals.kind, miss.item, [column], grid.columns[column].bins
    if kind in ("below", "shorter"):
        between = (-_FAR, item - 1) if miss.excess > 0 else (item, _FAR)
        return RowTest("bins" if kind == "below" else "lengths", columns, between, bins)
    if miss.excess < 0:
        return None
    match kind:
        case "filler" | "renamed" | "new values":
            items, counts = miss.signals.detail
            return RowTest("values", columns, items[counts[-1] > 0].tolist())
        case "value":
            return RowTest("values", columns, [item])
        case "number kind":
            return RowTest("kinds", columns, codes.SETS_OF_KINDS[item], bins)
        case "outside":
            return RowTest("bins", columns, _outermost_bins(grid, column, miss), bins)
        case "bin":
            return RowTest("bins", columns, (item, item), bins)
        case "length":
            return RowTest("lengths", columns, (item, item))
        case "character":
            return RowTest("characters", columns, [item], miss.signals.detail)
        case "not ascii":
            return RowTest("not ascii", columns)
        case "repeats":
            return RowTest("duplicate", columns)
    return None


def _outermost_bins(grid: Grid, column: str, miss: Miss) -> tuple[int, int]:
    numbers, counts = grid.series("bins", column, *grid.columns[column].bins or ())
    inwards = slice(None, None, -1 if miss.item == RISE else 1)
    edge = int(numbers[inwards][np.searchsorted(counts[-1, inwards].cumsum(), miss.signals.hits[-1, miss.position])])
    return (edge, _FAR) if miss.item == RISE else (-_FAR, edge)
