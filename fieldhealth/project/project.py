"""What can be done with a project: run it, check it, and ask about its past."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from fieldhealth import sql
from fieldhealth.checks import Level, Monitor
from fieldhealth.errors import Code, ConfigError, Problem, ProblemError, suggest
from fieldhealth.project.loader import Loader
from fieldhealth.report import Report
from fieldhealth.scanning import Job, Plan, Request, Roster, as_data, identities, run, tables_named
from fieldhealth.sources import Source
from fieldhealth.store import Store
from fieldhealth.text import quoted
from fieldhealth.windows import Moment

FilePath = str | os.PathLike[str]


class Project:
    """The tables and monitors of a project file. Make one with `Project.load`."""

    def __init__(self, path: Path, loaded: Loader, store: Store) -> None:
        self.path, self.store = path, store
        self._jobs, self._notes, self._redact = loaded.jobs, loaded.notes, loaded.substitutions.redact
        series = {
            job.table: {each.title: identities(job.table, each)[-1] for each in job.monitors}
            for job in loaded.jobs.values()
        }
        self._roster = Roster(path, series)

    @classmethod
    def load(
        cls, path: FilePath = "fieldhealth.yaml", *, env: str | None = None, store: FilePath | None = None
    ) -> Self:
        """Raises `ConfigError` with all of the files' faults. No table is read."""
        file = Path(path) / "fieldhealth.yaml" if Path(path).is_dir() else Path(path)
        loaded = Loader(file, env)
        named = Path(loaded.settings.store or f".fieldhealth/{env or 'store'}.db").expanduser()
        return cls(file.absolute(), loaded, Store(store or file.parent / named))

    @property
    def tables(self) -> dict[str, Sequence[Monitor]]:
        """The monitors of each table, with the table's defaults filled in."""
        return {name: job.monitors for name, job in self._jobs.items()}

    def run(
        self,
        *tables: str,
        monitor: str | Iterable[str] = (),
        at: Moment | None = None,
        window: tuple[Moment, Moment] | None = None,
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
        jobs = self._select(tables, [monitor] if isinstance(monitor, str) else list(monitor))
        if data is not None or source is not None:
            if len(jobs) > 1 or (data is not None and source is not None):
                hint = "Name the one table that it stands in for, and give either data or a source."
                raise ConfigError.of(Code.CONFLICT, "other data can only replace one table's source", hint)
            given, usual = as_data(source if data is None else data), jobs[0].data
            if isinstance(given, Source) and isinstance(usual, Source):
                given = given.model_copy(update={"null_values": usual.null_values})
            places = {name: place for name, place in jobs[0].places.items() if name}
            jobs = [replace(jobs[0], data=given, folder=Path(), places=places, batch=data is not None)]
        request = replace(self._request(), at=at, window=window, dry_run=dry_run, fail_on=fail_on)
        report = run(jobs, replace(request, progress=progress) if progress else request, self.store)
        report.notes[:0] = map(self._redact, self._notes)
        return report

    def validate(self, *, offline: bool = False) -> list[Problem]:
        """What would keep a monitor from running. Offline, no table is opened and SQL is only parsed."""
        problems: list[Problem] = []
        for job in self._select((), []):
            if offline:
                problems += self._syntax(job)
                continue
            request = replace(self._request(), at="latest" if job.dated else None)
            for task in Plan(job, request, types_only=True).tasks:
                if task.problem:
                    problems.append(task.problem)
                elif task.why_empty:
                    hint = "Check the path; with no delivery there is nothing to check the monitors against."
                    problems.append(Problem(Code.NO_SOURCE, task.why_empty, hint, (), job.places[""]))
        return list(dict.fromkeys(problems))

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
                **monitor.model_dump(include={"level", "dimension", "enabled", "description"}),
                **{key: latest.get((job.table, monitor.title), {}).get(key) for key in ("at", "status")},
            }
            for job in self._named(tables)
            for monitor in job.monitors
        ]

    def sql(self, query: str) -> list[dict[str, Any]]:
        """Run one SELECT, in DuckDB's dialect, over `scans`, `results`, `incidents` and the project's tables."""
        jobs = list(self._jobs.values())
        try:
            return self.store.sql(query, lambda mentions: tables_named(mentions, jobs, datetime.now(UTC)))
        except ProblemError as error:
            raise type(error)(*(problem.redacted(self._redact) for problem in error.problems)) from None

    def _request(self) -> Request:
        return Request(roster=self._roster, others=list(self._jobs.values()), redact=self._redact)

    def _named(self, tables: Sequence[str]) -> list[Job]:
        for name in tables:
            if name not in self._jobs:
                raise ConfigError.of(
                    Code.NOT_FOUND, f"no table {quoted(name)} in the project", suggest(name, self._jobs, "tables")
                )
        return [self._jobs[name] for name in dict.fromkeys(tables or self._jobs)]

    def _select(self, tables: Sequence[str], names: Sequence[str]) -> list[Job]:
        jobs = self._named(tables)
        known = [monitor.title for job in jobs for monitor in job.monitors]
        for name in names:
            if name not in known:
                raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)}", suggest(name, known, "monitors"))
        chosen = [
            replace(job, monitors=monitors, whole=not names)
            for job in jobs
            if (monitors := [each for each in job.monitors if each.enabled and (not names or each.title in names)])
        ]
        if not chosen:
            raise ConfigError.of(Code.NOTHING_TO_DO, "there is no enabled monitor to run", "Add or enable one.")
        return chosen

    def _syntax(self, job: Job) -> Iterable[Problem]:
        for monitor in job.monitors:
            for what, text in monitor.expressions.items():
                try:
                    sql.expression(text, what)
                except ProblemError as error:
                    yield replace(error.problems[0].redacted(self._redact), place=job.places[monitor.title])
