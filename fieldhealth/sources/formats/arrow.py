"""Arrow files, in the file format (which Feather is) or the stream format."""

from pathlib import Path

import polars as pl

from fieldhealth.sources.folders.columnar import lazy_reader
from fieldhealth.sources.formats.registry import FileFormat
from fieldhealth.sources.location import read_start


def _scan(file: Path) -> pl.LazyFrame:
    if read_start(file, 6) == b"ARROW1":
        return pl.scan_ipc(file, glob=False, hive_partitioning=False)
    return pl.read_ipc_stream(file).lazy()


FORMAT = FileFormat(
    "arrow", (".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1", b"\xff\xff\xff\xff"), lazy_reader(_scan)
)
