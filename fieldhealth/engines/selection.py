"""Read the rows that a pass is about, in batches, and only the columns and row groups that it needs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import cached_property
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth import sql
from fieldhealth.checks.options import Timestamp
from fieldhealth.errors import Code, ConfigError
from fieldhealth.sources import Table
from fieldhealth.text import quoted
from fieldhealth.windows import TICK, Window, pin, wall

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

BATCH_ROWS = 250_000
_STAMP, _WHERE = "the timestamp's SQL", "the where filter"


@dataclass(frozen=True)
class Selection:
    """Without a timestamp, all records."""

    timestamp: Timestamp | None = None
    window: Window | None = None
    where: str | None = None
    zone: ZoneInfo = ZoneInfo("UTC")

    @property
    def expressions(self) -> dict[str, str]:
        """The SQL in it, by what an error calls it."""
        given = {_STAMP: getattr(self.timestamp, "sql", None), _WHERE: self.where}
        return {what: text for what, text in given.items() if text is not None}


@dataclass(frozen=True)
class Batch:
    rows: pl.DataFrame
    in_window: int
    undated: int


def sql_frame(table: Table, rows: pl.DataFrame | pl.LazyFrame, mentions: sql.Mentions) -> pl.DataFrame:
    """The columns that SQL names, under those names."""
    columns = [pl.col(key).alias(name) for name, key in _sql_keys(table, mentions).items()]
    return nan_to_null(rows.lazy().select(columns).collect())


def _sql_keys(table: Table, mentions: sql.Mentions) -> dict[str, str]:
    if mentions.columns is None:
        return {name: table.column(name).key for name in table.names}
    keys: dict[str, str] = {}
    for name in filter(table.__contains__, sorted(mentions.columns)):
        key = table.column(name).key
        if keys.setdefault(name.lower(), key) != key:
            message = f"the SQL names columns of {table.name} that differ only in case"
            raise ConfigError.of(Code.NO_COLUMN, message, "SQL cannot tell them apart; rename one.")
    return keys or {"__any": table.schema.names()[0]}  # A frame needs a column to have rows.


class RowReader:
    """Building one checks the selection against the table, and reads no row."""

    def __init__(self, table: Table, selection: Selection, catalog: sql.Catalog) -> None:
        self.table, self.selection, self.catalog = table, selection, catalog
        self.mentions = {what: sql.expression(text, what) for what, text in selection.expressions.items()}
        self.stamp = table.column(selection.timestamp).key if isinstance(selection.timestamp, str) else None
        named = {key for found in self.mentions.values() for key in _sql_keys(table, found).values()}
        self.keys = named | {self.stamp} if self.stamp else named
        self.stamp_type = self._stamp_type()
        if selection.where is not None:
            self._kept(table.schema.to_frame())

    @property
    def blind(self) -> bool:
        """Whether no row can fall in the window: local times cannot name the second of two equal hours."""
        if (
            not self.selection.window
            or not isinstance(self.stamp_type, pl.Datetime)
            or self.stamp_type.time_zone
        ):
            return False
        window, zone = self.selection.window, self.selection.zone
        return wall(window.start, zone) >= wall(window.end, zone) and window.start < window.end

    def chunks(self, keys: Collection[str]) -> Iterator[pl.DataFrame]:
        """At least one frame. Pass each through `narrow`, from any thread."""
        frame = self.table.frame
        if self.stamp and self.selection.window:
            frame = frame.filter(self._inside(pl.col(self.stamp)) | pl.col(self.stamp).is_null())
        used = sorted({*keys, *self.keys})
        if any(found.subquery for found in self.mentions.values()):
            yield frame.lazy().select(used).collect()  # In batches, the subquery would run for each.
        elif isinstance(frame, pl.DataFrame):
            yield from frame[used].iter_slices(BATCH_ROWS) if frame.height else [frame[used]]
        else:
            batches = frame.select(used).collect_batches(chunk_size=BATCH_ROWS, maintain_order=False)
            yield next(batches, self.table.schema.to_frame()[used])
            yield from batches

    def narrow(self, rows: pl.DataFrame) -> Batch:
        rows, undated = nan_to_null(rows), 0
        if self.selection.timestamp and self.selection.window:
            stamps = self._stamps(rows)
            undated = stamps.null_count()
            if undated or not self.stamp:
                rows = rows.filter(self._inside(pl.lit(stamps)))
        in_window = rows.height
        return Batch(
            rows if self.selection.where is None else rows.filter(self._kept(rows)), in_window, undated
        )

    def newest(self) -> datetime | None:
        """The latest timestamp in the window."""
        with self.table.reading():
            if self.stamp:
                stamp = pl.col(self.stamp)
                found = [
                    self.table.frame.lazy().filter(self._inside(stamp)).select(stamp.max()).collect().item()
                ]
            else:
                found = [self._stamps(self.narrow(rows).rows).max() for rows in self.chunks(())]
        newest = max((stamp for stamp in found if stamp is not None), default=None)
        if newest is None:
            return None
        return pin(
            newest if isinstance(newest, datetime) else datetime.combine(newest, time()), self.selection.zone
        )

    def _stamp_type(self) -> pl.DataType | None:
        timestamp = self.selection.timestamp
        if timestamp is None:
            return None
        dtype = self._stamps(self.table.schema.to_frame()).dtype
        if isinstance(dtype, pl.Date | pl.Datetime | pl.Null):
            return dtype
        if isinstance(timestamp, str):
            example = f"strptime({sql.identifier(timestamp)}, '%d/%m/%Y')"
            hint = f"If it has dates in another form, convert them: timestamp: {{sql: {example}}}."
            raise self.table.wrong_type(timestamp, "dates or timestamps", hint)
        message = f"the timestamp {quoted(self.selection.expressions[_STAMP])} gives {dtype}, not a date or timestamp"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Cast it, as in created::timestamp.")

    def _inside(self, stamp: pl.Expr) -> pl.Expr:
        window, zone, dtype = self.selection.window, self.selection.zone, self.stamp_type
        assert window
        if not isinstance(dtype, pl.Date | pl.Datetime):
            return stamp.is_not_null()

        def edge(moment: datetime) -> pl.Expr:
            # Rounded up to what the column can hold: both ends of a half-open window then keep their meaning.
            if isinstance(dtype, pl.Date):
                return pl.lit((wall(moment, zone) - TICK).date() + timedelta(1))
            instant = moment if dtype.time_zone else wall(moment, zone).replace(tzinfo=UTC)
            nanoseconds = (instant - datetime(1970, 1, 1, tzinfo=UTC)) // TICK * 1_000
            ticks = -(-nanoseconds // {"ns": 1, "us": 1_000, "ms": 1_000_000}[dtype.time_unit])
            return pl.lit(pl.Series([min(max(ticks, -(2**63)), 2**63 - 1)]).cast(dtype)).first()

        return (stamp >= edge(window.start)) & (stamp < edge(window.end))

    def _stamps(self, rows: pl.DataFrame) -> pl.Series:
        return rows[self.stamp] if self.stamp else self._evaluate(rows, _STAMP, "{}")

    def _kept(self, rows: pl.DataFrame) -> pl.Series:
        return self._evaluate(rows, _WHERE, "{} IS TRUE")

    @cached_property
    def _connection(self) -> "DuckDBPyConnection":
        return sql.connect(self.selection.zone.key)

    def _evaluate(self, rows: pl.DataFrame, what: str, template: str) -> pl.Series:
        mentions = self.mentions[what]
        batch = sql_frame(self.table, rows, mentions)
        value = template.format(sql.enclosed(self.selection.expressions[what]))
        source = f"__batch AS {sql.identifier(self.table.name)}"
        with sql.explained(what), self._connection.cursor() as cursor:
            others = {
                name: frame if rows.height else frame.clear()
                for name, frame in self.catalog(mentions).items()
            }
            sql.register(cursor, others | {"__batch": batch.with_row_index("__row")})
            if not rows.height:
                # As in any row filter, an aggregate or window function is an error.
                cursor.sql(f"SELECT 1 FROM {source} WHERE ({value}) IS NULL")
            order = "ORDER BY __row" if mentions.subquery else ""
            result = cursor.sql(f"SELECT {value} FROM {source} {order}")
            result.execute()
            return pl.DataFrame(result).to_series()


def nan_to_null(rows: pl.DataFrame) -> pl.DataFrame:
    spoiled = [column.fill_nan(None) for column in rows if column.dtype.is_float() and column.is_nan().any()]
    return rows.with_columns(spoiled) if spoiled else rows
