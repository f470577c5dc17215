"""Changes to incidents. Each change is logged with its time and author."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from fieldhealth.checks import Level
from fieldhealth.core.text import to_json
from fieldhealth.core.windows import point_of, utc_text
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.outbox import OutboxRepository
from fieldhealth.store.tables import VISIBLE_TABLES, StoredTable


class Incident(NamedTuple):
    """The stored state of an incident. `monitor_id` is None if it is about the table as a whole."""

    id: int
    monitor_id: int | None
    group_id: int
    status: str
    level: Level
    cause: str
    channels: str
    series: str
    first_point: int
    last_point: int
    level_shift: bool
    metric: str
    normal_lower: float | None
    normal_upper: float | None

    @property
    def notified_channels(self) -> list[str]:
        return list(json.loads(self.channels))


_SELECT = f"SELECT {', '.join(f'i.{name}' for name in Incident._fields)} FROM incidents AS i"


class IncidentRepository:
    """`as_at` is the time that the run is as at, if it was given one."""

    def __init__(
        self, db: Connection, outbox: OutboxRepository, now: datetime, as_at: datetime | None, author: str
    ) -> None:
        self._db, self._outbox, self._now, self._as_at, self._author = db, outbox, now, as_at, author
        self._time = utc_text(now)

    def find(self, id: int) -> Incident | None:
        query = f"{_SELECT} CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = i.table_id WHERE i.id = :id"
        return next(iter(self._incidents(query, id=id)), None)

    def unresolved(self, table: StoredTable) -> list[Incident]:
        return self._incidents(f"{_SELECT} WHERE status != 'resolved' AND table_id = :table", table=table.id)

    def open(self, table: StoredTable, fields: Row) -> int:
        row = {"table_id": table.id, "status": "open", "occurrences": 1, "first_point": fields["last_point"]}
        row |= {"opened_at": self._time, "last_seen_at": self._time} | self._notified_now()
        id = self._db.insert("incidents", row | fields)
        self.log(id, "opened", fields["message"])
        return id

    def update(self, id: int, fields: Row) -> None:
        self._db.update("incidents", id, fields)

    def count_repeat(self, id: int, message: str) -> None:
        statement = "UPDATE incidents SET occurrences = occurrences + 1, last_seen_at = :time WHERE id = :id"
        self._db.execute(statement, id=id, time=self._time)
        self.log(id, "repeated", message)

    def resolve(self, incident: Incident, resolution: str, detail: str, result: Row | None = None) -> None:
        """Its channels are alerted with `result`, or else with its latest failure."""
        if incident.status == "resolved":
            return
        self.update(incident.id, {"status": "resolved", "resolved_at": self._time, "resolution": resolution})
        self.log(incident.id, "resolved", f"{resolution}: {detail}" if detail else resolution)
        self._outbox.add_event("resolved", incident.id, incident.notified_channels, result, incident.status == "muted")

    def log(self, id: int, event: str, detail: str) -> None:
        row = {"incident_id": id, "time": self._time, "author": self._author, "event": event, "detail": detail}
        self._db.insert("incident_events", row)

    def end_expired_mutes(self) -> None:
        query = """SELECT id, muted_until FROM incidents
                   WHERE status != 'resolved' AND status = 'muted' AND muted_until <= :time"""
        for id, until in self._db.execute(query, time=utc_text(max(self._now, self._as_at or self._now))).fetchall():
            self.update(id, {"status": "open"})
            event = {"time": until, "author": "fieldhealth", "event": "reopened", "detail": "the mute ended"}
            self._db.insert("incident_events", {"incident_id": id} | event)

    def due_a_reminder(self, table: StoredTable, monitor: str | None, seconds: int) -> list[Incident]:
        """The open incidents that were last notified so long ago. A run as at a given time also counts by that time."""
        query = f"""{_SELECT} WHERE status != 'resolved' AND status = 'open' AND table_id = :table
                    AND coalesce(monitor_id, 0) =
                        iif(:monitor IS NULL, 0, (SELECT id FROM monitors WHERE table_id = :table AND name = :monitor))
                    AND (:now - notified_at >= :span OR :as_at - notified_as_at >= :span)"""
        times = {"now": point_of(self._now), "as_at": self._as_at and point_of(self._as_at)}
        return self._incidents(query, table=table.id, monitor=monitor, span=seconds * 1_000_000, **times)

    def mark_notified(self, id: int) -> None:
        self.update(id, self._notified_now())

    def lacking_samples(self, ids: list[int]) -> set[int]:
        query = """SELECT id FROM incidents
                   WHERE id IN :ids AND samples IS NULL AND cause = 'failed' AND status != 'resolved'"""
        return set(self._db.column(query, ids=ids))

    def save_samples(self, samples: Mapping[int, list[Row]]) -> None:
        for id, rows in samples.items():
            self.update(id, {"samples": to_json(rows)})

    def delete_samples(self, monitor_ids: list[int]) -> None:
        self._db.overwrite_deleted_data()
        statement = "UPDATE incidents SET samples = NULL WHERE samples NOT NULL AND monitor_id IN :ids"
        self._db.execute(statement, ids=monitor_ids)

    def save_feedback(self, id: int, verdict: str) -> bool:
        """A false alarm makes the incident's failed values normal. Return whether any value became normal."""
        self.update(id, {"feedback": verdict})
        self._db.execute("DELETE FROM accepted WHERE incident_id = :id", id=id)
        statement = """
            INSERT INTO accepted SELECT DISTINCT i.id, r.series, r.metric, i.group_id, x.value FROM incidents AS i
            CROSS JOIN readings AS r ON r.monitor_id = i.monitor_id AND r.point BETWEEN i.first_point AND i.last_point
            CROSS JOIN results AS x ON x.reading_id = r.id AND x.group_id = i.group_id AND x.incident_id = i.id
            WHERE i.id = :id AND x.status = 'failed' AND x.value IS NOT NULL AND r.mode IN ('auto', 'rolling')"""
        return verdict == "false_alarm" and self._db.execute(statement, id=id).rowcount > 0

    def _notified_now(self) -> Row:
        return {"notified_at": point_of(self._now), "notified_as_at": point_of(self._as_at or self._now)}

    def _incidents(self, query: str, **parameters: object) -> list[Incident]:
        return list(map(Incident._make, self._db.execute(query, **parameters)))
