"""Choose the reader for a source's files."""

import atexit
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from io import BufferedReader
from pathlib import Path
from typing import cast

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import counted, fold_name
from fieldhealth.sources.folders.columnar import ArrowFiles
from fieldhealth.sources.folders.folder import Files, Folder
from fieldhealth.sources.formats.csv import CsvFile
from fieldhealth.sources.formats.delta import read_delta
from fieldhealth.sources.formats.excel import Sheet
from fieldhealth.sources.formats.json import read_json
from fieldhealth.sources.formats.parquet import ParquetFiles
from fieldhealth.sources.source import ENDINGS, Format, Listing, Source
from fieldhealth.sources.table import ReadRequest, Signature, Table, reading, signature
from fieldhealth.sources.text.cells import read_cells
from fieldhealth.sources.text.files import TextFiles

_OPENINGS: dict[bytes, Format] = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
    b"{": "json",
    b"[": "json",
}


def read_files(name: str, source: Source, folder: Path, wanted: ReadRequest) -> Table:
    with reading(source.path):
        if delta := source.delta(folder):
            table = read_delta(name, delta, wanted)
            table.path = source.path
            return table
        folders = {} if wanted.folders is None else wanted.folders
        if source.path not in folders:
            folders[source.path] = _open(name, source, folder, wanted)
        table = folders[source.path].table(wanted)
    table.path = source.path
    table.codes.update(at for at, own in enumerate(table.names) if fold_name(own) in map(fold_name, source.text))
    return table


def _open(name: str, source: Source, folder: Path, wanted: ReadRequest) -> Folder:
    listing = Listing([_standard_input(sys.stdin)], [], []) if source.path == "-" else source.files(folder)
    notes = _left_out(listing)
    if not listing.data:
        hint = f"Paths start at {folder.resolve()}; in a folder, files end in {', '.join(ENDINGS)}."
        if listing.underscored:
            hint = f"It {notes[-1]}."
        raise SourceError.of(Code.NO_SOURCE, f"no data at {source.path}", hint)
    signatures = {file: Signature(*signature(file)) for file in listing.data}
    files: Files
    match sorted({source.format_of(file) or _by_opening(file) for file in listing.data}):
        case ["parquet"]:
            files = ParquetFiles(name, signatures, wanted)
        case ["arrow"]:
            files = ArrowFiles(name, listing.data, wanted)
        case ["csv" | "excel" | "json" as format]:
            files = TextFiles(listing.data, source, wanted, partial(_read_text, name, format, source, wanted))
        case formats:
            hint = f"Name files of one kind, or write source: {{path: ..., format: {formats[0]}}}."
            raise SourceError.of(Code.FORMAT, f"{source.path} cannot be read as {' and '.join(formats)}", hint)
    return Folder(files, signatures, notes)


def _read_text(name: str, format: Format, source: Source, wanted: ReadRequest, files: Sequence[Path]) -> Table:
    if format == "json":
        return read_json(name, files, source, wanted)
    if format == "csv":
        return read_cells(name, [CsvFile(file, source, wanted) for file in files], source, wanted)
    return read_cells(name, [Sheet(file, source, wanted) for file in files], source, wanted)


def _left_out(listing: Listing) -> list[str]:
    notes = []
    if others := listing.others:
        notes.append(f"left out {counted(len(others), 'file')} of another kind, such as {others[0].name}")
    if skipped := listing.underscored:
        number = counted(len(skipped), "data file")
        notes.append(f"left out {number} under a name that starts with _, such as {skipped[0]}")
    return notes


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
