"""Go through a history scan by scan: forecast, judge, and learn from what passed."""

from typing import NamedTuple

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.forecast import Forecast
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.widths import SIDES, Widths

LEAST = 5  # So many values make a start, and so many failures in a row a new level.
HOLD = 0.35  # After two failures in a row, a value passes only if no more than this share of their miss is left.
RETURN_SCANS, RETURN_HOURS = 30, 7 * 24  # After a change, the earlier level passes for the longer of these.


class Track(NamedTuple):
    """A row for each scan. `widths` has the one below and the one above. `runs` counts failures in a row."""

    centres: Values
    widths: Values
    runs: Values
    followed: Flags
    returned: Flags


def track(values: Values, rows: Values, seasons: Seasons, kind: Kind, factor: float) -> Track:
    """`factor` scales the band, but not what is learned."""
    known = ~np.isnan(values)
    level, spread = _middle(np.take_along_axis(values, np.argsort(~known, axis=0, kind="stable")[:LEAST], axis=0))
    widths = Widths(values, rows, seasons, kind, spread)
    forecast = Forecast(seasons, level, widths.spread, 0 if kind.scale else -np.inf)
    changes = _Changes(seasons, forecast, widths)
    centres, edges, seen = (
        np.empty(values.shape),
        np.empty((len(values), 2, len(level))),
        np.full(len(level), 1.0 * LEAST),
    )
    for scan, (value, unit, present) in enumerate(zip(np.where(known, values, 0), widths.units, known, strict=True)):
        if scan <= changes.last_until:
            changes.turn_back(scan, value, present)
        centre, doubt = forecast.predict(scan)
        width, miss = factor * widths.predict(scan, centre, doubt, seen), SIDES * (value - centre)
        if changes.running:
            changes.narrow(width)
        failed = np.logical_or.reduce(miss > width) & present
        centres[scan], edges[scan], passed = centre, width, present ^ failed
        seen += passed
        pace = 2 / seen
        widths.learn(scan, miss, passed, failed, changes.run, pace)
        forecast.learn(scan, value, centre, passed, failed, pace)
        errors, counts, settled = np.abs(value - forecast.each), passed, passed
        if changes.running or np.count_nonzero(failed):
            # A failure says who forecasts best only if somebody saw it coming.
            counts = passed | (failed & (errors.min(0) < width.max(0)))
            changes.count(scan, passed, failed.nonzero()[0], miss[1], centre, width)
            settled = passed | changes.followed[scan]
        forecast.score(errors / unit, counts, settled, pace)
    return Track(centres, edges, changes.runs, changes.followed, changes.returned)


class _Changes:
    """Follows a change that lasts, and for a while keeps the forecast as it would be without it."""

    def __init__(self, seasons: Seasons, forecast: Forecast, widths: Widths) -> None:
        self.hours, self.forecast, self.widths, count = seasons.pauses.cumsum(), forecast, widths, len(widths.spread)
        self.run, self.misses, self.running = np.zeros(count, np.int8), np.zeros((LEAST, count)), False
        self.former, (self.former_width, self.moved_by) = forecast.twin(), np.zeros((2, count))
        self.nothing = np.zeros((3, count), bool)
        self.until, self.last_until = np.full(count, -1), -1
        self.runs = np.zeros((len(self.hours), count), np.int8)
        self.followed, self.returned = np.zeros((2, *self.runs.shape), bool)

    def narrow(self, width: Values) -> None:
        series = (self.run >= 2).nonzero()[0]
        left = SIDES * self.misses[:2, series].mean(0) * HOLD
        width[:, series] = np.where(
            left > 0, np.clip(left, width[:, series] * HOLD, width[:, series]), width[:, series]
        )

    def count(self, scan: int, passed: Flags, failed: Values, miss: Values, centre: Values, width: Values) -> None:
        self.run *= ~passed
        self.misses[self.run[failed], failed] = miss[failed]
        self.runs[scan, failed] = self.run[failed] = self.run[failed] + 1
        if len(moved := failed[self.run[failed] == LEAST]):
            first = moved[self.until[moved] < scan]
            self.former.take(self.forecast, first)
            self.former_width[first], self.moved_by[first] = width[:, first].max(0), 0
            self.widths.keep(first)
            by, scatter = _middle(self.misses[:, moved])
            self.moved_by[moved] += by
            self.forecast.follow(moved, centre[moved], by, self.widths.units[scan, moved])
            self.widths.follow(scan, moved, scatter)
            self.last_until = max(scan + RETURN_SCANS, int(self.hours.searchsorted(self.hours[scan] + RETURN_HOURS)))
            self.until[moved], self.run[moved], self.followed[scan, moved] = self.last_until, 0, True
        self.running = bool(np.count_nonzero(self.run))

    def turn_back(self, scan: int, value: Values, present: Flags) -> None:
        """A series that is plainly at its earlier level again forgets the change."""
        former, _ = self.former.predict(scan)
        changed = np.maximum(former + self.moved_by, self.forecast.least)
        near = np.abs(value - former) <= np.minimum(self.former_width, np.abs(value - changed) / 3)
        # A value that would do for the new level too, as an empty weekend does, says nothing.
        telling = np.logical_or.reduce(SIDES * (value - changed) > np.minimum(self.widths.own, 3 * self.former_width))
        back = np.flatnonzero(near & telling & present & (self.until >= scan))
        self.forecast.take(self.former, back)
        self.widths.restore(back)
        self.until[back], self.run[back], self.returned[scan, back] = -1, 0, True
        self.former.learn(scan, value, former, *self.nothing)


def _middle(five: Values) -> tuple[Values, Values]:
    """The median of five values and their usual miss, which one wild value does not change."""
    ordered = np.nan_to_num(np.sort(five, axis=0))
    return ordered[2], 0.7 * np.abs(ordered[3] - ordered[1])
