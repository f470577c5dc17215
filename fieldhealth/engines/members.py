"""Find the values that are not in a list, or not in another table's column."""

import polars as pl

from fieldhealth import sql
from fieldhealth.errors import Code, ConfigError
from fieldhealth.matching import Matcher
from fieldhealth.metrics import NotIn, Orphan
from fieldhealth.sources.table import is_text
from fieldhealth.sources.text_types import typed
from fieldhealth.text import quoted

SHORT_LIST = 10_000  # Polars would hash a longer one again for each batch, so it is sorted once and searched.


def outsiders(dtype: pl.DataType, rule: NotIn | Orphan, catalog: sql.Catalog) -> Matcher:
    known = _allowed(rule.allowed, dtype) if isinstance(rule, NotIn) else _target(rule, catalog)
    common = _common(dtype, known.dtype)
    if common is None:
        message = f"the column {quoted(rule.column)} holds {dtype}, which cannot be compared with {known.dtype}"
        raise ConfigError.of(Code.COLUMN_TYPE, message, "Use custom_sql with a cast.")
    members = _as(known, common).drop_nulls().unique().sort()

    def match(values: pl.Series) -> pl.Expr:
        own = _as(values, common)
        if len(members) <= SHORT_LIST:
            inside = own.is_in(members.implode())
        else:
            inside = members.gather(members.search_sorted(own).clip(upper_bound=len(members) - 1)) == own
        return pl.lit(values.is_not_null() & ~inside.fill_null(False))

    return match


def _allowed(texts: tuple[str, ...], dtype: pl.DataType) -> pl.Series:
    """Those that the column could hold, in its own type."""
    if is_text(dtype) or dtype == pl.Null:
        return pl.Series(texts, dtype=pl.String)
    if dtype == pl.Boolean:
        return pl.Series([{"true": True, "false": False}.get(text.lower()) for text in texts], dtype=dtype)
    if dtype.is_float():  # At its own precision.
        return pl.Series(texts, dtype=pl.String).cast(dtype, strict=False)
    values = [typed(pl.Series([text])) for text in texts]
    fitting = [each for each in values if each.dtype.is_numeric() == dtype.is_numeric() and each.dtype != pl.String]
    return pl.concat([pl.Series([], dtype=dtype), *(_as(each, dtype) for each in fitting)])


def _target(rule: Orphan, catalog: sql.Catalog) -> pl.Series:
    frame = catalog(sql.Mentions(frozenset([rule.target]), frozenset([rule.table.lower()]), False)).get(
        rule.table.lower()
    )
    if frame is None:
        hint = "Name a table of the project, or give it to fh.scan in tables."
        raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(rule.table)}", hint, ("to",))
    if rule.target not in frame.columns:
        message = f"no column {quoted(rule.target)} in {rule.table}"
        raise ConfigError.of(Code.NO_COLUMN, message, "Write to: table.column.", ("to",))
    return frame[rule.target]


def _common(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    """A type in which no two different values become one. Beside text, a value goes by its spelling."""
    if is_text(one) or is_text(other) or pl.Null in (one, other):
        return pl.String()
    if one == other:
        return one
    if one.is_numeric() and other.is_numeric():
        exact = [dtype for dtype in (one, other) if not dtype.is_float()]
        scale = max((getattr(dtype, "scale", 0) for dtype in exact), default=None)
        return pl.Float64() if scale is None else pl.Decimal(38, scale) if scale else pl.Int128()
    zoned = {bool(getattr(dtype, "time_zone", None)) for dtype in (one, other)}
    return one if all(isinstance(dtype, pl.Date | pl.Datetime) for dtype in (one, other)) and len(zoned) == 1 else None


def _as(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Null where the value would change, as 1.5 does into a whole number."""
    if values.dtype == dtype or dtype == pl.String:
        return values.cast(dtype)
    cast = values.cast(dtype, strict=False)
    return cast.set((cast.cast(values.dtype, strict=False) != values).fill_null(False), None)
