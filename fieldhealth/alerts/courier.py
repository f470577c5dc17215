"""Deliver what is queued. An alert leaves the store only once its channel has taken it."""

import hashlib
import sqlite3
import uuid
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channels
from fieldhealth.errors import Code, Problem
from fieldhealth.store import Desk, transaction
from fieldhealth.text import count, quoted, to_json
from fieldhealth.windows import point_of

FIRST_WAIT, LONGEST_WAIT = 15, 3_600  # Seconds. The resident scheduler doubles its wait after each failure.
TURN_SECONDS = 30  # How long to wait for another process that is sending to the same channel.

_OURS = "table_name IN (SELECT value FROM json_each(:tables))"


@dataclass(frozen=True)
class Courier:
    """Of one project, for the alerts about its `tables`. `options` is what a command needs to find it."""

    store: Path
    channels: Channels
    tables: Collection[str]
    options: str

    def remind(self, as_at: datetime | None) -> None:
        if self.channels.named and self.store.exists():
            with transaction(self.store, write=True) as (connection, _):
                desk = Desk(connection, datetime.now(UTC), as_at=as_at)
                desk.end_mutes()
                desk.remind(self.tables)
                desk.post()

    def waiting(self) -> dict[str, dict[str, Any]]:
        """For each channel with alerts: how many, and how the latest attempt went."""
        query = f"""SELECT channel, count(*), max(tried_at), attempts, error FROM deliveries WHERE {_OURS}
                    GROUP BY channel"""
        keys = ("waiting", "tried_at", "attempts", "error")
        return {name: dict(zip(keys, rest, strict=True)) for name, *rest in self._sql(query, False)}

    def ready(self, patient: bool = False) -> list[str]:
        """The channels that have alerts waiting. If `patient`, not those that failed only lately."""
        now = point_of(datetime.now(UTC))
        return [
            name
            for name, state in (self.waiting() if self.channels.named else {}).items()
            if name in self.channels.named
            if not patient or now - state["tried_at"] >= 1e6 * min(FIRST_WAIT << state["attempts"] >> 1, LONGEST_WAIT)
        ]

    def deliver(self) -> list[Problem]:
        """The channels go side by side, so that a dead one holds up no other."""
        if not (names := self.ready()):
            return []
        with ThreadPoolExecutor(len(names)) as pool:
            return list(filter(None, pool.map(self.deliver_to, names)))

    def deliver_to(self, name: str) -> Problem | None:
        """In order. A failure keeps the later alerts waiting too, unless it is about that one message."""
        last, trouble, unusable = 0, None, self.unusable(name)
        query = (
            f"SELECT id, payload FROM deliveries WHERE {_OURS} AND channel = :name AND id > :last ORDER BY id LIMIT 1"
        )
        with self._turn(name) as ours:
            while ours and (found := self._sql(query, False, name=name, last=last)):
                [(number, payload)] = found
                failure = sending.Failure(unusable.message) if unusable else self._send(name, payload)
                if not failure:
                    self._sql("DELETE FROM deliveries WHERE id = :id", True, id=number)
                    continue
                last, trouble, now = number, failure.reason, point_of(datetime.now(UTC))
                change = "UPDATE deliveries SET attempts = attempts + 1, tried_at = :now, error = :error WHERE id = :id"
                self._sql(change, True, id=number, now=now, error=trouble)
                if failure.for_all:
                    break
        if unusable or not trouble:
            return unusable
        kept = count(self.waiting().get(name, {}).get("waiting", 0), "alert")
        return Problem(Code.CHANNEL, f"the channel {quoted(name)} failed: {trouble}", f"{kept} kept for the next try.")

    def test(self, name: str) -> Problem | None:
        """Send a made-up alert, of which nothing is kept."""
        incident = {
            "id": 0,
            "table": "fieldhealth",
            "monitor": "test",
            "group": None,
            "status": "open",
            "level": "info",
        }
        result = dict.fromkeys(("window", "value", "lower", "upper")) | {"message": "This is a test; nothing is wrong."}
        event = {"type": "test", "incident": incident, "result": result}
        if unusable := self.unusable(name):
            return unusable
        failure = self._send(name, to_json({"id": str(uuid.uuid4()), "events": [event]}))
        return failure and Problem(Code.CHANNEL, f"the channel {quoted(name)} failed: {failure.reason}")

    def unusable(self, name: str) -> Problem | None:
        if name in self.channels.unusable:
            return self.channels.unusable[name]
        if fault := sending.fault(self.channels.named[name]):
            return Problem(
                Code.VALUE, f"the channel {quoted(name)} cannot be used: {fault}", place=self.channels.places[name]
            )
        return None

    def _send(self, name: str, payload: str) -> sending.Failure | None:
        return sending.send(self.channels.named[name], payload, self.options)

    def _sql(self, query: str, write: bool, **values: Any) -> list[Any]:
        with transaction(self.store, write) as (connection, _):
            return connection.execute(query, values | {"tables": to_json(list(self.tables))}).fetchall()

    @contextmanager
    def _turn(self, name: str) -> Iterator[bool]:
        """One sender to a channel at a time. The lock is that of an empty file, and ends with a killed process."""
        path = f"{self.store}-{hashlib.sha256(name.encode()).hexdigest()[:8]}.lock"
        with closing(sqlite3.connect(path, timeout=TURN_SECONDS, isolation_level=None)) as lock:
            try:
                lock.execute("PRAGMA journal_mode = OFF")
                ours = bool(lock.execute("BEGIN EXCLUSIVE"))
            except sqlite3.OperationalError:
                ours = False
            yield ours
