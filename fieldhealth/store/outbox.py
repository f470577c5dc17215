"""The alerts that wait for their channels. They are queued in the transaction that causes them."""

import uuid
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from fieldhealth.core.text import from_json, to_json
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.listings import INCIDENTS, listed_rows
from fieldhealth.store.tables import MANAGED_TABLES

MAX_EVENTS = 10_000  # In one alert. More make further alerts.

_OURS = f"table_id IN (SELECT id FROM {MANAGED_TABLES})"


class Event(NamedTuple):
    type: str
    incident: int
    channels: Collection[str]
    result: Row | None
    muted: bool


class QueuedAlert(NamedTuple):
    id: int
    payload: str
    attempts: int
    tried_at: int
    holds_up: str
    reached: str


class Backlog(NamedTuple):
    alerts: int
    error: str | None  # Of the latest attempt.


class OutboxRepository:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._events: list[Event] = []

    def add_event(
        self, type: str, incident: int, channels: Collection[str], result: Row | None = None, muted: bool = False
    ) -> None:
        """Nothing is stored until `enqueue`. By default the event shows the incident's latest failure."""
        if channels:
            self._events.append(Event(type, incident, channels, result, muted))

    def enqueue(self, table_id: int | None = None) -> bool:
        """Turn the events into one alert for each channel and table, and return whether there were any.

        With `table_id`, all the events go into that table's alerts.
        """
        events, self._events = self._events, []
        if not events:
            return False
        ids = [event.incident for event in events]
        shown = {
            row["id"]: row for row in listed_rows(self._db, f"{INCIDENTS} WHERE i.id IN :ids", ids=ids, project=None)
        }
        query = "SELECT id, table_id, result FROM incidents WHERE id IN :ids"
        stored = {row["id"]: row for row in self._db.rows(query, ids=ids)}
        alerts = defaultdict[tuple[int, str], list[Row]](list)
        for event in events:
            result = (event.result or from_json(stored[event.incident]["result"])) | {"incident": event.incident}
            body: Row = {"type": event.type, "incident": shown[event.incident], "result": result}
            if event.muted:
                body["muted"] = True
            for channel in event.channels:
                alerts[table_id or stored[event.incident]["table_id"], channel].append(body)
        for (table, channel), bodies in alerts.items():
            for start in range(0, len(bodies), MAX_EVENTS):
                payload = {"id": str(uuid.uuid4()), "events": bodies[start : start + MAX_EVENTS]}
                self._db.insert("deliveries", {"table_id": table, "channel": channel, "payload": to_json(payload)})
        return True

    def backlogs(self) -> dict[str, Backlog]:
        """Of each channel that has alerts waiting."""
        query = f"SELECT channel, count(*) AS alerts, error, max(tried_at) FROM deliveries WHERE {_OURS} GROUP BY 1"
        return {row["channel"]: Backlog(row["alerts"], row["error"]) for row in self._db.rows(query)}

    def next_alert(self, channel: str, after: int) -> QueuedAlert | None:
        query = f"""SELECT {", ".join(QueuedAlert._fields)} FROM deliveries
                    WHERE {_OURS} AND channel = :channel AND id > :after ORDER BY id LIMIT 1"""
        return next((QueuedAlert(**row) for row in self._db.rows(query, channel=channel, after=after)), None)

    def update(self, id: int, fields: Row) -> None:
        self._db.update("deliveries", id, fields)

    def delete(self, id: int) -> None:
        self._db.execute("DELETE FROM deliveries WHERE id = :id", id=id)

    def delete_all(self, channel: str) -> int:
        statement = f"DELETE FROM deliveries WHERE {_OURS} AND channel = :channel"
        return self._db.execute(statement, channel=channel).rowcount
