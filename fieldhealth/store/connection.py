"""Run statements inside one transaction. Every repository goes through this class."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any

Row = dict[str, Any]

_ROWS_PER_INSERT = 100


class Connection:
    """Statements take named parameters. `IN :name` takes a list of any length.

    `shared` holds the parameters that every statement may use. `created` says that this transaction made the store.
    """

    def __init__(self, raw: sqlite3.Connection, created: bool, shared: Mapping[str, Any]) -> None:
        self._raw, self.created, self._shared = raw, created, shared

    def execute(self, statement: str, /, **parameters: Any) -> sqlite3.Cursor:
        for name, value in parameters.items():
            if isinstance(value, list):
                parameters[name] = json.dumps(value)
        return self._raw.execute(_with_lists_expanded(statement), {**self._shared, **parameters})

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any] | Row]) -> int:
        """Return the number of rows that changed."""
        return self._raw.executemany(statement, rows).rowcount

    def rows(self, query: str, /, **parameters: Any) -> list[Row]:
        cursor = self.execute(query, **parameters)
        names = [name for name, *_ in cursor.description]
        return [dict(zip(names, values, strict=True)) for values in cursor]

    def column(self, query: str, /, **parameters: Any) -> list[Any]:
        return [value for (value,) in self.execute(query, **parameters)]

    def value(self, query: str, /, **parameters: Any) -> Any:
        """Return the value of the first row, or None if there is no row."""
        return next(iter(self.column(query, **parameters)), None)

    def insert(self, table: str, row: Row) -> int:
        """Return the id that the database gave the row."""
        statement = _insert_statement(table, tuple(row), (), 1)
        return int(self._raw.execute(statement, list(row.values())).lastrowid or 0)

    def insert_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Insert many rows. A column with a single value gives that value to every row.

        Binding parameters takes most of the time. So each statement inserts many rows and binds a shared value once.
        """
        shared = {name: values[0] for name, values in columns.items() if values.count(values[0]) == len(values)}
        varying = {name: values for name, values in columns.items() if name not in shared}
        total = max(map(len, columns.values()))
        for start in range(0, total, _ROWS_PER_INSERT):
            statement = _insert_statement(table, tuple(shared), tuple(varying), min(_ROWS_PER_INSERT, total - start))
            rows = zip(*(values[start : start + _ROWS_PER_INSERT] for values in varying.values()), strict=True)
            self._raw.execute(statement, [*shared.values(), *chain.from_iterable(rows)])

    def update(self, table: str, id: int, changes: Row) -> None:
        assignments = ", ".join(f"{name} = :{name}" for name in changes)
        self.execute(f"UPDATE {table} SET {assignments} WHERE id = :id", id=id, **changes)

    def overwrite_deleted_data(self) -> None:
        """Call this before deleting row values, which would otherwise stay in the file's free pages."""
        self._raw.execute("PRAGMA secure_delete = ON")

    @property
    def changed_rows(self) -> int:
        return self._raw.total_changes

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo the block if one of its values cannot be stored, and raise ValueError."""
        self._raw.execute("SAVEPOINT block")
        try:
            yield
        except (sqlite3.ProgrammingError, sqlite3.InterfaceError, OverflowError, TypeError, UnicodeError) as error:
            self._raw.execute("ROLLBACK TO block")
            raise ValueError(str(error)) from error
        self._raw.execute("RELEASE block")


@lru_cache(maxsize=512)
def _with_lists_expanded(statement: str) -> str:
    return re.sub(r"\bIN (:\w+)", r"IN (SELECT value FROM json_each(\1))", statement)


@lru_cache(maxsize=256)
def _insert_statement(table: str, shared: tuple[str, ...], varying: tuple[str, ...], rows: int) -> str:
    marks = [f"?{number}" for number in range(1, len(shared) + 1)] + ["?" for _ in varying]
    names = ", ".join(f'"{name}"' for name in shared + varying)
    return f"INSERT INTO {table} ({names}) VALUES " + ", ".join([f"({', '.join(marks)})"] * rows)
