"""The alerts that wait for their channels. They are queued in the transaction that causes them.

Before they are sent, another transaction merges those of one channel into a message, whose id never changes.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fieldhealth.checks import Level
from fieldhealth.core.text import from_json, to_json
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.listings import CHILDREN, INCIDENTS, PARENT, STATUS, Listings, listed_rows
from fieldhealth.store.tables import MANAGED_TABLES, StoredTable

_OURS = f"table_id IN (SELECT id FROM {MANAGED_TABLES} AS t)"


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
    merged: bool


class Notified(NamedTuple):
    """An unresolved incident that was routed to a channel."""

    id: int
    table: str
    parent: int | None
    level: Level
    muted: bool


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
        tables = dict(self._db.tuples("SELECT id, table_id FROM incidents WHERE id IN :ids", ids=ids))
        alerts = defaultdict[tuple[int, str], list[Row]](list)
        for event, body in zip(events, self._bodies(events), strict=True):
            for channel in event.channels:
                alerts[table_id or tables[event.incident], channel].append(body)
        for (table, channel), bodies in alerts.items():
            self._insert(table, channel, bodies, merged=False)
        return True

    def describe(self, type: str, incidents: Sequence[int]) -> list[Row]:
        """Return an event about each of these incidents as it is now, and queue nothing."""
        return self._bodies([Event(type, id, (), None, False) for id in incidents])

    def unmerged_channels(self) -> list[str]:
        query = f"SELECT DISTINCT channel FROM deliveries WHERE {_OURS} AND NOT merged ORDER BY 1"
        return self._db.column(query) if self._db.has_rows("deliveries") else []

    def take_unmerged(self, channel: str) -> tuple[int, list[Row]]:
        """Remove the channel's unmerged alerts, and return their events in order, with the present parent and start.

        The id is that of the first alert's table. Their message is filed under it, which says whose project it is.
        """
        unmerged = f"deliveries WHERE {_OURS} AND channel = :channel AND NOT merged"
        alerts = self._db.rows(f"SELECT table_id, payload FROM {unmerged} ORDER BY id", channel=channel)
        self._db.execute(f"DELETE FROM {unmerged}", channel=channel)
        events = [event for alert in alerts for event in from_json(alert["payload"])["events"]]
        query = f"SELECT id, since, {PARENT} AS parent, {CHILDREN} AS children FROM incidents AS i WHERE id IN :ids"
        ids = [event["incident"]["id"] for event in events]
        current = {row["id"]: row for row in self._db.rows(query, ids=ids)}
        windows = Listings(self._db).failing_windows(ids)
        for event in events:
            incident, now = event["incident"], current[event["incident"]["id"]]
            if incident.get("since") != now["since"]:  # Its start was found after the alert was queued.
                incident["windows"] = windows.get(incident["id"], [])
            incident |= now
        return alerts[0]["table_id"], events

    def add_message(self, table_id: int, channel: str, events: list[Row]) -> None:
        if events:
            self._insert(table_id, channel, events, merged=True)

    def align_reminders(self, now: int) -> None:
        """Count the incidents that have yet to be grouped as notified now, so that their reminders come together."""
        self._db.execute(f"UPDATE incidents SET notified_at = :now WHERE NOT grouped AND {_OURS}", now=now)

    def notified(self, channel: str) -> list[Notified]:
        query = f"""SELECT i.id, t.name, {PARENT}, level, {STATUS} = 'muted', channels
                    FROM incidents AS i CROSS JOIN {MANAGED_TABLES} AS t ON t.id = i.table_id
                    WHERE status != 'resolved' ORDER BY i.id"""
        return [Notified._make(row) for *row, channels in self._db.tuples(query) if channel in json.loads(channels)]

    def covered(self, channel: str) -> set[int]:
        """The incidents that have no alert of their own in this on-call service."""
        return set(self._db.column("SELECT incident_id FROM covered WHERE channel = :channel", channel=channel))

    def set_covered(self, channel: str, incidents: Sequence[int]) -> None:
        ours = f"EXISTS (SELECT 1 FROM incidents WHERE id = incident_id AND {_OURS})"
        self._db.execute(f"DELETE FROM covered WHERE channel = :channel AND {ours}", channel=channel)
        self._db.insert_rows("covered", ((channel, id) for id in incidents))

    def remove_events_of(self, table: StoredTable) -> None:
        """Take a table's events out of the waiting alerts, which may also be about other tables."""
        gone = set(self._db.column("SELECT id FROM incidents WHERE table_id = :table", table=table.id))
        for id, table_id, text in self._db.tuples("SELECT id, table_id, payload FROM deliveries"):
            payload = from_json(text)
            if not (events := [event for event in payload["events"] if event["incident"]["id"] not in gone]):
                self.delete(id)
                continue
            if table_id == table.id:
                table_id = self._db.value(
                    "SELECT table_id FROM incidents WHERE id = :id", id=events[0]["incident"]["id"]
                )
            self.update(id, {"table_id": table_id, "payload": to_json(payload | {"events": events})})

    def backlogs(self) -> dict[str, Backlog]:
        """Of each channel that has alerts waiting."""
        if not self._db.has_rows("deliveries"):
            return {}
        query = f"""SELECT channel, count(*) OVER (PARTITION BY channel), error FROM deliveries WHERE {_OURS}
                    ORDER BY channel, tried_at, id DESC"""
        return {channel: Backlog(alerts, error) for channel, alerts, error in self._db.tuples(query)}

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
        return self._db.count_changed(statement, channel=channel)

    def _bodies(self, events: Sequence[Event]) -> list[Row]:
        """The events as a webhook gets them."""
        ids = [event.incident for event in events]
        rows = listed_rows(self._db, f"{INCIDENTS} WHERE i.id IN :ids", ids=ids, project=None)
        windows = Listings(self._db).failing_windows(ids)
        shown = {row["id"]: row | {"windows": windows.get(row["id"], [])} for row in rows}
        failures = dict(self._db.tuples("SELECT id, result FROM incidents WHERE id IN :ids", ids=ids))
        bodies = []
        for event in events:
            result = (event.result or from_json(failures[event.incident])) | {"incident": event.incident}
            body: Row = {"type": event.type, "incident": shown[event.incident], "result": result}
            bodies.append(body | {"muted": True} if event.muted else body)
        return bodies

    def _insert(self, table_id: int, channel: str, events: list[Row], merged: bool) -> None:
        payload = to_json({"id": str(uuid.uuid4()), "events": events})
        self._db.insert("deliveries", {"table_id": table_id, "channel": channel, "payload": payload, "merged": merged})
