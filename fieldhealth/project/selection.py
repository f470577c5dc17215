"""Choose the tables and monitors that a caller has named."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fieldhealth.core.errors import Code, ConfigError, suggest
from fieldhealth.core.text import quoted
from fieldhealth.scanning import Job, as_data
from fieldhealth.sources import Source


def named_jobs(jobs: Mapping[str, Job], tables: Sequence[str]) -> list[Job]:
    """The jobs of these tables, or of all tables if none is named."""
    for name in tables:
        if not isinstance(name, str):
            raise ConfigError.of(Code.VALUE, "a table is given by its name", 'Write run("orders", data=frame).')
        if name not in jobs:
            hint = suggest(name, jobs, "tables")
            raise ConfigError.of(Code.NOT_FOUND, f"no table {quoted(name)} in the project", hint)
    return [jobs[name] for name in dict.fromkeys(tables or jobs)]


def select(jobs: Mapping[str, Job], tables: Sequence[str] = (), monitors: Sequence[str] = ()) -> list[Job]:
    """The jobs of these tables, each with only its enabled monitors of these names, or with all enabled ones."""
    named = named_jobs(jobs, tables)
    titles = {_title(name, named) for name in monitors}
    selected = []
    for job in named:
        if kept := [monitor for monitor in job.monitors if monitor.enabled and (not titles or monitor.title in titles)]:
            selected.append(replace(job, monitors=kept, complete=not titles))
    return selected


def _title(name: str, jobs: Sequence[Job]) -> str:
    """A monitor whose title holds a ${NAME} can also be chosen by its title with the value filled in."""
    titles = []
    for job in jobs:
        for monitor in job.monitors:
            if job.mask.reveal(monitor.title) == name:
                return monitor.title
            titles.append(monitor.title)
    if name not in titles:
        raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(name)}", suggest(name, titles, "monitors"))
    return name


def with_data(job: Job, data: Any, batch: bool) -> Job:
    """The job with other data in place of its source. Another path keeps the source's reading options."""
    given = as_data(data)
    if isinstance(data, str | os.PathLike) and isinstance(job.data, Source):
        given = job.data.moved(given)

    def place(monitor: str, key: str) -> str:
        return "" if key == "source" else job.place(monitor, key)

    return replace(job, data=given, folder=Path(), place=place, batch=batch, stands_in=True)
