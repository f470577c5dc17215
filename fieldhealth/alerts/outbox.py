"""Take a project's queued alerts from the store, and record how each attempt to send one ended."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from fieldhealth.alerts.sending import Failure
from fieldhealth.core.errors import StoreError
from fieldhealth.core.tuning import tuning
from fieldhealth.core.value_classes import value_class
from fieldhealth.core.windows import point_of
from fieldhealth.store import Store, Transaction
from fieldhealth.store.markers import Marker
from fieldhealth.store.outbox import Backlog, QueuedAlert

LONGEST_RETRY_SECONDS = 3_600
LOCK_SECONDS = 30  # How long to wait for another process that is sending to the same channel.


def is_backing_off(alert: QueuedAlert) -> bool:
    """Return whether it failed too recently to be tried again."""
    wait = min(tuning.first_retry_seconds * 2**alert.attempts // 2, LONGEST_RETRY_SECONDS)
    return bool(point_of(datetime.now(UTC)) < alert.tried_at + wait * 1_000_000)


@value_class
class Outbox:
    store: Store

    def backlogs(self) -> dict[str, Backlog]:
        with self.store.read() as tx:
            return tx.outbox.backlogs()

    def queued(self, channel: str) -> Iterator[QueuedAlert]:
        """Yield the channel's alerts in order, with those that arrive meanwhile. One process at a time does this.

        If a full store could not record that an alert was sent, that alert is not yielded again.
        """
        last_id = 0
        write_error = None
        with self.store.lock(channel, LOCK_SECONDS) as locked:
            while locked and (alert := self._next(channel, last_id)):
                last_id = alert.id
                if self._marker(alert, "sent").is_set():
                    try:
                        self.remove(alert)
                    except StoreError as error:
                        write_error = error
                    continue
                if self._marker(alert, "tried").is_set():
                    self.keep(alert, alert.payload, Failure("its last attempt could not be recorded", "incidents"))
                yield alert
        if write_error:
            raise write_error

    def remove(self, alert: QueuedAlert) -> None:
        """Call this when the channel has taken all of it."""
        with self._recording(alert, "sent") as tx:
            tx.outbox.delete(alert.id)

    def keep(self, alert: QueuedAlert, payload: str, failure: Failure | None) -> None:
        """`payload` has the events that the channel has not taken."""
        with self._recording(alert, "tried") as tx:
            fields: dict[str, Any] = {"payload": payload}
            if failure:
                fields |= {"attempts": alert.attempts + 1, "tried_at": point_of(tx.now), "error": failure.reason}
                fields |= {"holds_up": failure.holds_up, "reached": failure.reached or alert.reached}
            tx.outbox.update(alert.id, fields)

    def drop(self, channel: str) -> int:
        with self.store.write(dry_run=not self.store.exists()) as tx:
            return tx.outbox.delete_all(channel)

    def _next(self, channel: str, after: int) -> QueuedAlert | None:
        with self.store.read() as tx:
            return tx.outbox.next_alert(channel, after)

    def _marker(self, alert: QueuedAlert, kind: str) -> Marker:
        return self.store.marker(kind, alert.payload)  # The payload holds a unique id.

    @contextmanager
    def _recording(self, alert: QueuedAlert, kind: str) -> Iterator[Transaction]:
        """If the store cannot be written, a marker beside it remembers the attempt."""
        try:
            with self.store.write() as tx:
                yield tx
        except StoreError:
            self._marker(alert, kind).set()
            raise
        self._marker(alert, kind).clear()
