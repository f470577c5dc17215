"""Turn what was measured into history, and judge it by the bands that the history gives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.core.groups import Groups
from fieldhealth.core.windows import HOURS, point_of
from fieldhealth.engines import Measured
from fieldhealth.metrics import Failing, Rows
from fieldhealth.results.readings import BandHistory, Reading, percent
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.store.history import SAMPLE
from fieldhealth.thresholds import AutoVolume, Band, Bands, Flags, History, LearnedThreshold, Rolling, Values

SERIES_AT_ONCE = 2_000  # The detector takes as long for one series as for dozens, so it gets many at once.
NEAR = 0.15  # A value is like an accepted one within this share of that one's distance from the band's middle.


class Past(NamedTuple):
    """The history by which one measure of one monitor is judged. Its last scan is the one being judged."""

    entries: list[Entry]
    history: History
    accepted: list[tuple[int, float]]

    def edges(self, bands: Bands, monitor: Monitor, measure: Measure) -> tuple[Values, Values]:
        """Widen the bands for the rows of an unusually short or long window, and for values called a false alarm."""
        lower, upper = bands.lower.copy(), bands.upper.copy()
        if measure.metric == Rows() and (usual := HOURS.get(monitor.period or "")):
            spans = [[(entry.point - entry.start) / 3.6e9 / usual] for entry in self.entries[-len(lower) :]]
            lower, upper = np.ceil(lower * np.minimum(spans, 1)), np.floor(upper * np.maximum(spans, 1))
        for at, normal in self.accepted:
            values = self.history.values[-len(lower) :, at]
            with np.errstate(invalid="ignore"):
                near = np.abs(values - normal) <= NEAR * np.abs(normal - (bands.lower + bands.upper)[:, at] / 2)
            near |= values == normal
            lower[near, at] = np.minimum(lower[near, at], np.minimum(values[near], normal))
            upper[near, at] = np.maximum(upper[near, at], np.maximum(values[near], normal))
        return lower, upper

    def without_rows(self) -> Flags:
        """The series that have been empty for the whole history, unless a person has called that normal."""
        empty: Flags = self.history.rows.sum(axis=0) == 0
        empty[[at for at, normal in self.accepted if normal == 0]] = False
        return empty


def samples(history: MetricHistory, measure: Measure, measured: Measured) -> Values:
    """A sample for each value of the metric. For failing rows it holds the percentage, even if the bound is a count."""
    rows, values = measured.values[Rows()], measured.values[measure.metric]
    found, ids = np.empty(len(rows), SAMPLE), np.array(history.groups.ids(measured.groups), int)
    found["group"], found["rows"] = ids[measured.cells[1]] if measured.cells else ids, rows
    found["value"] = percent(values, rows) if isinstance(measure.metric, Failing) else values
    if measure.present:
        found["value"][measured.values[measure.present] == 0] = np.nan
    return found if measured.rows else found[:0]


def blank_entry(monitor: Monitor, slot: Slot, trained: bool) -> Entry:
    start = slot.window.start if slot.window else slot.at
    local = (start if monitor.period else slot.at).replace(tzinfo=None) - datetime(1970, 1, 1)
    return Entry(point_of(slot.at), point_of(start), int(local.total_seconds()), trained, None)


def load_past(
    history: MetricHistory, key: SeriesKey, monitor: Monitor, measure: Measure, groups: Groups, scans: int = 0
) -> Past:
    """By default, load as many scans as the threshold can use."""
    assert isinstance(measure.threshold, LearnedThreshold)
    entries = history.entries(key.series, measure, key.point, (scans or measure.threshold.depth) + 1)
    ids = history.groups.ids(groups)
    grid = history.grid(key.series, measure, entries, ids, monitor.min_rows)
    return Past(entries, grid, history.accepted(key.series, measure, ids))


def apply_learned_bands(readings: Iterable[tuple[MetricHistory, SeriesKey, Reading]]) -> None:
    """Judge readings whose bands are learned. Each history must already hold the scan that is judged."""
    pasts = ((reading, _sufficient_past(history, key, reading)) for history, key, reading in readings)
    for threshold, members in _batches(pasts):
        history = _side_by_side([past.history for _, past in members])
        ends = np.cumsum([len(reading.groups) for reading, _ in members])
        parts = zip(*(np.split(field, ends[:-1], axis=1) for field in threshold.bands(history)), strict=True)
        for (reading, past), bands in zip(members, map(Bands._make, parts), strict=True):
            lower, upper = past.edges(bands, reading.monitor, reading.measure)
            if isinstance(threshold, AutoVolume) and not reading.monitor.allow_empty:
                lower[:, past.without_rows()] = 1
            reading.apply_band(Band(lower[0], upper[0]))
            normal = threshold.normal(past.history, bands) if reading.fails.any() else bands
            points = np.array([*(entry.point for entry in past.entries), -(2**63)])
            reading.band_history = BandHistory(
                Band(normal.lower[0], normal.upper[0]), points[bands.followed[0]], bands.returned[0]
            )


def _sufficient_past(history: MetricHistory, key: SeriesKey, reading: Reading) -> Past:
    """A rolling band needs only the scans of its window, unless those have a gap or this scan fails."""
    threshold = reading.measure.threshold
    if isinstance(threshold, Rolling):
        past = load_past(history, key, reading.monitor, reading.measure, reading.groups, scans=threshold.least)
        bands, values = threshold.bands(past.history), past.history.values[-1]
        if ((bands.lower <= values) & (values <= bands.upper)).all():
            return past
    return load_past(history, key, reading.monitor, reading.measure, reading.groups)


def _batches(pasts: Iterable[tuple[Reading, Past]]) -> Iterator[tuple[LearnedThreshold, list[tuple[Reading, Past]]]]:
    waiting: dict[tuple[LearnedThreshold, bytes], list[tuple[Reading, Past]]] = {}
    sizes: dict[tuple[LearnedThreshold, bytes], int] = {}
    for reading, past in pasts:
        assert isinstance(reading.measure.threshold, LearnedThreshold)
        key = (reading.measure.threshold, past.history.times.tobytes())
        waiting.setdefault(key, []).append((reading, past))
        sizes[key] = sizes.get(key, 0) + len(reading.groups)
        if sizes[key] >= SERIES_AT_ONCE:
            del sizes[key]
            yield key[0], waiting.pop(key)
    yield from ((key[0], members) for key, members in waiting.items())


def _side_by_side(histories: Sequence[History]) -> History:
    grids = {name: np.hstack([getattr(each, name) for each in histories]) for name in ("values", "rows", "faults")}
    return replace(histories[0], **grids)
