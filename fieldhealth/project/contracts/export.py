"""Write a table's monitors as a contract. What the standard cannot say becomes a custom rule for fieldhealth."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import yaml

from fieldhealth import checks
from fieldhealth.checks import Monitor, Options
from fieldhealth.checks.bounds import amount
from fieldhealth.core.errors import Redact
from fieldhealth.core.text import fold_name
from fieldhealth.core.windows import split_duration
from fieldhealth.project.contracts.properties import TYPES
from fieldhealth.project.contracts.quality import ENGINE
from fieldhealth.project.contracts.subject import PREFIX, Settings
from fieldhealth.scanning import Job
from fieldhealth.sources import ReadRequest
from fieldhealth.sources.column_types import fitting_types

API_VERSION = "v3.1.0"
_LOGICAL_TYPES = {kind: logical for logical, kind in reversed(TYPES.items())} | {"float": "number", "decimal": "number"}
_SEVERITIES = {"info": "info", "warning": "warning", "critical": "error"}
# These say whom to tell and what to keep, which is the project's business and no promise about the data.
_LOCAL_SETTINGS = {"name", "notify", "remind", "runbook", "owner", "tags", "key", "samples", "timeout", "description"}
# ECMAScript, whose patterns the standard uses, lacks these or gives them another meaning.
_NOT_ECMASCRIPT = re.compile(r"\\[wWbBpPAzZ]|\\x\{|\(\?[^:]|\[\[:")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _decimal(dumper: yaml.SafeDumper, value: Decimal) -> yaml.Node:
    return dumper.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in f'{value:f}' else 'int'}", f"{value:f}")


_Dumper.add_representer(Decimal, _decimal)


def export_contract(job: Job, table: Options, redact: Redact) -> tuple[str, list[str]]:
    """The source is opened for its columns and their types. Its address is not written, since it may be a secret."""
    writer = _ObjectWriter(job)
    for monitor in job.monitors:
        writer.add(monitor)
    described: Settings = {"name": job.table, "logicalType": "object", "description": table.description}
    described |= {"properties": list(writer.properties.values()), "quality": writer.quality}
    contract = {
        "apiVersion": API_VERSION,
        "kind": "DataContract",
        "id": job.table,
        "name": job.table,
        "version": "1.0.0",
        "status": "draft",
        "tags": table.tags,
        "team": table.owner and {"name": table.owner},
        "schema": [{key: value for key, value in described.items() if value}],
        "slaProperties": writer.service_levels,
    }
    plain = _plain({key: value for key, value in contract.items() if value}, redact)
    text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    return text, [redact(note, False) for note in writer.notes]


def _plain(value: Any, redact: Redact) -> Any:
    if isinstance(value, dict):
        return {redact(key, False): _plain(item, redact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, redact) for item in value]
    return redact(value, False) if isinstance(value, str) else value


class _ObjectWriter:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.properties: dict[str, Settings] = {}  # By the folded name of the column.
        self.quality: list[Settings] = []
        self.service_levels: list[Settings] = []
        self.notes: list[str] = []
        now = datetime.now(UTC)
        days = (now - timedelta(days=back) for back in range(400))
        table = job.read(ReadRequest(None), (job.dated and job.data.newest(days, job.folder)) or now)
        with table.reading():
            found = {name: (fitting_types(table, index) or ["any"])[0] for index, name in enumerate(table.names)}
        promised = (monitor.expected for monitor in job.monitors if isinstance(monitor, checks.Schema))
        for columns in (found, *promised):
            for name, kind in columns.items():
                if name in found or "." not in name:
                    entry = self.properties.setdefault(fold_name(name), {"name": name, "logicalType": "string"})
                    entry["logicalType"] = _LOGICAL_TYPES.get(str(kind), entry["logicalType"])
                    entry.update({"physicalType": "binary"} if kind == "binary" else {})

    def add(self, monitor: Monitor) -> None:
        if not monitor.enabled:
            self.notes.append(f"left out {monitor.title}: it is not enabled")
        elif isinstance(monitor, checks.Profile | checks.ProfileTest):
            self.notes.append(f"left out {monitor.title}: a contract cannot hold a profile")
        elif not self._add_standard(monitor):
            judges_by_key = isinstance(monitor, checks.Compare | checks.Watch)
            local = _LOCAL_SETTINGS - {"key"} if judges_by_key else _LOCAL_SETTINGS
            settings = monitor.model_dump(exclude_unset=True, exclude=local, warnings=False)
            implementation = {"test": monitor.test} | settings
            rule = {"type": "custom", "engine": ENGINE, "implementation": implementation}
            self.quality.append({"name": monitor.title.removeprefix(PREFIX)} | rule)
            self.notes.append(f"the standard has no clause for {monitor.title}, so it is a custom rule for {ENGINE}")

    def _add_standard(self, monitor: Monitor) -> bool:
        """A contract speaks of the whole table. What holds in each window holds there only if it is about each row."""
        if monitor.where or monitor.grouping or monitor.min_rows or monitor.learns:
            return False
        column = self.properties.get(fold_name(getattr(monitor, "column", None) or monitor.subject or ""))
        if column and self._add_keyword(monitor, column):
            return True
        if isinstance(monitor, checks.Schema):  # Its columns are among the properties already.
            names = monitor.expected
            return bool(names and monitor.allow_extra) and all(fold_name(name) in self.properties for name in names)
        of_each_row = monitor.test in ("values", "regex", "rule") and _allows_none(monitor)
        if _has_windows(monitor) and not of_each_row:
            return False
        if not (measured := _measured(monitor, column is not None)):
            return False
        rules = column.setdefault("quality", []) if column else self.quality
        rules += [_heading(monitor) | measured | operator for operator in _operators(monitor)]
        return True

    def _add_keyword(self, monitor: Any, column: Settings) -> bool:
        is_text, is_number = column["logicalType"] == "string", column["logicalType"] in ("integer", "number")
        options: Settings = {}
        match monitor.test:
            case "null" if _allows_none(monitor):
                column["required"] = True
            case "unique" if _allows_none(monitor) and not _has_windows(monitor):
                column["unique"] = True
            case "reference" if _allows_none(monitor) and re.fullmatch(r"[A-Za-z_][\w-]*\.[A-Za-z_][\w-]*", monitor.to):
                column.setdefault("relationships", []).append({"type": "foreignKey", "to": monitor.to})
            case "freshness":
                value, unit = split_duration(monitor.max)
                value, unit = (value * 31, "d") if unit == "mo" else (value, unit)
                level = {"property": "latency", "value": value, "unit": unit}
                self.service_levels.append(level | {"element": f"{self._job.table}.{column['name']}"})
            case "email" | "uuid" if is_text and _allows_none(monitor):
                options = {"format": monitor.test}
            case "regex" if is_text and _allows_none(monitor) and _pattern(monitor):
                options = {"pattern": _pattern(monitor)}
            case "string_length" if is_text and all(type(it or 0) is int for it in (monitor.min, monitor.max)):
                options = {"minLength": monitor.min, "maxLength": monitor.max}
            case "min" if is_number and monitor.max is None:
                options = {"minimum": monitor.min}
            case "max" if is_number and monitor.min is None:
                options = {"maximum": monitor.max}
            case _:
                return False
        options = {key: value for key, value in options.items() if value is not None}
        if options.keys() & column.get("logicalTypeOptions", {}).keys():
            return False
        if options:
            column.setdefault("logicalTypeOptions", {}).update(options)
        return True


def _allows_none(monitor: Any) -> bool:
    return monitor.min is None and not amount(monitor.max or 0)


def _has_windows(monitor: Monitor) -> bool:
    return monitor.windowed and bool(monitor.period or monitor.span) and getattr(monitor, "within", "") != "table"


def _pattern(monitor: Any) -> str | None:
    if monitor.match == "like" or _NOT_ECMASCRIPT.search(monitor.pattern):
        return None
    return f"^(?:{monitor.pattern})$" if monitor.match == "whole" else str(monitor.pattern)


def _measured(monitor: Any, has_property: bool) -> Settings | None:
    """The metric or the query of the quality rule that measures what the monitor does."""
    is_count = not any(isinstance(getattr(monitor, key, None), str) for key in ("min", "max"))
    match monitor.test, has_property:
        case "volume", _:
            return {"metric": "rowCount"}
        case "null", True:
            return {"metric": "nullValues"}
        case "unique", True:
            return {"metric": "duplicateValues"}
        case "unique", False:
            return {"metric": "duplicateValues", "arguments": {"properties": monitor.parts}}
        case "values", True:
            return {"metric": "invalidValues", "arguments": {"validValues": monitor.allowed}}
        case "regex", True if _pattern(monitor):
            return {"metric": "invalidValues", "arguments": {"pattern": _pattern(monitor)}}
        case "rule", _ if is_count and not re.search(r"--|[{;]", monitor.sql):
            return {"type": "sql", "query": f"SELECT COUNT(*) FROM {{object}} WHERE NOT ({monitor.sql})"}
        case "custom_sql", _ if is_count and not re.search(r"--|[{;]", monitor.sql):
            return {"type": "sql", "query": f"SELECT COUNT(*) FROM ({monitor.sql}) AS failing"}
        case "average" | "sum" | "min" | "max", True:
            function = monitor.test.upper().replace("AVERAGE", "AVG")
            return {"type": "sql", "query": f"SELECT {function}({{property}}) FROM {{object}}"}
    return None


def _heading(monitor: Monitor) -> Settings:
    return {"name": monitor.title.removeprefix(PREFIX), "severity": _SEVERITIES[monitor.level]}


def _operators(monitor: Any) -> Iterator[Settings]:
    """The standard's schema allows a rule one operator, and its mustBeBetween leaves out both ends."""
    if monitor.min is None and monitor.max is None:
        yield {"mustBe": 0}
    for key, bound in (("mustBeGreaterOrEqualTo", monitor.min), ("mustBeLessOrEqualTo", monitor.max)):
        if bound is not None:
            yield {key: amount(bound)} | ({"unit": "percent"} if isinstance(bound, str) else {})
