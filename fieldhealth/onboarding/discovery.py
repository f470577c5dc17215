"""Find the tables in a file, a folder or a database."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.scanning import Job
from fieldhealth.sources import ReadRequest, Source, dialect_of
from fieldhealth.sources.buckets.answers import keeping_answers
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.database import connect
from fieldhealth.sources.iceberg.tables import METADATA_ENDING
from fieldhealth.sources.location import hidden, is_folder
from fieldhealth.sources.table_listing import FileTables, has_wildcard, path_below, table_pattern

FILES_COMPARED = 20


class Pattern(NamedTuple):
    """An entry of `discover`."""

    source: Source
    exclude: list[str]


def as_discovered(data: str, found: Mapping[str, Source], file: Path) -> tuple[Pattern, dict[str, Source]] | None:
    """If `discover` finds just these tables, return its pattern, and the tables by the names that it gives them."""
    source = Source(data)
    if dialect_of(source, Path()):
        source = source.model_copy(update={"table": "*"})
    elif has_wildcard(data):
        return None
    else:
        source = Source(path_below(source.path, "*"))
    listing = table_pattern(source, Path())
    paths, others = listing.find()
    is_folder = isinstance(listing, FileTables)
    by_name = {listing.names(path)[0]: listing.source_of(path) for path in paths}
    expected = sorted(str(it.table or Path(it.path).expanduser()) for it in found.values())
    listed = sorted(str(Path(it.path).expanduser()) if is_folder else name for name, it in by_name.items())
    # A reference could not name a table with a dot in its name.
    if listed != expected or len({name.lower() for name in by_name if "." not in name}) < len(paths):
        return None
    exclude = [path[-1] for path in others]
    if is_folder and os.path.realpath(file.parent) == os.path.realpath(os.path.expanduser(data)):
        exclude.append(file.name)
    return Pattern(source, list(map(glob.escape, exclude))), by_name


def find_tables(data: str, named: Sequence[str]) -> dict[str, Source]:
    """Return the tables by their keys in the project. Of a database, only those `named` are taken, if any are."""
    if data == "-":
        raise ConfigError.of(Code.VALUE, "standard input cannot be a project's source", "Save it as a file.")
    found: dict[str, Source] = {}
    with keeping_answers():
        tables = list(_tables_in(Source(data), named))
    for name, table in tables:
        key = stem = re.sub(r"\W+", "_", name).strip("_").lower() or "data"
        while key in found:
            key = f"{stem}_{len(found) + 1}"
        found[key] = table
    return found


def _tables_in(source: Source, named: Sequence[str] = ()) -> Iterator[tuple[str, Source]]:
    return _in_database(source, named) if dialect_of(source, Path()) else _in_files(source)


def _in_database(source: Source, named: Sequence[str]) -> Iterator[tuple[str, Source]]:
    paths = [(name,) for name in named] or connect(source, Path()).tables()
    short_names = [path[-1] for path in paths]
    for path in paths:
        name = path[-1] if short_names.count(path[-1]) == 1 else ".".join(path[-2:])
        yield name, source.model_copy(update={"table": name})


def _in_files(source: Source) -> Iterator[tuple[str, Source]]:
    location = source.location(Path())
    path, inside = location.path, list[AnyPath]()
    if source.may_be_several(Path()) and location.may_be_literal and is_folder(path):
        inside = sorted(entry for entry in path.iterdir() if not hidden(entry.name))
    inside = [entry for entry in inside if entry.is_dir() or source.format_of(entry) or _is_database(entry)]
    if not inside or _is_one_table(inside):
        parts = (path.absolute() if isinstance(path, Path) else path).parts
        if path.name.endswith(METADATA_ENDING):
            parts = parts[:-2]
        name = next((part for part in reversed(parts) if not re.search(r"[*?]", part)), "data")
        yield name.rpartition("/")[2].partition(".")[0], source
        return
    # Files whose names differ only in their numbers may be the parts of one table.
    for pattern, alike in groupby(inside, lambda entry: re.sub("[0-9][0-9_.-]*[0-9]|[0-9]", "*", entry.name)):
        if len(files := list(alike)) > 2 and files[0].is_file() and _is_one_table(files):
            yield pattern.partition(".")[0], Source(str(path / pattern))
            inside = [entry for entry in inside if entry not in files]
    for entry in inside:
        yield from _tables_in(Source(str(entry)))


def _is_database(path: AnyPath) -> bool:
    return isinstance(path, Path) and bool(dialect_of(Source(str(path)), Path()))


def _is_one_table(paths: Sequence[AnyPath]) -> bool:
    """Return whether these are partitions, or numbered files with the same columns."""
    if all(path.is_dir() for path in paths):
        return all("=" in path.name or re.fullmatch(r"[0-9_-]+", path.name) for path in paths)
    if any(path.is_dir() or _is_database(path) for path in paths):
        return False
    if len(paths) == 1:
        return bool(re.match(r"part|[0-9]", paths[0].name))
    try:
        jobs = (Job("data", (), Source(str(path))) for path in paths[:FILES_COMPARED])
        alike = len({tuple(job.read(ReadRequest((), types_only=True), datetime.now(UTC)).names) for job in jobs}) == 1
    except ProblemError:
        return False
    return alike and all(re.search("[0-9]", path.stem) for path in paths)
