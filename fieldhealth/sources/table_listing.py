"""List the tables that a source with wildcards stands for: those of a database, or one for each file or folder."""

import glob
import os
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath

from fieldhealth.core.errors import SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.core.value_classes import value_class
from fieldhealth.sources.buckets.globs import has_wildcard
from fieldhealth.sources.buckets.paths import AnyPath, for_each
from fieldhealth.sources.buckets.urls import is_bucket_url
from fieldhealth.sources.database import connect
from fieldhealth.sources.formats import FILE_FORMATS, table_format_at
from fieldhealth.sources.iceberg.tables import list_tables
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


def split_at_wildcard(path: str) -> tuple[str, str]:
    """Return the folders before the first wildcard, and the rest. A path with none stands for all that is in it."""
    parts = path.rstrip("/").split("/") if is_bucket_url(path) else PurePath(path).parts
    first = next((index for index, part in enumerate(parts) if has_wildcard(part)), len(parts))
    start = "/".join(parts[:first]) if is_bucket_url(path) else str(PurePath(*parts[:first]))
    return start, "/".join(parts[first:]) or "*"


def path_below(start: str, *names: str) -> str:
    return "/".join([start.rstrip("/"), *names]) if is_bucket_url(start) else str(PurePath(start, *names))


def table_pattern(source: Source, folder: Path) -> "DatabaseTables | FileTables":
    """Nothing is opened here, so that the tables which were listed earlier can be named while their source is down."""
    if source.catalog is not None:
        return CatalogTables(source, folder)
    if source.url or source.table or dialects.for_file(folder / source.path, any_ending=False):
        return DatabaseTables(source, folder)
    return FileTables(source, folder)


@value_class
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


class CatalogTables(DatabaseTables):
    """The tables of an Iceberg catalog. Namespaces can be nested to any depth."""

    def find(self) -> tuple[list[TablePath], list[TablePath]]:
        assert self.source.catalog is not None
        namespaces = self.pattern.split(".")[:-1]

        def may_hold_tables(namespace: str) -> bool:
            names = namespace.split(".")
            return not namespaces or (len(names) <= len(namespaces) and all(map(matches, names, namespaces)))

        return list(filter(self.fits, list_tables(self.source.catalog, self.folder, may_hold_tables))), []

    def fits(self, path: TablePath) -> bool:
        """A pattern without a namespace stands for the tables of all."""
        parts = self.pattern.split(".")
        names = path[-1:] if len(parts) == 1 else path
        return len(names) == len(parts) and all(map(matches, names, parts))

    def identity(self, path: TablePath) -> TablePath:
        return path

    def source_of(self, path: TablePath) -> Source:
        return self.source.model_copy(update={"table": ".".join(path)})


@value_class
class FileTables:
    source: Source
    folder: Path

    @property
    def pattern(self) -> str:
        return self.source.path

    @cached_property
    def _split(self) -> tuple[str, str]:
        if self.source.in_bucket:  # It is not asked, so only an ending shows that the pattern is one table.
            start, rest = split_at_wildcard(self.pattern)
            above, _, name = start.rpartition("/")
            return (above, name) if start == self.pattern and _without_ending(name) != name else (start, rest)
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
        return self.source.model_copy(update={"path": path_below(start, *path)})

    def _entries(self) -> list[tuple[TablePath, bool]]:
        start, rest = self._split
        base = self.source.model_copy(update={"path": start}).location(self.folder).path
        paths = {base / name: PurePath(name).parts for name in expand(rest, base)}
        shown = [it for it in paths if not any(hidden(part) and part not in rest.split("/") for part in paths[it])]

        def judged(entry: AnyPath) -> tuple[TablePath, bool]:
            # A name with {date}, or with bytes that are no text, cannot stand in a source's path.
            path = paths[entry]
            return path, "".join(path).isprintable() and not self.source_of(path).dated and self._is_table(entry)

        return for_each(judged, shown)

    def _is_table(self, entry: AnyPath) -> bool:
        if not entry.is_dir():  # Opening a pipe would wait for its writer.
            is_data = entry.is_file() and self.source.format_of(entry)
            return bool(is_data and not (isinstance(entry, Path) and dialects.for_file(entry, False)))
        try:
            return bool(table_format_at(entry)) or any(map(self.source.format_of, walk(entry, [])))
        except (OSError, SourceError):  # Its scan will say why it cannot be read.
            return True


def _without_ending(name: str) -> str:
    endings = [ending for format in FILE_FORMATS.values() for ending in format.endings if name.lower().endswith(ending)]
    return name[: -max(map(len, endings))] if endings else name
