"""What a profile measures of one column, by its type."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.groups import spelling
from fieldhealth.core.profile_columns import DRIFT, PROFILE
from fieldhealth.core.sketches import HUGE, Floats, FrequentItems, Sketch
from fieldhealth.core.windows import EPOCH
from fieldhealth.engines import Reader, timestamps
from fieldhealth.sources.table import is_text
from fieldhealth.store.profile_views import ITEMS_SHOWN
from fieldhealth.store.profiles import Record

CATEGORIES = 1_000  # So many of the commonest are kept to measure drift by.

Get = Callable[[m.Metric], Any]  # A metric's value in one cell.


class ColumnProfile:
    """`size` names the column with the sizes of its lists. A class is a category, even if it is a number."""

    def __init__(self, reader: Reader, name: str, size: str | None, is_class: bool) -> None:
        self.name, self.size, self.zone = name, size, reader.zone
        self.dtype = dtype = reader.table.column(name).dtype
        self.data_type = reader.table.type_name(name)
        self.is_number, self.is_time = dtype.is_numeric() and not is_class, isinstance(dtype, pl.Date | pl.Datetime)
        categories = is_class or is_text(dtype) or dtype == pl.Boolean
        self.sketch = m.Distribution(name) if self.is_number or self.is_time else None
        self.frequent = (
            m.Frequent(name, CATEGORIES if categories else ITEMS_SHOWN) if categories or dtype.is_integer() else None
        )
        self.plain: dict[str, m.Metric] = {}
        if self.is_number:
            self.plain |= {"mean": m.Mean(name), "min": m.Extreme(name, "min"), "max": m.Extreme(name, "max")}
        if is_text(dtype):
            self.plain |= {"min_length": m.Length(name, "min"), "max_length": m.Length(name, "max")}
            self.plain |= {"avg_length": m.MeanLength(name)}
        if size:
            self.plain |= {
                "min_size": m.Extreme(size, "min"),
                "max_size": m.Extreme(size, "max"),
                "avg_size": m.Mean(size),
            }
        counted = self.frequent or dtype.is_float() or self.is_time  # A sketch rounds decimals to floats.
        if not (counted or dtype.is_nested() or dtype in (pl.Object, pl.Null)):
            self.plain["distinct_count"] = m.Distinct(name)
        self.present, self.nans = m.Present(name), m.NaNs(name) if dtype.is_float() else None
        self.metrics = [it for it in (self.present, self.sketch, self.frequent, self.nans, *self.plain.values()) if it]

    @property
    def lacks(self) -> set[str]:
        """The numbers of the profile and drift tables that a column of its type never has."""
        categories = self.frequent and not self.is_number
        unused = {
            "mean stddev _zeros _nan avg_delta ks_ wasserstein population": not self.is_number,
            "min$ max$ median": not self.sketch,
            "_length": "min_length" not in self.plain,
            "_size": not self.size,
            "chi_ tv_ l_inf js_": not categories,
            "drift_score": not (categories or self.is_number),
        }
        words = "|".join(word for words, lacking in unused.items() if lacking for word in words.split())
        return {name for name in PROFILE | DRIFT if re.search(words, name) and self.dtype != pl.Null}

    def record(self, get: Get, rows: int) -> Record:
        count, nans = get(self.present), get(self.nans) if self.nans else 0
        numbers = {"count": count, "num_nulls": rows - count, "percent_null": 100 * (rows - count) / rows}
        numbers |= {"num_nan": nans, "percent_nan": 100 * nans / rows} if self.is_number else {}
        if not count:
            return Record(self.data_type, numbers | {"distinct_count": 0})
        for name, metric in self.plain.items():  # As text, a 32-bit 0.1 is 0.1.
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
        items = frequent and FrequentItems(list(map(spelling, frequent.values)), *frequent[1:])
        return Record(self.data_type, numbers, sketch if self.is_number else None, items)

    def _seconds(self, ticks: float) -> float:
        return -timestamps.age(int(ticks), self.dtype, EPOCH, self.zone)


def _shortest(values: Floats) -> Floats:
    """So that a 32-bit 0.1 has not drifted from a 64-bit one."""
    short = pl.Series(values).cast(pl.Float32).cast(pl.String).cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(short), short, values)
