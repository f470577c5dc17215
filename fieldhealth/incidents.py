"""The life of an incident: it opens on a failure, gathers the repeats, and resolves on a return to normal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldhealth.checks import rank
from fieldhealth.results import Reading, Result, Status
from fieldhealth.store import Filing, Ledger

AUTHOR = "fieldhealth"


@dataclass(frozen=True)
class _Unresolved:
    id: int
    cause: str
    series: str
    last_point: int
    normal_lower: float | None
    normal_upper: float | None
    level_shift: bool


class Tracker:
    """Applies one scan to its table's incidents."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.connection = ledger, ledger.connection
        self.unresolved: dict[int | None, dict[int, _Unresolved]] = {}
        for monitor_id, group_id, *rest in self.connection.execute(
            """SELECT monitor_id, group_id, id, cause, series, last_point, normal_lower, normal_upper, level_shift
               FROM incidents WHERE status != 'resolved' AND table_name = ?""",
            [ledger.table],
        ):
            self.unresolved.setdefault(monitor_id, {})[group_id] = _Unresolved(*rest)

    def monitor(self, monitor_id: int, filing: Filing, readings: Sequence[Reading]) -> None:
        """A monitor has one incident for each group, however many of its measures fail."""
        unresolved = self.unresolved.get(monitor_id, {})
        if not unresolved and not any(reading.fails.any() for reading in readings):
            return
        first = readings[0]
        ids = self.ledger.group_ids(first.groups, create=True)
        failed: dict[int, int] = {}
        for reading in readings:
            indices = np.flatnonzero(reading.fails).tolist()
            for index, result in zip(indices, reading.results(indices), strict=True):
                if index not in failed:
                    moving = reading.measure.threshold.depth > 0
                    failed[index] = self._fail(monitor_id, ids[index], filing, result, moving)
                reading.incidents[index] = failed[index]
        judged = first.judged
        for index, group_id in enumerate(ids):
            if group_id in unresolved and index not in failed and judged[index]:
                self._recover(unresolved[group_id], filing, first, index)
        if first.groups.columns and 0 in unresolved and unresolved[0].cause == "no_data" and judged.any():
            self._resolve(unresolved[0].id, "recovered", "there are rows again")

    def table(self, empty: Sequence[tuple[Filing, Reading]], clocks_with_rows: set[str], whole: bool) -> None:
        """All the monitors that found no rows share one incident, at their highest level."""
        unresolved = self.unresolved.get(None, {}).get(0)
        if empty:
            filing, reading = max(empty, key=lambda pair: (rank(pair[1].monitor.level), pair[0].point))
            incident = self._fail(None, 0, filing, next(reading.results()), moving=False)
            for _, reading in empty:
                reading.incidents[0] = incident
        elif unresolved and (unresolved.series in clocks_with_rows or (whole and clocks_with_rows)):
            self._resolve(unresolved.id, "recovered", "there are rows again")

    def reconcile(self, project: str, series: Mapping[str, Mapping[str, str]], retire: bool) -> None:
        """Follow the monitors that a project has renamed, and retire those that it no longer has.

        `series` has the series of each monitor of each table. A rename is unambiguous if exactly one name
        went, and exactly one came, for the same series.
        """
        stored = self.connection.execute(
            "SELECT id, table_name, name, series, project FROM monitors"
        ).fetchall()
        gone = [row for row in stored if row[4] == project and row[2] not in series.get(row[1], ())]
        if not gone:
            return
        known = {(table, name) for _, table, name, *_ in stored}
        departures = Counter(digest for _, _, _, digest, _ in gone)
        for monitor_id, table, old_name, digest, _ in gone:
            heirs = [
                name
                for name, same in series.get(table, {}).items()
                if same == digest and (table, name) not in known
            ]
            query = (
                "SELECT id FROM incidents WHERE status != 'resolved' AND table_name = ? AND monitor_id = ?"
            )
            incidents = [number for (number,) in self.connection.execute(query, [table, monitor_id])]
            if len(heirs) == 1 and departures[digest] == 1:
                self.connection.execute("UPDATE monitors SET name = ? WHERE id = ?", [heirs[0], monitor_id])
                for incident in incidents:
                    self._log(incident, "renamed", f"the monitor was {old_name}")
            elif retire:
                self.connection.execute("UPDATE monitors SET project = NULL WHERE id = ?", [monitor_id])
                if table not in series:
                    query = "SELECT id FROM incidents WHERE status != 'resolved' AND table_name = ? AND monitor_id IS NULL"
                    incidents += [number for (number,) in self.connection.execute(query, [table])]
                for incident in incidents:
                    self._resolve(incident, "retired", "the monitor has left the project")

    def _fail(
        self, monitor_id: int | None, group_id: int, filing: Filing, result: Result, moving: bool
    ) -> int:
        known = self.unresolved.get(monitor_id, {}).get(group_id)
        series = filing.series if monitor_id else filing.clock
        normal: tuple[Any, Any] = (None, None)
        if known and known.series == series and known.normal_lower is not None:
            normal = (known.normal_lower, known.normal_upper)
        elif moving and result.status == "failed":
            normal = (result.lower, result.upper)
        state = (result.level, result.status, result.message, series, filing.point, *normal, self.ledger.time)
        if not known:
            cursor = self.connection.execute(
                """INSERT INTO incidents (level, cause, message, series, last_point, normal_lower, normal_upper,
                       last_seen_at, table_name, monitor_id, group_id, first_point, opened_at, status, occurrences)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?5, ?8, 'open', 1)""",
                (*state, self.ledger.table, monitor_id, group_id),
            )
            self._log(cursor.lastrowid or 0, "opened", result.message)
            return cursor.lastrowid or 0
        again = known.last_point != filing.point
        self.connection.execute(
            """UPDATE incidents SET level = ?, cause = ?, message = ?, series = ?, last_point = ?, normal_lower = ?,
                   normal_upper = ?, last_seen_at = iif(?9, ?8, last_seen_at), occurrences = occurrences + ?9,
                   first_point = min(first_point, ?5)
               WHERE id = ?10""",
            (*state, again, known.id),
        )
        if again:
            self._log(known.id, "repeated", result.message)
        return known.id

    def _recover(self, incident: _Unresolved, filing: Filing, reading: Reading, index: int) -> None:
        if reading.status[index] == Status.learning and incident.cause == "failed":
            return
        [result] = reading.results([index])
        lower, upper = incident.normal_lower, incident.normal_upper
        # A band that moves will follow a fault that lasts, so a pass alone proves no recovery.
        if (
            lower is None
            or upper is None
            or incident.series != filing.series
            or lower <= reading.values[index] <= upper
        ):
            self._resolve(incident.id, "recovered", result.message)
        elif not incident.level_shift:
            self.connection.execute("UPDATE incidents SET level_shift = 1 WHERE id = ?", [incident.id])
            self._log(
                incident.id, "level_shift", f"{result.message}, but it has not returned to its earlier level"
            )

    def _resolve(self, incident: int, resolution: str, detail: str) -> None:
        self.connection.execute(
            "UPDATE incidents SET status = 'resolved', resolved_at = ?, resolution = ? WHERE id = ?",
            [self.ledger.time, resolution, incident],
        )
        self._log(incident, "resolved", f"{resolution}: {detail}")

    def _log(self, incident: int, event: str, detail: str) -> None:
        values = [incident, self.ledger.time, AUTHOR, event, detail]
        self.connection.execute("INSERT INTO incident_events VALUES (NULL, ?, ?, ?, ?, ?)", values)
