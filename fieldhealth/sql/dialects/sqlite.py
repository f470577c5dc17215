"""SQLite files. A column may hold anything there, so its type is found from its values, and times are text."""

import hashlib
import math
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
import sqlglot
from sqlglot import exp

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.sqlite_uris import sqlite_uri
from fieldhealth.core.text import fold_name
from fieldhealth.core.windows import EPOCH, TICK
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import INT64_PARTS, NAIVE, ZONED, Database, Field, QueryOptions, Row
from fieldhealth.sql.dialects.connections import FileVersion, borrowed
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, column, select

OLDEST_VERSION = (3, 30)  # Earlier ones cannot sort with NULLS LAST.
QUICK_ROWS = 1_000
_DAY = 86_400_000_000

# This names the kind of one value. A long integer is one that a float may round.
_KIND = f"""CASE TYPEOF(_0)
    WHEN 'integer' THEN
        CASE WHEN _0 IN (0, 1) THEN 'bit' WHEN _0 BETWEEN -{2**53} AND {2**53} THEN 'integer' ELSE 'long' END
    WHEN 'text' THEN
        CASE WHEN _0 GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' THEN FH_KIND(_0) ELSE 'text' END
    ELSE NULLIF(TYPEOF(_0), 'null') END"""
# A column gets the first of these types that allows all its kinds of values, with that template.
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
    sqlglot_dialect = "sqlite"
    regex_flavour = Flavour(code_point=r"\U{:08x}", end=r"\Z")  # Python's own module runs the patterns.
    is_file = True
    infers_types = True
    recursion_needs_keyword = False
    in_takes_table = True

    as_text = "CAST(_0 AS TEXT) COLLATE BINARY"
    as_double = "FH_DOUBLE(_0)"  # SQLite's own reading of a number can be off in the last digit.
    as_hex = "CASE WHEN _0 IS NOT NULL THEN LOWER(HEX(_0)) END"
    float_as_text = "QUOTE(_0)"
    text_hash = "FH_HASH(_0)"
    with_zone = "FH_WITH_ZONE(_0, _1)"
    local_ticks = "FH_LOCAL_TICKS(_0, _1)"
    regex_search = "FH_MATCHES(_0, _1)"
    regex_replace_all = "FH_REPLACED(_0, _1, _2)"
    byte_length = "LENGTH(CAST(_0 AS BLOB))"
    null_safe_equals = "_0 IS _1"
    join_with_spaces = "GROUP_CONCAT(_0, ' ')"

    def __init__(self, file: Path) -> None:
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            needed = ".".join(map(str, OLDEST_VERSION))
            message = f"reading a SQLite file needs SQLite {needed} or later, and Python has {sqlite3.sqlite_version}"
            raise SourceError.of(Code.FORMAT, message, "Use a Python that is built with a newer SQLite.")
        self.address = self.file = file.resolve()

    @classmethod
    def rewrite_user_sql(cls, text: str) -> str:
        """Put names between backticks, since a mistyped name between double quotes is taken for a string."""
        for token in reversed(sqlglot.tokenize(text, cls.sqlglot_dialect)):
            if text.startswith('"', token.start):
                text = f"{text[: token.start]}`{token.text.replace('`', '``')}`{text[token.end + 1 :]}"
        return text

    @property
    def pool_key(self) -> FileVersion:
        return FileVersion.of(self.file)

    def tables(self) -> list[tuple[str, ...]]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        return self.rows(query)

    def sum_parts(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        if not dtype.is_decimal():
            return INT64_PARTS
        of_integers = [(weight, f"CASE TYPEOF(_0) WHEN 'integer' THEN {part} END") for weight, part in INT64_PARTS]
        return [*of_integers, (1, "CASE TYPEOF(_0) WHEN 'real' THEN _0 END")]

    def literal(self, value: Any) -> Expr:
        """SQLite would read 9007199254740993.0 as a float, and round it."""
        if isinstance(value, Decimal):
            is_integer = value == value.to_integral_value() and -(2**63) <= value < 2**63
            value = int(value) if is_integer else float(value)
        return super().literal(value)

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """No pragma gives a column's collation, but a UNION with the column drops duplicates by it."""
        no_rows = self.sql(select({"value": column(ALIAS, *key.path)}, source, [exp.false()]))
        with suppress(SourceError):  # An application's own collation is unknown here, so text is compared exactly.
            for template, equal_text in (("_0 COLLATE NOCASE", "A"), ("RTRIM(_0)", "a ")):
                if len(self.rows(f"{no_rows} UNION SELECT 'a' UNION SELECT '{equal_text}'")) == 1:
                    return partial(self.fill, template)
        return super().key_comparison(source, key)

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        with self._connected(options) as connection:
            return connection.execute(statement).fetchall()

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._connected(options) as connection:
            description = connection.execute(self.sql(select(None, source).limit(0))).description
            table_name = source.name if isinstance(source, exp.Table) else ""
            declared = dict(connection.execute("SELECT name, type FROM pragma_table_xinfo(?)", [table_name]))
        header = [name for name, *_ in description]
        wanted = [name for name in header if names is None or fold_name(name) in names]
        kinds: dict[str, set[str]] = {name: set() for name in header}
        if wanted:
            values = {name: self.fill(f"GROUP_CONCAT(DISTINCT {_KIND})", column(ALIAS, name)) for name in wanted}
            rows = select(None, source).limit(QUICK_ROWS) if quick else source
            [found] = self.rows(select(values, rows), options)
            kinds |= {name: set(listed.split(",")) for name, listed in zip(wanted, found, strict=True) if listed}
        return [self._field(source, name, kinds[name], declared.get(name, ""), options) for name in header]

    def _field(self, source: Expr, name: str, kinds: set[str], declared: str, options: QueryOptions) -> Field:
        if kinds == {"bit"} and "BOOL" in declared.upper():
            return Field((name,), pl.Boolean(), declared)
        for allowed, dtype, template in _TYPES:
            if kinds <= allowed:
                return Field((name,), dtype, declared, template, self.as_text if dtype.is_temporal() else "")
        stray_text = None
        if kinds & {"text", "blob"} and kinds - {"text", "blob"}:
            value = column(ALIAS, name)
            texts = select({"value": value}, source, [self.fill(f"{_KIND} IN ('text', 'blob')", value)])
            [(stray_text,)] = self.rows(texts.limit(1), options)
        template = _FLOATS_AMONG_TEXT if "real" in kinds else self.as_text
        return Field((name,), pl.String(), declared, template, stray_text=stray_text)

    @contextmanager
    def _connected(self, options: QueryOptions) -> Iterator[sqlite3.Connection]:
        with (
            borrowed(self.pool_key, self._open_file) as connection,
            sandbox.time_limit(connection.interrupt, options.timeout),
        ):
            yield connection

    def _open_file(self) -> sqlite3.Connection:
        address = f"{sqlite_uri(self.file)}?mode=ro"
        connection = sqlite3.connect(address, uri=True, timeout=30, check_same_thread=False)
        for name, arguments, function in _FUNCTIONS:
            connection.create_function(name, arguments, function, deterministic=True)
        connection.create_aggregate("variance_pop", 1, _Variance)  # type: ignore[arg-type]
        return connection


def _kind(text: str) -> str:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return "text"
    if moment.tzinfo:
        return "zoned"
    return "date" if len(text) == 10 else "naive"


def _ticks(text: str | None) -> int | None:
    if text is None:
        return None
    moment = datetime.fromisoformat(text)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // TICK


def _with_zone(ticks: int | None, zone: str) -> int | None:
    return None if ticks is None else ((EPOCH + ticks * TICK).replace(tzinfo=ZoneInfo(zone)) - EPOCH) // TICK


def _local_ticks(ticks: int | None, zone: str) -> int | None:
    if ticks is None:
        return None
    moment = EPOCH + ticks * TICK
    if 1 < moment.year < 9999:  # The first and the last year cannot be shifted.
        moment = moment.astimezone(ZoneInfo(zone))
    return (moment.replace(tzinfo=UTC) - EPOCH) // TICK


def _or_null(function: Callable[[float], float], value: float | None) -> float | None:
    try:
        return None if value is None else function(value)
    except (ValueError, OverflowError):
        return None


# Each has its name in SQL and its number of arguments.
_FUNCTIONS: list[tuple[str, int, Callable[..., Any]]] = [
    ("fh_kind", 1, _kind),
    ("fh_ticks", 1, _ticks),
    ("fh_with_zone", 2, _with_zone),
    ("fh_local_ticks", 2, _local_ticks),
    ("fh_matches", 2, lambda text, pattern: None if text is None else re.search(pattern, text) is not None),
    ("fh_replaced", 3, lambda text, pattern, new: None if text is None else re.sub(pattern, new, text)),
    ("fh_hash", 1, lambda text: int(hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:10], 16)),
    ("fh_double", 1, float),
    ("fh_float_text", 1, repr),
    ("ln", 1, partial(_or_null, math.log)),  # Not every build of SQLite has this and the next.
    ("floor", 1, partial(_or_null, math.floor)),
]


class _Variance:
    """The population variance as an aggregate function, by Welford's method."""

    size = 0
    mean = squares = 0.0

    def step(self, value: float | None) -> None:
        if value is not None:
            gap = value - self.mean
            self.size += 1
            self.mean += gap / self.size
            self.squares += gap * (value - self.mean)

    def finalize(self) -> float | None:
        return self.squares / self.size if self.size else None
