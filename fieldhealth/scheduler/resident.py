"""The scheduler that stays running. APScheduler keeps the time; the store is always asked what is due."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from fieldhealth.core.errors import Code, Problem, ProblemError, StoreError, StoreInterrupted
from fieldhealth.core.text import counted
from fieldhealth.core.tuning import tuning
from fieldhealth.project import Project, ReloadingProject
from fieldhealth.results.display import heading, summary
from fieldhealth.results.readings import Reading
from fieldhealth.results.report import Report
from fieldhealth.scanning import Job, RunOptions, has_failing_windows, next_due
from fieldhealth.scheduler.discovery import TableSearch
from fieldhealth.scheduler.pool import MAX_WORKERS, WorkerPool, log

FIRST_RETRY, LONGEST_RETRY = timedelta(minutes=1), timedelta(hours=1)

Work = Callable[[], datetime | None]  # It returns the time at which it runs next, if any.


class ResidentScheduler:
    """A job has a kind and, if it is for a table or a channel, a name. No job runs twice at once."""

    def __init__(self, project: Project, workers: int, timeout: str) -> None:
        self.project = project
        self._watched: Project | None = None  # The version of the project whose tables have jobs.
        self._scheduled: dict[str, Job] = {}
        self._search = TableSearch()
        self._reloading = ReloadingProject(project)
        self._pool = WorkerPool(workers, timeout)
        self._lock = threading.RLock()
        self._running_jobs: dict[str, datetime] = {}  # When each began.
        self._due_scans: dict[str, datetime] = {}  # When each scan that is planned or under way is due.
        self._news_since: datetime | None = None  # When the alerts that wait for other scans were first seen.
        self._retry_waits: dict[str, timedelta] = {}
        self._store_faults: dict[str, Problem] = {}  # The jobs whose last run could not use the store.
        self._stopped_tables: set[str] = set()  # The tables whose last scan hung or died.
        self._stopping = False
        threads = dict.fromkeys(("project", "discovery", "activity", "alerts", "store alarm"), 1)
        threads |= {"table": self._pool.capacity, "stopped table": workers, "channel": MAX_WORKERS}
        self._clock = BackgroundScheduler(
            executors={kind: ThreadPoolExecutor(number) for kind, number in threads.items()},
            # By default a job that is a second late is dropped, and so is one whose last run has not quite ended.
            job_defaults={"misfire_grace_time": None, "max_instances": 2**31},
            timezone=UTC,
        )

    def start(self) -> None:
        self._clock.start()
        if not self.project.asks_sources:
            self._watch(self.project)
        self._schedule("project", self._tick)

    def stop(self) -> None:
        with self._lock:
            self._stopping = True
        self._pool.stop()
        self._clock.shutdown()
        self._pool.close_idle()
        self.project.store.set_scheduler_alive(alive=False)
        log.info("stopped")

    def _watch(self, project: Project) -> None:
        jobs = {job.table: job for job in project.scheduled()}
        log.info("watching %s of %s", counted(len(jobs), "scheduled table"), project.path)
        for note in project.notes:
            log.info("%s", note)
        with self._lock:
            self.project, self._watched, self._scheduled = project, project, jobs
        for table in jobs:
            self._schedule("table", partial(self._scan, table), table)
        self._schedule("activity", self._collect)

    def _schedule(self, kind: str, work: Work, name: str = "", when: datetime | None = None) -> None:
        job_id = f"{kind} {name}".rstrip()

        def run() -> None:
            with self._lock:
                if job_id in self._running_jobs or self._stopping:
                    return
                self._running_jobs[job_id] = datetime.now(UTC)
            next_run: datetime | None = datetime.now(UTC) + FIRST_RETRY
            try:
                next_run = work()
                self._note_store_fault(job_id, None)
            except StoreInterrupted as error:
                log.warning("%s", error.problems[0].brief)
                next_run = datetime.now(UTC) + timedelta(seconds=tuning.scheduler_tick_seconds)
            except StoreError as error:
                self._note_store_fault(job_id, error.problems[0])
            except ProblemError as error:
                log.error("%s", error)
            except Exception:
                log.exception("a fault in fieldhealth")
            with self._lock:
                del self._running_jobs[job_id]
                self._due_scans.pop(job_id, None)
                if next_run:
                    self._schedule(kind, work, name, next_run)

        with self._lock:
            if not self._stopping:
                # Tables that keep hanging queue apart, so that they never take all the processes again.
                executor = "stopped table" if kind == "table" and name in self._stopped_tables else kind
                when = when or datetime.now(UTC)
                if kind in ("table", "activity"):
                    self._due_scans[job_id] = when
                self._clock.add_job(run, "date", run_date=when, id=job_id, executor=executor, replace_existing=True)

    def _tick(self) -> datetime:
        """Pick up edits of the project, and start the jobs that send reminders and waiting alerts."""
        logged, answered = self._reloading.fault, self._search.answered
        newest = self._reloading.refreshed()
        if self._reloading.fault and self._reloading.fault != logged:
            log.error("the edited project cannot be loaded, so the one before goes on:\n%s", self._reloading.fault)
        self.project.store.set_scheduler_alive(alive=True)
        self._pool.close_idle()
        if self._search.is_due(newest):
            self._schedule("discovery", partial(self._search.run, newest, self._pool))
        # Files that name tables or columns which are not known yet take effect once the sources have been asked.
        if newest is not self._watched and (newest.is_discovered or newest.version == answered):
            newest.follow_edits()
            self._watch(newest)
        self._schedule("alerts", self._prepare_alerts)
        self._start_deliveries()
        return datetime.now(UTC) + timedelta(seconds=tuning.scheduler_tick_seconds)

    def _prepare_alerts(self) -> None:
        """Queue the reminders, and merge the new alerts once the scans that were due with them have ended."""
        dispatcher = self.project.dispatcher
        dispatcher.remind(None)
        if dispatcher.has_news():
            self._news_since = self._news_since or datetime.now(UTC)
            if self._should_wait(self._news_since):
                return
            dispatcher.prepare()
            self._start_deliveries()
        self._news_since = None

    def _should_wait(self, news_since: datetime) -> bool:
        """Alerts wait for the scans that were due before them, but not for one that has already run too long."""
        now = datetime.now(UTC)
        long_ago = now - timedelta(seconds=tuning.alert_wait_seconds)
        if news_since <= long_ago:
            return False
        with self._lock:
            started = [self._running_jobs.get(job, now) for job, due in self._due_scans.items() if due <= news_since]
        return any(start > long_ago for start in started) or self.project.dispatcher.run_is_under_way()

    def _start_deliveries(self) -> None:
        for channel in self.project.dispatcher.channels_with_alerts():
            self._schedule("channel", partial(self._deliver, channel), channel)

    def _scan(self, table: str) -> datetime | None:
        with self._lock:
            project, job = self.project, self._scheduled.get(table)
        if not job:
            return None
        context = project.context()
        report = self._pool.scan(job, context, RunOptions(), recheck=False)
        if any(reading.problem and reading.problem.code == Code.STOPPED for reading in report.readings):
            self._stopped_tables.add(table)
        else:
            self._stopped_tables.discard(table)
        due = min(
            next_due(monitor, context.now) for monitor in job.monitors if monitor.enabled and monitor.is_scheduled
        )
        if has_failing_windows(job, project.store):  # A repair or a late file should not wait for the next window.
            due = min(due, self._again_after(f"table {table}", timedelta(seconds=tuning.revisit_seconds)))
        return self._finish(project, f"table {table}", report, due)

    def _collect(self) -> datetime | None:
        project = self.project
        if not (project.activity and project.activity.is_scheduled):
            return None
        context = project.context()
        report = self._pool.collect(project.activity, context, RunOptions())
        _, due = project.activity.last_and_next_due(context.now, context.zone)
        return self._finish(project, "activity", report, due)

    def _finish(self, project: Project, job_id: str, report: Report, due: datetime) -> datetime:
        """Log the report and return when the job runs next: sooner after an error, and at once after an edit."""
        _log_report(report)
        if report.readings and not self._store_fault():  # The alarm may be left from before a restart.
            self._schedule("store alarm", self._update_store_alarm)
        if report.status == "error":
            self._retry_waits[job_id] = min(2 * self._retry_waits.get(job_id, FIRST_RETRY / 2), LONGEST_RETRY)
            due = min(due, self._again_after(job_id, self._retry_waits[job_id]))
        else:
            self._retry_waits.pop(job_id, None)
        return due if project is self.project else datetime.now(UTC)

    def _again_after(self, job_id: str, wait: timedelta) -> datetime:
        """The wait counts from when the job was due, so that tables that failed together stay due together."""
        now = datetime.now(UTC)
        return now + wait - (now - self._due_scans.get(job_id, now)) % wait

    def _deliver(self, channel: str) -> None:
        delivered = self.project.dispatcher.deliver_to(channel, back_off=True, cancelled=lambda: self._stopping)
        for problem in delivered.problems:
            log.warning("%s", problem)

    def _note_store_fault(self, job_id: str, problem: Problem | None) -> None:
        """Log a job's fault once. A small write may fit where a scan does not, so each job has to succeed again."""
        with self._lock:
            before = self._store_faults.pop(job_id, None)
            if problem:
                self._store_faults[job_id] = problem
        if problem == before:
            return
        if problem:
            log.error("%s", problem)
        self._schedule("store alarm", self._update_store_alarm)

    def _update_store_alarm(self) -> datetime | None:
        alarm, fault = self.project.dispatcher.store_alarm, self._store_fault()
        all_notified = alarm.open(fault) if fault else alarm.resolve()
        if fault or not all_notified or self._store_fault():
            return datetime.now(UTC) + FIRST_RETRY
        return None

    def _store_fault(self) -> Problem | None:
        with self._lock:
            return next(iter(self._store_faults.values()), None)


def _log_report(report: Report) -> None:
    scans: dict[str, list[Reading]] = {}
    for reading in report.readings:
        scans.setdefault(heading(reading), []).append(reading)
    for title, readings in scans.items():
        log.info("%s: %s", title, summary(readings))
    for note in dict.fromkeys(report.notes):
        log.info("%s", note)
    problems = [reading.problem for reading in report.readings if reading.problem]
    for line in dict.fromkeys(map(str, [*problems, *report.problems])):
        log.error("%s", line)
