"""Files that declare their columns' types, as Parquet and Arrow do: united by name, and widened where types differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.objects import READ_ERRORS
from fieldhealth.core.text import fold_name, quoted
from fieldhealth.sources.buckets.paths import AnyPath, LocalCopies
from fieldhealth.sources.folders.hive import Partitions, label
from fieldhealth.sources.folders.widening import common_type, convert, has_values
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.layout import struct_fields
from fieldhealth.sources.request import FileReader, FileSet, FileWindow, Located, ReadRequest
from fieldhealth.sources.table import FILE, ROW, Table, reading
from fieldhealth.sources.text_types import typed


class _Run(NamedTuple):
    """Consecutive files that have one schema, and so are read by one scan."""

    files: list[AnyPath]
    table: Table


class ColumnarFiles(ABC):
    def __init__(self, files: FileSet) -> None:
        self.name, self.signatures, self.wanted = files.table, files.signatures, files.wanted
        self.paths = list(files.signatures)
        self.partitions = Partitions(self.paths)
        self._schemas: dict[AnyPath, pl.Schema] = {}
        # Files with equal schemas share one object, so that thousands of them take little memory and compare quickly.
        self._distinct: dict[tuple[tuple[str, pl.DataType], ...], pl.Schema] = {}
        self._names: dict[int, frozenset[str]] = {}

    @abstractmethod
    def _read_schema(self, file: AnyPath) -> pl.Schema: ...

    @abstractmethod
    def _scan(self, files: list[AnyPath]) -> pl.LazyFrame:
        """Return the rows of files that have one schema, with the partitions' columns and the column FILE."""

    def _fetch(self, files: Sequence[AnyPath]) -> None:  # noqa: B027
        """This is called before the schemas of several files are read, so that objects can be fetched side by side."""

    def _has_values(self, files: Sequence[AnyPath], name: str) -> bool:
        """Whether a column is known to have a value in these files, without reading it."""
        return False

    def _read_run(self, files: list[AnyPath], wanted: ReadRequest) -> Table:
        return read_polars(self.name, self._scan(files), wanted)

    def schema(self, file: AnyPath) -> pl.Schema:
        if file not in self._schemas:
            with reading(label(file)):
                schema = self._read_schema(file)
            self._schemas[file] = self._distinct.setdefault(tuple(schema.items()), schema)
        return self._schemas[file]

    def columns(self, file: AnyPath) -> frozenset[str]:
        schema = self.schema(file)
        if id(schema) not in self._names:
            paths = (path for name, dtype in schema.items() for path, _ in struct_fields(name, dtype))
            self._names[id(schema)] = frozenset(map(fold_name, paths))
        names = self._names[id(schema)]
        keys = self.partitions.keys_of(file)
        return names.union(map(fold_name, keys)) if keys else names

    def have_one_schema(self, files: Sequence[AnyPath]) -> bool:
        self._fetch(files)
        return len({id(self.schema(file)) for file in files}) == 1

    def read(self, files: Sequence[AnyPath]) -> Table:
        self._fetch(files)
        if self.wanted.numbered and len(self.paths) > 1:
            runs = [_Run([file], self._numbered(file)) for file in files]
        else:
            runs = list(self._runs(files, self.wanted))
        table = runs[0].table if len(runs) == 1 else _unite(runs, self.wanted)
        table.frame = table.frame.drop(FILE, strict=False)
        if len(files) < len(self.paths):
            table = _without_types_of_empty_columns(table, partial(self._has_values, files))
        table.diagnose = partial(self._first_unreadable, files)
        return table

    def read_layout(self, files: Sequence[AnyPath]) -> Table:
        return self.read(files)

    def needs_choosing(self, window: FileWindow) -> bool:
        return self._partition_table(window) is not None or not self.have_one_schema(self.paths)

    def timestamps(self, window: FileWindow) -> Iterator[Table | Located]:
        unknown = self.paths
        if (table := self._partition_table(window)) is not None:
            rows = table.frame.lazy().collect()
            yield replace(table, frame=rows.drop_nulls())
            unknown = [path for path, is_null in zip(self.paths, rows["c0"].is_null(), strict=True) if is_null]
        yield from self._timestamps_in(unknown, window)

    def _timestamps_in(self, unknown: Sequence[AnyPath], window: FileWindow) -> Iterator[Table | Located]:
        self._fetch(unknown)
        by_schema = sorted(unknown, key=lambda file: id(self.schema(file)))
        for files, table in self._runs(by_schema, ReadRequest(self.wanted.names)):
            table.add_fields(self.wanted.hints)
            table.diagnose = partial(self._first_unreadable, files)
            if window.column in table and table.schema.get(key := f"c{table.position(window.column)}") == pl.String:
                # Text is no timestamp, but it can show that its file lies outside the window.
                rows = table.frame.lazy().select(FILE, key).collect()
                table = replace(table, frame=rows.with_columns(typed(rows[key]).alias(key)))
            yield table

    def _partition_table(self, window: FileWindow) -> Table | None:
        """Return one row for each file if the folders' names give the timestamp. No other file is then opened."""
        keys = [key for key in self.partitions.columns if fold_name(key) == fold_name(window.column)]
        if not keys or not self.partitions.columns[keys[0]].dtype.is_temporal():
            return None
        frame = pl.DataFrame({"c0": self.partitions.columns[keys[0]], FILE: self.partitions.paths})
        table = Table(self.name, keys[:1], frame)
        inside = window.locate(table).times
        sample = next((file for file in self.paths if file.as_posix() in inside), self.paths[-1])
        return None if fold_name(window.column) in map(fold_name, self.schema(sample)) else table

    def _runs(self, files: Sequence[AnyPath], wanted: ReadRequest) -> Iterator[_Run]:
        return (_Run(run, self._read_run(run, wanted)) for run in self._with_one_schema(files))

    def _with_one_schema(self, files: Sequence[AnyPath]) -> Iterator[list[AnyPath]]:
        return (list(run) for _, run in groupby(files, lambda file: id(self.schema(file))))

    def _numbered(self, file: AnyPath) -> Table:
        """Each file has its own range of ROW, so a row has the same number in every window."""
        table = self._read_run([file], self.wanted)
        first_row = pl.lit(self.partitions.positions[file] << 32, pl.UInt64)
        return replace(table, frame=table.frame.with_columns(pl.col(ROW) + first_row))

    def _first_unreadable(self, files: Sequence[AnyPath]) -> Problem | None:
        for file in files:
            try:
                with reading(label(file)):
                    self._read_run([file], self.wanted).frame.lazy().collect()
            except SourceError as error:
                return error.problems[0]
        return None


