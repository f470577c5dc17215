"""Tell a series that changes as its rows age from one that has gone bad. docs/holidays.md has the rules in words.

A window's age is the time in hours from its end to its measurement, and `length` is that of a window in hours.
Each matrix has a row for each window, oldest first, and a column for each series. NaN means that there is no value.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values

LEAST_WINDOWS = 6  # Fewer windows cannot show what the settled ones look like.
MARGIN = 2  # An unsettled value is this many times the range of the settled ones away from their middle.
UNSETTLED_SHARE = 0.7  # This share of the young windows must be unsettled.
MOSTLY_NULL, ALL_NULL = 75, 99.5  # In percent.
LEAST_PROGRESS = 0.3  # Windows that mature make up this share of the newest one's distance from the settled ones.
REPEATS = 5  # Windows that are found changed in this many separate scans have matured, and were not repaired.

# What is expected of a series: the percentage of nulls in the time of a later event or in any other column, a statistic
# of a status, or one that is known to mature. Nothing is suspected of any other series.
Hint = Literal["event", "nulls", "status", "known"] | None

_EVENT = re.compile(
    r"(ed|paid|sent|done|end|won|lost|ship|close|delivery|completion)[_ ]?(at|on|date|time|ts|timestamp)$"
)
_ON_ARRIVAL = re.compile(r"(creat|insert|load|ingest|updat|modifi|extract|sync)ed")
_STATUS = re.compile(r"(status|state|stage|phase|outcome)([_ ]?(id|code|name))?$")


class Maturing(NamedTuple):
    """`settled` is the age from which each series stops changing, and 0 for one that does not mature.

    `comparable` says for each window and series whether the last window may be judged against it.
    """

    settled: Values
    comparable: Flags

    @property
    def matures(self) -> Flags:
        return np.asarray(self.settled > 0)


def hint_for(column: str, is_null_percent: bool) -> Hint:
    name = column.lower()
    is_event = _EVENT.search(name) and not _ON_ARRIVAL.search(name)
    if is_null_percent:
        return "event" if is_event else "nulls"
    return "status" if is_event or _STATUS.search(name) else None


def find_maturing(values: Values, ages: Values, length: float, hints: Sequence[Hint]) -> Maturing:
    """Find the series whose young windows seem to differ from the older ones only by their age.

    It goes by the last windows that were measured together, as in training. A fault that began just before them can
    look the same, so this is a suspicion, which `has_matured` tests once those windows have been measured again.
    """
    settled, together = np.zeros(values.shape[1]), _last_measured_together(ages, length)
    if together.stop:
        middle, margin = _usual(values[together][: len(ages[together]) // 2])
        young = _young_windows(values[together], middle, margin, np.array(hints, object))
        later = values[together.stop :][ages[together.stop :] <= ages[together.stop - 1] + _tolerance(0, length)]
        has_passed = 2 * (np.abs(later - middle) <= margin).sum(0) > np.isfinite(later).sum(0)
        # The window before the oldest unsettled one may still change by less than the margin.
        settled = np.where((young > 0) & ~has_passed, ages[together][-young] + 2 * length, 0)
    youngest, oldest = same_ages(ages[-1], length, settled)
    return Maturing(settled, (settled <= 0) | ((youngest <= ages[:, None]) & (ages[:, None] <= oldest)))


def same_ages(age: float, length: float, settled: Values | float) -> tuple[Values, Values]:
    """Return the least and the greatest age that count as the same as this one. All ages from `settled` on do."""
    tolerance = _tolerance(age, length)
    is_settled = age + tolerance >= settled
    return np.where(is_settled, settled, age) - tolerance, np.where(is_settled, np.inf, age + tolerance)


def has_matured(before: Values, after: Values) -> Flags:
    """Whether unsettled windows have moved towards the settled ones, while the newest window is unsettled in turn.

    The two are measurements of the same windows at two times. After a repair the newest window is normal, and in a
    fault that lasts the windows stay as they were.
    """
    middle, margin = _usual(after[: len(after) // 2])
    was, now = np.abs(before - middle), np.abs(after - middle)
    progress = np.where((was > margin) & (was > now), was - now, 0).sum(0)
    return np.asarray((now[-1] > margin) & (progress >= LEAST_PROGRESS * now[-1]))


def changes_with_age(first: Values, later: Values, changed_at: Values) -> Flags:
    """Whether most windows were different when they were measured again, and that was found in separate scans.

    The matrices have each window's value when it was first scanned, the value farthest from that which it had
    afterwards, and the time at which that change was found.
    """
    _, margin = _usual(first)
    changed = np.abs(later - first) > margin / MARGIN
    times = np.sort(np.where(changed, changed_at, np.nan), axis=0)
    scans = 1 + (np.diff(times, axis=0) > 0).sum(0)
    return np.asarray((2 * changed.sum(0) >= np.isfinite(first).sum(0)) & (scans >= REPEATS))


def _tolerance(age: float, length: float) -> float:
    """Runs do not start on the minute, and an old window changes more slowly than a young one."""
    return max(0.5, length / 8, age / 20)


def _last_measured_together(ages: Values, length: float) -> slice:
    """The last run of enough windows in which each is younger than the one before. It is empty if there is none."""
    edges = np.flatnonzero(np.concatenate([[True], ~(np.diff(ages) < -_tolerance(0, length)), [True]]))
    runs = np.flatnonzero(np.diff(edges) >= LEAST_WINDOWS)
    return slice(edges[runs[-1]], edges[runs[-1] + 1]) if len(runs) else slice(0, 0)


def _young_windows(values: Values, middle: Values, margin: Values, hints: Values) -> Values:
    """Count the newest windows of each series that are unsettled in the way that its hint expects."""
    newest_first = values[::-1][: len(values) - len(values) // 2]
    unsettled = np.abs(newest_first - middle) > margin
    lengths = np.arange(1, len(newest_first) + 1)[:, None]
    mostly = unsettled.cumsum(0) >= UNSETTLED_SHARE * np.isfinite(newest_first).cumsum(0)
    young = (lengths * (unsettled & mostly)).max(0)
    unsettled &= lengths <= young
    newest = newest_first[0]
    # Most faults come all at once, while the rows of a window are filled in one by one.
    part_way = (unsettled & (newest_first - middle < 0.75 * (newest - middle))).sum(0)
    gradual = (3 * part_way > unsettled.sum(0)) & ((unsettled & (newest_first < ALL_NULL)).sum(0) > 1)
    as_expected = (
        (hints == "known")
        | ((hints == "event") & (newest > middle + margin))
        | ((hints == "nulls") & (newest >= MOSTLY_NULL) & (newest > middle) & gradual)
        | ((hints == "status") & (unsettled.sum(0) > 1))
    )
    return np.where(as_expected, young, 0)


def _usual(values: Values) -> tuple[Values, Values]:
    """The usual value of each series, and how far from it a value is unlike the others."""
    known = np.isfinite(values)
    ordered = np.sort(np.vstack([np.where(known, values, np.nan), np.full(values.shape[1], np.nan)]), axis=0)
    ranks = np.rint(np.outer([0.1, 0.5, 0.9], np.maximum(known.sum(0) - 1, 0))).astype(int)
    low, middle, high = np.take_along_axis(ordered, ranks, axis=0)
    return middle, np.maximum(MARGIN * (high - low), 1e-9 * np.abs(middle))
