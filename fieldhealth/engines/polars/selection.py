"""Read the rows that a pass is about, in batches, and only the columns and row groups that it needs."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from fieldhealth.checks import Sql
from fieldhealth.core.codes import RowCode
from fieldhealth.core.errors import at_setting
from fieldhealth.core.text import quoted
from fieldhealth.core.threads import parallel_map, thread_count
from fieldhealth.core.tuning import tuning
from fieldhealth.core.value_classes import value_class
from fieldhealth.engines import timestamps
from fieldhealth.engines.measured import PART
from fieldhealth.engines.polars import codes
from fieldhealth.engines.polars.expressions import Expression, rule_mentions
from fieldhealth.engines.reader import OtherTables, Reader, Selection, nan_key
from fieldhealth.metrics import Violation
from fieldhealth.sources import Table, nan_to_null
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Values

BATCH_COLUMNS = 12  # A batch from a file with more columns has fewer rows, down to a quarter of the usual number.
TICKS = "ticks"  # The column with each row's timestamp, when several windows are compared with earlier rows.

T = TypeVar("T")
Chunk = pl.DataFrame | pl.LazyFrame  # The rows of a batch before they are filtered, and perhaps before they are read.


@value_class
class Batch:
    rows: pl.DataFrame
    in_window: Values  # The rows of each part, before the where filter.
    undated: int


class RowReader(Reader):
    """Applies the selection to a file or a frame, batch by batch."""

    def __init__(self, table: Table, selection: Selection, others: OtherTables) -> None:
        timestamp = selection.span[0] if selection.span else None
        scaled_rows = tuning.batch_rows * BATCH_COLUMNS // max(len(table.schema), BATCH_COLUMNS)
        self._batch_rows = max(scaled_rows, tuning.batch_rows // 4)
        if not isinstance(timestamp, str):  # With a timestamp column, Polars skips the row groups outside the window.
            with table.reading(gives_rows=False):
                table = table.for_full_scan(table, self._batch_rows)
        super().__init__(table, selection, others)

        def compiled(text: str, what: str, is_filter: bool = False) -> Expression:
            return Expression(table, text, what, self.zone.key, self.catalog, self.timeout, is_filter)

        self._stamp: str | Expression | None = None
        self._where: Expression | None = None
        if isinstance(timestamp, str):
            with at_setting("timestamp"):
                column = table.column(timestamp, "time")
            self._stamp, self.timestamp_type = column.key, column.dtype
        elif isinstance(timestamp, Sql):
            with at_setting("timestamp"):
                self._stamp = compiled(timestamp.sql, sandbox.SETTING_LABELS["timestamp"])
            self.timestamp_type = self._stamp.dtype
            self._check_stamp()
        self.has_parts = bool(selection.cuts)
        edges = [timestamps.edge(moment, self.timestamp_type, self.zone) for moment in selection.cuts]
        self._part_starts = pl.Series(edges, dtype=pl.Int64)
        if selection.where is not None:
            with at_setting("where"):
                self._where = compiled(selection.where, sandbox.SETTING_LABELS["where"], is_filter=True)
        computed = [(text, compiled(text, f"the slice {quoted(text)}")) for text in selection.computed]
        self.table = table.extended({text: expression.dtype for text, expression in computed})
        self._computed = {f"c{at}": expression for at, (_, expression) in enumerate(computed, len(table.names))}
        self._codes: dict[str, RowCode] = {}

    @property
    def selects_all_rows(self) -> bool:
        return not (self._stamp or self._where or self.extra_condition)

    def chunks(self, keys: Collection[str]) -> Iterator[Chunk]:
        """Yield at least one chunk with these columns. Any thread can then pass a chunk to `batch`."""
        used = set(keys) - {PART}
        if self.extra_condition:
            used.add(self.extra_condition.key)
        used.update(*(codes.source_keys(code, self.table) for key, code in self._codes.items() if key in used))
        expressions = [sql for sql in (self._stamp, self._where) if isinstance(sql, Expression)]
        expressions += [sql for key, sql in self._computed.items() if key in used]
        used.update(*(sql.keys for sql in expressions))
        frame = self.table.frame
        if nans := {nan_key(key): key for key in self.table.schema if key[0] == "c" and nan_key(key) in used}:
            frame = frame.with_columns(**{name: pl.when(pl.col(key).is_nan()).then(True) for name, key in nans.items()})
        if isinstance(self._stamp, str):
            used.add(self._stamp)
            frame = frame.filter(self._inside(pl.col(self._stamp)) | pl.col(self._stamp).is_null())
        if not used:  # Only the number of rows is wanted, but a frame needs a column to have rows.
            count = self.table.count_rows
            rows = count() if count else frame.select(pl.len()).lazy().collect().item()
            yield pl.repeat(None, rows, eager=True).to_frame()
            return
        frame = frame[sorted(used)] if isinstance(frame, pl.DataFrame) else frame.select(sorted(used))
        if any(sql.mentions.subquery for sql in expressions):
            yield frame  # One chunk, so that the subquery runs once.
        elif isinstance(frame, pl.DataFrame):
            yield from _equal_batches(frame)
        elif self.table.slices:
            yield from (frame.slice(offset, length) for offset, length in self.table.slices)
        else:
            # In any other order, the same file would give other samples, and so other roles and causes, in each run.
            batches = frame.collect_batches(chunk_size=self._batch_rows, maintain_order=True)
            yield next(batches, frame.clear())
            yield from batches

    def map_batches(self, keys: Collection[str], work: Callable[[pl.DataFrame], T]) -> Iterator[T]:
        """Read these columns, and yield the result of `work` for each batch."""
        return parallel_map(lambda chunk: work(self.batch(chunk).rows), self.chunks(keys))

    def batch(self, chunk: Chunk) -> Batch:
        """Read a chunk, keep its selected rows, and add their part numbers and computed columns."""
        rows = nan_to_null(chunk if isinstance(chunk, pl.DataFrame) else chunk.collect())
        undated = 0
        if self._stamp:
            stamps = self._stamps(rows)
            undated = stamps.null_count()
            if self.has_parts:
                ticks = stamps.to_physical().cast(pl.Int64)
                rows = rows.with_columns(self._parts_of(ticks).alias(PART))
                if self.earlier:
                    rows = rows.with_columns(ticks.alias(TICKS))
            if undated or isinstance(self._stamp, Expression):  # Otherwise `chunks` has filtered them already.
                rows = rows.filter(self._inside(pl.lit(stamps)))
        in_window = self._rows_by_part(rows[PART]) if self.has_parts else np.array([rows.height])
        if self._where:
            rows = rows.filter(self._where.of(rows))
        if computed := [sql.of(rows).alias(key) for key, sql in self._computed.items() if key in rows]:
            rows = nan_to_null(rows.with_columns(computed))
        if wanted := {key: code for key, code in self._codes.items() if key in rows}:
            times = self._stamps(rows) if self._stamp else None
            rows = rows.with_columns(
                codes.compute(it, self.table, rows, times).alias(key) for key, it in wanted.items()
            )
        if self.extra_condition:
            rows = rows.filter(self.extra_condition.holds)
        return Batch(rows, in_window, undated)

    def _parts_of(self, ticks: pl.Series) -> pl.Series:
        """In rows that are in time order, only the edges are sought, and Polars then groups them without hashing."""
        if ticks.has_nulls() or not ticks.is_sorted():
            return self._part_starts.search_sorted(ticks, side="right")
        sizes = np.diff(ticks.search_sorted(self._part_starts, side="left"), prepend=0, append=len(ticks))
        return pl.Series(np.repeat(np.arange(self.parts, dtype=np.uint32), sizes)).set_sorted()

    def _rows_by_part(self, parts: pl.Series) -> Values:
        if not parts.flags["SORTED_ASC"]:
            return np.bincount(parts, minlength=self.parts)
        return np.diff(np.searchsorted(parts.to_numpy(), np.arange(self.parts + 1, dtype=np.uint32)))

    def _add_codes(self, codes: Mapping[str, RowCode]) -> None:
        self._codes = {**self._codes, **codes}

    def _names_in(self, rule: Violation) -> Collection[str]:
        names = rule_mentions(self.table, rule).columns
        return self.table.names if names is None else names

    def _extreme(self, end: Literal["min", "max"]) -> date | None:
        with self.table.reading():
            found = [getattr(self._stamps(self.batch(chunk).rows), end)() for chunk in self.chunks(())]
        return (min if end == "min" else max)((stamp for stamp in found if isinstance(stamp, date)), default=None)

    def _inside(self, stamp: pl.Expr) -> pl.Expr:
        assert self.window
        return timestamps.inside(stamp, self.timestamp_type, self.window, self.zone)

    def _stamps(self, rows: pl.DataFrame) -> pl.Series:
        assert self._stamp
        return rows[self._stamp] if isinstance(self._stamp, str) else self._stamp.of(rows)


def _equal_batches(frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Give each thread as many rows. A frame's batches take no memory, so they may be larger than a file's."""
    threads = thread_count()
    wanted = threads * math.ceil(frame.height / (2 * tuning.batch_rows * threads))
    batches = min(wanted, 5 * frame.height // tuning.batch_rows)  # A smaller batch would not be worth its fixed cost.
    return frame.iter_slices(math.ceil(frame.height / batches)) if batches > 1 else [frame]
