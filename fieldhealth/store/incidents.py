"""Changes to incidents. Each change is logged with its time and author."""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from fieldhealth.checks import Level
from fieldhealth.core.text import from_json, to_json
from fieldhealth.core.windows import point_of, utc_text
from fieldhealth.store.connection import Connection, Row
from fieldhealth.store.outbox import OutboxRepository
from fieldhealth.store.revisits import RevisitRepository
from fieldhealth.store.scans import Outcome
from fieldhealth.store.tables import MANAGED_TABLES, VISIBLE_TABLES, StoredTable


class Subject(NamedTuple):
    """What an incident is about. `monitor_id` is None for the table as a whole. An error has an incident of its own."""

    monitor_id: int | None
    group_id: int
    is_error: bool = False


class FailingWindow(NamedTuple):
    """The table `incident_windows` explains the fields."""

    clock: str
    point: int
    start: str
    at: str
    newest: bool
    rereadable: bool
    empty: bool

    @property
    def key(self) -> tuple[str, int, str]:
        return self.clock, self.point, self.start


class IncidentState(NamedTuple):
    """The part of an incident that its life cycle works on. The table `incidents` explains the fields."""

    id: int | None
    windows: frozenset[FailingWindow]
    stopped_at: int | None = None
    stop_notified: bool = False
    resumed: bool = False


class Incident(NamedTuple):
    """`status` is what people have done with it, and `state` what its scans have found."""

    id: int
    monitor_id: int | None
    group_id: int
    status: str
    resolution: str | None
    level: Level
    cause: str
    channels: str
    series: str
    since: str
    first_point: int
    last_point: int
    occurrences: int
    windowed: bool
    state: IncidentState

    @property
    def subject(self) -> Subject:
        return Subject(self.monitor_id, self.group_id, self.cause == "error")

    @property
    def notified_channels(self) -> list[str]:
        return list(json.loads(self.channels))


class RetiredIncident(NamedTuple):
    id: int
    table: str
    monitor: str | None
    status_before: str
    resolved_at: str


_COLUMNS = (*Incident._fields[:-1], *IncidentState._fields[2:])
_SELECT = f"SELECT {', '.join(f'i.{name}' for name in _COLUMNS)} FROM incidents AS i"
_UNRESOLVED = f"{_SELECT} WHERE status != 'resolved' AND table_id = :table"
_STOPPED = f"{_UNRESOLVED} AND stopped_at IS NOT NULL"
_REPLACING_WINDOW = """ON CONFLICT (incident_id, clock, point, start) DO UPDATE
    SET at = excluded.at, newest = excluded.newest, rereadable = excluded.rereadable, empty = excluded.empty"""


