"""Files whose types come from their values: CSV, JSON and workbooks.

All files are read together, because one file can settle what another leaves open, such as whether 01/02 is in
January. A window's table is then cut out of the whole.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import polars as pl

from fieldhealth.core.text import fold_name
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import FILE, ROW, FileWindow, ReadRequest, Table
from fieldhealth.sources.text_types import Ambiguous, Locale, typed


class TextFiles:
    def __init__(
        self, paths: Sequence[Path], source: Source, wanted: ReadRequest, read: Callable[[Sequence[Path]], Table]
    ) -> None:
        self._paths, self._wanted, self.read_layout = paths, wanted, read
        self._locale = Locale(source.decimal, source.date_format)

    @cached_property
    def _whole(self) -> Table:
        table = self.read_layout(self._paths)
        if self._wanted.numbered:
            table.frame = table.frame.with_row_index(ROW)
        return table

    @cached_property
    def _names(self) -> dict[Path, frozenset[str]]:
        parts = zip(self._paths, self._whole.parts, strict=True)
        return {file: frozenset(map(fold_name, part.names)) for file, part in parts}

    @cached_property
    def _rows(self) -> dict[Path, pl.DataFrame]:
        frame, sizes = self._whole.frame.lazy().collect(), [part.rows for part in self._whole.parts]
        ends = zip(self._paths, accumulate(sizes), sizes, strict=True)
        return {file: frame.slice(end - size, size) for file, end, size in ends}

    def columns(self, file: Path) -> frozenset[str]:
        return self._names[file]

    def needs_choosing(self, window: FileWindow) -> bool:
        return len(set(self._names.values())) > 1 or any(self._is_text(at) for at in range(len(self._whole.names)))

    def read(self, files: Sequence[Path]) -> Table:
        if len(files) == len(self._paths):
            return self._whole
        present = frozenset[str]().union(*map(self.columns, files))
        table = self._whole.with_only(pl.concat(self._rows[file] for file in files), present)
        for position in range(len(table.names)):
            self._type_again(table, position)
        return table

    def timestamps(self, window: FileWindow) -> Iterator[Table]:
        """Files are placed together if they can be, since their dates may be ambiguous one by one."""
        by_names: dict[frozenset[str], list[Path]] = {}
        for file in self._paths:
            by_names.setdefault(self.columns(file), []).append(file)
        unclear = window.column in self._whole and self._is_text(self._whole.position(window.column))
        for files in [[file] for file in self._paths] if unclear else by_names.values():
            if unclear:
                table = self.read(files)
            else:
                table = self._whole.with_only(pl.concat(self._rows[file] for file in files), self.columns(files[0]))
            sizes = pl.DataFrame({FILE: [file.as_posix() for file in files], "n": [len(self._rows[f]) for f in files]})
            paths = sizes.filter(pl.col("n") > 0).select(pl.col(FILE).repeat_by("n").explode())
            if paths.height:
                table.frame = table.frame.with_columns(paths.to_series())
                yield table

    def _is_text(self, position: int) -> bool:
        return self._whole.schema.get(f"c{position}") == pl.String

    def _type_again(self, table: Table, position: int) -> None:
        """A word in another file must not keep these files' numbers or dates from the tests that need them."""
        assert isinstance(table.frame, pl.DataFrame)
        text = table.frame.get_column(f"c{position}", default=None)
        if text is None or text.dtype != pl.String or position in table.doubts or position in table.nested:
            return
        with suppress(Ambiguous):
            values = typed(text, self._locale)
            if values.dtype != pl.String:
                table.frame = table.frame.with_columns(values.alias(f"c{position}"), text.alias(f"t{position}"))
                table.codes.add(position)
