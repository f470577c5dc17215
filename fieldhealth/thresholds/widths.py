"""How far a value may be from its forecast."""

from typing import NamedTuple

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.forecast import Forecast
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.trailing import (
    LEAST,
    Trailing,
    count_before,
    fading_max,
    fading_mean,
    first_values,
    shifted,
)

# The width is the root of the sum of the squares of the kind's floor and of three terms, which have these weights.
SPREAD = 5.5  # The mean recent miss.
TAIL = 1.1  # The two largest misses on that side.
DISAGREEMENT = 2.5  # The disagreement among the forecasters.
SPREAD_MEMORY, TAIL_MEMORY = 50, 1_500
SHORT_HISTORY = 28  # The first two terms count double after this many values, and more after fewer.
OUTLIER_WIDTHS = 2  # A miss of more widths than this is an incident, and is not learned from.
# To tell incidents from noise takes a width. The first is a multiple of the miss that most recent scans stayed within.
FIRST_GUESS, GUESS_SHARE, GUESS_SCANS = 3, 0.8, 28
UNFORESEEN = 3  # Beyond the floor, a miss counts for at most this many times the distance to the nearest forecaster.
ROUNDS = 2  # How often the width is learned again from the one before.

SIDES = np.array([-1.0, 1.0])[:, None, None]


class Widths(NamedTuple):
    """Each has a grid for the side below the forecast, and one for the side above."""

    full: Values
    noise: Values  # Without the forecasters' disagreement.


def widths(values: Values, rows: Values, forecast: Forecast, seasons: Seasons, kind: Kind) -> Widths:
    """Learn each scan's widths from the earlier misses."""
    known, levels = ~np.isnan(values), forecast.levels
    seen = count_before(known)
    # A closed hour has no noise, and would make the open ones look calmer than they are.
    is_open = known & ~((values == 0) & (levels[1] < 1) & kind.counts_rows)
    floor, doubt = np.square(kind.floor(levels, rows)), np.square(DISAGREEMENT * forecast.disagreement)
    scale = _noise_scale(rows, known) if kind.sampled else 1
    misses = np.maximum(SIDES * (values - levels), 0) / scale
    # A miss that one of the forecasters foresaw is a season yet to be learned, and not noise.
    unforeseen = np.maximum(SIDES * (values - forecast.extremes), 0) / scale
    misses = np.minimum(misses, UNFORESEEN * unforeseen + np.sqrt(floor))
    sizes = misses.max(0)
    weight = np.square(kind.noise_weight * scale * (1 + SHORT_HISTORY / np.maximum(seen, LEAST)))

    [guess] = Trailing(is_open, GUESS_SCANS).quantiles(sizes, GUESS_SHARE)
    guess = np.where(seen < LEAST, np.sort(first_values(sizes), axis=0)[LEAST - 2], np.nan_to_num(guess))
    noise = weight * np.square(FIRST_GUESS * guess) + floor
    for _ in range(ROUNDS):
        limits = _skewed(np.sqrt(noise + doubt), levels, kind) / scale + kind.step
        usual = (misses < OUTLIER_WIDTHS * limits).all(0)
        spread = fading_mean(np.minimum(sizes, limits.min(0)), is_open & usual, SPREAD_MEMORY)
        spread = np.where(seen < LEAST, guess, spread)
        failed = (misses > limits).any(0)
        tails = [_tail(side, failed, seen) for side in np.where(usual & seasons.familiar[:, None], misses, 0)]
        noise = weight * (np.square(SPREAD * spread) + TAIL**2 * np.square(tails)) + floor
    sides = np.reshape(kind.sides, SIDES.shape)
    return Widths(sides * _skewed(np.sqrt(noise + doubt), levels, kind), sides * np.sqrt(noise))


def _tail(misses: Values, failed: Flags, seen: Values) -> Values:
    """The mean of the two largest misses before each scan, so that a single one counts for half."""
    # A failure counts only once the next scan has passed, so that a fault cannot widen the band for itself.
    misses = np.where(failed, 0, np.maximum(misses, shifted(misses * failed, 0)))
    largest = fading_max(misses, seen, TAIL_MEMORY)
    return np.asarray((largest + fading_max(np.minimum(misses, largest), seen, TAIL_MEMORY)) / 2)


def _noise_scale(rows: Values, known: Flags) -> Values:
    """How much noisier than usual each scan is. Two thirds of the variance shrink with more rows."""
    usual_rows = (rows * known).cumsum(0) / np.maximum(known.cumsum(0), 1)
    return np.asarray(np.sqrt((1 + 2 * usual_rows / rows) / 3))


def _skewed(width: Values, levels: Values, kind: Kind) -> Values:
    """Stretch the side away from zero, the more so the noisier the series is for its size."""
    if not kind.skew:
        return width
    return np.asarray(width * (1 + kind.skew * (SIDES * levels > 0) * np.minimum(width / (np.abs(levels) + 1e-200), 1)))
