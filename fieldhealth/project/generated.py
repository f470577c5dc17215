"""Tables and monitors that come from another tool's files. The loader joins them with those that the user wrote.

Settings have the keys and values of a project file, and are checked like them. What is wrong in them stops nothing:
the setting or monitor is left out, and a note names it at its `place`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class GeneratedMonitor(NamedTuple):
    """A monitor of the same name that the user writes on the table replaces it."""

    settings: dict[str, Any]
    place: str  # Such as "contracts/orders.yaml:12".


@dataclass
class GeneratedTable:
    """It adds to the table of its name, or is a new table if `settings` has a `source`. It may have no monitors.

    Its settings win over `defaults` and `discover`, and lose to those under `tables`. The `depends_on` of all add up.
    Relative paths start at the project file's folder.
    """

    name: str
    place: str
    settings: dict[str, Any] = field(default_factory=dict)
    monitors: list[GeneratedMonitor] = field(default_factory=list)


@dataclass
class Generated:
    """`validate` and each run print the `notes`. The scheduler and the web page reload when one of `files` changes."""

    tables: list[GeneratedTable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
