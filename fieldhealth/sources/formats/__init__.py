"""The formats that can be read. Each is one file here, and `register_format` adds one from anywhere else."""

from functools import partial
from importlib import import_module

from fieldhealth.sources.folders.columnar import lazy_reader
from fieldhealth.sources.formats import arrow, delta, iceberg, parquet
from fieldhealth.sources.formats.registry import (
    FILE_FORMATS,
    FileFormat,
    TableFormat,
    format_by_ending,
    format_by_first_bytes,
    format_modules,
    format_names,
    register_format,
    table_format_at,
    table_format_of,
)
from fieldhealth.sources.request import FileReader, FileSet


def _read_with(module: str, files: FileSet) -> FileReader:
    """The code for text files takes long to import, so a format's module waits until it has files to read."""
    reader: FileReader = import_module(f"{__name__}.{module}").reader(files)
    return reader


_CSV = FileFormat("csv", (".csv", ".csv.gz", ".tsv", ".tsv.gz"), (), partial(_read_with, "csv"))
_JSON_ENDINGS = (".json", ".json.gz", ".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz")
_JSON = FileFormat("json", _JSON_ENDINGS, (b"{", b"["), partial(_read_with, "json"))
_EXCEL = FileFormat(
    "excel", (".xlsx", ".xlsm", ".xls", ".ods"), (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), partial(_read_with, "excel")
)
# Messages list them in this order.
for _format in (parquet.FORMAT, _CSV, _JSON, _EXCEL, arrow.FORMAT, delta.FORMAT, iceberg.FORMAT):
    register_format(_format)
