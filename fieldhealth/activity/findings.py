"""What a collection finds out about a source has the form of a scan's outcome, so it gets incidents and alerts."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldhealth.activity.settings import Activity
from fieldhealth.checks import Measure, Monitor
from fieldhealth.core.errors import Problem
from fieldhealth.core.groups import WHOLE
from fieldhealth.core.windows import moment_of, point_of
from fieldhealth.metrics import Columns
from fieldhealth.results.readings import ERROR, NO_DATA, Reading
from fieldhealth.scanning import Context, RunOptions, series_of
from fieldhealth.store import Outcome, SeriesKey
from fieldhealth.thresholds import Band, Fixed

DAY = 86_400_000_000
_NO_FAILURE = Fixed(None, 0, "absolute")
_FAILURES = Measure("failed_count", Columns(), _NO_FAILURE, "")


class ActivityMonitor(Monitor):
    """A monitor that a collection makes for itself."""

    def measures(self) -> list[Measure]:
        return [_FAILURES]

    def definition(self) -> tuple[Any, ...]:
        return "activity", self.title


@dataclass(frozen=True)
class Findings:
    """Makes the monitors and outcomes of one collection."""

    activity: Activity
    context: Context
    options: RunOptions

    @property
    def now(self) -> int:
        return point_of(self.context.as_at(self.options) or self.context.now)

    @property
    def until(self) -> int:
        """The newest point that counts. A writer's clock may be ahead, but a far later date would hide what follows."""
        return self.now if self.context.as_at(self.options) else self.now + DAY

    def monitor(self, test: str, **settings: Any) -> ActivityMonitor:
        alerting = self.activity.model_dump(include={"level", "notify", "remind"})
        return ActivityMonitor(test=test, samples=0, **settings, **alerting)

    def measured(
        self, source: str, monitor: Monitor, measure: Measure, point: int, value: float, rows: int = 0
    ) -> Outcome:
        """An outcome that has yet to be judged."""
        series = series_of(source, monitor)
        key = SeriesKey(moment_of(point, self.context.zone), None, series, series, series, windowed=False)
        reading = Reading(
            source,
            monitor,
            measure,
            None,
            WHOLE,
            status=np.full(1, NO_DATA, np.int8),
            judged=np.ones(1, bool),
            fails=np.zeros(1, bool),
            values=np.array([value]),
            rows=np.array([rows]),
            failing=None,
            band=Band(*np.full((2, 1), np.nan)),
        )
        return Outcome(key, [reading])

    def pass_or_fail(self, source: str, monitor: Monitor, point: int, failed: bool, message: str) -> Outcome:
        outcome = self.measured(source, monitor, _FAILURES, point, int(failed))
        [reading] = outcome.readings
        reading.detail = message
        reading.apply_band(_NO_FAILURE)
        return outcome

    def readable(self, source: str, problem: Problem | None) -> Outcome:
        outcome = self.pass_or_fail(source, self.monitor("collect"), self.now, False, "it can be read again")
        if problem:
            [reading] = outcome.readings
            reading.problem, reading.status[0], reading.judged[0] = problem, ERROR, False
        return outcome


def not_yet_judged(points: list[int], newest_judged: int | None, most: int = 200) -> int:
    """The position of the first point to judge. The last one is always judged, and alone for a new monitor."""
    first = len(points) if newest_judged is None else bisect_right(points, newest_judged)
    return max(min(first, len(points) - 1), len(points) - most, 0)
