"""One pass over a table: every metric of every grouping, from one read of the rows."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypeVar

import polars as pl

from fieldhealth.engines import distinct
from fieldhealth.engines.aggregates import Aggregates, present_name
from fieldhealth.engines.pile import Pile
from fieldhealth.engines.selection import Batch, RowReader
from fieldhealth.errors import Code, ConfigError
from fieldhealth.groups import Groups
from fieldhealth.matching import mismatches
from fieldhealth.metrics import Metric
from fieldhealth.sources import Table
from fieldhealth.thresholds import Values

MAX_GROUPS = 1_000_000
MAX_THREADS = 16

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Measured:
    """Each metric has one value for each group. `in_window` counts the rows before the where filter."""

    groups: Groups
    values: dict[Metric, Values]
    in_window: int
    undated: int


def measure(
    reader: RowReader, wanted: Mapping[tuple[str, ...], Collection[Metric]], advance: Callable[[int], None]
) -> dict[tuple[str, ...], Measured]:
    """Compute the metrics that are wanted for each grouping."""
    groupings = [_Grouping(reader.table, columns, metrics) for columns, metrics in wanted.items()]
    masks = {name: mask for grouping in groupings for name, mask in grouping.aggregates.masks.items()}

    def reread(keys: list[str], pick: Callable[[pl.DataFrame], pl.DataFrame]) -> Iterator[pl.DataFrame]:
        return _side_by_side(lambda rows: pick(reader.narrow(rows).rows), reader.chunks(keys))

    def work(batch: Batch) -> tuple[int, int, list[Any]]:
        found = (mismatches(batch.rows[key], rule).alias(name) for name, (key, rule) in masks.items())
        rows = batch.rows.hstack(list(found))
        return batch.in_window, batch.undated, [grouping.take(rows) for grouping in groupings]

    in_window = undated = 0
    with reader.table.reading():
        chunks = reader.chunks({key for grouping in groupings for key in grouping.aggregates.keys})
        ahead = list(islice(chunks, 2))
        for grouping in groupings:
            if len(ahead) == 1:
                grouping.count_in_place()
            else:
                grouping.count_across(
                    ahead[0], reread if isinstance(reader.table.frame, pl.LazyFrame) else None
                )
        for rows, nulls, taken in _side_by_side(
            lambda rows: work(reader.narrow(rows)), chain(iter(ahead), chunks)
        ):
            ahead.clear()
            in_window, undated = in_window + rows, undated + nulls
            for grouping, part in zip(groupings, taken, strict=True):
                grouping.add(part)
            advance(rows)
        return {grouping.columns: Measured(*grouping.finish(), in_window, undated) for grouping in groupings}


def _side_by_side(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on threads, with few items in flight. Polars and NumPy release the interpreter's lock."""
    items = iter(items)
    ahead = deque(islice(items, 2))
    if len(ahead) < 2:
        yield from map(function, ahead)
        return
    threads = min(pl.thread_pool_size(), MAX_THREADS) + 1
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[R]] = deque(pool.submit(function, ahead.popleft()) for _ in range(2))
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class _Grouping:
    def __init__(self, table: Table, columns: tuple[str, ...], metrics: Collection[Metric]) -> None:
        self.columns = columns
        self.keys = [table.column(name, "group").key for name in columns]
        self.by = tuple(dict.fromkeys(self.keys))
        self.aggregates = Aggregates(table)
        self.aggregates.keys.update(self.by)
        self.finishers = {metric: self.aggregates.compile(metric) for metric in metrics}
        self.counters: dict[str, distinct.Counter] = {}
        self.partials = Pile(lambda parts: self._aggregate(parts, self.aggregates.merge.values()))

    def count_in_place(self) -> None:
        """A single batch has nothing to merge, so its distinct counts join the other aggregates."""
        for name, keys in self.aggregates.distinct.items():
            whole = pl.all_horizontal(pl.col(keys).is_not_null())
            values = pl.col(keys[0]).drop_nulls() if len(keys) == 1 else pl.struct(keys).filter(whole)
            self.aggregates.partial[name] = values.n_unique().cast(pl.Int64).alias(name)

    def count_across(self, first: pl.DataFrame, reread: distinct.Reread | None) -> None:
        for name, keys in self.aggregates.distinct.items():
            self.counters[name] = distinct.counter(distinct.Key(self.by, keys), first, reread)

    def take(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[Any]]:
        partial = self._aggregate(rows, self.aggregates.partial.values())
        return partial, [counter.take(rows) for counter in self.counters.values()]

    def add(self, taken: tuple[pl.DataFrame, list[Any]]) -> None:
        self.partials.add(taken[0])
        for counter, part in zip(self.counters.values(), taken[1], strict=True):
            counter.add(part)

    def finish(self) -> tuple[Groups, dict[Metric, Values]]:
        totals = self.partials.total()
        counted = _side_by_side(lambda counter: counter.finish(), self.counters.values())
        for (name, counter), counts in zip(self.counters.items(), counted, strict=True):
            found = pl.lit(0)
            if counts.height and self.by:
                totals = totals.join(counts.rename({"n": name}), self.by, how="left", nulls_equal=True)
                found = pl.col(name).fill_null(0)
            elif counts.height:
                found = pl.lit(counts.item())
            present = pl.col(present_name(self.aggregates.distinct[name]))
            totals = totals.with_columns(
                (present - found if counter.counts_surplus else found).cast(pl.Int64).alias(name)
            )
        if self.by:
            totals = totals.sort(self.by, nulls_last=True)
        keys = list(zip(*(totals[key].to_list() for key in self.keys), strict=True)) if self.by else [()]
        return Groups(self.columns, keys), {
            metric: finish(totals) for metric, finish in self.finishers.items()
        }

    def _aggregate(self, rows: pl.DataFrame, aggregates: Iterable[pl.Expr]) -> pl.DataFrame:
        query = rows.lazy().group_by(self.by).agg(*aggregates) if self.by else rows.lazy().select(*aggregates)
        totals = query.collect(engine="in-memory")
        if totals.height > MAX_GROUPS:
            message = f"grouping by {', '.join(self.columns)} makes more than {MAX_GROUPS:,} groups"
            raise ConfigError.of(
                Code.LIMIT, message, "Group by a coarser column, or narrow the rows with where."
            )
        return totals