class IncidentRepository:
    """`as_at` is the time that the run is as at, if it was given one."""

    def __init__(
        self, db: Connection, outbox: OutboxRepository, now: datetime, as_at: datetime | None, author: str
    ) -> None:
        self._db, self._outbox, self._now, self._as_at, self._author = db, outbox, now, as_at, author
        self._time = utc_text(now)

    def find(self, id: int) -> Incident | None:
        return self.find_all([id]).get(id)

    def find_all(self, ids: list[int]) -> dict[int, Incident]:
        query = f"{_SELECT} CROSS JOIN {VISIBLE_TABLES} AS t ON t.id = i.table_id WHERE i.id IN :ids"
        return {incident.id: incident for incident in self._incidents(query, ids=ids)} if ids else {}

    def unresolved(self, table: StoredTable) -> list[Incident]:
        return self._incidents(_UNRESOLVED, table=table.id)

    def affected(self, table: StoredTable, outcomes: Iterable[Outcome], reach: int) -> list[Incident]:
        """The unresolved incidents that a scan can change.

        A stopped one is left out unless it has a window at the scan's time, or lies within `reach` of a failure.
        """
        if not self._db.has_rows("incidents WHERE status != 'resolved' AND table_id = :table", table=table.id):
            return []
        spans = []
        for key, readings in outcomes:
            if any(reading.any_fails for reading in readings):
                length = key.point - point_of(key.window.start) if key.window else 0
                margin = max(reach, 2 * length)  # The next month may be longer than this one.
                spans.append((key.point - margin, key.point + margin))
            else:
                spans.append((key.point, key.point))
        query = f"""{_SELECT} INDEXED BY active WHERE status != 'resolved' AND stopped_at IS NULL AND table_id = :table
                    UNION ALL {_STOPPED} AND windowed = false
                    UNION ALL {_STOPPED} AND windowed = true AND last_point >= :since AND first_point <= :until"""
        since, until = min(first for first, _ in spans), max(last for _, last in spans)
        return self._incidents(query, table=table.id, since=since, until=until)

    def waiting(self, table: StoredTable, stopped_by: int) -> list[Incident]:
        """The incidents that stopped by this point, and the stopped ones whose channels do not know it."""
        query = f"{_STOPPED} AND iif(stop_notified, stopped_at, 0) <= :stopped_by"
        return self._incidents(query, table=table.id, stopped_by=max(stopped_by, 0))

    def open(self, table: StoredTable, fields: Row, state: IncidentState) -> int:
        row = {"table_id": table.id, "status": "open", "occurrences": 1} | _state_fields(state)
        row |= {"opened_at": self._time, "last_seen_at": self._time} | self._notified_now()
        id = self._db.insert("incidents", row | fields)
        self._save_windows(id, state.windows)
        self.log(id, "opened", fields["message"])
        return id

    def save_state(self, incident: Incident, state: IncidentState) -> None:
        before = incident.state
        saved = state.windows - before.windows
        changed = {window.key for window in saved}
        if gone := [window for window in before.windows - state.windows if window.key not in changed]:
            statement = """DELETE FROM incident_windows
                           WHERE incident_id = :id AND clock = :clock AND point = :point AND start = :start"""
            self._db.execute_many(statement, (window._asdict() | {"id": incident.id} for window in gone))
        self._save_windows(incident.id, saved)
        if _state_fields(state) != _state_fields(before):
            self.update(incident.id, _state_fields(state))

    def add_earlier_windows(self, windows: Mapping[int, Iterable[FailingWindow]]) -> None:
        """Each incident, by its id, began with these windows, unless another run has changed its start meanwhile."""
        for id, incident in self.find_all(list(windows)).items():
            earlier = sorted(windows[id], key=lambda window: window.point)
            if incident.status != "resolved" and earlier[-1].point < incident.first_point:
                self._save_windows(id, earlier)
                self.update(id, {"first_point": earlier[0].point, "since": earlier[0].start})

    def lacking_rows(self, table: StoredTable) -> list[Incident]:
        """The active incidents which say that the table's newest window has no rows."""
        query = """SELECT id, monitor_id, result FROM incidents INDEXED BY active WHERE status != 'resolved'
                   AND stopped_at IS NULL AND table_id = :table AND cause != 'error' AND group_id = 0"""
        ids = []
        for id, monitor_id, text in self._db.tuples(query, table=table.id):
            result = json.loads(text)
            if monitor_id is None or (result["test"], result["value"]) == ("volume", 0):
                ids.append(id)
        return self._incidents(f"{_SELECT} WHERE id IN :ids", ids=ids)

    def retire(self, incident: Incident, reason: str) -> None:
        """Resolve it in such a way that it can come back with its monitor."""
        self.resolve(incident, "retired", reason)
        self.update(incident.id, {"status_before_retiring": incident.status})

    def retired(self) -> list[RetiredIncident]:
        if not self._db.has_rows("incidents WHERE status_before_retiring IS NOT NULL"):
            return []
        query = f"""SELECT i.id, t.name, m.name, status_before_retiring, resolved_at FROM incidents AS i
                    CROSS JOIN {MANAGED_TABLES} AS t ON t.id = i.table_id LEFT JOIN monitors AS m ON m.id = monitor_id
                    WHERE status_before_retiring IS NOT NULL"""
        return sorted(map(RetiredIncident._make, self._db.tuples(query)))

    def bring_back(self, id: int, status: str, reason: str) -> None:
        """Undo a resolution, with what it made normal. If another incident has taken its place, it has stopped."""
        query = """SELECT 1 FROM incidents AS i CROSS JOIN incidents AS other ON other.table_id = i.table_id
                   WHERE i.id = :id AND other.status != 'resolved' AND other.stopped_at IS NULL
                       AND coalesce(other.monitor_id, 0) = coalesce(i.monitor_id, 0)
                       AND other.group_id = i.group_id AND (other.cause = 'error') = (i.cause = 'error')"""
        fields: Row = dict.fromkeys(("resolved_at", "resolution", "status_before_retiring")) | {"status": status}
        if self._db.value(query, id=id):
            fields |= {"stopped_at": point_of(self._now), "stop_notified": True}
            self._db.execute("UPDATE incident_windows SET newest = false WHERE incident_id = :id", id=id)
        self.update(id, fields | self._notified_now())
        self._db.execute("DELETE FROM accepted WHERE incident_id = :id", id=id)
        self._db.execute("UPDATE incidents SET feedback = NULL WHERE id = :id AND feedback = 'false_alarm'", id=id)
        self.log(id, "reopened", reason)
        table_id = self._db.value("SELECT table_id FROM incidents WHERE id = :id", id=id)
        RevisitRepository(self._db, table_id).mark_incomplete()
        if status != "muted" and (incident := self.find(id)):
            self._outbox.add_event("opened", id, incident.notified_channels)

    def update(self, id: int, fields: Row) -> None:
        self._db.update("incidents", id, fields)

    def count_repeat(self, incident: Incident, message: str, fields: Row) -> Incident:
        """Store these fields along with the repeat, and return the incident with its new count."""
        self.update(incident.id, fields | {"occurrences": incident.occurrences + 1, "last_seen_at": self._time})
        self.log(incident.id, "repeated", message)
        return incident._replace(occurrences=incident.occurrences + 1)

    def resolve(self, incident: Incident, resolution: str, detail: str, result: Row | None = None) -> None:
        """Its channels are alerted with `result`, or else with its latest failure."""
        if incident.status == "resolved":
            return
        self.update(incident.id, {"status": "resolved", "resolved_at": self._time, "resolution": resolution})
        statement = "UPDATE incidents SET grouped = false WHERE parent_id = :id AND status != 'resolved'"
        self._db.execute(statement, id=incident.id)  # Its children outlive it, and need another parent.
        self.log(incident.id, "resolved", f"{resolution}: {detail}" if detail else resolution)
        self._outbox.add_event("resolved", incident.id, incident.notified_channels, result, incident.status == "muted")

    def log(self, id: int, event: str, detail: str) -> None:
        row = {"incident_id": id, "time": self._time, "author": self._author, "event": event, "detail": detail}
        self._db.insert("incident_events", row)

    def end_expired_mutes(self) -> None:
        query = """SELECT id, muted_until FROM incidents
                   WHERE status = 'muted' AND muted_until <= :time"""
        for id, until in self._db.tuples(query, time=utc_text(max(self._now, self._as_at or self._now))):
            self.update(id, {"status": "open"})
            event = {"time": until, "author": "fieldhealth", "event": "reopened", "detail": "the mute ended"}
            self._db.insert("incident_events", {"incident_id": id} | event)

    def due_a_reminder(self, table: StoredTable, monitor: str | None, seconds: int) -> list[Incident]:
        """The open incidents that were last notified so long ago. A run as at a given time also counts by that time."""
        query = f"""{_UNRESOLVED} AND status = 'open' AND stopped_at IS NULL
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

    def explanation(self, id: int) -> Row | None:
        text = self._db.value("SELECT explanation FROM incidents WHERE id = :id", id=id)
        return dict(from_json(text)) if text else None

    def save_explanation(self, id: int, explanation: Row) -> None:
        self._db.overwrite_deleted_data()
        self.update(id, {"explanation": to_json(explanation)})

    def delete_samples(self, monitor_ids: list[int]) -> None:
        """Explanations go too, since they name values of rows."""
        self._db.overwrite_deleted_data()
        statement = """UPDATE incidents SET samples = NULL, explanation = NULL
                       WHERE (samples IS NOT NULL OR explanation IS NOT NULL) AND monitor_id IN :ids"""
        self._db.execute(statement, ids=monitor_ids)

    def accept_values(self, id: int, new_level: bool) -> bool:
        """Make the incident's failed values normal, and return whether it had any that were judged by their past."""
        self._db.execute("DELETE FROM accepted WHERE incident_id = :id", id=id)
        query = """
            SELECT r.series, r.metric, x.group_id, x.value, r.point, r.metric = i.metric FROM incidents AS i
            CROSS JOIN monitors AS m ON m.table_id = i.table_id AND m.id = coalesce(i.monitor_id, m.id)
            CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.point BETWEEN i.first_point AND i.last_point
            CROSS JOIN results AS x ON x.reading_id = r.id AND x.incident_id = i.id
            WHERE i.id = :id AND x.status = 'failed' AND x.value IS NOT NULL AND r.mode IN ('auto', 'rolling')"""
        accepted = dict.fromkeys(
            (id, series, metric, group_id, float(value), point if new_level and is_latest_metric and value else None)
            for series, metric, group_id, value, point, is_latest_metric in self._db.tuples(query, id=id)
        )
        self._db.insert_rows("accepted", accepted)
        query = "SELECT metric FROM incidents WHERE id = :id AND cause = 'failed'"
        return bool(accepted) or self._db.value(query, id=id) in ("changed_count", "unusual_rows")  # schema and watch.

    def _notified_now(self) -> Row:
        return {"notified_at": point_of(self._now), "notified_as_at": point_of(self._as_at or self._now)}

    def _save_windows(self, id: int, windows: Iterable[FailingWindow]) -> None:
        self._db.insert_rows("incident_windows", ((id, *window) for window in windows), _REPLACING_WINDOW)

    def _incidents(self, query: str, **parameters: object) -> list[Incident]:
        if not (rows := self._db.rows(query, **parameters)):
            return []
        windows: dict[int, list[FailingWindow]] = {row["id"]: [] for row in rows}
        query = "SELECT * FROM incident_windows WHERE incident_id IN :ids"
        for stored in self._db.tuples(query, ids=list(windows)):
            windows[stored[0]].append(FailingWindow._make(stored[1:]))
        found = []
        for row in sorted(rows, key=lambda row: row["id"]):
            stopped = {name: row.pop(name) for name in IncidentState._fields[2:]}
            found.append(Incident(**row, state=IncidentState(row["id"], frozenset(windows[row["id"]]), **stopped)))
        return found


def _state_fields(state: IncidentState) -> Row:
    return {"stopped_at": state.stopped_at, "stop_notified": state.stop_notified, "resumed": state.resumed}
