"""Learned thresholds that never take a table's silence for normal. docs/auto.md explains the rule.

A gap is a run of empty windows. It becomes a silence once it does not fit the table's habits. A silence lasts until
data comes again, and it is hidden from the forecasters.
"""

from dataclasses import replace

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds.auto import Auto
from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.history import Bands, History
from fieldhealth.thresholds.seasons import Seasons, earlier
from fieldhealth.thresholds.trailing import LEAST, shifted

EMPTY_SHARE = 0.05  # A window with at most this share of the usual rows counts as empty.
SPARSE_SHARE = 0.04  # Gaps that follow no calendar are a habit if they start in this share of the windows.
UNLIKELY = 0.001  # A gap that is less likely than this is a silence.
SCATTERED_HOURS = 4  # Gaps that have started at this many hours of the day follow no timetable.
GAPS_TO_SHOW = 8  # An hour has shown its own habit once it would have had this many gaps at the overall rate.
ENOUGH_ROWS = 20  # A series with fewer rows than this, in fewer than five windows, is too small to fall silent.
SECOND_BATCH_WINDOWS = 32  # After a single window with rows, the second may take this long.
FIRST_BATCHES = 4  # Until it has five batches, a sparse table's may be this many times the usual one.
LONG_WEEKEND_HOURS = 72
DAY_SECONDS = 86_400


@value_class
class AutoVolume(Auto):
    """Learned bounds for a row count."""

    def bands(self, history: History, last: int = 1) -> Bands:
        gaps = Gaps(history, Seasons(history.times, self.by_hour), self.depth)
        bands = super().bands(replace(history, faults=history.faults | gaps.hidden), last)
        rows_required = gaps.too_long | (gaps.silent_if_empty & ~gaps.closed)
        if self.by_hour:  # It takes two nights to know that a table closes at night.
            rows_required &= (history.times - history.times[0] >= np.timedelta64(2, "D"))[:, None]
        rows_required = (rows_required & _can_be_judged(history))[-last:]
        may_be_empty = (gaps.closed | (gaps.sparse & gaps.empty))[-last:]
        lower = np.where(may_be_empty & (bands.lower > 0), 0, bands.lower)
        lower = np.where(rows_required, np.fmax(lower, gaps.fewest_rows[-last:]), lower)
        # The forecasters may have too little left to learn from, or may have followed the start of the silence.
        unusable = rows_required & ~(bands.upper >= lower)
        upper = np.where(unusable, np.maximum(np.ceil(2 * gaps.usual[-last:]), lower), bands.upper)
        if len(series := np.flatnonzero(gaps.sparse[-last:].any(0))):  # Compare a batch with the earlier batches.
            batches = replace(history, faults=history.faults | gaps.empty).part(series=series)
            largest = super().bands(batches, last).upper
            at_first = np.maximum(upper[:, series], np.ceil(FIRST_BATCHES * gaps.usual[-last:, series]))
            largest = np.maximum(np.where(np.isnan(largest), at_first, largest), lower[:, series])
            upper[:, series] = np.where(gaps.sparse[-last:, series], largest, upper[:, series])
        return Bands(lower, upper, bands.centre)


@value_class
class AutoFreshness(Auto):
    """Learned bounds for the age of the newest data. A scan that finds nothing newer counts as an empty window."""

    def bands(self, history: History, last: int = 1) -> Bands:
        seasons, ages = Seasons(history.times, self.by_hour), history.values
        pauses = seasons.pauses[:, None] * 3_600
        age_before = shifted(ages, np.nan)
        renewed = ages < age_before + pauses / 2
        # An arrival counts as enough rows that their absence cannot be chance, so one missed arrival is a silence.
        arrivals = np.where(np.isnan(ages + age_before), np.nan, np.ceil(-np.log(UNLIKELY)) * renewed)
        gaps = Gaps(replace(history, values=arrivals), seasons, self.depth)

        # This limit needs no habits, so it also holds for a table that was dead before its first scan.
        longest_wait = _max_before(np.where(renewed, age_before, 0))
        limit = np.maximum(2 * longest_wait, np.maximum(LEAST * pauses, 2 * DAY_SECONDS))
        last_allowed = _at(ages, _last_before(~gaps.silent)) + pauses / 2
        limit = np.where(gaps.silent_if_empty & (gaps.length >= LEAST), np.fmin(limit, last_allowed), limit)

        too_old = gaps.hidden | ((ages > limit) & ~gaps.silent & ~renewed)
        bands = super().bands(replace(history, faults=history.faults | too_old), last)
        judged = _can_be_judged(history)[-last:]
        upper = np.where(judged, np.fmin(bands.upper, limit[-last:]), bands.upper)
        return bands._replace(lower=np.where(judged, 0, bands.lower), upper=upper)


