"""Take in what is new in every source, then judge those whose verdict may have changed."""

import json
import sqlite3
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from fieldhealth.activity import commits, lines, records, runs
from fieldhealth.activity.background import BackgroundCall
from fieldhealth.activity.loads import Load
from fieldhealth.activity.rhythm import Replayed, Rhythm
from fieldhealth.activity.settings import Activity
from fieldhealth.activity.streams import Stream, streams
from fieldhealth.activity.verdicts import Judge, Verdict
from fieldhealth.alerts.reminders import queue_reminders
from fieldhealth.errors import Code, Problem, ProblemError, cause
from fieldhealth.incidents import retire
from fieldhealth.report import Report
from fieldhealth.results import Status
from fieldhealth.scanning import Job, Request, learning
from fieldhealth.scanning.record import record
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources.delta_log import ESTIMATED_AGE, Log
from fieldhealth.store import Desk, Ledger, Store, activity, transaction
from fieldhealth.store.activity import Known, News
from fieldhealth.store.database import kept_open
from fieldhealth.text import count
from fieldhealth.windows import point_of, seconds

JUDGED_TOGETHER = 200
SLOW_SECONDS = 5  # The other sources do not wait for one that takes longer than this.
WHOLE_COLLECTION = "activity collection"  # The table that an incident of the collection itself is filed under.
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


@dataclass(eq=False)
class _Source:
    stream: Stream
    known: Known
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


def collect_as_scheduled(settings: Activity, request: Request, store: Store) -> Report:
    """One with an error stays due."""
    collection = _Collection(settings, request, store.path)
    found = collection.run()
    if store.incidents(WHOLE_COLLECTION):
        collection.record_own_outcome(None)
    if found.status != "error":
        with transaction(store.path, write=True) as (connection, _):
            connection.execute("REPLACE INTO collections VALUES (?, ?)", [collection.project, collection.judge.now])
    found.notes.append(found.summary)
    return found


