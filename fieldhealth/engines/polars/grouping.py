"""The running totals of one grouping during a pass."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.measured import PART, Measured, check_size, most_cells, sort_totals
from fieldhealth.engines.polars import distinct
from fieldhealth.engines.polars.aggregates import Aggregates, to_arrays
from fieldhealth.engines.polars.earlier_rows import RepeatedKeys
from fieldhealth.engines.polars.key import Key
from fieldhealth.engines.polars.merge_buffer import MergeBuffer
from fieldhealth.engines.polars.non_additive import NonAdditiveMetrics
from fieldhealth.engines.polars.queries import count_returned
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.totals import present_name
from fieldhealth.metrics import Failing, Metric, Query
from fieldhealth.thresholds import Values


class BatchResult(NamedTuple):
    totals: pl.DataFrame
    for_counters: list[Any]  # What each distinct counter took from the batch.
    kept_rows: pl.DataFrame  # The columns that the non-additive metrics need.


class Grouping:
    """Any thread may call the `take` methods on a batch. One thread then calls `add` with what they returned."""

    def __init__(self, reader: RowReader, columns: tuple[str, ...], metrics: Collection[Metric]) -> None:
        self.reader, self.columns = reader, columns
        self.keys = reader.group_keys(columns)
        self.by = tuple(dict.fromkeys([PART, *self.keys] if reader.has_parts else self.keys))
        self.aggregates = Aggregates(reader)
        self.aggregates.keys.update(self.by)
        self.finishers = {metric: self.aggregates.compile(metric) for metric in metrics}
        self.counters: dict[str, distinct.Counter] = {
            name: RepeatedKeys(reader, Key(self.by, keys)) for name, keys in self.aggregates.repeated_keys.items()
        }
        self.totals = MergeBuffer()
        self.next_size_check = most_cells(reader.has_parts) // reader.parts
        self.kept_keys: list[str] = []
        self.kept_rows: list[pl.DataFrame] = []
        if non_additive := self.aggregates.non_additive_metrics.values():
            self.kept_keys = sorted({*self.by, *(key for _, keys in non_additive for key in keys)})

    def add_counters(self, first: pl.DataFrame) -> None:
        """Distinct counts do not add up, so with more than one batch each needs a counter of its own."""
        reread = self.reader.map_batches if isinstance(self.reader.table.frame, pl.LazyFrame) else None
        for name, keys in self.aggregates.distinct_keys.items():
            del self.aggregates.per_batch[name]
            self.counters[name] = distinct.counter(Key(self.by, keys), first, reread)

    def take_distinct(self, rows: pl.DataFrame, values: dict[str, pl.Series]) -> list[Any]:
        """Where a counter finds a column's distinct values, they are also put in `values`, for the row rules to use."""
        taken = [counter.take(rows) for counter in self.counters.values()]
        for counter, part in zip(self.counters.values(), taken, strict=True):
            if isinstance(counter, distinct.ValueSet) and len(keys := counter.key.columns) == 1:
                values[keys[0]] = part[keys[0]]
        return taken

    def take_totals(self, rows: pl.DataFrame, with_rules: pl.LazyFrame) -> pl.DataFrame:
        totals = self.aggregates.for_groups(rows) if self.by else self.aggregates.per_batch.values()
        return self._aggregate(with_rules, rows.height, totals)

    def take_kept(self, rows: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([rows.get_column(key) for key in self.kept_keys])

    def add(self, result: BatchResult) -> None:
        self.totals.add(result.totals, self._merge)
        self._refuse_too_many_groups()
        for counter, part in zip(self.counters.values(), result.for_counters, strict=True):
            counter.add(part)
        if self.aggregates.non_additive_metrics:
            self.kept_rows.append(result.kept_rows)

    def finish(self, in_window: Values, undated: int) -> Measured:
        totals = self._with_distinct_counts(self.totals.total(self._merge))
        totals, groups, cells = sort_totals(totals, self.columns, self.keys, self.reader.has_parts)
        arrays = to_arrays(totals.drop(self.by) if self.by else totals)
        arrays |= {name: np.array([total]) for name, total in self.aggregates.known.items()}
        if self.kept_rows:
            non_additive = NonAdditiveMetrics(self.reader, pl.concat(self.kept_rows), totals, self.by)
            arrays |= non_additive.compute(self.aggregates.non_additive_metrics)
        values = {metric: finish(arrays) for metric, finish in self.finishers.items()}
        for metric in values:
            if isinstance(metric, Failing) and isinstance(metric.rule, Query):
                values[metric] = count_returned(self.reader, metric.rule, groups)
        return Measured(groups, cells, values, in_window, undated)

    def _refuse_too_many_groups(self) -> None:
        """Check the limit on groups as the batches arrive, before their totals fill the memory."""
        rows = sum(part.height for part in self.totals.parts)
        if not self.keys or rows <= self.next_size_check:
            return
        self.next_size_check = 2 * rows
        cells = pl.concat((part.select(self.by) for part in self.totals.parts), how="vertical_relaxed")
        windows = self.reader.parts - cells.select(pl.min(PART)).item() if self.reader.has_parts else 1
        groups = cells.drop(PART, strict=False)
        if groups.hash_rows().approx_n_unique() * windows > most_cells(self.reader.has_parts):  # type: ignore[operator]
            check_size(groups.n_unique(), self.columns, self.reader.has_parts, windows)

    def _with_distinct_counts(self, totals: pl.DataFrame) -> pl.DataFrame:
        counted = parallel_map(lambda counter: counter.finish(), self.counters.values())
        for (name, counter), counts in zip(self.counters.items(), counted, strict=True):
            if counts.is_empty():
                count = pl.lit(0)
            elif self.by:
                totals = totals.join(counts.rename({"n": name}), self.by, how="left", nulls_equal=True)
                count = pl.col(name).fill_null(0)
            else:
                count = pl.lit(counts.item())
            if counter.counts_duplicates:
                count = pl.col(present_name(self.aggregates.distinct_keys[name])) - count
            totals = totals.with_columns(count.cast(pl.Int64).alias(name))
        return totals

    def _merge(self, parts: pl.DataFrame) -> pl.DataFrame:
        return self._aggregate(parts.lazy(), parts.height, self.aggregates.merged())

    def _aggregate(self, rows: pl.LazyFrame, height: int, aggregates: Iterable[pl.Expr]) -> pl.DataFrame:
        query = rows.group_by(self.by).agg(*aggregates) if self.by else rows.select(*aggregates)
        totals = query.collect(engine="streaming" if self.by and height > tuning.streaming_rows else "in-memory")
        check_size(totals.height, self.columns, self.reader.has_parts)
        return totals
