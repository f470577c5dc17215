"""Find out which files of a folder have rows in a window."""

from dataclasses import field, replace
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.checks import Sql
from fieldhealth.checks.options import Timestamp
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window
from fieldhealth.engines import timestamps
from fieldhealth.engines.polars.expressions import Expression
from fieldhealth.sources import FILE, Located, Table, TimeRange, nan_to_null
from fieldhealth.sql import sandbox


@value_class
class WindowOfFiles:
    timestamp: Timestamp
    window: Window
    zone: ZoneInfo
    timeout: int
    catalog: sandbox.Catalog = field(compare=False)

    @property
    def column(self) -> str:
        return self.timestamp if isinstance(self.timestamp, str) else ""

    def with_earlier_times(self) -> "WindowOfFiles":
        return replace(self, window=Window(self.window.end - timedelta(days=365_000), self.window.end))

    def locate(self, table: Table) -> Located:
        stamp = pl.col("stamp")
        with table.reading():
            rows = self._stamps(table)
            inside = timestamps.inside(stamp, rows.collect_schema()["stamp"], self.window, self.zone)
            by_file = rows.filter(inside | stamp.is_null()).group_by(FILE)
            found = by_file.agg(first=stamp.min(), last=stamp.max(), undated=stamp.null_count()).collect()
        return self._located(found)

    def locate_ranges(self, ranges: pl.DataFrame, dtype: pl.DataType) -> Located:
        start, end = (timestamps.edge(moment, dtype, self.zone) for moment in (self.window.start, self.window.end))
        first, last = pl.col("first"), pl.col("last")
        inside, outside = (first >= start) & (last < end), first.is_null() | (last < start) | (first >= end)
        placed = ranges.filter(inside | outside)
        return self._located(placed.with_columns(pl.when(inside).then(it).cast(dtype) for it in (first, last)))

    def _located(self, found: pl.DataFrame) -> Located:
        located = Located({}, {})
        for row in found.iter_rows(named=True):
            located.undated[row[FILE]] = row["undated"]
            if isinstance(row["first"], date):
                first, last = (timestamps.as_moment(row[end], self.zone) for end in ("first", "last"))
                located.times[row[FILE]] = TimeRange(first, last)
        return located

    def _stamps(self, table: Table) -> pl.LazyFrame:
        if not isinstance(self.timestamp, Sql):
            return table.frame.lazy().select(FILE, stamp=table.column(self.column, "time").key)
        what = sandbox.SETTING_LABELS["timestamp"]
        expression = Expression(table, self.timestamp.sql, what, self.zone.key, self.catalog, self.timeout)
        rows = nan_to_null(table.frame.lazy().select(FILE, *expression.keys).collect())
        return rows.select(FILE, stamp=expression.of(rows)).lazy()
