"""One pass over the alerts that wait for one channel."""

import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channel
from fieldhealth.alerts.outbox import Outbox, is_backing_off
from fieldhealth.alerts.sending import Failure
from fieldhealth.alerts.wording import Event
from fieldhealth.checks import rank
from fieldhealth.core.text import from_json, to_json
from fieldhealth.core.tuning import tuning
from fieldhealth.store.outbox import QueuedAlert


class DeliveryPass:
    """Sends alerts oldest first. An event that is not delivered holds up only later events of the same incident.

    Apprise does not say whether a service is down or has refused one message, so a pass goes on after its failures.
    """

    def __init__(self, outbox: Outbox, channel: Channel, options: str, cancelled: Callable[[], bool]) -> None:
        self.outbox, self.channel, self.options, self.cancelled = outbox, channel, options, cancelled
        self.last_failure: Failure | None = None
        self.sent = 0  # The alerts of which the channel has taken all or some.
        self._held_incidents: set[int] = set()
        self._channel_down = False
        self._failing_seconds = {"new": 0.0, "retry": 0.0}

    def run(self, name: str, back_off: bool) -> None:
        """With `back_off`, an alert that failed only lately is not tried yet."""
        for alert in self.outbox.queued(name):
            if not alert.merged:  # Its run has not ended.
                continue
            payload = from_json(alert.payload)
            if back_off and is_backing_off(alert):
                self._channel_down = alert.holds_up == "all"
                self._hold(payload["events"], alert.holds_up)
            else:
                self._deliver(alert, payload)
            if self._channel_down or self.cancelled():
                break

    def _deliver(self, alert: QueuedAlert, payload: dict[str, Any]) -> None:
        """Send the events that are not held up, and leave the others in the outbox."""
        # A muted incident's resolution goes only to an on-call service, whose own alert would otherwise stay open.
        events = [event for event in payload["events"] if not event.get("muted") or sending.is_pager(self.channel)]
        ready = [event for event in events if event["incident"]["id"] not in self._held_incidents]
        batches = deque(self._batches(ready))
        attempt = "retry" if alert.attempts else "new"
        delivered: set[int] = set()
        failure = None
        while batches and not (self._channel_down or self.cancelled()):
            if self._failing_seconds[attempt] >= tuning.failed_sending_seconds:
                break
            batch, started = batches.popleft(), time.monotonic()
            refusal = sending.send(self.channel, _partial_payload(payload, batch), self.options, alert.reached)
            if not refusal:
                delivered.update(map(id, batch))
                continue
            self._failing_seconds[attempt] += time.monotonic() - started
            if refusal.too_large and len(batch) > 1:
                middle = len(batch) // 2
                batches.extendleft([batch[middle:], batch[:middle]])
            else:
                failure = self.last_failure = refusal
                self._channel_down = refusal.holds_up == "all"
        self.sent += bool(delivered)
        remaining = [event for event in events if id(event) not in delivered]
        if not remaining:
            self.outbox.remove(alert)
        elif delivered or failure:
            self.outbox.keep(alert, to_json(payload | {"events": remaining}), failure)
        if failure:
            self._hold(remaining, failure.holds_up)
        else:
            self._hold(remaining, alert.holds_up if alert.attempts else "incidents")

    def _batches(self, events: list[Event]) -> list[list[Event]]:
        """A pager gets one event at a time, the most serious first. Other channels get one message."""
        if not events:
            return []
        if not sending.is_pager(self.channel):
            return [events]
        return [[event] for event in sorted(events, key=lambda event: -rank(event["incident"]["level"]))]

    def _hold(self, events: list[Event], holds_up: str) -> None:
        if holds_up != "none":
            self._held_incidents.update(event["incident"]["id"] for event in events)


def _partial_payload(payload: dict[str, Any], events: list[Event]) -> dict[str, Any]:
    """A part has an id of its own, since a receiver may drop a message whose id it has seen."""
    if len(events) == len(payload["events"]):
        return payload
    contents = to_json([[event["type"], event["incident"]["id"]] for event in events])
    return {"id": str(uuid.uuid5(uuid.UUID(payload["id"]), contents)), "events": events}