def record_stopped(settings: Activity, request: Request, store: Path, problem: Problem) -> Report:
    """Open an incident for a collection that died or was stopped. The next one that ends resolves it."""
    collection = _Collection(settings, request, store)
    collection.record_own_outcome(problem)
    return collection.found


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
        self.timeout = seconds(settings.timeout)
        self.patience = min(SLOW_SECONDS, self.timeout)
        self.found = Collected(request)

    def run(self) -> Collected:
        with transaction(self.store, write=False) as (connection, _):
            before = [it.name for it in activity.known(connection).values() if it.kind == "delta" and self._is_ours(it)]
        sources = self._enrol(streams(self.settings, self.folder, list(self.tables), before, self.found.notes))
        with kept_open(self.store):
            for finished in self._read(sources):
                self._judge_those_due(finished)
        self.found.notes = [self.request.redact(note, False) for note in self.found.notes]
        return self.found

    def record_own_outcome(self, problem: Problem | None) -> None:
        with transaction(self.store, write=True) as (connection, _):
            memory = Replayed(Ledger(connection, WHOLE_COLLECTION, datetime.now(UTC)))
            self._record(memory, self.judge.readable(WHOLE_COLLECTION, problem), None)

    def _judge_those_due(self, sources: Sequence[_Source]) -> None:
        due = [it for it in sources if self.request.as_at or it.problem or it.known.is_due(self.judge.now)]
        for start in range(0, len(due), JUDGED_TOGETHER):
            with transaction(self.store, write=True) as (connection, _):
                self._judge(connection, due[start : start + JUDGED_TOGETHER])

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
        return [_Source(it, known[it.name], self._timeout_problem(it) if it.timed_out else None) for it in found]

    def _unchanged(self, sources: Sequence[_Source]) -> set[_Source]:
        """Find the tables that need no reading, in one thread. If that hangs, the rest are read as if changed."""
        unchanged: set[_Source] = set()

        def check() -> None:
            for source in sources:
                seen = json.loads(source.known.checkpoint)
                if source.stream.kind == "delta" and commits.is_unchanged(source.stream, seen):
                    unchanged.add(source)

        call = BackgroundCall(check, self.patience)
        wait([call.future], call.seconds_left)
        return unchanged.copy()

    def _pieces(self, source: _Source) -> Iterator[News]:
        stream, seen = source.stream, json.loads(source.known.checkpoint)
        if stream.kind == "delta":
            return commits.read(stream, seen)
        return lines.read(stream, seen, self.folder, records.event if stream.kind == "events" else records.job_run)

    def _read(self, sources: Sequence[_Source]) -> Iterator[list[_Source]]:
        """Read in rounds, so that only a piece of each source at hand is in memory.

        Yield the sources that are finished, before waiting for those that are slow.
        """
        unchanged = self._unchanged([it for it in sources if not it.problem])
        pieces = {it: self._pieces(it) for it in sources if not it.problem and it not in unchanged}
        waiting, unfinished = deque(pieces), list(sources)
        calls: dict[_Source, BackgroundCall[News | None]] = {}
        while unfinished:
            if waiting:
                room = max(1, self.settings.max_concurrent_streams - len(calls))
                turn = [waiting.popleft() for _ in range(min(room, len(waiting)))]
                for source in turn:
                    calls[source] = BackgroundCall(partial(next, pieces[source], None), self.timeout)
                wait([calls[source].future for source in turn], self.patience)
            else:
                yield [it for it in unfinished if it not in calls]
                unfinished = list(calls)
                soonest = min((call.seconds_left for call in calls.values()), default=0)
                wait([call.future for call in calls.values()], soonest, FIRST_COMPLETED)
            ended = [source for source, call in calls.items() if call.future.done() or not call.seconds_left]
            read = [(source, news) for source in ended if (news := self._piece(source, calls.pop(source)))]
            if read:
                with transaction(self.store, write=True) as (connection, _):
                    waiting += [source for source, news in read if self._save(connection, source, news)]

    def _piece(self, source: _Source, call: BackgroundCall[News | None]) -> News | None:
        if not call.future.done():
            source.problem = self._timeout_problem(source.stream)
            return None
        try:
            return call.result()
        except Exception as error:  # A log is another program's file, and may hold anything.
            self._fail(source, error)
            return None

    def _timeout_problem(self, stream: Stream) -> Problem:
        hint = "Check that its disk answers, or raise the timeout under activity and the scheduler's --timeout."
        message = f"reading {stream.name} was given up after {self.settings.timeout}"
        return Problem(Code.STOPPED, message, hint).redacted(self.request.redact)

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
                if rhythm.age_is_estimated:
                    self.found.notes.append(f"{known.name}: {ESTIMATED_AGE}")
                elif not rhythm.loads:
                    self.found.notes.append(f"{known.name}: its log has no write, so there is no verdict")
            elif known.kind == "events" and not source.problem:
                verdicts += runs.verdicts(connection, self.judge, known)
            own = Replayed(Ledger(connection, known.name, now))
            own.added = memory.added
            for verdict in verdicts:
                load = rhythm.judged.get(id(verdict[1])) if rhythm else None
                self._record(own, verdict, self._delta_version(source, load))
            due = 0 if self.request.as_at or any(reading.fails.any() for _, reading in verdicts) else due
            state = [source.problem and source.problem.brief, due, known.id, known.checkpoint]
            connection.execute("UPDATE sources SET error = ?, due = iif(checkpoint = ?4, ?2, 0) WHERE id = ?3", state)

    def _delta_version(self, source: _Source, load: Load | None) -> tuple[Log, int] | None:
        """Return the table's log, with the version that the load left, or else the newest."""
        if source.problem or source.stream.kind != "delta":
            return None
        version = load.version if load else json.loads(source.known.checkpoint).get("version")
        return Log(source.stream.name, source.stream.path), version

    def _record(self, memory: Replayed, verdict: Verdict, delta: tuple[Log, int] | None) -> None:
        """Store it as a scan. What fails is judged by every collection, so its reminders are queued here too."""
        (filing, reading), ledger = verdict, memory.ledger
        outcome = (Task(reading.monitor, [reading.measure], Slot(filing.at, None)), filing, [reading])
        record(memory, Job(ledger.table, (), None, whole=False), self.request, [outcome], self.store, 0, delta)
        self.found.readings.append(reading)
        if self.settings.remind and self.request.notify and (reading.problem or reading.fails.any()):
            desk = Desk(ledger.connection, ledger.now, as_at=self.request.as_at)
            monitor_name = None if reading.problem else reading.monitor.title
            queue_reminders(desk, ledger.table, monitor_name, [reading.monitor], self.request.route)
            desk.post()
