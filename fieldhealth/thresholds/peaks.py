"""Peaks that keep coming back are allowed, and those that have come every month are required."""

import numpy as np

from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.trailing import count_before, shifted

PEAK_ROOM = 1.25  # A peak may be this much higher than it was.
PEAK_NEEDED = 0.5  # A peak that is due must reach this share of the lowest of the last three.
FREQUENT_PEAKS, PEAK_SCANS = 5, 50  # This many peaks in this many scans are normal, even if they follow no calendar.


def peak_room(values: Values, centres: Values, failed: Flags, seasons: Seasons, last: int) -> tuple[Values, Values]:
    """Return how far the lower and the upper edge of the last scans move for peaks. A dip is a peak downwards."""
    below, above, due = np.zeros((3, last, values.shape[1]))
    if not failed.any():
        return below, above
    # The last row stands in for missing scans.
    misses = np.vstack([np.where(failed, values - centres, 0), np.zeros_like(values[0])])
    for same_place, certain in seasons.peaks(last):
        # Take only the part of each peak that the forecast has not learned since.
        peaks = np.nan_to_num(values[same_place]) - centres[-last:, None]
        peaks = np.sort(np.clip(peaks, np.minimum(misses[same_place], 0), np.maximum(misses[same_place], 0)), axis=1)
        below, above = np.minimum(below, peaks[:, 1]), np.maximum(above, peaks[:, 1])  # Two of three went this far.
        each_time = np.clip(0, peaks[:, 0], peaks[:, 2]) * certain[:, None]
        due = np.where(each_time == 0, due, each_time)

    starts = failed & ~shifted(failed, False)
    scans, counts = np.arange(len(values))[-last:], count_before(starts)
    at, series = np.nonzero(counts[scans] - counts[np.maximum(scans - PEAK_SCANS, 0)] >= FREQUENT_PEAKS)
    recent = np.maximum(scans[at, None] - np.arange(1, PEAK_SCANS + 1), -1), series[:, None]
    ordered = np.sort(misses[recent] * starts[recent], axis=1)
    below[at, series] = np.minimum(below[at, series], ordered[:, FREQUENT_PEAKS - 1])
    above[at, series] = np.maximum(above[at, series], ordered[:, -FREQUENT_PEAKS])
    return (
        np.where(due > 0, PEAK_NEEDED * due, PEAK_ROOM * below),
        np.where(due < 0, PEAK_NEEDED * due, PEAK_ROOM * above),
    )
