"""Show the statements that a run sends to databases, with or without letting them scan."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Listener(NamedTuple):
    show: Callable[[str], None]
    scans: bool  # If not, a server's tables are replaced by empty ones before a statement is sent.
    tables: set[str]  # Those that have been opened, as statements write them.

    def without_rows(self, statement: str) -> str:
        names = "|".join(map(re.escape, sorted(self.tables, key=len, reverse=True)))
        # A table may be followed by an alias, and then by a word that a subquery does not take.
        return re.sub(rf"(?i:ONLY\s+)?({names})((?:\s+\S+){{0,2}}?\s+(?i:FINAL)\b)?", _emptied, statement)


def _emptied(table: re.Match[str]) -> str:
    return f"(SELECT * FROM {table[1]} LIMIT 0){(table[2] or '')[: -len('FINAL')]}"


_LISTENER = ContextVar[Listener | None]("listener", default=None)


@contextmanager
def shown(show: Callable[[str], None], scans: bool) -> Iterator[None]:
    """The databases that are opened within this block pass `show` each statement that reads a table."""
    token = _LISTENER.set(Listener(show, scans, set()))
    try:
        yield
    finally:
        _LISTENER.reset(token)


def listener() -> Listener | None:
    return _LISTENER.get()
