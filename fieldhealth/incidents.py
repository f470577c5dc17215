"""The life of an incident: it opens on a failure, gathers the repeats, and resolves on a return to normal."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from fieldhealth.checks import rank
from fieldhealth.results import Reading, Result
from fieldhealth.store import Filing, Ledger, past
from fieldhealth.store.triage import Desk

Edges = tuple[Any, Any]


class _Unresolved(NamedTuple):
    id: int
    level: str
    cause: str
    series: str
    first_point: int
    last_point: int
    metric: str
    normal_lower: float | None
    normal_upper: float | None
    shifted_point: int | None


class Tracker:
    """Applies one scan to its table's incidents."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.desk = ledger, Desk(ledger.connection, ledger.time)
        self.unresolved = _unresolved(ledger, ledger.table)

    def monitor(self, monitor_id: int, filing: Filing, readings: Sequence[Reading]) -> None:
        """A monitor has one incident for each group, however many of its measures fail."""
        unresolved, first = self.unresolved.get(monitor_id, {}), readings[0]
        failures = [reading.fails.nonzero()[0].tolist() for reading in readings]
        if not unresolved and not any(failures):
            return
        ids = self.ledger.group_ids(first.groups)
        failed: dict[int, int] = {}
        for reading, indices in zip(readings, failures, strict=True):
            for index, result in zip(indices, reading.results(indices), strict=True):
                if index not in failed:
                    failed[index] = self._fail(monitor_id, ids[index], filing, result, _normal(reading, index, result))
                reading.incidents[index] = failed[index]
        fine = [at for at, group in enumerate(ids) if group in unresolved and at not in failed and first.judged[at]]
        by_metric = {reading.measure.name: reading for reading in readings}
        for index in fine:
            incident = unresolved[ids[index]]
            self._recover(incident, filing, by_metric.get(incident.metric, first), index)
        judged = dict(zip(ids, first.judged.tolist(), strict=True))
        for group_id, incident in unresolved.items():
            if group_id == 0 and 0 not in judged and incident.series == filing.series:
                self.desk.resolve(incident.id, "recovered", "there are rows again")
            elif not _watched(incident, judged.get(group_id), first, filing):
                self.desk.resolve(incident.id, "retired", "the group is no longer watched")

    def table(self, empty: Sequence[tuple[Filing, Reading]], clocks_with_rows: set[str], whole: bool) -> None:
        """All the monitors that found no rows share one incident, at their highest level."""
        unresolved = self.unresolved.get(None, {}).get(0)
        if empty:
            filing, reading = max(empty, key=lambda pair: (rank(pair[1].monitor.level), pair[0].point))
            incident = self._fail(None, 0, filing, next(reading.results()), (None, None))
            for _, reading in empty:
                reading.incidents[0] = incident
        elif unresolved and (whole or unresolved.series in clocks_with_rows):
            self.desk.resolve(unresolved.id, "recovered", "there are rows again")

    def _fail(self, monitor_id: int | None, group_id: int, filing: Filing, result: Result, normal: Edges) -> int:
        known, ledger = self.unresolved.get(monitor_id, {}).get(group_id), self.ledger
        series = filing.series if monitor_id else filing.clock
        before = (result.metric, *normal)
        if known and known.series == series and known.normal_lower is not None:
            before = (known.metric, known.normal_lower, known.normal_upper)
        # A run of some monitors only does not lower the level of the incident that all of them share.
        level = max(result.level, known.level, key=rank) if known and not monitor_id else result.level
        state = (level, result.status, result.message, series, filing.point, *before, ledger.time)
        if not known:
            cursor = ledger.connection.execute(
                """INSERT INTO incidents (
                       level, cause, message, series, last_point, metric, normal_lower, normal_upper, last_seen_at,
                       table_name, monitor_id, group_id, first_point, opened_at, status, occurrences)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?5, ?9, 'open', 1)""",
                (*state, ledger.table, monitor_id, group_id),
            )
            assert cursor.lastrowid
            self.desk.log(cursor.lastrowid, "opened", result.message)
            return cursor.lastrowid
        again = known.last_point != filing.point
        ledger.connection.execute(
            """UPDATE incidents SET level = ?1, cause = ?2, message = ?3, series = ?4, last_point = ?5,
                   first_point = min(first_point, ?5), metric = ?6, normal_lower = ?7, normal_upper = ?8,
                   last_seen_at = iif(?10, ?9, last_seen_at), occurrences = occurrences + ?10
               WHERE id = ?11""",
            (*state, again, known.id),
        )
        if again:
            self.desk.log(known.id, "repeated", result.message)
        return known.id

    def _recover(self, incident: _Unresolved, filing: Filing, reading: Reading, index: int) -> None:
        [result] = reading.results([index])
        if result.status == "learning" and incident.cause == "failed":
            return
        if self._is_back(incident, filing, reading, index, result):
            self.desk.resolve(incident.id, "recovered", result.message)
            return
        self.ledger.connection.execute(
            "UPDATE incidents SET shifted_point = ? WHERE id = ?", [filing.point, incident.id]
        )
        if incident.shifted_point is None:
            self.desk.log(incident.id, "level_shift", "it passes, but is not back at its earlier level")

    def _is_back(self, incident: _Unresolved, filing: Filing, reading: Reading, index: int, result: Result) -> bool:
        """A band that moves will follow a fault that lasts, so a pass alone proves no recovery."""
        course, lower, upper, value = reading.course, incident.normal_lower, incident.normal_upper, result.value
        if not course or lower is None or upper is None or incident.series != filing.series:
            return True
        if incident.first_point == filing.point:  # A rerun has taken back its only failure.
            return True
        if course.returned[index] or (course.followed[index] < incident.first_point and incident.shifted_point is None):
            return True
        if result.mode == "auto":  # The band that it left was that of one time in the week.
            group = self.ledger.group_ids(reading.groups)[index]
            value = past.same_time_of_week(self.ledger, filing, result, group, incident.first_point)
        return value is not None and lower <= value <= upper


