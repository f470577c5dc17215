"""Choose which files of a folder a monitor reads: those of its window, or the newest.

A folder's columns and types are those of the chosen files, so a file from another time cannot change or block them.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from fieldhealth.core.errors import Code, ConfigError, Problem, SourceError
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.sources.buckets.paths import AnyPath
from fieldhealth.sources.folders.arrivals import Arrivals
from fieldhealth.sources.folders.hive import label
from fieldhealth.sources.location import Signature
from fieldhealth.sources.request import FileReader, FileWindow, Located, ReadRequest, TimeRange, Use
from fieldhealth.sources.table import FILE, Table


class _Choice(NamedTuple):
    files: Sequence[AnyPath]
    times: Mapping[AnyPath, TimeRange]
    undated: Mapping[AnyPath, int] = {}  # How many rows without a timestamp each file has, whether chosen or not.


class Folder:
    """One listing of a source's files. It keeps each table that it has read, so monitors with one window share it."""

    def __init__(self, reader: FileReader, signatures: Mapping[AnyPath, Signature], notes: list[str]) -> None:
        self._reader, self._signatures, self._notes = reader, signatures, notes
        self._paths = list(signatures)
        self._tables: dict[tuple[tuple[AnyPath, ...], Use], Table] = {}

    def table(self, wanted: ReadRequest) -> Table:
        use = wanted.use if len(self._paths) > 1 else "rows"
        choice = self._choose(wanted.window) if use == "rows" else self._choose_newest(wanted.window)
        key = (tuple(choice.files), use)
        if key not in self._tables:
            table = self._reader.read_layout(choice.files) if use == "layout" else self._reader.read(choice.files)
            table.signatures = {file: self._signatures[file] for file in choice.files}
            table.notes += self._notes
            table.undated_elsewhere = sum(rows for file, rows in choice.undated.items() if file not in table.signatures)
            if len(choice.files) < len(self._paths):
                table.column_hint = f"Its columns come from files such as {label(choice.files[-1])}."
            if len(choice.files) > 1:
                self._mark_vanished(table, choice, wanted)
            self._tables[key] = table
        return self._tables[key]

    @cached_property
    def _arrivals(self) -> Arrivals:
        return Arrivals(self._signatures)

    def _choose(self, window: FileWindow | None) -> _Choice:
        if window is None or len(self._paths) == 1 or not self._reader.needs_choosing(window):
            return _Choice(self._paths, {})
        choice = self._in_window(window)
        if choice.files:
            return choice
        # An empty window still needs columns. The window's own filter leaves out this file's rows.
        return choice._replace(files=[self._last_with_columns()])

    def _choose_newest(self, window: FileWindow | None) -> _Choice:
        """Files after the window are left for a later scan, so that a backfill sees the columns of its own time."""
        if window:
            for span in (window, window.with_earlier_times()):
                if (choice := self._in_window(span)).files:
                    return _Choice(self._arrivals.newest_load(choice.files, choice.times), choice.times)
        arrived = self._arrivals.oldest_first
        candidates = arrived[: arrived.index(self._last_with_columns()) + 1]
        return _Choice(self._arrivals.newest_load(candidates, {}), {})

    def _last_with_columns(self) -> AnyPath:
        """An empty JSON file has no columns, and says nothing about them."""
        return next(filter(self._reader.columns, reversed(self._arrivals.oldest_first)), self._paths[-1])

    def _in_window(self, window: FileWindow) -> _Choice:
        paths = {file.as_posix(): file for file in self._paths}
        times: dict[AnyPath, TimeRange] = {}
        undated: dict[AnyPath, int] = {}
        unplaced: set[AnyPath] = set()
        for table in self._reader.timestamps(window):
            try:
                located = table if isinstance(table, Located) else window.locate(table)
            except (ConfigError, SourceError) as error:
                if error.problems[0].code not in (Code.NO_COLUMN, Code.COLUMN_TYPE, Code.FORMAT):
                    return _Choice(self._paths, {})  # The scan itself meets this error, and reports it.
                assert isinstance(table, Table)
                rows = table.frame.lazy().group_by(FILE).len().collect()
                undated |= {paths[file]: number for file, number in rows.iter_rows()}
                unplaced.update(paths[file] for file in rows[FILE])
            else:
                times |= {paths[file]: span for file, span in located.times.items()}
                undated |= {paths[file]: number for file, number in located.undated.items()}
        chosen = times.keys() | self._next_to(times.keys(), unplaced)
        return _Choice([file for file in self._paths if file in chosen], times, undated)

    def _next_to(self, inside: Collection[AnyPath], unplaced: Collection[AnyPath]) -> set[AnyPath]:
        """A file without a usable timestamp may belong to the window if it arrived next to one that does."""
        found: set[AnyPath] = set()
        if unplaced:
            for order in (self._arrivals.oldest_first, reversed(self._arrivals.oldest_first)):
                adjacent = False
                for file in order:
                    if file not in unplaced:
                        adjacent = file in inside
                    elif adjacent:
                        found.add(file)
        return found

    def _mark_vanished(self, table: Table, choice: _Choice, wanted: ReadRequest) -> None:
        """Find the tested columns that older files have and the newest do not."""
        files = [file for file in choice.files if self._reader.columns(file)]
        layouts = {frozenset(self._reader.columns(file)) for file in files}
        uneven = [name for name in wanted.hints if len({fold_name(name) in layout for layout in layouts}) > 1]
        table.uneven = bool(uneven or table.clashes)
        if not uneven:
            return
        newest = self._arrivals.newest_load(files, choice.times)
        for name in sorted(uneven):
            if not any(fold_name(name) in self._reader.columns(file) for file in newest):
                message = f"{label(newest[-1])} has no column {quoted(name)}, though older files have it"
                hint = "Restore the column, or remove the monitors that need it."
                table.vanished[fold_name(name)] = Problem(Code.NO_COLUMN, message, hint)
