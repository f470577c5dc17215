"""Widen a learned band on holidays, and learn nothing from them. docs/holidays.md has the rules in words."""

from dataclasses import replace

import numpy as np

from fieldhealth.core.holidays import Holidays, holiday_flags
from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold
from fieldhealth.thresholds.rolling import Rolling
from fieldhealth.thresholds.silence import AutoFreshness, AutoVolume

HOUR, DAY, WEEK = np.timedelta64(1, "h"), np.timedelta64(1, "D"), np.timedelta64(7, "D")
HALF_HOUR = np.timedelta64(30, "m")
QUIET_SHARE = 0.25  # A holiday may have this share of the day's fewest usual rows, even if weekends have more.
EARLIER_SHARE = 0.5  # It may also have this share of the rows of an earlier holiday.
DAY_OFF_SECONDS = 22 * 3_600  # A table whose age varies by this much takes days off.


@value_class
class HolidayCalendar:
    """A scan's rows lie between `first` and `last` seconds after its time."""

    holidays: Holidays
    first: int = 0
    last: int = 0

    def flags(self, times: Values) -> Flags:
        """Whether each scan has rows of a holiday or a bridge day."""
        starts, ends = (np.add(times, np.timedelta64(seconds, "s")) for seconds in (self.first, self.last))
        return holiday_flags(self.holidays, starts) | holiday_flags(self.holidays, ends)

    def may_be_empty(self, times: Values, empty: Flags) -> bool:
        """Whether the last scan is on a holiday, and an earlier holiday was empty at this time of day."""
        holiday = self.flags(times)
        return bool(holiday[-1] and (empty & _ended(holiday) & _at_last_time_of_day(times)).any())


@value_class
class WithHolidays(LearnedThreshold):
    """On a holiday, a value passes if it would on any day of the week before. Counts may be lower still."""

    usual: LearnedThreshold
    calendar: HolidayCalendar

    def __post_init__(self) -> None:
        for name in ("mode", "depth", "least", "shortest_fault"):
            object.__setattr__(self, name, getattr(self.usual, name))

    def bands(self, history: History, last: int = 1) -> Bands:
        times, holiday = history.times, self.calendar.flags(history.times)
        if not holiday.any():
            return self.usual.bands(history, last)
        affected = np.broadcast_to(holiday[:, None], history.values.shape)
        if isinstance(self.usual, AutoFreshness):  # The data is old after a holiday too, until new data arrives.
            time_off = _holiday_seconds_since_newest_data(history, holiday)
            affected = affected | (time_off > 0)
        ordinary = replace(history, faults=history.faults | affected)
        first = len(times) - last
        if not len(scans := first + np.flatnonzero(affected[first:].any(1))):
            return self.usual.bands(ordinary, last)

        offset = min(int(np.searchsorted(times, times[scans[0]] - WEEK - HOUR)), first)
        usual = self.usual.bands(ordinary, len(times) - offset)
        lower, upper = usual.lower.copy(), usual.upper.copy()
        for scan in scans.tolist():
            same_hour = _at_last_time_of_day(times[: scan + 1])
            week = np.flatnonzero(times[offset : scan + 1] >= times[scan] - WEEK - HOUR)
            alike = week[same_hour[offset:][week]]
            low, high = np.fmin.reduce(usual.lower[alike]), np.fmax.reduce(usual.upper[alike])
            own_lower = usual.lower[scan - offset]
            if isinstance(self.usual, AutoVolume):
                earlier = _earlier_holidays(history, holiday, scan)[same_hour]
                fewest = np.fmin(QUIET_SHARE * own_lower, EARLIER_SHARE * np.fmin.reduce(earlier))
                low = np.fmin(low, np.ceil(fewest))
            elif isinstance(self.usual, AutoFreshness):
                own_upper = usual.upper[scan - offset]
                after_days_off = own_upper + _excused_age(history, holiday, scan, time_off[scan])
                high = np.fmax(high if holiday[scan] else own_upper, after_days_off)
            elif isinstance(self.usual, Rolling):
                low = low * _share_of_distinct_values(history, holiday, scan, usual.centre[scan - offset])
            widened = affected[scan] & ~np.isnan(own_lower)
            lower[scan - offset, widened], upper[scan - offset, widened] = low[widened], high[widened]
        return Bands(lower[-last:], upper[-last:], usual.centre[-last:])


def _at_last_time_of_day(times: Values) -> Flags:
    return np.asarray((times[-1] - times + HALF_HOUR) % DAY < HOUR)


def _ended(holiday: Flags) -> Flags:
    """The holidays that an ordinary day has followed. An outage on the present one must not excuse itself."""
    return np.asarray(holiday & np.logical_or.accumulate(~holiday[::-1])[::-1])


def _earlier_holidays(history: History, holiday: Flags, scan: int) -> Values:
    """The sound values up to a scan, with NaN for all but those of holidays that had ended before it."""
    return np.where(_ended(holiday[: scan + 1])[:, None], history.part(slice(scan + 1)).sound, np.nan)


def _holiday_seconds_since_newest_data(history: History, holiday: Flags) -> Values:
    seconds = history.times.astype("datetime64[s]").astype(float)
    pauses = np.minimum(np.diff(seconds, prepend=seconds[0]), DAY / np.timedelta64(1, "s"))
    so_far = np.concatenate([[0], (pauses * holiday).cumsum()])
    newest_data = np.searchsorted(seconds, seconds[:, None] - np.nan_to_num(history.values), side="right")
    return np.asarray(np.maximum(so_far[1:, None] - so_far[newest_data], 0))


def _excused_age(history: History, holiday: Flags, scan: int, time_off: Values) -> Values:
    """The age that the data reached on the last holiday, if none came on a day of last week or an earlier holiday."""
    past = history.part(slice(scan + 1))
    in_week = (past.times >= past.times[-1] - WEEK - DAY) & ~holiday[: scan + 1] & (past.times < past.times[-1])
    week = np.where(in_week[:, None], past.sound, np.nan)
    oldest = np.fmax.reduce(np.fmax(week, _earlier_holidays(history, holiday, scan)))
    reached = np.minimum(past.values[holiday[: scan + 1]][-1], oldest + time_off)
    return np.where(oldest - np.fmin.reduce(week) >= DAY_OFF_SECONDS, reached, 0)


def _share_of_distinct_values(history: History, holiday: Flags, scan: int, expected: Values) -> Values:
    """Fewer rows have fewer distinct values: in proportion for a key, and hardly at all for a few categories."""
    usual_rows = np.maximum(history.rows[:scan][~holiday[:scan]][-7:].max(0, initial=0), 1)
    return np.asarray(np.minimum(history.rows[scan] / usual_rows, 1) ** np.sqrt(np.clip(expected / usual_rows, 0, 1)))
