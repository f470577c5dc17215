"""Numbers and values as text, for people and as strict JSON."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

Number = int | float | Decimal

# Control characters, the marks that reverse the direction of the text after them, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_dump = json.JSONEncoder(ensure_ascii=True, allow_nan=False).encode


def printable(text: str) -> str:
    """Escape the characters that would move a terminal's cursor or change its state."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(value: object) -> str:
    text = str(value)
    return f'"{printable(text if len(text) <= 80 else text[:77] + "...")}"'


def fold_name(name: str) -> str:
    """Names that differ only in case or surrounding spaces are the same."""
    return name.strip().casefold()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 8) -> str:
    """List the first names, and count the others."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def format_number(number: Number, apart_from: Iterable[Number | None] = (), digits: int = 4, decimals: int = 2) -> str:
    """Write a number for people. A float is rounded, but never onto or past one of `apart_from`."""
    if not isinstance(number, float):
        return f"{number:,f}" if isinstance(number, Decimal) else f"{number:,}"
    if not math.isfinite(number):
        return str(number)
    if 1 <= abs(number) < 1e15:
        digits = max(digits, len(str(int(abs(number)))) + decimals)
    shown = float(f"{number:.{digits}g}")
    for edge in [float(edge) for edge in apart_from if edge is not None]:
        while digits < 17 and (shown < edge, shown > edge) != (number < edge, number > edge):
            digits += 1
            shown = float(f"{number:.{digits}g}")
    return f"{shown:,}".removesuffix(".0")


def age_text(seconds: Number) -> str:
    """Write an age in its two largest units, such as 7h 5m."""
    rest = round(seconds)
    parts = []
    for unit, size in (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)):
        number, rest = divmod(rest, size)
        if number:
            parts.append(f"{number:,}{unit}")
    return " ".join(parts[:2]) or "0s"


def as_text(value: Any) -> str:
    """Write any value as text, with dates and times in ISO 8601."""
    match value:
        case bool():
            return "true" if value else "false"
        case date() | time():
            return value.isoformat()
        case Decimal():
            return f"{value:f}"
        case bytes():
            return value.hex()
    return str(value)


def to_json(value: Any) -> str:
    """Write strict JSON. Unlike `json.dumps`, it writes a decimal as a number with all its digits."""
    if value is None:
        return "null"
    if type(value) is int:  # The encoder takes ten times as long.
        return str(value)
    if isinstance(value, (str, int)):
        return _dump(value)
    if isinstance(value, (float, Decimal)):
        if math.isfinite(value):
            return as_text(value)
        if math.isnan(value):
            return "null"
        return '"inf"' if value > 0 else '"-inf"'
    if isinstance(value, dict):
        return "{" + ", ".join([f"{_dump(str(key))}: {to_json(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(to_json, value)) + "]"
    return _dump(as_text(value))


def digest(*parts: object) -> str:
    """Return the hash by which the store identifies settings. Changing this function changes the store's format."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:24]


def from_json(text: str) -> Any:
    """The inverse of `to_json`: a number that no float can hold comes back as a decimal."""
    return json.loads(text, parse_float=lambda n: float(n) if str(float(n)) == n else Decimal(n))
