"""Go through a history scan by scan: forecast, judge, and learn from what passed."""

from typing import NamedTuple

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.forecast import Forecast
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.normal import HOLD
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.widths import SIDES, Widths

LEAST = 5  # A series is judged once it has this many values, and this many failures in a row are a new level.
RETURN_SCANS, RETURN_HOURS = 30, 7 * 24  # After a change, the earlier level passes for the longer of these.


class Track(NamedTuple):
    """A row for each scan. `widths` has the one below and the one above. `runs` counts failures in a row."""

    centres: Values
    widths: Values
    runs: Values


def track(values: Values, rows: Values, seasons: Seasons, kind: Kind, factor: float) -> Track:
    """`factor` scales the band, but not what is learned."""
    known = ~np.isnan(values)
    level, spread = _median_and_spread(
        np.take_along_axis(values, np.argsort(~known, axis=0, kind="stable")[:LEAST], axis=0)
    )
    widths = Widths(values, rows, seasons, kind, spread)
    forecast = Forecast(seasons, level, widths.spread, 0 if kind.scale else -np.inf)
    changes = _LevelChanges(seasons, forecast, widths)
    centres = np.empty(values.shape)
    edges = np.empty((len(values), 2, len(level)))
    seen = np.full(len(level), 1.0 * LEAST)
    for scan, (value, unit, present) in enumerate(zip(np.where(known, values, 0), widths.units, known, strict=True)):
        if scan <= changes.last_until:
            changes.undo_if_returned(scan, value, present)
        centre, disagreement = forecast.predict(scan)
        width = factor * widths.predict(scan, centre, disagreement, seen)
        miss = SIDES * (value - centre)
        if changes.any_failing:
            changes.narrow(width)
        failed = np.logical_or.reduce(miss > width) & present
        passed = present ^ failed
        centres[scan], edges[scan] = centre, width
        seen += passed
        min_rate = 2 / seen
        widths.learn(scan, miss, passed, failed, changes.run, min_rate)
        forecast.learn(scan, value, centre, passed, failed, min_rate)
        errors = np.abs(value - forecast.predictions)
        scored = settled = passed
        if changes.any_failing or np.count_nonzero(failed):
            # A failure counts towards the weights only if one of the forecasters predicted it.
            scored = passed | (failed & (errors.min(0) < width.max(0)))
            changes.count_failures(scan, passed, failed.nonzero()[0], miss[1], centre, width)
            settled = passed | changes.followed[scan]
        forecast.score(errors / unit, scored, settled, min_rate)
    return Track(centres, edges, changes.runs)


class _LevelChanges:
    """Follows a change that lasts, and for a while keeps the forecast as it would be without it."""

    def __init__(self, seasons: Seasons, forecast: Forecast, widths: Widths) -> None:
        count = len(widths.spread)
        self.forecast, self.widths = forecast, widths
        self.hours = seasons.pauses.cumsum()
        self.run = np.zeros(count, np.int8)  # The number of failures in a row.
        self.misses = np.zeros((LEAST, count))  # How far each of them was from the forecast.
        self.any_failing = False
        self.former = forecast.empty_copy()  # The forecast from before the change.
        self.former_width, self.moved_by = np.zeros((2, count))
        self.until = np.full(count, -1)  # The last scan at which the former level passes.
        self.last_until = -1
        self.zeros = np.zeros(count, bool)
        self.runs = np.zeros((len(self.hours), count), np.int8)
        self.followed = np.zeros(self.runs.shape, bool)

    def narrow(self, width: Values) -> None:
        """After two failures in a row, a value must come most of the way back to pass."""
        series = (self.run >= 2).nonzero()[0]
        left = SIDES * self.misses[:2, series].mean(0) * HOLD
        full = width[:, series]
        width[:, series] = np.where(left > 0, np.clip(left, full * HOLD, full), full)

    def count_failures(
        self, scan: int, passed: Flags, failed: Values, miss: Values, centre: Values, width: Values
    ) -> None:
        """`failed` has the positions of the series that failed. After LEAST failures in a row, the level moves."""
        self.run *= ~passed
        self.misses[self.run[failed], failed] = miss[failed]
        self.runs[scan, failed] = self.run[failed] = self.run[failed] + 1
        if len(moved := failed[self.run[failed] == LEAST]):
            first = moved[self.until[moved] < scan]
            self.former.copy_from(self.forecast, first)
            self.former_width[first] = width[:, first].max(0)
            self.moved_by[first] = 0
            self.widths.save(first)
            by, scatter = _median_and_spread(self.misses[:, moved])
            self.moved_by[moved] += by
            self.forecast.follow(moved, centre[moved], by, self.widths.units[scan, moved])
            self.widths.follow(scan, moved, scatter)
            self.last_until = max(scan + RETURN_SCANS, int(self.hours.searchsorted(self.hours[scan] + RETURN_HOURS)))
            self.until[moved] = self.last_until
            self.run[moved] = 0
            self.followed[scan, moved] = True
        self.any_failing = bool(np.count_nonzero(self.run))

    def undo_if_returned(self, scan: int, value: Values, present: Flags) -> None:
        """A series that is plainly at its earlier level again forgets the change."""
        former, _ = self.former.predict(scan)
        changed = np.maximum(former + self.moved_by, self.forecast.minimum)
        near = np.abs(value - former) <= np.minimum(self.former_width, np.abs(value - changed) / 3)
        # A value that also fits the new level, such as an empty weekend, is no sign of a return.
        unlike_new_level = np.logical_or.reduce(
            SIDES * (value - changed) > np.minimum(self.widths.own, 3 * self.former_width)
        )
        back = np.flatnonzero(near & unlike_new_level & present & (self.until >= scan))
        self.forecast.copy_from(self.former, back)
        self.widths.restore(back)
        self.until[back] = -1
        self.run[back] = 0
        self.former.learn(scan, value, former, passed=self.zeros, failed=self.zeros, min_rate=self.zeros)


def _median_and_spread(five: Values) -> tuple[Values, Values]:
    """The median of five values and their usual miss, which one wild value does not change."""
    ordered = np.nan_to_num(np.sort(five, axis=0))
    return ordered[2], 0.7 * np.abs(ordered[3] - ordered[1])
