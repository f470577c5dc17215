"""Scans run in processes of their own: only a process can be killed when it hangs, and a crash ends only that one.

`multiprocessing` would run the caller's script again in each, so they are started as a plain command.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from queue import SimpleQueue
from typing import Any, TypeVar

from fieldhealth.core.startup import speed_up_imports

T = TypeVar("T")

_COMMAND = """import sys
sys.path[:] = sys.argv[1:]
from fieldhealth.scheduler.worker import serve
serve()"""
_early: list["Worker"] = []


class Stopped(Exception):
    """The worker ran out of time, or died."""


class Worker:
    def __init__(self) -> None:
        # In a session of its own, Ctrl-C reaches only the scheduler, which then decides.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _COMMAND, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def call(self, function: Callable[[], T], seconds: float) -> T:
        assert self.process.stdin and self.process.stdout
        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), self.process.kill)
        timer.daemon = True
        timer.start()
        try:
            self.process.stdin.write(pickle.dumps(function))
            self.process.stdin.flush()
            value, error = pickle.load(self.process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError) as failure:
            raise Stopped from failure
        finally:
            timer.cancel()
        if error:
            raise error
        answer: T = value
        return answer

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass


@contextmanager
def worker_started_early() -> Iterator[None]:
    """Start the next worker now, so that it does its imports while this process is still doing its own."""
    _early.append(Worker())
    try:
        yield
    finally:
        while _early:
            _early.pop().close()


def new_worker() -> Worker:
    return _early.pop() if _early else Worker()


def serve() -> None:
    """Run in the worker: call each function that comes on standard input, and answer on standard output."""
    speed_up_imports()
    calls = SimpleQueue[Callable[[], Any]]()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.

    def listen() -> None:
        try:
            import_module("fieldhealth.project")  # Every function needs it, so this does not wait for the first.
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:  # The scheduler is gone, so even a scan that hangs ends here.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function = calls.get()
        try:
            answer = pickle.dumps((function(), None))
        except Exception as error:
            answer = pickle.dumps((None, error))
        answers.write(answer)
        answers.flush()
