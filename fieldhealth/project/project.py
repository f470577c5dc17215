"""What can be done with a project: run it, check it, and ask about its past."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from fieldhealth import sql
from fieldhealth.checks import Level, Monitor, Volume
from fieldhealth.checks.options import SQL_NAMES
from fieldhealth.errors import Code, ConfigError, Problem, ProblemError, suggest
from fieldhealth.models import listed
from fieldhealth.project.loader import Loader
from fieldhealth.project.schema import DEFAULT_STORE
from fieldhealth.report import Report
from fieldhealth.scanning import (
    NOTHING_ENABLED,
    Job,
    Plan,
    Request,
    Roster,
    WindowSetting,
    as_data,
    identities,
    run,
    tables_named,
    train,
)
from fieldhealth.sources import Source
from fieldhealth.store import Store
from fieldhealth.text import quoted
from fieldhealth.windows import Moment

FilePath = str | os.PathLike[str]


class Project:
    """The tables and monitors of a project file. Make one with `Project.load`."""

    def __init__(self, loaded: Loader, store: FilePath | None = None) -> None:
        self.path, self.notes = loaded.path.absolute(), loaded.notes
        self._jobs, self._problems, self._redact = loaded.jobs, loaded.problems, loaded.substitutions.redact
        named = Path(os.path.expanduser(loaded.settings.store))
        if loaded.env and named == Path(DEFAULT_STORE):
            named = named.with_name(f"{loaded.env}.db")
        self.store = Store(store or self.path.parent / named)
        series = {
            table: {monitor.title: identities(table, monitor)[-1] for monitor in monitors}
            for table, monitors in self.tables.items()
        }
        self._request = Request(roster=Roster(self.path, series), others=list(self._jobs.values()), redact=self._redact)

    @classmethod
    def load(
        cls,
        path: FilePath = "fieldhealth.yaml",
        *,
        env: str | None = None,
        store: FilePath | None = None,
        strict: bool = True,
    ) -> Self:
        """Raises `ConfigError` with all of the files' faults. No table is read.

        If not `strict`, faults are left for `validate` to list among its own, and `run` raises them.
        """
        project = cls(Loader(Path(path, "fieldhealth.yaml") if os.path.isdir(path) else Path(path), env), store)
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
        progress: Callable[[str, int], None] | None = None,
    ) -> Report:
        """Scan these tables, or all, and store the results and incidents.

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
        request = replace(self._request, at=at, window=window, dry_run=dry_run, fail_on=fail_on, now=datetime.now(UTC))
        report = run(jobs, replace(request, progress=progress) if progress else request, self.store)
        report.notes[:0] = self.notes
        return report

    def train(
        self,
        *tables: str,
        monitor: str | Iterable[str] = (),
        at: Moment | None = None,
        sensitivity: float | Iterable[float] = (),
        dry_run: bool = False,
        progress: Callable[[str, int], None] | None = None,
    ) -> list[dict[str, Any]]:
        """Fill the history of auto and cardinality monitors from older rows, and list what would have `fired`.

        `sensitivity` is tried in place of each monitor's own. No incident is touched.
        """
        self._refuse_faults()
        tried = [Volume(auto=True, sensitivity=each).sensitivity for each in listed(sensitivity)]
        request = replace(self._request, at=at, dry_run=dry_run, now=datetime.now(UTC))
        request = replace(request, progress=progress) if progress else request
        jobs = [
            replace(job, monitors=monitors)
            for job in self._select(tables, listed(monitor))
            if (monitors := [each for each in job.monitors if each.learns])
        ]
        if not jobs:
            raise ConfigError.of(Code.NOTHING_TO_DO, "there is no monitor to train", "Give one auto: true.")
        return [row for job in jobs for row in train(job, request, self.store, tried)]

    def validate(self, *, offline: bool = False) -> list[Problem]:
        """What would keep a monitor from running. Offline, no table is opened and SQL is only parsed."""
        problems = list(self._problems)
        jobs = self._select((), [])
        if not (jobs or problems):
            problems.append(NOTHING_ENABLED)
        for job in jobs:
            problems += self._syntax(job) if offline else self._against_table(job)
        return _in_order(problems)

    def monitors(self, *tables: str) -> list[dict[str, Any]]:
        """Each monitor, with the time and status of its newest scan."""
        latest = {(row["table"], row["monitor"]): row for row in self.store.latest()}
        return [
            {
                "table": job.table,
                "monitor": monitor.title,
                "test": monitor.test,
                "column": monitor.subject,
                "mode": monitor.measures()[0].threshold.mode,
                "group_by": list(monitor.grouping),
                "schedule": monitor.period or monitor.schedule,
                **{key: getattr(monitor, key) for key in ("level", "dimension", "enabled", "description")},
                **{key: latest.get((job.table, monitor.title), {}).get(key) for key in ("at", "window", "status")},
            }
            for job in self._named(tables)
            for monitor in job.monitors
        ]

    def sql(self, query: str) -> list[dict[str, Any]]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents` and the project's tables."""
        try:
            return self.store.sql(query, lambda named: tables_named(named, self._request.others, datetime.now(UTC)))
        except ProblemError as error:
            raise type(error)(*(problem.redacted(self._redact) for problem in error.problems)) from None

    def _refuse_faults(self) -> None:
        if self._problems:
            raise ConfigError(*_in_order(self._problems))

    def _named(self, tables: Sequence[str]) -> list[Job]:
        for name in tables:
            if not isinstance(name, str):
                raise ConfigError.of(Code.VALUE, "a table is given by its name", 'Write run("orders", data=frame).')
            if name not in self._jobs:
                hint = suggest(name, self._jobs, "tables")
                raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)} in the project", hint)
        return [self._jobs[name] for name in dict.fromkeys(tables or self._jobs)]

    def _select(self, tables: Sequence[str], names: Sequence[str]) -> list[Job]:
        jobs = self._named(tables)
        for name in names:
            if name not in (known := [monitor.title for job in jobs for monitor in job.monitors]):
                raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)}", suggest(name, known, "monitors"))
        return [
            replace(job, monitors=monitors, whole=not names)
            for job in jobs
            if (monitors := [each for each in job.monitors if each.enabled and (not names or each.title in names)])
        ]

    def _against_table(self, job: Job) -> Iterator[Problem]:
        request = replace(self._request, at="latest" if job.dated else None, now=datetime.now(UTC))
        for task in Plan(job, request, types_only=True).bind().tasks:
            if task.problem:
                yield task.problem
            elif task.why_empty:
                hint = "Check the path; with no delivery there is nothing to check the monitors against."
                yield Problem(Code.NO_SOURCE, task.why_empty, hint, (), job.place(task.title, "source"))

    def _syntax(self, job: Job) -> Iterator[Problem]:
        for monitor in job.monitors:
            for key, text in monitor.expressions.items():
                try:
                    sql.expression(text, SQL_NAMES[key], job.table)
                except ProblemError as error:
                    yield replace(error.problems[0].redacted(self._redact), place=job.place(monitor.title, key))


def _with_data(job: Job, data: Any, batch: bool) -> Job:
    given = as_data(data)
    if isinstance(data, str | os.PathLike) and isinstance(job.data, Source):
        given = job.data.moved(given.path)

    def place(monitor: str, key: str) -> str:
        return "" if key == "source" else job.place(monitor, key)

    return replace(job, data=given, folder=Path(), place=place, batch=batch)


def _in_order(problems: Iterable[Problem]) -> list[Problem]:
    """Each once, by file and line."""
    distinct = {str(problem): problem for problem in problems}.values()
    files = list(dict.fromkeys(problem.place.rpartition(":")[0] for problem in distinct))

    def position(problem: Problem) -> tuple[int, str]:
        file, _, line = problem.place.rpartition(":")
        return files.index(file), line.zfill(9)

    return sorted(distinct, key=position)
