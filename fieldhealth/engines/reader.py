"""The interface that both engines implement."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import field
from datetime import date, datetime
from typing import Literal, Self
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.checks.options import Timestamp
from fieldhealth.core.codes import RowCode
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.groups import Key, identity
from fieldhealth.core.text import digest, fold_name
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Window
from fieldhealth.engines.measured import Measured, labels
from fieldhealth.engines.timestamps import as_moment
from fieldhealth.metrics import Among, ColumnUse, Metric, Outside, Query, RowRule, Violation, inputs
from fieldhealth.sources import ReadRequest, Table
from fieldhealth.sql import sandbox

AT_FAULT = "at fault"  # The Boolean column that says whether a row breaks a rule.

Rule = RowRule | Outside | Among
Groupings = Mapping[tuple[str, ...], Collection[Metric]]


@value_class
class EarlierRows:
    """The rows before a window among which duplicates are sought too. `starts` has where they start for each part.

    A source with files for each day also has them in the files of these `days`, which `read` opens.
    """

    starts: tuple[datetime, ...]
    days: tuple[datetime, ...]
    read: Callable[[datetime], Table] = field(compare=False)

    def before(self, window: Window) -> Window:
        return Window(min(self.starts), window.start)


@value_class
class Selection:
    """The rows that a pass reads: all, or with `span` those whose timestamp is in a window, filtered by `where`.

    `cuts` are the times at which that window is divided into parts, each of which is measured separately.
    """

    span: tuple[Timestamp, Window] | None
    where: str | None
    zone: ZoneInfo
    cuts: tuple[datetime, ...] = ()
    timeout: int = 600  # Seconds, for each SQL statement.
    now: datetime | None = None  # Ages are counted up to this time.
    query: str | None = None  # A custom_sql test gets a pass of its own, so that its errors are its own.
    computed: tuple[str, ...] = ()  # SQL expressions. The reader's table has a column for each, named by its text.
    earlier: EarlierRows | None = None
    # The other tables that `query` sees in the same window, by their names in lower case.
    alongside: tuple[tuple[str, "Selection"], ...] = ()


@value_class
class OtherTables:
    """The tables that SQL and references may name, by their names in lower case.

    `tables` opens one where it is, and `frames` reads its columns into memory.
    """

    tables: Mapping[str, Callable[[ReadRequest], Table]]
    frames: sandbox.Catalog


@value_class
class RowFilter:
    """The rows to look through, and the rules that make one of them fail.

    Empty `groups` means all groups. If `value` has the key of a column, only rows with a finite number there count.
    """

    rules: Sequence[Rule]
    grouping: Sequence[str]
    groups: Sequence[Key]
    value: str | None = None


@value_class
class Condition:
    """A test of one column. `values` has the listed values for "in" and "not in", and otherwise the one threshold."""

    name: str
    key: str
    test: Literal["in", "not in", ">=", "<"]
    values: pl.Series

    @property
    def holds(self) -> pl.Expr:
        column = pl.col(self.key)
        if self.values.dtype == pl.String:
            column = column.cast(pl.String)
        if self.test in (">=", "<"):
            edge = pl.lit(self.values).first()
            return (column >= edge if self.test == ">=" else column < edge).fill_null(False)
        among = column.is_in(self.values.implode(), nulls_equal=True)
        return among if self.test == "in" else ~among


class Reader(ABC):
    """The selected rows of a table. Columns go by the table's keys, such as c0, and not by their names."""

    def __init__(self, table: Table, selection: Selection, others: OtherTables) -> None:
        self.table, self.others, self.catalog = table, others, others.frames
        self.selection, self.earlier = selection, selection.earlier
        self.zone, self.now, self.timeout = selection.zone, selection.now, selection.timeout
        self.window = selection.span[1] if selection.span else None
        self.parts = len(selection.cuts) + 1
        self.timestamp_type: pl.DataType = pl.Null()
        self.extra_condition: Condition | None = None

    @abstractmethod
    def measure(self, wanted: Groupings, report_progress: Callable[[int], None]) -> dict[tuple[str, ...], Measured]:
        """Compute the metrics of each grouping in one pass. `report_progress` is called with the rows of each batch."""

    @abstractmethod
    def validate(self, metric: Metric, grouping: tuple[str, ...]) -> None:
        """Raise the errors that measuring would raise, without reading any rows."""

    @abstractmethod
    def failing(
        self, focus: RowFilter, keys: Sequence[str], most: int | None = None, quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Yield batches of the failing rows, with the column `ROW`, these keys and those of the grouping.

        An engine may stop after `most` rows of each group. With `quick`, it may miss duplicates that are far apart.
        """

    @abstractmethod
    def sample(self, focus: RowFilter, keys: Sequence[str], size: int) -> pl.DataFrame:
        """Return a random sample of `size` failing rows and `size` others, with the column `AT_FAULT`."""

    @abstractmethod
    def tally(self, focus: RowFilter, where: Sequence[Condition]) -> pl.DataFrame:
        """Return the `rows`, and the `sum`, `min` and `max` of the value, grouped by `AT_FAULT` and `inside`.

        `inside` says whether a row meets all the conditions.
        """

    @abstractmethod
    def returned(self, query: Query) -> pl.DataFrame:
        """Return the rows of a custom_sql test, under its own names."""

    @abstractmethod
    def _extreme(self, end: Literal["min", "max"]) -> date | None: ...

    @abstractmethod
    def _names_in(self, rule: Violation) -> Collection[str]:
        """Return the names in the rule's SQL that may be columns."""

    def inputs(self, rule: Rule) -> list[tuple[str, ColumnUse]]:
        """Return the table's columns that a rule reads, and how it uses each."""
        if not isinstance(rule, Violation):
            return inputs(rule)
        named = set(map(fold_name, self._names_in(rule)))
        return [(name, "any") for name in self.table.names if fold_name(name) in named]

    def timestamp_at(self, end: Literal["min", "max"]) -> datetime | None:
        """The earliest or the latest timestamp in the window."""
        stamp = self._extreme(end)
        return None if stamp is None else as_moment(stamp, self.zone)

    def narrowed(self, condition: Condition) -> Self:
        """Return a copy that reads only the rows that meet the condition."""
        narrow = copy(self)
        narrow.extra_condition = condition
        return narrow

    def without_earlier_rows(self) -> Self:
        alone = copy(self)
        alone.earlier = None
        return alone

    def with_codes(self, codes: Sequence[RowCode]) -> Self:
        """Return a copy whose table has a column for each code, named by `code_name`."""
        coded = copy(self)
        coded.table = self.table.extended(dict.fromkeys(map(code_name, codes), pl.Int64()))
        coded._add_codes({f"c{at}": code for at, code in enumerate(codes, len(self.table.names))})
        return coded

    @abstractmethod
    def _add_codes(self, codes: Mapping[str, RowCode]) -> None:
        """Compute these codes under their keys from now on."""

    def group_keys(self, grouping: Sequence[str]) -> list[str]:
        return [self.table.column(name, "group").key for name in grouping]

    def matching(self, rows: pl.DataFrame, grouping: Sequence[str], groups: Sequence[Key]) -> pl.DataFrame:
        """Return the values that these groups have in `rows`. They are matched as text, since types can change."""
        keys, wanted = self.group_keys(grouping), {identity(grouping, key) for key in groups}
        found = rows.select(set(keys)).unique()
        here = zip(*(labels(found[key]) for key in keys), strict=True)
        return found.filter(pl.Series([identity(grouping, key) in wanted for key in here], dtype=pl.Boolean))

    def among(self, rows: pl.DataFrame, grouping: Sequence[str], groups: Sequence[Key]) -> pl.DataFrame:
        """Keep the rows of these groups, or all rows if no group is given."""
        if not (groups and grouping):
            return rows
        found = self.matching(rows, grouping, groups)
        return rows.join(found, found.columns, how="semi", nulls_equal=True, maintain_order="left")

    def check_rule_type(self, dtype: pl.DataType) -> None:
        if dtype not in (pl.Boolean, pl.Null):
            message = f"the rule gives {'text' if dtype == pl.String else dtype.base_type()}, not true or false"
            raise ConfigError.of(Code.SQL, message, "Write a condition, such as amount > 0.", ("sql",))

    def _check_stamp(self) -> None:
        if not isinstance(self.timestamp_type, pl.Date | pl.Datetime | pl.Null):
            message = f"{sandbox.SETTING_LABELS['timestamp']} gives {self.timestamp_type}, not a date or timestamp"
            raise ConfigError.of(Code.COLUMN_TYPE, message, "Cast it, as in CAST(made AS timestamp).", ("timestamp",))


def code_name(code: RowCode) -> str:
    return f"code {digest(code)}"


def nan_key(key: str) -> str:
    """Readers turn NaN into null. This is the key of an extra column that is non-null where `key` was NaN."""
    return f"n{key[1:]}"
