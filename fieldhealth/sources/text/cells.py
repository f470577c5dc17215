"""Make one typed table from the cells of text files or sheets. No row is dropped or changed without a note."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Protocol

import polars as pl

from fieldhealth.core.errors import Code, Problem, SourceError
from fieldhealth.core.text import counted, fold_name, quoted
from fieldhealth.core.threads import parallel_map
from fieldhealth.sources.request import FileReader, FileSet, ReadOptions, ReadRequest
from fieldhealth.sources.table import Table, reading
from fieldhealth.sources.text.files import FilePart, TextFiles
from fieldhealth.sources.text.header import Header
from fieldhealth.sources.text.missing import MISSING_WORDS, missing_to_null
from fieldhealth.sources.text.table import TextTable
from fieldhealth.sources.text_types import Ambiguous, Locale, conventions, is_code, typed


class Grid(Protocol):
    """One text file or sheet. `cells` has the text of column 7 as `t7`."""

    name: str
    header: Header
    cells: pl.LazyFrame
    rows: pl.DataFrame  # The cells of the wanted columns, without the empty rows.
    empty_rows: int
    typed: bool  # It tells numbers from text, so a cell that is spelled oddly was meant as text.
    delimiter: str  # For a sheet, this is empty.
    faults: dict[int, Problem]  # The columns whose values cannot be known.
    notes: list[str]


OpenGrid = Callable[[Path, ReadOptions, ReadRequest], Grid]


def grid_reader(open_grid: OpenGrid) -> Callable[[FileSet], FileReader]:
    """Make a format's reader from a function that gives the cells of one file as text."""
    return partial(TextFiles, partial(_read_cells, open_grid))


def _read_cells(open_grid: OpenGrid, files: FileSet, paths: Sequence[Path]) -> tuple[Table, list[FilePart]]:
    """The files' columns are united by name. A column that a file lacks is null in that file's rows."""
    grids = [open_grid(path, files.options, files.wanted) for path in paths]
    _require_headers(grids)
    table = TextTable(
        files.table,
        list(grids[0].header.names),
        pl.DataFrame(),
        textual=True,
        empty_is_null=True,
        file_count=len(grids),
    )
    # One sign of a header can be chance, such as the value "unknown" above a column of numbers.
    table.names_are_certain = all(grid.header.evident_names > 1 for grid in grids)
    table.header_is_absent = not grids[0].header.height
    for grid in grids[1:]:
        known = set(map(fold_name, table.names))
        table.names += [new for new in grid.header.names if fold_name(new) not in known]
    indexes = files.wanted.among(table.names)
    only_counted = not files.wanted.is_among(table.names[indexes[0]])  # Its values are then neither needed nor typed.
    texts, parts = [], []
    for grid in grids:
        positions = dict.fromkeys(indexes) if only_counted else _positions(grid, table, indexes)
        with reading(grid.name):
            texts.append(_read_text(grid, positions, files.options.null_values))
        parts.append(FilePart(grid.header.names, texts[-1].height))
        table.notes += grid.notes
    table.frame = _typed_columns(pl.concat(texts), table, grids, files.options)
    return table, parts


def _require_headers(grids: Sequence[Grid]) -> None:
    """Among files that have a header, one without it would be null in every column."""
    evident = {fold_name(name) for grid in grids if grid.header.evident_names for name in grid.header.names}
    some_header = any(grid.header.height for grid in grids)
    for grid in grids:
        unrelated = evident and evident.isdisjoint(map(fold_name, grid.header.names))
        if unrelated or (some_header and not grid.header.height):
            message = f"{grid.name} seems to have no header, unlike other files of its table"
            raise SourceError.of(Code.UNREADABLE, message, "Add the header, or move the file away.")


