"""Read the rows that a pass is about, in batches, and only the columns and row groups that it needs."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from fieldhealth.checks import Sql
from fieldhealth.core.errors import at_setting
from fieldhealth.core.text import quoted
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.engines import timestamps
from fieldhealth.engines.measured import PART
from fieldhealth.engines.polars.expressions import Expression
from fieldhealth.engines.reader import OtherTables, Reader, Selection, nan_key
from fieldhealth.sources import Table, nan_to_null
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Values

BATCH_COLUMNS = 12  # With more, a batch from a file has fewer rows, down to a quarter.

T = TypeVar("T")
Chunk = pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True)
class Batch:
    rows: pl.DataFrame
    in_window: Values  # For each part, before the where filter.
    undated: int


class RowReader(Reader):
    def __init__(self, table: Table, selection: Selection, others: OtherTables) -> None:
        timestamp, catalog = selection.span[0] if selection.span else None, others.frames
        self.size = max(
            tuning.batch_rows * BATCH_COLUMNS // max(len(table.schema), BATCH_COLUMNS), tuning.batch_rows // 4
        )
        # A window on a column leaves it to Polars to skip row groups.
        with table.reading():
            table = table if isinstance(timestamp, str) else table.whole(table, self.size)
        super().__init__(table, selection, others)
        self._stamp: str | Expression | None = None
        self._where: Expression | None = None
        if isinstance(timestamp, str):
            with at_setting("timestamp"):
                column = table.column(timestamp, "time")
            self._stamp, self.stamp_type = column.key, column.dtype
        elif isinstance(timestamp, Sql):
            with at_setting("timestamp"):
                self._stamp = Expression(
                    table, timestamp.sql, sandbox.NAMES["timestamp"], self.zone.key, catalog, self.timeout
                )
            self.stamp_type = self._stamp.dtype
            self._check_stamp()
        self.cut = timestamps.cutter(self.stamp_type, selection.cuts, self.zone) if selection.cuts else None
        if selection.where is not None:
            with at_setting("where"):
                self._where = Expression(
                    table, selection.where, sandbox.NAMES["where"], self.zone.key, catalog, self.timeout, "IS TRUE"
                )
        computed = [
            Expression(table, text, f"the slice {quoted(text)}", self.zone.key, catalog, self.timeout)
            for text in selection.computed
        ]
        self.table = table.extended({text: it.dtype for text, it in zip(selection.computed, computed, strict=True)})
        self._computed = {f"c{at}": it for at, it in enumerate(computed, len(table.names))}

    def chunks(self, keys: Collection[str]) -> Iterator[Chunk]:
        """At least one. Pass each to `batch`, from any thread."""
        expressions = [part for part in (self._stamp, self._where) if isinstance(part, Expression)]
        keys = {*keys, *([self.only.key] if self.only else ())}
        expressions += (part for key, part in self._computed.items() if key in keys)
        frame, used = self.table.frame, keys.union(*(part.keys for part in expressions)) - {PART}
        if nans := {nan_key(key): key for key in self.table.schema if key[0] == "c" and nan_key(key) in used}:
            frame = frame.with_columns(**{name: pl.when(pl.col(key).is_nan()).then(True) for name, key in nans.items()})
        if isinstance(self._stamp, str):
            used.add(self._stamp)
            frame = frame.filter(self._inside(pl.col(self._stamp)) | pl.col(self._stamp).is_null())
        if not used:  # A frame needs a column to have rows.
            count = self.table.count_rows
            rows = count() if count else frame.select(pl.len()).lazy().collect().item()
            frame = pl.repeat(None, rows, eager=True).to_frame()
        else:
            frame = frame[sorted(used)] if isinstance(frame, pl.DataFrame) else frame.select(sorted(used))
        if not used or any(part.mentions.subquery for part in expressions):
            yield frame  # In batches, a subquery would run for each.
        elif isinstance(frame, pl.DataFrame):
            yield from frame.iter_slices(tuning.batch_rows) if frame.height > tuning.batch_rows else [frame]
        elif self.table.slices:
            yield from (frame.slice(offset, length) for offset, length in self.table.slices)
        else:
            batches = frame.collect_batches(chunk_size=self.size, maintain_order=False)
            yield next(batches, frame.clear())
            yield from batches

    def each(self, keys: Collection[str], work: Callable[[pl.DataFrame], T]) -> Iterator[T]:
        """What `work` makes of each batch."""
        return parallel_map(lambda chunk: work(self.batch(chunk).rows), self.chunks(keys))

    def batch(self, chunk: Chunk) -> Batch:
        rows, undated = nan_to_null(chunk if isinstance(chunk, pl.DataFrame) else chunk.collect()), 0
        if self._stamp:
            found = self._stamps(rows)
            undated = found.null_count()
            if self.cut:
                rows = rows.with_columns(self.cut(found).alias(PART))
            if undated or isinstance(self._stamp, Expression):
                rows = rows.filter(self._inside(pl.lit(found)))
        sizes = np.bincount(rows[PART], minlength=self.parts) if self.cut else np.array([rows.height])
        rows = rows.filter(self._where.of(rows)) if self._where else rows
        if computed := [part.of(rows).alias(key) for key, part in self._computed.items() if key in rows]:
            rows = nan_to_null(rows.with_columns(computed))
        return Batch(rows.filter(self.only.holds) if self.only else rows, sizes, undated)

    def _extreme(self, end: Literal["min", "max"]) -> date | None:
        with self.table.reading():
            found = [getattr(self._stamps(self.batch(chunk).rows), end)() for chunk in self.chunks(())]
        return (min if end == "min" else max)((stamp for stamp in found if isinstance(stamp, date)), default=None)

    def _inside(self, stamp: pl.Expr) -> pl.Expr:
        assert self.window
        return timestamps.inside(stamp, self.stamp_type, self.window, self.zone)

    def _stamps(self, rows: pl.DataFrame) -> pl.Series:
        assert self._stamp
        return rows[self._stamp] if isinstance(self._stamp, str) else self._stamp.of(rows)
