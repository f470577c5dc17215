"""What a profile measures of one column, by its type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.groups import spelling
from fieldhealth.core.profile_columns import PROFILE
from fieldhealth.core.sketches import HUGE, Floats, FrequentItems, Sketch
from fieldhealth.core.windows import EPOCH
from fieldhealth.engines import Reader, timestamps
from fieldhealth.sources.table import is_text
from fieldhealth.store.profile_views import ITEMS_SHOWN
from fieldhealth.store.profiles import Numbers, Record

CATEGORIES = 1_000  # This many of a column's commonest values are kept, to measure drift.

Get = Callable[[m.Metric], Any]  # Returns a metric's value for one window, slice and model.

_ONLY_OF_NUMBERS = {
    *("mean", "stddev", "num_zeros", "percent_zeros", "num_nan", "percent_nan", "avg_delta", "percent_zeros_delta"),
    *("ks_statistic", "ks_pvalue", "wasserstein_distance", "population_stability_index"),
}
_ONLY_OF_CATEGORIES = {
    "chi_squared_statistic",
    "chi_squared_pvalue",
    "tv_distance",
    "l_infinity_distance",
    "js_distance",
}


class ColumnProfile:
    """`size` names a computed column with the sizes of this one's lists.

    `is_class` says that it holds a model's classes, which count as categories even if they are numbers.
    """

    def __init__(self, reader: Reader, name: str, size: str | None, is_class: bool) -> None:
        self.name, self.size, self.zone = name, size, reader.zone
        self.dtype = dtype = reader.table.column(name).dtype
        self.data_type = reader.table.type_name(name)
        self.is_number = dtype.is_numeric() and not is_class
        self.is_time = isinstance(dtype, pl.Date | pl.Datetime)
        self.is_category = is_class or is_text(dtype) or dtype == pl.Boolean
        self.present = m.Present(name)
        self.nans = m.NaNs(name) if dtype.is_float() else None
        self.sketch = m.Distribution(name) if self.is_number or self.is_time else None
        self.frequent = None
        if self.is_category or dtype.is_integer():
            self.frequent = m.Frequent(name, CATEGORIES if self.is_category else ITEMS_SHOWN)
        self.direct: dict[str, m.Metric] = {}  # The statistics that are each the value of one metric.
        if self.is_number:
            self.direct.update(mean=m.Mean(name), min=m.Extreme(name, "min"), max=m.Extreme(name, "max"))
        if is_text(dtype):
            self.direct.update(min_length=m.Length(name, "min"), max_length=m.Length(name, "max"))
            self.direct.update(avg_length=m.MeanLength(name))
        if size:
            self.direct.update(min_size=m.Extreme(size, "min"), max_size=m.Extreme(size, "max"), avg_size=m.Mean(size))
        # Frequent items and sketches count the distinct values too, but a sketch rounds decimals to floats.
        is_counted = self.frequent or dtype.is_float() or self.is_time
        if not (is_counted or dtype.is_nested() or dtype in (pl.Object, pl.Null)):
            self.direct["distinct_count"] = m.Distinct(name)
        self.metrics = list(filter(None, (self.present, self.sketch, self.frequent, self.nans, *self.direct.values())))

    @property
    def lacks(self) -> set[str]:
        """The numbers of the profile and drift tables that a column of this type never has."""
        lacking: set[str] = set()
        if self.dtype == pl.Null:  # Its type is not known yet.
            return lacking
        if not self.is_number:
            lacking |= _ONLY_OF_NUMBERS
        if not self.is_category:
            lacking |= _ONLY_OF_CATEGORIES
        if not (self.is_number or self.is_category):
            lacking.add("drift_score")
        if not self.sketch:
            lacking |= {"min", "max", "median"}
        lengths = {"min_length", "max_length", "avg_length", "min_size", "max_size", "avg_size"}
        return lacking | lengths.difference(self.direct)

    def record(self, get: Get, rows: int) -> Record:
        count = get(self.present)
        numbers = {"count": count, "num_nulls": rows - count, "percent_null": 100 * (rows - count) / rows}
        if self.is_number:
            nans = get(self.nans) if self.nans else 0
            numbers |= {"num_nan": nans, "percent_nan": 100 * nans / rows}
        if not count:
            return Record(self.data_type, numbers | {"distinct_count": 0})
        for name, metric in self.direct.items():  # Going through text keeps a 32-bit 0.1 from becoming 0.10000000149.
            numbers[name] = get(metric) if PROFILE[name].dtype.is_integer() else float(str(get(metric)))
        sketch: Sketch | None = get(self.sketch) if self.sketch else None
        frequent: FrequentItems | None = get(self.frequent) if self.frequent else None
        if counted := frequent or sketch:
            numbers.setdefault("distinct_count", counted.distinct)
        if "distinct_count" in numbers:
            numbers["percent_distinct"] = 100 * numbers["distinct_count"] / count
        if sketch:
            if self.dtype == pl.Float32:
                sketch = sketch._replace(values=_shortest(sketch.values))
            least, low, high, most = sketch.at([1, (count + 1) // 2, count // 2 + 1, count]).tolist()
            if self.is_time:
                least, low, high, most = map(self._seconds, (least, low, high, most))
                numbers |= {"min": least, "max": most}
            else:
                numbers |= {"num_zeros": sketch.zeros, "percent_zeros": 100 * sketch.zeros / count}
                if count > 1 and max(-least, most) < HUGE:
                    numbers["stddev"] = math.sqrt(sketch.squares / (count - 1))
            numbers["median"] = None if math.isnan(low + high) else (low + high) / 2
        items = frequent._replace(values=list(map(spelling, frequent.values))) if frequent else None
        return Record(self.data_type, numbers, sketch if self.is_number else None, items)

    def _seconds(self, ticks: float) -> float:
        """Convert a timestamp to seconds since 1970."""
        return -timestamps.age(int(ticks), self.dtype, EPOCH, self.zone)


def holds_times(numbers: Numbers) -> bool:
    """Whether these are the statistics of a column of times, whose extremes and median are seconds since 1970."""
    return "min" in numbers and "mean" not in numbers


def _shortest(values: Floats) -> Floats:
    """Round 32-bit floats to their shortest decimals, so that a 32-bit 0.1 shows no drift from a 64-bit one."""
    short = pl.Series(values).cast(pl.Float32).cast(pl.String).cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(short), short, values)
