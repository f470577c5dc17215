"""Tables that are already in the caller's hands: Polars, pandas and Arrow."""

import sys
from typing import Any

import polars as pl

from fieldhealth.errors import Code, SourceError
from fieldhealth.sources.pandas import read_pandas
from fieldhealth.sources.table import POLARS_ERRORS, Table, Wanted, unreadable


def read_frame(name: str, data: Any, wanted: Wanted) -> Table:
    # A frame of a library that has not been imported cannot exist, so neither is imported here.
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    try:
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            return read_polars(name, data, wanted)
        if pandas and isinstance(data, pandas.DataFrame):
            return read_pandas(name, data, wanted)
        if arrow and isinstance(data, arrow.Table | arrow.RecordBatch):
            columns = {f"c{index}": pl.Series(data.column(index)) for index in wanted.among(data.column_names)}
            return Table(name, data.column_names, pl.DataFrame(columns))
        if hasattr(data, "__arrow_c_stream__"):
            return read_polars(name, pl.DataFrame(data), wanted)
    except POLARS_ERRORS as error:
        raise unreadable(name, error) from error
    hint = "Give a Polars, pandas or Arrow table, or the path of a Parquet or CSV file."
    raise SourceError.of(Code.FORMAT, f"cannot scan an object of type {type(data).__name__}", hint)


def read_polars(name: str, frame: pl.DataFrame | pl.LazyFrame, wanted: Wanted) -> Table:
    names = frame.collect_schema().names()
    used = wanted.among(names)
    if isinstance(frame, pl.DataFrame):
        return Table(name, names, pl.DataFrame({f"c{index}": frame.to_series(index) for index in used}))
    # By position, because Polars takes a name such as ^x$ or * for a pattern.
    return Table(name, names, frame.select(pl.nth(index).alias(f"c{index}") for index in used))
