"""PostgreSQL, by URL. Each statement has a connection of its own, in a read-only transaction."""

import re
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl
from sqlglot import exp

from fieldhealth.core.postgres_urls import connection_settings
from fieldhealth.core.tuning import tuning
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects import base
from fieldhealth.sql.dialects.base import DATE, NAIVE, NESTED, ZONED, Database, Field, QueryOptions, Row
from fieldhealth.sql.dialects.connections import borrowed
from fieldhealth.sql.dialects.syntax import Expr, column, select

if TYPE_CHECKING:
    from psycopg import Connection, Cursor

_DEFAULT_SETTINGS: dict[str, Any] = {"connect_timeout": 10, "application_name": "fieldhealth", "keepalives_idle": 60}
_TYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(["int2", "int4", "int8"], pl.Int64()),
    "float4": pl.Float32(),
    "float8": pl.Float64(),
    "numeric": pl.Decimal(38, 18),  # It stands for any precision and scale.
    "money": pl.Decimal(38, 18),
    "time": pl.Time(),
    "interval": pl.Duration(),
    "bool": pl.Boolean(),
    "bytea": pl.Binary(),
    "date": pl.Date(),
    "timestamp": NAIVE,
    "timestamptz": ZONED,
}
_TEMPLATES = {
    "numeric": Database.nan_to_null,
    "money": "CAST(_0 AS NUMERIC)",  # Unlike its text, this has no currency sign or separators.
    "inet": 'ABBREV(_0) COLLATE "C"',  # As text, an address would gain /32.
}
_MICROS = f"CAST(LEAST(GREATEST(EXTRACT(EPOCH FROM _0) * 1000000, {base.FIRST_TICK}), {base.LAST_TICK}) AS BIGINT)"


