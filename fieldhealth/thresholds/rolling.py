"""The band of the cardinality test."""

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds.bands import Values
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold

DEVIATIONS = 5
FLOOR_PERCENT = 1


@value_class
class Rolling(LearnedThreshold):
    """The mean of the last `least` values, give or take a tolerance or their own spread."""

    least: int
    tolerance_percent: float | None
    depth: int
    mode = "rolling"
    shortest_fault = 1

    def bands(self, history: History, last: int = 1) -> Bands:
        values = history.sound
        known = ~np.isnan(values)
        before = (known.cumsum(0) - known)[-last:]
        # `packed` has the known values, series after series. `ends` says where each scan's window ends in it.
        packed = np.concatenate([values.T[known.T], [np.nan]])
        ends = known.sum(0).cumsum() - known.sum(0) + before
        recent = packed[np.where(before < self.least, -1, ends - np.arange(self.least, 0, -1)[:, None, None])]
        mean = recent.mean(0)
        if self.tolerance_percent is None:
            width = np.maximum(DEVIATIONS * recent.std(0, ddof=1), mean * FLOOR_PERCENT / 100)
        else:
            width = mean * self.tolerance_percent / 100
        return Bands(_snap(mean - width), _snap(mean + width), mean)


def _snap(edge: Values) -> Values:
    """Put an edge back on the whole number that only rounding moved it off, so that a count on it passes."""
    whole = np.rint(edge)
    return np.where(np.abs(edge - whole) <= 1e-13 * np.abs(whole), whole + 0.0, edge)
