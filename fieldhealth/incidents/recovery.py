"""Decide whether a passing result ends an incident. A learned band follows a lasting fault, so a pass may not."""

from collections.abc import Callable
from datetime import timedelta

import numpy as np

from fieldhealth.core.windows import TICK
from fieldhealth.results.readings import Reading, Result
from fieldhealth.store import Incident, SeriesKey

WEEK = timedelta(7) // TICK
CLOCK_CHANGE = timedelta(hours=1) // TICK


def normal_band(reading: Reading, index: int, result: Result) -> tuple[object, object]:
    """The band that a failing group must return to. A fixed bound needs none."""
    if not reading.band_history or result.status != "failed":
        return None, None
    band = reading.band_history.normal
    lower, upper = (float(np.asarray(edge)[index]) for edge in (band.lower, band.upper))
    return (result.lower, result.upper) if np.isnan(lower) else (lower, upper)


def has_recovered(
    incident: Incident, key: SeriesKey, reading: Reading, index: int, result: Result, value_at: Callable[[int], float]
) -> bool:
    """`result` has passed, and is that of the group at `index`. `value_at` gives the group's value at a point."""
    course, lower, upper = reading.band_history, incident.normal_lower, incident.normal_upper
    if not course or lower is None or upper is None or incident.series != key.series:
        return True
    if incident.first_point == key.point:  # A rerun has taken back its only failure.
        return True
    band_has_not_moved = course.followed[index] < incident.first_point and not incident.level_shift
    if course.returned[index] or band_has_not_moved:
        return True
    # The normal band is that of one time in the week, so it is compared with the latest value at that time.
    same_time = key.point - (key.point - incident.first_point + CLOCK_CHANGE) % WEEK + 2 * CLOCK_CHANGE
    value = value_at(same_time) if result.mode == "auto" and same_time < key.point else result.value or 0
    return bool(lower <= value <= upper)


def can_still_recover(incident: Incident, key: SeriesKey, reading: Reading, has_result: bool) -> bool:
    """Whether a later scan could resolve the incident of a group that this scan did not judge."""
    if not has_result:
        return not reading.monitor.groups and incident.series == key.series
    # Among groups, only a listed one must have data.
    return incident.cause != "no_data" or bool(reading.monitor.groups) or not reading.groups.columns
