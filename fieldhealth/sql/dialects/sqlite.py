"""SQLite files. A column may hold anything there, so its type is found from its values, and times are text."""

import math
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.core.windows import EPOCH, TICK
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import NAIVE, ZONED, Database, Field, Row, Session
from fieldhealth.sql.dialects.syntax import Expr, column, layer

OLDEST_VERSION = (3, 30)  # Earlier ones cannot sort with NULLS LAST.
QUICK_ROWS = 1_000
_DAY = 86_400_000_000

# A long integer is one that a float may round.
_KIND = f"""CASE TYPEOF(_0)
    WHEN 'integer' THEN
        CASE WHEN _0 IN (0, 1) THEN 'bit' WHEN _0 BETWEEN -{2**53} AND {2**53} THEN 'integer' ELSE 'long' END
    WHEN 'text' THEN
        CASE WHEN _0 GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' THEN FH_KIND(_0) ELSE 'text' END
    ELSE NULLIF(TYPEOF(_0), 'null') END"""
_TYPES: list[tuple[set[str], pl.DataType, str]] = [
    (set(), pl.Null(), "_0"),
    ({"bit", "integer", "long"}, pl.Int64(), "_0"),
    ({"bit", "integer", "real"}, pl.Float64(), "CAST(_0 AS REAL)"),
    ({"bit", "integer", "long", "real"}, pl.Decimal(38, 18), "_0"),  # SQLite compares the two kinds exactly.
    ({"blob"}, pl.Binary(), "_0"),
    ({"date"}, pl.Date(), f"FH_TICKS(_0) / {_DAY}"),
    ({"date", "naive"}, NAIVE, "FH_TICKS(_0)"),
    ({"zoned"}, ZONED, "FH_TICKS(_0)"),
]
# A cast would keep only 15 digits of a float.
_FLOATS_AMONG_TEXT = "CASE TYPEOF(_0) WHEN 'real' THEN FH_FLOAT_TEXT(_0) ELSE CAST(_0 AS TEXT) END COLLATE BINARY"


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
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            needed = ".".join(map(str, OLDEST_VERSION))
            message = f"reading a SQLite file needs SQLite {needed} or later, and Python has {sqlite3.sqlite_version}"
            raise SourceError.of(Code.FORMAT, message, "Use a Python that is built with a newer SQLite.")
        self.address = self.file = file.resolve()

    def tables(self) -> list[tuple[str, ...]]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        return self.rows(query, Session())

    def addends(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        parts = [(1, "_0 & 16777215"), (2**24, "(_0 >> 24) & 16777215"), (2**48, "_0 >> 48")]
        if not dtype.is_decimal():
            return parts
        of_integers = [(weight, f"CASE TYPEOF(_0) WHEN 'integer' THEN {part} END") for weight, part in parts]
        return [*of_integers, (1, "CASE TYPEOF(_0) WHEN 'real' THEN _0 END")]

    def literal(self, value: Any) -> Expr:
        """SQLite would read 9007199254740993.0 as a float, and round it."""
        if isinstance(value, Decimal):
            is_integer = value == value.to_integral_value() and -(2**63) <= value < 2**63
            value = int(value) if is_integer else float(value)
        return super().literal(value)

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """No pragma gives a column's collation, but a UNION with the column drops duplicates by it."""
        no_rows = self.sql(layer({"value": column("fh", *key.path)}, source, [exp.false()]))
        with suppress(SourceError):  # An application's own collation is unknown here, so text is compared exactly.
            for template, twin in (("_0 COLLATE NOCASE", "A"), ("RTRIM(_0)", "a ")):
                if len(self.rows(f"{no_rows} UNION SELECT 'a' UNION SELECT '{twin}'", Session())) == 1:
                    return partial(self.fill, template)
        return super().key_comparison(source, key)

    def _rows(self, statement: str, session: Session) -> list[Row]:
        with self._connected(session) as connection:
            return connection.execute(statement).fetchall()

    def _fields(self, source: Expr, session: Session, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._connected(session) as connection:
            header = [it[0] for it in connection.execute(self.sql(layer(None, source).limit(0))).description]
            own = source.name if isinstance(source, exp.Table) else ""
            declared = dict(connection.execute("SELECT name, type FROM pragma_table_xinfo(?)", [own]))
        typed = [name for name in header if names is None or fold_name(name) in names]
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
        form = _FLOATS_AMONG_TEXT if "real" in kinds else self.text
        return Field((name,), pl.String(), declared, form, oddity=oddity)

    @contextmanager
    def _connected(self, session: Session) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(f"{self.file.as_uri()}?mode=ro", uri=True, timeout=30)) as connection:
            for function in (_kind, _ticks, _matches, _replaced, _double, _float_text):
                connection.create_function(f"fh{function.__name__}", -1, function, deterministic=True)
            for name, own in (("ln", math.log), ("floor", math.floor)):  # Not every build has these.
                connection.create_function(name, 1, partial(_or_null, own), deterministic=True)
            connection.create_aggregate("variance_pop", 1, _Variance)  # type: ignore[arg-type]
            with sandbox.limited(connection.interrupt, session.timeout):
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


def _float_text(value: float) -> str:
    return repr(value)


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
