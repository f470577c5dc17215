"""pandas frames, converted one column at a time."""

from contextlib import suppress
from typing import Any

import polars as pl

from fieldhealth.core.objects import READ_ERRORS, from_objects
from fieldhealth.sources.table import ReadRequest, Table, convert_each


def read_pandas(name: str, frame: Any, wanted: ReadRequest) -> Table:
    """A named level of the index counts as a column."""
    levels = [at for at, level in enumerate(frame.index.names) if level is not None and level not in frame.columns]
    names, width = [*map(str, frame.columns), *(str(frame.index.names[at]) for at in levels)], frame.shape[1]

    def convert(index: int) -> pl.Series:
        values = _typed(frame.iloc[:, index] if index < width else frame.index.get_level_values(levels[index - width]))
        # pandas gives an empty column the type float, whatever it was meant to hold.
        return pl.repeat(None, len(values), eager=True) if values.null_count() == len(values) else values

    return convert_each(name, names, wanted, convert)


def _typed(column: Any) -> pl.Series:
    import pandas as pd
    from pandas.api.types import infer_dtype

    if isinstance(column.dtype, pd.CategoricalDtype):
        categories, codes = _typed(column.array.categories), pl.Series(column.array.codes)
        categories = categories.cast(pl.Categorical) if categories.dtype == pl.String else categories
        return categories.gather(codes.replace(-1, None))
    if isinstance(column.dtype, pd.Float32Dtype):  # As objects, which it would be without pyarrow, it widens.
        return pl.Series(column.to_numpy("float32", na_value=float("nan")), nan_to_null=True)
    if isinstance(column.dtype, pd.SparseDtype):
        column = pd.Series(column.array.to_dense())
    column = pd.Series(column.array, dtype=column.dtype, copy=False)
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.ArrowDtype) or infer_dtype(column) == "string":
        with suppress(*READ_ERRORS):
            return pl.Series(pl.from_pandas(column))
    objects = column.astype(object).to_numpy(copy=True)
    objects[pd.isna(objects)] = None
    return from_objects(objects.tolist())
