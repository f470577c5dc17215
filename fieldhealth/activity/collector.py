"""Take in what is new in every source, then judge those whose verdict may have changed."""

import json
import sqlite3
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from fieldhealth.activity import commits, lines, records, runs
from fieldhealth.activity.loads import Load
from fieldhealth.activity.rhythm import Replayed, Rhythm
from fieldhealth.activity.settings import Activity
from fieldhealth.activity.streams import Stream, streams
from fieldhealth.activity.verdicts import Judge, Verdict
from fieldhealth.errors import Code, Problem, ProblemError, cause
from fieldhealth.incidents import retire
from fieldhealth.report import Report
from fieldhealth.results import Status
from fieldhealth.scanning import Job, Request, learning
from fieldhealth.scanning.record import record
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources.delta_log import Log
from fieldhealth.store import Desk, Ledger, activity, transaction
from fieldhealth.store.activity import Known, News
from fieldhealth.store.database import kept_open
from fieldhealth.text import count
from fieldhealth.windows import point_of

JUDGED_TOGETHER = 200
_NOUNS = {"delta": ("commit", "table"), "events": ("event", "log"), "jobs": ("job run", "export")}


class Collected(Report):
    """The verdicts of a collection. `taken` has the number of new commits, events or job runs of each source."""

    def __init__(self, request: Request) -> None:
        super().__init__([], fail_on=request.fail_on)
        self.taken, self.kinds = Counter[str](), dict[str, str]()

    @property
    def status(self) -> Status:
        return super().status if self.readings or self.problems else "passed"

    @property
    def summary(self) -> str:
        rows, sources = Counter[str](), Counter(self.kinds.values())
        for name, number in self.taken.items():
            rows[self.kinds[name]] += number
        parts = (f"{count(rows[it], f'new {_NOUNS[it][0]}')} in {count(sources[it], _NOUNS[it][1])}" for it in sources)
        return f"Collected {', '.join(parts) or 'nothing'}."

    def __repr__(self) -> str:
        return f"{self.summary}\n{super().__repr__()}" if self.readings else self.summary


@dataclass
class _Source:
    stream: Stream
    known: Known
    pieces: Iterator[News] | None  # None if nothing is new.
    problem: Problem | None = None


def collect(settings: Activity, request: Request, store: Path) -> Collected:
    return _Collection(settings, request, store).run()


def is_due(settings: Activity, request: Request, store: Path) -> bool:
    assert request.roster
    now = request.as_at or request.now
    keys = [request.roster.name(store), point_of(settings.dues(now, request.zone)[0]), point_of(now)]
    with transaction(store, write=False) as (connection, _):
        query = "SELECT 1 FROM collections WHERE project = ? AND point BETWEEN ? AND ?"
        return not connection.execute(query, keys).fetchall()


def collect_as_scheduled(settings: Activity, request: Request, store: Path) -> Report:
    """One with an error stays due."""
    collection = _Collection(settings, request, store)
    if (found := collection.run()).status != "error":
        with transaction(store, write=True) as (connection, _):
            connection.execute("REPLACE INTO collections VALUES (?, ?)", [collection.project, collection.judge.now])
    found.notes.append(found.summary)
    return found


