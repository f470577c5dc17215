"""Go through a history scan by scan: forecast, judge, and learn from what passed."""

from typing import NamedTuple

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.forecast import Forecast
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.widths import SIDES, Widths

LEAST = 5  # So many values make a start, and so many failures in a row a new level.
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
    forecast, changes = Forecast(seasons, level, widths.spread), _Changes(seasons, len(level))
    centres, edges, seen = (
        np.empty(values.shape),
        np.empty((len(values), 2, len(level))),
        np.full(len(level), float(LEAST)),
    )
    for scan, (value, unit, present) in enumerate(zip(np.where(known, values, 0), widths.units, known, strict=True)):
        centre, doubt = forecast.predict(scan)
        edges[scan] = width = factor * widths.predict(scan, centre, doubt, seen)
        miss = SIDES * (value - centre)
        failed = np.logical_or.reduce(miss > width) & present
        if trouble := np.count_nonzero(failed):
            back, by = changes.returning(scan, failed.nonzero()[0], miss[1], width)
            forecast.shift(back, by)
            centre[back], miss[:, back], failed[back] = centre[back] + by, miss[:, back] - SIDES * by, False
        centres[scan], passed = centre, present ^ failed
        seen += passed
        pace = 2 / seen
        widths.learn(scan, miss, present, passed, pace)
        forecast.learn(scan, value, centre, passed, failed, pace)
        errors, counts, settled = np.abs(value - forecast.each), passed, passed
        changes.run *= ~passed
        if trouble:
            # A failure says who forecasts best only if somebody saw it coming.
            counts = passed | (failed & (errors.min(0) < width.max(0)))
            moved, by, scatter = changes.lasting(scan, failed.nonzero()[0], miss[1])
            if len(moved):
                forecast.follow(moved, centre[moved], by, unit[moved])
                widths.follow(scan, moved, scatter)
                settled = passed | changes.followed[scan]
        forecast.score(errors / unit, counts, settled, pace)
    return Track(centres, edges, changes.runs, changes.followed, changes.returned)


class _Changes:
    """Counts failures in a row, and remembers the way back from the level that they led to."""

    def __init__(self, seasons: Seasons, count: int) -> None:
        self.hours = seasons.pauses.cumsum()
        self.run, self.misses = np.zeros(count, np.int8), np.zeros((LEAST, count))
        self.way_back, self.until = np.zeros(count), np.full(count, -1)
        self.runs = np.zeros((len(self.hours), count), np.int8)
        self.followed, self.returned = np.zeros((2, *self.runs.shape), bool)

    def returning(self, scan: int, failed: Values, miss: Values, width: Values) -> tuple[Values, Values]:
        """The series that are plainly back at their earlier level, and how far that is."""
        back = failed[self.until[failed] >= scan]
        reach = np.minimum(width[:, back], np.abs(self.way_back[back]) / 3)
        back = back[(SIDES * (miss[back] - self.way_back[back]) <= reach).all(0)]
        self.until[back], self.returned[scan, back] = -1, True
        return back, self.way_back[back]

    def lasting(self, scan: int, failed: Values, miss: Values) -> tuple[Values, Values, Values]:
        """The series whose run is now long enough, how far each has moved, and its scatter there."""
        self.misses[self.run[failed], failed] = miss[failed]
        self.runs[scan, failed] = self.run[failed] = self.run[failed] + 1
        moved = failed[self.run[failed] == LEAST]
        if not len(moved):
            return moved, moved, moved
        by, scatter = _middle(self.misses[:, moved])
        self.way_back[moved] = self.way_back[moved] * (self.until[moved] >= scan) - by
        self.until[moved] = max(scan + RETURN_SCANS, self.hours.searchsorted(self.hours[scan] + RETURN_HOURS))
        self.run[moved], self.followed[scan, moved] = 0, True
        return moved, by, scatter


def _middle(five: Values) -> tuple[Values, Values]:
    """The median of five values and their usual miss, which one wild value does not change."""
    ordered = np.nan_to_num(np.sort(five, axis=0))
    return ordered[2], 0.7 * np.abs(ordered[3] - ordered[1])
