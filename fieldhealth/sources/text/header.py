"""Find the header of a text file or a sheet. The columns that the monitors name are the best evidence."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

from fieldhealth.core.text import fold_name
from fieldhealth.sources.text.missing import MISSING_WORDS

SAMPLE_ROWS = 200
_KIND_ROWS = 10  # This many rows show what kind of values a column has.
_VALUE = re.compile(
    r"(?P<date>[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[T ][0-9]{1,2}:.*)?)"
    r"|(?P<number>[-+]?[$€£]?[0-9][0-9.,' ]*[%€]?)"
    r"|(?P<email>[^@\s]+@[^@\s]+\.\w+)"
    r"|(?P<uuid>[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
)
_UNIT = re.compile(r"\(.+\)|\[.+\]|[$€£%]|EUR|USD|GBP|CHF|kg|km")
_TALLEST_HEADER = 4
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Merge(NamedTuple):
    """A range of merged cells. Lines count from 1, and columns from 0."""

    lines: range
    columns: range


class Score(NamedTuple):
    """Of two ways to read a file, the one with the higher score is taken."""

    tested_columns: int
    several_columns: bool
    share_of_fitting_rows: float
    width: int


class Header(NamedTuple):
    line: int  # Its last line. In a file without a header, the line of the first row.
    height: int  # The number of rows that it has: 0 in a file without a header.
    names: list[str]
    above: int  # The number of rows above it that are not empty.
    evident_names: int  # How many of its cells are evidently names. With none, it may be a row of values.
    score: Score


def find_header(
    rows: Sequence[Row], wanted: Collection[str], skip: int | None, merges: Sequence[Merge] = ()
) -> Header | None:
    """`skip` is the number of lines above the header, if that is known. An empty file has no header."""
    rows = [row for row in rows if row.line > (skip or 0) and "".join(row.cells).strip()]
    if not rows:
        return None
    tested = set(map(fold_name, wanted))
    top = bottom = _likeliest_row(rows, tested) if skip is None else 0
    while top > 0 and _is_upper_header(rows[top - 1 :], merges):
        top -= 1
    while (skip is None or merges) and _is_upper_header(rows[bottom:], merges):
        bottom += 1
    names = _column_names(rows[top : bottom + 1], tested)
    height = bottom - top + 1
    below = [row.cells for row in rows[bottom + 1 :]]
    if skip is None and height == 1 and not tested.intersection(map(fold_name, names)) and _is_data(names, below):
        names = [f"column_{number}" for number in range(1, len(names) + 1)]
        height = 0
    if len(below) > 1 and len(names) > 1 and all(len(row) == len(names) + 1 and not row[-1] for row in below):
        names = [*names, ""]  # Each row but the header ends in a delimiter.
    fitting = sum(len(row) == len(names) for row in below) / len(below) if below else 1
    score = Score(len(tested.intersection(map(fold_name, names))), len(names) > 1, fitting, len(names))
    return Header(
        rows[bottom].line, height, names, top, _count_evident_names(names, below, tested) if height else 0, score
    )


def _likeliest_row(rows: Sequence[Row], tested: set[str]) -> int:
    """Find the first row with the most tested columns, or else the first that is no title."""
    [(width, _)] = Counter(len(row.cells) for row in reversed(rows)).most_common(1)
    first = next((index for index, row in enumerate(rows) if not _is_title(row.cells, width)), 0)
    matches = []
    for row in rows:
        matches.append(len(tested.intersection(map(fold_name, row.cells))))
        if matches[-1] == len(tested):
            break
    best = matches.index(max(matches))
    if not matches[best]:
        return first
    if best > first and _is_data(rows[best].cells, [row.cells for row in rows[best + 1 :]]):
        return first  # One of its values happens to be the name of a tested column.
    return best


def _is_title(row: Sequence[str], width: int) -> bool:
    """A title fills a few cells on the left, where the table has many."""
    used = max(index for index, cell in enumerate(row, 1) if cell.strip())
    return used < width and used <= max(width // 2, 1)


def _is_upper_header(rows: Sequence[Row], merges: Sequence[Merge]) -> bool:
    """Whether the first two rows are parts of one header, as when Sales stands above Q1 and Q2."""
    if len(rows) < 2 or rows[1].line != rows[0].line + 1 or len(rows[0].cells) != len(rows[1].cells):
        return False
    upper, lower = ([cell.strip() for cell in row.cells] for row in rows[:2])
    if not any(upper[1:]) and lower[0]:
        return False  # It is a title.
    own = [merge for merge in merges if rows[0].line in merge.lines and len(merge.lines) <= _TALLEST_HEADER]
    first_column = next(index for index in range(len(upper)) if upper[index] or lower[index])
    if any(rows[1].line in merge.lines and merge.columns[0] <= first_column for merge in own):
        return True
    if any(_kind(cell) and not _YEAR.fullmatch(cell) for cell in (*upper, *lower)):
        return False
    # The columns that are under the label of the column to their left.
    grouped = [
        index
        for index in range(1, len(upper))
        if upper[index - 1] and not upper[index] and lower[index - 1] and lower[index]
    ]
    merged = {index for merge in own for index in merge.columns}
    labeled_twice = {index for index in range(len(upper)) if upper[index] and lower[index]}
    if merged.intersection(grouped) and labeled_twice <= merged:
        return True
    if not grouped and lower[0]:
        return False
    kinds = _column_kinds([row.cells for row in rows[2:]], len(lower))
    words_above_values = {index for index, kind in enumerate(kinds) if kind and _is_word(lower[index])}
    if grouped:
        return not words_above_values.isdisjoint(grouped)
    # A row of units has nothing else in it. A single word could be a bad value, unless it is a known unit.
    units = [cell for cell in lower if cell]
    only_units = len(units) == len(words_above_values & labeled_twice)
    return only_units and (len(units) > 1 or bool(_UNIT.fullmatch(units[0])))


def _column_names(rows: Sequence[Row], tested: set[str]) -> list[str]:
    """A column is known by any label that it alone has, or by all its labels joined with spaces."""
    if len(rows) == 1:
        return list(rows[0].cells)
    labels: list[list[str]] = [[] for _ in rows[0].cells]
    for row in reversed(rows):
        label = ""
        for own, cell in zip(labels, row.cells, strict=True):
            label = cell.strip() or (label if own else "")  # A label also covers the empty cells to its right.
            if label:
                own.insert(0, label)
    columns_with = Counter(label for own in labels for label in set(map(fold_name, own)))
    names = []
    for own in labels:
        choices = [*(label for label in own if columns_with[fold_name(label)] == 1), " ".join(own)]
        names.append(next((name for name in choices if fold_name(name) in tested), choices[0]))
    return names


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the row matches the rows below in each of their columns of numbers, dates, emails or UUIDs."""
    kinds = _column_kinds(below or [row], len(row))
    cells = [(cell.strip(), kind) for cell, kind in zip(row, kinds, strict=True) if kind and _is_filled(cell)]
    return bool(cells) and all(_kind(cell) == kind for cell, kind in cells) and not _is_numbered_header(row)


