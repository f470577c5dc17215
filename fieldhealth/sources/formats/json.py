"""JSON Lines, and JSON that holds a list of objects. All records count for the columns and their types."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import polars as pl

from fieldhealth.core.text import fold_name
from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.layout import JsonShape, single_fields
from fieldhealth.sources.request import FileSet, ReadOptions
from fieldhealth.sources.table import Slices, Table, reading
from fieldhealth.sources.text.decoding import opened, recoded
from fieldhealth.sources.text.files import FilePart, TextFiles, limit_columns
from fieldhealth.sources.text.json_records import read_records
from fieldhealth.sources.text.json_values import JsonValues
from fieldhealth.sources.text.spool import Spool, in_batches, spooled
from fieldhealth.sources.text_types import Ambiguous, Locale, is_code, iso_dates, type_of_batches, typed

_ABSENT = object()


@dataclass
class _File:
    name: str
    keys: dict[str, None]
    fields: set[str]
    rows: int = 0


class _Columns:
    """The wanted keys and fields of the files' records. No other value is kept."""

    def __init__(self, files: FileSet, paths: Sequence[Path], fields: Iterable[str], spool: Spool) -> None:
        self._wanted, encoding = files.wanted, files.options.encoding
        self.rows = 0
        self.notes: list[str] = []
        self.by_key: dict[str, JsonValues] = defaultdict(partial(JsonValues, spool))
        # A field of an object is taken out here, so that it is typed on its own.
        self.by_field = {field: JsonValues(spool) for field in fields if "." in field}
        self.shapes: dict[str, JsonShape] = defaultdict(JsonShape)
        self.files: list[_File] = []
        self._first_spellings: dict[str, str] = {}  # By folded name.
        for path in paths:
            with reading(path.name):
                file = None
                if not encoding:
                    with suppress(UnicodeError):
                        file = self._read(partial(opened, path), path.name)
                file = file or self._read(partial(io.BytesIO, recoded(path, encoding, self.notes)), path.name)
            self.files.append(file)
            self.rows += file.rows

    def _read(self, open_file: Callable[[], IO[bytes]], name: str) -> _File:
        file, notes = _File(name, {}, set()), list[str]()
        try:
            for batch in read_records(open_file, name, self._wanted.is_among, notes):
                if isinstance(batch, list):
                    self._add_records(file, batch)
                else:
                    for column in filter(pl.Series.count, batch):
                        self.by_key[column.name].add(self.rows + file.rows, column)
                file.rows += len(batch)
        except UnicodeError:  # The file will be read again in another encoding.
            for values in (*self.by_key.values(), *self.by_field.values()):
                values.add(self.rows, [])
            raise
        self.notes += notes
        return file

    def _add_records(self, file: _File, records: list[dict[str, Any]]) -> None:
        first_row, keys = self.rows + file.rows, dict.fromkeys(chain.from_iterable(records))
        file.keys |= keys
        used = list(filter(self._wanted.is_among, keys))
        limit_columns(len(self.by_key.keys() | used) + len(self.by_field), file.name)
        for key in used:
            self._first_spellings.setdefault(fold_name(key), key)
            self.by_key[key].add(first_row, cells := [record.get(key) for record in records])
            if self._wanted.json_fields and self.by_key[key].are_nested:
                self.shapes[key].add(cells)
        for field, values in self.by_field.items():
            top, *inner = field.split(".")
            found: list[Any] = records
            for key in (self._first_spellings.get(fold_name(top), top), *inner):
                found = [value.get(key, _ABSENT) if isinstance(value, dict) else _ABSENT for value in found]
            if any(value is not _ABSENT for value in found):
                file.fields.add(field)
                values.add(first_row, [None if value is _ABSENT else value for value in found])


def _read(files: FileSet, paths: Sequence[Path]) -> tuple[Table, list[FilePart]]:
    wanted = files.wanted
    with Spool() as spool:
        found = _Columns(files, paths, wanted.hints, spool)
        names = list(dict.fromkeys(key for file in found.files for key in file.keys))
        nested = [key for key in names if key in found.shapes and found.by_key[key].are_nested]
        fields = [field for key in nested for field in single_fields(found.shapes[key].fields(key))]
        if not fields:
            return _table(files, names, found, spool)
    with Spool() as spool:  # Only now are the fields known, so the files are read again.
        files = files._replace(wanted=replace(wanted, json_fields=False))
        return _table(files, names, _Columns(files, paths, [*wanted.hints, *fields], spool), spool)


def _table(files: FileSet, names: list[str], found: _Columns, spool: Spool) -> tuple[Table, list[FilePart]]:
    table = Table(files.table, names, pl.DataFrame(), found.notes, textual=True)
    gathered = {index: found.by_key[names[index]] for index in files.wanted.among(names)}
    for field, values in found.by_field.items():
        if fold_name(field) not in map(fold_name, table.names) and any(field in file.fields for file in found.files):
            gathered[len(table.names)] = values
            table.names.append(field)
            table.fields.append(field)
    if not found.rows:  # Without a record, nothing shows that a column is missing.
        table.names = list(files.wanted.hints) or [""]
        gathered = {index: JsonValues(spool) for index in range(len(table.names))}
    table.nested = {index for index, values in gathered.items() if values.are_nested}
    size = spool.batch_rows(found.rows)
    columns = [_column(table, index, values, found.rows, size, files.options) for index, values in gathered.items()]
    each = parallel_map if found.rows > tuning.streaming_rows else map
    batches = (pl.DataFrame(list(chain.from_iterable(each(next, columns)))) for _ in range(0, found.rows or 1, size))
    if size < found.rows and columns:
        slices: Slices = [(start, size) for start in range(0, found.rows, size)]
        table.frame, table.for_full_scan = spooled(batches), lambda table, _: replace(table, slices=slices)
    else:
        table.frame = next(batches)
    return table, [FilePart([*file.keys, *file.fields.intersection(table.fields)], file.rows) for file in found.files]


def _column(
    table: Table, index: int, values: JsonValues, rows: int, size: int, options: ReadOptions
) -> Iterator[list[pl.Series]]:
    """Yield the column, and perhaps its text, in batches of this size. Strings may turn out to be dates or numbers."""
    parts = values.column(rows, as_written=fold_name(table.names[index]) in map(fold_name, options.text))
    locale = Locale(options.decimal, options.date_format)

    def texts(size: int = size) -> Iterator[pl.Series]:
        for text in in_batches(parts(), size):
            missing = options.null_values
            yield text.set(text.is_in(list(missing)).fill_null(False), None) if missing else text

    def named(column: pl.Series, text: pl.Series | None) -> list[pl.Series]:
        return [column.alias(f"c{index}"), *([] if text is None else [text.alias(f"t{index}")])]

    if next(iter(parts())).dtype != pl.String:
        for column in in_batches(parts(), size):
            yield named(column, column.cast(pl.String) if column.dtype.is_integer() else None)
    elif size < rows and (dtype := type_of_batches(texts, locale)):
        for text in texts():
            dates = None if dtype == pl.String else iso_dates(text)
            yield named(text if dates is None else dates.cast(dtype), text)
    else:
        [text] = texts(rows)
        try:
            whole = named(column := typed(text, locale), text)
            if is_code(column, text):
                table.codes.add(index)
        except Ambiguous as doubt:
            table.ambiguous[index] = doubt.problem(table.names[index], table.name)
            whole = named(text, None)
        yield from ([column.slice(start, size) for column in whole] for start in range(0, rows, size))


reader = partial(TextFiles, _read)
