"""Take in what is new in every source, then judge those whose verdict may have changed."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

from fieldhealth.activity import commits, lines, records
from fieldhealth.activity.background import BackgroundCall
from fieldhealth.activity.findings import Findings
from fieldhealth.activity.loads import Load
from fieldhealth.activity.rhythm import LoadRhythm
from fieldhealth.activity.runs import run_outcomes
from fieldhealth.activity.settings import Activity
from fieldhealth.activity.streams import Stream, streams
from fieldhealth.alerts.reminders import add_reminders
from fieldhealth.checks import Level
from fieldhealth.core.errors import Code, Problem, ProblemError, first_line
from fieldhealth.core.text import counted
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import point_of, seconds
from fieldhealth.incidents import retire_all
from fieldhealth.results.readings import Status
from fieldhealth.results.report import Report
from fieldhealth.scanning import Context, RunOptions
from fieldhealth.scanning.learning import apply_learned_bands
from fieldhealth.scanning.record import EvaluatedScan, record
from fieldhealth.sources.delta.log import ESTIMATED_AGE, Log
from fieldhealth.store import Outcome, Transaction
from fieldhealth.store.activity import LogBatch, StoredSource

JUDGED_TOGETHER = 200
WHOLE_COLLECTION = "activity collection"  # The table that an incident of the collection itself is filed under.
_NOUNS = {"delta": ("commit", "table"), "events": ("event", "log"), "jobs": ("job run", "export")}


class Collected(Report):
    """The verdicts of a collection. `taken` has the number of new commits, events or job runs of each source."""

    def __init__(self, fail_on: Level) -> None:
        super().__init__([], fail_on=fail_on)
        self.taken, self.kinds = Counter[str](), dict[str, str]()

    @property
    def status(self) -> Status:
        return super().status if self.readings or self.problems else "passed"

    @property
    def summary(self) -> str:
        rows, sources = Counter[str](), Counter(self.kinds.values())
        for name, number in self.taken.items():
            rows[self.kinds[name]] += number
        parts = (
            f"{counted(rows[it], f'new {_NOUNS[it][0]}')} in {counted(sources[it], _NOUNS[it][1])}" for it in sources
        )
        return f"Collected {', '.join(parts) or 'nothing'}."

    def __repr__(self) -> str:
        return f"{self.summary}\n{super().__repr__()}" if self.readings else self.summary


@dataclass(eq=False)
class _Source:
    stream: Stream
    stored: StoredSource
    problem: Problem | None = None


class Collector:
    """Runs one collection."""

    def __init__(self, settings: Activity, context: Context, options: RunOptions) -> None:
        assert context.store
        self.settings, self.store, self.options = settings, context.store, options
        self.tables = [job.table for job in context.catalog]
        # The project's monitors are not run here, and collected rows have no retention.
        self.context = replace(context, registry=None, retention=None)
        self.findings = Findings(settings, self.context, options)
        self.as_at = context.as_at(options)
        self.timeout = seconds(settings.timeout)
        self.patience = min(tuning.slow_source_seconds, self.timeout)
        self.found = Collected(options.fail_on)

    def run(self) -> Collected:
        with self.store.read() as tx:
            before = [it.name for it in tx.activity.sources().values() if it.kind == "delta" and it.is_collected_here]
        sources = self._register(streams(self.settings, self.context.folder, self.tables, before, self.found.notes))
        with self.store.kept_open():
            for finished in self._read(sources):
                due = [source for source in finished if self._needs_judging(source)]
                for start in range(0, len(due), JUDGED_TOGETHER):
                    with self._write() as tx:
                        self._judge(tx, due[start : start + JUDGED_TOGETHER])
        self.found.notes = [self.context.redact(note, False) for note in self.found.notes]
        return self.found

    def is_due(self) -> bool:
        last_due, _ = self.settings.dues(self.as_at or self.context.now, self.context.zone)
        with self.store.read() as tx:
            last = tx.activity.last_scheduled_collection()
        return last is None or not point_of(last_due) <= last <= self.findings.now

    def run_as_scheduled(self) -> Report:
        """A collection with an error stays due."""
        self.run()
        if self.store.incidents(WHOLE_COLLECTION):
            self.record_own_outcome(None)
        if self.found.status != "error":
            with self._write() as tx:
                tx.activity.save_scheduled_collection(self.findings.now)
        self.found.notes.append(self.found.summary)
        return self.found

    def record_own_outcome(self, problem: Problem | None) -> Report:
        """A collection that died or was stopped has an incident. The next one that ends resolves it."""
        with self._write() as tx:
            self._record(tx, self.findings.readable(WHOLE_COLLECTION, problem), None)
        return self.found

    def _write(self) -> AbstractContextManager[Transaction]:
        return self.store.write("activity", as_at=self.as_at)

    def _needs_judging(self, source: _Source) -> bool:
        due = source.stored.due
        return bool(
            self.as_at or source.problem or source.stored.error or (due is not None and due <= self.findings.now)
        )

    def _register(self, found: Sequence[Stream]) -> list[_Source]:
        self.found.kinds = {stream.name: stream.kind for stream in found}
        with self._write() as tx:
            if tx.created_store:
                self.found.notes.append(f"made a new store at {self.store.path}")
            stored = tx.activity.sources()
            for source in stored.values():
                if source.is_collected_here and source.name not in self.found.kinds:
                    tx.activity.retire(source)
                    retire_all(tx, source.name, "it is no longer collected")
                    self.found.notes.append(f"{source.name} is no longer collected")
            tx.outbox.enqueue()
            for stream in found:
                if not (stream.name in stored and stored[stream.name].is_collected_here):
                    stored[stream.name] = tx.activity.register(tx.table(stream.name).stored.id, stream.kind)
        return [_Source(it, stored[it.name], self._timeout_problem(it) if it.timed_out else None) for it in found]

    def _unchanged(self, sources: Sequence[_Source]) -> set[_Source]:
        """Find the tables that need no reading, in one thread. If that hangs, the rest are read as if changed."""
        unchanged: set[_Source] = set()

        def check() -> None:
            for source in sources:
                seen = json.loads(source.stored.checkpoint)
                if source.stream.kind == "delta" and commits.is_unchanged(source.stream, seen):
                    unchanged.add(source)

        call = BackgroundCall(check, self.patience)
        wait([call.future], call.seconds_left)
        return unchanged.copy()

    def _pieces(self, source: _Source) -> Iterator[LogBatch]:
        stream, seen = source.stream, json.loads(source.stored.checkpoint)
        if stream.kind == "delta":
            return commits.read(stream, seen)
        return lines.read(
            stream, seen, self.context.folder, records.event if stream.kind == "events" else records.job_run
        )

    def _read(self, sources: Sequence[_Source]) -> Iterator[list[_Source]]:
        """Read in rounds, so that only a piece of each source at hand is in memory.

        Yield the sources that are finished, before waiting for those that are slow.
        """
        unchanged = self._unchanged([it for it in sources if not it.problem])
        pieces = {it: self._pieces(it) for it in sources if not it.problem and it not in unchanged}
        waiting, unfinished = deque(pieces), list(sources)
        calls: dict[_Source, BackgroundCall[LogBatch | None]] = {}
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
            read = [(source, batch) for source in ended if (batch := self._piece(source, calls.pop(source)))]
            if read:
                with self._write() as tx:
                    waiting += [source for source, batch in read if self._save(tx, source, batch)]

    def _piece(self, source: _Source, call: BackgroundCall[LogBatch | None]) -> LogBatch | None:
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
        return Problem(Code.STOPPED, message, hint).redacted(self.context.redact)

    def _save(self, tx: Transaction, source: _Source, batch: LogBatch) -> bool:
        """Return whether to go on reading the source."""
        name, before = source.stream.name, source.stored
        is_empty = not (batch.commits or batch.events or batch.job_runs or batch.notes)
        if is_empty and batch.checkpoint == json.loads(before.checkpoint):
            return True
        try:
            saved = tx.activity.save(before, batch)
        except ValueError as error:
            self._fail(source, error.__cause__ or error)
            return False
        if not saved:
            return False
        source.stored, rows = saved
        self.found.taken[name] += rows
        self.found.notes += batch.notes
        if batch.new_table:
            self.found.notes.append(f"{name} is a new table; the one before is {name}#{before.id}")
        return True

    def _fail(self, source: _Source, error: BaseException) -> None:
        said = (
            error.strerror if isinstance(error, OSError) else None
        ) or f"{type(error).__name__}: {first_line(error)}"
        problem = Problem(Code.UNREADABLE, f"cannot read the log of {source.stream.name}", f"{said}.")
        source.problem = (error.problems[0] if isinstance(error, ProblemError) else problem).redacted(
            self.context.redact
        )

    def _judge(self, tx: Transaction, sources: Sequence[_Source]) -> None:
        tables = [source for source in sources if source.stream.kind == "delta" and not source.problem]
        rhythms = {source: LoadRhythm(tx, self.findings, source.stored) for source in tables}
        apply_learned_bands(
            (rhythm.table.history, key, reading) for rhythm in rhythms.values() for key, [reading] in rhythm.outcomes
        )
        for source in sources:
            name, due, outcomes = source.stream.name, None, list[Outcome]()
            if source.problem or source.stored.error:
                outcomes.append(self.findings.readable(name, source.problem))
            if rhythm := rhythms.get(source):
                due = rhythm.conclude()
                outcomes += rhythm.outcomes
                if rhythm.age_is_estimated:
                    self.found.notes.append(f"{name}: {ESTIMATED_AGE}")
                elif not rhythm.loads:
                    self.found.notes.append(f"{name}: its log has no write, so there is no verdict")
            elif source.stream.kind == "events" and not source.problem:
                outcomes += run_outcomes(tx, self.findings, source.stored)
            for outcome in outcomes:
                load = rhythm.judged.get(id(outcome.readings[0])) if rhythm else None
                self._record(tx, outcome, self._delta_version(source, load))
            if self.as_at or any(reading.fails.any() for _, [reading] in outcomes):
                due = 0
            tx.activity.save_verdict(source.stored, source.problem.brief if source.problem else None, due)

    def _delta_version(self, source: _Source, load: Load | None) -> tuple[Log, int] | None:
        """Return the table's log, with the version that the load left, or else the newest."""
        if source.problem or source.stream.kind != "delta":
            return None
        version = load.version if load else json.loads(source.stored.checkpoint).get("version")
        return Log(source.stream.name, source.stream.path), version

    def _record(self, tx: Transaction, outcome: Outcome, delta: tuple[Log, int] | None) -> None:
        """What fails is judged by every collection, so its reminders are queued here too."""
        [reading] = outcome.readings
        record(tx, EvaluatedScan(reading.table, [outcome], delta=delta), self.context, self.options)
        self.found.readings.append(reading)
        if self.settings.remind and self.options.notify and (reading.problem or reading.fails.any()):
            name = None if reading.problem else reading.monitor.title
            add_reminders(tx, reading.table, name, [reading.monitor], self.context.route)
            tx.outbox.enqueue()
