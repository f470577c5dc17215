"""Tell whether the data that a monitor reads has changed, without reading it."""

from contextlib import suppress
from datetime import datetime

from fieldhealth.checks import Compare, Monitor, Reference
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import digest
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import profile_of
from fieldhealth.scanning.timing import Slot
from fieldhealth.scanning.within import earlier_days
from fieldhealth.sources import Source, source_version
from fieldhealth.sources.buckets.answers import current_answers
from fieldhealth.sql import sandbox


class SourceVersions:
    def __init__(self, source: OpenSource) -> None:
        self._source, self._answers = source, current_answers()
        self._known: dict[tuple[str, datetime | None], str | None] = {}
        self._of_monitors: dict[tuple[str, datetime | None], str | None] = {}

    def of(self, monitor: Monitor, slot: Slot) -> str | None:
        """A digest of its own table and of those that it names, or None if one of them cannot show a change."""
        key = monitor.title, slot.day if self._source.by_day else None
        if key not in self._of_monitors:
            self._of_monitors[key] = self._of_monitor(monitor, slot)
        return self._of_monitors[key]

    def _of_monitor(self, monitor: Monitor, slot: Slot) -> str | None:
        own = self._source.job
        if not own.rereadable or profile_of(monitor):
            return None
        named = _tables_named(monitor, own.table) - {own.table.lower()}
        others = [job for job in self._source.context.catalog if job.table.lower() in named] if named else []
        versions = [self._of_table(job, slot.day) for job in (own, *others)]
        with suppress(ProblemError):  # The monitor reports it when it is measured.
            versions += [self._of_table(own, day) for day in earlier_days(own, monitor, slot)]
        return digest(versions) if all(versions) else None

    def _of_table(self, job: Job, day: datetime) -> str | None:
        key = job.table, day if job.dated else None
        if key not in self._known and isinstance(job.data, Source):
            self._known[key] = source_version(job.data.on(day), job.folder, self._source.opened_ns, self._answers)
        return self._known.get(key)


def _tables_named(monitor: Monitor, table: str) -> set[str]:
    names = {monitor.to.partition(".")[0].lower()} if isinstance(monitor, Reference) else set()
    if isinstance(monitor, Compare):
        names.add(monitor.to.lower())
    for key, text in monitor.expressions.items():
        with suppress(ProblemError):  # The monitor reports it when it is measured.
            names |= sandbox.check(key, text, table).tables
    return names
