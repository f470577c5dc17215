"""When two values mean the same, whatever their types."""

from typing import Literal, NamedTuple

import polars as pl

from fieldhealth.core.value_classes import value_class
from fieldhealth.engines.timestamps import NANOSECONDS
from fieldhealth.sources import Column

Kind = Literal[
    "null", "boolean", "integer", "decimal", "float", "text", "binary", "date", "naive", "zoned", "duration", "nested"
]
NUMBERS, TIMES = {"integer", "decimal", "float"}, {"date", "naive", "zoned"}
LARGEST_WHOLE_FLOAT = 9e18  # Up to here a whole float is spelled as an integer.
FLOAT_ERROR = 2.0**-51  # Of the difference of two floats, relative to the larger one.

_BOOLEANS = {"true": "1", "t": "1", "false": "0", "f": "0"}
_KINDS: dict[object, Kind] = {
    pl.Null: "null",
    pl.Boolean: "boolean",
    pl.Decimal: "decimal",
    pl.Binary: "binary",
    pl.Date: "date",
    pl.Duration: "duration",
}


class Tolerance(NamedTuple):
    absolute: float
    relative: float  # A share of the other table's value.


@value_class
class Pair:
    """A column in both tables. `columns` and `zones` have this table's first."""

    name: str
    label: str  # What frames and statements call it.
    columns: tuple[Column, Column]
    zones: tuple[str, str]
    empty_is_null: bool  # A text file cannot tell the two apart.
    zone_added: int | None = None  # The side whose times are given their table's zone as they are read.

    @property
    def kinds(self) -> tuple[Kind, Kind]:
        return kind_of(self.columns[0].dtype), kind_of(self.columns[1].dtype)

    @property
    def has_numbers(self) -> bool:
        return bool(NUMBERS.intersection(self.kinds))

    @property
    def has_times_of_day(self) -> bool:
        return any(column.dtype == pl.Time for column in self.columns)

    @property
    def zone(self) -> str:
        """Times are compared as the clock shows them in this zone. It is that of the side whose times have none."""
        ours, theirs = self.kinds
        if ours == theirs:
            return "UTC"
        return self.zones[1 if ours == "zoned" or (ours == "text" and theirs != "zoned") else 0]


def kind_of(dtype: pl.DataType) -> Kind:
    if isinstance(dtype, pl.Datetime):
        return "zoned" if dtype.time_zone else "naive"
    if dtype.is_nested():
        return "nested"
    if dtype.is_integer() or dtype.is_float():
        return "float" if dtype.is_float() else "integer"
    return _KINDS.get(dtype.base_type(), "text")


def plain(values: pl.Series) -> pl.Series:
    """Convert the values of a file or a frame to the types in which a database gives them."""
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if values.dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    return values.cast(pl.String) if isinstance(values.dtype, pl.Categorical | pl.Enum) else values


def comparable(values: pl.Series, other: pl.DataType, pair: Pair) -> pl.Series:
    """Convert one side's values, so that they equal those of the other side, of type `other`, if they mean the same."""
    own = values.dtype
    kinds = {kind_of(own), kind_of(other)}
    if own == pl.String and pair.empty_is_null:
        values = values.replace("", None)
    if own == pl.String and pair.has_times_of_day:
        values = _without_zeros(values)
    if "null" in kinds:
        return values.cast(other) if own == pl.Null else values
    if "binary" in pair.kinds:  # A UUID may be bytes on one side and text on the other.
        return values.str.to_lowercase().str.replace_all("-", "", literal=True)
    if own == other:
        return values
    if kinds & TIMES:
        return _ticks_as_text(values, pair.zone) if "text" in kinds else _ticks(wall_clock(values, pair.zone))
    if kinds == {"duration"}:
        return _ticks(values)
    if kinds == {"nested"}:
        return values.alias("value").to_frame().to_struct(values.name).struct.json_encode()
    if kinds == {"text", "boolean"} and own == pl.String:
        return values.str.to_lowercase().replace(_BOOLEANS)
    return _number(values.cast(pl.Int8) if own == pl.Boolean else values, pl.Int8() if other == pl.Boolean else other)


def differ(ours: pl.Series, theirs: pl.Series, tolerance: Tolerance) -> pl.Series:
    """Tell which comparable values differ. A `tolerance` is only for numbers."""
    unequal = ours.ne_missing(theirs)
    if not (any(tolerance) and unequal.any()):
        return unequal
    one, other = (values.cast(pl.Float64, strict=False) for values in (ours, theirs))
    allowed = (other.abs() * tolerance.relative + tolerance.absolute) * (1 + 1e-12)
    if ours.dtype.is_integer() or ours.dtype.is_decimal():
        exact = ours.dtype if ours.dtype.is_decimal() else pl.Int128
        gap = (ours.cast(exact) - theirs.cast(exact)).cast(pl.Float64).abs()
    else:
        gap = (one - other).abs()
        allowed += (one.abs() + other.abs()) * FLOAT_ERROR  # So that 10.01 is within 0.01 of 10.
    return unequal & ~(gap.is_finite() & (gap <= allowed)).fill_null(False)


