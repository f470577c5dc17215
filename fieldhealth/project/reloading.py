"""Reload a project when its files change, for the scheduler and the web page, which run while people edit them."""

import threading

from fieldhealth.core.errors import ConfigError
from fieldhealth.project.project import Project


class ReloadingProject:
    """While an edit is broken, `project` stays the last one that loaded, and `fault` says what is wrong."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.fault = ""
        # Another process may have discovered more since the project was loaded.
        self._fingerprint = {} if project.asks_sources else project.fingerprint()
        self._lock = threading.Lock()

    def refreshed(self) -> Project:
        with self._lock:
            # After a fault, always try again: it may be in a new file that the old fingerprint does not cover.
            if (fingerprint := self.project.fingerprint()) != self._fingerprint or self.fault:
                self._fingerprint = fingerprint
                try:
                    self.project = self.project.reloaded()
                    self.fault = ""
                except ConfigError as error:
                    self.fault = str(error)
            return self.project
