"""Incidents follow their monitors when the project is edited."""

from collections.abc import Mapping
from datetime import datetime

from fieldhealth.core.windows import point_of
from fieldhealth.incidents.lifecycle import REPAIR_SPAN
from fieldhealth.store import Transaction
from fieldhealth.store.monitors import StoredMonitor

# All the monitors of a project, whether they are run or not: for each table, the series of each monitor by its name.
MonitorRegistry = Mapping[str, Mapping[str, str]]


def reconcile(tx: Transaction, registry: MonitorRegistry) -> None:
    """Follow the monitors that were renamed, have left the project, or have come back to it."""
    _bring_back(tx, registry)
    by_table: dict[str, list[StoredMonitor]] = {}
    for monitor in tx.monitors.of_project():
        if monitor.name not in registry.get(monitor.table, ()):
            by_table.setdefault(monitor.table, []).append(monitor)
    for table, gone in by_table.items():
        current, stored = registry.get(table, {}), tx.table(table).stored
        new_names = current.keys() - tx.monitors.ids(stored).keys()
        unresolved = tx.incidents.unresolved(stored)
        for monitor in gone:
            incidents = [incident for incident in unresolved if incident.monitor_id == monitor.id]
            # It is a rename if exactly one name went and exactly one came for the same series.
            came = [name for name in new_names if current[name] == monitor.series]
            if len(came) == 1 and sum(other.series == monitor.series for other in gone) == 1:
                tx.monitors.rename(monitor.id, came[0])
                # If the new name hides a substituted value, the old one may show it.
                detail = "" if "${" in came[0] else f"the monitor was {monitor.name}"
                for incident in incidents:
                    tx.incidents.log(incident.id, "renamed", detail)
            else:
                tx.monitors.set_in_project(monitor.id, False)
                for incident in incidents:
                    tx.incidents.retire(incident, "the monitor has left the project")
        if table not in registry:
            for incident in unresolved:
                if incident.monitor_id is None:
                    tx.incidents.retire(incident, "the monitor has left the project")
    for superseded in tx.tables.superseded():
        for incident in tx.incidents.unresolved(superseded):
            tx.incidents.resolve(incident, "retired", "the project goes on with the history of its name")
        tx.outbox.enqueue(tx.table(superseded.name).stored.id)


def _bring_back(tx: Transaction, registry: MonitorRegistry) -> None:
    for retired in tx.incidents.retired():
        if point_of(tx.now) - point_of(datetime.fromisoformat(retired.resolved_at)) >= REPAIR_SPAN:
            tx.incidents.update(retired.id, {"status_before_retiring": None})
        elif retired.table in registry and (retired.monitor is None or retired.monitor in registry[retired.table]):
            tx.incidents.bring_back(retired.id, retired.status_before, "the monitor is back in the project")
            for monitor, id in tx.monitors.ids(tx.table(retired.table).stored).items():
                if monitor in registry[retired.table]:
                    tx.monitors.set_in_project(id, True)


def retire_all(tx: Transaction, table: str, reason: str) -> None:
    for incident in tx.incidents.unresolved(tx.table(table).stored):
        tx.incidents.resolve(incident, "retired", reason)
