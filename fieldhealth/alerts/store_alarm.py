"""Tell every channel once that the store cannot be used, and once that it works again.

These messages cannot wait in the store, so they are sent directly.
"""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from fieldhealth.alerts import sending
from fieldhealth.alerts.channels import Channels
from fieldhealth.core.errors import Problem
from fieldhealth.results.readings import FIELDS
from fieldhealth.store import Store
from fieldhealth.store.markers import Marker


class StoreAlarm:
    def __init__(self, store: Store, channels: Channels) -> None:
        self.store, self.channels = store, channels

    def open(self, problem: Problem) -> bool:
        """Tell the channels that have not heard yet. Return whether all of them now have."""
        message = f"{problem} Scans are not recorded and raise no alerts until this is mended."
        names = [name for name in self.channels.named if not self._marker(name).is_set()]
        notified = self._send(names, self._payload("opened", message))
        for name in notified:
            self._marker(name).set()
        return notified == names

    def resolve(self) -> bool:
        """Tell the channels that heard of the fault. Return whether all of them were reached."""
        names = [name for name in self.channels.named if self._marker(name).is_set()]
        if not names:
            return True
        notified = self._send(names, self._payload("resolved", f"The store {self.store.path} can be written again."))
        for name in notified:
            self._marker(name).clear()
        return notified == names

    def _marker(self, channel: str) -> Marker:
        return self.store.marker("alarm", channel)

    def _send(self, names: list[str], payload: dict[str, Any]) -> list[str]:
        """Return the channels that took it. A mail counts as taken once one recipient has it."""

        def taken(name: str) -> bool:
            channel = self.channels.named[name]
            if name in self.channels.unusable or sending.fault(channel):
                return False
            failure = sending.send(channel, payload, options="", reached="")
            return not failure or bool(failure.reached)

        with ThreadPoolExecutor() as pool:
            return [name for name, done in zip(names, pool.map(taken, names), strict=True) if done]

    def _payload(self, kind: str, message: str) -> dict[str, Any]:
        """It has the form of any other alert, so that a webhook's receiver needs nothing new."""
        now, resolved = datetime.now(UTC).isoformat(timespec="seconds"), kind == "resolved"
        about = {
            "table": str(self.store.path),
            "monitor": "store",
            "group": None,
            "level": "critical",
            "message": message,
        }
        incident = {
            "id": 0,
            **about,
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
        }
        result = dict.fromkeys(FIELDS) | about | {"status": "passed" if resolved else "error"}
        return {"id": str(uuid.uuid4()), "events": [{"type": kind, "incident": incident, "result": result}]}
