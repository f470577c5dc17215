"""The scheduler. APScheduler keeps the time; what is due is always asked of the store."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, StoreError
from fieldhealth.core.text import counted
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import Moment, as_duration, seconds
from fieldhealth.project import Project, ReloadingProject
from fieldhealth.results.display import heading, summary
from fieldhealth.results.readings import Reading
from fieldhealth.results.report import Report
from fieldhealth.scanning import Job, RunOptions, next_due
from fieldhealth.scheduler.pool import WorkerPool, log

FIRST_RETRY, LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)
MAX_WORKERS = 64

log.addHandler(logging.NullHandler())


class Scheduler:
    """Scans up to `workers` tables side by side, each for at most `timeout`. It logs to the logger "fieldhealth".

    A scan that is slow lets another start beside it, up to four times `workers` in all.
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
        with self.project.dispatcher.watching_store():
            return self._scan_what_is_due(at)

    def _scan_what_is_due(self, at: Moment | None) -> Report:
        project, workers = self.project, WorkerPool(self.workers, self.timeout)
        context, options, jobs = project.context(), RunOptions(at), project.scheduled()
        timed = [project.activity] if project.activity and project.activity.is_scheduled else []
        report = Report([], project.notes)
        if not (jobs or timed):
            report.notes.append("no monitor has a schedule for the scheduler")
        project.follow_edits()
        with ThreadPoolExecutor(workers.capacity) as pool, ThreadPoolExecutor(MAX_WORKERS) as senders:
            try:
                scans = [pool.submit(workers.scan, job, context, options, True) for job in jobs]
                scans += [pool.submit(workers.collect, it, context, options) for it in timed]
                sending: dict[str, Future[Any]] = {}
                # A table that hangs must not hold back the alerts about the others.
                while wait(scans, tuning.scheduler_tick_seconds).not_done:
                    for name in project.dispatcher.waited_for():
                        if name not in sending or sending[name].done():
                            sending[name] = senders.submit(project.dispatcher.deliver_to, name, patient=True)
            finally:
                workers.dismiss()
        workers.rest()
        for part in (scan.result() for scan in scans):
            report.readings += part.readings
            report.notes += part.notes
            report.problems += part.problems
        return project.notify(report, context.as_at(options))

    def start(self) -> Self:
        from apscheduler.executors.pool import ThreadPoolExecutor as Pool
        from apscheduler.schedulers.background import BackgroundScheduler

        if self._clock:
            return self
        try:  # A store that cannot be used is said at once.
            self.project.store.latest(())
            self.project.follow_edits()
        except StoreError as error:
            self.project.dispatcher.store_alarm.open(error.problems[0])
            raise
        self._pool, self._current = WorkerPool(self.workers, self.timeout), ReloadingProject(self.project)
        self._lock, self._running, self._retries = threading.RLock(), set[tuple[str, str]](), dict[str, timedelta]()
        self._store_faults: dict[tuple[str, str], Problem] = {}  # By the job whose last run met it.
        self._stopped_tables: set[str] = set()  # Those whose last scan hung or died.
        pools = {kind: Pool(1) for kind in ("project", "activity", "reminders", "store alarm")}
        pools |= {"table": Pool(self._pool.capacity), "stopped table": Pool(self.workers), "channel": Pool(MAX_WORKERS)}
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
            self._pool.dismiss()
            clock.shutdown()
            self._pool.rest()
            self.project.store.set_scheduler_alive(alive=False)
            log.info("stopped")

    __enter__ = start

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _announce(self) -> None:
        jobs, self._announced = self.project.scheduled(), self.project
        log.info("watching %s of %s", counted(len(jobs), "scheduled table"), self.project.path)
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
                self._note_store_fault((kind, name), None)
            except StoreError as error:
                self._note_store_fault((kind, name), error.problems[0])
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
                # Tables that keep hanging queue apart, so that they never take all the processes again.
                executor = "stopped table" if kind == "table" and name in self._stopped_tables else kind
                job = {"id": f"{kind} {name}", "executor": executor, "replace_existing": True}
                self._clock.add_job(run, "date", run_date=when or datetime.now(UTC), **job)

    def _note_store_fault(self, job: tuple[str, str], problem: Problem | None) -> None:
        """Log a job's fault once. A small write may fit where a scan does not, so each job has to succeed again."""
        with self._lock:
            before = self._store_faults.pop(job, None)
            if problem:
                self._store_faults[job] = problem
        if problem == before:
            return
        if problem:
            log.error("%s", problem)
        self._later("store alarm", "", self._update_store_alarm)

    def _update_store_alarm(self, _: str) -> datetime | None:
        alarm, fault = self.project.dispatcher.store_alarm, self._store_fault()
        all_notified = alarm.open(fault) if fault else alarm.resolve()
        if fault or not all_notified or self._store_fault():
            return datetime.now(UTC) + FIRST_RETRY
        return None

    def _store_fault(self) -> Problem | None:
        with self._lock:
            return next(iter(self._store_faults.values()), None)

    def _scan(self, table: str) -> datetime | None:
        project = self.project
        job: Job | None = next((job for job in project.scheduled() if job.table == table), None)
        if not job:
            return None
        context = project.context()
        report = self._pool.scan(job, context, RunOptions(), recheck=False)
        if any(reading.problem and reading.problem.code == Code.STOPPED for reading in report.readings):
            self._stopped_tables.add(table)
        else:
            self._stopped_tables.discard(table)
        times = [next_due(monitor, context.now) for monitor in job.monitors if monitor.enabled and monitor.is_scheduled]
        return self._after(project, table, report, times)

    def _collect(self, name: str) -> datetime | None:
        project = self.project
        if not (project.activity and project.activity.is_scheduled):
            return None
        report = self._pool.collect(project.activity, context := project.context(), RunOptions())
        return self._after(project, name, report, [project.activity.last_and_next_due(context.now, context.zone)[1]])

    def _after(self, project: Project, table: str, report: Report, times: list[datetime]) -> datetime:
        """Log it, and say when it runs next."""
        _tell(report)
        if report.readings and not self._store_fault():  # The alarm may be left from before a restart.
            self._later("store alarm", "", self._update_store_alarm)
        if report.status == "error":
            self._retries[table] = min(2 * self._retries.get(table, FIRST_RETRY / 2), LONGEST_RETRY)
            times.append(datetime.now(UTC) + self._retries[table])
        else:
            self._retries.pop(table, None)
        return min(times) if project is self.project else datetime.now(UTC)

    def _deliver(self, channel: str) -> None:
        if problem := self.project.dispatcher.deliver_to(channel, patient=True, go_on=lambda: bool(self._clock)):
            log.warning("%s", problem)

    def _remind(self, _: str) -> None:
        self.project.dispatcher.remind(None)

    def _tick(self, _: str) -> datetime:
        known = self._current.fault
        self.project = self._current.refreshed()
        if self._current.fault and self._current.fault != known:
            log.error("the edited project cannot be loaded, so the one before goes on:\n%s", self._current.fault)
        self.project.store.set_scheduler_alive(alive=True)
        self._pool.rest()
        if self.project is not self._announced:
            self.project.follow_edits()
            self._announce()
        self._later("reminders", "", self._remind)
        for channel in self.project.dispatcher.waited_for():
            self._later("channel", channel, self._deliver)
        return datetime.now(UTC) + timedelta(seconds=tuning.scheduler_tick_seconds)


def _tell(report: Report) -> None:
    scans: dict[str, list[Reading]] = {}
    for reading in report.readings:
        scans.setdefault(heading(reading), []).append(reading)
    for title, readings in scans.items():
        log.info("%s: %s", title, summary(readings))
    problems = [*(it.problem for it in report.readings if it.problem), *report.problems]
    for line in dict.fromkeys([*report.notes, *map(str, problems)]):
        log.log(logging.INFO if line in report.notes else logging.ERROR, "%s", line)
