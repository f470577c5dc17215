"""Explain why a column of a text file is text, if only a few words keep it from being numbers or dates."""

import polars as pl

from fieldhealth.core.text import quoted
from fieldhealth.sources.text_types import Ambiguous, Locale, typed

MAX_SHARE = 0.05


def stray_words(text: pl.Series) -> str | None:
    """Return a clause such as: 1 of its 900 values is no date ("unknown", in row 812)."""
    if text.dtype != pl.String:
        return None
    is_word = ~text.str.contains("[0-9]")
    words, present = int(is_word.sum()), text.count()
    if not 0 < words <= MAX_SHARE * present:
        return None
    try:
        dtype = typed(text.filter(~is_word), Locale()).dtype
        kind = "number" if dtype.is_numeric() else "date" if dtype.is_temporal() else None
    except Ambiguous:
        kind = "number or date"
    if kind is None:
        return None
    first = is_word.arg_true()[0]
    verb, example = ("is", "") if words == 1 else ("are", "first ")
    return (
        f"{words:,} of its {present:,} values {verb} no {kind} ({example}{quoted(text[first])}, in row {first + 1:,})"
    )
