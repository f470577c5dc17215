"""List the tables that a source with wildcards stands for: those of a database, or one for each file or folder."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath

from fieldhealth.core.text import fold_name
from fieldhealth.sources.database import connect
from fieldhealth.sources.formats import FILE_FORMATS, table_format_at
from fieldhealth.sources.location import expand, hidden, walk
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import reading
from fieldhealth.sql import dialects

# A table's catalogue, schema and name, as far as it has them; or a path from the last folder before any wildcard.
TablePath = tuple[str, ...]


def matches(name: str, pattern: str) -> bool:
    """Whether a name fits a pattern with *, ? and [...], without regard to case. Every name fits itself."""
    name, pattern = fold_name(name), fold_name(pattern)
    return name == pattern or fnmatchcase(name, pattern)


def has_wildcard(pattern: str) -> bool:
    return glob.escape(pattern) != pattern


def split_at_wildcard(path: str) -> tuple[str, str]:
    """Return the folders before the first wildcard, and the rest. A path with none stands for all that is in it."""
    parts = PurePath(path).parts
    first = next((index for index, part in enumerate(parts) if has_wildcard(part)), len(parts))
    return str(PurePath(*parts[:first])), "/".join(parts[first:]) or "*"


def table_pattern(source: Source, folder: Path) -> "DatabaseTables | FileTables":
    """Nothing is opened here, so that the tables which were listed earlier can be named while their source is down."""
    if source.url or source.table or dialects.for_file(folder / source.path, any_ending=False):
        return DatabaseTables(source, folder)
    return FileTables(source, folder)


@dataclass(frozen=True)
class DatabaseTables:
    source: Source
    folder: Path

    @property
    def pattern(self) -> str:
        return self.source.table or "*"

    def find(self) -> tuple[list[TablePath], list[TablePath]]:
        """Return the tables that match, and what else matches but is no table."""
        *schemas, _ = self.pattern.split(".")
        paths = connect(self.source, self.folder).discoverable_tables(
            lambda it: all(matches(it, s) for s in schemas[-1:])
        )
        return [path for path in paths if self.fits(path)], []

    def fits(self, path: TablePath) -> bool:
        """`shop.*` stands for the tables of a schema, or of a catalogue, of that name."""
        parts = self.pattern.split(".")
        readings = [path[-len(parts) :], (path[0], path[-1])] if len(path) == 3 else [path[-len(parts) :]]
        return any(len(names) == len(parts) and all(map(matches, names, parts)) for names in readings)

    def identity(self, path: TablePath) -> TablePath:
        """A catalogue may be named after the database's file, which can change while the tables stay."""
        return path[-2:]

    def names(self, path: TablePath) -> list[str]:
        """What the table may be called, from the shortest name on."""
        return [path[-1], ".".join(path[-2:])]

    def source_of(self, path: TablePath) -> Source:
        return self.source.model_copy(update={"table": ".".join(path[-2:])})


@dataclass(frozen=True)
class FileTables:
    source: Source
    folder: Path

    @property
    def pattern(self) -> str:
        return self.source.path

    @cached_property
    def _split(self) -> tuple[str, str]:
        if os.path.isfile(path := self.folder / os.path.expanduser(self.pattern)) or table_format_at(path):
            return str(PurePath(self.pattern).parent), glob.escape(path.name)
        return split_at_wildcard(self.pattern)

    def find(self) -> tuple[list[TablePath], list[TablePath]]:
        tables: list[TablePath] = []
        others: list[TablePath] = []
        with reading(self.pattern):
            for path, is_table in self._entries():
                (tables if is_table else others).append(path)
        folders = set(tables)  # With **, what lies in a table's folder matches too.
        return [path for path in tables if not any(path[:end] in folders for end in range(1, len(path)))], others

    def fits(self, path: TablePath) -> bool:
        _, rest = self._split
        if "**" in rest:
            return fnmatchcase("/".join(path), rest.replace("**/", "*"))
        return len(path) == len(rest.split("/")) and all(map(fnmatchcase, path, rest.split("/")))

    def identity(self, path: TablePath) -> TablePath:
        """A table stays the same when its file changes to another format."""
        return (*path[:-1], _without_ending(path[-1]))

    def names(self, path: TablePath) -> list[str]:
        return [_without_ending(path[-1]), ".".join(self.identity(path)[-2:]), path[-1], ".".join(path)]

    def source_of(self, path: TablePath) -> Source:
        start, _ = self._split
        return self.source.model_copy(update={"path": str(PurePath(start, *path))})

    def _entries(self) -> Iterator[tuple[TablePath, bool]]:
        start, rest = self._split
        base = self.folder / os.path.expanduser(start)
        for name in expand(rest, base):
            path = PurePath(name).parts
            if not any(hidden(part) and part not in rest.split("/") for part in path):
                # A name with {date}, or with bytes that are no text, cannot stand in a source's path.
                yield path, name.isprintable() and not self.source_of(path).dated and self._is_table(base / name)

    def _is_table(self, entry: Path) -> bool:
        if not entry.is_dir():  # Opening a pipe would wait for its writer.
            return bool(entry.is_file() and self.source.format_of(entry) and not dialects.for_file(entry, False))
        try:
            return bool(table_format_at(entry)) or any(map(self.source.format_of, walk(entry, [])))
        except OSError:  # Its scan will say why it cannot be read.
            return True


def _without_ending(name: str) -> str:
    endings = [ending for format in FILE_FORMATS.values() for ending in format.endings if name.lower().endswith(ending)]
    return name[: -max(map(len, endings))] if endings else name
