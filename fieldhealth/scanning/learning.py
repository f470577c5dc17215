"""Add what was measured to the history, and hold it to the bands that the history gives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.engines import Measured
from fieldhealth.groups import Groups
from fieldhealth.metrics import Failing, Rows
from fieldhealth.results import Course, Reading, percent
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import Entry, Filing, Memory
from fieldhealth.store.memory import SAMPLE
from fieldhealth.thresholds import AutoVolume, Band, Bands, Flags, History, Moving, Rolling, Values
from fieldhealth.windows import HOURS, point_of

TOGETHER = 2_000  # The detector takes as long for one series as for dozens, so it gets up to so many at once.
NEAR = 0.15  # A value is like an accepted one within this share of that one's distance from the band's middle.


class Past(NamedTuple):
    """What one measure of one monitor is judged by. The last scan is the one at hand."""

    entries: list[Entry]
    history: History
    accepted: list[tuple[int, float]]

    def edges(self, bands: Bands, monitor: Monitor, measure: Measure) -> tuple[Values, Values]:
        """Stretched for rows in a window of odd length, and for a value like one that a person has called normal."""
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


def samples(memory: Memory, measure: Measure, measured: Measured) -> Values:
    """One for each value of the metric. Of failing rows it is the percentage, whatever the bound is on."""
    rows, values = measured.values[Rows()], measured.values[measure.metric]
    found, ids = np.empty(len(rows), SAMPLE), np.array(memory.ledger.group_ids(measured.groups), int)
    found["group"], found["rows"] = ids[measured.cells[1]] if measured.cells else ids, rows
    found["value"] = percent(values, rows) if isinstance(measure.metric, Failing) else values
    if measure.present:
        found["value"][measured.values[measure.present] == 0] = np.nan
    return found if measured.rows else found[:0]


def entry(monitor: Monitor, slot: Slot, trained: bool) -> Entry:
    """With no samples yet."""
    start = slot.window.start if slot.window else slot.at
    local = (start if monitor.period else slot.at).replace(tzinfo=None) - datetime(1970, 1, 1)
    return Entry(point_of(slot.at), point_of(start), int(local.total_seconds()), trained, None)


def recall(memory: Memory, filing: Filing, monitor: Monitor, measure: Measure, groups: Groups, scans: int = 0) -> Past:
    """By default, as many scans as the threshold can use."""
    assert isinstance(measure.threshold, Moving)
    entries = memory.entries(filing.series, measure, filing.point, (scans or measure.threshold.depth) + 1)
    ids = memory.ledger.group_ids(groups)
    history = memory.history(filing.series, measure, entries, ids, monitor.min_rows)
    return Past(entries, history, memory.accepted(filing.series, measure, ids))


def hold(memory: Memory, filed: Iterable[tuple[Filing, Reading]]) -> None:
    """Judge readings whose bands move."""
    for threshold, members in _batches((reading, _enough(memory, filing, reading)) for filing, reading in filed):
        history = _side_by_side([past.history for _, past in members])
        ends = np.cumsum([len(reading.groups) for reading, _ in members])
        parts = zip(*(np.split(field, ends[:-1], axis=1) for field in threshold.bands(history)), strict=True)
        for (reading, past), bands in zip(members, map(Bands._make, parts), strict=True):
            lower, upper = past.edges(bands, reading.monitor, reading.measure)
            if isinstance(threshold, AutoVolume) and not reading.monitor.allow_empty:
                lower[:, past.without_rows()] = 1
            reading.hold(Band(lower[0], upper[0]))
            normal = threshold.normal(past.history, bands) if reading.fails.any() else bands
            points = np.array([*(entry.point for entry in past.entries), -(2**63)])
            reading.course = Course(
                Band(normal.lower[0], normal.upper[0]), points[bands.followed[0]], bands.returned[0]
            )


def _enough(memory: Memory, filing: Filing, reading: Reading) -> Past:
    """A rolling band needs only its window, unless that has a gap or the scan fails."""
    about, threshold = (memory, filing, reading.monitor, reading.measure, reading.groups), reading.measure.threshold
    if isinstance(threshold, Rolling):
        past = recall(*about, scans=threshold.least)
        lower, upper, *_ = threshold.bands(past.history)
        if ((lower <= past.history.values[-1]) & (past.history.values[-1] <= upper)).all():
            return past
    return recall(*about)


def _batches(pasts: Iterable[tuple[Reading, Past]]) -> Iterator[tuple[Moving, list[tuple[Reading, Past]]]]:
    waiting: dict[tuple[Moving, bytes], list[tuple[Reading, Past]]] = {}
    sizes: dict[tuple[Moving, bytes], int] = {}
    for reading, past in pasts:
        assert isinstance(reading.measure.threshold, Moving)
        key = (reading.measure.threshold, past.history.times.tobytes())
        waiting.setdefault(key, []).append((reading, past))
        sizes[key] = sizes.get(key, 0) + len(reading.groups)
        if sizes[key] >= TOGETHER:
            del sizes[key]
            yield key[0], waiting.pop(key)
    yield from ((key[0], members) for key, members in waiting.items())


def _side_by_side(histories: Sequence[History]) -> History:
    grids = {name: np.hstack([getattr(each, name) for each in histories]) for name in ("values", "rows", "faults")}
    return replace(histories[0], **grids)
