"""Spark: a caller's DataFrame, or a table of the catalogue behind a Spark Connect URL."""

import re
import uuid
import warnings
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, ClassVar

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, SourceError, needs_extra
from fieldhealth.core.text import quoted
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects import base
from fieldhealth.sql.dialects.base import DATE, NAIVE, NESTED, ZONED, Database, DatabaseTable, Field, QueryOptions, Row
from fieldhealth.sql.dialects.syntax import Expr, select, table

_TYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(["byte", "short", "integer"], pl.Int32()),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
    "binary": pl.Binary(),
    "date": pl.Date(),
    "timestamp_ntz": NAIVE,
    "timestamp": ZONED,
    **dict.fromkeys(["struct", "array", "map"], NESTED),
    "void": pl.Null(),
}


class Spark(Database):
    sqlglot_dialect = "spark"
    regex_flavour = Flavour(code_point=r"\x{{{:x}}}", first_group="$1")
    quote = "`"
    has_structs = True

    as_text = "CAST(_0 AS STRING)"
    float_as_text = "CAST(_0 AS STRING)"
    to_ticks: ClassVar = {
        DATE: "UNIX_DATE(_0)",
        NAIVE: "CAST(CAST(_0 - TO_TIMESTAMP_NTZ('1970-01-01') AS DECIMAL(20, 6)) * 1000000 AS BIGINT)",
        ZONED: "UNIX_MICROS(_0)",
    }
    time_literals: ClassVar = {DATE: "CAST(_0 AS DATE)", NAIVE: "TO_TIMESTAMP_NTZ(_0)", ZONED: "TIMESTAMP_MICROS(_1)"}
    text_hash = "CAST(CONV(SUBSTR(MD5(_0), 1, 10), 16, 10) AS BIGINT)"
    with_zone = f"TO_UTC_TIMESTAMP(TIMESTAMP_MICROS({to_ticks[NAIVE]}), _1)"
    local_ticks = "UNIX_MICROS(FROM_UTC_TIMESTAMP(_0, _1))"
    regex_search = "_0 RLIKE _1"
    regex_replace_all = "REGEXP_REPLACE(_0, _1, _2)"
    nan_to_null = "CASE WHEN NOT ISNAN(_0) THEN _0 END"
    integer_division = "_0 DIV _1"
    join_with_spaces = "CONCAT_WS(' ', COLLECT_LIST(_0))"
    list_without_nulls = "ARRAY_COMPACT(_0)"
    row_number = "MONOTONICALLY_INCREASING_ID()"
    count_distinct = "subquery"

    def __init__(self, source: Any) -> None:
        self.url = source if isinstance(source, str) else None
        self.spark = _connect(source) if self.url else source.sparkSession
        self.is_connect = "connect" in type(self.spark).__module__
        if self.is_connect:
            _require_connect()
        self.address = self.url or (self.spark.session_id if self.is_connect else self.spark._jsparkSession)
        # Statements name the caller's frames by these keys. Each is a filtered copy, because Spark forgets what it
        # has cached of a frame when it drops a view of that very frame.
        self.frames = {} if self.url else {f"fh_{uuid.uuid4().hex}": source.where("true")}

    def tables(self) -> list[tuple[str, ...]]:
        return [(name,) for _, name, _ in self.rows("SHOW TABLES")]

    def discoverable_tables(self, is_wanted_schema: Callable[[str], bool]) -> list[tuple[str, ...]]:
        schemas = [name.strip("`") for (name,) in self.rows("SHOW NAMESPACES")]
        listed = (self.rows(f"SHOW TABLES IN {self.sql(table(name))}") for name in filter(is_wanted_schema, schemas))
        return [(schema, name) for rows in listed for schema, name, is_temporary in rows if not is_temporary]

    def find(self, name: str) -> Expr:
        if self.frames:
            return exp.table_(next(iter(self.frames)))
        with self.converting_errors(), self._running(base.DEFAULTS):
            path = [part.strip("`") for part in re.findall("`[^`]+`|[^.]+", name)]
            if len(path) <= 3 and self.spark.catalog.tableExists(self.sql(table(*path))):
                return table(*path)
        raise SourceError.of(Code.NO_SOURCE, f"the catalogue has no table {quoted(name)}", "Write schema.table.")

    def source_of(self, other: DatabaseTable) -> Expr | None:
        if (source := super().source_of(other)) and isinstance(other.database, Spark):
            self.frames |= other.database.frames
        return source

    def sum_parts(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        return base.INT64_PARTS if dtype == pl.Int64 else super().sum_parts(dtype)

    def literal(self, value: Any) -> Expr:
        """Spark fills in ${...} even between quotes, and a setting decides what a backslash means."""
        if isinstance(value, str) and not re.fullmatch(r"[\w .:-]*", value):
            return self.fill("CAST(UNHEX(_0) AS STRING)", exp.Literal.string(value.encode().hex()))
        return super().literal(value)

    def split(self, query: Expr, options: QueryOptions, list_column: str) -> tuple[Any, Any]:
        """The rows are kept on the executors, since a query may not give the same rows twice."""
        with self.converting_errors(options), self._running(options):
            rows = self._frame(self.sql(query))
            if self.is_connect and type(self.spark).getActiveSession() is not self.spark:
                rows = rows.cache()  # Spark Connect can checkpoint only in its active session.
            else:
                rows = rows.localCheckpoint()
            rows.count()
            return rows.where(f"size({list_column}) = 0").drop(list_column), rows.where(f"size({list_column}) > 0")

    def error_hint(self, error: Exception) -> str:
        text = str(error)
        for secret in re.findall(r";[^=;]*=([^;]{4,})", self.url or ""):
            text = text.replace(secret, "...")
        if grpc_detail := re.search(r'details = "(.*)', text):
            text = grpc_detail[1].rstrip('"')
        return super().error_hint(Exception(text.partition(" SQLSTATE:")[0]))

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        with self._running(options):
            return list(map(tuple, self._frame(statement).collect()))

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._running(options):
            schema = self._frame(self.sql(select(None, source))).schema
        return [self._field(field.name, field.dataType) for field in schema]

    def _field(self, name: str, native: Any) -> Field:
        kind = native.typeName()
        dtype = pl.Decimal(native.precision, native.scale) if kind == "decimal" else _TYPES.get(kind, pl.String())
        field = self.field(name, pl.Duration() if "interval" in kind else dtype, native.simpleString())
        return replace(field, template="TO_JSON(_0)") if dtype == NESTED else field

    def _frame(self, statement: str) -> Any:
        """The caller's frames are passed as {placeholders}, so that no view is left in the session."""
        if not self.frames:
            return self.spark.sql(statement)
        if "${" in statement:
            message = "Spark would take the ${...} in a name or in SQL for a variable"
            raise SourceError.of(Code.FORMAT, message, "Write it in another way.")
        statement = statement.replace("{", "{{").replace("}", "}}")
        return self.spark.sql(re.sub("|".join(self.frames), r"{\g<0>}", statement), **self.frames)

    @contextmanager
    def _running(self, options: QueryOptions) -> Iterator[None]:
        """A caller's session keeps its own time zone."""
        tag = f"fieldhealth-{uuid.uuid4().hex}"
        if self.url:
            try:
                with _quiet():
                    self.spark.conf.set("spark.sql.session.timeZone", options.zone)
                self.spark.conf.set("spark.sql.variable.substitute", "false")
            except Exception as error:
                raise base.unreachable(self.error_hint(error)) from None
        if self.is_connect:
            add, cancel, remove = self.spark.addTag, self.spark.interruptTag, self.spark.removeTag
        else:
            context = self.spark.sparkContext
            add, cancel, remove = context.addJobTag, context.cancelJobsWithTag, context.removeJobTag
        add(tag)
        try:
            with sandbox.time_limit(lambda: cancel(tag), options.timeout):
                yield
        finally:
            remove(tag)


def _require_connect() -> None:
    """Before 4.0, the client can neither name a frame in SQL nor give up on a server in less than ten minutes."""
    with needs_extra("spark", "Spark"), _quiet():
        import pyspark
    if int(pyspark.__version__.partition(".")[0]) < 4:
        hint = "Install a newer one, or give fh.scan a DataFrame of a classic session."
        raise SourceError.of(Code.FORMAT, f"Spark Connect needs PySpark 4.0, and this is {pyspark.__version__}", hint)


def _connect(url: str) -> Any:
    """The builder is avoided, because it would make this the caller's active session."""
    _require_connect()
    with needs_extra("spark", "Spark"), _quiet():
        from pyspark.sql.connect.client.retries import DefaultPolicy
        from pyspark.sql.connect.session import SparkSession
    try:
        spark = SparkSession(url)
    except Exception:
        raise base.bad_url("Write sc://host:15002, and settings after it as /;token=...") from None
    spark.client.set_retry_policies([DefaultPolicy(max_retries=3)])  # By default it tries for ten minutes.
    weakref.finalize(spark, _release, spark.client).atexit = False
    return spark


def _quiet() -> warnings.catch_warnings:
    """PySpark warns about the version of pandas, and before each failure to connect."""
    return warnings.catch_warnings(action="ignore")


def _release(client: Any) -> None:
    client.set_retry_policies([])
    with suppress(Exception), _quiet():
        client.release_session()
    client.close()
