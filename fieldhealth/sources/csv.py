"""Comma-separated UTF-8 files, plain or gzipped. Every row is checked, and none is dropped in silence."""

import csv
import gzip
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from fieldhealth.errors import Code, Problem, SourceError
from fieldhealth.sources.table import Table, Wanted, fold, reading
from fieldhealth.sources.text_types import MISSING_WORDS, typed, words_among_numbers
from fieldhealth.text import count, quoted

HEAD_ROWS = 10_000
_SAVE_AS = "Save it as comma-separated UTF-8, with the header on the first line."
_BARE = pl.all().str.strip_chars(" ")
_FIELD = r'(?:"(?:[^"]|"")*"|[^",\r\n]*)'


def read_csv(name: str, paths: list[Path], null_values: Sequence[str] | None, wanted: Wanted) -> Table:
    files = [_File(path, wanted.types_only) for path in paths]
    table = Table(name, files[0].names, pl.DataFrame())
    places = {index: [file.position(table, index) for file in files] for index in wanted.among(table.names)}
    places = {index: found for index, found in places.items() if index not in table.faults}
    parts = []
    for number, file in enumerate(files if places else ()):
        with reading(file.path.name):
            text = file.text({f"t{found[number]}" for found in places.values()}, null_values, table.notes)
        parts.append(pl.DataFrame({f"t{index}": text[f"t{found[number]}"] for index, found in places.items()}))
    columns = {}
    for text_column in pl.concat(parts) if parts else ():
        columns[f"c{text_column.name[1:]}"] = values = typed(text_column)
        if values.dtype != pl.String:
            columns[text_column.name] = text_column
    table.frame = pl.DataFrame(columns)
    return table


