"""Turn the outcomes of one scan into verdicts: which monitor and group passed or failed, in which window."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Monitor, Watch, rank
from fieldhealth.core.groups import WHOLE
from fieldhealth.core.windows import Window, moment_of
from fieldhealth.incidents.lifecycle import Verdict
from fieldhealth.results.readings import FAILED, LEARNING, PASSED, Reading, Result
from fieldhealth.store import Outcome, SeriesKey
from fieldhealth.store.groups import WHOLE_TABLE, GroupRepository
from fieldhealth.store.incidents import FailingWindow, Subject

TABLE_ERROR, EMPTY_TABLE = Subject(None, WHOLE_TABLE, is_error=True), Subject(None, WHOLE_TABLE)


class Member(NamedTuple):
    """One group of one reading."""

    key: SeriesKey
    reading: Reading
    position: int = 0


class Finding(NamedTuple):
    """A verdict on a subject. Its members share the incident, and the first one speaks for all."""

    subject: Subject
    verdict: Verdict
    members: Sequence[Member]

    @property
    def monitors(self) -> list[Monitor]:
        return list({member.reading.monitor.title: member.reading.monitor for member in self.members}.values())

    @property
    def result(self) -> Result:
        """The first member's result, at the highest level of all."""
        _, reading, index = self.members[0]
        [result] = reading.results([index])
        if reading.problem:
            result = replace(result, message=reading.mask.hide(reading.problem.brief))
        return replace(result, level=max((monitor.level for monitor in self.monitors), key=rank))


