"""Which windows a monitor is owed. The store knows, and no process has to remember."""

from datetime import UTC, datetime
from typing import NamedTuple

from fieldhealth.checks import Monitor
from fieldhealth.scanning.job import Job, identities
from fieldhealth.schedules import Schedule
from fieldhealth.store import Filing, Ledger
from fieldhealth.windows import Window, before, last_whole, moment_of, point_of, window_of

MAX_WINDOWS = 5_000  # Of one monitor in one go.

_MINE = """FROM readings AS r LEFT JOIN scans AS s ON s.id = r.scan_id WHERE r.series = :series
           AND r.monitor_id = (SELECT id FROM monitors WHERE table_name = :table AND name = :name)"""
_STORED = "(strftime('%s', s.stored_at) * 1000000)"
_NEWEST = f"(SELECT r.point {_MINE} AND r.point <= :end AND {{}} ORDER BY r.point DESC LIMIT 1)"
_TIMELY = f"({_STORED} >= r.point OR r.point > :clock)"  # Else it was scanned as at a time still to come.
_CURSOR = f"""SELECT coalesce({_NEWEST.format(f"s.scheduled AND {_TIMELY}")}, {_NEWEST.format("true")}),
              EXISTS (SELECT 1 {_MINE} AND r.point > :end AND r.point <= :clock)"""
_GIVEN_UP = """EXISTS (SELECT 1 FROM results AS x CROSS JOIN incidents AS i ON i.id = x.incident_id
               WHERE x.reading_id = r.id AND i.resolution = 'by_hand')"""


class Scanned(NamedTuple):
    scan: int
    broken: bool


Owed = dict[Window, Scanned | None]  # Oldest first, each with its earlier scan.


def owed(ledger: Ledger, job: Job, monitor: Monitor, recheck: bool) -> Owed:
    """The windows since the scheduler's last that nobody scanned once due, those that broke, and those to recheck.

    They are rechecked when there is a new one, or if `recheck`. A monitor of all records has only today's rows,
    so it is owed only the newest.
    """
    schedule = monitor.schedule
    assert isinstance(schedule, Schedule)
    zone, delay, execute = monitor.zone, str(monitor.delay or "0"), ledger.connection.execute
    latest, clock = schedule.latest(ledger.now, delay, zone), point_of(datetime.now(UTC))
    end, windowed = point_of(latest.end), monitor.windowed or (job.dated and monitor.by_window)
    keys = {"series": identities(job.table, monitor)[-1], "table": job.table, "name": monitor.title, "end": end}
    cursor, overtaken = execute(_CURSOR, keys | {"clock": clock}).fetchone()
    if cursor is None and overtaken:  # That would be a backfill.
        return {}
    since, again = min(cursor if windowed and cursor is not None else end, end - 1), end
    if windowed and monitor.recheck:  # The window before the newest at least, or a short span would do nothing.
        again = min(point_of(before(latest.end, str(monitor.recheck), zone)), point_of(latest.start) - 1)
    query = f"SELECT r.point, r.scan_id, r.broken, s.as_at, {_STORED}, r.broken AND NOT {_GIVEN_UP} {_MINE}"
    rows = execute(f"{query} AND r.point > :since AND r.point <= :end", keys | {"since": min(since, again)}).fetchall()
    if windowed:  # The plus sign makes SQLite take the small index of broken readings.
        rows += execute(f"{query} AND r.broken AND r.point <= :end".replace("r.series", "+r.series"), keys)
    scanned = {row[0]: row for row in rows}
    found, window = dict[int, Window](), latest
    while (point := point_of(window.end)) > since and len(found) < MAX_WINDOWS:
        due, (as_at, stored) = point_of(schedule.due(window, delay, zone)), scanned.get(point, [None] * 5)[3:5]
        if point not in scanned or (stored and (as_at < due or stored < due <= clock)):
            found[point] = window
        window = last_whole(window.start, schedule.period, zone)
    recheck = recheck or bool(found)
    for point, _, broken, *_, retry in scanned.values():
        if retry or (recheck and point > again and not broken):
            window = last_whole(moment_of(point, zone), schedule.period, zone)
            found |= {point: window} if point_of(window.end) == point else {}  # Else it was given by hand.
    earlier = {point: Scanned(row[1], bool(row[2])) for point, row in scanned.items()}
    return {found[point]: earlier.get(point) for point in sorted(found)[-MAX_WINDOWS:]}


def scan_of(ledger: Ledger, monitor: str, filing: Filing) -> Scanned | None:
    keys = {"series": filing.series, "table": ledger.table, "name": monitor, "point": filing.point}
    rows = ledger.connection.execute(f"SELECT r.scan_id, r.broken {_MINE} AND r.point = :point", keys).fetchall()
    return Scanned(rows[0][0], bool(rows[0][1])) if rows else None


def next_due(monitor: Monitor, now: datetime) -> datetime:
    """Of the window after the newest that is due."""
    assert isinstance(monitor.schedule, Schedule)
    schedule, delay, zone = monitor.schedule, str(monitor.delay or "0"), monitor.zone
    return schedule.due(window_of(schedule.latest(now, delay, zone).end, schedule.period, zone), delay, zone)
