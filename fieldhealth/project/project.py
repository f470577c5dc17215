"""What can be done with a project: run it, check it, and ask about its past."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl

from fieldhealth.checks import Level, Profile, Volume, rank
from fieldhealth.core.errors import Code, ConfigError, Problem, StoreInterrupted, redacting, suggest
from fieldhealth.core.models import listed
from fieldhealth.core.progress import report_step
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import Moment
from fieldhealth.project import listings
from fieldhealth.project.loaded import FilePath, LoadedProject
from fieldhealth.project.loader import Loader
from fieldhealth.project.selection import named_jobs, select, with_data
from fieldhealth.project.validation import validate
from fieldhealth.results.report import Report
from fieldhealth.scanning import Context, Progress, RunOptions, WindowSetting, as_data, run, run_interval, tables_named

if TYPE_CHECKING:  # A plain run needs none of these, so they are imported where they are used.
    from fieldhealth.activity.collector import Collected
    from fieldhealth.explain import IncidentRows
    from fieldhealth.profiling.summary import Summary
    from fieldhealth.project.monitor_editor import MonitorEditor
    from fieldhealth.project.overview import Overview

R = TypeVar("R", bound=Report)


class Project(LoadedProject):
    """The tables and monitors of a project file. Make one with `Project.load`."""

    def run(
        self,
        *tables: str,
        monitor: str | Iterable[str] = (),
        at: Moment | None = None,
        since: Moment | None = None,
        window: WindowSetting | None = None,
        data: Any = None,
        source: FilePath | None = None,
        fail_on: Level = "info",
        dry_run: bool = False,
        notify: bool = True,
        progress: Progress | None = None,
    ) -> Report:
        """Scan these tables, or all, store the results and incidents, and send the alerts.

        `at` stands for now; "latest" picks the newest whole window that has rows. `source` is another path
        for one table. `data` is one window's rows: it is scanned whole, and filed under the window that `at`
        selects or under `window`. `progress` is called with the table's name and each batch's row count.
        With `since`, every window that ended after that time is scanned, and not only the last one.
        """
        if not isinstance(data, str | os.PathLike | None):
            data = as_data(data)  # A stream can be read only once.
        problems = self._prepare(tables, at, not dry_run, source if data is None else data, alarm=notify)
        if problems and not self._jobs:
            raise ConfigError(*problems)
        jobs = self._scannable(select(self._jobs, tables, [monitor] if isinstance(monitor, str) else list(monitor)))
        if problems and not jobs:
            raise ConfigError(*problems)
        if data is not None or source is not None:
            if len(jobs) > 1 or (data is not None and source is not None):
                hint = "Name the one table that it stands in for, and give either data or a source."
                raise ConfigError.of(Code.CONFLICT, "other data can only replace one table's source", hint)
            jobs = [with_data(job, source if data is None else data, batch=data is not None) for job in jobs]
        context, options = self.context(progress), RunOptions(at, window, dry_run, fail_on, notify)
        with self.store.kept_open():
            scan = partial(run if since is None else partial(run_interval, since), jobs, context, options)
            try:
                report = self._with_alerts(scan, context, options)
            except StoreInterrupted:  # What was recorded before is replaced, since the run is as at the same time.
                report = self._with_alerts(scan, context, options)
        report.problems += problems
        return report

    def collect(self, *, at: Moment | None = None, fail_on: Level = "info", notify: bool = True) -> "Collected":
        """Take in what is new in the logs under `activity`, judge the tables and pipelines, and send the alerts."""
        from fieldhealth.activity.collector import Collector

        self._require_valid()
        rank(fail_on)  # This raises on an unknown level.
        if not (self.activity and self.activity.has_sources):
            hint = "Name Delta or Iceberg tables or event logs, as in activity: {delta: [lake/*]}."
            raise ConfigError.of(Code.NOTHING_TO_DO, "the project has nothing to collect", hint)
        context, options = self.context(), RunOptions(at, fail_on=fail_on, notify=notify)
        return self._with_alerts(Collector(self.activity, context, options).run, context, options)

    def train(
        self,
        *tables: str,
        monitor: str | Iterable[str] = (),
        at: Moment | None = None,
        sensitivity: float | Iterable[float] = (),
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> list[dict[str, Any]]:
        """Fill the history of auto and cardinality monitors from older rows, and list what would have `fired`.

        `sensitivity` is tried in place of each monitor's own. No incident is touched.
        """
        from fieldhealth.scanning.preview import train

        self._prepare(tables, at, not dry_run)
        # A monitor's model checks the range of each value.
        sensitivities = [Volume(auto=True, sensitivity=value).sensitivity for value in listed(sensitivity)]
        context, options = self.context(progress), RunOptions(at, dry_run=dry_run)
        jobs = [
            replace(job, monitors=monitors)
            for job in self._scannable(select(self._jobs, tables, listed(monitor)))
            if (monitors := [each for each in job.monitors if each.learns])
        ]
        if not jobs:
            raise ConfigError.of(Code.NOTHING_TO_DO, "there is no monitor to train", "Give one auto: true.")
        return [row for job in jobs for row in train(job, context, options, sensitivities)]

    def profile(
        self, *tables: str, at: Moment | None = None, full: bool = False, progress: Progress | None = None
    ) -> list["Summary"]:
        """Refresh the profiles of these tables, or all, and give the newest window of each.

        With `full`, every window that the source has is profiled again. A named table that has no profile gets a
        snapshot, which is not stored.
        """
        from fieldhealth.scanning.adhoc import refreshed_summary

        self._prepare(tables, at, keep=True)
        context, options = self.context(progress), RunOptions(at, full_profile=full)
        with redacting(self._redact):
            summaries = [
                refreshed_summary(job, context, options)
                for job in self._scannable(named_jobs(self._jobs, tables))
                if tables or any(isinstance(monitor, Profile) and monitor.enabled for monitor in job.monitors)
            ]
        if not summaries:
            raise ConfigError.of(Code.NOTHING_TO_DO, "no table has a profile", "Give one profile: {}, or name a table.")
        return summaries

    def validate(self, *, offline: bool = False) -> list[Problem]:
        """What would keep a monitor from running. Offline, no table is opened and SQL is only parsed."""
        found = [] if offline else self.discover(keep=False)
        report_step("checking the monitors")
        return validate(self._loaded, self.context(), self.dispatcher, offline, found)

    def expansion(self) -> list[dict[str, Any]]:
        """Each `table` that is not written out in full, with its `timestamp` and the names of its `monitors`."""
        self._known_jobs()
        return listings.expansion(self._loaded)

    def monitors(self, *tables: str) -> list[dict[str, Any]]:
        """Each monitor, with the window and status of its newest scan, and its last and next run."""
        return list(listings.monitors(named_jobs(self._known_jobs(), tables), self._loaded))

    def find_monitors(self, search: str | None = None, **filters: Any) -> tuple[list[dict[str, Any]], int]:
        """One page of `monitors`, and the number of all that match. `MonitorSearch.find` has the filters."""
        return self.overview.monitors.find(search, **filters)

    def health(self, days: int = 30, tables: Collection[str] | None = None) -> dict[str, Any]:
        """The score by day and dimension, the tables from worst to best, incident counts, and the scheduler's state."""
        return self.overview.health(days, tables)

    @cached_property
    def overview(self) -> "Overview":
        """It answers what the web page asks about the tables and the monitors."""
        from fieldhealth.project.overview import Overview

        self._known_jobs()
        return Overview(self._loaded, self.context)

    def workshop(self, table: str) -> "MonitorEditor":
        """An editor with which to try out, add and change a table's monitors."""
        from fieldhealth.project.monitor_editor import MonitorEditor

        [job] = named_jobs(self._known_jobs(), [table])
        return MonitorEditor(self.context, self._loaded, job)

    def to_html(self, *, samples: bool = False) -> str:
        """A report in one file. Group keys are the only values from rows in it, unless `samples` is true."""
        from fieldhealth.project.report import html_report

        self.store.require_existing()
        report_step("writing the report")
        return html_report(self.overview, samples)

    def to_odcs(self, table: str | None = None) -> tuple[str, list[str]]:
        """A table's monitors as a data contract in YAML, and notes on those that the standard has no clause for."""
        from fieldhealth.project.contracts.export import export_contract

        self._require_valid()
        jobs = named_jobs(self._jobs, [table] if table else [])
        if len(jobs) != 1:
            raise ConfigError.of(
                Code.MISSING_KEY, "a contract is written for one table", suggest("", self._jobs, "tables")
            )
        with redacting(self._redact), jobs[0].connected():
            return export_contract(jobs[0], self._loaded.tables[jobs[0].table].settings, self._redact)

    def channels(self) -> list[dict[str, Any]]:
        """Each channel, with the alerts that wait for it. A removed channel is listed as long as alerts wait."""
        return list(listings.channels(self.dispatcher))

    def test_channels(self, *names: str) -> dict[str, Problem | None]:
        """Send a test message to these channels, or all, and give what went wrong with each."""
        known = self.dispatcher.channels.named
        if not known:
            hint = 'Add one, as in channels: {team: {url: "${SLACK_URL}", default: true}}.'
            raise ConfigError.of(Code.NOT_FOUND, "the project has no channels", hint)
        for name in names:
            if name not in known:
                raise ConfigError.of(Code.NOT_FOUND, f"no channel {quoted(name)}", suggest(name, known, "channels"))
        return {name: self.dispatcher.test(name) for name in names or known}

    def drop_alerts(self, channel: str) -> int:
        """Give up the alerts that wait for a channel, and say how many there were."""
        return self.dispatcher.outbox.drop(channel)

    def failing_rows(self, incident: int) -> pl.DataFrame:
        """Read all the failing rows of the incident's windows from the source. Warn if the source has changed."""
        from fieldhealth import explain

        with redacting(self._redact):
            rows, notes = explain.failing_rows(self._incident_rows(incident))
        for note in notes:
            warnings.warn(self._redact(note), stacklevel=2)
        return rows

    def export_rows(self, incident: int, path: FilePath) -> dict[str, Any]:
        """Write the failing rows as CSV, Parquet or JSON, by the path's ending. Return `rows`, a count, and `notes`."""
        from fieldhealth import explain

        with redacting(self._redact):
            rows, notes = explain.write_rows(self._incident_rows(incident), Path(path))
        return {"rows": rows, "notes": list(map(self._redact, notes))}

    def explain(self, incident: int) -> dict[str, Any]:
        """What the failing rows have in common, or which slice moved most, as `text`, `conditions` and numbers."""
        from fieldhealth import explain

        with redacting(self._redact), (rows := self._incident_rows(incident)).source.job.connected():
            return explain.explain(rows)

    def sql(self, query: str) -> list[dict[str, Any]]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents`, activity and the tables."""
        tables = partial(tables_named, jobs=list(self._known_jobs().values()), day=datetime.now(UTC), types_only=False)
        with redacting(self._redact):
            return self.store.sql(query, tables, self._loaded.views)

    def notify(self, report: R, as_at: datetime | None) -> R:
        """Send the alerts. A channel that is down gives a note, as its alerts are kept; wrong settings are errors."""
        report_step("sending alerts")
        self.dispatcher.remind(as_at)
        delivered = self.dispatcher.deliver()
        report.notes += delivered.notes
        for problem in delivered.problems:
            if problem.code == Code.CHANNEL:
                report.notes.append(str(problem))
            else:
                report.problems.append(problem)
        report_step("putting the results together")
        return report

    def _use(self, loaded: Loader) -> None:
        super()._use(loaded)
        vars(self).pop("overview", None)

    def _with_alerts(self, work: Callable[[], R], context: Context, options: RunOptions) -> R:
        """Do a run or a collection, and send its alerts. If the store fails, the channels are alerted to that."""
        if options.dry_run:
            report = work()
        elif not options.notify:
            report = work()
            self.dispatcher.prepare(merging=False)
        else:
            with self.dispatcher.watching_store():
                report = self.notify(work(), context.as_at(options))
        report.notes[:0] = self.notes
        return report

    def _incident_rows(self, incident: int) -> "IncidentRows":
        from fieldhealth.explain import IncidentRows

        report_step(f"reading the rows of incident {incident}")
        return IncidentRows.of(self.store.incident(incident), list(self._jobs.values()), self.context())
