"""A finding about a source, in the form that a scan gives it: so it gets the same incidents and alerts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldhealth.activity.settings import Activity
from fieldhealth.checks import Measure, Monitor
from fieldhealth.errors import Problem
from fieldhealth.groups import WHOLE
from fieldhealth.metrics import Columns
from fieldhealth.results import ERROR, NO_DATA, Reading
from fieldhealth.scanning import Request, identities
from fieldhealth.store import Filing
from fieldhealth.thresholds import Band, Fixed
from fieldhealth.windows import moment_of, point_of

FAILURES = Measure("failed_count", Columns(), Fixed(None, 0, "absolute"), "")

Verdict = tuple[Filing, Reading]


class Watch(Monitor):
    """A monitor that nobody wrote."""

    def measures(self) -> list[Measure]:
        return [FAILURES]

    def definition(self) -> tuple[Any, ...]:
        return "activity", self.title


@dataclass(frozen=True)
class Judge:
    activity: Activity
    request: Request

    @property
    def now(self) -> int:
        return point_of(self.request.as_at or self.request.now)

    @property
    def until(self) -> int:
        """A writer's clock may be ahead. What is dated over a day from now would hide all that follows it."""
        return self.now if self.request.as_at else self.now + 86_400_000_000

    def watch(self, test: str, **settings: Any) -> Watch:
        settings |= {"level": self.activity.level, "notify": self.activity.notify, "remind": self.activity.remind}
        return Watch(test=test, samples=0, **settings)

    def verdict(
        self, source: str, monitor: Watch, measure: Measure, point: int, value: float, rows: int = 0
    ) -> Verdict:
        """Not yet held to a band."""
        series = identities(source, monitor)[-1]
        filing = Filing(moment_of(point, self.request.zone), None, series, series, series, windowed=False)
        status, judged = np.full(1, NO_DATA, np.int8), np.ones(1, bool)
        numbers = (np.array([value]), np.array([rows]), None, Band(*np.full((2, 1), np.nan)))
        return filing, Reading(source, monitor, measure, None, WHOLE, status, judged, ~judged, *numbers)

    def outcome(self, source: str, monitor: Watch, point: int, failed: bool, detail: str) -> Verdict:
        filing, reading = self.verdict(source, monitor, FAILURES, point, int(failed))
        assert isinstance(FAILURES.threshold, Fixed)
        reading.detail = detail
        reading.hold(FAILURES.threshold)
        return filing, reading

    def readable(self, source: str, problem: Problem | None) -> Verdict:
        filing, reading = self.outcome(source, self.watch("collect"), self.now, False, "it can be read again")
        if problem:
            reading.problem, reading.status[0], reading.judged[0] = problem, ERROR, False
        return filing, reading
