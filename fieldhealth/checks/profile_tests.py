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

    def of(self, profile: Profile) -> Self:
        """With the profile's rows and windows."""
        own: dict[str, Any] = {
            "timestamp": None,
            "timezone": profile.timezone,
            "schedule": self.schedule or profile.schedule,
        }
        if profile.dates:
            schedule = own["schedule"]
            every = schedule.every if isinstance(schedule, Schedule) else None
            period = self.granularity or (every if every in profile.granularities else profile.granularities[0])
            if isinstance(schedule, Schedule) and every != period:  # It is due once for each of its windows.
                schedule = Schedule.model_construct(every=period, at=schedule.at if period in get_args(Every) else None)
            own |= {"timestamp": profile.timestamp, "granularity": period, "schedule": schedule or "external"}
        linked = self.model_copy(update=own)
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
        by = ["by", ",".join(self.grouping)] * bool(self.grouping)
        headline = self.metric == "drift_score"
        return self.name or ":".join(filter(None, [self.test, self.column, None if headline else self.metric, *by]))

    @property
    def number(self) -> Profiled:
        return Profiled(self.column, self.metric, None)

    def definition(self) -> tuple[Any, ...]:
        metrics = self._profile.metrics if self._profile else ()
        needed = {self.metric.lower()}
        for metric in [*(it for it in metrics if it.drift), *custom.in_order(metrics)[::-1]]:
            needed |= metric.needs() if metric.name.lower() in needed else set()
        own = [it.model_dump(exclude={"description"}) for it in metrics if it.name.lower() in needed]
        return *super().definition(), self.metric, self.number.against, repr(own)

    def measures(self) -> list[Measure]:
        number = self.number
        threshold = self.threshold(
            DISTANCE
            if number.name.endswith(("_score", "_statistic", "_distance", "_index")) and number.against
            else MEAN
        )
        return [Measure(self.metric, number, threshold, self.metric, replace(number, known=True))]

    def conflicts(self) -> Iterator[Problem]:
        if not (profile := self._profile):
            yield Problem(Code.MISSING_KEY, f"{self.title} tests a profile, and the table has none", "Add profile: {}.")
            return
        yield from super().conflicts()
        known = custom.on_row(self.column or TABLE, profile.metrics, profile.problem, drift=bool(self.number.against))
        if self.metric not in known:
            message = f"{self.column or 'the table'} has no {self.test} {quoted(self.metric)}"
            elsewhere = self.metric in custom.on_row(
                "" if not self.column else TABLE, (), None, bool(self.number.against)
            )
            hint = (
                f"{'Take out' if self.column else 'Give it a'} column."
                if elsewhere
                else suggest(self.metric, known, "metrics")
            )
            yield Problem(Code.NOT_FOUND, message, hint, ("metric",))
        if self.granularity and not (profile.dates and self.granularity in profile.granularities):
            yield Problem(
                Code.CONFLICT, f"the profile has no granularity {self.granularity}", "Add it.", ("granularity",)
            )
        slices = [name for name in self.grouping if name != profile.model_id]
        if len(slices) > 1 or not set(slices) <= set(profile.slices):
            hint = "Group by one of the profile's slices, by its model_id, or by both."
            yield Problem(Code.CONFLICT, f"{self.title} is grouped by what the profile is not", hint, ("group_by",))
        if self.where != profile.where:
            yield Problem(
                Code.CONFLICT, f"{self.title} has another filter than the profile", "Use a slice.", ("where",)
            )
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
        usual: Literal["previous", "baseline"] = (
            "baseline" if self._profile and self._profile.baseline is not None else "previous"
        )
        return Profiled(self.column, self.metric, self.against or usual)


def link_profile_tests(monitors: Sequence[Monitor]) -> list[Monitor]:
    """Each test of a profile with the one that is among them."""
    profile = next((each for each in monitors if isinstance(each, Profile)), None)
    return [each.of(profile) if profile and isinstance(each, ProfileTest) else each for each in monitors]
