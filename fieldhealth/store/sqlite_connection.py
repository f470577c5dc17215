"""Run the store's statements in SQLite."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any

from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.schema import column_types

_ROWS_PER_INSERT = 100
_REWRITES = {
    r"\bIN (:\w+)": r"IN (SELECT value FROM json_each(\1))",
    r"\bunixepoch\(([\w.]+)\)": r"CAST(strftime('%s', \1) AS INTEGER)",
    r"\bas_number\(([\w.]+)\)": r"CAST(\1 AS REAL)",
    r"\bindex_key\((:?\w+)\)": r"\1",
    r"\bgreatest\(": "max(",
    r"\bstring_agg\(CAST\(([\w.]+) AS text\)": r"group_concat(\1",
    r" BOOLEAN\b": " INTEGER",
    r" NUMBER\b": "",
}


class SqliteConnection(Connection):
    def __init__(self, raw: sqlite3.Connection, created: bool, shared: Mapping[str, Any]) -> None:
        super().__init__(created, shared)
        self._raw = raw

    def select(self, query: str, /, **parameters: Any) -> tuple[list[str], list[Any]]:
        cursor = self._run(query, parameters)
        return [name for name, *_ in cursor.description], cursor.fetchall()

    def batches(self, query: str, rows: int) -> Iterator[list[Any]]:
        cursor = self._run(query, {})
        while batch := cursor.fetchmany(rows):
            yield batch

    def execute(self, statement: str, /, **parameters: Any) -> None:
        self._run(statement, parameters)

    def execute_many(self, statement: str, rows: Iterable[Row]) -> None:
        self._raw.executemany(for_sqlite(statement), rows)

    def count_changed(self, statement: str, /, **parameters: Any) -> int:
        return self._run(statement, parameters).rowcount

    def insert(self, table: str, row: Row) -> int:
        statement = _insert_statement(table, tuple(row), (), 1)
        return int(self._raw.execute(statement, list(row.values())).lastrowid or 0)

    def insert_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        """Binding takes most of the time. So each statement inserts many rows, and binds a shared value once."""
        shared = {name: values[0] for name, values in columns.items() if values.count(values[0]) == len(values)}
        varying = {name: values for name, values in columns.items() if name not in shared}
        total = max(map(len, columns.values()))
        for start in range(0, total, _ROWS_PER_INSERT):
            statement = _insert_statement(table, tuple(shared), tuple(varying), min(_ROWS_PER_INSERT, total - start))
            rows = zip(*(values[start : start + _ROWS_PER_INSERT] for values in varying.values()), strict=True)
            self._raw.execute(statement, [*shared.values(), *chain.from_iterable(rows)])

    def count_inserted(self, table: str, rows: Iterable[Sequence[Any]], on_conflict: str) -> int:
        statement = f"{_insert_statement(table, (), tuple(column_types()[table]), 1)} {on_conflict}"
        return self._raw.executemany(for_sqlite(statement), rows).rowcount

    def _insert_rows(self, table: str, names: tuple[str, ...], rows: list[Any], on_conflict: str) -> None:
        self._raw.executemany(for_sqlite(f"{_insert_statement(table, (), names, 1)} {on_conflict}"), rows)

    def update(self, table: str, id: int, changes: Row) -> None:
        assignments = ", ".join([f"{name} = ?" for name in changes])
        self._raw.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", [*changes.values(), id])

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self._raw.execute("SAVEPOINT block")
        try:
            yield
        except (sqlite3.ProgrammingError, sqlite3.InterfaceError, OverflowError, TypeError, UnicodeError) as error:
            self._raw.execute("ROLLBACK TO block")
            raise ValueError(str(error)) from error
        self._raw.execute("RELEASE block")

    def overwrite_deleted_data(self) -> None:
        self._raw.execute("PRAGMA secure_delete = ON")

    def _run(self, statement: str, parameters: Row) -> sqlite3.Cursor:
        values = {**self._shared, **parameters}
        for name, value in values.items():
            if isinstance(value, list) and f":{name}" in statement:  # A shared list is long, and seldom used.
                values[name] = json.dumps(value)
        return self._raw.execute(for_sqlite(statement), values)


@lru_cache(maxsize=512)
def for_sqlite(statement: str) -> str:
    for pattern, replacement in _REWRITES.items():
        statement = re.sub(pattern, replacement, statement)
    return statement


@lru_cache(maxsize=256)
def _insert_statement(table: str, shared: tuple[str, ...], varying: tuple[str, ...], rows: int) -> str:
    marks = [f"?{number}" for number in range(1, len(shared) + 1)] + ["?" for _ in varying]
    names = ", ".join(f'"{name}"' for name in shared + varying)
    return f"INSERT INTO {table} ({names}) VALUES " + ", ".join([f"({', '.join(marks)})"] * rows)
