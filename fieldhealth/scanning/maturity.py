"""Find the series that change as their windows age, and pick the measurements that such a series is judged by.

A series is `suspected` when its trained windows look as if it matures. Its young windows are then measured again, and
it is `confirmed` or `cleared`. Any series is also confirmed if its windows keep changing after their first scan.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Measure, Monitor
from fieldhealth.core.windows import point_of
from fieldhealth.metrics import Failing, IsNull, Profiled
from fieldhealth.results.readings import Reading
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.store.ages import Maturity
from fieldhealth.store.history import EntrySummary, mean_of_groups
from fieldhealth.thresholds import LearnedThreshold, Values
from fieldhealth.thresholds.maturity import Hint, changes_with_age, find_maturing, has_matured, hint_for, same_ages

HOUR = 3_600_000_000  # In microseconds, as points and ages are.
TIME_TO_MATURE = 20 * HOUR  # A suspected series is cleared if it has not changed in this time.
SECOND_CHANCE = 5 * 24 * HOUR  # It may have been a long weekend, so a cleared series can be confirmed for this long.


class SameAge(NamedTuple):
    """A scan, after what each earlier window held at its age."""

    entries: list[Entry]
    first_baseline: int  # So many entries are no faults, since they could only have failed against older windows.
    is_changing: bool  # The last window is past its first scan, but has not settled.


def if_maturing(history: MetricHistory, series: str, measure: Measure) -> Maturity | None:
    known = history.ages.maturity(series, measure.noun)
    return known if known and known.state != "cleared" else None


def add_scan(history: MetricHistory, key: SeriesKey, reading: Reading, entry: Entry) -> None:
    """Add a scan to the history, and see what it shows about how the series ages."""
    measure = reading.measure
    if not (_may_mature(key, measure) and entry.age is not None):
        history.add(key.series, measure, entry)
        return
    # A backfill sees the rows as they are today, whatever time it is given.
    newest = history.newest_point(key.series, point_of(datetime.now(UTC))) or key.point
    entry = entry._replace(age=max(entry.age, newest - key.point))
    before = history.entries(key.series, measure, key.point, 2)
    replaced = before.pop() if before and before[-1].point == key.point else None
    has_changed = bool(replaced and replaced.samples != entry.samples)
    if replaced and replaced.age != entry.age and (has_changed or if_maturing(history, key.series, measure)):
        keep(history, key, measure, replaced)
    history.add(key.series, measure, entry)
    if entry.samples:
        _review(history, key, reading, follows_training=bool(before and before[-1].trained), has_changed=has_changed)
    if (known := if_maturing(history, key.series, measure)) and known.state == "suspected":
        # If this was a fault after all, it is found like any other that began in trained windows.
        history.add(key.series, measure, entry._replace(trained=True))


def keep(history: MetricHistory, key: SeriesKey, measure: Measure, entry: Entry) -> None:
    """Keep a measurement beside the one that the history has of its window."""
    if entry.samples and entry.age is not None:
        history.ages.add(key.series, measure.noun, entry, _threshold(measure).depth)


def windows_to_measure_again(
    history: MetricHistory, key: SeriesKey, measure: Measure, stored: Sequence[EntrySummary]
) -> set[int]:
    """The young windows of a suspected series, or the window of a confirmed one that has just settled."""
    known = if_maturing(history, key.series, measure)
    if not (known and known.settled):
        return set()
    if known.state == "suspected":
        return {it.point for it in stored if 0 <= known.point - it.point < known.settled}
    return {it.point for it in stored if 0 <= key.point - it.point - known.settled < it.point - it.start}


def same_age(
    history: MetricHistory, key: SeriesKey, monitor: Monitor, measure: Measure, entries: Sequence[Entry]
) -> SameAge | None:
    """Return what the last of these entries is judged by, or None if the series does not mature."""
    if not (known := if_maturing(history, key.series, measure)) or (age := entries[-1].age) is None:
        return None
    judged, least = entries[-1], _threshold(measure).least
    length = judged.point - judged.start
    settled = (known.settled or np.inf) / HOUR
    youngest, oldest = (float(edge) * HOUR for edge in same_ages(age / HOUR, length / HOUR, settled))
    others = map(Entry._make, history.ages.measurements(key.series, measure.noun, youngest, oldest))
    measured = sorted((it for it in (*others, *entries) if it.age is not None), key=_point_and_age)
    alike = {it.point: it for it in measured if youngest <= (it.age or 0) <= oldest and it.point < judged.point}
    chosen = [it._replace(trained=False) for it in (*alike.values(), judged)]
    first_baseline = sum(it.point <= known.point + least * length for it in chosen[:-1][:least])
    return SameAge(
        chosen,
        first_baseline,
        is_changing=oldest < np.inf
        and history.ages.was_measured_before(key.series, measure.noun, judged.point, youngest),
    )


def for_replay(
    history: MetricHistory, key: SeriesKey, monitor: Monitor, measure: Measure, entries: Sequence[Entry]
) -> SameAge | None:
    """Of a series that seems to mature, replay the settled windows, or those of the last one's age if they are more."""
    known = if_maturing(history, key.series, measure)
    settled = known.settled if known else _may_mature(key, measure) and _settled_age(entries, _hint(monitor, measure))
    alike = same_age(history, key, monitor, measure, entries)
    older = [it for it in entries if settled and (it.age or 0) >= settled]
    return SameAge(older, 0, False) if len(older) > (len(alike.entries) if alike else 0) else alike


