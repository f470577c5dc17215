"""Tests that hold a statistic of the non-null values, or the number of rows, to a range."""

from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from fieldhealth import metrics
from fieldhealth.checks.base import ColumnMonitor, Dimension, Learnable, Measure
from fieldhealth.checks.bounds import Limit, check_order
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.metrics import ColumnUse, Extreme, Length, Mean, MeanLength, MeanNoise, Metric, Present, Rows
from fieldhealth.thresholds import COUNT, EXTREME, LENGTH, MEAN, MEAN_LENGTH, SUM, Fixed, Kind, Threshold


class RangeTest(Learnable):
    min: Limit | None = Field(default=None, description="The lowest acceptable value.")
    max: Limit | None = Field(default=None, description="The highest acceptable value.")

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min is None and self.max is None and not self.auto:
            raise ConfigError.of(Code.BOUND, f"{self.test} needs a range", "Give min, max or both, or auto: true.")
        check_order(self.min, self.max)
        return self

    def threshold(self, kind: Kind) -> Threshold:
        return self.learned(kind) if self.auto else Fixed(self.min, self.max, "range")


class Volume(RangeTest):
    """The number of rows. A window or a known group with none has 0, and `min_rows` does not apply."""

    test: Literal["volume"] = "volume"
    dimension: Dimension = "completeness"

    def measures(self) -> list[Measure]:
        return [Measure("row_count", Rows(), self.threshold(COUNT), "")]


class Statistic(RangeTest, ColumnMonitor):
    """With no non-null value there is nothing to judge, and the result is `no_data`."""

    dimension: Dimension = "accuracy"
    needs: ClassVar[ColumnUse] = "number"

    def measure(self, name: str, metric: Metric, kind: Kind, phrase: str, noise: Metric | None = None) -> Measure:
        return Measure(name, metric, self.threshold(kind), phrase, Present(self.column), noise)


class Average(Statistic):
    """The mean of the non-null values. Float noise in its last digits decides nothing."""

    test: Literal["average"] = "average"

    def measures(self) -> list[Measure]:
        return [self.measure("average", Mean(self.column), MEAN, "the average", MeanNoise(self.column))]


class Sum(Statistic):
    """The total of the non-null values. Whole numbers and decimals are added exactly."""

    test: Literal["sum"] = "sum"

    def measures(self) -> list[Measure]:
        return [self.measure("sum", metrics.Sum(self.column), SUM, "the sum", metrics.SumNoise(self.column))]


class Min(Statistic):
    """The smallest non-null value, with all its digits."""

    test: Literal["min"] = "min"

    def measures(self) -> list[Measure]:
        return [self.measure("min", Extreme(self.column, "min"), EXTREME, "the minimum")]


class Max(Statistic):
    """The largest non-null value, with all its digits."""

    test: Literal["max"] = "max"

    def measures(self) -> list[Measure]:
        return [self.measure("max", Extreme(self.column, "max"), EXTREME, "the maximum")]


class StringLength(Statistic):
    """The characters in the shortest and in the longest non-null value, each held to the range.

    Auto watches the average length too.
    """

    test: Literal["string_length"] = "string_length"
    needs = "text"
    dimension: Dimension = "validity"

    def measures(self) -> list[Measure]:
        shortest = self.measure("min_length", Length(self.column, "min"), LENGTH, "the shortest length")
        longest = self.measure("max_length", Length(self.column, "max"), LENGTH, "the longest length")
        average = self.measure("avg_length", MeanLength(self.column), MEAN_LENGTH, "the average length")
        return [shortest, longest, average] if self.auto else [shortest, longest]
