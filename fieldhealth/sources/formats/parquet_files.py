"""Parquet files. Polars reads them; DuckDB reads their footers, and the few files that Polars would get wrong."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from fieldhealth.core.tuning import tuning
from fieldhealth.sources.arrow_types import has_interval
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.folders.columnar import ColumnarFiles
from fieldhealth.sources.frames import with_uuids_as_text
from fieldhealth.sources.request import FileSet, ReadRequest
from fieldhealth.sources.statistics import Statistics, has_exact_extremes, is_trusted_writer
from fieldhealth.sources.table import FILE, Slices, Table
from fieldhealth.sql import sandbox

FEW_FILES = 8
LARGEST_ROW_GROUP = 2_000_000
_NANOSECONDS = pl.Datetime("ns")
_NO_ROWS = b"\x16\x00\x19"  # How a footer spells a row count of 0 that is followed by the list of row groups.
_ROW_GROUPS = "SELECT row_group_num_rows FROM parquet_metadata(?) WHERE column_id = 0"
_STATISTICS = """
    SELECT path_in_schema, row_group_num_rows, if(num_values = row_group_num_rows, stats_null_count, NULL),
        if(type != 'INT96' AND min_is_exact IS NOT false, stats_min_value, NULL),
        if(type != 'INT96' AND max_is_exact IS NOT false, stats_max_value, NULL)
    FROM parquet_metadata(?) WHERE list_contains(?, path_in_schema)"""
scan_plain = partial(pl.scan_parquet, glob=False, hive_partitioning=False)


class ParquetFiles(ColumnarFiles):
    def __init__(self, files: FileSet) -> None:
        super().__init__(files)
        self._for_duckdb: set[AnyPath] = set()

    def read(self, files: Sequence[AnyPath]) -> Table:
        table = super().read(files)
        size = sum(self.signatures[file].size for file in files) * len(table.schema) / max(len(table.names), 1)
        table.count_rows = partial(self._count_rows, files)
        if size >= tuning.statistics_bytes * len(files) and self.have_one_schema(files):
            table.statistics = partial(self._statistics, files)
        if size >= tuning.large_parquet_bytes and len(files) <= FEW_FILES and self._can_slice(files):
            table.for_full_scan = partial(_by_row_groups, files)
        return table

    def _can_slice(self, files: Sequence[AnyPath]) -> bool:
        if self.wanted.numbered and len(files) > 1:
            return False  # Each file then has a scan of its own, and Polars reads a slice of those from the start.
        return self.have_one_schema(files) and not self.partitions.columns and self._for_duckdb.isdisjoint(files)

    def _read_schema(self, file: AnyPath) -> pl.Schema:
        footer = self._with_footer(file)
        schema = scan_plain(footer).collect_schema()
        if _NANOSECONDS in schema.values() and "org.apache.spark.version" in pl.read_parquet_metadata(footer):
            # Spark's INT96 times are microseconds. As nanoseconds, the year 9999 would be cut down to 2262.
            types = schema.items()
            schema = pl.Schema({name: pl.Datetime("us") if dtype == _NANOSECONDS else dtype for name, dtype in types})
        intervals = {position for position, dtype in enumerate(schema.dtypes()) if has_interval(dtype)}
        if (intervals and intervals.intersection(self.wanted.among(schema.names()))) or self._hides_rows(file):
            self._for_duckdb.add(file)
        return schema

    def _read_run(self, files: list[AnyPath], wanted: ReadRequest) -> Table:
        table = super()._read_run(files, wanted)
        return with_uuids_as_text(table, self._uuid_columns(files[0])) if pl.Binary in table.schema.values() else table

    def _scan(self, files: list[AnyPath]) -> pl.LazyFrame:
        schema, frames = self.schema(files[0]), []
        for by_duckdb, run in groupby(files, self._for_duckdb.__contains__):
            if by_duckdb:
                for file in run:
                    frame = _scan_by_duckdb(self._local(file), schema).with_columns(pl.lit(file.as_posix()).alias(FILE))
                    frames.append(self.partitions.add_to(frame, [file], schema))
            else:
                frames.append(self._scan_by_polars(list(run), schema))
        if len(frames) == 1:
            return frames[0]
        # Polars puts the column FILE after the partitions' columns, and `add_to` before them.
        return pl.concat(frames, how="diagonal")

    def _scan_by_polars(self, files: list[AnyPath], schema: pl.Schema) -> pl.LazyFrame:
        scan = partial(self._scan_files, files, schema=schema)
        if len(self.paths) == 1 and not self.partitions.columns:
            return scan()
        if hive_schema := self.partitions.plain_schema(files, schema):
            return scan(hive_partitioning=True, hive_schema=hive_schema, include_file_paths=FILE)
        return self.partitions.add_to(scan(include_file_paths=FILE), files, schema)

    def _scan_files(self, files: list[AnyPath], **options: Any) -> pl.LazyFrame:
        return scan_plain(list(map(self._local, files)), **options)

    def _local(self, file: AnyPath) -> Path:
        assert isinstance(file, Path)
        return file

    def _with_footer(self, file: AnyPath) -> Path | bytes:
        """Return something from which Polars can read the file's footer."""
        return self._local(file)

    def _hides_rows(self, file: AnyPath) -> bool:
        """Whether the footer's total is 0 though its row groups have rows. Polars then reads none of them."""
        with file.open("rb") as data:
            data.seek(-8, os.SEEK_END)
            length = int.from_bytes(data.read(4), "little")
            data.seek(-8 - length, os.SEEK_END)
            if _NO_ROWS not in data.read(length):
                return False
        return _footer_total(self._scan_files([file])) == 0 and _count_by_row_groups([file]) > 0

    def _count_rows(self, files: Sequence[AnyPath]) -> int:
        """A footer's total can be wrong, and it is what Polars gives for a count."""
        if sum(self.signatures[file].size for file in files) <= tuning.counted_parquet_bytes:
            return sum(_count_by_numbering(self._scan(run)) for run in self._with_one_schema(files))
        return _count_by_row_groups(files)

    def _statistics(self, files: Sequence[AnyPath], dtypes: Mapping[str, pl.DataType]) -> dict[str, list[Statistics]]:
        import duckdb

        try:
            writers = _from_footers("SELECT DISTINCT created_by FROM parquet_file_metadata(?)", files)
            if not all(is_trusted_writer(writer) for (writer,) in writers):
                return {}
            found = _from_footers(_STATISTICS, files, list(dtypes))
        except duckdb.Error:
            return {}
        types = {"name": pl.String, "rows": pl.Int64, "nulls": pl.Int64, "least": pl.String, "most": pl.String}
        return {
            name: list(map(Statistics._make, parts.select("rows", "nulls", _ticks(dtypes[name])).rows()))
            for (name,), parts in pl.DataFrame(found, types, orient="row").group_by("name")
        }

    def _uuid_columns(self, file: AnyPath) -> set[str]:
        query = "SELECT name FROM parquet_schema(?) WHERE logical_type ILIKE 'uuid%'"
        return {name for (name,) in _from_footers(query, [file])}


