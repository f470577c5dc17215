"""The tests that put one of a profile's numbers under a threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, get_args

from pydantic import Field

from fieldhealth.checks import custom
from fieldhealth.checks.base import Dimension, Measure, Monitor
from fieldhealth.checks.profiles import Granularity, Profile
from fieldhealth.checks.ranges import RangeTest
from fieldhealth.core.errors import Code, Problem, suggest
from fieldhealth.core.profile_columns import TABLE
from fieldhealth.core.schedules import Every, Schedule
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import HOURS
from fieldhealth.metrics import Profiled
from fieldhealth.thresholds import DISTANCE, MEAN


class ProfileTest(RangeTest):
    """It judges the last whole window of its granularity, or each snapshot."""

    column: str | None = Field(default=None, kw_only=False, description=f"By default, the row {TABLE}.")
    metric: str = Field(description="A column of the profile's SQL table.")
    granularity: Granularity | None = Field(default=None, description="By default the schedule's, else the first.")
    _profile: Profile | None = None

    def linked_to(self, profile: Profile) -> Self:
        """Return a copy that is linked to the profile, and has its timestamp, time zone and windows."""
        schedule = self.schedule or profile.schedule
        settings: dict[str, Any] = {"timestamp": None, "timezone": profile.timezone, "schedule": schedule}
        if profile.has_windows:
            every = schedule.every if isinstance(schedule, Schedule) else None
            period = self.granularity or (every if every in profile.granularities else profile.granularities[0])
            if isinstance(schedule, Schedule) and every != period:  # It is due once for each of its windows.
                schedule = Schedule.model_construct(every=period, at=schedule.at if period in get_args(Every) else None)
            settings |= {"timestamp": profile.timestamp, "granularity": period, "schedule": schedule or "external"}
        linked = self.model_copy(update=settings)
        linked._profile = profile
        return linked

    @property
    def profile(self) -> Profile:
        assert self._profile
        return self._profile

    @property
    def period(self) -> str | None:
        return self.granularity or super().period

    @property
    def hours(self) -> float | None:
        return HOURS[self.granularity] if self.granularity else super().hours

    @property
    def subject(self) -> str | None:
        return self.column

    @property
    def title(self) -> str:
        metric = "" if self.metric == "drift_score" else self.metric
        by = f"by:{','.join(self.grouping)}" if self.grouping else ""
        return self.name or ":".join(filter(None, [self.test, self.column, metric, by]))

    @property
    def number(self) -> Profiled:
        return Profiled(self.column, self.metric, None)

    def definition(self) -> tuple[Any, ...]:
        """It includes the custom metrics that the number is computed from, so changing one starts a new series."""
        metrics = self._profile.metrics if self._profile else ()
        needed = {self.metric.lower()}
        drift_metrics = [metric for metric in metrics if metric.drift]
        for metric in [*drift_metrics, *reversed(custom.in_order(metrics))]:
            if metric.name.lower() in needed:
                needed |= metric.needs()
        used = [metric.model_dump(exclude={"description"}) for metric in metrics if metric.name.lower() in needed]
        return *super().definition(), self.metric, self.number.against, repr(used)

    def measures(self) -> list[Measure]:
        number = self.number
        is_distance = number.against and number.name.endswith(("_score", "_statistic", "_distance", "_index"))
        threshold = self.threshold(DISTANCE if is_distance else MEAN)
        return [Measure(self.metric, number, threshold, self.metric, replace(number, known=True))]

    def conflicts(self) -> Iterator[Problem]:
        if not (profile := self._profile):
            yield Problem(Code.MISSING_KEY, f"{self.title} tests a profile, and the table has none", "Add profile: {}.")
            return
        yield from super().conflicts()
        drift = bool(self.number.against)
        known = custom.metric_names(self.column or TABLE, profile.metrics, profile.problem, drift)
        if self.metric not in known:
            message = f"{self.column or 'the table'} has no {self.test} {quoted(self.metric)}"
            hint = suggest(self.metric, known, "metrics")
            # It may be a number of the table that was asked of a column, or the other way round.
            if self.metric in custom.metric_names(TABLE if self.column else "", (), None, drift):
                hint = "Take out column." if self.column else "Give it a column."
            yield Problem(Code.NOT_FOUND, message, hint, ("metric",))
        if self.granularity and not (profile.has_windows and self.granularity in profile.granularities):
            message = f"the profile has no granularity {self.granularity}"
            yield Problem(Code.CONFLICT, message, "Add it.", ("granularity",))
        slices = [name for name in self.grouping if name != profile.model_id]
        if len(slices) > 1 or not set(slices) <= set(profile.slices):
            hint = "Group by one of the profile's slices, by its model_id, or by both."
            yield Problem(
                Code.CONFLICT,
                f"{self.title} is grouped by something that the profile is not grouped by",
                hint,
                ("group_by",),
            )
        if self.where != profile.where:
            message = f"{self.title} has a filter that differs from the profile's"
            yield Problem(Code.CONFLICT, message, "Use a slice.", ("where",))
        if self.number.against == "baseline" and profile.baseline is None:
            yield Problem(Code.MISSING_KEY, "the profile has no baseline", "Give it one.", ("against",))


class Metric(ProfileTest):
    """A number of the profile: a column's statistic, a model's quality, or a custom metric."""

    test: Literal["metric"] = "metric"
    dimension: Dimension = "accuracy"


class Drift(ProfileTest):
    """How far a window is from the one before it, or from the baseline."""

    test: Literal["drift"] = "drift"
    dimension: Dimension = "consistency"
    metric: str = Field(default="drift_score", description="A column of the drift table.")
    against: Literal["previous", "baseline"] | None = Field(default=None, description="By default a baseline, if any.")

    @property
    def number(self) -> Profiled:
        has_baseline = self._profile and self._profile.baseline is not None
        return Profiled(self.column, self.metric, self.against or ("baseline" if has_baseline else "previous"))


def link_profile_tests(monitors: Sequence[Monitor]) -> list[Monitor]:
    """Link each test of a profile to the profile that is among these monitors."""
    profile = next((monitor for monitor in monitors if isinstance(monitor, Profile)), None)
    return [each.linked_to(profile) if profile and isinstance(each, ProfileTest) else each for each in monitors]
