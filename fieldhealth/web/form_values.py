"""Convert between a monitor's settings, as the project file has them, and the values of the form's controls."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fieldhealth.checks import TESTS, Compare, Monitor
from fieldhealth.checks.base import Learnable
from fieldhealth.core.models import listed
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.text import as_text
from fieldhealth.project.document import scalar

# These are the values of choices that do not stand for themselves.
INHERIT, SQL, CRON = "", "{sql}", "cron"

# The value of each of these controls is a list.
BOXES = ("notify", "other_columns")

# These settings stay text even if they look like a number or a Boolean.
_TEXT_KEYS = {"test", "column", "name", "description", "where", "group_by", "timestamp", "lookback"}
_TEXT_KEYS |= {"pattern", "sql", "to", "metric", "to_where", "to_timestamp"}
_NOT_STRIPPED = {"pattern", "column", "group_by", "timestamp", *BOXES}
# These have a column on each line. In a mapping, a colon and the column's value follow it.
LISTS_OF_COLUMNS = ("ignore", "slices", "key", "columns", "renamed")
_LIST_ITEM = re.compile(r'\s*(?:"(.*?)"\s*(?=,|$)|([^,]+))')

Settings = Mapping[str, Any]


def own_keys(test: type[Monitor]) -> list[str]:
    """The settings that only this test has, such as `pattern`."""
    shared = (*Learnable.model_fields, "column", *(["columns"] if "column" in test.model_fields else []))
    own = [key for key in test.model_fields if key not in shared]
    return [own[0], "key", *own[1:]] if test is Compare else own


def to_values(settings: Settings, defaults: Settings) -> dict[str, Any]:
    """Every value is text, except those of `BOXES`. `defaults` are the table's settings."""
    values: dict[str, Any] = {
        key: as_text(value) for key, value in settings.items() if not isinstance(value, dict | list | None)
    }
    schedule = settings.get("schedule")
    if not isinstance(schedule, dict):
        schedule = {"every": NAMED.get(schedule or "", schedule)}
    values |= {key: as_text(value) for key, value in schedule.items() if value}
    values["every"] = CRON if "cron" in schedule else schedule.get("every") or INHERIT
    is_scheduled = settings.get("schedule", defaults.get("schedule")) not in (None, "none")
    values["mode"] = "scheduled" if is_scheduled or not settings else "on demand"
    if isinstance(settings.get("timestamp"), dict):
        values |= {"timestamp": SQL, "timestamp_sql": settings["timestamp"].get("sql", "")}
    if isinstance(settings.get("group_by"), list):
        values["group_by"] = ", ".join(map(as_text, settings["group_by"]))
    if isinstance(settings.get("allowed"), list):
        values["allowed"] = "\n".join(map(_line, settings["allowed"]))
    values["other_columns"] = []
    if settings.get("test") == "unique":
        parts = listed(settings.get("columns") or settings.get("column"))
        values["column"], *values["other_columns"] = map(as_text, parts)
    for key in filter(settings.get, LISTS_OF_COLUMNS):
        by_name = settings[key] if isinstance(settings[key], dict) else dict.fromkeys(listed(settings[key]))
        values[key] = "\n".join(f"{name}: {it}" if it else _line(name) for name, it in by_name.items())
    values["threshold"] = ""
    for key in values.keys() & {"min", "max"}:
        if values[key].endswith("%"):
            values["threshold"] = "percentage"
        values[key] = values[key].rstrip("% ")
    if settings.get("auto"):
        values["threshold"] = "auto"
    notify = settings.get("notify", defaults.get("notify"))
    values["notify"] = list(map(as_text, notify if isinstance(notify, list) else [notify or "default"]))
    return values


def to_settings(shown: Mapping[str, Any], original: Settings, defaults: Settings) -> dict[str, Any]:
    """`shown` has the values of the visible controls. An empty control gives no setting."""
    values = {key: value if key in _NOT_STRIPPED else value.strip() for key, value in shown.items()}
    keys = ["test", "column", *own_keys(TESTS[values["test"]]), "min", "max", "sensitivity", "group_by", "timestamp"]
    keys += ["lookback", "smart_training", "where", "name", "description", "dimension", "level"]
    settings = {key: values[key] if key in _TEXT_KEYS else scalar(values[key]) for key in keys if values.get(key)}
    for key in settings.keys() & {"sql", "where", "description"}:
        if str(original.get(key)).endswith("\n"):  # It stands after a |, and goes on doing so.
            settings[key] += "\n"
    if values.get("other_columns"):
        settings = {"test": "unique", "columns": [settings.pop("column"), *values["other_columns"]]} | settings
    if values.get("threshold") == "percentage":
        settings |= {key: f"{values[key].rstrip('% ')}%" for key in ("min", "max") if values[key]} or {"max": "0%"}
    elif values.get("threshold") == "auto":
        settings["auto"] = True
    if values.get("allowed"):
        saved = {as_text(value): value for value in listed(original.get("allowed", []))}
        settings["allowed"] = [saved.get(item, _typed(item)) for item in _items(values["allowed"])]
    for key in filter(values.get, LISTS_OF_COLUMNS):
        settings[key] = _columns(values[key], is_mapping=key == "renamed" or values["test"] == "schema")
    if values.get("timestamp") == SQL:
        settings["timestamp"] = {"sql": values["timestamp_sql"]}
    if values.get("every"):
        settings["schedule"] = _schedule(values)
    elif values["mode"] == "on demand" and defaults.get("schedule"):
        settings["schedule"] = "none"
    if "notify" in values and values["notify"] != to_values({}, defaults)["notify"]:
        settings["notify"] = values["notify"]
    return settings


def _schedule(values: Mapping[str, Any]) -> Any:
    """The shortest way to write the chosen schedule."""
    if values["every"] == CRON:
        return {"cron": values["cron"]}
    schedule = {key: values[key] for key in ("every", "on", "at") if values.get(key)}
    names = {period: name for name, period in NAMED.items()} | {"external": "external"}
    return names.get(values["every"], schedule) if len(schedule) == 1 else schedule


def _columns(text: str, is_mapping: bool) -> list[str] | dict[str, str | None]:
    """Each line has a column's name, and perhaps a colon and its type or its other name."""
    if not is_mapping:
        return list(_items(text))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = (line.rsplit(":", 1) if ":" in line else (line, "") for line in lines)
    return {name.strip(): value.strip() or None for name, value in pairs}


def _items(text: str) -> Iterator[str]:
    """The values of a list, between line breaks or commas. One in double quotes keeps its commas and spaces."""
    for line in text.split("\n"):
        for match in _LIST_ITEM.finditer(line):
            in_quotes, bare = match.groups()
            if in_quotes is not None:
                yield in_quotes
            elif bare.strip():
                yield bare.strip()


def _line(value: Any) -> str:
    text = as_text(value)
    return text if list(_items(text)) == [text] else f'"{text}"'


def _typed(line: str) -> Any:
    """A line becomes a number or a Boolean only if that keeps its spelling, so +44 and TRUE stay text."""
    value = scalar(line)
    return value if value is not None and as_text(value) == line else line
