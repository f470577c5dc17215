"""Parquet files: one, a glob, or hive folders."""

import glob
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from fieldhealth import sql
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.table import Slices, Table, Wanted
from fieldhealth.sources.text_types import typed

SMALL_BYTES = 1 << 20  # So little is read in one piece: starting a stream would take longer.
LARGE_BYTES = 64 << 20
FEW_FILES = 8
LARGEST_ROW_GROUP = 2_000_000


def read_parquet(name: str, files: list[Path], size: int, wanted: Wanted) -> Table:
    frame = _scan(files)
    table = read_polars(name, frame, wanted)
    if size <= SMALL_BYTES and len(files) == 1:
        table.slices = lambda rows: [(0, None)] if frame.select(pl.len()).collect().item() <= rows else []
    elif size >= LARGE_BYTES and len(files) <= FEW_FILES:
        table.slices = cache(lambda rows: _row_groups(files, rows))
    return table


def _scan(files: list[Path]) -> pl.LazyFrame:
    """Folders named key=value give columns, but never replace one that the files have."""
    scan = partial(pl.scan_parquet, files, glob=False, extra_columns="ignore")
    folders = [dict(unquote(part).split("=", 1) for part in file.parent.parts if "=" in part) for file in files]
    partitions = {key: _partition([folder.get(key) for folder in folders]) for key in folders[0]}
    own = scan(hive_partitioning=False)
    if not partitions:
        return own
    if not (both := partitions.keys() & own.collect_schema().names()):
        return scan(hive_partitioning=True, hive_schema={key: values.dtype for key, values in partitions.items()})
    paths = [file.as_posix() for file in files]
    added = {
        key: pl.col("__file").replace_strict(paths, values) for key, values in partitions.items() if key not in both
    }
    return scan(hive_partitioning=False, include_file_paths="__file").with_columns(**added).drop("__file")


def _partition(values: list[str | None]) -> pl.Series:
    """Typed as a CSV column is, so that 007 stays apart from 7. A fraction stays text: 1.10 is not 1.1."""
    text = pl.Series(
        [None if value in ("", "__HIVE_DEFAULT_PARTITION__") else value for value in values], dtype=pl.String
    )
    column = typed(text)
    return column if column.dtype.is_integer() or column.dtype.is_temporal() else text


def _row_groups(files: list[Path], rows: int) -> Slices:
    """Slices of about `rows` rows that end where row groups do.

    When Polars streams a file to a slower consumer, it decodes far ahead: three times the memory of reading
    each slice when its turn comes. It does not say where row groups end, but DuckDB does. The slices cover
    every row whatever it says.
    """
    import duckdb

    sizes: list[int] = []
    with suppress(duckdb.Error), duckdb.connect(config=sql.SETTINGS) as connection:
        query = "SELECT DISTINCT row_group_id, row_group_num_rows FROM parquet_metadata(?) ORDER BY 1"
        for file in files:
            sizes += [size for _, size in connection.execute(query, [glob.escape(str(file.absolute()))]).fetchall()]
    if max(sizes, default=LARGEST_ROW_GROUP + 1) > LARGEST_ROW_GROUP:
        return []
    slices: Slices = []
    start = length = 0
    for size in sizes[:-1]:
        length += size
        if length >= 0.8 * rows:
            slices.append((start, length))
            start, length = start + length, 0
    return [*slices, (start, None)]
