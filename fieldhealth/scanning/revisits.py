"""Read the failing windows of unresolved incidents again, to see whether they have been repaired."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from fieldhealth.checks import Monitor
from fieldhealth.core.text import digest
from fieldhealth.core.windows import TICK, Window
from fieldhealth.metrics import Contents
from fieldhealth.scanning.job import Job, series_digests
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.source_versions import SourceVersions
from fieldhealth.scanning.task import Measurement, Task, profile_of
from fieldhealth.scanning.timing import Slot
from fieldhealth.store import Outcome, TableRepositories
from fieldhealth.store.revisits import Visit, WindowToRevisit

LONGEST_WAIT = timedelta(hours=20) // TICK  # A little under a day, since a daily run does not start on the minute.
MOST_LOOKBACKS = 20  # Lookback windows overlap, so each needs a pass of its own. The others wait for the next run.


class Revisit(NamedTuple):
    monitor: Monitor
    slot: Slot
    last_visit: Visit | None


@dataclass
class Revisits:
    """The windows that one run reads again. `waiting` has those that it leaves for a later run."""

    source: OpenSource
    versions: SourceVersions
    due: dict[tuple[str, Slot], Revisit] = field(default_factory=dict)
    waiting: list[Visit] = field(default_factory=list)
    obsolete: set[Visit] = field(default_factory=set)

    def plan(self, table: TableRepositories, scanned: Sequence[Task]) -> None:
        """Find the windows that are due. Those that the run scans anyway are left out."""
        if not (visits := table.revisits.visits()):
            return
        job = self.source.job
        monitors = {_settings(monitor): monitor for monitor in job.monitors}
        if all(it.monitor in monitors and self._is_unchanged(monitors[it.monitor], it) for it in visits):
            return
        last_visits = {(it.monitor, it.start, it.at): it for it in visits}
        windows = table.revisits.failing_windows()
        found = [
            Revisit(monitor, _slot(start, at), last_visits.pop((settings, start, at), None))
            for settings, monitor in monitors.items()
            for start, at in _failing(job, monitor, windows)
        ]
        skipped = {(task.monitor.title, slot) for task in scanned for slot in task.slots}
        lookbacks = 0
        for revisit in sorted(found, key=lambda it: it.last_visit.read_at if it.last_visit else 0):
            if (revisit.monitor.title, revisit.slot) in skipped:
                continue
            if revisit.last_visit and not self._is_due(revisit.monitor, revisit.last_visit):
                self.waiting.append(revisit.last_visit)
            elif revisit.monitor.period or (lookbacks := lookbacks + 1) <= MOST_LOOKBACKS:
                self.due[revisit.monitor.title, revisit.slot] = revisit
        if job.complete and lookbacks <= MOST_LOOKBACKS:
            self.obsolete = set(last_visits.values())

    def tasks(self) -> list[Task]:
        """Monitors on one clock get the same windows, with one more for each gap, so that they share one pass."""
        tasks = []
        by_clock: dict[str, list[Revisit]] = {}
        for revisit in self.due.values():
            monitor = revisit.monitor
            if self.source.by_day or monitor.has_own_query or profile_of(monitor) or not monitor.period:
                tasks.append(Task(monitor, [revisit.slot]))
            else:
                by_clock.setdefault(series_digests(monitor, self.source.job.table)[0], []).append(revisit)
        for alike in by_clock.values():
            slots, overlapping = _consecutive({revisit.slot for revisit in alike})
            tasks += [Task(monitor, slots) for monitor in {it.monitor.title: it.monitor for it in alike}.values()]
            tasks += [Task(it.monitor, [it.slot]) for it in alike if it.slot in overlapping]
        return tasks

    def changed(self, measurements: Iterable[Measurement]) -> list[list[Measurement]]:
        """The measurements that have rows and differ from the last visit's, by their time and oldest first."""
        by_time: dict[datetime, list[Measurement]] = {}
        for measurement, revisit in self._wanted(measurements):
            has_rows = measurement.numbers and measurement.numbers.in_window.any()
            if has_rows and not (revisit.last_visit and revisit.last_visit.numbers == _numbers(measurement)):
                by_time.setdefault(measurement.task.slot.at, []).append(measurement)
        return [by_time[at] for at in sorted(by_time)]

    def save(self, table: TableRepositories, measurements: Iterable[Measurement]) -> None:
        """Note that the due windows were read, and that the others have waited for one more run."""
        visits = [it._replace(runs_since=it.runs_since + 1) for it in self.waiting if it.source_version is None]
        for measurement, revisit in self._wanted(measurements):
            last = revisit.last_visit
            visits.append(self._visit(measurement, runs_between=min(2 * last.runs_between, 2**20) if last else 1))
        table.revisits.delete(self.obsolete)
        table.revisits.save(visits)

    def save_failures(
        self, table: TableRepositories, measurements: Sequence[Measurement], outcomes: Sequence[Outcome]
    ) -> None:
        """Note what the windows that have just failed were read from."""
        failed = [
            measurement
            for measurement, (key, readings) in zip(measurements, outcomes, strict=True)
            if key.windowed and not measurement.problem and any(reading.incidents for reading in readings)
        ]
        self.save_read(table, failed)

    def save_read(self, table: TableRepositories, measurements: Iterable[Measurement]) -> None:
        table.revisits.save([self._visit(measurement, runs_between=1) for measurement in measurements])

    def _version(self, monitor: Monitor, visit: Visit) -> str | None:
        return self.versions.of(monitor, _slot(visit.start, visit.at))

    def _is_unchanged(self, monitor: Monitor, last: Visit) -> bool:
        return last.source_version is not None and self._version(monitor, last) == last.source_version

    def _is_due(self, monitor: Monitor, last: Visit) -> bool:
        if last.source_version or self._version(monitor, last):
            return not self._is_unchanged(monitor, last)
        return last.runs_since + 1 >= last.runs_between or abs(self.source.now - last.read_at) >= LONGEST_WAIT

    def _wanted(self, measurements: Iterable[Measurement]) -> Iterator[tuple[Measurement, Revisit]]:
        for measurement in measurements:
            if revisit := self.due.get((measurement.task.monitor.title, measurement.task.slot)):
                yield measurement, revisit

    def _visit(self, measurement: Measurement, runs_between: int) -> Visit:
        monitor, slot = measurement.task.monitor, measurement.task.slot
        version = None if measurement.problem else self.versions.of(monitor, slot)
        now = self.source.now
        edges = slot.day.isoformat(), slot.at.isoformat()
        return Visit(_settings(monitor), *edges, version, _numbers(measurement), now, runs_between, 0)


