"""Judge the last of some windows by those before it: every column, the key and the timeline."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds import Flags, Values
from fieldhealth.watch import signals
from fieldhealth.watch.calendar import Calendar
from fieldhealth.watch.clock_columns import follows_clock
from fieldhealth.watch.expectation import Windows
from fieldhealth.watch.scores import KINDS, Miss, Scores, score, table_limits
from fieldhealth.watch.summaries import Grid
from fieldhealth.watch.verdicts import KEY, TIMELINE, Feedback

HOLD = 0.7  # A subject that is failing goes on failing until its score is below this.
LEAST_BEFORE_REPLAY = 14  # These windows show a table's noise, and are not searched for the start of a fault.
STARTS_TRIED = 3
SIGNS_OF_LOSS = ("gap", "band", "value", "repeats")
LEAST_CORROBORATED = 0.6


@value_class
class Past:
    """Each array has a value for each window, and the last window is the one to judge."""

    grid: Grid
    calendar: Calendar
    feedback: Mapping[str, Feedback]
    comparable: Mapping[str, Flags]  # For a column that changes as its rows age, the windows of the same age.
    unjudged: int  # So many windows before the last were only trained, and a fault may have begun in them.
    accepted: Flags  # The trained windows that are taken as normal, however they differ from those before them.


class Evidence(NamedTuple):
    """How one subject is unlike its `sound` earlier windows. It has failed in all windows from `since` on."""

    misses: list[Miss]
    sound: Flags
    since: int


@dataclass
class Judgement:
    failing: dict[str, Evidence] = field(default_factory=dict)
    judged: list[str] = field(default_factory=list)
    learning: list[str] = field(default_factory=list)


def judge(past: Past, sensitivity: float) -> Judgement:
    grid, last = past.grid, len(past.grid.rows) - 1
    subjects = [_Subject(past, name) for name in (*grid.columns, KEY, TIMELINE)]
    scale = 2 ** (-sensitivity / 5)
    if (first := max(last - past.unjudged, LEAST_BEFORE_REPLAY)) < last:
        scores = {subject: found for subject in subjects if (found := subject.scores(first))}
        limits = scale * table_limits(list(scores.values()), first)
        for subject, found in scores.items():
            subject.find_lasting_fault(found, limits, first)

    scores = {subject: found for subject in subjects if (found := subject.scores(last))}
    limits, judgement = scale * table_limits(list(scores.values()), last), Judgement()
    limits[[KINDS.index(kind) for kind in SIGNS_OF_LOSS]] *= _corroboration(past)
    for subject, found in scores.items():
        if subject.name in grid.columns:
            (judgement.judged if last in found.scored else judgement.learning).append(subject.name)
        if misses := found.misses(last, limits * (HOLD if subject.is_failing else 1)):
            judgement.failing[subject.name] = Evidence(misses, subject.sound(), subject.since)
    return judgement


def _corroboration(past: Past) -> float:
    """In a window that has fewer rows than usual, it takes less to believe that some are missing."""
    rows, calendar = past.grid.rows, past.calendar
    references, _ = calendar.references(~calendar.holidays, np.array([len(rows) - 1]))
    usual = [np.median(rows[found[found >= 0]]) for [found] in references if found[0] >= 0]
    if calendar.holidays[-1] or not usual:
        return 1
    return float(np.clip(rows[-1] / min(usual) + 0.1, LEAST_CORROBORATED, 1))


class _Subject:
    def __init__(self, past: Past, name: str) -> None:
        self._past, self.name = past, name
        self._has_rows = past.grid.rows > 0
        none = np.zeros_like(self._has_rows)
        self._faults, self._excused = past.feedback.get(name, Feedback(none, none))
        self.since = len(self._has_rows) - 1

    @property
    def is_failing(self) -> bool:
        return bool(self._faults[:-1][self._has_rows[:-1]][-1:].any())

    def sound(self, until: int = -1) -> Flags:
        sound = self._has_rows & ~self._faults & ~self._past.calendar.holidays
        sound[until:] = False
        return np.asarray(sound & self._past.comparable.get(self.name, True))

    def scores(self, first_judged: int, fault_from: int = -1) -> Scores | None:
        past, sound = self._past, self.sound(fault_from)
        found = [it for it in self._signals(sound) if len(it.items)]
        windows = Windows(past.calendar, past.grid.rows, sound, self._excused, past.accepted & sound, first_judged)
        return score(found, windows) if found else None

    def find_lasting_fault(self, scores: Scores, limits: Values, first: int) -> None:
        """A window is the start of a fault if, without learning from it, it and all later windows fail."""
        last = len(self._has_rows) - 1
        if self.name in self._past.comparable:
            return
        fails = scores.fails(limits)
        starts = [at for at in range(first, last) if fails[at] and not (at > first and fails[at - 1])]
        for start in starts[-STARTS_TRIED:]:
            held = self.scores(first, fault_from=start)
            if held and (held.fails(limits * HOLD) | ~self._has_rows)[start:].all() and held.fails(limits)[last]:
                self._faults, self.since = self._faults | (np.arange(last + 1) >= start), start
                return

    def _signals(self, sound: Flags) -> Iterator[signals.Signals]:
        grid = self._past.grid
        if self.name == KEY:
            return signals.key_signals(grid)
        if self.name == TIMELINE:
            return signals.timeline_signals(grid, sound, self._past.calendar.season)
        role = grid.columns[self.name]
        return signals.column_signals(grid, self.name, role, follows_clock(grid, self.name, role, sound), sound)
