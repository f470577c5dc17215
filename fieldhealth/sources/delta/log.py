"""The files of a Delta table's log, as the Delta protocol has them: commits, and checkpoints of the live files."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl
from pydantic_core import from_json

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.sources.delta.commit import Action, Commit, File
from fieldhealth.sources.table import reading
from fieldhealth.sources.versions import LastWrite

LOG = "_delta_log"
ESTIMATED_AGE = "its last write was cleaned out of the log, so the age comes from its files and may be greater"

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


@dataclass
class Log:
    name: str  # The name of the table, for messages.
    table: str | os.PathLike[str]

    def file(self, version: int) -> str:
        return f"{self.table}/{LOG}/{version:020}.json"

    @cached_property
    def names(self) -> list[str]:
        return os.listdir(f"{self.table}/{LOG}")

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
        # Each system call lets another thread take the interpreter lock, so this makes as few as it can.
        file = os.open(self.file(version), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            data = os.read(file, (status := os.fstat(file)).st_size)
        finally:
            os.close(file)
        with suppress(ValueError, AttributeError):
            if actions := _actions(data):
                return Commit(version, actions, (status.st_size, status.st_mtime_ns))
        hint = f"Restore {LOG}/{version:020}.json from a backup."
        raise Unfinished.of(Code.UNREADABLE, f"commit {version} of {self.name} is empty, cut short or not JSON", hint)

    def back_from(self, version: int) -> Iterator[Commit]:
        """Yield the commits from this version backwards, as far as the log still has them."""
        while os.path.exists(self.file(version)):
            yield self.commit(version)
            version -= 1

    def snapshot_after_gap(self, missing: int) -> Snapshot | None:
        """Take the first checkpoint from a missing commit on, and undo the commits before it that are left."""
        version = next((version for version in self.checkpoints if version >= missing), None)
        if version is None:
            return None
        actions = self.checkpoint(version)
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
        return os.stat(os.path.join(self.table, file.path)).st_mtime_ns // 1_000

    def checkpoint(self, version: int) -> list[Action]:
        """Return the table's metadata, and an `add` for each live file."""
        with reading(f"the checkpoint {version} of {self.name}"):
            found = [action for name in self.checkpoints[version] for action in self._part(name)]
            sidecars = [os.path.basename(unquote(body["path"])) for kind, body in found if kind == "sidecar"]
            found += [action for name in sidecars for action in self._part(f"_sidecars/{name}")]
        return [(kind, body) for kind, body in found if kind in ("add", "metaData")]

    def _part(self, name: str) -> list[Action]:
        with open(f"{self.table}/{LOG}/{name}", "rb") as file:
            if name.endswith(".json"):
                return _actions(file.read())
            rows = pl.read_parquet(file)
        kinds = (kind for kind in ("metaData", "sidecar", "add") if kind in rows.columns)
        return [(kind, _as_in_json(body)) for kind in kinds for body in rows[kind].drop_nulls().to_list()]


@dataclass(frozen=True)
class DeltaVersion:
    """A Delta table as a `VersionedTable`."""

    log: Log
    version: int

    def commits(self) -> Iterator[dict[str, Any]]:
        with suppress(OSError, SourceError):  # The log may be cleaned up at any time.
            yield from (commit.summary() for commit in self.log.back_from(self.version))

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
    lines = (from_json(line, cache_strings="keys") for line in data.splitlines() if line.strip())
    return [(kind, body) for line in lines for kind, body in line.items() if isinstance(body, dict)]


def _as_in_json(body: dict[str, Any]) -> dict[str, Any]:
    if isinstance(pairs := body.get("partitionValues"), list):
        body["partitionValues"] = {pair["key"]: pair["value"] for pair in pairs}
    return body
