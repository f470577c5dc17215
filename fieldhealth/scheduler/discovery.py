"""Ask a project's sources for their tables and columns. This runs in a worker process, since a source may hang."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

from fieldhealth.checks import TESTS, Monitor
from fieldhealth.core.errors import ConfigError
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import Moment
from fieldhealth.project import Project
from fieldhealth.results.report import Report
from fieldhealth.scheduler.pool import WorkerPool, log


class TableSearch:
    """The resident scheduler's searches: one after each edit of the project's files, and one every few minutes."""

    def __init__(self) -> None:
        self.answered: object = None  # The version of the project for which a search last ended.
        self._started: object = None
        self._next_at = 0.0
        self._logged: set[str] = set()

    def is_due(self, project: Project) -> bool:
        return project.asks_sources and (project.version != self._started or time.monotonic() >= self._next_at)

    def run(self, project: Project, pool: WorkerPool) -> None:
        """What the search before has logged is not logged again."""
        self._started, self._next_at = project.version, time.monotonic() + tuning.discovery_seconds
        report = discover(project, pool)
        lines = dict.fromkeys(report.notes, logging.INFO) | dict.fromkeys(map(str, report.problems), logging.ERROR)
        for line, level in lines.items():
            if line not in self._logged:
                log.log(level, "%s", line)
        self._logged, self.answered = set(lines), project.version


def discover(project: Project, pool: WorkerPool, at: Moment | None = None) -> Report:
    """The answers go into the store. If the search hangs or dies, the tables that are known are still scanned."""
    tests = [test for test in TESTS.values() if test.__module__ != "__main__"]
    work = partial(_discover, project.loading(), at, tests)
    return pool.call(work, "the search for tables", lambda problem: Report([], problems=[problem]))


def _discover(load: Callable[[], Project], at: Moment | None, tests: Sequence[type[Monitor]]) -> Report:
    """The worker imports the modules of `tests` on receiving them, which registers those that are not built in."""
    try:
        project = load()
        notes = set(project.notes)
        problems = project.discover(at=at)
    except ConfigError as error:
        return Report([], problems=error.problems)
    return Report([], [note for note in project.notes if note not in notes], problems=problems)
