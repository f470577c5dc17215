"""Run a custom_sql test. Its table's name stands for the rows that are being scanned."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from fieldhealth.core.errors import SourceError, at_setting
from fieldhealth.core.groups import Groups, identity
from fieldhealth.engines.measured import labels
from fieldhealth.engines.polars.expressions import sql_frame, sql_keys
from fieldhealth.engines.polars.selection import RowReader
from fieldhealth.engines.queries import STRAY_GROUPS, STRAY_ROWS, WHAT, group_columns, own_columns
from fieldhealth.metrics import Query
from fieldhealth.sql import sandbox
from fieldhealth.thresholds import Values

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def count_returned(reader: RowReader, query: Query, groups: Groups, types_only: bool = False) -> Values:
    """For each group, the rows that it returns."""
    with _returned(reader, query, types_only) as (connection, columns):
        by = ", ".join(map(sandbox.identifier, group_columns(groups.columns, columns)))
        connection.execute(
            f"CREATE TEMP TABLE __counts AS SELECT count(*) AS __n, {by or 1} FROM __returned GROUP BY ALL"
        )
        counts, *keys = pl.DataFrame(connection.table("__counts")).get_columns()
    found = {identity(groups.columns, key): number for number, *key in zip(counts, *map(labels, keys), strict=True)}  # type: ignore[arg-type]
    if any(found[name] for name in found.keys() - groups.identities):
        raise SourceError(STRAY_GROUPS)
    return np.array([found.get(name, 0) for name in groups.identities], np.int64)


def returned_rows(reader: RowReader, query: Query, number: str) -> pl.Series:
    """The column `number` of the rows that have the values which it returns in the table's own columns."""
    with _returned(reader, query, False, number) as (connection, columns):
        own = connection.table("__rows").columns[:-1]
        names = ", ".join(map(sandbox.identifier, found := own_columns(own, columns).values()))
        alike = " AND ".join(f"__rows.{it} IS NOT DISTINCT FROM __keys.{it}" for it in map(sandbox.identifier, found))
        connection.execute(f"CREATE TEMP TABLE __keys AS SELECT DISTINCT {names} FROM __returned")
        if connection.execute(f"SELECT 1 FROM __keys ANTI JOIN __rows ON {alike} LIMIT 1").fetchall():
            raise SourceError(STRAY_ROWS)
        connection.execute(f"CREATE TEMP TABLE __found AS SELECT __row FROM __rows SEMI JOIN __keys ON {alike}")
        return pl.DataFrame(connection.table("__found")).to_series()


@contextmanager
def _returned(
    reader: RowReader, query: Query, types_only: bool, number: str = ""
) -> Iterator[tuple["DuckDBPyConnection", list[str]]]:
    """A connection with the view __returned, and its columns. __rows is the table, with `number` as __row."""
    table = reader.table
    with at_setting("sql"):
        mentions = sandbox.select(query.sql, WHAT)
        keys = {*sql_keys(table, mentions).values(), number} - {""}
        read = reader.batch(table.schema.to_frame()).rows if types_only else pl.concat(reader.each(keys, lambda it: it))
        rows = sql_frame(table, read, mentions)
        frames = {table.name: rows} | ({"__rows": rows.with_columns(__row=read[number])} if number else {})
        others = reader.catalog(mentions.without(table.name))
        with (
            sandbox.explained(WHAT),
            sandbox.connect(reader.zone.key) as connection,
            sandbox.limited(connection.interrupt, reader.timeout),
        ):
            sandbox.register(connection, others | frames)
            connection.execute(f"CREATE TEMP VIEW __returned AS {query.sql}")  # It is a single SELECT.
            yield connection, connection.table("__returned").columns
