"""Measure several tables at once where a server does the work, and hand them on in their order."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

from fieldhealth.core.tuning import tuning
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.measure import MeasuredScan, measure
from fieldhealth.scanning.plan import plan_scan
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import profile_of
from fieldhealth.sources import is_on_server
from fieldhealth.sql.dialects.connections import interrupt_statements


def measured_tables(
    jobs: Sequence[Job], context: Context, options: RunOptions
) -> Generator[tuple[OpenSource, MeasuredScan], None, None]:
    """Tables in files take turns, since one of them may already use all the processors and much of the memory.

    So do tables with a profile, whose measuring uses the store.
    """
    running: deque[tuple[OpenSource, Future[MeasuredScan]]] = deque()

    def finish_all_but(count: int) -> Iterator[tuple[OpenSource, MeasuredScan]]:
        while len(running) > count:
            source, measuring = running.popleft()
            yield source, measuring.result()

    with ThreadPoolExecutor(tuning.tables_at_once) as threads:
        try:
            for job in jobs:
                in_thread = (
                    len(jobs) > 1 and is_on_server(job.data, job.folder) and not any(map(profile_of, job.monitors))
                )
                if not in_thread:
                    yield from finish_all_but(0)
                source = OpenSource(job, context.for_table(job), options)
                with job.connected():
                    source.report_progress(0)
                    plan = plan_scan(source)
                    measured = None if in_thread else measure(plan, source)
                if measured:
                    yield source, measured
                else:
                    running.append((source, threads.submit(copy_context().run, measure, plan, source)))
                    yield from finish_all_but(tuning.tables_at_once - 1)
            yield from finish_all_but(0)
        except BaseException:
            interrupt_statements()
            raise
