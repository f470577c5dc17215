"""A sheet of a workbook. Its cells go by the same rules as those of a text file."""

from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from fieldhealth.errors import Code, SourceError, needs_extra, suggest
from fieldhealth.sources.layout import SAMPLE_ROWS, find_header
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import Wanted, reading
from fieldhealth.text import plain, quoted


class Sheet:
    """With no `sheet`, it is the first of those that have the most of the tested columns."""

    typed = True

    def __init__(self, path: Path, source: Source, wanted: Wanted) -> None:
        self.name, self.notes, self.gaps = path.name, list[str](), True
        self.mark: str | None = "."
        with needs_extra("excel", "a workbook"):
            from python_calamine import CalamineWorkbook, SheetVisibleEnum
        with reading(path.name), path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if source.sheet is not None and source.sheet not in book.sheet_names:
                hint = suggest(source.sheet, book.sheet_names, "sheets")
                raise SourceError.of(Code.FORMAT, f"{path.name} has no sheet {quoted(source.sheet)}", hint)
            shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            found = []
            for title in shown if source.sheet is None else [source.sheet]:
                sheet = book.get_sheet_by_name(title, load_merged_cells=False)
                head = sheet.to_python(skip_empty_area=False, nrows=SAMPLE_ROWS + (source.skip_rows or 0))
                rows = [(line, list(map(_text, row))) for line, row in enumerate(head, 1)]
                if header := find_header(rows, wanted.hints, source.skip_rows):
                    found.append((title, sheet, header))
            if not found:
                raise SourceError.of(Code.UNREADABLE, f"{path.name} is empty", "It needs at least a header.")
            title, sheet, self.header = max(found, key=lambda each: each[2].merit[:2])
            cells = sheet.to_python(skip_empty_area=False)[self.header.line :]
        if len(found) > 1:
            self.notes.append(f"read the sheet {quoted(title)} of {path.name}; name another with sheet")
        columns = {f"t{at}": [_text(row[at]) or None for row in cells] for at in range(len(self.header.names))}
        self.cells = pl.LazyFrame(columns, dict.fromkeys(columns, pl.String))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    return value.isoformat(" ") if isinstance(value, datetime) else plain(value)
