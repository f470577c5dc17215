"""Run a custom_sql test. Its table's name stands for the rows that are being scanned."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fieldhealth.core.errors import SourceError, at_setting
from fieldhealth.core.groups import Groups, identity
from fieldhealth.engines.measured import labels
from fieldhealth.engines.polars.conditions import simple_condition
from fieldhealth.engines.polars.expressions import sql_frame, sql_keys
from fieldhealth.engines.polars.merge_buffer import filtered_copy
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.queries import STRAY_GROUPS, STRAY_ROWS, WHAT, ForeignRows, group_columns, own_columns
from fieldhealth.engines.reader import Selection
from fieldhealth.metrics import Query
from fieldhealth.sources import ROW, ReadRequest
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Values

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def count_returned(reader: RowReader, query: Query, groups: Groups, types_only: bool = False) -> Values:
    """Count the rows that the query returns for each group."""
    with _returned(reader, query, types_only) as (connection, columns):
        by = ", ".join(map(sandbox.identifier, group_columns(groups.columns, columns)))
        connection.execute(
            f"CREATE TEMP TABLE __counts AS SELECT count(*) AS __n, {by or 1} FROM __returned GROUP BY ALL"
        )
        counts, *keys = sandbox.to_frame(connection.table("__counts")).get_columns()
    found = {}
    for count, *key in zip(counts, *map(labels, keys), strict=True):
        found[identity(groups.columns, tuple(key))] = count
    if any(found[name] for name in found.keys() - groups.identities):
        raise SourceError(STRAY_GROUPS)
    return np.array([found.get(name, 0) for name in groups.identities], np.int64)


def returned_rows(reader: RowReader, query: Query) -> pl.Series:
    """Return the positions of the rows that match a returned row in all the columns that both have."""
    with _returned(reader, query, numbered=True) as (connection, columns):
        shared = own_columns(connection.table("__rows").columns[:-1], columns)
        names = ", ".join(map(sandbox.identifier, shared.values()))
        quoted = map(sandbox.identifier, shared)
        alike = " AND ".join(f"__rows.{name} IS NOT DISTINCT FROM __keys.{name}" for name in quoted)
        connection.execute(f"CREATE TEMP TABLE __keys AS SELECT DISTINCT {names} FROM __returned")
        if connection.execute(f"SELECT 1 FROM __keys ANTI JOIN __rows ON {alike} LIMIT 1").fetchall():
            raise ForeignRows(STRAY_ROWS)
        connection.execute(f"CREATE TEMP TABLE __found AS SELECT __row FROM __rows SEMI JOIN __keys ON {alike}")
        return pl.DataFrame(connection.table("__found")).to_series()


def result_of(reader: RowReader, query: Query) -> pl.DataFrame:
    with _returned(reader, query) as (connection, _):
        connection.execute("CREATE TEMP TABLE __result AS FROM __returned")
        return sandbox.to_frame(connection.table("__result"))


@contextmanager
def _returned(
    reader: RowReader, query: Query, types_only: bool = False, numbered: bool = False
) -> Iterator[tuple["DuckDBPyConnection", list[str]]]:
    """Yield a connection that has the query as the view __returned, and the columns of that view.

    If `numbered`, it also has the table as __rows, with each row's position in the last column, __row.
    """
    table = reader.table
    with at_setting("sql"):
        mentions = sandbox.select(query.sql, WHAT)
        rows = _selected(reader, mentions, types_only, numbered)
        frames = {table.name: sql_frame(table, rows, mentions)}
        if numbered:
            frames["__rows"] = frames[table.name].with_columns(__row=rows[ROW])
        whole = mentions.without(table.name)
        for name, selection in reader.selection.alongside:
            frames[name] = _in_window(reader, name, selection, mentions, types_only)
            whole = whole.without(name)
        others = reader.catalog(whole)
        with (
            sandbox.converting_errors(WHAT),
            sandbox.connect(reader.zone.key) as connection,
            sandbox.time_limit(connection.interrupt, reader.timeout),
        ):
            sandbox.register(connection, others | frames)
            connection.execute(f"CREATE TEMP VIEW __returned AS {query.sql}")  # It is a single SELECT.
            yield connection, connection.table("__returned").columns


def _selected(reader: RowReader, mentions: sandbox.Mentions, types_only: bool, numbered: bool = False) -> pl.DataFrame:
    """Read the rows for a query. Unless all are to be `numbered`, those that it is sure to ignore are left out."""
    table = reader.table
    if types_only:
        return reader.batch(table.schema.to_frame()).rows
    where = None if numbered else _own_filter(mentions, table.name)

    def needed(rows: pl.DataFrame) -> pl.DataFrame:
        holds = simple_condition(where, table, rows) if where else None
        return rows if holds is None else filtered_copy(rows, holds)

    keys = set(sql_keys(table, mentions).values())
    return pl.concat(reader.map_batches(keys | {ROW} if numbered else keys, needed))


def _own_filter(mentions: sandbox.Mentions, name: str) -> sandbox.Node | None:
    """Return the WHERE clause of a query that reads this table once, as it is, and nothing else."""
    match mentions.tree:
        case {
            "cte_map": {"map": []},
            "from_table": {"type": "BASE_TABLE", "sample": None, "column_name_alias": []},
            "sample": None,
            "where_clause": dict(where),
        } if mentions.tables == {name.lower()} and not mentions.subquery:
            return where
    return None


def _in_window(
    reader: RowReader, name: str, selection: Selection, mentions: sandbox.Mentions, types_only: bool
) -> pl.DataFrame:
    """Read the columns that the SQL names from the selected rows of another table."""
    table = reader.others.tables[name](ReadRequest(None, types_only))
    if not table.remote:
        with table.reading():
            return sql_frame(
                table, _selected(type(reader)(table, selection, reader.others), mentions, types_only), mentions
            )
    from fieldhealth.engines.sql.engine import SqlReader

    keys, other = set(sql_keys(table, mentions).values()), SqlReader(table, selection, reader.others)
    query = other.rows(keys).limit(0) if types_only else other.rows(keys)
    return sql_frame(table, other.database.frame(query, table.remote.dtypes(keys), other.options), mentions)