def _failing(job: Job, monitor: Monitor, windows: Sequence[WindowToRevisit]) -> set[tuple[str, str]]:
    """The edges of a monitor's failing windows. No monitor has judged an empty window's rows, so that is everyone's."""
    clock, _, _ = series_digests(monitor, job.table)
    own = [it for it in windows if it.clock == clock and (it.empty or it.monitor == monitor.title)]
    return {(window.start, window.at) for window in own} if job.can_rescan(monitor) else set()


def _slot(start: str, at: str) -> Slot:
    first, last = datetime.fromisoformat(start), datetime.fromisoformat(at)
    return Slot(last, Window(first, last) if first < last else None)


def _consecutive(slots: set[Slot]) -> tuple[list[Slot], list[Slot]]:
    """Return the slots in order, with one for each gap. Those that were given by hand and overlap come second."""
    found, overlapping = list[Slot](), []
    for slot in sorted(slots, key=lambda slot: slot.at):
        if found and slot.day < found[-1].at:
            overlapping.append(slot)
            continue
        if found and found[-1].at < slot.day:
            found.append(Slot.of(Window(found[-1].at, slot.day)))
        found.append(slot)
    return found, overlapping


def _settings(monitor: Monitor) -> str:
    """With other settings, such as a wider bound, the same rows may pass."""
    return digest(repr(monitor))


def _numbers(measurement: Measurement) -> str:
    """A digest of what was measured. A sum of floats differs in its last digits from one pass to the next."""
    if not (numbers := measurement.numbers):
        return ""
    columns = []
    for metric in measurement.task.metrics:
        values = numbers.values[metric]
        if values.dtype.kind == "f":
            mantissas, exponents = np.frexp(values)
            values = np.ldexp(mantissas.round(11), exponents)
        columns.append(values.tolist())
    columns += [summary.hex() for summary in numbers.values.get(Contents(), ()) if summary]
    return digest(numbers.groups.identities, columns)
