"""pandas frames, converted one column at a time."""

from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.sources.table import POLARS_ERRORS, Table, Wanted
from fieldhealth.text import plain

_CANNOT = (*POLARS_ERRORS, TypeError, ValueError, OverflowError, ImportError, NotImplementedError, RuntimeError)


def read_pandas(name: str, frame: Any, wanted: Wanted) -> Table:
    """A named level of the index counts as a column."""
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    names, width = list(map(str, [*frame.columns, *levels])), frame.shape[1]
    columns = {
        f"c{index}": _convert(
            frame.iloc[:, index] if index < width else frame.index.get_level_values(levels[index - width])
        )
        for index in wanted.among(names)
    }
    return Table(name, names, pl.DataFrame(columns))


def _convert(column: Any) -> pl.Series:
    values = _typed(column)
    # pandas gives an empty column the type float, whatever it was meant to hold.
    if values.null_count() == len(values):
        return pl.Series([None] * len(values), dtype=pl.Null)
    return values


def _typed(column: Any) -> pl.Series:
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        categories, codes = _typed(column.array.categories), pl.Series(column.array.codes)
        categories = categories.cast(pl.Categorical) if categories.dtype == pl.String else categories
        return categories.gather(codes.replace(-1, None))
    column = pd.Series(column.array, dtype=column.dtype, copy=False)
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype | pd.ArrowDtype):
        with suppress(*_CANNOT):
            return pl.Series(pl.from_pandas(column))
    objects = column.astype(object).to_numpy(copy=True)
    objects[pd.isna(objects)] = None
    return _from_objects(objects.tolist())


def _from_objects(values: list[Any]) -> pl.Series:
    """Values of one type keep it, and so do numbers of several. Any other mix is text."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.number | np.bool_) for kind in kinds):
        values = [value.item() if isinstance(value, np.number | np.bool_) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    with suppress(*_CANNOT):
        if kinds == {int, float} and all(abs(v) <= 2**53 for v in values if isinstance(v, int)):
            return pl.Series(values, dtype=pl.Float64)
        if kinds <= {int, float, Decimal} and kinds not in ({int}, {float}):
            return _exact([None if value is None else Decimal(str(value)) for value in values])
        if all(issubclass(kind, datetime) for kind in kinds):
            if len({value.tzinfo is None for value in values if value is not None}) == 1:
                return pl.Series(values)
        elif len(kinds) == 1 and (series := pl.Series(values)).dtype != pl.Object:
            return series
    if kinds == {int}:
        with suppress(*_CANNOT):
            return pl.Series(values, dtype=pl.Int128)
    return pl.Series([None if value is None else _text(value) for value in values], dtype=pl.String)


def _exact(values: list[Decimal | None]) -> pl.Series:
    places = max((-int(value.as_tuple().exponent) for value in values if value is not None), default=0)
    return pl.Series(values, dtype=pl.Decimal(38, max(places, 0)))


def _text(value: Any) -> str:
    return plain(value).encode(errors="backslashreplace").decode()
