"""Rows that are too many to compare in memory go to a temporary file, in partitions by their hash."""

import math
import tempfile
import threading
from collections.abc import Iterable, Iterator

import polars as pl

from fieldhealth.core.tuning import tuning
from fieldhealth.engines.polars.hashes import KnownRows

PARTITIONS_IN_MEMORY = 8  # Several partitions are compared side by side.
# Each batch writes a block for each partition, so more would make the work grow with the square of the rows.
MAX_PARTITIONS = 256
ROW_BYTES = 64  # Of longer rows, fewer are kept in memory.


def partitions_for(rows: int) -> int:
    return min(math.ceil(PARTITIONS_IN_MEMORY * rows / tuning.rows_before_spilling), MAX_PARTITIONS)


class FirstRows:
    """Keeps as many of the first rows as may stay in memory, so that later copies of them need not be written."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._batches: list[pl.DataFrame] = []
        self._known: KnownRows | None = None

    def copies(self, rows: pl.DataFrame, hashes: pl.Series) -> pl.Series:
        """Return true for most of the rows that equal a kept row, and for no others. Any thread may call it."""
        with self._lock:
            if self._known is None:
                self._batches.append(rows)
                size = sum(max(batch.height, batch.estimated_size() / ROW_BYTES) for batch in self._batches)
                if size >= tuning.rows_before_spilling:
                    self._known, self._batches = KnownRows(pl.concat(self._batches)), []
                return pl.repeat(False, rows.height, eager=True)
        return self._known.copies(rows, hashes)


def serialize(rows: pl.DataFrame, hashes: pl.Series, partitions: int) -> dict[int, bytes]:
    """Return a batch's rows by partition. Equal rows have equal hashes, so they land in the same one."""
    rows = rows.with_columns(pl.selectors.categorical().cast(pl.String), partition=hashes % partitions)
    return {
        partition: part.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
        for (partition,), part in rows.partition_by("partition", as_dict=True, include_key=False).items()
    }


def by_partition(batches: Iterable[dict[int, bytes]]) -> Iterator[pl.DataFrame]:
    """Write all the batches to a temporary file, and then yield the rows of one partition at a time."""
    blocks: dict[int, list[tuple[int, int]]] = {}
    with tempfile.TemporaryFile() as file:
        for batch in batches:
            for partition, data in batch.items():
                blocks.setdefault(partition, []).append((file.tell(), file.write(data)))

        def read(start: int, size: int) -> pl.DataFrame:
            file.seek(start)
            return pl.read_ipc_stream(file.read(size))

        for own in blocks.values():
            yield pl.concat(read(start, size) for start, size in own)
