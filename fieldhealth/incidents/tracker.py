"""Apply one scan to its table's incidents: find its verdicts, run the life cycle, and store what changes."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from fieldhealth.checks import Level, Monitor, Watch, rank
from fieldhealth.core.text import counted, to_json
from fieldhealth.core.value_classes import value_class
from fieldhealth.incidents import lifecycle
from fieldhealth.incidents.lifecycle import Change
from fieldhealth.incidents.verdicts import Finding, Verdicts
from fieldhealth.results.readings import LEARNING, Result
from fieldhealth.store import Incident, Outcome, TableRepositories, Transaction
from fieldhealth.store.groups import WHOLE_TABLE
from fieldhealth.store.incidents import IncidentState, Subject
from fieldhealth.thresholds import Fixed

Route = Callable[[Monitor, Level], list[str]]  # The channels that are alerted of a monitor's incident at a level.

LASTING_SCANS = 5  # After this many failures of a learned band, the incident is marked as a level shift.


class Opened(NamedTuple):
    id: int
    monitor_id: int | None
    group_id: int
    point: int


@value_class
class ScanFacts:
    """What the incidents need to know about a scan, besides its outcomes."""

    now: int  # The time that the run is as at, as a point.
    backfills: Mapping[str, int]  # The monitors that have scanned a later window before, each with the newest point.
    complete: bool  # It has an outcome for each of the table's monitors.
    not_scanned: Collection[str]  # The table's other series.
    scheduled: bool  # The scheduler tries a window again until it can be read.


class Tracker:
    def __init__(self, tx: Transaction, table: TableRepositories, route: Route, facts: ScanFacts) -> None:
        self._tx, self._table, self._route, self._facts = tx, table, route, facts
        self._incidents: dict[Subject, dict[int, Incident]] = {}
        self.opened: list[Opened] = []
        self.steps: dict[lifecycle.Step, list[int]] = {}  # The ids of the incidents that took each step.

    def apply(self, outcomes: Mapping[int, Outcome]) -> None:
        """Each failing result also gets its incident's id."""
        facts, points = self._facts, [outcome.key.point for outcome in outcomes.values()]
        for incident in self._tx.incidents.affected(self._table.stored, outcomes.values(), lifecycle.DAY):
            self._incidents.setdefault(incident.subject, {})[incident.id] = incident
        self._link_reruns(outcomes)
        verdicts = Verdicts(self._table.groups, self._incidents, facts.backfills)
        current = {id: outcome for id, outcome in outcomes.items() if outcome.name not in facts.backfills}
        errors = verdicts.of_errors(outcomes if facts.scheduled else current)
        findings = [*errors, *verdicts.of_data(outcomes, facts.complete and not facts.backfills)]
        order = {monitor_id: position for position, monitor_id in enumerate([*outcomes, None])}
        now = max([facts.now, *points, *facts.backfills.values()])
        outages = self._tx.incidents.lacking_rows(self._table.stored) if any(map(self._turns_late, findings)) else []
        late = []
        for finding in sorted(findings, key=lambda it: order[it.subject.monitor_id]):  # Ids follow the monitors.
            if outages and self._turns_late(finding):
                late.append(finding)  # The other findings say whether the outage goes on.
            elif finding.verdict.failed:
                self._fail(finding, now)
            else:
                self._pass(finding)
        for finding in late:
            if not self._join_outage(finding, {outage.id for outage in outages}):
                self._fail(finding, now)
        for monitor_id, outcome in current.items() if self._incidents else ():
            self._retire_unwatched_groups(monitor_id, outcome)

    def _link_reruns(self, outcomes: Mapping[int, Outcome]) -> None:
        """A result that fails again when its window is scanned again stays with the incident that it had."""
        for monitor_id, (key, readings) in outcomes.items():
            for reading in readings:
                if reading.any_fails:
                    earlier = self._table.scans.earlier_incidents(monitor_id, key, reading)
                    ids, failing = self._table.groups.ids(reading.incident_groups), reading.fails.nonzero()[0].tolist()
                    reading.incidents = {at: earlier[ids[at]] for at in failing if ids[at] in earlier}

    def _turns_late(self, finding: Finding) -> bool:
        """Whether the freshness of the whole table fails, and has no incident yet."""
        subject = finding.subject
        if finding.members[0].reading.monitor.test != "freshness" or subject.monitor_id is None or subject.is_error:
            return False
        return finding.verdict.failed and subject.group_id == WHOLE_TABLE and not self._incidents.get(subject)

    def _join_outage(self, finding: Finding, outages: Collection[int]) -> bool:
        """A table that is known to get no rows is bound to turn late. That is news only to other people or levels."""
        level = finding.result.level
        channels = set(self._channels(finding.monitors, level))
        for outage in self._tx.incidents.lacking_rows(self._table.stored):
            if outage.id in outages and rank(level) <= rank(outage.level) and channels <= set(outage.notified_channels):
                for member in finding.members:
                    member.reading.incidents[member.position] = outage.id
                return True
        return False

    def _fail(self, finding: Finding, now: int) -> None:
        key, reading, position = finding.members[0]
        known = self._incidents.get(finding.subject, {})
        if reading.shared_incident and any(it.windowed for it in known.values()):  # Its windows still need repairs.
            finding = finding._replace(verdict=finding.verdict._replace(windowed=key.windowed))
        earlier = reading.incidents.get(position)
        too_old = self._facts.backfills.get(reading.monitor.title, key.point) - key.point >= lifecycle.REPAIR_SPAN
        may_open = finding.subject.is_error or not (too_old or (earlier and earlier not in known))
        states = [incident.state for incident in known.values()]
        id = earlier
        for change in lifecycle.apply(states, finding.verdict._replace(may_open=may_open), now):
            if change.step == "opened":
                id = self._open(finding, change.state)
            elif change.state.id:
                id = change.state.id
                self._repeat(known[id], finding, change)
            elif opened := self._tx.incidents.find(id or 0):  # It ends as soon as it has opened.
                save_change(self._tx, opened, change)
            assert id
            self.steps.setdefault(change.step, []).append(id)
        if id:
            for member in finding.members:
                member.reading.incidents[member.position] = id

    def _open(self, finding: Finding, state: IncidentState) -> int:
        subject, verdict, result = finding.subject, finding.verdict, finding.result
        channels = self._channels(finding.monitors, result.level)
        first = min((verdict.window, *verdict.earlier), key=lambda window: window.point)
        fields = _failure_fields(finding, result) | _ownership(finding.monitors)
        fields |= {"monitor_id": subject.monitor_id, "group_id": subject.group_id, "channels": json.dumps(channels)}
        fields |= {"level": result.level, "first_point": first.point, "since": first.start}
        fields["level_shift"] = len(verdict.earlier) + 1 >= LASTING_SCANS and "normal_lower" in fields
        id = self._tx.incidents.open(self._table.stored, fields, state)
        self.opened.append(Opened(id, subject.monitor_id, subject.group_id, verdict.window.point))
        self._tx.outbox.add_event("opened", id, channels)
        if subject.monitor_id is None and (incident := self._tx.incidents.find(id)):  # Another clock may fail too.
            self._incidents.setdefault(subject, {})[id] = incident
        return id

    def _repeat(self, known: Incident, finding: Finding, change: Change) -> None:
        window, result = finding.verdict.window, finding.result
        level: Any = result.level
        if known.monitor_id is None:  # A run of only some monitors does not lower the level that all share.
            level = max(level, known.level, key=rank)
        to_notify = []
        if known.status != "muted" and change.state.stopped_at is None:
            to_notify = [it for it in self._channels(finding.monitors, level) if it not in known.notified_channels]
        fields = {"level": level, "channels": json.dumps(known.notified_channels + to_notify)}
        fields |= _ownership(finding.monitors)
        # The scheduler meets an error again in each older window that it retries.
        is_retry = finding.subject.is_error and window.point <= known.last_point
        if window.point >= known.last_point or (window.newest and not (is_retry and self._facts.scheduled)):
            fields |= _failure_fields(finding, result)
        if window.point < known.first_point:
            fields |= {"first_point": window.point, "since": min(window.start, known.since, key=datetime.fromisoformat)}
        is_repeat = change.step != "failed again" and not is_retry
        failures = max(known.occurrences + is_repeat, len(change.state.windows))
        if failures >= LASTING_SCANS and fields.get("normal_lower") is not None:
            fields["level_shift"] = True
        if is_repeat:
            known = self._tx.incidents.count_repeat(known, result.message, fields)
        else:
            self._tx.incidents.update(known.id, fields)
        self._save(known, change)
        self._tx.outbox.add_event("opened", known.id, to_notify)

    def _pass(self, finding: Finding) -> None:
        incidents = [it for it in self._incidents[finding.subject].values() if self._counts_as_pass(it, finding)]
        by_id, changes = {incident.id: incident for incident in incidents}, []
        for incident in incidents:  # A watch monitor has windows, but its incidents about the schema have none.
            verdict = finding.verdict._replace(windowed=finding.verdict.windowed and bool(incident.windowed))
            changes += lifecycle.apply([incident.state], verdict, self._facts.now)
        for change in changes:
            assert change.state.id
            result = finding.result
            detail = result.message
            if finding.subject.is_error:
                detail = "it can be scanned again"
            elif finding.subject.monitor_id is None:
                detail = "it has rows again"
            self._save(by_id[change.state.id], change, detail, result)
            self.steps.setdefault(change.step, []).append(change.state.id)

    def _counts_as_pass(self, incident: Incident, finding: Finding) -> bool:
        key, reading, position = finding.members[0]
        if finding.subject.is_error:
            # A damaged column breaks only the monitors that read it, and they may not have run.
            if incident.monitor_id is None and incident.series in self._facts.not_scanned:
                return False
            is_broken = self._table.scans.other_window_is_broken
            return not (self._facts.scheduled and any(is_broken(incident.id, it.key) for it in finding.members))
        if incident.monitor_id is None:
            return True
        if incident.group_id == WHOLE_TABLE and reading.monitor.grouping and reading.groups.columns:
            return incident.series == key.series
        if reading.status[position] == LEARNING and incident.cause == "failed":
            return False
        # A night or a Sunday on which no rows are expected does not show that a fault has ended.
        is_closed = reading.monitor.learns and finding.verdict.window.empty
        return not (is_closed and key.point > incident.last_point)

    def _save(self, incident: Incident, change: Change, detail: str = "", result: Result | None = None) -> None:
        save_change(self._tx, incident, change, detail, result)
        same_subject = self._incidents[incident.subject]
        if change.step in ("recovered", "unrepaired"):
            del same_subject[incident.id]
        else:
            same_subject[incident.id] = incident._replace(state=change.state)

    def _retire_unwatched_groups(self, monitor_id: int, outcome: Outcome) -> None:
        """Retire the incidents that no later scan of this monitor could judge."""
        key, [first, *_] = outcome
        own = [it for it in self._incidents if it.monitor_id == monitor_id and not it.is_error]
        if not own or first.problem or first.empty or isinstance(first.monitor, Watch):
            return
        positions = {group: index for index, group in enumerate(self._table.groups.ids(first.groups))}
        for subject in own:
            position = positions.get(subject.group_id)
            for incident in self._incidents[subject].values():
                if position is None:
                    is_watched = incident.series == key.series and not first.monitor.groups
                else:  # Among groups, only a listed one must have data.
                    must_have_data = bool(first.monitor.groups) or not first.groups.columns
                    is_watched = first.judged[position] or incident.cause != "no_data" or must_have_data
                if not is_watched:
                    self._tx.incidents.resolve(incident, "retired", "the group is no longer watched")

    def _channels(self, monitors: Sequence[Monitor], level: Any) -> list[str]:
        return sorted({channel for monitor in monitors for channel in self._route(monitor, level)})


