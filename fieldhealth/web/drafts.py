"""What the server remembers of each open form, so that every page of it is a GET which Back and Reload can repeat."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from werkzeug.datastructures import MultiDict

MOST_DRAFTS = 100


@dataclass
class Saved:
    """A save that went through. The same request again, as from a double click, gets the same answer."""

    values: MultiDict[str, str]
    table: str
    monitor: str
    notices: list[tuple[str, bool]]


@dataclass
class Draft:
    """`values` are the ones last sent. `outcome` is what they led to in `step`: errors, a preview or a message."""

    values: MultiDict[str, str] | None = None
    step: int = 1
    outcome: dict[str, Any] = field(default_factory=dict)
    saved: Saved | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Drafts:
    """The drafts that were used last. A form whose draft is gone can still be sent, since it holds all its values."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[str, Draft] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, id: str) -> Draft:
        return self._by_id.get(id) or Draft()

    def keep(self, id: str) -> Draft:
        with self._lock:
            draft = self._by_id.setdefault(id, Draft())
            self._by_id.move_to_end(id)
            if len(self._by_id) > MOST_DRAFTS:
                self._by_id.popitem(last=False)
            return draft
