"""Choose the reader for a table's data."""

from pathlib import Path
from typing import Any

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.sources.database import dialect_of, read_database
from fieldhealth.sources.folders.folder import Folder
from fieldhealth.sources.formats import FILE_FORMATS, format_by_first_bytes, table_format_at
from fieldhealth.sources.frames import read_frame
from fieldhealth.sources.location import Signature, signature
from fieldhealth.sources.request import FileSet, ReadRequest
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import ROW, Table, reading

OpenFolders = dict[str, Folder]  # By path. The caller keeps this, so that several windows share one listing.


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
    path = source.location(folder).path
    with reading(source.path):
        if table_format := table_format_at(path):
            table = table_format.read(name, path, wanted)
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
    formats = sorted({source.format_of(file) or format_by_first_bytes(file) for file in listing.data})
    if len(formats) > 1 or formats[0] not in FILE_FORMATS:
        hint = f"Name files of one kind, or write source: {{path: ..., format: {formats[0]}}}."
        raise SourceError.of(Code.FORMAT, f"{source.path} cannot be read as {' and '.join(formats)}", hint)
    return Folder(FILE_FORMATS[formats[0]].reader(files), files.signatures, listing.notes)
