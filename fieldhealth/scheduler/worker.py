"""Scans run in processes of their own: only a process can be killed when it hangs, and a crash ends only that one.

`multiprocessing` would run the caller's script again in each, so they are started as a plain command.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import SimpleQueue
from typing import Any, TypeVar

from fieldhealth.sources import format_modules
from fieldhealth.sql.dialects import plugin_modules

T = TypeVar("T")

_COMMAND = """import gc, sys
gc.set_threshold(200_000)  # Imports make many objects and no garbage.
sys.path[:] = sys.argv[1:]
from fieldhealth.scheduler.worker import serve
serve()"""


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
            self.process.stdin.write(
                pickle.dumps(partial(_call_with_plugins, [*format_modules(), *plugin_modules()], function))
            )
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


def _call_with_plugins(modules: list[str], function: Callable[[], T]) -> T:
    """Importing these modules registers the file formats and dialects that the scheduler's own process has."""
    for name in modules:
        import_module(name)
    return function()


def serve() -> None:
    """Run in the worker: call each function that comes on standard input, and answer on standard output."""
    calls = SimpleQueue[Callable[[], Any]]()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.

    def listen() -> None:
        try:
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
