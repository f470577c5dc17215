"""Give a column of text the type that every one of its values has."""

import polars as pl

MISSING_WORDS = ["NA", "N/A", "NULL", "NaN"]

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
_OFFSET = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
_CLOCKS = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"]


def typed(text: pl.Series) -> pl.Series:
    """Numbers or ISO 8601 dates if all values are; otherwise the text itself."""
    if text.null_count() == len(text):
        return pl.Series([None] * len(text), dtype=pl.Null)
    start = text.head(100).str.strip_chars()
    for parse in (_numbers, _dates):
        if (parse(start) is not None or start.str.to_lowercase().eq("nan").all()) and (
            values := parse(text.str.strip_chars())
        ) is not None:
            return values
    return text


def _whole(values: pl.Series, text: pl.Series) -> bool:
    return values.null_count() == text.null_count()


def words_among_numbers(text: pl.DataFrame) -> set[str]:
    """The words for missing that a column has, whose every other value is a number or date."""
    words: set[str] = set()
    for column in text:
        column = column.str.strip_chars()
        missing = column.is_in(MISSING_WORDS)
        if missing.any() and typed(column.filter(~missing & (column != ""))).dtype not in (pl.String, pl.Null):
            words.update(column.filter(missing).unique())
    return words


def _numbers(text: pl.Series) -> pl.Series | None:
    if text.str.contains(r"^[+-]?0[0-9]+$").any():
        return None
    if _whole(integers := text.cast(pl.Int64, strict=False), text):
        return integers
    if not _whole(floats := text.cast(pl.Float64, strict=False), text):
        return None
    if floats.is_nan().any():
        return None if floats.is_nan().all() else _numbers(text.set(floats.is_nan().fill_null(False), None))
    edge = text.filter(floats.is_infinite() | (floats == 0))
    if edge.str.contains("[1-9].*[eE]").any():  # A code such as 12E345 is beyond a float.
        return None
    # Up to 15 characters, a float has all of a number's digits.
    long = text.filter(text.str.len_bytes() > 15)
    integral = long.filter(long.str.contains(r"^[+-]?[0-9]+$"))
    if integral.cast(pl.Int64, strict=False).has_nulls():
        unsigned = text.cast(pl.UInt64, strict=False)
        return unsigned if _whole(unsigned, text) else None
    huge = (integral.cast(pl.Int64).abs() > 2**53).any()
    # Floats are written with their shortest digits or with 17. Any other long number is a decimal.
    unusual = long.filter(long.cast(pl.Float64).cast(pl.String) != long)
    if not huge and all(f"{float(number):.17g}" == number for number in unusual):
        return floats
    decimals = _decimals(text)
    return floats if decimals is None and not huge and unusual.str.contains("[eE]").all() else decimals


def _decimals(text: pl.Series) -> pl.Series | None:
    places = text.str.extract(r"\.([0-9]*)").str.len_bytes().fill_null(0).cast(pl.Int64).max()
    if not isinstance(places, int) or places > 38 or text.str.contains("[a-zA-Z]").any():
        return None
    decimals = text.cast(pl.Decimal(38, places), strict=False)
    return decimals if _whole(decimals, text) else None


def _dates(text: pl.Series) -> pl.Series | None:
    if text.str.contains(f"^{_DATE}$").all():
        dates = text.str.to_date("%Y-%m-%d", strict=False)
        return dates if _whole(dates, text) else None
    if text.str.contains(f"^{_DATE}(?:{_TIME})?$").all():
        return _timestamps(text, [*_CLOCKS, "%Y-%m-%d"])
    if text.str.contains(f"^{_DATE}{_TIME}{_OFFSET}$").all():
        return _timestamps(text, [f"{clock}%#z" for clock in _CLOCKS])
    return None


def _timestamps(text: pl.Series, formats: list[str]) -> pl.Series | None:
    fine = text.str.contains(r"\.[0-9]{6}0*[1-9]").any() and text.str.contains("^(1[7-9]|2[01])").all()  # or it wraps
    values = None
    for format in formats:
        parsed = text.str.to_datetime(format, time_unit="ns" if fine else "us", strict=False)
        values = parsed if values is None else values.fill_null(parsed)
        if _whole(values, text):
            return values
    return None
