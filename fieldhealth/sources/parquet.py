"""Parquet and Arrow files: one, a glob, or hive folders."""

import glob
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth import sql
from fieldhealth.errors import Code, Problem, SourceError, cause
from fieldhealth.objects import READ_ERRORS
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.hive import scan_partitioned
from fieldhealth.sources.table import Slices, Table, Wanted, reading
from fieldhealth.text import quoted

SMALL_BYTES = 1 << 20  # So little is read in one piece: starting a stream would take longer.
LARGE_BYTES = 64 << 20
FEW_FILES = 8
CODED_BYTES_A_ROW = 1.5  # Text that takes less room than this must have a small dictionary.
LARGEST_ROW_GROUP = 2_000_000
_NANOSECONDS = pl.Datetime("ns")


def read_parquet(name: str, files: list[Path], size: int, wanted: Wanted) -> Table:
    # The window's own folder, if there is one, sets the columns: no other day's file is then opened.
    model = next((file for file in files if wanted.day and f"={wanted.day:%Y-%m-%d}" in str(file.parent)), files[0])
    with reading(model.name):
        schema = _scan(model).collect_schema() if len(files) > 1 else None
    frame = scan_partitioned(files, schema)
    table = read_polars(name, frame, wanted)
    if _NANOSECONDS in table.schema.values() and "org.apache.spark.version" in pl.read_parquet_metadata(model):
        # Spark's INT96 times are microseconds. As nanoseconds, the year 9999 would be cut down to 2262.
        types = _scan(model).collect_schema().items()
        coarser = pl.Schema({key: pl.Datetime("us") if dtype == _NANOSECONDS else dtype for key, dtype in types})
        table = read_polars(name, frame := scan_partitioned(files, coarser), wanted)
    if schema:
        used = {name: dtype for at, (name, dtype) in enumerate(schema.items()) if f"c{at}" in table.schema}
        table.model, table.diagnose = model.name, partial(_at_fault, files, used, _scan)
    if pl.Binary in table.schema.values():
        table = _with_uuids_as_text(table, model)
    if size <= SMALL_BYTES and len(files) == 1:
        table.whole = partial(_small, frame)
    elif size >= LARGE_BYTES and len(files) <= FEW_FILES and not any("=" in str(it.parent) for it in files):
        table.whole = partial(_large, files)
    return table


def read_arrow(name: str, files: list[Path], wanted: Wanted) -> Table:
    with reading(files[0].name):
        schema = _scan_arrow(files[0]).collect_schema()
    used = {schema.names()[at]: schema.dtypes()[at] for at in wanted.among(schema.names())}
    if problem := _at_fault(files, used, _scan_arrow, rows=0):
        raise SourceError(problem)
    table = read_polars(name, pl.concat(_scan_arrow(file).select(pl.selectors.by_name(used)) for file in files), wanted)
    table.diagnose = partial(_at_fault, files, used, _scan_arrow)
    table.names += [name for name in schema if name not in used]  # For the hint after a typo.
    return table


def _scan(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def _scan_arrow(file: Path) -> pl.LazyFrame:
    with file.open("rb") as data:
        is_stream = data.read(6) != b"ARROW1"
    return pl.read_ipc_stream(file).lazy() if is_stream else pl.scan_ipc(file, glob=False, hive_partitioning=False)


def _at_fault(
    files: list[Path], used: dict[str, pl.DataType], scan: Callable[[Path], pl.LazyFrame], rows: int | None = None
) -> Problem | None:
    """The first file that lacks a column, types it otherwise or cannot be read."""
    for file in files:
        name = "/".join([*(part for part in file.parent.parts if "=" in part), file.name])
        try:
            schema = scan(file).collect_schema()
            for column, dtype in used.items():
                if schema.get(column) != dtype:
                    fault = f"holds {schema[column]}, not {dtype}, in the" if column in schema else "has no"
                    hint = "All files of a table need the tested columns, with the same types."
                    return Problem(Code.UNREADABLE, f"{name} {fault} column {quoted(column)}", hint)
            scan(file).select(pl.selectors.by_name(used)).slice(0, rows).collect()
        except READ_ERRORS as error:
            return Problem(Code.UNREADABLE, f"cannot read {name}", f"{cause(error)}.")
    return None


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
