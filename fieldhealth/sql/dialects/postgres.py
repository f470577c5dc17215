"""PostgreSQL, by URL. Each statement has a connection of its own, in a read-only transaction."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import polars as pl
import psycopg
from sqlglot import exp

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import (
    FIRST_TICK,
    LAST_TICK,
    NAIVE,
    NESTED,
    ZONED,
    Database,
    Field,
    Row,
    Session,
    by_type,
)
from fieldhealth.sql.dialects.syntax import Expr, column, layer

CONNECT_SECONDS = 10
# People paste passwords that hold @, / or #, so one runs to the last @ before any setting.
_URL = re.compile(r"[^:]+://(?:(?P<user>[^:/?]*)(?::(?P<password>(?:(?![?&]\w+=).)*))?@)?(?P<rest>[^@]*)", re.DOTALL)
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
_FORMS = {
    "numeric": Database.not_nan,
    "money": "CAST(_0 AS NUMERIC)",  # Unlike its text, this has no currency sign or separators.
    "inet": 'ABBREV(_0) COLLATE "C"',  # As text, an address would gain /32.
}
_MICROS = f"CAST(LEAST(GREATEST(EXTRACT(EPOCH FROM _0) * 1000000, {FIRST_TICK}), {LAST_TICK}) AS BIGINT)"


class Postgres(Database):
    dialect = "postgres"
    text = 'CAST(_0 AS TEXT) COLLATE "C"'
    ticks = by_type(
        "CASE WHEN _0 IS NOT NULL THEN LEAST(GREATEST(_0, '0001-01-01'), '9999-12-31') - DATE '1970-01-01' END",
        *[f"CASE WHEN _0 IS NOT NULL THEN {_MICROS} END"] * 2,
    )
    moment = by_type("CAST(_0 AS DATE)", "CAST(_0 AS TIMESTAMP)", "CAST(_0 AS TIMESTAMPTZ)")
    matches = "_0 ~ _1"
    replaced = "REGEXP_REPLACE(_0, _1, _2, 'g')"
    hexed = "ENCODE(_0, 'hex')"
    scaled = "CASE WHEN ABS(_0) < CAST('1e-300' AS DOUBLE PRECISION) THEN 0 ELSE _0 * _1 END"  # Underflow is an error.
    alike = "ARRAY[_0] = ARRAY[_1]"  # Unlike IS NOT DISTINCT FROM, it can be joined by hashing.
    most_patterns = 24  # It keeps 32 compiled, and past that compiles each again for each row.
    distinct = "apart"
    typed_nulls = True

    def __init__(self, url: str) -> None:
        hint = "Write postgresql://user:password@host:5432/name, with a password's @, ?, & and % as %40, %3F, %26, %25."
        try:
            parts = _URL.fullmatch(url)
            assert parts
            given = {key: unquote(parts[key]) for key in ("user", "password") if parts[key]}
            self._settings: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(f"postgresql://{parts['rest']}", **given)
            assert re.fullmatch("[0-9,]*", str(self._settings.get("port", "")))  # Else it is a password with no host.
        except (AssertionError, psycopg.Error) as error:
            if unknown := re.search(r'invalid URI query parameter: ("\w+")', str(error)):
                hint = f"PostgreSQL has no setting {unknown[1]}."
            raise SourceError.of(Code.FORMAT, "the source's URL cannot be understood", hint) from None
        self._settings.pop("client_encoding", None)
        self.address = self._settings

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT nspname, relname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
                   WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')
                   ORDER BY pg_table_is_visible(c.oid) DESC, 1, 2"""
        return self.rows(query, Session())

    def addends(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        return [(1, "_0")]

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """citext ignores case, char(n) ignores trailing spaces, and a collation may ignore more."""
        table, name = (self.sql(self.literal(text)) for text in (self.sql(source), key.path[0]))
        query = f"""SELECT nspname, collname FROM pg_attribute JOIN pg_collation AS c ON c.oid = attcollation
                    JOIN pg_namespace AS n ON n.oid = collnamespace
                    WHERE attrelid = CAST({table} AS regclass) AND attname = {name} AND collname != 'default'"""
        collations = self.rows(query, Session())

        def as_key(text: Expr) -> Expr:
            if key.native.rpartition(".")[2] == "citext":
                return self.fill('LOWER(_0 COLLATE "default")', text)
            if re.fullmatch(r"bpchar|character\(\d+\)", key.native):
                text = self.fill("RTRIM(_0)", text)
            if collations:
                text = exp.Collate(this=exp.paren(text), expression=column(*collations[0]))
            return text

        return as_key

    def said(self, error: Exception) -> str:
        advice = getattr(getattr(error, "diag", None), "message_hint", None)
        return f"{super().said(error)} {advice or ''}".strip()

    def _rows(self, statement: str, session: Session) -> list[Row]:
        with self._executing(statement, session) as cursor:
            return cursor.fetchall()

    def _fields(self, source: Expr, session: Session, names: Collection[str] | None, quick: bool) -> list[Field]:
        # A table's type can be had by a user who may read only some of its columns.
        query = (
            f"SELECT (NULL::{self.sql(source)}).*" if isinstance(source, exp.Table) else self.sql(layer(None, source))
        )
        with self._executing(f"{query} LIMIT 0", session) as cursor:
            self.unicode = cursor.connection.info.parameter_status("server_encoding") in ("UTF8", "LATIN1")
            found = cursor.pgresult
            assert found
            columns = [(it.name, found.ftype(at), found.fmod(at)) for at, it in enumerate(cursor.description or ())]
            query = """SELECT typname, format_type(id, size) FROM unnest(%s::oid[], %s::int[]) WITH ORDINALITY
                       AS given(id, size, at) JOIN pg_type ON pg_type.oid = id ORDER BY at"""
            types = cursor.execute(query, [[it[1] for it in columns], [it[2] for it in columns]]).fetchall()
        return [self._field(name, *kind) for (name, *_), kind in zip(columns, types, strict=True)]

    def _field(self, name: str, kind: str, native: str) -> Field:
        dtype = pl.Decimal(38, 0) if native.endswith(",0)") else _TYPES.get(kind, pl.String())
        field = self.field(name, NESTED if native.endswith("[]") else dtype, native)
        return replace(field, form=_FORMS.get(kind, field.form))

    @contextmanager
    def _executing(self, statement: str, session: Session) -> Iterator[psycopg.Cursor[Row]]:
        settings = {
            "statement_timeout": min(session.timeout * 1_000, 2**31 - 1),
            "TimeZone": session.zone,
            "DateStyle": "ISO",
            "standard_conforming_strings": "on",
            "extra_float_digits": 3,
            # With far more groups than it expects, hashing can take hours where sorting takes a second.
            "enable_hashagg": "off" if "SELECT DISTINCT" in statement or " OVER (" in statement else "on",
        }
        usual: dict[str, Any] = {
            "connect_timeout": CONNECT_SECONDS,
            "application_name": "fieldhealth",
            "keepalives_idle": 60,
        }
        try:
            connection = psycopg.connect(**usual | self._settings, client_encoding="utf8")
        except psycopg.Error as error:
            raise self.unreachable(error) from None
        with closing(connection):  # Nothing is ever committed.
            connection.read_only = True
            try:
                calls = ", ".join(f"set_config('{key}', %s, true)" for key in settings)
                connection.execute(f"SELECT {calls}", list(map(str, settings.values())))
                # In binary, a text can hold one statement only.
                yield connection.execute(statement.encode(), binary=True)
            except psycopg.Error as error:
                if isinstance(error, psycopg.errors.QueryCanceled) and "user request" not in str(error):
                    raise sandbox.too_slow(session.timeout) from None
                raise self.unreachable(error) if connection.broken else error from None
