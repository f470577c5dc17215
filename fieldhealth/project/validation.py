"""Check the SQL of monitors without opening their table, and put problems in order."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from fieldhealth.core.errors import Problem, ProblemError
from fieldhealth.scanning import Context, Job
from fieldhealth.sources import dialect_of
from fieldhealth.sql import sandbox


def syntax(job: Job, context: Context) -> Iterator[Problem]:
    for monitor in job.monitors:
        for key, text in monitor.expressions.items():
            try:
                _parse(key, text, job)
            except ProblemError as error:
                yield replace(error.problems[0].redacted(context.redact), place=job.place(monitor.title, key))


def _parse(key: str, text: str, job: Job) -> None:
    """A source that is not known yet has no dialect to parse it in."""
    if dialect := dialect_of(job.data, job.folder):
        from fieldhealth.sql import guard

        guard.check(text, sandbox.NAMES[key], dialect, select=key == "sql")
    elif not isinstance(job.data, Problem):
        sandbox.check(key, text, job.table)


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """Each once, by file and line."""
    distinct = {str(problem): problem for problem in problems}.values()
    files = list(dict.fromkeys(problem.place.rpartition(":")[0] for problem in distinct))

    def position(problem: Problem) -> tuple[int, str]:
        file, _, line = problem.place.rpartition(":")
        return files.index(file), line.zfill(9)

    return sorted(distinct, key=position)
