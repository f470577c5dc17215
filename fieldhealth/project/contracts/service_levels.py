"""Monitors for a contract's service levels. Only latency, which is freshness, can be seen in the data."""

import re

from fieldhealth.core.text import quoted
from fieldhealth.project.contracts.reading import Part
from fieldhealth.project.contracts.subject import Subject
from fieldhealth.project.translating import Untranslatable

_UNITS = {
    "s|sec|seconds?": ("s", 1),
    "m|min|minutes?": ("m", 60),
    "h|hr|hours?": ("h", 3_600),
    "d|days?": ("d", 86_400),
    "w|weeks?": ("w", 604_800),
    "y|yr|years?": ("", 365 * 86_400),
}


def add_service_levels(subject: Subject) -> None:
    for level in subject.contract.parts("slaProperties"):
        name = str(level.value.get("property"))
        with level.clause("property", f"the service level {name}"):
            if name.lower() not in ("latency", "ly", "freshness"):
                raise Untranslatable("there is no test for it")
            elements = level.text("element") or subject.contract.text("slaDefaultElement")
            if not elements:
                raise Untranslatable("it has no element")
            for column in filter(None, (_own_column(subject, element.strip()) for element in elements.split(","))):
                settings = {"test": "freshness", "column": column, "max": _duration(level), "allow_empty": False}
                subject.add(level, "property", f"latency:{column}", settings)


def _own_column(subject: Subject, element: str) -> str | None:
    """Return None for a property of another of the contract's objects."""
    name, dot, rest = element.partition(".")
    if not dot and len(list(subject.contract.parts("schema"))) == 1:
        return subject.column(element)
    if not (dot and (owner := subject.object_called(name))):
        raise Untranslatable(f"its element {quoted(element)} is in none of the contract's objects")
    return subject.column(rest) if owner.keys == subject.object.keys else None


def _duration(level: Part) -> str:
    value, unit = level.number("value"), level.text("unit")
    for pattern, (letter, seconds) in _UNITS.items():
        if re.fullmatch(pattern, unit.lower()):
            return f"{int(value)}{letter}" if letter and value == int(value) else f"{int(value * seconds)}s"
    raise Untranslatable(f"its unit {quoted(unit)} is none of s, m, h, d, w and y")
