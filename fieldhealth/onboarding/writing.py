"""Write the suggestions as a short YAML file, with comments."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldhealth.checks import Options
from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import counted
from fieldhealth.onboarding.discovery import find_tables
from fieldhealth.onboarding.monitors import SECTIONS, Draft
from fieldhealth.project.document import spelled
from fieldhealth.project.project import DEFAULT_FILE
from fieldhealth.scanning import Context, Job
from fieldhealth.sources import Source

URL_NAME = "DATABASE_URL"
_HEAD = """# Suggested by fieldhealth init. Keep what matters, and delete the rest.
# Fixed bounds hold for the data as it is today. `auto` and cardinality learn theirs from earlier scans or rows."""
_REMARKS = {
    "allow_empty": "a window with no rows fails nothing",
    "delay": "its newest rows are that old",
    "key": "kept with the samples of failing rows",
}


@dataclass
class InitSummary:
    file: str
    tables: list[dict[str, Any]]
    commands: list[str]
    notes: list[str]

    def lines(self) -> Iterator[str]:
        yield f"Wrote {self.file}:"
        for table in self.tables:
            dated = f", {table['schedule']} by {table['timestamp']}" if table["timestamp"] else ""
            size = f"{counted(table['monitors'], 'monitor')} on {counted(table['rows'], 'row')}"
            yield f"  {table['table']}: {size}{dated}"
        yield from ("", "Next:", *(f"  {command}" for command in self.commands))


def init(data: str, file: Path, tables: Sequence[str] = (), timezone: str = "UTC") -> InitSummary:
    if os.path.lexists(file):
        raise ConfigError.of(Code.CONFLICT, f"{file} is there already", "Name another file with -c, and include it.")
    jobs = [Job(name, (), source) for name, source in find_tables(data, tables).items()]
    context = Context(catalog=jobs, zone=Options(timezone=timezone).zone)
    drafts: dict[str, Draft] = {}
    errors: dict[str, ProblemError] = {}
    for job in jobs:
        try:
            drafts[job.table] = Draft(job, context)
        except ProblemError as error:
            errors[job.table] = error
    if not drafts:
        raise next(iter(errors.values()), ConfigError.of(Code.NO_SOURCE, "the database has no tables"))
    lines = [_HEAD, "tables:"] if timezone == "UTC" else [_HEAD, f"timezone: {timezone}", "tables:"]
    summary = InitSummary(str(file), [], list(_next_commands(file, jobs, drafts.values())), [])
    for name, draft in drafts.items():
        draft.add_references(drafts)
        lines += _table_lines(name, draft, file.absolute().parent)
        settings = {key: draft.settings.get(key) for key in ("timestamp", "schedule", "key")}
        summary.tables.append({"table": name, "rows": draft.rows, "monitors": len(draft.suggestions)} | settings)
        summary.notes += [f"{name}: {note}" for note in draft.notes]
    summary.notes += [f"left out {name}: {error}" for name, error in errors.items()]
    with file.open("x", encoding="utf-8") as written:
        written.write("\n".join(lines).rstrip() + "\n")
    return summary


def _next_commands(file: Path, jobs: Sequence[Job], drafts: Iterable[Draft]) -> Iterator[str]:
    if jobs[0].data.url:
        yield f"export {URL_NAME}=...   # the URL is not written to the file"
    run = "fieldhealth run" if str(file) == DEFAULT_FILE else f"fieldhealth run -c {shlex.quote(str(file))}"
    yield run
    if ends := [draft.time.newest.start for draft in drafts if draft.time and draft.time.stale]:
        yield f"{run} --at latest   # the rows end in {max(ends):%B %Y}: judge their last window"


def _table_lines(name: str, draft: Draft, folder: Path) -> Iterator[str]:
    yield f"  {_yaml(name)}:"
    yield f"    source: {_source(draft.job.data, folder)}"
    for key, value in draft.settings.items():
        remark = "each run is one scan" if (key, value) == ("schedule", "external") else _REMARKS.get(key)
        yield _with_remark(f"    {key}: {_yaml(value)}", remark)
    yield "    monitors:"
    if any("timestamp" in suggestion.settings for suggestion in draft.suggestions):
        yield "      # With `timestamp: none`, a monitor looks at all records and not at one window."
    for section in SECTIONS:
        if members := [suggestion for suggestion in draft.suggestions if suggestion.section == section]:
            yield f"      # {section}"
            yield from (_with_remark(f"      - {_yaml(member.settings)}", member.remark) for member in members)
    yield ""


def _with_remark(line: str, remark: str | None) -> str:
    return f"{line}  # {remark}" if remark else line


def _source(source: Source, folder: Path) -> str:
    if source.url:
        key, location = "url", '"${' + URL_NAME + '}"'
    elif source.path.startswith("~") or Path(source.path).is_absolute():
        key, location = "path", _yaml(source.path)
    else:
        key, location = "path", _yaml(Path(os.path.relpath(source.path, folder)).as_posix())
    return f"{{{key}: {location}, table: {_yaml(source.table)}}}" if source.table else location


def _yaml(value: Any) -> str:
    """Escape ${NAME}, so that a name from the data is never taken for a substitution."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", spelled(value))
