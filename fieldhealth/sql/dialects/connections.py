"""Let the statements of a run share their connections, since connecting takes longer than a small table's scan."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fieldhealth.core.errors import Code, SourceError

T = TypeVar("T")

# After a connection has failed, none is tried for this many times as long as that took. Otherwise a server that
# does not answer would cost each of its tables the whole wait.
PAUSE_FACTOR = 10


class FileVersion(NamedTuple):
    """The key of a database in a file. A file that has been written since gets new connections."""

    path: Path
    state: tuple[int, ...]

    @classmethod
    def of(cls, file: Path) -> "FileVersion":
        try:
            status = file.stat()
        except OSError:
            return cls(file, ())
        return cls(file, (status.st_ino, status.st_size, status.st_mtime_ns))


@dataclass
class _Pool:
    """The connections to one database, and what has been found out through them."""

    idle: list[Any] = field(default_factory=list)
    busy: dict[Any, Callable[[Any], object] | None] = field(default_factory=dict)  # Each with a way to interrupt it.
    facts: dict[str, Any] = field(default_factory=dict)
    failure: SourceError | None = None
    paused_until: float = 0
    is_full: bool = False  # The server takes no more connections than those that are open.
    changed: threading.Condition = field(default_factory=threading.Condition)

    def take(
        self, connect: Callable[[], Any], interrupt: Callable[[Any], object] | None, is_open: Callable[[Any], bool]
    ) -> Any:
        with self.changed:
            while self.idle and not is_open(self.idle[-1]):
                with suppress(Exception):
                    self.idle.pop().close()
            while not self.idle:
                if self.is_full and self.busy:
                    self.changed.wait()
                elif self.failure and time.monotonic() < self.paused_until:
                    raise SourceError(*self.failure.problems)
                else:
                    self._connect(connect)
            connection = self.idle.pop()
            self.busy[connection] = interrupt
            return connection

    def give_back(self, connection: Any, is_usable: bool) -> None:
        with self.changed:
            del self.busy[connection]
            if is_usable:
                self.idle.append(connection)
            else:
                connection.close()
            self.changed.notify_all()

    def close_idle(self) -> None:
        with self.changed:
            while self.idle:
                self.idle.pop().close()

    def _connect(self, connect: Callable[[], Any]) -> None:
        started = time.monotonic()
        try:
            self.idle.append(connect())
        except SourceError as error:
            self.is_full = bool(self.busy)
            if not self.is_full:
                now = time.monotonic()
                self.failure, self.paused_until = error, now + PAUSE_FACTOR * (now - started)
                raise


_POOLS = ContextVar[dict[Hashable, _Pool] | None]("pools", default=None)


@contextmanager
def shared_connections() -> Iterator[None]:
    """Within this block, connections are kept for the next statement. A thread shares them if it copies the context."""
    if _POOLS.get() is not None:
        yield
        return
    pools: dict[Hashable, _Pool] = {}
    token = _POOLS.set(pools)
    try:
        yield
    finally:
        _POOLS.reset(token)
        for pool in list(pools.values()):
            pool.close_idle()


def close_other_files(file: Path | None) -> None:
    """An open file keeps its writers out, so it is closed when the run turns to a table that is elsewhere."""
    pools, wanted = _POOLS.get() or {}, file and FileVersion.of(file)
    for key, pool in list(pools.items()):
        if isinstance(key, FileVersion) and key != wanted:
            pool.close_idle()


def interrupt_statements() -> None:
    """Stop what other threads are running, as when the user has pressed Ctrl-C."""
    for pool in list((_POOLS.get() or {}).values()):
        pool.failure, pool.paused_until = SourceError.of(Code.STOPPED, "the run was stopped"), float("inf")
        pool.close_idle()
        for connection, interrupt in list(pool.busy.items()):
            with suppress(Exception):
                if interrupt:
                    interrupt(connection)


@contextmanager
def borrowed(
    key: Hashable,
    connect: Callable[[], T],
    interrupt: Callable[[T], object] | None = None,
    is_open: Callable[[T], bool] = lambda connection: True,
) -> Iterator[T]:
    """Yield a connection that nobody else is using. One whose block raises is closed, since its state is unknown."""
    if (pools := _POOLS.get()) is None:
        with closing(connect()) as own:  # type: ignore[type-var]
            yield own
        return
    pool = pools.setdefault(key, _Pool())
    connection, is_usable = pool.take(connect, interrupt, is_open), False
    try:
        yield connection
        is_usable = True
    finally:
        pool.give_back(connection, is_usable)


def remembered(key: Hashable, name: str, find: Callable[[], T]) -> T:
    """Ask a database for something once, for as long as connections are shared."""
    if (pools := _POOLS.get()) is None or key is None:
        return find()
    facts = pools.setdefault(key, _Pool()).facts
    if name not in facts:
        facts[name] = find()
    found: T = facts[name]
    return found
