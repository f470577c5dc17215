"""The SQLite back end: the store's file, its transactions and its locks."""

import atexit
import os
import shutil
import sqlite3
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from fieldhealth.core.errors import Code, StoreError, first_line
from fieldhealth.core.sqlite_uris import sqlite_uri
from fieldhealth.core.text import digest
from fieldhealth.core.tuning import tuning
from fieldhealth.store.backend import Backend
from fieldhealth.store.connection import Connection, Mode
from fieldhealth.store.formats import APPLICATION_ID, upgrade
from fieldhealth.store.markers import Marker
from fieldhealth.store.schema import FORMAT
from fieldhealth.store.sqlite_connection import SqliteConnection

OLDEST_SQLITE = (3, 34)
OLDEST_SQLITE_FOR_FORMAT_1 = (3, 38)

# The idle connections of each store that is kept open. A thread starts with none.
_KEPT = ContextVar[Mapping[Path, list[sqlite3.Connection]]]("kept", default=MappingProxyType({}))
_COPYING = threading.Lock()
_DISK_FULL = "The disk may be full. What it held before is kept."
_ADVICE = {
    sqlite3.SQLITE_CORRUPT: "It was left as it is. Restore it from a backup, or move it away to start anew.",
    sqlite3.SQLITE_FULL: _DISK_FULL,
    sqlite3.SQLITE_IOERR: _DISK_FULL,
}


class _Writable(sqlite3.Connection):
    """A connection to the store's own file that can serve any transaction, unlike one to a copy or a read-only one."""


