"""What was read from Delta logs, event logs and exports of job runs, and how far each was read."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from pydantic_core import to_json

from fieldhealth.sources.delta.commit import Commit, File
from fieldhealth.store.activity_retention import prune_commits, prune_events, prune_job_runs
from fieldhealth.store.connection import Connection
from fieldhealth.store.event_outcomes import ENDS_UPDATE, EXPECTATIONS, IS_JUDGED_RUN, IS_VALIDATION
from fieldhealth.store.tables import VISIBLE_TABLES

MOST_WRITES = 100_000
_UNFINISHED = ("QUEUED", "PENDING", "RUNNING", "TERMINATING", "BLOCKED", "WAITING", "WAITING_FOR_RETRY")


@dataclass
class LogBatch:
    """One piece of a log, and the checkpoint from which the next piece is read."""

    checkpoint: dict[str, Any]
    new_table: bool = False  # Another table has taken the place of the one at that path.
    is_last: bool = False  # If it is set, nobody need ask for another.
    live: tuple[int, list[File]] | None = None  # A version and all its files, if the commits up to it are gone.
    commits: list[Commit] = field(default_factory=list)
    events: list[Any] = field(default_factory=list)
    job_runs: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class StoredSource(NamedTuple):
    id: int
    table_id: int
    name: str
    kind: str
    status: str
    checkpoint: str
    error: str | None
    due: int | None  # The point at which it must be judged again, even if nothing is new.
    is_collected_here: bool  # It is active, and this project file was the last to collect it.


class Write(NamedTuple):
    point: int
    rows: int | None
    version: int
    is_update: bool


class FinishedRun(NamedTuple):
    pipeline: str | None
    point: int
    update_id: str | None
    outcome: str


class Update(NamedTuple):
    """`first` and `last` are the points of those of its events that have an outcome."""

    pipeline: str | None
    update_id: str | None
    first: int
    last: int
    has_ended: bool
    has_completed: bool


_SOURCES = f"""SELECT s.id, table_id, name, kind, status, checkpoint, error, due,
                      status = 'active' AND project_file = :project_file
               FROM sources AS s CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = s.table_id WHERE status != 'replaced'"""
_THIS_PROJECT = "project = :project AND project_file = :project_file"


class ActivityRepository:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def sources(self) -> dict[str, StoredSource]:
        return {source.name: source for source in map(StoredSource._make, sorted(self._db.tuples(_SOURCES)))}

    def register(self, table_id: int, kind: str) -> StoredSource:
        """Add a source, or bring back one that had left the project."""
        on_conflict = "ON CONFLICT (table_id) WHERE status != 'replaced' DO UPDATE SET status = 'active', due = 0"
        self._db.insert_rows("sources", [(table_id, kind)], on_conflict, columns=("table_id", "kind"))
        [row] = self._db.tuples(f"{_SOURCES} AND table_id = :table", table=table_id)
        return StoredSource._make(row)

    def retire(self, source: StoredSource) -> None:
        self._db.update("sources", source.id, {"status": "gone", "error": None})

    def save_status(self, source: StoredSource, error: str | None, due: int | None) -> None:
        """If another collector has read further meanwhile, the source stays due."""
        statement = "UPDATE sources SET error = :error, due = iif(checkpoint = :checkpoint, :due, 0) WHERE id = :id"
        self._db.execute(statement, id=source.id, checkpoint=source.checkpoint, error=error, due=due)

    def save(self, source: StoredSource, batch: LogBatch) -> tuple[StoredSource, int] | None:
        """Return the source as it is now and the number of new rows, or None if another collector was quicker.

        If the batch holds a value that cannot be stored, this raises ValueError and stores none of it.
        """
        with self._db.savepoint():
            claim = "UPDATE sources SET due = 0 WHERE id = :id AND checkpoint = :checkpoint AND status != 'replaced'"
            if not self._db.count_changed(claim, id=source.id, checkpoint=source.checkpoint):
                return None
            if batch.new_table:
                self._db.update("sources", source.id, {"status": "replaced", "error": None})
                source = source._replace(id=self.register(source.table_id, source.kind).id)
            source = source._replace(checkpoint=json.dumps(batch.checkpoint), due=0)
            self._db.update("sources", source.id, {"checkpoint": source.checkpoint, "due": 0})
            self._save_files(source.id, batch)
            return source, self._save_commits(source.id, batch.commits) + self._save_events(source.id, batch)

    def writes(self, table_id: int, until: int) -> list[Write]:
        """The newest first. Earlier tables at the same path count too, since some jobs always replace their table.

        Rare UPDATEs are corrections, not loads, and are left out.
        """
        query = """SELECT point, max(rows_added + coalesce(rows_updated, 0)), version,
                          coalesce(max(operation), '') = 'UPDATE' FROM commits
                   WHERE source_id IN (SELECT id FROM sources WHERE table_id = :table) AND is_write AND point <= :until
                   GROUP BY point, version ORDER BY point DESC, version DESC LIMIT :limit"""
        writes = list(map(Write._make, self._db.tuples(query, table=table_id, until=until, limit=MOST_WRITES)))
        others = [write for write in writes if not write.is_update]
        return others if 2 * len(others) > len(writes) else writes

    def finished_runs(self, source: StoredSource, until: int) -> list[FinishedRun]:
        """Those that completed or failed, oldest first. Updates that only validate are left out."""
        query = f"""SELECT DISTINCT pipeline, point, update_id, outcome FROM events
                    WHERE source_id = :id AND {IS_JUDGED_RUN} AND point <= :until ORDER BY point, update_id, outcome"""
        return list(map(FinishedRun._make, self._db.tuples(query, id=source.id, until=until)))

    def updates(self, source: StoredSource, until: int) -> list[Update]:
        """Those that have ended or have expectations. Updates that only validate are left out."""
        query = f"""SELECT pipeline, update_id, min(point), max(point), count(*) FILTER (WHERE {ENDS_UPDATE}) > 0,
                           count(*) FILTER (WHERE outcome = 'COMPLETED') > 0 FROM events
                    WHERE source_id = :id AND outcome IS NOT NULL AND point <= :until AND NOT {IS_VALIDATION}
                    GROUP BY pipeline, update_id ORDER BY 3"""
        return list(map(Update._make, self._db.tuples(query, id=source.id, until=until)))

    def expectation_events(self, source: StoredSource, update: Update, since: int) -> list[tuple[int, str]]:
        """The point and the details of each event in which the update counted records for its expectations."""
        query = f"""SELECT point, details FROM events
                    WHERE source_id = :id AND outcome IS NOT NULL AND point BETWEEN :first AND :last
                        AND outcome = '{EXPECTATIONS}' AND coalesce(pipeline, '') = :pipeline
                        AND coalesce(update_id, '') = :update ORDER BY point"""
        keys = {"pipeline": update.pipeline or "", "update": update.update_id or ""}
        return self._db.tuples(query, id=source.id, first=max(update.first, since), last=update.last, **keys)

    def prune(self, source: StoredSource, cutoff: int) -> None:
        if source.kind == "delta":
            prune_commits(self._db, source.table_id, cutoff)
        else:
            (prune_events if source.kind == "events" else prune_job_runs)(self._db, source.id, cutoff)

    def last_scheduled_collection(self) -> int | None:
        point: int | None = self._db.value(f"SELECT point FROM collections WHERE {_THIS_PROJECT}")
        return point

    def save_scheduled_collection(self, point: int) -> None:
        statement = """INSERT INTO collections VALUES (:project, :project_file, :point)
                       ON CONFLICT (project, project_file) DO UPDATE SET point = :point"""
        self._db.execute(statement, point=point)

    def _save_files(self, source: int, batch: LogBatch) -> None:
        if batch.live:
            version, files = batch.live
            query = "SELECT path, vector FROM files WHERE source_id = :id AND removed IS NULL"
            gone = set(self._db.tuples(query, id=source)).difference((file.path, file.vector) for file in files)
            self._remove_files(source, version, gone)
            self._add_files(source, [(version, file) for file in files])
        # Consecutive commits that remove nothing are added in one statement.
        for _, run in groupby(batch.commits, lambda commit: commit.version if commit.removed else None):
            commits = list(run)
            self._remove_files(source, commits[0].version, [(file.path, file.vector) for file in commits[0].removed])
            self._add_files(source, [(commit.version, file) for commit in commits for file in commit.added])

    def _add_files(self, source: int, files: Iterable[tuple[int, File]]) -> None:
        self._db.insert_rows(
            "files",
            (
                (source, it.path, it.vector, it.size, it.rows, _json(it.partition) if it.partition else None, version)
                for version, it in files
            ),
            """ON CONFLICT (source_id, index_key(path), index_key(vector)) WHERE removed IS NULL
               DO UPDATE SET row_count = coalesce(excluded.row_count, files.row_count)""",
            columns=("source_id", "path", "vector", "size", "row_count", "partition_values", "added"),
        )

    def _remove_files(self, source: int, version: int, files: Iterable[tuple[str, str]]) -> None:
        statement = """UPDATE files SET removed = :version WHERE source_id = :source AND removed IS NULL
                       AND index_key(path) = index_key(:path) AND index_key(vector) = index_key(:vector)"""
        rows = ({"version": version, "source": source, "path": path, "vector": vector} for path, vector in files)
        self._db.execute_many(statement, rows)

    def _save_commits(self, source: int, commits: list[Commit]) -> int:
        if rows := [commit.summary() | {"source_id": source, "metrics": _json(commit.metrics)} for commit in commits]:
            self._db.insert_rows("commits", (tuple(row.values()) for row in rows), columns=list(rows[0]))
        self._db.insert_rows("commit_actions", ((source, it.version, _actions(it)) for it in commits))
        return len(commits)

    def _save_events(self, source: int, batch: LogBatch) -> int:
        rows = ((source, *event) for event in batch.events)
        events = self._db.count_inserted("events", rows, "ON CONFLICT DO NOTHING")
        # A run that has ended stays ended, whichever export is read last.
        on_conflict = f"""ON CONFLICT (source_id, job_run_id, pipeline_id) DO UPDATE
                          SET ("end", status, job_tags) = (excluded."end", excluded.status, excluded.job_tags)
                          WHERE excluded.status IS NOT NULL AND (coalesce(job_runs.status, '') != excluded.status
                              OR coalesce(job_runs."end", 0) != coalesce(excluded."end", 0))
                          AND (excluded.status NOT IN {_UNFINISHED}
                              OR coalesce(job_runs.status, 'QUEUED') IN {_UNFINISHED})"""
        return events + self._db.count_inserted("job_runs", ((source, *run) for run in batch.job_runs), on_conflict)


def _json(value: Any) -> str:
    return to_json(value, inf_nan_mode="null").decode()


def _actions(commit: Commit) -> str:
    """A file's statistics hold row values, so they are left out."""
    actions = [("commitInfo", commit.info)]
    for kind, body in commit.actions:
        if kind != "commitInfo":
            kept = dict(body)
            kept.pop("stats", None)
            actions.append((kind, kept))
    return _json(actions)
