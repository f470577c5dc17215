"""Users' SQL: one read-only statement, run by a DuckDB that can reach nothing but the frames it is given."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import polars as pl

from fieldhealth.core.errors import Code, SourceError, first_line

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

NAMES = {
    "timestamp": "the timestamp's SQL",
    "where": "the where filter",
    "sql": "the SQL",
    "slice": "a slice",
    "aggregate": "a metric",
}
OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@dataclass(frozen=True)
class Mentions:
    """What a statement names: `tables` in lower case, and `columns`, or None if it can use any, as `*` does."""

    columns: frozenset[str] | None
    tables: frozenset[str]
    subquery: bool
    reference: bool = False  # Each value is needed once, and its column again as its text file spells it.

    def without(self, table: str) -> "Mentions":
        return replace(self, tables=self.tables - {table.lower()})


# Gives the tables that a statement names, with the columns that it names.
Catalog = Callable[[Mentions], dict[str, pl.DataFrame]]


@contextmanager
def explained(what: str) -> Iterator[None]:
    import duckdb

    try:
        yield
    except duckdb.Error as error:
        raise SourceError.of(Code.SQL, f"{what} failed", said(error)) from error


def said(error: Exception) -> str:
    advice = [line.strip() for line in str(error).splitlines() if line.startswith(("Candidate b", "Did you"))]
    return " ".join([f"{first_line(error)}.", *advice])


def own_cursor() -> "DuckDBPyConnection":
    """For the product's own statements, never a user's: it can read files."""
    return _own_database().cursor()


@cache
def _own_database() -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(config=OFFLINE | {"temp_directory": "", "threads": 1})


def connect(zone: str = "UTC") -> "DuckDBPyConnection":
    """For a user's statements. What is made on it must be TEMP, since the others share its database."""
    return _closed_database(zone).cursor()


@cache
def _closed_database(zone: str) -> "DuckDBPyConnection":
    import duckdb

    connection = duckdb.connect(config=OFFLINE | {"temp_directory": ""})
    connection.execute("SET GLOBAL TimeZone = ?", [zone])
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


if hasattr(os, "register_at_fork"):  # A child that inherits an open database crashes as it ends.
    os.register_at_fork(before=_own_database.cache_clear)
    os.register_at_fork(before=_closed_database.cache_clear)


@contextmanager
def limited(interrupt: Callable[[], object], seconds: int) -> Iterator[None]:
    start = time.monotonic()
    (timer := threading.Timer(seconds, interrupt)).daemon = True
    timer.start()
    try:
        yield
    except Exception:
        if time.monotonic() - start < seconds:
            raise
        raise too_slow(seconds) from None
    finally:
        timer.cancel()


def too_slow(seconds: int) -> SourceError:
    return SourceError.of(Code.SQL, f"the SQL was stopped after {seconds:,} seconds", "Raise its timeout.")


def check(key: str, text: str, table: str) -> Mentions:
    """A monitor's SQL, by the key that it stands under."""
    return select(text, NAMES[key]) if key == "sql" else expression(text, NAMES[key], table)


@lru_cache(maxsize=1024)
def expression(text: str, what: str, table: str) -> Mentions:
    """Check that `text` is a single expression over `table`, so that it stays one between parentheses."""
    import duckdb

    with explained(what):
        duckdb.SQLExpression(text)
    return select(f"SELECT {enclosed(text)} FROM (SELECT 1) AS {identifier(table)}", what)


def enclosed(text: str) -> str:
    return f"(\n{text}\n)"  # The line ends close a trailing comment.


@lru_cache(maxsize=1024)
def select(text: str, what: str) -> Mentions:
    """Check that `text` is a single SELECT."""
    with explained(what), connect() as connection:
        kinds = [statement.type.name for statement in connection.extract_statements(text)]
        [(serialized,)] = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()
    if kinds != ["SELECT"]:
        raise SourceError.of(Code.SQL, f"{what} is not a single SELECT", "SQL can only read.")
    nodes: list[dict[str, Any]] = []
    json.loads(serialized, object_hook=lambda node: nodes.append(node))
    every = any(
        node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
        or node.get("ref_type") == "NATURAL"
        or node.get("column_name_alias")
        or node.get("type") in ("SHOW_REF", "PIVOT")
        for node in nodes
    )
    names = {name for node in nodes for key in ("column_names", "using_columns") for name in node.get(key, ())}
    names |= {node["schema"] for node in nodes if node.get("class") == "FUNCTION" and node.get("schema")}  # s.upper()
    # A table's name on its own is its whole row.
    sources = {
        (node["alias"] or node.get("table_name", "")).lower() for node in nodes if "sample" in node and "alias" in node
    }
    every |= any(node["column_names"][-1].lower() in sources for node in nodes if node.get("class") == "COLUMN_REF")
    tables = {node["table_name"].lower() for node in nodes if node.get("type") == "BASE_TABLE"}
    subquery = any(node.get("class") == "SUBQUERY" for node in nodes)
    return Mentions(None if every else frozenset(names), frozenset(tables), subquery)


def query(
    text: str,
    frames: Mapping[str, pl.DataFrame],
    comments: Mapping[str, Mapping[str, str]],
    prepare: Callable[["DuckDBPyConnection"], None],
) -> list[dict[str, Any]]:
    with explained("the query"), connect() as connection:
        register(connection, frames)
        prepare(connection)
        for table, own in comments.items():
            for column, comment in own.items():
                comment = comment.replace("'", "''").replace("\0", "")
                connection.execute(f"COMMENT ON COLUMN {identifier(table)}.{identifier(column)} IS '{comment}'")
        relation = connection.sql(text)
        # A relation makes repeated names distinct when it is selected from.
        relation = relation if len(set(relation.columns)) == len(relation.columns) else relation.select("*")
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def register(connection: "DuckDBPyConnection", frames: Mapping[str, pl.DataFrame]) -> None:
    for number, (name, frame) in enumerate(frames.items()):
        # DuckDB imports neither 128-bit integers nor columns of the null type.
        sent = {f"c{index}": _importable(column) for index, column in enumerate(frame)}
        connection.register(f"__frame{number}", _Stream(pl.DataFrame(sent)))
        columns = ", ".join(
            f"{'NULL' if column.dtype == pl.Null else key} AS {identifier(column.name or key)}"
            for key, column in zip(sent, frame, strict=True)
        )
        connection.execute(f"CREATE TEMP VIEW {identifier(name)} AS SELECT {columns} FROM __frame{number}")


def _importable(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Int128, pl.UInt128):
        return column.cast(pl.Decimal(38, 0))
    if column.dtype in (pl.Null, pl.Float16):
        return column.cast(pl.Float32)
    return column.cast(pl.String) if isinstance(column.dtype, pl.Categorical | pl.Enum) else column


class _Stream:
    """DuckDB would import pyarrow for a Polars frame, but reads any other Arrow stream by itself."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__
