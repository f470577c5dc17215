"""The codes of `core/codes.py` in Polars."""

from typing import assert_never

import numpy as np
import polars as pl

from fieldhealth.core import codes
from fieldhealth.engines.timestamps import seconds_per_tick
from fieldhealth.sources import Table
from fieldhealth.thresholds import Values

_KIND_OF_BYTE = np.full(256, codes.OTHER, np.int16)
_KIND_OF_BYTE[0] = codes.MISSING
for _kind, (_first, _last) in codes.CHARACTER_RANGES.items():
    _KIND_OF_BYTE[ord(_first) : ord(_last) + 1] = _kind


def source_keys(code: codes.RowCode, table: Table) -> list[str]:
    return [] if isinstance(code, codes.TimeCode) else [table.column(code.column).key]


def compute(code: codes.RowCode, table: Table, rows: pl.DataFrame, stamps: pl.Series | None) -> pl.Series:
    """`stamps` has the rows' timestamps, if the pass has a window."""
    if isinstance(code, codes.TimeCode):
        assert stamps is not None
        return stamps.to_physical() // round(code.step_seconds / seconds_per_tick(stamps.dtype))
    values = rows[table.column(code.column).key]
    match code:
        case codes.NumberCode(bins=bins):
            if values.dtype.is_temporal():
                assert stamps is not None
                values = _seconds(values) - _seconds(stamps)
            found = _of_numbers(values.cast(pl.Float64).fill_null(0).to_numpy(), bins, values.dtype.is_integer())
        case codes.TextCode():
            found = _of_texts(values.cast(pl.String))
        case _:
            assert_never(code)
    result = pl.Series(found)
    return result.set(values.is_null(), None) if values.has_nulls() else result


def _seconds(times: pl.Series) -> pl.Series:
    return times.to_physical().cast(pl.Float64) * seconds_per_tick(times.dtype)


def _of_numbers(values: Values, bins: codes.Bins, are_whole: bool) -> Values:
    with np.errstate(over="ignore"):
        distance = np.abs(values - bins.centre)
    distance += bins.scale
    position = np.log(distance, out=distance)
    position *= codes.BINS_PER_E
    position -= bins.offset
    found = np.minimum(position, codes.LAST_BIN, out=position).astype(np.int16)
    found ^= -(values < bins.centre).astype(np.int16)  # This turns n into -1 - n.
    found *= codes.NUMBER_KINDS
    found += codes.WHOLE if are_whole else np.floor(values) == values
    if (values <= 0).any():
        found += (values < 0) * np.int16(codes.NEGATIVE_FRACTION - codes.FRACTION)
        found += (values == 0) * np.int16(codes.ZERO - codes.WHOLE)
        found += (values == -1) * np.int16(codes.MINUS_ONE - codes.NEGATIVE_WHOLE)
    return found


def _of_texts(texts: pl.Series) -> Values:
    as_bytes = texts.cast(pl.Binary)
    lengths = texts.str.len_chars().fill_null(0).to_numpy()
    shape = np.zeros(len(texts), np.int16)
    for place in codes.PLACES:
        byte = as_bytes.bin.get(place - (place > 0), null_on_oob=True).fill_null(0).to_numpy()
        shape = shape * codes.CHARACTER_KINDS + _KIND_OF_BYTE.take(byte)
    shape[lengths != as_bytes.bin.size().fill_null(0).to_numpy()] = codes.NOT_ASCII
    return np.asarray(np.minimum(lengths, codes.LONGEST).astype(np.int32) * codes.PER_CHARACTER + shape)
