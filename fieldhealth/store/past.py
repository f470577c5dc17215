"""What a scan needs to know about the scans before it."""

import sqlite3
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from datetime import timedelta

import numpy as np

from fieldhealth.checks import Measure
from fieldhealth.groups import Groups
from fieldhealth.metrics import Rows
from fieldhealth.store.ledger import Filing, Ledger
from fieldhealth.store.memory import Memory, ids_in
from fieldhealth.thresholds import Moving
from fieldhealth.windows import TICK, point_of

MOST_CAUGHT_UP = 200
REMEMBERED_SCANS = 5  # A vanished group is reported for this many scans, or while it has an incident.
REMEMBERED_BY_VOLUME = timedelta(32)

_NEWEST = "SELECT point FROM readings WHERE {} AND NOT broken AND point <= ?1 ORDER BY point DESC LIMIT 1"
_OWN = "series = ?2 AND monitor_id = (SELECT id FROM monitors WHERE table_name = ?3 AND name = ?4)"
_NEWEST_POINT = f"SELECT coalesce(({_NEWEST.format(_OWN)}), ({_NEWEST.format('clock = ?5')}), ?6)"


def backfills(ledger: Ledger, filings: Mapping[str, Filing]) -> set[str]:
    """The monitors for which a later window was scanned: by itself or, if it is new, by any on the same clock.

    A scan dated in the future does not count against one that is not. One mistyped date would otherwise
    turn every real run into a backfill, and no incident would open again.
    """

    def newest(monitor: str, filing: Filing) -> int:
        until = point_of(ledger.now) if filing.at <= ledger.now else 2**62
        keys = (until, filing.series, ledger.table, monitor, filing.clock, filing.point)
        return int(ledger.connection.execute(_NEWEST_POINT, keys).fetchone()[0])

    [last] = ledger.connection.execute("SELECT max(point) FROM readings").fetchone()
    behind = {name: filing for name, filing in filings.items() if last is not None and last > filing.point}
    return {name for name, filing in behind.items() if newest(name, filing) > filing.point}


def vanished(memory: Memory, filing: Filing, measure: Measure, present: Groups) -> list[int]:
    """The groups that are not present, but were lately or have an unresolved incident.

    A learned volume looks farther back, for the group that comes once a week or month.
    """
    learned = measure.metric == Rows() and isinstance(measure.threshold, Moving) and measure.threshold.depth
    entries = memory.entries(filing.series, measure, filing.point - 1, learned or REMEMBERED_SCANS)
    since = filing.point - REMEMBERED_BY_VOLUME // TICK
    entries = entries[-REMEMBERED_SCANS:] + [
        entry for entry in entries[:-REMEMBERED_SCANS] if learned and entry.point >= since
    ]
    query = """SELECT group_id FROM incidents
               WHERE status != 'resolved' AND table_name = ? AND first_point <= ? AND series = ? AND group_id > 0"""
    ledger = memory.ledger
    troubled = [number for (number,) in ledger.connection.execute(query, [ledger.table, filing.point, filing.series])]
    known = ids_in(entries)
    gone = known[~np.isin(known, ids := ledger.group_ids(present))].tolist()
    return sorted({*gone, *(set(troubled).difference(ids) if troubled else ())})


def given_up(ledger: Ledger, series: str, point: int) -> bool:
    """Whether a person has resolved the incident of the series' failure at this point."""
    query = "SELECT 1 FROM incidents WHERE series = ? AND last_point = ? AND resolution = 'by_hand'"
    return bool(ledger.connection.execute(query, [series, point]).fetchall())


def unjudged(connection: sqlite3.Connection, table: str, monitor: str, points: Sequence[int]) -> range:
    """The positions of the points after a monitor's newest reading; if there are none, or it has none, the last."""
    query = """SELECT max(point) FROM readings
               WHERE monitor_id = (SELECT id FROM monitors WHERE table_name = ? AND name = ?)"""
    [newest] = connection.execute(query, [table, monitor]).fetchone()
    first = len(points) if newest is None else bisect_right(points, newest)
    return range(max(min(first, len(points) - 1), len(points) - MOST_CAUGHT_UP, 0), len(points))
