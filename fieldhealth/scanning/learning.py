"""Turn what was measured into history, and judge it by the bands that the history gives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import starmap, takewhile
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.core.groups import Groups
from fieldhealth.core.windows import HOURS, point_of
from fieldhealth.engines import Measured
from fieldhealth.incidents.lifecycle import REPAIR_SPAN
from fieldhealth.metrics import Age, Failing, Rows
from fieldhealth.results.readings import FaultHistory, Reading, percent
from fieldhealth.scanning import maturity
from fieldhealth.scanning.feedback import by_position, with_feedback
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.store.history import SAMPLE
from fieldhealth.thresholds import AutoVolume, Band, Bands, Flags, History, LearnedThreshold, Rolling, Values
from fieldhealth.thresholds.holidays import HolidayCalendar, WithHolidays
from fieldhealth.thresholds.normal import last_run, unreported_faults, with_hysteresis

SERIES_AT_ONCE = 2_000  # The detector takes as long for one series as for dozens, so it gets many at once.
NEAR = 0.15  # A value is like an accepted one within this share of that one's distance from the band's middle.


class Past(NamedTuple):
    """The history by which one measure of one monitor is judged. Its last scan is the one being judged."""

    entries: list[Entry]
    history: History
    accepted: list[tuple[int, float, int | None]]  # A group's position, a normal value, and the point it is for.
    threshold: LearnedThreshold  # The measure's own, or one that allows for the monitor's holidays.
    by_age: maturity.SameAge | None  # For a series that matures, whose entries are all of one age.

    def edges(self, bands: Bands, monitor: Monitor, measure: Measure) -> tuple[Values, Values]:
        """Widen the bands for the rows of an unusually short or long window, and for values called a false alarm."""
        lower, upper = bands.lower.copy(), bands.upper.copy()
        if measure.metric == Rows() and (usual := HOURS.get(monitor.period or "")):
            spans = [[(entry.point - entry.start) / 3.6e9 / usual] for entry in self.entries[-len(lower) :]]
            lower, upper = np.ceil(lower * np.minimum(spans, 1)), np.floor(upper * np.maximum(spans, 1))
        if self.by_age and self.by_age.is_changing and isinstance(measure.threshold, Rolling):
            # A status may just have gained or lost its last few rows. A window that has failed gets no such room.
            room = ~self.history.faults[-len(lower) :]
            lower, upper = np.minimum(lower, bands.centre - room), np.maximum(upper, bands.centre + room)
        for at, normal, point in self.accepted:
            values = self.history.values[-len(lower) :, at]
            with np.errstate(invalid="ignore"):
                near = np.abs(values - normal) <= NEAR * np.abs(normal - (bands.lower + bands.upper)[:, at] / 2)
            near |= values == normal
            if point is not None:
                near &= [entry.point == point for entry in self.entries[-len(lower) :]]
            lower[near, at] = np.minimum(lower[near, at], np.minimum(values[near], normal))
            upper[near, at] = np.maximum(upper[near, at], np.maximum(values[near], normal))
        return lower, upper

    def without_rows(self) -> Flags:
        """The series that have been empty for the whole history, unless a person has called that normal."""
        empty: Flags = self.history.rows.sum(axis=0) == 0
        empty[[at for at, normal, _ in self.accepted if normal == 0]] = False
        return empty


class _Pending(NamedTuple):
    """A reading that waits for its band."""

    history: MetricHistory
    key: SeriesKey
    reading: Reading
    past: Past
    is_short: bool = False  # It has only the scans of a rolling band's window.


def samples(history: MetricHistory, measure: Measure, measured: Measured) -> Values:
    """A sample for each value of the metric. For failing rows it holds the percentage, even if the bound is a count."""
    rows, values = measured.values[Rows()], measured.values[measure.metric]
    found, ids = np.empty(len(rows), SAMPLE), np.array(history.groups.ids(measured.groups), int)
    found["group"], found["rows"] = ids[measured.cells[1]] if measured.cells else ids, rows
    found["value"] = percent(values, rows) if isinstance(measure.metric, Failing) else values
    if measure.present:
        found["value"][measured.values[measure.present] == 0] = np.nan
    return found if measured.rows else found[:0]


def blank_entry(monitor: Monitor, slot: Slot, trained: bool, now: int | None = None) -> Entry:
    """`now` is the point as at which the slot was measured."""
    start = slot.window.start if slot.window else slot.at
    local = (start if monitor.period else slot.at).replace(tzinfo=None) - datetime(1970, 1, 1)
    point = point_of(slot.at)
    return Entry(
        point, point_of(start), int(local.total_seconds()), trained, None, None if now is None else now - point
    )


def load_past(
    history: MetricHistory,
    key: SeriesKey,
    monitor: Monitor,
    measure: Measure,
    groups: Groups,
    scans: int = 0,
    replay: bool = False,
) -> Past:
    """By default, load as many scans as the threshold can use. A past to `replay` may end before the newest scan."""
    assert isinstance(measure.threshold, LearnedThreshold)
    entries = history.entries(key.series, measure, key.point, (scans or measure.threshold.depth) + 1)
    by_age = (maturity.for_replay if replay else maturity.same_age)(history, key, monitor, measure, entries)
    entries = by_age.entries if by_age else entries
    ids = history.groups.ids(groups)
    grid = history.grid(measure, entries, ids, monitor.min_rows)
    grid = with_feedback(grid, history.feedback, key.series, measure, [entry.point for entry in entries], ids)
    if by_age:
        grid.faults[: by_age.first_baseline] = False
    accepted = by_position(history.feedback.accepted_values(key.series, measure.name), ids)
    return Past(entries, grid, accepted, with_holidays(measure, monitor, key.windowed), by_age)


def with_holidays(measure: Measure, monitor: Monitor, windowed: bool) -> LearnedThreshold:
    """A holiday does not show in a statistic of all records, except in their age."""
    assert isinstance(measure.threshold, LearnedThreshold)
    calendar = holiday_calendar(monitor) if windowed or isinstance(measure.metric, Age) else None
    return WithHolidays(measure.threshold, calendar) if calendar else measure.threshold


def holiday_calendar(monitor: Monitor) -> HolidayCalendar | None:
    """A window of more than a day is never taken for a holiday."""
    if not monitor.holidays or (monitor.hours or 0) > 24:
        return None
    length = int((monitor.hours or 0) * 3_600)
    if monitor.period:  # An entry's time is the start of its window, and otherwise the end.
        return HolidayCalendar(monitor.holidays, 0, length - 1)
    return HolidayCalendar(monitor.holidays, -length, -1) if length else HolidayCalendar(monitor.holidays)


def is_closed_for_holiday(history: MetricHistory, key: SeriesKey, reading: Reading) -> bool:
    """Whether an empty window is a holiday, and an earlier holiday was empty at this time of day too."""
    monitor, calendar = reading.monitor, holiday_calendar(reading.monitor)
    if not (calendar and key.windowed):
        return False
    entries = history.entries(key.series, reading.measure, key.point - 1, monitor.depth)
    entries.append(blank_entry(monitor, Slot(key.at, key.window), trained=False))
    times = np.array([entry.local for entry in entries], "datetime64[s]")
    return calendar.may_be_empty(times, np.array([not entry.samples for entry in entries]))


def apply_learned_bands(readings: Iterable[tuple[MetricHistory, SeriesKey, Reading]]) -> None:
    """Judge readings whose bands are learned. Each history must already hold the scan that is judged."""
    unsure = []
    for member, history, bands in _with_bands(starmap(_with_least_past, readings)):
        values = history.values[-1]
        if member.is_short and not ((bands.lower <= values) & (values <= bands.upper)).all():
            unsure.append(member)
        else:
            _judge(member, history, bands)
    for judged in _with_bands(_with_whole_past(it.history, it.key, it.reading) for it in unsure):
        _judge(*judged)


def _with_bands(pending: Iterable[_Pending]) -> Iterator[tuple[_Pending, History, Bands]]:
    for threshold, members in _batches(pending):
        entries = members[0].past.entries
        history, bands = _bands(threshold, _side_by_side([member.past.history for member in members]), entries)
        start = 0
        for member in members:
            own = slice(start, start := start + len(member.reading.groups))
            yield member, history.part(series=own), Bands(*(field[:, own] for field in bands))


def _bands(threshold: LearnedThreshold, history: History, entries: Sequence[Entry]) -> tuple[History, Bands]:
    """Return the history with the faults that were found in trained windows, and the newest band."""
    trained = list(takewhile(lambda entry: entry.trained, reversed(entries[:-1]))) if not entries[-1].trained else []
    # A change that is older than this is taken as accepted.
    recent = max(sum(entries[-1].point - it.point < REPAIR_SPAN for it in trained), min(len(trained), threshold.least))
    bands = threshold.bands(history, min(max(recent, 2) + 1, len(entries)))
    if recent:
        if recent < len(trained) and bands.fail(history.values[-len(bands.lower) :])[0].any():
            faults = _unreported_since_earlier(threshold, history, bands, len(trained))
        else:
            faults = unreported_faults(threshold, history, bands)
        if faults.any():
            history = replace(history, faults=history.faults | faults)
            bands = threshold.bands(history, min(3, len(entries)))
    return history, with_hysteresis(bands, history)


def _unreported_since_earlier(threshold: LearnedThreshold, history: History, bands: Bands, trained: int) -> Flags:
    """A fault that fills all the recent scans, such as a long silence, may have begun before them."""
    faults = unreported_faults(threshold, history, bands)
    if len(series := faults[-len(bands.lower)].nonzero()[0]):
        part = history.part(series=series)
        faults[:, series] |= unreported_faults(threshold, part, threshold.bands(part, trained + 1))
    return faults


def _judge(member: _Pending, history: History, bands: Bands) -> None:
    reading, past = member.reading, member.past
    [lower], [upper] = past.edges(bands, reading.monitor, reading.measure)
    if isinstance(reading.measure.threshold, AutoVolume) and not reading.monitor.allow_empty:
        lower[past.without_rows()] = 1
    reading.matures = past.by_age is not None
    lacks_same_age = reading.matures and len(past.entries) <= past.threshold.least
    # A fault may have lasted so long that no normal value is left in the history.
    if np.isnan(lower).any() and not lacks_same_age:
        stored = member.history.feedback.bands_before_faults(member.key.series, reading.measure.name)
        for at, low, high in by_position(stored, member.history.groups.ids(reading.groups)):
            if np.isnan(lower[at]):
                lower[at], upper[at] = low, np.inf if high is None else high
    reading.apply_band(Band(lower, upper))
    failed = last_run(history.faults, history.values)
    scans = np.flatnonzero(failed.any(1))
    spans = np.array([(past.entries[at].start, past.entries[at].point) for at in scans])
    reading.fault_history = FaultHistory(bands.centre[0], spans, failed[scans], history.rows[scans])


def _with_least_past(history: MetricHistory, key: SeriesKey, reading: Reading) -> _Pending:
    """A rolling band needs only the scans of its window, unless those have a gap or were trained, or this one fails."""
    threshold = reading.measure.threshold
    if isinstance(threshold, Rolling) and not maturity.if_maturing(history, key.series, reading.measure):
        past = load_past(history, key, reading.monitor, reading.measure, reading.groups, scans=threshold.least)
        if len(past.entries) > 1 and not past.entries[-2].trained:
            return _Pending(history, key, reading, past, is_short=True)
    return _with_whole_past(history, key, reading)


def _with_whole_past(history: MetricHistory, key: SeriesKey, reading: Reading) -> _Pending:
    return _Pending(history, key, reading, load_past(history, key, reading.monitor, reading.measure, reading.groups))


def _batches(pending: Iterable[_Pending]) -> Iterator[tuple[LearnedThreshold, list[_Pending]]]:
    waiting: dict[tuple[LearnedThreshold, bytes, bytes], list[_Pending]] = {}
    sizes: dict[object, int] = {}
    for member in pending:
        threshold, past = member.past.threshold, member.past
        key = threshold, past.history.times.tobytes(), bytes(entry.trained for entry in past.entries)
        waiting.setdefault(key, []).append(member)
        sizes[key] = sizes.get(key, 0) + len(member.reading.groups)
        if sizes[key] >= SERIES_AT_ONCE:
            del sizes[key]
            yield threshold, waiting.pop(key)
    yield from ((key[0], members) for key, members in waiting.items())


def _side_by_side(histories: Sequence[History]) -> History:
    grids = {name: np.hstack([getattr(each, name) for each in histories]) for name in ("values", "rows", "faults")}
    return replace(histories[0], **grids)
