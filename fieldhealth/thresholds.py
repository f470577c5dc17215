"""Thresholds judge numbers: every series of a monitor at once, arrays in and arrays out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fieldhealth.text import Number

Values = NDArray[Any]
Flags = NDArray[np.bool_]
Edge = Number | Values | None

ROLLING_DEVIATIONS = 5
ROLLING_FLOOR_PERCENT = 1


@dataclass(frozen=True)
class Band:
    """Inclusive bounds: one number for all series, or an array that is NaN where a series is learning."""

    lower: Edge
    upper: Edge

    def learning(self) -> Flags:
        unknown: Flags = np.isnan(np.asarray(self.lower, float))
        return unknown

    def holds(self, values: Values, noise: Values | None = None) -> Flags:
        """Whole numbers and decimals are compared exactly, and floats at their own precision."""
        with np.errstate(over="ignore"):
            high, low = (values, values) if noise is None else (values + noise, values - noise)
            above = self.lower is None or high >= _comparable(self.lower, values, math.ceil)
            below = self.upper is None or low <= _comparable(self.upper, values, math.floor)
        return np.asarray(above & below)


def _comparable(edge: Number | Values, values: Values, inward: Callable[[Number], int]) -> Any:
    if isinstance(edge, np.ndarray):
        return edge
    if values.dtype.kind == "f":
        near = values.dtype.type(edge)
        return near if np.isfinite(near) else np.float64(edge)
    return Decimal(str(edge)) if values.dtype.kind == "O" else inward(edge)


class Threshold(Protocol):
    @property
    def mode(self) -> str: ...

    @property
    def depth(self) -> int:
        """How many earlier values of each series it needs."""

    def band(self, history: Values) -> Band:
        """`history` has a row for each series and `depth` columns: oldest first, NaN where it is short."""


@dataclass(frozen=True)
class Fixed:
    mode: str
    lower: Number | None
    upper: Number | None
    depth: int = 0

    def band(self, history: Values) -> Band:
        return Band(self.lower, self.upper)


@dataclass(frozen=True)
class Rolling:
    """The mean of the last values, give or take a tolerance or their own spread."""

    depth: int
    tolerance_percent: float | None
    mode: str = "rolling"

    def band(self, history: Values) -> Band:
        mean = history.mean(axis=1)
        if self.tolerance_percent is None:
            spread = ROLLING_DEVIATIONS * history.std(axis=1, ddof=1)
            width = np.maximum(spread, mean * ROLLING_FLOOR_PERCENT / 100)
        else:
            width = mean * self.tolerance_percent / 100
        return Band(_snap(mean - width), _snap(mean + width))


def _snap(edge: Values) -> Values:
    """Put an edge back on the whole number that only rounding moved it off, so that a count on it passes."""
    whole = np.rint(edge)
    return np.where(np.abs(edge - whole) <= 1e-13 * np.abs(whole), whole + 0.0, edge)
