"""An unresolved incident, and what tells whether its fault is over."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple, Self

import numpy as np

from fieldhealth.results import Reading, Result
from fieldhealth.store import Desk, Filing
from fieldhealth.windows import TICK

BROKEN = -1  # In place of a group: that a monitor cannot run is an incident beside any about its data.
WEEK, CLOCK_CHANGE = timedelta(7) // TICK, timedelta(hours=1) // TICK


class Unresolved(NamedTuple):
    id: int
    status: str
    level: str
    cause: str
    channels: str
    series: str
    first_point: int
    last_point: int
    shifted_point: int | None
    metric: str
    normal_lower: float | None
    normal_upper: float | None

    @classmethod
    def of(cls, desk: Desk, table: str) -> dict[int | None, dict[int, Self]]:
        """By monitor, which is None for the table's own, and by group."""
        found: dict[int | None, dict[int, Self]] = {}
        query = f"""SELECT monitor_id, iif(cause = 'error', {BROKEN}, group_id), {", ".join(cls._fields)}
                    FROM incidents WHERE status != 'resolved' AND table_name = ?"""
        for monitor_id, group_id, *rest in desk.connection.execute(query, [table]):
            found.setdefault(monitor_id, {})[group_id] = cls(*rest)
        return found

    def is_over(
        self, filing: Filing, reading: Reading, index: int, result: Result, earlier: Callable[[int], float]
    ) -> bool:
        """A band that moves will follow a fault that lasts, so a pass alone proves no recovery.

        `earlier` gives the group's value at a point.
        """
        course, lower, upper, value = reading.course, self.normal_lower, self.normal_upper, result.value or 0
        if not course or lower is None or upper is None or self.series != filing.series:
            return True
        if self.first_point == filing.point:  # A rerun has taken back its only failure.
            return True
        if course.returned[index] or (course.followed[index] < self.first_point and self.shifted_point is None):
            return True
        # An auto band is that of one time in the week, so the latest value at that time counts.
        alike = filing.point - (filing.point - self.first_point + CLOCK_CHANGE) % WEEK + 2 * CLOCK_CHANGE
        return lower <= (earlier(alike) if result.mode == "auto" and alike < filing.point else value) <= upper

    def is_watched(self, judged: bool | None, reading: Reading, filing: Filing) -> bool:
        """Whether a later scan could still resolve it. `judged` is None if its group has no result."""
        if judged is None:
            return not reading.monitor.groups and self.series == filing.series
        # Only a listed group has to have data.
        return judged or self.cause != "no_data" or bool(reading.monitor.groups) or not reading.groups.columns


def normal(reading: Reading, index: int, result: Result) -> tuple[object, object]:
    """The band to come back to, if the band moves."""
    if not reading.course or result.status != "failed":
        return None, None
    band = reading.course.normal
    lower, upper = (float(np.asarray(edge)[index]) for edge in (band.lower, band.upper))
    return (result.lower, result.upper) if np.isnan(lower) else (lower, upper)
