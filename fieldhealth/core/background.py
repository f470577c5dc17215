"""Calls that may never return, such as reading from a network disk that has stopped answering."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """Runs a function in a daemon thread. A thread of a pool would keep the process from ending if it hung."""

    def __init__(self, function: Callable[[], T], seconds: float) -> None:
        self.future: Future[T] = Future()
        self._deadline = time.monotonic() + seconds
        threading.Thread(target=self._run, args=[function], daemon=True).start()

    @property
    def seconds_left(self) -> float:
        return min(max(self._deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)

    def result(self) -> T:
        """Wait for it, and raise TimeoutError once its time is up."""
        return self.future.result(self.seconds_left)

    def _run(self, function: Callable[[], T]) -> None:
        try:
            self.future.set_result(function())
        except BaseException as error:
            self.future.set_exception(error)
