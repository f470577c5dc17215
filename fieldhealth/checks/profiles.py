"""A table's profile, and the tests that put one of its numbers under a threshold."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from fieldhealth.checks import custom
from fieldhealth.checks.base import Dimension, Measure, Monitor
from fieldhealth.checks.custom import CustomMetric
from fieldhealth.checks.ranges import RangeTest
from fieldhealth.errors import Code, ConfigError, Problem, suggest
from fieldhealth.metrics import Profiled, Rows
from fieldhealth.models import Texts, listed
from fieldhealth.profile_columns import TABLE
from fieldhealth.schedules import Every, Schedule
from fieldhealth.text import quoted
from fieldhealth.thresholds import DISTANCE, MEAN, Fixed
from fieldhealth.windows import HOURS

Granularity = Literal["5m", "30m", "1h", "1d", "1w", "2w", "3w", "4w", "1mo", "1y"]
_INFERENCE = ("problem", "prediction", "label", "model_id", "probability", "positive")


class Profile(Monitor):
    """Statistics of each column by window and slice, and their drift. It runs as a monitor, and judges nothing."""

    test: Literal["profile"] = "profile"
    type: Literal["snapshot", "time_series", "inference"] = Field(default="snapshot", description="What a window is.")
    granularities: Annotated[
        Sequence[Granularity], BeforeValidator(listed, json_schema_input_type=Granularity | list[Granularity])
    ] = Field(default=("1d",), min_length=1, description="The lengths of its windows.")
    slices: Texts = Field(default=(), max_length=50, description="Columns or SQL expressions, each applied on its own.")
    columns: Texts | None = Field(default=None, description="The only columns to profile.")
    exclude: Texts = Field(default=(), description="Columns of which nothing may be kept.")
    baseline: Any = Field(default=None, description="The source, or the project's table, to compare each window with.")
    metrics: Sequence[CustomMetric] = Field(default=(), max_length=500, description="More numbers, in SQL.")
    problem: Literal["classification", "regression"] | None = Field(default=None, description="What the model does.")
    prediction: str | None = Field(default=None, description="The column with the model's answer.")
    label: str | None = Field(default=None, description="The column with the right answer, which may come late.")
    model_id: str | None = Field(default=None, description="The column with the model's version.")
    probability: str | dict[Any, str] | None = Field(
        default=None, description="The column with the positive class's probability, or one for each class."
    )
    positive: str | bool | None = Field(
        default=None, description="The positive one of two classes, unless it is 1 or true."
    )
    by_window = False

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        given, problems = [key for key in _INFERENCE if getattr(self, key)], []
        if self.type == "inference" and not (self.problem and self.prediction):
            problems.append(Problem(Code.MISSING_KEY, "an inference profile needs problem and prediction", "Add them."))
        for key, fits, way in (
            *((key, self.type == "inference", "type: inference") for key in given),
            *((key, self.problem != "regression", "problem: classification") for key in given if key in _INFERENCE[4:]),
            ("granularities", self.dates or "granularities" not in self.model_fields_set, "type: time_series"),
        ):
            problems += [Problem(Code.CONFLICT, f"{key} has no effect here", f"It needs {way}.", (key,))] * (not fits)
        for name in filter(self.hides, filter(None, (*self.slices, self.prediction, self.label, self.model_id))):
            hint = "A slice, a class and a model are kept by their values."
            problems.append(
                Problem(Code.CONFLICT, f"{quoted(name)} needs a column that is excluded", hint, ("exclude",))
            )
        if problems := [*problems, *custom.faults(self.metrics, self.problem, self.placeholders)]:
            raise ConfigError(*problems)
        return self

    @property
    def dates(self) -> bool:
        """Whether its rows fall in windows."""
        return self.type != "snapshot"

    def hides(self, text: str) -> bool:
        """Whether a column's name or a slice's SQL names a column that it excludes."""
        edge = r"[\w ]" if re.fullmatch(r"[\w .]*", text) else r"\w"  # In a plain name, "id" is not in "user id".
        return any(re.search(rf"(?i)(?<!{edge}){re.escape(it.strip())}(?!{edge})", text.strip()) for it in self.exclude)

    @property
    def placeholders(self) -> dict[str, str | None]:
        return {"prediction_col": self.prediction, "label_col": self.label}

    @property
    def probabilities(self) -> list[str]:
        return list(
            self.probability.values() if isinstance(self.probability, dict) else filter(None, [self.probability])
        )

    @property
    def inputs(self) -> list[str]:
        """The columns that its settings name, but not in SQL."""
        named = (name for metric in self.metrics for name in metric.columns if name != TABLE)
        inferred = filter(None, (self.prediction, self.label, self.model_id))
        return [*(self.columns or ()), *self.slices, *named, *inferred, *self.probabilities]

    @property
    def recipe(self) -> tuple[Any, ...]:
        """What decides the records of a window, given its rows."""
        metrics = [it.model_dump(exclude={"description"}) for it in self.metrics]
        return self.type, self.slices, self.columns, self.exclude, metrics, *(getattr(self, key) for key in _INFERENCE)

    @property
    def about(self) -> dict[str, Any]:
        """What its SQL tables need to know of it."""
        metrics = {metric.name: (metric.kind, metric.description) for metric in self.metrics}
        return {"problem": self.problem, "model_id": self.model_id, "metrics": metrics}

    @property
    def grouping(self) -> tuple[str, ...]:
        return ()

    @property
    def span(self) -> None:
        return None

    def undated(self) -> Problem:
        hint = "Give its table one, or write type: snapshot."
        return Problem(Code.MISSING_KEY, f"a profile of the type {self.type} needs a timestamp", hint)

    def measures(self) -> list[Measure]:
        return [Measure("row_count", Rows(), Fixed(0, None, "range"), "")]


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


def linked(monitors: Sequence[Monitor]) -> list[Monitor]:
    """Each test of a profile with the one that is among them."""
    profile = next((each for each in monitors if isinstance(each, Profile)), None)
    return [each.of(profile) if profile and isinstance(each, ProfileTest) else each for each in monitors]
