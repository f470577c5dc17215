"""The words that a text file or a sheet writes in place of a missing value."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

import polars as pl

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.text_types import Ambiguous, Locale, typed

# These can also be real text: NA is Namibia.
_WORDS = ["NA", "N/A", "N.A.", "NULL", "None", "NaN", "NaT", "<NA>", "\\N"]
# What a spreadsheet shows for a formula that failed: in English, German, French, Spanish, Italian, Portuguese, Dutch.
ERROR_VALUES = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!"),
    *("#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#NOM?", "#NOMBRE!"),
    *("#N/D", "#¡DIV/0!", "#¡VALOR!", "#¡REF!", "#¿NOMBRE?", "#¡NUM!", "#VALORE!", "#RIF!", "#NOME?", "#VALOR!"),
    *("#N/B", "#DEEL/0!", "#WAARDE!", "#VERW!", "#NAAM?", "#GETAL!"),
)
MISSING_WORDS = sorted(
    {case for word in (*_WORDS, *ERROR_VALUES) for case in (word, word.upper(), word.lower(), word.capitalize())}
)

_STRIPPED = pl.all().str.strip_chars(" ")


def missing_to_null(
    rows: pl.DataFrame, all_cells: pl.LazyFrame, null_values: Sequence[str] | None
) -> tuple[pl.DataFrame, list[str]]:
    """Make empty cells and words for missing null. Also return the words that were inferred from the file.

    `rows` has the columns in use, and `all_cells` every column of the file.
    """
    words = MISSING_WORDS if null_values is None else list(null_values)
    pieces = [column for batch in rows.iter_slices(tuning.batch_rows) for column in batch]
    each = parallel_map if rows.height > tuning.streaming_rows else map
    flags = each(partial(_may_have_words, words, null_values is None), pieces)
    suspects = rows.select(dict.fromkeys(piece.name for piece in compress(pieces, flags)).keys())
    if not suspects.width:
        return rows, []
    inferred: list[str] = []
    if null_values is None:
        words = inferred = _inferred_words(suspects, all_cells)
    present = pl.all() != ""
    if words:
        present &= ~(pl.all().is_in(words) | _STRIPPED.is_in(words))
    return rows.with_columns(suspects.select(pl.when(present).then(pl.all()).name.keep())), inferred


def _may_have_words(words: list[str], are_usual: bool, text: pl.Series) -> bool:
    """Stripping spaces is slow, so quicker tests first rule out most columns."""
    is_low = (text < "$").any()
    if are_usual and not is_low and not (text >= "<").any():  # Numbers and dates sort between $ and <.
        return False
    longest = max((len(word.encode()) for word in words if is_low or word >= "$"), default=0)
    short = text.filter(text.str.len_bytes() <= longest)
    return bool((is_low and (text < "!").any()) or short.is_in(words).any() or text.str.ends_with(" ").any())


def _inferred_words(loaded: pl.DataFrame, all_cells: pl.LazyFrame) -> list[str]:
    """Return the error values, and the words that any column of the file, tested or not, has among numbers or dates."""
    by_column = loaded.select(_STRIPPED.filter(_STRIPPED.is_in(MISSING_WORDS)).unique().implode())
    seen = {word for column in by_column.row(0) for word in column}
    meant = {word for word in seen if word.upper() in ERROR_VALUES}
    if meant != seen:
        meant |= _words_among_numbers(loaded)
    if meant != seen:
        flags = all_cells.drop(loaded.columns).select(_STRIPPED.is_in(seen - meant).any()).collect()
        meant |= _words_among_numbers(all_cells.select(flag.name for flag in flags if flag.item()).collect()) & seen
    return sorted(meant)


def _words_among_numbers(columns: pl.DataFrame) -> set[str]:
    words: set[str] = set()
    for column in columns:
        column = column.str.strip_chars(" ")
        missing = column.is_in(MISSING_WORDS)
        if missing.any() and _is_numbers_or_dates(column.filter(~missing & (column != ""))):
            words.update(column.filter(missing).unique())
    return words


def _is_numbers_or_dates(text: pl.Series) -> bool:
    try:
        return typed(text, Locale()).dtype not in (pl.String, pl.Null)
    except Ambiguous:
        return True
