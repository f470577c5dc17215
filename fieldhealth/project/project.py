"""What can be done with a project: run it, check it, and ask about its past."""

import os
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from zoneinfo import ZoneInfo

import polars as pl

from fieldhealth.alerts import AlertDispatcher
from fieldhealth.checks import Level, Monitor, Profile, Volume, rank
from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, redacting, suggest
from fieldhealth.core.models import listed
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import Moment
from fieldhealth.incidents import reconcile
from fieldhealth.profiling.summary import Summary
from fieldhealth.project import overview
from fieldhealth.project.loader import Loader
from fieldhealth.project.validation import in_order, syntax
from fieldhealth.results.report import Report
from fieldhealth.scanning import (
    NOTHING_ENABLED,
    Context,
    Job,
    Progress,
    RunOptions,
    WindowSetting,
    as_data,
    refreshed_summary,
    run,
    series_of,
    tables_named,
    train,
    validate_monitors,
)
from fieldhealth.sources import Source
from fieldhealth.sql import sandbox
from fieldhealth.store import ProjectKey, Store
from fieldhealth.store.activity_views import Views

if TYPE_CHECKING:  # A plain run needs none of these, so they are imported where they are used.
    from fieldhealth.activity.collector import Collected
    from fieldhealth.explain import IncidentRows
    from fieldhealth.project.monitor_editor import MonitorEditor

DEFAULT_FILE = "fieldhealth.yaml"
REPORTED, DRAWN = 500, 20  # A report lists so many incidents and monitors, and draws so many of the incidents.

FilePath = str | os.PathLike[str]
R = TypeVar("R", bound=Report)


