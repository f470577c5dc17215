"""Snowflake, by URL. Its connector's telemetry and its probes of cloud metadata addresses are switched off."""

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import needs_extra
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects import base
from fieldhealth.sql.dialects.base import DATE, NAIVE, NESTED, ZONED, Database, Field, QueryOptions, Row
from fieldhealth.sql.dialects.connections import borrowed
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, column, select
from fieldhealth.sql.dialects.urls import ServerUrl

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection
    from snowflake.connector.cursor import ResultMetadata, SnowflakeCursor

_EXAMPLE = "snowflake://user:password@account/database/schema?warehouse=name&role=name"
# These are passed to the connector as they are.
_URL_SETTINGS = ["password", "warehouse", "role", "authenticator", "token", "private_key_file", "private_key_file_pwd"]
_URL_SETTINGS += ["host", "port", "protocol", "login_timeout"]
_SESSION = {
    "CLIENT_TELEMETRY_ENABLED": False,
    "MULTI_STATEMENT_COUNT": 1,
    "ROWS_PER_RESULTSET": 0,
    "ABORT_DETACHED_QUERY": True,
    "DATE_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF",
}
_LONGEST_TIMEOUT = 604_800
_TIMED_OUT = 630

_TYPES: dict[str, pl.DataType] = {
    "REAL": pl.Float64(),
    "BOOLEAN": pl.Boolean(),
    "BINARY": pl.Binary(),
    "DATE": DATE,
    "TIME": pl.Time(),
    **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_NTZ"], NAIVE),
    **dict.fromkeys(["TIMESTAMP_LTZ", "TIMESTAMP_TZ"], ZONED),
    **dict.fromkeys(["ARRAY", "OBJECT", "MAP"], NESTED),
}
# These types cannot be cast to text.
_TEMPLATES = {
    **dict.fromkeys(["ARRAY", "OBJECT", "MAP"], "TO_JSON(CAST(_0 AS VARIANT))"),
    **dict.fromkeys(["GEOGRAPHY", "GEOMETRY"], "ST_ASWKT(_0)"),
    "VECTOR": "TO_JSON(CAST(_0 AS ARRAY))",
}
_TEXT = "CAST(_0 AS VARCHAR)"


