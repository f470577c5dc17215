"""Parquet files: one, a glob, or hive folders."""

import glob
from contextlib import suppress
from functools import cache
from pathlib import Path

import polars as pl

from fieldhealth import sql
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.table import Slices, Table, Wanted

SMALL_BYTES = 1 << 20  # So little is read in one piece: starting a stream would take longer.
LARGE_BYTES = 64 << 20
FEW_FILES = 8
LARGEST_ROW_GROUP = 2_000_000


def read_parquet(name: str, files: list[Path], size: int, wanted: Wanted) -> Table:
    hive = any("=" in part for part in files[0].parent.parts)
    frame = pl.scan_parquet(files, glob=False, hive_partitioning=hive, extra_columns="ignore")
    table = read_polars(name, frame, wanted)
    if size <= SMALL_BYTES and len(files) == 1:
        table.slices = lambda rows: [(0, None)] if frame.select(pl.len()).collect().item() <= rows else []
    elif size >= LARGE_BYTES and len(files) <= FEW_FILES:
        table.slices = cache(lambda rows: _row_groups(files, rows))
    return table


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
