"""Choose the reader for a source's files."""

import atexit
import shutil
import signal
import sys
import tempfile
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import cast

from fieldhealth.errors import Code, SourceError
from fieldhealth.sources.cells import read_cells
from fieldhealth.sources.csv import CsvFile
from fieldhealth.sources.delta import read_delta
from fieldhealth.sources.excel import Sheet
from fieldhealth.sources.json import read_json
from fieldhealth.sources.parquet import read_arrow, read_parquet
from fieldhealth.sources.source import ENDINGS, Format, Source
from fieldhealth.sources.table import Table, Wanted, reading, signature
from fieldhealth.text import count, fold

_OPENINGS: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
    b"{": "json",
    b"[": "json",
}


def read_files(name: str, source: Source, folder: Path, wanted: Wanted) -> Table:
    with reading(source.path):
        if delta := source.delta(folder):
            table = read_delta(name, delta, wanted)
            table.path = source.path
            return table
        files, others = ([_standard_input(sys.stdin)], []) if source.path == "-" else source.files(folder)
        if not files:
            hint = f"Paths start at {folder.resolve()}; in a folder, files end in {', '.join(ENDINGS)}."
            raise SourceError.of(Code.NO_SOURCE, f"no data at {source.path}", hint)
        signatures = {file: signature(file) for file in files}
        match sorted({source.format_of(file) or _by_opening(file) for file in files}):
            case ["csv"]:
                table = read_cells(name, [CsvFile(file, source, wanted) for file in files], source, wanted)
            case ["excel"]:
                table = read_cells(name, [Sheet(file, source, wanted) for file in files], source, wanted)
            case ["json"]:
                table = read_json(name, files, source, wanted)
            case ["parquet"]:
                table = read_parquet(name, files, sum(size for size, _ in signatures.values()), wanted)
            case ["arrow"]:
                table = read_arrow(name, files, wanted)
            case formats:
                hint = f"Name files of one kind, or write source: {{path: ..., format: {formats[0]}}}."
                raise SourceError.of(Code.FORMAT, f"{source.path} cannot be read as {' and '.join(formats)}", hint)
    table.path, table.signatures = source.path, signatures
    table.codes.update(at for at, own in enumerate(table.names) if fold(own) in map(fold, source.text))
    if others:
        table.notes.append(f"left out {count(len(others), 'file')} of another kind, such as {others[0].name}")
    return table


def _by_opening(file: Path) -> Format:
    with file.open("rb") as data:
        start = data.read(64).removeprefix(b"\xef\xbb\xbf").lstrip()
    return next((format for opening, format in _OPENINGS.items() if start.startswith(opening)), "csv")


@cache
def _standard_input(stream: object) -> Path:
    """As a file, since a scan may read its rows more than once."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with (path := Path(folder, "standard input")).open("wb") as file:
        if hasattr(signal, "siginterrupt"):  # Under Polars' handler, a read would go on waiting after Ctrl-C.
            signal.siginterrupt(signal.SIGINT, True)
        file.writelines(iter(cast(BufferedReader, sys.stdin.buffer).read1, b""))
    return path
