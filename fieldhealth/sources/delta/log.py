"""The files of a Delta table's log, as the Delta protocol has them: commits, and checkpoints of the live files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import from_json

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.value_classes import value_class
from fieldhealth.sources.buckets.client import REQUESTS_AT_ONCE, in_parallel
from fieldhealth.sources.buckets.paths import AnyPath, ObjectPath
from fieldhealth.sources.delta.commit import Action, Commit, File, Malformed
from fieldhealth.sources.location import signature
from fieldhealth.sources.table import reading
from fieldhealth.sources.versions import ESTIMATED_AGE, LastWrite

LOG = "_delta_log"

_COMMIT = re.compile(r"[0-9]{20}\.json")
# A checkpoint is one file, or several numbered parts, or a file that is named by a UUID.
_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint(?:\.[0-9]{10}\.([0-9]{10})|\.([0-9a-fA-F-]{36}))?\.(?:parquet|json)")


class Unfinished(SourceError):
    """A commit is incomplete. If it is the newest, it may still be being written."""


class Snapshot(NamedTuple):
    """The table at a version whose commit was cleaned up."""

    version: int
    files: list[File]
    metadata: dict[str, Any] | None


def open_log(name: str, table: AnyPath | str) -> "Log":
    return _LogInBucket(name, table) if isinstance(table, ObjectPath) else Log(name, table)


class Log:
    def __init__(self, name: str, table: AnyPath | str) -> None:
        self.name = name  # The name of the table, for messages.
        self.table = table

    def exists(self) -> bool:
        """A folder that may not be read is taken to have a log, so that reading it gives the reason."""
        is_forbidden = os.path.exists(str(self.table)) and not os.access(str(self.table), os.R_OK)
        return is_forbidden or os.path.isdir(f"{self.table}/{LOG}")

    def signature(self, version: int) -> tuple[int, ...] | None:
        """Return that of a commit's file, or None if there is none. This does not list the log."""
        try:
            status = os.stat(f"{self.table}/{LOG}/{version:020}.json")
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def read_ahead(self, versions: Iterable[int]) -> None:
        """Tell it the commits that will be asked for next, in their order."""

    @cached_property
    def names(self) -> list[str]:
        return os.listdir(f"{self.table}/{LOG}")

    def _read(self, name: str) -> tuple[bytes, tuple[int, ...]]:
        """Return a file of the log, with its signature."""
        # Each system call lets another thread take the interpreter lock, so this makes as few as it can.
        file = os.open(f"{self.table}/{LOG}/{name}", os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(file, (status := os.fstat(file)).st_size)
        finally:
            os.close(file)
        return data, (status.st_size, status.st_mtime_ns)

    def _written_ns(self, data_file: str) -> int:
        return os.stat(os.path.join(str(self.table), data_file)).st_mtime_ns

    @cached_property
    def versions(self) -> list[int]:
        """The versions whose commits have not been cleaned up."""
        return sorted(int(name[:20]) for name in self.names if _COMMIT.fullmatch(name))

    @cached_property
    def checkpoints(self) -> dict[int, list[str]]:
        """The files of one whole checkpoint for each version that has any, oldest first."""
        parts: dict[tuple[int, int, str | None], list[str]] = {}
        for found in filter(None, map(_CHECKPOINT.fullmatch, sorted(self.names))):
            version, count, uuid = found.groups()
            parts.setdefault((int(version), int(count or 1), uuid), []).append(found[0])
        return {version: names for (version, count, _), names in parts.items() if len(names) == count}

    def commit(self, version: int) -> Commit:
        data, file_signature = self._read(f"{version:020}.json")
        hint = f"Restore {LOG}/{version:020}.json from a backup."
        try:
            if actions := _actions(data):
                return Commit(version, actions, file_signature)
        except Malformed as error:
            raise SourceError.of(Code.UNREADABLE, f"commit {version} of {self.name} has {error}", hint) from None
        except ValueError:
            pass
        raise Unfinished.of(Code.UNREADABLE, f"commit {version} of {self.name} is empty, cut short or not JSON", hint)

    def back_from(self, version: int) -> Iterator[Commit]:
        """Yield the commits from this version backwards, as far as the log still has them."""
        newest = version
        while version >= 0 and self.signature(version):
            yield self.commit(version)
            self.read_ahead(range(version - 1, max(2 * version - newest - 3, -1), -1))  # The further, the more.
            version -= 1

    def snapshot_after_gap(self, missing: int) -> Snapshot | None:
        """Take the first checkpoint from a missing commit on, and undo the commits before it that are left."""
        version = next((version for version in self.checkpoints if version >= missing), None)
        if version is None:
            return None
        with reading(f"the checkpoint {version} of {self.name}"):
            actions = self._checkpoint(version)
            files = [File.of(body) for kind, body in actions if kind == "add"]
        live = {(file.path, file.vector): file for file in files}
        for commit in self.back_from(version):
            for file in commit.added:
                live.pop((file.path, file.vector), None)
            live |= {(file.path, file.vector): file for file in commit.removed}
            version = commit.version - 1
        metadata = next((body for kind, body in actions if kind == "metaData"), None)
        return Snapshot(version, list(live.values()), metadata)

    def written_by(self, snapshot: Snapshot) -> int | None:
        """Return the latest time at which the snapshot's rows can have been written, or None if it has no files.

        That is the time of its newest file. The files that a later OPTIMIZE replaced stay on disk until a VACUUM.
        Once one is gone, the next commit is all that is known.
        """
        if not snapshot.files:
            return None
        bounds = []
        if snapshot.version + 1 in self.versions:
            bounds.append(self.commit(snapshot.version + 1).point)
        with suppress(OSError):
            bounds.append(max(map(self._modified, snapshot.files)))
        return min(bounds, default=None)

    def _modified(self, file: File) -> int:
        if file.modified_ms:
            return file.modified_ms * 1_000
        return self._written_ns(file.path) // 1_000

    def _checkpoint(self, version: int) -> list[Action]:
        """Return the table's metadata, and an `add` for each live file."""
        found = [action for name in self.checkpoints[version] for action in self._part(name)]
        sidecars = [os.path.basename(File.of(body).path) for kind, body in found if kind == "sidecar"]
        found += [action for name in sidecars for action in self._part(f"_sidecars/{name}")]
        return [(kind, body) for kind, body in found if kind in ("add", "metaData")]

    def _part(self, name: str) -> list[Action]:
        data, _ = self._read(name)
        if name.endswith(".json"):
            return _actions(data)
        rows = pl.read_parquet(data)
        kinds = (kind for kind in ("metaData", "sidecar", "add") if kind in rows.columns)
        return [(kind, _as_in_json(body)) for kind in kinds for body in rows[kind].drop_nulls().to_list()]


class _LogInBucket(Log):
    table: ObjectPath

    def __init__(self, name: str, table: ObjectPath) -> None:
        super().__init__(name, table)
        self._folder = table / LOG
        self._fetched: dict[str, bytes] = {}

    def exists(self) -> bool:
        return bool(self.names)

    def signature(self, version: int) -> tuple[int, ...] | None:
        file = self._folder / f"{version:020}.json"
        return signature(file) if file.is_file() else None

    def read_ahead(self, versions: Iterable[int]) -> None:
        if not self._fetched:
            files = [self._folder / f"{version:020}.json" for version in islice(versions, REQUESTS_AT_ONCE)]
            self._fetched = dict(filter(None, in_parallel(_fetched_if_possible, files)))

    @cached_property
    def names(self) -> list[str]:
        return [file.name for file in self._folder.iterdir()]

    def _read(self, name: str) -> tuple[bytes, tuple[int, ...]]:
        file = self._folder / name
        return self._fetched.pop(name, None) or file.read_bytes(), signature(file)

    def _written_ns(self, data_file: str) -> int:
        if "://" in data_file or not (file := self.table / data_file).is_file():
            raise FileNotFoundError(data_file)
        return file.info.written_ns


def _fetched_if_possible(file: ObjectPath) -> tuple[str, bytes] | None:
    """A commit that cannot be read is an error only once its turn has come."""
    with suppress(SourceError):
        return file.name, file.read_bytes()
    return None


@value_class
class DeltaVersion:
    """A Delta table as a `VersionedTable`."""

    log: Log
    version: int

    def commits(self) -> Iterator[dict[str, Any]]:
        with suppress(OSError, SourceError):  # The log may be cleaned up at any time.
            yield from (commit.summary() for commit in self.log.back_from(self.version))

    def count_after(self, version: int) -> int:
        return self.version - version

    def last_write(self, until: int) -> LastWrite | None:
        cleaned_up = self.version
        for commit in self.log.back_from(self.version):
            if commit.is_write and commit.point <= until:
                return LastWrite(commit.point)
            cleaned_up = commit.version - 1
        if cleaned_up < 0 or not (snapshot := self.log.snapshot_after_gap(cleaned_up)):
            return None
        point = self.log.written_by(snapshot)
        return LastWrite(point, ESTIMATED_AGE) if point is not None and point <= until else None


def _actions(data: bytes) -> list[Action]:
    lines = [from_json(line, cache_strings="keys") for line in data.splitlines() if line.strip()]
    if not all(isinstance(line, dict) for line in lines):
        raise Malformed("a line that is no JSON object")
    return [(kind, body) for line in lines for kind, body in line.items() if isinstance(body, dict)]


def _as_in_json(body: dict[str, Any]) -> dict[str, Any]:
    if isinstance(pairs := body.get("partitionValues"), list):
        body["partitionValues"] = {pair["key"]: pair["value"] for pair in pairs}
    return body
