"""Repeat the alert of an incident that is still open."""

import json
from collections.abc import Callable, Sequence

from fieldhealth.checks import Level, Monitor
from fieldhealth.store import Desk
from fieldhealth.windows import seconds


def queue_reminders(
    desk: Desk,
    table: str,
    monitor_name: str | None,
    monitors: Sequence[Monitor],
    route: Callable[[Monitor, Level], list[str]],
) -> None:
    """Remind the channels that have heard of a monitor's incidents, or with no name of the table's own.

    `monitors` give the interval and the channels. The caller posts the desk's messages.
    """
    interval = min(seconds(str(monitor.remind)) for monitor in monitors)
    for incident, level, notified in desk.overdue(table, monitor_name, interval):
        routed = {channel for monitor in monitors for channel in route(monitor, level)}
        desk.tell("reminder", incident, sorted(routed.intersection(json.loads(notified))))
