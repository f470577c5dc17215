"""One collection: register the sources, read what is new in them, evaluate them, and record the results."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from fieldhealth.activity.evaluate import EvaluatedSource, evaluate_sources, needs_evaluation
from fieldhealth.activity.outcomes import OutcomeBuilder
from fieldhealth.activity.reader import LogReader, SourceState
from fieldhealth.activity.settings import Activity
from fieldhealth.activity.streams import Stream, find_streams
from fieldhealth.alerts.reminders import add_reminders
from fieldhealth.checks import Level
from fieldhealth.core.errors import Problem
from fieldhealth.core.text import counted
from fieldhealth.core.windows import before, point_of
from fieldhealth.incidents import retire_all
from fieldhealth.results.readings import Status
from fieldhealth.results.report import Report
from fieldhealth.scanning import Context, RunOptions
from fieldhealth.scanning.record import EvaluatedScan, record
from fieldhealth.sources.delta.log import DeltaVersion
from fieldhealth.sources.versions import VersionedTable
from fieldhealth.store import Outcome, Transaction

SOURCES_PER_TRANSACTION = 200
WHOLE_COLLECTION = "activity collection"  # The table that an incident of the collection itself is filed under.
_NOUNS = {
    "delta": ("commit", "table"),
    "iceberg": ("snapshot", "Iceberg table"),
    "events": ("event", "log"),
    "jobs": ("job run", "export"),
}


class Collected(Report):
    """The report of a collection. `taken` has the number of new commits, events or job runs of each source."""

    def __init__(self, fail_on: Level) -> None:
        super().__init__([], fail_on=fail_on)
        self.taken = Counter[str]()
        self.kinds: dict[str, str] = {}

    @property
    def status(self) -> Status:
        return super().status if self.readings or self.problems else "passed"

    @property
    def summary(self) -> str:
        parts = []
        for kind, sources in Counter(self.kinds.values()).items():
            row_noun, source_noun = _NOUNS[kind]
            rows = sum(number for name, number in self.taken.items() if self.kinds[name] == kind)
            parts.append(f"{counted(rows, f'new {row_noun}')} in {counted(sources, source_noun)}")
        return f"Collected {', '.join(parts) or 'nothing'}."

    def __repr__(self) -> str:
        return f"{self.summary}\n{super().__repr__()}" if self.readings else self.summary


class Collector:
    """Runs one collection."""

    def __init__(self, settings: Activity, context: Context, options: RunOptions) -> None:
        assert context.store
        self.settings, self.store, self.options = settings, context.store, options
        # The project's monitors are not run here, and its retention is not that of what is collected.
        self.context = replace(context, registry=None, retention=None)
        self.as_at = context.as_at(options)
        self.builder = OutcomeBuilder(settings, context, self.as_at)
        self.report = Collected(options.fail_on)

    def run(self) -> Collected:
        report = self.report
        with self.store.read() as tx:
            stored = tx.activity.sources().values()
        known = [source.name for source in stored if source.kind == "delta" and source.is_collected_here]
        tables = [job.table for job in self.context.catalog]
        sources = self._register(find_streams(self.settings, self.context.folder, tables, known, report.notes))
        cutoff = self._cutoff()
        reader = LogReader(self.settings, self.context, self._write, report.taken, report.notes, cutoff)
        with self.store.kept_open():
            for finished in reader.read(sources):
                due = [source for source in finished if needs_evaluation(source, self.builder)]
                for start in range(0, len(due), SOURCES_PER_TRANSACTION):
                    with self._write() as tx:
                        some = due[start : start + SOURCES_PER_TRANSACTION]
                        for evaluated in evaluate_sources(tx, self.builder, some, report.notes):
                            self._record_source(tx, evaluated)
            if cutoff is not None:
                self._prune(sources, cutoff)
        report.notes = [self.context.redact(note, False) for note in report.notes]
        return report

    def is_due(self) -> bool:
        last_due, _ = self.settings.last_and_next_due(self.as_at or self.context.now, self.context.zone)
        with self.store.read() as tx:
            last = tx.activity.last_scheduled_collection()
        return last is None or not point_of(last_due) <= last <= self.builder.now

    def run_as_scheduled(self) -> Report:
        """A collection with an error stays due."""
        self.run()
        if self.store.incidents(WHOLE_COLLECTION):
            self.record_own_outcome(None)
        if self.report.status != "error":
            with self._write() as tx:
                tx.activity.save_scheduled_collection(self.builder.now)
        self.report.notes.append(self.report.summary)
        return self.report

    def record_own_outcome(self, problem: Problem | None) -> Report:
        """A collection that died or was stopped has an incident. The next one that finishes resolves it."""
        with self._write() as tx:
            self._record(tx, self.builder.readable(WHOLE_COLLECTION, problem), None)
        return self.report

    def _write(self) -> AbstractContextManager[Transaction]:
        return self.store.write(as_at=self.as_at)

    def _cutoff(self) -> int | None:
        """A collection as at a later time deletes no more than one of today."""
        if not self.settings.retention:
            return None
        now = min(self.as_at or self.context.now, self.context.now)
        return point_of(before(now, self.settings.retention, self.context.zone))

    def _prune(self, sources: Sequence[SourceState], cutoff: int) -> None:
        for start in range(0, len(sources), SOURCES_PER_TRANSACTION):
            with self._write() as tx:
                for source in sources[start : start + SOURCES_PER_TRANSACTION]:
                    tx.activity.prune(source.stored, cutoff)

    def _register(self, streams: Sequence[Stream]) -> list[SourceState]:
        """Add the new sources to the store, and retire those that the project no longer names."""
        self.report.kinds = {stream.name: stream.kind for stream in streams}
        with self._write() as tx:
            if tx.created_store:
                self.report.notes.append(f"made a new store at {self.store.location}")
            stored = tx.activity.sources()
            for source in stored.values():
                if source.is_collected_here and source.name not in self.report.kinds:
                    tx.activity.retire(source)
                    retire_all(tx, source.name, "it is no longer collected")
                    self.report.notes.append(f"{source.name} is no longer collected")
            tx.outbox.enqueue()
            for stream in streams:
                if not (stream.name in stored and stored[stream.name].is_collected_here):
                    kind = "delta" if stream.is_table else stream.kind  # The store keeps snapshots as commits.
                    stored[stream.name] = tx.activity.register(tx.table(stream.name).stored.id, kind)
        return [SourceState(stream, stored[stream.name]) for stream in streams]

    def _record_source(self, tx: Transaction, evaluated: EvaluatedSource) -> None:
        source = evaluated.source
        for outcome, version in evaluated.outcomes:
            self._record(tx, outcome, _table_at(source, version))
        tx.activity.save_status(source.stored, source.problem.brief if source.problem else None, evaluated.due)

    def _record(self, tx: Transaction, outcome: Outcome, table: VersionedTable | None) -> None:
        """Every collection evaluates a failing source again, so its reminders are queued here too."""
        [reading] = outcome.readings
        record(tx, EvaluatedScan(reading.table, [outcome], versioned=table), self.context, self.options)
        self.report.readings.append(reading)
        if self.settings.remind and self.options.notify and (reading.problem or reading.any_fails):
            name = None if reading.problem else reading.monitor.title
            add_reminders(tx, reading.table, name, [reading.monitor], self.context.route)
            tx.outbox.enqueue()


def _table_at(source: SourceState, version: int | None) -> VersionedTable | None:
    """Return the table's log with this version, or else with the newest."""
    if source.problem or not source.stream.is_table:
        return None
    if source.iceberg:
        return source.iceberg.at(version)
    if version is None:
        version = source.checkpoint.get("version")
    return None if version is None else DeltaVersion(source.stream.log(), version)
