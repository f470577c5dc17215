"""What a back end of the store does, and which one a path or a URL names."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fieldhealth.core.errors import Code, ConfigError, StoreError
from fieldhealth.store.connection import Connection, Mode
from fieldhealth.store.markers import Marker
from fieldhealth.store.schema import FORMAT

# A URL that has passed through pathlib has only one slash left.
_ADDRESS = re.compile(r"(?i)\w\w:[/\\]|^\w{2,}:.*@|\b(password|pwd) *=")


class Backend(ABC):
    location: str  # The path, or the URL without its login. Messages may show it.
    last_ids_table: str  # It has the `name` of each table with AUTOINCREMENT, and its highest id as `seq`.

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def transaction(self, mode: Mode, shared: Mapping[str, Any]) -> AbstractContextManager[Connection]:
        """Only the mode "write" creates the store or changes it. One transaction at a time may write."""

    @abstractmethod
    def lock(self, name: str, wait_seconds: float) -> AbstractContextManager[bool]:
        """Yield whether the lock was taken. If the process is killed, it ends within seconds."""

    @abstractmethod
    def marker(self, kind: str, subject: str) -> Marker: ...

    @abstractmethod
    def set_heartbeat(self, name: str, alive: bool) -> None:
        """This never waits for a writer, and never fails."""

    @abstractmethod
    def seconds_since_heartbeat(self, name: str) -> float: ...

    def is_writable_as_it_is(self) -> bool:
        """False if it is known to be read-only, or if a write would upgrade it and shut the release before out."""
        return True

    def kept_open(self) -> AbstractContextManager[None]:
        """Within this block, transactions reuse their connections."""
        return nullcontext()

    def _refuse_newer(self, found: int) -> None:
        if found > FORMAT:
            message = f"the store {self.location} has format {found}, newer than this release's {FORMAT}"
            raise StoreError.of(Code.STORE_FORMAT, message, "Upgrade fieldhealth.")


def is_server(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).lower().startswith(("postgresql://", "postgres://"))


def refuse_other_urls(location: str) -> str:
    """The message does not repeat the URL, which may hold a password."""
    if _ADDRESS.search(location) and not is_server(location):
        hint = "Give the path of a file on a local disk, or a text that starts with postgresql://."
        raise ConfigError.of(Code.VALUE, "the store cannot be a URL of this kind", hint)
    return location
