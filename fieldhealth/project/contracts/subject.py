"""The object of a contract that one table is held to, and the monitors that have been made for it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fieldhealth.project.contracts.reading import Part
from fieldhealth.project.generated import GeneratedMonitor
from fieldhealth.project.translating import LONGEST_NAME, WHOLE_TABLE, Untranslatable, quote_name

Settings = dict[str, Any]
PREFIX = "contract:"


@dataclass
class Subject:
    """`tables` has the project's tables by their keys, and by their names in the contract, all in lower case."""

    key: str
    dialect: str | None
    contract: Part
    object: Part
    tables: Mapping[str, str]
    monitors: dict[str, GeneratedMonitor] = field(default_factory=dict)
    _repeats: Counter[str] = field(default_factory=Counter)

    def quoted(self, column: str) -> str:
        """A dot leads to a field of a nested column."""
        if self.dialect == "snowflake" and re.fullmatch("[a-z_][a-z0-9_]*", column):
            column = column.upper()  # It was almost surely created without quotes, and so is in upper case.
        return ".".join(quote_name(part, self.dialect) for part in column.split("."))

    def column(self, name: str, owner: Part | None = None) -> str:
        """The column that a property's name or id stands for."""
        found = (owner or self.object).called("properties", name)
        return found.names[0] if found and found.names else name

    def object_called(self, name: str) -> Part | None:
        return self.contract.called("schema", name)

    def table_called(self, name: str) -> str:
        other = self.object_called(name)
        if other and other.keys == self.object.keys:
            return self.key
        for known in other.names if other else [name]:
            if known.lower() in self.tables:
                return self.tables[known.lower()]
        raise Untranslatable(f"{name} is no table of the project")

    def add(self, part: Part, key: str, name: str, settings: Settings, as_written: bool = False) -> None:
        """The prefix keeps a monitor that the user wrote, such as null:id, from replacing one of these by chance."""
        title = stem = PREFIX + name.removeprefix(PREFIX)[:LONGEST_NAME]
        while title in self.monitors:
            self._repeats[stem] += 1
            title = f"{stem}:{self._repeats[stem] + 1}"
        settings = (settings if as_written else WHOLE_TABLE | settings) | {"name": title}
        self.monitors[title] = GeneratedMonitor(settings, part.place(key))
