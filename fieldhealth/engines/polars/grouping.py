"""The running totals of one grouping during a pass."""

from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

from fieldhealth.core.groups import Groups
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.measured import PART, arranged, check_size
from fieldhealth.engines.polars import distinct
from fieldhealth.engines.polars.aggregates import Aggregates, to_arrays
from fieldhealth.engines.polars.merge_buffer import MergeBuffer
from fieldhealth.engines.polars.non_additive import NonAdditiveMetrics
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.totals import present_name
from fieldhealth.metrics import Metric
from fieldhealth.thresholds import Values

# One batch's aggregates, what each distinct counter took from it, and the columns that are gathered whole.
Partial = tuple[pl.DataFrame, list[Any], pl.DataFrame]


class Grouping:
    def __init__(self, reader: RowReader, columns: tuple[str, ...], metrics: Collection[Metric]) -> None:
        self.columns, cut = columns, bool(reader.cut)
        self.keys = reader.group_keys(columns)
        self.by = tuple(dict.fromkeys([PART] * cut + self.keys))
        self.cut = cut
        self.aggregates = Aggregates(reader)
        self.aggregates.keys.update(self.by)
        self.finishers = {metric: self.aggregates.compile(metric) for metric in metrics}
        self.counters: dict[str, distinct.Counter] = {}
        self.partials = MergeBuffer()
        self.needed = sorted({*self.by, *(key for _, keys in self.aggregates.wholes.values() for key in keys)})
        self.gathered: list[pl.DataFrame] = []

    def count_across(self, first: pl.DataFrame, reread: distinct.Reread | None) -> None:
        """Distinct counts do not add up, so with more than one batch each needs a counter of its own."""
        for name, keys in self.aggregates.distincts.items():
            del self.aggregates.partial[name]
            self.counters[name] = distinct.counter(distinct.Key(self.by, keys), first, reread)

    def take_distinct(self, rows: pl.DataFrame, few: dict[str, pl.Series]) -> list[Any]:
        """Where a counter finds all the values of a column, they go in `few`, for patterns to use."""
        taken = [counter.take(rows) for counter in self.counters.values()]
        for counter, part in zip(self.counters.values(), taken, strict=True):
            if isinstance(counter, distinct.Few) and len(keys := counter.key.columns) == 1:
                few[keys[0]] = part[keys[0]]
        return taken

    def take_totals(self, rows: pl.LazyFrame, height: int) -> pl.DataFrame:
        return self._aggregate(rows, height, self.aggregates.partial.values())

    def take_wholes(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows[self.needed if self.aggregates.wholes else []]

    def add(self, partial: Partial) -> None:
        self.partials.add(partial[0], self._merge)
        for counter, part in zip(self.counters.values(), partial[1], strict=True):
            counter.add(part)
        if self.aggregates.wholes:
            self.gathered.append(partial[2])

    def finish(self) -> tuple[Groups, tuple[Values, Values] | None, dict[Metric, Values]]:
        totals = self.partials.total(self._merge)
        counted = parallel_map(lambda counter: counter.finish(), self.counters.values())
        for (name, counter), counts in zip(self.counters.items(), counted, strict=True):
            found = pl.lit(counts.item() if counts.height and not self.by else 0)
            if counts.height and self.by:
                totals = totals.join(counts.rename({"n": name}), self.by, how="left", nulls_equal=True)
                found = pl.col(name).fill_null(0)
            if counter.counts_surplus:
                found = pl.col(present_name(self.aggregates.distincts[name])) - found
            totals = totals.with_columns(found.cast(pl.Int64).alias(name))
        totals, groups, cells = arranged(totals, self.columns, self.keys, self.cut)
        arrays = to_arrays(totals.drop(self.by) if self.by else totals)
        if self.gathered:
            wholes = NonAdditiveMetrics(self.aggregates.reader, pl.concat(self.gathered), totals, self.by)
            arrays |= wholes.compute(self.aggregates.wholes)
        return groups, cells, {metric: finish(arrays) for metric, finish in self.finishers.items()}

    def _merge(self, parts: pl.DataFrame) -> pl.DataFrame:
        return self._aggregate(parts.lazy(), parts.height, self.aggregates.merged())

    def _aggregate(self, rows: pl.LazyFrame, height: int, aggregates: Iterable[pl.Expr]) -> pl.DataFrame:
        query = rows.group_by(self.by).agg(*aggregates) if self.by else rows.select(*aggregates)
        totals = query.collect(engine="streaming" if self.by and height > tuning.streaming_rows else "in-memory")
        check_size(totals.height, self.columns, self.cut)
        return totals