def wall_clock(values: pl.Series, zone: str) -> pl.Series:
    """Return dates and times as times without a zone. A date stands for its midnight."""
    if not isinstance(values.dtype, pl.Datetime):
        return values.cast(pl.Datetime("us"))
    return values.dt.convert_time_zone(zone).dt.replace_time_zone(None) if values.dtype.time_zone else values


def with_zone(times: pl.Series, zone: str) -> pl.Series:
    """A time that the clock skips is read an hour later, and one that it repeats as the first."""
    exact, later = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (times, times.dt.offset_by("1h"))
    )
    return exact.fill_null(later)


def exact_type(one: pl.DataType, other: pl.DataType) -> pl.DataType | None:
    """Return a type that holds all the values of two types of integers or decimals, if there is one."""
    wide = [dtype for dtype in (one, other) if isinstance(dtype, pl.Int128 | pl.UInt128)]
    if wide == [pl.Int128] and one.is_integer() and other.is_integer():
        return pl.Int128()
    if wide or not all(dtype.is_integer() or dtype.is_decimal() for dtype in (one, other)):
        return None
    if one.is_integer() and other.is_integer():
        return pl.Int128() if pl.UInt64 in (one, other) else pl.Int64()
    scale = max(getattr(dtype, "scale", 0) for dtype in (one, other))
    digits = max(getattr(dtype, "precision", 20) - getattr(dtype, "scale", 0) for dtype in (one, other))
    return pl.Decimal(38, scale) if digits + scale <= 38 else None


def _number(values: pl.Series, other: pl.DataType) -> pl.Series:
    """Numbers that no one type holds are compared by their digits. So an id that a float has rounded differs."""
    own = values.dtype
    if exact := exact_type(own, other):
        return values.cast(exact)
    floats = [dtype for dtype in (own, other) if dtype.is_float()]
    if floats and all(dtype.is_float() or getattr(dtype, "scale", 0) for dtype in (own, other)):
        doubles = (values.cast(pl.String) if own.is_decimal() else values).cast(pl.Float64)
        return doubles if all(dtype == pl.Float64 for dtype in floats) else _as_shortest_float32(doubles)
    if own.is_float():
        return _float_digits(values)
    if floats and own == pl.String:  # 007 is a code, and a long integer must not be rounded.
        numbers = values.set(values.str.contains(r"^[+-]?[0-9]+$").fill_null(False), None).cast(other, strict=False)
        return _float_digits(numbers).fill_null(values)
    return values.cast(pl.String) if own.is_integer() else _without_zeros(values.cast(pl.String))


def _as_shortest_float32(doubles: pl.Series) -> pl.Series:
    """A 32-bit 0.1 is 0.1, and so is the 0.10000000149 that a copy widens it to."""
    short = doubles.cast(pl.Float32)
    return short.cast(pl.String).cast(pl.Float64).zip_with(short.cast(pl.Float64).eq_missing(doubles), doubles)


def _float_digits(values: pl.Series) -> pl.Series:
    is_whole = ((values == values.floor()) & (values.abs() < LARGEST_WHOLE_FLOAT)).fill_null(False)
    return values.cast(pl.Int64, strict=False).cast(pl.String).zip_with(is_whole, values.cast(pl.String))


def _without_zeros(text: pl.Series) -> pl.Series:
    """Write 1.10 as 1.1, and 7.0 as 7. `spelling.py` does the same in SQL."""
    has_fraction = text.str.contains(r"^[^.eE]*\.[^.eE]*$").fill_null(False)
    return text.str.strip_chars_end("0").str.strip_suffix(".").zip_with(has_fraction, text)


def _ticks(values: pl.Series) -> pl.Series:
    """Count in nanoseconds. 64 bits would not reach the year 9999."""
    unit = pl.Series([NANOSECONDS[getattr(values.dtype, "time_unit", "us")]], dtype=pl.Int128)
    return values.to_physical().cast(pl.Int128) * unit


def _ticks_as_text(values: pl.Series, zone: str) -> pl.Series:
    """Text in ISO 8601 stands for its time, and any other text for itself."""
    if values.dtype != pl.String:
        return _ticks(wall_clock(values, zone)).cast(pl.String) + " ns"
    text = values.str.replace("T", " ", literal=True)
    for spelling in ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d"):
        times = text.str.to_datetime(spelling, time_unit="us", strict=False)
        values = _ticks_as_text(times, zone).fill_null(values)
    return values
