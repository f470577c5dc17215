"""Read the rows that a pass is about, in batches, and only the columns and row groups that it needs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from fieldhealth import sql
from fieldhealth.checks import Sql
from fieldhealth.checks.options import Timestamp
from fieldhealth.engines import stamps
from fieldhealth.engines.expressions import Expression
from fieldhealth.errors import Code, ConfigError, about
from fieldhealth.sources import Table, nan_to_null
from fieldhealth.thresholds import Values
from fieldhealth.windows import Window, pin

BATCH_ROWS = 250_000
PART = "part"

Chunk = pl.DataFrame | pl.LazyFrame


@dataclass(frozen=True)
class Selection:
    """All records, or with `span` those whose timestamp is in a window; then those that pass `where`.

    With `cuts`, the window is measured in parts, and each row has the number of its own in the column `PART`.
    """

    span: tuple[Timestamp, Window] | None
    where: str | None
    zone: ZoneInfo
    cuts: tuple[datetime, ...] = ()
    timeout: int = 600  # Seconds, for each SQL statement.
    now: datetime | None = None  # What ages are counted to.
    query: str | None = None  # A custom_sql test gets a pass of its own, so that its errors are its own.


@dataclass(frozen=True)
class Batch:
    rows: pl.DataFrame
    in_window: Values  # For each part, before the where filter.
    undated: int


class RowReader:
    """Building one checks the selection against the table, and reads no row."""

    def __init__(self, table: Table, selection: Selection, catalog: sql.Catalog) -> None:
        timestamp = selection.span[0] if selection.span else None
        # A window on a column leaves it to Polars to skip row groups.
        with table.reading():
            self.table = table = table if isinstance(timestamp, str) else table.whole(table, BATCH_ROWS)
        self.zone, self.now, self.timeout, self.catalog = selection.zone, selection.now, selection.timeout, catalog
        self.window = selection.span[1] if selection.span else None
        self._stamp: str | Expression | None = None
        self._where: Expression | None = None
        self.stamp_type: pl.DataType = pl.Null()
        if isinstance(timestamp, str):
            with about("timestamp"):
                column = table.column(timestamp, "time")
            self._stamp, self.stamp_type = column.key, column.dtype
        elif isinstance(timestamp, Sql):
            with about("timestamp"):
                self._stamp = Expression(
                    table, timestamp.sql, sql.NAMES["timestamp"], self.zone.key, catalog, self.timeout
                )
            self.stamp_type = self._stamp.dtype
            if not isinstance(self.stamp_type, pl.Date | pl.Datetime | pl.Null):
                message = f"{self._stamp.what} gives {self.stamp_type}, not a date or timestamp"
                raise ConfigError.of(Code.COLUMN_TYPE, message, "Cast it, as in created::timestamp.", ("timestamp",))
        self.parts = len(selection.cuts) + 1
        self.cut = stamps.cutter(self.stamp_type, selection.cuts, self.zone) if selection.cuts else None
        if selection.where is not None:
            with about("where"):
                self._where = Expression(
                    table, selection.where, sql.NAMES["where"], self.zone.key, catalog, self.timeout, "IS TRUE"
                )

    def chunks(self, keys: Collection[str]) -> Iterator[Chunk]:
        """At least one. Pass each to `batch`, from any thread."""
        expressions = [part for part in (self._stamp, self._where) if isinstance(part, Expression)]
        frame, used = self.table.frame, set(keys).union(*(part.keys for part in expressions)) - {PART}
        if isinstance(self._stamp, str):
            used.add(self._stamp)
            frame = frame.filter(self._inside(pl.col(self._stamp)) | pl.col(self._stamp).is_null())
        if not used:  # A frame needs a column to have rows.
            frame = frame.select(pl.repeat(None, pl.len()))
        else:
            frame = frame[sorted(used)] if isinstance(frame, pl.DataFrame) else frame.select(sorted(used))
        if any(part.mentions.subquery for part in expressions):
            yield frame  # In batches, the subquery would run for each.
        elif isinstance(frame, pl.DataFrame):  # Its slices take no memory, so they can be larger.
            yield from frame.iter_slices(2 * BATCH_ROWS) if frame.height > 2 * BATCH_ROWS else [frame]
        elif self.table.slices:
            yield from (frame.slice(offset, length) for offset, length in self.table.slices)
        else:
            batches = frame.collect_batches(chunk_size=BATCH_ROWS, maintain_order=False)
            yield next(batches, frame.clear())
            yield from batches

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
        return Batch(rows.filter(self._where.of(rows)) if self._where else rows, sizes, undated)

    def newest(self) -> datetime | None:
        """The latest timestamp in the window."""
        with self.table.reading():
            found = [self._stamps(self.batch(chunk).rows).max() for chunk in self.chunks(())]
        newest = max((stamp for stamp in found if isinstance(stamp, date)), default=None)
        if newest is None:
            return None
        return pin(newest if isinstance(newest, datetime) else datetime.combine(newest, time()), self.zone)

    def _inside(self, stamp: pl.Expr) -> pl.Expr:
        assert self.window
        return stamps.inside(stamp, self.stamp_type, self.window, self.zone)

    def _stamps(self, rows: pl.DataFrame) -> pl.Series:
        assert self._stamp
        return rows[self._stamp] if isinstance(self._stamp, str) else self._stamp.of(rows)
