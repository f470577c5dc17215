"""The scheduler. APScheduler keeps the time; what is due is always asked of the store."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from fieldhealth.display import heading, summary
from fieldhealth.errors import Code, ConfigError, ProblemError
from fieldhealth.project import Current, Project
from fieldhealth.report import Report
from fieldhealth.results import Reading
from fieldhealth.scanning import Job, next_due
from fieldhealth.scheduler.crew import Crew, log
from fieldhealth.text import count
from fieldhealth.windows import Moment, as_duration, seconds

TICK_SECONDS = 2  # How often it looks at the project's files and the waiting alerts.
FIRST_RETRY, LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)
MAX_WORKERS = 64

log.addHandler(logging.NullHandler())


class Scheduler:
    """Scans up to `workers` tables side by side, each for at most `timeout`. It logs to the logger "fieldhealth".

    Call `once`, or `start` it in the background and `stop` it, which a `with` block does too.
    """

    def __init__(
        self,
        project: Project | str | os.PathLike[str] = "fieldhealth.yaml",
        *,
        workers: int = 4,
        timeout: str | timedelta = "1h",
    ) -> None:
        self.project = project if isinstance(project, Project) else Project.load(project)
        self.workers, self.timeout = workers, as_duration(timeout)
        if not (1 <= workers <= MAX_WORKERS and seconds(self.timeout)):
            hint = f"Give 1 to {MAX_WORKERS} workers, and a timeout such as 30m."
            raise ConfigError.of(Code.VALUE, f"{workers} workers with {self.timeout} each can scan nothing", hint)
        self._clock: Any = None

    def once(self, at: Moment | None = None) -> Report:
        """Scan every window that is due or was missed, as at a time, and send the alerts."""
        if at == "latest":
            raise ConfigError.of(Code.VALUE, "the scheduler goes by the clock", "Give a time, or use run --at latest.")
        project, crew = self.project, Crew(self.timeout)
        request, jobs = project.request(at=at), project.scheduled()
        timed = [project.activity] if project.activity and project.activity.timed else []
        report = Report([], [*project.notes, *["no monitor has a schedule for the scheduler"] * (not (jobs or timed))])
        project.follow_edits()
        with ThreadPoolExecutor(self.workers) as pool, ThreadPoolExecutor(MAX_WORKERS) as senders:
            try:
                scans = [pool.submit(crew.scan, job, request, project.store, True) for job in jobs]
                scans += [pool.submit(crew.collect, it, request, project.store) for it in timed]
                sending: dict[str, Future[Any]] = {}
                # A table that hangs must not hold back the alerts about the others.
                while wait(scans, TICK_SECONDS).not_done:
                    for name in project.courier.waited_for():
                        if name not in sending or sending[name].done():
                            sending[name] = senders.submit(project.courier.deliver_to, name, patient=True)
            finally:
                crew.dismiss()
        crew.rest()
        for part in (scan.result() for scan in scans):
            report.readings += part.readings
            report.notes += part.notes
            report.problems += part.problems
        return project.notify(report, request)

    def start(self) -> Self:
        from apscheduler.executors.pool import ThreadPoolExecutor as Pool
        from apscheduler.schedulers.background import BackgroundScheduler

        if self._clock:
            return self
        self.project.store.latest(())  # A store that cannot be used is said at once.
        self._crew, self._current = Crew(self.timeout), Current(self.project)
        self._lock, self._running, self._retries = threading.RLock(), set[tuple[str, str]](), dict[str, timedelta]()
        pools = {"table": Pool(self.workers), "channel": Pool(MAX_WORKERS), "project": Pool(1), "activity": Pool(1)}
        # By default a job that is a second late is dropped, and so is one whose last run has not quite ended.
        defaults = {"misfire_grace_time": None, "max_instances": 2**31}
        self._clock = BackgroundScheduler(executors=pools, job_defaults=defaults, timezone=UTC)
        self._clock.start()
        self._announce()
        self._later("project", "", self._tick)
        return self

    def stop(self) -> None:
        """A scan that is under way is given up, and is due again at the next start."""
        if clock := self._clock:
            with self._lock:
                self._clock = None
            self._crew.dismiss()
            clock.shutdown()
            self._crew.rest()
            self._beat(alive=False)
            log.info("stopped")

    __enter__ = start

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _beat(self, alive: bool) -> None:
        with suppress(OSError):  # Before the first scan, the store has no folder.
            (self.project.store.heartbeat.touch if alive else self.project.store.heartbeat.unlink)()

    def _announce(self) -> None:
        jobs = self.project.scheduled()
        self.project.follow_edits()
        log.info("watching %s of %s", count(len(jobs), "scheduled table"), self.project.path)
        for job in jobs:
            self._later("table", job.table, self._scan)
        self._later("activity", "", self._collect)

    def _later(
        self, kind: str, name: str, work: Callable[[str], datetime | None], when: datetime | None = None
    ) -> None:
        """Each table, each channel and the project has one job at most, whose work says when it runs next."""

        def run() -> None:
            with self._lock:
                if (kind, name) in self._running or not self._clock:
                    return
                self._running.add((kind, name))
            again: datetime | None = datetime.now(UTC) + FIRST_RETRY
            try:
                again = work(name)
            except ProblemError as error:
                log.error("%s", error)
            except Exception:
                log.exception("a fault in fieldhealth")
            with self._lock:
                self._running.remove((kind, name))
                if again:
                    self._later(kind, name, work, again)

        with self._lock:
            if self._clock:
                job = {"id": f"{kind} {name}", "executor": kind, "replace_existing": True}
                self._clock.add_job(run, "date", run_date=when or datetime.now(UTC), **job)

    def _scan(self, table: str) -> datetime | None:
        project = self.project
        job: Job | None = next((job for job in project.scheduled() if job.table == table), None)
        if not job:
            return None
        request = project.request()
        report = self._crew.scan(job, request, project.store, recheck=False)
        times = [next_due(monitor, request.now) for monitor in job.monitors if monitor.enabled and monitor.timed]
        return self._after(project, table, report, times)

    def _collect(self, name: str) -> datetime | None:
        project = self.project
        if not (project.activity and project.activity.timed):
            return None
        report = self._crew.collect(project.activity, request := project.request(), project.store)
        return self._after(project, name, report, [project.activity.dues(request.now, request.zone)[1]])

    def _after(self, project: Project, table: str, report: Report, times: list[datetime]) -> datetime:
        """Log it, and say when it runs next."""
        _tell(report)
        if report.status == "error":
            self._retries[table] = min(2 * self._retries.get(table, FIRST_RETRY / 2), LONGEST_RETRY)
            times.append(datetime.now(UTC) + self._retries[table])
        else:
            self._retries.pop(table, None)
        return min(times) if project is self.project else datetime.now(UTC)

    def _deliver(self, channel: str) -> None:
        if problem := self.project.courier.deliver_to(channel, patient=True, go_on=lambda: bool(self._clock)):
            log.warning("%s", problem)

    def _tick(self, _: str) -> datetime:
        before, known = self.project, self._current.fault
        self.project = self._current.refreshed()
        if self.project is not before:
            self._announce()
        elif self._current.fault != known:
            log.error("the edited project cannot be loaded, so the one before goes on:\n%s", self._current.fault)
        self._beat(alive=True)
        self._crew.rest()
        self.project.courier.remind(None)
        for channel in self.project.courier.waited_for():
            self._later("channel", channel, self._deliver)
        return datetime.now(UTC) + timedelta(seconds=TICK_SECONDS)


def _tell(report: Report) -> None:
    scans: dict[str, list[Reading]] = {}
    for reading in report.readings:
        scans.setdefault(heading(reading), []).append(reading)
    for title, readings in scans.items():
        log.info("%s: %s", title, summary(readings))
    problems = [*(it.problem for it in report.readings if it.problem), *report.problems]
    for line in dict.fromkeys([*report.notes, *map(str, problems)]):
        log.log(logging.INFO if line in report.notes else logging.ERROR, "%s", line)
