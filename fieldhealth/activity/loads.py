"""A table's writes, gathered into the loads that its jobs made."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

SECOND = 1_000_000
HOUR = 3_600 * SECOND
PAUSE = 600 * SECOND  # A longer one ends a load.
FREQUENT, STREAM = 3_000 * SECOND, 4 * HOUR  # With shorter pauses than the one, or longer loads than the other.
MOST_COMMITS = 100_000


@dataclass(slots=True)
class Load:
    start: int
    end: int
    rows: int | None
    version: int  # Of its last commit.
    commits: int = 1


def loads_of(connection: sqlite3.Connection, name: str, until: int) -> tuple[list[Load], bool]:
    """And whether they come so often that each hour's are taken as one.

    The tables that were at its path before count too, since some jobs make their table anew each time.
    """
    writes = connection.execute(
        """SELECT point, rows_added + coalesce(rows_updated, 0), version, operation IS 'UPDATE' FROM commits
           WHERE source_id IN (SELECT id FROM sources WHERE name = ?) AND is_write AND point <= ?
           GROUP BY point, version ORDER BY point DESC LIMIT ?""",
        [name, until, MOST_COMMITS],
    ).fetchall()
    if 2 * sum(it[-1] for it in writes) < len(writes):  # Its UPDATEs are corrections, and no deliveries.
        writes = [it for it in writes if not it[-1]]
    loads = _gathered(writes, lambda end, point: point - end <= PAUSE)
    if loads and (median(gaps(loads) or [HOUR]) < FREQUENT or median(it.end - it.start for it in loads) >= STREAM):
        return _gathered(writes, lambda end, point: point // HOUR == end // HOUR), True
    return loads, False


def gaps(loads: Sequence[Load]) -> list[int]:
    return [later.start - load.end for load, later in pairwise(loads)]


def _gathered(
    newest_first: Sequence[tuple[int, int | None, int, int]], joins: Callable[[int, int], bool]
) -> list[Load]:
    loads: list[Load] = []
    for point, rows, version, _ in reversed(newest_first):
        if loads and joins((load := loads[-1]).end, point):
            load.end, load.version, load.commits = point, version, load.commits + 1
            load.rows = None if load.rows is None or rows is None else load.rows + rows
        else:
            loads.append(Load(point, point, rows, version))
    return loads
