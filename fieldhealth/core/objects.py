"""Make a column from Python values that Polars cannot take as they are."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from fieldhealth.core.text import as_text

# Reading runs other people's code, down to a function in a lazy frame, so it can raise anything.
READ_ERRORS = (Exception, pl.exceptions.PanicException)


def from_objects(values: list[Any]) -> pl.Series:
    """Values of one plain type keep it, and mixed numbers stay numbers. The rest becomes text, so nothing is lost."""
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.number | np.bool_) for kind in kinds):
        values = list(map(_python, values))
        kinds = set(map(type, values)) - {type(None)}
    if Decimal in kinds or {int, float} <= kinds:  # A decimal column has no NaN, which counts as null anyway.
        values = [None if isinstance(value, float | Decimal) and value != value else value for value in values]
    with suppress(*READ_ERRORS):
        if (column := _typed(values, kinds)) is not None and column.null_count() == values.count(None):
            return column
    texts = [None if value is None else as_text(value).encode(errors="backslashreplace").decode() for value in values]
    return pl.Series(texts, dtype=pl.String)


def _python(value: Any) -> Any:
    if isinstance(value, np.floating):
        return float(str(value))  # A 32-bit 0.1 is 0.1.
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _typed(values: list[Any], kinds: set[type]) -> pl.Series | None:
    if kinds == {int}:
        wide = pl.Series(values, dtype=pl.Int128)
        narrow = wide.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == wide.null_count() else wide
    if kinds <= {int, float} and all(abs(value) <= 2**53 for value in values if isinstance(value, int)):
        return pl.Series(values, dtype=pl.Float64)
    if kinds <= {int, float, Decimal}:
        exact = [None if value is None else Decimal(str(value)) for value in values]
        places = max(-int(value.as_tuple().exponent) for value in exact if value is not None)
        fits = places <= 38 and all(value.adjusted() < 38 for value in exact if value)  # Polars may panic otherwise.
        return pl.Series(exact, dtype=pl.Decimal(38, max(places, 0))) if fits else None
    if all(issubclass(kind, datetime) for kind in kinds):
        are_naive = {value.tzinfo is None for value in values if value is not None}
        if len(are_naive) > 1 or any(getattr(value, "nanosecond", 0) for value in values):
            return None
        return pl.Series(values, dtype=pl.Datetime("us", None if True in are_naive else "UTC"))
    return pl.Series(values) if len(kinds) == 1 and kinds <= {str, bytes, bool, date, time, timedelta} else None
