"""Comma-separated UTF-8 files, plain or gzipped. Every row is checked, and none is dropped in silence."""

import csv
import gzip
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fieldhealth.errors import Code, SourceError
from fieldhealth.sources.table import POLARS_ERRORS, Table, Wanted, fold, unreadable
from fieldhealth.sources.text_types import MISSING_WORDS, typed
from fieldhealth.text import count, quoted

HEAD_ROWS = 10_000
_SAVE_AS = "Save it as comma-separated UTF-8, with the header on the first line."


def read_csv(name: str, paths: list[Path], null_values: Sequence[str] | None, wanted: Wanted) -> Table:
    files = [_File(path, _header(path)) for path in paths]
    names = files[0].names
    notes: list[str] = []
    parts = []
    for file in files:
        positions = {f"t{index}": file.position(names, index) for index in wanted.among(names)}
        text = file.text(set(positions.values()), null_values, wanted.types_only, notes)
        parts.append(text.select(pl.col(f"t{index}").alias(key) for key, index in positions.items()))
    columns = {}
    for text_column in pl.concat(parts):
        values = typed(text_column)
        columns[f"c{text_column.name[1:]}"] = values
        if values.dtype != pl.String:
            columns[text_column.name] = text_column
    return Table(name, names, pl.DataFrame(columns), notes)


@dataclass
class _File:
    path: Path
    names: list[str]

    def position(self, names: list[str], index: int) -> int:
        """Where this file has the column that the first file has at `index`."""
        if self.names == names:
            return index
        found = [at for at, name in enumerate(self.names) if fold(name) == fold(names[index])]
        if len(found) != 1:
            message = f"{self.path.name} has {'no' if not found else 'more than one'} column {quoted(names[index])}"
            raise SourceError.of(Code.UNREADABLE, message, "All files of a table need the tested columns.")
        return found[0]

    def text(self, used: set[int], words: Sequence[str] | None, head: bool, notes: list[str]) -> pl.DataFrame:
        try:
            rows = self._rows(used, head, notes)
            if words is None:
                seen = {word for column in rows for word in column.filter(column.is_in(MISSING_WORDS)).unique()}
                words = sorted(seen if head else self._meant_as_missing(seen, rows))
                if words and not head:
                    notes.append(f"{', '.join(words)} in {self.path.name} counts as missing")
        except POLARS_ERRORS as error:
            self._check_each_row()
            raise unreadable(self.path.name, error) from error
        return rows.select(pl.when(~pl.all().is_in(["", *words])).then(pl.all()).name.keep())

    def _scan(self) -> pl.LazyFrame:
        keys = [f"t{index}" for index in range(len(self.names))]
        return pl.scan_csv(self.path, infer_schema=False, new_columns=keys, glob=False)

    def _rows(self, used: set[int], head: bool, notes: list[str]) -> pl.DataFrame:
        # All columns are parsed, because Polars only notices a long row when it reads them all.
        cells = pl.col("t0").is_not_null() if len(self.names) == 1 else pl.all().str.len_bytes() > 0
        scan = self._scan().head(HEAD_ROWS) if head else self._scan()
        rows = scan.select(
            *(f"t{index}" for index in used),
            filled=pl.any_horizontal(cells).fill_null(False),
            padded=pl.last().is_null(),
        ).collect()
        if len(self.names) > 1 and not head and rows["padded"].any() and not self._lines_are_even():
            self._check_each_row()
        filled = rows["filled"]
        if len(self.names) == 1:  # An empty line between values is a null.
            filled = filled.cast(pl.Int8).cum_max(reverse=True).cast(pl.Boolean)
        if empty := len(filled) - int(filled.sum()):
            notes.append(f"skipped {count(empty, 'empty row')} in {self.path.name}")
            rows = rows.filter(filled)
        return rows.drop("filled", "padded")

    def _lines_are_even(self) -> bool:
        """A quick proof that no row is short, which Polars would pad without a word."""
        line = pl.first().str.replace_all('"[^"]*"', "q")
        even = (line.str.count_matches(",", literal=True) == len(self.names) - 1) | (line == "")
        sound = even & ~line.str.contains('"', literal=True)
        return bool(pl.scan_lines(self.path, glob=False).select(sound.all()).collect().item())

    def _check_each_row(self) -> None:
        for line, row in _records(self.path):
            if len(row) != len(self.names) and (any(row) or len(row) > len(self.names)):
                message = f"line {line} of {self.path.name} has {count(len(row), 'field')}, not {len(self.names)}"
                hint = "Mend the row; a value with a comma needs quotes, and the header must come first."
                raise SourceError.of(Code.RAGGED, message, hint)

    def _meant_as_missing(self, seen: set[str], loaded: pl.DataFrame) -> set[str]:
        """The words that some column of the file, tested or not, has among numbers or dates."""
        meant = _among_numbers(loaded) & seen
        if meant != seen and loaded.width < len(self.names):
            others = self._scan().drop(loaded.columns)
            holds = others.select(pl.all().is_in(seen - meant).any()).collect()
            meant |= _among_numbers(others.select(key.name for key in holds if key.item()).collect()) & seen
        return meant


def _among_numbers(text: pl.DataFrame) -> set[str]:
    words: set[str] = set()
    for column in text:
        missing = column.is_in(MISSING_WORDS)
        if missing.any() and typed(column.filter(~missing & (column != ""))).dtype not in (pl.String, pl.Null):
            words.update(column.filter(missing).unique())
    return words


def _header(path: Path) -> list[str]:
    names = next((row for _, row in _records(path) if row), None)
    if names is None:
        raise SourceError.of(Code.UNREADABLE, f"{path.name} is empty", "It needs at least a header.")
    if len(names) == 1 and (other := set(names[0]) & set(";\t|")):
        raise SourceError.of(Code.FORMAT, f"{path.name} has the delimiter {quoted(min(other))}", _SAVE_AS)
    return names


def _records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    line = 1
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", newline="\n") as file:
            reader = csv.reader(file, strict=True)
            for row in reader:
                yield line, row
                line = reader.line_num + 1
    except UnicodeDecodeError as error:
        raise SourceError.of(Code.FORMAT, f"the encoding of {path.name} is not UTF-8", _SAVE_AS) from error
    except csv.Error as error:
        message = f"line {line} of {path.name} has a stray quote or carriage return"
        raise SourceError.of(Code.RAGGED, message, "Quote the value, and end lines with LF or CRLF.") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise unreadable(path.name, error) from error
