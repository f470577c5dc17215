"""How far a value may be from its forecast."""

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons, earlier

# The width is the root of the sum of the squares of the kind's floor and of three terms, which have these weights.
SPREAD = 1.7  # The usual recent miss.
TAIL = 1.05  # The large misses on that side.
DISAGREEMENT = 2.75  # The disagreement among the forecasters.
SHORT_HISTORY = 40  # The first two terms count double after this many values, and more after fewer.
SPREAD_RATE = 0.15
TAIL_RISE, TAIL_FADE = 0.5, 1 / 300
OUTLIER_WIDTHS = 2  # Nothing is learned from a miss of more widths than this.
WEEKLY_CHANGES = 3  # A miss counts for at most this many times the change since a week before.

SIDES = np.array([[-1.0], [1.0]])


class Widths:
    """Call `predict` and then `learn` for each scan in turn. Widths and misses have a row for each side."""

    def __init__(self, values: Values, rows: Values, seasons: Seasons, kind: Kind, spread: Values) -> None:
        known = ~np.isnan(values)
        self.kind = kind
        self.chances = kind.chance(rows)
        self.sides = np.array(kind.sides)[:, None]
        # Some of the noise shrinks with the number of rows, and some does not.
        usual_rows = (rows * known).cumsum(0) / np.maximum(known.cumsum(0), 1)
        self.units = np.sqrt(0.5 + usual_rows / rows) if kind.sampled else np.ones(values.shape)
        # A miss that only repeats last week's is a season yet to be learned, and no sign of a heavy tail.
        before = earlier(seasons.week, 1)
        weekly_change = np.nan_to_num(np.abs(values - values[before[:, 0]]), nan=np.inf)
        self.miss_limits = np.where(before < 0, 0, WEEKLY_CHANGES * weekly_change)
        self.spread = spread / self.units[known.argmax(0), np.arange(len(spread))]
        self.tails, self.pending = np.zeros((2, 2, len(spread)))
        self.own, self.full = np.zeros((2, 2, len(spread)))  # The last widths, without and with the disagreement.
        self.saved = np.zeros((3, len(spread)))  # The spread and the two tails from before a change of level.

    def predict(self, scan: int, centre: Values, disagreement: Values, seen: Values) -> Values:
        unit = self.units[scan]
        size = np.abs(centre)
        stretch = self.sides
        own = (np.square(SPREAD * self.spread) + np.square(TAIL * self.tails)) * np.square(
            unit * (1 + SHORT_HISTORY / seen)
        )
        own += np.square(self.chances[scan] + self.kind.share * size)
        full = np.sqrt(own + DISAGREEMENT**2 * disagreement)
        if self.kind.skew:  # Stretch the side away from zero, but only if the series keeps clear of zero.
            outward = SIDES * centre > unit * self.spread
            stretch = 1 + self.kind.skew * outward * np.minimum(full / (size + 1e-200), 1)
        self.own, self.full = np.sqrt(own) * stretch, full * stretch
        return np.asarray(self.full)

    def learn(self, scan: int, miss: Values, passed: Flags, failed: Flags, run: Values, min_rate: Values) -> None:
        """A miss that failed is learned only at the next scan, and not at all if that fails too."""
        unit, step = self.units[scan], self.kind.step
        capped = np.minimum(miss, self.own + step) / unit
        near = (passed | failed) & (miss < OUTLIER_WIDTHS * self.full + step)
        pending = np.maximum(self.pending, near * np.minimum(capped, self.miss_limits[scan] / unit))
        self.tails += passed * (TAIL_RISE * np.maximum(pending - self.tails, 0) - TAIL_FADE * self.tails)
        self.spread += passed * np.maximum(SPREAD_RATE, min_rate) * (np.maximum(capped[0], capped[1]) - self.spread)
        self.pending = pending * ~(passed | (failed & (run > 0)))

    def follow(self, scan: int, series: Values, scatter: Values) -> None:
        self.spread[series] = np.maximum(self.spread[series], scatter / self.units[scan, series])

    def save(self, series: Values) -> None:
        self.saved[0, series], self.saved[1:, series] = self.spread[series], self.tails[:, series]

    def restore(self, series: Values) -> None:
        self.spread[series], self.tails[:, series] = self.saved[0, series], self.saved[1:, series]
