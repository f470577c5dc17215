"""ClickHouse, by URL, over its HTTP interface. Each statement carries its settings, and can only read."""

import re
import uuid
from collections.abc import Callable, Collection, Hashable
from contextlib import closing
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import needs_extra
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects import base
from fieldhealth.sql.dialects.base import DATE, NESTED, ZONED, Database, Field, QueryOptions, Row
from fieldhealth.sql.dialects.connections import borrowed
from fieldhealth.sql.dialects.syntax import Expr, column, select
from fieldhealth.sql.dialects.urls import ServerUrl

if TYPE_CHECKING:
    from clickhouse_connect.driver import Client

_EXAMPLE = "clickhouse://user:password@host:8123/name"
_URL_SETTINGS = ("password", "secure", "verify", "ca_cert", "client_cert", "client_cert_key", "final")
_NATIVE_PORTS = (9000, 9440)
_REPLY_SECONDS = 30  # How long after its timeout a statement's answer is waited for.

NANOSECONDS = pl.Datetime("ns", "UTC")
_DAYS = (-25_567, 120_529)  # Its dates run from 1900 to 2299.
_TICKS: dict[pl.DataType, tuple[int, int]] = {
    DATE: _DAYS,
    ZONED: (_DAYS[0] * 86_400_000_000, _DAYS[1] * 86_400_000_000),
    NANOSECONDS: (_DAYS[0] * 86_400_000_000_000, 2**63 - 10**9),
}
# The first that matches a native type applies, and any other type is text.
_TYPES: list[tuple[str, pl.DataType]] = [
    (r"U?Int(8|16)|Int32", pl.Int32()),
    (r"UInt32|Int64", pl.Int64()),
    (r"UInt64", pl.UInt64()),
    (r"Int128", pl.Int128()),
    (r"UInt128", pl.UInt128()),
    (r"U?Int256", pl.Decimal(38, 0)),
    (r"Float32|BFloat16", pl.Float32()),
    (r"Float64", pl.Float64()),
    (r"Bool", pl.Boolean()),
    (r"Date(32)?", DATE),
    (r"DateTime64\([789].*", NANOSECONDS),
    (r"DateTime.*", ZONED),
    (r"Time(64.*)?", pl.Time()),
    (r"Interval.*", pl.Duration()),
    (r"(Array|Tuple|Map|Nested)\(.*", NESTED),
    (r"Nothing", pl.Null()),
]
_WRAPPER = re.compile(r"(?:Nullable\(|LowCardinality\(|SimpleAggregateFunction\(\w+, )(.*)\)", re.DOTALL)
# An aggregate of no values would be zero if its column cannot hold null.
_OR_NULL: dict[type[Expr], str] = {exp.Min: "minOrNull", exp.Max: "maxOrNull", exp.Sum: "sumOrNull"}
_RENAMED = _OR_NULL | {exp.Substring: "substringUTF8", exp.Lag: "lagInFrame", exp.VariancePop: "varPopStable"}
_USERS_OUTER_JOIN = re.compile(r"(?i)\b(LEFT|RIGHT|FULL)(\s+\w+){0,2}\s+JOIN\b(?! \(SELECT (DISTINCT )?toNullable)")

_SETTINGS: dict[str, Any] = {
    "readonly": 2,
    "allow_experimental_analyzer": 1,
    "asterisk_include_materialized_columns": 1,
    "asterisk_include_alias_columns": 1,
    "use_variant_as_common_type": 0,
    "precise_float_parsing": 1,
    "distributed_product_mode": "global",
    "max_query_size": 2**24,
    "max_ast_elements": 10**7,
    "max_expanded_ast_elements": 10**7,
    "cancel_http_readonly_queries_on_client_close": 1,
    # These are the defaults. With other values in a user's profile, a result would be partial, stale or a guess.
    "count_distinct_implementation": "uniqExact",
    **dict.fromkeys(["limit", "use_query_cache", "skip_unavailable_shards", "transform_null_in"], 0),
    **dict.fromkeys(["aggregate_functions_null_for_empty", "empty_result_for_aggregation_by_empty_set"], 0),
    **{
        f"{step}_overflow_mode": "throw"
        for step in ("timeout", "read", "result", "group_by", "distinct", "sort", "set", "join")
    },
}


