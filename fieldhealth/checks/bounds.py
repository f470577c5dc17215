"""Bounds as people write them: 100, 0.5 or "5%"."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, NonNegativeInt, PlainValidator

from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import Number, quoted

_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,60}(?:\.[0-9]{0,60})?|\.[0-9]{1,60})(?:[eE][+-]?[0-9]{1,3})?")


def number(value: Any) -> Number:
    """The simplest of int, float and decimal that has all of the value's digits."""
    text = str(value).strip()
    if not _NUMBER.fullmatch(text) or abs(Decimal(text)) > Decimal("1.79e308"):
        hint = "Write a finite number such as 1200 or 0.5, with no unit or separator."
        raise ConfigError.of(Code.BOUND, f"{quoted(value)} is no number", hint)
    exact = Decimal(text)
    if exact == exact.to_integral_value() and abs(exact) < 10**39:
        return int(exact)
    return float(exact) if Decimal(repr(float(exact))) == exact else exact


@lru_cache(maxsize=1024, typed=True)
def amount(bound: Number | str) -> Number:
    """The number in a bound, without its percent sign."""
    return number(bound.removesuffix("%")) if isinstance(bound, str) else bound


def count_or_percent(value: Any) -> int | str:
    """A count as an int, or a percentage as text."""
    text = str(value).strip()
    size = amount(text)
    if text.endswith("%"):
        if not 0 <= size <= 100:
            raise ConfigError.of(Code.BOUND, f"{text} is out of range", "Give 0% to 100%.")
        return f"{size}%"
    if size < 0:
        raise ConfigError.of(Code.BOUND, f"{text} is below zero", "Give a count of rows or a percentage.")
    if not isinstance(size, int):
        percent = number(Decimal(text) * 100) if size < 1 else size
        hint = f"Write {percent}% for a percentage, or a whole number for a count."
        raise ConfigError.of(Code.BOUND, f"{text} is neither a count of rows nor a percentage", hint)
    return size


def percent(value: Any) -> str:
    text = str(value).strip()
    if not text.endswith("%") or amount(text) < 0:
        raise ConfigError.of(Code.BOUND, f"{quoted(value)} is no percentage", "Write one such as 10%.")
    return f"{amount(text)}%"


def check_order(lower: Number | str | None, upper: Number | str | None) -> None:
    if lower is not None and upper is not None and Decimal(str(amount(lower))) > Decimal(str(amount(upper))):
        message = f"min {lower} is above max {upper}, so nothing could pass"
        raise ConfigError.of(Code.BOUND, message, "Swap them.", ("min",))


_PercentText = Annotated[str, Field(pattern="^[0-9.]+ ?%$")]
if TYPE_CHECKING:
    Limit = Number
else:
    Limit = Annotated[Any, PlainValidator(number, json_schema_input_type=float)]
CountOrPercent = Annotated[
    int | str, PlainValidator(count_or_percent, json_schema_input_type=NonNegativeInt | _PercentText)
]
Percent = Annotated[str, PlainValidator(percent, json_schema_input_type=_PercentText)]
