"""A blend of simple forecasters, each weighted by how well it has done lately."""

from copy import copy
from typing import Self

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.seasons import Seasons, earlier

# Each forecaster has a level, which moves towards every new value at this rate, and a season. It forecasts the level
# plus the median offset from the level at the last five scans in the same place of that season.
FORECASTERS = (
    (0.03, "none"),
    (0.15, "none"),
    (1.0, "any"),  # This follows a trend per scan.
    (1.0, "any"),  # This follows a trend per hour.
    (0.15, "hour"),
    (0.15, "week"),
    (0.0, "hour"),
    (0.0, "workday"),
    (0.0, "week"),
)
HOURLY_TREND = 3
ERROR_RATE = 0.04

_RATES = np.array([[rate] for rate, _ in FORECASTERS])
_HAS_LEVEL = (_RATES > 0) * 1.0
_STATE = ("offsets", "levels", "errors", "weights")
_POSITIONS = np.arange(len(FORECASTERS))


class Forecast:
    """Call `predict` and then `learn` for each scan in turn. Arrays have a column for each series."""

    def __init__(self, seasons: Seasons, level: Values, error: Values, minimum: float) -> None:
        self.minimum = minimum
        scans, shape = len(seasons.days), (len(FORECASTERS), len(level))
        same_place = np.stack([earlier(getattr(seasons, name), 5) for _, name in FORECASTERS], axis=2)
        twice = (same_place[:, 1] >= 0) & (
            same_place[:, 2] < 0
        )  # With only two to go by, it is enough that both agree.
        same_place[:, 2:4] = np.where(twice[:, None], same_place[:, :2], same_place[:, 2:4])
        self.same_place = np.where(same_place < 0, scans, same_place) * len(FORECASTERS) + _POSITIONS
        # A season learns from failures too, or it could never learn a weekend. But not from one scan to the
        # next: it would then follow a lasting change too soon.
        self.not_consecutive = (same_place[:, 0] != np.arange(scans)[:, None] - 1)[..., None]
        self.steps = np.where(_POSITIONS == HOURLY_TREND, seasons.pauses[:, None], 1)[..., None]
        self.offsets = np.zeros((scans + 1, *shape))  # The last row stands in for missing scans.
        self.levels, self.errors = np.full(shape, level), np.full(shape, error)
        self.weights, self.predictions = np.full(shape, 1 / len(FORECASTERS)), np.zeros(shape)

    def predict(self, scan: int) -> tuple[Values, Values]:
        """Return the blend, and the variance of the forecasters around it."""
        offsets = self.offsets.reshape(-1, self.offsets.shape[2]).take(self.same_place[scan], axis=0)
        self.predictions = np.maximum(self.levels + _median_of_five(offsets) * self.steps[scan], self.minimum)
        centre = np.add.reduce(self.weights * self.predictions)
        return centre, np.add.reduce(self.weights * np.square(self.predictions - centre))

    def learn(self, scan: int, value: Values, centre: Values, passed: Flags, failed: Flags, min_rate: Values) -> None:
        """`min_rate` makes a series with a short history learn faster."""
        seen = passed | (failed & self.not_consecutive[scan])
        self.offsets[scan] = (np.where(seen, value, self.predictions) - self.levels) / self.steps[scan]
        rates = np.maximum(_RATES, min_rate) * _HAS_LEVEL
        self.levels += rates * (np.where(passed, value, centre) - self.levels)

    def score(self, errors: Values, scored: Flags, reweigh: Flags, min_rate: Values) -> None:
        """Update each forecaster's error and weight. While a series fails, its weights do not change."""
        self.errors += scored * np.maximum(ERROR_RATE, min_rate) * (errors - self.errors)
        inverse = 1 / (self.errors + 1e-9)
        weights = inverse * inverse * inverse
        self.weights = np.where(reweigh, weights / np.add.reduce(weights), self.weights)

    def follow(self, series: Values, centre: Values, by: Values, unit: Values) -> None:
        """Move to a new level. Forecasters without a level lose their weight until their seasons have caught up."""
        self.levels[:, series] += by * _HAS_LEVEL
        left_behind = np.abs(centre + by - self.predictions[:, series] - by * _HAS_LEVEL) / unit
        self.errors[:, series] = np.maximum(self.errors[:, series], left_behind)

    def empty_copy(self) -> Self:
        other = copy(self)
        for name in _STATE:
            setattr(other, name, np.zeros(getattr(self, name).shape))
        return other

    def copy_from(self, other: Self, series: Values) -> None:
        if len(series):
            for name in _STATE:
                getattr(self, name)[..., series] = getattr(other, name)[..., series]


def _median_of_five(values: Values) -> Values:
    """This is many times faster than `np.median`, on one series and on thousands."""
    lows, highs = np.minimum(values[:2], values[2:4]), np.maximum(values[:2], values[2:4])
    one, other = np.maximum(lows[0], lows[1]), np.minimum(highs[0], highs[1])
    median: Values = np.maximum(np.minimum(one, other), np.minimum(np.maximum(one, other), values[4]))
    return median
