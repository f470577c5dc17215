"""An incident opens on a failure, gathers the repeats, and resolves on a return to normal."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from fieldhealth.checks import Level, Monitor, rank
from fieldhealth.incidents.unresolved import BROKEN, Unresolved, normal
from fieldhealth.results import Reading, Result
from fieldhealth.store import Desk, Filing, Memory
from fieldhealth.text import to_json

# The channels that hear of a monitor's incident at a level.
Route = Callable[[Monitor, Level], list[str]]
Shared = Sequence[tuple[Filing, Reading]]


class Tracker:
    """Applies one scan to its table's incidents.

    The scheduler also scans windows older than an incident's latest failure. With `revisits`, the series that
    it scans a second time, only a changed verdict counts.
    """

    def __init__(self, memory: Memory, desk: Desk, route: Route, revisits: Collection[str] | None) -> None:
        self.ledger, self.desk, self.route, self.revisits = memory.ledger, desk, route, revisits
        self.shifted: list[int] = []  # The incidents that stay although their monitors pass.
        self.unresolved, self.values_at = Unresolved.of(desk, self.ledger.table), cache(memory.values)

    def monitor(self, monitor_id: int, filing: Filing, readings: Sequence[Reading]) -> None:
        """A monitor has one incident for each group, however many of its measures fail."""
        first = readings[0]
        unresolved = {group: each for group, each in self.unresolved.get(monitor_id, {}).items() if group != BROKEN}
        failures = [reading.fails.nonzero()[0].tolist() for reading in readings]
        if not unresolved and not any(failures):
            return
        ids = self.ledger.group_ids(first.groups)
        failed: dict[int, int] = {}
        for reading, indices in zip(readings, failures, strict=True):
            for index, result in zip(indices, reading.results(indices), strict=True):
                if index not in failed:
                    about = (filing, result, [first.monitor], reading.incidents.get(index))
                    failed[index] = self._fail(monitor_id, ids[index], *about, normal(reading, index, result))
                reading.incidents[index] = failed[index]
        by_metric = {reading.measure.name: reading for reading in readings}
        positions = {group: index for index, group in enumerate(ids)}
        for group, incident in unresolved.items():
            at = positions.get(group)
            if at in failed or not self._bears_on(incident, filing):
                continue
            if at is not None and first.judged[at]:
                self._recover(incident, filing, by_metric.get(incident.metric, first), at, group)
            elif group == 0 and at is None and incident.series == filing.series:
                self.desk.resolve(incident.id, "recovered", "there are rows again")
            elif not incident.is_watched(None if at is None else False, first, filing):
                self.desk.resolve(incident.id, "retired", "the group is no longer watched")

    def empty(self, empty: Shared, with_rows: Shared, whole: bool) -> None:
        """All the monitors that found no rows share one incident."""
        if empty:
            self._share(None, 0, empty)
        elif incident := self.unresolved.get(None, {}).get(0):
            telling = [pair for pair in with_rows if whole or pair[0].clock == incident.series]
            self._mend(incident, [pair for pair in telling if self._bears_on(incident, pair[0])], "has rows")

    def broken(self, monitor_id: int | None, broken: Shared, sound: Shared) -> None:
        """The incident of a monitor that cannot run, or with no id that of a table that cannot be read."""
        if broken:
            self._share(monitor_id, BROKEN, broken)
        elif (incident := self.unresolved.get(monitor_id, {}).get(BROKEN)) and not self._to_retry(incident, sound):
            self._mend(incident, sound, "can be scanned")

    def _share(self, monitor_id: int | None, group: int, members: Shared) -> None:
        """At their highest level, and on all their channels."""
        filing, reading = max(members, key=lambda pair: (rank(pair[1].monitor.level), pair[0].point))
        [result] = reading.results()
        result = replace(result, message=reading.problem.brief) if reading.problem else result
        filing = filing if group == BROKEN else replace(filing, series=filing.clock)
        incident = self._fail(
            monitor_id, group, filing, result, [it.monitor for _, it in members], reading.incidents.get(0)
        )
        for _, member in members:
            member.incidents[0] = incident

    def _mend(self, incident: Unresolved, sound: Shared, why: str) -> None:
        if reading := next((reading for _, reading in sound), None):
            self.desk.resolve(incident.id, "recovered", f"it {why} again", next(reading.results([0])).to_dict())

    def _to_retry(self, incident: Unresolved, sound: Shared) -> bool:
        """Whether the scheduler has another window with the error to try again."""
        query = """SELECT 1 FROM readings AS r CROSS JOIN results AS x ON x.reading_id = r.id
                   WHERE r.broken AND x.incident_id = ?1 AND r.series = ?2
                       AND (r.point > ?3 OR (?4 AND r.point < ?3))"""
        keys = ((incident.id, filing.series, filing.point, filing.windowed) for filing, _ in sound)
        return self.revisits is not None and any(self.desk.connection.execute(query, it).fetchall() for it in keys)

    def _bears_on(self, incident: Unresolved, filing: Filing) -> bool:
        mistyped = filing.point <= self.desk.told[0] < incident.last_point  # Its failure is dated in the future.
        if self.revisits is None or mistyped or filing.point == incident.last_point:
            return True
        return filing.point > incident.last_point and filing.series not in self.revisits

    def _fail(
        self,
        monitor_id: int | None,
        group: int,
        filing: Filing,
        result: Result,
        monitors: Sequence[Monitor],
        had: int | None,
        band: tuple[object, object] = (None, None),
    ) -> int:
        """`had` is the incident that this window's failure was attached to before."""
        known = self.unresolved.get(monitor_id, {}).get(group)
        if had and not (known and known.id == had and known.last_point == filing.point):
            return had
        # A run of some monitors only does not lower the level of the incident that all of them share.
        level: Any = max(result.level, known.level, key=rank) if known and not monitor_id else result.level
        heard = json.loads(known.channels) if known else []
        fresh = sorted({name for monitor in monitors for name in self.route(monitor, level)}.difference(heard))
        fresh = [] if known and known.status == "muted" else fresh
        state: dict[str, Any] = {"level": level, "channels": json.dumps(heard + fresh), "series": filing.series}
        if not (known and self.revisits is not None and filing.point < known.last_point):
            state |= {"cause": result.status, "message": result.message, "last_point": filing.point}
            state["result"] = to_json(result.to_dict())
        if not (known and known.series == filing.series and known.normal_lower is not None):
            state |= {"metric": result.metric, "normal_lower": band[0], "normal_upper": band[1]}
        incident = self._repeat(known, state, filing, result) if known else self._open(monitor_id, group, state)
        self.desk.tell("opened", incident, fresh)
        return incident

    def _open(self, monitor_id: int | None, group: int, state: dict[str, Any]) -> int:
        state |= {"table_name": self.ledger.table, "monitor_id": monitor_id, "group_id": max(group, 0)}
        state |= {"status": "open", "occurrences": 1, "first_point": state["last_point"], "opened_at": self.desk.time}
        state |= {"last_seen_at": self.desk.time, "told_at": self.desk.told[0], "told_as_at": self.desk.told[1]}
        query = f"INSERT INTO incidents ({', '.join(state)}) VALUES (:{', :'.join(state)})"
        number = int(self.desk.connection.execute(query, state).lastrowid or 0)
        self.desk.log(number, "opened", state["message"])
        return number

    def _repeat(self, known: Unresolved, state: dict[str, Any], filing: Filing, result: Result) -> int:
        state["first_point"] = min(known.first_point, filing.point)
        if again := filing.point > known.last_point if known.cause == "error" else filing.point != known.last_point:
            state["last_seen_at"] = self.desk.time
            self.desk.log(known.id, "repeated", result.message)
        changes = ", ".join(f"{key} = :{key}" for key in state)
        query = f"UPDATE incidents SET {changes}, occurrences = occurrences + :again WHERE id = :id"
        self.desk.connection.execute(query, state | {"again": again, "id": known.id})
        return known.id

    def _recover(self, incident: Unresolved, filing: Filing, reading: Reading, index: int, group: int) -> None:
        def earlier(point: int) -> float:
            return self.values_at(filing.series, reading.measure, point).get(group, float("nan"))

        [result] = reading.results([index])
        if result.status == "learning" and incident.cause == "failed":
            return
        if incident.is_over(filing, reading, index, result, earlier):
            self.desk.resolve(incident.id, "recovered", result.message, result.to_dict())
            return
        self.desk.connection.execute("UPDATE incidents SET shifted_point = ? WHERE id = ?", [filing.point, incident.id])
        self.shifted.append(incident.id)
        if incident.shifted_point is None:
            self.desk.log(incident.id, "level_shift", "it passes, but is not back at its earlier level")
