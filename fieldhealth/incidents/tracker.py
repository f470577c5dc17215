"""An incident opens on a failure, gathers the repeats, and resolves on a return to normal."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from fieldhealth.checks import Level, Monitor, rank
from fieldhealth.core.text import to_json
from fieldhealth.core.windows import point_of
from fieldhealth.incidents.recovery import can_still_recover, has_recovered, normal_band
from fieldhealth.results.readings import Reading, Result
from fieldhealth.store import Incident, Outcome, SeriesKey, TableRepositories, Transaction
from fieldhealth.store.groups import WHOLE_TABLE

Route = Callable[[Monitor, Level], list[str]]  # The channels that are alerted of a monitor's incident at a level.
Members = Sequence[tuple[SeriesKey, Reading]]  # The readings that share one incident.

# An error has its own incident, beside any about the data. This stands in for its group's id.
ERROR_SLOT = -1


class Opened(NamedTuple):
    id: int
    monitor_id: int | None
    group_id: int
    point: int


class Tracker:
    """Applies one scan to its table's incidents.

    The scheduler also scans windows that are older than an incident's latest failure. It passes `rescanned`, the
    series whose window it has judged before. For those, only a changed verdict counts.
    """

    def __init__(
        self, tx: Transaction, table: TableRepositories, route: Route, rescanned: Collection[str] | None
    ) -> None:
        self._tx, self._table, self._route, self._rescanned = tx, table, route, rescanned
        self._values_at = cache(table.history.values)
        self.opened: list[Opened] = []
        self.still_shifted: list[int] = []  # The incidents that stay open although their monitors pass.
        # The unresolved incidents by monitor, which is None for the table as a whole, and then by group.
        self._unresolved: dict[int | None, dict[int, Incident]] = {}
        for incident in tx.incidents.unresolved(table.stored):
            group = ERROR_SLOT if incident.cause == "error" else incident.group_id
            self._unresolved.setdefault(incident.monitor_id, {})[group] = incident

    def link_reruns(self, outcomes: Mapping[int, Outcome]) -> None:
        """A result that fails again when its window is scanned again stays with the incident that it had."""
        for monitor_id, (key, readings) in outcomes.items():
            for reading in readings:
                if reading.fails.any():
                    earlier = self._table.scans.earlier_incidents(monitor_id, key, reading.empty)
                    ids, failing = self._table.groups.ids(reading.groups), reading.fails.nonzero()[0].tolist()
                    reading.incidents = {at: earlier[ids[at]] for at in failing if ids[at] in earlier}

    def apply(self, outcomes: Mapping[int, Outcome], not_scanned: Collection[str], complete: bool) -> None:
        """`not_scanned` has the table's other series. A `complete` scan has an outcome for each of its monitors."""
        unreadable, ran, empty, with_rows = [], [], [], []
        for monitor_id, (key, readings) in outcomes.items():
            first = readings[0]
            if first.problem and first.problem.code.is_about_source:
                unreadable.append((key, first))
            elif first.problem:
                self._fail_together(monitor_id, ERROR_SLOT, [(key, first)])
            else:
                ran.append((key, first))
                self._end_error(monitor_id, [(key, first)])
                if first.empty:
                    empty += [(key, reading) for reading in readings if reading.fails[0]]
                    continue
                self._apply_monitor(monitor_id, key, readings)
                if first.monitor.by_window and (first.measure.needs_rows or first.rows.any()):
                    with_rows.append((key, first))

        error = self._incident(None, ERROR_SLOT)
        if unreadable:
            self._fail_together(None, ERROR_SLOT, unreadable)
        elif error and error.series not in not_scanned:  # A damaged column breaks only the monitors that read it.
            self._end_error(None, ran)

        if empty:
            self._fail_together(None, WHOLE_TABLE, empty)
        elif incident := self._incident(None, WHOLE_TABLE):
            all_have_rows = complete and len(ran) == len(outcomes) and not any(reading.empty for _, reading in ran)
            alike = [(key, reading) for key, reading in with_rows if all_have_rows or key.clock == incident.series]
            self._resolve_shared(incident, [it for it in alike if self._affects(incident, it[0])], "it has rows again")

    def _incident(self, monitor_id: int | None, group: int) -> Incident | None:
        return self._unresolved.get(monitor_id, {}).get(group)

    def _apply_monitor(self, monitor_id: int, key: SeriesKey, readings: Sequence[Reading]) -> None:
        """A monitor has one incident for each group, however many of its measures fail."""
        first = readings[0]
        unresolved = {group: it for group, it in self._unresolved.get(monitor_id, {}).items() if group != ERROR_SLOT}
        if not unresolved and not any(reading.fails.any() for reading in readings):
            return
        ids = self._table.groups.ids(first.groups)
        failed: dict[int, int] = {}  # The incident of each failing group, by the group's position.
        for reading in readings:
            indices = reading.fails.nonzero()[0].tolist()
            for index, result in zip(indices, reading.results(indices), strict=True):
                if index not in failed:
                    earlier, band = reading.incidents.get(index), normal_band(reading, index, result)
                    failed[index] = self._fail(monitor_id, ids[index], key, result, [first.monitor], earlier, band)
                reading.incidents[index] = failed[index]
        by_metric = {reading.measure.name: reading for reading in readings}
        positions = {group: index for index, group in enumerate(ids)}
        for group, incident in unresolved.items():
            position = positions.get(group)
            if position in failed or not self._affects(incident, key):
                continue
            if position is not None and first.judged[position]:
                self._pass(incident, key, by_metric.get(incident.metric, first), position)
            elif group == WHOLE_TABLE and position is None and incident.series == key.series:
                self._tx.incidents.resolve(incident, "recovered", "there are rows again")
            elif not can_still_recover(incident, key, first, has_result=position is not None):
                self._tx.incidents.resolve(incident, "retired", "the group is no longer watched")

    def _fail_together(self, monitor_id: int | None, group: int, members: Members) -> None:
        """The members share one incident, at their highest level and on all their channels."""
        key, reading = max(members, key=lambda member: (rank(member[1].monitor.level), member[0].point))
        [result] = reading.results()
        if reading.problem:
            result = replace(result, message=reading.mask.hide(reading.problem.brief))
        else:
            key = replace(key, series=key.clock)
        monitors = [member.monitor for _, member in members]
        incident = self._fail(monitor_id, group, key, result, monitors, reading.incidents.get(0))
        for _, member in members:
            member.incidents[0] = incident

    def _end_error(self, monitor_id: int | None, ran: Members) -> None:
        """The incident stays while the scheduler has another window with the same error to try again."""
        if incident := self._incident(monitor_id, ERROR_SLOT):
            scans, scheduled = self._table.scans, self._rescanned is not None
            if not (scheduled and any(scans.other_window_is_broken(incident.id, key) for key, _ in ran)):
                self._resolve_shared(incident, ran, "it can be scanned again")

    def _resolve_shared(self, incident: Incident, passing: Members, detail: str) -> None:
        if passing:
            _, reading = passing[0]
            self._tx.incidents.resolve(incident, "recovered", detail, next(reading.results([0])).to_dict())

    def _affects(self, incident: Incident, key: SeriesKey) -> bool:
        """Whether a pass in this window says anything about the incident."""
        dated_in_future = key.point <= point_of(self._tx.now) < incident.last_point
        if self._rescanned is None or dated_in_future or key.point == incident.last_point:
            return True
        return key.point > incident.last_point and key.series not in self._rescanned

    def _fail(
        self,
        monitor_id: int | None,
        group: int,
        key: SeriesKey,
        result: Result,
        monitors: Sequence[Monitor],
        earlier: int | None,
        band: tuple[object, object] = (None, None),
    ) -> int:
        """Return the incident's id. `earlier` is the incident that this window's failure had before."""
        known = self._incident(monitor_id, group)
        if earlier and not (known and known.id == earlier and known.last_point == key.point):
            return earlier
        level: Any = result.level
        if known and monitor_id is None:  # A run of only some monitors does not lower the level that all share.
            level = max(level, known.level, key=rank)
        notified = known.notified_channels if known else []
        routed = {channel for monitor in monitors for channel in self._route(monitor, level)}
        to_notify = [] if known and known.status == "muted" else sorted(routed.difference(notified))
        fields: dict[str, Any] = {"level": level, "channels": json.dumps(notified + to_notify), "series": key.series}
        fields |= _ownership(monitors)
        is_older = known and self._rescanned is not None and key.point < known.last_point
        if not is_older:
            fields |= {"cause": result.status, "message": result.message, "last_point": key.point}
            fields["result"] = to_json(result.to_dict())
        if not (known and known.series == key.series and known.normal_lower is not None):
            fields |= {"metric": result.metric, "normal_lower": band[0], "normal_upper": band[1]}
        if known:
            id = known.id
            self._tx.incidents.update(id, fields | {"first_point": min(known.first_point, key.point)})
            is_repeat = key.point > known.last_point if known.cause == "error" else key.point != known.last_point
            if is_repeat:
                self._tx.incidents.count_repeat(id, result.message)
        else:
            group_id = WHOLE_TABLE if group == ERROR_SLOT else group
            fields["since"] = (key.window.start if key.window else key.at).isoformat()
            id = self._tx.incidents.open(self._table.stored, fields | {"monitor_id": monitor_id, "group_id": group_id})
            self.opened.append(Opened(id, monitor_id, group_id, key.point))
        self._tx.outbox.add_event("opened", id, to_notify)
        return id

    def _pass(self, incident: Incident, key: SeriesKey, reading: Reading, index: int) -> None:
        def value_at(point: int) -> float:
            return self._values_at(key.series, reading.measure, point).get(incident.group_id, float("nan"))

        [result] = reading.results([index])
        if result.status == "learning" and incident.cause == "failed":
            return
        if has_recovered(incident, key, reading, index, result, value_at):
            self._tx.incidents.resolve(incident, "recovered", result.message, result.to_dict())
            return
        self._tx.incidents.update(incident.id, {"level_shift": True})
        self.still_shifted.append(incident.id)
        if not incident.level_shift:
            self._tx.incidents.log(incident.id, "level_shift", "it passes, but is not back at its earlier level")


def _ownership(monitors: Sequence[Monitor]) -> dict[str, Any]:
    first = monitors[0]
    tags = list(dict.fromkeys(tag for monitor in monitors for tag in monitor.tags))
    return {"owner": first.owner, "tags": to_json(tags), "description": first.description, "runbook": first.runbook}