class _Collection:
    def __init__(self, settings: Activity, request: Request, store: Path) -> None:
        assert request.roster
        self.folder, self.project, self.tables = (
            request.roster.file.parent,
            request.roster.name(store),
            request.roster.series,
        )
        self.request = replace(request, roster=None, retention=None, scheduled=False)
        self.settings, self.store, self.judge = settings, store, Judge(settings, self.request)
        self.found = Collected(request)

    def run(self) -> Collected:
        with transaction(self.store, write=False) as (connection, _):
            before = [it.name for it in activity.known(connection).values() if it.kind == "delta" and self._is_ours(it)]
        sources = self._enrol(streams(self.settings, self.folder, list(self.tables), before, self.found.notes))
        with kept_open(self.store):
            self._read(sources)
        now, given = self.judge.now, bool(self.request.as_at)
        due = [it for it in sources if given or it.problem or it.known.is_due(now)]
        for start in range(0, len(due), JUDGED_TOGETHER):
            with transaction(self.store, write=True) as (connection, _):
                self._judge(connection, due[start : start + JUDGED_TOGETHER])
        self.found.notes = [self.request.redact(note, False) for note in self.found.notes]
        return self.found

    def _is_ours(self, source: Known) -> bool:
        return (source.project, source.status) == (self.project, "active")

    def _enrol(self, found: Sequence[Stream]) -> list[_Source]:
        self.found.kinds = {it.name: it.kind for it in found}
        with transaction(self.store, write=True) as (connection, new):
            self.found.notes += [f"made a new store at {self.store}"] * new
            known, desk = activity.known(connection), Desk(connection, datetime.now(UTC))
            for it in known.values():
                if self._is_ours(it) and it.name not in self.found.kinds:
                    connection.execute("UPDATE sources SET status = 'gone', error = NULL WHERE id = ?", [it.id])
                    retire(desk, it.name, "it is no longer collected")
                    self.found.notes.append(f"{it.name} is no longer collected")
            desk.post()
            for stream in (it for it in found if it.name not in known or known[it.name].status != "active"):
                known[stream.name] = activity.enrol(connection, stream.name, stream.kind, self.project)
        return [_Source(it, known[it.name], self._pieces(it, json.loads(known[it.name].checkpoint))) for it in found]

    def _pieces(self, stream: Stream, seen: dict[str, object]) -> Iterator[News] | None:
        if stream.kind == "delta":
            return None if commits.is_unchanged(stream, seen) else commits.read(stream, seen)
        return lines.read(stream, seen, self.folder, records.event if stream.kind == "events" else records.job_run)

    def _read(self, sources: Sequence[_Source]) -> None:
        """In rounds, so that only a piece of each source at hand is in memory."""
        waiting, width = deque(it for it in sources if it.pieces), self.settings.max_concurrent_streams
        with ThreadPoolExecutor(width) as pool:
            while waiting:
                turn = [waiting.popleft() for _ in range(min(width, len(waiting)))]
                pieces = [pair for pair in zip(turn, pool.map(self._next, turn), strict=True) if pair[1]]
                if pieces:
                    with transaction(self.store, write=True) as (connection, _):
                        waiting += [source for source, news in pieces if news and self._save(connection, source, news)]

    def _next(self, source: _Source) -> News | None:
        try:
            return next(source.pieces or iter(()), None)
        except Exception as error:  # A log is another program's file, and may hold anything.
            self._fail(source, error)
            return None

    def _save(self, connection: sqlite3.Connection, source: _Source, news: News) -> bool:
        name, before = source.stream.name, replace(source.known)
        if not (news.commits or news.events or news.job_runs or news.notes) and news.checkpoint == json.loads(
            before.checkpoint
        ):
            return True
        connection.execute("SAVEPOINT piece")
        try:
            taken = activity.save(connection, source.known, news)
        except (sqlite3.ProgrammingError, OverflowError, TypeError, UnicodeError) as error:
            connection.execute("ROLLBACK TO piece")
            source.known, taken = before, None
            self._fail(source, error)
        connection.execute("RELEASE piece")
        if taken is not None:
            self.found.taken[name] += taken
            self.found.notes += [
                *news.notes,
                *[f"{name} is a new table; the one before is {name}#{before.id}"] * news.anew,
            ]
        return taken is not None

    def _fail(self, source: _Source, error: Exception) -> None:
        said = (error.strerror if isinstance(error, OSError) else None) or f"{type(error).__name__}: {cause(error)}"
        problem = Problem(Code.UNREADABLE, f"cannot read the log of {source.stream.name}", f"{said}.")
        source.problem = (error.problems[0] if isinstance(error, ProblemError) else problem).redacted(
            self.request.redact
        )

    def _judge(self, connection: sqlite3.Connection, sources: Sequence[_Source]) -> None:
        now = datetime.now(UTC)
        memory = Replayed(Ledger(connection, "", now))
        sound = [it for it in sources if not it.problem]
        rhythms = {it.known.id: Rhythm(memory, self.judge, it.known) for it in sound if it.stream.kind == "delta"}
        learning.hold(memory, [verdict for rhythm in rhythms.values() for verdict in rhythm.verdicts])
        for source in sources:
            known, due, verdicts = source.known, None, list[Verdict]()
            if source.problem or known.error:
                verdicts.append(self.judge.readable(known.name, source.problem))
            if rhythm := rhythms.get(known.id):
                due, verdicts = rhythm.conclude(), verdicts + rhythm.verdicts
            elif known.kind == "events" and not source.problem:
                verdicts += runs.verdicts(connection, self.judge, known)
            own = Replayed(Ledger(connection, known.name, now))
            own.added = memory.added
            for verdict in verdicts:
                self._record(own, source, verdict, rhythm.judged.get(id(verdict[1])) if rhythm else None)
            due = 0 if self.request.as_at or any(reading.fails.any() for _, reading in verdicts) else due
            state = [source.problem and source.problem.brief, due, known.id, known.checkpoint]
            connection.execute("UPDATE sources SET error = ?, due = iif(checkpoint = ?4, ?2, 0) WHERE id = ?3", state)

    def _record(self, memory: Replayed, source: _Source, verdict: Verdict, load: Load | None) -> None:
        """As a scan: of the table as that load left it, or else as it is."""
        (filing, reading), job = verdict, Job(source.stream.name, (), None, whole=False)
        version = load.version if load else json.loads(source.known.checkpoint).get("version")
        delta = (Log(job.table, source.stream.path), version) if source.stream.kind == "delta" else None
        outcome = (Task(reading.monitor, [reading.measure], Slot(filing.at, None)), filing, [reading])
        record(memory, job, self.request, [outcome], self.store, 0, None if source.problem else delta)
        self.found.readings.append(reading)
