"""The quick proof that a delimited file is in order, for the many that have no quotes and no empty rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import numpy as np
import polars as pl

from fieldhealth.threads import side_by_side

BLOCK_BYTES = 1 << 22


def is_regular(file: IO[bytes], delimiter: str, width: int) -> bool:
    """Whether it is UTF-8 with no quote, and each line has so many fields, not all empty. False proves nothing."""

    def regular(block: bytes) -> bool:
        pl.Series([block]).cast(pl.String)  # Raises unless it is UTF-8.
        data = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(data == ord("\n"))
        returns = data[ends - 1] == ord("\r")
        if b'"' in block or (b"\r" in block and np.count_nonzero(data == ord("\r")) != returns.sum()):
            return False
        # The delimiters before each line's end: those in the whole words of 64 bytes, and those in the last.
        bits = np.packbits(data == ord(delimiter), bitorder="little")
        words = np.concatenate([bits, np.zeros(8 - len(bits) % 8, np.uint8)]).view("<u8")
        later = np.bitwise_count(words[ends >> 6] >> (ends & 63).astype(np.uint64))
        before = np.bitwise_count(words).cumsum(dtype=np.int64)[ends >> 6] - later
        filled = np.diff(ends, prepend=-1) - returns > width
        return bool((np.diff(before, prepend=0) == width - 1).all() and filled.all())

    with file, suppress(pl.exceptions.PolarsError):
        return delimiter.isascii() and all(side_by_side(regular, _blocks(file)))
    return False


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Of whole lines. Where the lines end in a lone carriage return, no more is read than shows it."""
    while block := file.read(BLOCK_BYTES):
        block += file.readline(-1 if b"\n" in block or b"\r" not in block else 0)
        yield block if block.endswith(b"\n") else block + b"\n"
