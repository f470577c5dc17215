"""A share of bad rows is never learned as normal far above the best level that it has held."""

import numpy as np

from fieldhealth.thresholds.bands import Values
from fieldhealth.thresholds.kinds import to_angle, to_percent
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.trailing import LEAST, Trailing

ROOM, POINTS = 0.3, 12  # It may rise by 12 points, and less near 0%: on the arcsine scale, ROOM takes 0% to 9%.
STEPS = 8  # Its noise is allowed on top of that, but no more than this many of its usual steps from scan to scan.
ABOVE_RECORD = 0.2  # Nor may it be this far above its record, besides chance. That takes 1% to 9%.
BEST_SCANS, STEP_SCANS = 15, 28


def best_level(values: Values, seasons: Seasons) -> Values:
    """The lowest median that each series has had before each scan, at that hour of the day."""
    same_hour = Trailing(~np.isnan(values), BEST_SCANS, seasons.hour)
    level = same_hour.median(values)
    best = np.where(same_hour.count < LEAST, np.nan, level)
    for hour in np.unique(seasons.hour):
        best[seasons.hour == hour] = np.fmin.accumulate(best[seasons.hour == hour])
    return np.asarray(np.fmin(best, level))


def headroom(values: Values, rows: Values, best: Values, noise: Values) -> Values:
    """How far above its best level each scan may be."""
    known = ~np.isnan(values)
    # Unlike the learned noise, the median step is hardly changed by a creep or a weekly fault.
    steps = np.nan_to_num(np.abs(values - Trailing(known, 1).windows(values)[..., 0]))
    by_chance = 0.5 / np.sqrt(rows)
    usual_step = np.fmax(Trailing(known, STEP_SCANS).median(steps), by_chance)
    room = np.minimum(ROOM, to_angle(to_percent(best) + POINTS) - best)
    record = np.fmax.accumulate(np.vstack([np.full_like(values[:1], np.nan), values[:-1]]))
    return np.asarray(np.fmin(room + np.fmin(noise, STEPS * usual_step), record - best + ABOVE_RECORD + 3 * by_chance))
