"""The plain types, such as integer and text, that a column passes for in any source."""

import polars as pl

from fieldhealth.metrics import ColumnType
from fieldhealth.sources.table import Table, is_text

_OTHER_TYPES: dict[object, ColumnType] = {
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.Time: "time",
    pl.Binary: "binary",
    pl.List: "list",
    pl.Array: "list",
    pl.Struct: "object",
}


def fitting_types(table: Table, index: int) -> list[ColumnType] | None:
    """Return the types of a column, the closest first, or None if no value shows its type."""
    key = f"c{index}"
    dtype = table.schema.get(key, pl.Null())
    if index in table.clashes:
        return []
    if dtype == pl.Null:
        return None
    if index in table.nested:
        first = table.frame.lazy().select(pl.col(key).drop_nulls().str.head(1).unique()).collect()[key]
        return ["list" if first.to_list() == ["["] else "object"]
    if table.remote and dtype.is_nested():
        return ["list" if table.remote.size_sql(key) else "object"]
    own = _types_of(dtype)
    if not (table.textual or (table.remote and table.remote.database.infers_types)):
        return own
    # The type comes from the values, and so a price may happen to be whole, and a code to be all digits.
    if index in table.ambiguous:
        return None
    if table.textual and dtype.is_float() and _is_whole(table, key):
        own = _types_of(pl.Int64())
    if dtype.is_numeric():
        own += ["float", "decimal"]
    if dtype == pl.Date:
        own.append("timestamp")
    return [*own, "text"] if table.written(key) != key else own


def _types_of(dtype: pl.DataType) -> list[ColumnType]:
    if dtype.is_integer():
        return ["integer", "number"]
    if dtype.is_decimal():  # Several warehouses have no other integers than decimals without a fraction.
        return ["decimal", "number"] if getattr(dtype, "scale", 0) else ["decimal", "integer", "number"]
    if dtype.is_float():
        return ["float", "number"]
    if is_text(dtype):
        return ["text"]
    return [_OTHER_TYPES[dtype.base_type()]] if dtype.base_type() in _OTHER_TYPES else []


def _is_whole(table: Table, key: str) -> bool:
    """pandas writes 7 as 7.0 once its column has a null."""
    return bool(table.frame.lazy().select((pl.col(key).fill_nan(None) % 1 == 0).all()).collect().item())
