"""Find the tables and logs that the `activity` block names."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from fieldhealth.activity.settings import Activity
from fieldhealth.core.background import BackgroundCall
from fieldhealth.core.errors import Problem, ProblemError
from fieldhealth.core.windows import seconds
from fieldhealth.sources import Source
from fieldhealth.sources.buckets.client import in_parallel
from fieldhealth.sources.buckets.paths import ObjectPath
from fieldhealth.sources.buckets.urls import is_bucket_url
from fieldhealth.sources.delta.log import LOG, Log, open_log
from fieldhealth.sources.iceberg.tables import is_table_folder
from fieldhealth.sources.location import hidden
from fieldhealth.sources.table_listing import CatalogTables, FileTables, has_wildcard, split_at_wildcard

Kind = Literal["delta", "iceberg", "events", "jobs"]


class Stream(NamedTuple):
    """A table, an event log or an export of job runs. Its incidents are filed under `name`."""

    name: str
    kind: Kind
    path: str
    timed_out: bool = False  # It stands for a pattern whose folders did not answer.
    source: Source | None = None  # This is set for an Iceberg table, and for whatever is in a bucket.
    problem: Problem | None = None  # It stands for a pattern whose bucket or catalog could not be listed.

    @property
    def is_table(self) -> bool:
        return self.kind in ("delta", "iceberg")

    def log(self) -> Log:
        """Open the log of a Delta table."""
        return open_log(self.name, self.source.location(Path()).path if self.source else self.path)


def find_streams(
    activity: Activity, folder: Path, tables: list[str], known: list[str], notes: list[str]
) -> list[Stream]:
    """`tables` are the names of the project's own tables, and `known` those of the tables collected before.

    A disk may not be mounted. So a path that leads nowhere is returned too, and reading it fails. The same goes for the
    known tables of a pattern that now matches none.
    """
    skip = [_name(pattern, folder) for pattern in activity.skip]
    limit = seconds(activity.timeout)
    patterns = [_stream("delta", pattern, activity, folder) for pattern in activity.delta]
    patterns += [_iceberg_stream(source, folder) for source in activity.iceberg_sources()]
    searches = [BackgroundCall(partial(_search, pattern, folder, known), limit) for pattern in patterns]
    by_identity: dict[str, Stream] = {}
    for pattern, search in zip(patterns, searches, strict=True):
        try:
            found = search.result()
        except (TimeoutError, ProblemError) as error:
            problem = error.problems[0] if isinstance(error, ProblemError) else None
            found = {stream.name: stream for stream in _known_matches(pattern, folder, known)}
            found[pattern.name] = pattern._replace(timed_out=not problem, problem=problem)
        if not found:
            shown = pattern.name if pattern.source else pattern.path
            notes.append(f"activity: {shown} matches no {pattern.kind.title()} table")
        for identity, stream in found.items():
            if not any(fnmatchcase(stream.name, it) or fnmatchcase(stream.name, f"{it}/*") for it in skip):
                name = f"./{stream.name}" if stream.name in tables else stream.name
                by_identity.setdefault(identity, stream._replace(name=name))
    streams = list(by_identity.values())
    for name, path in activity.event_logs.items():
        if not any(fnmatchcase(name, skipped) for skipped in skip):
            streams.append(_stream("events", path, activity, folder)._replace(name=f"pipeline {name}"))
    if activity.job_runs:
        streams.append(_stream("jobs", activity.job_runs, activity, folder)._replace(name="job runs"))
    return streams


def _stream(kind: Kind, path: str, activity: Activity, folder: Path) -> Stream:
    return Stream(_name(path, folder), kind, path, source=activity.source_at(path) if is_bucket_url(path) else None)


def _iceberg_stream(source: Source, folder: Path) -> Stream:
    name = _name(source.path, folder) if source.catalog is None else f"{source.catalog_name}/{source.table}"
    return Stream(name, "iceberg", source.path, source=source)


def _match(pattern: Stream, path: str, folder: Path) -> Stream:
    """Return the table that a pattern stands for at this path, or under this name in its catalog."""
    source = pattern.source
    if source and source.catalog is not None:
        return _iceberg_stream(source.model_copy(update={"table": path}), folder)
    source = source and source.model_copy(update={"path": path})
    return Stream(_name(path, folder), pattern.kind, _full_path(path, folder), source=source)


def _search(pattern: Stream, folder: Path, known: list[str]) -> dict[str, Stream]:
    """Return each table under an identity that is the same for every link to that table."""
    if source := pattern.source:
        found = [_match(pattern, path, folder) for path in _remote_tables(pattern.kind, source, folder)]
        return {stream.name: stream for stream in found or _known_matches(pattern, folder, known)}
    found = [_match(pattern, path, folder) for path in _tables(pattern.path, folder)]
    if not any(os.path.exists(stream.path) for stream in found):
        found = _known_matches(pattern, folder, known) or found
    by_identity: dict[str, Stream] = {}
    for stream in found:
        status = os.stat(stream.path) if os.path.exists(stream.path) else None
        by_identity.setdefault(f"{status.st_dev} {status.st_ino}" if status and status.st_ino else stream.name, stream)
    return by_identity


def _known_matches(pattern: Stream, folder: Path, known: list[str]) -> list[Stream]:
    """A pattern that once failed is known under its own name, but is no table."""
    names = (name for name in known if name != pattern.name or not has_wildcard(name))
    if pattern.source and pattern.source.catalog is not None:
        return [_match(pattern, name.partition("/")[2], folder) for name in names if fnmatchcase(name, pattern.name)]
    return [_match(pattern, name, folder) for name in names if fnmatchcase(_name(name, folder), pattern.name)]


def _remote_tables(kind: Kind, source: Source, folder: Path) -> list[str]:
    """Return the paths of the tables, or their names in a catalog."""
    if not has_wildcard(source.title):
        return [source.title]
    if source.catalog is not None:
        return [".".join(path) for path in CatalogTables(source, folder).find()[0]]
    if kind == "iceberg":
        tables = FileTables(source, folder)
        sources = map(tables.source_of, tables.find()[0])
        return [it.path for it in sources if is_table_folder(it.location(folder).path)]
    start, rest = split_at_wildcard(source.path)
    return _delta_tables_in(ObjectPath.of(start, source.storage_options), tuple(rest.split("/")))


def _delta_tables_in(start: ObjectPath, pattern: tuple[str, ...]) -> list[str]:
    searching, found = {(start, pattern)}, set[str]()
    while searching:  # Each round lists the folders of one depth. As on a disk, none inside a table is listed.
        paths = list({path for path, _ in searching})
        inside = dict(zip(paths, in_parallel(lambda path: path.bucket.level(path.key).folders, paths), strict=True))
        searched, searching = searching, set()
        for path, parts in searched:
            below = list(map(path.at, inside[path]))
            if path / LOG in below:
                found.update([str(path)] if set(parts) <= {"**"} else ())
            elif parts:
                matching = (it for it in below if not hidden(it.name) and fnmatchcase(it.name, parts[0]))
                searching.update((it, parts if parts[0] == "**" else parts[1:]) for it in matching)
                searching.update([(path, parts[1:])] if parts[0] == "**" and parts[1:] else ())
    return sorted(found)


def _tables(pattern: str, folder: Path) -> Iterator[str]:
    path = _full_path(pattern, folder)
    parts = Path(os.path.expanduser(pattern)).parts
    first_wildcard = next((at for at, part in enumerate(parts) if glob.escape(part) != part), None)
    if first_wildcard is None or os.path.exists(path):
        yield path
    elif not os.path.isdir(root := os.path.join(folder, *parts[:first_wildcard])):
        yield root
    else:
        yield from _tables_below(root, parts[first_wildcard:], set())


def _tables_below(path: str, parts: tuple[str, ...], visited: set[str]) -> Iterator[str]:
    """Never descend into a table, whose partitions can be millions of folders."""
    is_table = os.path.isdir(f"{path}/{LOG}")
    if is_table and set(parts) <= {"**"}:
        yield path
    if is_table or not parts or (real := os.path.realpath(path)) in visited:
        return
    try:
        names = sorted(entry.name for entry in os.scandir(path) if entry.is_dir() and not hidden(entry.name))
    except OSError:
        yield path
        return
    first, rest = parts[0], parts[1:]
    if first == "**" and rest:
        yield from _tables_below(path, rest, visited)
    for name in names:
        if fnmatchcase(name, first):
            yield from _tables_below(f"{path}/{name}", parts if first == "**" else rest, visited | {real})


def _full_path(path: str, folder: Path) -> str:
    return path if is_bucket_url(path) else os.path.join(folder, os.path.expanduser(path))


def _name(path: str, folder: Path) -> str:
    """A table inside the project's folder is named relative to it, so that the project can move."""
    if is_bucket_url(path):
        return Source(path).path
    full = os.path.normpath(_full_path(path, folder))
    return full.removeprefix(os.path.join(os.path.normpath(folder), "")).replace(os.sep, "/")
