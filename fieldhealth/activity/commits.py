"""Read the new commits of a Delta table.

A source's checkpoint has the last "version" that was read, that commit's signature as "file", and its fingerprint as
"mark". It is not one of Delta's own checkpoints, which list a table's files.
"""

from collections.abc import Iterator
from typing import Any

from fieldhealth.activity.streams import Stream
from fieldhealth.core.errors import Code, ProblemError, SourceError
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.delta.commit import Commit
from fieldhealth.sources.delta.log import LOG, Log, Unfinished
from fieldhealth.store.activity import LogBatch

Checkpoint = dict[str, Any]


def is_unchanged(stream: Stream, checkpoint: Checkpoint) -> bool:
    """Check, without listing the log, that the last commit read is as it was and that none follows it."""
    log = stream.log()
    try:
        last = log.signature(checkpoint["version"])
        return last is not None and list(last) == checkpoint["file"] and not log.signature(checkpoint["version"] + 1)
    except (ProblemError, KeyError):  # Reading it will report the cause.
        return False


def read(stream: Stream, checkpoint: Checkpoint) -> Iterator[LogBatch]:
    if stream.source and is_unchanged(stream, checkpoint):  # Local tables have been checked already.
        return
    log = stream.log()
    if not log.exists():
        hint = f"A table is a folder with {LOG} in it. For the tables inside a folder, write folder/* or folder/**."
        raise SourceError.of(Code.NO_SOURCE, f"there is no Delta table at {stream.name}", hint)
    available = set(log.versions)
    newest = max([*log.versions, *log.checkpoints], default=-1)
    batch = LogBatch(dict(checkpoint))
    if checkpoint and (
        newest < checkpoint["version"] or (checkpoint["version"] in available and not _is_same_table(log, checkpoint))
    ):
        batch = LogBatch({}, new_table=True)
    actions = 0
    while (version := batch.checkpoint.get("version", -1) + 1) <= newest:
        if actions > tuning.actions_per_batch or (batch.commits and version not in available):
            yield batch
            batch = LogBatch(dict(batch.checkpoint))
            actions = 0
        if version not in available:
            _skip_the_gap(log, version, batch)
            continue
        log.read_ahead(range(version, newest + 1))
        try:
            commit = log.commit(version)
        except Unfinished:
            yield batch
            if version == newest:
                return
            raise
        batch.commits.append(commit)
        batch.checkpoint |= {"version": version, "file": commit.signature, "mark": _fingerprint(commit)}
        batch.checkpoint |= _table_details(commit.metadata)
        actions += len(commit.actions)
    batch.is_last = True
    yield batch


def _fingerprint(commit: Commit) -> list[Any]:
    """Return what tells this commit from the one with its version in another table."""
    stamp = commit.info.get("timestamp")
    first_path = [file.path for file in (commit.added + commit.removed)[:1]]
    return [stamp and str(stamp), (commit.metadata or {}).get("id"), *first_path]


def _is_same_table(log: Log, checkpoint: Checkpoint) -> bool:
    return checkpoint["mark"] in (None, _fingerprint(log.commit(checkpoint["version"])))


def _table_details(metadata: dict[str, Any] | None) -> Checkpoint:
    return {key: metadata.get(key) for key in ("id", "name", "partitionColumns")} if metadata else {}


def _skip_the_gap(log: Log, missing: int, batch: LogBatch) -> None:
    """Go on with the next commit that is left, from the files that were live before it."""
    snapshot = log.snapshot_after_gap(missing)
    if snapshot is None:
        hint = "No checkpoint follows it, so the table cannot be known. Restore the log from a backup."
        raise SourceError.of(Code.UNREADABLE, f"commit {missing} of {log.name} is missing", hint)
    details = _table_details(snapshot.metadata)
    batch.new_table |= batch.checkpoint.get("id") not in (None, details.get("id"))
    batch.live = (snapshot.version, snapshot.files)
    batch.checkpoint = details | {"version": snapshot.version, "file": None, "mark": None}
    if (written := log.written_by(snapshot)) is not None:
        batch.checkpoint["cleaned_write"] = {"point": written, "version": snapshot.version}