def _watched(incident: _Unresolved, judged: bool | None, reading: Reading, filing: Filing) -> bool:
    """Whether a later scan could still resolve the incident. `judged` is None if its group has no result."""
    if judged is None:
        return not reading.monitor.groups and incident.series == filing.series
    # Only a listed group has to have data.
    return judged or incident.cause != "no_data" or bool(reading.monitor.groups) or not reading.groups.columns


def _normal(reading: Reading, index: int, result: Result) -> Edges:
    """The band to come back to, if the band moves."""
    if not reading.course or result.status != "failed":
        return None, None
    normal = reading.course.normal
    lower, upper = (float(np.asarray(edge)[index]) for edge in (normal.lower, normal.upper))
    return (result.lower, result.upper) if np.isnan(lower) else (lower, upper)


def reconcile(ledger: Ledger, project: str, series: Mapping[str, Mapping[str, str]], retire: bool) -> None:
    """Follow the monitors that a project has renamed, and retire those that it no longer has.

    `series` has the series of each monitor of each table. A rename is unambiguous if exactly one name went,
    and exactly one came, for the same series.
    """
    execute, desk = ledger.connection.execute, Desk(ledger.connection, ledger.time)
    monitors = execute("SELECT id, table_name, name, series, project FROM monitors WHERE project IS NOT NULL")
    file_name = PurePosixPath(project).name
    gone = [
        (number, table, name, digest)
        for number, table, name, digest, owner in monitors
        if name not in series.get(table, ())
        # The same table in a file of the same name is the same project, checked out somewhere else.
        and (owner == project or (table in series and PurePosixPath(owner).name == file_name))
    ]
    departures = Counter(digest for *_, digest in gone)
    for table in {row[1] for row in gone}:
        known = {name for (name,) in execute("SELECT name FROM monitors WHERE table_name = ?", [table])}
        arrivals = [(name, digest) for name, digest in series.get(table, {}).items() if name not in known]
        unresolved = _unresolved(ledger, table)
        for monitor_id, _, old_name, digest in (row for row in gone if row[1] == table):
            heirs = [name for name, same in arrivals if same == digest]
            incidents = list(unresolved.get(monitor_id, {}).values())
            if len(heirs) == 1 and departures[digest] == 1:
                execute("UPDATE monitors SET name = ? WHERE id = ?", [heirs[0], monitor_id])
                for incident in incidents:
                    desk.log(incident.id, "renamed", f"the monitor was {old_name}")
            elif retire:
                execute("UPDATE monitors SET project = NULL WHERE id = ?", [monitor_id])
                incidents += () if table in series else unresolved.pop(None, {}).values()
                for incident in incidents:
                    desk.resolve(incident.id, "retired", "the monitor has left the project")


def _unresolved(ledger: Ledger, table: str) -> dict[int | None, dict[int, _Unresolved]]:
    """By monitor, which is None for the table's own, and by group."""
    found: dict[int | None, dict[int, _Unresolved]] = {}
    columns = ", ".join(_Unresolved._fields)
    query = f"SELECT monitor_id, group_id, {columns} FROM incidents WHERE status != 'resolved' AND table_name = ?"
    for monitor_id, group_id, *rest in ledger.connection.execute(query, [table]):
        found.setdefault(monitor_id, {})[group_id] = _Unresolved(*rest)
    return found
