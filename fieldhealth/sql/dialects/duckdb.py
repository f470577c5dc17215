"""DuckDB: a file, or a caller's own connection or relation."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import polars as pl

from fieldhealth.core.text import fold_name
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import sandbox
from fieldhealth.sql.dialects import base
from fieldhealth.sql.dialects.base import DATE, NAIVE, NESTED, ZONED, Database, DatabaseTable, Field, QueryOptions, Row
from fieldhealth.sql.dialects.connections import FileVersion, borrowed, remembered
from fieldhealth.sql.dialects.syntax import Expr, select, table, verbatim

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

RELATION = "fh_relation"  # What a statement calls the caller's relation.
NANOSECONDS = pl.Datetime("ns")
_MAX_NANOS = 2**63 - 10**9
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
    "timestamp_ns": NANOSECONDS,
    "timestamp with time zone": ZONED,
    **dict.fromkeys(["list", "array", "struct", "map"], NESTED),
    "time": pl.Time(),
    "interval": pl.Duration(),
    "null": pl.Null(),
    '"null"': pl.Null(),
}


def _finite(ticks: str, first: int, last: int) -> str:
    """Return a template that gives `first` and `last` for the infinite times, which have no ticks."""
    return (
        f"CASE WHEN ISFINITE(_0) THEN {ticks} WHEN _0 = 'infinity' THEN {last} WHEN _0 = '-infinity' THEN {first} END"
    )


class DuckDb(Database):
    """A file is open only while it is read, since it keeps its writers out."""

    sqlglot_dialect = "duckdb"
    regex_flavour = Flavour(code_point=r"\x{{{:x}}}", lookaround=False)
    is_file = True
    has_structs = True

    as_text = 'CAST(_0 AS TEXT) COLLATE "binary"'
    to_ticks: ClassVar = {
        DATE: _finite("_0 - DATE '1970-01-01'", -719_162, 2_932_896),
        NAIVE: _finite("EPOCH_US(_0)", base.FIRST_TICK, base.LAST_TICK),
        ZONED: _finite("EPOCH_US(_0)", base.FIRST_TICK, base.LAST_TICK),
        NANOSECONDS: _finite("EPOCH_NS(_0)", -_MAX_NANOS, _MAX_NANOS),
    }
    time_literals: ClassVar = {
        DATE: "CAST(_0 AS DATE)",
        NAIVE: "CAST(_0 AS TIMESTAMP)",
        ZONED: "CAST(_0 AS TIMESTAMPTZ)",
        NANOSECONDS: f"MAKE_TIMESTAMP_NS(CAST(GREATEST(LEAST(_1, {_MAX_NANOS}), -{_MAX_NANOS}) AS BIGINT))",
    }
    text_hash = "CAST('0x' || SUBSTR(MD5(_0), 1, 10) AS BIGINT)"
    local_ticks = to_ticks[NAIVE].replace("_0", "TIMEZONE(_1, _0)")
    regex_search = "REGEXP_MATCHES(_0, _1)"
    regex_replace_all = "REGEXP_REPLACE(_0, _1, _2, 'g')"
    count_if = "COUNT_IF(_0)"
    byte_length = "STRLEN(_0)"
    integer_division = "_0 // _1"
    list_length = "LEN(_0)"
    list_without_nulls = "[name FOR name IN _0 IF name IS NOT NULL]"
    count_distinct = "subquery"

    def __init__(self, source: "Path | DuckDBPyConnection | DuckDBPyRelation") -> None:
        import duckdb

        self.file = source if isinstance(source, Path) else None
        self.address = self.file.resolve() if self.file else id(source)
        self.relation: Any = source if isinstance(source, duckdb.DuckDBPyRelation) else None
        self.connection: Any = source if isinstance(source, duckdb.DuckDBPyConnection) else None

    @property
    def pool_key(self) -> FileVersion | None:
        return FileVersion.of(self.file) if self.file else None

    def _open_file(self) -> "DuckDBPyConnection":
        import duckdb

        try:
            connection = duckdb.connect(str(self.file), read_only=True, config=sandbox.OFFLINE)
            connection.execute("SET enable_progress_bar = false")  # In a worker it would be drawn, even into a log.
            return connection
        except duckdb.Error as error:
            advice = "While it is open elsewhere, give fh.scan that connection."
            raise base.unreachable(f"{sandbox.error_hint(error)} {advice}") from None

    def tables(self) -> list[tuple[str, ...]]:
        query = """SELECT table_catalog, table_schema, table_name FROM information_schema.tables
                   ORDER BY table_catalog != 'temp', table_catalog != current_database(),
                            table_schema != current_schema(), 1, 2, 3"""
        return self.rows(query)

    def reads_other_files(self) -> bool:
        query = "SELECT 1 FROM duckdb_views() WHERE NOT internal LIMIT 1"
        return bool(remembered(self.pool_key, "views", lambda: self.rows(query)))

    def find(self, name: str) -> Expr:
        import duckdb

        if self.file and name.isidentifier():  # Listing the tables takes longer than a small scan.
            with suppress(duckdb.Error):
                self._fields(table("main", name), base.DEFAULTS, None, quick=True)
                return table("main", name)
        return super().find(name) if self.relation is None else table(RELATION)

    def source_of(self, other: DatabaseTable) -> Expr | None:
        import duckdb

        theirs = other.database
        if not isinstance(theirs, DuckDb) or theirs.address == self.address:
            return super().source_of(other)
        if self.file or theirs.file:
            return None
        with suppress(duckdb.Error), self._query("SELECT 1") as one, theirs._query("SELECT 1") as another:
            one.set_alias("a").cross(another.set_alias("b"))  # This raises unless both share a connection.
            source = other.source if theirs.relation is None else verbatim(theirs.relation.sql_query())
            with self._query(self.sql(select(None, source))):  # This raises if the relation has parameters.
                return source
        return None

    def protective_copy(self, source: Expr, names: Collection[str] | None) -> pl.DataFrame | None:
        """An error, such as a bad cast in a filter, would roll back the caller's open transaction."""
        transaction = "SELECT current_transaction_id()"  # Outside a transaction, each statement has a new one.
        if self.file or self.rows(transaction) != self.rows(transaction):
            return None
        with self.converting_errors(), self._query(self.sql(select(None, source))) as rows:
            wanted = {fold_name(part) for name in names or () for part in (name, name.partition(".")[0])}
            used = [name for name in rows.columns if names is None or fold_name(name) in wanted] or rows.columns[:1]
            return sandbox.to_frame(rows.select(", ".join(map(sandbox.identifier, used))))

    def split(self, query: Expr, options: QueryOptions, list_column: str) -> tuple[Any, Any]:
        if self.file:
            return super().split(query, options, list_column)
        with self.converting_errors(options), self._query(self.sql(query), options) as relation:
            rows = relation.materialize()  # A relation may not give its rows in the same order twice.
            good = rows.filter(f"len({list_column}) = 0").select(f"* EXCLUDE ({list_column})")
            return good, rows.filter(f"len({list_column}) > 0")

    def error_hint(self, error: Exception) -> str:
        return sandbox.error_hint(error)

    def _rows(self, statement: str, options: QueryOptions) -> list[Row]:
        if self.file:  # A relation would be bound twice. A caller's own connection must keep its pending result.
            with self._file_connection(options) as connection:
                return connection.execute(statement).fetchall()
        with self._query(statement, options) as relation:
            return relation.fetchall()

    def _fields(self, source: Expr, options: QueryOptions, names: Collection[str] | None, quick: bool) -> list[Field]:
        statement = self.sql(select(None, source))

        def describe() -> list[Field]:
            with self._query(statement, options) as relation:
                return list(map(self._field, relation.columns, relation.types))

        # A table is described for its own scan, and again for each reference or query that names it.
        return list(remembered(self.pool_key, f"fields in {options.zone}: {statement}", describe))

    def _field(self, name: str, native: Any) -> Field:
        dtype = pl.Decimal(**dict(native.children)) if native.id == "decimal" else _TYPES.get(native.id, pl.String())
        if native.id == "timestamptz_ns":
            return Field((name,), pl.Datetime("ns", "UTC"), str(native), "EPOCH_NS(_0)")
        return self.field(name, dtype, str(native))

    @contextmanager
    def _query(self, statement: str, options: QueryOptions = base.DEFAULTS) -> Iterator["DuckDBPyRelation"]:
        import duckdb

        if self.file:
            with self._file_connection(options) as connection:
                yield connection.sql(statement)
            return
        with ExitStack() as stack:
            if options.what:  # Only users' SQL depends on the time zone.
                stack.enter_context(self._callers_setting("TimeZone", options.zone))
            if self.relation is None:
                stack.enter_context(sandbox.time_limit(self.connection.interrupt, options.timeout))
                yield self.connection.sql(statement)
            else:  # A relation cannot be interrupted, so DuckDB keeps the time itself.
                with suppress(duckdb.InvalidInputException):  # The caller may have locked the settings.
                    stack.enter_context(self._callers_setting("max_execution_time", str(options.timeout * 1000)))
                stack.enter_context(sandbox.time_limit(lambda: None, options.timeout))
                yield self.relation.query(RELATION, statement)

    @contextmanager
    def _file_connection(self, options: QueryOptions) -> Iterator["DuckDBPyConnection"]:
        with borrowed(self.pool_key, self._open_file) as connection:
            self._use_zone(connection, options.zone if options.what else None)
            with sandbox.time_limit(connection.interrupt, options.timeout):
                yield connection

    @contextmanager
    def _callers_setting(self, name: str, value: str) -> Iterator[None]:
        """Change a setting of the caller's connection, and give it its own value back afterwards."""
        import duckdb

        def change(to: object) -> None:
            self._callers_sql(f"SET SESSION {name} = {self.sql(self.literal(str(to)))}")

        [(before,)] = self._callers_sql(f"SELECT current_setting('{name}')").fetchall()
        change(value)
        try:
            yield
        finally:
            with suppress(duckdb.Error):  # In a transaction that has failed, nothing can be set.
                change(before)

    @cached_property
    def _callers_sql(self) -> Callable[[str], Any]:
        """A relation reaches its connection through `query`. One of a constant is used, which opens no file to bind."""
        if self.relation is None:
            return cast("Callable[[str], Any]", self.connection.sql)
        return partial(self.relation.query(RELATION, "SELECT 1").materialize().query, RELATION)

    def _use_zone(self, connection: "DuckDBPyConnection", zone: str | None) -> None:
        """None stands for the default. Setting a zone takes as long as a small query, so only a change is sent."""
        zones = remembered(self.pool_key, "zones", dict[object, str | None])
        if zones.get(connection) != zone:
            if zone:
                connection.execute("SET TimeZone = ?", [zone])
            else:
                connection.execute("RESET TimeZone")
            zones[connection] = zone
