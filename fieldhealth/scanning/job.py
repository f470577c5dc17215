"""A table with its monitors, and the series under which their results are stored."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from fieldhealth.checks import Monitor, Options, Profile
from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.groups import identity
from fieldhealth.core.masking import NO_MASK, Mask
from fieldhealth.core.models import kept_on_model
from fieldhealth.core.text import digest, quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import OpenFolders, ReadRequest, Source, Table, held_open, read_table, rereadable
from fieldhealth.sources.location import STANDARD_INPUT
from fieldhealth.store import SeriesKey

MAX_MONITORS = 20_000
NOTHING_ENABLED = Problem(Code.NOTHING_TO_DO, "there is no enabled monitor to run", "Add or enable one.")
_NO_DEFAULTS = Options.model_construct()  # `Options()` would build a validator that a project never needs.


def no_place(monitor: str, key: str) -> str:
    return ""


@value_class
class Job:
    """One table, and its monitors with their defaults filled in.

    `data` is a `Source`, a frame, or the `Problem` that keeps the source from being known. `place` gives the
    file and line of a setting, by its monitor's name and its key.
    """

    table: str
    monitors: Sequence[Monitor]
    data: Any
    folder: Path = field(default_factory=Path)
    place: Callable[[str, str], str] = no_place
    batch: bool = False  # The data is one window's rows already, and is scanned whole.
    stands_in: bool = False  # The data is not the table's own source.
    complete: bool = True  # No monitor of the table was left out.
    mask: Mask = NO_MASK
    defaults: Options = _NO_DEFAULTS  # The table's own timestamp, where and timezone.
    depends_on: Sequence[str] = ()  # The tables that it is made from or refers to.

    def read(self, wanted: ReadRequest, day: datetime, folders: OpenFolders | None = None) -> Table:
        if isinstance(self.data, Problem):
            raise SourceError(self.data)
        data = self.data.on(day) if isinstance(self.data, Source) else self.data
        return read_table(self.table, data, self.folder, wanted, folders)

    def connected(self) -> AbstractContextManager[object]:
        """Wrap several statements in this, so that the table's database is opened only once."""
        return held_open(self.data, self.folder)

    def with_monitors(self, monitors: Sequence[Monitor]) -> "Job":
        return replace(self, monitors=monitors)

    @property
    def dated(self) -> bool:
        """Whether each window has its own files."""
        return isinstance(self.data, Source) and self.data.dated

    @property
    def can_be_read_later(self) -> bool:
        """Whether a later run could have the same rows. A frame and standard input are gone by then."""
        return isinstance(self.data, Source) and not self.batch and self.data.path != STANDARD_INPUT

    @property
    def rereadable(self) -> bool:
        """Whether the data is the table's own source, in which older windows can be read again."""
        return self.can_be_read_later and not self.stands_in

    def can_rescan(self, monitor: Monitor) -> bool:
        """Whether the monitor's window selects the rows, so that an old window can be scanned again."""
        return monitor.windowed or (self.dated and monitor.by_window)

    def texts_naming_tables(self) -> set[str]:
        """The SQL and the other settings of its monitors in which another table's name may stand."""
        texts = {text for monitor in self.monitors for text in monitor.expressions.values()}
        for monitor in self.monitors:
            texts.add(str(vars(monitor).get("to") or ""))
            if isinstance(monitor, Profile):
                texts.update(monitor.slices, (metric.aggregate or "" for metric in monitor.metrics))
                texts.add(monitor.baseline if isinstance(monitor.baseline, str) else "")
        return texts - {""}

    def series_key(self, monitor: Monitor, slot: Slot) -> SeriesKey:
        has_own_rows = self.batch or self.dated or bool(monitor.timestamp and slot.window)
        digests = series_digests(monitor, self.table)
        return SeriesKey(slot.at, slot.window, *digests, monitor.by_window and has_own_rows, self.can_be_read_later)


def names_table(texts: Iterable[str], table: str) -> bool:
    """Whether the name stands in one of the texts as a whole word. This holds in every dialect, and needs no parser."""
    name = table.lower()
    return any(name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for text in map(str.lower, texts))


def as_data(data: Any) -> Any:
    """A path becomes a source."""
    return Source(os.fspath(data)) if isinstance(data, str | os.PathLike) else rereadable(data)


def monitor_conflicts(monitors: Sequence[Monitor]) -> Iterator[Problem]:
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


class Registry(Mapping[str, Mapping[str, str]]):
    """The series of each table's monitors by their names. They are worked out when a table is first asked for."""

    def __init__(self, jobs: Mapping[str, Job]) -> None:
        self._jobs = jobs
        self._series: dict[str, dict[str, str]] = {}

    def __getitem__(self, table: str) -> Mapping[str, str]:
        if table not in self._series:
            self._series[table] = {monitor.title: series_of(table, monitor) for monitor in self._jobs[table].monitors}
        return self._series[table]

    def __iter__(self) -> Iterator[str]:
        return iter(self._jobs)

    def __len__(self) -> int:
        return len(self._jobs)


def series_of(table: str, monitor: Monitor) -> str:
    _, _, series = series_digests(monitor, table)
    return series


@kept_on_model
def series_digests(monitor: Monitor, table: str) -> tuple[str, str, str]:
    """The clock, the slice and the series of a monitor's `SeriesKey`. They are part of the store's format.

    History follows what is measured. It does not depend on a monitor's name, bounds or level, or on the table's path.
    """
    rows: tuple[Any, ...] = (table,)
    period, span = monitor.period, monitor.span
    if period or span:
        rows = (table, monitor.timestamp_key, period, span, str(monitor.timezone or "UTC"))
    sliced = (*rows, monitor.where, monitor.grouping)
    listed = tuple(sorted(identity(monitor.grouping, key) for key in monitor.listed_groups))
    delay = monitor.delay if period and monitor.delay != "0s" else None
    return _digest(*rows, delay), _digest(*sliced, listed), _digest(*sliced, monitor.definition())


_digest = lru_cache(maxsize=4 * MAX_MONITORS)(digest)
