"""Tests that hold a statistic of the non-null values to a range."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fieldhealth.checks.base import ColumnMonitor, Dimension, Measure
from fieldhealth.checks.bounds import Limit, check_order
from fieldhealth.errors import Code, ConfigError
from fieldhealth.metrics import Extreme, Length, Mean, MeanNoise, Metric, Present
from fieldhealth.thresholds import Fixed


class RangeTest(ColumnMonitor):
    """With no non-null value there is nothing to judge, and the result is `no_data`."""

    dimension: Dimension = "accuracy"
    min: Limit | None = Field(default=None, description="The lowest acceptable value.")
    max: Limit | None = Field(default=None, description="The highest acceptable value.")

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ConfigError.of(Code.BOUND, f"{self.test} needs a range", "Give min, max or both.")
        check_order(self.min, self.max)
        return self

    def measure(self, name: str, metric: Metric, phrase: str, noise: Metric | None = None) -> Measure:
        return Measure(name, metric, Fixed("range", self.min, self.max), phrase, Present(self.column), noise)


class Average(RangeTest):
    """The mean of the non-null values. Float noise in its last digits decides nothing."""

    test: Literal["average"] = "average"

    def measures(self) -> list[Measure]:
        return [self.measure("average", Mean(self.column), "the average", MeanNoise(self.column))]


class Min(RangeTest):
    """The smallest non-null value, with all its digits."""

    test: Literal["min"] = "min"

    def measures(self) -> list[Measure]:
        return [self.measure("min", Extreme(self.column, "min"), "the minimum")]


class Max(RangeTest):
    """The largest non-null value, with all its digits."""

    test: Literal["max"] = "max"

    def measures(self) -> list[Measure]:
        return [self.measure("max", Extreme(self.column, "max"), "the maximum")]


class StringLength(RangeTest):
    """The characters in the shortest and in the longest non-null value, each held to the range."""

    test: Literal["string_length"] = "string_length"
    dimension: Dimension = "validity"

    def measures(self) -> list[Measure]:
        return [
            self.measure("min_length", Length(self.column, "min"), "the shortest length"),
            self.measure("max_length", Length(self.column, "max"), "the longest length"),
        ]
