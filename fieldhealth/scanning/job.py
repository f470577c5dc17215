"""What to scan, and the identities under which its results are kept."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from fieldhealth.checks import Level, Monitor
from fieldhealth.errors import Code, Problem, Redact, SourceError
from fieldhealth.groups import identity
from fieldhealth.incidents import Route
from fieldhealth.sources import (
    ROW,
    Source,
    Table,
    Wanted,
    dialect_of,
    held_open,
    read_database,
    read_files,
    read_frame,
    settled,
)
from fieldhealth.text import digest, quoted
from fieldhealth.windows import Moment, Window, parse_moment

MAX_MONITORS = 20_000
NOTHING_ENABLED = Problem(Code.NOTHING_TO_DO, "there is no enabled monitor to run", "Add or enable one.")

WindowSetting = tuple[Moment, Moment] | Window


@dataclass(frozen=True)
class Job:
    """One table, and its monitors with their defaults filled in.

    `data` is a `Source`, a frame, or the `Problem` that keeps the source from being known. `place` gives the
    file and line of a setting, by its monitor's name and its key.
    """

    table: str
    monitors: Sequence[Monitor]
    data: Any
    folder: Path = field(default_factory=Path)
    place: Callable[[str, str], str] = lambda monitor, key: ""
    batch: bool = False  # The data is one window's rows already, and is scanned whole.
    whole: bool = True  # No monitor of the table was left out.

    def read(self, wanted: Wanted, day: datetime) -> Table:
        if isinstance(self.data, Problem):
            raise SourceError(self.data)
        data = self.data.on(day) if isinstance(self.data, Source) else self.data
        if dialect_of(data, self.folder):
            return read_database(self.table, data, self.folder, wanted)
        if isinstance(data, Source):
            table = read_files(self.table, data, self.folder, replace(wanted, day=day))
        else:
            table = read_frame(self.table, data, wanted)
        if wanted.numbered and ROW not in table.frame.collect_schema():
            table.frame = table.frame.with_row_index(ROW)
            vars(table).pop("schema", None)
        table.add_fields(wanted.hints)
        return table

    def held(self) -> AbstractContextManager[object]:
        """Around several statements, so that its database is opened once."""
        return held_open(self.data, self.folder)

    def with_monitors(self, monitors: Sequence[Monitor]) -> "Job":
        return replace(self, monitors=monitors)

    @property
    def dated(self) -> bool:
        return isinstance(self.data, Source) and self.data.dated


@dataclass(frozen=True)
class Roster:
    """All the monitors of a project, run or not: the series of each name in each table."""

    file: Path
    series: Mapping[str, Mapping[str, str]]

    def name(self, store: Path) -> str:
        return Path(os.path.relpath(self.file, store.parent)).as_posix()


def _as_it_is(text: str, words: bool) -> str:
    return text


def _unheard(table: str, rows: int) -> None:
    pass


def nobody(monitor: Monitor, level: Level) -> list[str]:
    return []


@dataclass(frozen=True)
class Request:
    """How to run. `others` are the tables that SQL may name; `redact` takes secrets out of a message.

    The scheduler sends jobs and requests to other processes, so a project's must hold no lambda.
    """

    at: Moment | None = None
    window: WindowSetting | None = None
    dry_run: bool = False
    fail_on: Level = "info"
    roster: Roster | None = None
    others: Sequence[Job] = ()
    redact: Redact = _as_it_is
    progress: Callable[[str, int], None] = _unheard
    route: Route = nobody
    notify: bool = True
    retention: str | None = None
    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    scheduled: bool = False
    store: Path | None = None  # Where profiles are kept.
    full: bool = False  # Profile every window again.
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def as_at(self) -> datetime | None:
        """The time that it was told to stand at."""
        return None if self.at in (None, "latest") else parse_moment(self.at, self.zone)


def as_data(data: Any) -> Any:
    """A path becomes a source."""
    return Source(os.fspath(data)) if isinstance(data, str | os.PathLike) else settled(data)


def clashes(monitors: Sequence[Monitor]) -> Iterator[Problem]:
    """What is wrong with a table's monitors as a set. A problem's keys start at the monitor's position."""
    if len(monitors) > MAX_MONITORS:
        yield Problem(Code.LIMIT, f"a table has more than {MAX_MONITORS:,} monitors", "Split it into several.")
        return
    seen = set()
    for index, monitor in enumerate(monitors):
        if monitor.title in seen:
            message = f"two monitors have the name {quoted(monitor.title)}"
            yield Problem(Code.DUPLICATE, message, "Give one of them a name of its own with name:.", (index,))
        seen.add(monitor.title)
        for problem in monitor.conflicts():
            yield Problem(problem.code, problem.message, problem.hint, (index, *problem.keys))


def identities(table: str, monitor: Monitor) -> tuple[str, str, str]:
    """The clock, slice and series of a monitor's filings.

    History follows what is measured: not a monitor's name, bounds or level, nor the table's path.
    """
    rows: tuple[Any, ...] = (table,)
    period, span = monitor.period, monitor.span
    if period or span:
        rows = (table, monitor.stamp, period, span, str(monitor.timezone or "UTC"))
    sliced = (*rows, monitor.where, monitor.grouping)
    listed = tuple(sorted(identity(monitor.grouping, key) for key in monitor.listed))
    delay = monitor.delay if period and monitor.delay != "0s" else None
    return _digest(*rows, delay), _digest(*sliced, listed), _digest(*sliced, monitor.definition())


_digest = lru_cache(maxsize=4 * MAX_MONITORS)(digest)
