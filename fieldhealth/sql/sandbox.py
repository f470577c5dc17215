"""Users' SQL: one read-only statement, run by a DuckDB that can reach nothing but the frames it is given."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import polars as pl

from fieldhealth.core.errors import Code, SourceError, first_line
from fieldhealth.core.value_classes import value_class

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

# What an error calls the SQL under each key of a monitor.
SETTING_LABELS = {
    "timestamp": "the timestamp's SQL",
    "where": "the where filter",
    "sql": "the SQL",
    "rule": "the rule",
    "slice": "a slice",
    "aggregate": "a metric",
}
OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}

Node = Mapping[str, Any]  # A part of DuckDB's syntax tree.


@value_class
class Mentions:
    """The columns and tables that a statement names."""

    columns: frozenset[str] | None  # It is None if the statement can use any column, as * does.
    tables: frozenset[str]  # They are in lower case.
    subquery: bool
    reference: bool = False  # A reference test needs only distinct values, and also their text as a file spells it.
    tree: Node = field(default_factory=dict, compare=False, repr=False)  # The SELECT that was parsed.

    def without(self, table: str) -> "Mentions":
        return replace(self, tables=self.tables - {table.lower()})


# A catalog loads the tables that a statement names, with the columns that it names.
Catalog = Callable[[Mentions], dict[str, pl.DataFrame]]


@contextmanager
def converting_errors(what: str) -> Iterator[None]:
    """Turn DuckDB's errors into one that says that `what` failed."""
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        raise SourceError.of(Code.SQL, f"{what} failed", error_hint(error)) from error


def error_hint(error: Exception) -> str:
    advice = [line.strip() for line in str(error).splitlines() if line.startswith(("Candidate b", "Did you"))]
    return " ".join([f"{first_line(error)}.", *advice])


def own_cursor() -> "DuckDBPyConnection":
    """Return a cursor for our own statements. It can read files, so it must never run a user's SQL."""
    return _own_database().cursor()


@cache
def _own_database() -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(config=OFFLINE | {"temp_directory": "", "threads": 1})


def connect(zone: str = "UTC") -> "DuckDBPyConnection":
    """Return a cursor for users' SQL. Create only TEMP objects on it, since other cursors share its database."""
    return _locked_database(zone).cursor()


@cache
def _locked_database(zone: str) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config=OFFLINE | {"temp_directory": ""})
    connection.execute("SET GLOBAL TimeZone = ?", [zone])
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


if hasattr(os, "register_at_fork"):  # A child that inherits an open database crashes as it ends.
    os.register_at_fork(before=_own_database.cache_clear)
    os.register_at_fork(before=_locked_database.cache_clear)


@contextmanager
def time_limit(interrupt: Callable[[], object], seconds: int) -> Iterator[None]:
    """Call `interrupt` if the block takes longer than this, and report the error that follows as a timeout."""
    start = time.monotonic()
    timer = threading.Timer(seconds, interrupt)
    timer.daemon = True
    timer.start()
    try:
        yield
    except Exception:
        if time.monotonic() - start < seconds:
            raise
        raise timeout_error(seconds) from None
    finally:
        timer.cancel()


def timeout_error(seconds: int) -> SourceError:
    return SourceError.of(Code.SQL, f"the SQL was stopped after {seconds:,} seconds", "Raise its timeout.")


def check(key: str, text: str, table: str) -> Mentions:
    """Check the SQL that a monitor has under this key."""
    return select(text, SETTING_LABELS[key]) if key == "sql" else expression(text, SETTING_LABELS[key], table)


@lru_cache(maxsize=1024)
def expression(text: str, what: str, table: str) -> Mentions:
    """Check that `text` is a single expression over `table`, so that it stays one between parentheses."""
    import duckdb

    with converting_errors(what):
        duckdb.SQLExpression(text)
    return select(f"SELECT {enclosed(text)} FROM (SELECT 1) AS {identifier(table)}", what)


def enclosed(text: str) -> str:
    return f"(\n{text}\n)"  # The line ends close a trailing comment.


