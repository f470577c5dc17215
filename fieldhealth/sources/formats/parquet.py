"""Parquet, in local files or in a bucket."""

from fieldhealth.sources.buckets.paths import ObjectPath
from fieldhealth.sources.formats.parquet_files import ParquetFiles
from fieldhealth.sources.formats.parquet_objects import ParquetObjects
from fieldhealth.sources.formats.registry import FileFormat
from fieldhealth.sources.request import FileReader, FileSet


def _reader(files: FileSet) -> FileReader:
    return ParquetObjects(files) if isinstance(next(iter(files.signatures)), ObjectPath) else ParquetFiles(files)


FORMAT = FileFormat("parquet", (".parquet", ".pq"), (b"PAR1",), _reader)