class Verdicts:
    """`backfills` has the names of the monitors for which a later window was scanned before.

    Passes are listed only for the subjects in `unresolved`, since there may be a million groups.
    """

    def __init__(self, groups: GroupRepository, unresolved: Collection[Subject], backfills: Collection[str]) -> None:
        self._groups, self._backfills = groups, backfills
        self._unresolved: dict[int | None, list[Subject]] = {}
        for subject in unresolved:
            self._unresolved.setdefault(subject.monitor_id, []).append(subject)

    def of_errors(self, outcomes: Mapping[int, Outcome]) -> Iterator[Finding]:
        """A table that cannot be read has one incident. Any other error is its monitor's."""
        unreadable, ran = [], []
        for monitor_id, (key, [first, *_]) in outcomes.items():
            member, own = Member(key, first), Subject(monitor_id, WHOLE_TABLE, is_error=True)
            if first.problem and first.problem.code.is_about_source:
                unreadable.append(member)
                continue
            if not first.problem:
                ran.append(member)
            if first.problem or own in self._unresolved.get(monitor_id, ()):
                yield Finding(own, _error_verdict(member), [member])
        if unreadable:
            members = _most_serious_first(unreadable)
            yield Finding(TABLE_ERROR, _error_verdict(members[0]), members)
        elif ran and TABLE_ERROR in self._unresolved.get(None, ()):
            yield Finding(TABLE_ERROR, _error_verdict(ran[0]), ran)

    def of_data(self, outcomes: Mapping[int, Outcome], complete: bool) -> Iterator[Finding]:
        """A `complete` scan has an outcome for each of the table's monitors."""
        by_window: dict[tuple[str, int], dict[int, Outcome]] = {}
        for monitor_id, outcome in outcomes.items():
            if outcome.readings[0].problem:
                complete = False
            else:
                by_window.setdefault((outcome.key.clock, outcome.key.point), {})[monitor_id] = outcome
        clocks = {clock for clock, _ in by_window} if complete else None
        about_table: list[Finding] = []
        for alike in by_window.values():
            is_empty = any(it.readings[0].empty and it.readings[0].fails[0] for it in alike.values())
            without_rows, with_rows = [], []
            for monitor_id, (key, readings) in alike.items():
                first = readings[0]
                counts_no_rows = not (first.measure.needs_rows or first.rows.any())
                if first.empty or (is_empty and counts_no_rows and first.monitor.by_window):
                    without_rows += [Member(key, it, at) for it in readings for at in it.fails.nonzero()[0].tolist()]
                    continue
                of_monitor = self._of_watch if isinstance(first.monitor, Watch) else self._of_monitor
                yield from of_monitor(monitor_id, key, readings)
                if not counts_no_rows:
                    with_rows.append(Member(key, first))
            about_table += self._of_table(without_rows, with_rows, clocks)
        # The failures come first, so that a table that is still empty on one clock does not recover in between.
        yield from sorted(about_table, key=lambda finding: not finding.verdict.failed)

    def _of_table(self, empty: list[Member], with_rows: list[Member], clocks: set[str] | None) -> Iterator[Finding]:
        """An empty window is one incident, whichever monitors it fails."""
        if empty:
            members = sorted(_most_serious_first(empty), key=lambda member: not member.reading.empty)
            earlier = max((_earlier_windows(member) for member in members), key=len)
            windowed = next((member for member in members if member.key.windowed), members[0])
            yield Finding(EMPTY_TABLE, self._verdict(windowed, True)._replace(clocks=clocks, earlier=earlier), members)
        elif EMPTY_TABLE in self._unresolved.get(None, ()):
            # Rows elsewhere in the table, which freshness and schema see, do not show that a window has rows.
            by_window = [member for member in with_rows if member.reading.monitor.by_window]
            if members := by_window or (with_rows if clocks else []):
                verdict = self._verdict(members[0], False)
                window = verdict.window._replace(empty=False)  # Its first group may have no rows.
                yield Finding(EMPTY_TABLE, verdict._replace(window=window, clocks=clocks), members)

    def _of_monitor(self, monitor_id: int, key: SeriesKey, readings: Sequence[Reading]) -> Iterator[Finding]:
        """A monitor has one verdict for each group, however many of its measures fail."""
        first = readings[0]
        unresolved = [subject for subject in self._unresolved.get(monitor_id, ()) if not subject.is_error]
        failing: dict[int, list[Member]] = {}
        for reading in readings:
            for index in reading.fails.nonzero()[0].tolist():
                failing.setdefault(index, []).append(Member(key, reading, index))
        if not (failing or unresolved):
            return
        ids = self._groups.ids(first.groups)
        for index, members in failing.items():
            yield Finding(Subject(monitor_id, ids[index]), self._verdict(members[0], True), members)
        positions = {group: index for index, group in enumerate(ids)}
        for subject in unresolved:
            position = positions.get(subject.group_id)
            if position is None and subject.group_id == WHOLE_TABLE:  # The filter keeps rows again, so it has groups.
                position = 0
            elif position is None or position in failing or not first.judged[position]:
                continue
            if first.matures and first.status[position] == LEARNING:  # A window is not repaired by growing older.
                continue
            member = Member(key, first, position)
            yield Finding(subject, self._verdict(member, False), [member])

    def _of_watch(self, monitor_id: int, key: SeriesKey, readings: Sequence[Reading]) -> Iterator[Finding]:
        """The findings say which of them share an incident. Any other incident of the monitor has passed."""
        failing: dict[Subject, list[Member]] = {}
        for reading in readings:
            if reading.fails[0]:
                [group] = self._groups.ids(reading.incident_groups)
                failing.setdefault(Subject(monitor_id, group), []).append(Member(key, reading))
        for subject, members in failing.items():
            verdict, shared = self._verdict(members[0], True), members[0].reading.shared_incident
            earlier = max(map(_earlier_windows, members), key=len)
            windowed = verdict.windowed and (not shared or shared.has_windows)
            yield Finding(subject, verdict._replace(windowed=windowed, earlier=earlier), members)
        passing = readings[0]
        if passing.status[0] == FAILED:
            status, detail = np.array([PASSED], np.int8), "it is no longer found"
            passing = replace(passing, status=status, groups=WHOLE, detail=detail, own_column=None, fault_history=None)
        for subject in self._unresolved.get(monitor_id, ()):
            if not (subject.is_error or subject in failing):
                yield Finding(subject, self._verdict(Member(key, passing), False), [Member(key, passing)])

    def _verdict(self, member: Member, failed: bool) -> Verdict:
        key, reading, index = member
        newest = reading.monitor.title not in self._backfills
        window = failing_window(key, key.window, newest, empty=not reading.rows[index])
        return Verdict(window, failed, key.windowed, {key.clock}, earlier=_earlier_windows(member))


def _error_verdict(member: Member) -> Verdict:
    """An error is about the source as it is now, whichever window was asked for."""
    key = member.key
    return Verdict(
        failing_window(key, key.window, newest=True, empty=False), bool(member.reading.problem), False, {key.clock}
    )


def _most_serious_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda it: (-rank(it.reading.monitor.level), -it.key.point))


def _earlier_windows(member: Member) -> list[FailingWindow]:
    key, reading, index = member
    if not reading.fault_history:
        return []
    zone, found = reading.monitor.zone, []
    for start, end, rows in reading.fault_history.earlier_scans(index):
        window = Window(moment_of(start, zone), moment_of(end, zone))
        found.append(failing_window(replace(key, at=window.end), window, newest=False, empty=not rows))
    return found


def failing_window(key: SeriesKey, window: Window | None, newest: bool, empty: bool) -> FailingWindow:
    start = window.start if window else key.at
    return FailingWindow(key.clock, key.point, start.isoformat(), key.at.isoformat(), newest, key.rereadable, empty)
