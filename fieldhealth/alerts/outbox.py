"""The alerts that wait in the store for one project's channels."""

import hashlib
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from fieldhealth.alerts.markers import Marker
from fieldhealth.alerts.sending import Failure
from fieldhealth.errors import StoreError
from fieldhealth.store import transaction
from fieldhealth.text import to_json
from fieldhealth.windows import point_of

FIRST_WAIT, LONGEST_WAIT = 15, 3_600  # Seconds. The resident scheduler doubles its wait after each failure.
TURN_SECONDS = 30  # How long to wait for another process that is sending to the same channel.

# Those of a table that has left its project are still sent.
_OURS = """(table_name IN (SELECT value FROM json_each(:tables))
            OR table_name NOT IN (SELECT table_name FROM monitors WHERE project NOT NULL))"""


class Waiting(NamedTuple):
    id: int
    payload: str
    attempts: int
    tried_at: int
    holds_up: str
    reached: str

    @property
    def resting(self) -> bool:
        """It failed only lately."""
        wait = min(FIRST_WAIT << self.attempts >> 1, LONGEST_WAIT)
        return point_of(datetime.now(UTC)) < self.tried_at + wait * 1_000_000


@dataclass(frozen=True)
class Outbox:
    store: Path
    tables: Collection[str]

    def totals(self) -> dict[str, tuple[int, str | None]]:
        """For each channel with alerts: how many, and the error of the latest attempt."""
        query = f"SELECT channel, count(*), error, max(tried_at) FROM deliveries WHERE {_OURS} GROUP BY channel"
        return {name: (number, error) for name, number, error, _ in self._sql(query, False)}

    def each(self, channel: str) -> Iterator[Waiting]:
        """In order, with those that arrive meanwhile. One process at a time has a channel.

        An alert whose outcome a full store could not record is not sent again while the store stays full.
        """
        query = f"""SELECT {", ".join(Waiting._fields)} FROM deliveries
                    WHERE {_OURS} AND channel = :channel AND id > :last ORDER BY id LIMIT 1"""
        with self._turn(channel) as ours:
            last, unwritable = 0, None
            while ours and (found := self._sql(query, False, channel=channel, last=last)):
                alert = Waiting(*found[0])
                last = alert.id
                if self._marker(alert, "sent").is_set():
                    try:
                        self.remove(alert)
                    except StoreError as error:
                        unwritable = error
                    continue
                if self._marker(alert, "tried").is_set():
                    self.keep(alert, alert.payload, Failure("its last attempt could not be recorded", "incidents"))
                yield alert
        if unwritable:
            raise unwritable

    def remove(self, alert: Waiting) -> None:
        """The channel has taken all of it."""
        with self._marking_on_error(alert, "sent"):
            self._sql("DELETE FROM deliveries WHERE id = :id", True, id=alert.id)

    def keep(self, alert: Waiting, payload: str, failure: Failure | None) -> None:
        """`payload` has the events that the channel has not taken."""
        with self._marking_on_error(alert, "tried"):
            if not failure:
                self._sql("UPDATE deliveries SET payload = :payload WHERE id = :id", True, id=alert.id, payload=payload)
                return
            change = """UPDATE deliveries SET attempts = attempts + 1, tried_at = :now, error = :reason,
                        payload = :payload, holds_up = :holds_up,
                        reached = coalesce(nullif(:reached, ''), reached) WHERE id = :id"""
            self._sql(change, True, id=alert.id, payload=payload, now=point_of(datetime.now(UTC)), **failure._asdict())

    def drop(self, channel: str) -> int:
        query = f"DELETE FROM deliveries WHERE {_OURS} AND channel = :channel RETURNING id"
        return len(self._sql(query, self.store.exists(), channel=channel))

    def _marker(self, alert: Waiting, kind: str) -> Marker:
        return Marker.beside(self.store, kind, alert.payload)  # The payload holds a unique id.

    @contextmanager
    def _marking_on_error(self, alert: Waiting, kind: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            self._marker(alert, kind).set()
            raise
        self._marker(alert, kind).clear()

    def _sql(self, query: str, write: bool, **values: Any) -> list[Any]:
        with transaction(self.store, write) as (connection, _):
            return connection.execute(query, values | {"tables": to_json(list(self.tables))}).fetchall()

    @contextmanager
    def _turn(self, channel: str) -> Iterator[bool]:
        """The lock is that of an empty file, and ends with a killed process."""
        path = f"{self.store}-{hashlib.sha256(channel.encode()).hexdigest()[:8]}.lock"
        with closing(sqlite3.connect(path, timeout=TURN_SECONDS, isolation_level=None)) as lock:
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                ours = bool(lock.execute("BEGIN EXCLUSIVE"))
            except sqlite3.OperationalError:
                ours = False
            yield ours
