"""Parquet files: one, a glob, or hive folders."""

import glob
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth import sql
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.hive import scan_partitioned
from fieldhealth.sources.table import Slices, Table, Wanted

SMALL_BYTES = 1 << 20  # So little is read in one piece: starting a stream would take longer.
LARGE_BYTES = 64 << 20
FEW_FILES = 8
CODED_BYTES_A_ROW = 1.5  # Text that takes less room than this must have a small dictionary.
LARGEST_ROW_GROUP = 2_000_000


def read_parquet(name: str, files: list[Path], size: int, wanted: Wanted) -> Table:
    frame = scan_partitioned(files)
    table = read_polars(name, frame, wanted)
    if pl.Binary in table.schema.values():
        table = _with_uuids_as_text(table, files[0])
    if size <= SMALL_BYTES and len(files) == 1:
        table.whole = partial(_small, frame)
    elif size >= LARGE_BYTES and len(files) <= FEW_FILES:
        table.whole = partial(_large, files)
    return table


def _from_footer(query: str, file: Path) -> list[tuple[Any, ...]]:
    """Polars does not show a file's layout or logical types, but DuckDB does."""
    with sql.own_cursor() as cursor:
        return cursor.execute(query, [glob.escape(str(file.absolute()))]).fetchall()


def _with_uuids_as_text(table: Table, file: Path) -> Table:
    """Polars gives Parquet's UUID type as plain bytes."""
    query = "SELECT name FROM parquet_schema(?) WHERE logical_type ILIKE 'uuid%'"
    names = {name for (name,) in _from_footer(query, file)}
    keys = [f"c{index}" for index, name in enumerate(table.names) if name in names and f"c{index}" in table.schema]
    text = pl.col(keys).bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return replace(table, frame=table.frame.with_columns(text))


def _small(frame: pl.LazyFrame, table: Table, rows: int) -> Table:
    return replace(table, slices=[(0, None)]) if frame.select(pl.len()).collect().item() <= rows else table


def _large(files: list[Path], table: Table, rows: int) -> Table:
    """Read by the row group, and keep text of few values in the dictionary that the file has for it.

    When Polars streams a file to a slower consumer, it decodes far ahead: twice the memory of reading each slice
    when its turn comes. No number depends on what the footer says.
    """
    import duckdb

    query = "SELECT row_group_id, row_group_num_rows, path_in_schema, total_uncompressed_size FROM parquet_metadata(?)"
    sizes: dict[tuple[Path, int], int] = {}
    weights: Counter[str] = Counter()
    try:
        for file in files:
            for number, size, name, weight in _from_footer(query, file):
                sizes[file, number] = size
                weights[name] += weight
    except duckdb.Error:
        return table
    limit = CODED_BYTES_A_ROW * sum(sizes.values())
    few = [f"c{index}" for index, name in enumerate(table.names) if 0 < weights[name] < limit]
    coded = [
        pl.col(key).cast(pl.Categorical(pl.Categories.random())) for key in few if table.schema.get(key) == pl.String
    ]
    return replace(table, frame=table.frame.with_columns(coded), slices=_slices(list(sizes.values()), rows))


def _slices(row_groups: list[int], rows: int) -> Slices:
    """Of about `rows` rows each, and ending where row groups do. The last is open, so all rows are covered."""
    if not row_groups or max(row_groups) > LARGEST_ROW_GROUP:
        return []
    slices: Slices = []
    start = length = 0
    for size in row_groups[:-1]:
        length += size
        if length >= 0.8 * rows:
            slices.append((start, length))
            start, length = start + length, 0
    return [*slices, (start, None)]
