"""Choose the events for an on-call service, which has one alert for a parent and its children.

An incident without an alert of its own is covered. It gets one as soon as no other alert stands for it.
"""

from collections.abc import Mapping, Sequence

from fieldhealth.alerts.wording import Event
from fieldhealth.checks import rank
from fieldhealth.store.outbox import Notified, OutboxRepository


def pager_events(outbox: OutboxRepository, channel: str, histories: Mapping[int, list[Event]]) -> list[Event]:
    """`histories` has the new events of each incident, in order."""
    opened = {id for id, history in histories.items() if history[0]["type"] == "opened"}
    without_alert = outbox.covered(channel) | opened
    latest = {id: history[-1] for id, history in histories.items()}
    events = [event for id, event in latest.items() if event["type"] == "resolved" and id not in without_alert]
    repeated = {id for id, event in latest.items() if event["type"] in ("opened", "reminder")} - opened

    families: dict[int, list[Notified]] = {}
    for incident in outbox.notified(channel):
        families.setdefault(incident.parent or incident.id, []).append(incident)
    covered = []
    for family in families.values():
        audible = [it for it in family if not it.muted]
        alerts = [it for it in audible if it.id not in without_alert]
        kind, chosen = "opened", _needs_alert(audible, alerts, opened)
        if not chosen and any(it.id in repeated for it in audible):
            kind, chosen = "reminder", max(alerts, key=lambda it: rank(it.level))
        if chosen:
            [event] = outbox.describe(kind, [chosen.id])
            event["incident"]["level"] = max((it.level for it in audible), key=rank)
            events.append(event | {"related": outbox.describe(kind, [it.id for it in audible if it != chosen])})
            without_alert.discard(chosen.id)
        covered += [it.id for it in family if it.id in without_alert]
    outbox.set_covered(channel, covered)
    return events


def _needs_alert(family: Sequence[Notified], alerts: Sequence[Notified], opened: set[int]) -> Notified | None:
    """The parent opens the family's alert. A later incident gets its own only if its level is the highest yet."""
    if not alerts:
        return min(family, key=lambda it: (it.parent is not None, -rank(it.level)), default=None)
    worst = max(family, key=lambda it: (rank(it.level), it.id not in opened))
    return worst if worst.id in opened else None
