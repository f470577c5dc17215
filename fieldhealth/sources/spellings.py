"""Numbers and dates as people of different countries write them."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Literal

import polars as pl

from fieldhealth.sources.pieces import all_match, in_pieces

_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SIGN = "[+\\-\N{MINUS SIGN}]?"
_CLOCKS = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]
_TIME = r"(?: [0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: [AaPp][Mm])?)?"
_FRACTIONS = ["", ".%3f", ".%6f", ".%9f"]
_MANY = 5_000
_YEARS = {"%Y": "[0-9]{4}", "%y": "[0-9]{2}"}
_PARTS = _YEARS | {"%d": "[0-9]{1,2}", "%m": "[0-9]{1,2}", "%B": "[A-Za-z]{3,9}"}
# The layouts of dates, by the order of day and month that they prove. With dots, the day comes first everywhere.
_DATES = {
    "day first": ["%d/%m/{}", "%d-%m-{}"],
    "month first": ["%m/%d/{}", "%m-%d-{}"],
    "": ["%d.%m.{}", "%d %B {}", "%d-%B-{}", "%B %d, {}", "%B %d {}", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"],
}


def numbers(text: pl.Series) -> dict[str, pl.Series]:
    """Return the column in plain digits, for each decimal mark under which all its values are numbers."""
    found = {}
    for mark, other in (".,", ",."):
        # Digits are grouped in thousands, or in the lakhs of India.
        grouped = (
            rf"[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}})+|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}"
        )
        pattern = rf"^{_SIGN}(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]+)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"
        if all_match(text, pattern):
            swaps = dict.fromkeys(other + _GAPS, "") | {mark: ".", "\N{MINUS SIGN}": "-"}
            found[mark] = text.str.replace_many(swaps)
    return found


def dates(text: pl.Series) -> dict[str, pl.Series]:
    """Return the column as dates or timestamps, for each order of day and month that fits all its values."""
    found, first = {}, text.drop_nulls()[0]
    for order, day in _layouts():
        pattern = _pattern(day) + _TIME
        if order not in found and re.fullmatch(pattern, first) and all_match(text, f"^{pattern}$"):
            clocks = _CLOCKS if text.str.contains(":", literal=True).any() else [""]
            if (values := parse(text, [day + clock for clock in clocks])) is not None:
                found[order] = values
    return found


def parse(text: pl.Series, formats: list[str], unit: Literal["ns", "us"] = "us") -> pl.Series | None:
    """Parse each value by the format that fits it, or return None. If no format has a time, they are dates."""
    has_time = any(re.search("%[HIkRTXcs+]", format) for format in formats)
    # Polars' cache of parsed values takes longer than parsing, unless they repeat.
    repeats = len(text) > _MANY and text.head(_MANY).n_unique() < _MANY // 2

    def read(part: pl.Series, format: str) -> pl.Series:
        if not has_time:
            return part.str.to_date(format, strict=False)
        return part.str.to_datetime(format, time_unit=unit, strict=False, cache=repeats)

    if len(text) > _MANY:  # The likeliest format goes first. Polars is five times as quick with a fixed width.
        fixed = (format.replace("%S%.f", f"%S{digits}") for format, digits in product(formats, _FRACTIONS))
        start = text.drop_nulls().head(100)
        likeliest = min(dict.fromkeys([*fixed, *formats]), key=lambda format: read(start, format).null_count())
        formats = [likeliest, *formats]
    values = None
    for format in dict.fromkeys(formats):
        found = in_pieces(partial(read, format=format), text)
        values = found if values is None else values.fill_null(found)
        if values.null_count() == text.null_count():
            return values
    return None


def _layouts() -> Iterator[tuple[str, str]]:
    """Yield each date format, with the order of day and month that it proves."""
    for order, layouts in _DATES.items():
        for day in dict.fromkeys(layout.format(year) for layout, year in product(layouts, _YEARS)):
            yield order, day


def _pattern(day: str) -> str:
    if day == "%d.%m.%y":  # A version such as 1.2.10 is no date.
        return r"[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
    return re.sub("%.", lambda part: _PARTS[part[0]], day.replace(".", r"\."))
