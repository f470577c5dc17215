"""Which earlier scans stood at the same place in the day, the week or the month."""

from functools import cached_property

import numpy as np

from fieldhealth.thresholds.bands import Values

NIGHT_HOURS = 18  # After a longer pause, a scan counts as that of its day, unless its window is some hours.


class Seasons:
    """Each season gives every scan a number, which scans at the same place share."""

    def __init__(self, times: Values, by_hour: bool) -> None:
        self.days = times.astype("datetime64[D]")
        hours = (times - self.days) / np.timedelta64(1, "h")
        pauses = np.diff(times, prepend=times[:1] - np.timedelta64(1, "D")) / np.timedelta64(1, "h")
        self.pauses = np.maximum(pauses, 1 / 60)
        self.hour = np.where((pauses > NIGHT_HOURS) & (not by_hour), 0, np.rint(hours)).astype(int)
        self.weekend = ~np.is_busday(self.days)
        self.none = np.arange(len(times))
        self.any = np.zeros(len(times), int)
        self.workday = self._at_hour(self.weekend)
        self.week = self._at_hour(self.days.astype(int) % 7)

    @cached_property
    def peaks(self) -> list[Values]:
        """For each place in a calendar at which work piles up, the scans that tell whether it does here.

        In a month or a year they are the last three, so that one holiday is forgiven. Shorter seasons soon learn
        their peaks for good, and take the last two.
        """
        months = self.days.astype("datetime64[M]")
        first, end = months.astype("datetime64[D]"), (months + 1).astype("datetime64[D]")
        day, number = (self.days - first).astype(int), self.days.astype(int)
        places = (
            day,
            (end - self.days).astype(int),
            np.busday_count(first, self.days) * 2 + self.weekend,  # The first working day, say.
            np.busday_count(self.days, end) * 2 + self.weekend,
            day // 7 * 7 + number % 7,  # The second Tuesday, say.
            months.astype(int) % 12 * 31 + day,
        )
        short = (earlier(season, 2) for season in (self.hour, self.week, self._at_hour(number % 14)))
        found = [np.pad(two, ((0, 0), (0, 1)), constant_values=-1) for two in short]
        found += (earlier(self._at_hour(place), 3) for place in places)
        # Scans in a row make one lasting change, and no peak.
        return [np.where(three[:, :1] == self.none[:, None] - 1, -1, three) for three in found]

    def _at_hour(self, days: Values) -> Values:
        return np.asarray(days * 25 + self.hour)


def earlier(season: Values, count: int) -> Values:
    """For each scan, the positions of the last `count` before it at the same place: newest first, -1 if lacking."""
    order = np.argsort(season, kind="stable")
    back = np.arange(len(season))[:, None] - np.arange(1, count + 1)
    alike = (back >= 0) & (season[order.take(back, mode="clip")] == season[order, None])
    found = np.empty_like(back)
    found[order] = np.where(alike, order.take(back, mode="clip"), -1)
    return found
