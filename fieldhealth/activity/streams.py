"""The sources that a project's patterns name today."""

import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from fieldhealth.activity.background import BackgroundCall
from fieldhealth.activity.settings import Activity
from fieldhealth.core.errors import Code, Problem
from fieldhealth.core.windows import seconds
from fieldhealth.sources.delta.log import LOG
from fieldhealth.sources.location import hidden


class Stream(NamedTuple):
    """`name` is what its incidents are filed under."""

    name: str
    kind: Literal["delta", "events", "jobs"]
    path: str
    timed_out: bool = False  # It stands for a pattern whose folders did not answer.


PIPELINE = "pipeline "


def streams(activity: Activity, folder: Path, tables: list[str], before: list[str], notes: list[str]) -> list[Stream]:
    """A disk may not be mounted. So a path that leads nowhere is a source too, and reading it fails.

    So are the tables of `before`, if the pattern that matched them now matches none.
    """
    found, skip = dict[str, Stream](), [_name(it, folder) for it in activity.skip]
    limit = seconds(activity.timeout)
    searches = {pattern: BackgroundCall(partial(_search, pattern, folder, before), limit) for pattern in activity.delta}
    for pattern, search in searches.items():
        unanswered = None
        try:
            paths = search.result()
        except TimeoutError:
            unanswered = os.path.join(folder, os.path.expanduser(pattern))
            paths = {path: _name(path, folder) for path in [unanswered, *_matched_before(pattern, folder, before)]}
        if not paths:
            notes.append(f"activity: {pattern} matches no Delta table")
        for path, identity in paths.items():
            name = _name(path, folder)
            if not any(fnmatchcase(name, it) or fnmatchcase(name, f"{it}/*") for it in skip):
                found.setdefault(
                    identity, Stream(f"./{name}" if name in tables else name, "delta", path, path == unanswered)
                )
    logs = [
        Stream(PIPELINE + name, "events", path)
        for name, path in activity.event_logs.items()
        if not any(fnmatchcase(name, it) for it in skip)
    ]
    return [*found.values(), *logs, *([Stream("job runs", "jobs", activity.job_runs)] if activity.job_runs else [])]


def no_table(name: str) -> Problem:
    hint = f"A table is a folder with {LOG} in it. For the tables inside a folder, write folder/* or folder/**."
    return Problem(Code.NO_SOURCE, f"there is no Delta table at {name}", hint)


def _search(pattern: str, folder: Path, before: list[str]) -> dict[str, str]:
    """Return the path of each table, with an identity that is the same for every link to that table."""
    paths = list(_tables(os.path.join(folder, os.path.expanduser(pattern)), pattern, folder))
    if not any(map(os.path.exists, paths)):
        paths = _matched_before(pattern, folder, before) or paths
    identities = {}
    for path in paths:
        status = os.stat(path) if os.path.exists(path) else None
        identities[path] = f"{status.st_dev} {status.st_ino}" if status and status.st_ino else _name(path, folder)
    return identities


def _matched_before(pattern: str, folder: Path, before: list[str]) -> list[str]:
    return [os.path.join(folder, name) for name in before if fnmatchcase(_name(name, folder), _name(pattern, folder))]


def _tables(path: str, pattern: str, folder: Path) -> Iterator[str]:
    parts = Path(os.path.expanduser(pattern)).parts
    fixed = next((at for at, part in enumerate(parts) if glob.escape(part) != part), None)
    if fixed is None or os.path.exists(path):
        yield path
    elif not os.path.isdir(root := os.path.join(folder, *parts[:fixed])):
        yield root
    else:
        yield from _below(root, parts[fixed:], set())


def _below(path: str, parts: tuple[str, ...], above: set[str]) -> Iterator[str]:
    """Never into a table, whose partitions can be millions of folders."""
    if is_table := os.path.isdir(f"{path}/{LOG}"):
        yield from [path] * (set(parts) <= {"**"})
    if is_table or not parts or (real := os.path.realpath(path)) in above:
        return
    try:
        names = sorted(entry.name for entry in os.scandir(path) if entry.is_dir() and not hidden(entry.name))
    except OSError:
        yield path
        return
    if parts[0] == "**" and parts[1:]:
        yield from _below(path, parts[1:], above)
    for name in (name for name in names if fnmatchcase(name, parts[0])):
        yield from _below(f"{path}/{name}", parts[parts[0] != "**" :], above | {real})


def _name(path: str, folder: Path) -> str:
    """From the project's folder if it is inside, so that the project can move."""
    whole = os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
    return whole.removeprefix(os.path.join(os.path.normpath(folder), "")).replace(os.sep, "/")
