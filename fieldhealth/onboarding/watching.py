"""`fieldhealth watch DATA`: write the project, show what would have fired, and judge the latest window."""

from typing import Any, NamedTuple

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.onboarding.dbt_folder import is_dbt_folder
from fieldhealth.onboarding.writing import InitSummary, Request, opened_project, write_project
from fieldhealth.project import Project
from fieldhealth.results.report import Report


class Watched(NamedTuple):
    written: InitSummary
    past: list[dict[str, Any]]  # A row for each table, as `Project.train` gives it.
    report: Report


def watch(request: Request) -> Watched:
    """A table whose rows stopped long ago is judged as at their end. Only the latest window can open an incident."""
    if is_dbt_folder(request.data):
        hint = "fieldhealth init takes over its tests. To watch its tables, name their database."
        raise ConfigError.of(Code.VALUE, f"{request.data} is a dbt project, and holds no data", hint)
    written = write_project(request)
    by_end: dict[str | None, list[str]] = {}
    for table in written.tables:
        by_end.setdefault(table["end"], []).append(table["table"])
    past, reports = [], []
    with opened_project(request) as project:
        for end, names in by_end.items():
            past += project.train(*names, monitor="watch", at=end, dry_run=True)
            reports.append(project.run(*names, at=end))
        readings = [reading for report in reports for reading in report.readings]
        whole = Report(readings, [note for report in reports for note in report.notes])
        whole.problems += dict.fromkeys(problem for report in reports for problem in report.problems)
        if request.notify and not whole.problems:
            _confirm_alerts(project, whole)
    return Watched(written, past, whole)


def _confirm_alerts(project: Project, report: Report) -> None:
    """If there was nothing to alert, a test message shows that the address works."""
    if project.dispatcher.channels_with_alerts() or project.store.incidents(limit=1):
        return  # The run has said that its alert was sent, or why it still waits.
    if problems := list(filter(None, project.test_channels().values())):
        report.problems += problems
    else:
        report.notes.append("there was nothing to alert, so a test message was sent")
