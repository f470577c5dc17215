"""A sheet of a workbook. Its cells go by the same rules as those of a text file."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError, needs_extra, suggest
from fieldhealth.core.text import as_text, counted, quoted
from fieldhealth.sources.request import ReadOptions, ReadRequest
from fieldhealth.sources.table import reading
from fieldhealth.sources.text.cells import filled_rows, grid_reader
from fieldhealth.sources.text.header import SAMPLE_ROWS, Header, Merge, Row, find_header
from fieldhealth.sources.text.sheet_details import read_details
from fieldhealth.sources.text.totals_row import rows_above_totals

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


class _Candidate(NamedTuple):
    sheet: "CalamineSheet"
    first_rows: list[Row]
    header: Header


class Sheet:
    """Unless the source names a sheet, the first one with the most tested columns is read."""

    typed = True
    delimiter = ""

    def __init__(self, path: Path, options: ReadOptions, wanted: ReadRequest) -> None:
        self.name = path.name
        self.notes: list[str] = []
        self.faults: dict[int, Problem] = {}
        with needs_extra("excel", "a workbook"):
            from python_calamine import CalamineWorkbook
        with reading(path.name), path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, first_rows, header = self._choose_sheet(book, options, wanted)
            details = read_details(path, sheet.name)
            self.header = find_header(first_rows, wanted.hints, options.skip_rows, details.merges) or header
            # The index of the first row of data. Lines count from 1.
            self._start = self.header.line if self.header.height else self.header.line - 1
            rows = sheet.to_python(skip_empty_area=False)[self._start :]
        columns = [[_text(row[index]) or None for row in rows] for index in range(len(self.header.names))]
        for (line, index), text in (details.padded | details.unsaved_formulas).items():
            if line > self._start and index < len(columns):
                if line - self._start > len(columns[index]):  # Calamine leaves out last rows that have no values.
                    for column in columns:
                        column += [None] * (line - self._start - len(column))
                columns[index][line - self._start - 1] = text
        self._fill_merged_rows(columns, details.merges)
        self.cells = pl.LazyFrame(
            {f"t{index}": pl.Series(column, dtype=pl.String) for index, column in enumerate(columns)}
        )
        height = rows_above_totals(self.cells, self.name, self.notes)
        if height is not None:
            self.cells = self.cells.head(height)
        used = [f"t{index}" for index in wanted.among(self.header.names)]
        self.rows, self.empty_rows = filled_rows(self.cells, used)
        last_line = self._start + (len(columns[0]) if height is None else height)
        for line, index in details.unsaved_formulas:
            if self._start < line <= last_line and index not in self.faults:
                message = f"the formula in row {line}, column {index + 1} of {self.name} has no saved value"
                hint = "Open the workbook in a spreadsheet program, recalculate it and save it."
                self.faults[index] = Problem(Code.UNREADABLE, message, hint)

    def _choose_sheet(self, book: "CalamineWorkbook", options: ReadOptions, wanted: ReadRequest) -> _Candidate:
        from python_calamine import SheetVisibleEnum

        if options.sheet is not None and options.sheet not in book.sheet_names:
            hint = suggest(options.sheet, book.sheet_names, "sheets")
            raise SourceError.of(Code.FORMAT, f"{self.name} has no sheet {quoted(options.sheet)}", hint)
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        candidates = []
        titles = visible if options.sheet is None else [options.sheet]
        for title in titles:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            head = sheet.to_python(skip_empty_area=False, nrows=SAMPLE_ROWS + (options.skip_rows or 0))
            rows = [Row(line, list(map(_text, row))) for line, row in enumerate(head, 1)]
            if header := find_header(rows, wanted.hints, options.skip_rows):
                candidates.append(_Candidate(sheet, rows, header))
        if not candidates:
            raise SourceError.of(Code.UNREADABLE, f"{self.name} is empty", "It needs at least a header.")
        best = max(
            candidates, key=lambda found: (found.header.score.tested_columns, found.header.score.several_columns)
        )
        if len(candidates) > 1:
            self.notes.append(f"read the sheet {quoted(best.sheet.name)} of {self.name}; name another with sheet")
        return best

    def _fill_merged_rows(self, columns: list[list[str | None]], merges: list[Merge]) -> None:
        """A cell that is merged over several rows is saved in the first, but is the value of them all."""
        filled = 0
        for merge in merges:
            first, index = merge.lines[0] - self._start - 1, merge.columns[0]
            if first >= 0 and len(merge.lines) > 1 and len(merge.columns) == 1 and index < len(columns):
                for row in range(first + 1, min(first + len(merge.lines), len(columns[index]))):
                    columns[index][row] = columns[index][first]
                filled += 1
        if filled:
            self.notes.append(f"gave the value of {counted(filled, 'merged cell')} in {self.name} to each row covered")


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    return value.isoformat(" ") if isinstance(value, datetime) else as_text(value)


reader = grid_reader(Sheet)
