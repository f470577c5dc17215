"""Decide which of the files at a location are the table's data."""

from pathlib import Path
from typing import NamedTuple

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import counted
from fieldhealth.sources.buckets.client import RequestError
from fieldhealth.sources.buckets.paths import AnyPath, for_each
from fieldhealth.sources.formats import FILE_FORMATS, TableFormat, format_by_ending, table_format_at
from fieldhealth.sources.location import Location, hidden


class Listing(NamedTuple):
    data: list[AnyPath]
    notes: list[str]  # About the files that were left out.


def list_data(location: Location, format: str | None) -> Listing:
    """`format` is the one that the user gave, if any. It is an error if there is no data."""
    if location.is_one_file():
        return Listing([location.one_file()], [])
    found = location.contents()
    taken = {file for file in found.inside if _has_format(file, format)}
    # Writers leave manifests among their Parquet files.
    taken = {file for file in taken if (format or format_by_ending(file)) == "parquet"} or taken
    data = taken.union(found.files)
    _refuse_part_of_a_table(location, {file.parent for file in data}.union(found.folders))

    notes = []
    if others := [file for file in found.inside if file not in data]:
        notes.append(f"left out {counted(len(others), 'file')} of another kind, such as {others[0].name}")
    formats = {format or format_by_ending(file) for file in data} - {None} or set(FILE_FORMATS)
    underscored = {_from_underscore(file) for file in found.hidden if format_by_ending(file) in formats} - {""}
    if underscored:
        number = counted(len(underscored), "data file")
        notes.append(f"left out {number} under a name that starts with _, such as {min(underscored)}")
    if not data:
        endings = ", ".join(ending for known in FILE_FORMATS.values() for ending in known.endings)
        start = f"Paths start at {location.base.resolve()}" if isinstance(location.base, Path) else "Check the URL"
        hint = f"{start}; in a folder, files end in {endings}."
        if underscored:
            hint = f"It {notes[-1]}."
        raise SourceError.of(Code.NO_SOURCE, f"no data at {location}", hint)
    return Listing(sorted(data), notes)


def _has_format(file: AnyPath, format: str | None) -> bool:
    if format is None:
        return format_by_ending(file) is not None
    return format_by_ending(file) == format or not file.suffix


def _refuse_part_of_a_table(location: Location, folders: set[AnyPath]) -> None:
    for format in filter(None, for_each(_table_format_if_allowed, folders.union(*(it.parents for it in folders)))):
        hint = "Its Parquet files hold deleted rows too. Name the table itself."
        article = "an" if format.name[0] in "aeiou" else "a"
        raise SourceError.of(Code.FORMAT, f"{location} is in {article} {format.name.title()} table", hint)


def _table_format_if_allowed(folder: AnyPath) -> TableFormat | None:
    """Credentials that are limited to a table's folder may not list the folders above it."""
    try:
        return table_format_at(folder)
    except RequestError as error:
        if error.status != 403:
            raise
        return None


def _from_underscore(file: AnyPath) -> str:
    """Return the path from its last hidden name on, or "" if that name does not start with _."""
    start = max(position for position, part in enumerate(file.parts) if hidden(part))
    return "/".join(file.parts[start:]) if file.parts[start].startswith("_") else ""
