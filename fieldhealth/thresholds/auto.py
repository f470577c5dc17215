"""The learned threshold. docs/auto.md explains the method."""

from dataclasses import dataclass

import numpy as np

from fieldhealth.core.tuning import tuning
from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.tracking import LEAST, Track, track

RECENT = 30  # A series is learning unless LEAST of this many recent scans have a value.
PEAK_ROOM = 1.25  # A peak may be this much higher than it was.
FREQUENT_PEAKS, PEAK_SCANS = 5, 50  # This many peaks in this many scans are normal, even if they follow no calendar.


@dataclass(frozen=True)
class Auto(LearnedThreshold):
    kind: Kind
    sensitivity: float
    depth: int
    by_hour: bool = False  # Its windows are shorter than a day.
    mode = "auto"
    least = shortest_fault = LEAST

    def bands(self, history: History, last: int = 1) -> Bands:
        scans, count = history.values.shape
        if scans <= LEAST:
            nothing = np.full((last, count), np.nan)
            return Bands(nothing, nothing, nothing)
        seasons = Seasons(history.times, self.by_hour)
        step = max(tuning.detector_block_values // scans, 500)
        blocks = (history.part(series=slice(start, start + step)) for start in range(0, count, step))
        return Bands(*map(np.hstack, zip(*(self._bands(block, seasons, last) for block in blocks), strict=True)))

    def _bands(self, history: History, seasons: Seasons, last: int) -> Bands:
        values, kind = history.sound, self.kind
        known = ~np.isnan(values)
        size = 1 if kind.scale else _magnitude(values)
        with np.errstate(over="ignore"):
            scaled = kind.scale(values) if kind.scale else np.clip(values / size, -1e90, 1e90)
            tracked = track(scaled, np.maximum(history.rows, 1), seasons, kind, 2 ** (-self.sensitivity / 5))
            below, above = _peaks(scaled, tracked, seasons, last)
            lower = kind.unscale((tracked.centres[-last:] - tracked.widths[-last:, 0] + PEAK_ROOM * below) * size)
            upper = kind.unscale((tracked.centres[-last:] + tracked.widths[-last:, 1] + PEAK_ROOM * above) * size)
            centre = kind.unscale(tracked.centres[-last:] * size)
        if kind.whole:
            lower, upper = np.minimum(np.ceil(lower), np.floor(upper)), np.maximum(np.floor(upper), np.ceil(lower))
        too_few_recent = _count_before(~np.isnan(history.values), RECENT, last) < LEAST
        learning = too_few_recent | (_count_before(known, len(known), last) < LEAST)
        lower[learning] = upper[learning] = np.nan
        # Adding 0.0 turns -0.0 into 0.0.
        return Bands(lower + 0.0, upper + 0.0, centre)


def _peaks(values: Values, tracked: Track, seasons: Seasons, last: int) -> tuple[Values, Values]:
    """Return how far below and above the forecast the recurring peaks of each series go."""
    below, above = np.zeros((2, last, values.shape[1]))
    if not (starts := tracked.runs == 1).any():
        return below, above
    scans = np.arange(len(values))[-last:]
    # The last row stands in for missing scans.
    misses = np.vstack([np.where(tracked.runs > 0, values - tracked.centres, 0), np.zeros_like(values[0])])
    for same_place in (positions[-last:] for positions in seasons.peaks):
        # Take only the part of each peak that the forecast has not learned since.
        unlearned = np.nan_to_num(values[same_place]) - tracked.centres[-last:, None]
        unlearned = np.clip(unlearned, np.minimum(misses[same_place], 0), np.maximum(misses[same_place], 0))
        usual = np.sort(unlearned, axis=1)[:, 1]  # Two of the three went at least this far.
        below, above = np.minimum(below, usual), np.maximum(above, usual)
    at, series = np.nonzero(_count_before(starts, PEAK_SCANS, last) >= FREQUENT_PEAKS)
    recent = np.maximum(scans[at, None] - np.arange(1, PEAK_SCANS + 1), -1), series[:, None]
    ordered = np.sort(misses[recent] * starts[recent], axis=1)
    below[at, series] = np.minimum(below[at, series], ordered[:, FREQUENT_PEAKS - 1])
    above[at, series] = np.maximum(above[at, series], ordered[:, -FREQUENT_PEAKS])
    return below, above


def _count_before(flags: Flags, scans: int, last: int) -> Values:
    """Count the flags that are set in the `scans` before each of the last scans."""
    totals = flags.cumsum(0) - flags
    counts: Values = totals[-last:] - totals[np.maximum(np.arange(len(flags))[-last:] - scans, 0)]
    return counts


def _magnitude(values: Values) -> Values:
    """Return a power of two near each series' first value that is not 0. Divided by it, no square overflows."""
    first = values[(np.abs(values) > 0).argmax(0), np.arange(values.shape[1])]
    size: Values = np.ldexp(0.5, np.frexp(np.nan_to_num(first))[1])
    return size
