"""Tell whether all of a column's numbers have moved, in which slice, and whether by one factor, as with a new unit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fieldhealth.core import codes
from fieldhealth.thresholds import Flags, Values
from fieldhealth.watch.scores import Miss
from fieldhealth.watch.summaries import Grid

USUAL_WINDOWS = 14
OTHERS_MOVED = 0.3  # A change lies in a slice if the other rows have moved by less than this part of it.
LEAST_FACTOR = 1.35
TOLERANCE = 2.5  # A factor explains a change if it leads to within so many bins of what was found.
QUANTILES = (0.2, 0.5, 0.8)


class SizeChange(NamedTuple):
    slice: str | None
    item: int
    rows: int
    rose: bool
    factor: float | None


def size_change(grid: Grid, column: str, misses: Sequence[Miss], sound: Flags) -> SizeChange | None:
    """It is None if only some of the rows have moved, and no slice holds them."""
    bins, usual = grid.columns[column].bins, np.flatnonzero(sound)[-USUAL_WINDOWS:]
    assert bins
    numbers, counts = grid.series("bins", column, *bins)
    now, before = counts[-1], counts[usual].sum(0)
    moved = (now @ numbers / now.sum() - before @ numbers / before.sum()) * now.sum()
    # A change in more rows than a slice has cannot lie in that slice.
    changed = max((abs(it.excess) for it in misses if not it.signals.slice), default=0)
    in_slices = [it for it in misses if it.signals.slice and 0.7 * changed < it.rows < 0.95 * now.sum()]
    alone = [it for it in in_slices if _others_stayed(it, moved, now.sum())]
    if alone or len(in_slices) == len(misses):
        miss = max(alone or in_slices, key=lambda it: abs(it.value - it.expected) * it.rows**0.5)
        by, item = miss.signals.slice, np.array([miss.item])
        sums, rows = (grid.of_items(item, "by", by, total, column) for total in ("sum", "present"))
        factor = _factor(bins, [miss.expected + 0.5], [miss.value + 0.5], _ratio_of_means(sums, rows, usual))
        return SizeChange(by, miss.item, int(miss.rows), miss.excess > 0, factor)
    new, old = ([_quantile(numbers, it, share) for share in QUANTILES] for it in (now, before))
    factor = _factor(bins, old, new, _ratio_of_means(grid.total("sum", column), counts.sum(1), usual))
    if not factor and _is_precise(bins, old[1]) and _is_precise(bins, new[1]):  # Outliers may have spoiled the means.
        factor = _factor(bins, old, new, bins.start(new[1]) / bins.start(old[1]))
    if factor or (new[0] > old[1] and new[1] > old[2]) or (new[2] < old[1] and new[1] < old[0]):
        return SizeChange(None, 0, int(now.sum()), new[1] > old[1], factor)
    return None


def _is_precise(bins: codes.Bins, position: float) -> bool:
    return bool(bins.start(position + 1) - bins.start(position) < 0.2 * abs(bins.start(position)))


def _others_stayed(miss: Miss, moved: float, rows: float) -> bool:
    others = (moved - miss.excess) / (rows - miss.rows)
    return abs(others) < OTHERS_MOVED * abs(miss.value - miss.expected)


def _quantile(numbers: Values, counts: Values, share: float) -> float:
    """As a position among the bins."""
    so_far, wanted = counts.cumsum(), share * counts.sum()
    at = so_far.searchsorted(wanted)
    return float(numbers[at] + 1 - (so_far[at] - wanted) / counts[at])


def _ratio_of_means(sums: Values, rows: Values, usual: Values) -> float:
    with np.errstate(all="ignore"):
        means = (sums / rows).ravel()
        before = means[usual][np.isfinite(means[usual])]
        return float(means[-1] / np.median(before)) if len(before) else math.nan


def _factor(bins: codes.Bins, old: Sequence[float], new: Sequence[float], estimate: float) -> float | None:
    """The estimate, rounded, if it is clearly not 1 and leads from the old positions among the bins to the new."""
    if not (math.isfinite(estimate) and estimate) or 1 / LEAST_FACTOR < estimate < LEAST_FACTOR:
        return None
    reached = np.array([bins.position(estimate * bins.start(position)) for position in old])
    if np.abs(reached - new).max() > TOLERANCE or np.abs(reached - old).min() < TOLERANCE:
        return None
    widths = np.ptp(reached) + 2, np.ptp(new) + 2
    if max(widths) > 1.4 * min(widths):  # A factor also stretches the values, and an added amount does not.
        return None
    power = round(math.log10(abs(estimate)))
    if abs(math.log10(abs(estimate)) - power) < 0.09:
        return math.copysign(10.0**power, estimate)
    return float(f"{estimate:.2g}")
