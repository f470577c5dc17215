"""The PostgreSQL back end: a store in one schema of a database, with its transactions and its locks.

No setting or lock of a connection outlasts its transaction, so it works through a transaction pooler.
"""

import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from fieldhealth.core.errors import Code, ConfigError, StoreError, StoreInterrupted, first_line
from fieldhealth.core.postgres_urls import connection_settings
from fieldhealth.core.text import digest
from fieldhealth.core.tuning import tuning
from fieldhealth.store.backend import Backend
from fieldhealth.store.connection import Connection, Mode
from fieldhealth.store.markers import Marker
from fieldhealth.store.postgres_connection import PostgresConnection, Raw
from fieldhealth.store.postgres_pool import ConnectionLost, begun
from fieldhealth.store.postgres_schema import creation_script
from fieldhealth.store.sqlite import EMPTY_STORE

DEFAULT_SCHEMA = "fieldhealth"
OLDEST_SERVER = 14

_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
_WRITING = "BEGIN ISOLATION LEVEL READ COMMITTED"
_TAKE_LEASE = """INSERT INTO leases VALUES (:name, :holder, now() + :seconds * interval '1 second')
                 ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, until = excluded.until
                 WHERE leases.holder = excluded.holder OR leases.until < now()"""
_SETTINGS = {
    "jit": "off",  # Compiling a statement takes longer than any of them runs.
    # The queries are written for SQLite's way of joining, which looks up each row in an index.
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "random_page_cost": 1.1,
    # The server frees the lock of a machine that has vanished, and of a process that hangs.
    "tcp_keepalives_idle": 20,
    "tcp_keepalives_interval": 5,
    "tcp_keepalives_count": 3,
    "idle_in_transaction_session_timeout": "'10min'",
}
_ADVICE = {
    "42501": "Its user must be allowed to create the schema, or to read and write the tables in it.",
    "53100": "The server's disk is full. What the store held before is kept.",
    "55P03": "The store is locked by another process that writes to it.",
    "25006": "Name the primary server, and a user that may write.",
}