@lru_cache(maxsize=1024)
def select(text: str, what: str) -> Mentions:
    """Check that `text` is a single SELECT."""
    with converting_errors(what), connect() as connection:
        kinds = [statement.type.name for statement in connection.extract_statements(text)]
        [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()
    if kinds != ["SELECT"]:
        raise SourceError.of(Code.SQL, f"{what} is not a single SELECT", "SQL can only read.")
    nodes: list[dict[str, Any]] = []

    def collect(node: dict[str, Any]) -> Node:
        nodes.append(node)
        return node

    statements = json.loads(serialized, object_hook=collect).get("statements")  # DuckDB cannot serialize them all.
    columns: set[str] = set()
    tables: set[str] = set()
    for node in nodes:
        columns.update(node.get("column_names", ()), node.get("using_columns", ()))
        if node.get("class") == "FUNCTION" and node.get("schema"):  # The column in s.upper() is parsed as a schema.
            columns.add(node["schema"])
        if node.get("type") == "BASE_TABLE":
            tables.add(node["table_name"].lower())
    subquery = any(node.get("class") == "SUBQUERY" for node in nodes)
    named = None if _uses_unnamed_columns(nodes) else frozenset(columns)
    return Mentions(named, frozenset(tables), subquery, tree=statements[0]["node"] if statements else {})


def _uses_unnamed_columns(nodes: list[dict[str, Any]]) -> bool:
    sources = [node for node in nodes if "sample" in node and "alias" in node]  # These stand after FROM or JOIN.
    aliases = {(source["alias"] or source.get("table_name", "")).lower() for source in sources}
    return any(
        node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
        or node.get("ref_type") == "NATURAL"
        or node.get("column_name_alias")
        or node.get("type") in ("SHOW_REF", "PIVOT")
        # A table's name on its own stands for its whole row.
        or (node.get("class") == "COLUMN_REF" and node["column_names"][-1].lower() in aliases)
        for node in nodes
    )


def query(
    text: str,
    frames: Mapping[str, pl.DataFrame],
    comments: Mapping[str, Mapping[str, str]],
    prepare: Callable[["DuckDBPyConnection"], None],
) -> list[dict[str, Any]]:
    """Run a query over the frames. `comments` describes their columns, and `prepare` may add views."""
    with converting_errors("the query"), connect() as connection:
        register(connection, frames)
        prepare(connection)
        for table, by_column in comments.items():
            for column, comment in by_column.items():
                comment = comment.replace("'", "''").replace("\0", "")
                connection.execute(f"COMMENT ON COLUMN {identifier(table)}.{identifier(column)} IS '{comment}'")
        relation = connection.sql(text)
        if len(set(relation.columns)) < len(relation.columns):
            relation = relation.select("*")  # This makes the repeated names distinct.
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def register(connection: "DuckDBPyConnection", frames: Mapping[str, pl.DataFrame]) -> None:
    """Create a temporary view of each frame."""
    for number, (name, frame) in enumerate(frames.items()):
        sent = {f"c{index}": _importable(column) for index, column in enumerate(frame)}
        connection.register(f"__frame{number}", _Stream(pl.DataFrame(sent)))
        columns = ", ".join(
            f"{'NULL' if column.dtype == pl.Null else key} AS {identifier(column.name or key)}"
            for key, column in zip(sent, frame, strict=True)
        )
        connection.execute(f"CREATE TEMP VIEW {identifier(name)} AS SELECT {columns} FROM __frame{number}")


def to_frame(relation: "DuckDBPyRelation") -> pl.DataFrame:
    """Fetch a relation's rows. An interval comes as a struct of its parts, since Arrow's type can crash Polars."""
    if "INTERVAL" in str(relation.types):
        columns = enumerate(zip(relation.columns, relation.types, strict=True), start=1)
        selected = (f"{_interval_parts(f'#{at}', dtype)} AS {identifier(name)}" for at, (name, dtype) in columns)
        relation = relation.select(", ".join(selected))
    return pl.DataFrame(relation)


def _interval_parts(value: str, dtype: Any) -> str:
    if "INTERVAL" not in str(dtype) or dtype.id == "enum":
        return value
    if dtype.id in ("list", "array"):
        return f"[{_interval_parts('item', dtype.children[0][1])} FOR item IN {value}]"
    if dtype.id == "struct":
        parts = {name: _interval_parts(f"({value}).{identifier(name)}", inner) for name, inner in dtype.children}
    elif dtype.id == "interval":
        seconds = f"hour({value}) * 3600 + minute({value}) * 60"
        parts = {"months": f"(year({value}) * 12 + month({value}))::INT", "days": f"day({value})::INT"}
        parts["nanoseconds"] = f"(({seconds}) * 1000000 + microsecond({value})) * 1000"
    else:
        return f"{value}::TEXT"
    fields = ", ".join(f"{identifier(name)} := {part}" for name, part in parts.items())
    return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({fields}) END"


def _importable(column: pl.Series) -> pl.Series:
    """Cast the types that DuckDB cannot import."""
    if column.dtype in (pl.Int128, pl.UInt128):
        return column.cast(pl.Decimal(38, 0))
    if column.dtype in (pl.Null, pl.Float16):
        return column.cast(pl.Float32)
    return column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column


class _Stream:
    """DuckDB would import pyarrow for a Polars frame, but reads any other Arrow stream by itself."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__
