"""Keep what was read from a log, together with how far it was read."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from fieldhealth.sources.delta_commit import Commit, File

TABLES = ("commits", "commit_actions", "files", "events", "job_runs")

_ADD = """INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, NULL)
          ON CONFLICT DO UPDATE SET row_count = coalesce(excluded.row_count, row_count)"""
_REMOVE = "UPDATE files SET removed = ? WHERE source_id = ? AND path = ? AND vector = ? AND removed IS NULL"
# A run that has ended stays so, whichever export is read last.
_RUN = f"""INSERT INTO job_runs VALUES ({", ".join("?" * 10)}) ON CONFLICT DO UPDATE
           SET ("end", status, job_tags) = (excluded."end", excluded.status, excluded.job_tags)
           WHERE excluded.status NOT NULL AND (status, "end") IS NOT (excluded.status, excluded."end")"""


@dataclass
class News:
    """One piece of a log. `live` has all the files of a version, where the commits up to it are gone."""

    checkpoint: dict[str, Any]
    anew: bool = False  # Another table is now at that path.
    live: tuple[int, list[File]] | None = None
    commits: list[Commit] = field(default_factory=list)
    events: list[tuple[Any, ...]] = field(default_factory=list)
    job_runs: list[tuple[Any, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Known:
    """A row of the table `sources`."""

    id: int
    name: str
    kind: str
    project: str
    status: str = "active"
    checkpoint: str = "{}"
    error: str | None = None
    due: int | None = None

    def is_due(self, now: int) -> bool:
        return bool(self.error) or (self.due is not None and self.due <= now)


def known(connection: sqlite3.Connection, name: str | None = None) -> dict[str, Known]:
    query = f"SELECT * FROM sources WHERE status != 'replaced' {'AND name = ?' if name else ''}"
    return {row[1]: Known(*row) for row in connection.execute(query, [name] * bool(name))}


def enrol(connection: sqlite3.Connection, name: str, kind: str, project: str) -> Known:
    connection.execute(
        """INSERT INTO sources (name, kind, project) VALUES (?, ?, ?)
           ON CONFLICT DO UPDATE SET (status, project, due) = ('active', excluded.project, 0)""",
        [name, kind, project],
    )
    return known(connection, name)[name]


def save(connection: sqlite3.Connection, source: Known, news: News) -> int | None:
    """Give the number of new rows, or None if another collector has been there since `source` was looked up."""
    claim = "UPDATE sources SET due = 0 WHERE id = ? AND checkpoint = ? AND status != 'replaced'"
    if not connection.execute(claim, [source.id, source.checkpoint]).rowcount:
        return None
    if news.anew:
        connection.execute("UPDATE sources SET status = 'replaced', error = NULL WHERE id = ?", [source.id])
        source.id = enrol(connection, source.name, source.kind, source.project).id
    source.checkpoint, source.due, own, many = json.dumps(news.checkpoint), 0, source.id, connection.executemany
    connection.execute("UPDATE sources SET checkpoint = ?, due = 0 WHERE id = ?", [source.checkpoint, own])
    if news.live:
        (version, files), live = news.live, "SELECT path, vector FROM files WHERE source_id = ? AND removed IS NULL"
        gone = set(connection.execute(live, [own])).difference(file[:2] for file in files)
        many(_REMOVE, ((version, own, *key) for key in gone))
        many(_ADD, _added(own, version, files))
    for removes, commits in groupby(news.commits, lambda commit: commit.removed and commit.version):
        run = list(commits)
        many(_REMOVE, ((removes, own, *file[:2]) for file in run[0].removed))
        many(_ADD, (row for commit in run for row in _added(own, commit.version, commit.added)))
    summaries = ([*commit.summary().values()] for commit in news.commits)
    many(f"INSERT INTO commits VALUES ({', '.join('?' * 14)})", ((own, *it[:-1], _json(it[-1])) for it in summaries))
    many("INSERT INTO commit_actions VALUES (?, ?, ?)", ((own, it.version, _actions(it)) for it in news.commits))
    events = many("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", ((own, *it) for it in news.events))
    return len(news.commits) + events.rowcount + many(_RUN, ((own, *it) for it in news.job_runs)).rowcount


def _json(value: Any) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def _added(source: int, version: int, files: Iterable[File]) -> Iterator[tuple[Any, ...]]:
    return ((source, *file[:4], _json(file.partition) if file.partition else None, version) for file in files)


def _actions(commit: Commit) -> str:
    others = (
        (kind, {key: it for key, it in body.items() if key != "stats"} if "stats" in body else body)
        for kind, body in commit.actions
        if kind != "commitInfo"
    )
    return _json([("commitInfo", commit.info), *others])
