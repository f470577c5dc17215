"""Open a contract's file, and take values from it without trusting their types."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import field
from decimal import Decimal
from pathlib import Path
from typing import Any

from fieldhealth.core.errors import Code, ConfigError, Keys, Problem
from fieldhealth.core.text import quoted
from fieldhealth.core.value_classes import value_class
from fieldhealth.project import document
from fieldhealth.project.document import Document
from fieldhealth.project.translating import Untranslatable, noting

_VERSIONS = re.compile(r"v3\.[0-2]\.\d+")


@value_class
class Part:
    """A mapping in a contract. A value of the wrong type raises `Untranslatable`. All parts share the `notes`."""

    file: Document
    keys: Keys
    value: dict[str, Any]
    notes: list[str]
    _by_name: dict[str, dict[tuple[str, str], "Part"]] = field(default_factory=dict)

    def place(self, *keys: str | int) -> str:
        return self.file.place((*self.keys, *keys))

    def clause(self, key: str, what: str) -> AbstractContextManager[None]:
        """If what is done inside cannot be translated, a note at this key's line says so."""
        return noting(self.notes, self.place(key), what)

    def note(self, key: str, what: str, reason: str) -> None:
        with self.clause(key, what):
            raise Untranslatable(reason)

    def text(self, key: str) -> str:
        """Return the empty text for a missing key."""
        value = self.value.get(key)
        if isinstance(value, dict | list):
            raise Untranslatable(f"{key} must be text")
        return "" if value is None else str(value)

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.value.get(key, False), bool):
            raise Untranslatable(f"{key} must be true or false")
        return value

    def number(self, key: str) -> Decimal:
        return as_number(self.value.get(key), key)

    def values(self, key: str) -> list[Any]:
        values = self.value.get(key)
        if not (values and isinstance(values, list)) or any(isinstance(value, dict | list) for value in values):
            raise Untranslatable(f"{key} must be a list of values")
        return values

    def part(self, key: str) -> "Part":
        if not isinstance(value := self.value.get(key) or {}, dict):
            raise Untranslatable(f"{key} must be a mapping")
        return Part(self.file, (*self.keys, key), value, self.notes)

    def parts(self, key: str) -> Iterator["Part"]:
        """An entry that is no mapping is left out with a note."""
        values = self.value.get(key) or []
        if not isinstance(values, list):
            self.note(key, key, "it must be a list")
            return
        for index, value in enumerate(values):
            if isinstance(value, dict):
                yield Part(self.file, (*self.keys, key, index), value, self.notes)
            else:
                self.note(key, f"entry {index + 1} of {key}", "it must be a mapping")

    @property
    def names(self) -> list[str]:
        """The name that an object or a property has in the data comes first, and then the contract's for it."""
        given = (self.value.get(key) for key in ("physicalName", "name"))
        return [str(name) for name in given if name is not None and not isinstance(name, dict | list)]

    def called(self, key: str, name: str) -> "Part | None":
        """The first entry of a list that has this name, in any case, or this id."""
        if key not in self._by_name:
            by_name = self._by_name[key] = {}
            for part in self.parts(key):
                for known in [*(("name", it.lower()) for it in part.names), ("id", str(part.value.get("id", "")))]:
                    by_name.setdefault(known, part)
        found = map(self._by_name[key].get, [("name", name.lower()), ("id", name)] if name else [])
        return min(filter(None, found), key=lambda part: part.keys, default=None)


def as_number(value: Any, key: str) -> Decimal:
    """The YAML reader leaves a number with an exponent as text."""
    if not re.fullmatch(r"[-+]?\d{1,60}(\.\d{1,60})?([eE][-+]?\d{1,2})?", str(value)):
        raise Untranslatable(f"{key} must be a number")
    return Decimal(str(value))


def read_contract(path: Path, notes: list[str]) -> Part:
    file = document.read(path, os.path.relpath(path))
    if file.problems:
        raise ConfigError(*file.problems)
    value = file.value if isinstance(file.value, dict) else {}
    hint = "Give a contract in the Open Data Contract Standard, with an apiVersion from v3.0.0 to v3.2.x."
    if "dataContractSpecification" in value:
        message = f"{file.name} follows the Data Contract Specification {quoted(value['dataContractSpecification'])}"
    elif value.get("kind") != "DataContract" or "apiVersion" not in value:
        message = f"{file.name} is no data contract: it needs kind: DataContract and an apiVersion"
    elif not _VERSIONS.fullmatch(str(value["apiVersion"])):
        message = f"{file.name} has the apiVersion {quoted(value['apiVersion'])}, which cannot be read"
    else:
        return Part(file, (), value, notes)
    raise ConfigError(Problem(Code.VALUE, message, hint, place=file.place(("apiVersion",))))
