"""A project as it was loaded: its jobs, its store, what it has discovered, and how to load it again."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

from fieldhealth.alerts import AlertDispatcher
from fieldhealth.checks import Monitor
from fieldhealth.checks.registry import require_importable
from fieldhealth.core.errors import ConfigError, Problem, StoreError
from fieldhealth.core.progress import report_step
from fieldhealth.core.windows import Moment
from fieldhealth.incidents import reconcile
from fieldhealth.project.discovery import Lookup
from fieldhealth.project.grouping import assign_parents
from fieldhealth.project.loader import Loader
from fieldhealth.project.validation import in_file_order
from fieldhealth.scanning import Context, Job, Progress, Registry
from fieldhealth.sql.dialects.connections import shared_connections
from fieldhealth.store import Store

DEFAULT_FILE = "fieldhealth.yaml"

FilePath = str | os.PathLike[str]


class LoadedProject:
    """The state that the methods of `Project` work on, and that the scheduler and the web page keep up to date."""

    def __init__(self, loaded: Loader) -> None:
        self.path, self.store = loaded.path.absolute(), loaded.store
        self._use(loaded)

    def _use(self, loaded: Loader) -> None:
        self._loaded = loaded
        self._jobs = loaded.jobs
        self._redact = loaded.substitutions.redact
        self.notes = loaded.notes
        self.activity = loaded.activity
        self.store.project = loaded.store.project
        tables = {name: job.monitors for name, job in self._jobs.items()}
        group = partial(assign_parents, list(self._jobs.values()), self.path.parent)
        self.dispatcher = AlertDispatcher(self.store, loaded.channels, tables, self._command_options(), group)
        self.store.deliver = self.dispatcher.problems_of_delivery
        self._context = Context(
            self.store,
            self.path.parent,
            catalog=list(self._jobs.values()),
            registry=Registry(self._jobs),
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
        """Load a project without reading any table. `ConfigError` lists all the problems of its files.

        If `strict` is false, loading succeeds anyway: `validate` then lists those problems, and `run` raises them.
        """
        file = Path(path, DEFAULT_FILE) if os.path.isdir(path) else Path(path)
        project = cls(Loader(file, env, str(Store(store).path or store) if store else None))
        if strict:
            project._require_valid()
        return project

    @property
    def tables(self) -> dict[str, Sequence[Monitor]]:
        """The monitors of each table, with the table's defaults filled in."""
        return {name: job.monitors for name, job in self._known_jobs().items()}

    def discover(self, *tables: str, at: Moment | None = None, data: Any = None, keep: bool = True) -> list[Problem]:
        """Ask the sources what `discover`, `each` and `timestamp: auto` stand for, as a run does first.

        The answers go into the store if `keep` is true. Return the problems, none of which stops another table.
        """
        if self.asks_sources:
            report_step("looking for tables and columns")
            with shared_connections():
                self._use(self._loaded.again(Lookup(tables, at, data)))
            if keep:
                self._require_valid()
                self._loaded.discovery.save()
        return self.discovery_problems

    @property
    def is_discovered(self) -> bool:
        """Whether all that the files leave to the sources is known."""
        return self._loaded.discovery.is_complete

    @property
    def discovery_problems(self) -> list[Problem]:
        return in_file_order(problem.redacted(self._redact) for problem in self._loaded.discovery.problems)

    @property
    def asks_sources(self) -> bool:
        """Whether it has `discover`, `each` or `timestamp: auto`."""
        return self._loaded.discovery.is_used

    def context(self, progress: Progress | None = None) -> Context:
        return replace(self._context, now=datetime.now(UTC), progress=progress or self._context.progress)

    def scheduled(self) -> list[Job]:
        self._require_valid()
        jobs = [job for job in self._jobs.values() if any(each.enabled and each.is_scheduled for each in job.monitors)]
        require_importable(monitor for job in jobs for monitor in job.monitors)
        return self._scannable(jobs)

    def follow_edits(self) -> None:
        """Update the incidents of renamed and removed monitors now, since the next scan may be a month away."""
        if self.store.exists():
            with self.store.write() as tx:
                reconcile(tx, self._context.registry or {})
                tx.outbox.enqueue()

    def fingerprint(self) -> dict[Path | str, tuple[int, ...]]:
        """A value that changes whenever one of the project's files does."""
        return self._loaded.fingerprint()

    def reloaded(self) -> Self:
        return self.loading()()

    def loading(self) -> Callable[[], Self]:
        """A call that loads the project from its files as they are then. It can be sent to another process."""
        return partial(type(self).load, self.path, env=self._loaded.env, store=self._loaded.given_store)

    @cached_property
    def version(self) -> object:
        """It is the same for two loads of the same files, whatever was discovered between them."""
        return {path: state for path, state in self.fingerprint().items() if path != self.store.location}

    def follow_store(self) -> None:
        """Take over what another process has discovered."""
        self._use(self._loaded.again(keeping=False))

    def _known_jobs(self) -> dict[str, Job]:
        """Ask the sources only if the store lacks an answer, as before the first run."""
        if not (self._loaded.discovery.is_complete or self._loaded.discovery.lookup):
            self.discover(keep=False)
        return self._jobs

    def _prepare(
        self, tables: Sequence[str], at: Moment | None, keep: bool, data: Any = None, alarm: bool = False
    ) -> list[Problem]:
        """Check the files and discover what they leave open. With `alarm`, the channels hear of a broken store."""
        self._require_valid()
        named = [name for name in tables if isinstance(name, str)]  # Anything else is refused when tables are selected.
        if data is not None and not tables and len(self._jobs) == 1:
            named = list(self._jobs)
        try:
            problems = self.discover(*named, at=at, data=data if len(named) == 1 else None, keep=keep)
        except StoreError as error:
            if alarm and keep:
                self.dispatcher.store_alarm.report(error)
            raise
        self._require_valid()
        return problems

    def _scannable(self, jobs: Sequence[Job]) -> list[Job]:
        """A table whose timestamp could not be chosen gives that error. It must not be scanned whole in its place."""
        unresolved = self._loaded.discovery.unresolved
        return [replace(job, data=unresolved[job.table]) if job.table in unresolved else job for job in jobs]

    def _command_options(self) -> str:
        """The options that a command needs to find this project."""
        config = None if self.path.name == DEFAULT_FILE else self.path
        given = {"-c": config, "--env": self._loaded.env, "--store": self._loaded.given_store and self.store.location}
        return "".join(f" {option} {shlex.quote(str(value))}" for option, value in given.items() if value)

    def _require_valid(self) -> None:
        if self._loaded.problems:
            raise ConfigError(*in_file_order(self._loaded.problems))