def _footer_total(frame: pl.DataFrame | pl.LazyFrame) -> int:
    return int(frame.lazy().select(pl.len()).collect().item())


def _scan_by_duckdb(file: Path, schema: pl.Schema) -> pl.LazyFrame:
    """The columns in use are read into memory, one file at a time."""

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        names = [name for name in schema if columns is None or name in columns] or schema.names()[:1]
        positions = ", ".join(f"#{schema.names().index(name) + 1}" for name in names)
        with sandbox.own_cursor() as cursor:
            relation = cursor.read_parquet(_pattern(file), hive_partitioning=False).select(positions)
            found = sandbox.to_frame(relation)
            parts = zip(names, found, relation.types, strict=True)
            rows = pl.DataFrame({name: _cast(column, native.id, schema[name]) for name, column, native in parts})
        if predicate is not None:
            rows = rows.filter(predicate)
        yield rows if limit is None else rows.head(limit)

    return register_io_source(read, schema=schema)


def _cast(column: pl.Series, native: str, dtype: pl.DataType) -> pl.Series:
    if native == "uuid" and dtype == pl.Binary:  # DuckDB gives a UUID as text, and Polars as bytes.
        return column.str.replace_all("-", "").str.decode("hex")
    return column.cast(dtype)


def _pattern(file: AnyPath) -> str:
    return glob.escape(str(Path(str(file)).absolute()))


def _from_footers(query: str, files: Sequence[AnyPath], *more: object) -> list[tuple[Any, ...]]:
    """Polars does not show a file's layout or logical types, but DuckDB does."""
    with sandbox.own_cursor() as cursor:
        return cursor.execute(query, [list(map(_pattern, files)), *more]).fetchall()


def _ticks(dtype: pl.DataType) -> pl.Expr:
    """Read a column's extremes as DuckDB spells them. What is not of the column's type becomes null."""
    texts = pl.col("least", "most").str.strip_suffix("+00")
    if isinstance(dtype, pl.Datetime):
        return texts.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit=dtype.time_unit, strict=False).to_physical()
    if dtype == pl.Date:
        return texts.str.to_date("%Y-%m-%d", strict=False).to_physical()
    return pl.when(has_exact_extremes(dtype)).then(texts.cast(pl.Int64, strict=False)).name.keep()


def _count_by_row_groups(files: Sequence[AnyPath]) -> int:
    return sum(rows for (rows,) in _from_footers(_ROW_GROUPS, files))


def _count_by_numbering(scan: pl.LazyFrame) -> int:
    """Polars numbers the rows of each row group, and decodes no column for that."""
    last = scan.with_row_index("\0").select(pl.first().max()).collect().item()
    return 0 if last is None else int(last) + 1


def _by_row_groups(files: Sequence[AnyPath], table: Table, rows: int) -> Table:
    """Read by the row group, and keep text of few values in the dictionary that the file has for it.

    When Polars streams a file to a slower consumer, it decodes far ahead. That takes twice the memory of reading
    one slice at a time.
    """
    import duckdb

    query = "SELECT row_group_id, row_group_num_rows, path_in_schema, total_uncompressed_size FROM parquet_metadata(?)"
    sizes: dict[tuple[AnyPath, int], int] = {}
    column_bytes: Counter[str] = Counter()
    try:
        for file in files:
            for number, size, name, size_bytes in _from_footers(query, [file]):
                sizes[file, number] = size
                column_bytes[name] += size_bytes
    except duckdb.Error:
        return table
    if sum(sizes.values()) != _footer_total(table.frame):  # Polars finds a slice by that total.
        return table
    limit = tuning.dictionary_bytes_per_row * sum(sizes.values())
    with_few_values = [f"c{index}" for index, name in enumerate(table.names) if 0 < column_bytes[name] < limit]
    texts = [key for key in with_few_values if table.schema.get(key) == pl.String]
    frame = table.frame.with_columns(pl.col(key).cast(pl.Categorical(pl.Categories.random())) for key in texts)
    return replace(table, frame=frame, slices=_slices(list(sizes.values()), rows))


def _slices(row_groups: list[int], rows: int) -> Slices:
    """Join row groups into slices of about `rows` rows. The last slice has no end, so all rows are covered."""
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
