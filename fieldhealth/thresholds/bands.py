"""Bounds, and whether numbers are within them."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldhealth.core.text import Number
from fieldhealth.core.value_classes import value_class

Values = NDArray[Any]
Flags = NDArray[np.bool_]
Edge = Number | Values | None


@value_class
class Band:
    """The bounds are inclusive. Each is one number for all series, or an array with NaN where a series is learning."""

    lower: Edge
    upper: Edge

    def learning(self) -> Flags:
        unknown: Flags = np.isnan(np.asarray(self.lower, float))
        return unknown

    def holds(self, values: Values, noise: Values | None = None) -> Flags:
        """Whole numbers and decimals are compared exactly, and floats at their own precision."""
        high = low = values
        if noise is not None and np.count_nonzero(noise):  # Even adding 0 would round a long decimal.
            with np.errstate(over="ignore"):
                high, low = values + noise, values - noise
        above = None if self.lower is None else high >= _comparable(self.lower, values, math.ceil)
        below = None if self.upper is None else low <= _comparable(self.upper, values, math.floor)
        if above is None:
            return np.ones(values.shape, bool) if below is None else np.asarray(below)
        return np.asarray(above if below is None else above & below)


def _comparable(edge: Number | Values, values: Values, inward: Callable[[Number], int]) -> Any:
    """Convert a bound to the type of the values. For whole numbers, `inward` rounds it into the band."""
    if isinstance(edge, np.ndarray):
        return np.where(np.isnan(edge), 0, edge) if values.dtype.kind == "O" else edge  # A decimal refuses NaN.
    if values.dtype == np.float64:
        return float(edge)
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            near = values.dtype.type(edge)
        return near if math.isfinite(near) else np.float64(edge)
    return Decimal(str(edge)) if values.dtype.kind == "O" else inward(edge)


@value_class
class Fixed(Band):
    mode: str
