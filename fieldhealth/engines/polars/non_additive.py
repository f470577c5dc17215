"""The metrics that do not add up from batch to batch. They are computed from whole columns, in parallel."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import assert_never

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.sketches import FrequentItems, Sketch
from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.measured import labels, positions_in
from fieldhealth.engines.polars.expressions import sql_frame
from fieldhealth.engines.reader import Reader
from fieldhealth.engines.totals import Arrays
from fieldhealth.sources.table import is_text
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Values

CELL = "__cell"
_NUMPY_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)


class NonAdditiveMetrics:
    """`cells` has a row for each combination of the columns `by`, and the results come in its order."""

    def __init__(self, reader: Reader, rows: pl.DataFrame, cells: pl.DataFrame, by: Sequence[str]) -> None:
        self.reader, self.rows, self.size = reader, rows, cells.height
        self.by = [CELL] if by else []
        if by:
            self.rows = rows.with_columns(positions_in(cells.select(by), rows.select(by)).alias(CELL))

    def compute(self, wanted: Mapping[str, tuple[m.NonAdditive, list[str]]]) -> Arrays:
        sketched = {keys[0] for metric, keys in wanted.values() if isinstance(metric, m.Distribution)}
        if sketched:
            _ = self._order  # This sorts once, before the threads start.
        jobs: dict[tuple[str | None, str], list[str]] = {}  # The metrics that use one sorted column share a thread.
        for name, (metric, keys) in wanted.items():
            uses_sorted = isinstance(metric, m.Distribution) or (
                isinstance(metric, m.Frequent) and keys[0] in sketched and self.rows[keys[0]].dtype in _NUMPY_INTEGERS
            )
            jobs.setdefault((keys[0], "") if uses_sorted else (None, name), []).append(name)

        def run(job: tuple[str | None, str]) -> Arrays:
            ordered = self._sorted_by_cell(self.rows[job[0]]) if job[0] else []
            return {name: self._one(*wanted[name], ordered) for name in jobs[job]}

        return {name: values for found in parallel_map(run, jobs) for name, values in found.items()}

    def _one(self, metric: m.NonAdditive, keys: list[str], ordered: list[Values]) -> Values:
        match metric:
            case m.Distribution(runs=runs):
                return self._sketches(self.rows[keys[0]], ordered, runs)
            case m.Frequent(most=most) if ordered:
                return np.fromiter((_commonest_of_sorted(own, most) for own in ordered), object, self.size)
            case m.Frequent(most=most):
                return self._commonest(keys[0], most)
            case m.Formula(template):
                named = {f"_{at}": self.rows[key].cast(pl.Float64) for at, key in enumerate(keys)}
                return self._aggregated(template, pl.DataFrame(named), "a formula")
            case m.Aggregate(text, what):
                mentions = sandbox.expression(text, what, self.reader.table.name)
                return self._aggregated(text, sql_frame(self.reader.table, self.rows, mentions), what)
        assert_never(metric)

    @cached_property
    def _order(self) -> tuple[Values | slice, Values]:
        """The index that sorts the rows by cell, and the number of rows in each cell."""
        if not self.by:
            return slice(None), np.array([self.rows.height])
        cells = self.rows[CELL].to_numpy()
        if self.size <= 2**16:
            cells = cells.astype(np.uint16)  # NumPy has a fast radix sort for these.
        order = slice(None) if self.rows[CELL].is_sorted() else np.argsort(cells, kind="stable")
        return order, np.bincount(cells, minlength=self.size)

    def _sorted_by_cell(self, column: pl.Series) -> list[Values]:
        """Each cell's numbers, without the nulls."""
        order, sizes = self._order
        needs_cast = isinstance(column.dtype, pl.Decimal | pl.Int128 | pl.UInt128 | pl.Float16 | pl.Null)
        numbers = column.cast(pl.Float64) if needs_cast else column.to_physical()
        values = numbers.fill_null(0).to_numpy()[order]
        present = numbers.is_not_null().to_numpy()[order] if numbers.has_nulls() else None
        return [np.sort(values[span] if present is None else values[span][present[span]]) for span in _spans(sizes)]

    def _sketches(self, column: pl.Series, by_cell: list[Values], runs: int) -> Values:
        order, sizes = self._order
        is_exact = column.dtype.is_integer() or column.dtype.is_decimal()
        sketches = np.full(self.size, None, object)
        for cell, (span, own) in enumerate(zip(_spans(sizes), by_cell, strict=True)):
            if not len(own):
                continue
            sketch = Sketch.of(own, runs)
            if is_exact and sketch.needs_origin:
                ordered = column[span if isinstance(order, slice) else order[span]].drop_nulls().sort()
                offsets = (ordered - ordered.head(1)).cast(pl.Float64).to_numpy()
                sketch = Sketch.of(offsets, runs).counted_from(Decimal(ordered[0]))
            sketches[cell] = sketch
        return sketches

    def _commonest(self, key: str, most: int) -> Values:
        counts = self.rows.lazy().select(*self.by, key).drop_nulls(key).group_by(*self.by, key).len().collect()
        if not self.by:
            counts = counts.with_columns(pl.lit(0, pl.UInt32).alias(CELL))
        distinct = np.bincount(counts[CELL].to_numpy(), minlength=self.size)
        # A cell with too many values to list them all leaves out those that occur once.
        kept = counts.filter(pl.lit(pl.Series(distinct <= most)).gather(pl.col(CELL)) | (pl.col("len") > 1))
        if kept.height > 4 * most * self.size:  # Sorting counts is quicker than sorting values.
            kept = kept.filter(pl.col("len") >= pl.col("len").top_k(most).min().over(CELL))
        if is_text(kept[key].dtype):
            kept = kept.with_columns(pl.col(key).cast(pl.String))
        kept = kept.sort(CELL, "len", key, descending=[False, True, False])
        kept = kept.filter(pl.int_range(pl.len()).over(CELL) < most)
        values, sizes = labels(kept[key]), kept["len"].to_list()
        items = np.full(self.size, None, object)
        for cell, span in enumerate(_spans(np.bincount(kept[CELL].to_numpy(), minlength=self.size))):
            if distinct[cell]:
                items[cell] = FrequentItems(values[span], sizes[span], int(distinct[cell]))
        return items

    def _aggregated(self, text: str, rows: pl.DataFrame, what: str) -> Values:
        name = self.reader.table.name
        selected, grouped = (CELL, CELL) if self.by else ("0", "()")
        query = f"SELECT {selected}, CAST({sandbox.enclosed(text)} AS DOUBLE) FROM {sandbox.identifier(name)}"
        values = np.full(self.size, np.nan)
        with sandbox.converting_errors(what), sandbox.connect(self.reader.zone.key) as connection:
            sandbox.register(connection, {name: rows.with_columns(self.rows.select(self.by))})
            with sandbox.time_limit(connection.interrupt, self.reader.timeout):
                for cell, value in connection.execute(f"{query} GROUP BY {grouped}").fetchall():
                    values[cell] = value
        return values


def _commonest_of_sorted(ordered: Values, most: int) -> FrequentItems | None:
    if not len(ordered):
        return None
    edges = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    counts = edges[1:] - edges[:-1]
    least = max(np.partition(counts, -most)[-most], 2) if len(counts) > most else 1
    kept = (counts >= least).nonzero()[0]
    kept = kept[(-counts[kept]).argsort(kind="stable")[:most]]
    return FrequentItems(ordered[edges[kept]].tolist(), counts[kept].tolist(), len(counts))


def _spans(sizes: Values) -> list[slice]:
    """Return the slice of each cell, in rows that are sorted by cell."""
    return [slice(start, end) for start, end in pairwise([0, *sizes.cumsum()])]
