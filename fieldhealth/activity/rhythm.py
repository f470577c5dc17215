"""Whether a Delta table is late or short for its own rhythm. docs/activity.md explains the method."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median
from zoneinfo import ZoneInfo

import numpy as np

from fieldhealth.activity.verdicts import Judge, Verdict
from fieldhealth.checks import Measure
from fieldhealth.metrics import Age, Rows
from fieldhealth.results import Reading
from fieldhealth.store import Entry, Memory, past
from fieldhealth.store.activity import Known
from fieldhealth.store.memory import SAMPLE
from fieldhealth.text import age_text, count
from fieldhealth.thresholds import AGE, COUNT, Auto, Band
from fieldhealth.thresholds.seasons import NIGHT_HOURS

SECOND = 1_000_000
PAUSE, HOUR = 600 * SECOND, 3_600 * SECOND
DAILY_DEPTH, HOURLY_DEPTH = 192, 512  # In loads.
MOST_COMMITS = 100_000


class Replayed(Memory):
    def save(self) -> None:
        """The commits are the history."""


@dataclass(slots=True)
class Load:
    """Writes that follow each other without a pause. A stream of them is cut on the hour, once it has lasted one."""

    start: int
    end: int
    rows: int | None
    commits: int = 1


class Rhythm:
    """Make it, hold its `verdicts` to their bands, and `conclude`."""

    def __init__(self, memory: Memory, judge: Judge, source: Known) -> None:
        self.memory, self.judge, self.source = memory, judge, source
        self.loads = list(_loads(memory.ledger.connection, source.name, judge.until))
        gaps = [later.start - load.end for load, later in zip(self.loads, self.loads[1:], strict=False)]
        hourly = median(gaps[-DAILY_DEPTH:] or [0]) < NIGHT_HOURS * HOUR
        self.settings = (judge.activity.sensitivity, HOURLY_DEPTH if hourly else DAILY_DEPTH, hourly)
        self.hours = [_nearest_hour(it.start, judge.request.zone) for it in self.loads[-2 * HOURLY_DEPTH :]]
        self.waits: list[float] = []  # The points at which a verdict could change without a commit.
        self.verdicts = [self._freshness(gaps), *self._volumes()] if self.loads else []

    def conclude(self) -> int | None:
        """Give the point at which it must be judged again."""
        for _, reading in self.verdicts:
            [lower], [upper] = (np.asarray(edge) for edge in (reading.band.lower, reading.band.upper))
            if reading.measure.metric == Rows():  # More rows than usual are no fault.
                reading.fails[:] = False
                reading.hold(Band(reading.band.lower, None))
                _tell(reading, f"a load of {count(int(reading.rows[0]), 'row')}", lower, f"at least {lower:,.0f}")
                continue
            reading.course = None  # Any write ends a delay.
            found = f"the last write is {age_text(reading.values[0])} old"
            _tell(reading, found, upper, f"at most {age_text(np.nan_to_num(upper))}")
            self.waits += [] if np.isnan(upper) else [self.loads[-1].end + upper * SECOND]
        return int(min(self.waits)) if self.waits else None

    def _freshness(self, gaps: list[int]) -> Verdict:
        """The wait after each load is a series, and the one that has not ended is held to its band."""
        monitor, last = self.judge.watch("freshness", dimension="timeliness"), self.loads[-1]
        measure = Measure("age_seconds", Age(None), Auto(AGE, *self.settings), "the age")
        ages = [gap / SECOND for gap in (*gaps, max(self.judge.now - last.end, 0))]
        verdict = self.judge.verdict(self.source.name, monitor, measure, last.start, ages[-1])
        self._remember(verdict, [(age, 1) for age in ages])
        return verdict

    def _volumes(self) -> Iterator[Verdict]:
        """A load is judged once it has ended, or at once where loads are single commits."""
        monitor, loads = self.judge.watch("volume", dimension="completeness"), self.loads
        measure = Measure("row_count", Rows(), Auto(COUNT, *self.settings), "")
        if self.judge.now < loads[-1].end + PAUSE and any(it.commits > 1 for it in loads[-10:-1]):
            self.waits.append(loads[-1].end + PAUSE)
            loads = loads[:-1]
        loads = [load for load in loads if load.rows is not None]
        chosen = past.unjudged(self.memory.ledger.connection, self.source.name, "volume", [it.start for it in loads])
        for at in chosen:
            rows = loads[at].rows or 0
            verdict = self.judge.verdict(self.source.name, monitor, measure, loads[at].start, rows, rows)
            if at == chosen[0]:
                self._remember(verdict, [None if it.rows is None else (it.rows, it.rows) for it in self.loads])
            yield verdict

    def _remember(self, verdict: Verdict, samples: list[tuple[float, int] | None]) -> None:
        (filing, reading), reach = verdict, len(self.hours)
        data = np.array([(0, *(it or (0, 0))) for it in samples[-reach:]], SAMPLE).view(f"V{SAMPLE.itemsize}").tolist()
        for load, hour, given, sample in zip(self.loads[-reach:], self.hours, samples[-reach:], data, strict=True):
            self.memory.add(filing.series, reading.measure, Entry(load.start, load.start, hour, True, given and sample))


def _nearest_hour(point: int, zone: ZoneInfo) -> int:
    """On the project's clock, in seconds. Seasons go by it, so tables with one timetable are judged together."""
    offset = datetime.fromtimestamp(point // SECOND, zone).utcoffset() or timedelta()
    return round((point / SECOND + offset.total_seconds()) / 3_600) * 3_600


def _tell(reading: Reading, found: str, edge: float, expected: str) -> None:
    learning = f"judged once there are {count(Auto.least, 'earlier load')}"
    reading.detail = f"{found}; {learning if np.isnan(edge) else f'{expected} expected'}"


def _loads(connection: sqlite3.Connection, name: str, until: int) -> Iterator[Load]:
    """Of the tables that were at its path too, since some jobs make their table anew each time."""
    writes = connection.execute(
        """SELECT point, rows_added + coalesce(rows_updated, 0) FROM commits
           WHERE source_id IN (SELECT id FROM sources WHERE name = ?) AND is_write AND point <= ?
           GROUP BY point, version ORDER BY point DESC LIMIT ?""",
        [name, until, MOST_COMMITS],
    ).fetchall()
    load = None
    for point, rows in reversed(writes):
        cut = load and point // HOUR > load.end // HOUR and (point // HOUR * HOUR - load.start >= HOUR - PAUSE)
        if load and point - load.end <= PAUSE and not cut:
            load.end, load.commits = point, load.commits + 1
            load.rows = None if load.rows is None or rows is None else load.rows + rows
            continue
        yield from [load] if load else []
        load = Load(point, point, rows)
    yield from [load] if load else []