class _File:
    """With `head`, only the first rows are read, for their types."""

    def __init__(self, path: Path, head: bool) -> None:
        self.path, self.limit = path, HEAD_ROWS if head else None
        with reading(path.name):
            self.line, self.names = next(((line, row) for line, row in self._records() if any(row)), (0, []))
        if not self.names:
            raise SourceError.of(Code.UNREADABLE, f"{path.name} is empty", "It needs at least a header.")
        if "\0" in "".join(self.names):
            raise SourceError.of(Code.FORMAT, f"the encoding of {path.name} is not UTF-8", _SAVE_AS)
        if len(self.names) == 1 and (other := set(self.names[0]) & set(";\t|")):
            raise SourceError.of(Code.FORMAT, f"{path.name} has the delimiter {quoted(min(other))}", _SAVE_AS)
        if len(self.names) > 1 and not any(self.names[1:]):
            raise SourceError.of(Code.FORMAT, f"{path.name} starts with a title, not a header", _SAVE_AS)
        self.keys = [f"t{index}" for index in range(len(self.names))]

    def position(self, table: Table, index: int) -> int:
        """Where this file has the table's column `index`. If that is not clear, the column is at fault."""
        name = table.names[index]
        found = (
            [index]
            if self.names == table.names
            else [at for at, own in enumerate(self.names) if fold(own) == fold(name)]
        )
        if len(found) != 1:
            message = f"{self.path.name} has {'more than one' if found else 'no'} column {quoted(name)}"
            table.faults[index] = Problem(Code.UNREADABLE, message, "All files of a table need the tested columns.")
        return found[0] if found else -1

    def text(self, used: set[str], words: Sequence[str] | None, notes: list[str]) -> pl.DataFrame:
        cells, has_empty_rows = self._cells()
        if has_empty_rows:
            filled = pl.any_horizontal(pl.all().str.len_bytes() > 0).fill_null(False)
            if len(self.names) == 1:  # An empty line between values is a null, and so is "".
                filled = pl.first().is_not_null().cast(pl.Int8).cum_max(reverse=True) > 0
            rows = cells.select(*used, filled=filled).collect()
            if empty := rows["filled"].not_().sum():
                notes.append(f"skipped {count(int(empty), 'empty row')} in {self.path.name}")
            rows = rows.filter("filled").drop("filled")
        else:
            rows = cells.select(used).collect()
        if words is None:
            found = rows.select(_BARE.filter(_BARE.is_in(MISSING_WORDS)).unique().implode())
            words = sorted({word for column in found.row(0) for word in column})
            if words and not self.limit and (words := _meant_as_missing(set(words), rows, cells)):
                notes.append(f"{', '.join(words)} in {self.path.name} counts as missing")
        present = (pl.all() != "") & ~(pl.all().is_in(words) | _BARE.is_in(words)) if words else pl.all() != ""
        return rows.select(pl.when(present).then(pl.all()).name.keep())

    def _cells(self) -> tuple[pl.LazyFrame, bool]:
        """All the cells as text, and whether some row may be empty.

        Polars pads a short row, overlooks a long one and misreads a stray quote. So it gets only a file in which
        every record is in order; Python's reader takes the others, or names the line at fault.
        """
        with suppress(pl.exceptions.PolarsError):
            lines = pl.scan_lines(self.path, glob=False, name="line", n_rows=self.limit)
            lines = lines.select(pl.col("line").str.strip_prefix("\ufeff"))
            odd = pl.col("line").str.count_matches('"', literal=True).cum_sum().shift(fill_value=0) % 2
            joined = lines.group_by((1 - odd).cum_sum().alias("record")).agg(pl.col("line").str.join("\n"))
            blank = pl.col("line").str.contains('^(?:""|,)*$')
            sound = pl.col("line").str.contains(f"^(?:{_FIELD}(?:,{_FIELD}){{{len(self.names) - 1}}})?$")
            for records in (lines, joined) if self.line == 1 else ():  # A quoted value may span lines.
                in_order, has_empty_rows = records.select(sound.all(), empty=blank.any()).collect().row(0)
                if in_order:
                    cells = pl.scan_csv(self.path, infer_schema=False, new_columns=self.keys, glob=False)
                    return cells.slice(0, self.limit), has_empty_rows
        rows = islice(self._checked_rows(), self.limit)
        parts = iter(lambda: list(islice(rows, 50_000)), [])
        schema = dict.fromkeys(self.keys, pl.String)
        frames = [pl.DataFrame(part, schema, orient="row") for part in parts]
        return pl.concat([pl.DataFrame(schema=schema), *frames]).lazy(), True

    def _checked_rows(self) -> Iterator[Sequence[str | None]]:
        records = self._records()
        next(line for line, _ in records if line == self.line)
        for line, row in records:
            if len(row) != len(self.names) and "".join(row).strip():
                message = f"line {line} of {self.path.name} has {count(len(row), 'field')}, not {len(self.names)}"
                hint = "Mend the row; a value with a comma needs quotes, and the header must come first."
                raise SourceError.of(Code.RAGGED, message, hint)
            yield row if len(row) == len(self.names) else [None] * len(self.names)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row with the line on which it starts."""
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
        line, name = 1, self.path.name
        try:
            opener = gzip.open if name.lower().endswith(".gz") else open
            with opener(self.path, "rt", encoding="utf-8-sig", newline="\n") as file:
                reader = csv.reader(file, strict=True)
                for row in reader:
                    yield line, row
                    line = reader.line_num + 1
        except UnicodeDecodeError as error:
            raise SourceError.of(Code.FORMAT, f"the encoding of {name} is not UTF-8", _SAVE_AS) from error
        except csv.Error as error:
            message = f"line {line} of {name} has a stray quote or carriage return"
            raise SourceError.of(Code.RAGGED, message, "Quote the value, and end lines with LF or CRLF.") from error


def _meant_as_missing(seen: set[str], loaded: pl.DataFrame, cells: pl.LazyFrame) -> list[str]:
    """Those of the words that some column of the file, tested or not, has among numbers or dates."""
    meant = words_among_numbers(loaded) & seen
    if meant != seen:
        holds = cells.drop(loaded.columns).select(_BARE.is_in(seen - meant).any()).collect()
        meant |= words_among_numbers(cells.select(key.name for key in holds if key.item()).collect()) & seen
    return sorted(meant)
