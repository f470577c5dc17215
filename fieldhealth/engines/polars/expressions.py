"""Evaluate a user's SQL expression for each row of a batch."""

import polars as pl

from fieldhealth.core.errors import Code, ConfigError, at_setting
from fieldhealth.engines.members import operands
from fieldhealth.engines.polars.conditions import simple_condition
from fieldhealth.engines.reader import Reader, Rule
from fieldhealth.metrics import Violation
from fieldhealth.sources import Table, nan_to_null
from fieldhealth.sql import sandbox


class Expression:
    """The constructor checks the SQL against the table's columns. `what` is its name in error messages."""

    def __init__(
        self,
        table: Table,
        text: str,
        what: str,
        zone: str,
        catalog: sandbox.Catalog,
        timeout: int,
        is_filter: bool = False,
    ) -> None:
        self.table, self.what, self.zone, self.catalog, self.timeout = table, what, zone, catalog, timeout
        self.mentions = sandbox.expression(text, what, table.name)
        self.keys = set(sql_keys(table, self.mentions).values())
        self._is_filter = is_filter
        self._value = sandbox.enclosed(text) + (" IS TRUE" if is_filter else "")
        self.dtype = self.of(table.schema.to_frame()).dtype

    def of(self, rows: pl.DataFrame) -> pl.Series:
        match self.mentions.tree:
            case {"select_list": [node]} if (values := simple_condition(node, self.table, rows)) is not None:
                return values.fill_null(False) if self._is_filter else values
        return self._by_duckdb(rows)

    def _by_duckdb(self, rows: pl.DataFrame) -> pl.Series:
        batch = sql_frame(self.table, rows, self.mentions)
        order = ""
        if self.mentions.subquery:  # DuckDB runs it as a join, which may reorder the rows.
            batch = batch.with_row_index("__row")
            order = "ORDER BY __row"
        others = self.catalog(self.mentions)
        source = f"__batch AS {sandbox.identifier(self.table.name)}"
        with (
            sandbox.converting_errors(self.what),
            sandbox.connect(self.zone) as cursor,
            sandbox.time_limit(cursor.interrupt, self.timeout),
        ):
            sandbox.register(cursor, others | {"__batch": batch})
            if rows.is_empty():
                # Aggregates and window functions would see only one batch. A WHERE clause makes DuckDB refuse them.
                cursor.sql(f"SELECT 1 FROM {source} WHERE ({self._value}) IS NULL")
            # The result goes through a table, because Arrow would reword an error that is raised while streaming.
            cursor.execute(f"CREATE TEMP TABLE __value AS SELECT {self._value} FROM {source} {order}")
            values = sandbox.to_frame(cursor.table("__value"))
        # COLUMNS(...) gives a verdict for each column, and a filter needs them all.
        return values.to_series() if values.width == 1 else values.select(pl.all_horizontal(pl.all())).to_series()


def sql_frame(table: Table, rows: pl.DataFrame | pl.LazyFrame | None, mentions: sandbox.Mentions) -> pl.DataFrame:
    """Return the columns that the SQL names, under those names. If `rows` is None, the whole table is read."""
    keys = sql_keys(table, mentions)
    if rows is None:
        rows = table.remote.read(set(keys.values()), mentions.reference) if table.remote else table.frame
    found = nan_to_null(rows.lazy().select(set(keys.values())).collect())
    return pl.DataFrame({name: found[key] for name, key in keys.items()})


def rule_keys(reader: Reader, rule: Rule) -> list[str]:
    """Return the keys of the columns that a rule reads."""
    if isinstance(rule, Violation):
        return list(sql_keys(reader.table, rule_mentions(reader.table, rule)).values())
    return [column.key for column in operands(reader, rule)]


def rule_mentions(table: Table, rule: Violation) -> sandbox.Mentions:
    with at_setting("sql"):
        return sandbox.check("rule", rule.sql, table.name)


def sql_keys(table: Table, mentions: sandbox.Mentions) -> dict[str, str]:
    """Map each column name in the SQL to its key in the table."""
    if mentions.columns is None:
        return {name: table.column(name).key for name in dict.fromkeys(table.names)}
    keys: dict[str, str] = {}
    for name in filter(table.__contains__, sorted(mentions.columns)):
        key = table.column(name, "key" if mentions.reference else "any").key
        if keys.setdefault(name.lower(), key) != key:
            message = f"the SQL names columns of {table.name} that differ only in case"
            raise ConfigError.of(Code.NO_COLUMN, message, "SQL cannot tell them apart; rename one.")
    if mentions.reference:
        keys |= {f"{name} as written": table.written(key) for name, key in keys.items()}
    return keys or {"__any": table.schema.names()[0]}  # A frame needs a column to have rows.
