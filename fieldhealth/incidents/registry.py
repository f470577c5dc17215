"""Incidents follow their monitors when the project is edited."""

from collections.abc import Mapping

from fieldhealth.store import Transaction
from fieldhealth.store.monitors import StoredMonitor

# All the monitors of a project, whether they are run or not: for each table, the series of each monitor by its name.
MonitorRegistry = Mapping[str, Mapping[str, str]]


def reconcile(tx: Transaction, registry: MonitorRegistry, retiring: bool) -> None:
    """Follow the monitors that were renamed. If `retiring`, retire those that have left the project."""
    by_table: dict[str, list[StoredMonitor]] = {}
    for monitor in tx.monitors.of_project():
        by_table.setdefault(monitor.table, []).append(monitor)
    for table, stored in by_table.items():
        current = registry.get(table, {})
        gone = [monitor for monitor in stored if monitor.in_project and monitor.name not in current]
        if not gone:
            continue
        new_names = current.keys() - {monitor.name for monitor in stored}
        unresolved = tx.incidents.unresolved(tx.table(table).stored)
        for monitor in gone:
            incidents = [incident for incident in unresolved if incident.monitor_id == monitor.id]
            # It is a rename if exactly one name went and exactly one came for the same series.
            came = [name for name in new_names if current[name] == monitor.series]
            if len(came) == 1 and sum(other.series == monitor.series for other in gone) == 1:
                tx.monitors.rename(monitor.id, came[0])
                for incident in incidents:
                    tx.incidents.log(incident.id, "renamed", f"the monitor was {monitor.name}")
            elif retiring:
                tx.monitors.retire(monitor.id)
                for incident in incidents:
                    tx.incidents.resolve(incident, "retired", "the monitor has left the project")
        if retiring and table not in registry:
            for incident in unresolved:
                if incident.monitor_id is None:
                    tx.incidents.resolve(incident, "retired", "the monitor has left the project")


def retire_all(tx: Transaction, table: str, reason: str) -> None:
    for incident in tx.incidents.unresolved(tx.table(table).stored):
        tx.incidents.resolve(incident, "retired", reason)
