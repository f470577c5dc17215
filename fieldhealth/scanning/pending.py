"""Which windows have yet to be scanned. The store knows this, so no process has to remember it."""

import shlex
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache, partial
from itertools import takewhile

from fieldhealth.checks import Monitor
from fieldhealth.core.schedules import Schedule
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import (
    Window,
    after,
    before,
    last_complete_window,
    moment_of,
    point_of,
    window_of,
    windows_before,
    with_fixed_offset,
)
from fieldhealth.incidents.lifecycle import REPAIR_SPAN
from fieldhealth.results.display import time_text, window_text
from fieldhealth.scanning.job import Job, series_of
from fieldhealth.store import Outcome, Store
from fieldhealth.store.scans import ScannedWindow, ScanRepository

MISSED_NAMED = 3

Pending = dict[Window, ScannedWindow | None]  # Oldest first, each with its earlier scan if it has one.

# Most of a project's monitors share a few schedules.
_latest_window, _due = lru_cache(256)(Schedule.latest), lru_cache(256)(Schedule.due)


def pending_windows(job: Job, store: Store, now: datetime, recheck: bool = False) -> dict[str, Pending]:
    """The windows to scan, by the name of each scheduled monitor that has any."""
    most = tuning.max_catch_up_windows
    with store.read() as tx:
        scans, clock = tx.table(job.table).scans, point_of(tx.now)
        scheduled = [monitor for monitor in job.monitors if monitor.enabled and monitor.is_scheduled]
        found = {monitor.title: _pending(scans, job, monitor, now, clock, recheck, most) for monitor in scheduled}
    return {name: windows for name, windows in found.items() if windows}


def next_runs(jobs: Sequence[Job], store: Store, now: datetime) -> dict[tuple[str, str], datetime]:
    """When each scheduled monitor runs next, by its table and name. If a window is pending, that is now."""
    runs, later = {}, {}
    with store.read() as tx:
        for job in jobs:
            scans, clock = tx.table(job.table).scans, point_of(tx.now)
            for monitor in (monitor for monitor in job.monitors if monitor.enabled and monitor.is_scheduled):
                timetable = monitor.schedule, monitor.delay, monitor.timezone
                if timetable not in later:
                    later[timetable] = with_fixed_offset(now, monitor.zone), next_due(monitor, now)
                at_once, when_due = later[timetable]
                is_pending = _pending(scans, job, monitor, now, clock, recheck=False, most=1)
                runs[job.table, monitor.title] = at_once if is_pending else when_due
    return runs


def has_failing_windows(job: Job, store: Store) -> bool:
    """Whether an unresolved incident of the table has a window that a repair could make pass."""
    with store.read() as tx:
        return tx.table(job.table).revisits.has_failing_windows()


def _pending(
    scans: ScanRepository, job: Job, monitor: Monitor, now: datetime, clock: int, recheck: bool, most: int
) -> Pending:
    """The missed windows, those that ended in an error, and those to recheck, up to the `most` newest.

    `now` is the time that the scheduler is as at, and `clock` the real time. Windows are rechecked when there is a
    new one, or if `recheck`. A monitor of all records has only today's rows, so only its newest window is pending.
    """
    schedule = monitor.schedule
    assert isinstance(schedule, Schedule)
    zone, delay, name, series = monitor.zone, str(monitor.delay or "0"), monitor.title, series_of(job.table, monitor)
    latest = _latest_window(schedule, now, delay, zone)
    end, can_rescan = point_of(latest.end), job.can_rescan(monitor)
    position = scans.scheduler_position(name, series, end, clock)
    if position is None and scans.scanned_windows(name, series, end, clock):
        return {}  # A later window was scanned, so this would be a backfill.
    missed_after = min(position, end - 1) if can_rescan and position is not None else end - 1
    recheck_after = end
    if can_rescan and monitor.recheck:  # It covers the window before the newest at least, however short it is.
        recheck_after = min(point_of(before(latest.end, str(monitor.recheck), zone)), point_of(latest.start) - 1)
    scanned = scans.scanned_windows(name, series, min(missed_after, recheck_after), end)
    if can_rescan:
        scanned |= scans.broken_windows(name, series, end)

    windows: dict[int, Window] = {}
    for window in windows_before(latest.end, schedule.period, zone):
        point = point_of(window.end)
        if point <= missed_after or len(windows) == most:
            break
        if point not in scanned or _too_early(scanned[point], point_of(_due(schedule, window, delay, zone)), clock):
            windows[point] = window
    recheck = recheck or bool(windows)
    for point, scan in scanned.items():
        needs_retry = scan.broken and not scan.given_up
        needs_recheck = not scan.broken and recheck and point > recheck_after
        if needs_retry or needs_recheck:
            window = last_complete_window(moment_of(point, zone), schedule.period, zone)
            if point_of(window.end) == point:  # A window that was given by hand is not on the schedule.
                windows[point] = window
    return {windows[point]: scanned.get(point) for point in sorted(windows)[-most:]}


def _too_early(scan: ScannedWindow, due: int, clock: int) -> bool:
    """A run that came before the window was due may have missed rows, so it does not count."""
    if scan.as_at is None or scan.stored_at is None:
        return False
    return scan.as_at < due or scan.stored_at < due <= clock


def next_due(monitor: Monitor, now: datetime) -> datetime:
    """When the window after the newest due one becomes due."""
    assert isinstance(monitor.schedule, Schedule)
    schedule, delay, zone = monitor.schedule, str(monitor.delay or "0"), monitor.zone
    return schedule.due(window_of(schedule.latest(now, delay, zone).end, schedule.period, zone), delay, zone)


def missed_window_notes(scans: ScanRepository, job: Job, outcomes: Sequence[Outcome]) -> list[str]:
    """Say which windows of the last 14 days no run has scanned since the first one, and how to scan them."""
    notes = []
    by_clock = {it.key.clock: it for it in reversed(outcomes) if it.key.windowed and not it.readings[0].problem}
    for key, [reading, *_] in by_clock.values() if job.rereadable else ():
        monitor = reading.monitor
        if not (monitor.period and key.window == last_complete_window(key.at, monitor.period, monitor.zone)):
            continue
        assert key.window
        oldest = min(key.point - REPAIR_SPAN, point_of(key.window.start) - 1)
        first, measured = scans.measured_points(monitor.title, key.series, oldest, key.point)
        if first is None or first == key.point:
            continue
        earlier = windows_before(key.window.start, monitor.period, monitor.zone)
        recent = takewhile(partial(_ends_after, max(oldest, first - 1)), earlier)
        if missed := [window for window in recent if point_of(window.end) not in measured][::-1]:
            notes.append(_missed_note(job.table, monitor, missed))
    return notes


def _ends_after(point: int, window: Window) -> bool:
    return point_of(window.end) > point


def _missed_note(table: str, monitor: Monitor, missed: Sequence[Window]) -> str:
    named = ", ".join(map(window_text, missed[:MISSED_NAMED]))
    if len(missed) > MISSED_NAMED:
        named += f" and {len(missed) - MISSED_NAMED:,} more"
    at = after(missed[0].end, str(monitor.delay or "0"), monitor.zone)
    command = f"fieldhealth run {shlex.quote(table)} --at {time_text(at).replace(' ', 'T')}"
    if len(missed) == 1:
        return f"the window {named} was missed; scan it with: {command}"
    return f"{len(missed):,} windows were missed: {named}; scan the first with: {command}"
