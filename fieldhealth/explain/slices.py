"""The conditions that describe a slice, and a sample's columns as features that a decision tree can split."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from fieldhealth import engines
from fieldhealth.engines import labels
from fieldhealth.engines.measured import positions_in
from fieldhealth.results.display import value_text
from fieldhealth.thresholds import Flags, Values

FEW_VALUES = 12  # A column with at most this many values is never split at a threshold.
VALUES_SHOWN = 8
CANDIDATES = 200  # A condition can name only this many of a column's values, the commonest among the failing rows.


class Condition(engines.Condition):
    """A condition that can be shown to the user."""

    def to_dict(self) -> dict[str, Any]:
        return {"column": self.name, "test": self.test, "values": labels(self.values)}

    def __str__(self) -> str:
        shown = [value_text(value)[:60] for value in labels(self.values)]
        if self.values.null_count() == len(shown):
            return f"{self.name} is {'null' if self.test == 'in' else 'not null'}"
        if len(shown) == 1:
            operator = {"in": "=", "not in": "!="}.get(self.test, self.test)
            return f"{self.name} {operator} {shown[0]}"
        if len(shown) > VALUES_SHOWN:
            shown[VALUES_SHOWN:] = [f"and {len(shown) - VALUES_SHOWN} more"]
        return f"{self.name} {self.test} ({', '.join(shown)})"


@dataclass(frozen=True)
class Feature:
    """`codes` has the position of each row's value in `order`, or -1 if it is not there.

    If `ranged`, the values are in their natural order, and otherwise in the order of their failure rates.
    """

    name: str
    key: str
    order: pl.Series
    codes: Values
    ranged: bool

    def condition(self, split: float, above: bool) -> Condition:
        """Return the condition for the codes above or below a tree's split."""
        first = math.floor(split) + 1
        if not self.ranged:
            return Condition(self.name, self.key, "in" if above else "not in", self.order[first:].sort())
        if not first:  # Only null has the code -1.
            return Condition(self.name, self.key, "not in" if above else "in", self.order.clear(1))
        return threshold(self.name, self.key, self.order, first, above)


def threshold(name: str, key: str, order: pl.Series, first: int, above: bool) -> Condition:
    """Split between `order[first]` and the value before it. Floats are split at the roundest number between."""
    edge = order[first : first + 1]
    if order.dtype == pl.Float64:
        low, high = order[first - 1], order[first]
        rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 17))
        edge = pl.Series([next((number for number in rounded if low < number <= high), high)])
    return Condition(name, key, ">=" if above else "<", edge)


def is_ranged(distinct: pl.Series) -> bool:
    return len(distinct) > FEW_VALUES and (distinct.dtype.is_numeric() or distinct.dtype.is_temporal())


def features(sample: pl.DataFrame, keys: Mapping[str, str], failing: Flags) -> Iterator[Feature]:
    for name, key in keys.items():
        column = sample[key].alias("value")
        rates = pl.DataFrame([column, pl.Series("failing", failing)]).group_by("value")
        counts = rates.agg(n=pl.col("failing").sum(), rate=pl.col("failing").sum() / (pl.len() + 2))
        if counts.height < 2:
            continue
        common = counts.filter(pl.col("n") >= max(2, failing.sum() / 1_000)).sort("n", "value").tail(CANDIDATES)
        if common.height:
            yield _feature(name, key, column, common.sort("rate", "value")["value"], ranged=False)
        if column.has_nulls():
            yield _feature(name, key, column, column.clear(1), ranged=False)  # Its only value is null.
        if is_ranged(counts["value"]):
            yield _feature(name, key, column, column.drop_nulls().unique().sort(), ranged=True)


def _feature(name: str, key: str, column: pl.Series, order: pl.Series, ranged: bool) -> Feature:
    codes = positions_in(order.to_frame(), column.to_frame()).cast(pl.Int32).fill_null(-1)
    return Feature(name, key, order, codes.to_numpy(), ranged)
