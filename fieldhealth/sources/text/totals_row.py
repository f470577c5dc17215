"""Recognize a totals row: a last row with a label such as Total, whose numbers are the sums of those above."""

import math
import re
from collections.abc import Iterable

import polars as pl

from fieldhealth.sources import spellings

_LABEL = re.compile(
    r"\b(?:(?:sub|grand)?tota+l\w*|totaux|eindtotaal|sum|sums|summe|summen|summa|suma|som|soma|somma|somme|overall"
    r"|\w*gesamt\w*|(?:end|zwischen)summe|ergebnis|i alt|yhteensä|razem|ogółem|celkem|spolu|ukupno|(?:vég)?összeg"
    r"|összesen|toplam|jumlah|tổng|итог\w*|всего|сумма|разом|всього|σύνολο|المجموع|الإجمالي)\b"
    r"|^all$|^\N{GREEK SMALL LETTER SIGMA}$|∑|[合总總総小][计計]|[합총]계"
)
_LONGEST_LABEL = 6  # In words. A longer text is a comment.
_SUM_FORMULA = re.compile(r"=\s*(?:SUM|SUBTOTAL)\(", re.IGNORECASE)  # This is a formula that has no saved value.
_UNIT = r"^(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3} )\s*|\s*(?:\p{Sc}|%| [A-Za-zł]{1,3}\.?)$"


def has_totals_label(row: Iterable[str | None]) -> bool:
    cells = (cell.strip().lower().replace("_", " ") for cell in row if cell)
    return any(len(cell.split()) <= _LONGEST_LABEL and _LABEL.search(cell) for cell in cells)


def rows_above_totals(cells: pl.LazyFrame, file: str, notes: list[str]) -> int | None:
    """Return the number of rows above the totals row, or None if there is no totals row."""
    filled = pl.any_horizontal(pl.exclude("index").str.strip_chars() != "")
    last_rows = cells.with_row_index("index").filter(filled).tail(1).collect()
    if last_rows.is_empty():
        return None
    last = last_rows.row(0, named=True)
    height = int(last.pop("index"))
    if not has_totals_label(last.values()):
        return None
    totals = {key: cell for key, cell in last.items() if cell and _is_number(cell)}
    if not totals and not any(cell and _SUM_FORMULA.match(cell) for cell in last.values()):
        return None
    # The columns are read one at a time, since the first one is usually enough to show that this is an ordinary row.
    for key, total in totals.items():
        above = cells.select(key).head(height).collect().to_series().drop_nulls()
        is_row_number = key == "t0" and [*above.head(3), total] == ["1", "2", "3"]
        if is_row_number or not _is_total(total, above):
            notes.append(f"kept the last row of {file}: it is labeled like a totals row, but does not hold the sums")
            return None
    notes.append(f"left out the totals row of {file}")
    return height


def _without_units(text: pl.Series) -> pl.Series:
    """Remove currencies and percent signs. An amount in parentheses is negative."""
    text = text.str.strip_chars().str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^-(\p{Sc})", "${1}-")
    return text.str.replace_all(_UNIT, "").str.replace(r"^\((.*)\)$", "-${1}")


def _is_number(cell: str) -> bool:
    return bool(spellings.numbers(_without_units(pl.Series([cell]))))


def _is_total(total: str, above: pl.Series) -> bool:
    """Whether it is the sum under either decimal mark. Under a column of text, it may be the count."""
    with_digits = above.filter(above.str.contains("^[^#]*[0-9]"))  # The others are words for missing, or dashes.
    readings = spellings.numbers(_without_units(with_digits.append(pl.Series([total]))))
    if any(_adds_up(digits) for digits in readings.values()):
        return True
    filled = above.filter(above.str.strip_chars() != "")
    return bool(filled.str.contains(r"^\s*\p{L}").all()) and total.strip() == str(len(filled))


def _adds_up(digits: pl.Series) -> bool:
    """Whether the last number is the sum of the others, as far as the rounding of what is shown allows."""
    values = digits.cast(pl.Float64)
    places = digits.str.extract(r"\.([0-9]+)").str.len_bytes().fill_null(0)
    parts, total = values.head(-1), values[-1]
    part_places = max(places.head(-1).unique(), default=0)
    size = float(parts.abs().sum())
    # Each part is off by at most half of its last digit, and over many parts those errors mostly cancel.
    rounding = min(len(parts) / 2, math.sqrt(len(parts))) * 10.0**-part_places + 0.5 * 10.0 ** -places[-1]
    # Small numbers are near their sum by chance. Whole numbers are usually exact counts, so they get less room.
    tolerance = min(rounding, size * (0.01 if part_places else 0.001))
    return bool(abs(float(parts.sum()) - total) <= tolerance + size * 1e-12)
