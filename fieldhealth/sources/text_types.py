"""Give a column of text the type that every one of its values has."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from fieldhealth.core.errors import Code, Problem
from fieldhealth.core.text import quoted
from fieldhealth.sources import spellings
from fieldhealth.sources.pieces import FIRST_ROWS, all_match, in_pieces, kept

# Before the first digit of a number or a date there are no letters, but for the name of a month.
_MAY_BE_TYPED = r"^(?:[A-Za-z]+ )?[^A-Za-z]*[0-9]|(?i)^[+-]?(?:nan|inf)"
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
_OFFSET = r"(?:Z| UTC| ?[+-][0-9]{2}(?::?[0-9]{2})?)"
_MICROSECONDS = len("2000-01-01T00:00:00.000000")
_CLOCKS = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"]


class Ambiguous(Exception):
    """The column is numbers or dates under two conventions, and nothing says which."""

    def problem(self, column: str, table: str) -> Problem:
        return Problem(Code.FORMAT, f"the column {quoted(column)} of {table} can be read in two ways", str(self))


@dataclass(frozen=True)
class Locale:
    """How a file writes numbers and dates. The first two are the source's settings."""

    decimal: str | None = None
    date_format: str | None = None
    likely_decimal: str | None = "."  # This decides what 1.200 means if nothing else does.
    settled: Callable[[], Collection[str]] = frozenset  # This returns the conventions that other columns show.


def typed(text: pl.Series, locale: Locale | None = None) -> pl.Series:
    """Return numbers or dates if all values are, and otherwise the text itself.

    Without a locale, only plain numbers and ISO 8601 dates count.
    """
    if text.null_count() == len(text):
        return pl.repeat(None, len(text), eager=True)
    start = _stripped(text.head(FIRST_ROWS))
    if len(text) > FIRST_ROWS and not _only_nan(start):
        with suppress(Ambiguous):
            if (values := _typed_like_start(text, start, locale)) is not None:
                return values
    date_format = locale.date_format if locale else None
    if not date_format and not all_match(start, _MAY_BE_TYPED):
        return text
    if (stripped := _stripped(text)).null_count() == len(text):
        return text
    if date_format and (values := spellings.parse(stripped, [date_format])) is not None:
        return values
    parsers = [iso_dates] if locale and _dot_may_group(stripped, start, locale) else [_numbers, iso_dates]
    for parse in parsers:
        if (parse(start) is not None or _only_nan(start)) and (values := parse(stripped)) is not None:
            return values
    if locale and (values := _in_local_spelling(stripped, locale)) is not None:
        return values
    return text


def _typed_like_start(text: pl.Series, start: pl.Series, locale: Locale | None) -> pl.Series | None:
    """Most long columns are plainly what their first rows are, and then need only one pass."""
    dtype = typed(start, locale and replace(locale, settled=frozenset)).dtype
    if dtype == pl.String:
        return text
    if locale and (locale.decimal == "," or locale.date_format):
        return None
    if dtype.is_temporal():
        return iso_dates(text)
    values = _numbers(text) if dtype.is_numeric() else None
    return values if values is not None and (values.dtype.is_integer() or not _may_be_thousands(start)) else None


def type_of_batches(batches: Callable[[], Iterable[pl.Series]], locale: Locale) -> pl.DataType | None:
    """Return the type that `typed` gives a long column, if that is plainly text or ISO 8601 dates, and else None."""
    first = next(iter(batches()))
    start = _stripped(first.head(FIRST_ROWS))
    if len(first) <= FIRST_ROWS or _only_nan(start):
        return None
    with suppress(Ambiguous):
        dtype = typed(start, locale).dtype
        if dtype == pl.String:
            return dtype
        if dtype.is_temporal() and locale.decimal != "," and not locale.date_format:
            found = (iso_dates(text) for text in batches() if text.count())
            return dtype if all(dates is not None and dates.dtype == dtype for dates in found) else None
    return None


def _dot_may_group(text: pl.Series, start: pl.Series, locale: Locale) -> bool:
    """1.200 is a plain number, but it may also mean twelve hundred."""
    if locale.decimal:
        return locale.decimal == ","
    return _may_be_thousands(start) and bool(text.str.contains(".", literal=True).any()) and _may_be_thousands(text)


