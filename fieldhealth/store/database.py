"""Open the store's file: make it, bring its format up to date, and run one transaction on it."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from fieldhealth.errors import Code, StoreError, cause

APPLICATION_ID = 0x46484C54  # "FHLT"
WAIT_SECONDS = 60
ROWS_A_STATEMENT = 100
# The script at index n takes a store from format n to format n + 1.
MIGRATIONS = [Path(__file__).with_name("schema.sql")]
_ADVICE = {
    sqlite3.SQLITE_CORRUPT: "It was left as it is. Restore it from a backup, or move it away to start anew.",
    **dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR), "The disk may be full. What it held before is kept."),
}


@contextmanager
def transaction(path: Path, write: bool) -> Iterator[tuple[sqlite3.Connection, bool]]:
    """Yield a connection, and whether the store is new. Reading a store that does not exist makes none.

    The connection is closed each time, which folds the log back in: the one file is then all there is to copy.
    """
    try:
        with closing(
            sqlite3.connect(_address(path, write), timeout=WAIT_SECONDS, isolation_level=None, uri=True)
        ) as connection:
            if _is_empty(path):
                _use_wal(connection)
            connection.execute("PRAGMA synchronous = NORMAL")
            # A plain BEGIN that reads and then writes fails at once if another process wrote in between.
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            found = _format(connection, path)
            if found < len(MIGRATIONS) and not write:  # Even a reader then writes, and another may be doing so.
                connection.execute("ROLLBACK")
                connection.execute("BEGIN IMMEDIATE")
                found = _format(connection, path)
            _migrate(connection, found)
            yield connection, write and found == 0
            connection.execute("COMMIT" if write else "ROLLBACK")
    except (sqlite3.Error, OSError) as error:
        advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
        usual = "It must be a fieldhealth store on a local disk that can be written."
        hint = f"{cause(error).capitalize()}. {advice or usual}"
        raise StoreError.of(Code.STORE, f"cannot use the store {path}", hint) from error


@contextmanager
def kept_open(path: Path) -> Iterator[None]:
    """Around many transactions on a store that exists, so that the log is folded back only once."""
    with closing(sqlite3.connect(path, timeout=WAIT_SECONDS)) as connection:
        connection.execute("PRAGMA user_version")
        yield


def insert_columns(connection: sqlite3.Connection, table: str, columns: Mapping[str, Sequence[Any]]) -> None:
    """A column of one value stands for that value in every row.

    Binding is what costs: so a statement takes many rows, and binds once what they all share.
    """
    shared = {name: values[0] for name, values in columns.items() if values.count(values[0]) == len(values)}
    own = {name: values for name, values in columns.items() if name not in shared}
    rows = max(map(len, columns.values()))
    for start in range(0, rows, ROWS_A_STATEMENT):
        statement = _insert(table, tuple(shared), tuple(own), min(ROWS_A_STATEMENT, rows - start))
        cut = (values[start : start + ROWS_A_STATEMENT] for values in own.values())
        connection.execute(statement, [*shared.values(), *chain.from_iterable(zip(*cut, strict=True))])


@lru_cache(maxsize=256)
def _insert(table: str, shared: tuple[str, ...], own: tuple[str, ...], rows: int) -> str:
    marks = ", ".join([*(f"?{number}" for number in range(1, len(shared) + 1)), *"?" * len(own)])
    return f"INSERT INTO {table} ({', '.join(shared + own)}) VALUES {', '.join([f'({marks})'] * rows)}"


def _is_empty(path: Path) -> bool:
    return not (path.exists() and path.stat().st_size)


def _address(path: Path, write: bool) -> str:
    if _is_empty(path):
        if not write:
            return ":memory:"
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        # Opened as usual, it would leave read-only files beside it that lock every later writer out.
        if write:
            raise PermissionError("it or its folder is read-only")
        return f"{path.as_uri()}?{'mode=ro' if Path(f'{path}-wal').exists() else 'immutable=1'}"
    return path.as_uri()


def _format(connection: sqlite3.Connection, path: Path) -> int:
    [application], [version] = (
        connection.execute(f"PRAGMA {key}").fetchone() for key in ("application_id", "user_version")
    )
    if application != APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_schema").fetchall():
        raise StoreError.of(Code.STORE_FORMAT, f"{path} is another program's database", "Name another file.")
    if version > len(MIGRATIONS):
        message = f"the store {path} has format {version}, newer than this release's {len(MIGRATIONS)}"
        raise StoreError.of(Code.STORE_FORMAT, message, "Upgrade fieldhealth.")
    return int(version)


def _use_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for the lock that this needs, so two first runs would trip over each other.
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


def _migrate(connection: sqlite3.Connection, found: int) -> None:
    for version, script in enumerate(MIGRATIONS[found:], found + 1):
        statement = ""
        for line in script.read_text(encoding="utf-8").splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):  # executescript would end the transaction.
                connection.execute(statement)
                statement = ""
        connection.execute(f"PRAGMA user_version = {version}")
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
