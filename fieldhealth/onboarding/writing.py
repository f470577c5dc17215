"""The suggestions as a short YAML file, with comments."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from fieldhealth.checks import Options
from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import counted
from fieldhealth.onboarding.finding import find_tables
from fieldhealth.onboarding.monitors import Draft
from fieldhealth.project.document import spelled
from fieldhealth.project.project import DEFAULT_FILE
from fieldhealth.scanning import Context, Job
from fieldhealth.sources import Source

URL_NAME = "DATABASE_URL"
_SECTIONS = ["The table as a whole", "Keys and formats", "Missing values", "Ranges", "Categories"]
_HEAD = """# Suggested by fieldhealth init. Keep what matters, and delete the rest.
# Fixed bounds hold for the data as it is today. `auto` and cardinality learn theirs from earlier scans or rows."""
_WHY = {
    "schedule": "each run is one scan",
    "allow_empty": "a window with no rows fails nothing",
    "delay": "its newest rows are that old",
    "key": "kept with the samples of failing rows",
}


@dataclass
class Made:
    file: str
    tables: list[dict[str, Any]]
    commands: list[str]
    notes: list[str]

    def told(self) -> Iterator[str]:
        yield f"Wrote {self.file}:"
        for table in self.tables:
            dated = f", {table['schedule']} by {table['timestamp']}" if table["timestamp"] else ""
            size = f"{counted(table['monitors'], 'monitor')} on {counted(table['rows'], 'row')}"
            yield f"  {table['table']}: {size}{dated}"
        yield from ("", "Next:", *(f"  {command}" for command in self.commands))


def init(data: str, file: Path, tables: Sequence[str] = (), timezone: str = "UTC") -> Made:
    if os.path.lexists(file):
        raise ConfigError.of(Code.CONFLICT, f"{file} is there already", "Name another file with -c, and include it.")
    jobs = [Job(name, (), source) for name, source in find_tables(data, tables).items()]
    context, drafts, faults = Context(catalog=jobs, zone=Options(timezone=timezone).zone), dict[str, Draft](), []
    for job in jobs:
        try:
            drafts[job.table] = Draft(job, context)
        except ProblemError as error:
            faults.append((job.table, error))
    if not drafts:
        raise faults[0][1] if faults else ConfigError.of(Code.NO_SOURCE, "the database has no tables")
    lines = [_HEAD, *[f"timezone: {timezone}"] * (timezone != "UTC"), "tables:"]
    for name, draft in drafts.items():
        draft.refer(drafts)
        lines += _table(name, draft, file.absolute().parent)
    with file.open("x", encoding="utf-8") as written:
        written.write("\n".join(lines).rstrip() + "\n")
    run = "fieldhealth run" + f" -c {shlex.quote(str(file))}" * (str(file) != DEFAULT_FILE)
    commands = [f"export {URL_NAME}=...   # the URL is not written to the file"] * bool(jobs[0].data.url) + [run]
    if old := [draft.rhythm.newest for draft in drafts.values() if draft.rhythm and draft.rhythm.stale]:
        commands.append(f"{run} --at latest   # the rows end in {max(old):%B %Y}: judge their last window")
    notes = [f"{name}: {note}" for name, draft in drafts.items() for note in draft.notes]
    about = [
        {"table": name, "rows": it.rows, "monitors": len(it.suggestions)}
        | {key: it.settings.get(key) for key in ("timestamp", "schedule", "key")}
        for name, it in drafts.items()
    ]
    return Made(str(file), about, commands, notes + [f"left out {name}: {error}" for name, error in faults])


def _table(name: str, draft: Draft, folder: Path) -> Iterator[str]:
    yield from (f"  {_yaml(name)}:", f"    source: {_source(draft.job.data, name, folder)}")
    for key, value in draft.settings.items():
        why = _WHY.get(key) if key != "schedule" or value == "external" else None
        yield f"    {key}: {_yaml(value)}" + f"  # {why}" * bool(why)
    yield "    monitors:"
    if any(it.settings.get("timestamp") for it in draft.suggestions):
        yield "      # With `timestamp: none`, a monitor looks at all records and not at one window."
    for section, members in groupby(
        sorted(draft.suggestions, key=lambda it: _SECTIONS.index(it.section)), lambda it: it.section
    ):
        yield f"      # {section}"
        for _, settings, remark in members:
            yield f"      - {_yaml(settings)}" + f"  # {remark}" * bool(remark)
    yield ""


def _source(source: Source, name: str, folder: Path) -> str:
    rooted = source.url or source.path.startswith("~") or Path(source.path).is_absolute()
    path = source.path if rooted else Path(os.path.relpath(source.path, folder)).as_posix()
    place = f'"${{{URL_NAME}}}"' if source.url else _yaml(path)
    return f"{{{'url' if source.url else 'path'}: {place}, table: {_yaml(source.table)}}}" if source.table else place


def _yaml(value: Any) -> str:
    """A name from the data is never a substitution."""
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", spelled(value))
