"""Rows that are too many to compare at once wait in a nameless temporary file, sorted into heaps by their hash."""

import io
import tempfile
from collections.abc import Iterable, Iterator

import polars as pl

from fieldhealth.core.tuning import tuning


def heaps(rows: int) -> int:
    """How many it takes. Up to three times their size, all is done in memory."""
    return 1 if rows <= 3 * tuning.rows_before_spilling else -(-rows // tuning.rows_before_spilling)


def packed(rows: pl.DataFrame, hashes: pl.Series, number: int) -> dict[int, bytes]:
    """By heap. Equal rows have equal hashes, so they meet in one."""
    parts = rows.with_columns(pl.selectors.categorical().cast(pl.String), heap=hashes % number)
    return {
        heap: part.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue()
        for (heap,), part in parts.partition_by("heap", as_dict=True, include_key=False).items()
    }


def by_heap(batches: Iterable[dict[int, bytes]]) -> Iterator[pl.DataFrame]:
    """All the rows of each."""
    places: dict[int, list[tuple[int, int]]] = {}
    with tempfile.TemporaryFile() as file:
        for heap, data in (pair for batch in batches for pair in batch.items()):
            places.setdefault(heap, []).append((file.tell(), file.write(data)))

        def read(start: int, size: int) -> pl.DataFrame:
            file.seek(start)
            return pl.read_ipc(io.BytesIO(file.read(size)))

        for own in places.values():
            yield pl.concat(read(*place) for place in own)
