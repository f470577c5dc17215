"""Whole numbers that stand for the rough size of a number, or for the shape of a text.

An engine computes such a code for each row. Counting the rows of each code then gives a histogram of any column.
The codes are stored, so changing them changes the store's format.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.core.value_classes import value_class

BINS_PER_E = 8  # Far from the centre, each bin is about 13% wider than the one before.
FARTHEST = 1e15  # In units of the scale. Anything farther from the centre, infinity too, is in the last bin.
LAST_BIN = int(BINS_PER_E * math.log(FARTHEST))

# A number's code is its bin times NUMBER_KINDS, plus one of these.
FRACTION, WHOLE, ZERO, MINUS_ONE, NEGATIVE_FRACTION, NEGATIVE_WHOLE = range(6)
NUMBER_KINDS = 8
# The sets of these kinds that are watched, each under one of its members.
SETS_OF_KINDS = {
    ZERO: (ZERO,),
    MINUS_ONE: (MINUS_ONE,),
    NEGATIVE_WHOLE: (MINUS_ONE, NEGATIVE_FRACTION, NEGATIVE_WHOLE),
    WHOLE: (WHOLE, ZERO, MINUS_ONE, NEGATIVE_WHOLE),
    FRACTION: (FRACTION, NEGATIVE_FRACTION),
}

# A text's code has a digit in base CHARACTER_KINDS for each of these places. 1 is the first character and -1 the last.
PLACES = (1, 3, 5, -1)
MISSING, LOWER, UPPER, DIGIT, SPACE, OTHER = range(CHARACTER_KINDS := 6)
CHARACTER_RANGES = {LOWER: ("a", "z"), UPPER: ("A", "Z"), DIGIT: ("0", "9"), SPACE: (" ", " ")}
NOT_ASCII = CHARACTER_KINDS ** len(PLACES)  # It takes the place of those digits.
PER_CHARACTER = NOT_ASCII + 1  # The code also holds the length times this.
LONGEST = 100_000


class Bins(NamedTuple):
    """Bins that are narrow near `centre` and grow from there. They are numbered outwards from 0 and from -1."""

    centre: float
    scale: float

    @property
    def offset(self) -> float:
        """A value's bin is `BINS_PER_E * ln(scale + distance) - offset`, rounded down."""
        return BINS_PER_E * math.log(self.scale) - 1e-6  # The centre must not fall on an edge.

    def start(self, number: Any) -> Any:
        """The value at which a bin starts. It also takes an array of bins."""
        return self.centre + np.copysign(self.scale * np.expm1(np.abs(number) / BINS_PER_E), number)

    def position(self, value: Any) -> Any:
        """The inverse of `start`."""
        return np.copysign(BINS_PER_E * np.log1p(np.abs(value - self.centre) / self.scale), value - self.centre)


@value_class
class NumberCode:
    """For a column of times, the number is the seconds from the row's timestamp."""

    column: str
    bins: Bins


@value_class
class TextCode:
    column: str


@value_class
class TimeCode:
    """The row's timestamp as a whole number of steps since 1970."""

    step_seconds: int


RowCode = NumberCode | TextCode | TimeCode
