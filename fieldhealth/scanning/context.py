"""What a run is given, and what the user asked of it."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

from fieldhealth.checks import Level, Monitor
from fieldhealth.core.errors import Redact
from fieldhealth.core.progress import report_scan
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import Moment, parse_moment, with_fixed_offset
from fieldhealth.incidents import MonitorRegistry, Route
from fieldhealth.scanning.job import Job, names_table, no_place
from fieldhealth.scanning.timing import WindowSetting
from fieldhealth.store import Store

Progress = Callable[[str, int], None]  # It gets a table's name, and the number of rows in each batch that was read.


def _redact_nothing(text: str, words: bool) -> str:
    return text


def no_channels(monitor: Monitor, level: Level) -> list[str]:
    return []


@value_class
class Context:
    """The scheduler sends this to other processes, so a project's context must hold no lambda."""

    store: Store | None = None
    folder: Path = field(default_factory=Path)  # Of the project file.
    catalog: Sequence[Job] = ()  # The tables that SQL and references may name.
    registry: MonitorRegistry | None = None  # A script has none.
    route: Route = no_channels
    redact: Redact = _redact_nothing
    progress: Progress = report_scan
    retention: str | None = None
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    def for_table(self, job: Job) -> "Context":
        """The context of one table's scan, without the monitors of the tables that it does not name.

        If it names none, the catalog has only the table itself. So a scan costs no more in a large project.
        """
        own = self._jobs.get(job.table)
        if not (texts := job.texts_naming_tables()):
            return replace(self, catalog=[own] if own else [])
        named = {job.table, *(name for name in self._jobs if names_table(texts, name))}
        return replace(self, catalog=[self._jobs[it.table] if it.table in named else it for it in self._bare_jobs])

    @cached_property
    def _jobs(self) -> dict[str, Job]:
        return {job.table: job for job in self.catalog}

    @cached_property
    def _bare_jobs(self) -> list[Job]:
        return [replace(job, monitors=(), place=no_place) for job in self.catalog]

    def as_at(self, options: "RunOptions") -> datetime | None:
        """The time that the user gave in place of now, if any."""
        return None if options.at in (None, "latest") else parse_moment(options.at, self.zone)

    def time_in(self, zone: ZoneInfo, options: "RunOptions") -> datetime:
        """The time that the user gave, or else now. A time without a zone is in this one."""
        return with_fixed_offset(self.now, zone) if options.at in (None, "latest") else parse_moment(options.at, zone)


@value_class
class RunOptions:
    at: Moment | None = None
    window: WindowSetting | None = None
    dry_run: bool = False
    fail_on: Level = "info"
    notify: bool = True
    full_profile: bool = False  # Profile every window again.
    scheduled: bool = False  # The scheduler is asking.
