"""What a page shows. Each query goes by an index and does not slow down as the store grows."""

import json
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fieldhealth.store.activity_board import recent_activity
from fieldhealth.store.database import transaction
from fieldhealth.store.listings import Listings
from fieldhealth.store.views import RESULTS, Row
from fieldhealth.windows import point_of

HEARTBEAT_SECONDS = 60  # A scheduler that has been silent for longer is taken for dead.

_MONITOR = "(SELECT id FROM monitors WHERE table_name = :table AND name = :name)"
# The readings of what the monitor measures now.
_OWN = f"r.monitor_id = {_MONITOR} AND r.series = m.series"
_BEYOND = """coalesce(
    max(coalesce(x.lower - x.value, x.value - x.upper), coalesce(x.value - x.upper, x.lower - x.value))
    / nullif(abs(coalesce(x.upper, 0)) + abs(coalesce(x.lower, 0)), 0), x.value)"""
_WORST = f"x.incident_id IS NULL, x.status = 'passed', x.status != 'failed', {_BEYOND} DESC, x.group_id, x.reading_id"


class Board(Listings):
    def tables(self) -> list[Row]:
        """For each table, its newest scan and its unresolved incidents by level."""
        found = self._rows(
            """WITH RECURSIVE names(name) AS (
                   SELECT min(table_name) FROM scans
                   UNION ALL
                   SELECT (SELECT min(table_name) FROM scans WHERE table_name > name) FROM names WHERE name NOT NULL)
               SELECT name AS "table", s.status, s.stored_at AS last_run FROM names
               JOIN scans AS s ON s.id = (SELECT max(id) FROM scans WHERE table_name = name AND NOT backfill)"""
        )
        tables: dict[str, Row] = {row["table"]: row | {"incidents": {}} for row in found}
        for row in self.incident_counts():
            own = tables.setdefault(
                row["table"], {"table": row["table"], "status": None, "last_run": None, "incidents": {}}
            )
            own["incidents"][row["level"]] = row["incidents"]
        return list(tables.values())

    def incident_counts(self) -> list[Row]:
        """Of the unresolved ones, by table and level."""
        return self._rows(
            """SELECT table_name AS "table", level, count(*) AS incidents FROM incidents
               WHERE status != 'resolved' GROUP BY 1, 2"""
        )

    def troubled(self) -> set[tuple[str, str]]:
        """The table and name of each monitor with an unresolved incident."""
        query = """SELECT DISTINCT m.table_name AS "table", m.name FROM incidents AS i
                   CROSS JOIN monitors AS m ON m.id = i.monitor_id WHERE i.status != 'resolved'"""
        return {(row["table"], row["name"]) for row in self._rows(query)}

    def recent(self, monitors: Collection[tuple[str, str]], scans: int) -> dict[tuple[str, str], list[Row]]:
        """The time and status of each one's last scans, oldest first."""
        rows = self._rows(
            """SELECT m.table_name AS "table", m.name, r.point, r.at, r.window_start, r.window_end, r.status,
                      min(r.urgency)
               FROM json_each(:monitors) AS j
               CROSS JOIN monitors AS m ON m.table_name = j.value ->> 0 AND m.name = j.value ->> 1
               CROSS JOIN readings AS r ON r.monitor_id = m.id AND r.point >= coalesce((
                   SELECT DISTINCT point FROM readings WHERE monitor_id = m.id
                   ORDER BY point DESC LIMIT 1 OFFSET :scans - 1
               ), -9e18) GROUP BY m.id, r.point""",
            monitors=json.dumps(list(monitors)),
            scans=scans,
        )
        found: dict[tuple[str, str], list[Row]] = {key: [] for key in monitors}
        for row in rows:
            found[row["table"], row["name"]].append({key: row[key] for key in ("at", "window", "status")})
        return found

    def groups(self, table: str, monitor: str, limit: int, offset: int = 0) -> list[Row]:
        """The results of a monitor's newest scan, worst first. Each has its `group_id`."""
        own = f"monitor_id = {_MONITOR} AND +series = (SELECT series FROM monitors WHERE id = {_MONITOR})"
        newest = f"SELECT max(point) FROM readings WHERE {own}"
        return self._rows(
            f"""{RESULTS.replace("SELECT", "SELECT x.group_id,", 1)} WHERE {_OWN}
                AND r.point = coalesce(({newest} AND point <= :now), ({newest}))
                ORDER BY {_WORST} LIMIT :limit OFFSET :offset""",
            table=table,
            name=monitor,
            limit=limit,
            offset=offset,
            now=point_of(datetime.now(UTC)),
        )

    def course(self, table: str, monitor: str, group_id: int, scans: int, series: str | None = None) -> list[Row]:
        """One group's last results, oldest first; by default, of what the monitor measures now."""
        query = f"""{RESULTS} WHERE r.monitor_id = {_MONITOR} AND r.series = coalesce(:series, m.series)
                    AND x.group_id = :group ORDER BY r.point DESC, r.id DESC LIMIT :scans"""
        return self._rows(query, table=table, name=monitor, group=group_id, scans=scans, series=series)[::-1]

    def course_of(self, incident: Row, scans: int) -> list[Row]:
        """That of an incident's series."""
        [found] = self._rows("SELECT group_id, series FROM incidents WHERE id = :id", id=incident["id"])
        return self.course(incident["table"], incident["monitor"], scans=scans, **found) if incident["monitor"] else []

    def activity(self, source: str | None, days: int, limit: int) -> Row:
        """The `sources`, the newest `commits` and `runs`, and both `by_day` in the last days that had any."""
        with transaction(self.path, write=False) as (connection, _):
            return recent_activity(connection, source, days, limit)

    def scheduler(self) -> Row:
        """Whether a resident one is `alive`, and when any made its `last_scan`."""
        alive = False
        with suppress(OSError):
            alive = time.time() - self.heartbeat.stat().st_mtime < HEARTBEAT_SECONDS
        found: list[Any] = self._rows("SELECT stored_at FROM scans WHERE scheduled ORDER BY id DESC LIMIT 1")
        return {"alive": alive, "last_scan": found[0]["stored_at"] if found else None}

    @property
    def heartbeat(self) -> Path:
        """A resident scheduler keeps touching this file, which takes no lock on the store."""
        return self.path.with_name(f"{self.path.name}-scheduler")
