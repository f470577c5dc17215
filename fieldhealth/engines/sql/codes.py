"""The codes of `core/codes.py` in SQL."""

from typing import assert_never

import polars as pl

from fieldhealth.core import codes
from fieldhealth.engines.timestamps import seconds_per_tick
from fieldhealth.sql.dialects.base import Database
from fieldhealth.sql.dialects.syntax import Expr, fill

Typed = tuple[Expr, pl.DataType]

_BIN = f"""CASE WHEN ABS(_0 - _1) < _4 THEN FLOOR({codes.BINS_PER_E} * LN(_2 + ABS(_0 - _1)) - _3)
           WHEN _0 IS NOT NULL THEN {codes.LAST_BIN} END"""
_NUMBER_KIND = f"""CASE WHEN _0 = 0 THEN {codes.ZERO} WHEN _0 = -1 THEN {codes.MINUS_ONE} ELSE
                       CASE WHEN _0 < 0 THEN {codes.NEGATIVE_FRACTION} ELSE {codes.FRACTION} END
                       + CASE WHEN ABS(_0) > 1e16 THEN 1 WHEN FLOOR(_0) = _0 THEN 1 ELSE 0 END END"""
_RANGES = (f"WHEN _0 BETWEEN '{low}' AND '{high}' THEN {kind}" for kind, (low, high) in codes.CHARACTER_RANGES.items())
_CHARACTER_KIND = f"CASE WHEN LENGTH(_0) = 0 THEN {codes.MISSING} {' '.join(_RANGES)} ELSE {codes.OTHER} END"


def write(code: codes.RowCode, database: Database, value: Typed | None, stamp: Typed | None) -> Expr:
    """`value` is the code's column, and `stamp` the timestamp if the pass has a window."""
    match code:
        case codes.TimeCode(step_seconds):
            assert stamp
            step = round(step_seconds / seconds_per_tick(stamp[1]))
            return database.fill(database.integer_division, database.for_transfer(*stamp), step)
        case codes.NumberCode(bins=bins):
            assert value
            number = fill("CAST(_0 AS DOUBLE)", value[0])
            if value[1].is_temporal():
                assert stamp
                number = fill("_0 - _1", _seconds(database, value), _seconds(database, stamp))
            return _of_number(database, number, bins)
        case codes.TextCode():
            assert value
            return _of_text(database, value[0])
    assert_never(code)


def _seconds(database: Database, time: Typed) -> Expr:
    return fill("CAST(_0 AS DOUBLE) * _1", database.for_transfer(*time), database.literal(seconds_per_tick(time[1])))


def _of_number(database: Database, number: Expr, bins: codes.Bins) -> Expr:
    centre, *sizes = map(database.literal, (*bins, bins.offset, bins.scale * codes.FARTHEST))
    outwards = fill(f"CAST({_BIN} AS INT)", number, centre, *sizes)
    signed = fill("CASE WHEN _0 < _1 THEN -1 - _2 ELSE _2 END", number, centre, outwards)
    return fill(f"_0 * {codes.NUMBER_KINDS} + _1", signed, fill(_NUMBER_KIND, number))


def _of_text(database: Database, text: Expr) -> Expr:
    length, shape = fill("LENGTH(_0)", text), fill("0")
    for place in codes.PLACES:
        character = fill("SUBSTRING(_0, _1, 1)", text, place if place > 0 else fill("CAST(_0 AS INT)", length))
        shape = fill(f"_0 * {codes.CHARACTER_KINDS} + _1", shape, fill(_CHARACTER_KIND, character))
    is_ascii = fill("_0 = _1", length, database.fill(database.byte_length, text))
    capped = fill(f"CASE WHEN _0 > {codes.LONGEST} THEN {codes.LONGEST} ELSE _0 END", length)
    return fill(
        f"_0 * {codes.PER_CHARACTER} + CASE WHEN _1 THEN _2 ELSE {codes.NOT_ASCII} END", capped, is_ascii, shape
    )
