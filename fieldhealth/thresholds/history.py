"""The history that a learned threshold is given, and the bands that it returns."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fieldhealth.core.value_classes import value_class
from fieldhealth.thresholds.bands import Flags, Values


@value_class
class History:
    """A row for each scan, oldest first, and a column for each series.

    `times` are on the table's own clock. A value is NaN where nothing was measured, and `faults` marks those
    that must not be learned from.
    """

    times: Values
    values: Values
    rows: Values
    faults: Flags

    def part(self, scans: slice = slice(None), series: slice | Values = slice(None)) -> "History":
        return History(self.times[scans], *(grid[scans, series] for grid in (self.values, self.rows, self.faults)))

    @property
    def sound(self) -> Values:
        """The values that may be learned from."""
        return np.where(self.faults | np.isinf(self.values), np.nan, self.values)


class Bands(NamedTuple):
    """A row for each scan judged. The edges are NaN while a series is learning, and `centre` is the forecast."""

    lower: Values
    upper: Values
    centre: Values

    def fail(self, values: Values) -> Flags:
        return np.asarray((values < self.lower) | (values > self.upper))


class LearnedThreshold(ABC):
    """A threshold whose band comes from the `depth` scans before. It needs `least` values to judge."""

    mode: str
    depth: int
    least: int
    shortest_fault: int  # A run of failures that has ended is still a fault if it was this many scans long.

    @abstractmethod
    def bands(self, history: History, last: int = 1) -> Bands:
        """Return the band of each of the last scans, learned from the scans before it."""


def replay(threshold: LearnedThreshold, history: History) -> Bands:
    """Return the band of every scan, learned from the scans before it.

    A history that is longer than `depth` is judged in stretches, so that the time is linear in its length. A scan
    may then see up to a quarter more of it than a run would have.
    """
    scans, reach, step = len(history.times), threshold.depth + 1, threshold.depth // 4 + 1
    parts = [threshold.bands(history.part(slice(reach)), min(scans, reach))]
    for start in range(reach, scans, step):
        stretch = history.part(slice(start - threshold.depth, start + step))
        parts.append(threshold.bands(stretch, min(step, scans - start)))
    return Bands(*map(np.concatenate, zip(*parts, strict=True)))
