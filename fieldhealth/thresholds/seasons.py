"""Find the earlier scans that were at the same place in the day, the week or the month."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values

NIGHT_HOURS = 18  # After a longer pause a scan's hour is ignored, unless windows are shorter than a day.


class Seasons:
    """Each season gives every scan a number, which scans at the same place share."""

    def __init__(self, times: Values, by_hour: bool) -> None:
        self.days = times.astype("datetime64[D]")
        hours = (times - self.days) / np.timedelta64(1, "h")
        pauses = np.diff(times, prepend=times[:1] - np.timedelta64(1, "D")) / np.timedelta64(1, "h")
        self.pauses = np.maximum(pauses, 1 / 60)
        self.hour = np.where((pauses > NIGHT_HOURS) & (not by_hour), 0, np.rint(hours)).astype(int)
        self.weekend = ~np.is_busday(self.days)
        self.workday = self._at_hour(self.weekend)
        self.week = self._at_hour(self.days.astype(int) % 7)

    @cached_property
    def familiar(self) -> Flags:
        """Whether the forecasters can know each scan's season: its hour on such a day, or else its weekday."""
        return np.asarray((earlier(self.workday, 1) if self.hour.any() else earlier(self.week, 2))[:, -1] >= 0)

    def peaks(self, last: int) -> Iterator[tuple[Values, Flags]]:
        """For each calendar rule that peaks may follow, yield the positions of three earlier matches of the last scans.

        Shorter seasons soon learn their peaks for good, and give only two. With them comes whether a peak at all three
        is certain to come now. It is not if another rule, such as the first Monday for the 1st, puts it on another day.
        """
        scans = np.arange(len(self.days))[-last:]
        for season in (self.hour, self.week, self._at_hour(self.days.astype(int) % 14)):
            yield np.pad(_apart(earlier(season, 2))[scans], ((0, 0), (0, 1)), constant_values=-1), np.zeros(last, bool)
        for place in self._monthly:
            three = _apart(earlier(place, 3))[scans]
            then, now = self._monthly[:, three], self._monthly[:, scans]
            has_rival = (then == then[..., :1]).all(2) & (then[..., 0] != now)
            yield three, ~has_rival.any(0)

    @cached_property
    def _monthly(self) -> Values:
        """A row for each way to name a day of the month or the year."""
        months = self.days.astype("datetime64[M]")
        first, end = months.astype("datetime64[D]"), (months + 1).astype("datetime64[D]")
        day = (self.days - first).astype(int)
        epoch_day = self.days.astype(int)
        places = (
            day,
            (end - self.days).astype(int),
            np.busday_count(first, self.days) * 2 + self.weekend,  # The first working day, say.
            np.busday_count(self.days, end) * 2 + self.weekend,
            day // 7 * 7 + epoch_day % 7,  # The second Tuesday, say.
            months.astype(int) % 12 * 31 + day,
        )
        return self._at_hour(np.array(places))

    def _at_hour(self, days: Values) -> Values:
        return np.asarray(days * 25 + self.hour)


def _apart(matches: Values) -> Values:
    """Consecutive scans are one lasting change, not a recurring peak."""
    return np.where(matches[:, :1] == np.arange(len(matches))[:, None] - 1, -1, matches)


def earlier(season: Values, count: int) -> Values:
    """For each scan, the positions of the last `count` before it at the same place: newest first, -1 if missing."""
    order = np.argsort(season, kind="stable")
    back = np.arange(len(season))[:, None] - np.arange(1, count + 1)
    alike = (back >= 0) & (season[order.take(back, mode="clip")] == season[order, None])
    found = np.empty_like(back)
    found[order] = np.where(alike, order.take(back, mode="clip"), -1)
    return found
