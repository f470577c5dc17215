"""Conditions on a column, and the columns of a sample as a tree can split them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from fieldhealth import engines
from fieldhealth.engines import labels
from fieldhealth.results.display import value_text
from fieldhealth.thresholds import Flags, Values

FEW_VALUES = 12  # A column with no more is never cut at a threshold.
VALUES_SHOWN = 8
CANDIDATES = 200  # The values of a column that can be named: the commonest among the failing rows.


class Condition(engines.Condition):
    """One that can be put in words."""

    def to_dict(self) -> dict[str, Any]:
        return {"column": self.name, "test": self.test, "values": labels(self.values)}

    def __str__(self) -> str:
        shown = [value_text(value)[:60] for value in labels(self.values)]
        if self.values.null_count() == len(shown):
            return f"{self.name} is {'null' if self.test == 'in' else 'not null'}"
        if len(shown) > 1:
            shown[VALUES_SHOWN:] = [f"and {len(shown) - VALUES_SHOWN} more"] * (len(shown) > VALUES_SHOWN)
            return f"{self.name} {self.test} ({', '.join(shown)})"
        return f"{self.name} {({'in': '=', 'not in': '!='}).get(self.test, self.test)} {shown[0]}"


@dataclass(frozen=True)
class Feature:
    """Each row's position in `order`, or -1. If not `ranged`, that is the order of their failure rates."""

    name: str
    key: str
    order: pl.Series
    codes: Values
    ranged: bool

    def condition(self, cut: float, above: bool) -> Condition:
        first = int(np.floor(cut)) + 1
        if not self.ranged:
            return Condition(self.name, self.key, "in" if above else "not in", self.order[first:].sort())
        if not first:
            return Condition(self.name, self.key, "not in" if above else "in", self.order.clear(1))
        return threshold(self.name, self.key, self.order, first, above)


def threshold(name: str, key: str, order: pl.Series, first: int, above: bool) -> Condition:
    """Between a value and the one before it; for a float, at the roundest number there."""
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
        common = counts.filter(pl.col("n") >= max(2, failing.sum() / 1_000)).sort("n", "value").tail(CANDIDATES)
        orders = [(common.sort("rate", "value")["value"], False), (column.clear(int(column.has_nulls())), False)]
        orders += [(column.drop_nulls().unique().sort(), True)] if is_ranged(counts["value"]) else []
        for order, ranged in orders if counts.height > 1 else ():
            if len(order):
                yield Feature(name, key, order, _codes(column, order), ranged)


def _codes(column: pl.Series, order: pl.Series) -> Values:
    places = order.to_frame().with_row_index()
    joined = column.to_frame().join(places, "value", how="left", nulls_equal=True, maintain_order="left")
    return joined["index"].cast(pl.Int32).fill_null(-1).to_numpy()
