"""Connections to a store's PostgreSQL server. A few are kept until the process ends, since opening one is slow."""

import atexit
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, Ping, TransactionStatus

from fieldhealth.core.tuning import tuning
from fieldhealth.store.postgres_connection import Raw
from fieldhealth.store.postgres_values import TextLoader

_MOST_IDLE = 3
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "application_name": "fieldhealth",
    # A server that has vanished is noticed within a minute.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}

_idle = defaultdict[tuple[int, str], list[Raw]](list)  # By process and address: a forked process opens its own.
_down_since: dict[str, float] = {}


class ConnectionLost(Exception):
    """A transaction was cut off, but the server answers again."""


@contextmanager
def begun(settings: Mapping[str, Any], statements: str) -> Iterator[tuple[Raw, list[Any]]]:
    """Yield a connection on which these statements have begun a transaction, and the rows of the last of them.

    A transaction that is still open afterwards is rolled back.
    """
    address = make_conninfo(**(_DEFAULTS | dict(settings)), client_encoding="utf8")
    idle = _idle[os.getpid(), address]
    while True:
        try:
            raw, was_idle = idle.pop(), True
        except IndexError:
            raw, was_idle = _connect(address), False
        with _kept_afterwards(raw, idle):
            try:
                cursor = raw.execute(statements.encode())
            except psycopg.Error:
                if raw.broken and (was_idle or _wait_for_server(address)):
                    continue
                raise
            _down_since.pop(address, None)
            while cursor.nextset():
                pass
            try:
                yield raw, cursor.fetchall()
            except psycopg.Error:
                if not raw.broken:
                    raise
                with begun(settings, "SELECT 1"):  # This waits for a server that restarts, and raises if it stays away.
                    raise ConnectionLost from None
            return


@contextmanager
def _kept_afterwards(raw: Raw, idle: list[Raw]) -> Iterator[None]:
    try:
        yield
    finally:
        if raw.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(psycopg.Error):
                raw.execute("ROLLBACK")
        if raw.info.transaction_status == TransactionStatus.IDLE and len(idle) < _MOST_IDLE:
            idle.append(raw)
        else:
            raw.close()


def _connect(address: str) -> Raw:
    """A server that is restarting is waited for. One that is up and refuses twice, as for a wrong password, is not."""
    was_up = False
    while True:
        try:
            # A pooler such as PgBouncer may not keep prepared statements from one transaction to the next.
            raw = psycopg.connect(address, autocommit=True, prepare_threshold=None)
        except psycopg.errors.ConnectionTimeout:
            raise
        except psycopg.OperationalError:
            is_up = PGconn.ping(address.encode()) == Ping.OK
            if was_up if is_up else not _wait_for_server(address):
                raise
            was_up = is_up
        else:
            raw.adapters.register_loader("text", TextLoader)
            return raw


def _wait_for_server(address: str) -> bool:
    """Return whether to try again. The time counts from the start of the outage, so it is waited only once."""
    if time.monotonic() - _down_since.setdefault(address, time.monotonic()) >= tuning.store_restart_seconds:
        return False
    time.sleep(0.2)
    return True


@atexit.register
def _close_idle() -> None:
    for (process, _), idle in _idle.items():
        while idle and process == os.getpid():
            idle.pop().close()
