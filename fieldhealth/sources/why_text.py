"""Show the values that keep a column of text from being numbers or dates."""

import polars as pl

from fieldhealth.core.text import quoted
from fieldhealth.sources.text_types import Ambiguous, Locale, typed

MAX_SHARE = 0.05


def stray_words(text: pl.Series) -> str | None:
    """If they are only a few words, return a clause such as: 1 of its 900 values is no date ("unknown", in row 812)."""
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


def first_non_number(column: pl.LazyFrame) -> str:
    """Return a sentence about one value of the only column, which is read no further than needed."""
    text = pl.first().cast(pl.String).str.strip_chars()
    is_plain = text.cast(pl.Float64, strict=False).is_not_null()
    reasons = [
        # In a column with decimal commas, the first value that is no plain number is not the one at fault.
        ("is no number", ~is_plain & ~text.str.contains("^[+-]?[0-9][0-9.,' ]*$")),
        ("is no number", ~is_plain),
        ("has a leading zero or too many digits", text.str.contains(r"^[+-]?(0[0-9]+|[0-9]{20,})$")),
        ("is stored as text", pl.lit(True)),
    ]
    for reason, applies in reasons:
        if (values := column.filter(applies & text.is_not_null()).head(1).collect()).height:
            return f"The value {quoted(values.item())} {reason}."
    return ""
