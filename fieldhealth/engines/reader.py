"""What is asked of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Literal, Self
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.checks.options import Timestamp
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.groups import Key, identity
from fieldhealth.core.windows import Window, with_fixed_offset
from fieldhealth.engines.measured import Measured, labels
from fieldhealth.metrics import Metric, Outside, RowRule
from fieldhealth.sources import ReadRequest, Table
from fieldhealth.sql import sandbox

AT_FAULT = "at fault"

Rule = RowRule | Outside
Groupings = Mapping[tuple[str, ...], Collection[Metric]]


@dataclass(frozen=True)
class Selection:
    """All records, or with `span` those whose timestamp is in a window; then those that pass `where`.

    With `cuts`, the window is measured in parts.
    """

    span: tuple[Timestamp, Window] | None
    where: str | None
    zone: ZoneInfo
    cuts: tuple[datetime, ...] = ()
    timeout: int = 600  # Seconds, for each SQL statement.
    now: datetime | None = None  # What ages are counted to.
    query: str | None = None  # A custom_sql test gets a pass of its own, so that its errors are its own.
    computed: tuple[str, ...] = ()  # SQL expressions. The reader's table has a column for each, named by its text.


@dataclass(frozen=True)
class OtherTables:
    """The tables that SQL and references may name, by their names in lower case: where they are, or in memory."""

    tables: Mapping[str, Callable[[ReadRequest], Table]]
    frames: sandbox.Catalog


@dataclass(frozen=True)
class RowFilter:
    """The rows of these groups, or of all, that have a finite `value` if one is named, and what puts them at fault."""

    rules: Sequence[Rule]
    grouping: Sequence[str]
    groups: Sequence[Key]
    value: str | None = None


@dataclass(frozen=True)
class Condition:
    """`values` has those that a column may hold, or the one threshold."""

    name: str
    key: str
    test: Literal["in", "not in", ">=", "<"]
    values: pl.Series

    @property
    def holds(self) -> pl.Expr:
        column = pl.col(self.key)
        column = column.cast(pl.String) if self.values.dtype == pl.String else column
        if self.test in (">=", "<"):
            edge = pl.lit(self.values).first()
            return (column >= edge if self.test == ">=" else column < edge).fill_null(False)
        among = column.is_in(self.values.implode(), nulls_equal=True)
        return among if self.test == "in" else ~among


class Reader(ABC):
    """The selected rows of a table. Columns are known by the table's keys."""

    def __init__(self, table: Table, selection: Selection, others: OtherTables) -> None:
        self.table, self.others, self.catalog = table, others, others.frames
        self.zone, self.now, self.timeout = selection.zone, selection.now, selection.timeout
        self.window = selection.span[1] if selection.span else None
        self.parts = len(selection.cuts) + 1
        self.stamp_type: pl.DataType = pl.Null()
        self.only: Condition | None = None

    @abstractmethod
    def measure(self, wanted: Groupings, advance: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
        """The metrics of each grouping, from one pass. `advance` hears how many more rows were read."""

    @abstractmethod
    def validate(self, metric: Metric, grouping: tuple[str, ...]) -> None:
        """Meet, without a row, the faults that a pass would."""

    @abstractmethod
    def failing(
        self, focus: RowFilter, keys: Sequence[str], most: int | None = None, quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Batches of the rows at fault, with `ROW`, these keys and the grouping's.

        With `most` it may stop at so many of each group, and if `quick`, find only duplicates that are near each other.
        """

    @abstractmethod
    def sample(self, focus: RowFilter, keys: Sequence[str], size: int) -> pl.DataFrame:
        """In random order, with `AT_FAULT`: so many of the rows at fault, and as many of the others."""

    @abstractmethod
    def tally(self, focus: RowFilter, where: Sequence[Condition]) -> pl.DataFrame:
        """By `AT_FAULT` and by `inside` all the conditions: `rows`, and the `sum`, `min` and `max` of the value."""

    @abstractmethod
    def _extreme(self, end: Literal["min", "max"]) -> date | None: ...

    def stamp_at(self, end: Literal["min", "max"]) -> datetime | None:
        """The earliest or the latest timestamp in the window."""
        if (found := self._extreme(end)) is None:
            return None
        return with_fixed_offset(found if isinstance(found, datetime) else datetime.combine(found, time()), self.zone)

    def narrowed(self, condition: Condition) -> Self:
        """To the rows for which it holds, too."""
        narrow = copy(self)
        narrow.only = condition
        return narrow

    def group_keys(self, grouping: Sequence[str]) -> list[str]:
        return [self.table.column(name, "group").key for name in grouping]

    def matching(self, rows: pl.DataFrame, grouping: Sequence[str], groups: Sequence[Key]) -> pl.DataFrame:
        """The keys of these groups. A group is known by its values as text, whatever their type is today."""
        keys, wanted = self.group_keys(grouping), {identity(grouping, key) for key in groups}
        found = rows.select(set(keys)).unique()
        here = zip(*(labels(found[key]) for key in keys), strict=True)
        return found.filter(pl.Series([identity(grouping, key) in wanted for key in here], dtype=pl.Boolean))

    def among(self, rows: pl.DataFrame, grouping: Sequence[str], groups: Sequence[Key]) -> pl.DataFrame:
        if not (groups and grouping):
            return rows
        found = self.matching(rows, grouping, groups)
        return rows.join(found, found.columns, how="semi", nulls_equal=True, maintain_order="left")

    def _check_stamp(self) -> None:
        if not isinstance(self.stamp_type, pl.Date | pl.Datetime | pl.Null):
            message = f"{sandbox.NAMES['timestamp']} gives {self.stamp_type}, not a date or timestamp"
            raise ConfigError.of(Code.COLUMN_TYPE, message, "Cast it, as in CAST(made AS timestamp).", ("timestamp",))


def nan_key(key: str) -> str:
    """Every reader has a column under it that is null unless the column `key` was NaN."""
    return f"n{key[1:]}"
