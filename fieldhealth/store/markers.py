"""Empty files that remember what was sent while the store could not be written.

A full disk usually still takes an empty file. Where it does not, only this process remembers.
"""

from contextlib import suppress
from os.path import exists
from pathlib import Path

from fieldhealth.core.value_classes import value_class

_in_memory: set[Path] = set()


@value_class
class Marker:
    path: Path

    def is_set(self) -> bool:
        return self.path in _in_memory or exists(self.path)

    def set(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
        except OSError:
            _in_memory.add(self.path)

    def clear(self) -> None:
        _in_memory.discard(self.path)
        with suppress(OSError):
            self.path.unlink()
