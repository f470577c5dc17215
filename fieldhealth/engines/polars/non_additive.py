"""The metrics that do not add up from batch to batch. Their columns are gathered, and worked on side by side."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import assert_never

import numpy as np
import polars as pl

from fieldhealth import metrics as m
from fieldhealth.core.sketches import FrequentItems, Sketch
from fieldhealth.core.threads import parallel_map
from fieldhealth.engines.measured import labels
from fieldhealth.engines.polars.expressions import sql_frame
from fieldhealth.engines.reader import Reader
from fieldhealth.engines.totals import Arrays
from fieldhealth.sources.table import is_text
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Values

CELL = "__cell"


class NonAdditiveMetrics:
    """`cells` has each value of `by` once. The results are in its order."""

    def __init__(self, reader: Reader, rows: pl.DataFrame, cells: pl.DataFrame, by: Sequence[str]) -> None:
        self.reader, self.size, self.by = reader, cells.height, [CELL] * bool(by)
        if by:
            cells = cells.select(by).with_row_index(CELL)
            found = rows.select(by).join(cells, by, how="left", nulls_equal=True, maintain_order="left")
            rows = rows.with_columns(found[CELL])
        self.rows = rows

    def compute(self, wanted: Mapping[str, tuple[m.Whole, list[str]]]) -> Arrays:
        if any(isinstance(metric, m.Distribution) for metric, _ in wanted.values()):
            _ = self._order
        return dict(zip(wanted, parallel_map(lambda pair: self._one(*pair), wanted.values()), strict=True))

    def _one(self, metric: m.Whole, keys: list[str]) -> Values:
        match metric:
            case m.Distribution(runs=runs):
                return self._sketches(self.rows[keys[0]], runs)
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
        """What puts the rows in the order of their cells, and where each cell then ends."""
        if not self.by:
            return slice(None), np.array([self.rows.height])
        cells = self.rows[CELL].to_numpy()
        cells = cells.astype(np.uint16) if self.size <= 2**16 else cells  # These are sorted by their digits.
        order = slice(None) if self.rows[CELL].is_sorted() else np.argsort(cells, kind="stable")
        return order, np.bincount(cells, minlength=self.size).cumsum()

    def _sketches(self, column: pl.Series, runs: int) -> Values:
        (order, ends), found = self._order, np.full(self.size, None, object)
        exact = column if column.dtype.is_integer() or column.dtype.is_decimal() else None
        wide = isinstance(column.dtype, pl.Decimal | pl.Int128 | pl.UInt128 | pl.Float16 | pl.Null)
        column = column.cast(pl.Float64) if wide else column.to_physical()
        values = column.fill_null(0).to_numpy()[order]
        present = column.is_not_null().to_numpy()[order] if column.has_nulls() else None
        for cell, part in enumerate(map(slice, [0, *ends[:-1]], ends)):
            if len(own := values[part] if present is None else values[part][present[part]]):
                found[cell] = Sketch.of(np.sort(own), runs)
                if exact is not None and found[cell].needs_origin:
                    ordered = exact[part if isinstance(order, slice) else order[part]].drop_nulls().sort()
                    offsets = (ordered - ordered.head(1)).cast(pl.Float64).to_numpy()
                    found[cell] = Sketch.of(offsets, runs).counted_from(Decimal(ordered[0]))
        return found

    def _commonest(self, key: str, most: int) -> Values:
        counts = self.rows.lazy().select(*self.by, key).drop_nulls(key).group_by(*self.by, key).len().collect()
        counts = counts if self.by else counts.with_columns(pl.lit(0, pl.UInt32).alias(CELL))
        distinct = np.bincount(counts[CELL].to_numpy(), minlength=self.size)
        kept = counts.filter(pl.lit(pl.Series(distinct <= most)).gather(pl.col(CELL)) | (pl.col("len") > 1))
        if kept.height > 4 * most * self.size:  # Sorting counts is quicker than sorting values.
            kept = kept.filter(pl.col("len") >= pl.col("len").top_k(most).min().over(CELL))
        kept = kept.with_columns(pl.col(key).cast(pl.String)) if is_text(kept[key].dtype) else kept
        kept = kept.sort(CELL, "len", key, descending=[False, True, False])
        kept = kept.filter(pl.int_range(pl.len()).over(CELL) < most)
        values, sizes = labels(kept[key]), kept["len"].to_list()
        ends, found = np.bincount(kept[CELL].to_numpy(), minlength=self.size).cumsum(), np.full(self.size, None, object)
        for cell, part in enumerate(map(slice, [0, *ends[:-1]], ends)):
            found[cell] = FrequentItems(values[part], sizes[part], int(distinct[cell])) if distinct[cell] else None
        return found

    def _aggregated(self, text: str, rows: pl.DataFrame, what: str) -> Values:
        name, found = self.reader.table.name, np.full(self.size, np.nan)
        query = (
            f"SELECT {CELL if self.by else 0}, CAST({sandbox.enclosed(text)} AS DOUBLE) FROM {sandbox.identifier(name)}"
        )
        with sandbox.explained(what), sandbox.connect(self.reader.zone.key) as connection:
            sandbox.register(connection, {name: rows.with_columns(self.rows.select(self.by))})
            with sandbox.limited(connection.interrupt, self.reader.timeout):
                for cell, value in connection.execute(f"{query} GROUP BY {CELL if self.by else '()'}").fetchall():
                    found[cell] = value
        return found