def _only_nan(text: pl.Series) -> bool:
    return bool(text.str.to_lowercase().eq("nan").all())


def is_written_plainly(values: pl.Expr, text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Whether a time is ISO 8601 with no offset, or a number has its shortest digits, with or without .0."""
    if dtype.is_temporal():
        return text.str.contains(rf"^{_DATE}(?:{_TIME}(?:Z|\+00:00)?)?$")
    return values.cast(pl.String).str.strip_suffix(".0").eq_missing(text.str.strip_suffix(".0"))


def is_code(values: pl.Series, text: pl.Series) -> bool:
    """Whether text only looks like numbers: +49, 007.1, 12E3, or 1.10 beside 1.9.

    Amounts have no zero at the end of a fraction, or else all have as many decimals.
    """
    if not values.dtype.is_numeric():
        return False
    if text.filter(text < "1").str.contains(r"^\+[0-9]+$|^0[0-9]").any():
        return True
    if values.dtype.is_integer():
        return False
    if text.str.contains(r"^[0-9]+[eE][0-9]+$").any():
        return True
    if not text.filter(text.str.ends_with("0")).str.contains(r"\.[0-9]+0$").any():
        return False
    places = text.str.len_bytes() - text.str.find(".", literal=True)
    return places.min() != places.max()


def merges_spellings(values: pl.Series, text: pl.Series, one_file: bool) -> bool:
    """Whether the text spells one number in two ways, such as 250.1 and 250.10.

    pandas writes 7 as 7.0, so those count as two only within one file, and beside real fractions.
    """
    if text.hash().n_unique() == values.n_unique():  # This is quicker than comparing the text.
        return False
    spelled = text.unique().str.strip_chars()
    if not (one_file and (values.cast(pl.Float64) % 1 != 0).any()):
        spelled = spelled.str.strip_suffix(".0")
    return spelled.n_unique() > values.n_unique()


def is_quantity(text: pl.Series) -> bool:
    """Whether some number has a minus sign, a decimal comma or grouped thousands, or is nan. No code does."""
    return not text.str.contains(r"^\s*(?:\+?[0-9.]+(?:[eE][+-]?[0-9]+)?)?\s*$").all()


def _stripped(text: pl.Series) -> pl.Series:
    """Among numbers or dates, a cell of spaces is empty."""
    if not text.str.contains(r"^(?:\s|$)|\s$").any():
        return text
    stripped = text.str.strip_chars()
    return stripped.set((stripped == "").fill_null(False), None)


def _may_be_thousands(text: pl.Series) -> bool:
    return bool(text.str.contains(r"^[+-]?(?:[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})$").all())


def _in_local_spelling(text: pl.Series, locale: Locale) -> pl.Series | None:
    numbers = {mark: digits for mark, digits in spellings.numbers(text).items() if locale.decimal in (None, mark)}
    readings = numbers or spellings.dates(text)
    if not readings:
        return None
    values, *others = readings.values()
    if others and not values.equals(others[0]):
        unclear = text.filter(values != others[0])
        with_comma = unclear.filter(unclear.str.contains(",", literal=True))
        settled = [convention for convention in readings if convention in locale.settled()]
        if not settled and locale.likely_decimal in readings and with_comma.is_empty():
            settled = [locale.likely_decimal]
        if len(settled) != 1:
            example = unclear[0] if with_comma.is_empty() else with_comma[0]
            fix = 'decimal: "," or decimal: "."' if numbers else 'date_format: "%d/%m/%Y" or "%m/%d/%Y"'
            raise Ambiguous(f"Nothing settles what {quoted(example)} means. Give its source {fix}.")
        values = readings[settled[0]]
    return _numbers(values) if numbers else values


def conventions(cells: pl.LazyFrame, missing: list[str]) -> Iterator[str]:
    """Yield the decimal mark, or the order of day and month, of each column that can be read in only one way."""
    stripped = pl.all().str.strip_chars()
    may_be_typed = stripped.str.contains("^[^a-zA-Z]*([AP]M)?$") | stripped.is_in(missing)
    for flag in cells.head(1_000).select(may_be_typed.all()).collect():
        if not flag.item():
            continue
        text = cells.select(flag.name).select(stripped.unique()).collect().to_series()
        if len(text := text.filter(~text.is_in(["", *missing]))):
            readings = spellings.numbers(text) or spellings.dates(text)
            if len(readings) == 1:
                yield from readings


def _all_parsed(values: pl.Series, text: pl.Series) -> bool:
    return values.null_count() == text.null_count()


def _cast(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    return in_pieces(lambda piece: piece.cast(dtype, strict=False), text)


def _numbers(text: pl.Series) -> pl.Series | None:
    # Comparing is quicker than a pattern, so it first narrows down the values that may have a leading zero.
    if in_pieces(lambda piece: piece.filter(piece < "1").str.contains(r"^[+-]?0[0-9]+$"), text).any():
        return None
    for part in (text.head(FIRST_ROWS), text):
        if not _all_parsed(integers := _cast(part, pl.Int64()), part):
            break
    else:
        return integers
    if not _all_parsed(floats := _cast(text, pl.Float64()), text):
        return None
    if floats.is_nan().any():
        return None if floats.is_nan().all() else _numbers(text.set(floats.is_nan().fill_null(False), None))
    edge = text.filter(floats.is_infinite() | (floats == 0))
    if edge.str.contains("[1-9].*[eE]").any():  # A code such as 12E345 is beyond a float.
        return None
    # Up to 15 characters, a float has all of a number's digits.
    long = kept(text, lambda piece: piece.str.len_bytes() > 15)
    if long.is_empty():
        return floats
    integral = kept(long, lambda piece: piece.str.contains(r"^[+-]?[0-9]+$"))
    if integral.cast(pl.Int64, strict=False).has_nulls():
        unsigned = text.cast(pl.UInt64, strict=False)
        return unsigned if _all_parsed(unsigned, text) else None
    huge = (integral.cast(pl.Int64).abs() > 2**53).any()
    # Floats are written with their shortest digits or with 17. Any other long number is a decimal.
    unusual = kept(long, lambda piece: piece.cast(pl.Float64).cast(pl.String) != piece)
    if not huge and all(f"{float(number):.17g}" == number for number in unusual):
        return floats
    decimals = _decimals(text)
    return floats if decimals is None and not huge and unusual.str.contains("[eE]").all() else decimals


def _decimals(text: pl.Series) -> pl.Series | None:
    places = text.str.extract(r"\.([0-9]*)").str.len_bytes().fill_null(0).cast(pl.Int64).max()
    if not isinstance(places, int) or places > 38 or text.str.contains("[a-zA-Z]").any():
        return None
    decimals = text.cast(pl.Decimal(38, places), strict=False)
    return decimals if _all_parsed(decimals, text) else None


def iso_dates(text: pl.Series) -> pl.Series | None:
    if all_match(text, f"^{_DATE}$"):
        dates = in_pieces(lambda piece: piece.str.to_date("%Y-%m-%d", strict=False), text)
        return dates if _all_parsed(dates, text) else None
    if all_match(text, f"^{_DATE}(?:{_TIME})?$"):
        return _timestamps(text, [*_CLOCKS, "%Y-%m-%d"])
    if not all_match(text, f"^{_DATE}{_TIME}{_OFFSET}$"):
        return None
    if text.str.ends_with("Z").all():  # An offset is slow to parse.
        utc = _timestamps(text.str.strip_suffix("Z"), _CLOCKS)
        return None if utc is None else utc.dt.replace_time_zone("UTC")
    return _timestamps(text.str.replace(" UTC$", "Z"), [f"{clock}%#z" for clock in _CLOCKS])


def _timestamps(text: pl.Series, formats: list[str]) -> pl.Series | None:
    has_nanoseconds = text.filter(text.str.len_bytes() > _MICROSECONDS).str.contains(r"\.[0-9]{6}0*[1-9]").any()
    # Outside the years 1700 to 2199, nanoseconds may overflow.
    if has_nanoseconds and text.str.contains("^(1[7-9]|2[01])").all():
        return spellings.parse(text, formats, "ns")
    return spellings.parse(text, formats)
