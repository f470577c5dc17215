"""Find the header of a text file or a sheet. The columns that the monitors name are the best evidence."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fieldhealth.text import fold

SAMPLE_ROWS = 200

Rows = Sequence[tuple[int, Sequence[str]]]  # Each with its line.


class Header(NamedTuple):
    """Of two ways to read a file, the one with the greater `merit` is right."""

    line: int
    names: list[str]
    above: int  # The rows with something in them that stand before it.
    merit: tuple[int, bool, float, int]


def find_header(rows: Rows, wanted: Collection[str], skip: int | None) -> Header | None:
    """`skip` is the number of lines before it, if that is known."""
    filled = [(line, row) for line, row in rows if line > (skip or 0) and "".join(row).strip()]
    if not filled:
        return None
    folded, [(usual, _)] = set(map(fold, wanted)), Counter(len(row) for _, row in filled[::-1]).most_common(1)
    matches = [len(folded.intersection(map(fold, row))) for _, row in filled]
    at = 0
    if skip is None:
        untitled = (at for at, (_, row) in enumerate(filled) if not _is_title(row, usual))
        at = matches.index(max(matches)) if any(matches) else next(untitled, 0)
    (line, names), below = filled[at], [row for _, row in filled[at + 1 :]]
    if len(below) > 1 and all(len(row) == len(names) + 1 > 2 and not row[-1] for row in below):
        names = [*names, ""]  # Each row but the header ends in a delimiter.
    fitting = sum(len(row) == len(names) for row in below) / len(below) if below else 1
    return Header(line, list(names), at, (matches[at], len(names) > 1, fitting, len(names)))


def _is_title(row: Sequence[str], width: int) -> bool:
    """A few cells on the left, where the table has many."""
    used = max(at for at, cell in enumerate(row, 1) if cell.strip())
    return used < width and used <= max(width // 2, 1)
