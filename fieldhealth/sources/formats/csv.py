"""Delimited text, plain or gzipped. Every row is checked."""

import csv
import io
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.text import counted
from fieldhealth.sources.formats.registry import FileFormat
from fieldhealth.sources.request import ReadOptions, ReadRequest
from fieldhealth.sources.table import reading
from fieldhealth.sources.text.cells import grid_reader
from fieldhealth.sources.text.decoding import opened, recoded
from fieldhealth.sources.text.header import SAMPLE_ROWS, Header, Row, find_header
from fieldhealth.sources.text.regular import is_regular
from fieldhealth.sources.text.totals_row import has_totals_label, rows_above_totals

DELIMITERS = ",;\t|"
HEAD_ROWS = 10_000  # This many rows are read from a file that is opened only for its types.
_TAIL_BYTES = 1 << 20  # The last row is looked for in this many bytes at the end of a file.


class CsvFile:
    typed = False

    def __init__(self, path: Path, options: ReadOptions, wanted: ReadRequest) -> None:
        self.name = path.name
        self.limit = HEAD_ROWS if wanted.types_only else None
        self.notes: list[str] = []
        self.faults: dict[int, Problem] = {}
        with reading(path.name):
            if not options.encoding:
                with suppress(UnicodeError):
                    self._read(path, options, wanted)
                    return
            self._read(recoded(path, options.encoding, self.notes), options, wanted)

    def _read(self, data: Path | bytes, options: ReadOptions, wanted: ReadRequest) -> None:
        self.data = data
        self.spaced = False  # Each delimiter is followed by a space, which is no part of the value.
        headers: dict[str, Header] = {}
        for delimiter in options.delimiter or DELIMITERS:
            rows = list(islice(self._records(delimiter, strict=False), SAMPLE_ROWS + (options.skip_rows or 0)))
            if isinstance(data, Path) and rows and "\0" in "".join(rows[0].cells):
                raise UnicodeError  # Plain letters in UTF-16 are valid UTF-8 too.
            if header := find_header(rows, wanted.hints, options.skip_rows):
                headers[delimiter] = header
        if not headers:
            raise SourceError.of(Code.UNREADABLE, f"{self.name} is empty", "It needs at least a header.")
        self.delimiter = max(headers, key=lambda delimiter: headers[delimiter].score)
        self.header = headers[self.delimiter]
        names = self.header.names
        self.spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        content = None if self.limit else self._content()
        self.cells, self.may_have_empty_rows = self._cells(content)
        if self.spaced:
            self.cells = self.cells.with_columns(pl.exclude("t0").str.strip_prefix(" "))
            self.may_have_empty_rows = True
        may_have_totals = content is None or has_totals_label(self._last_line(content))
        if may_have_totals and (height := rows_above_totals(self.cells, self.name, self.notes)) is not None:
            self.cells = self.cells.head(height)

    def _last_line(self, content: bytes | mmap.mmap) -> list[str]:
        """Return the fields of the last line that has any. Without a totals label there, no second pass is needed."""
        tail = content[-_TAIL_BYTES:].rstrip(f'{self.delimiter}" \t\r\n'.encode())
        line = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
        return line.decode(errors="replace").replace('"', "").split(self.delimiter)

    def _cells(self, content: bytes | mmap.mmap | None) -> tuple[pl.LazyFrame, bool]:
        """Return the cells, and whether some row may be empty.

        Polars pads a short row, overlooks a long one and misreads a stray quote. So it only gets a file in which
        every record is well formed. Python's reader takes the other files, or names the line at fault.
        """
        keys = [f"t{index}" for index in range(len(self.header.names))]
        if self.header.line == 1 and content and is_regular(content, self.delimiter, len(keys)):
            return self._scan(keys), False
        if self.delimiter.isascii() and self._title_has_line_feeds():
            with suppress(pl.exceptions.PolarsError):
                if (has_empty_rows := self._check_records()) is not None:
                    return self._scan(keys).slice(0, self.limit), has_empty_rows
        rows, schema = islice(self._checked_rows(), self.limit), dict.fromkeys(keys, pl.String)
        frames = [pl.DataFrame(schema=schema)]
        while batch := list(islice(rows, 50_000)):
            frames.append(pl.DataFrame(batch, schema, orient="row"))
        return pl.concat(frames).lazy(), True

    def _scan(self, keys: list[str]) -> pl.LazyFrame:
        return pl.scan_csv(
            self.data,
            separator=self.delimiter,
            skip_lines=self.header.line - 1,
            has_header=self.header.height > 0,
            new_columns=keys,
            infer_schema=False,
            glob=False,
        )

    def _check_records(self) -> bool | None:
        """Return whether some record is empty, or None if some record is not well formed."""
        line, delimiter = pl.col("line"), f"\\x{{{ord(self.delimiter):x}}}"
        field = rf'(?:"(?:[^"]|"")*"|[^"{delimiter}\r\n]*)'
        is_empty = line.str.contains(f'^(?:""|{delimiter})*$')
        is_well_formed = line.str.contains(f"^(?:{field}(?:{delimiter}{field}){{{len(self.header.names) - 1}}})?$")
        lines = pl.scan_lines(self.data, glob=False, name="line", n_rows=self.limit)
        lines = lines.select(line.str.strip_prefix("\ufeff"))
        if self.header.line > 1:
            lines = lines.slice(self.header.line - 1)
        # A quoted value may span lines. A line continues a record if an odd number of quotes came before it.
        continues = line.str.count_matches('"', literal=True).cum_sum().shift(fill_value=0) % 2
        joined = lines.group_by((1 - continues).cum_sum().alias("record")).agg(line.str.join("\n"))
        for records in (lines, joined):
            found = records.select(well_formed=is_well_formed.all(), empty=is_empty.any(), count=pl.len()).collect()
            if found["well_formed"].item() and found["count"].item():
                return bool(found["empty"].item())
        return None

    def _title_has_line_feeds(self) -> bool:
        """Polars cannot skip lines above the header that end in a lone carriage return."""
        with self._text() as file:
            return all(line.endswith("\n") for line in islice(file, self.header.line - 1))

    def _checked_rows(self) -> Iterator[Sequence[str | None]]:
        width = len(self.header.names)
        records = self._records(self.delimiter, strict=True, skip=self.header.line - 1)
        if self.header.height:
            next(records, None)
        for line, row in records:
            if len(row) != width and "".join(row).strip():
                message = f"line {line} of {self.name} has {counted(len(row), 'field')}, not {width}"
                hint = "Correct the row; a value that holds the delimiter needs quotes."
                raise SourceError.of(Code.RAGGED, message, hint)
            yield row if len(row) == width else [None] * width

    def _records(self, delimiter: str, strict: bool, skip: int = 0) -> Iterator[Row]:
        """Yield each row with the line on which it starts."""
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
        line = skip + 1
        try:
            with self._text() as file:
                lines = islice(file, skip, None if strict else 20 * SAMPLE_ROWS)
                reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=self.spaced)
                for row in reader:
                    yield Row(line, row)
                    line = skip + reader.line_num + 1
        except csv.Error as error:
            message = f"line {line} of {self.name} has a stray quote, or the file is cut off there"
            raise SourceError.of(Code.RAGGED, message, "Quote the value, and double the quotes within it.") from error

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._bytes(), "utf-8-sig", newline="")

    def _content(self) -> bytes | mmap.mmap:
        with self._bytes() as file:
            if isinstance(file, io.BufferedReader):  # Mapping a plain file is quicker than reading it.
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return file.read()

    def _bytes(self) -> IO[bytes]:
        return opened(self.data) if isinstance(self.data, Path) else io.BytesIO(self.data)


FORMAT = FileFormat("csv", (".csv", ".csv.gz", ".tsv", ".tsv.gz"), (), grid_reader(CsvFile))