def lazy_reader(scan_file: Callable[[Path], pl.LazyFrame]) -> Callable[[FileSet], FileReader]:
    """Make a format's reader from a function that opens one file. Folders, windows and buckets then work too."""
    return partial(_LazyFiles, scan_file)


class _LazyFiles(ColumnarFiles):
    def __init__(self, scan_file: Callable[[Path], pl.LazyFrame], files: FileSet) -> None:
        super().__init__(files)
        self._copies = copies = LocalCopies()
        self._scan_file = cache(lambda file: scan_file(copies.of([file])[0]))

    def _fetch(self, files: Sequence[AnyPath]) -> None:
        self._copies.of(files)

    def _read_schema(self, file: AnyPath) -> pl.Schema:
        return self._scan_file(file).collect_schema()

    def _scan(self, files: list[AnyPath]) -> pl.LazyFrame:
        own = self.schema(files[0])
        frame = pl.concat(self._scan_file(file).with_columns(pl.lit(file.as_posix()).alias(FILE)) for file in files)
        return self.partitions.add_to(frame, files, own)


def _unite(runs: Sequence[_Run], wanted: ReadRequest) -> Table:
    """A column that a file lacks is null there. If a column's types cannot be widened, only that column fails."""
    tables = [run.table for run in runs]
    # Names that differ only in case are one column, unless some file has both.
    case_matters = any(len(set(map(fold_name, table.names))) < len(table.names) for table in tables)
    identify = str if case_matters else fold_name
    names = {identify(name): name for table in tables for name in table.names}
    keys = [{identify(name): f"c{position}" for position, name in enumerate(table.names)} for table in tables]
    united = Table(tables[0].name, list(names.values()), pl.DataFrame())
    selections: list[dict[str, pl.Expr]] = [{} for _ in tables]
    for position in wanted.among(united.names):
        name = united.names[position]
        own_keys = [own.get(identify(name), "") for own in keys]
        having = [(run, key) for run, key in zip(runs, own_keys, strict=True) if key in run.table.schema]
        dtypes = {run.table.schema[key]: run.files[-1] for run, key in having}
        if len(dtypes) == 1:
            [target] = dtypes
        elif (widened := common_type([run.table.frame.lazy().select(key) for run, key in having])) is not None:
            target = widened
        else:
            target = pl.Null()
            dtypes.pop(target, None)
            united.faults[position] = _clash(name, dtypes)
            united.clashes[position] = list(dtypes)
        for selection, table, key in zip(selections, tables, own_keys, strict=True):
            selection[f"c{position}"] = convert(pl.col(key), table.schema.get(key, pl.Null()), target)
    extra = [ROW] if wanted.numbered else []
    united.frame = pl.concat(
        table.frame.lazy().with_columns(**selection).select(*selection, *extra)
        for table, selection in zip(tables, selections, strict=True)
    )
    return united


def _without_types_of_empty_columns(table: Table, known_to_have_values: Callable[[str], bool]) -> Table:
    """pandas saves a column without values as floats, and DuckDB as integers, whatever it holds on other days."""
    empty = {}
    for key, dtype in table.schema.items():
        with suppress(*READ_ERRORS):  # A damaged column is reported by the monitors that read it.
            if key == ROW or dtype not in (pl.Float64, pl.Int32) or known_to_have_values(table.names[int(key[1:])]):
                continue
            if not has_values(table.frame.lazy().select(key)):
                empty[key] = pl.lit(None)
    return replace(table, frame=table.frame.with_columns(**empty)) if empty else table


def _clash(name: str, dtypes: dict[pl.DataType, AnyPath]) -> Problem:
    places = " and ".join(f"{dtype} in {label(file)}" for dtype, file in dtypes.items())
    hint = "No type holds the values of all these files. Write them with one type."
    return Problem(Code.UNREADABLE, f"the column {quoted(name)} holds {places}", hint)
