"""From the cells of text files or sheets to one typed table. No row is dropped or changed in silence."""

from collections.abc import Sequence
from functools import cache, reduce
from operator import or_
from typing import Protocol

import polars as pl

from fieldhealth.errors import Code, Problem
from fieldhealth.sources.layout import Header
from fieldhealth.sources.source import Source
from fieldhealth.sources.table import Table, Wanted, reading
from fieldhealth.sources.text_types import (
    MISSING_WORDS,
    Ambiguous,
    Locale,
    conventions,
    is_code,
    typed,
    words_among_numbers,
)
from fieldhealth.text import count, fold, quoted
from fieldhealth.threads import side_by_side

_BARE = pl.all().str.strip_chars(" ")


class Grid(Protocol):
    """`cells` has the text of column 7 as `t7`. `gaps` says that some row may be empty."""

    name: str
    header: Header
    cells: pl.LazyFrame
    gaps: bool
    typed: bool  # It tells numbers from text, so a cell that is spelled oddly was meant as text.
    mark: str | None  # The decimal mark that 1.200 has, if nothing says otherwise.
    notes: list[str]


def read_cells(name: str, grids: Sequence[Grid], source: Source, wanted: Wanted) -> Table:
    table = Table(name, list(grids[0].header.names), pl.DataFrame())
    for grid in grids[1:]:
        table.names += [new for new in grid.header.names if fold(new) not in set(map(fold, table.names))]
    places = {index: [_position(grid, table, index) for grid in grids] for index in wanted.among(table.names)}
    places = {index: found for index, found in places.items() if index not in table.faults}
    parts = []
    for number, grid in enumerate(grids if places else ()):
        with reading(grid.name):
            cells = _text(grid, {f"t{found[number]}" for found in places.values()}, source.null_values)
        parts.append(pl.DataFrame({f"t{index}": cells[f"t{found[number]}"] for index, found in places.items()}))
        table.notes += grid.notes
    settled = cache(lambda: {found for grid in grids for found in conventions(grid.cells)})
    locale, columns = Locale(source.decimal, source.date_format, grids[0].mark, settled), {}

    def convert(text: pl.Series) -> pl.Series:
        try:
            return typed(text, locale)
        except Ambiguous as doubt:
            message = f"the column {quoted(table.names[int(text.name[1:])])} of {name} can be read in two ways"
            table.doubts[int(text.name[1:])] = Problem(Code.FORMAT, message, str(doubt))
            return text

    texts = pl.concat(parts).get_columns() if parts else []
    for text, values in zip(texts, side_by_side(convert, texts), strict=True):
        columns[f"c{text.name[1:]}"] = values
        if values.dtype != pl.String:
            columns[text.name] = text
            table.codes |= {int(text.name[1:])} if grids[0].typed and is_code(values, text) else set()
    table.frame, table.textual = pl.DataFrame(columns), True
    return table


def _position(grid: Grid, table: Table, index: int) -> int:
    """Where this file has the table's column `index`. If that is not clear, the column is at fault."""
    name, names = table.names[index], grid.header.names
    same = names == table.names[: len(names)] and index < len(names)
    found = [index] if same else [at for at, own in enumerate(names) if fold(own) == fold(name)]
    if len(found) != 1:
        message = f"{grid.name} has {'more than one' if found else 'no'} column {quoted(name)}"
        table.faults[index] = Problem(Code.UNREADABLE, message, "All files of a table need the tested columns.")
    return found[0] if found else -1


def _text(grid: Grid, used: set[str], words: Sequence[str] | None) -> pl.DataFrame:
    if grid.header.above:
        grid.notes.append(f"skipped {count(grid.header.above, 'line')} above the header of {grid.name}")
    if grid.gaps:
        filled = pl.any_horizontal(pl.all().str.len_bytes() > 0).fill_null(False)
        if len(grid.header.names) == 1:  # An empty line between values is a null, and so is "".
            filled = pl.first().is_not_null().cast(pl.Int8).cum_max(reverse=True) > 0
        rows = grid.cells.select(*used, filled=filled).collect()
        if empty := rows["filled"].not_().sum():
            grid.notes.append(f"skipped {count(int(empty), 'empty row')} in {grid.name}")
        rows = rows.filter("filled").drop("filled")
    else:
        rows = grid.cells.select(used).collect()
    # What starts with none of their first letters, or a space, need not be looked at again.
    starts = {word[0] for word in words or MISSING_WORDS if word}
    first = [(pl.all() >= start) & (pl.all() < f"{start}\U0010ffff") for start in starts]
    odd = rows.lazy().select(reduce(or_, first, pl.all() < "!").any()).collect(engine="in-memory")
    doubtful = rows.select(key.name for key in odd if key.item())
    if words is None and doubtful.width:
        found = doubtful.select(_BARE.filter(_BARE.is_in(MISSING_WORDS)).unique().implode())
        words = sorted({word for column in found.row(0) for word in column})
        if words and (words := _meant_as_missing(set(words), doubtful, grid.cells)):
            grid.notes.append(f"{', '.join(words)} in {grid.name} counts as missing")
    present = (pl.all() != "") & ~(pl.all().is_in(words) | _BARE.is_in(words)) if words else pl.all() != ""
    return rows.with_columns(doubtful.select(pl.when(present).then(pl.all()).name.keep()))


def _meant_as_missing(seen: set[str], loaded: pl.DataFrame, cells: pl.LazyFrame) -> list[str]:
    """Those of the words that some column of the file, tested or not, has among numbers or dates."""
    meant = words_among_numbers(loaded) & seen
    if meant != seen:
        holds = cells.drop(loaded.columns).select(_BARE.is_in(seen - meant).any()).collect()
        meant |= words_among_numbers(cells.select(key.name for key in holds if key.item()).collect()) & seen
    return sorted(meant)
