"""Judge whether a Delta table is late, or a load too small, by its earlier loads. docs/activity.md has the method."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from statistics import median, mode
from zoneinfo import ZoneInfo

import numpy as np

from fieldhealth.activity.loads import HOUR, LONGEST_PAUSE, SECOND, Load, gaps, loads_of
from fieldhealth.activity.outcomes import OutcomeBuilder, first_to_judge
from fieldhealth.activity.reader import SourceState
from fieldhealth.checks import Measure
from fieldhealth.core.text import age_text, counted
from fieldhealth.metrics import Age, Rows
from fieldhealth.store import Entry, Outcome, Transaction
from fieldhealth.store.history import SAMPLE
from fieldhealth.thresholds import AGE, COUNT, Auto, Band, Kind
from fieldhealth.thresholds.seasons import NIGHT_HOURS

DAILY_DEPTH, HOURLY_DEPTH = 192, 512  # The number of loads that a band is learned from.
RECENT_LOADS = 2 * HOURLY_DEPTH
RARELY_EMPTY = 0.05  # If fewer than this share of the loads were empty, an empty load always fails.
_LEARNING = f"judged once there are {counted(Auto.least, 'earlier load')}"


class LoadMonitors:
    """The freshness and volume monitors of one table. Apply the learned bands to `outcomes`, and then call `judge`.

    The stored commits are the history, so what this adds to the table's `MetricHistory` is never saved.
    """

    def __init__(self, tx: Transaction, builder: OutcomeBuilder, source: SourceState) -> None:
        self.name, self.builder = source.stream.name, builder
        self.table = tx.table(self.name)
        self.loads, self.grouped_by_hour = loads_of(tx.activity.writes(self.table.stored.id, builder.until))
        self.age_is_estimated = self._add_cleaned_write(source.checkpoint.get("cleaned_write"))
        self.recent = self.loads[-RECENT_LOADS:]
        self.gaps = gaps(self.recent)
        self.usual_gap = median(self.gaps[-DAILY_DEPTH:] or [0])
        self.is_hourly = self.usual_gap < NIGHT_HOURS * HOUR
        self.local_times = self._local_times()
        self.due_points: list[float] = []  # When a result could change without a new commit.
        self.outcomes: list[tuple[Outcome, Load | None]] = []  # Freshness is about no single load.
        if self.loads:
            self.outcomes = [(self._freshness(), None), *self._volumes()]

    def judge(self) -> int | None:
        """Make the learned bands one-sided and judge by them. Return the point at which the table is due again."""
        for outcome, load in self.outcomes:
            outcome.readings[0].fails[:] = False
            if load:
                self._judge_volume(outcome, load)
            else:
                self._judge_freshness(outcome)
        return int(min(self.due_points)) if self.due_points else None

    def _judge_volume(self, outcome: Outcome, load: Load) -> None:
        """More rows than usual are no fault."""
        [reading] = outcome.readings
        [lower] = np.asarray(reading.band.lower)
        # If empty loads were rare, one row is required. Otherwise the band would learn that they are normal.
        earlier = [other.rows for other in self.loads if other.start < load.start and other.rows is not None]
        earlier = np.trim_zeros(earlier, "b")
        lower = max(lower, 1 if earlier.count(0) < RARELY_EMPTY * len(earlier) else 0)
        reading.apply_band(Band(np.array([lower]), None))
        expected = _LEARNING if np.isnan(lower) else f"at least {lower:,.0f} expected"
        reading.detail = f"a load of {counted(load.rows or 0, 'row')}; {expected}"

    def _judge_freshness(self, outcome: Outcome) -> None:
        [reading] = outcome.readings
        [upper] = np.asarray(reading.band.upper)
        if not self.table.history.feedback.accepted_values(outcome.key.series, reading.measure.name):
            upper = self._limit_after_regular_break(upper)
        reading.apply_band(Band(reading.band.lower, np.array([upper])))
        expected = _LEARNING
        if not np.isnan(upper):
            expected = f"at most {age_text(np.nan_to_num(upper))} expected"
            self.due_points.append(self.loads[-1].end + upper * SECOND)
        reading.detail = f"the last write is {age_text(reading.values[0])} old; {expected}"

    def _limit_after_regular_break(self, upper: float) -> float:
        """Cap the limit at a regular break, such as a weekend, plus the slack of an ordinary gap."""
        longest = sorted(self.gaps, reverse=True)[:8]
        # A break is regular if the table has taken three of about the same length.
        regular = next((gap for gap, third in zip(longest, longest[2:], strict=False) if third >= 0.97 * gap), 0)
        if not 2 * self.usual_gap < regular < upper * SECOND < 4 * regular:
            return upper
        slack: float = max(self.usual_gap / 2, 2 * HOUR) * 2 ** (-self.builder.settings.sensitivity / 5)
        return min(upper, (regular + slack) / SECOND)

    def _add_cleaned_write(self, write: dict[str, int] | None) -> bool:
        """If the last write was cleaned out of the log before it was collected, count it as a load of unknown size."""
        if not write or write["point"] > self.builder.until:
            return False
        if self.loads and write["point"] <= self.loads[-1].end + LONGEST_PAUSE:
            return False
        self.loads.append(Load(write["point"], write["point"], None, write["version"]))
        return True

    def _local_times(self) -> list[int]:
        """The start of each recent load on the project's clock, in seconds, which places it in the day and the week."""
        starts = [load.start // HOUR * HOUR if self.grouped_by_hour else load.start for load in self.recent]
        times = [_nearest_hour(start, self.builder.context.zone) for start in starts]
        if self.is_hourly:
            return times
        # The usual hour becomes noon, so that a job around midnight keeps its weekday.
        shift = 43_200 - mode(time % 86_400 for time in times)
        return [time + shift for time in times]

    def _threshold(self, kind: Kind) -> Auto:
        depth = HOURLY_DEPTH if self.is_hourly else DAILY_DEPTH
        return Auto(kind, self.builder.settings.sensitivity, depth, self.is_hourly)

    def _freshness(self) -> Outcome:
        """The waits after the loads form a series, and the wait that has not ended yet is judged."""
        monitor = self.builder.monitor("freshness", dimension="timeliness")
        measure = Measure("age_seconds", Age(None), self._threshold(AGE), "the age")
        last = self.loads[-1]
        ages = [gap / SECOND for gap in (*self.gaps, max(self.builder.now - last.end, 0))]
        outcome = self.builder.measured(self.name, monitor, measure, last.start, ages[-1])
        self._add_history(outcome, ages, rows=1)
        return outcome

    def _volumes(self) -> Iterator[tuple[Outcome, Load]]:
        """A load is judged once it has ended, or at once where loads are single commits."""
        monitor = self.builder.monitor("volume", dimension="completeness")
        measure = Measure("row_count", Rows(), self._threshold(COUNT), "")
        loads = self.loads
        ends = (loads[-1].end // HOUR + 1) * HOUR if self.grouped_by_hour else loads[-1].end + LONGEST_PAUSE
        if self.builder.now < ends and any(load.commits > 1 for load in loads[-10:-1]):
            self.due_points.append(ends)
            loads = loads[:-1]
        loads = [load for load in loads if load.rows is not None]
        first = first_to_judge([load.start for load in loads], self.table.scans.newest_point("volume"))
        for load in loads[first:]:
            outcome = self.builder.measured(self.name, monitor, measure, load.start, load.rows or 0, load.rows or 0)
            if load is loads[first]:  # All these outcomes belong to one series.
                sizes = [recent.rows for recent in self.recent]
                self._add_history(outcome, sizes, rows=[size or 0 for size in sizes])
            yield outcome, load

    def _add_history(self, outcome: Outcome, values: Sequence[float | None], rows: int | list[int]) -> None:
        """Give the outcome's series an entry for each recent load."""
        samples = np.zeros(len(values), SAMPLE)
        samples["value"], samples["rows"] = values, rows
        packed = samples.view(f"V{SAMPLE.itemsize}").tolist()
        for load, local_time, value, sample in zip(self.recent, self.local_times, values, packed, strict=True):
            entry = Entry(load.start, load.start, local_time, True, None if value is None else sample)
            self.table.history.add(outcome.key.series, outcome.readings[0].measure, entry)


def _nearest_hour(point: int, zone: ZoneInfo) -> int:
    """Rounding gives tables with one timetable the same times, so that their bands are learned together."""
    offset = datetime.fromtimestamp(point // SECOND, zone).utcoffset() or timedelta()
    return round((point / SECOND + offset.total_seconds()) / 3_600) * 3_600
