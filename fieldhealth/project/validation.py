"""Find what would keep a table's monitors from running, without scanning it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fieldhealth import sql
from fieldhealth.errors import Code, Problem, ProblemError
from fieldhealth.scanning import Job, Plan, Request


def against_table(job: Job, request: Request) -> Iterator[Problem]:
    for task in Plan(job, replace(request, at="latest" if job.dated else None), types_only=True).bind().tasks:
        if task.problem:
            yield task.problem
        elif task.why_empty:
            hint = "Check the path; with no delivery there is nothing to check the monitors against."
            yield Problem(Code.NO_SOURCE, task.why_empty, hint, (), job.place(task.title, "source"))


def syntax(job: Job, request: Request) -> Iterator[Problem]:
    for monitor in job.monitors:
        for key, text in monitor.expressions.items():
            try:
                sql.check(key, text, job.table)
            except ProblemError as error:
                yield replace(error.problems[0].redacted(request.redact), place=job.place(monitor.title, key))


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """Each once, by file and line."""
    distinct = {str(problem): problem for problem in problems}.values()
    files = list(dict.fromkeys(problem.place.rpartition(":")[0] for problem in distinct))

    def position(problem: Problem) -> tuple[int, str]:
        file, _, line = problem.place.rpartition(":")
        return files.index(file), line.zfill(9)

    return sorted(distinct, key=position)
