"""Deliver what is queued. An alert leaves the store only once its channel has taken it."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channels
from fieldhealth.alerts.delivery import DeliveryPass
from fieldhealth.alerts.merging import merge_alerts
from fieldhealth.alerts.outbox import Outbox, is_backing_off
from fieldhealth.alerts.reminders import add_reminders
from fieldhealth.alerts.store_alarm import StoreAlarm
from fieldhealth.checks import Monitor
from fieldhealth.core.errors import Code, Problem, StoreError
from fieldhealth.core.text import counted, quoted
from fieldhealth.core.windows import point_of, utc_text
from fieldhealth.store import Store, Transaction

_RUN_LOCK = "a run is under way"


class Delivered(NamedTuple):
    notes: list[str]  # They say what was sent.
    problems: list[Problem]


class AlertDispatcher:
    """Sends one project's alerts. `options` are the command-line options that a suggested command needs."""

    def __init__(
        self,
        store: Store,
        channels: Channels,
        tables: Mapping[str, Sequence[Monitor]],
        options: str,
        assign_parents: Callable[[Transaction], None],
    ) -> None:
        self._assign_parents = assign_parents
        self.channels, self.outbox, self.options = channels, Outbox(store), options
        self.store_alarm = StoreAlarm(store, channels)
        self._reminded: dict[tuple[str, str | None], list[Monitor]] = {}
        for table, monitors in tables.items():
            for monitor in monitors:
                if monitor.remind and monitor.enabled and channels.named:
                    self._reminded[table, monitor.title] = [monitor]
                    self._reminded.setdefault((table, None), []).append(monitor)  # For the table's own incidents.

    def remind(self, as_at: datetime | None) -> None:
        """Queue the reminders that are due under the project's current settings."""
        if not (self._reminded and self.outbox.store.exists()):
            return
        with self.outbox.store.write(as_at=as_at) as tx:
            tx.incidents.end_expired_mutes()
            for (table, name), monitors in self._reminded.items():
                add_reminders(tx, table, name, monitors, self.channels.route)
            tx.outbox.enqueue()

    def channels_with_alerts(self) -> list[str]:
        return list(self.outbox.backlogs()) if self.channels.named else []

    def has_news(self) -> bool:
        """Whether `prepare` has anything to do. This only reads the store."""
        with self.outbox.store.read() as tx:
            return bool(tx.parents.any_ungrouped() or self._mergeable(tx))

    def prepare(self, merging: bool = True) -> None:
        """Give new incidents their parents, and merge the new alerts of each channel into one message."""
        if not (self.outbox.store.exists() and self.has_news()):
            return
        with self.outbox.store.write() as tx:
            tx.outbox.align_reminders(point_of(tx.now))
            orphans: dict[int, list[int]] = {}
            while tx.parents.any_ungrouped():  # In a catch-up, a new parent may be resolved already.
                orphans |= tx.parents.release_orphans()
                self._assign_parents(tx)
            for name in self._mergeable(tx) if merging else ():
                merge_alerts(tx, name, self.channels.named[name], orphans)

    def _mergeable(self, tx: Transaction) -> list[str]:
        """What a channel gets depends on its kind, which is not known while its address is wrong."""
        return [name for name in tx.outbox.unmerged_channels() if not self.unusable(name)]

    def deliver(self) -> Delivered:
        """Send all that waits. If the store cannot be written, the messages that were merged before are still sent."""
        try:
            self.prepare()
        except StoreError:
            self._deliver_merged()
            raise
        return self._deliver_merged()

    def problems_of_delivery(self) -> list[Problem]:
        return self.deliver().problems

    def _deliver_merged(self) -> Delivered:
        """The channels are served side by side, so that a dead one holds up no other."""
        if not (names := self.channels_with_alerts()):
            return Delivered([], [])
        with ThreadPoolExecutor(len(names)) as pool:
            each = list(pool.map(self.deliver_to, names))
        return Delivered([it for one in each for it in one.notes], [it for one in each for it in one.problems])

    def deliver_to(self, name: str, back_off: bool = False, cancelled: Callable[[], bool] = lambda: False) -> Delivered:
        """Send one channel's merged messages. If `back_off`, what failed only lately is not tried yet."""
        if unusable := self.unusable(name):
            oldest = next(self.outbox.queued(name), None)
            if not oldest or (back_off and is_backing_off(oldest)):
                return Delivered([], [])
            self.outbox.keep(oldest, oldest.payload, sending.Failure(unusable.message))
            return Delivered([], [unusable])
        delivery = DeliveryPass(self.outbox, self.channels.named[name], self.options, cancelled)
        delivery.run(name, back_off)
        sent = "an alert was" if delivery.sent == 1 else f"{delivery.sent:,} alerts were"
        notes = [f"{sent} sent to the channel {quoted(name)}"] if delivery.sent else []
        if not (failure := delivery.last_failure):
            return Delivered(notes, [])
        backlog = self.outbox.backlogs().get(name)
        hint = f"{counted(backlog.alerts if backlog else 0, 'alert')} kept for the next try."
        return Delivered(notes, [_failed(name, failure, hint)])

    def run_is_under_way(self) -> bool:
        """Whether a run is going on beside the resident scheduler. It sends its own alerts when it ends."""
        with self.outbox.store.lock(_RUN_LOCK, 0) as is_free:
            return not is_free

    @contextmanager
    def watching_store(self) -> Iterator[None]:
        """Wrap a whole run, to notify the channels if the store fails, or if it works again after that."""
        store = self.outbox.store
        try:
            with store.lock(_RUN_LOCK, 0.1) if store.scheduler_is_alive() else nullcontext():
                yield
        except StoreError as error:
            self.store_alarm.report(error)
            with suppress(StoreError):
                self.deliver()  # Tables that were recorded before the fault may have queued alerts.
            raise
        self.store_alarm.resolve()

    def test(self, name: str) -> Problem | None:
        """Send a test alert, which is not stored."""
        if unusable := self.unusable(name):
            return unusable
        incident = {"id": 0, "table": "fieldhealth", "monitor": "test", "group": None, "status": "open"}
        incident |= {"level": "info", "opened_at": utc_text(datetime.now(UTC))}
        event = {"type": "test", "incident": incident, "result": {"message": "This is a test; nothing is wrong."}}
        payload = {"id": str(uuid.uuid4()), "events": [event]}
        failure = sending.send(self.channels.named[name], payload, self.options, reached="")
        return failure and _failed(name, failure)

    def unusable(self, name: str) -> Problem | None:
        if name not in self.channels.named:
            message = f"alerts wait for the channel {quoted(name)}, which has left the project"
            return Problem(
                Code.CHANNEL, message, f"Put it back, or give them up with: fieldhealth channels drop {name}"
            )
        if name in self.channels.unusable:
            return self.channels.unusable[name]
        if fault := sending.address_fault(self.channels.named[name]):
            message = f"the channel {quoted(name)} cannot be used: {fault}"
            return Problem(Code.VALUE, message, place=self.channels.places[name])
        return None


def _failed(name: str, failure: sending.Failure, hint: str = "") -> Problem:
    return Problem(Code.CHANNEL, f"the channel {quoted(name)} failed: {failure.reason}", hint)
