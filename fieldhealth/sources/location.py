"""Where a source's files are. Paths are resolved, listed and checked for changes here and nowhere else."""

import atexit
import glob
import os
import shutil
import signal
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple, cast

from fieldhealth.core.errors import SourceError
from fieldhealth.core.value_classes import value_class
from fieldhealth.sources.buckets.failures import changed
from fieldhealth.sources.buckets.globs import matching_keys
from fieldhealth.sources.buckets.paths import AnyPath, ObjectPath
from fieldhealth.sources.buckets.urls import common_folder

STANDARD_INPUT = "-"
FEW_FOLDERS = 8  # If a glob matches more folders of a bucket, one listing of their parent is quicker than one each.


class Signature(NamedTuple):
    """It changes whenever the file is written."""

    size: int
    written_ns: int
    tag: int = 0  # An object's time is in whole seconds, so this stands for its ETag.


class Contents(NamedTuple):
    files: list[AnyPath]  # The files that the pattern itself matches.
    folders: list[AnyPath]  # The folders that it matches.
    inside: list[AnyPath]  # The files in those folders and their subfolders.
    hidden: list[AnyPath]  # Files that are left out because of a hidden name, but that the user may have meant.


@value_class
class Location:
    """A file, a folder, a glob or standard input. A relative pattern starts at `base`, which may be a bucket."""

    pattern: str
    base: AnyPath

    def __str__(self) -> str:
        return self.pattern if isinstance(self.base, Path) else str(self.path)

    @property
    def path(self) -> AnyPath:
        return joined(self.base, self.pattern)

    @property
    def may_be_literal(self) -> bool:
        """A bucket is not asked for a key with * or ?. If there is one, the glob finds it."""
        return isinstance(self.base, Path) or not {"*", "?"}.intersection(self.pattern)

    def exists(self) -> bool:
        return bool(expand(self.pattern, self.base))

    def is_one_file(self) -> bool:
        return str(self) == STANDARD_INPUT or (self.may_be_literal and is_file(self.path))

    def one_file(self) -> AnyPath:
        return _copy_of(sys.stdin) if str(self) == STANDARD_INPUT else self.path

    def contents(self) -> Contents:
        """List everything at the location. A hidden name counts if the pattern spells it out."""
        spelled_out = Path(os.path.expanduser(self.pattern)).parts
        found = Contents([], [], [], [])
        skipped: list[AnyPath] = []
        names = expand(self.pattern, self.base)
        if isinstance(self.base, ObjectPath) and sum((self.base / name).is_dir() for name in names) > FEW_FOLDERS:
            self.base.bucket.below(common_folder(names))
        for name in names:
            match = self.base / name
            if any(hidden(part) and part not in spelled_out for part in Path(name).parts):
                skipped.append(match)
            elif match.is_dir():
                found.folders.append(match)
                found.inside.extend(walk(match, skipped))
            elif match.is_file():
                found.files.append(match)
        for path in skipped:
            found.hidden.extend(walk(path, []) if path.is_dir() else [path])
        return found

    def changed(self) -> datetime | None:
        """Return when anything here was last written or moved here, or None if nothing is here."""
        paths = [self.base / name for name in expand(self.pattern, self.base)]
        paths += [file for path in paths if path.is_dir() for file in walk(path, [])]
        times = [max(it.st_mtime, it.st_ctime) for it in (path.stat() for path in paths if isinstance(path, Path))]
        times += [path.info.written_ns / 1e9 for path in paths if isinstance(path, ObjectPath) and path.is_file()]
        return datetime.fromtimestamp(max(times), UTC) if times else None

    def covers(self, file: Path) -> bool:
        """Whether a file at this path, which need not exist yet, would be part of the location."""
        if not isinstance(self.path, Path):
            return False
        file, literal = file.resolve(), self.path.resolve()
        pattern = Path(glob.escape(str(self.base)), os.path.expanduser(self.pattern))
        real_pattern = os.path.realpath(pattern).replace("**/", "*")
        return any(path == literal or fnmatchcase(str(path), real_pattern) for path in (file, *file.parents))


def joined(folder: AnyPath, path: str) -> AnyPath:
    return folder / (os.path.expanduser(path) if isinstance(folder, Path) else path)


def is_file(path: AnyPath) -> bool:
    return os.path.isfile(path) if isinstance(path, Path) else path.is_file()


def is_folder(path: AnyPath) -> bool:
    return os.path.isdir(path) if isinstance(path, Path) else path.is_dir()


def expand(pattern: str, folder: AnyPath) -> list[str]:
    """Return what a path or glob names, relative to `folder`. A name such as x[1].csv is a path if it exists."""
    if isinstance(folder, ObjectPath):
        return matching_keys(pattern, folder)
    pattern = os.path.expanduser(pattern)
    if os.path.exists(folder / pattern):
        return [pattern]
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))


def hidden(name: str) -> bool:
    """Writers keep markers and unfinished work under such names. A partition may be called _day=1."""
    return name.startswith(("_", ".", "~$")) and "=" not in name


def signature(file: AnyPath) -> tuple[int, ...]:
    """Return the numbers of a `Signature`. Those of an object are from when it was listed."""
    if isinstance(file, ObjectPath):
        return file.info.size, file.info.written_ns, zlib.crc32(file.info.etag.encode())
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def require_unchanged(signatures: Mapping[AnyPath, Signature]) -> None:
    if objects := [file for file in signatures if isinstance(file, ObjectPath)]:
        objects[0].bucket.require_unchanged([file.key for file in objects])
        return
    for file, before in signatures.items():
        if Signature(*signature(file)) != before:
            raise SourceError(changed(file.name))


def read_start(file: AnyPath, size: int) -> bytes:
    if isinstance(file, ObjectPath):
        return file.read_range(0, size)
    with file.open("rb") as data:
        return data.read(size)


def walk(folder: AnyPath, skipped: list[AnyPath]) -> Iterator[AnyPath]:
    """Yield the files in a folder and its subfolders. What is hidden by a leading _ is added to `skipped`."""
    if isinstance(folder, ObjectPath):
        for key in folder.bucket.stream_below(folder.key):
            first_hidden = next(filter(hidden, key.removeprefix(folder.key).split("/")), None)
            if first_hidden is None:
                yield folder.at(key)
            elif first_hidden.startswith("_"):
                skipped.append(folder.at(key))
        return
    for entry in folder.iterdir():
        if not hidden(entry.name):
            yield from walk(entry, skipped) if entry.is_dir() else [entry]
        elif entry.name.startswith("_"):
            skipped.append(entry)


@cache
def _copy_of(stdin: object) -> Path:
    """Save standard input as a file, because a scan may read its rows more than once."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with (path := Path(folder, "standard input")).open("wb") as file:
        if hasattr(signal, "siginterrupt"):  # Under Polars' handler, a read would go on waiting after Ctrl-C.
            signal.siginterrupt(signal.SIGINT, True)
        file.writelines(iter(cast(BufferedReader, sys.stdin.buffer).read1, b""))
    return path
