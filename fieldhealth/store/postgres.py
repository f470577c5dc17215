"""The PostgreSQL back end: a store in one schema of a database, with its transactions and its locks.

Nothing outlasts a transaction on the server, be it a setting or a lock, so it works through a transaction pooler.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from fieldhealth.core.errors import Code, ConfigError, StoreError, first_line
from fieldhealth.core.postgres_urls import connection_settings
from fieldhealth.core.text import digest
from fieldhealth.core.tuning import tuning
from fieldhealth.store.backend import Backend
from fieldhealth.store.connection import Connection, Mode
from fieldhealth.store.markers import Marker
from fieldhealth.store.postgres_connection import PostgresConnection, Raw, last_result
from fieldhealth.store.postgres_pool import begun
from fieldhealth.store.postgres_schema import creation_script
from fieldhealth.store.sqlite import EMPTY_STORE

DEFAULT_SCHEMA = "fieldhealth"
OLDEST_SERVER = 14

_SETTINGS = {
    "jit": "off",  # Compiling a statement takes longer than any of them runs.
    # The server frees the locks of a machine that has vanished, and of a process that hangs.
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
        with self._converting_errors(), self._begun("read") as (_, has_tables):
            return has_tables

    @contextmanager
    def transaction(self, mode: Mode, shared: Mapping[str, Any]) -> Iterator[Connection]:
        with self._converting_errors(), self._begun(mode) as (raw, has_tables):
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
        """It belongs to a transaction of its own. A process that waits for it holds none of a pooler's connections."""
        statements = self._begin("BEGIN ISOLATION LEVEL READ COMMITTED", idle_in_transaction_session_timeout=0)
        statements += f"; SELECT pg_try_advisory_xact_lock({self._lock_key(name)})"
        deadline = time.monotonic() + wait_seconds
        while True:
            with self._converting_errors(), begun(self._settings, statements) as (_, [(taken,)]):
                if taken or time.monotonic() >= deadline:
                    yield taken
                    return
            time.sleep(0.05)

    def marker(self, kind: str, subject: str) -> Marker:
        return Marker(self._marker_folder / f"{digest(self.location, subject)}.{kind}")

    def set_heartbeat(self, name: str, alive: bool) -> None:
        beat = "INSERT INTO heartbeats VALUES (:name, now()) ON CONFLICT (project) DO UPDATE SET at = now()"
        statements = f"{self._begin('BEGIN ISOLATION LEVEL READ COMMITTED')}; SELECT 1"
        with suppress(psycopg.Error), begun(self._settings, statements) as (raw, _):
            db = PostgresConnection(raw, False, {})
            db.execute(beat if alive else "DELETE FROM heartbeats WHERE project = :name", name=name)
            db.count_changed("COMMIT")

    def seconds_since_heartbeat(self, name: str) -> float:
        query = "SELECT extract(epoch FROM now() - at) FROM heartbeats WHERE project = :name"
        with self._converting_errors(), self._begun("read") as (raw, has_tables):
            seconds = PostgresConnection(raw, False, {}).value(query, name=name) if has_tables else None
        return float("inf" if seconds is None else seconds)

    @contextmanager
    def _begun(self, mode: Mode) -> Iterator[tuple[Raw, bool]]:
        """Yield a connection in its transaction, and whether the store has been made.

        A reader sees the store as it was at one moment. A writer holds the lock, so nothing changes under it.
        """
        if mode == "read":
            statements = self._begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        else:
            statements = self._begin("BEGIN ISOLATION LEVEL READ COMMITTED")
            statements += f"; SELECT pg_advisory_xact_lock({self._lock_key(None)})"
        statements += f"""; SELECT relname FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
                          WHERE nspname = '{self.schema}' AND relname = 'store_format'"""
        with begun(self._settings, statements) as (raw, found):
            if found:
                [(format,)] = last_result(raw, f'SELECT format FROM "{self.schema}".store_format')
                self._refuse_newer(format)
            yield raw, bool(found)

    def _begin(self, begin: str, **settings: object) -> str:
        wait = max(1, round(tuning.store_lock_seconds * 1_000))  # To the server, 0 means no limit.
        settings = _SETTINGS | {"search_path": f'"{self.schema}", pg_temp', "lock_timeout": wait} | settings
        return "; ".join([begin, *(f"SET LOCAL {name} = {value}" for name, value in settings.items())])

    def _lock_key(self, name: str | None) -> int:
        return int(digest("fieldhealth", self.schema, name)[:15], 16)

    def _create(self, raw: Raw) -> None:
        query = f"""SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
                           (SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = n.oid)
                            FROM pg_namespace AS n WHERE nspname = '{self.schema}')"""
        [(version, encoding, relations)] = last_result(raw, query)
        if version < OLDEST_SERVER or encoding not in ("UTF8", "SQL_ASCII"):
            hint = f"It needs PostgreSQL {OLDEST_SERVER} or later and the encoding UTF8, not {version} and {encoding}."
            raise StoreError.of(Code.STORE, f"cannot make the store {self.location}", hint)
        if relations:
            hint = "Name an empty or a new schema, as in ?schema=NAME."
            raise StoreError.of(Code.STORE_FORMAT, f"{self.location} holds another program's tables", hint)
        if relations is None:  # A user who was given a schema need not be allowed to make one.
            last_result(raw, f'CREATE SCHEMA "{self.schema}"')
        last_result(raw, creation_script())

    @contextmanager
    def _converting_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            reason = first_line(error).rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            usual = "" if error.sqlstate else "Check the store's URL, and that its server is running."
            hint = f"{reason[:1].upper()}{reason[1:]}. {_ADVICE.get(error.sqlstate or '', usual)}".strip()
            raise StoreError.of(Code.STORE, f"cannot use the store {self.location}", hint) from None
