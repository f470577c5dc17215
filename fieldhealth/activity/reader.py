"""Read many sources side by side, and store what is new in them. One that hangs or fails holds up no other."""

import json
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from fieldhealth.activity import commits, lines, snapshots
from fieldhealth.activity.settings import Activity
from fieldhealth.activity.streams import Stream
from fieldhealth.core.background import BackgroundCall
from fieldhealth.core.errors import Code, Problem, ProblemError, first_line
from fieldhealth.core.progress import report_step
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import seconds
from fieldhealth.scanning import Context
from fieldhealth.sources.buckets.failures import without_secrets
from fieldhealth.store import Transaction
from fieldhealth.store.activity import LogBatch, StoredSource

if TYPE_CHECKING:
    from fieldhealth.sources.iceberg.snapshots import IcebergVersion

BUSY_SECONDS, BUSY_CHECKS = 0.005, 100


@dataclass(eq=False)
class SourceState:
    """A source during a collection. `problem` is set if it could not be read to its end."""

    stream: Stream
    stored: StoredSource
    problem: Problem | None = None
    iceberg: "IcebergVersion | None" = None  # The table as it was read.

    @property
    def checkpoint(self) -> Any:
        return json.loads(self.stored.checkpoint)


@dataclass
class LogReader:
    """Counts each source's new rows in `taken`, and adds to `notes`."""

    settings: Activity
    context: Context
    write: Callable[[], AbstractContextManager[Transaction]]
    taken: Counter[str]
    notes: list[str]
    cutoff: int | None  # Older events and job runs are past their retention, and are not stored again.

    def read(self, sources: Sequence[SourceState]) -> Iterator[list[SourceState]]:
        """Read in rounds, so that only one batch of each open source is in memory.

        Yield the sources that are finished, before waiting for those that are slow.
        """
        timeout = seconds(self.settings.timeout)
        slow_seconds = min(tuning.slow_source_seconds, timeout)
        for source in sources:
            if source.stream.timed_out:
                self._give_up(source)
            elif source.stream.problem:
                self._fail(source, ProblemError(source.stream.problem))
        changed = _changed([source for source in sources if not source.problem], slow_seconds)
        batches = {source: self._batches(source) for source in changed}
        waiting = deque(changed)
        unfinished = list(sources)
        calls: dict[SourceState, BackgroundCall[LogBatch | None]] = {}
        while unfinished:
            if waiting:
                free_streams = max(1, self.settings.max_concurrent_streams - len(calls))
                starting = [waiting.popleft() for _ in range(min(free_streams, len(waiting)))]
                for source in starting:
                    calls[source] = BackgroundCall(partial(next, batches[source], None), timeout)
                    if source.stream.kind == "delta" and not source.stream.source:
                        _wait_while_busy(calls[source])
                wait([calls[source].future for source in starting], slow_seconds)
            else:
                yield [source for source in unfinished if source not in calls]
                unfinished = list(calls)
                soonest = min((call.seconds_left for call in calls.values()), default=0)
                wait([call.future for call in calls.values()], soonest, FIRST_COMPLETED)
            ended = [source for source, call in calls.items() if call.future.done() or not call.seconds_left]
            read = [(source, batch) for source in ended if (batch := self._result(source, calls.pop(source)))]
            if read:
                with self.write() as tx:
                    waiting += [source for source, batch in read if self._save(tx, source, batch)]

    def _batches(self, source: SourceState) -> Iterator[LogBatch]:
        if source.stream.kind == "delta":
            return commits.read(source.stream, source.checkpoint)
        if source.stream.kind == "iceberg":
            opened = partial(setattr, source, "iceberg")
            return snapshots.read(source.stream, source.checkpoint, self.context.folder, opened)
        return lines.read(source.stream, source.checkpoint, self.context.folder)

    def _result(self, source: SourceState, call: BackgroundCall[LogBatch | None]) -> LogBatch | None:
        if not call.future.done():
            self._give_up(source)
            return None
        try:
            return call.result()
        except Exception as error:  # A log is another program's file, and may hold anything.
            self._fail(source, error)
            return None

    def _save(self, tx: Transaction, source: SourceState, batch: LogBatch) -> bool:
        """Return whether to go on reading the source."""
        name, before = source.stream.name, source.stored
        report_step(f"collecting {self.context.redact(name, False)}")
        if self.cutoff is not None:
            batch.events = [event for event in batch.events if event.point >= self.cutoff]
            batch.job_runs = [run for run in batch.job_runs if run.start >= self.cutoff]
        is_empty = not (batch.commits or batch.events or batch.job_runs or batch.notes)
        if is_empty and batch.checkpoint == source.checkpoint:
            return True
        try:
            saved = tx.activity.save(before, batch)
        except ValueError as error:
            self._fail(source, error.__cause__ or error)
            return False
        if not saved:
            return False
        source.stored, rows = saved
        self.taken[name] += rows
        self.notes += batch.notes
        if batch.new_table:
            self.notes.append(f"{name} is a new table; the one before is {name}#{before.id}")
        return not batch.is_last

    def _give_up(self, source: SourceState) -> None:
        hint = (
            "Check that its disk or server answers, or raise the timeout under activity and the scheduler's --timeout."
        )
        message = f"reading {source.stream.name} was given up after {self.settings.timeout}"
        source.problem = Problem(Code.STOPPED, message, hint).redacted(self.context.redact)

    def _fail(self, source: SourceState, error: BaseException) -> None:
        if isinstance(error, ProblemError):
            problem = error.problems[0]
        else:
            reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {without_secrets(first_line(error))}"
            problem = Problem(Code.UNREADABLE, f"cannot read the log of {source.stream.name}", f"{reason}.")
        source.problem = problem.redacted(self.context.redact)


def _wait_while_busy(call: BackgroundCall[Any]) -> None:
    """Threads that parse at once only fight over the interpreter lock, so the next starts when this one has to wait."""
    for _ in range(BUSY_CHECKS):
        used = time.process_time()
        if wait([call.future], BUSY_SECONDS).done or time.process_time() - used < BUSY_SECONDS / 2:
            return


def _changed(sources: Sequence[SourceState], timeout: float) -> list[SourceState]:
    """Leave out the tables that need no reading. One thread checks them all; if it hangs, the rest count as changed."""
    unchanged: set[SourceState] = set()

    def check() -> None:
        for source in sources:
            if (
                source.stream.kind == "delta"
                and not source.stream.source
                and commits.is_unchanged(source.stream, source.checkpoint)
            ):
                unchanged.add(source)

    wait([BackgroundCall(check, timeout).future], timeout)
    return [source for source in sources if source not in unchanged]
