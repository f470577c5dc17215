"""Notify every channel once that the store cannot be used, and once that it works again.

These messages cannot wait in the store, so they are sent directly.
"""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channels
from fieldhealth.core.errors import Problem, StoreError, StoreInterrupted
from fieldhealth.core.windows import utc_text
from fieldhealth.results.readings import FIELDS
from fieldhealth.store import Store


class StoreAlarm:
    def __init__(self, store: Store, channels: Channels) -> None:
        self.store, self.channels = store, channels

    def report(self, error: StoreError) -> None:
        """A lost connection to a store that answers again is no reason for an alarm."""
        if not isinstance(error, StoreInterrupted):
            self.open(error.problems[0])

    def open(self, problem: Problem) -> bool:
        """Notify the channels that have not been notified yet. Return whether all of them now are."""
        return self._notify("opened", f"{problem} Scans are not recorded and raise no alerts until this is fixed.")

    def resolve(self) -> bool:
        """Notify the channels that were notified of the fault. Return whether all of them were reached."""
        return self._notify("resolved", f"The store {self.store.location} can be written again.")

    def _notify(self, kind: str, message: str) -> bool:
        """A channel's marker is set for as long as the alarm is open in that channel."""
        markers = {name: self.store.marker("alarm", name) for name in self.channels.named}
        names = [name for name, marker in markers.items() if marker.is_set() == (kind == "resolved")]
        if not names:
            return True
        payload = self._payload(kind, message)

        def send(name: str) -> bool:
            channel = self.channels.named[name]
            if name in self.channels.unusable or sending.address_fault(channel):
                return False
            failure = sending.send(channel, payload, options="", reached="")
            if failure and not failure.reached:  # A mail counts as delivered once one recipient has it.
                return False
            if kind == "resolved":
                markers[name].clear()
            else:
                markers[name].set()
            return True

        with ThreadPoolExecutor() as pool:
            return all(list(pool.map(send, names)))

    def _payload(self, kind: str, message: str) -> dict[str, Any]:
        """It has the form of any other alert, so that a webhook's receiver needs nothing new."""
        now = utc_text(datetime.now(UTC))
        resolved = kind == "resolved"
        shared = {
            "table": self.store.location,
            "monitor": "store",
            "group": None,
            "level": "critical",
            "message": message,
        }
        incident: dict[str, Any] = {
            "id": 0,
            **shared,
            "status": "resolved" if resolved else "open",
            "cause": "error",
            "occurrences": 1,
            "level_shift": False,
            "feedback": None,
            "opened_at": None,  # A pager's key is made from it, and a later run could not know the time.
            "last_seen_at": now,
            "muted_until": None,
            "resolved_at": now if resolved else None,
            "resolution": "recovered" if resolved else None,
            "project": self.store.project and self.store.project.name,
            **dict.fromkeys(("since", "parent", "owner", "description", "runbook")),
            "children": 0,
            "tags": [],
            "windows": [],
        }
        result = dict.fromkeys(FIELDS) | shared | {"status": "passed" if resolved else "error"}
        return {"id": str(uuid.uuid4()), "events": [{"type": kind, "incident": incident, "result": result}]}
