"""Deliver what is queued. An alert leaves the store only once its channel has taken it."""

import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channels
from fieldhealth.alerts.outbox import Outbox
from fieldhealth.checks import Monitor
from fieldhealth.errors import Code, Problem
from fieldhealth.store import Desk, transaction
from fieldhealth.text import count, quoted, to_json
from fieldhealth.windows import seconds


class Courier:
    """Of one project. `options` is what a command needs to find it."""

    def __init__(self, store: Path, channels: Channels, tables: Mapping[str, Sequence[Monitor]], options: str) -> None:
        self.channels, self.outbox, self.options = channels, Outbox(store, list(tables)), options
        self._reminded: dict[tuple[str, str | None], list[Monitor]] = {}
        for table, monitors in tables.items():
            for monitor in (each for each in monitors if each.remind and each.enabled and channels.named):
                self._reminded[table, monitor.title] = [monitor]
                self._reminded.setdefault((table, None), []).append(monitor)

    def remind(self, as_at: datetime | None) -> None:
        """By the project as it is now, and only those who have heard of the incident."""
        if not (self._reminded and self.outbox.store.exists()):
            return
        with transaction(self.outbox.store, write=True) as (connection, _):
            desk = Desk(connection, datetime.now(UTC), as_at=as_at)
            desk.end_mutes()
            for (table, name), monitors in self._reminded.items():
                for number, level, heard in desk.overdue(table, name, min(seconds(str(it.remind)) for it in monitors)):
                    routed = {channel for monitor in monitors for channel in self.channels.route(monitor, level)}
                    desk.tell("reminder", number, sorted(routed.intersection(json.loads(heard))))
            desk.post()

    def waited_for(self) -> list[str]:
        return list(self.outbox.totals()) if self.channels.named else []

    def deliver(self) -> list[Problem]:
        """The channels go side by side, so that a dead one holds up no other."""
        if not (names := self.waited_for()):
            return []
        with ThreadPoolExecutor(len(names)) as pool:
            return list(filter(None, pool.map(self.deliver_to, names)))

    def deliver_to(self, name: str, patient: bool = False, go_on: Callable[[], bool] = lambda: True) -> Problem | None:
        """In order. If `patient`, what failed only lately is not tried yet."""
        trouble, unusable, stuck = None, None, set[int]()
        for alert in self.outbox.each(name):
            incidents = {event["incident"]["id"] for event in json.loads(alert.payload)["events"]}
            holds_up = "incidents" if incidents & stuck else alert.holds_up if patient and alert.resting else None
            if not go_on():
                break
            if not holds_up:
                unusable = self.unusable(name)
                failure = (
                    sending.Failure(unusable.message) if unusable else self._send(name, alert.payload, alert.reached)
                )
                self.outbox.settle(alert.id, failure)
                trouble, holds_up = (failure.reason, failure.holds_up) if failure else (trouble, None)
            if holds_up == "all":
                break
            stuck |= incidents if holds_up == "incidents" else set()
        if unusable or not trouble:
            return unusable
        kept = count(self.outbox.totals().get(name, [0])[0], "alert")
        return Problem(Code.CHANNEL, f"the channel {quoted(name)} failed: {trouble}", f"{kept} kept for the next try.")

    def test(self, name: str) -> Problem | None:
        """Send a made-up alert, of which nothing is kept."""
        incident = {"id": 0, "table": "fieldhealth", "monitor": "test", "group": None, "status": "open"}
        event = {"type": "test", "incident": incident, "result": {"message": "This is a test; nothing is wrong."}}
        if unusable := self.unusable(name):
            return unusable
        failure = self._send(name, to_json({"id": str(uuid.uuid4()), "events": [event]}), "")
        return failure and Problem(Code.CHANNEL, f"the channel {quoted(name)} failed: {failure.reason}")

    def unusable(self, name: str) -> Problem | None:
        if name not in self.channels.named:
            hint = f"Put it back, or give them up with: fieldhealth channels drop {name}"
            return Problem(
                Code.CHANNEL, f"alerts wait for the channel {quoted(name)}, which has left the project", hint
            )
        if name in self.channels.unusable:
            return self.channels.unusable[name]
        if fault := sending.fault(self.channels.named[name]):
            message = f"the channel {quoted(name)} cannot be used: {fault}"
            return Problem(Code.VALUE, message, place=self.channels.places[name])
        return None

    def _send(self, name: str, payload: str, reached: str) -> sending.Failure | None:
        return sending.send(self.channels.named[name], payload, self.options, reached)
