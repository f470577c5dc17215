"""A blend of simple forecasters, each weighted by how well it has done lately."""

from copy import copy
from typing import Self

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.seasons import Seasons, earlier

# Each has a level, which takes this share of every new value, and a season. It forecasts the level plus the
# median distance from it at the last five scans in the same place of that season.
FORECASTERS = (
    (0.03, "none"),
    (0.15, "none"),
    (1.0, "any"),  # A trend, by the scan.
    (1.0, "any"),  # A trend, by the clock.
    (0.15, "hour"),
    (0.15, "week"),
    (0.0, "hour"),
    (0.0, "workday"),
    (0.0, "week"),
)
BY_THE_CLOCK = 3
ERROR_RATE = 0.04

_RATES = np.array([[rate] for rate, _ in FORECASTERS])
_MOVES = (_RATES > 0) * 1.0
_STATE = ("offsets", "levels", "errors", "weights")
_EACH = np.arange(len(FORECASTERS))


class Forecast:
    """Call `predict` and then `learn` for each scan in turn. Arrays have a column for each series."""

    def __init__(self, seasons: Seasons, level: Values, error: Values, least: float) -> None:
        self.least = least
        scans, shape = len(seasons.days), (len(FORECASTERS), len(level))
        alike = np.stack([earlier(getattr(seasons, name), 5) for _, name in FORECASTERS], axis=2)
        twice = (alike[:, 1] >= 0) & (alike[:, 2] < 0)  # With only two to go by, it is enough that both agree.
        alike[:, 2:4] = np.where(twice[:, None], alike[:, :2], alike[:, 2:4])
        self.alike = np.where(alike < 0, scans, alike) * len(FORECASTERS) + _EACH
        # A season learns from failures too, or it could never learn a weekend. But not from one scan to the
        # next: it would then follow a lasting change too soon.
        self.spaced = (alike[:, 0] != np.arange(scans)[:, None] - 1)[..., None]
        self.paces = np.where(_EACH == BY_THE_CLOCK, seasons.pauses[:, None], 1)[..., None]
        self.offsets = np.zeros((scans + 1, *shape))  # The last row stands in for scans that are lacking.
        self.levels, self.errors = np.full(shape, level), np.full(shape, error)
        self.weights, self.each = np.full(shape, 1 / len(FORECASTERS)), np.zeros(shape)

    def predict(self, scan: int) -> tuple[Values, Values]:
        """The blend, and the variance of the forecasters around it."""
        offsets = self.offsets.reshape(-1, self.offsets.shape[2]).take(self.alike[scan], axis=0)
        self.each = np.maximum(self.levels + _median_of_five(offsets) * self.paces[scan], self.least)
        centre = np.add.reduce(self.weights * self.each)
        return centre, np.add.reduce(self.weights * np.square(self.each - centre))

    def learn(self, scan: int, value: Values, centre: Values, passed: Flags, failed: Flags, pace: Values) -> None:
        """`pace` is the least rate at which a series learns: a young one has little to lose."""
        seen = passed | (failed & self.spaced[scan])
        self.offsets[scan] = (np.where(seen, value, self.each) - self.levels) / self.paces[scan]
        rates = np.maximum(_RATES, pace) * _MOVES
        self.levels += rates * (np.where(passed, value, centre) - self.levels)

    def score(self, errors: Values, counts: Flags, reweigh: Flags, pace: Values) -> None:
        """While a series fails, its weights hold still."""
        self.errors += counts * np.maximum(ERROR_RATE, pace) * (errors - self.errors)
        inverse = 1 / (self.errors + 1e-9)
        weights = inverse * inverse * inverse
        self.weights = np.where(reweigh, weights / np.add.reduce(weights), self.weights)

    def follow(self, series: Values, centre: Values, by: Values, unit: Values) -> None:
        """Those without a level of their own lose their weight, until their seasons have come round."""
        self.levels[:, series] += by * _MOVES
        left_behind = np.abs(centre + by - self.each[:, series] - by * _MOVES) / unit
        self.errors[:, series] = np.maximum(self.errors[:, series], left_behind)

    def twin(self) -> Self:
        twin = copy(self)
        vars(twin).update({name: np.zeros(getattr(self, name).shape) for name in _STATE})
        return twin

    def take(self, other: Self, series: Values) -> None:
        for name in _STATE if len(series) else ():
            getattr(self, name)[..., series] = getattr(other, name)[..., series]


def _median_of_five(values: Values) -> Values:
    """Many times quicker than `np.median`, on one series and on thousands."""
    lows, highs = np.minimum(values[:2], values[2:4]), np.maximum(values[:2], values[2:4])
    one, other = np.maximum(lows[0], lows[1]), np.minimum(highs[0], highs[1])
    median: Values = np.maximum(np.minimum(one, other), np.minimum(np.maximum(one, other), values[4]))
    return median