def let_time_pass(tx: Transaction, table: TableRepositories, now: int) -> list[int]:
    """Return the ids of the stopped incidents that have waited too long for a repair, and are now resolved."""
    unrepaired = []
    for incident in tx.incidents.waiting(table.stored, now - lifecycle.REPAIR_SPAN):
        for change in lifecycle.wait(incident.state, now):
            save_change(tx, incident, change)
            if change.step == "unrepaired":
                unrepaired.append(incident.id)
    return unrepaired


def save_change(
    tx: Transaction, incident: Incident, change: Change, detail: str = "", result: Result | None = None
) -> None:
    """`detail` and `result` are those of the passing result that caused the change, if one did."""
    shown = result.to_dict() if result else None
    tx.incidents.save_state(incident, change.state)
    if change.step == "recovered":
        tx.incidents.resolve(incident, "recovered", detail, shown)
        return
    if change.step == "unrepaired":
        reason = "its rows cannot be read again" if change.notify else "it was not repaired within 14 days"
        tx.incidents.resolve(incident, "unrepaired", reason, shown)
        return
    if change.step == "stopped":
        tx.incidents.log(incident.id, "stopped", "newer windows pass, but a window that failed is not repaired")
    elif change.step == "resumed":
        tx.incidents.log(incident.id, "resumed", "it fails again within a day")
    if change.notify and incident.status != "muted":
        event = {"resumed": "reminder", "repeated": "opened"}.get(change.step, "stopped")
        tx.outbox.add_event(event, incident.id, incident.notified_channels)


