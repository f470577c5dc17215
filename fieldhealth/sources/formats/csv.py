"""Delimited text, plain or gzipped. Every row is checked."""

import codecs
import csv
import io
import mmap
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.text import counted
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.request import ReadOptions, ReadRequest
from fieldhealth.sources.table import reading
from fieldhealth.sources.text.cells import filled_rows, grid_reader
from fieldhealth.sources.text.decoding import opened, recoded
from fieldhealth.sources.text.files import limit_columns
from fieldhealth.sources.text.header import SAMPLE_ROWS, Header, Row, find_header
from fieldhealth.sources.text.regular import count_delimiters, regular_records
from fieldhealth.sources.text.totals_row import has_totals_label, rows_above_totals

DELIMITERS = ",;\t|"
HEAD_ROWS = 10_000  # This many rows are read from a file that is opened only for its types.
_SAMPLE_BYTES = 1 << 15
_TAIL_BYTES = 1 << 20  # The last row is looked for in this many bytes at the end of a file.


class CsvFile:
    typed = False

    def __init__(self, path: Path, options: ReadOptions, wanted: ReadRequest) -> None:
        self.name = path.name
        self.limit = HEAD_ROWS if wanted.types_only else None
        self.notes: list[str] = []
        self.empty_rows = 0
        self.faults: dict[int, Problem] = {}
        with reading(path.name):
            if not options.encoding:
                with suppress(UnicodeError, pl.exceptions.ComputeError):  # Polars checks the encoding as it reads.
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
        used = [f"t{index}" for index in wanted.among(names)]
        limit_columns(len(used), self.name)
        self.cells, loaded, may_be_empty = self._cells(content, used)
        if self.spaced:
            self.cells = self.cells.with_columns(pl.exclude("t0").str.strip_prefix(" "))
        may_have_totals = content is None or has_totals_label(self._last_line(content))
        if may_have_totals and (height := rows_above_totals(self.cells, self.name, self.notes)) is not None:
            self.cells, loaded = self.cells.head(height), None if loaded is None else loaded.head(height)
        if may_be_empty or self.spaced:
            self.rows, self.empty_rows = filled_rows(self.cells, used)
        else:
            self.rows = self.cells.select(used).collect() if loaded is None else loaded

    def _last_line(self, content: bytes | mmap.mmap) -> list[str]:
        """Return the fields of the last line that has any. Without a totals label there, no second pass is needed."""
        tail = content[-_TAIL_BYTES:].rstrip(f'{self.delimiter}" \t\r\n'.encode())
        line = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
        return line.decode(errors="replace").replace('"', "").split(self.delimiter)

    def _cells(
        self, content: bytes | mmap.mmap | None, used: list[str]
    ) -> tuple[pl.LazyFrame, pl.DataFrame | None, bool]:
        """Return the cells, the used columns if they have been read already, and whether some row may be empty.

        Polars pads a short row, overlooks a long one and misreads a stray quote. So it only gets a file in which
        every record is well formed. Python's reader takes the other files, or names the line at fault.
        """
        if content and self.delimiter.isascii() and (start := self._header_start(content)) is not None:
            if (loaded := self._read_if_full(content, start, used)) is not None:
                return self._scan(has_quotes=False), loaded, False
            if records := regular_records(content, start, self.delimiter, len(self.header.names)):
                return self._scan(records.has_quotes), None, records.may_be_empty
        rows, schema = islice(self._checked_rows(), self.limit), dict.fromkeys(self._keys(), pl.String)
        frames = [pl.DataFrame(schema=schema)]
        while batch := list(islice(rows, 50_000)):
            frames.append(pl.DataFrame(batch, schema, orient="row"))
        return pl.concat(frames).lazy(), None, True

    def _header_start(self, content: bytes | mmap.mmap) -> int | None:
        """Return its position in bytes. Polars cannot skip lines above it that end in a lone carriage return."""
        with self._text() as file:
            title = list(islice(file, self.header.line - 1))
        if not all(line.endswith("\n") for line in title):
            return None
        return len("".join(title).encode()) + (len(codecs.BOM_UTF8) if content[:3] == codecs.BOM_UTF8 else 0)

    def _read_if_full(self, content: bytes | mmap.mmap, start: int, used: list[str]) -> pl.DataFrame | None:
        """Read a large file that has no quotes and no gap in its last column, without a check of each row.

        A row with a value in the last column is not short. If the delimiters add up, then none is long either.
        """
        if self.spaced or len(content) < tuning.text_block_bytes:
            return None
        width = len(self.header.names)
        # The lines at both ends show whether this is worth trying. The outermost may be cut off.
        lines = content[start : start + _SAMPLE_BYTES].splitlines()[:-1] + content[-_SAMPLE_BYTES:].splitlines()[1:]
        if any(not line or line.endswith(self.delimiter.encode()) or b'"' in line for line in lines):
            return None
        with ThreadPoolExecutor(1) as pool, suppress(pl.exceptions.PolarsError):
            delimiters = pool.submit(count_delimiters, content, start, self.delimiter)
            rows = self._scan(has_quotes=False).select(*used, full=pl.last().is_not_null()).collect()
            if rows["full"].all() and delimiters.result() == (width - 1) * (rows.height + bool(self.header.height)):
                return rows.drop("full")
        return None

    def _scan(self, has_quotes: bool) -> pl.LazyFrame:
        return pl.scan_csv(
            self.data,
            separator=self.delimiter,
            quote_char='"' if has_quotes else None,  # Without it, Polars skips the unused fields faster.
            skip_lines=self.header.line - 1,
            has_header=self.header.height > 0,
            new_columns=self._keys(),
            infer_schema=False,
            glob=False,
        )

    def _keys(self) -> list[str]:
        return [f"t{index}" for index in range(len(self.header.names))]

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


reader = grid_reader(CsvFile)
