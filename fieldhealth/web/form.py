"""A monitor's settings as the controls of a form, and back. The choices come from the tests' own models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from werkzeug.datastructures import MultiDict

from fieldhealth.checks import TESTS, Monitor
from fieldhealth.checks.base import Learnable
from fieldhealth.checks.counting import CountingTest
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.models import listed
from fieldhealth.core.schedules import NAMED
from fieldhealth.core.text import as_text
from fieldhealth.project import Project
from fieldhealth.project.document import scalar

SAME, SQL, CRON = "", "{sql}", "cron"  # Choices: as the table has it, a SQL expression, a cron expression.
_PERIODS = {"1h": "Every hour", "3h": "Every 3 hours", "6h": "Every 6 hours", "12h": "Every 12 hours"}
_PERIODS |= {"1d": "Daily", "1w": "Weekly", "1mo": "Monthly", CRON: "By cron", "external": "When a script runs it"}
_THRESHOLDS = {
    "absolute": "A number of rows",
    "percentage": "A percentage",
    "range": "A range",
    "auto": "Learned (auto)",
}
_TEXTS = ("name", "description", "where", "pattern", "sql", "to", "metric", "column", "lookback")  # Never numbers.


@dataclass
class Control:
    name: str
    label: str
    value: Any = ""
    options: Mapping[str, str] = field(default_factory=dict)
    hint: str = ""
    placeholder: str = ""
    kind: Literal["line", "long", "boxes"] = "line"
    refresh: bool = False  # It decides which other controls there are.


class Form:
    """Under `editing`, a setting whose controls were not touched stays as the file has it."""

    def __init__(self, project: Project, given: MultiDict[str, str]) -> None:
        self.project, self.editing, self.problems = project, given.get("editing") or None, list[str]()
        table = given["table"] if given.get("table") in project.tables or self.editing else next(iter(project.tables))
        self.workshop = project.workshop(table)
        self.original = self.workshop.settings(self.editing) if self.editing else {}
        try:
            self.columns = {it["name"]: it for it in self.workshop.columns()}
        except ProblemError as error:
            self.columns, self.problems = {}, [f"Its columns cannot be read. {error}"]
        self.values: dict[str, Any] = self._of(self.original) | {"version": self.workshop.version}
        if "step" in given:
            self.values |= {key: it.replace("\r\n", "\n") for key, it in given.items()} | {
                "notify": given.getlist("notify")
            }
        self.values["table"] = table
        if not (self.editing or "step" in given):
            self.values["column"] = next(iter(self.columns), "")
        self.sections(1)

    @property
    def model(self) -> type[Monitor]:
        return TESTS[self.values["test"]]

    @property
    def summary(self) -> str:
        values = self.values
        parts = [f"{values['test']} of {values['column'] or 'the table'} in {values['table']}"]
        return ", ".join([*parts, *[f"by {values['group_by']}"] * bool(values["group_by"]), values["mode"]])

    def sections(self, step: int) -> dict[str, list[Control]]:
        """A value that is no longer among its control's choices becomes the first of them."""
        if step == 1:
            return {"What to test": list(self._subject()), "Mode and grouping": list(self._mode())}
        parts = {
            "Test": self._own,
            "Rows": self._rows,
            "Schedule": self._schedule,
            "Threshold": self._threshold,
            "Alerts": self._alerts,
        }
        return {title: list(controls()) for title, controls in parts.items()}

    def carried(self, step: int) -> Iterator[tuple[str, str]]:
        """The values that this step has no control for."""
        shown = {control.name for controls in self.sections(step).values() for control in controls} | {"step", "action"}
        for name, value in (self.values | {"editing": self.editing or ""}).items():
            yield from ((name, it) for it in (value if isinstance(value, list) else [value]) if name not in shown)

    def settings(self) -> dict[str, Any]:
        self.sections(2)
        now, typed = self._settings(), self.values
        self.values = self._of(self.original) | {"table": typed["table"]}
        before = self._settings() if self.editing and self.sections(1) and self.sections(2) else {}
        self.values = typed
        kept = {
            key: it
            for key, it in self.original.items()
            if key in self.model.model_fields and now.get(key) == before.get(key)
        }
        if "column" in now:
            kept.pop("columns", None)
        if now.get("group_by") != before.get("group_by"):
            kept.pop("groups", None)
        changed = {key: it for key, it in now.items() if it != before.get(key) or key == "test"}
        return {key: (kept | changed)[key] for key in self.original | now if key in kept | changed}

    def _control(self, name: str, label: str = "", options: Mapping[str, str] | None = None, **more: Any) -> Control:
        about = self.model.model_fields.get(name) if self.values.get("test") in TESTS else None
        value, own = self.values.get(name, ""), self._of(self.original).get(name)
        options = dict(options or {})
        if options and own and isinstance(own, str) and own not in options and name not in ("test", "threshold"):
            options[own] = own  # The file may have what the form would not offer.
        if options and isinstance(value, str) and value not in options:
            value = next(iter(options))
        self.values[name] = value
        more.setdefault("hint", about.description if about else "")
        more |= {"kind": "long"} if "\n" in value else {}  # A browser would join its lines.
        return Control(name, label or name.replace("_", " ").capitalize(), value, options, **more)

    def _subject(self) -> Iterator[Control]:
        tables = [self.values["table"]] if self.editing else self.project.tables
        yield self._control("table", options={it: it for it in tables}, refresh=True)
        columns = {name: f"{name} ({it['type'].partition('(')[0].lower()})" for name, it in self.columns.items()}
        yield self._control("column", options=columns | {"": "The whole table"}, refresh=True, hint="")
        column = self.columns.get(self.values["column"])
        tests = column["tests"] if column else self.workshop.tests()
        if self.editing and (not column or self.values["column"] == self._of(self.original).get("column")):
            tests = [*tests, self.original["test"]]  # Even if the column no longer fits it: saving will say so.
        control = self._control("test", options={it: it.replace("_", " ") for it in tests}, refresh=True)
        control.hint = (self.model.__doc__ or "").partition("\n")[0].replace("`", "")
        yield control

    def _mode(self) -> Iterator[Control]:
        modes = {"scheduled": "Scheduled"} | (
            {} if self.values["test"] == "cardinality" else {"on demand": "On demand"}
        )
        yield self._control("mode", options=modes, hint="Only a scheduled monitor can learn from its history.")
        inherited = self.workshop.defaults.get("group_by")
        groups = (
            {SAME: f"As the table: {as_text(inherited)}", "none": "Not grouped"} if inherited else {SAME: "Not grouped"}
        )
        groups |= {name: name for name, it in self.columns.items() if it["group"]}
        if self.values["test"] != "schema":
            yield self._control("group_by", "Grouped by", groups, refresh=True)
        else:
            self.values["group_by"] = SAME

    def _own(self) -> Iterator[Control]:
        yield self._control("name")
        yield self._control("description")
        for name in self._own_keys():
            about = self.model.model_fields[name]
            kinds = (about.annotation, *get_args(about.annotation))
            choices = [it for kind in kinds if get_origin(kind) is Literal for it in get_args(kind)]
            default = "" if about.is_required() or about.default is None else as_text(about.default)
            options = {SAME: default or "By default"} | {it: it for it in choices if it != default} if choices else {}
            more = {"hint": f"{about.description} One on each line."} if name == "allowed" else {}
            yield self._control(
                name,
                "SQL" * (name == "sql"),
                options,
                placeholder=default,
                kind="long" if name in ("sql", "allowed") else "line",
                **more,
            )

    def _own_keys(self) -> list[str]:
        return [it for it in self.model.model_fields if it not in (*Learnable.model_fields, "column", "columns")]

    def _rows(self) -> Iterator[Control]:
        inherited = self.workshop.defaults.get("timestamp")
        rows = {
            SAME: f"As the table: by {inherited if isinstance(inherited, str) else 'its SQL'}",
            "none": "All records",
        }
        rows = (rows if inherited else {SAME: "All records"}) | {
            name: f"By {name}" for name, it in self.columns.items() if it["time"]
        }
        if self.model.by_window:
            yield self._control("timestamp", "Rows to scan", rows | {SQL: "By a SQL expression"}, refresh=True, hint="")
            if self.values["timestamp"] == SQL:
                yield self._control("timestamp_sql", "SQL expression", hint="It gives a date or a timestamp.")
            if self.values["timestamp"] not in ("none", *[SAME] * (not inherited)):
                scheduled, lookback = self.values["mode"] == "scheduled", self.workshop.defaults.get("lookback")
                if not scheduled or self.values.get("every") == "external" or self.values.get("lookback"):
                    hint = f"How far back it scans; if empty, {'as the table' if lookback else 'no limit'}."
                    yield self._control("lookback", placeholder=as_text(lookback or "7d"), hint=hint)
                if scheduled:
                    yield self._control(
                        "smart_training",
                        "Smart Training",
                        {SAME: "As the table" if "smart_training" in self.workshop.defaults else "On", "false": "Off"},
                    )
        yield self._control("where", "Filter", placeholder=as_text(self.workshop.defaults.get("where") or ""))

    def _schedule(self) -> Iterator[Control]:
        if self.values["mode"] == "scheduled":
            inherited = self._of({"schedule": self.workshop.defaults.get("schedule")})["every"]
            told = _PERIODS[inherited].lower() if inherited in _PERIODS else inherited
            periods = {"1d": "Daily"} if inherited in (SAME, "none") else {SAME: f"As the table: {told}"}
            yield self._control("every", "Frequency", periods | _PERIODS, refresh=True)
            every = self.values["every"]
            if every == CRON:
                yield self._control("cron", placeholder="0 6 * * *", hint="Five-field cron, or Quartz.")
            if every in ("1w", "1mo"):
                yield self._control("on", placeholder="monday" if every == "1w" else "1, or last")
            if every in ("1d", "1w", "1mo") or (every[-1:] == "h" and self.values.get("at")):
                yield self._control("at", placeholder="06:00", hint="When the scan is due.")

    def _threshold(self) -> Iterator[Control]:
        if not issubclass(self.model, Learnable):
            return
        kinds = ["absolute", "percentage"] if issubclass(self.model, CountingTest) else ["range"]
        kinds += ["auto"] * (self.values["mode"] == "scheduled" or bool(self.original.get("auto")))
        yield self._control("threshold", "Kind", {it: _THRESHOLDS[it] for it in kinds}, refresh=True)
        if (kind := self.values["threshold"]) == "auto":
            yield self._control("sensitivity", placeholder="0")
            return
        unit = {"absolute": "Failing rows; by default none may fail.", "percentage": "From 0 to 100, of all rows."}
        for name, label in (("min", "At least"), ("max", "At most")):
            if self.model.model_fields[name].annotation is not type(None):
                hint: dict[str, Any] = (
                    {"hint": unit[kind] if name == "max" else "Fewer failing rows would fail."} if kind in unit else {}
                )
                yield self._control(name, label + " (%)" * (kind == "percentage"), **hint)

    def _alerts(self) -> Iterator[Control]:
        for name in ("dimension", "level"):
            about = self.model.model_fields[name]
            default = as_text(self.workshop.defaults.get(name) or about.default)
            yield self._control(
                name, options={SAME: default} | {it: it for it in get_args(about.annotation) if it != default}
            )
        if named := self.project.dispatcher.channels.named:
            channels = {it: it for it in ("default", *named, *self.values["notify"])}
            yield self._control("notify", "Channels", channels, kind="boxes")
        else:
            yield Control(
                "channels", "Channels", options={"": "None"}, hint="Add one under channels: in the project file."
            )

    def _of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings as the values of the controls."""
        values: dict[str, Any] = {
            key: as_text(it) for key, it in settings.items() if it is not None and not isinstance(it, dict | list)
        }
        defaults, stamp = self.workshop.defaults, settings.get("timestamp")
        schedule = settings.get("schedule")
        schedule = schedule if isinstance(schedule, dict) else {"every": NAMED.get(schedule or "", schedule)}
        values |= {key: as_text(it) for key, it in schedule.items() if it} | {
            "every": CRON if "cron" in schedule else schedule.get("every") or SAME
        }
        timed = settings.get("schedule", defaults.get("schedule")) not in (None, "none")
        values["mode"] = "scheduled" if timed or not settings else "on demand"
        values |= {"timestamp": SQL, "timestamp_sql": stamp.get("sql", "")} if isinstance(stamp, dict) else {}
        values |= {
            key: ", ".join(map(as_text, settings[key])) for key in ("group_by",) if isinstance(settings.get(key), list)
        }
        values |= {"allowed": "\n".join(map(_line, it))} if isinstance(it := settings.get("allowed"), list) else {}
        percent = any(values.get(key, "").endswith("%") for key in ("min", "max"))
        values |= {key: values[key].rstrip("% ") for key in ("min", "max") if key in values}
        values["threshold"] = "auto" if settings.get("auto") else "percentage" if percent else ""
        notify = settings.get("notify", defaults.get("notify", "default"))
        return values | {"notify": list(map(as_text, notify if isinstance(notify, list) else [notify or "default"]))}

    def _settings(self) -> dict[str, Any]:
        """Of the controls that are shown."""
        controls = [it for step in (1, 2) for section in self.sections(step).values() for it in section]
        values = {
            it.name: it.value
            if it.name in ("pattern", "column", "group_by", "timestamp", "notify")
            else it.value.strip()
            for it in controls
        }
        keys = ["test", "column", *self._own_keys(), "min", "max", "sensitivity", "group_by", "timestamp", "lookback"]
        keys += ["smart_training", "where", "name", "description", "dimension", "level"]
        found = {
            key: it if key in (*_TEXTS, "test", "group_by", "timestamp") else scalar(it)
            for key in keys
            if (it := values.get(key))
        }
        if values.get("threshold") == "percentage":
            found |= {key: f"{values[key].rstrip('% ')}%" for key in ("min", "max") if values[key]} or {"max": "0%"}
        found |= {"auto": True} if values.get("threshold") == "auto" else {}
        if values.get("allowed"):
            known = {_line(it): it for it in listed(self.original.get("allowed", []))}
            found["allowed"] = [known.get(it, _typed(it)) for it in values["allowed"].splitlines() if it]
        found |= {"timestamp": {"sql": values["timestamp_sql"]}} if values.get("timestamp") == SQL else {}
        if every := values.get("every"):
            schedule = {key: values[key] for key in ("every", "on", "at") if values.get(key)}
            named = {it: name for name, it in NAMED.items()} | {"external": "external"}
            found["schedule"] = (
                {"cron": values["cron"]}
                if every == CRON
                else named[every]
                if len(schedule) == 1 and every in named
                else schedule
            )
        elif values["mode"] == "on demand" and self.workshop.defaults.get("schedule"):
            found["schedule"] = "none"
        if "notify" in values and values["notify"] != self._of({})["notify"]:
            found["notify"] = values["notify"]
        return found


def _line(value: Any) -> str:
    return as_text(value) or '""'


def _typed(line: str) -> Any:
    """A number or a Boolean only if that keeps its spelling: +44 and TRUE stay text."""
    return value if (value := scalar(line)) is not None and as_text(value) == line else line
