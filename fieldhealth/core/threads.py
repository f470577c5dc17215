"""Work on several batches at once. Polars and NumPy release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import polars as pl

MAX_THREADS = 16

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """Even one core gets two, since some of the work is waiting for a server."""
    return max(min(pl.thread_pool_size(), MAX_THREADS), 2)


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, but in threads, and reading only a few items ahead. A single item starts no thread."""
    items = iter(items)
    ahead = deque(islice(items, 2))
    if len(ahead) < 2:
        yield from map(function, ahead)
        return
    threads = thread_count()
    with ThreadPoolExecutor(threads) as pool:
        running = deque(pool.submit(function, ahead.popleft()) for _ in range(2))
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