class Snowflake(Database):
    sqlglot_dialect = "snowflake"
    regex_flavour = Flavour(code_point=r"\x{:02x}", end="$", lookaround=False, posix=True)
    quoted_names_keep_case = True
    recursion_needs_keyword = False
    works_side_by_side = True

    refused_functions = rf"{Database.refused_functions}|ai_.*|.*_identifier|(try_)?to_file|get_(ddl|.*_(url|path))"
    other_functions = (
        r"(try_)?(to|parse|base64|hex)_\w+|(as|is|array|object|map|st|h3|regexp|date|time|timestamp|md5|sha[12]|bit|bool"
        r"|approx|regr|vector|check|conditional)_\w+|bit\w+|hash(_agg)?|(day|month)name|(day|week|year)of\w+|xmlget"
        r"|json_extract_path_text|strip_null_value|octet_length|rtrimmed_length|like|ilike|rlike|haversine|sysdate"
        r"|ratio_to_report|insert|(add|months)_\w+|(next|previous|last)_day|uniform|split_part|strtok\w*"
    )
    table_functions = r"explode|flatten|(strtok_)?split_to_table|generator"

    as_text = f"COLLATE({_TEXT}, '')"
    as_hex = "LOWER(HEX_ENCODE(_0))"
    # A float's text may lack its last digits, which then follow as a remainder.
    float_as_text = f"""CASE WHEN TRY_CAST({_TEXT} AS DOUBLE) <> CAST(_0 AS DOUBLE)
        THEN {_TEXT} || '~' || CAST(_0 - TRY_CAST({_TEXT} AS DOUBLE) AS VARCHAR) ELSE {_TEXT} END"""
    to_ticks: ClassVar = {
        DATE: "DATEDIFF(DAY, CAST('1970-01-01' AS DATE), _0)",
        NAIVE: "DATE_PART(EPOCH_MICROSECOND, _0)",
        ZONED: "DATE_PART(EPOCH_MICROSECOND, _0)",
    }
    time_literals: ClassVar = {
        DATE: "CAST(_0 AS DATE)",
        NAIVE: "CAST(_0 AS TIMESTAMP_NTZ)",
        ZONED: "CAST(_0 AS TIMESTAMP_TZ)",
    }
    text_hash = "TO_NUMBER(UPPER(SUBSTR(MD5(_0), 1, 10)), 'XXXXXXXXXX')"
    with_zone = """DATEADD(MICROSECOND, DATE_PART(EPOCH_MICROSECOND, CONVERT_TIMEZONE(_1, 'UTC', _0)),
        CAST('1970-01-01 00:00:00+00:00' AS TIMESTAMP_TZ))"""
    local_ticks = "DATE_PART(EPOCH_MICROSECOND, CAST(CONVERT_TIMEZONE(_1, _0) AS TIMESTAMP_NTZ))"
    regex_search = "REGEXP_LIKE(_0, '.*(' || _1 || ').*', 's')"  # It matches the whole text.
    regex_replace_all = "REGEXP_REPLACE(_0, _1, _2)"
    nan_to_null = "NULLIF(_0, CAST('NaN' AS DOUBLE))"
    integer_division = "CAST((_0 - _0 % _1) / _1 AS BIGINT)"  # A quotient is rounded to six places.
    join_with_spaces = "LISTAGG(_0, ' ')"
    list_length = "ARRAY_SIZE(_0)"
    row_number = "ROW_NUMBER() OVER (ORDER BY NULL)"

    def __init__(self, url: str) -> None:
        # Unless this is set, the connector asks the metadata addresses of three clouds where it is running.
        os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
        with needs_extra("snowflake", "Snowflake"):
            import snowflake.connector  # noqa: F401

        self._url = ServerUrl.parse(url, _EXAMPLE, _URL_SETTINGS)
        self._database, _, self._schema = self._url.path.partition("/")
        if not (self._url.host and self._database):
            raise base.bad_url(f"It needs an account and a database, as in {_EXAMPLE}.")
        self.address = self._url._replace(path="")

    @property
    def pool_key(self) -> Hashable:
        return Snowflake, self._url

    @classmethod
    def unquoted(cls, name: str) -> str:
        return name.upper()

    @classmethod
    def refusal(cls, node: Expr) -> str | None:
        if isinstance(node, exp.TableFromRows) and not isinstance(node.this, exp.Func):
            return f"reads {node.this.sql('snowflake')}"
        if isinstance(node, exp.Parameter) and not node.name.isdigit():
            return f"has the variable {node.sql('snowflake')}"
        if isinstance(node, exp.Column | exp.Dot) and node.name.lower() == "nextval":
            return "reads a sequence"
        return None

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT table_catalog, table_schema, table_name FROM information_schema.tables
                   WHERE table_catalog = CURRENT_DATABASE() AND table_schema != 'INFORMATION_SCHEMA'
                   ORDER BY table_schema != 'PUBLIC', 2, 3"""
        return self.rows(query)

    def is_default_schema(self, schema: str) -> bool:
        return not self._schema or schema in (self._schema.upper(), self._schema.strip('"'))

    def literal(self, value: Any) -> Expr:
        if isinstance(value, float):
            return self.fill(self.as_double, exp.Literal.string(repr(value)))
        return super().literal(value)

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """A collation may ignore case, accents and spaces."""
        if key.native.startswith("TEXT"):
            value = self.fill("COLLATION(MAX(_0))", column(ALIAS, *key.path))
            [(collation,)] = self.rows(self.sql(select({"name": value}, select(None, source).limit(0))))
            if collation:
                return lambda text: self.fill("COLLATE(_0, _1)", text, self.literal(collation))
        return super().key_comparison(source, key)

    def adapt(self, node: Expr) -> Expr:
        if isinstance(node, exp.Hex):  # SQLGlot would write TO_CHAR, which follows a setting of the account.
            digits = exp.Anonymous(this="HEX_ENCODE", expressions=[node.this])
            return exp.Lower(this=digits) if isinstance(node, exp.LowerHex) else digits
        return node

    def error_hint(self, error: Exception) -> str:
        """Its messages start with numbers, and have their cause on a second line."""
        text = re.sub(r"^(\d+ \(\w+\): |\d+: |[0-9a-f-]{36}: )*", "", str(error))
        return super().error_hint(Exception(" ".join(self._url.without_secrets(text).splitlines()[:2]).rstrip(".")))

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        # The server drops a comment before a statement, so the tag is a setting too.
        settings = {"QUERY_TAG": self.tag, "TIMEZONE": options.zone}
        settings["STATEMENT_TIMEOUT_IN_SECONDS"] = str(min(options.timeout, _LONGEST_TIMEOUT))
        with self._cursor(options) as cursor:
            cursor.execute(statement, statement_parameters=settings)
            return list(map(tuple, cursor.fetchall()))

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._cursor(options) as cursor:  # The statement is only compiled, which needs no warehouse.
            described = cursor.describe(self.sql(select(None, source)))
        return list(map(self._field, described or ()))

    def _field(self, described: "ResultMetadata") -> Field:
        from snowflake.connector.constants import FIELD_ID_TO_NAME

        name, kind = described.name, FIELD_ID_TO_NAME[described.type_code]
        if kind == "FIXED":  # Every integer type is NUMBER(38,0).
            digits, scale = described.precision or 38, described.scale or 0
            integer = pl.Int64() if digits <= 18 else pl.Int128()
            return self.field(name, pl.Decimal(digits, scale) if scale else integer, f"NUMBER({digits},{scale})")
        field = self.field(name, _TYPES.get(kind, pl.String()), "FLOAT" if kind == "REAL" else kind)
        return Field(field.path, field.dtype, field.native, _TEMPLATES.get(kind, field.template))

    @contextmanager
    def _cursor(self, options: QueryOptions) -> Iterator["SnowflakeCursor"]:
        from snowflake.connector import errors

        with borrowed(self.pool_key, self._connect, _interrupt) as connection, connection.cursor() as cursor:
            try:
                yield cursor
            except errors.Error as error:
                if error.errno == _TIMED_OUT:
                    raise sandbox.timeout_error(options.timeout) from None
                if isinstance(error, errors.OperationalError | errors.InterfaceError):
                    raise base.unreachable(self.error_hint(error)) from None
                raise

    def _connect(self) -> "SnowflakeConnection":
        import snowflake.connector

        url = self._url
        settings: dict[str, Any] = {"login_timeout": 30, "user": url.user, "password": url.password}
        settings |= {"port": url.port, "schema": self._schema, **dict(url.settings)}
        try:
            for name in ("port", "login_timeout"):
                settings[name] = settings[name] and int(settings[name])
            connection = snowflake.connector.connect(
                account=url.host.removesuffix(".snowflakecomputing.com"),
                database=self._database,
                application="fieldhealth",
                enable_server_session_keep_alive_auto_detection=False,  # Closing a connection ends its session.
                session_parameters=dict(_SESSION),
                **{name: value for name, value in settings.items() if value},
            )
        except Exception as error:
            raise base.unreachable(self.error_hint(error)) from None
        connection.telemetry_enabled = False
        return connection


def _interrupt(connection: "SnowflakeConnection") -> None:
    connection.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({connection.session_id})")
