"""Where a source's files are. Paths are resolved, listed and checked for changes here and nowhere else."""

import atexit
import glob
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple, cast

STANDARD_INPUT = "-"


class Signature(NamedTuple):
    """It changes whenever the file is written."""

    size: int
    written_ns: int


class Contents(NamedTuple):
    files: list[Path]  # The files that the pattern itself matches.
    folders: list[Path]  # The folders that it matches.
    inside: list[Path]  # The files in those folders and their subfolders.
    hidden: list[Path]  # Files that are left out because of a hidden name, but that the user may have meant.


@dataclass(frozen=True)
class Location:
    """A file, a folder, a glob or standard input. A relative pattern starts at `base`."""

    pattern: str
    base: Path

    @property
    def path(self) -> Path:
        return self.base / os.path.expanduser(self.pattern)

    def exists(self) -> bool:
        return bool(expand(self.pattern, self.base))

    def is_one_file(self) -> bool:
        return self.pattern == STANDARD_INPUT or os.path.isfile(self.path)

    def one_file(self) -> Path:
        return _copy_of(sys.stdin) if self.pattern == STANDARD_INPUT else self.path

    def contents(self) -> Contents:
        """List everything at the location. A hidden name counts if the pattern spells it out."""
        spelled_out = Path(os.path.expanduser(self.pattern)).parts
        found = Contents([], [], [], [])
        skipped: list[Path] = []
        for name in expand(self.pattern, self.base):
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
        times = [max(status.st_mtime, status.st_ctime) for status in map(os.stat, paths)]
        return datetime.fromtimestamp(max(times), UTC) if times else None

    def covers(self, file: Path) -> bool:
        """Whether a file at this path, which need not exist yet, would be part of the location."""
        file, literal = file.resolve(), self.path.resolve()
        pattern = Path(glob.escape(str(self.base)), os.path.expanduser(self.pattern))
        real_pattern = os.path.realpath(pattern).replace("**/", "*")
        return any(path == literal or fnmatchcase(str(path), real_pattern) for path in (file, *file.parents))


def expand(pattern: str, folder: Path) -> list[str]:
    """Return what a path or glob names, relative to `folder`. A name such as x[1].csv is a path if it exists."""
    pattern = os.path.expanduser(pattern)
    if os.path.exists(folder / pattern):
        return [pattern]
    return sorted(glob.glob(pattern, root_dir=folder, recursive=True))


def hidden(name: str) -> bool:
    """Writers keep markers and unfinished work under such names. A partition may be called _day=1."""
    return name.startswith(("_", ".", "~$")) and "=" not in name


def has_subfolder(folder: Path, name: str) -> bool:
    return os.path.isdir(folder / name)


def signature(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def read_start(file: Path, size: int) -> bytes:
    with file.open("rb") as data:
        return data.read(size)


def walk(folder: Path, skipped: list[Path]) -> Iterator[Path]:
    """Yield the files in a folder and its subfolders. What is hidden by a leading _ is added to `skipped`."""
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
