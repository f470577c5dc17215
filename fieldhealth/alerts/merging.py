"""Merge the alerts that scans have queued for a channel into the one message that it gets."""

from collections.abc import Mapping, Sequence

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channel
from fieldhealth.alerts.paging import pager_events
from fieldhealth.alerts.wording import Event, symptom
from fieldhealth.checks import rank
from fieldhealth.store import Transaction

EVENTS_PER_POST = 1_000


def merge_alerts(tx: Transaction, name: str, channel: Channel, orphans: Mapping[int, Sequence[int]]) -> None:
    """`orphans` has the incidents that have just outlived their parent, by that parent."""
    table_id, events = tx.outbox.take_unmerged(name)
    events.sort(key=lambda event: event["incident"]["parent"] is not None)  # Each incident's events keep their order.
    if channel.webhook is not None:
        messages = [events[start : start + EVENTS_PER_POST] for start in range(0, len(events), EVENTS_PER_POST)]
    elif sending.is_pager(channel):
        messages = [pager_events(tx.outbox, name, _by_incident(events))]
    else:
        messages = [_for_people(tx, name, _by_incident(events), orphans)]
    for message in messages:
        tx.outbox.add_message(table_id, name, message)


def _for_people(
    tx: Transaction, channel: str, histories: Mapping[int, list[Event]], orphans: Mapping[int, Sequence[int]]
) -> list[Event]:
    """One event for each incident, which says how things stand now."""
    unresolved = {it.id: it for it in tx.outbox.notified(channel)}
    reported: dict[tuple[int, str], int] = {}  # The level at which each table was reported, under each parent.
    for it in unresolved.values():
        if it.id not in histories or histories[it.id][0]["type"] != "opened":
            key = it.parent or it.id, it.table
            reported[key] = max(reported.get(key, 0), rank(it.level))
    windows = tx.listings.failing_windows(list(histories))
    events = []
    for event in filter(None, map(_net_outcome, histories.values())):
        incident = event["incident"]
        # While a table is known to lack rows, it is no news that it turns late, or is no longer late.
        is_known = reported.get((incident["parent"], incident["table"]), -1) >= rank(incident["level"])
        if not (event["type"] in ("opened", "resolved") and symptom(event) == "late" and is_known):
            incident["windows"] = windows.get(incident["id"], incident["windows"])
            events.append(event | {"outlived_by": [id for id in orphans.get(incident["id"], ()) if id in unresolved]})
    return events


def _net_outcome(history: Sequence[Event]) -> Event | None:
    """People were told when an incident stopped, so they are not told that it was later given up as unrepaired."""
    *earlier, last = history
    is_news = history[0]["type"] == "opened"
    if last["incident"]["resolution"] == "unrepaired" and last["result"]["status"] != "passed":
        return earlier[-1] | {"type": "stopped", "is_news": is_news} if earlier else None
    if last["incident"]["status"] == "stopped":
        return last | {"type": "stopped", "is_news": is_news}
    return last | {"type": "opened"} if is_news and last["type"] != "resolved" else last


def _by_incident(events: Sequence[Event]) -> dict[int, list[Event]]:
    histories: dict[int, list[Event]] = {}
    for event in events:
        histories.setdefault(event["incident"]["id"], []).append(event)
    return histories