class Gaps:
    """The empty windows in a history of counts. Each array has a row for each scan and a column for each series.

    `closed` marks the times at which the table is usually empty, and `length` is that of the gap if the scan is empty.
    `sparse` marks a habit of gaps that follow no calendar, and a young table that has had a gap.
    Only `empty`, `silent` and `hidden` depend on a scan's own count; the other arrays come from the scans before it.
    """

    def __init__(self, history: History, seasons: Seasons, depth: int) -> None:
        counts = history.values
        self.usual = _usual_count(history.sound)
        last_busy = _last_before(counts > EMPTY_SHARE * self.usual)
        by_week = _count_at_same_time(history.sound, seasons.week, last_busy)
        by_day = _count_at_same_time(history.sound, seasons.hour, last_busy)
        expected = np.fmin(np.where(np.isnan(by_week), by_day, by_week), self.usual)
        self.fewest_rows = np.floor(EMPTY_SHARE * expected) + 1
        self.closed = expected == 0

        empty = counts < self.fewest_rows
        last_filled = _last_before(counts >= self.fewest_rows)
        self.length = length = _sum_since(empty, last_filled) + 1
        longest_gap = _max_before(np.where(counts >= self.fewest_rows, length - 1, 0))
        filled = _sum_before(counts > 0)
        has_habits = filled >= LEAST
        has_size = has_habits | (_sum_before(np.nan_to_num(counts)) >= ENOUGH_ROWS)
        # The longest of a few gaps says little about the next, so it is given more room.
        gaps = _sum_before((counts >= self.fewest_rows) & (length > 1))
        limit = np.maximum(longest_gap * np.maximum(3, 12 / np.maximum(gaps, 1)), LEAST)
        limit = np.where(filled > 1, limit, SECOND_BATCH_WINDOWS)
        fills_history = (length > 0.75 * depth) & (self.usual > 0)
        self.too_long = (has_size & (length >= limit)) | fills_history

        # By chance alone, a window that is expected to have n rows has none with a probability of exp(-n).
        sparse = _sparse_share(empty & ~history.faults, ~np.isnan(counts) & ~self.closed, seasons.hour, last_filled)
        surprise = np.minimum(expected, -np.log(np.maximum(sparse, UNLIKELY / 2)))
        too_unlikely = _sum_since(surprise * empty, last_filled) + surprise > -np.log(UNLIKELY)
        self.silent_if_empty = self.too_long | (has_habits & too_unlikely)
        self.silent = self.silent_if_empty & empty
        self.empty, self.sparse = empty, (sparse > 0) | (~has_habits & (_sum_before(empty) > 0))

        # In a table's first weeks, the forecasters have to see its nights and weekends in order to learn them.
        hours = np.broadcast_to(seasons.pauses.cumsum()[:, None], counts.shape)
        may_be_habit = np.isnan(by_week) & (hours - _at(hours, last_filled) <= LONG_WEEKEND_HOURS)
        self.hidden = self.silent & ~may_be_habit


