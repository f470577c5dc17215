"""Run the store's statements in PostgreSQL, in few round trips.

Changes are gathered and sent together, before the next query. That needs their values as literals, and their ids
from this side. Ids can be counted here because one transaction at a time writes to the store.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, chain, groupby
from typing import Any

import psycopg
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


class PostgresConnection(Connection):
    def __init__(self, raw: Raw, created: bool, shared: Mapping[str, Any]) -> None:
        super().__init__(created, shared)
        self._raw = raw
        self._waiting: list[str] = []
        self._waiting_characters = 0
        self._last_ids: dict[str, int] = {}

    def select(self, query: str, /, **parameters: Any) -> tuple[list[str], list[Any]]:
        self.flush()
        cursor = self._raw.execute(self._filled(query, parameters).encode(), binary=True)
        return [column.name for column in cursor.description or ()], cursor.fetchall()

    def batches(self, query: str, rows: int) -> Iterator[list[Any]]:
        self.execute(f"DECLARE batches NO SCROLL CURSOR FOR {query}")
        while batch := self.tuples(f"FETCH {rows} FROM batches"):
            yield batch
        self.execute("CLOSE batches")

    def execute(self, statement: str, /, **parameters: Any) -> None:
        self._send_later(self._filled(statement, parameters))

    def count_changed(self, statement: str, /, **parameters: Any) -> int:
        self._waiting.append(self._filled(statement, parameters))
        return self.flush()

    def insert(self, table: str, row: Row) -> int:
        id: int = row.get("id") or self._new_ids(table, 1)[0]
        self.insert_columns(table, {name: [value] for name, value in (row | {"id": id}).items()})
        return id

    def insert_columns(self, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
        total, step = max(map(len, columns.values())), _MOST_ROWS_PER_STATEMENT
        for start in range(0, total, step):
            part = {name: it if len(it) == 1 else it[start : start + step] for name, it in columns.items()}
            self._send_later(self._insert_statement(table, part))

    def _insert_rows(self, table: str, names: Sequence[str], rows: list[Any], on_conflict: str) -> int:
        changed = 0
        for batch in chain.from_iterable(map(_of_limited_size, _without_repeated_keys(names, rows, on_conflict))):
            statement = self._insert_statement(table, dict(zip(names, zip(*batch, strict=True), strict=True)))
            if on_conflict:
                self._waiting.append(f"{statement} {on_conflict}")
                changed += self.flush()
                self._last_ids.pop(table, None)  # A row that was there already has not used its id.
            else:
                self._send_later(statement)
                changed += len(batch)
        return changed

    def update(self, table: str, id: int, changes: Row) -> None:
        types = column_types()[table]
        assignments = ", ".join(f'"{name}" = {self._literal(it, types[name])}' for name, it in changes.items())
        self._send_later(f"UPDATE {table} SET {assignments} WHERE id = {id:d}")

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.count_changed("SAVEPOINT block")
        try:
            yield
            self.count_changed("RELEASE block")
        except (
            psycopg.DataError,
            psycopg.errors.ProgramLimitExceeded,
            OverflowError,
            TypeError,
            UnicodeError,
        ) as error:
            self._waiting, self._last_ids = [], {}
            self.count_changed("ROLLBACK TO block")
            raise ValueError(str(error)) from error

    def overwrite_deleted_data(self) -> None:
        """PostgreSQL has no such setting."""

    def flush(self) -> int:
        """Send the statements that wait, and return the number of rows that the last one changed."""
        if not self._waiting:
            return 0
        statements, self._waiting, self._waiting_characters = self._waiting, [], 0
        return last_result(self._raw, ";\n".join(statements)).rowcount

    def _send_later(self, statement: str) -> None:
        self._waiting.append(statement)
        self._waiting_characters += len(statement)
        if self._waiting_characters > _MOST_WAITING_CHARACTERS:
            self.flush()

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
        """Each column is sent as one array, which the server reads many times faster than a list of rows."""
        types = column_types()[table]
        if "id" in types and "id" not in columns:
            columns = {**columns, "id": self._new_ids(table, max(map(len, columns.values())))}
        values = [
            self._literal(it[0], types[name])
            if len(it) == 1
            else f"unnest(CAST({quoted(self._raw, as_array(it, types[name]))} AS {TYPES[types[name]]}[]))"
            for name, it in columns.items()
        ]
        names = ", ".join(f'"{name}"' for name in columns)
        return f"INSERT INTO {table} ({names}) SELECT {', '.join(values)}"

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
            return quoted(self._raw, as_array(value, "TEXT" if value and isinstance(value[0], str) else "INTEGER"))
        return self._literal(value, "TEXT")

    def _literal(self, value: Any, kind: str) -> str:
        text = as_input(value, kind)
        return "NULL" if text is None else quoted(self._raw, text)


def quoted(raw: Raw, text: str) -> str:
    return Escaping(raw.pgconn).escape_literal(text.encode()).decode()


def last_result(raw: Raw, statements: str) -> psycopg.Cursor[Any]:
    """Run several statements in one round trip."""
    cursor = raw.execute(statements.encode())
    while cursor.nextset():
        pass
    return cursor


@lru_cache(maxsize=512)
def _split_at_parameters(statement: str) -> tuple[str, ...]:
    """Pieces of SQL alternate with the names of parameters."""
    for pattern, replacement in _REWRITES.items():
        statement = re.sub(pattern, replacement, statement)
    return tuple(re.split(r"(?<![\w']):(\w+)", statement))


def _of_limited_size(rows: list[Any]) -> Iterator[list[Any]]:
    """The server takes no statement of more than a gigabyte, and one scan's history can have many megabytes."""
    sizes = accumulate(sum([len(value) for value in row if type(value) in (str, bytes)], 100) for row in rows)
    for _, batch in groupby(zip(sizes, rows, strict=True), lambda pair: pair[0] // _MOST_WAITING_CHARACTERS):
        yield [row for _, row in batch]


def _without_repeated_keys(names: Sequence[str], rows: list[Any], on_conflict: str) -> list[list[Any]]:
    """One statement cannot update a row twice, so the second row with some key goes into a second batch."""
    if "DO UPDATE" not in on_conflict:
        return [rows]
    target = re.split("WHERE|DO UPDATE", on_conflict)[0]
    positions = [names.index(word) for word in re.findall(r"\w+", target) if word in names]
    batches: dict[int, list[Any]] = {}
    seen: dict[tuple[Any, ...], int] = {}
    for row in rows:
        key = tuple(row[position] for position in positions)
        seen[key] = seen.get(key, 0) + 1
        batches.setdefault(seen[key], []).append(row)
    return list(batches.values())
