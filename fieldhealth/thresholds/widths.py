"""How far a value may be from its forecast."""

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons, earlier

# The width adds up, in squares, from the kind's floor and from these multiples of:
SPREAD = 1.7  # the usual miss of late,
TAIL = 1.05  # the large misses on that side,
DOUBT = 2.75  # and the disagreement among the forecasters.
YOUTH = 40  # The first two count double with this many values behind them, and more with fewer.
SPREAD_RATE = 0.15
TAIL_RISE, TAIL_FADE = 0.5, 1 / 300
GROSS = 2  # A miss of more widths than this teaches nothing.
NEWS = 3  # A miss counts for at most so many times the change since a week before.

SIDES = np.array([[-1.0], [1.0]])


class Widths:
    """Call `predict` and then `learn` for each scan in turn. Widths and misses have a row for each side."""

    def __init__(self, values: Values, rows: Values, seasons: Seasons, kind: Kind, spread: Values) -> None:
        known = ~np.isnan(values)
        self.kind, self.chances, self.sides = kind, kind.chance(rows), np.array(kind.sides)[:, None]
        # Some of the noise shrinks with the number of rows, and some does not.
        usual_rows = (rows * known).cumsum(0) / np.maximum(known.cumsum(0), 1)
        self.units = np.sqrt(0.5 + usual_rows / rows) if kind.sampled else np.ones(values.shape)
        # A miss that only repeats last week's is a season yet to be learned, and no sign of a heavy tail.
        before = earlier(seasons.week, 1)
        self.news = np.where(before < 0, 0, NEWS * np.nan_to_num(np.abs(values - values[before[:, 0]]), nan=np.inf))
        self.spread = spread / self.units[known.argmax(0), np.arange(len(spread))]
        self.tails, self.waiting, self.own = np.zeros((3, 2, len(spread)))
        self.full, self.kept = np.zeros((2, len(spread))), np.zeros((3, len(spread)))

    def predict(self, scan: int, centre: Values, doubt: Values, seen: Values) -> Values:
        unit, size, stretch = self.units[scan], np.abs(centre), self.sides
        own = (np.square(SPREAD * self.spread) + np.square(TAIL * self.tails)) * np.square(unit * (1 + YOUTH / seen))
        own += np.square(self.chances[scan] + self.kind.share * size)
        full = np.sqrt(own + DOUBT**2 * doubt)
        if self.kind.skew:  # On the side away from zero, and only if the series keeps clear of zero.
            outward = SIDES * centre > unit * self.spread
            stretch = 1 + self.kind.skew * outward * np.minimum(full / (size + 1e-200), 1)
        self.own, self.full = np.sqrt(own) * stretch, full * stretch
        return np.asarray(self.full)

    def learn(self, scan: int, miss: Values, passed: Flags, failed: Flags, run: Values, pace: Values) -> None:
        """What a failure teaches waits for the next scan, and is dropped if that fails too."""
        unit, step = self.units[scan], self.kind.step
        capped = np.minimum(miss, self.own + step) / unit
        near = (passed | failed) & (miss < GROSS * self.full + step)
        waiting = np.maximum(self.waiting, near * np.minimum(capped, self.news[scan] / unit))
        self.tails += passed * (TAIL_RISE * np.maximum(waiting - self.tails, 0) - TAIL_FADE * self.tails)
        self.spread += passed * np.maximum(SPREAD_RATE, pace) * (np.maximum(capped[0], capped[1]) - self.spread)
        self.waiting = waiting * ~(passed | (failed & (run > 0)))

    def follow(self, scan: int, series: Values, scatter: Values) -> None:
        self.spread[series] = np.maximum(self.spread[series], scatter / self.units[scan, series])

    def keep(self, series: Values) -> None:
        self.kept[0, series], self.kept[1:, series] = self.spread[series], self.tails[:, series]

    def restore(self, series: Values) -> None:
        self.spread[series], self.tails[:, series] = self.kept[0, series], self.kept[1:, series]
