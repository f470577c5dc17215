"""What is new in a Delta table's log."""

import os
from collections.abc import Iterator
from typing import Any

from fieldhealth.activity.streams import Stream, no_table
from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.delta.commit import Commit
from fieldhealth.sources.delta.log import LOG, Log, Unfinished
from fieldhealth.store.activity import LogBatch

Checkpoint = dict[str, Any]


def is_unchanged(stream: Stream, seen: Checkpoint) -> bool:
    """Without listing the log: the last commit that was read is as it was, and none follows it."""
    log = Log(stream.name, stream.path)
    try:
        status = os.stat(log.file(seen["version"]))
    except (OSError, KeyError):
        return False
    return [status.st_size, status.st_mtime_ns] == seen["file"] and not os.path.exists(log.file(seen["version"] + 1))


def read(stream: Stream, seen: Checkpoint) -> Iterator[LogBatch]:
    log = Log(stream.name, stream.path)
    if not os.path.isdir(f"{stream.path}/{LOG}") and (
        os.access(stream.path, os.R_OK) or not os.path.exists(stream.path)
    ):
        raise SourceError(no_table(stream.name))
    have, newest = set(log.versions), max([*log.versions, *log.checkpoints], default=-1)
    batch = LogBatch(dict(seen))
    if seen and (newest < seen["version"] or (seen["version"] in have and not _is_same(log, seen))):
        batch = LogBatch({}, new_table=True)
    size = 0
    while (version := batch.checkpoint.get("version", -1) + 1) <= newest:
        if size > tuning.actions_per_batch or (batch.commits and version not in have):
            yield batch
            batch, size = LogBatch(dict(batch.checkpoint)), 0
        if version not in have:
            _skip_the_gap(log, version, batch)
            continue
        try:
            commit = log.commit(version)
        except Unfinished:
            yield batch
            if version == newest:
                return
            raise
        batch.commits.append(commit)
        batch.checkpoint |= {"version": version, "file": commit.signature, "mark": _mark(commit)}
        batch.checkpoint |= _about(commit.metadata)
        size += len(commit.actions)
    yield batch


def _mark(commit: Commit) -> list[Any]:
    """What tells it from the commit with its version in another table."""
    stamp = commit.info.get("timestamp")
    return [
        stamp and str(stamp),
        (commit.metadata or {}).get("id"),
        *(it.path for it in (commit.added + commit.removed)[:1]),
    ]


def _is_same(log: Log, seen: Checkpoint) -> bool:
    return seen["mark"] in (None, _mark(log.commit(seen["version"])))


def _about(metadata: dict[str, Any] | None) -> Checkpoint:
    return {key: metadata.get(key) for key in ("id", "name", "partitionColumns")} if metadata else {}


def _skip_the_gap(log: Log, missing: int, batch: LogBatch) -> None:
    """Go on with the next commit that is left, from the files that were live before it."""
    snapshot = log.snapshot_after_gap(missing)
    if snapshot is None:
        hint = "No checkpoint follows it, so the table cannot be known. Restore the log from a backup."
        raise SourceError.of(Code.UNREADABLE, f"commit {missing} of {log.name} is missing", hint)
    about = _about(snapshot.metadata)
    batch.new_table |= batch.checkpoint.get("id") not in (None, about.get("id"))
    batch.live = (snapshot.version, snapshot.files)
    batch.checkpoint = about | {"version": snapshot.version, "file": None, "mark": None}
    if (written := log.written_by(snapshot)) is not None:
        batch.checkpoint["cleaned_write"] = {"point": written, "version": snapshot.version}
