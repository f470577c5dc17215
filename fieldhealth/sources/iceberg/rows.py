"""The rows of an Iceberg table. PyIceberg lists its files, and Polars reads those that a window needs.

Both apply deletes by position. Neither applies equality deletes, which Flink writes, so that is done here.
"""

import copy
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

import polars as pl
from pyiceberg.manifest import DataFileContent, ManifestContent, ManifestEntry, ManifestFile
from pyiceberg.table import DataScan, FileScanTask, ManifestGroupPlanner, Table
from pyiceberg.types import UUIDType

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.buckets.answers import remembered
from fieldhealth.sources.buckets.client import in_parallel
from fieldhealth.sources.buckets.urls import is_bucket_url
from fieldhealth.sources.iceberg.file_io import BucketIO
from fieldhealth.sources.statistics import Statistics

# Otherwise Polars warns that its own planner is not installed.
os.environ.setdefault("POLARS_ICEBERG_PLANNER", "pyiceberg")

_DATA_FILE_ID = 2_147_483_546  # The field of a position delete that has the path of its data file.
_SEQUENCE = "\0sequence"
Partition = tuple[Any, ...]  # The id of a partition spec and a value for each field, or () for the whole table.


class _Deletes(NamedTuple):
    """The equality deletes of one partition that compare the same columns."""

    columns: list[str]
    keys: pl.DataFrame  # These columns, and the sequence number of each delete.
    sequences: list[int]  # In order.


def uuid_columns(table: Table) -> set[str]:
    return {field.name for field in table.schema().fields if isinstance(field.field_type, UUIDType)}


def count_rows(table: Table, rows: pl.LazyFrame) -> int:
    """The count comes from the manifests, which do not show that a file is gone."""
    files = [entry.data_file for entry in _entries(table, ManifestContent.DATA)]
    paths = [file.file_path for file in files]
    for path, exists in zip(paths, in_parallel(lambda path: table.io.new_input(path).exists(), paths), strict=True):
        if not exists:
            raise SourceError.of(Code.UNREADABLE, f"the data file {path} is gone", "A manifest still lists it.")
    if _entries(table, ManifestContent.DELETES):
        return int(rows.select(pl.len()).collect().item())
    return sum(file.record_count for file in files)


def statistics(table: Table, names: Iterable[str]) -> dict[str, list[Statistics]]:
    """A manifest counts nulls exactly, unless rows have been deleted. Its bounds need not be values of the column."""
    if _entries(table, ManifestContent.DELETES):
        return {}
    files = [entry.data_file for entry in _entries(table, ManifestContent.DATA)]
    if sum(file.file_size_in_bytes for file in files) < tuning.statistics_bytes:
        return {}
    ids = {field.name: field.field_id for field in table.schema().fields}
    return {
        name: [Statistics(file.record_count, (file.null_value_counts or {}).get(ids[name])) for file in files]
        for name in names
    }


def _manifests(table: Table) -> list[ManifestFile]:
    snapshot = table.current_snapshot()
    return remembered((_manifests, table.metadata_location), lambda: snapshot.manifests(table.io) if snapshot else [])


def _entries(table: Table, content: ManifestContent) -> list[ManifestEntry]:
    chosen = [manifest for manifest in _manifests(table) if manifest.content == content]
    fetch = partial(in_parallel, lambda manifest: manifest.fetch_manifest_entry(table.io), chosen)
    return list(chain.from_iterable(remembered((_entries, table.metadata_location, content), fetch)))


