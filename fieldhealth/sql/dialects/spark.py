"""Spark: a caller's DataFrame, or a table of the catalogue behind a Spark Connect URL."""

import re
import uuid
import warnings
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import polars as pl
from sqlglot import exp

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import quoted
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import NAIVE, NESTED, ZONED, Database, DatabaseTable, Field, Row, Session, by_type
from fieldhealth.sql.dialects.syntax import Expr, layer, table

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
    dialect = "spark"
    text = "CAST(_0 AS STRING)"
    ticks = by_type(
        "UNIX_DATE(_0)",
        "CAST(CAST(_0 - TO_TIMESTAMP_NTZ('1970-01-01') AS DECIMAL(20, 6)) * 1000000 AS BIGINT)",
        "UNIX_MICROS(_0)",
    )
    moment = by_type("CAST(_0 AS DATE)", "TO_TIMESTAMP_NTZ(_0)", "TIMESTAMP_MICROS(_1)")
    matches = "_0 RLIKE _1"
    replaced = "REGEXP_REPLACE(_0, _1, _2)"
    not_nan = "CASE WHEN NOT ISNAN(_0) THEN _0 END"
    digits = "CAST(_0 AS STRING)"
    joined = "CONCAT_WS(' ', COLLECT_LIST(_0))"
    quotient = "_0 DIV _1"
    position = "MONOTONICALLY_INCREASING_ID()"
    compact = "ARRAY_COMPACT(_0)"
    distinct = "nested"

    def __init__(self, data: Any) -> None:
        self.url = data if isinstance(data, str) else None
        self.spark = self._connect(data) if self.url else data.sparkSession
        self.address = self.url or getattr(self.spark, "session_id", None) or self.spark._jsparkSession
        # Spark forgets what it has cached of a frame when it drops a view of that very frame.
        self.frames = {} if self.url else {f"fh_{uuid.uuid4().hex}": data.where("true")}

    def tables(self) -> list[tuple[str, ...]]:
        return [(name,) for _, name, _ in self.rows("SHOW TABLES", Session())]

    def find(self, name: str) -> Expr:
        if self.frames:
            return exp.table_(next(iter(self.frames)))
        with self.explained(Session()), self._running(Session()):
            path = [part.strip("`") for part in re.findall("`[^`]+`|[^.]+", name)]
            if len(path) <= 3 and self.spark.catalog.tableExists(self.sql(table(*path))):
                return table(*path)
        raise SourceError.of(Code.NO_SOURCE, f"the catalogue has no table {quoted(name)}", "Write schema.table.")

    def beside(self, other: DatabaseTable) -> Expr | None:
        if (source := super().beside(other)) and isinstance(other.database, Spark):
            self.frames |= other.database.frames
        return source

    def addends(self, dtype: pl.DataType) -> list[tuple[int, str]]:
        thirds = [(1, "_0 & 16777215"), (2**24, "SHIFTRIGHT(_0, 24) & 16777215"), (2**48, "SHIFTRIGHT(_0, 48)")]
        return thirds if dtype == pl.Int64 else super().addends(dtype)

    def literal(self, value: Any) -> Expr:
        """Spark fills in ${...} even between quotes, and a setting decides what a backslash means."""
        if isinstance(value, str) and not re.fullmatch(r"[\w .:-]*", value):
            return self.fill("CAST(UNHEX(_0) AS STRING)", exp.Literal.string(value.encode().hex()))
        return super().literal(value)

    def parted(self, query: Expr, session: Session, names: str) -> tuple[Any, Any]:
        with self.explained(session), self._running(session):
            marked, kind = self._frame(self.sql(query)), type(self.spark)
            # It may not give the same rows twice. Spark Connect can checkpoint in its active session only.
            aside = "connect" in kind.__module__ and kind.getActiveSession() is not self.spark
            (held := marked.cache() if aside else marked.localCheckpoint()).count()
            return held.where(f"size({names}) = 0").drop(names), held.where(f"size({names}) > 0")

    def said(self, error: Exception) -> str:
        text = str(error)
        for secret in re.findall(r";[^=;]*=([^;]{4,})", self.url or ""):
            text = text.replace(secret, "...")
        detail = re.search(r'details = "(.*)', text)
        return super().said(Exception(re.split(r" SQLSTATE:", detail[1].rstrip('"') if detail else text)[0]))

    def _rows(self, statement: str, session: Session) -> list[Row]:
        with self._running(session):
            return list(map(tuple, self._frame(statement).collect()))

    def _fields(self, source: Expr, session: Session, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._running(session):
            schema = self._frame(self.sql(layer(None, source))).schema
        return [self._field(field.name, field.dataType) for field in schema]

    def _field(self, name: str, native: Any) -> Field:
        kind = native.typeName()
        dtype = pl.Decimal(native.precision, native.scale) if kind == "decimal" else _TYPES.get(kind, pl.String())
        field = self.field(name, pl.Duration() if "interval" in kind else dtype, native.simpleString())
        return replace(field, form="TO_JSON(_0)") if dtype == NESTED else field

    def _frame(self, statement: str) -> Any:
        if not self.frames:
            return self.spark.sql(statement)
        if "${" in statement:
            raise SourceError.of(
                Code.FORMAT, "Spark would fill in the ${...} in a name or in SQL", "Write it otherwise."
            )
        statement = statement.replace("{", "{{").replace("}", "}}")
        return self.spark.sql(re.sub("|".join(self.frames), r"{\g<0>}", statement), **self.frames)

    @contextmanager
    def _running(self, session: Session) -> Iterator[None]:
        """A caller's session keeps its own time zone."""
        tag = f"fieldhealth-{uuid.uuid4().hex}"
        if self.url:
            try:
                with _quiet():
                    self.spark.conf.set("spark.sql.session.timeZone", session.zone)
                self.spark.conf.set("spark.sql.variable.substitute", "false")
            except Exception as error:
                raise self.unreachable(error) from None
        self.spark.addTag(tag)
        try:
            with sandbox.limited(lambda: self.spark.interruptTag(tag), session.timeout):
                yield
        finally:
            self.spark.removeTag(tag)

    def _connect(self, url: str) -> Any:
        """Not by the builder, which would make it the caller's active session."""
        with _quiet():
            from pyspark.sql.connect.client.retries import DefaultPolicy
            from pyspark.sql.connect.session import SparkSession
        try:
            spark = SparkSession(url)
        except Exception:
            hint = "Write sc://host:15002, and settings after it as /;token=..."
            raise SourceError.of(Code.FORMAT, "the source's URL cannot be understood", hint) from None
        spark.client.set_retry_policies([DefaultPolicy(max_retries=3)])  # By default it tries for ten minutes.
        weakref.finalize(spark, _release, spark.client).atexit = False
        return spark


def _quiet() -> warnings.catch_warnings:
    """It warns of the version of pandas, and before each failure to connect."""
    return warnings.catch_warnings(action="ignore")


def _release(client: Any) -> None:
    client.set_retry_policies([])
    with suppress(Exception), _quiet():
        client.release_session()
    client.close()
