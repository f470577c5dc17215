"""Whether a Delta table is late or short for its own rhythm. docs/activity.md explains the method."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta
from statistics import median, mode
from zoneinfo import ZoneInfo

import numpy as np

from fieldhealth.activity.findings import Findings, not_yet_judged
from fieldhealth.activity.loads import HOUR, PAUSE, SECOND, Load, gaps, loads_of
from fieldhealth.checks import Measure
from fieldhealth.core.text import age_text, counted
from fieldhealth.metrics import Age, Rows
from fieldhealth.results.readings import Reading
from fieldhealth.store import Entry, Outcome, Transaction
from fieldhealth.store.activity import StoredSource
from fieldhealth.store.history import SAMPLE
from fieldhealth.thresholds import AGE, COUNT, Auto, Band
from fieldhealth.thresholds.seasons import NIGHT_HOURS

DAILY_DEPTH, HOURLY_DEPTH = 192, 512  # In loads.
RARE = 0.05  # If fewer than this share of the loads were empty, an empty load always fails.
MAX_COMMITS = 100_000


class LoadRhythm:
    """Make it, apply the learned bands to its `outcomes`, and then call `conclude`.

    The stored commits are its history, so what it adds to the table's `MetricHistory` is never saved.
    """

    def __init__(self, tx: Transaction, findings: Findings, source: StoredSource) -> None:
        self.table, self.findings, self.source = tx.table(source.name), findings, source
        self.loads, self.by_hour = loads_of(tx.activity.writes(self.table.stored, findings.until, MAX_COMMITS))
        self.age_is_estimated = self._add_cleaned_write()
        self.gaps = gaps(self.loads[-2 * HOURLY_DEPTH :])
        self.usual = median(self.gaps[-DAILY_DEPTH:] or [0])
        hourly = self.usual < NIGHT_HOURS * HOUR
        self.settings = (findings.activity.sensitivity, HOURLY_DEPTH if hourly else DAILY_DEPTH, hourly)
        starts = (it.start // HOUR * HOUR if self.by_hour else it.start for it in self.loads[-2 * HOURLY_DEPTH :])
        self.hours = [_nearest_hour(start, findings.context.zone) for start in starts]
        if not hourly:  # Its usual hour becomes noon, so that a job around midnight keeps its weekday.
            shift = 43_200 - mode(hour % 86_400 for hour in self.hours)
            self.hours = [hour + shift for hour in self.hours]
        self.waits: list[float] = []  # The points at which a verdict could change without a commit.
        self.judged: dict[int, Load] = {}  # By the id of the reading of its volume.
        self.outcomes = [self._freshness(), *self._volumes()] if self.loads else []

    def conclude(self) -> int | None:
        """Give the point at which it must be judged again."""
        for key, [reading] in self.outcomes:
            [lower], [upper] = (np.asarray(edge) for edge in (reading.band.lower, reading.band.upper))
            reading.fails[:] = False
            if load := self.judged.get(id(reading)):  # More rows than usual are no fault.
                lower = max(lower, self._fewest(load))
                reading.apply_band(Band(np.array([lower]), None))
                _tell(reading, f"a load of {counted(load.rows or 0, 'row')}", lower, f"at least {lower:,.0f}")
                continue
            if not self.table.history.accepted(key.series, reading.measure, [0]):
                upper = self._after_a_rest(upper)
            reading.course = None  # Any write ends a delay.
            reading.apply_band(Band(reading.band.lower, np.array([upper])))
            found = f"the last write is {age_text(reading.values[0])} old"
            _tell(reading, found, upper, f"at most {age_text(np.nan_to_num(upper))}")
            self.waits += [] if np.isnan(upper) else [self.loads[-1].end + upper * SECOND]
        return int(min(self.waits)) if self.waits else None

    def _add_cleaned_write(self) -> bool:
        """If the last write was cleaned out of the log before it was collected, count it as a load of unknown size."""
        write = json.loads(self.source.checkpoint).get("cleaned_write")
        if not write or write["point"] > self.findings.until:
            return False
        if self.loads and write["point"] <= self.loads[-1].end + PAUSE:
            return False
        self.loads.append(Load(write["point"], write["point"], None, write["version"]))
        return True

    def _fewest(self, load: Load) -> int:
        """A band would soon follow a job that runs but brings nothing."""
        before = np.trim_zeros([it.rows for it in self.loads if it.start < load.start and it.rows is not None], "b")
        return int(before.count(0) < RARE * len(before))

    def _after_a_rest(self, upper: float) -> float:
        """A band's slack grows with the wait. After a weekend, a table has only that of an ordinary day."""
        longest = sorted(self.gaps, reverse=True)[:8]
        rest = next((gap for gap, third in zip(longest, longest[2:], strict=False) if third >= 0.97 * gap), 0)
        if not 2 * self.usual < rest < upper * SECOND < 2 * rest:
            return upper
        slack: float = max(self.usual / 2, 2 * HOUR) * 2 ** (-self.findings.activity.sensitivity / 5)
        return min(upper, (rest + slack) / SECOND)

    def _freshness(self) -> Outcome:
        """The wait after each load is a series, and the one that has not ended is held to its band."""
        monitor, last = self.findings.monitor("freshness", dimension="timeliness"), self.loads[-1]
        measure = Measure("age_seconds", Age(None), Auto(AGE, *self.settings), "the age")
        ages = [gap / SECOND for gap in (*self.gaps, max(self.findings.now - last.end, 0))]
        outcome = self.findings.measured(self.source.name, monitor, measure, last.start, ages[-1])
        self._remember(outcome, [(age, 1) for age in ages])
        return outcome

    def _volumes(self) -> Iterator[Outcome]:
        """A load is judged once it has ended, or at once where loads are single commits."""
        monitor, loads = self.findings.monitor("volume", dimension="completeness"), self.loads
        measure = Measure("row_count", Rows(), Auto(COUNT, *self.settings), "")
        ends = (loads[-1].end // HOUR + 1) * HOUR if self.by_hour else loads[-1].end + PAUSE
        if self.findings.now < ends and any(it.commits > 1 for it in loads[-10:-1]):
            self.waits.append(ends)
            loads = loads[:-1]
        loads = [load for load in loads if load.rows is not None]
        for load in loads[not_yet_judged([it.start for it in loads], self.table.scans.newest_point("volume")) :]:
            outcome = self.findings.measured(
                self.source.name, monitor, measure, load.start, load.rows or 0, load.rows or 0
            )
            if not self.judged:
                self._remember(outcome, [None if it.rows is None else (it.rows, it.rows) for it in self.loads])
            self.judged[id(outcome.readings[0])] = load
            yield outcome

    def _remember(self, outcome: Outcome, samples: list[tuple[float, int] | None]) -> None:
        (key, [reading]), reach = outcome, len(self.hours)
        data = np.array([(0, *(it or (0, 0))) for it in samples[-reach:]], SAMPLE).view(f"V{SAMPLE.itemsize}").tolist()
        for load, hour, given, sample in zip(self.loads[-reach:], self.hours, samples[-reach:], data, strict=True):
            self.table.history.add(
                key.series, reading.measure, Entry(load.start, load.start, hour, True, given and sample)
            )


def _nearest_hour(point: int, zone: ZoneInfo) -> int:
    """On the project's clock, in seconds. Seasons go by it, so tables with one timetable are judged together."""
    offset = datetime.fromtimestamp(point // SECOND, zone).utcoffset() or timedelta()
    return round((point / SECOND + offset.total_seconds()) / 3_600) * 3_600


def _tell(reading: Reading, found: str, edge: float, expected: str) -> None:
    learning = f"judged once there are {counted(Auto.least, 'earlier load')}"
    reading.detail = f"{found}; {learning if np.isnan(edge) else f'{expected} expected'}"