def scan_rows(table: Table) -> pl.LazyFrame:
    entries = partial(_entries, table)
    delete_entries = entries(ManifestContent.DELETES)
    scan = partial(_scan, reader="pyiceberg" if any(map(_may_span_files, delete_entries)) else None)
    deletes = _equality_deletes(table, filter(_is_equality_delete, delete_entries))
    if not deletes:
        return scan(table)
    sequences = {entry.data_file.file_path: entry.sequence_number or 0 for entry in entries(ManifestContent.DATA)}
    planner = ManifestGroupPlanner(table.metadata, table.io)
    tasks = planner.plan_files(_manifests(table), lambda entry: not _is_equality_delete(entry))
    # A delete applies to the older files of its partition. Files to which the same deletes apply are read together.
    groups: dict[tuple[tuple[Partition, int, int], ...], list[FileScanTask]] = defaultdict(list)
    for task in tasks:
        applying = []
        for partition in dict.fromkeys([(), _partition(table, task.file)]):
            for index, some in enumerate(deletes.get(partition, ())):
                if (first := bisect_right(some.sequences, sequences[task.file.file_path])) < len(some.sequences):
                    applying.append((partition, index, some.sequences[first]))
        groups[tuple(applying)].append(task)
    frames = []
    for group, files in groups.items():
        frame = scan(_with_files(table, files))
        for partition, index, sequence in group:
            some = deletes[partition][index]
            keys, on = some.keys.lazy().filter(pl.col(_SEQUENCE) >= sequence), some.columns
            frame = frame.join(keys, on=on, how="anti", nulls_equal=True, maintain_order="left")
        frames.append(frame)
    return pl.concat(frames) if frames else _scan(_with_files(table, []))


def _is_equality_delete(entry: ManifestEntry) -> bool:
    return entry.data_file.content == DataFileContent.EQUALITY_DELETES


def _may_span_files(entry: ManifestEntry) -> bool:
    """Polars' own reader can be trusted with deleted positions only if their manifest names their one data file."""
    file = entry.data_file
    if _is_equality_delete(entry):
        return False
    first, last = ((bounds or {}).get(_DATA_FILE_ID) for bounds in (file.lower_bounds, file.upper_bounds))
    return first is None or first != last


def _partition(table: Table, file: Any) -> Partition:
    spec = table.specs()[file.spec_id]
    return () if spec.is_unpartitioned() else (file.spec_id, *(file.partition[at] for at in range(len(spec.fields))))


def _equality_deletes(table: Table, entries: Iterable[ManifestEntry]) -> dict[Partition, list[_Deletes]]:
    """Their keys are read into memory."""
    names = {field.field_id: field.name for field in table.schema().fields}
    files: dict[tuple[Partition, tuple[int, ...]], dict[int, list[FileScanTask]]] = {}
    for entry in entries:
        file, ids = entry.data_file, tuple(sorted(entry.data_file.equality_ids or ()))
        if not ids or not names.keys() >= set(ids):
            message = f"{file.file_path} deletes rows by a column that is nested or has been dropped"
            raise SourceError.of(Code.FORMAT, message, "Compact the table, so that its deletes are applied.")
        by_sequence = files.setdefault((_partition(table, file), ids), defaultdict(list))
        by_sequence[entry.sequence_number or 0].append(FileScanTask(file))
    deletes: dict[Partition, list[_Deletes]] = defaultdict(list)
    for (partition, ids), by_sequence in files.items():
        columns = [names[field_id] for field_id in ids]
        keys = pl.concat(
            _scan(_with_files(table, tasks)).select(*columns, pl.lit(sequence, pl.Int64).alias(_SEQUENCE))
            for sequence, tasks in by_sequence.items()
        )
        deletes[partition].append(_Deletes(columns, keys.collect(), sorted(by_sequence)))
    return dict(deletes)


def _with_files(table: Table, tasks: Sequence[FileScanTask]) -> Table:
    """Return a table that has just these files. Polars still skips them by their statistics."""

    class Planned(DataScan):
        def plan_files(self) -> Iterable[FileScanTask]:
            return tasks

    limited = copy.copy(table)
    vars(limited)["scan"] = partial(Planned, table.metadata, table.io)
    return limited


def _scan(table: Table, reader: Literal["pyiceberg"] | None = None) -> pl.LazyFrame:
    assert isinstance(table.io, BucketIO)
    place = table.properties.get("write.data.path") or table.location()
    options = table.io.path(place).bucket.scan_options["storage_options"] if is_bucket_url(place) else None
    if options and options.get("token") == "":  # Polars would drop it, and send the environment's token instead.
        reader = "pyiceberg"
    return pl.scan_iceberg(table, storage_options=options, reader_override=reader)
