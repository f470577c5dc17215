"""Parquet files in a bucket. Each footer is fetched once, and tells whether its object has rows in a window.

Polars then fetches the columns in use from those objects alone.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, cast

import polars as pl

from fieldhealth.core.errors import Code, SourceError, needs_extra
from fieldhealth.core.text import fold_name
from fieldhealth.sources.buckets.paths import AnyPath, LocalCopies, ObjectPath, for_each
from fieldhealth.sources.buckets.urls import provider_of
from fieldhealth.sources.formats.parquet_files import ParquetFiles, scan_plain
from fieldhealth.sources.request import FileSet, FileWindow, Located
from fieldhealth.sources.statistics import Statistics, combined, has_exact_extremes, is_trusted_writer
from fieldhealth.sources.table import FILE, Table, reading

TAIL_BYTES = 64 << 10  # Most footers fit in this. A longer one takes a second request.
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class ParquetObjects(ParquetFiles):
    def __init__(self, files: FileSet) -> None:
        super().__init__(files)
        self._first = cast(ObjectPath, self.paths[0])
        self._footers: dict[AnyPath, bytes] = {}
        self._parsed: dict[AnyPath, Any] = {}
        self._ranges: dict[tuple[AnyPath, str], tuple[int | None, ...] | None] = {}
        self._copies = LocalCopies()

    def needs_choosing(self, window: FileWindow) -> bool:
        return bool(window.column) or super().needs_choosing(window)

    def _timestamps_in(self, files: Sequence[AnyPath], window: FileWindow) -> Iterator[Table | Located]:
        """Only an object that lies across an edge of the window, or has no statistics, has its timestamps read."""
        self._fetch(files)
        by_type: dict[pl.DataType, list[tuple[Any, ...]]] = {}
        for file in files:
            schema = self.schema(file)
            names = [name for name in schema if fold_name(name) == fold_name(window.column)]
            if len(names) == 1 and (found := self._range(file, names[0])):
                by_type.setdefault(schema[names[0]], []).append((file.as_posix(), *found))
        placed: set[str] = set()
        for dtype, rows in by_type.items():
            types = {FILE: pl.String, "first": pl.Int64, "last": pl.Int64, "undated": pl.Int64}
            located = window.locate_ranges(pl.DataFrame(rows, types, orient="row"), dtype)
            placed.update(located.undated)
            yield located
        yield from super()._timestamps_in([file for file in files if file.as_posix() not in placed], window)

    def _range(self, file: AnyPath, name: str) -> tuple[int | None, ...] | None:
        """Return a column's first and last time as ticks, and its nulls, or None if the footer does not tell them."""
        if (file, name) not in self._ranges:
            dtype = self.schema(file)[name]
            found = combined(_of_chunk(chunk, dtype) for chunk in self._chunks(file, name) or ())
            is_known = (
                found and dtype in (pl.Date, pl.Datetime) and (found.least is not None or found.nulls == found.rows)
            )
            self._ranges[file, name] = (found.least, found.most, found.nulls) if found and is_known else None
        return self._ranges[file, name]

    def _statistics(self, files: Sequence[AnyPath], dtypes: Mapping[str, pl.DataType]) -> dict[str, list[Statistics]]:
        if not all(is_trusted_writer(self._metadata(file).created_by) for file in files):
            return {}
        return {
            name: [_of_chunk(chunk, dtype) for file in files for chunk in self._chunks(file, name) or ()]
            for name, dtype in dtypes.items()
        }

    def _chunks(self, file: AnyPath, name: str) -> list[Any] | None:
        """Return a plain column's part of each row group that has rows."""
        metadata = self._metadata(file)
        found = [index for index, column in enumerate(metadata.schema) if column.path == column.name == name]
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [group.column(found[0]) for group in groups if group.num_rows] if len(found) == 1 else None

    def _has_values(self, files: Sequence[AnyPath], name: str) -> bool:
        chunks = (chunk for file in files for chunk in self._chunks(file, name) or ())
        found = (chunk.statistics for chunk in chunks if chunk.is_stats_set)
        return any(it.has_min_max and not math.isnan(it.min_raw) for it in found)

    def _fetch(self, files: Sequence[AnyPath]) -> None:
        for_each(self._footer, [file for file in files if file not in self._footers])

    def _footer(self, file: AnyPath) -> bytes:
        """Return the footer as a Parquet file of its own."""
        assert isinstance(file, ObjectPath)
        if file not in self._footers:
            size = file.info.size
            tail = file.read_range(max(size - TAIL_BYTES, 0), size)
            length = int.from_bytes(tail[-8:-4], "little") + 8
            if not tail.endswith(b"PAR1") or length > size:
                hint = "It does not end in a Parquet footer, so it is of another format, encrypted or cut off."
                raise SourceError.of(Code.UNREADABLE, f"cannot read {file}", hint)
            self._footers[file] = b"PAR1" + (file.read_range(size - length, size - len(tail)) + tail)[-length:]
        return self._footers[file]

    def _metadata(self, file: AnyPath) -> Any:
        with needs_extra(provider_of(self._first.root), "a bucket"):
            from pyarrow.parquet import read_metadata
        if file not in self._parsed:
            with reading(str(file)):
                self._parsed[file] = read_metadata(BytesIO(self._footer(file)))
        return self._parsed[file]

    def _with_footer(self, file: AnyPath) -> bytes:
        return self._footer(file)

    def _hides_rows(self, file: AnyPath) -> bool:
        return self._metadata(file).num_rows == 0 and self._count_rows([file]) > 0

    def _count_rows(self, files: Sequence[AnyPath]) -> int:
        footers = map(self._metadata, files)
        return sum(it.row_group(index).num_rows for it in footers for index in range(it.num_row_groups))

    def _uuid_columns(self, file: AnyPath) -> set[str]:
        return {column.name for column in self._metadata(file).schema if column.logical_type.type == "UUID"}

    def _can_slice(self, files: Sequence[AnyPath]) -> bool:
        return False  # Polars would fetch the footers again for each slice.

    def _local(self, file: AnyPath) -> Path:
        return self._copies.of([file])[0]

    def _scan_files(self, files: list[AnyPath], **options: Any) -> pl.LazyFrame:
        return scan_plain(list(map(str, files)), **options, **self._first.bucket.scan_options)


def _of_chunk(chunk: Any, dtype: pl.DataType) -> Statistics:
    found = chunk.statistics
    if found is None or not found.has_null_count:
        return Statistics(chunk.num_values, None)
    is_time = isinstance(dtype, pl.Date | pl.Datetime)
    if found.has_min_max and has_exact_extremes(dtype) and (not is_time or _counts_in(found.logical_type, dtype)):
        return Statistics(chunk.num_values, found.null_count, found.min_raw, found.max_raw)
    return Statistics(chunk.num_values, found.null_count)


def _counts_in(logical_type: Any, dtype: pl.DataType) -> bool:
    """Whether the file counts in the same ticks as Polars. Spark's INT96 times do not."""
    if not isinstance(dtype, pl.Datetime):
        return bool(logical_type.type == "DATE")
    return (
        logical_type.type == "TIMESTAMP"
        and _UNITS.get(json.loads(logical_type.to_json())["timeUnit"]) == dtype.time_unit
    )
