"""MySQL and MariaDB, by URL. The server says which of the two it is. Its sessions can only read."""

import re
import ssl
import sys
from bisect import bisect
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar
from zoneinfo import ZoneInfo

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import needs_extra
from fieldhealth.core.windows import EPOCH, TICK
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects import base
from fieldhealth.sql.dialects.base import DATE, NAIVE, ZONED, Database, Field, QueryOptions, Row
from fieldhealth.sql.dialects.connections import borrowed, remembered
from fieldhealth.sql.dialects.syntax import ALIAS, Expr, column, select
from fieldhealth.sql.dialects.urls import ServerUrl

if TYPE_CHECKING:
    from pymysql import Connection
    from pymysql.cursors import Cursor

_EXAMPLE = "mysql://user:password@host:3306/name"
_URL_SETTINGS = ("password", "unix_socket", "connect_timeout", "charset", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key")
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")

# A date with a zero in it, or one that is not in the calendar, is null.
_REAL_DATE = "CASE WHEN DAYOFMONTH(_0) BETWEEN 1 AND DAYOFMONTH(LAST_DAY(_0)) AND YEAR(_0) > 0 THEN _0 END"
_BINARY = ["binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "geometry", "point", "linestring"]
_BINARY += ["polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection", "geomcollection"]
# Each has its template. The first that matches the start of a native type applies, and any other type is text.
_TYPES: list[tuple[str, pl.DataType, str]] = [
    (r"bigint.* unsigned", pl.UInt64(), "CAST(_0 AS DECIMAL(20, 0))"),
    (r"bit\(1\)", pl.Boolean(), "_0 <> 0"),
    (r"bit\b", pl.UInt64(), "CAST(_0 + 0 AS DECIMAL(20, 0))"),
    # Arithmetic on an unsigned number fails below zero, and its text may be filled with zeros.
    (r"\w*int\b.* unsigned|year", pl.Int64(), "CAST(_0 AS SIGNED)"),
    (r"(tiny|small|medium|big)?int\b", pl.Int64(), "_0"),
    (r"decimal\(\d+,0\)", pl.Decimal(38, 0), "_0"),
    (r"decimal", pl.Decimal(38, 18), "_0"),  # It stands for any precision and scale.
    (r"float", pl.Float32(), "CAST(_0 AS DOUBLE)"),  # Otherwise the server sends only six digits.
    (r"double\(", pl.Float64(), "CAST(_0 AS DOUBLE)"),
    (r"double", pl.Float64(), "_0"),
    (r"datetime", NAIVE, _REAL_DATE),
    (r"date", DATE, _REAL_DATE),
    # The server shows these in the session's zone, in which an hour may repeat. Their ticks do not depend on it.
    (r"timestamp", ZONED, "NULLIF(CAST(UNIX_TIMESTAMP(_0) * 1000000 AS SIGNED), 0)"),
    (rf"({'|'.join(_BINARY)})\b", pl.Binary(), "_0"),
    (r"null", pl.Null(), "CAST(_0 AS SIGNED)"),
]
# The native types of a query's columns, by their numbers in the protocol.
_RESULT_TYPES = {
    **dict.fromkeys([1, 2, 3, 8, 9], "bigint"),
    4: "float",
    5: "double",
    6: "null",
    7: "timestamp",
    10: "date",
    11: "time",
    12: "datetime",
    13: "year",
    16: "bit({size})",
    245: "json",
    246: "decimal({size},{scale})",
    255: "geometry",
}
_TIMEOUTS = (1969, 3024)
_LOST_CONNECTION = (1053, 1927, 2006, 2013)
# After these warnings a result is wrong: a pattern was given up, or a text was cut or was too long to be made.
_FATAL_WARNINGS = (1139, 1260, 1301)
_CLOCK_CHANGE = timedelta(hours=2)  # No zone's clocks go back further.

_SESSION = {
    # The other modes would change how a statement is read, or what a value is.
    "sql_mode": """CONCAT(IF(FIND_IN_SET('ANSI_QUOTES', @@sql_mode), 'ANSI_QUOTES,', ''),
                          IF(FIND_IN_SET('PIPES_AS_CONCAT', @@sql_mode), 'PIPES_AS_CONCAT,', ''),
                          'NO_ENGINE_SUBSTITUTION')""",
    "sql_select_limit": 2**64 - 1,
    "sql_auto_is_null": 0,
    "group_concat_max_len": 2**30,
    # Grouping sorts text by only this many bytes, and the buffer must hold 15 rows of such keys.
    "max_sort_length": 2**16,
    "sort_buffer_size": "GREATEST(@@sort_buffer_size, 16777216)",
}
_MARIADB_SESSION = {
    "default_regex_flags": "''",
    # This allows hash joins. Without them, a join on long text compares every pair of rows.
    "join_cache_level": "GREATEST(@@join_cache_level, 4)",
    "join_buffer_size": "GREATEST(@@join_buffer_size, 16777216)",
}


class MySql(Database):
    sqlglot_dialect = "mysql"
    quote = "`"
    works_side_by_side = True
    has_booleans = False

    refused_functions = f"{Database.refused_functions}|sleep|benchmark|next_?value_?for"
    other_functions = (
        r"json_\w+|regexp_\w+|st_\w+|is_(ipv[46]\w*|uuid)|inet6?_(aton|ntoa)|(bin|uuid)_to_(bin|uuid)|utc_\w+|now"
        r"|(add|sub)(date|time)|make(date|time|_set)|time(stamp)?(add|diff|_format|_to_sec)?|sec_to_time|period_\w+"
        r"|(from|to)_(days|seconds)|unix_timestamp|(year)?week(day)?|dayname|microsecond|get_format|sysdate|curtime"
        r"|field|find_in_set|interval|isnull|strcmp|mid|ord|oct|bin|conv|crc32|quote|octet_length|char(set)?"
        r"|collation|std|mod|export_set"
    )
    table_functions = "json_?table"
    # The server runs some comments. Under ANSI_QUOTES, a backslash does not keep a double quote from ending a name.
    refused_text = r'/\*(M?!|\+)|\\"'

    float_as_text = "CAST(_0 AS CHAR)"
    to_ticks: ClassVar = {DATE: "DATEDIFF(_0, '1970-01-01')", NAIVE: "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', _0)"}
    time_literals: ClassVar = {DATE: "CAST(_0 AS DATE)", NAIVE: "CAST(_0 AS DATETIME(6))"}
    text_hash = "CAST(CONV(SUBSTR(MD5(_0), 1, 10), 16, 10) AS SIGNED)"
    regex_search = "_0 REGEXP _1"
    regex_replace_all = "REGEXP_REPLACE(_0, _1, _2)"
    nan_to_null = "_0"  # It has no NaN.
    byte_length = "LENGTH(_0)"
    integer_division = "_0 DIV _1"
    null_safe_equals = "_0 <=> _1"
    join_with_spaces = "GROUP_CONCAT(_0 SEPARATOR ' ')"

    def __init__(self, url: str) -> None:
        with needs_extra("mysql", "MySQL or MariaDB"):
            import pymysql  # noqa: F401

        self._url = ServerUrl.parse(url, _EXAMPLE, _URL_SETTINGS)
        self.address = self._url._replace(path="")

    @property
    def pool_key(self) -> Hashable:
        return MySql, self._url

    @classmethod
    def unquoted(cls, name: str) -> str:
        return name

    @classmethod
    def refusal(cls, node: Expr) -> str | None:
        if isinstance(node, exp.Parameter | exp.SessionParameter):
            return f"has the variable {node.sql('mysql')}"
        return None

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT table_schema, table_name FROM information_schema.tables
                   WHERE table_schema NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')
                   AND table_type != 'SEQUENCE' ORDER BY table_schema = DATABASE() DESC, 1, 2"""
        return self.rows(query)

    def is_default_schema(self, schema: str) -> bool:
        return not self._url.path or schema.lower() == self._url.path.lower()

    def sum_parts(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        return [(1, "_0")]

    def literal(self, value: Any) -> Expr:
        """It has no infinity, so the largest float stands for that."""
        if isinstance(value, float):
            largest = sys.float_info.max
            return super().literal(min(max(value, -largest), largest) if value == value else None)
        return super().literal(value)

    def add_zone(self, naive: Expr, zone: str) -> Expr:
        ticks = self.for_transfer(naive, NAIVE)
        return self.fill("_0 - _1", ticks, self._offset(ticks, zone, is_local=True))

    def to_local_ticks(self, zoned: Expr, zone: str) -> Expr:
        return self.fill("_0 + _1", zoned, self._offset(zoned, zone, is_local=False))

    def index_condition(self, field: Field, stored: Expr, start: int, end: int, undated: bool) -> Expr | None:
        if field.dtype == ZONED:
            slack = _CLOCK_CHANGE // TICK
            in_utc = (self.time_literal(ticks, NAIVE) for ticks in (start - slack, end + slack))
            edges = [self.fill("CONVERT_TZ(_0, '+00:00', @@session.time_zone)", edge) for edge in in_utc]
        else:
            edges = [self.time_literal(ticks, field.dtype) for ticks in (start, end)]
        in_range = "_0 >= _1 AND _0 < _2"
        first_day = "1970-01-03" if field.dtype == ZONED else "0001-01-01"  # A zero date comes before it.
        return self.fill(f"{in_range} OR _0 IS NULL OR _0 < '{first_day}'" if undated else in_range, stored, *edges)

    def key_comparison(self, source: Expr, key: Field) -> Callable[[Expr], Expr]:
        """Most collations ignore case and accents, and many ignore trailing spaces."""
        value = self.fill("MAX(_0)", column(ALIAS, *key.path))
        names = {how: self.fill(f"{how}(_0)", value) for how in ("CHARSET", "COLLATION")}
        [(charset, collation)] = self.rows(self.sql(select(names, source, [exp.false()])))
        if key.dtype != pl.String or charset == "binary":
            return super().key_comparison(source, key)
        converted = f"CAST(_0 AS CHAR CHARACTER SET {charset})"
        # A character that the other set lacks would become a question mark, and match one.
        is_whole = f"{self.as_text.replace('_0', converted, 1)} = _0"
        return partial(self.fill, f"CASE WHEN {is_whole} THEN {converted} COLLATE {collation} END")

    def adapt(self, node: Expr) -> Expr:
        if isinstance(node, exp.RegexpLike):  # MariaDB has no REGEXP_LIKE.
            return self.infix(node.this, "REGEXP", node.expression)
        return node

    def error_hint(self, error: Exception) -> str:
        has_number = len(error.args) == 2 and isinstance(error.args[0], int)
        return super().error_hint(Exception(self._url.without_secrets(str(error.args[1] if has_number else error))))

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        with self._executing(statement, options) as cursor:
            rows = list(cursor.fetchall())
            if cursor.warning_count:
                cursor.execute("SHOW WARNINGS")
                for _, number, message in cursor.fetchall():
                    if number in _FATAL_WARNINGS:
                        raise RuntimeError(message)
            return rows

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        if not isinstance(source, exp.Table):
            return [self._field(*typed) for typed in self._result_types(source, options, names).items()]
        listed = self.rows(f"SHOW FULL COLUMNS FROM {self.sql(source)}", options)
        return [
            self._field(name, native, collation or "")
            for name, native, collation, _, _, _, extra, *_ in listed
            if "INVISIBLE" not in extra
        ]

    def _result_types(self, query: Expr, options: QueryOptions, names: Collection[str] | None) -> dict[str, str]:
        with self._executing(self.tagged(self.sql(select(None, query).limit(0))), options) as cursor:
            natives = {
                name: _RESULT_TYPES.get(number, "text").format(size=size, scale=scale)
                for name, number, _, _, size, scale, _ in cursor.description
            }
        if (names is None or names) and (texts := [name for name, native in natives.items() if native == "text"]):
            # The protocol gives bytes the same numbers as text.
            sets = {name: self.fill("CHARSET(MAX(_0))", column(ALIAS, name)) for name in texts}
            [found] = self.rows(self.sql(select(sets, query, [exp.false()])), options)
            natives |= {name: "blob" for name, charset in zip(texts, found, strict=True) if charset == "binary"}
        return natives

    def _field(self, name: str, native: str, collation: str = "") -> Field:
        if collation.startswith("utf8mb4_") and re.match(r"varchar|\w*text", native):  # A cast would copy each value.
            return Field((name,), pl.String(), native, f"_0 COLLATE {self.as_text.split()[-1]}")
        for pattern, dtype, template in _TYPES:
            if re.match(pattern, native):
                return Field((name,), dtype, native, template)
        return replace(self.field(name, pl.String(), native), dtype=pl.Time() if native[:4] == "time" else pl.String())

    def _offset(self, ticks: Expr, zone: str, is_local: bool) -> Expr:
        """Many servers have no time zone tables, so the statement lists the zone's offsets, and searches them."""
        changes, offsets = _clock_changes(zone)
        if is_local:
            changes = [change + max(pair) for change, pair in zip(changes, pairwise(offsets), strict=True)]
        place = exp.Anonymous(this="INTERVAL", expressions=[ticks, *map(self.literal, [*changes, base.LAST_TICK * 2])])
        choices = [self.fill("_0 + 1", place), *map(self.literal, offsets)]
        return self.fill("CAST(_0 AS SIGNED)", exp.Anonymous(this="ELT", expressions=choices))

    def _session_zone(self, options: QueryOptions) -> str:
        """Only users' SQL depends on it. A server without time zone tables gets the zone's present offset."""
        if not options.what or options.zone == "UTC":
            return "+00:00"
        query = f"SELECT CONVERT_TZ('2000-01-01', '+00:00', {self.sql(self.literal(options.zone))}) IS NOT NULL"
        is_known = remembered(self.pool_key, f"zone {options.zone}", lambda: self.rows(query) == [(1,)])
        return options.zone if is_known else datetime.now(ZoneInfo(options.zone)).isoformat()[-6:]

    @contextmanager
    def _executing(self, statement: str, options: QueryOptions) -> Iterator["Cursor"]:
        import pymysql

        zone = self._session_zone(options)
        with borrowed(self.pool_key, self._connect, self._interrupt, _is_open) as connection:
            is_mariadb = _is_mariadb(connection)
            # Only these collations tell "a" from "a ". MariaDB's patterns are PCRE's, and MySQL's are ICU's.
            collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
            self.as_text = f"CAST(_0 AS CHAR CHARACTER SET utf8mb4) COLLATE {collation}"
            self.regex_flavour = Flavour(code_point=r"\x{{{:x}}}", first_group=r"\1" if is_mariadb else "$1")
            limit = "max_statement_time = %s" if is_mariadb else "max_execution_time = 1000 * %s"
            cursor = connection.cursor()
            try:
                cursor.execute(f"SET time_zone = %s, {limit}", [zone, min(options.timeout, 4_000_000)])
                cursor.execute(statement)
                yield cursor
            except pymysql.Error as error:
                if error.args[0] in _TIMEOUTS:
                    raise sandbox.timeout_error(options.timeout) from None
                if error.args[0] in _LOST_CONNECTION:
                    raise base.unreachable(self.error_hint(error)) from None
                raise

    def _connect(self) -> "Connection[Cursor]":
        import pymysql

        url, settings = self._url, dict(self._url.settings)
        try:
            connection = pymysql.connect(
                user=url.user or None,
                password=url.password.encode(),
                host=url.host,
                port=url.port or 3306,
                database=url.path or None,
                unix_socket=settings.get("unix_socket"),
                connect_timeout=float(settings.get("connect_timeout", 10)),
                charset="utf8mb4",
                autocommit=True,
                program_name="fieldhealth",
                init_command="SET SESSION TRANSACTION READ ONLY",
                **_encryption(settings),
            )
            session = _SESSION | _MARIADB_SESSION if _is_mariadb(connection) else _SESSION
            connection.query(f"SET {', '.join(f'{name} = {value}' for name, value in session.items())}")
        except (pymysql.Error, OSError, ValueError) as error:
            raise base.unreachable(self.error_hint(error)) from None
        return connection

    def _interrupt(self, connection: "Connection[Cursor]") -> None:
        with closing(self._connect()) as other:
            other.query(f"KILL QUERY {connection.thread_id()}")  # type: ignore[no-untyped-call]


@cache
def _clock_changes(zone: str) -> tuple[list[int], list[int]]:
    """Return the ticks at which a zone's offset changes from 1900 to 2100, and the offsets before and after them."""
    clock, second, day = ZoneInfo(zone), 1_000_000, 86_400

    def offset(seconds: int) -> int:
        return ((EPOCH + timedelta(seconds=seconds)).astimezone(clock).utcoffset() or timedelta()) // TICK

    days = range(-70 * 365 * day, 130 * 365 * day + 40 * day, day)
    changes, offsets = [], [offset(days[0])]
    for end in days:
        if offset(end) != offsets[-1]:
            late = bisect(range(day), False, key=lambda late: offset(end - day + late) != offsets[-1])
            changes.append((end - day + late) * second)
            offsets.append(offset(end))
    return changes, offsets


def _is_mariadb(connection: "Connection[Cursor]") -> bool:
    return "MariaDB" in connection.get_server_info()


def _is_open(connection: "Connection[Cursor]") -> bool:
    import pymysql

    try:
        connection.ping(reconnect=False)
    except pymysql.Error:
        return False
    return True


def _encryption(settings: dict[str, str]) -> dict[str, Any]:
    """The modes are those of the mysql client. A certificate authority alone means that the server is verified."""
    mode = settings.get("ssl_mode", "verify_ca" if "ssl_ca" in settings else "preferred").lower()
    if mode not in _SSL_MODES:
        raise base.bad_url(f"Its ssl_mode must be one of {', '.join(_SSL_MODES)}.")
    if mode == "disabled" or (mode == "preferred" and "ssl_cert" not in settings):
        return {"ssl_disabled": mode == "disabled"}
    context = ssl.create_default_context(cafile=settings.get("ssl_ca"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that a server makes for itself would fail.
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("verify") else ssl.CERT_NONE
    if "ssl_cert" in settings:
        context.load_cert_chain(settings["ssl_cert"], settings.get("ssl_key"))
    return {"ssl": context}
