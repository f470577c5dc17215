"""The test that compares a distinct count with the scans before it."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fieldhealth.checks.base import ColumnMonitor, Dimension, Measure
from fieldhealth.checks.bounds import Percent, amount
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.metrics import Distinct
from fieldhealth.thresholds import Rolling

MOST_GAPS = 100  # The history reaches back past at most this many scans without a value.


class Cardinality(ColumnMonitor):
    """Counts distinct non-null values, and holds the count near the mean of the scans before it."""

    test: Literal["cardinality"] = "cardinality"
    needs = "key"
    dimension: Dimension = "consistency"
    window: int = Field(default=5, ge=1, le=1_000, description="How many earlier scans make the mean.")
    tolerance: Percent | None = Field(default=None, description="The band's half-width, such as 10% of the mean.")

    @model_validator(mode="after")
    def _has_a_width(self) -> Self:
        if self.window == 1 and not self.tolerance:
            hint = "Add a tolerance, or use a window of 2 or more."
            raise ConfigError.of(
                Code.BOUND, "a window of one scan has no spread, so the band would have no width", hint, ("window",)
            )
        return self

    @property
    def depth(self) -> int:
        return self.window + MOST_GAPS

    def measures(self) -> list[Measure]:
        threshold = Rolling(self.window, float(amount(self.tolerance)) if self.tolerance else None, self.depth)
        return [Measure("distinct_count", Distinct(self.column), threshold, "the distinct count")]
