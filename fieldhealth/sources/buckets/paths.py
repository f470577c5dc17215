"""An object or a folder in a bucket, with as much of the interface of `Path` as the readers need."""

import io
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal, TypeVar, cast

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.sources.buckets.answers import remembered
from fieldhealth.sources.buckets.client import Bucket, ObjectInfo, in_parallel
from fieldhealth.sources.buckets.urls import split_url

BLOCK_BYTES = 4 << 20  # An open object is fetched in blocks of at least this size.

R = TypeVar("R")


@dataclass(frozen=True, order=True)
class ObjectPath:
    root: str  # The bucket's URL.
    key: str
    bucket: Bucket = field(compare=False, repr=False)

    @classmethod
    def of(cls, url: str, options: Mapping[str, str]) -> "ObjectPath":
        root, key = split_url(url)
        return cls(root, key, remembered((root, *options.items()), partial(Bucket, root, options)))

    def at(self, key: str) -> "ObjectPath":
        """Return another key of the same bucket."""
        return ObjectPath(self.root, key, self.bucket)

    def __truediv__(self, name: str) -> "ObjectPath":
        return self.at(f"{self.key}/{name}".strip("/"))

    def __str__(self) -> str:
        return f"{self.root}/{self.key}".removesuffix("/")

    def as_posix(self) -> str:
        return str(self)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return self.name.removesuffix(self.suffix)

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.root, *self.key.split("/")) if self.key else (self.root,)

    @property
    def parent(self) -> "ObjectPath":
        return self.at(self.key.rpartition("/")[0])

    @property
    def parents(self) -> list["ObjectPath"]:
        return [self.parent, *self.parent.parents] if self.key else []

    @property
    def info(self) -> ObjectInfo:
        if info := self.bucket.info(self.key):
            return info
        raise SourceError.of(Code.UNREADABLE, f"cannot read {self}: it does not exist", "Check the URL.")

    def is_file(self) -> bool:
        return self.bucket.info(self.key) is not None

    def is_dir(self) -> bool:
        return self.bucket.is_folder(self.key)

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> Iterator["ObjectPath"]:
        level = self.bucket.level(self.key)
        return map(self.at, [*level.folders, *level.objects])

    def read_bytes(self) -> bytes:
        return b"".join(self.bucket.read(self.key))

    def read_range(self, start: int, end: int) -> bytes:
        return b"".join(self.bucket.read(self.key, start, end)) if self.info.size else b""

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return cast(BinaryIO, io.BufferedReader(_ObjectReader(self)))


AnyPath = Path | ObjectPath


class _ObjectReader(io.RawIOBase):
    def __init__(self, path: ObjectPath) -> None:
        self._path, self._position = path, 0
        self._block, self._block_start = b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._path.info.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._path.info.size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._block = self._path.read_range(self._position, self._position + max(len(buffer), BLOCK_BYTES))
            self._block_start = self._position
        data = self._block[(start := self._position - self._block_start) : start + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def for_each(function: Callable[[AnyPath], R], files: Collection[AnyPath]) -> list[R]:
    """Call a function for each file. Objects take longer to answer than local files, and so go side by side."""
    are_objects = isinstance(next(iter(files), None), ObjectPath)
    return in_parallel(function, files) if are_objects else list(map(function, files))


class LocalCopies:
    """Downloads objects for the readers that need a local file. The copies last until `close`, or as long as this."""

    def __init__(self) -> None:
        self._copies: dict[AnyPath, Path] = {}
        self._folders: list[str] = []
        self._remove = weakref.finalize(self, _remove, self._folders)

    def close(self) -> None:
        self._remove()

    def of(self, files: Sequence[AnyPath]) -> list[Path]:
        """A copy has the name of its object. A local file stands for itself."""
        return for_each(self._of, files)

    def _of(self, file: AnyPath) -> Path:
        if isinstance(file, Path):
            return file
        if file not in self._copies:
            self._folders.append(folder := tempfile.mkdtemp(prefix="fieldhealth-"))
            # A name may be longer than a file's can be, and Windows takes a backslash in it for a folder.
            name = file.name.replace("\\", "_").encode()[-200:].decode(errors="ignore")
            with (copy := Path(folder, name)).open("wb") as opened:
                opened.writelines(file.bucket.read(file.key))
            self._copies[file] = copy
        return self._copies[file]


def _remove(folders: list[str]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
