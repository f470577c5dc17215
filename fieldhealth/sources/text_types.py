"""Give a column of text the type that every one of its values has."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from fieldhealth.core.text import quoted
from fieldhealth.sources import spellings

FIRST_ROWS = 100  # What they are not, the column is not.

_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"[T ][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
_OFFSET = r"(?:Z| UTC| ?[+-][0-9]{2}(?::?[0-9]{2})?)"
_MICROSECONDS = len("2000-01-01T00:00:00.000000")
_CLOCKS = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M"]


class Ambiguous(Exception):
    """The column is numbers or dates under two conventions, and nothing says which."""


@dataclass(frozen=True)
class Locale:
    """`settled` gives the conventions that the file's other columns show. `mark` is that of 1.200 if they show none."""

    decimal: str | None = None
    date_format: str | None = None
    mark: str | None = "."
    settled: Callable[[], Collection[str]] = frozenset


def typed(text: pl.Series, locale: Locale | None = None) -> pl.Series:
    """Numbers or dates if all values are; otherwise the text itself. With no locale, only plain and ISO 8601 ones."""
    if text.null_count() == len(text):
        return pl.Series([None] * len(text), dtype=pl.Null)
    start = _bare(text.head(FIRST_ROWS))
    if len(text) > FIRST_ROWS and not start.str.to_lowercase().eq("nan").all():
        with suppress(Ambiguous):
            if (first := typed(start, locale and replace(locale, settled=frozenset)).dtype) == pl.String:
                return text
            usual = not locale or not (locale.decimal == "," or locale.date_format)
            values = _numbers(text) if usual and first.is_numeric() else None
            if values is not None and (values.dtype.is_integer() or not _may_be_thousands(start)):
                return values
            if usual and first.is_temporal() and (values := _dates(text)) is not None:
                return values
    if not (start.str.contains("(?i)[0-9]|^[+-]?(nan|inf)").all() or (locale and locale.date_format)):
        return text
    if (bare := _bare(text)).null_count() == len(text):
        return text
    if locale and locale.date_format and (values := spellings.parse(bare, [locale.date_format])) is not None:
        return values
    # 1.200 is a plain number too, but may be twelve hundred.
    dotted = locale and (
        locale.decimal == ","
        or (
            not locale.decimal
            and _may_be_thousands(start)
            and bare.str.contains(".", literal=True).any()
            and _may_be_thousands(bare)
        )
    )
    for parse in (_dates,) if dotted else (_numbers, _dates):
        if (parse(start) is not None or start.str.to_lowercase().eq("nan").all()) and (
            values := parse(bare)
        ) is not None:
            return values
    return text if not locale or (values := _spelled(bare, locale)) is None else values


def spells(values: pl.Expr, text: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Whether each is written plainly: as ISO 8601 with no offset, or a number's shortest digits, .0 or not."""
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
    if values.dtype.is_integer() and not is_code(values, text):
        return False
    if text.hash().n_unique() == values.n_unique():  # This is quicker than comparing the text.
        return False
    spelled = text.unique().str.strip_chars()
    if not (one_file and (values.cast(pl.Float64) % 1 != 0).any()):
        spelled = spelled.str.strip_suffix(".0")
    return spelled.n_unique() > values.n_unique()


def is_quantity(text: pl.Series) -> bool:
    """Whether some number has a minus sign, a decimal comma or grouped thousands, or is nan. No code does."""
    return not text.str.contains(r"^\s*(?:\+?[0-9.]+(?:[eE][+-]?[0-9]+)?)?\s*$").all()


def _bare(text: pl.Series) -> pl.Series:
    """Among numbers or dates, a cell of spaces is empty."""
    if not text.str.contains(r"^(?:\s|$)|\s$").any():
        return text
    bare = text.str.strip_chars()
    return bare.set((bare == "").fill_null(False), None)


def _may_be_thousands(text: pl.Series) -> bool:
    return bool(text.str.contains(r"^[+-]?(?:[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})$").all())


def _spelled(text: pl.Series, locale: Locale) -> pl.Series | None:
    numbers = {mark: each for mark, each in spellings.numbers(text).items() if locale.decimal in (None, mark)}
    ways = numbers or spellings.dates(text)
    if len(ways) > 1 and not (one := next(iter(ways.values()))).equals(other := list(ways.values())[1]):
        unclear = text.filter(one != other)
        example = [*unclear.filter(unclear.str.contains(",", literal=True)).head(1), unclear[0]][0]
        known = [way for way in ways if way in locale.settled()]
        known = known or [way for way in ways if way == locale.mark and "," not in example]
        if len(known) != 1:
            fix = 'decimal: "," or decimal: "."' if numbers else 'date_format: "%d/%m/%Y" or "%m/%d/%Y"'
            raise Ambiguous(f"Nothing settles what {quoted(example)} means. Give its source {fix}.")
        ways = {known[0]: ways[known[0]]}
    return next((_numbers(each) if numbers else each for each in ways.values()), None)


def conventions(cells: pl.LazyFrame, missing: list[str]) -> Iterator[str]:
    """The decimal marks and orders of day and month that some column can only be read by."""
    stripped = pl.all().str.strip_chars()
    may_be_typed = stripped.str.contains("^[^a-zA-Z]*([AP]M)?$") | stripped.is_in(missing)
    for flag in cells.head(1_000).select(may_be_typed.all()).collect():
        if not flag.item():
            continue
        text = cells.select(flag.name).select(stripped.unique()).collect().to_series()
        if len(text := text.filter(~text.is_in(["", *missing]))):
            ways = spellings.numbers(text) or spellings.dates(text)
            if len(ways) == 1:
                yield from ways


def _whole(values: pl.Series, text: pl.Series) -> bool:
    return values.null_count() == text.null_count()


def _numbers(text: pl.Series) -> pl.Series | None:
    if text.filter(text < "1").str.contains(r"^[+-]?0[0-9]+$").any():
        return None
    for part in (text.head(FIRST_ROWS), text):
        if not _whole(integers := part.cast(pl.Int64, strict=False), part):
            break
    else:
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
    if not text.str.contains(f"^{_DATE}{_TIME}{_OFFSET}$").all():
        return None
    if text.str.ends_with("Z").all():  # An offset is slow to parse.
        utc = _timestamps(text.str.strip_suffix("Z"), _CLOCKS)
        return None if utc is None else utc.dt.replace_time_zone("UTC")
    return _timestamps(text.str.replace(" UTC$", "Z"), [f"{clock}%#z" for clock in _CLOCKS])


def _timestamps(text: pl.Series, formats: list[str]) -> pl.Series | None:
    fine = text.filter(text.str.len_bytes() > _MICROSECONDS).str.contains(r"\.[0-9]{6}0*[1-9]").any()
    fine = fine and text.str.contains("^(1[7-9]|2[01])").all()  # Else it wraps.
    return spellings.parse(text, formats, "ns" if fine else "us")
