"""Delimited text, plain or gzipped. Every row is checked."""

import csv
import io
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.text import counted
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import ReadRequest, reading
from fieldhealth.sources.text.decoding import opened, recoded
from fieldhealth.sources.text.header import SAMPLE_ROWS, Header, Row, find_header
from fieldhealth.sources.text.regular import is_regular
from fieldhealth.sources.text.totals_row import has_totals_label, rows_above_totals

DELIMITERS = ",;\t|"
HEAD_ROWS = 10_000  # Of a file that is opened only for its types.
_TAIL_BYTES = 1 << 20  # The last row is looked for in so much of the end of a file.


class CsvFile:
    typed = False

    def __init__(self, path: Path, source: Source, wanted: ReadRequest) -> None:
        self.name, self.notes, self.limit = path.name, list[str](), HEAD_ROWS if wanted.types_only else None
        self.faults: dict[int, Problem] = {}
        with reading(path.name):
            if not source.encoding:
                with suppress(UnicodeError):
                    self._read(path, source, wanted)
                    return
            self._read(recoded(path, source.encoding, self.notes), source, wanted)

    def _read(self, data: Path | bytes, source: Source, wanted: ReadRequest) -> None:
        self.data, ways = data, dict[str, Header]()
        self.spaced = False  # Each delimiter is followed by a space, which is no part of the value.
        for self.delimiter in source.delimiter or DELIMITERS:
            rows = list(islice(self._records(strict=False), SAMPLE_ROWS + (source.skip_rows or 0)))
            if isinstance(data, Path) and rows and "\0" in "".join(rows[0].cells):
                raise UnicodeError  # Plain letters in UTF-16 are valid UTF-8 too.
            if header := find_header(rows, wanted.hints, source.skip_rows):
                ways[self.delimiter] = header
        if not ways:
            raise SourceError.of(Code.UNREADABLE, f"{self.name} is empty", "It needs at least a header.")
        self.delimiter, self.header = max(ways.items(), key=lambda way: way[1].merit)
        names = self.header.names
        self.spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        content = None if self.limit else self._whole()
        self.cells, self.gaps = self._cells(content)
        if self.spaced:
            self.cells, self.gaps = self.cells.with_columns(pl.exclude("t0").str.strip_prefix(" ")), True
        may_have_totals = content is None or has_totals_label(self._last_line(content))
        if may_have_totals and (height := rows_above_totals(self.cells, self.name, self.notes)) is not None:
            self.cells = self.cells.head(height)

    def _last_line(self, content: bytes | mmap.mmap) -> list[str]:
        """The fields of the last line that has any. This spares a file without a totals label a second pass."""
        tail = content[-_TAIL_BYTES:].rstrip(f'{self.delimiter}" \t\r\n'.encode())
        line = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
        return line.decode(errors="replace").replace('"', "").split(self.delimiter)

    def _cells(self, content: bytes | mmap.mmap | None) -> tuple[pl.LazyFrame, bool]:
        """Polars pads a short row, overlooks a long one and misreads a stray quote.

        So it gets only a file in which every record is in order. Python's reader takes the others, or names the line.
        """
        keys, mark = [f"t{index}" for index in range(len(self.header.names))], f"\\x{{{ord(self.delimiter):x}}}"
        field = rf'(?:"(?:[^"]|"")*"|[^"{mark}\r\n]*)'
        options = {"separator": self.delimiter, "skip_lines": self.header.line - 1, "new_columns": keys}
        options["has_header"] = self.header.height > 0
        scan = partial(pl.scan_csv, self.data, infer_schema=False, glob=False, **options)  # type: ignore[arg-type]
        if self.header.line == 1 and content and is_regular(content, self.delimiter, len(keys)):
            return scan(), False
        with suppress(pl.exceptions.PolarsError):
            lines = pl.scan_lines(self.data, glob=False, name="line", n_rows=self.limit)
            lines = lines.select(pl.col("line").str.strip_prefix("\ufeff"))
            lines = lines.slice(self.header.line - 1) if self.header.line > 1 else lines
            odd = pl.col("line").str.count_matches('"', literal=True).cum_sum().shift(fill_value=0) % 2
            joined = lines.group_by((1 - odd).cum_sum().alias("record")).agg(pl.col("line").str.join("\n"))
            blank = pl.col("line").str.contains(f'^(?:""|{mark})*$')
            sound = pl.col("line").str.contains(f"^(?:{field}(?:{mark}{field}){{{len(keys) - 1}}})?$")
            for records in (lines, joined):  # A quoted value may span lines.
                in_order, gaps, size = records.select(sound.all(), blank.any().alias("gaps"), pl.len()).collect().row(0)
                if in_order and size and self.delimiter.isascii() and (self.header.line == 1 or self._plain_title()):
                    return scan().slice(0, self.limit), gaps
        rows, schema = islice(self._checked_rows(), self.limit), dict.fromkeys(keys, pl.String)
        frames = [pl.DataFrame(part, schema, orient="row") for part in iter(lambda: list(islice(rows, 50_000)), [])]
        return pl.concat([pl.DataFrame(schema=schema), *frames]).lazy(), True

    def _plain_title(self) -> bool:
        """Polars takes no lone carriage return for the end of a line."""
        with self._text() as file:
            return all(line.endswith("\n") for line in islice(file, self.header.line - 1))

    def _checked_rows(self) -> Iterator[Sequence[str | None]]:
        width = len(self.header.names)
        records = self._records(strict=True, skip=self.header.line - 1)
        if self.header.height:
            next(records, None)
        for line, row in records:
            if len(row) != width and "".join(row).strip():
                message = f"line {line} of {self.name} has {counted(len(row), 'field')}, not {width}"
                raise SourceError.of(
                    Code.RAGGED, message, "Mend the row; a value that holds the delimiter needs quotes."
                )
            yield row if len(row) == width else [None] * width

    def _records(self, strict: bool, skip: int = 0) -> Iterator[Row]:
        """Each row with the line on which it starts."""
        csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
        line = skip + 1
        try:
            with self._text() as file:
                lines = islice(file, skip, None if strict else 20 * SAMPLE_ROWS)
                reader = csv.reader(lines, delimiter=self.delimiter, strict=strict, skipinitialspace=self.spaced)
                for row in reader:
                    yield Row(line, row)
                    line = skip + reader.line_num + 1
        except csv.Error as error:
            message = f"line {line} of {self.name} has a stray quote, or the file is cut off there"
            raise SourceError.of(Code.RAGGED, message, "Quote the value, and double the quotes within it.") from error

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._bytes(), "utf-8-sig", newline="")

    def _whole(self) -> bytes | mmap.mmap:
        with self._bytes() as file:  # As Polars will, a plain file is mapped: that is quicker than reading it.
            return (
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                if isinstance(file, io.BufferedReader)
                else file.read()
            )

    def _bytes(self) -> IO[bytes]:
        return opened(self.data) if isinstance(self.data, Path) else io.BytesIO(self.data)
