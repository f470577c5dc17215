"""What every monitor has, whatever its test."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fieldhealth.checks.options import Options
from fieldhealth.core.errors import Code, ConfigError, Problem
from fieldhealth.core.groups import Key
from fieldhealth.core.models import kept_on_model, listed
from fieldhealth.core.value_classes import value_class
from fieldhealth.metrics import (
    Columns,
    ColumnUse,
    Difference,
    Extreme,
    Failing,
    Length,
    Metric,
    Outside,
    RowRule,
    Rows,
    inputs,
)
from fieldhealth.thresholds import AGE, COUNT, Auto, AutoFreshness, AutoVolume, Edge, Kind, LearnedThreshold, Threshold

# How many scans auto learns from, by the most hours in a window. It is enough to include two month ends.
DEPTHS = {1: 1_536, 3: 512, 6: 256, 24: 192, 168: 104, math.inf: 38}
EXTERNAL_DEPTH = 672

Dimension = Literal[
    "accuracy", "completeness", "consistency", "granularity", "timeliness", "uniqueness", "validity", "others"
]


@value_class
class Measure:
    """One number that a monitor reports for each group, and how it is judged and worded.

    `present` counts the values that it is computed from, and `noise` is the rounding error that it may have.
    """

    name: str
    metric: Metric
    threshold: Threshold
    phrase: str
    present: Metric | None = None
    noise: Metric | None = None

    def row_rule(self, lower: Edge, upper: Edge) -> RowRule | Outside | None:
        """The rule that finds the failing rows, if there is one. A minimum that is too high has no failing row."""
        match self.metric:
            case Failing(rule) if not isinstance(rule, Difference):
                return rule
            case Extreme(column, end) | Length(column, end):
                bound = lower if end == "min" else upper
                if bound is not None:
                    return Outside(column, isinstance(self.metric, Length), end, bound)
        return None

    @property
    def unit(self) -> str:
        return "%" if self.name.endswith("_percent") and isinstance(self.metric, Failing) else ""

    @property
    def needs_rows(self) -> bool:
        return not isinstance(self.metric, Rows | Columns)

    @property
    def noun(self) -> str:
        """The name without its unit, so that a count and its percentage share a history."""
        return self.name.removesuffix("_count").removesuffix("_percent")

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in (Rows(), self.metric, self.present, self.noise) if metric]


class Monitor(Options):
    by_window: ClassVar[bool] = True  # If false, the test looks at the whole table whatever the window.
    needs: ClassVar[ColumnUse] = "any"  # The web form offers the test only for columns of this kind.

    test: str
    name: str | None = Field(default=None, min_length=1, max_length=200, description="By default test:column.")
    dimension: Dimension = Field(default="others", description="The quality dimension that it counts towards.")
    enabled: bool = Field(default=True, description="A monitor that is not enabled is kept, but not run.")
    groups: Annotated[Sequence[Any], BeforeValidator(listed, json_schema_input_type=Any)] | None = Field(
        default=None, min_length=1, description="The only groups to watch."
    )

    @property
    def subject(self) -> str | None:
        """The tested column, or columns."""
        return None

    @abstractmethod
    def measures(self) -> list[Measure]: ...

    @kept_on_model
    def kept_measures(self) -> Sequence[Measure]:
        """A scan asks for them several times for each window."""
        return self.measures()

    @kept_on_model
    def kept_metrics(self) -> Sequence[Metric]:
        return [metric for measure in self.kept_measures() for metric in measure.metrics]

    @kept_on_model
    def kept_inputs(self) -> Sequence[tuple[str, ColumnUse]]:
        """The columns that its metrics read, and how they use each."""
        return list(dict.fromkeys(use for metric in self.kept_metrics() for use in inputs(metric)))

    def definition(self) -> tuple[Any, ...]:
        """The test's own settings that change what is measured. Changing one starts a new series."""
        return self.test, self.subject

    @property
    def title(self) -> str:
        by = f":by:{','.join(self.grouping)}" if self.grouping else ""
        subject = "" if self.subject is None else f":{self.subject}"
        return self.name or f"{self.test}{subject}{by}"

    @property
    def windowed(self) -> bool:
        """Whether a window selects its rows by their timestamp."""
        return self.by_window and bool(self.timestamp)

    @property
    def has_own_query(self) -> bool:
        """Whether it shares no pass, so that each of its windows is measured by itself."""
        return "sql" in self.expressions

    @property
    def depth(self) -> int:
        """How many earlier scans a band could use."""
        hours = self.hours if self.period else None
        return next(depth for most, depth in DEPTHS.items() if hours <= most) if hours else EXTERNAL_DEPTH

    @property
    def learns(self) -> bool:
        return isinstance(self.kept_measures()[0].threshold, LearnedThreshold)

    @property
    def listed_groups(self) -> list[Key]:
        """`groups` as keys. A group is written as its value, a list of values or a mapping by column."""
        return [self._key(group) for group in self.groups or ()]

    def _key(self, group: Any) -> Key:
        if isinstance(group, dict) and group.keys() == set(self.grouping):
            return tuple(group[column] for column in self.grouping)
        return tuple(group) if isinstance(group, list | tuple) else (group,)

    def _fits_grouping(self, key: Key) -> bool:
        return len(key) == len(self.grouping) and not any(isinstance(part, dict | list) for part in key)

    def with_defaults(self, defaults: Options) -> Self:
        """This monitor, with a table's settings where it has none of its own."""
        inherited = (defaults.model_fields_set & Options.model_fields.keys()) - self.model_fields_set
        return self.model_copy(update={key: getattr(defaults, key) for key in inherited})

    def conflicts(self) -> Iterator[Problem]:
        """What is wrong once the table's defaults are filled in."""
        if not self.schedule and self.learns:
            hint = "Give it or its table a schedule, such as daily or external, or give fh.scan a store."
            yield Problem(Code.CONFLICT, f"{self.title} compares scans, so it needs a schedule", hint)
        if self.groups and not self.grouping:
            yield Problem(Code.CONFLICT, "groups needs group_by", "Name the column to group by.", ("groups",))
        elif not all(map(self._fits_grouping, self.listed_groups)):
            hint = f"Give each group one value for each of: {', '.join(self.grouping)}."
            yield Problem(Code.CONFLICT, "groups does not fit group_by", hint, ("groups",))


class Learnable(Monitor):
    """A test whose bounds are either given or learned."""

    min: Any = None
    max: Any = None
    auto: bool = Field(default=False, description="Learn the bounds from the earlier scans.")
    sensitivity: float = Field(
        default=0, allow_inf_nan=False, ge=-5, le=5, description="Under auto: 5 halves the band, -5 doubles it."
    )

    @model_validator(mode="after")
    def _given_or_learned(self) -> Self:
        if self.auto and (self.min is not None or self.max is not None):
            hint = "Take one out, or use two monitors and give one a name."
            raise ConfigError.of(Code.BOUND, "auto learns the bounds, so it takes no min or max", hint, ("auto",))
        if self.sensitivity and not self.auto:
            raise ConfigError.of(Code.CONFLICT, "sensitivity has no effect here", "Add auto: true.", ("sensitivity",))
        return self

    def learned(self, kind: Kind) -> Auto:
        threshold = {COUNT: AutoVolume, AGE: AutoFreshness}.get(kind, Auto)
        return threshold(kind, self.sensitivity, self.depth, by_hour=(self.hours or 24) < 24)


class ColumnMonitor(Monitor):
    column: str = Field(kw_only=False, description="The column to test.")

    @property
    def subject(self) -> str:
        return self.column
