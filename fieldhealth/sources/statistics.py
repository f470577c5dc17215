"""What a table's own statistics tell of a whole column, so that it need not be read."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import polars as pl

# The first release of each Parquet writer that is trusted. Older ones of several wrote a null count of 0 for columns
# that have nulls, which nothing else in the footer gives away.
_TRUSTED_WRITERS = {
    "parquet-mr": (1, 10),
    "parquet-cpp-arrow": (12, 0),
    "parquet-rs": (50, 0),
    "DuckDB": (1, 0),
    "Polars": (1, 0),
}


class Statistics(NamedTuple):
    """Those of one column in a row group, a file or the table. None is unknown. Dates and times are ticks."""

    rows: int | None
    nulls: int | None
    least: int | None = None
    most: int | None = None


# It is given some columns' names and types, and returns each column's statistics for all the parts of the table.
ReadStatistics = Callable[[Mapping[str, pl.DataType]], Mapping[str, Iterable[Statistics]]]


def has_exact_nulls(dtype: pl.DataType) -> bool:
    """A NaN counts as null in a test, but not in statistics. Those of a nested column describe its fields."""
    return not (dtype.is_float() or dtype.is_nested() or dtype == pl.Null)


def has_exact_extremes(dtype: pl.DataType) -> bool:
    """Text may be cut short, and writers have disagreed on the order of unsigned numbers and decimals."""
    return dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Date, pl.Datetime)


def is_trusted_writer(created_by: str | None) -> bool:
    found = re.match(r"([\w-]+) .*?version v?([0-9]+)\.([0-9]+)", created_by or "")
    return bool(found and found[1] in _TRUSTED_WRITERS and (int(found[2]), int(found[3])) >= _TRUSTED_WRITERS[found[1]])


def combined(parts: Iterable[Statistics]) -> Statistics | None:
    """Add up the parts of a column. Return None if one of them lacks its counts, or contradicts itself."""
    rows = nulls = 0
    ends: list[int] = []
    has_ends = True
    for part in parts:
        if part.rows is None or part.nulls is None or not 0 <= part.nulls <= part.rows:
            return None
        rows, nulls = rows + part.rows, nulls + part.nulls
        if part.least is None or part.most is None:
            has_ends &= part.nulls == part.rows
        elif part.least > part.most or part.nulls == part.rows:
            return None
        else:
            ends += [part.least, part.most]
    if not rows:
        return None
    return Statistics(rows, nulls, min(ends), max(ends)) if has_ends and ends else Statistics(rows, nulls)
