"""The stored summaries of a watched table: which of them judge a window, and how each is kept."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import takewhile

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.checks.watch import CONTENTS, MEASURED_AGAIN, WHEN_SUSPECTED, Watch
from fieldhealth.core.groups import WHOLE, Groups
from fieldhealth.core.windows import point_of
from fieldhealth.incidents.lifecycle import REPAIR_SPAN
from fieldhealth.scanning.learning import holiday_calendar
from fieldhealth.scanning.maturity import HOUR
from fieldhealth.scanning.watch_maturity import maturing_columns, review
from fieldhealth.store import Entry, MetricHistory, SeriesKey
from fieldhealth.thresholds import Flags
from fieldhealth.thresholds.maturity import same_ages
from fieldhealth.watch.calendar import Calendar
from fieldhealth.watch.judging import Past
from fieldhealth.watch.scores import NOISE_WINDOWS
from fieldhealth.watch.summaries import Grid, Summary
from fieldhealth.watch.verdicts import Failure, Feedback, WindowVerdict, feedback_by_subject

LAST_POINT = 2**62
MOST_REPLAYED = 72  # Trained windows that are searched for the start of a fault.
AGES_KEPT = 8  # A window is kept at each age up to so many of its lengths, if a column changes with age.


def incident_groups(incident_key: str) -> Groups:
    """An incident belongs to a group. That of a finding has no label, and that of the row count is the table."""
    if not incident_key:
        return WHOLE
    groups = Groups(("\0finding",), [(incident_key,)])
    groups.json = [None]
    return groups


class WatchHistory:
    """One window with rows, after the earlier ones that had rows."""

    def __init__(self, history: MetricHistory, key: SeriesKey, watch: Watch, entry: Entry) -> None:
        self._history, self._key, self._watch = history, key, watch
        if not watch.samples and any(map(_has_values, history.entries(key.series, CONTENTS, LAST_POINT, 1))):
            self._forget_values()
        stored = history.entries(key.series, CONTENTS, key.point, watch.depth + 1)
        self._first_scan = stored.pop() if stored and stored[-1].point == key.point else None
        # A backfill sees the rows as they are today, whatever time it is given.
        newest = history.newest_point(key.series, point_of(datetime.now(UTC))) or key.point
        self.is_backfill = newest > key.point
        entry = entry._replace(age=max(entry.age or 0, newest - key.point))
        self._recent_from = stored[0].point if stored else key.point
        before_fault = self._before_long_fault(stored)
        self._kept = [it.point for it in before_fault]
        self.entries = [*before_fault, *stored, entry]
        self._length = max(entry.point - entry.start, 1)
        self.earlier_verdict = stored_verdict(self._first_scan) if self._first_scan else WindowVerdict()
        columns = Summary.unpack(entry.samples or b"").description["types"]
        self._store = self._measure_for_age(bool(maturing_columns(history, key.series, columns)))
        if self._store != CONTENTS:
            alike = {it.point: it for it in history.entries(key.series, self._store, key.point - 1, watch.depth)}
            self.entries = [alike.get(it.point, it) for it in self.entries]
        self._summaries = [Summary.unpack(it.samples or b"") for it in self.entries]
        self.verdicts = [WindowVerdict.from_list(summary.verdict) for summary in self._summaries]
        self.grid = Grid(self._summaries)
        self._ages = np.array([it.age or 0 for it in self.entries]) / HOUR
        is_new = key.windowed and key.window and not self.is_backfill and self._store == CONTENTS
        # A column that only seemed to mature has been at fault since the window at this position.
        self.cleared = review(history, key, self.entries, self.grid) if is_new else {}
        self._settled = maturing_columns(history, key.series, columns)
        self._excused = self._excused_keys()

    def past(self) -> Past:
        entries, watch, windowed = self.entries, self._watch, self._key.windowed
        times = np.array([entry.local for entry in entries], "datetime64[s]")
        holidays = holiday_calendar(watch) if windowed else None
        is_holiday = holidays.flags(times) if holidays else np.zeros(len(times), bool)
        calendar = Calendar(times, watch.hours if watch.period and windowed else None, is_holiday)
        comparable = {name: self._of_same_age(settled) for name, settled in self._settled.items()}
        trained = list(takewhile(lambda entry: entry.trained, reversed(entries[:-1])))[:MOST_REPLAYED]
        unjudged = sum(self._key.point - entry.point < REPAIR_SPAN for entry in trained)
        accepted = np.array([entry.trained for entry in entries]) & (
            np.arange(len(entries)) < len(entries) - 1 - unjudged
        )
        feedback = feedback_by_subject(self.verdicts, self._excused, self.grid.rows > 0)
        for name, start in self.cleared.items():
            faults = np.arange(len(entries)) >= start
            feedback[name] = Feedback(faults, np.zeros_like(faults))
        return Past(self.grid, calendar, feedback, comparable, unjudged, accepted)

    def failing_before(self) -> list[Failure]:
        """What failed when this window was last scanned, and then what failed in the window before."""
        before = self.verdicts[-2].failures if len(self.verdicts) > 1 else []
        return [*self.earlier_verdict.failures, *(it for it in before if it.incident_key not in self._excused[-2])]

    def is_accepted(self, subject: str, point: int) -> bool:
        """Whether a person has called this subject's failure at a point normal. What is forgotten stays accepted."""
        verdicts = [*self.verdicts[:-1], self.earlier_verdict]
        for entry, verdict, excused in zip(self.entries, verdicts, self._excused, strict=True):
            if entry.point == point:
                return any(it.subject == subject and it.incident_key in excused for it in verdict.failures)
        return point < self.entries[0].point

    def save(self, failures: Sequence[Failure], starts: Sequence[int]) -> None:
        """`starts` has the position of the window in which each failure began, which may have been a trained one."""
        series, last = self._key.series, len(self.entries) - 1
        for at in range(min(starts, default=last), last):
            found = [it for it, start in zip(failures, starts, strict=True) if start <= at]
            verdict = self.verdicts[at]
            found += [it for it in verdict.failures if it.subject not in {new.subject for new in found}]
            self._add(CONTENTS, self.entries[at], self._summaries[at], verdict._replace(failures=found))
        began = None
        if failures:
            began = (self.verdicts[-2].fault_began if last else None) or self.entries[min(starts)].point
        verdict, entry = WindowVerdict(failures, began), self.entries[-1]
        if self._store != CONTENTS and self._first_scan:
            self._add(self._store, entry, self._summaries[-1], verdict)
            # The first summary stays as it was measured, so what has been repaired since must not be learned from it.
            failing = {it.subject for it in failures}
            repaired = [it._replace(message="") for it in self.earlier_verdict.failures if it.subject not in failing]
            verdict = verdict._replace(failures=[*failures, *repaired])
            self._add(CONTENTS, self._first_scan, Summary.unpack(self._first_scan.samples or b""), verdict)
        else:  # No column changes with age, so the window still counts as measured at its first age.
            age = self._first_scan.age if self._first_scan else entry.age
            self._add(CONTENTS, entry._replace(age=age), self._summaries[-1], verdict)
        if not self.is_backfill:
            self._history.forget(series, CONTENTS, self._recent_from, self._kept)

    def _add(self, measure: Measure, entry: Entry, summary: Summary, verdict: WindowVerdict) -> None:
        packed = replace(summary, verdict=list(verdict)).pack()
        self._history.add(self._key.series, measure, entry._replace(samples=packed))

    def _before_long_fault(self, stored: Sequence[Entry]) -> list[Entry]:
        """A fault may last longer than the history reaches, so the windows before it are kept."""
        began = stored_verdict(stored[-1]).fault_began if stored else None
        if began is None or len(stored) < self._watch.depth or sum(it.point < began for it in stored) >= NOISE_WINDOWS:
            return []
        older = self._history.entries(self._key.series, CONTENTS, began - 1, NOISE_WINDOWS)
        return [it for it in older if it.point < stored[0].point]

    def _measure_for_age(self, has_maturing_columns: bool) -> Measure:
        """A later scan of a window is kept apart from the first, if its columns change with age."""
        if not (has_maturing_columns and self._first_scan):
            return CONTENTS
        age, first_age = (min((it.age or 0) // self._length, AGES_KEPT) for it in (self.entries[-1], self._first_scan))
        return CONTENTS if age == first_age else _at_age(age)

    def _forget_values(self) -> None:
        """`samples` has been set to 0 since the last scan."""
        for measure in (CONTENTS, WHEN_SUSPECTED, MEASURED_AGAIN, *map(_at_age, range(AGES_KEPT + 1))):
            for entry in self._history.entries(self._key.series, measure, LAST_POINT, LAST_POINT):
                summary = Summary.unpack(entry.samples or b"")
                self._add(measure, entry, summary.without_values(), WindowVerdict.from_list(summary.verdict))

    def _of_same_age(self, settled: float) -> Flags:
        youngest, oldest = same_ages(self._ages[-1], self._length / HOUR, settled)
        return np.asarray((youngest <= self._ages) & (self._ages <= oldest))

    def _excused_keys(self) -> list[set[str]]:
        verdicts = [*self.verdicts[:-1], self.earlier_verdict]
        spans = self._history.feedback.excused_spans(self._key.series, self.entries[0].point)
        keys = {it.incident_key for verdict in verdicts for it in verdict.failures} if spans else set()
        by_id = {self._history.groups.ids(incident_groups(key))[0]: key for key in keys}
        return [
            {by_id[id] for id, first, last in spans if id in by_id and first <= entry.point <= last}
            for entry in self.entries
        ]


def _at_age(age: int) -> Measure:
    return replace(CONTENTS, name=f"{CONTENTS.name} at age {age}")


def _has_values(entry: Entry) -> bool:
    return bool(Summary.unpack(entry.samples or b"").description["values"])


def stored_verdict(entry: Entry) -> WindowVerdict:
    return WindowVerdict.from_list(Summary.unpack(entry.samples or b"").verdict)
