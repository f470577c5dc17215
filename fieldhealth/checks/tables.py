"""Tests of a table as a whole, whatever the window."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fieldhealth.checks.base import Dimension, Learnable, Measure, Monitor
from fieldhealth.checks.options import Span
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.models import listed
from fieldhealth.core.windows import seconds
from fieldhealth.metrics import Age, Columns, ColumnType, Present
from fieldhealth.thresholds import AGE, Fixed


class Freshness(Learnable):
    """The age of a column's newest value up to now, or with no column, of a Delta or Iceberg table's last write."""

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


def _with_types(columns: Any) -> Any:
    """A column that is given with no type may have any."""
    by_name = columns if isinstance(columns, Mapping) else dict.fromkeys(map(str, listed(columns)))
    return {name: "any" if kind is None else kind for name, kind in by_name.items()}


# What a caller may pass is wider than what the model keeps.
if TYPE_CHECKING:
    ExpectedColumns = Mapping[str, ColumnType | None] | Collection[str]
else:
    ExpectedColumns = Annotated[
        dict[str, ColumnType],
        BeforeValidator(_with_types, json_schema_input_type=dict[str, ColumnType | None] | list[str]),
    ]


class Schema(Monitor):
    """Counts the columns that were added, dropped or retyped, or that are not as `columns` says. It has no groups."""

    test: Literal["schema"] = "schema"
    dimension: Dimension = "consistency"
    columns: ExpectedColumns | None = Field(
        default=None, kw_only=False, description="The columns that it must have, with types as in id: integer."
    )
    allow_extra: bool = Field(default=True, description="Whether it may have columns besides those in columns.")
    by_window = False

    @model_validator(mode="after")
    def _expects_columns(self) -> Self:
        if not self.columns and (self.columns is not None or not self.allow_extra):
            hint = "Write such as columns: {id: integer, email: text}."
            raise ConfigError.of(Code.MISSING_KEY, "schema is given no columns to expect", hint)
        return self

    @property
    def expected(self) -> Mapping[str, ColumnType | None]:
        return self.columns if isinstance(self.columns, Mapping) else {}

    def definition(self) -> tuple[Any, ...]:
        return (*super().definition(), "expected") if self.columns else super().definition()

    @property
    def grouping(self) -> tuple[str, ...]:
        return ()

    def measures(self) -> list[Measure]:
        return [
            Measure("mismatch_count" if self.columns else "changed_count", Columns(), Fixed(None, 0, "absolute"), "")
        ]
