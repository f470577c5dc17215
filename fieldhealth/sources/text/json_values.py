"""Gather the values of one JSON key, batch by batch, into a column that keeps all their digits."""

import json
import math
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import partial, reduce
from typing import Any, NamedTuple

import polars as pl

from fieldhealth.core.objects import from_objects
from fieldhealth.core.text import to_json
from fieldhealth.core.tuning import tuning
from fieldhealth.sources.text.spool import Spool, in_batches

FLOAT_DIGITS = 15  # A float keeps every number with up to this many digits.
_NESTED = (dict, list)

# A batch's values. Those of one kind are a series. Numbers with a fraction among them are kept as binary literals.
Part = pl.Series | list[Any]


class _Kept(NamedTuple):
    load: Callable[[], Any]
    rows: int
    dtype: pl.DataType | None  # A list has none.


class JsonValues:
    """An object or a list becomes its JSON text."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._parts: list[_Kept] = []
        self._rows = 0
        self._kinds: set[type] = set()

    @property
    def are_nested(self) -> bool:
        return bool(self._kinds) and self._kinds.issubset(_NESTED)

    def add(self, first_row: int, values: Part) -> None:
        """Rows that were left out before these are null. Batches that were added from this row on are dropped."""
        while self._rows > first_row:
            self._rows -= self._parts.pop().rows
        if first_row > self._rows:
            gap = first_row - self._rows
            self._parts.append(_Kept(partial(pl.repeat, None, gap, eager=True), gap, pl.Null()))
        part = self._packed(values) if isinstance(values, list) else values
        self._parts.append(_Kept(self._spool.keep(part), len(part), None if isinstance(part, list) else part.dtype))
        self._rows = first_row + len(part)

    def _packed(self, values: list[Any]) -> Part:
        kinds = set(map(type, values)) - {type(None)}
        self._kinds |= kinds
        if not kinds.isdisjoint(_NESTED):
            values = [_as_json(value) if isinstance(value, _NESTED) else value for value in values]
            kinds = kinds.difference(_NESTED) | {str}
        if kinds == {int, bytes}:
            values, kinds = [b"%d" % value if isinstance(value, int) else value for value in values], {bytes}
        if not kinds:
            return pl.Series(values, dtype=pl.Null)
        if len(kinds) > 1 or float in kinds:
            return values
        column = from_objects(values)
        return values if int in kinds and column.dtype != pl.Int64 else column

    def column(self, rows: int, as_written: bool) -> Callable[[], Iterable[pl.Series]]:
        """Return a function that yields the column in parts of one type."""
        self.add(rows, [])

        def parts(*dtypes: pl.DataType) -> Iterable[pl.Series]:
            return (reduce(pl.Series.cast, dtypes, part.load()) for part in self._parts)

        dtypes = {part.dtype for part in self._parts} - {pl.Null()}
        if len(dtypes) < 2 and dtypes.isdisjoint((None, pl.Binary())):
            return partial(parts, next(filter(None, dtypes), pl.Null()))
        if dtypes <= {pl.Binary(), pl.Int64()}:
            if as_written:
                return partial(parts, pl.String())
            if all(map(_are_floats, in_batches(parts(pl.String()), tuning.batch_rows))):
                return partial(parts, pl.String(), pl.Float64())
        # Mixed types and very long numbers are rare. They are settled in memory, from all of the column's values.
        values = [value for part in self._parts for value in _unpacked(part.load())]
        if as_written:
            values = [value.decode() if isinstance(value, bytes) else value for value in values]
        whole = from_objects(_with_numbers(values))
        return lambda: [whole]


def _unpacked(part: Part) -> list[Any]:
    if isinstance(part, list):
        return part
    if part.dtype != pl.Binary:
        return part.to_list()
    return [int(literal) if literal and literal.lstrip(b"-").isdigit() else literal for literal in part.to_list()]


def _are_floats(literals: pl.Series) -> bool:
    long = literals.filter((literals.str.len_bytes() > FLOAT_DIGITS) | literals.str.contains_any(["e", "E"]))
    unusual = long.filter(long.cast(pl.Float64).cast(pl.String) != long)
    return all(not text.lstrip("-").isdigit() and isinstance(_number(text.encode()), float) for text in unusual)


def _number(literal: bytes) -> float | Decimal | str:
    """Return a float if it has all the digits of the literal, and otherwise a decimal."""
    number = float(literal)
    if (len(literal) <= FLOAT_DIGITS and 1e-300 < abs(number) < 1e300) or repr(number).encode() == literal:
        return number
    digits, _, exponent = literal.lower().partition(b"e")
    if len(exponent.lstrip(b"+-0")) > 3:  # Spelled out, it could fill the memory. So it stays text, unless it is zero.
        return literal.decode() if digits.strip(b"-0.") else number
    exact = Decimal(literal.decode())
    return number if exact == Decimal(repr(number)) else exact


def _with_numbers(values: list[Any]) -> list[Any]:
    """Some writers give every float 17 digits. Those stay floats, unless two different numbers would become one."""
    values = [_number(value) if isinstance(value, bytes) else value for value in values]
    if Decimal not in set(map(type, values)):
        return values
    decimals = {value for value in values if isinstance(value, Decimal)}
    are_floats = all(number == Decimal(f"{float(number):.17g}") for number in decimals)
    if are_floats and set(map(float, decimals)).isdisjoint(value for value in values if isinstance(value, float)):
        return [float(value) if isinstance(value, Decimal) else value for value in values]
    return values


def _as_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except TypeError:  # It holds a decimal, which only the slower writer keeps.
        return to_json(_sorted_with_numbers(value))


def _sorted_with_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted_with_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_sorted_with_numbers, value))
    if not isinstance(value, bytes):
        return value
    return value.decode() if math.isinf(float(value)) else _number(value)  # The writer would make 1e999 infinite.


def _float(value: Any) -> float | str:
    if isinstance(number := _number(value), Decimal):
        raise TypeError("no float holds this number")
    return number


_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, default=_float)
