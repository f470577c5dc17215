"""Keep the values of a large file in temporary files, so that they are never all in memory. The files have no names."""

import io
import math
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from typing import IO, Any

import polars as pl

from fieldhealth.core.tuning import tuning

_VALUE_BYTES = 16  # What a value takes beside the size that Polars reports.
MAX_FILES = 100  # Each stays open for as long as the table is in use.


class Spool(ExitStack):
    """Holds the parts of columns: in memory, until they take too much of it."""

    def __init__(self) -> None:
        super().__init__()
        self._bytes = 0
        self._in_memory: dict[int, pl.Series | list[Any]] = {}  # By the part's number.
        self._places: list[tuple[int, int]] = []  # The start and size of each part in the file.
        self._lock = threading.Lock()  # Columns are loaded side by side.

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile())

    def keep(self, part: pl.Series | list[Any]) -> Callable[[], Any]:
        """Return a function that gives the part back."""
        self._bytes += _VALUE_BYTES * len(part) + (int(part.estimated_size()) if isinstance(part, pl.Series) else 0)
        number = len(self._places) + len(self._in_memory)
        self._in_memory[number] = part
        while self._in_memory and self._bytes >= tuning.json_memory_bytes:
            data = pickle.dumps(self._in_memory.pop(len(self._places)), pickle.HIGHEST_PROTOCOL)
            with self._lock:
                self._places.append((self._file.seek(0, io.SEEK_END), self._file.write(data)))
        return partial(self._load, number)

    def _load(self, number: int) -> Any:
        if number in self._in_memory:
            return self._in_memory[number]
        start, size = self._places[number]
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return pickle.loads(data)

    def batch_rows(self, rows: int) -> int:
        """Return how many of the rows to hold at a time."""
        batches = math.ceil(self._bytes / tuning.json_batch_bytes) if self._places else 1
        return max(math.ceil(rows / min(batches, MAX_FILES)), 1)


def in_batches(parts: Iterable[pl.Series], rows: int) -> Iterator[pl.Series]:
    """Cut and join the parts, so that all but the last have this many rows. There is at least one."""
    waiting, size = [], 0
    for part in parts:
        waiting.append(part)
        size += len(part)
        while size > rows:
            joined = pl.concat(waiting)
            yield joined.head(rows)
            waiting, size = [joined.slice(rows)], size - rows
    yield pl.concat(waiting)


def spooled(batches: Iterable[pl.DataFrame]) -> pl.LazyFrame:
    """Each batch has a file of its own, since Polars maps all of a file into memory."""
    with ExitStack() as stack:
        files: list[IO[bytes]] = []
        for batch in batches:
            files.append(file := stack.enter_context(tempfile.TemporaryFile()))
            batch.write_ipc(file)
            file.seek(0)
        return pl.scan_ipc(files)  # Polars keeps them open.