class ClickHouse(Database):
    sqlglot_dialect = "clickhouse"
    regex_flavour = Flavour(code_point=r"\x{{{:x}}}", lookaround=False)
    works_side_by_side = True
    has_structs = True
    has_booleans = False

    refused_functions = rf"{Database.refused_functions}|sleep.*|(dict|join)get.*|get(setting|macro).*"
    other_functions = (
        r"(to|from|add|subtract|parse|format|array|map|tuple|json|simplejson|visitparam|is|bit|extract|split|replace"
        r"|round|trim|cut|domain|url|ipv[46]|multi|position|count|has(?!column)|accuratecast|reinterpret|base64|try"
        r"|starts|ends|lower|upper|left|right|substring|length|empty|notempty|date|time|make|int(div|exp)|uniq|quantile"
        r"|sum|avg|min|max|any|arg|group|stddev|var|regexp|siphash|cityhash|xxhash|murmur|sha|now|geo|h3|l[12])\w*"
        r"|has|match|today|yesterday|age|assumenotnull|ifnotfinite|indexof|range|modulo|(not)?equals|path|protocol"
        r"|unhex|ascii|char|exp\d*|log\d*|l(ag|ead)inframe|finalizeaggregation|materialize|throwif|monthname"
    )
    table_functions = r"numbers|zeros|generate_?series|exploding_generate_series"
    quoted_names_keep_case = True
    in_takes_table = True

    as_text = "toString(_0)"
    float_as_text = "toString(_0)"
    to_ticks: ClassVar = {
        DATE: "toInt32(_0)",
        ZONED: "toUnixTimestamp64Micro(toDateTime64(_0, 6, 'UTC'))",
        NANOSECONDS: "toUnixTimestamp64Nano(_0)",
    }
    time_literals: ClassVar = {
        DATE: "toDate32(_0)",
        ZONED: "fromUnixTimestamp64Micro(toInt64(_1), 'UTC')",
        NANOSECONDS: "fromUnixTimestamp64Nano(toInt64(_1), 'UTC')",
    }
    text_hash = "toInt64(bitShiftRight(halfMD5(_0), 24))"
    local_ticks = f"{to_ticks[ZONED]} + timeZoneOffset(toTimeZone(_0, _1)) * 1000000"
    regex_search = "match(_0, _1)"
    regex_replace_all = "replaceRegexpAll(_0, _1, _2)"
    nan_to_null = "CASE WHEN NOT isNaN(_0) THEN _0 + 0 END"  # The sum turns -0.0, which would be a group, into 0.
    byte_length = "length(_0)"
    integer_division = "intDiv(_0, _1)"
    join_with_spaces = "arrayStringConcat(groupArray(_0), ' ')"
    list_length = "length(_0)"

    def __init__(self, url: str) -> None:
        with needs_extra("clickhouse", "ClickHouse"):
            import clickhouse_connect  # noqa: F401

        self._url = ServerUrl.parse(url, _EXAMPLE, _URL_SETTINGS)
        self.address = self._url._replace(path="")
        if self._url.port in _NATIVE_PORTS:
            raise base.bad_url("Give the port of the HTTP interface, which is usually 8123, or 8443 with TLS.")
        names_tls = re.match(r"(?i)clickhouse(s|\+https):", url) or self._url.port in (443, 8443)
        self._is_secure = self._url.flag("secure", bool(names_tls))

    @property
    def pool_key(self) -> Hashable:
        return ClickHouse, self._url, self._is_secure

    @classmethod
    def unquoted(cls, name: str) -> str:
        return name

    @classmethod
    def refusal(cls, node: Expr) -> str | None:
        if isinstance(node, exp.In) and len(node.expressions) == 1:
            [only] = node.expressions
            if isinstance(only.unnest(), exp.Column | exp.Dot | exp.Func | exp.Alias):
                return "has IN with a single name or call, which could mean a table"
        if isinstance(node, exp.Query) and node.args.get("settings"):
            return "has SETTINGS"
        if isinstance(node, exp.Apply | exp.Placeholder):
            return f"has {node.sql('clickhouse')}"
        # A function may be passed by its name, as in arrayMap(lower, tags).
        passed = isinstance(node, exp.Func) and re.match(r"(?i)(?:array|map)\w*\(\W*(\w+)\W*,", node.sql("clickhouse"))
        return f"calls {passed[1]}" if passed and re.fullmatch(cls.refused_functions, passed[1].lower()) else None

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT database, name FROM system.tables
                   WHERE lower(database) NOT IN ('system', 'information_schema') AND NOT is_temporary
                   AND NOT startsWith(name, '.inner') ORDER BY 1, 2"""
        return self.rows(query)

    def discoverable_tables(self, is_wanted_schema: Callable[[str], bool]) -> list[tuple[str, ...]]:
        """Reading a queue would take its messages away."""
        query = """SELECT database, name FROM system.tables
                   WHERE engine IN ('Kafka', 'RabbitMQ', 'NATS', 'FileLog', 'Null', 'Set') OR engine LIKE '%Queue'"""
        left_out = set(self.rows(query))
        return [path for path in self.tables() if path not in left_out]

    def is_default_schema(self, schema: str) -> bool:
        return schema == (self._url.path or "default")

    def sum_parts(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        """A sum has the width of its values, and would wrap around without an error."""
        if isinstance(dtype, pl.Decimal):
            return [(1, f"toDecimal256(_0, {dtype.scale})" if (dtype.precision or 38) > 18 else "_0")]
        if isinstance(dtype, pl.Int128 | pl.UInt128):
            return [(1, "toInt256(_0)")]
        return [(1, "_0" if dtype == pl.Int32 else "toInt128(_0)")]

    def literal(self, value: Any) -> Expr:
        """It would read a fraction, or an integer of more than 64 bits, as a float."""
        if isinstance(value, Decimal):
            places = max(-int(value.as_tuple().exponent), 0)
            return self.fill("toDecimal256(_0, _1)", exp.Literal.string(f"{value:f}"), places)
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            return self.fill("toInt256(_0)", exp.Literal.string(value))
        if isinstance(value, float):
            return self.fill("toFloat64(_0)", exp.Literal.string(repr(value)))
        return super().literal(value)

    def time_literal(self, ticks: int, dtype: pl.DataType) -> Expr:
        first, last = _TICKS.get(dtype, (ticks, ticks))
        return super().time_literal(min(max(ticks, first), last), dtype)

    def adapt(self, node: Expr) -> Expr:
        if isinstance(node, exp.Join) and node.side and isinstance(joined := node.this.this, exp.Select):
            # A row without a partner would get zeros in the columns that cannot hold null.
            for alias in joined.expressions:
                alias.set("this", exp.Anonymous(this="toNullable", expressions=[alias.this]))
        if name := _RENAMED.get(type(node)):
            arguments = list(node.iter_expressions())
            if isinstance(node, exp.Lag):
                arguments = [exp.Anonymous(this="toNullable", expressions=arguments)]
            return exp.Anonymous(this=name, expressions=arguments)
        return _with_aliases_outside(node) if isinstance(node, exp.Select) and _hides_a_column(node) else node

    def error_hint(self, error: Exception) -> str:
        text = str(error).rpartition("DB::Exception: ")[2]
        if re.search(r"Setting \w+ is readonly|Cannot modify '\w+' setting", text):
            text = f"{text.partition('.')[0]}. Give the user readonly = 2, which lets a statement have settings"
        # The rest would quote the statement, or the server's address.
        text = re.split(r"\.? In scope |: [wW]hile |\.? \([A-Z_]+\)| \(version | \(for url ", text)[0]
        return super().error_hint(Exception(self._url.without_secrets(text)))

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        from clickhouse_connect.driver.exceptions import OperationalError

        query_id = f"fieldhealth-{uuid.uuid4()}"
        settings = _SETTINGS | {"max_execution_time": options.timeout, "query_id": query_id, "log_comment": self.tag}
        if _USERS_OUTER_JOIN.search(statement):  # Otherwise IS NULL would find no row that lacks a partner.
            settings["join_use_nulls"] = 1
        if self._url.flag("final", False):
            settings["final"] = 1
        connect = partial(self._connect, options.timeout)
        with borrowed((self.pool_key, options.timeout), connect, lambda client: self._kill(query_id)) as client:
            try:
                return list(map(tuple, client.query(statement, settings=settings).result_rows))
            except OperationalError as error:
                raise base.unreachable(self.error_hint(error)) from None
            except Exception as error:
                if re.search(r"\((TIMEOUT_EXCEEDED|TOO_SLOW)\)", str(error)):
                    raise sandbox.timeout_error(options.timeout) from None
                raise

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        described = self.rows(f"DESCRIBE ({self.sql(select(None, source))})", options)
        return [self._field(name, native) for name, native, *_ in described]

    def _field(self, name: str, native: str) -> Field:
        kind = native
        while wrapped := _WRAPPER.fullmatch(kind):
            kind = wrapped[1]
        if size := re.fullmatch(r"Decimal\((\d+), (\d+)\)", kind):
            return self.field(name, pl.Decimal(min(int(size[1]), 38), min(int(size[2]), 38)), native)
        dtype = next((dtype for pattern, dtype in _TYPES if re.fullmatch(pattern, kind, re.DOTALL)), pl.String())
        if kind == "String":
            return Field((name,), dtype, native)
        if dtype == NESTED:
            return Field((name,), dtype, native, "toJSONString(_0)")
        if kind.startswith(("Variant", "Dynamic")):  # Their null would become text.
            return Field((name,), dtype, native, "CASE WHEN _0 IS NOT NULL THEN toString(_0) END")
        return self.field(name, dtype, native)

    def _connect(self, timeout: int) -> "Client":
        import clickhouse_connect

        url, settings = self._url, dict(self._url.settings)
        try:
            return clickhouse_connect.get_client(
                host=f"[{url.host}]" if ":" in url.host else url.host,
                port=url.port,
                username=url.user or "default",
                password=url.password,
                database=url.path or None,
                secure=self._is_secure,
                verify=url.flag("verify", True),
                ca_cert=settings.get("ca_cert"),
                client_cert=settings.get("client_cert"),
                client_cert_key=settings.get("client_cert_key"),
                client_name="fieldhealth",
                autogenerate_session_id=False,
                query_retries=0,
                send_receive_timeout=timeout + _REPLY_SECONDS,
            )
        except Exception as error:
            raise base.unreachable(self.error_hint(error)) from None

    def _kill(self, query_id: str) -> None:
        with closing(self._connect(0)) as client:
            client.command(f"KILL QUERY WHERE query_id = '{query_id}' ASYNC")


def _hides_a_column(query: exp.Select) -> bool:
    """Throughout a SELECT, a name means the value that has it as an alias, even if there is such a column."""
    aliases = {it.alias for it in query.expressions if it.alias and it.this != column(it.alias)}
    for node in query.walk(prune=lambda node: isinstance(node, exp.Select) and node is not query):
        if isinstance(node, exp.Column) and not node.table and node.name in aliases:
            return True
        if isinstance(node, exp.Var) and aliases.intersection(re.findall(r"\w+", node.name)):  # A user's SQL.
            return True
    return False


def _with_aliases_outside(query: exp.Select) -> exp.Select:
    inner, values = query.copy(), {}
    for number, alias in enumerate(inner.expressions):
        values[alias.alias] = column(f"value {number}")
        alias.set("alias", exp.to_identifier(f"value {number}", quoted=True))
    return select(values, inner)