class PostgresSchema(Backend):
    """`marker_folder` is where this machine remembers what it sent while the server was away."""

    last_ids_table = "last_ids"

    def __init__(self, url: str, marker_folder: Path) -> None:
        self._marker_folder, self.schema = marker_folder, DEFAULT_SCHEMA
        self._was_found = False
        if named := re.search(r"(?<=[?&])schema=([^&@]*)(&|$)", url):
            self.schema, url = named[1], url.replace(named[0], "").rstrip("?&")
        try:
            self._settings = connection_settings(url)
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,62}", self.schema):
                raise ValueError("Name its schema with up to 63 letters, digits, _ and -.")
        except ValueError as error:
            raise ConfigError.of(Code.VALUE, "the store's URL is not valid", str(error)) from None
        host, port, database = (self._settings.get(key, "") for key in ("host", "port", "dbname"))
        self.location = f"postgresql://{host}{port and ':'}{port}/{database}"
        self.location += "" if self.schema == DEFAULT_SCHEMA else f"?schema={self.schema}"

    def exists(self) -> bool:
        with self._begun(_READING) as (_, has_tables):
            return has_tables

    @contextmanager
    def transaction(self, mode: Mode, shared: Mapping[str, Any]) -> Iterator[Connection]:
        """A reader sees the store as it was at one moment. A writer holds the lock, so nothing changes under it."""
        lock = f"SELECT pg_advisory_xact_lock({int(digest('fieldhealth', self.schema)[:15], 16)})"
        with self._begun(_READING) if mode == "read" else self._begun(_WRITING, lock) as (raw, has_tables):
            if not has_tables and mode != "write":
                with EMPTY_STORE.transaction(mode, shared) as empty:
                    yield empty
                return
            if not has_tables:
                self._create(raw)
            db = PostgresConnection(raw, not has_tables, shared)
            yield db
            if mode == "write":
                db.count_changed("COMMIT")

    @contextmanager
    def lock(self, name: str, wait_seconds: float) -> Iterator[bool]:
        """It is a lease, which a thread renews. Locks that each held a connection could use up all of a pooler's."""
        lease = {"name": digest(name), "holder": uuid.uuid4().hex, "seconds": tuning.store_lease_seconds}
        deadline = time.monotonic() + wait_seconds
        while self._change(_TAKE_LEASE, **lease) == 0:
            if time.monotonic() >= deadline:
                yield False
                return
            time.sleep(0.1)
        released = threading.Event()

        def renew() -> None:
            while not released.wait(tuning.store_lease_seconds / 5):
                with suppress(StoreError):
                    self._change(_TAKE_LEASE, **lease)

        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield True
        finally:
            released.set()
            renewing.join()
            with suppress(StoreError):
                self._change("DELETE FROM leases WHERE name = :name AND holder = :holder", **lease)

    def marker(self, kind: str, subject: str) -> Marker:
        return Marker(self._marker_folder / f"{digest(self.location, subject)}.{kind}")

    def set_heartbeat(self, name: str, alive: bool) -> None:
        beat = "INSERT INTO heartbeats VALUES (:name, now()) ON CONFLICT (project) DO UPDATE SET at = now()"
        with suppress(StoreError):
            self._change(beat if alive else "DELETE FROM heartbeats WHERE project = :name", name=name)

    def seconds_since_heartbeat(self, name: str) -> float:
        query = "SELECT extract(epoch FROM now() - at) FROM heartbeats WHERE project = :name"
        with self._begun(_READING) as (raw, has_tables):
            seconds = PostgresConnection(raw, False, {}).value(query, name=name) if has_tables else None
        return float("inf" if seconds is None else seconds)

    def _change(self, statement: str, /, **parameters: Any) -> int | None:
        """Commit one statement without the writers' lock. Return the rows it changed, or None if there is no store."""
        with self._begun(_WRITING) as (raw, has_tables):
            if not has_tables:
                return None
            db = PostgresConnection(raw, False, {})
            changed = db.count_changed(statement, **parameters)
            db.count_changed("COMMIT")
            return changed

    @contextmanager
    def _begun(self, begin: str, *then: str) -> Iterator[tuple[Raw, bool]]:
        """Yield a connection in its transaction, and whether the store has been made."""
        wait = max(1, round(tuning.store_lock_seconds * 1_000))  # To the server, 0 means no limit.
        settings = _SETTINGS | {"search_path": f'"{self.schema}", pg_temp', "lock_timeout": wait}
        statements = "; ".join([begin, *(f"SET LOCAL {name} = {value}" for name, value in settings.items()), *then])
        look_for_tables = f"""SELECT 1 FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
                              WHERE nspname = '{self.schema}' AND relname = 'store_format'"""
        if not self._was_found:
            with self._connected(f"{statements}; {look_for_tables}") as (raw, found):
                if not found:
                    yield raw, False
                    return
        self._was_found = False  # If it has been dropped since, this transaction fails and the next one looks again.
        with self._connected(f'{statements}; SELECT format FROM "{self.schema}".store_format') as (raw, [(format,)]):
            self._was_found = True
            self._refuse_newer(format)
            yield raw, True

    def _create(self, raw: Raw) -> None:
        query = f"""SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
                           (SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = n.oid)
                            FROM pg_namespace AS n WHERE nspname = '{self.schema}')"""
        [(version, encoding, relations)] = raw.execute(query)
        if version < OLDEST_SERVER or encoding not in ("UTF8", "SQL_ASCII"):
            hint = f"It needs PostgreSQL {OLDEST_SERVER} or later and the encoding UTF8, not {version} and {encoding}."
            raise StoreError.of(Code.STORE, f"cannot make the store {self.location}", hint)
        if relations:
            hint = "Name an empty or a new schema, as in ?schema=NAME."
            raise StoreError.of(Code.STORE_FORMAT, f"{self.location} holds another program's tables", hint)
        if relations is None:  # A user who was given a schema need not be allowed to make one.
            raw.execute(f'CREATE SCHEMA "{self.schema}"')
        raw.execute(creation_script())

    @contextmanager
    def _connected(self, statements: str) -> Iterator[tuple[Raw, list[Any]]]:
        """Errors leave out the driver's own, which may quote a statement with its values."""
        try:
            with begun(self._settings, statements) as connection_and_rows:
                yield connection_and_rows
        except ConnectionLost:
            message = f"the connection to the store {self.location} was lost"
            raise StoreInterrupted.of(Code.STORE, message, "It answers again, so run this once more.") from None
        except psycopg.Error as error:
            reason = first_line(error).rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            usual = "" if error.sqlstate else "Check the store's URL, and that its server is running."
            hint = f"{reason[:1].upper()}{reason[1:]}. {_ADVICE.get(error.sqlstate or '', usual)}".strip()
            raise StoreError.of(Code.STORE, f"cannot use the store {self.location}", hint) from None
