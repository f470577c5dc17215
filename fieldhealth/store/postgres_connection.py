"""Run the store's statements in PostgreSQL, in few round trips.

Changes are gathered and sent together, before the next query. That needs their values as literals, and their ids
from this side. Ids can be counted here because one transaction at a time writes to the store.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import psycopg
from psycopg.errors import ProgramLimitExceeded
from psycopg.pq import Escaping

from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.postgres_values import TYPES, as_array, as_input
from fieldhealth.store.schema import column_types, tables_that_never_reuse_ids

Raw = psycopg.Connection[Any]

_MOST_WAITING_CHARACTERS = 32_000_000
_MOST_ROWS_PER_STATEMENT = 250_000
_REWRITES = {
    r"\bNOT IN (:\w+)": r"!= ALL(\1)",
    r"\bIN (:\w+)": r"= ANY(\1)",
    r"\bCROSS JOIN\b": "JOIN",
    r"\bINDEXED BY \w+": "",
    r"(?<=\s)\+(?=[a-z])": "",
}


class _Batch(NamedTuple):
    """Rows that one statement inserts. If `on_conflict` is None, it updates the rows with their ids."""

    table: str
    names: tuple[str, ...]
    on_conflict: str | None
    rows: list[Sequence[Any]]


class PostgresConnection(Connection):
    def __init__(self, raw: Raw, created: bool, shared: Mapping[str, Any]) -> None:
        super().__init__(created, shared)
        self._raw = raw
        self._waiting: list[str | _Batch] = []
        self._waiting_characters = 0
        self._extendable: dict[str, _Batch] = {}  # The waiting batches whose table no later statement names.
        self._last_ids: dict[str, int] = {}

    def select(self, query: str, /, **parameters: Any) -> tuple[list[str], list[Any]]:
        self._flush()
        cursor = self._raw.execute(self._filled(query, parameters).encode(), binary=True)
        return [column.name for column in cursor.description or ()], cursor.fetchall()

    def batches(self, query: str, rows: int) -> Iterator[list[Any]]:
        self.execute(f"DECLARE batches NO SCROLL CURSOR FOR {query}")
        while batch := self.tuples(f"FETCH {rows} FROM batches"):
            yield batch
        self.execute("CLOSE batches")

    def execute(self, statement: str, /, **parameters: Any) -> None:
        self._send_later(self._filled(statement, parameters), about=statement)

    def count_changed(self, statement: str, /, **parameters: Any) -> int:
        self._waiting.append(self._filled(statement, parameters))
        return self._flush()[-1]

    def insert(self, table: str, row: Row) -> int:
        id: int = row.get("id") or self._new_ids(table, 1)[0]
        row = row | {"id": id}
        self._insert_rows(table, tuple(row), [tuple(row.values())], "")
        return id

    def insert_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        total, step = max(map(len, columns.values())), _MOST_ROWS_PER_STATEMENT
        if "id" in column_types()[table]:
            columns = {**columns, "id": self._new_ids(table, total)}
        for start in range(0, total, step):
            part = {name: it if len(it) == 1 else it[start : start + step] for name, it in columns.items()}
            self._send_later(self._insert_statement(table, part), about=table)

    def count_inserted(self, table: str, rows: Iterable[Sequence[Any]], on_conflict: str) -> int:
        self._flush()
        self._waiting.append(_Batch(table, tuple(column_types()[table]), on_conflict, list(rows)))
        return sum(self._flush())

    def _insert_rows(self, table: str, names: tuple[str, ...], rows: list[Any], on_conflict: str) -> None:
        if "id" in column_types()[table] and "id" not in names:
            rows = [(*row, id) for row, id in zip(rows, self._new_ids(table, len(rows)), strict=True)]
            names += ("id",)
            del self._last_ids[table]  # A row that is there already does not use its id.
        for row in rows:
            self._add_to_batch(table, names, on_conflict, row)

    def update(self, table: str, id: int, changes: Row) -> None:
        self._add_to_batch(table, (*changes, "id"), None, (*changes.values(), id))

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.count_changed("SAVEPOINT block")
        try:
            yield
            self.count_changed("RELEASE block")
        except (psycopg.DataError, ProgramLimitExceeded, OverflowError, TypeError, UnicodeError) as error:
            self._waiting, self._extendable, self._last_ids = [], {}, {}
            self.count_changed("ROLLBACK TO block")
            raise ValueError(str(error)) from error

    def overwrite_deleted_data(self) -> None:
        """PostgreSQL has no such setting."""

    def _send_later(self, statement: str, about: str) -> None:
        """`about` is a text that names each table which the statement reads or changes."""
        self._waiting.append(statement)
        self._extendable = {table: batch for table, batch in self._extendable.items() if table not in about}
        self._limit_waiting(len(statement))

    def _add_to_batch(self, table: str, names: tuple[str, ...], on_conflict: str | None, row: Sequence[Any]) -> None:
        batch = self._extendable.get(table)
        if not batch or (batch.names, batch.on_conflict) != (names, on_conflict):
            batch = self._extendable[table] = _Batch(table, names, on_conflict, [])
            self._waiting.append(batch)
        batch.rows.append(row)
        self._limit_waiting(sum([len(value) for value in row if type(value) in (str, bytes)], 10 * len(row)))

    def _limit_waiting(self, added_characters: int) -> None:
        self._waiting_characters += added_characters
        if self._waiting_characters > _MOST_WAITING_CHARACTERS:
            self._flush()

    def _flush(self) -> list[int]:
        """Send the statements that wait, and return the number of rows that each one changed."""
        waiting, self._waiting, self._extendable, self._waiting_characters = self._waiting, [], {}, 0
        if not (statements := [text for it in waiting for text in self._as_statements(it)]):
            return []
        cursor = self._raw.execute(";\n".join(statements).encode())
        counts = [cursor.rowcount]
        while cursor.nextset():
            counts.append(cursor.rowcount)
        return counts

    def _as_statements(self, waiting: str | _Batch) -> Iterator[str]:
        if isinstance(waiting, str):
            yield waiting
            return
        table, names, on_conflict, _ = waiting
        for rows in filter(None, _without_repeated_keys(waiting)):
            columns = dict(zip(names, zip(*rows, strict=True), strict=True))
            if on_conflict is None:
                changes = ", ".join(f'"{name}" = new."{name}"' for name in names if name != "id")
                new = self._as_query(table, columns)
                yield f"UPDATE {table} SET {changes} FROM ({new}) AS new WHERE {table}.id = new.id"
            else:
                yield f"{self._insert_statement(table, columns)} {on_conflict}"

    def _new_ids(self, table: str, count: int) -> range:
        never_reuses = table in tables_that_never_reuse_ids()
        if table not in self._last_ids:
            query = "SELECT seq FROM last_ids WHERE name = :table" if never_reuses else f"SELECT max(id) FROM {table}"
            self._last_ids[table] = self.value(query, table=table) or 0
        first = self._last_ids[table] + 1
        self._last_ids[table] += count
        if never_reuses:
            statement = "INSERT INTO last_ids VALUES (:table, :id) ON CONFLICT (name) DO UPDATE SET seq = :id"
            self.execute(statement, table=table, id=self._last_ids[table])
        return range(first, first + count)

    def _insert_statement(self, table: str, columns: Mapping[str, Sequence[Any]]) -> str:
        names = ", ".join(f'"{name}"' for name in columns)
        return f"INSERT INTO {table} ({names}) {self._as_query(table, columns)}"

    def _as_query(self, table: str, columns: Mapping[str, Sequence[Any]]) -> str:
        """Each column is sent as one array, which the server reads many times faster than a list of rows."""
        selected = []
        for name, values in columns.items():
            kind = column_types()[table][name]
            if len(values) == 1:
                selected.append(f'CAST({self._literal(values[0], kind)} AS {TYPES[kind]}) AS "{name}"')
            else:
                selected.append(f'unnest(CAST({self._quoted(as_array(values, kind))} AS {TYPES[kind]}[])) AS "{name}"')
        return f"SELECT {', '.join(selected)}"

    def _filled(self, statement: str, parameters: Row) -> str:
        parts, values = list(_split_at_parameters(statement)), {**self._shared, **parameters}
        literals = {name: self._parameter(values[name]) for name in set(parts[1::2])}
        parts[1::2] = map(literals.__getitem__, parts[1::2])
        return "".join(parts)

    def _parameter(self, value: Any) -> str:
        """A text or a list is left without a type, so that it takes that of the column beside it."""
        if isinstance(value, int):
            return f"({value})"
        if isinstance(value, float):
            return f"CAST({self._literal(value, 'REAL')} AS float8)"
        if isinstance(value, list):
            return self._quoted(as_array(value, "TEXT" if value and isinstance(value[0], str) else "INTEGER"))
        return self._literal(value, "TEXT")

    def _literal(self, value: Any, kind: str) -> str:
        text = as_input(value, kind)
        return "NULL" if text is None else self._quoted(text)

    def _quoted(self, text: str) -> str:
        return Escaping(self._raw.pgconn).escape_literal(text.encode()).decode()


@lru_cache(maxsize=512)
def _split_at_parameters(statement: str) -> tuple[str, ...]:
    """Pieces of SQL alternate with the names of parameters."""
    for pattern, replacement in _REWRITES.items():
        statement = re.sub(pattern, replacement, statement)
    return tuple(re.split(r"(?<![\w']):(\w+)", statement))


def _without_repeated_keys(batch: _Batch) -> list[list[Any]]:
    """One statement cannot update a row twice, so the second row with some key goes into a second statement."""
    if batch.on_conflict is not None and "DO UPDATE" not in batch.on_conflict:
        return [batch.rows]
    key_columns = re.findall(r"\w+", re.split("WHERE|DO UPDATE", batch.on_conflict or "id")[0])
    positions = [batch.names.index(name) for name in key_columns if name in batch.names]
    batches: dict[int, list[Any]] = {}
    seen: dict[tuple[Any, ...], int] = {}
    for row in batch.rows:
        key = tuple(row[position] for position in positions)
        seen[key] = seen.get(key, 0) + 1
        batches.setdefault(seen[key], []).append(row)
    return list(batches.values())
