"""A project as its files are now, for those that run while people edit them."""

import threading

from fieldhealth.core.errors import ConfigError
from fieldhealth.project.project import Project


class ReloadingProject:
    """While an edit is broken, `project` is the one before it, and `fault` says what is wrong."""

    def __init__(self, project: Project) -> None:
        self.project, self.fault = project, ""
        self._seen, self._lock = project.fingerprint(), threading.Lock()

    def refreshed(self) -> Project:
        with self._lock:
            # The fault may lie in a file that the project before knows nothing of.
            if (found := self.project.fingerprint()) != self._seen or self.fault:
                self._seen = found
                try:
                    self.project, self.fault = self.project.reloaded(), ""
                except ConfigError as error:
                    self.fault = str(error)
            return self.project
