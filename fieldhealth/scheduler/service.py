"""The public scheduler, which scans what is due once, or keeps doing so in the background."""

import os
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from fieldhealth.core.errors import Code, ConfigError, StoreError
from fieldhealth.core.progress import report_step
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import Moment, as_duration, seconds
from fieldhealth.project import Project
from fieldhealth.results.report import Report
from fieldhealth.scanning import RunOptions, merged_notes
from fieldhealth.scheduler.discovery import discover
from fieldhealth.scheduler.pool import MAX_WORKERS, WorkerPool

if TYPE_CHECKING:
    from fieldhealth.scheduler.resident import ResidentScheduler


class Scheduler:
    """Scans up to `workers` tables side by side, each for at most `timeout`. It logs to the logger "fieldhealth".

    A scan that is slow lets another start beside it, up to four times `workers` in all.
    Call `once`, or run it in the background with `start` and `stop` or a `with` block.
    """

    def __init__(
        self,
        project: Project | str | os.PathLike[str] = "fieldhealth.yaml",
        *,
        workers: int = 4,
        timeout: str | timedelta = "1h",
    ) -> None:
        self._project = project if isinstance(project, Project) else Project.load(project)
        self.workers, self.timeout = workers, as_duration(timeout)
        if not (1 <= workers <= MAX_WORKERS and seconds(self.timeout)):
            hint = f"Give 1 to {MAX_WORKERS} workers, and a timeout such as 30m."
            raise ConfigError.of(
                Code.VALUE, f"the scheduler cannot run with {workers} workers and a timeout of {self.timeout}", hint
            )
        self._resident: ResidentScheduler | None = None

    @property
    def project(self) -> Project:
        """The project, with the edits that were picked up while the scheduler ran."""
        return self._resident.project if self._resident else self._project

    def once(self, at: Moment | None = None) -> Report:
        """Scan every window that is due or was missed, as at a time, and send the alerts."""
        if at == "latest":
            raise ConfigError.of(Code.VALUE, "the scheduler goes by the clock", "Give a time, or use run --at latest.")
        with self.project.dispatcher.watching_store():
            return self._scan_what_is_due(RunOptions(at))

    def start(self) -> Self:
        from fieldhealth.scheduler.resident import ResidentScheduler

        if self._resident:
            return self
        try:  # A store that cannot be used is reported at once.
            self.project.store.latest(())
            if not self.project.asks_sources:  # Otherwise its monitors may not all be known yet.
                self.project.follow_edits()
        except StoreError as error:
            self.project.dispatcher.store_alarm.report(error)
            raise
        self._resident = ResidentScheduler(self.project, self.workers, self.timeout)
        self._resident.start()
        return self

    def stop(self) -> None:
        """A scan that is under way is given up, and is due again at the next start."""
        if resident := self._resident:
            self._project, self._resident = resident.project, None
            resident.stop()

    __enter__ = start

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _scan_what_is_due(self, options: RunOptions) -> Report:
        project, pool = self.project, WorkerPool(self.workers, self.timeout)
        with ThreadPoolExecutor(pool.capacity) as threads:
            try:
                report = Report([])
                if project.asks_sources:
                    report = threads.submit(discover, project, pool, options.at).result()
                    project.follow_store()
                report.notes[:0] = project.notes
                context, jobs = project.context(), project.scheduled()
                project.follow_edits()
                scans = [threads.submit(pool.scan, job, context, options, recheck=True) for job in jobs]
                if project.activity and project.activity.is_scheduled:
                    scans.append(threads.submit(pool.collect, project.activity, context, options))
                running = set(scans)
                while running:
                    report_step(f"scanning what is due: {len(scans) - len(running):,} of {len(scans):,} done")
                    ended, running = wait(running, tuning.alert_wait_seconds, FIRST_COMPLETED)
                    # A table that hangs must not hold back the alerts about the others.
                    if not ended and project.dispatcher.has_news():
                        report.notes += project.dispatcher.deliver().notes
            finally:
                pool.stop()
        pool.close_idle()
        if not (scans or report.problems):
            report.notes.append("no monitor has a schedule for the scheduler")
        for part in (scan.result() for scan in scans):
            report.readings += part.readings
            report.notes += part.notes
            report.problems += part.problems
        report.notes = merged_notes(report.notes, {job.table for job in jobs})
        return project.notify(report, context.as_at(options))
