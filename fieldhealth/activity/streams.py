"""Find the Delta tables and logs that the `activity` block names."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from fieldhealth.activity.background import BackgroundCall
from fieldhealth.activity.settings import Activity
from fieldhealth.core.windows import seconds
from fieldhealth.sources.delta.log import LOG
from fieldhealth.sources.location import hidden


class Stream(NamedTuple):
    """A Delta table, an event log or an export of job runs. Its incidents are filed under `name`."""

    name: str
    kind: Literal["delta", "events", "jobs"]
    path: str
    timed_out: bool = False  # It stands for a pattern whose folders did not answer.


def find_streams(
    activity: Activity, folder: Path, tables: list[str], known: list[str], notes: list[str]
) -> list[Stream]:
    """`tables` are the names of the project's own tables, and `known` those of the Delta tables collected before.

    A disk may not be mounted. So a path that leads nowhere is returned too, and reading it fails. The same goes for the
    known tables of a pattern that now matches none.
    """
    skip = [_name(pattern, folder) for pattern in activity.skip]
    limit = seconds(activity.timeout)
    searches = {pattern: BackgroundCall(partial(_search, pattern, folder, known), limit) for pattern in activity.delta}
    by_identity: dict[str, Stream] = {}
    for pattern, search in searches.items():
        unanswered = None
        try:
            paths = search.result()
        except TimeoutError:
            unanswered = _full_path(pattern, folder)
            paths = {path: _name(path, folder) for path in [unanswered, *_known_matches(pattern, folder, known)]}
        if not paths:
            notes.append(f"activity: {pattern} matches no Delta table")
        for path, identity in paths.items():
            name = _name(path, folder)
            if not any(fnmatchcase(name, skipped) or fnmatchcase(name, f"{skipped}/*") for skipped in skip):
                name = f"./{name}" if name in tables else name
                by_identity.setdefault(identity, Stream(name, "delta", path, timed_out=path == unanswered))
    streams = list(by_identity.values())
    for name, path in activity.event_logs.items():
        if not any(fnmatchcase(name, skipped) for skipped in skip):
            streams.append(Stream(f"pipeline {name}", "events", path))
    if activity.job_runs:
        streams.append(Stream("job runs", "jobs", activity.job_runs))
    return streams


def _search(pattern: str, folder: Path, known: list[str]) -> dict[str, str]:
    """Return the path of each table, with an identity that is the same for every link to that table."""
    paths = list(_tables(pattern, folder))
    if not any(map(os.path.exists, paths)):
        paths = _known_matches(pattern, folder, known) or paths
    identities = {}
    for path in paths:
        status = os.stat(path) if os.path.exists(path) else None
        identities[path] = f"{status.st_dev} {status.st_ino}" if status and status.st_ino else _name(path, folder)
    return identities


def _known_matches(pattern: str, folder: Path, known: list[str]) -> list[str]:
    return [os.path.join(folder, name) for name in known if fnmatchcase(_name(name, folder), _name(pattern, folder))]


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
    return os.path.join(folder, os.path.expanduser(path))


def _name(path: str, folder: Path) -> str:
    """A table inside the project's folder is named relative to it, so that the project can move."""
    full = os.path.normpath(_full_path(path, folder))
    return full.removeprefix(os.path.join(os.path.normpath(folder), "")).replace(os.sep, "/")
