"""Check values against a pattern of fixed width, such as a UUID, many bytes at a time.

A regular expression takes one byte after another; NumPy compares a block of them at once. A shape only knows
ASCII, so it can accept a value but never reject one: the few misfits go on to the real pattern.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.tuning import tuning
from fieldhealth.patterns.parser import END, START, Anchor, Chain, Char, Node, Repeat

MAX_WIDTH = 256
MAX_RANGES = 4

_CASE = 0x20

Bytes = NDArray[np.uint8]
ASCII = [chr(code) for code in range(128)]


@dataclass(frozen=True)
class Shape:
    """Each range has three arrays, tiled over a block: bits to set, the lowest byte allowed, and how far above it.

    Setting a bit folds upper case onto lower, so that one range does for both.
    """

    width: int
    ranges: list[tuple[Bytes | None, Bytes, Bytes]]

    def misfits(self, values: pl.Series) -> NDArray[np.intp]:
        """The positions of the values that it does not accept, nulls among them."""
        fits = values.str.len_bytes().eq_missing(self.width)
        odd = fits.not_().arg_true().to_numpy().astype(np.intp)
        if len(odd) == len(values):
            return odd
        sized = values.filter(fits) if len(odd) else values
        strays = self._strays(sized.cast(pl.Binary).cast(pl.List(pl.UInt8)).explode().to_numpy())
        # Each stray moves up by the number of odd values that were taken out before it.
        return np.concatenate([odd, strays + np.searchsorted(odd - np.arange(len(odd)), strays, "right")])

    def _strays(self, data: Bytes) -> NDArray[np.intp]:
        step, found = len(self.ranges[0][1]), []
        for start in range(0, len(data), step):
            block, size = data[start : start + step], min(step, len(data) - start)
            first, *others = (
                (block if bits is None else block | bits[:size]) - low[:size] > span[:size]
                for bits, low, span in self.ranges
            )
            for outside in others:
                first &= outside
            found.append(start + first.nonzero()[0])
        strays = np.concatenate(found) // self.width
        return strays[np.diff(strays, prepend=-1) > 0]


def shape_of(tree: Node) -> Shape | None:
    row = _in_a_row(tree) or []
    while row and row[0] == START:
        del row[0]
    while row and row[-1] == END:
        del row[-1]
    allowed = [_ascii_ranges(char) if isinstance(char, Char) else [] for char in row]
    if not allowed or not all(allowed) or max(map(len, allowed)) > MAX_RANGES:
        return None
    ranges, copies = [], max(tuning.pattern_block_bytes // len(row), 1)
    for layer in range(max(map(len, allowed))):
        bits, low, high = np.array([runs[layer % len(runs)] for runs in allowed], np.uint8).T
        ranges.append(
            (np.tile(bits, copies) if bits.any() else None, np.tile(low, copies), np.tile(high - low, copies))
        )
    return Shape(len(row), ranges)


def _in_a_row(node: Node) -> list[Node] | None:
    """The characters and anchors of a pattern that has no choice and no repeat of open length."""
    match node:
        case Char() | Anchor():
            return [node]
        case Repeat(inner, least, most) if least == most:
            parts = [_in_a_row(inner)] * least
        case Chain(nodes):
            parts = [_in_a_row(inner) for inner in nodes]
        case _:
            return None
    row = [item for part in parts for item in part or ()]
    return None if None in parts or len(row) > MAX_WIDTH else row


@lru_cache(maxsize=1024)
def _ascii_ranges(char: Char) -> list[tuple[int, int, int]]:
    inside = pl.Series(ASCII).str.contains(char.regex).to_numpy()
    edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2).tolist()
    runs = [(first, after - 1) for first, after in edges]
    folded = [(low, high) for low, high in runs if low >= 0x60 and (low - _CASE, high - _CASE) in runs]
    return [
        (_CASE * ((low, high) in folded), low, high) for low, high in runs if (low + _CASE, high + _CASE) not in folded
    ]
