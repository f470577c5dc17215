"""The formats that can be read. Each is one file here, and `register_format` adds one from anywhere else."""

from fieldhealth.sources.folders.columnar import lazy_reader
from fieldhealth.sources.formats import arrow, csv, delta, excel, iceberg, json, parquet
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

for _module in (parquet, csv, json, excel, arrow, delta, iceberg):  # Messages list them in this order.
    register_format(_module.FORMAT)