class Project:
    """The tables and monitors of a project file. Make one with `Project.load`."""

    def __init__(self, loaded: Loader, store: FilePath | None = None) -> None:
        self.activity = loaded.activity
        self.path, self.notes, self._loaded = loaded.path.absolute(), loaded.notes, loaded
        self._jobs, self._problems, self._redact = loaded.jobs, loaded.problems, loaded.substitutions.redact
        self._given_store = Store(store).path if store else None
        self.store = Store(self._given_store or loaded.store_path)
        self.store.project = ProjectKey.of(loaded.name, self.path, self.store.path, list(self._jobs))
        self.dispatcher = AlertDispatcher(self.store, loaded.channels, self.tables, self._command_options())
        self.store.deliver = self.dispatcher.deliver
        self._context = Context(
            self.store,
            self.path.parent,
            catalog=list(self._jobs.values()),
            registry={
                table: {monitor.title: series_of(table, monitor) for monitor in monitors}
                for table, monitors in self.tables.items()
            },
            route=loaded.channels.route,
            redact=self._redact,
            retention=loaded.settings.retention,
            zone=ZoneInfo(loaded.settings.timezone),
        )

    @classmethod
    def load(
        cls,
        path: FilePath = DEFAULT_FILE,
        *,
        env: str | None = None,
        store: FilePath | None = None,
        strict: bool = True,
    ) -> Self:
        """Raises `ConfigError` with all of the files' faults. No table is read.

        If not `strict`, faults are left for `validate` to list among its own, and `run` raises them.
        """
        project = cls(Loader(Path(path, DEFAULT_FILE) if os.path.isdir(path) else Path(path), env), store)
        if strict:
            project._refuse_faults()
        return project

    @property
    def tables(self) -> dict[str, Sequence[Monitor]]:
        """The monitors of each table, with the table's defaults filled in."""
        return {name: job.monitors for name, job in self._jobs.items()}

    def run(
        self,
        *tables: str,
        monitor: str | Iterable[str] = (),
        at: Moment | None = None,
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
        selects or under `window`. `progress` hears the table's name and the rows of each batch.
        """
        self._refuse_faults()
        jobs = self._select(tables, [monitor] if isinstance(monitor, str) else list(monitor))
        if data is not None or source is not None:
            if len(jobs) > 1 or (data is not None and source is not None):
                hint = "Name the one table that it stands in for, and give either data or a source."
                raise ConfigError.of(Code.CONFLICT, "other data can only replace one table's source", hint)
            jobs = [_with_data(job, source if data is None else data, batch=data is not None) for job in jobs]
        context, options = self.context(progress), RunOptions(at, window, dry_run, fail_on, notify)
        return self._alerting(partial(run, jobs, context, options), context, options)

    def collect(self, *, at: Moment | None = None, fail_on: Level = "info", notify: bool = True) -> "Collected":
        """Take in what is new in the logs under `activity`, judge the tables and pipelines, and send the alerts."""
        from fieldhealth.activity.collector import Collector

        self._refuse_faults()
        rank(fail_on)
        if not (self.activity and (self.activity.delta or self.activity.event_logs or self.activity.job_runs)):
            hint = "Name Delta tables or event logs, as in activity: {delta: [lake/*]}."
            raise ConfigError.of(Code.NOTHING_TO_DO, "the project has nothing to collect", hint)
        context, options = self.context(), RunOptions(at, fail_on=fail_on, notify=notify)
        return self._alerting(Collector(self.activity, context, options).run, context, options)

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
        self._refuse_faults()
        tried = [Volume(auto=True, sensitivity=each).sensitivity for each in listed(sensitivity)]
        context, options = self.context(progress), RunOptions(at, dry_run=dry_run)
        jobs = [
            replace(job, monitors=monitors)
            for job in self._select(tables, listed(monitor))
            if (monitors := [each for each in job.monitors if each.learns])
        ]
        if not jobs:
            raise ConfigError.of(Code.NOTHING_TO_DO, "there is no monitor to train", "Give one auto: true.")
        return [row for job in jobs for row in train(job, context, options, tried)]

    def profile(
        self, *tables: str, at: Moment | None = None, full: bool = False, progress: Progress | None = None
    ) -> list[Summary]:
        """Refresh the profiles of these tables, or all, and give the newest window of each.

        With `full`, every window that the source has is profiled again. A named table that has no profile gets a
        snapshot, which is not stored.
        """
        self._refuse_faults()
        context, options = self.context(progress), RunOptions(at, full_profile=full)
        with redacting(self._redact):
            found = [
                refreshed_summary(job, context, options)
                for job in self._named(tables)
                if tables or any(isinstance(it, Profile) and it.enabled for it in job.monitors)
            ]
        if not found:
            raise ConfigError.of(Code.NOTHING_TO_DO, "no table has a profile", "Give one profile: {}, or name a table.")
        return found

    def validate(self, *, offline: bool = False) -> list[Problem]:
        """What would keep a monitor from running. Offline, no table is opened and SQL is only parsed."""
        problems = list(self._problems)
        jobs = self._select((), [])
        if not (jobs or problems or self.activity):
            problems.append(NOTHING_ENABLED)
        for job in jobs:
            problems += (syntax if offline else validate_monitors)(job, self.context())
        for name in self._loaded.views or ():
            problems += self._view_faults(name, offline)
        problems += () if offline else filter(None, map(self.dispatcher.unusable, self.dispatcher.channels.named))
        return in_order(problems)

    def monitors(self, *tables: str) -> list[dict[str, Any]]:
        """Each monitor, with the window and status of its newest scan, and its last and next run."""
        return list(overview.monitors(self._named(tables), self.store, self._redact))

    def find_monitors(
        self,
        search: str | None = None,
        *,
        table: str | None = None,
        name: str | None = None,
        test: str | None = None,
        status: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> tuple[list[dict[str, Any]], int]:
        """A page of `monitors`, each with its last scans as `history`, and how many fit. Those with incidents lead."""
        return self._finder.find(search or "", limit, offset, table, name, test, status)

    @cached_property
    def _finder(self) -> overview.MonitorSearch:
        return overview.MonitorSearch(self._jobs, self.store, self._redact)

    @property
    def profiles(self) -> dict[str, Profile]:
        return {
            name: job.monitors[-1]
            for name, job in self._jobs.items()
            if job.monitors and isinstance(job.monitors[-1], Profile)
        }

    def health(self, days: int = 30) -> dict[str, Any]:
        """The score by day and dimension, the tables from worst to best, the incidents' number, and the scheduler."""
        return overview.health(list(self._jobs.values()), self.store, days)

    def workshop(self, table: str) -> "MonitorEditor":
        """To try out, add and change a table's monitors."""
        from fieldhealth.project.monitor_editor import MonitorEditor

        return MonitorEditor(self.context, self._loaded, self._named([table])[0])

    def to_html(self, *, samples: bool = False) -> str:
        """A report in one file. It holds no row values but group keys, unless `samples`."""
        from fieldhealth.results.pages import render

        self.store.require_existing()
        found, (monitors, total) = self.store.incidents(limit=REPORTED), self.find_monitors(limit=REPORTED)
        with self.store.read() as tx:
            courses = [tx.dashboard.incident_history(incident, 90) for incident in found[:DRAWN]]
        drawn = [self.store.incident(it["id"]) | {"course": course} for it, course in zip(found, courses, strict=False)]
        drawn = drawn if samples else [it | {"samples": []} for it in drawn]
        shown = {"incidents": drawn, "others": found[DRAWN:], "monitors": monitors, "total": total}
        return render(
            "report.html", link=None, notices=[], made=datetime.now(UTC).isoformat(), health=self.health(), **shown
        )

    def channels(self) -> list[dict[str, Any]]:
        """Each channel, with the alerts that wait for it. One that has left the project is listed while any do."""
        return list(overview.channels(self.dispatcher))

    def test_channels(self, *names: str) -> dict[str, Problem | None]:
        """Send a test message to these channels, or all, and give what went wrong with each."""
        known = self.dispatcher.channels.named
        if not known:
            raise ConfigError.of(Code.NOT_FOUND, "the project has no channels", "Add one under channels:.")
        for name in (name for name in names if name not in known):
            raise ConfigError.of(Code.NOT_FOUND, f"no channel {quoted(name)}", suggest(name, known, "channels"))
        return {name: self.dispatcher.test(name) for name in names or known}

    def drop_alerts(self, channel: str) -> int:
        """Give up the alerts that wait for a channel, and say how many there were."""
        return self.dispatcher.outbox.drop(channel)

    def failing_rows(self, incident: int) -> pl.DataFrame:
        """All the rows at fault in the incident's windows, read from the source. Warns if that has changed."""
        from fieldhealth import explain

        with redacting(self._redact):
            rows, notes = explain.failing_rows(self._case(incident))
        for note in notes:
            warnings.warn(self._redact(note), stacklevel=2)
        return rows

    def export_rows(self, incident: int, path: FilePath) -> dict[str, Any]:
        """Write those rows as CSV, Parquet or JSON, by the path's ending. Gives their number as `rows`, and `notes`."""
        from fieldhealth import explain

        with redacting(self._redact):
            rows, notes = explain.write_rows(self._case(incident), Path(path))
        return {"rows": rows, "notes": list(map(self._redact, notes))}

    def explain(self, incident: int) -> dict[str, Any]:
        """Where its failing rows gather, or which slice moved most: as `text`, `conditions` and exact numbers."""
        from fieldhealth import explain

        with redacting(self._redact), (case := self._case(incident)).source.job.connected():
            return explain.explain(case)

    def sql(self, query: str) -> list[dict[str, Any]]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents`, activity and the tables."""
        with redacting(self._redact):
            return self._sql(query, types_only=False)

    # The methods below are for the scheduler and the web page.

    def context(self, progress: Progress | None = None) -> Context:
        return replace(self._context, now=datetime.now(UTC), progress=progress or self._context.progress)

    def scheduled(self) -> list[Job]:
        self._refuse_faults()
        return [job for job in self._jobs.values() if any(each.enabled and each.is_scheduled for each in job.monitors)]

    def follow_edits(self) -> None:
        """Follow renamed and removed monitors at once, since no scan may be due for a month."""
        if self.store.exists():
            with self.store.write("incidents") as tx:
                reconcile(tx, self._context.registry or {}, retiring=True)
                tx.outbox.enqueue()

    def notify(self, report: R, as_at: datetime | None) -> R:
        """A channel that is down is a note, since its alerts are kept. One that is set up wrongly is an error."""
        self.dispatcher.remind(as_at)
        for problem in self.dispatcher.deliver():
            if problem.code == Code.CHANNEL:
                report.notes.append(str(problem))
            else:
                report.problems.append(problem)
        return report

    def fingerprint(self) -> dict[Path, tuple[int, int]]:
        """Changes when one of its files does."""
        return self._loaded.fingerprint()

    def reloaded(self) -> Self:
        return self.load(self.path, env=self._loaded.env, store=self._given_store)

    def _alerting(self, work: Callable[[], R], context: Context, options: RunOptions) -> R:
        """Do a run or a collection, and send its alerts. If the store fails, the channels are told of that."""
        if options.dry_run or not options.notify:
            report = work()
        else:
            with self.dispatcher.watching_store():
                report = self.notify(work(), context.as_at(options))
        report.notes[:0] = self.notes
        return report

    def _command_options(self) -> str:
        """The options that a command needs to find this project."""
        config = None if self.path.name == DEFAULT_FILE else self.path
        given = {"-c": config, "--env": self._loaded.env, "--store": self._given_store}
        return "".join(f" {option} {shlex.quote(str(value))}" for option, value in given.items() if value)

    def _sql(self, query: str, types_only: bool) -> list[dict[str, Any]]:
        others = partial(tables_named, jobs=self._context.catalog, day=datetime.now(UTC), types_only=types_only)
        return self.store.sql(query, others, self._loaded.views)

    def _view_faults(self, name: str, offline: bool) -> Iterator[Problem]:
        """Until something is collected, the fields of events are not known."""
        query = f"FROM {sandbox.identifier(name)} LIMIT 0"
        try:
            with redacting(self._redact):
                Views(sandbox.select(query, "the query"), self._loaded.views)
                if self.store.exists() and not offline:
                    self._sql(query, types_only=True)
        except ProblemError as error:
            yield replace(error.problems[0], place=self._loaded.view_places[name])

    def _case(self, incident: int) -> "IncidentRows":
        from fieldhealth.explain import IncidentRows

        return IncidentRows.of(self.store.incident(incident), list(self._jobs.values()), self.context())

    def _refuse_faults(self) -> None:
        if self._problems:
            raise ConfigError(*in_order(self._problems))

    def _named(self, tables: Sequence[str]) -> list[Job]:
        for name in tables:
            if not isinstance(name, str):
                raise ConfigError.of(Code.VALUE, "a table is given by its name", 'Write run("orders", data=frame).')
            if name not in self._jobs:
                hint = suggest(name, self._jobs, "tables")
                raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)} in the project", hint)
        return [self._jobs[name] for name in dict.fromkeys(tables or self._jobs)]

    def _name_as_shown(self, name: str, jobs: Sequence[Job]) -> str:
        """A monitor whose name holds a ${NAME} can also be chosen by its name with the value filled in."""
        titles = (monitor.title for job in jobs for monitor in job.monitors if job.mask.reveal(monitor.title) == name)
        return next(titles, name)

    def _select(self, tables: Sequence[str], names: Sequence[str]) -> list[Job]:
        jobs = self._named(tables)
        names = [self._name_as_shown(name, jobs) for name in names]
        for name in names:
            if name not in (known := [monitor.title for job in jobs for monitor in job.monitors]):
                raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)}", suggest(name, known, "monitors"))
        return [
            replace(job, monitors=monitors, complete=not names)
            for job in jobs
            if (monitors := [each for each in job.monitors if each.enabled and (not names or each.title in names)])
        ]


def _with_data(job: Job, data: Any, batch: bool) -> Job:
    given = as_data(data)
    if isinstance(data, str | os.PathLike) and isinstance(job.data, Source):
        given = job.data.moved(given)

    def place(monitor: str, key: str) -> str:
        return "" if key == "source" else job.place(monitor, key)

    return replace(job, data=given, folder=Path(), place=place, batch=batch)
