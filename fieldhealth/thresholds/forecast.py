"""Forecast each scan from medians of the scans before it. A median is not moved by a short incident."""

from typing import NamedTuple

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.trailing import LEAST, Trailing, count_before, fading_mean, first_values, shifted

LEVEL_SCANS = 28  # Four weeks of days, or a little over a day of hours.
CHANGE_SCANS = 2 * LEAST - 1  # A median of this many follows a change after LEAST scans.
SAME_HOURS, SAME_KIND_OF_DAY, SAME_WEEKDAYS = 7, 11, 5  # How many earlier scans at the same place are used.
ERROR_MEMORY = 100
PREFERENCE = 5  # A forecaster's weight is inverse to this power of its usual error.
LEAST_WEIGHT = 0.05  # A forecaster with a smaller share of the best weight is left out, however wild it is.
RETURN_SCANS, RETURN_HOURS = 30, 7 * 24  # After a change, the earlier level passes for the longer of these.


class Forecast(NamedTuple):
    centre: Values
    change: Values  # How far most of the latest scans were from their centres.
    disagreement: Values  # The standard deviation of the forecasters around the centre.
    extremes: Values  # A grid with the lowest forecaster, and one with the highest.

    @property
    def levels(self) -> Values:
        """The centre with and without the change, the lower one first. Both are normal."""
        return np.array([self.centre + np.minimum(self.change, 0), self.centre + np.maximum(self.change, 0)])


def forecast(values: Values, rows: Values, seasons: Seasons, kind: Kind) -> Forecast:
    """Blend the forecasters, each weighted by how well it has done."""
    known = ~np.isnan(values)
    forecasts = np.array(_forecasters(values, known, seasons))
    # Nothing is judged before LEAST values are known, so those are compared with their own median.
    start = np.nan_to_num(np.sort(first_values(values), axis=0)[LEAST // 2])
    forecasts = np.where(count_before(known) < LEAST, start, forecasts)
    # The usual error is a geometric mean, which an incident hardly moves. Errors within the floor count alike.
    log_errors = np.log(np.abs(values - forecasts) + kind.floor(forecasts[0], rows) / 2 + 1e-12)
    errors = np.array([fading_mean(each, known, ERROR_MEMORY) for each in log_errors])
    weights = np.maximum(np.exp(PREFERENCE * (errors.min(0) - errors)) - LEAST_WEIGHT, 0)
    weights /= weights.sum(0)
    centre = (weights * forecasts).sum(0)
    disagreement = np.sqrt((weights * np.square(forecasts - centre)).sum(0))
    latest = Trailing(known, CHANGE_SCANS)
    change = np.where(latest.count < CHANGE_SCANS, 0, latest.median(values - centre))
    return Forecast(centre, change, disagreement, np.array([forecasts.min(0), forecasts.max(0)]))


def centre_before_change(values: Values, centre: Values, failed: Flags, seasons: Seasons) -> Values:
    """For a while after LEAST failures in a row, return the centre from before them. It is NaN at other times."""
    failures = failed.cumsum(0)
    in_a_row = failures - np.maximum.accumulate(np.where(failed | np.isnan(values), 0, failures))
    scans, hours = np.arange(len(values))[:, None], seasons.pauses.cumsum()
    changed_at = np.maximum.accumulate(np.where(shifted(failed & (in_a_row == LEAST), False), scans, 0))
    lately = (scans - changed_at < RETURN_SCANS) | (hours[:, None] - hours[changed_at] < RETURN_HOURS)
    after_change = (changed_at > 0) & lately
    earlier = Trailing(~after_change & ~failed, 1, seasons.workday).windows(centre)[..., 0]
    return np.where(after_change, earlier, np.nan)


def _forecasters(values: Values, known: Flags, seasons: Seasons) -> list[Values]:
    recent = Trailing(known, LEVEL_SCANS)
    level = recent.median(values)
    drift = _drift(values, recent, seasons)
    trend = drift + Trailing(known, CHANGE_SCANS).median(values - drift)
    hour = _seasonal(values, Trailing(known, SAME_HOURS, seasons.hour), level) if seasons.hour.any() else level
    workday = _seasonal(values, Trailing(known, SAME_KIND_OF_DAY, seasons.workday), hour)
    weekdays = Trailing(known, SAME_WEEKDAYS, seasons.week)
    week = _seasonal(values, weekdays, workday, 2)
    growing_week = level + _seasonal(values - level, weekdays, workday - level, 3)
    return [level, trend, workday, week, growing_week, *([hour] if seasons.hour.any() else [])]


def _seasonal(values: Values, same_place: Trailing, coarser: Values, least: int = 1) -> Values:
    """The `coarser` forecast stands in where there are too few values, and decides between two middle ones."""
    return np.where(same_place.count < least, coarser, same_place.median(values, tie=coarser))


def _drift(values: Values, recent: Trailing, seasons: Seasons) -> Values:
    """The growth up to each scan. A series grows or shrinks only while three in four of its steps do."""
    hours = np.broadcast_to(seasons.pauses.cumsum()[:, None], values.shape)
    last = Trailing(recent.known, 1)
    slopes = (values - last.windows(values, float)[..., 0]) / (hours - last.windows(hours, float)[..., 0])
    low, slope, high = recent.quantiles(np.nan_to_num(slopes), 0.25, 0.5, 0.75)
    steady = (low * high > 0) & (recent.count >= LEAST)
    return np.asarray((np.where(steady, slope, 0) * seasons.pauses[:, None]).cumsum(0))
