"""What is new in a Delta table's log."""

import os
from collections.abc import Iterator
from typing import Any

from fieldhealth.activity.streams import Stream, no_table
from fieldhealth.errors import Code, SourceError
from fieldhealth.sources.delta_commit import Commit, File
from fieldhealth.sources.delta_log import LOG, Log, Unfinished
from fieldhealth.store.activity import News

ACTIONS_A_PIECE = 20_000

Checkpoint = dict[str, Any]


def is_unchanged(stream: Stream, seen: Checkpoint) -> bool:
    """Without listing the log: the last commit that was read is as it was, and none follows it."""
    log = Log(stream.name, stream.path)
    try:
        status = os.stat(log.file(seen["version"]))
    except (OSError, KeyError):
        return False
    return [status.st_size, status.st_mtime_ns] == seen["file"] and not os.path.exists(log.file(seen["version"] + 1))


def read(stream: Stream, seen: Checkpoint) -> Iterator[News]:
    log = Log(stream.name, stream.path)
    if not os.path.isdir(f"{stream.path}/{LOG}") and (
        os.access(stream.path, os.R_OK) or not os.path.exists(stream.path)
    ):
        raise SourceError(no_table(stream.name))
    have, newest = set(log.versions), max([*log.versions, *log.checkpoints], default=-1)
    news = News(dict(seen))
    if seen and (newest < seen["version"] or (seen["version"] in have and not _is_same(log, seen))):
        news = News({}, anew=True)
    size = 0
    while (version := news.checkpoint.get("version", -1) + 1) <= newest:
        if size > ACTIONS_A_PIECE or (news.commits and version not in have):
            yield news
            news, size = News(dict(news.checkpoint)), 0
        if version not in have:
            _skip_the_gap(log, version, news)
            continue
        try:
            commit = log.commit(version)
        except Unfinished:
            yield news
            if version == newest:
                return
            raise
        news.commits.append(commit)
        news.checkpoint |= {"version": version, "file": commit.signature, "mark": _mark(commit)}
        news.checkpoint |= _about(commit.metadata)
        size += len(commit.actions)
    yield news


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


def _skip_the_gap(log: Log, missing: int, news: News) -> None:
    """Go on with the next commit that is left. What was live before it is a checkpoint with its commits undone."""
    later = [version for version in log.checkpoints if version >= missing]
    if not later:
        hint = "No checkpoint follows it, so the table cannot be known. Restore the log from a backup."
        raise SourceError.of(Code.UNREADABLE, f"commit {missing} of {log.name} is missing", hint)
    actions, version = log.checkpoint(later[0]), later[0]
    live = {(file := File.of(body))[:2]: file for kind, body in actions if kind == "add"}
    for commit in log.back_from(version):
        for file in commit.added:
            live.pop(file[:2], None)
        live |= {file[:2]: file for file in commit.removed}
        version -= 1
    about = _about(next((body for kind, body in actions if kind == "metaData"), None))
    news.anew |= news.checkpoint.get("id") not in (None, about.get("id"))
    news.live, news.checkpoint = (
        (version, list(live.values())),
        about | {"version": version, "file": None, "mark": None},
    )
