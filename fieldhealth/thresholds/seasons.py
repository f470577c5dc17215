"""Find the earlier scans that were at the same place in the day, the week or the month."""

from functools import cached_property

import numpy as np

from fieldhealth.thresholds.bands import Values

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
        self.none = np.arange(len(times))  # No two scans are at the same place.
        self.any = np.zeros(len(times), int)  # All scans are.
        self.workday = self._at_hour(self.weekend)
        self.week = self._at_hour(self.days.astype(int) % 7)

    @cached_property
    def peaks(self) -> list[Values]:
        """For each calendar rule that peaks may follow, the positions of each scan's earlier matches.

        Monthly and yearly rules take the last three, so that one holiday does no harm. Shorter seasons soon learn
        their peaks for good, and take the last two.
        """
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
        short = (earlier(season, 2) for season in (self.hour, self.week, self._at_hour(epoch_day % 14)))
        found = [np.pad(two, ((0, 0), (0, 1)), constant_values=-1) for two in short]
        found += (earlier(self._at_hour(place), 3) for place in places)
        # Consecutive scans are one lasting change, not a recurring peak.
        return [np.where(three[:, :1] == self.none[:, None] - 1, -1, three) for three in found]

    def _at_hour(self, days: Values) -> Values:
        return np.asarray(days * 25 + self.hour)


def earlier(season: Values, count: int) -> Values:
    """For each scan, the positions of the last `count` before it at the same place: newest first, -1 if missing."""
    order = np.argsort(season, kind="stable")
    back = np.arange(len(season))[:, None] - np.arange(1, count + 1)
    alike = (back >= 0) & (season[order.take(back, mode="clip")] == season[order, None])
    found = np.empty_like(back)
    found[order] = np.where(alike, order.take(back, mode="clip"), -1)
    return found
