"""Check a table's monitors against its columns and types, without reading any rows."""

from collections.abc import Iterator, Sequence

from fieldhealth.checks import Compare, Schema, Watch
from fieldhealth.core.errors import Problem, ProblemError, at_setting
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.plan import current_tasks
from fieldhealth.scanning.source import MissingFile, OpenSource
from fieldhealth.scanning.task import Task, profile_of
from fieldhealth.sources import ReadRequest, Table


def validate_monitors(job: Job, context: Context) -> Iterator[Problem]:
    source = OpenSource(job, context, RunOptions(at="latest" if job.dated else None), types_only=True)
    for task in current_tasks(source):
        try:
            if task.problem:
                yield task.problem
            else:
                _validate(task, source)
        except MissingFile as error:
            hint = "Check the path; with no delivery there is nothing to check the monitors against."
            missing = source.problem(error, task.monitor)
            yield Problem(missing.code, missing.message, hint, place=missing.place)
        except ProblemError as error:
            yield source.problem(error, task.monitor)


def open_for_types(job: Job, context: Context, named: Sequence[str] = ()) -> Table:
    """Open the table for its columns and types only. If each window has its own files, the newest are used.

    The fields of structs and JSON objects that are `named` are among its columns.
    """
    day = context.now
    if job.dated:
        first = job.with_monitors(job.monitors[:1] or [Schema()])
        [task] = current_tasks(OpenSource(first, context, RunOptions(at="latest")))
        day = task.slot.day
    return job.read(ReadRequest(None, types_only=True, named=named), day)


def _validate(task: Task, source: OpenSource) -> None:
    from fieldhealth.scanning.compare_step import opened_comparison
    from fieldhealth.scanning.profile_step import validate_profile
    from fieldhealth.watch.measuring import add_struct_fields

    monitor = task.monitor
    if profile := profile_of(monitor):
        validate_profile(task, source, profile)
        return
    if isinstance(monitor, Compare):
        with opened_comparison(task, source):
            return
    reader, table = source.reader_for(task), source.table_for(task)
    if isinstance(monitor, Watch):
        add_struct_fields(table)
        setting = "group_by" if monitor.slices is None else "slices"
        with at_setting(setting):
            for name in getattr(monitor, setting) or ():
                table.column(name, "group")
    with at_setting("key"):
        for name in monitor.key:
            table.column(name)
    if isinstance(monitor.timestamp, str):
        with at_setting("timestamp"):
            table.column(monitor.timestamp, "time")
    reader.validate(task.measures[0].metric, monitor.grouping)
