"""Compare a column of a layer of rows with values from Polars."""

import polars as pl
from sqlglot import exp

from fieldhealth.engines.reader import Condition
from fieldhealth.sql.dialects import Database, Expr, fill
from fieldhealth.sql.dialects.syntax import column


def holds(database: Database, condition: Condition, dtype: pl.DataType) -> Expr:
    """Never null. `dtype` is the column's."""
    values, value = condition.values, database.carried(column(condition.key), dtype)
    held = values.cast(dtype).to_physical() if isinstance(dtype, pl.Date | pl.Datetime) else values
    literals = list(map(database.literal, held.drop_nulls()))
    if condition.test in (">=", "<"):
        return fill(f"COALESCE(_0 {condition.test} _1, FALSE)", value, *literals)
    null = fill("_0 IS NULL", condition.key) if values.has_nulls() else exp.false()
    return fill(f"{'NOT ' * (condition.test != 'in')}(_0 OR COALESCE(_1, FALSE))", null, among(value, literals))


def among(value: Expr, members: list[Expr]) -> Expr:
    return exp.In(this=fill("_0", value), expressions=members) if members else exp.false()