class Postgres(Database):
    sqlglot_dialect = "postgres"
    regex_flavour = Flavour(code_point=r"\U{:08x}", end=r"\Z", max_repeat=255)
    quoted_names_keep_case = True
    works_side_by_side = True

    as_text = 'CAST(_0 AS TEXT) COLLATE "C"'
    as_hex = "ENCODE(_0, 'hex')"
    to_ticks: ClassVar = {
        DATE: "CASE WHEN _0 IS NOT NULL THEN LEAST(GREATEST(_0, '0001-01-01'), '9999-12-31') - DATE '1970-01-01' END",
        NAIVE: f"CASE WHEN _0 IS NOT NULL THEN {_MICROS} END",
        ZONED: f"CASE WHEN _0 IS NOT NULL THEN {_MICROS} END",
    }
    time_literals: ClassVar = {
        DATE: "CAST(_0 AS DATE)",
        NAIVE: "CAST(_0 AS TIMESTAMP)",
        ZONED: "CAST(_0 AS TIMESTAMPTZ)",
    }
    text_hash = "CAST(CAST('x' || SUBSTR(MD5(CONVERT_TO(_0, 'UTF8')), 1, 10) AS BIT(40)) AS BIGINT)"
    local_ticks = to_ticks[NAIVE].replace("_0", "TIMEZONE(_1, _0)")
    regex_search = "_0 ~ _1"
    regex_replace_all = "REGEXP_REPLACE(_0, _1, _2, 'g')"
    # An underflow would be an error.
    float_product = "CASE WHEN ABS(_0) < CAST('1e-300' AS DOUBLE PRECISION) THEN 0 ELSE _0 * _1 END"
    null_safe_equals = "ARRAY[_0] = ARRAY[_1]"  # Unlike IS NOT DISTINCT FROM, it allows a hash join.
    max_patterns = 24  # The server keeps 32 compiled, and with more it compiles each again for every row.
    count_distinct = "separate"
    union_needs_types = True

    def __init__(self, url: str) -> None:
        self.address = self._settings = _connection_settings(url)

    @property
    def pool_key(self) -> Hashable:
        return frozenset(self._settings.items())

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT nspname, relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
                   WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')
                   ORDER BY pg_table_is_visible(c.oid) DESC, 1, 2"""
        return self.rows(query)

    def discoverable_tables(self, is_wanted_schema: Callable[[str], bool]) -> list[tuple[str, ...]]:
        """A partition is watched as part of its table, and a temporary table ends with its session."""
        query = """SELECT nspname, relname FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
                   WHERE relispartition OR relpersistence = 't'"""
        left_out = set(self.rows(query))
        return [path for path in self.tables() if path not in left_out]

    def sum_parts(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        return [(1, "_0")]

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """citext ignores case, char(n) ignores trailing spaces, and a collation may ignore more."""
        table, name = (self.sql(self.literal(text)) for text in (self.sql(source), key.path[0]))
        query = f"""SELECT nspname, collname FROM pg_attribute JOIN pg_collation AS c ON c.oid = attcollation
                    JOIN pg_namespace AS n ON n.oid = collnamespace
                    WHERE attrelid = CAST({table} AS regclass) AND attname = {name} AND collname != 'default'"""
        collations = self.rows(query)

        def as_key(text: Expr) -> Expr:
            if key.native.rpartition(".")[2] == "citext":
                return self.fill('LOWER(_0 COLLATE "default")', text)
            if re.fullmatch(r"bpchar|character\(\d+\)", key.native):
                text = self.fill("RTRIM(_0)", text)
            if collations:
                text = exp.Collate(this=exp.paren(text), expression=column(*collations[0]))
            return text

        return as_key

    def error_hint(self, error: Exception) -> str:
        advice = getattr(getattr(error, "diag", None), "message_hint", None)
        return f"{super().error_hint(error)} {advice or ''}".strip()

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        with self._executing(statement, options) as cursor:
            return cursor.fetchall()

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        if isinstance(source, exp.Table):  # This form also works for a user who may read only some of its columns.
            query = f"SELECT (NULL::{self.sql(source)}).*"
        else:
            query = self.sql(select(None, source))
        with self._executing(self.tagged(f"{query} LIMIT 0"), options) as cursor:
            self.knows_characters = cursor.connection.info.parameter_status("server_encoding") in ("UTF8", "LATIN1")
            result = cursor.pgresult
            assert result
            names = [described.name for described in cursor.description or ()]
            type_ids = [result.ftype(index) for index in range(len(names))]
            sizes = [result.fmod(index) for index in range(len(names))]
            query = """SELECT typname, format_type(id, size) FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY
                       AS given(id, size, at) JOIN pg_type ON pg_type.oid = id ORDER BY at"""
            types = cursor.execute(query, [type_ids, sizes]).fetchall()
        return [self._field(name, kind, native) for name, (kind, native) in zip(names, types, strict=True)]

    def _field(self, name: str, kind: str, native: str) -> Field:
        dtype = pl.Decimal(38, 0) if native.endswith(",0)") else _TYPES.get(kind, pl.String())
        field = self.field(name, NESTED if native.endswith("[]") else dtype, native)
        return replace(field, template=_TEMPLATES.get(kind, field.template))

    @contextmanager
    def _executing(self, statement: str, options: QueryOptions) -> Iterator["Cursor[Row]"]:
        import psycopg

        settings = {
            "statement_timeout": min(options.timeout * 1_000, 2**31 - 1),
            "TimeZone": options.zone,
            "DateStyle": "ISO",
            "standard_conforming_strings": "on",
            "extra_float_digits": 3,
            # With far more groups than it expects, hashing can take hours where sorting takes a second.
            "enable_hashagg": "off" if "SELECT DISTINCT" in statement or " OVER (" in statement else "on",
        }
        calls = ", ".join(f"set_config('{key}', %s, true)" for key in settings)
        with ExitStack() as stack:
            connection = self._begin(stack, f"SELECT {calls}", list(map(str, settings.values())))
            start = time.monotonic()
            try:
                # The binary protocol refuses a text that holds several statements.
                yield connection.execute(statement.encode(), binary=True)
                connection.rollback()  # Nothing is ever committed.
            except psycopg.Error as error:
                if isinstance(error, psycopg.errors.QueryCanceled) and time.monotonic() - start >= options.timeout:
                    raise sandbox.timeout_error(options.timeout) from None
                if connection.broken:
                    raise base.unreachable(self.error_hint(error)) from None
                raise

    def _begin(self, stack: ExitStack, statement: str, values: list[str]) -> "Connection[Row]":
        """Borrow a connection, and run a transaction's first statement. The server may have closed the idle ones."""
        import psycopg

        for _ in range(tuning.tables_at_once + 2):
            with suppress(_Closed), ExitStack() as attempt:
                connection = attempt.enter_context(
                    borrowed(self.pool_key, self._connect, psycopg.Connection.cancel_safe)
                )
                try:
                    connection.execute(statement, values)
                except psycopg.Error as error:
                    if not connection.broken:
                        raise
                    hint = self.error_hint(error)
                    raise _Closed from None
                stack.push(attempt.pop_all())
                return connection
        raise base.unreachable(hint)

    def _connect(self) -> "Connection[Row]":
        import psycopg

        try:
            # A pooler such as PgBouncer may not keep prepared statements from one transaction to the next.
            settings = _DEFAULT_SETTINGS | self._settings
            connection = psycopg.connect(**settings, client_encoding="utf8", prepare_threshold=None)
        except psycopg.Error as error:
            raise base.unreachable(self.error_hint(error)) from None
        connection.read_only = True
        return connection


class _Closed(Exception):
    """The server has closed a connection."""


def _connection_settings(url: str) -> dict[str, Any]:
    try:
        return connection_settings(url)
    except ValueError as error:
        raise base.bad_url(str(error)) from None
