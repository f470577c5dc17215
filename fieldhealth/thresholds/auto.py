"""The learned threshold. docs/auto.md explains the method."""

import numpy as np

from fieldhealth.core.tuning import tuning
from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds.bands import Flags, Values
from fieldhealth.thresholds.ceiling import best_level, headroom
from fieldhealth.thresholds.forecast import centre_before_change, forecast
from fieldhealth.thresholds.history import Bands, History, LearnedThreshold
from fieldhealth.thresholds.kinds import Kind
from fieldhealth.thresholds.peaks import peak_room
from fieldhealth.thresholds.seasons import Seasons
from fieldhealth.thresholds.trailing import LEAST, count_before
from fieldhealth.thresholds.widths import SIDES, widths

RECENT = 30  # A series is learning unless LEAST of this many recent scans have a value.
LARGEST = 1e30  # Values are sorted in single precision, which this leaves room for.


@value_class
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
        step = max(tuning.detector_block_values // scans, 1)
        blocks = (history.part(series=slice(start, start + step)) for start in range(0, count, step))
        return Bands(*map(np.hstack, zip(*(self._bands(block, seasons, last) for block in blocks), strict=True)))

    def _bands(self, history: History, seasons: Seasons, last: int) -> Bands:
        values, kind = history.sound, self.kind
        size = 1 if kind.scale else _magnitude(values)
        with np.errstate(over="ignore"):
            scaled = np.clip(kind.scale(values) if kind.scale else values / size, -LARGEST, LARGEST)
            edges = self._scaled_bands(scaled, np.maximum(history.rows, 1), seasons, last)
            lower, upper, centre = (kind.unscale(edge * size) for edge in edges)
        if kind.whole:
            lower, upper = np.minimum(np.ceil(lower), np.floor(upper)), np.maximum(np.floor(upper), np.ceil(lower))
        measured = count_before(~np.isnan(history.values))
        recent = measured - measured[np.maximum(np.arange(len(values)) - RECENT, 0)]
        learning = ((recent < LEAST) | ~self._has_learned(values, seasons))[-last:]
        lower[learning] = upper[learning] = np.nan
        # Adding 0.0 turns -0.0 into 0.0.
        return Bands(lower + 0.0, upper + 0.0, centre)

    def _scaled_bands(self, values: Values, rows: Values, seasons: Seasons, last: int) -> Bands:
        kind, factor = self.kind, 2 ** (-self.sensitivity / 5)
        expected = forecast(values, rows, seasons, kind)
        width, noise = widths(values, rows, expected, seasons, kind)
        failed = (SIDES * (values - expected.levels) > width).any(0)
        edges = (expected.levels + SIDES * factor * width)[:, -last:]
        lower, upper = edges + peak_room(values, expected.centre, failed & seasons.familiar[:, None], seasons, last)
        centre = (expected.centre + expected.change * (np.abs(expected.change) > noise.min(0)))[-last:]

        # A return to the level from before a lasting change is no change.
        former = (centre_before_change(values, expected.centre, failed, seasons) + SIDES * factor * noise)[:, -last:]
        is_back = (former[0] <= values[-last:]) & (values[-last:] <= former[1])
        lower, upper = np.where(is_back, [np.fmin(lower, former[0]), np.fmax(upper, former[1])], [lower, upper])
        if kind.has_ceiling:
            # The best level stays within the band, and is what an acceptance moves to the new level.
            best = best_level(values, seasons)
            room = headroom(values, rows, best, noise[1])
            best, ceiling = best[-last:], (best + factor * room)[-last:]
            centre = np.where(upper > ceiling, best, centre)
            lower, upper = np.fmin(lower, best - factor * width[0, -last:]), np.fmin(upper, ceiling)
        return Bands(lower, upper, centre)

    def _has_learned(self, values: Values, seasons: Seasons) -> Flags:
        """Whether each scan has LEAST values before it and, where windows are shorter than a day, a whole day."""
        known = ~np.isnan(values)
        hours = seasons.pauses.cumsum()
        has_seen_a_day = hours[:, None] - hours[known.argmax(0)] >= 24
        return np.asarray((count_before(known) >= LEAST) & (has_seen_a_day | (not self.by_hour)))


def _magnitude(values: Values) -> Values:
    """Return a power of two near each series' first value that is not 0. Divided by it, no square overflows."""
    first = values[(np.abs(values) > 0).argmax(0), np.arange(values.shape[1])]
    size: Values = np.ldexp(0.5, np.frexp(np.nan_to_num(first))[1])
    return size
