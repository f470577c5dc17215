"""A table's writes, gathered into the loads that its jobs made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from fieldhealth.store.activity import Write

SECOND = 1_000_000
HOUR = 3_600 * SECOND
PAUSE = 600 * SECOND  # A longer one ends a load.
FREQUENT, STREAM = 3_000 * SECOND, 4 * HOUR  # With shorter pauses than the one, or longer loads than the other.


@dataclass(slots=True)
class Load:
    start: int
    end: int
    rows: int | None
    version: int  # Of its last commit.
    commits: int = 1


def loads_of(writes: Sequence[Write]) -> tuple[list[Load], bool]:
    """Return the loads, and whether they come so often that each hour's writes count as one load."""
    if 2 * sum(write.is_update for write in writes) < len(writes):  # Its UPDATEs are corrections, not deliveries.
        writes = [write for write in writes if not write.is_update]
    loads = _gathered(writes, lambda end, point: point - end <= PAUSE)
    if loads and (median(gaps(loads) or [HOUR]) < FREQUENT or median(it.end - it.start for it in loads) >= STREAM):
        return _gathered(writes, lambda end, point: point // HOUR == end // HOUR), True
    return loads, False


def gaps(loads: Sequence[Load]) -> list[int]:
    return [later.start - load.end for load, later in pairwise(loads)]


def _gathered(newest_first: Sequence[Write], joins: Callable[[int, int], bool]) -> list[Load]:
    loads: list[Load] = []
    for point, rows, version, _ in reversed(newest_first):
        if loads and joins((load := loads[-1]).end, point):
            load.end, load.version, load.commits = point, version, load.commits + 1
            load.rows = None if load.rows is None or rows is None else load.rows + rows
        else:
            loads.append(Load(point, point, rows, version))
    return loads
