"""Run statements inside one transaction. Every repository goes through this class, on either back end.

A statement is written once, in SQL that both SQLite and PostgreSQL take, with these additions:

- Parameters are named. `IN :name` takes a list of any length.
- `CROSS JOIN ... ON`, `INDEXED BY` and a plus sign before a column steer SQLite's planner, and only SQLite sees them.
- The functions of postgres.sql may be called. SQLite has some of them, and the others are rewritten for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

from fieldhealth.store.schema import column_types

Row = dict[str, Any]
Mode = Literal["read", "write", "dry_run"]  # A dry run may write, and is then rolled back.

LARGEST_INTEGER = 2**63 - 1


class Connection(ABC):
    """`shared` holds the parameters that every statement may use. `created` says that this transaction made the store.

    A change that returns nothing may wait until the next query or the commit, and only raises its error then.
    """

    def __init__(self, created: bool, shared: Mapping[str, Any]) -> None:
        self.created, self._shared = created, shared

    @abstractmethod
    def select(self, query: str, /, **parameters: Any) -> tuple[list[str], list[Any]]:
        """Return the names of the columns, and a tuple for each row."""

    @abstractmethod
    def batches(self, query: str, rows: int) -> Iterable[list[Any]]:
        """Read a result that may not fit in memory, so many rows at a time."""

    @abstractmethod
    def execute(self, statement: str, /, **parameters: Any) -> None: ...

    @abstractmethod
    def count_changed(self, statement: str, /, **parameters: Any) -> int:
        """Run the statement at once, and return the number of rows that it changed."""

    @abstractmethod
    def insert(self, table: str, row: Row) -> int:
        """Return the id that the row was given."""

    @abstractmethod
    def insert_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Insert many rows. A column with a single value gives that value to every row."""

    @abstractmethod
    def count_inserted(self, table: str, rows: Iterable[Sequence[Any]], on_conflict: str) -> int:
        """Insert whole rows at once, and return the number that were added or changed."""

    @abstractmethod
    def _insert_rows(self, table: str, names: tuple[str, ...], rows: list[Any], on_conflict: str) -> None: ...

    @abstractmethod
    def update(self, table: str, id: int, changes: Row) -> None:
        """Consecutive updates of the same columns in different rows may be applied in any order."""

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[None]:
        """Undo the block if one of its values cannot be stored, and raise ValueError."""

    @abstractmethod
    def overwrite_deleted_data(self) -> None:
        """Call this before deleting row values, which would otherwise stay in the free pages of SQLite's file."""

    def insert_rows(
        self, table: str, rows: Iterable[Sequence[Any]], on_conflict: str = "", columns: Sequence[str] = ()
    ) -> None:
        """By default a row has all the table's columns."""
        if rows := list(rows):
            self._insert_rows(table, tuple(columns or column_types()[table]), rows, on_conflict)

    def execute_many(self, statement: str, rows: Iterable[Row]) -> None:
        for row in rows:
            self.execute(statement, **row)

    def tuples(self, query: str, /, **parameters: Any) -> list[Any]:
        return self.select(query, **parameters)[1]

    def rows(self, query: str, /, **parameters: Any) -> list[Row]:
        names, rows = self.select(query, **parameters)
        return [dict(zip(names, values, strict=True)) for values in rows]

    def column(self, query: str, /, **parameters: Any) -> list[Any]:
        return [value for (value,) in self.tuples(query, **parameters)]

    def value(self, query: str, /, **parameters: Any) -> Any:
        """Return the value of the first row, or None if there is no row."""
        return next(iter(self.column(query, **parameters)), None)

    def has_rows(self, rows: str, /, **parameters: Any) -> bool:
        """`rows` is what follows FROM. A long query takes longer to prepare than this takes to find it needless."""
        return bool(self.tuples(f"SELECT 1 FROM {rows} LIMIT 1", **parameters))


def as_limit(rows: int | None) -> int:
    """A number for LIMIT. None and a negative number stand for all rows."""
    return LARGEST_INTEGER if rows is None or rows < 0 else min(rows, LARGEST_INTEGER)
