"""Group a table's writes into the loads that its jobs made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from fieldhealth.store.activity import Write

SECOND = 1_000_000
HOUR = 3_600 * SECOND
LONGEST_PAUSE = 600 * SECOND  # A longer pause ends a load.
FREQUENT_GAP = 3_000 * SECOND  # Loads that are usually closer together than this are grouped by the hour.
STREAMING_LOAD = 4 * HOUR  # So are loads that usually last this long.


@dataclass(slots=True)
class Load:
    start: int
    end: int
    rows: int | None
    version: int  # The version of its last commit.
    commits: int = 1


def loads_of(writes: Sequence[Write]) -> tuple[list[Load], bool]:
    """Return the loads, and whether they come so often that each hour's writes count as one load."""
    loads = _grouped(writes, lambda end, point: point - end <= LONGEST_PAUSE)
    durations = [load.end - load.start for load in loads]
    if loads and (median(gaps(loads) or [HOUR]) < FREQUENT_GAP or median(durations) >= STREAMING_LOAD):
        return _grouped(writes, lambda end, point: point // HOUR == end // HOUR), True
    return loads, False


def gaps(loads: Sequence[Load]) -> list[int]:
    return [later.start - load.end for load, later in pairwise(loads)]


def _grouped(newest_first: Sequence[Write], joins: Callable[[int, int], bool]) -> list[Load]:
    loads: list[Load] = []
    for write in reversed(newest_first):
        if loads and joins(loads[-1].end, write.point):
            load = loads[-1]
            load.end, load.version = write.point, write.version
            load.commits += 1
            load.rows = None if load.rows is None or write.rows is None else load.rows + write.rows
        else:
            loads.append(Load(write.point, write.point, write.rows, write.version))
    return loads
