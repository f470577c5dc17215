"""Quick checks that Polars can be trusted with a CSV file. They count delimiters and quotes, and parse nothing.

The places of a character in a block of the file are held as a bitmap, so that one operation covers 64 bytes.
"""

from collections.abc import Iterator
from functools import partial
from mmap import mmap
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.threads import parallel_map
from fieldhealth.core.tuning import tuning

Bitmap = NDArray[np.uint64]
_ONE = np.uint64(1)


def count_delimiters(file: bytes | mmap, start: int, delimiter: str) -> int | None:
    """Count them from `start` on, or return None if there is a quote, or a carriage return within a line."""

    def count(start: int) -> int | None:
        end = start + tuning.text_block_bytes
        data = np.frombuffer(file, np.uint8)[start : end + 1]
        delimiters = int(np.count_nonzero(data[: end - start] == ord(delimiter)))
        if file.find(b"\r", start, end) >= 0 and (_places(data[:-1], ord("\r")) & ~_places(data[1:], ord("\n"))).any():
            return None
        return delimiters if file.find(b'"', start, end) < 0 else None

    total = 0
    for found in parallel_map(count, range(start, len(file), tuning.text_block_bytes)):
        if found is None:
            return None
        total += found
    return total


class Records(NamedTuple):
    has_quotes: bool
    may_be_empty: bool  # Some record may have no value.


def regular_records(file: bytes | mmap, start: int, delimiter: str, width: int) -> Records | None:
    """Describe the file from `start` on, if each record is a blank line or has `width` well-formed fields.

    None proves nothing: the caller then reads the file in a slower way.
    """
    total = Records(False, False)
    for found in parallel_map(partial(_check_block, file, ord(delimiter), width), _blocks(file, start)):
        if found is None:
            return None
        total = Records(total.has_quotes or found.has_quotes, total.may_be_empty or found.may_be_empty)
    return total


class _Block(NamedTuple):
    start: int
    end: int
    quotes: Bitmap | None


def _blocks(file: bytes | mmap, start: int) -> Iterator[_Block]:
    """Each block ends at the end of a line that is outside quotes, or at the end of the file."""
    while start < len(file):
        size, quotes = tuning.text_block_bytes, None
        while True:
            end = file.find(b"\n", start + size) + 1 or len(file)
            if file.find(b'"', start, end) < 0:
                break
            quotes = _places(np.frombuffer(file, np.uint8)[start:end], ord('"'))
            if end == len(file) or int(np.bitwise_xor.reduce(quotes)).bit_count() % 2 == 0:
                break
            size = max(end - start, size + size // 8)  # Growing by a share keeps the time linear after a stray quote.
        yield _Block(start, end, quotes)
        start = end


def _check_block(file: bytes | mmap, delimiter: int, width: int, block: _Block) -> Records | None:
    start, end, quotes = block
    data = np.frombuffer(file, np.uint8)[start:end]
    delimiters, feeds = _places(data, delimiter), _places(data, ord("\n"))
    if data[-1] != ord("\n"):
        feeds[len(data) // 64] |= np.uint64(1 << len(data) % 64)
    returns = _places(data, ord("\r")) if file.find(b"\r", start, end) >= 0 else None
    if quotes is not None:
        outside = ~_inside(quotes)
        if not outside[-1] >> np.uint64(63):
            return None
        delimiters &= outside
        feeds &= outside
    starts, ends = _next(feeds, first=True), feeds
    if returns is not None:
        returns = returns if quotes is None else returns & outside
        after_returns = _next(returns)
        if (after_returns & ~feeds).any():
            return None
        ends = returns | (feeds ^ after_returns)
    marks = delimiters | ends
    if quotes is not None:
        # A quote opens a field or follows a closing one, and after a closing one comes the field's end or a quote.
        closed = _next(quotes & outside)
        marks |= quotes
        if ((quotes & ~(outside | closed | starts | _next(delimiters))) | (closed & ~marks)).any():
            return None
    may_be_empty = bool((blank := starts & ends).any())
    records = _RecordEnds(ends ^ blank if may_be_empty else ends)
    if (records.count(delimiters) != width - 1).any():
        return None
    if not may_be_empty and (starts & marks).any():
        may_be_empty = not records.count(~(marks | feeds)).all()
    return Records(quotes is not None, may_be_empty)


class _RecordEnds:
    """For each record, the word of the bitmap in which it ends, and the bits of that word from its end on."""

    def __init__(self, ends: Bitmap) -> None:
        self.words = np.flatnonzero(ends != 0)
        bits = ends[self.words]
        if (bits & (bits - _ONE)).any():  # Several short records end in one word.
            places = np.flatnonzero(np.unpackbits(ends.view(np.uint8), bitorder="little").view(bool))
            self.words, bits = places >> 6, _ONE << (places & 63).view(np.uint64)
        self._later = -bits

    def count(self, bitmap: Bitmap) -> NDArray[np.int64]:
        """Return the number of bits that are set in each record."""
        before = _ones(bitmap).cumsum(dtype=np.int64)[self.words] - _ones(bitmap[self.words] & self._later)
        return np.ediff1d(before, to_begin=before[:1])


def _places(data: NDArray[np.uint8], byte: int) -> Bitmap:
    """The bitmap has room for at least one more byte."""
    bits = np.packbits(data == byte, bitorder="little")
    return np.concatenate([bits, np.zeros(len(data) // 64 * 8 + 8 - len(bits), np.uint8)]).view("<u8")


def _next(bitmap: Bitmap, first: bool = False) -> Bitmap:
    """Return the places that come right after these, and perhaps the block's first."""
    moved = bitmap << _ONE
    moved[1:] |= bitmap[:-1] >> np.uint64(63)
    moved[0] |= np.uint64(first)
    return moved


def _inside(quotes: Bitmap) -> Bitmap:
    """Return the places up to which, themselves included, there is an odd number of quotes."""
    odd = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << np.uint64(shift)
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> np.uint64(63))
    return odd


def _ones(bitmap: Bitmap) -> NDArray[np.uint32]:
    """Return the number of bits that are set in each word."""
    return pl.Series(bitmap).bitwise_count_ones().to_numpy()
