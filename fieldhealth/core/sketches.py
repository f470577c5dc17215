"""Small summaries of a column's values, which are stored in place of its rows and are enough to measure drift.

A sketch divides the sorted numbers into runs, and keeps the mean and the size of each. Runs have about equal sizes, but
are shorter in the tails and around the median. A value that repeats across the end of a run gets a run of its own.
"""

import math
from decimal import Decimal
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

RUNS = 1_000
TAIL = 20  # In the tails, a run has a twentieth as many values as lie beyond it.
HUGE = 1e140  # Numbers are clipped to this, and those below 1 / HUGE become 0, so that their squares stay in range.
# Whole numbers and decimals this large are sketched as offsets from the lowest, since floats would merge them.
LARGE = 2**40
NARROW = 2**-10  # But only if their range is less than this share of their size.

Floats = NDArray[np.float64]


class Sketch(NamedTuple):
    """`values` are the means of the runs and `weights` their sizes, negative for a run of several different values.

    `squares` is the sum of the squared distances from the mean.
    A sketch of large numbers that lie close together also has `offsets`: its values minus the exact `origin`.
    """

    values: Floats
    weights: NDArray[np.int64]
    distinct: int = 0
    zeros: int = 0
    squares: float = 0
    origin: Decimal = Decimal(0)
    offsets: Floats | None = None

    @classmethod
    def of(cls, ordered: NDArray[Any], runs: int = RUNS) -> Self:
        size, numbers = len(ordered), ordered.astype(float, copy=False)
        if ordered.dtype.kind == "f":
            numbers = np.clip(numbers, -HUGE, HUGE)
            numbers[slice(*np.searchsorted(numbers, [-1 / HUGE, 1 / HUGE]))] = 0
        is_edge = np.ones(size + 1, bool)  # Whether a run starts or ends before each position.
        np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
        edges = is_edge.nonzero()[0]
        if (distinct := len(edges) - 1) > runs:
            ends = _run_ends(size, runs)
            after = edges.searchsorted(ends)
            kept = np.zeros(len(edges), bool)
            kept[0] = kept[-1] = kept[after] = kept[after[~is_edge[ends]] - 1] = True
            edges = edges[kept]
        starts, weights = edges[:-1], edges[1:] - edges[:-1]
        single = ordered[starts] == ordered[edges[1:] - 1]
        values = np.where(single, numbers[starts], np.add.reduceat(numbers, starts) / weights)
        zeros = ordered.searchsorted(0, "right") - ordered.searchsorted(0)
        return cls(values, np.where(single, weights, -weights), int(distinct), int(zeros), float(numbers.var()) * size)

    @property
    def needs_origin(self) -> bool:
        """Whether its numbers are so large and so close together that floats may have merged some."""
        lowest, highest = self.values[0], self.values[-1]
        return bool(abs(lowest) > LARGE and highest - lowest < abs(lowest) * NARROW)

    def counted_from(self, origin: Decimal) -> Self:
        """The sketch of the real numbers, given that this one was made from their offsets."""
        rounded = float(origin)
        values = rounded + (self.values + float(origin - Decimal(rounded)))  # So that each is rounded only once.
        return self._replace(values=values, zeros=0, origin=origin, offsets=self.values)

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        has_origin = len(data) % 16 != 0
        size = int.from_bytes(data[-8:], "little") if has_origin else len(data) // 16
        sketch = cls(np.frombuffer(data, "<f8", size), np.frombuffer(data, "<i8", size, 8 * size))
        return sketch.counted_from(Decimal(data[16 * size : -8].decode())) if has_origin else sketch

    def packed(self) -> bytes:
        """16 bytes for each run. An origin follows as text in blocks of 16 bytes, and then the number of runs in 8."""
        values = self.values if self.offsets is None else self.offsets
        runs = values.astype("<f8").tobytes() + self.weights.astype("<i8").tobytes()
        if self.offsets is None:
            return runs
        origin = str(self.origin).encode()
        return runs + origin + b" " * (-len(origin) % 16) + len(values).to_bytes(8, "little")

    def merged(self) -> Self:
        """Merge runs with equal means. Rounding can give neighbouring runs the same mean, or swap them."""
        if (self.values[1:] > self.values[:-1]).all():
            return self if self.offsets is None else self._replace(offsets=None)
        values, starts = np.unique(np.maximum.accumulate(self.values), return_index=True)
        weights = np.add.reduceat(np.abs(self.weights), starts)
        unchanged = np.diff(starts, append=len(self.values)) == 1
        return self._replace(values=values, weights=np.where(unchanged, self.weights[starts], weights), offsets=None)

    @property
    def size(self) -> int:
        return int(np.abs(self.weights).sum())

    def at(self, ranks: Any) -> Floats:
        """The values at these ranks, which start at 1."""
        found = self.values[np.searchsorted(np.abs(self.weights).cumsum(), ranks)]
        return np.asarray(np.where(np.abs(found) < HUGE, found, np.copysign(math.inf, found)))

    def quantiles(self, number: int) -> Floats:
        """The values at the shares 1 / `number`, 2 / `number` and so on up to 1."""
        return self.at(np.ceil(np.arange(1, number + 1) * self.size / number))

    def curve(self) -> tuple[Floats, Floats]:
        """The cumulative distribution function, as the x and y of points to interpolate between."""
        merged = self.merged()
        values, sizes = merged.values, np.abs(merged.weights)
        after, single = sizes.cumsum(), merged.weights > 0
        points = single + 1  # A run of one value is a step, which needs a further point just below it.
        x, y = values.repeat(points), np.where(single, after, after - sizes / 2).repeat(points)
        steps = points.cumsum()[single] - 2
        x[steps], y[steps] = np.nextafter(values[single], -math.inf), (after - sizes)[single]
        return x, y / after[-1]


class FrequentItems(NamedTuple):
    """A column's values, commonest first. If there are too many to list, those that occur once are left out."""

    values: list[Any]
    counts: list[int]
    distinct: int


def _run_ends(size: int, runs: int) -> NDArray[np.int64]:
    """The numbers of values after which a run may end."""
    tail = np.ceil(np.exp(np.arange(1, TAIL * math.log(size * TAIL / runs)) / TAIL)) - 1
    middle = [(size - 1) // 2, (size + 1) // 2, size // 2 + 1]
    ends = np.concatenate([np.ceil(np.arange(1, runs) * size / runs), tail, size - tail, middle]).astype(np.int64)
    return ends[(ends > 0) & (ends < size)]
