"""Run each scan or collection in a worker process, within a time limit."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from fieldhealth.core.errors import Code, Problem, StoreError
from fieldhealth.core.tuning import tuning
from fieldhealth.core.windows import seconds
from fieldhealth.results.report import Report
from fieldhealth.scanning import Context, Job, RunOptions, catch_up, has_failing_windows, pending_windows
from fieldhealth.scheduler.worker import Stopped, Worker, new_worker
from fieldhealth.sources import format_modules
from fieldhealth.sql.dialects import plugin_modules

if TYPE_CHECKING:
    from fieldhealth.activity import Activity

MAX_WORKERS = 64

log = logging.getLogger("fieldhealth")
log.addHandler(logging.NullHandler())


class WorkerPool:
    """`scan` may be called from up to `capacity` threads. A worker is kept for the next table until `rest`."""

    def __init__(self, workers: int, timeout: str) -> None:
        self.timeout = timeout
        self.capacity = workers * tuning.processes_per_worker
        self._stopping = False
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._slots = threading.Semaphore(workers)
        self._slow: set[str] = set()

    def scan(self, job: Job, context: Context, options: RunOptions, recheck: bool) -> Report:
        """A scan that hangs or dies is recorded as an error of the windows that it did not finish."""
        assert context.store
        pending = pending_windows(job, context.store, context.as_at(options) or context.now, recheck)
        if not (pending or has_failing_windows(job, context.store)):
            return Report([])
        # A worker is sent only what this table needs. It never follows edits, which takes the whole registry.
        registry = context.registry and {job.table: context.registry[job.table]}
        context = replace(context.for_table(job), registry=registry)
        return self.call(
            partial(catch_up, job, context, options, recheck),
            f"the scan of {job.table}",
            lambda problem: catch_up(replace(job, data=problem), context, options, recheck),
        )

    def collect(self, activity: "Activity", context: Context, options: RunOptions) -> Report:
        """What a collection had saved before it hung or died is kept, and the rest stays due."""
        from fieldhealth.activity.collector import Collector

        # A hung source must be given up while there is still time to judge the others.
        longest = max(seconds(self.timeout) // 3, 1)
        if seconds(activity.timeout) > longest:
            activity = activity.model_copy(update={"timeout": f"{longest}s"})
        collector = Collector(activity, context, options)
        if not collector.is_due():
            return Report([])
        return self.call(collector.run_as_scheduled, "the collection", collector.record_own_outcome)

    @contextmanager
    def _slot(self, what: str) -> Iterator[None]:
        """Wait for one of the `workers` slots, and hold it until the work ends or turns out to be slow."""

        def release_early() -> None:
            with self._lock:
                self._slow.add(what)
                slow = len(self._slow)
            log.info(
                "%s has run for %s seconds, and will be stopped after %s", what, tuning.slow_scan_seconds, self.timeout
            )
            if slow >= self.capacity:
                log.warning("%s slow scans keep other tables waiting; raise --workers or lower --timeout", slow)
            self._slots.release()

        self._slots.acquire()
        timer = threading.Timer(tuning.slow_scan_seconds, release_early)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            with self._lock:
                if what in self._slow:
                    self._slow.remove(what)
                else:
                    self._slots.release()

    def call(self, work: Callable[[], Report], what: str, record_error: Callable[[Problem], Report]) -> Report:
        """Do the work in a worker. If it hangs or dies, return what `record_error` makes of that."""
        with_plugins = partial(_call_with_plugins, [*format_modules(), *plugin_modules()], work)
        with self._slot(what):
            with self._lock:
                if self._stopping:
                    return Report([])
                worker = self._idle.pop() if self._idle else new_worker()
                self._busy.add(worker)
            started, reusable = time.monotonic(), False
            try:
                report = worker.call(with_plugins, seconds(self.timeout))
                reusable = True
                return report
            except StoreError:
                raise
            except Exception as error:
                if self._stopping:
                    return Report([])
                return record_error(self._problem(what, error, time.monotonic() - started))
            finally:
                with self._lock:
                    self._busy.remove(worker)
                    if reusable:
                        self._idle.append(worker)
                if not reusable:
                    worker.close()

    def close_idle(self) -> None:
        """End the idle workers, which would hold their memory until the next window."""
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.close()

    def stop(self) -> None:
        """Kill the busy workers. Nothing is lost, since a window that was not recorded is still due."""
        with self._lock:
            self._stopping = True
            for worker in self._busy:
                worker.process.kill()

    def _problem(self, what: str, error: Exception, elapsed: float) -> Problem:
        if elapsed >= seconds(self.timeout):
            hint = "Check that its source answers, or raise --timeout."
            return Problem(Code.STOPPED, f"{what} was stopped after {self.timeout}", hint)
        how = "died, perhaps for lack of memory" if isinstance(error, Stopped) else f"raised {type(error).__name__}"
        return Problem(Code.STOPPED, f"{what} {how}", "Run it by hand to see more.")


def _call_with_plugins(modules: list[str], work: Callable[[], Report]) -> Report:
    """Importing these modules registers the file formats and dialects that the scheduler's own process has."""
    for name in modules:
        import_module(name)
    return work()
