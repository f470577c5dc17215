"""Choose the reader for a table's data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.sources import database
from fieldhealth.sources.buckets.answers import keeping_answers
from fieldhealth.sources.buckets.paths import for_each
from fieldhealth.sources.database import dialect_of, read_database
from fieldhealth.sources.folders.folder import Folder
from fieldhealth.sources.formats import FILE_FORMATS, format_by_first_bytes, table_format_of
from fieldhealth.sources.frames import read_frame
from fieldhealth.sources.location import Signature, signature
from fieldhealth.sources.request import FileSet, ReadRequest
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import ROW, Table, reading

OpenFolders = dict[str, Folder]  # By path. The caller keeps this, so that several windows share one listing.


@contextmanager
def held_open(data: Any, folder: Path) -> Iterator[None]:
    """Share connections, and the listings of buckets, between the reads of a table's scan."""
    with database.held_open(data, folder), keeping_answers():
        yield


def read_table(name: str, data: Any, folder: Path, wanted: ReadRequest, folders: OpenFolders | None = None) -> Table:
    """`data` is a `Source` or a frame. Relative paths start at `folder`."""
    if dialect_of(data, folder):
        return read_database(name, data, folder, wanted)
    if isinstance(data, Source):
        table = read_files(name, data, folder, wanted, folders)
    else:
        table = read_frame(name, data, wanted)
    if wanted.numbered and ROW not in table.frame.collect_schema():
        table.set_frame(table.frame.with_row_index(ROW))
    table.add_fields(wanted.hints)
    return table


def read_files(
    name: str, source: Source, folder: Path, wanted: ReadRequest, folders: OpenFolders | None = None
) -> Table:
    with keeping_answers(), reading(source.path):
        if table_format := table_format_of(location := source.location(folder)):
            table = table_format.read(name, location.path, wanted)
        else:
            if folders is None:
                folders = {}
            if source.path not in folders:
                folders[source.path] = _open_folder(name, source, folder, wanted)
            table = folders[source.path].table(wanted)
            as_text = set(map(fold_name, source.text))
            table.codes.update(index for index, own in enumerate(table.names) if fold_name(own) in as_text)
    table.path = source.path
    return table


def _open_folder(name: str, source: Source, folder: Path, wanted: ReadRequest) -> Folder:
    listing = source.files(folder)
    files = FileSet(name, {file: Signature(*signature(file)) for file in listing.data}, source, wanted)
    by_ending = {file: source.format_of(file) for file in listing.data}
    unknown = [file for file, format in by_ending.items() if not format]
    formats = sorted({*filter(None, by_ending.values()), *for_each(format_by_first_bytes, unknown)})
    if len(formats) > 1 or formats[0] not in FILE_FORMATS:
        hint = f"Name files of one kind, or write source: {{path: ..., format: {formats[0]}}}."
        raise SourceError.of(Code.FORMAT, f"{source.path} cannot be read as {' and '.join(formats)}", hint)
    return Folder(FILE_FORMATS[formats[0]].reader(files), files.signatures, listing.notes)
