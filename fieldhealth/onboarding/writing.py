"""`fieldhealth init`: suggest monitors for each table, write the project file, and say what a run would find."""

import glob
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from fieldhealth.checks import Options
from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import counted
from fieldhealth.onboarding.discovery import as_discovered, find_tables
from fieldhealth.onboarding.keys import parents_by_column
from fieldhealth.onboarding.monitors import MANY_TABLES, Draft
from fieldhealth.onboarding.notifying import ALERT_URL, channel_lines
from fieldhealth.onboarding.project_text import URL_NAME, project_text
from fieldhealth.onboarding.sharing import MIN_TABLES
from fieldhealth.project import Project
from fieldhealth.project.loaded import DEFAULT_FILE
from fieldhealth.results.display import when_text
from fieldhealth.scanning import Context, Job
from fieldhealth.sources import Source
from fieldhealth.sql.dialects.connections import shared_connections

MOST_LISTED = 20


class Request(NamedTuple):
    """What the user gave: the data, the project file to write, and the options."""

    data: str
    file: Path
    tables: Sequence[str] = ()
    timezone: str = "UTC"
    holidays: Sequence[str] = ()
    notify: str | None = None


@dataclass
class InitSummary:
    """A table has an `end` if its rows stopped long ago. `findings` are the results that would fail a run now."""

    file: str
    tables: list[dict[str, Any]]
    commands: list[str]
    notes: list[str]
    findings: list[dict[str, Any]] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield from self.table_lines()
        if self.findings:
            yield from ("", "The newest data is unlike what came before, so a run will report:")
            yield from _listed([f"{it['table']}, {when_text(it)}: {it['message']}" for it in self.findings])
            yield "Where that is normal, fieldhealth incidents accept ID says so after the run."
        yield from ("", "Next:", *(f"  {command}" for command in self.commands))

    def table_lines(self) -> Iterator[str]:
        yield f"Wrote {self.file}:"
        yield from _listed(list(map(_table_text, self.tables)))


def init(request: Request) -> InitSummary:
    """The exact tests pass on the data. What `watch` finds in it is reported, since hiding it could hide a fault."""
    summary = write_project(request)
    if len(summary.tables) > MANY_TABLES:
        summary.notes.append("so many tables are not tried now; the first run shows what watch finds in them")
        return summary
    with opened_project(request) as project:
        report = project.run(dry_run=True)
    for reading in report.readings:
        if reading.problem:
            summary.notes.append(f"{reading.table}: {reading.monitor.title} cannot run: {reading.problem}")
        else:
            summary.findings += [it.to_dict() for it in reading.results(reading.fails.nonzero()[0].tolist())]
    return summary


def write_project(request: Request) -> InitSummary:
    file, zone = request.file, Options(timezone=request.timezone, holidays=request.holidays).zone
    if os.path.lexists(file):
        hint = f"{command_for(file, 'run')} runs it. For other data, name another file with -c."
        raise ConfigError.of(Code.CONFLICT, f"{file} is there already", hint)
    channels = channel_lines(request.notify)
    sources, pattern = find_tables(request.data, request.tables), None
    if len(sources) >= MIN_TABLES and not request.tables:
        pattern, sources = as_discovered(request.data, sources, file) or (None, sources)
    jobs = [Job(name, (), source) for name, source in sources.items()]
    with shared_connections():
        drafts, errors = _drafts(jobs, Context(catalog=jobs, zone=zone))
    if not drafts:
        raise next(iter(errors.values()), ConfigError.of(Code.NO_SOURCE, "the database has no tables"))
    if pattern and len(drafts) < MIN_TABLES:
        pattern = None
    elif pattern:
        pattern = pattern._replace(exclude=[*pattern.exclude, *map(glob.escape, errors)])
    text = project_text(drafts, pattern, request.timezone, request.holidays, channels, file.absolute().parent)
    with file.open("x", encoding="utf-8") as written:
        written.write(text)
    notes = [f"{name}: {note}" for name, draft in drafts.items() for note in draft.notes]
    notes += [f"left out {name}: {error}" for name, error in errors.items()]
    rows = [_table_row(name, draft) for name, draft in drafts.items()]
    return InitSummary(str(file), rows, list(_next_commands(request, jobs, drafts)), notes)


@contextmanager
def opened_project(request: Request) -> Iterator[Project]:
    """The addresses are not in the file, so they stand in the environment for this long."""
    addresses = {URL_NAME: Source(request.data).url or "", ALERT_URL: request.notify or ""}
    before = {name: os.environ[name] for name in addresses if name in os.environ}
    os.environ.update(addresses)
    try:
        yield Project.load(request.file)
    finally:
        for name in addresses:
            del os.environ[name]
        os.environ.update(before)


def command_for(file: Path, command: str) -> str:
    return f"fieldhealth {command}" + ("" if str(file) == DEFAULT_FILE else f" -c {shlex.quote(str(file))}")


def _drafts(jobs: Sequence[Job], context: Context) -> tuple[dict[str, Draft], dict[str, ProblemError]]:
    drafts, errors = {}, {}
    for number, job in enumerate(jobs, 1):
        own = _numbered(context, f" ({number:,} of {len(jobs):,})")
        try:
            with job.connected():
                drafts[job.table] = Draft(job, own, is_one_of_many=len(jobs) > MANY_TABLES)
        except ProblemError as error:
            errors[job.table] = error
    parents = parents_by_column({name: draft.key for name, draft in drafts.items()})
    for draft in drafts.values():
        draft.add_references(parents)
    return drafts, errors


def _numbered(context: Context, position: str) -> Context:
    return replace(context, progress=lambda table, rows: context.progress(table + position, rows))


def _table_row(name: str, draft: Draft) -> dict[str, Any]:
    settings = {key: draft.settings.get(key) for key in ("timestamp", "schedule", "key")}
    end = draft.timing.ended and str(draft.timing.ended.end.date())
    return {"table": name, "rows": draft.rows, "monitors": len(draft.suggestions), "end": end} | settings


def _table_text(table: Mapping[str, Any]) -> str:
    size = f"{counted(table['monitors'], 'monitor')} on {counted(table['rows'], 'row')}"
    timing = f"by {table['timestamp']}" if table["timestamp"] else "as a whole"
    return f"{table['table']}: {size}, {table['schedule']} {timing}"


def _listed(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:MOST_LISTED])
    if len(lines) > MOST_LISTED:
        yield f"  and {len(lines) - MOST_LISTED:,} more; --format json lists all"


def _next_commands(request: Request, jobs: Sequence[Job], drafts: Mapping[str, Draft]) -> Iterator[str]:
    if jobs[0].data.url:
        yield f"export {URL_NAME}=...   # the URL is not written to the file"
    if request.notify:
        yield f"export {ALERT_URL}=...   # the address for alerts is not written to the file"
    yield (run := command_for(request.file, "run"))
    if ended := {draft.timing.ended for draft in drafts.values() if draft.timing.ended}:
        last = max(ended, key=lambda window: window.end)
        at = last.end.date() if len(ended) == 1 else "latest"
        yield f"{run} --at {at}   # the rows end in {last.start:%B %Y}: judge their last window"