def _usual_count(counts: Values) -> Values:
    """The typical count of the earlier windows that were not empty. It is 0 until a window has had rows."""
    has_rows = counts > 0
    first_five = np.take_along_axis(counts, np.argsort(~has_rows, axis=0, kind="stable")[:LEAST], axis=0)
    seen = _sum_before(has_rows)
    # It is the lowest of the first few, and then the median of five, so that a large first load does not set it.
    usual = np.where(seen > 0, _at(np.fmin.accumulate(first_five), np.clip(seen, 1, len(first_five)) - 1), 0)
    started = seen >= LEAST
    level = np.fmax(np.sort(first_five, axis=0)[len(first_five) // 2], 1)
    for scan, later_count in enumerate(np.where(started, counts, 0)):
        np.copyto(usual[scan], level, where=started[scan])
        ratio = later_count / level
        level = level * np.where(ratio > EMPTY_SHARE, np.minimum(ratio, 2), 1) ** 0.1
    return usual


def _count_at_same_time(counts: Values, season: Values, last_busy: Values) -> Values:
    """The median of the last three counts at the same place in a season, or the higher of two, or NaN.

    Each gap gives at most one of them and the present gap gives none, so that one long outage makes no habit.
    """
    previous = earlier(season, 1)
    previous = np.where(previous <= last_busy, previous, -1)
    for place in np.unique(season):
        previous[season == place] = np.maximum.accumulate(previous[season == place])
    second = _at(previous, previous, -1)
    one, two, three = (_at(counts, scans) for scans in (previous, second, _at(previous, second, -1)))
    return np.asarray(np.maximum(np.minimum(one, two), np.fmin(np.maximum(one, two), three)))


def _sparse_share(empty: Flags, is_open: Flags, hour: Values, last_filled: Values) -> Values:
    """How often a gap has met an open window at this hour of the day. It is 0 if that is too seldom to be a habit.

    If gaps start at all hours, the share of all windows stands in until an hour has had time to show its own.
    """
    share, windows = np.zeros((2, *empty.shape))
    gap_ids = np.where(empty & is_open, last_filled + 1, 0)
    starts = gap_ids > _max_before(gap_ids)
    first_at_hour = np.zeros(empty.shape, bool)
    for place in np.unique(hour):
        scans = hour == place
        windows[scans] = np.maximum(_sum_before(is_open[scans]), 1)
        gaps = _sum_before(gap_ids[scans] > _max_before(gap_ids[scans]))
        share[scans] = _is_habit(gaps, windows[scans]) * gaps / windows[scans]
        first_at_hour[scans] = starts[scans] & (_sum_before(starts[scans]) == 0)
    all_windows = np.maximum(_sum_before(is_open), 1)
    overall = _is_habit(_sum_before(starts), all_windows) * _sum_before(empty & is_open) / all_windows
    stands_in = (_sum_before(first_at_hour) >= SCATTERED_HOURS) & (overall * windows < GAPS_TO_SHOW)
    return np.asarray(np.maximum(share, overall * stands_in))


def _is_habit(gaps: Values, windows: Values) -> Flags:
    """The first two gaps do not count, since a habit that follows the calendar starts with two as well."""
    return np.asarray(gaps - 2 >= SPARSE_SHARE * windows)


def _can_be_judged(history: History) -> Flags:
    return np.asarray(_sum_before(~np.isnan(history.values)) >= LEAST)


def _sum_before(grid: Values) -> Values:
    return shifted(grid.cumsum(0), 0)


def _max_before(grid: Values) -> Values:
    return shifted(np.maximum.accumulate(grid), 0)


def _last_before(flags: Flags) -> Values:
    """The position of the last earlier scan that is flagged, or -1."""
    return _max_before(flags * np.arange(1, len(flags) + 1)[:, None]) - 1


def _sum_since(grid: Values, scans: Values) -> Values:
    """The sum over the scans that lie between the given one and each scan."""
    return np.asarray(_sum_before(grid) - _at(grid.cumsum(0), scans, 0))


def _at(grid: Values, scans: Values, missing: float = np.nan) -> Values:
    """Each series' value at the given positions, and `missing` for the position -1."""
    return np.where(scans < 0, missing, np.take_along_axis(grid, scans, axis=0))
