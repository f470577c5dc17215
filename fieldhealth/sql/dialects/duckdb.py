"""DuckDB: a file, or a caller's own connection or relation."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import duckdb
import polars as pl

from fieldhealth.core.text import fold_name
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects.base import (
    FIRST_TICK,
    LAST_TICK,
    NAIVE,
    NESTED,
    ZONED,
    Database,
    DatabaseTable,
    Field,
    Row,
    Session,
    by_type,
)
from fieldhealth.sql.dialects.syntax import Expr, layer, table, verbatim

RELATION = "fh_relation"
_NANOS = 2**63 - 10**9
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"], pl.Int64()),
    **dict.fromkeys(["timestamp", "timestamp_s", "timestamp_ms"], NAIVE),
    "ubigint": pl.UInt64(),
    "hugeint": pl.Int128(),
    "uhugeint": pl.UInt128(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
    "blob": pl.Binary(),
    "date": pl.Date(),
    "timestamp_ns": pl.Datetime("ns"),
    "timestamp with time zone": ZONED,
    **dict.fromkeys(["list", "array", "struct", "map"], NESTED),
    "time": pl.Time(),
    "interval": pl.Duration(),
    "null": pl.Null(),
    '"null"': pl.Null(),
}


def _finite(ticks: str, first: int, last: int) -> str:
    return (
        f"CASE WHEN ISFINITE(_0) THEN {ticks} WHEN _0 = 'infinity' THEN {last} WHEN _0 = '-infinity' THEN {first} END"
    )


class DuckDb(Database):
    """A file is open only while it is read, since it keeps its writers out."""

    dialect = "duckdb"
    text = 'CAST(_0 AS TEXT) COLLATE "binary"'
    ticks = by_type(
        _finite("_0 - DATE '1970-01-01'", -719_162, 2_932_896),
        _finite("EPOCH_US(_0)", FIRST_TICK, LAST_TICK),
        _finite("EPOCH_US(_0)", FIRST_TICK, LAST_TICK),
        _finite("EPOCH_NS(_0)", -_NANOS, _NANOS),
    )
    moment = by_type(
        "CAST(_0 AS DATE)",
        "CAST(_0 AS TIMESTAMP)",
        "CAST(_0 AS TIMESTAMPTZ)",
        f"MAKE_TIMESTAMP_NS(CAST(GREATEST(LEAST(_1, {_NANOS}), -{_NANOS}) AS BIGINT))",
    )
    matches = "REGEXP_MATCHES(_0, _1)"
    replaced = "REGEXP_REPLACE(_0, _1, _2, 'g')"
    bytes_in = "STRLEN(_0)"
    size = "LEN(_0)"
    quotient = "_0 // _1"
    distinct = "nested"
    compact = "[name FOR name IN _0 IF name IS NOT NULL]"

    def __init__(self, data: Path | duckdb.DuckDBPyConnection | duckdb.DuckDBPyRelation) -> None:
        self.data = data
        self.address = data.resolve() if isinstance(data, Path) else id(data)
        self.relation = data if isinstance(data, duckdb.DuckDBPyRelation) else None

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT table_catalog, table_schema, table_name FROM information_schema.tables
                   ORDER BY table_catalog != 'temp', table_catalog != current_database(),
                            table_schema != current_schema(), 1, 2, 3"""
        return self.rows(query, Session())

    def find(self, name: str) -> Expr:
        return super().find(name) if self.relation is None else table(RELATION)

    def beside(self, other: DatabaseTable) -> Expr | None:
        theirs = other.database
        if not isinstance(theirs, DuckDb) or theirs.address == self.address:
            return super().beside(other)
        if isinstance(self.data, Path) or isinstance(theirs.data, Path):
            return None
        with suppress(duckdb.Error), self._querying("SELECT 1", Session()) as one:
            with theirs._querying("SELECT 1", Session()) as another:
                one.set_alias("a").cross(another.set_alias("b"))  # Only those of one connection can be joined.
            source = other.source if theirs.relation is None else verbatim(theirs.relation.sql_query())
            with self._querying(self.sql(layer(None, source)), Session()):  # Not if it has parameters.
                return source
        return None

    def endangered(self, source: Expr, names: Collection[str] | None) -> pl.DataFrame | None:
        """An error, such as a bad cast in a filter, would roll back the caller's open transaction."""
        ask = "SELECT current_transaction_id()"
        if isinstance(self.data, Path) or self.rows(ask, Session()) != self.rows(ask, Session()):
            return None
        with self.explained(Session()), self._querying(self.sql(layer(None, source)), Session()) as rows:
            wanted = {fold_name(part) for name in names or () for part in (name, name.partition(".")[0])}
            used = [it for it in rows.columns if names is None or fold_name(it) in wanted] or rows.columns[:1]
            return pl.DataFrame(rows.select(", ".join(map(sandbox.identifier, used))))

    def parted(self, query: Expr, session: Session, names: str) -> tuple[Any, Any]:
        if isinstance(self.data, Path):
            return super().parted(query, session, names)
        with self.explained(session), self._querying(self.sql(query), session) as marked:
            held = marked.materialize()  # A relation may not give its rows in the same order twice.
            return held.filter(f"len({names}) = 0").select(f"* EXCLUDE ({names})"), held.filter(f"len({names}) > 0")

    def said(self, error: Exception) -> str:
        return sandbox.said(error)

    def _rows(self, statement: str, session: Session) -> list[Row]:
        with self._querying(statement, session) as found:
            return found.fetchall()

    def _fields(self, source: Expr, session: Session, names: Collection[str] | None, quick: bool) -> list[Field]:
        with self._querying(self.sql(layer(None, source)), session) as found:
            return [self._field(name, native) for name, native in zip(found.columns, found.types, strict=True)]

    def _field(self, name: str, native: Any) -> Field:
        dtype = pl.Decimal(**dict(native.children)) if native.id == "decimal" else _TYPES.get(native.id, pl.String())
        if native.id == "timestamptz_ns":
            return Field((name,), pl.Datetime("ns", "UTC"), str(native), "EPOCH_NS(_0)")
        return self.field(name, dtype, str(native))

    @contextmanager
    def _querying(self, statement: str, session: Session) -> Iterator[duckdb.DuckDBPyRelation]:
        with self._connected(session) as connection, sandbox.limited(connection.interrupt, session.timeout):
            found = connection.sql(statement) if self.relation is None else self.relation.query(RELATION, statement)
            yield cast(duckdb.DuckDBPyRelation, found)

    @contextmanager
    def _connected(self, session: Session) -> Iterator[duckdb.DuckDBPyConnection]:
        """Only users' SQL depends on the time zone."""
        with ExitStack() as stack:
            if isinstance(self.data, Path):
                connection = stack.enter_context(opened(self.data))
            else:  # A relation has no public way to be stopped.
                connection = self.data._con if isinstance(self.data, duckdb.DuckDBPyRelation) else self.data
            if session.what:
                [before] = connection.execute("SELECT current_setting('TimeZone')").fetchall()
                connection.execute("SET TimeZone = ?", [session.zone])
                stack.callback(_restore, connection, before)
            yield connection


def opened(file: Path) -> duckdb.DuckDBPyConnection:
    try:
        return duckdb.connect(file, read_only=True, config=sandbox.OFFLINE)
    except duckdb.Error as error:
        raise DuckDb(file).unreachable(error, "While it is open elsewhere, give fh.scan that connection.") from None


def _restore(connection: duckdb.DuckDBPyConnection, zone: Row) -> None:
    with suppress(duckdb.Error):  # In a transaction that has failed, nothing can be set.
        connection.execute("SET TimeZone = ?", zone)
