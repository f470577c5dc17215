"""Tests of a table as a whole, whatever the window."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fieldhealth.checks.base import Dimension, Learnable, Measure, Monitor
from fieldhealth.checks.options import Span
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.windows import seconds
from fieldhealth.metrics import Age, Columns, Present
from fieldhealth.thresholds import AGE, Fixed


class Freshness(Learnable):
    """The age of a column's newest value up to now, or with no column, of a Delta table's last write."""

    test: Literal["freshness"] = "freshness"
    needs = "time"
    dimension: Dimension = "timeliness"
    column: str | None = Field(default=None, kw_only=False, description="A column of dates or timestamps.")
    min: None = Field(default=None, description="It has no lower bound.")
    max: Span | None = Field(default=None, description="The greatest acceptable age, such as 6h.")
    by_window = False

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.max is None and not self.auto:
            raise ConfigError.of(Code.BOUND, "freshness needs a bound", "Give such as max: 6h, or auto: true.")
        return self

    @property
    def subject(self) -> str | None:
        return self.column

    def measures(self) -> list[Measure]:
        threshold = self.learned(AGE) if self.auto else Fixed(None, seconds(str(self.max)), "range")
        present = None if self.column is None else Present(self.column, past=True)
        return [Measure("age_seconds", Age(self.column), threshold, "the age", present)]


class Schema(Monitor):
    """Counts the columns that were added, dropped or retyped. It has no groups."""

    test: Literal["schema"] = "schema"
    dimension: Dimension = "consistency"
    by_window = False

    @property
    def grouping(self) -> tuple[str, ...]:
        return ()

    def measures(self) -> list[Measure]:
        return [Measure("changed_count", Columns(), Fixed(None, 0, "absolute"), "")]
