"""What `fieldhealth validate` checks beyond loading: the monitors against their tables, the views and the channels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from fieldhealth.alerts import AlertDispatcher
from fieldhealth.core.errors import Problem, ProblemError, redacting
from fieldhealth.project.loader import Loader
from fieldhealth.project.selection import select
from fieldhealth.scanning import NOTHING_ENABLED, Context, Job, tables_named, validate_monitors
from fieldhealth.sources import dialect_of
from fieldhealth.sql import sandbox


def validate(
    loaded: Loader, context: Context, dispatcher: AlertDispatcher, offline: bool, found: Iterable[Problem]
) -> list[Problem]:
    """`found` has the problems that discovery met."""
    problems = [*loaded.problems, *found]
    jobs = select(loaded.jobs)
    if loaded.discovery.is_complete and not (jobs or problems or loaded.activity):
        problems.append(NOTHING_ENABLED)
    for job in jobs:
        problems += _syntax_problems(job, context) if offline else validate_monitors(job, context)
    problems += _view_problems(loaded, context, offline)
    if not offline:
        problems += filter(None, map(dispatcher.unusable, dispatcher.channels.named))
    return in_file_order(problems)


def _syntax_problems(job: Job, context: Context) -> Iterator[Problem]:
    """Parse the monitors' SQL without opening the table. A source that is not known yet has no dialect to parse in."""
    for monitor in job.monitors:
        for key, text in monitor.expressions.items():
            try:
                if dialect := dialect_of(job.data, job.folder):
                    from fieldhealth.sql import guard

                    guard.check(text, sandbox.SETTING_LABELS[key], dialect, select=key == "sql")
                elif not isinstance(job.data, Problem):
                    sandbox.check(key, text, job.table)
            except ProblemError as error:
                yield replace(error.problems[0].redacted(context.redact), place=job.place(monitor.title, key))


def _view_problems(loaded: Loader, context: Context, offline: bool) -> Iterator[Problem]:
    """A view is only parsed while there is no store, since the fields of events are not known until then."""
    from fieldhealth.store.activity_views import Views

    assert context.store
    tables = partial(tables_named, jobs=context.catalog, day=datetime.now(UTC), types_only=True)
    for name in loaded.views or ():
        query = f"FROM {sandbox.identifier(name)} LIMIT 0"
        try:
            with redacting(context.redact):
                Views(sandbox.select(query, "the query"), loaded.views)
                if context.store.exists() and not offline:
                    context.store.sql(query, tables, loaded.views)
        except ProblemError as error:
            yield replace(error.problems[0], place=loaded.view_places[name])


def in_file_order(problems: Iterable[Problem]) -> list[Problem]:
    """Drop repeats, and sort by file and line."""
    distinct = {str(problem): problem for problem in problems}.values()
    files = list(dict.fromkeys(problem.place.rpartition(":")[0] for problem in distinct))

    def position(problem: Problem) -> tuple[int, str]:
        file, _, line = problem.place.rpartition(":")
        return files.index(file), line.zfill(9)

    return sorted(distinct, key=position)
