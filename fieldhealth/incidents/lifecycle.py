"""The life cycle of incidents, as a pure state machine. docs/incidents.md has the rules in words.

It works on the unresolved incidents of one monitor and group. At most one of them is active, which means that the
newest window fails. The others have stopped. All times are points.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from fieldhealth.core.windows import TICK
from fieldhealth.store.incidents import FailingWindow, IncidentState

DAY = timedelta(1) // TICK
SAME_DAY = timedelta(hours=23) // TICK  # A day is this short when the clock goes forward.
REPAIR_SPAN = 14 * DAY  # A stopped incident waits this long for a repair, and a window this old is still reported.

# `repeated` is a failure in another window, `failed again` one in a window that it has, and `changed` any other change
# that leaves its status as it is.
Step = Literal["opened", "repeated", "failed again", "resumed", "changed", "stopped", "recovered", "unrepaired"]


class Verdict(NamedTuple):
    """What one scan found in one window."""

    window: FailingWindow
    failed: bool
    windowed: bool  # The window has rows of its own. Otherwise the scan read all records, and replaces the one before.
    clocks: Collection[str] | None = None  # Windows of any other clock are no longer scanned. None if that is unknown.
    may_open: bool = True  # False if the window is too old to report, or a person has dealt with this failure.
    earlier: Sequence[FailingWindow] = ()  # The failing windows just before it, which a new incident starts with.


class Change(NamedTuple):
    """`notify` says whether people are told. A change to `recovered` or `unrepaired` resolves the incident."""

    step: Step
    state: IncidentState
    notify: bool = False


def apply(states: Sequence[IncidentState], verdict: Verdict, now: int) -> list[Change]:
    """Return the changes in their order. The state of a new incident has no id."""
    if not (verdict.windowed or verdict.window.newest):
        return []  # An older scan of all records says nothing about the records as they are now.
    if not verdict.failed:
        return [change for state in states for change in _pass(state, verdict, now)]
    point = verdict.window.point
    for state in states:
        if any(window.key == verdict.window.key for window in state.windows if window.point == point):
            return [Change("failed again", state)]
    if not verdict.may_open:
        return []
    if continued := _continued(states, verdict.window):
        return [_fail(continued, verdict, now)]
    return _open(verdict, now)


def wait(state: IncidentState, now: int) -> list[Change]:
    """Return what the passing of time does to an incident."""
    if state.stopped_at is None:
        return []
    if now - state.stopped_at >= REPAIR_SPAN:
        return [Change("unrepaired", state)]  # People were told when it stopped.
    if now - state.stopped_at >= DAY and not state.stop_notified:
        return [Change("changed", state._replace(stop_notified=True), notify=True)]
    return []


def _continued(states: Sequence[IncidentState], window: FailingWindow) -> IncidentState | None:
    """The incident that a failure belongs to: the active one if it is the newest, or else one that is close in time."""
    active = [state for state in states if state.stopped_at is None]
    if active and window.newest:
        return active[0]
    return next((state for state in (*active, *states) if any(_is_close(window, it) for it in state.windows)), None)


def _is_close(one: FailingWindow, other: FailingWindow) -> bool:
    return abs(one.point - other.point) <= DAY or one.start == other.at or one.at == other.start


def _open(verdict: Verdict, now: int) -> list[Change]:
    earlier = verdict.earlier if verdict.windowed else ()
    state = IncidentState(None, frozenset([*earlier, verdict.window]))
    if verdict.window.newest:
        return [Change("opened", state, notify=True)]
    stopped = state._replace(stopped_at=now, stop_notified=True)
    opened = Change("opened", stopped, notify=True)
    return [opened] if verdict.window.rereadable else [opened, Change("unrepaired", stopped, notify=True)]


def _fail(state: IncidentState, verdict: Verdict, now: int) -> Change:
    earlier = state.windows
    state = state._replace(windows=_aged(earlier, verdict) | {verdict.window})
    if state.stopped_at is None:
        return Change("repeated", state)
    if not verdict.window.newest:
        if any(abs(window.point - verdict.window.point) < SAME_DAY for window in earlier):
            return Change("repeated", state)
        # Another day that is found bad late is news, and people get the full time to repair it.
        return Change(
            "repeated", state._replace(stopped_at=max(now, state.stopped_at), stop_notified=True), notify=True
        )
    resumed = state._replace(stopped_at=None, stop_notified=False, resumed=True)
    return Change("resumed", resumed, notify=state.stop_notified)


def _pass(state: IncidentState, verdict: Verdict, now: int) -> list[Change]:
    windows = frozenset(window for window in _aged(state.windows, verdict) if not _is_repaired(window, verdict))
    after = state._replace(windows=windows)
    if not windows:
        return [Change("recovered", after, notify=True)]
    if state.stopped_at is not None or any(window.newest for window in windows):
        return [] if after == state else [Change("changed", after)]
    if not any(window.rereadable for window in windows):
        return [Change("unrepaired", after, notify=True)]
    # An incident that comes and goes would flood its channels, so they are told of a second stop only once it lasts.
    notify = not state.resumed
    return [Change("stopped", after._replace(stopped_at=now, stop_notified=notify), notify)]


def _is_repaired(window: FailingWindow, verdict: Verdict) -> bool:
    """A window that has lost all its rows is not repaired."""
    return window.key == verdict.window.key and (window.empty or not verdict.window.empty)


def _aged(windows: frozenset[FailingWindow], verdict: Verdict) -> frozenset[FailingWindow]:
    """The windows that are left once this verdict is the newest on its clock."""
    judged = verdict.window
    if not judged.newest:
        return windows
    kept = []
    for window in windows:
        if window.clock != judged.clock:
            if verdict.clocks is None or window.clock in verdict.clocks:
                kept.append(window)
        elif verdict.windowed:
            kept.append(window._replace(newest=False) if window.newest and window.key != judged.key else window)
    return frozenset(kept)
