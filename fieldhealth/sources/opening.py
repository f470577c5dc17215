"""Choose the reader for a table's data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.sources import database
from fieldhealth.sources.buckets.answers import keeping_answers
from fieldhealth.sources.buckets.paths import for_each
from fieldhealth.sources.database import dialect_of, read_database
from fieldhealth.sources.folders.folder import Folder
from fieldhealth.sources.formats import FILE_FORMATS, format_by_first_bytes, table_format_of
from fieldhealth.sources.frames import read_frame
from fieldhealth.sources.iceberg.tables import open_at, open_in, read_iceberg
from fieldhealth.sources.location import Signature, signature
from fieldhealth.sources.request import FileSet, ReadRequest
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import ROW, Table, reading

if TYPE_CHECKING:
    from pyiceberg.table import Table as IcebergTable

OpenFolders = dict[str, Folder]  # By path. The caller keeps this, so that several windows share one listing.


@contextmanager
def held_open(data: Any, folder: Path) -> Iterator[None]:
    """Share connections, and the listings of buckets, between the reads of a table's scan."""
    with database.held_open(data, folder), keeping_answers():
        yield


def read_table(name: str, data: Any, folder: Path, wanted: ReadRequest, folders: OpenFolders | None = None) -> Table:
    """`data` is a `Source` or a frame. Relative paths start at `folder`."""
    if dialect_of(data, folder):
        if isinstance(data, Source) and data.in_bucket:
            raise SourceError.of(Code.FORMAT, f"{data.path} is a database's file in a bucket", "Download it first.")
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
    with keeping_answers(), reading(source.title):
        if source.catalog is not None:
            table = read_iceberg(name, open_iceberg(source, folder), wanted)
        elif table_format := table_format_of(location := source.location(folder)):
            table = table_format.read(name, location.path, source, wanted)
        else:
            if folders is None:
                folders = {}
            if source.path not in folders:
                folders[source.path] = _open_folder(name, source, folder, wanted)
            table = folders[source.path].table(wanted)
            as_text = set(map(fold_name, source.text))
            table.codes.update(index for index, own in enumerate(table.names) if fold_name(own) in as_text)
    table.path = source.title
    return table


def open_iceberg(source: Source, folder: Path) -> "IcebergTable":
    if source.catalog is not None:
        return open_in(source.catalog, source.title, folder, source.storage_options)
    location = source.location(folder)
    if (format := table_format_of(location)) is None or format.name != "iceberg":
        hint = "Give a catalog and a table, or the folder of a table that has no catalog."
        raise SourceError.of(Code.NO_SOURCE, f"there is no Iceberg table at {location}", hint)
    return open_at(location.path, source.storage_options)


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
