"""Give what a collection finds the form of a scan's outcome, so that it gets incidents and alerts."""

from bisect import bisect_right
from datetime import datetime
from typing import Any

import numpy as np

from fieldhealth.activity.settings import Activity
from fieldhealth.checks import Measure, Monitor
from fieldhealth.core.errors import Problem
from fieldhealth.core.groups import WHOLE
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import moment_of, point_of
from fieldhealth.metrics import Columns
from fieldhealth.results.readings import ERROR, NO_DATA, Reading
from fieldhealth.scanning import Context, series_of
from fieldhealth.store import Outcome, SeriesKey
from fieldhealth.thresholds import Band, Fixed

DAY = 86_400_000_000
MOST_JUDGED = 200  # After a long break, only this many of the newest loads or runs are judged.
_NO_FAILURE = Fixed(None, 0, "absolute")
_FAILURES = Measure("failed_count", Columns(), _NO_FAILURE, "")


class ActivityMonitor(Monitor):
    """A monitor that a collection makes for itself."""

    def measures(self) -> list[Measure]:
        return [_FAILURES]

    def definition(self) -> tuple[Any, ...]:
        return "activity", self.title


@value_class
class OutcomeBuilder:
    """Makes the monitors and outcomes of one collection."""

    settings: Activity
    context: Context
    as_at: datetime | None

    @property
    def now(self) -> int:
        return point_of(self.as_at or self.context.now)

    @property
    def until(self) -> int:
        """The newest point that counts. A writer's clock may be ahead, but a far later date would hide what follows."""
        return self.now if self.as_at else self.now + DAY

    def monitor(self, test: str, **settings: Any) -> ActivityMonitor:
        alerting = self.settings.model_dump(
            include={"level", "notify", "remind", "owner", "tags", "description", "runbook"}
        )
        return ActivityMonitor(test=test, samples=0, **settings, **alerting)

    def measured(
        self, source: str, monitor: Monitor, measure: Measure, point: int, value: float, rows: int = 0
    ) -> Outcome:
        """Return an outcome that has yet to be judged."""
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
        """Return an error if there is a problem, and otherwise the pass that resolves an earlier error."""
        outcome = self.pass_or_fail(source, self.monitor("collect"), self.now, False, "it can be read again")
        if problem:
            [reading] = outcome.readings
            reading.problem = problem
            reading.status[0], reading.judged[0] = ERROR, False
        return outcome


def first_to_judge(points: list[int], newest_judged: int | None) -> int:
    """Return the position of the first point to judge. The last is always judged; a new monitor judges only that."""
    first = len(points) if newest_judged is None else bisect_right(points, newest_judged)
    return max(min(first, len(points) - 1), len(points) - MOST_JUDGED, 0)
