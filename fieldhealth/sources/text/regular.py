"""A quick check that Polars can be trusted with a CSV file. It counts delimiters, and parses nothing."""

from collections.abc import Iterator
from contextlib import suppress
from mmap import mmap

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fieldhealth.core.threads import parallel_map

BLOCK_BYTES = 1 << 22


def is_regular(file: bytes | mmap, delimiter: str, width: int) -> bool:
    """Whether the file is UTF-8 without quotes, and each line has `width` fields that are not all empty.

    False proves nothing: the caller then checks the file in a slower way.
    """

    def regular(block: slice) -> bool:
        data = np.frombuffer(file, np.uint8)[block]
        data = data if data[-1] == ord("\n") else np.append(data, np.uint8(ord("\n")))
        if data.max() > 0x7F:
            pl.Series([data.tobytes()]).cast(pl.String)  # Raises unless it is UTF-8.
        controls = np.flatnonzero(data <= ord("\r"))
        ends = controls[data[controls] == ord("\n")]
        returns = data[ends - 1] == ord("\r")
        if (data == ord('"')).any() or np.count_nonzero(data[controls] == ord("\r")) != returns.sum():
            return False
        # Each byte becomes one bit of a 64-bit word. The delimiters before a line's end are those up to the end of
        # its word, less those that come later in that word.
        bits = np.packbits(data == ord(delimiter), bitorder="little")
        words = np.concatenate([bits, np.zeros(8 - len(bits) % 8, np.uint8)]).view("<u8")
        later = _ones(words[ends >> 6] >> (ends & 63).astype(np.uint64))
        before = _ones(words).cumsum(dtype=np.int64)[ends >> 6] - later
        filled = np.diff(ends, prepend=-1) - returns > width
        return bool((np.diff(before, prepend=0) == width - 1).all() and filled.all())

    # In a long file without a line feed, the lines end in a lone carriage return.
    if not delimiter.isascii() or (len(file) > BLOCK_BYTES and b"\n" not in file[:BLOCK_BYTES]):
        return False
    with suppress(pl.exceptions.PolarsError):
        return all(parallel_map(regular, _blocks(file)))
    return False


def _ones(words: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """The number of bits that are set in each word."""
    return pl.Series(words).bitwise_count_ones().to_numpy()


def _blocks(file: bytes | mmap) -> Iterator[slice]:
    """Each block ends at the end of a line."""
    start = 0
    while start < len(file):
        end = file.find(b"\n", start + BLOCK_BYTES) + 1 or len(file)
        yield slice(start, end)
        start = end
