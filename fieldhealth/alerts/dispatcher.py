"""Deliver what is queued. An alert leaves the store only once its channel has taken it."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channels
from fieldhealth.alerts.delivery import DeliveryPass
from fieldhealth.alerts.outbox import Outbox, is_backing_off
from fieldhealth.alerts.reminders import add_reminders
from fieldhealth.alerts.store_alarm import StoreAlarm
from fieldhealth.checks import Monitor
from fieldhealth.core.errors import Code, Problem, StoreError
from fieldhealth.core.text import counted, quoted
from fieldhealth.store import Store


class AlertDispatcher:
    """Sends one project's alerts. `options` are the command-line options that a suggested command needs."""

    def __init__(self, store: Store, channels: Channels, tables: Mapping[str, Sequence[Monitor]], options: str) -> None:
        self.channels, self.outbox, self.options = channels, Outbox(store), options
        self.store_alarm = StoreAlarm(store, channels)
        self._reminded: dict[tuple[str, str | None], list[Monitor]] = {}
        for table, monitors in tables.items():
            for monitor in (each for each in monitors if each.remind and each.enabled and channels.named):
                self._reminded[table, monitor.title] = [monitor]
                self._reminded.setdefault((table, None), []).append(monitor)

    def remind(self, as_at: datetime | None) -> None:
        """Queue the reminders that are due under the project's current settings."""
        if not (self._reminded and self.outbox.store.exists()):
            return
        with self.outbox.store.write("incidents", as_at=as_at) as tx:
            tx.incidents.end_expired_mutes()
            for (table, name), monitors in self._reminded.items():
                add_reminders(tx, table, name, monitors, self.channels.route)
            tx.outbox.enqueue()

    def waited_for(self) -> list[str]:
        return list(self.outbox.backlogs()) if self.channels.named else []

    def deliver(self) -> list[Problem]:
        """The channels go side by side, so that a dead one holds up no other."""
        if not (names := self.waited_for()):
            return []
        with ThreadPoolExecutor(len(names)) as pool:
            return list(filter(None, pool.map(self.deliver_to, names)))

    def deliver_to(self, name: str, patient: bool = False, go_on: Callable[[], bool] = lambda: True) -> Problem | None:
        """Send what waits for one channel. If `patient`, what failed only lately is not tried yet."""
        if unusable := self.unusable(name):
            oldest = next(self.outbox.each(name), None)
            if not oldest or (patient and is_backing_off(oldest)):
                return None
            self.outbox.keep(oldest, oldest.payload, sending.Failure(unusable.message))
            return unusable
        delivery = DeliveryPass(self.outbox, self.channels.named[name], self.options, go_on)
        delivery.run(name, back_off=patient)
        if not (failure := delivery.last_failure):
            return None
        backlog = self.outbox.backlogs().get(name)
        kept = counted(backlog.alerts if backlog else 0, "alert")
        message = f"the channel {quoted(name)} failed: {failure.reason}"
        return Problem(Code.CHANNEL, message, f"{kept} kept for the next try.")

    @contextmanager
    def watching_store(self) -> Iterator[None]:
        """Around a whole run: tell the channels if the store fails, or if it works again after that."""
        try:
            yield
        except StoreError as error:
            self.store_alarm.open(error.problems[0])
            with suppress(StoreError):
                self.deliver()  # Tables that were recorded before the fault may have queued alerts.
            raise
        self.store_alarm.resolve()

    def test(self, name: str) -> Problem | None:
        """Send a made-up alert, of which nothing is kept."""
        if unusable := self.unusable(name):
            return unusable
        incident = {"id": 0, "table": "fieldhealth", "monitor": "test", "group": None, "status": "open"}
        incident |= {"level": "info", "opened_at": datetime.now(UTC).isoformat(timespec="seconds")}
        event = {"type": "test", "incident": incident, "result": {"message": "This is a test; nothing is wrong."}}
        payload = {"id": str(uuid.uuid4()), "events": [event]}
        failure = sending.send(self.channels.named[name], payload, self.options, reached="")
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
