"""SQLite files. A column may hold anything there, so its type is found from its values, and times are text."""

import math
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl
from sqlglot import exp

from fieldhealth import sql
from fieldhealth.databases.base import NAIVE, ZONED, Database, Field, Row, Session
from fieldhealth.databases.syntax import Expr, column, layer
from fieldhealth.text import fold
from fieldhealth.windows import EPOCH, TICK

QUICK_ROWS = 1_000
_DAY = 86_400_000_000

_KIND = """CASE TYPEOF(_0) WHEN 'integer' THEN IIF(_0 IN (0, 1), 'bit', 'integer')
           WHEN 'text' THEN IIF(_0 GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*', FH_KIND(_0), 'text')
           ELSE NULLIF(TYPEOF(_0), 'null') END"""
_TYPES: list[tuple[set[str], pl.DataType, str]] = [
    (set(), pl.Null(), "_0"),
    ({"bit", "integer"}, pl.Int64(), "_0"),
    ({"bit", "integer", "real"}, pl.Float64(), "CAST(_0 AS REAL)"),
    ({"blob"}, pl.Binary(), "_0"),
    ({"date"}, pl.Date(), f"FH_TICKS(_0) / {_DAY}"),
    ({"date", "naive"}, NAIVE, "FH_TICKS(_0)"),
    ({"zoned"}, ZONED, "FH_TICKS(_0)"),
]


class Sqlite(Database):
    dialect = "sqlite"
    text = "CAST(_0 AS TEXT) COLLATE BINARY"
    matches = "FH_MATCHES(_0, _1)"
    replaced = "FH_REPLACED(_0, _1, _2)"
    bytes_in = "LENGTH(CAST(_0 AS BLOB))"
    hexed = "CASE WHEN _0 IS NOT NULL THEN LOWER(HEX(_0)) END"
    double = "FH_DOUBLE(_0)"  # Its own reading of a number can be off in the last digit.
    digits = "QUOTE(_0)"
    joined = "GROUP_CONCAT(_0, ' ')"
    alike = "_0 IS _1"

    def __init__(self, file: Path) -> None:
        self.address = self.file = file.resolve()

    def tables(self) -> list[tuple[str, ...]]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        return self.rows(query, Session())

    def addends(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        return [(1, "_0 & 16777215"), (2**24, "(_0 >> 24) & 16777215"), (2**48, "_0 >> 48")]

    def _rows(self, statement: str, session: Session) -> list[Row]:
        with self._connected(session) as connection:
            return connection.execute(statement).fetchall()

    def _fields(self, source: Expr, session: Session, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._connected(session) as connection:
            header = [it[0] for it in connection.execute(self.sql(layer(None, source).limit(0))).description]
            own = source.name if isinstance(source, exp.Table) else ""
            declared = dict(connection.execute("SELECT name, type FROM pragma_table_xinfo(?)", [own]))
        typed = [name for name in header if names is None or fold(name) in names]
        kinds = {name: self.fill(f"GROUP_CONCAT(DISTINCT {_KIND})", column("fh", name)) for name in typed}
        rows = layer(None, source).limit(QUICK_ROWS) if quick else source
        found = dict(zip(typed, self.rows(layer(kinds, rows), session)[0], strict=True)) if typed else {}
        return [self._field(source, name, found.get(name), declared.get(name, ""), session) for name in header]

    def _field(self, source: Expr, name: str, held: str | None, declared: str, session: Session) -> Field:
        kinds = set(held.split(",") if held else ())
        if kinds == {"bit"} and "BOOL" in declared.upper():
            return Field((name,), pl.Boolean(), declared)
        for allowed, dtype, form in _TYPES:
            if kinds <= allowed:
                return Field((name,), dtype, declared, form, self.text if dtype.is_temporal() else "")
        oddity, value = None, column("fh", name)
        if kinds & {"text", "blob"} and kinds - {"text", "blob"}:
            odd = layer({"value": value}, source, [self.fill(f"{_KIND} IN ('text', 'blob')", value)])
            [(oddity,)] = self.rows(odd.limit(1), session)
        return Field((name,), pl.String(), declared, self.text, oddity=oddity)

    @contextmanager
    def _connected(self, session: Session) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(f"{self.file.as_uri()}?mode=ro", uri=True, timeout=30)) as connection:
            for function in (_kind, _ticks, _matches, _replaced, _double):
                connection.create_function(f"fh{function.__name__}", -1, function, deterministic=True)
            for name, own in (("ln", math.log), ("floor", math.floor)):  # Not every build has these.
                connection.create_function(name, 1, partial(_or_null, own), deterministic=True)
            connection.create_aggregate("variance_pop", 1, _Variance)  # type: ignore[arg-type]
            with sql.limited(connection.interrupt, session.timeout):
                yield connection


def _kind(text: str) -> str:
    try:
        return "zoned" if datetime.fromisoformat(text).tzinfo else "date" if len(text) == 10 else "naive"
    except ValueError:
        return "text"


def _ticks(text: str | None) -> int | None:
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // TICK


def _matches(text: str | None, pattern: str) -> bool | None:
    return None if text is None else re.search(pattern, text) is not None


def _replaced(text: str | None, pattern: str, new: str) -> str | None:
    return None if text is None else re.sub(pattern, new, text)


def _double(text: str) -> float:
    return float(text)


def _or_null(function: Callable[[float], float], value: float | None) -> float | None:
    try:
        return None if value is None else function(value)
    except (ValueError, OverflowError):
        return None


class _Variance:
    size, mean, squares = 0, 0.0, 0.0

    def step(self, value: float | None) -> None:
        if value is not None:
            self.size, gap = self.size + 1, value - self.mean
            self.mean += gap / self.size
            self.squares += gap * (value - self.mean)

    def finalize(self) -> float | None:
        return self.squares / self.size if self.size else None
