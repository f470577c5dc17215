"""A sheet of a workbook. Its cells go by the same rules as those of a text file."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError, needs_extra, suggest
from fieldhealth.core.text import as_text, counted, quoted
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import ReadRequest, reading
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
    """With no `sheet`, it is the first of those that have the most of the tested columns."""

    typed = True
    gaps = True
    delimiter = ""

    def __init__(self, path: Path, source: Source, wanted: ReadRequest) -> None:
        self.name, self.notes = path.name, list[str]()
        self.faults: dict[int, Problem] = {}
        with needs_extra("excel", "a workbook"):
            from python_calamine import CalamineWorkbook
        with reading(path.name), path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, first_rows, header = self._choose_sheet(book, source, wanted)
            details = read_details(path, sheet.name)
            self.header = find_header(first_rows, wanted.hints, source.skip_rows, details.merges) or header
            # The index of the first row of data. Lines count from 1.
            self._start = self.header.line if self.header.height else self.header.line - 1
            rows = sheet.to_python(skip_empty_area=False)[self._start :]
        columns = [[_text(row[at]) or None for row in rows] for at in range(len(self.header.names))]
        for (line, at), text in (details.padded | details.unsaved_formulas).items():
            if line > self._start and at < len(columns):
                if line - self._start > len(columns[at]):  # Calamine leaves out last rows that have no values.
                    for column in columns:
                        column += [None] * (line - self._start - len(column))
                columns[at][line - self._start - 1] = text
        self._fill_merged_rows(columns, details.merges)
        self.cells = pl.LazyFrame({f"t{at}": pl.Series(column, dtype=pl.String) for at, column in enumerate(columns)})
        height = rows_above_totals(self.cells, self.name, self.notes)
        if height is not None:
            self.cells = self.cells.head(height)
        last_line = self._start + (len(columns[0]) if height is None else height)
        for line, at in details.unsaved_formulas:
            if self._start < line <= last_line and at not in self.faults:
                message = f"the formula in row {line}, column {at + 1} of {self.name} has no saved value"
                hint = "Open the workbook in a spreadsheet program, recalculate it and save it."
                self.faults[at] = Problem(Code.UNREADABLE, message, hint)

    def _choose_sheet(self, book: "CalamineWorkbook", source: Source, wanted: ReadRequest) -> _Candidate:
        from python_calamine import SheetVisibleEnum

        if source.sheet is not None and source.sheet not in book.sheet_names:
            hint = suggest(source.sheet, book.sheet_names, "sheets")
            raise SourceError.of(Code.FORMAT, f"{self.name} has no sheet {quoted(source.sheet)}", hint)
        visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        candidates = []
        for title in visible if source.sheet is None else [source.sheet]:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            head = sheet.to_python(skip_empty_area=False, nrows=SAMPLE_ROWS + (source.skip_rows or 0))
            rows = [Row(line, list(map(_text, row))) for line, row in enumerate(head, 1)]
            if header := find_header(rows, wanted.hints, source.skip_rows):
                candidates.append(_Candidate(sheet, rows, header))
        if not candidates:
            raise SourceError.of(Code.UNREADABLE, f"{self.name} is empty", "It needs at least a header.")
        best = max(candidates, key=lambda each: (each.header.merit.tested_columns, each.header.merit.several_columns))
        if len(candidates) > 1:
            self.notes.append(f"read the sheet {quoted(best.sheet.name)} of {self.name}; name another with sheet")
        return best

    def _fill_merged_rows(self, columns: list[list[str | None]], merges: list[Merge]) -> None:
        """A cell that is merged over several rows is saved in the first, but is the value of them all."""
        filled = 0
        for merge in merges:
            first, at = merge.lines[0] - self._start - 1, merge.columns[0]
            if first >= 0 and len(merge.lines) > 1 and len(merge.columns) == 1 and at < len(columns):
                for row in range(first + 1, min(first + len(merge.lines), len(columns[at]))):
                    columns[at][row] = columns[at][first]
                filled += 1
        if filled:
            self.notes.append(f"gave the value of {counted(filled, 'merged cell')} in {self.name} to each row covered")


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    return value.isoformat(" ") if isinstance(value, datetime) else as_text(value)
