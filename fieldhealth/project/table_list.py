"""List a project's tables and collected sources with their health. A few queries serve any number of tables."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from fieldhealth.activity import Activity
from fieldhealth.checks import Monitor
from fieldhealth.checks.options import Options
from fieldhealth.core.errors import Redact
from fieldhealth.core.schedules import Schedule
from fieldhealth.core.windows import Window, point_of
from fieldhealth.project.health import MonitorState, table_health
from fieldhealth.project.loader import Loader
from fieldhealth.store import Transaction

Row = dict[str, Any]
Monitors = Mapping[tuple[str, str], Monitor]  # By table and title.


def table_list(loaded: Loader, by_title: Monitors, tx: Transaction, names: Collection[str] | None) -> list[Row]:
    """These tables, or all. Any table with an unresolved incident is among all, so that the counts add up."""
    newest: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in tx.dashboard.newest_statuses(names):
        newest[row["table"]][row["monitor"]] = row
    failing: dict[str, Counter[str]] = defaultdict(Counter)
    stopped: dict[str, Counter[str]] = defaultdict(Counter)
    for row in tx.dashboard.incident_counts():
        (stopped if row["stopped"] else failing)[row["table"]][row["level"]] += row["incidents"]
    last_scans = tx.dashboard.last_scans(names)

    wanted = None if names is None else set(names)
    watched: dict[str, list[MonitorState]] = {name: [] for name in loaded.jobs if wanted is None or name in wanted}
    for name, state in _monitor_states({key: it for key, it in by_title.items() if key[0] in watched}, newest, tx.now):
        watched[name].append(state)
    watched.update(_collected_sources(loaded, newest, tx))
    rows = []
    for name in dict.fromkeys([*watched, *failing, *stopped]):
        if wanted is not None and name not in wanted:
            continue
        monitors, job = watched.get(name, []), loaded.jobs.get(name)
        last_scan = last_scans.get(name, {"status": None, "last_run": None})
        # An error does not replace the results of a window that was measured before, so only the scan shows it.
        unstored_error = last_scan["status"] == "error" and not any(
            "error" in row["statuses"] for row in newest[name].values()
        )
        last_error = [MonitorState("its last scan", "info", frozenset({"error"}))] if unstored_error else []
        health = table_health([*monitors, *last_error], failing[name], stopped[name].total())
        collected = name in watched and not job
        own_settings = loaded.tables[name].settings if job else Options()
        settings = loaded.activity if collected and loaded.activity else own_settings
        incidents = failing[name] + stopped[name]
        rows.append(
            {
                "table": name,
                "health": health.state,
                "reason": health.reason,
                **last_scan,
                "incidents": dict(incidents),
                "unresolved": incidents.total(),
                "stopped": stopped[name].total(),
                "monitors": len(job.monitors if job else monitors),
                "collected": collected,
                **ownership(settings, loaded.substitutions.redact),
            }
        )
    return rows


def ownership(options: Options | Activity, redact: Redact) -> Row:
    """The owner, tags, description and runbook among these settings, with substituted values hidden."""
    texts = {key: getattr(options, key) for key in ("owner", "description", "runbook")}
    shown = {key: text and redact(text, False) for key, text in texts.items()}
    return shown | {"tags": [redact(tag, False) for tag in options.tags]}


def _monitor_states(
    monitors: Monitors, newest: dict[str, dict[str, Row]], now: datetime
) -> Iterator[tuple[str, MonitorState]]:
    """Yield the table and the state of each enabled monitor."""
    required_points: dict[object, int] = {}
    for (table, title), monitor in monitors.items():
        stored, overdue = newest[table].get(title), False
        if stored and isinstance(monitor.schedule, Schedule):
            clock = str(monitor.schedule), monitor.delay, monitor.timezone
            if clock not in required_points:
                window = _required_window(now, monitor.schedule, str(monitor.delay or "0"), monitor.zone)
                required_points[clock] = point_of(window.end)
            overdue = stored["point"] < required_points[clock]
        if monitor.enabled:
            yield table, MonitorState(title, monitor.level, stored["statuses"] if stored else frozenset(), overdue)


def _collected_sources(
    loaded: Loader, newest: dict[str, dict[str, Row]], tx: Transaction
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
            yield source.name, [MonitorState(name, activity.level, row["statuses"], overdue) for name, row in results]


def _required_window(now: datetime, schedule: Schedule, delay: str, zone: ZoneInfo) -> Window:
    """The newest window that should have been scanned by now. A scan has an hour, or half a window if that is less."""
    return schedule.latest(now - timedelta(hours=min(1, schedule.hours / 2)), delay, zone)
