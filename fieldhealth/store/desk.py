"""Changes to incidents: each is kept with its time and author, and its alerts are queued with it."""

import json
import sqlite3
import uuid
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from fieldhealth.store import views
from fieldhealth.store.views import INCIDENTS, Row
from fieldhealth.text import from_json, to_json
from fieldhealth.windows import point_of

MAX_EVENTS = 10_000  # In one delivery. The rest are only counted.


def stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds")


class Desk:
    """Works inside a transaction. `as_at` is the time that a run stands at, if it was given one."""

    def __init__(
        self, connection: sqlite3.Connection, now: datetime, author: str = "fieldhealth", as_at: datetime | None = None
    ) -> None:
        self.connection, self.author, self.now, self.as_at = connection, author, now, as_at
        self.time, self.told = stamp(now), (point_of(now), point_of(as_at or now))
        self._news: list[tuple[str, int, Collection[str], Row | None]] = []

    def log(self, incident: int, event: str, detail: str) -> None:
        values = [incident, self.time, self.author, event, detail]
        self.connection.execute("INSERT INTO incident_events VALUES (NULL, ?, ?, ?, ?, ?)", values)

    def tell(self, kind: str, incident: int, channels: Collection[str], result: Row | None = None) -> None:
        """By default, with the incident's latest failure."""
        if channels:
            self._news.append((kind, incident, channels, result))

    def resolve(self, incident: int, resolution: str, detail: str, result: Row | None = None) -> None:
        query = "SELECT status, channels FROM incidents WHERE id = ? AND status != 'resolved'"
        for status, channels in self.connection.execute(query, [incident]).fetchall():
            self.connection.execute(
                "UPDATE incidents SET status = 'resolved', resolved_at = ?, resolution = ? WHERE id = ?",
                [self.time, resolution, incident],
            )
            self.log(incident, "resolved", f"{resolution}: {detail}" if detail else resolution)
            self.tell("resolved", incident, () if status == "muted" else json.loads(channels), result)

    def forget_samples(self, monitors: list[int]) -> None:
        self.connection.execute("PRAGMA secure_delete = ON")
        query = """UPDATE incidents SET samples = NULL
                   WHERE samples NOT NULL AND monitor_id IN (SELECT value FROM json_each(?))"""
        self.connection.execute(query, [json.dumps(monitors)])

    def end_mutes(self) -> None:
        ended = self.connection.execute(
            """UPDATE incidents SET status = 'open' WHERE status != 'resolved' AND status = 'muted' AND muted_until <= ?
               RETURNING id, muted_until""",
            [stamp(max(self.now, self.as_at or self.now))],
        )
        events = "INSERT INTO incident_events VALUES (NULL, ?, ?, 'fieldhealth', 'reopened', 'the mute ended')"
        self.connection.executemany(events, ended.fetchall())

    def overdue(self, table: str, monitor: str | None, seconds: int) -> list[Any]:
        """The id, level and channels of the open incidents last told of so long ago, which now count as told.

        A run as at a given time counts from that of the last alert too.
        """
        return self.connection.execute(
            """UPDATE incidents SET told_at = ?1, told_as_at = coalesce(?2, ?1)
               WHERE status != 'resolved' AND status = 'open' AND table_name = ?3 AND coalesce(monitor_id, 0) =
                   iif(?4 IS NULL, 0, (SELECT id FROM monitors WHERE table_name = ?3 AND name = ?4))
                   AND (?1 - told_at >= ?5 OR ?2 - told_as_at >= ?5)
               RETURNING id, level, channels""",
            [self.told[0], self.as_at and self.told[1], table, monitor, seconds * 1_000_000],
        ).fetchall()

    def post(self, table: str | None = None) -> bool:
        """Queue one message for each channel and table. A scan names its own table for all."""
        if not self._news:
            return False
        ids = {"ids": json.dumps([news[1] for news in self._news])}
        among = "WHERE i.id IN (SELECT value FROM json_each(:ids))"
        incidents = {row["id"]: row for row in views.rows(self.connection, f"{INCIDENTS} {among}", ids)}
        results = dict(self.connection.execute(f"SELECT id, result FROM incidents AS i {among}", ids))
        messages: dict[tuple[str, str], list[Row]] = {}
        for kind, number, channels, result in self._news:
            found = (result or from_json(results[number])) | {"incident": number}
            event = {"type": kind, "incident": incidents[number], "result": found}
            for channel in channels:
                messages.setdefault((table or incidents[number]["table"], channel), []).append(event)
        for keys, events in messages.items():
            payload: Row = {"id": str(uuid.uuid4()), "events": events[:MAX_EVENTS]}
            payload |= {"omitted": len(events) - MAX_EVENTS} if len(events) > MAX_EVENTS else {}
            query = "INSERT INTO deliveries (table_name, channel, payload) VALUES (?, ?, ?)"
            self.connection.execute(query, [*keys, to_json(payload)])
        return True
