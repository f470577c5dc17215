"""The formats that are known, and how a file's format is recognized."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.location import Location, read_start
from fieldhealth.sources.request import FileReader, FileSet, ReadOptions, ReadRequest
from fieldhealth.sources.table import Table


@dataclass(frozen=True)
class FileFormat:
    name: str  # The value of `format:` in a source.
    endings: tuple[str, ...]  # In lower case and with the dot, such as ".csv.gz".
    first_bytes: tuple[bytes, ...]  # A file with an unknown ending has this format if it starts with one of these.
    reader: Callable[[FileSet], FileReader]


@dataclass(frozen=True)
class TableFormat:
    """A folder with a log that says which of its files are the table."""

    name: str
    is_at: Callable[[AnyPath], bool]  # Whether a folder is such a table.
    read: Callable[[str, AnyPath, ReadOptions, ReadRequest], Table]  # It is given the table's name and its path.
    version: Callable[[AnyPath, ReadOptions], object]  # What tells the state that this scan reads from any other.
    endings: tuple[str, ...] = ()  # A file with such an ending stands for the table too.
    log_folder: str = ""  # If the files in this local folder show each change, the table need not be opened for that.


FILE_FORMATS: dict[str, FileFormat] = {}
TABLE_FORMATS: dict[str, TableFormat] = {}
_modules: dict[str, str] = {}  # For each format, the module that registered it.


def register_format(format: FileFormat | TableFormat) -> None:
    """Make a format known. Only the module that registered a name may register it again, as on a reload."""
    module = sys._getframe(1).f_globals["__name__"]
    if _modules.setdefault(format.name, module) != module:
        raise ValueError(f"the format {format.name} was already registered by {_modules[format.name]}")
    if isinstance(format, FileFormat):
        FILE_FORMATS[format.name] = format
    else:
        TABLE_FORMATS[format.name] = format


def format_modules() -> list[str]:
    """Return the modules outside this package that registered a format. A worker process has to import them."""
    return sorted({_modules[name] for name in format_names()} - {__package__})


def format_names() -> list[str]:
    return [*FILE_FORMATS, *TABLE_FORMATS]


def format_by_ending(file: AnyPath) -> str | None:
    """The format that was registered last wins, so that one for .geo.json can be added beside .json."""
    name = file.name.lower()
    return next((format.name for format in reversed(FILE_FORMATS.values()) if name.endswith(format.endings)), None)


def format_by_first_bytes(file: AnyPath) -> str:
    """A CSV file can start with anything, so that is what an unknown file is taken for."""
    start = read_start(file, 64).removeprefix(b"\xef\xbb\xbf").lstrip()
    return next(
        (format.name for format in reversed(FILE_FORMATS.values()) if start.startswith(format.first_bytes)), "csv"
    )


def table_format_at(folder: AnyPath) -> TableFormat | None:
    return next((format for format in TABLE_FORMATS.values() if format.is_at(folder)), None)


def table_format_of(location: Location) -> TableFormat | None:
    if location.is_one_file():
        return next((format for format in TABLE_FORMATS.values() if location.pattern.endswith(format.endings)), None)
    return table_format_at(location.path) if location.may_be_literal else None
