"""Find the values that are not in a list, or not in another table's column."""

from collections.abc import Callable

import polars as pl

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import quoted
from fieldhealth.core.tuning import tuning
from fieldhealth.engines.reader import Condition, Reader, Rule
from fieldhealth.metrics import Among, Failing, Metric, NotIn, Orphan, inputs
from fieldhealth.patterns.matching import by_distinct
from fieldhealth.sources.table import Column, is_text
from fieldhealth.sources.text_types import typed
from fieldhealth.sql import sandbox


def operands(reader: Reader, metric: Metric | Rule) -> list[Column]:
    """Return the columns that a metric reads. A reference to a text column uses the text as the file has it."""
    columns = [reader.table.column(name, need) for name, need in inputs(metric)]
    rule = metric.rule if isinstance(metric, Failing) else metric
    if isinstance(rule, Orphan) and (written := reader.table.column(rule.column, "written")) != columns[0]:
        return [written] if is_text(_target(rule, columns[0].dtype, reader.catalog).dtype) else columns
    return columns


def as_condition(rule: Among, column: Column) -> Condition:
    values = pl.Series(rule.values, dtype=pl.String if is_text(column.dtype) else column.dtype, strict=False)
    return Condition(rule.column, column.key, "in", values)


def members_of(dtype: pl.DataType, rule: NotIn | Orphan, catalog: sandbox.Catalog) -> pl.Series:
    """Return the values that the rule allows, sorted, in the type in which a column of `dtype` is compared."""
    known = _allowed(rule.allowed, dtype) if isinstance(rule, NotIn) else _target(rule, dtype, catalog)
    if (common := common_type(dtype, known.dtype)) is None:
        raise incomparable(rule.column, dtype, known.dtype)
    return exactly_as(known, common).drop_nulls().unique().sort()


def incomparable(column: str, one: pl.DataType, other: pl.DataType) -> ConfigError:
    message = f"the column {quoted(column)} holds {one}, which cannot be compared with {other}"
    return ConfigError.of(Code.COLUMN_TYPE, message, "Use custom_sql with a cast.")


def outsiders(column: Column, rule: NotIn | Orphan, catalog: sandbox.Catalog) -> Callable[[pl.DataFrame], pl.Expr]:
    """Return a function of a batch. Its expression is true for the values that the rule does not allow."""
    key, dtype = column.key, column.dtype
    members = members_of(dtype, rule, catalog)
    is_short = len(members) <= tuning.hashed_list_values
    as_spelled = is_short and members.dtype == pl.String
    if as_spelled:  # It is quicker to allow 7.0 beside 7 than to look for it in each batch.
        members = pl.concat([members, members.filter(members.str.contains("^-?[0-9]+$")) + ".0"])

    def outside(values: pl.Series) -> pl.Series:
        own = values.cast(pl.String) if as_spelled else exactly_as(values, members.dtype)
        if is_short:
            inside = own.is_in(members.implode())
        else:
            inside = members.gather(members.search_sorted(own).clip(upper_bound=len(members) - 1)) == own
        return values.is_not_null() & ~inside.fill_null(False)

    if isinstance(dtype, pl.Categorical | pl.Enum):
        return lambda rows: by_distinct(rows[key], outside)
    if as_spelled and dtype == pl.String:  # In an expression, Polars can look at just a Parquet file's dictionary.
        return lambda rows: ~pl.col(key).is_in(members.implode())
    return lambda rows: pl.lit(outside(rows[key]))


def _allowed(texts: tuple[str, ...], dtype: pl.DataType) -> pl.Series:
    """Convert the allowed values to the column's type, and drop those that it cannot hold."""
    if dtype == pl.Boolean:
        return pl.Series([{"true": True, "false": False}.get(text.lower()) for text in texts], dtype=dtype)
    if not (dtype.is_numeric() or isinstance(dtype, pl.Date | pl.Datetime)):
        return pl.Series(texts, dtype=pl.String)
    if dtype.is_float():  # They are rounded to the column's precision.
        return pl.Series(texts, dtype=pl.String).cast(dtype, strict=False)
    values = [typed(pl.Series([text])) for text in texts]
    fitting = [each for each in values if each.dtype.is_numeric() == dtype.is_numeric() and each.dtype != pl.String]
    return pl.concat([pl.Series([], dtype=dtype), *(exactly_as(each, dtype) for each in fitting)])


def _target(rule: Orphan, dtype: pl.DataType, catalog: sandbox.Catalog) -> pl.Series:
    """Read the column that a column of `dtype` refers to."""
    table, column = rule.table.lower(), rule.target.lower()
    frame = catalog(sandbox.Mentions(frozenset([rule.target]), frozenset([table]), False, reference=True)).get(table)
    if frame is None:
        hint = "Name a table of the project, or give it to fh.scan in tables."
        raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(rule.table)}", hint, ("to",))
    if column not in frame.columns:
        message = f"no column {quoted(rule.target)} in {rule.table}"
        raise ConfigError.of(Code.NO_COLUMN, message, "Write to: table.column.", ("to",))
    # The last column has the same values as the file writes them, so that the code 007 keeps its zeros.
    return frame.to_series(-1) if is_text(dtype) else frame[column]


def common_type(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    """Return a type in which both can be compared without two different values becoming equal, or None."""
    if is_text(one) or is_text(other) or one == other == pl.Null:
        beside = other if is_text(one) else one
        if beside.is_float() or (isinstance(beside, pl.Decimal) and beside.scale):
            return pl.Float64()  # A fraction can be written in several ways, such as 1.5 and 1.50.
        spelled = is_text(beside) or beside.is_numeric() or beside in (pl.Null, pl.Boolean, pl.Date)
        return pl.String() if spelled else None
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    if one.is_numeric() and other.is_numeric():
        exact = [dtype for dtype in (one, other) if not dtype.is_float()]
        scale = max((getattr(dtype, "scale", 0) for dtype in exact), default=None)
        if scale is None:
            return pl.Float64()
        return pl.Decimal(38, scale) if scale else pl.Int128()
    zoned = {bool(getattr(dtype, "time_zone", None)) for dtype in (one, other)}
    return one if all(isinstance(dtype, pl.Date | pl.Datetime) for dtype in (one, other)) and len(zoned) == 1 else None


def exactly_as(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast the values. One that the cast would change, such as 1.5 to a whole number, becomes null."""
    if dtype == pl.String:  # pandas writes 7 as 7.0 once its column has a null.
        text = values.cast(dtype)
        return text.str.replace(r"^(-?[0-9]+)\.0$", "$1") if text.str.ends_with(".0").any() else text
    if values.dtype in (dtype, pl.Null):
        return values.cast(dtype)
    if is_text(values.dtype):  # 007 is a code, not the number 7.
        return values.cast(pl.String).str.replace(r"^[+-]?0[0-9]+$", "").cast(dtype, strict=False)
    if values.dtype.is_float() and dtype.is_float():  # A 32-bit 0.1 is 0.1.
        return values.cast(pl.String).cast(dtype)
    cast = _cast(values, dtype)
    return cast.set((_cast(cast, values.dtype) != values).fill_null(False), None)


def _cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Floats and decimals meet through their text, so that no arithmetic rounds them on the way."""
    by_text = (values.dtype.is_float() and dtype.is_decimal()) or (values.dtype.is_decimal() and dtype.is_float())
    return (values.cast(pl.String) if by_text else values).cast(dtype, strict=False)
