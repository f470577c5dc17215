"""List a project's tables and collected sources with their health. A few queries serve any number of tables."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from fieldhealth.checks import Options
from fieldhealth.core.schedules import Schedule
from fieldhealth.core.windows import Window, point_of
from fieldhealth.project.health import MonitorState, table_health
from fieldhealth.project.listings import ownership
from fieldhealth.project.loader import Loader
from fieldhealth.store import Transaction
from fieldhealth.store.dashboard import NewestStatuses

Row = dict[str, Any]
_NEVER_SCANNED = {"status": None, "last_run": None}
_LAST_SCAN_BROKE = MonitorState("its last scan", "info", frozenset({"error"}))


class _Watching(NamedTuple):
    """An enabled monitor. Monitors that are due at the same times have the same `timetable`."""

    title: str
    level: str
    timetable: str | None


class TableList:
    """What follows from the project's files is worked out once. The store is read anew each time."""

    def __init__(self, loaded: Loader) -> None:
        self._loaded, redact = loaded, loaded.substitutions.redact
        self.ownerships = {name: ownership(loaded.tables[name].settings, redact) for name in loaded.jobs}
        self.of_sources = ownership(loaded.activity or Options(), redact)
        self._unowned = ownership(Options(), redact)
        self._timetables: dict[str, tuple[Schedule, str, ZoneInfo]] = {}
        self._watching: dict[str, list[_Watching]] = {name: [] for name in loaded.jobs}
        for name, job in loaded.jobs.items():
            for monitor in (monitor for monitor in job.monitors if monitor.enabled):
                timetable = None
                if isinstance(monitor.schedule, Schedule):
                    timetable = f"{monitor.schedule} {monitor.delay} {monitor.timezone}"
                    self._timetables.setdefault(timetable, (monitor.schedule, str(monitor.delay or "0"), monitor.zone))
                self._watching[name].append(_Watching(monitor.title, monitor.level, timetable))

    def rows(self, tx: Transaction, names: Collection[str] | None) -> list[Row]:
        """These tables, or all. Any table with an unresolved incident is among all, so that the counts add up."""
        newest, last_scans = tx.dashboard.newest_statuses(names), tx.dashboard.last_scans(names)
        failing: dict[str, dict[str, int]] = defaultdict(dict)
        stopped: dict[str, dict[str, int]] = defaultdict(dict)
        for table, level, has_stopped, number in tx.dashboard.incident_counts(names):
            (stopped if has_stopped else failing)[table][level] = number
        wanted = None if names is None else set(names)
        watched = dict(self._monitor_states(wanted, newest, tx.now))
        watched.update(_collected_sources(self._loaded, newest, tx))
        rows = []
        for name in dict.fromkeys([*watched, *failing, *stopped]):
            if wanted is not None and name not in wanted:
                continue
            monitors, job = watched.get(name, []), self._loaded.jobs.get(name)
            last_scan, past_faults = last_scans.get(name, _NEVER_SCANNED), sum(stopped[name].values())
            # An error does not replace the results of a window that was measured before, so only the scan shows it.
            unstored_error = last_scan["status"] == "error" and not any(
                "error" in statuses for _, statuses in newest[name].values()
            )
            states = [*monitors, _LAST_SCAN_BROKE] if unstored_error else monitors
            health = table_health(states, failing[name], past_faults)
            collected = name in watched and not job
            incidents = failing[name] | {level: failing[name].get(level, 0) + it for level, it in stopped[name].items()}
            rows.append(
                {
                    "table": name,
                    "health": health.state,
                    "reason": health.reason,
                    **last_scan,
                    "incidents": incidents,
                    "unresolved": sum(incidents.values()),
                    "stopped": past_faults,
                    "monitors": len(job.monitors if job else monitors),
                    "collected": collected,
                    **(self.of_sources if collected else self.ownerships.get(name, self._unowned)),
                }
            )
        return rows

    def _monitor_states(
        self, wanted: set[str] | None, newest: Mapping[str, NewestStatuses], now: datetime
    ) -> Iterator[tuple[str, list[MonitorState]]]:
        @cache
        def required_point(timetable: str) -> int:
            return point_of(_required_window(now, *self._timetables[timetable]).end)

        never_run = None, frozenset[str]()
        for table, monitors in self._watching.items():
            if wanted is None or table in wanted:
                states, stored = [], newest[table]
                for title, level, timetable in monitors:
                    point, statuses = stored.get(title, never_run)
                    overdue = point is not None and timetable is not None and point < required_point(timetable)
                    states.append(MonitorState(title, level, statuses, overdue))
                yield table, states


def _collected_sources(
    loaded: Loader, newest: Mapping[str, NewestStatuses], tx: Transaction
) -> Iterator[tuple[str, list[MonitorState]]]:
    """A collection stores a result only when something has changed, so a result's age does not make it overdue."""
    activity = loaded.activity
    if not activity:
        return
    sources = [source for source in tx.activity.sources().values() if source.status == "active"]
    due, missed = 0, False
    if isinstance(activity.schedule, Schedule):
        zone = ZoneInfo(loaded.settings.timezone)
        due = point_of(activity.schedule.due(_required_window(tx.now, activity.schedule, "0", zone), "0", zone))
        # A collection in which a source cannot be read stays due, though it has judged the other sources.
        missed = (tx.activity.last_scheduled_collection() or due) < due and not any(it.error for it in sources)
    for source in sources:
        if source.kind != "jobs" and source.name not in loaded.jobs:  # An export of job runs is never judged.
            overdue = missed or 0 < (source.due or 0) < due
            results = newest[source.name].items()
            yield (
                source.name,
                [MonitorState(name, activity.level, statuses, overdue) for name, (_, statuses) in results],
            )


def _required_window(now: datetime, schedule: Schedule, delay: str, zone: ZoneInfo) -> Window:
    """The newest window that should have been scanned by now. A scan has an hour, or half a window if that is less."""
    return schedule.latest(now - timedelta(hours=min(1, schedule.hours / 2)), delay, zone)