def _positions(grid: Grid, table: Table, indexes: Sequence[int]) -> dict[int, int | None]:
    """Find where this file has each of these columns of the table. A column that it cannot give gets a fault."""
    names = grid.header.names
    same_order = names == table.names[: len(names)]
    folded = list(map(fold_name, names))
    positions = {}
    for index in indexes:
        name = fold_name(table.names[index])
        if same_order and index < len(names):
            found = [index]
        else:
            found = [position for position, own in enumerate(folded) if own == name]
        if len(found) > 1:
            message = f"{grid.name} has more than one column {quoted(table.names[index])}"
            table.faults[index] = Problem(Code.UNREADABLE, message, "Give its columns distinct names.")
        elif found and found[0] in grid.faults:
            table.faults[index] = grid.faults[found[0]]
        positions[index] = found[0] if found else None
    return positions


def _read_text(grid: Grid, positions: dict[int, int | None], null_values: Sequence[str] | None) -> pl.DataFrame:
    """Return the text of the file's rows, under the keys of the table's columns."""
    header = grid.header
    if header.above:
        grid.notes.append(f"skipped {counted(header.above, 'line')} above the header of {grid.name}")
    if header.height > 1:
        grid.notes.append(f"read {header.height} rows of {grid.name} as its header")
    if not header.height:
        grid.notes.append(f"{grid.name} has no header, so its first row is data; if that is wrong, set skip_rows")
    if grid.empty_rows:
        grid.notes.append(f"skipped {counted(grid.empty_rows, 'empty row')} in {grid.name}")
    rows, words = missing_to_null(grid.rows, grid.cells, null_values)
    if words:
        grid.notes.append(f"{', '.join(words)} in {grid.name} counts as missing")
    absent = pl.repeat(None, rows.height, dtype=pl.String, eager=True) if None in positions.values() else None
    return pl.DataFrame(
        {f"t{index}": absent if position is None else rows[f"t{position}"] for index, position in positions.items()}
    )


def filled_rows(cells: pl.LazyFrame, used: Sequence[str]) -> tuple[pl.DataFrame, int]:
    """Return these columns of the rows that are not empty, and the number of those that are."""
    filled = pl.any_horizontal(pl.all().str.len_bytes() > 0).fill_null(False)
    if len(cells.collect_schema()) == 1:  # An empty line between values is a null, and so is "".
        filled = pl.first().is_not_null().cast(pl.Int8).cum_max(reverse=True) > 0
    rows = cells.select(*used, filled=filled).collect()
    return rows.filter("filled").drop("filled"), int(rows["filled"].not_().sum())


def _typed_columns(texts: pl.DataFrame, table: Table, grids: Sequence[Grid], options: ReadOptions) -> pl.DataFrame:
    """Return each column in its type under `c7`. If that type is not text, its text stays under `t7`."""
    first = grids[0]
    settled = cache(lambda: {found for grid in grids for found in conventions(grid.cells, MISSING_WORDS)})
    has_semicolons = first.delimiter == ";" and len(first.header.names) > 1
    locale = Locale(options.decimal, options.date_format, None if has_semicolons else ".", settled)

    def convert(text: pl.Series) -> pl.Series:
        index = int(text.name[1:])
        try:
            return typed(text, locale)
        except Ambiguous as doubt:
            # Where the comma is the decimal mark, files are not separated by commas.
            if all(grid.delimiter == "," for grid in grids) and "," not in settled() and _is_thousands(text):
                column = f"the column {quoted(table.names[index])} of {table.name}"
                table.notes.append(f"read the commas in {column} as thousands; if that is wrong, set decimal")
                return typed(text, replace(locale, decimal="."))
            table.ambiguous[index] = doubt.problem(table.names[index], table.name)
            return text

    columns = {}
    for text, values in zip(texts, parallel_map(convert, texts.get_columns()), strict=True):
        index = int(text.name[1:])
        if first.typed and values.dtype == pl.String and text.str.contains(r"^[0-9]{1,18}$").all():
            values = text.cast(pl.Int64)  # A cell that is shown as 007 is still a number to average, min and max.
        if first.typed and is_code(values, text):
            table.codes.add(index)
        columns[f"c{index}"] = values
        if values.dtype != pl.String:
            columns[text.name] = text
    return pl.DataFrame(columns)


def _is_thousands(text: pl.Series) -> bool:
    return bool(text.str.contains(r"^\s*[+\-\u2212]?[0-9,]*\s*$").all())
