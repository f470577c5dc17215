"""Statistics of the values that came before each scan, for all scans and series at once."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fieldhealth.thresholds.bands import Flags, Values

LEAST = 5  # A series is judged once it has this many values.


class Trailing:
    """For each scan, the last `size` known values before it. With a `season`, only those at the same place in it.

    Arrays have a row for each scan and a column for each series. A statistic of no values is NaN.
    """

    def __init__(self, known: Flags, size: int, season: Values | None = None) -> None:
        season = np.zeros(len(known), int) if season is None else season
        order = np.argsort(season, kind="stable")
        back = np.argsort(order)
        before = count_before(known[order])
        places, starts, place = np.unique(season[order], return_index=True, return_inverse=True)
        self.known, self.size = known, size
        self.count = np.minimum(before - before[starts[place]], size)[back]
        # The known values are laid out in one row, with `size` blanks before each series and each place.
        length = len(known) + size * len(places)
        self.starts = (before + size * place[:, None])[back] + length * np.arange(known.shape[1])
        self.length = length * known.shape[1]

    def windows(self, values: Values, dtype: type = np.float32) -> Values:
        """The last axis has each scan's values, oldest first, after a NaN for each one that is lacking."""
        row: Values = np.full(self.length, np.nan, dtype)
        row[self.starts[self.known] + self.size] = values[self.known]
        return np.asarray(sliding_window_view(row, self.size)[self.starts])

    def quantiles(self, values: Values, *shares: float) -> list[Values]:
        """Where a quantile lies between two values, it is the lower one."""
        return self._ranked(values, [(share * (self.count - 1)).astype(int) for share in shares])

    def median(self, values: Values, tie: Values | None = None) -> Values:
        """Of the points between two middle values, it is the one nearest to `tie`, or else their mean."""
        low, high = self._ranked(values, [(self.count - 1) // 2, self.count // 2])
        return np.asarray((low + high) / 2 if tie is None else np.clip(tie, low, high))

    def _ranked(self, values: Values, ranks: list[Values]) -> list[Values]:
        windows = self.windows(values)
        windows.sort()
        firsts = np.arange(0, windows.size, self.size).reshape(values.shape)
        return [windows.take(firsts + np.maximum(rank, 0)).astype(float) for rank in ranks]


def count_before(flags: Flags) -> Values:
    return np.asarray(flags.cumsum(0) - flags)


def fading_mean(values: Values, known: Flags, memory: float) -> Values:
    """The mean of the known values before each scan, in which a value's weight fades over `memory` later ones."""
    weights = np.exp(known.cumsum(0) / memory) * known  # The deepest history is far too short to overflow this.
    totals = np.where(known, values * weights, 0).cumsum(0)
    return shifted(totals / np.maximum(weights.cumsum(0), 1), 0)


def fading_max(values: Values, seen: Values, memory: float) -> Values:
    """The largest value before each scan, faded over `memory` values. `seen` counts the values before each scan."""
    growth = np.exp(seen / memory)
    return np.asarray(shifted(np.fmax.accumulate(np.fmax(values * growth, 0)), 0) / growth)


def shifted(grid: Values, first: float) -> Values:
    """Each scan gets the row of the scan before it."""
    return np.vstack([np.full_like(grid[:1], first), grid[:-1]])


def first_values(values: Values) -> Values:
    """The first LEAST known values of each series."""
    return np.take_along_axis(values, np.argsort(np.isnan(values), axis=0, kind="stable")[:LEAST], axis=0)
