"""What a sheet holds besides its values, which are all that Calamine gives: number formats, formulas and merges."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO, StringIO
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from fieldhealth.core.errors import needs_extra
from fieldhealth.sources.location import read_start
from fieldhealth.sources.text.header import Merge
from fieldhealth.sources.text.number_formats import pads_zeros, zero_padded

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element
    from zipfile import ZipFile

Cell = tuple[int, int]  # Its line, from 1, and its column, from 0.

_MERGE = re.compile(rb"mergeCell\s+ref=.([A-Z]+[0-9]+):([A-Z]+[0-9]+)")
_FORMULA_END = rb"f(?:>|\s[^<>]*/>|/>)\s*"
_FORMULA_WITHOUT_VALUE = re.compile(_FORMULA_END + rb"<(?:/(?:\w+:)?c>|(?:\w+:)?v(?:\s*/>|><))")
_FORMULA_WITH_ZERO = re.compile(_FORMULA_END + rb"<(?:\w+:)?v>0<")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"


@dataclass
class Details:
    padded: dict[Cell, str] = field(default_factory=dict)  # Numbers whose format adds zeros, as they are shown.
    unsaved_formulas: dict[Cell, str] = field(default_factory=dict)  # The formulas that have no saved value.
    merges: list[Merge] = field(default_factory=list)


def read_details(path: Path, title: str) -> Details:
    from zipfile import ZipFile

    if read_start(path, 2) != b"PK":
        return _xls_details(path, title)
    with ZipFile(path) as archive:
        if "content.xml" in archive.namelist():
            return _ods_details(archive, title)
        if "xl/workbook.xml" in archive.namelist():
            return _xlsx_details(archive, title)
    return Details()


def _xlsx_details(archive: "ZipFile", title: str) -> Details:
    from xml.etree.ElementTree import fromstring

    book = fromstring(archive.read("xl/workbook.xml"))
    sheet = next(element for element in book.iterfind("{*}sheets/{*}sheet") if element.get("name") == title)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(element for element in links if element.get("Id") == link)
    content = archive.read(str(PurePosixPath("/xl", target.attrib["Target"])).lstrip("/"))
    formats = {}
    if "xl/styles.xml" in archive.namelist():
        formats = _padding_formats(fromstring(archive.read("xl/styles.xml")))
    details = Details()
    for corners in _MERGE.findall(content, content.rfind(b"sheetData")):
        (top, left), (bottom, right) = (_cell(corner.decode()) for corner in corners)
        details.merges.append(Merge(range(top, bottom + 1), range(left, right + 1)))
    # Some libraries save 0 for every formula, and ask the spreadsheet program to calculate them when it opens the file.
    uncalculated = any(element.get("fullCalcOnLoad") in ("1", "true") for element in book.iterfind("{*}calcPr"))
    if not (formats or _FORMULA_WITHOUT_VALUE.search(content) or (uncalculated and _FORMULA_WITH_ZERO.search(content))):
        return details  # Going through the cells takes longer than reading their values did.
    zeros, computed = {}, False
    for place, cell in _xlsx_cells(content):
        namespace = cell.tag.removesuffix("c")  # A search with the wildcard {*} is several times slower.
        value, formula, kind = cell.findtext(f"{namespace}v"), cell.findtext(f"{namespace}f"), cell.get("t", "n")
        if formula is not None:
            if not value and (kind == "n" or (value is None and kind != "inlineStr")):
                details.unsaved_formulas[place] = f"={formula}"
            elif value == "0":
                zeros[place] = f"={formula}"
            else:
                computed = True
        number_format = formats.get(cell.get("s", "0"))
        if number_format and value and kind == "n" and (shown := zero_padded(float(value), number_format)):
            details.padded[place] = shown
    if uncalculated and not computed:
        details.unsaved_formulas |= zeros
    return details


def _padding_formats(styles: "Element") -> dict[str, str]:
    """Return the number format of each style that adds zeros. No built-in format does."""
    codes = {
        element.get("numFmtId"): element.get("formatCode", "") for element in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    used = (codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(index): code for index, code in enumerate(used) if pads_zeros(code)}


def _xlsx_cells(content: bytes) -> Iterator[tuple[Cell, "Element"]]:
    """A row or cell that does not give its place follows the one before."""
    from xml.etree.ElementTree import iterparse

    line = 0
    for _, row in iterparse(BytesIO(content)):
        if row.tag.endswith("}row"):
            line, column = int(row.get("r", line + 1)), -1
            for cell in row:
                column = _cell(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                yield (line, column), cell
            row.clear()


def _cell(reference: str) -> Cell:
    """Return the place of a reference such as B7."""
    letters = reference.rstrip("0123456789")
    column = 0
    for letter in letters:
        column = column * 26 + ord(letter) - ord("A") + 1
    return int(reference[len(letters) :]), column - 1


def _ods_details(archive: "ZipFile", title: str) -> Details:
    """This format saves the text that each cell shows, beside its value."""
    details = Details()
    for lines, columns, cell in _ods_cells(archive, title):
        shown = "".join(text for paragraph in cell.iterfind("{*}p") for text in paragraph.itertext())
        kind, formula = cell.get(f"{_OFFICE}value-type"), cell.get(f"{_TABLE}formula")
        places = ((line, column) for line in lines for column in columns)
        if formula and not kind and cell.find("{*}p") is None:
            details.unsaved_formulas |= dict.fromkeys(places, formula.removeprefix("of:"))
        elif kind == "float" and re.fullmatch(r"0[0-9][0-9 -]*(?:\.[0-9]+)?|[0-9]+(?:-[0-9]+)+", shown):
            details.padded |= dict.fromkeys(places, shown)
        height, width = (int(cell.get(f"{_TABLE}number-{axis}-spanned", 1)) for axis in ("rows", "columns"))
        if height * width > 1:
            details.merges.append(Merge(range(lines[0], lines[0] + height), range(columns[0], columns[0] + width)))
    return details


def _ods_cells(archive: "ZipFile", title: str) -> Iterator[tuple[range, range, "Element"]]:
    """Yield each cell with the lines and columns over which it is repeated."""
    from xml.etree.ElementTree import iterparse

    line, in_sheet = 1, False
    with archive.open("content.xml") as content:
        for event, element in iterparse(content, events=("start", "end")):
            if event == "start" and element.tag == f"{_TABLE}table":
                in_sheet = element.get(f"{_TABLE}name") == title
            elif event == "end" and element.tag == f"{_TABLE}table-row":
                if in_sheet:
                    lines = range(line, line + int(element.get(f"{_TABLE}number-rows-repeated", 1)))
                    column = 0
                    for cell in element:
                        columns = range(column, column + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                        yield lines, columns, cell
                        column = columns.stop
                    line = lines.stop
                element.clear()


def _xls_details(path: Path, title: str) -> Details:
    """In this format, a formula with no saved value cannot be told from one whose value is empty."""
    with needs_extra("excel", "an .xls workbook"):
        import xlrd

    details = Details()
    with xlrd.open_workbook(path, logfile=StringIO(), formatting_info=True, on_demand=True) as book:
        sheet = book.sheet_by_name(title)
        for top, below, left, beside in sheet.merged_cells:
            details.merges.append(Merge(range(top + 1, below + 1), range(left, beside)))
        codes = (book.format_map[style.format_key].format_str or "" for style in book.xf_list)
        formats = {index: code for index, code in enumerate(codes) if pads_zeros(code)}
        if not formats:
            return details
        for line, row in enumerate(sheet.get_rows(), 1):
            for column, cell in enumerate(row):
                number_format = formats.get(cell.xf_index) if cell.ctype == xlrd.XL_CELL_NUMBER else None
                if number_format and (shown := zero_padded(cell.value, number_format)):
                    details.padded[line, column] = shown
    return details
