"""Tables that are already in the caller's hands: Polars, pandas and Arrow."""

import sys
from contextlib import suppress
from typing import Any

import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.objects import READ_ERRORS, from_objects
from fieldhealth.sources.arrow_types import with_named_zones
from fieldhealth.sources.pandas import read_pandas
from fieldhealth.sources.table import FILE, ROW, ReadRequest, Table, convert_each, reading


def is_a(data: Any, library: str, *kinds: str) -> bool:
    """An object of a library that has not been imported cannot exist, so none is imported here."""
    module = sys.modules.get(library)
    return module is not None and isinstance(data, tuple(getattr(module, kind) for kind in kinds))


def settled(data: Any) -> Any:
    """The data in a form that can be read more than once, as a subquery does. A stream cannot."""
    with reading("the data"):
        if is_a(data, "pyarrow", "RecordBatchReader"):
            return data.read_all()
        known = type(data).__module__.lstrip("_").startswith(("polars", "pyarrow", "duckdb", "pyspark"))
        known = known or is_a(data, "pandas", "DataFrame", "Series") or is_a(data, "pyspark.sql", "DataFrame")
        return pl.DataFrame(data) if hasattr(data, "__arrow_c_stream__") and not known else data


def read_frame(name: str, data: Any, wanted: ReadRequest) -> Table:
    with reading(name):
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            return read_polars(name, data, wanted)
        if is_a(data, "pandas", "DataFrame"):
            return read_pandas(name, data, wanted)
        if is_a(data, "pyarrow", "Table", "RecordBatch"):
            return convert_each(name, data.column_names, wanted, lambda index: _from_arrow(data.column(index)))
    hint = "Give a Polars, pandas, Arrow, DuckDB or Spark table, or a path."
    raise SourceError.of(Code.FORMAT, f"cannot scan an object of type {type(data).__name__}", hint)


def read_polars(name: str, frame: pl.DataFrame | pl.LazyFrame, wanted: ReadRequest) -> Table:
    if isinstance(frame, pl.DataFrame):
        return convert_each(name, frame.columns, wanted, frame.to_series)
    # Numbered before its schema is asked for, a file can still skip to a slice or a window.
    frame = frame.with_row_index("\0") if wanted.numbered else frame
    schema = frame.collect_schema()
    positions = {own: position for position, own in enumerate(schema) if own not in ("\0", FILE)}
    names, columns = list(positions), {}
    for index in wanted.among(names):
        # By position, because Polars takes a name such as ^x$ or * for a pattern.
        column, dtype = pl.nth(positions[names[index]]), schema[names[index]]
        columns[f"c{index}"] = column if (named := with_named_zones(dtype)) == dtype else column.cast(named)
    if wanted.numbered:
        columns[ROW] = pl.nth(0)
    if FILE in schema:
        columns[FILE] = pl.col(FILE)
    return Table(name, names, frame.select(**columns))


def _from_arrow(column: Any) -> pl.Series:
    if not is_a(column.type, "pyarrow", "BaseExtensionType", "Decimal256Type"):
        with suppress(*READ_ERRORS):
            return pl.Series(column)
    return from_objects(column.to_pylist())
