"""Numbers and dates as people of different countries write them."""

import re
from collections.abc import Iterator
from itertools import product

import polars as pl

_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SIGN = "[+\\-\N{MINUS SIGN}]?"
_CLOCKS = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p"]
_TIME = r"(?: [0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?: [AaPp][Mm])?)?"
_FRACTIONS = ["", ".%3f", ".%6f", ".%9f"]
_MANY = 5_000
_YEARS = {"%Y": "[0-9]{4}", "%y": "[0-9]{2}"}
_PARTS = _YEARS | {"%d": "[0-9]{1,2}", "%m": "[0-9]{1,2}", "%B": "[A-Za-z]{3,9}"}
# By what they settle. With dots, the day comes first everywhere.
_DATES = {
    "day first": ["%d/%m/{}", "%d-%m-{}"],
    "month first": ["%m/%d/{}", "%m-%d-{}"],
    "": ["%d.%m.{}", "%d %B {}", "%d-%B-{}", "%B %d, {}", "%B %d {}", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"],
}


def numbers(text: pl.Series) -> dict[str, pl.Series]:
    """The column in plain digits, for each decimal mark under which all its values are numbers."""
    found = {}
    for mark, other in (".,", ",."):
        # Thousands, or the lakhs of India.
        grouped = (
            rf"[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}})+|[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}"
        )
        pattern = rf"^{_SIGN}(?:(?:[0-9]+|{grouped})(?:[{mark}][0-9]+)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?$"
        if text.head(100).str.contains(pattern).all() and text.str.contains(pattern).all():
            swaps = dict.fromkeys(other + _GAPS, "") | {mark: ".", "\N{MINUS SIGN}": "-"}
            found[mark] = text.str.replace_many(swaps)
    return found


def dates(text: pl.Series) -> dict[str, pl.Series]:
    """The column as dates or timestamps, for each order of day and month under which all its values are."""
    found, first = {}, text.drop_nulls()[0]
    for order, day, shape in _layouts():
        if order not in found and re.fullmatch(shape + _TIME, first) and text.str.contains(f"^{shape}{_TIME}$").all():
            timed = text.str.contains(":", literal=True).any()
            if (values := parse(text, [day + clock for clock in _CLOCKS[: None if timed else 1]])) is not None:
                found[order] = values
    return found


def parse(text: pl.Series, formats: list[str], unit: str = "us") -> pl.Series | None:
    """Each value by the format that fits it. With no time in any, they are dates."""
    values, timed = None, any(re.search("%[HIkRTXcs+]", format) for format in formats)

    def read(part: pl.Series, format: str) -> pl.Series:
        if not timed:
            return part.str.to_date(format, strict=False)
        return part.str.to_datetime(format, time_unit="ns" if unit == "ns" else "us", strict=False)

    if len(text) > _MANY:  # The likeliest goes first. Polars is five times as quick if it has a fixed width.
        fixed = (format.replace("%S%.f", f"%S{digits}") for format, digits in product(formats, _FRACTIONS))
        start = text.drop_nulls().head(100)
        formats = [min(dict.fromkeys([*fixed, *formats]), key=lambda it: read(start, it).null_count()), *formats]
    for format in dict.fromkeys(formats):
        values = read(text, format) if values is None else values.fill_null(read(text, format))
        if values.null_count() == text.null_count():
            return values
    return None


def _layouts() -> Iterator[tuple[str, str, str]]:
    for order, layouts in _DATES.items():
        for day in dict.fromkeys(layout.format(year) for layout, year in product(layouts, _YEARS)):
            # A version such as 1.2.10 is no date.
            parts = _PARTS | dict.fromkeys(("%d", "%m"), "[0-9]{2}") if day == "%d.%m.%y" else _PARTS
            yield order, day, re.sub("%.", lambda part, parts=parts: parts[part[0]], day.replace(".", r"\."))  # type: ignore[misc]
