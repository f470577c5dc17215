"""The running totals of one grouping during a pass."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.engines import distinct
from fieldhealth.engines.aggregates import Aggregates, present_name, to_arrays
from fieldhealth.engines.pile import Pile
from fieldhealth.engines.selection import PART, RowReader
from fieldhealth.errors import Code, ConfigError
from fieldhealth.groups import Groups
from fieldhealth.metrics import Metric
from fieldhealth.threads import side_by_side
from fieldhealth.thresholds import Values

MAX_GROUPS = 1_000_000
MAX_CELLS = 20_000_000  # Groups times windows, when many windows are measured at once.
STREAMING_ROWS = 50_000  # Polars' streaming engine starts slower, and groups faster.

# One batch's aggregates, and what each distinct counter took from it.
Partial = tuple[pl.DataFrame, list[Any]]


class Grouping:
    def __init__(self, reader: RowReader, columns: tuple[str, ...], metrics: Collection[Metric]) -> None:
        self.columns, table, cut = columns, reader.table, bool(reader.cut)
        self.keys = [table.column(name, "group").key for name in columns]
        self.by = tuple(dict.fromkeys([PART] * cut + self.keys))
        self.cut = cut
        self.aggregates = Aggregates(reader)
        self.aggregates.keys.update(self.by)
        self.finishers = {metric: self.aggregates.compile(metric) for metric in metrics}
        self.counters: dict[str, distinct.Counter] = {}
        self.partials = Pile()

    def count_across(self, first: pl.DataFrame, reread: distinct.Reread | None) -> None:
        """Distinct counts do not add up, so with more than one batch each needs a counter of its own."""
        for name, keys in self.aggregates.distinct.items():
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

    def add(self, partial: Partial) -> None:
        self.partials.add(partial[0], self._merge)
        for counter, part in zip(self.counters.values(), partial[1], strict=True):
            counter.add(part)

    def finish(self) -> tuple[Groups, tuple[Values, Values] | None, dict[Metric, Values]]:
        totals = self.partials.total(self._merge)
        counted = side_by_side(lambda counter: counter.finish(), self.counters.values())
        for (name, counter), counts in zip(self.counters.items(), counted, strict=True):
            found = pl.lit(counts.item() if counts.height and not self.by else 0)
            if counts.height and self.by:
                totals = totals.join(counts.rename({"n": name}), self.by, how="left", nulls_equal=True)
                found = pl.col(name).fill_null(0)
            if counter.counts_surplus:
                found = pl.col(present_name(self.aggregates.distinct[name])) - found
            totals = totals.with_columns(found.cast(pl.Int64).alias(name))
        totals = totals.sort(self.by, nulls_last=True) if self.by else totals
        groups, cells = totals, None
        if self.cut:
            groups, positions = _each_once(totals, self.by[1:])
            cells = totals[PART].to_numpy(), positions
        keys = list(zip(*(labels(groups[key]) for key in self.keys), strict=True)) if self.keys else [()]
        arrays = to_arrays(totals.drop(self.by) if self.by else totals)
        return Groups(self.columns, keys), cells, {metric: finish(arrays) for metric, finish in self.finishers.items()}

    def _merge(self, parts: pl.DataFrame) -> pl.DataFrame:
        return self._aggregate(parts.lazy(), parts.height, self.aggregates.merged())

    def _aggregate(self, rows: pl.LazyFrame, height: int, aggregates: Iterable[pl.Expr]) -> pl.DataFrame:
        query = rows.group_by(self.by).agg(*aggregates) if self.by else rows.select(*aggregates)
        totals = query.collect(engine="streaming" if self.by and height > STREAMING_ROWS else "in-memory")
        limit, what = (MAX_CELLS, "groups in all windows") if self.cut else (MAX_GROUPS, "groups")
        if totals.height > limit:
            message = f"grouping by {', '.join(self.columns)} makes more than {limit:,} {what}"
            hint = "Group by a coarser column, or narrow the rows with where."
            raise ConfigError.of(Code.LIMIT, message, hint)
        return totals


def _each_once(totals: pl.DataFrame, keys: tuple[str, ...]) -> tuple[pl.DataFrame, Values]:
    """The groups in order, and the position among them of each row's."""
    if not keys:
        return totals, np.zeros(totals.height, int)
    groups = totals.select(keys).unique().sort(keys, nulls_last=True).with_row_index()
    joined = totals.select(keys).join(groups, keys, how="left", nulls_equal=True, maintain_order="left")
    return groups, joined["index"].to_numpy()


def labels(keys: pl.Series) -> list[Any]:
    """As Python values, or as text where those would be out of range, or too coarse to tell the keys apart."""
    if keys.dtype in (pl.Float32, pl.Float16):
        keys = keys.cast(pl.String).cast(pl.Float64)
    if not keys.dtype.is_temporal():
        return keys.to_list()
    with suppress(ValueError, OverflowError, pl.exceptions.PanicException):
        if len(set(found := keys.to_list())) == keys.n_unique():
            return found
    return keys.dt.to_string("iso").to_list()
