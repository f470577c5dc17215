"""Tables that the caller already has: Polars, pandas and Arrow."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.objects import READ_ERRORS, from_objects
from fieldhealth.core.text import quoted
from fieldhealth.sources.arrow_types import with_named_zones
from fieldhealth.sources.request import ReadRequest
from fieldhealth.sources.table import FILE, ROW, Table, reading
from fieldhealth.sql import dialects


def is_a(data: Any, library: str, *kinds: str) -> bool:
    """An object of a library that has not been imported cannot exist, so none is imported here."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, kind) for kind in kinds))


def rereadable(data: Any) -> Any:
    """Read a stream into memory, because a scan may need its rows more than once."""
    with reading("the data"):
        if is_a(data, "pyarrow", "RecordBatchReader"):
            return data.read_all()
        is_frame = type(data).__module__.startswith(("polars", "pyarrow")) or is_a(
            data, "pandas", "DataFrame", "Series"
        )
        is_stream = hasattr(data, "__arrow_c_stream__") and not (is_frame or dialects.for_object(data))
        return pl.DataFrame(data) if is_stream else data


def read_frame(name: str, data: Any, wanted: ReadRequest) -> Table:
    with reading(name):
        if isinstance(data, pl.LazyFrame):
            return read_polars(name, _without_delta_skipping(data), wanted)
        if isinstance(data, pl.DataFrame):
            return read_polars(name, data, wanted)
        if is_a(data, "pandas", "DataFrame"):
            return _read_pandas(name, data, wanted)
        if is_a(data, "pyarrow", "Table", "RecordBatch"):
            return _convert_each(name, data.column_names, wanted, lambda index: _from_arrow(data.column(index)))
    hint = "Give a Polars, pandas, Arrow, DuckDB or Spark table, or a path."
    raise SourceError.of(Code.FORMAT, f"cannot scan an object of type {type(data).__name__}", hint)


def _without_delta_skipping(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Keep our filters out of a frame from `pl.scan_delta`, which would skip files by them.

    If the table's checkpoint is in parts, Polars pairs each file with the statistics of another.
    """
    if "PythonDataset SCAN" not in frame.explain(optimized=False):
        return frame
    return frame.map_batches(
        lambda rows: rows, predicate_pushdown=False, projection_pushdown=True, slice_pushdown=True, streamable=True
    )


def read_polars(name: str, frame: pl.DataFrame | pl.LazyFrame, wanted: ReadRequest) -> Table:
    if isinstance(frame, pl.DataFrame):
        return _convert_each(name, frame.columns, wanted, frame.to_series)
    if wanted.numbered:
        # A file can still skip to a slice or a window if it is numbered before its schema is asked for.
        frame = frame.with_row_index("\0")
    schema = frame.collect_schema()
    positions = {own: position for position, own in enumerate(schema) if own not in ("\0", FILE)}
    names, columns = list(positions), {}
    for index in wanted.among(names):
        # Columns are taken by position, because Polars takes a name such as ^x$ or * for a pattern.
        column, dtype = pl.nth(positions[names[index]]), schema[names[index]]
        usable = with_named_zones(dtype)
        columns[f"c{index}"] = column if usable == dtype else column.cast(usable)
    if wanted.numbered:
        columns[ROW] = pl.nth(0)
    if FILE in schema:
        columns[FILE] = pl.col(FILE)
    return Table(name, names, frame.select(**columns))


def with_uuids_as_text(table: Table, names: set[str]) -> Table:
    """Polars gives the UUID type of Parquet and Iceberg as plain bytes."""
    keys = [f"c{index}" for index, name in enumerate(table.names) if name in names and f"c{index}" in table.schema]
    text = pl.col(keys).bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return replace(table, frame=table.frame.with_columns(text))


def _convert_each(name: str, names: list[str], wanted: ReadRequest, convert: Callable[[int], pl.Series]) -> Table:
    """A column that cannot be converted is an error only for the monitors that need it."""
    columns, faults = {}, {}
    for index in wanted.among(names):
        try:
            with reading(f"the column {quoted(names[index])} of {name}"):
                column = convert(index)
                usable = with_named_zones(column.dtype)
                columns[f"c{index}"] = column if usable == column.dtype else column.cast(usable)
        except SourceError as error:
            faults[index] = error.problems[0]
    if faults and not columns:
        raise SourceError(*faults.values())  # Not even the rows can be counted.
    return Table(name, names, pl.DataFrame(columns), faults=faults)


def _from_arrow(column: Any) -> pl.Series:
    if not is_a(column.type, "pyarrow", "BaseExtensionType", "Decimal256Type"):
        with suppress(*READ_ERRORS):
            return pl.Series(column)
    return from_objects(column.to_pylist())


def _read_pandas(name: str, frame: Any, wanted: ReadRequest) -> Table:
    """A named level of the index counts as a column."""
    level_names, width = frame.index.names, frame.shape[1]
    levels = [level for level, own in enumerate(level_names) if own is not None and own not in frame.columns]
    names = [*map(str, frame.columns), *(str(level_names[level]) for level in levels)]

    def convert(index: int) -> pl.Series:
        column = frame.iloc[:, index] if index < width else frame.index.get_level_values(levels[index - width])
        values = _from_pandas(column)
        # pandas gives an empty column the type float, whatever it was meant to hold.
        return pl.repeat(None, len(values), eager=True) if values.null_count() == len(values) else values

    return _convert_each(name, names, wanted, convert)


def _from_pandas(column: Any) -> pl.Series:
    import pandas as pd
    from pandas.api.types import infer_dtype

    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _from_pandas(column.array.categories)
        if categories.dtype == pl.String:
            categories = categories.cast(pl.Categorical)
        return categories.gather(pl.Series(column.array.codes).replace(-1, None))
    if isinstance(column.dtype, pd.Float32Dtype):  # Without pyarrow it would become objects, which have 64 bits.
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
