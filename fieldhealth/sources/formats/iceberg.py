"""Iceberg tables that are named by a path: that of a metadata file, or of a table that has no catalog."""

from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.formats.registry import TableFormat
from fieldhealth.sources.iceberg.tables import METADATA_ENDING, is_table_folder, open_at, read_iceberg
from fieldhealth.sources.request import ReadOptions, ReadRequest
from fieldhealth.sources.table import Table


def _read(name: str, path: AnyPath, options: ReadOptions, wanted: ReadRequest) -> Table:
    return read_iceberg(name, open_at(path, options.storage_options), wanted)


def _version(path: AnyPath, options: ReadOptions) -> object:
    table = open_at(path, options.storage_options)
    return table.metadata_location, table.metadata.last_updated_ms


FORMAT = TableFormat("iceberg", is_table_folder, _read, _version, endings=(METADATA_ENDING,))
