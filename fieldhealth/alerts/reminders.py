"""Repeat the alert of an incident that is still open."""

from collections.abc import Callable, Sequence

from fieldhealth.checks import Level, Monitor
from fieldhealth.core.windows import seconds
from fieldhealth.store import Transaction


def add_reminders(
    tx: Transaction,
    table: str,
    monitor_name: str | None,
    monitors: Sequence[Monitor],
    route: Callable[[Monitor, Level], list[str]],
) -> None:
    """Remind the channels that were notified of a monitor's incidents. The caller enqueues the events.

    With no `monitor_name`, the incidents are those of the table itself. `monitors` give the interval and the channels.
    """
    interval = min(seconds(str(monitor.remind)) for monitor in monitors)
    for incident in tx.incidents.due_a_reminder(tx.tables.find(table), monitor_name, interval):
        routed = {channel for monitor in monitors for channel in route(monitor, incident.level)}
        tx.incidents.mark_notified(incident.id)
        tx.outbox.add_event("reminder", incident.id, sorted(routed.intersection(incident.notified_channels)))