def _review(
    history: MetricHistory, key: SeriesKey, reading: Reading, follows_training: bool, has_changed: bool
) -> None:
    measure, hint = reading.measure, _hint(reading.monitor, reading.measure)
    known = history.ages.maturity(key.series, measure.noun)
    if known and known.state == "confirmed":
        return
    may_suspect = not known and hint and follows_training
    on_trial = known and is_on_trial(known, key.point)
    if not (may_suspect or on_trial or has_changed):
        return
    entries = history.entries(key.series, measure, key.point, _threshold(measure).depth + 1)
    windows = _by_window(history, key, measure, entries)
    first, found = [window[0] for window in windows], None
    if may_suspect and (settled := _settled_age(entries, hint)):
        found = Maturity("suspected", key.point, settled)
    elif known and on_trial:
        found = after_trial(known, entries[-1], has_matured(_column(first), _column([it[-1] for it in windows]))[0])
    if not found and has_changed and _keeps_changing(windows):
        found = Maturity("confirmed", key.point, _settled_age(first, "known"))
    if found:
        history.ages.set_maturity(key.series, measure.noun, found)


def is_on_trial(known: Maturity, point: int) -> bool:
    """Whether the scan at this point can still confirm a suspicion."""
    has_second_chance = known.state == "cleared" and point - known.point <= SECOND_CHANCE
    return point > known.point and (known.state == "suspected" or has_second_chance)


def after_trial(known: Maturity, newest: Entry, matured: bool) -> Maturity | None:
    """The new state once the young windows have been measured again, or None if it stays."""
    if matured:
        return Maturity("confirmed", newest.point, known.settled)
    is_cleared = known.state == "suspected" and _has_had_time(newest, since=known.point)
    return Maturity("cleared", newest.point, known.settled) if is_cleared else None


def _has_had_time(newest: Entry, since: int) -> bool:
    """Lookbacks may overlap, so most of a window must have passed too."""
    return newest.point - since >= max(TIME_TO_MATURE, 0.8 * (newest.point - newest.start))


def _by_window(history: MetricHistory, key: SeriesKey, measure: Measure, entries: Sequence[Entry]) -> list[list[Entry]]:
    """All measurements of each of these windows, the youngest first."""
    others = map(Entry._make, history.ages.measurements(key.series, measure.noun))
    measured = [it for it in (*others, *entries) if entries[0].point <= it.point <= key.point and it.age is not None]
    return [list(window) for _, window in groupby(sorted(measured, key=_point_and_age), lambda it: it.point)]


def _keeps_changing(windows: Sequence[Sequence[Entry]]) -> bool:
    """Windows that were scanned only once count as unchanged, so that a few repairs do not make a habit."""
    rows = []
    for window in windows:
        if not window[0].trained:
            values = mean_of_groups(window)
            change = np.nan_to_num(np.abs(values - values[0]))
            halfway = window[int((change >= change.max() / 2).argmax())]
            rows.append((values[0], values[change.argmax()], (halfway.point + (halfway.age or 0)) // HOUR))
    return bool(rows) and bool(changes_with_age(*np.array(rows).T[:, :, None])[0])


def _settled_age(entries: Sequence[Entry], hint: Hint) -> int | None:
    ages = np.array([entry.age for entry in entries], float) / HOUR
    length = (entries[-1].point - entries[-1].start) / HOUR
    return round(find_maturing(_column(entries), ages, length, [hint]).settled[0] * HOUR) or None


def _may_mature(key: SeriesKey, measure: Measure) -> bool:
    """Only a column's statistic in a window has an age. A profile's stored numbers may have any."""
    is_of_column = measure.needs_rows and not isinstance(measure.metric, Profiled)
    return bool(key.windowed and key.window and is_of_column and isinstance(measure.threshold, LearnedThreshold))


def _hint(monitor: Monitor, measure: Measure) -> Hint:
    counts_nulls = isinstance(measure.metric, Failing) and isinstance(measure.metric.rule, IsNull)
    return hint_for(monitor.subject or "", counts_nulls)


def _threshold(measure: Measure) -> LearnedThreshold:
    assert isinstance(measure.threshold, LearnedThreshold)
    return measure.threshold


def _column(entries: Sequence[Entry]) -> Values:
    return mean_of_groups(entries)[:, None]


def _point_and_age(entry: Entry) -> tuple[int, int]:
    return entry.point, entry.age or 0