def _is_numbered_header(row: Sequence[str]) -> bool:
    """Whether its numbers are labels: years, even steps such as 10, 20, 30, or the 0, 1 that pandas writes."""
    filled = [cell.strip() for cell in row if cell.strip()]
    labels = [cell for cell in filled if _kind(cell)]
    if not all(label.isdecimal() and len(label) < 10 for label in labels):
        return False
    steps = {int(right) - int(left) for left, right in pairwise(labels)}
    even_steps = len(labels) > 2 and len(steps) == 1 and steps != {0}
    return even_steps or all(map(_YEAR.fullmatch, labels)) or filled in (["0"], ["0", "1"])


def _count_evident_names(names: Sequence[str], below: Sequence[Sequence[str]], tested: set[str]) -> int:
    """Count the cells that a monitor names, or that are a word above numbers, dates or addresses."""
    if any(map(_kind, names)) and not _is_numbered_header(names):
        return 0
    kinds = _column_kinds(below, len(names))
    evident = {name for name, kind in zip(names, kinds, strict=True) if kind and _is_word(name)}
    return len(evident.union(name for name in names if fold_name(name) in tested))


def _column_kinds(rows: Sequence[Sequence[str]], width: int) -> list[str | None]:
    """Return, for each column, the kind that most of its first values have. Text has no kind."""
    rows = [row for row in rows[:_KIND_ROWS] if len(row) >= width]
    counts = (Counter(_kind(row[index]) for row in rows if _is_filled(row[index])) for index in range(width))
    return [count.most_common(1)[0][0] if count else None for count in counts]


def _kind(cell: str) -> str | None:
    found = _VALUE.fullmatch(cell.strip())
    return found.lastgroup if found else None


def _is_filled(cell: str) -> bool:
    return cell.strip() not in ("", "-") and cell.strip() not in MISSING_WORDS


def _is_word(cell: str) -> bool:
    return _is_filled(cell) and not _kind(cell)