def _failure_fields(finding: Finding, result: Result) -> dict[str, Any]:
    """What an incident keeps of its latest failure."""
    key, reading, position = finding.members[0]
    fields: dict[str, Any] = {
        "series": key.clock if finding.subject.monitor_id is None and not reading.problem else key.series,
        "windowed": finding.verdict.windowed,
        "last_point": key.point,
        "cause": result.status,
        "message": result.message,
        "metric": result.metric,
        "result": to_json(result.to_dict()),
    }
    if isinstance(reading.monitor, Watch) and finding.subject.monitor_id and result.status == "failed":
        results = [next(member.reading.results()) for member in finding.members]
        findings = [{"column": it.column, "group": it.group, "message": it.message} for it in results]
        fields["result"] = to_json(result.to_dict() | {"findings": findings})
        if len(findings) > 1:
            fields["message"] += f"; and {counted(len(findings) - 1, 'more finding')}"
    if reading.fault_history and result.status == "failed" and not isinstance(reading.band, Fixed):
        expected = float(reading.fault_history.expected[position])
        fields |= {"normal_lower": result.lower, "normal_upper": result.upper, "expected": expected}
    return fields


def _ownership(monitors: Sequence[Monitor]) -> dict[str, Any]:
    first = monitors[0]
    tags = list(dict.fromkeys(tag for monitor in monitors for tag in monitor.tags))
    return {"owner": first.owner, "tags": to_json(tags), "description": first.description, "runbook": first.runbook}