class SqliteFile(Backend):
    last_ids_table = "sqlite_sequence"

    def __init__(self, path: Path) -> None:
        self.path, self.location = path, str(path)

    def exists(self) -> bool:
        return self.path.exists() and self.path.stat().st_size > 0

    def is_writable_as_it_is(self) -> bool:
        with closing(self._connect("read")) as raw:
            return isinstance(raw, _Writable)

    @contextmanager
    def transaction(self, mode: Mode, shared: Mapping[str, Any]) -> Iterator[Connection]:
        """Closing the connection folds the write-ahead log back in, so that one file is all there is to copy."""
        _require_sqlite(OLDEST_SQLITE, "the store")
        try:
            with self._borrowed(mode) as raw:
                found = self._begin(raw, mode)
                yield SqliteConnection(raw, mode == "write" and found == 0, shared)
                raw.execute("COMMIT" if mode == "write" else "ROLLBACK")
        except (sqlite3.Error, OSError) as error:
            usual = "It must be a fieldhealth store on a local disk that can be written."
            advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, usual)
            hint = f"{first_line(error).capitalize()}. {advice}"
            raise StoreError.of(Code.STORE, f"cannot use the store {self.path}", hint) from error

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """Within this block, transactions reuse connections, also in threads that copy its context. Opening is slow."""
        if self.path in _KEPT.get():
            yield
            return
        idle: list[sqlite3.Connection] = []
        token = _KEPT.set({**_KEPT.get(), self.path: idle})
        try:
            yield
        finally:
            _KEPT.reset(token)
            for raw in idle:
                raw.close()

    @contextmanager
    def _borrowed(self, mode: Mode) -> Iterator[sqlite3.Connection]:
        idle = _KEPT.get().get(self.path)
        try:
            raw = (idle or []).pop()
        except IndexError:  # Testing first would let another thread take the last one in between.
            raw = self._connect(mode)
        with ExitStack() as cleanup:
            cleanup.callback(raw.close)
            yield raw
            if idle is not None and isinstance(raw, _Writable):
                cleanup.pop_all()
                idle.append(raw)

    @contextmanager
    def lock(self, name: str, wait_seconds: float) -> Iterator[bool]:
        """It is a lock on an empty file."""
        path = f"{self.path}-{digest(name)[:8]}.lock"
        with ExitStack() as stack:
            try:
                raw = stack.enter_context(closing(sqlite3.connect(path, timeout=wait_seconds, isolation_level=None)))
                raw.execute("PRAGMA journal_mode = OFF")
                raw.execute("BEGIN EXCLUSIVE")
                taken = True
            except sqlite3.OperationalError:
                taken = False
            yield taken

    def marker(self, kind: str, subject: str) -> Marker:
        return Marker(Path(f"{self.path}-{digest(subject)}.{kind}"))

    def set_heartbeat(self, name: str, alive: bool) -> None:
        """A heartbeat is the modification time of an empty file."""
        with suppress(OSError):  # Before the first scan, the store has no folder.
            if alive:
                self._heartbeat_file(name).touch()
            else:
                self._heartbeat_file(name).unlink()

    def seconds_since_heartbeat(self, name: str) -> float:
        try:
            return time.time() - self._heartbeat_file(name).stat().st_mtime
        except OSError:
            return float("inf")

    def _heartbeat_file(self, name: str) -> Path:
        return Path(f"{self.path}-{digest(name)[:8]}.scheduler")

    def _connect(self, mode: Mode) -> sqlite3.Connection:
        if not self.exists():
            return self._create() if mode == "write" else _open(":memory:")
        address, log = sqlite_uri(self.path), Path(f"{self.path}-wal")
        writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        if not writable:
            if mode == "write":
                raise PermissionError("it or its folder is read-only")
            # Opened as usual, it would get read-only files beside it that lock every later writer out.
            address += "?mode=ro" if log.exists() else "?immutable=1"
        with ExitStack() as cleanup:
            raw = cleanup.enter_context(closing(_open(address, writable)))
            is_older = _pragma(raw, "application_id") == APPLICATION_ID and _pragma(raw, "user_version") < FORMAT
            if is_older:
                _require_sqlite(OLDEST_SQLITE_FOR_FORMAT_1, f"upgrading the store {self.path}")
            # Only a run that writes upgrades the file, since the release before cannot open it afterwards.
            if mode == "write" or not (is_older or (mode == "dry_run" and not writable)):
                cleanup.pop_all()
                return raw
            state = self.path.stat().st_mtime_ns, log.stat().st_size if log.exists() else 0
        with _COPYING:
            return _open(_upgraded_copy(address, self.path.parent, state))

    def _create(self) -> sqlite3.Connection:
        """Only the owner may read a new store, because it holds sampled rows."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        raw = _open(sqlite_uri(self.path), writable=True)
        # SQLite does not wait for the lock that this needs, so two first runs at once would fail.
        deadline = time.monotonic() + tuning.store_lock_seconds
        while True:
            try:
                raw.execute("PRAGMA journal_mode = WAL")
                return raw
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raw.close()
                    raise
                time.sleep(0.01)

    def _begin(self, raw: sqlite3.Connection, mode: Mode) -> int:
        """Start the transaction with the store in the current format, and return the format that it had."""
        raw.execute("PRAGMA synchronous = NORMAL")
        if mode == "read":
            raw.execute("BEGIN")
            if self._format(raw) == FORMAT:
                return FORMAT
            raw.execute("ROLLBACK")
        # A plain BEGIN that reads and then writes fails at once if another process wrote in between.
        raw.execute("BEGIN IMMEDIATE")
        found = self._format(raw)
        if found < FORMAT:
            upgrade(raw, found, self.path.parent)
            if mode == "write":
                self._hide_from_other_users()
        return found

    def _format(self, raw: sqlite3.Connection) -> int:
        if _pragma(raw, "application_id") != APPLICATION_ID and raw.execute("SELECT 1 FROM sqlite_master").fetchall():
            raise StoreError.of(Code.STORE_FORMAT, f"{self.path} is another program's database", "Name another file.")
        found = _pragma(raw, "user_version")
        self._refuse_newer(found)
        return found

    def _hide_from_other_users(self) -> None:
        for path in (self.path, Path(f"{self.path}-wal")):
            with suppress(OSError):  # Only the owner can change this.
                path.chmod(path.stat().st_mode & ~stat.S_IRWXO)


EMPTY_STORE = SqliteFile(Path(os.devnull))


def _open(address: str, writable: bool = False) -> sqlite3.Connection:
    """A connection that is kept open may pass from one thread to another, but only one has it at a time."""
    factory = _Writable if writable else sqlite3.Connection
    return sqlite3.connect(
        address,
        timeout=tuning.store_lock_seconds,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
        factory=factory,
    )


def _pragma(raw: sqlite3.Connection, name: str) -> int:
    [(value,)] = raw.execute(f"PRAGMA {name}")
    return int(value)


def _require_sqlite(oldest: tuple[int, int], purpose: str) -> None:
    if sqlite3.sqlite_version_info < oldest:
        message = f"{purpose} needs SQLite {oldest[0]}.{oldest[1]} or later, and Python has {sqlite3.sqlite_version}"
        raise StoreError.of(Code.STORE, message, "Use a Python that comes with a newer one, as conda's and uv's do.")


@lru_cache(maxsize=1)
def _upgraded_copy(address: str, folder: Path, state: tuple[int, ...]) -> str:
    """Return the address of a private copy in the current format. It is made again when the store's `state` changes."""
    copy_address = sqlite_uri(_private_folder() / f"{digest(address)}.db")
    with closing(_open(address)) as original, closing(_open(copy_address)) as copy:
        original.backup(copy)
        if (found := _pragma(copy, "user_version")) < FORMAT:
            copy.execute("BEGIN")
            upgrade(copy, found, folder)
            copy.execute("COMMIT")
    return copy_address


@cache
def _private_folder() -> Path:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
