"""Files whose types come from their values: CSV, JSON and workbooks.

All files are read together, because one file can settle what another leaves open, such as whether 01/02 is in
January. A window's rows are then taken from that table.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fieldhealth.core.errors import Code, SourceError
from fieldhealth.core.text import fold_name
from fieldhealth.sources.buckets.paths import AnyPath, LocalCopies
from fieldhealth.sources.request import FileSet, FileWindow
from fieldhealth.sources.table import FILE, ROW, Table
from fieldhealth.sources.text_types import Ambiguous, Locale, typed

MAX_COLUMNS = 10_000  # Each column in use takes about a millisecond to type, however few rows it has.


class FilePart(NamedTuple):
    """What one file gave to a table that was read from several."""

    names: Collection[str]
    rows: int


ReadText = Callable[[FileSet, Sequence[Path]], tuple[Table, list[FilePart]]]


def limit_columns(in_use: int, file: str) -> None:
    if in_use > MAX_COLUMNS:
        message = f"more than {MAX_COLUMNS:,} columns of {file} would be read"
        raise SourceError.of(Code.FORMAT, message, "Check that they are columns, or test only some of them by name.")


def _read_local(read_text: ReadText, files: FileSet, paths: Sequence[AnyPath]) -> tuple[Table, list[FilePart]]:
    with closing(LocalCopies()) as copies:
        return read_text(files, copies.of(paths))


class TextFiles:
    """`read_text` reads some files of the set as one table, in their order."""

    def __init__(self, read_text: ReadText, files: FileSet) -> None:
        self._read_text, self._paths = partial(_read_local, read_text, files), list(files.signatures)
        self._locale = Locale(files.options.decimal, files.options.date_format)
        self._whole, parts = self._read_text(self._paths)
        if files.wanted.numbered:
            self._whole.set_frame(self._whole.frame.with_row_index(ROW))
        self._sizes = {file: part.rows for file, part in zip(self._paths, parts, strict=True)}
        self._names = {
            file: frozenset(map(fold_name, part.names)) for file, part in zip(self._paths, parts, strict=True)
        }

    @cached_property
    def _rows(self) -> dict[AnyPath, pl.DataFrame]:
        frame = self._whole.frame.lazy().collect()
        ends = zip(self._sizes.items(), accumulate(self._sizes.values()), strict=True)
        return {file: frame.slice(end - size, size) for (file, size), end in ends}

    def columns(self, file: AnyPath) -> frozenset[str]:
        return self._names[file]

    def needs_choosing(self, window: FileWindow) -> bool:
        return len(set(self._names.values())) > 1 or any(map(self._is_text, range(len(self._whole.names))))

    def read(self, files: Sequence[AnyPath]) -> Table:
        if len(files) == len(self._paths):
            return self._whole
        table = self._subset(files)
        for position in range(len(table.names)):
            self._type_again(table, position)
        return table

    def read_layout(self, files: Sequence[AnyPath]) -> Table:
        table, _ = self._read_text(files)
        return table

    def timestamps(self, window: FileWindow) -> Iterator[Table]:
        if window.column in self._whole and self._is_text(self._whole.position(window.column)):
            # Some file has a value that is no date, so each file is typed on its own.
            groups, read = [[file] for file in self._paths], self.read
        else:
            by_names: dict[frozenset[str], list[AnyPath]] = {}
            for file in self._paths:
                by_names.setdefault(self.columns(file), []).append(file)
            groups, read = list(by_names.values()), self._subset
        for files in groups:
            if sizes := {file.as_posix(): self._sizes[file] for file in files if self._sizes[file]}:
                paths = pl.Series(FILE, list(sizes)).repeat_by(pl.Series(list(sizes.values()))).explode()
                table = read(files)
                table.frame = table.frame.with_columns(paths)
                yield table

    def _subset(self, files: Sequence[AnyPath]) -> Table:
        """Return the rows of these files, without the columns that none of them has."""
        whole, rows = self._whole, pl.concat(self._rows[file] for file in files)
        present = frozenset[str]().union(*map(self.columns, files))
        kept = [old for old, name in enumerate(whole.names) if fold_name(name) in present]
        moved = {old: new for new, old in enumerate(kept)}
        keys = {f"{kind}{old}": f"{kind}{new}" for old, new in moved.items() for kind in "ct"} | {ROW: ROW}
        columns = {new: rows[old] for old, new in keys.items() if old in rows}
        return replace(
            whole,
            names=[whole.names[old] for old in kept],
            frame=pl.DataFrame(columns or {"none": pl.repeat(None, rows.height, eager=True)}),
            notes=list(whole.notes),
            faults={moved[old]: problem for old, problem in whole.faults.items() if old in moved},
            ambiguous={moved[old]: problem for old, problem in whole.ambiguous.items() if old in moved},
            codes={moved[old] for old in whole.codes if old in moved},
            nested={moved[old] for old in whole.nested if old in moved},
            vanished={},
        )

    def _is_text(self, position: int) -> bool:
        return self._whole.schema.get(f"c{position}") == pl.String

    def _type_again(self, table: Table, position: int) -> None:
        """A word in another file must not keep these files' numbers or dates from the tests that need them."""
        assert isinstance(table.frame, pl.DataFrame)
        text = table.frame.get_column(f"c{position}", default=None)
        if text is None or text.dtype != pl.String or position in table.ambiguous or position in table.nested:
            return
        with suppress(Ambiguous):
            values = typed(text, self._locale)
            if values.dtype != pl.String:
                table.frame = table.frame.with_columns(values.alias(f"c{position}"), text.alias(f"t{position}"))
                table.codes.add(position)
