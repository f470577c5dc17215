"""Which windows a monitor is owed. The store knows, and no process has to remember."""

from datetime import datetime
from typing import NamedTuple

from fieldhealth.checks import Monitor
from fieldhealth.scanning.job import Job, identities
from fieldhealth.schedules import Schedule
from fieldhealth.store import Filing, Ledger
from fieldhealth.windows import Window, before, last_whole, moment_of, point_of, window_of

MAX_WINDOWS = 5_000  # Of one monitor in one go.

_MINE = """FROM readings AS r WHERE r.series = :series
           AND r.monitor_id = (SELECT id FROM monitors WHERE table_name = :table AND name = :name)"""
_NEWEST = f"SELECT r.point {_MINE} AND r.point <= :end {{}} ORDER BY r.point DESC LIMIT 1"
_BY_SCHEDULER = "AND (SELECT scheduled FROM scans WHERE id = r.scan_id)"


class Scanned(NamedTuple):
    scan: int
    broken: bool


Owed = dict[Window, Scanned | None]  # Oldest first, each with its earlier scan.


def owed(ledger: Ledger, job: Job, monitor: Monitor, recheck: bool) -> Owed:
    """The windows since the scheduler's last that nobody has scanned, those that broke, and those to recheck.

    They are rechecked when there is a new one, or if `recheck`. A monitor of all records has only today's rows,
    so it is owed only the newest.
    """
    assert isinstance(monitor.schedule, Schedule)
    period, zone, execute = monitor.schedule.period, monitor.zone, ledger.connection.execute
    latest = monitor.schedule.latest(ledger.now, str(monitor.delay or "0"), zone)
    end = point_of(latest.end)
    keys = {"series": identities(job.table, monitor)[-1], "table": job.table, "name": monitor.title, "end": end}
    [cursor] = execute(f"SELECT coalesce(({_NEWEST.format(_BY_SCHEDULER)}), ({_NEWEST.format('')}))", keys).fetchone()
    windowed, again = bool(monitor.timestamp or job.dated), end
    if windowed and monitor.recheck:  # The window before the newest at least, or a short span would do nothing.
        again = min(point_of(before(latest.end, str(monitor.recheck), zone)), point_of(latest.start) - 1)
    since = min(cursor if windowed and cursor is not None else end, end - 1)
    query = f"SELECT point, scan_id, broken {_MINE} AND r.point <= :end AND"
    rows = execute(f"{query} r.point > :since", keys | {"since": min(since, again)}).fetchall()
    rows += execute(f"{query} r.broken".replace("r.series", "+r.series"), keys) if windowed else ()
    scanned = {point: Scanned(scan, bool(broken)) for point, scan, broken in rows}
    found, window = dict[int, Window](), latest
    while point_of(window.end) > since and len(found) < MAX_WINDOWS:
        if point_of(window.end) not in scanned:
            found[point_of(window.end)] = window
        window = last_whole(window.start, period, zone)
    recheck = recheck or bool(found)
    for point, (_, broken) in scanned.items():
        if broken or (recheck and point > again):
            window = last_whole(moment_of(point, zone), period, zone)
            found |= {point: window} if point_of(window.end) == point else {}  # Else it was given by hand.
    return {found[point]: scanned.get(point) for point in sorted(found)[-MAX_WINDOWS:]}


def scan_of(ledger: Ledger, monitor: str, filing: Filing) -> Scanned | None:
    keys = {"series": filing.series, "table": ledger.table, "name": monitor, "point": filing.point}
    rows = ledger.connection.execute(f"SELECT scan_id, broken {_MINE} AND r.point = :point", keys).fetchall()
    return Scanned(rows[0][0], bool(rows[0][1])) if rows else None


def next_due(monitor: Monitor, now: datetime) -> datetime:
    """Of the window after the newest that is due."""
    assert isinstance(monitor.schedule, Schedule)
    schedule, delay, zone = monitor.schedule, str(monitor.delay or "0"), monitor.zone
    return schedule.due(window_of(schedule.latest(now, delay, zone).end, schedule.period, zone), delay, zone)
