"""The learned threshold. docs/auto.md explains the method."""

from dataclasses import dataclass

import numpy as np

from fieldhealth.core.tuning import tuning
from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.tracking import LEAST, Track, track

RECENT = 30  # A series is learning unless enough of so many scans have a value.
PEAK_ROOM = 1.25  # A peak may be this much higher than it was.
HABIT, HABIT_SCANS = 5, 50  # So many peaks in so many scans are normal, though they follow no calendar.


@dataclass(frozen=True)
class Auto(LearnedThreshold):
    kind: Kind
    sensitivity: float
    depth: int
    by_hour: bool = False  # Its windows are shorter than a day.
    mode = "auto"
    least = LEAST

    def bands(self, history: History, last: int = 1) -> Bands:
        scans, count = history.values.shape
        if scans <= LEAST:
            nothing = np.full((last, count), np.nan)
            return Bands(nothing, nothing, np.full((last, count), -1), np.zeros((last, count), bool))
        seasons, step = Seasons(history.times, self.by_hour), max(tuning.detector_block_values // scans, 500)
        blocks = (history.part(series=slice(start, start + step)) for start in range(0, count, step))
        return Bands(*map(np.hstack, zip(*(self._bands(block, seasons, last) for block in blocks), strict=True)))

    def _bands(self, history: History, seasons: Seasons, last: int) -> Bands:
        values, kind = history.sound, self.kind
        known = ~np.isnan(values)
        size = 1 if kind.scale else _magnitude(values)
        with np.errstate(over="ignore"):
            scaled = kind.scale(values) if kind.scale else np.clip(values / size, -1e90, 1e90)
            found = track(scaled, np.maximum(history.rows, 1), seasons, kind, 2 ** (-self.sensitivity / 5))
            below, above = _peaks(scaled, found, seasons, last)
            lower = kind.unscale((found.centres[-last:] - found.widths[-last:, 0] + PEAK_ROOM * below) * size)
            upper = kind.unscale((found.centres[-last:] + found.widths[-last:, 1] + PEAK_ROOM * above) * size)
        if kind.whole:
            lower, upper = np.minimum(np.ceil(lower), np.floor(upper)), np.maximum(np.floor(upper), np.ceil(lower))
        learning = (_before(~np.isnan(history.values), RECENT, last) < LEAST) | (
            _before(known, len(known), last) < LEAST
        )
        followed = np.maximum.accumulate(np.where(found.followed, np.arange(len(known))[:, None], -1))
        lower[learning] = upper[learning] = np.nan
        return Bands(lower + 0.0, upper + 0.0, followed[-last:], found.returned[-last:])


def _peaks(values: Values, found: Track, seasons: Seasons, last: int) -> tuple[Values, Values]:
    """How far below and above the forecast a series is in the habit of going."""
    below, above = np.zeros((2, last, values.shape[1]))
    if not (starts := found.runs == 1).any():
        return below, above
    scans = np.arange(len(values))[-last:]
    # The last row stands in for scans that are lacking.
    misses = np.vstack([np.where(found.runs > 0, values - found.centres, 0), np.zeros_like(values[0])])
    for alike in (each[-last:] for each in seasons.peaks):
        # As much of each peak as the forecast has not learned meanwhile.
        left = np.nan_to_num(values[alike]) - found.centres[-last:, None]
        left = np.clip(left, np.minimum(misses[alike], 0), np.maximum(misses[alike], 0))
        usual = np.sort(left, axis=1)[:, 1]  # As far as two of them went.
        below, above = np.minimum(below, usual), np.maximum(above, usual)
    at, series = np.nonzero(_before(starts, HABIT_SCANS, last) >= HABIT)
    recent = np.maximum(scans[at, None] - np.arange(1, HABIT_SCANS + 1), -1), series[:, None]
    ordered = np.sort(misses[recent] * starts[recent], axis=1)
    below[at, series] = np.minimum(below[at, series], ordered[:, HABIT - 1])
    above[at, series] = np.maximum(above[at, series], ordered[:, -HABIT])
    return below, above


def _before(flags: Flags, scans: int, last: int) -> Values:
    """How many are set in the `scans` before each of the last scans."""
    totals = flags.cumsum(0) - flags
    counts: Values = totals[-last:] - totals[np.maximum(np.arange(len(flags))[-last:] - scans, 0)]
    return counts


def _magnitude(values: Values) -> Values:
    """A power of two near each series' first value that is not 0. Divided by it, no square overflows."""
    first = values[(np.abs(values) > 0).argmax(0), np.arange(values.shape[1])]
    size: Values = np.ldexp(0.5, np.frexp(np.nan_to_num(first))[1])
    return size
