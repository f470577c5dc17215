"""A line on the terminal that shows what a slow command is doing, and for how long it has run."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from fieldhealth.core.progress import listeners
from fieldhealth.core.text import counted, printable

QUIET_SECONDS = 1.0  # A quicker command shows nothing.
REDRAW_SECONDS = 0.1


@contextmanager
def progress_shown() -> Iterator[None]:
    """Show the line if standard error is a terminal. Any output erases it, until the next step is reported."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    line, ended = _Line(sys.stderr), threading.Event()
    out, err = (cast(TextIO, _BeforeWriting(stream, line.erase)) for stream in (sys.stdout, sys.stderr))
    threading.Thread(target=line.draw_until, args=[ended], daemon=True).start()
    listeners.append(line.report)
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        listeners.remove(line.report)
        ended.set()
        line.erase()


class _Line:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal, self._lock = terminal, threading.RLock()
        self._started = time.monotonic()
        self._step: str | None = "working"
        self._rows = Counter[str]()
        self._width = 0  # Of what is on the screen.

    def report(self, step: str, rows: int) -> None:
        with self._lock:
            self._step = step
            self._rows[step] += rows

    def erase(self) -> None:
        with self._lock:
            self._step = None
            self._write("")

    def draw_until(self, ended: threading.Event) -> None:
        ended.wait(QUIET_SECONDS)
        while not ended.wait(REDRAW_SECONDS):
            with self._lock:
                if self._step:
                    minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
                    rows = f": {counted(self._rows[self._step], 'row')} read" if self._rows[self._step] else ""
                    self._write(f"{minutes}:{seconds:02} {printable(self._step)}{rows}")

    def _write(self, text: str) -> None:
        """The text is cut to the terminal's width, because a line that has wrapped cannot be written over."""
        if not (text or self._width):
            return
        from rich.cells import cell_len, set_cell_size

        with suppress(OSError):  # The terminal may have been closed.
            most = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
            width = min(cell_len(text), most)
            self._terminal.write(f"\r{set_cell_size(text, min(max(width, self._width), most))}\r")
            self._terminal.flush()
            self._width = width


class _BeforeWriting:
    """A stream that calls a function whenever something is about to be written to it."""

    def __init__(self, stream: TextIO, call: Callable[[], None]) -> None:
        self._stream, self._call = stream, call

    def write(self, text: str) -> int:
        self._call()
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        if name in ("buffer", "writelines"):
            self._call()
        return getattr(self._stream, name)
