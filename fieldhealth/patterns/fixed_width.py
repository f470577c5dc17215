"""Check values against a pattern of fixed width, such as a UUID, many bytes at a time.

A regular expression takes one byte after another; NumPy compares a block of them at once. A shape knows only
ASCII, so it can accept a value but never reject one. The few that do not fit are checked by the real pattern.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.tuning import tuning
from fieldhealth.core.value_classes import value_class
from fieldhealth.patterns.parser import END, START, Anchor, Chain, Char, Node, Repeat

MAX_WIDTH = 256
MAX_RANGES = 4
VIEW_BYTES = 16  # What Polars keeps for each string besides its text.

_LOWER_CASE_BIT = 0x20

Bytes = NDArray[np.uint8]
ASCII = [chr(code) for code in range(128)]


class ByteRanges(NamedTuple):
    """One allowed range of bytes for each position in a block of values."""

    bits: Bytes | None  # These are set first. That makes capitals small, so that one range covers both cases.
    low: Bytes
    span: Bytes  # The highest allowed byte, less the lowest.

    def excludes(self, block: Bytes, scratch: Bytes) -> NDArray[np.bool_]:
        size = len(block)
        if self.bits is not None:
            block = np.bitwise_or(block, self.bits[:size], out=scratch[:size])
        # A byte below the range wraps around to above it.
        return np.subtract(block, self.low[:size], out=scratch[:size]) > self.span[:size]


@value_class
class Shape:
    """It accepts a value of this width if each of its bytes is in one of the ranges for its position."""

    width: int
    ranges: list[ByteRanges]

    def misfits(self, values: pl.Series) -> NDArray[np.intp]:
        """Return the positions of the values that it does not accept, including nulls."""
        has_width = values.str.len_bytes().eq_missing(self.width)
        wrong_width = has_width.not_().arg_true().to_numpy().astype(np.intp)
        size = max(tuning.pattern_copy_bytes // max(self.width, VIEW_BYTES), 1)
        found, start = [np.zeros(0, np.intp)], 0
        for offset in range(0, len(values), size):
            piece = values.slice(offset, size).filter(has_width.slice(offset, size))
            if len(piece):
                data = piece.cast(pl.Binary).bin.reinterpret(dtype=pl.Array(pl.UInt8, self.width)).to_numpy().ravel()
                found.append(start + self._with_wrong_bytes(data))
                start += len(piece)
        wrong_bytes = np.concatenate(found)
        # Each position moves up by the number of values before it that were filtered out.
        shifts = np.searchsorted(wrong_width - np.arange(len(wrong_width)), wrong_bytes, "right")
        return np.concatenate([wrong_width, wrong_bytes + shifts])

    def _with_wrong_bytes(self, data: Bytes) -> NDArray[np.intp]:
        first, *others = self.ranges
        found, scratch = [np.zeros(0, np.intp)], np.empty_like(first.low)
        for start in range(0, len(data), len(first.low)):
            block = data[start : start + len(first.low)]
            wrong = first.excludes(block, scratch)
            for ranges in others:
                wrong &= ranges.excludes(block, scratch)
            if wrong.any():
                found.append(start + wrong.nonzero()[0])
        positions = np.concatenate(found) // self.width
        return positions[np.diff(positions, prepend=-1) > 0]


def shape_of(tree: Node) -> Shape | None:
    """Return the shape of a pattern, or None if it has no fixed width or its sets are too complex."""
    nodes = _flatten(tree) or []
    while nodes and nodes[0] == START:
        del nodes[0]
    while nodes and nodes[-1] == END:
        del nodes[-1]
    allowed = [_ascii_ranges(node) if isinstance(node, Char) else [] for node in nodes]
    if not allowed or not all(allowed) or max(map(len, allowed)) > MAX_RANGES:
        return None
    values_per_block = max(tuning.pattern_block_bytes // len(nodes), 1)
    ranges = []
    for index in range(max(map(len, allowed))):
        # A position that has fewer ranges than the others repeats its own.
        for_one_value = np.array([choices[index % len(choices)] for choices in allowed], np.uint8).T
        bits, low, high = (np.tile(row, values_per_block) for row in for_one_value)
        ranges.append(ByteRanges(bits if bits.any() else None, low, high - low))
    return Shape(len(nodes), ranges)


def _flatten(node: Node) -> list[Node] | None:
    """List the characters and anchors of a pattern, or return None if it has a choice or a variable repeat."""
    match node:
        case Char() | Anchor():
            return [node]
        case Repeat(inner, least, most) if least == most:
            parts = [_flatten(inner)] * least
        case Chain(nodes):
            parts = [_flatten(inner) for inner in nodes]
        case _:
            return None
    flat = [item for part in parts for item in part or ()]
    return None if None in parts or len(flat) > MAX_WIDTH else flat


@lru_cache(maxsize=1024)
def _ascii_ranges(char: Char) -> list[tuple[int, int, int]]:
    """Return the bits to set, the lowest byte and the highest byte of each range in the set."""
    inside = pl.Series(ASCII).str.contains(char.regex).to_numpy()
    edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2).tolist()
    ranges = [(start, end - 1) for start, end in edges]
    bit = _LOWER_CASE_BIT
    both_cases = [(low, high) for low, high in ranges if low >= 0x60 and (low - bit, high - bit) in ranges]
    kept = [(low, high) for low, high in ranges if (low + bit, high + bit) not in both_cases]
    return [(bit if (low, high) in both_cases else 0, low, high) for low, high in kept]
