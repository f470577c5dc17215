"""The controls of the form that sets a monitor up. The choices come from the tests' own models."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from werkzeug.datastructures import MultiDict

from fieldhealth.checks import TESTS, Compare, Monitor
from fieldhealth.checks.base import Learnable
from fieldhealth.checks.counting import CountingTest
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.models import listed
from fieldhealth.core.text import as_text
from fieldhealth.project import Project
from fieldhealth.project.document import spelled
from fieldhealth.project.editing import version_of
from fieldhealth.web.form_values import BOXES, CRON, INHERIT, LISTS_OF_COLUMNS, SQL, own_keys, to_settings, to_values

_PERIODS = {"1h": "Every hour", "3h": "Every 3 hours", "6h": "Every 6 hours", "12h": "Every 12 hours"}
_PERIODS |= {"1d": "Daily", "1w": "Weekly", "1mo": "Monthly", CRON: "By cron", "external": "When a script runs it"}
_MAX_HINTS = {"absolute": "Failing rows; by default none may fail.", "percentage": "From 0 to 100, of all rows."}


@dataclass
class Control:
    name: str
    label: str
    value: Any = ""
    options: Mapping[str, str] = field(default_factory=dict)
    hint: str = ""
    placeholder: str = ""
    kind: Literal["line", "long", "boxes"] = "line"
    refresh: bool = False  # Its value decides which other controls there are, so a change reloads the form.


class Form:
    """`editing` names the monitor that is being changed, if any, and `original` has its settings from the file."""

    def __init__(self, project: Project, given: MultiDict[str, str]) -> None:
        self.project = project
        self.editing = given.get("editing") or None
        table = given["table"] if given.get("table") in project.tables or self.editing else next(iter(project.tables))
        self.editor = project.workshop(table)
        self.defaults = self.editor.defaults
        self.original = self.editor.settings(self.editing) if self.editing else {}
        self.columns: dict[str, dict[str, Any]] = {}
        self.problems = []
        try:
            self.columns = {column["name"]: column for column in self.editor.columns()}
        except ProblemError as error:
            self.problems.append(f"Its columns cannot be read. {error}")
        self._original_values = to_values(self.original, self.defaults)
        self.version = version_of(spelled(self.original).encode())
        self.values = self._original_values | {"version": self.version}
        if "version" in given:  # The form was submitted.
            self.values |= {key: value.replace("\r\n", "\n") for key, value in given.items()}
            self.values |= {key: given.getlist(key) for key in BOXES}
        elif not self.editing:
            self.values["column"] = next(iter(self.columns), "")
        self.values["table"] = table
        self.sections(1)  # This settles the test, the column and the mode, on which the second step depends.
        if self.values.get("bounds_of", self.values["test"]) != self.values["test"]:  # They mean something else now.
            own = self._original_values if self.values["test"] == self.original.get("test") else {}
            self.values |= {key: own.get(key, "") for key in ("threshold", "min", "max", "sensitivity")}
        self.values["bounds_of"] = self.values["test"]

    @property
    def has_changed_meanwhile(self) -> bool:
        """Whether the file has other settings for this monitor than it had when the form was opened."""
        return bool(self.editing and self.values["version"] != self.version)

    @property
    def model(self) -> type[Monitor]:
        return TESTS[self.values["test"]]

    @property
    def summary(self) -> str:
        values = self.values
        by = f", by {values['group_by']}" if values["group_by"] else ""
        columns = ", ".join([values["column"], *values["other_columns"]])
        return f"{values['test']} of {columns or 'the table'} in {values['table']}{by}, {values['mode']}"

    def sections(self, step: int) -> dict[str, list[Control]]:
        """The controls of a step. A value that is no longer among its control's choices becomes the first choice."""
        if step == 1:
            return {"What to test": list(self._subject()), "Mode and grouping": list(self._mode())}
        return {
            "Test": list(self._test()),
            "Rows": list(self._rows()),
            "Schedule": list(self._schedule()),
            "Threshold": list(self._threshold()),
            "Alerts": list(self._alerts()),
        }

    def carried(self, step: int) -> Iterator[tuple[str, str]]:
        """The values that this step has no control for. They travel in hidden fields."""
        shown = self._shown_values(step).keys() | {"step", "action", "draft", "visit"}
        for name, value in (self.values | {"editing": self.editing or ""}).items():
            if name not in shown:
                yield from ((name, item) for item in (value if isinstance(value, list) else [value]))

    def settings(self) -> dict[str, Any]:
        """The settings to save. One whose controls were not touched stays exactly as the file has it."""
        now = self._shown_settings()
        before = {}
        if self.editing:
            untouched = copy(self)
            untouched.values = self._original_values | {"table": self.values["table"]}
            before = untouched._shown_settings()
        keys = self.model.model_fields
        settings = {
            key: value for key, value in self.original.items() if key in keys and now.get(key) == before.get(key)
        }
        if "column" in now:
            settings.pop("columns", None)
        elif now.get("columns") != before.get("columns"):
            settings.pop("column", None)
        if now.get("group_by") != before.get("group_by"):
            settings.pop("groups", None)
        settings |= {key: value for key, value in now.items() if value != before.get(key) or key == "test"}
        return {key: settings[key] for key in self.original | now if key in settings}  # Keep the file's order.

    def _shown_values(self, step: int) -> dict[str, Any]:
        return {control.name: control.value for controls in self.sections(step).values() for control in controls}

    def _shown_settings(self) -> dict[str, Any]:
        return to_settings(self._shown_values(1) | self._shown_values(2), self.original, self.defaults)

    def _control(self, name: str, label: str = "", options: Mapping[str, str] | None = None, **more: Any) -> Control:
        value = self.values.get(name, "")
        options = dict(options or {})
        if options and isinstance(value, str):
            in_file = self._original_values.get(name)
            if in_file and name not in ("test", "threshold"):
                options.setdefault(in_file, in_file)  # The file may have a value that the form would not offer.
            if value not in options:
                value = next(iter(options))
        self.values[name] = value
        if "hint" not in more and self.values.get("test") in TESTS and name in self.model.model_fields:
            more["hint"] = self.model.model_fields[name].description
        if "\n" in value:  # A one-line control would join its lines.
            more["kind"] = "long"
        return Control(name, label or name.replace("_", " ").capitalize(), value, options, **more)

    def _subject(self) -> Iterator[Control]:
        tables = [self.values["table"]] if self.editing else self.project.tables
        yield self._control("table", options=_choices(tables), refresh=True)
        columns = {
            name: f"{name} ({column['type'].partition('(')[0].lower()})" for name, column in self.columns.items()
        }
        yield self._control("column", options=columns | {"": "The whole table"}, refresh=True, hint="")
        column = self.columns.get(self.values["column"])
        tests = column["tests"] if column else self.editor.table_tests()
        if self.editing and (not column or column["name"] == self._original_values.get("column")):
            tests = [*tests, self.original["test"]]  # If the column no longer fits this test, saving will say so.
        control = self._control("test", options={test: test.replace("_", " ") for test in tests}, refresh=True)
        control.hint = (self.model.__doc__ or "").partition("\n")[0].replace("`", "")
        yield control
        others = [name for name, it in self.columns.items() if "unique" in it["tests"] and it is not column]
        is_key = self.values["test"] == "unique"
        chosen = [name for name in self.values["other_columns"] if is_key and name != self.values["column"]]
        self.values["other_columns"] = chosen
        if is_key and (others or chosen):
            hint = "Choose more columns if only their combination is unique."
            options = _choices([*chosen, *others])
            yield self._control("other_columns", "Together with", options, kind="boxes", hint=hint)

    def _mode(self) -> Iterator[Control]:
        modes = {"scheduled": "Scheduled"}
        if self.values["test"] not in ("cardinality", "watch"):
            modes["on demand"] = "On demand"
        yield self._control("mode", options=modes, hint="Only a scheduled monitor can learn from its history.")
        if self.values["test"] in ("schema", "watch", "compare"):
            self.values["group_by"] = INHERIT
            return
        groups = {INHERIT: "Not grouped"}
        if inherited := self.defaults.get("group_by"):
            groups = {INHERIT: f"As the table: {as_text(inherited)}", "none": "Not grouped"}
        groups |= {name: name for name, column in self.columns.items() if column["group"]}
        yield self._control("group_by", "Grouped by", groups, refresh=True)

    def _test(self) -> Iterator[Control]:
        yield self._control("name")
        yield self._control("description")
        for name in own_keys(self.model):
            setting = self.model.model_fields[name]
            default = "" if setting.is_required() or setting.default is None else as_text(setting.default)
            types = (setting.annotation, *get_args(setting.annotation))
            literals = [value for each in types if get_origin(each) is Literal for value in get_args(each)]
            if literals:
                yield self._control(name, options=_choices(literals, default or "By default"), placeholder=default)
            elif name == "to" and self.model is Compare:
                others = [table for table in self.project.tables if table != self.values["table"]]
                yield self._control(name, "Compared to", _choices(others))
            elif name == "key":
                inherited = ", ".join(map(as_text, listed(self.defaults.get("key") or [])))
                hint = "The columns that pair the rows, one on each line. With no key, counts and sums are compared."
                yield self._control(name, kind="long", hint=hint, placeholder=inherited)
            elif name == "sql":
                yield self._control(name, "SQL", kind="long")
            elif name in ("allowed", *LISTS_OF_COLUMNS):
                yield self._control(name, kind="long", hint=f"{setting.description} {self._list_hint(name)}")
            elif setting.annotation is bool:
                yield self._control(name, options=_choices(["true", "false"], default))
            else:
                yield self._control(name, placeholder=default)

    def _list_hint(self, name: str) -> str:
        if name == "renamed" or self.values["test"] == "schema":
            return "One on each line."
        return "One on each line, or with commas between them. Put double quotes around one that has a comma."

    def _rows(self) -> Iterator[Control]:
        if self.model.by_window:
            yield from self._window()
        yield self._control("where", "Filter", placeholder=as_text(self.defaults.get("where") or ""))

    def _window(self) -> Iterator[Control]:
        options = {INHERIT: "All records"}
        if inherited := self.defaults.get("timestamp"):
            by = inherited if isinstance(inherited, str) else "its SQL"
            options = {INHERIT: f"As the table: by {by}", "none": "All records"}
        options |= {name: f"By {name}" for name, column in self.columns.items() if column["time"]}
        yield self._control("timestamp", "Rows to scan", options | {SQL: "By a SQL expression"}, refresh=True, hint="")
        timestamp = self.values["timestamp"]
        if timestamp == SQL:
            yield self._control("timestamp_sql", "SQL expression", hint="It gives a date or a timestamp.")
        if timestamp == "none" or (timestamp == INHERIT and not inherited):
            return
        scheduled = self.values["mode"] == "scheduled"
        if not scheduled or self.values.get("every") == "external" or self.values.get("lookback"):
            lookback = self.defaults.get("lookback")
            hint = f"How far back it scans; if empty, {'as the table' if lookback else 'no limit'}."
            yield self._control("lookback", placeholder=as_text(lookback or "7d"), hint=hint)
        if scheduled:
            default = "As the table" if "smart_training" in self.defaults else "On"
            yield self._control("smart_training", "Smart Training", {INHERIT: default, "false": "Off"})

    def _schedule(self) -> Iterator[Control]:
        if self.values["mode"] != "scheduled":
            return
        inherited = to_values(self.defaults, {})["every"]
        first = {"1d": "Daily"}
        if inherited not in (INHERIT, "none"):
            first = {INHERIT: f"As the table: {_PERIODS[inherited].lower() if inherited in _PERIODS else inherited}"}
        yield self._control("every", "Frequency", first | _PERIODS, refresh=True)
        every = self.values["every"]
        if every == CRON:
            yield self._control("cron", placeholder="0 6 * * *", hint="Five-field cron, or Quartz.")
        if every in ("1w", "1mo"):
            yield self._control("on", placeholder="monday" if every == "1w" else "1, or last")
        if every in ("1d", "1w", "1mo") or (every.endswith("h") and self.values.get("at")):
            yield self._control("at", placeholder="06:00", hint="When the scan is due.")

    def _threshold(self) -> Iterator[Control]:
        if self.values["test"] == "watch":
            yield self._control("sensitivity", placeholder="0")
        if not issubclass(self.model, Learnable):
            return
        kinds = {"range": "A range"}
        if issubclass(self.model, CountingTest):
            kinds = {"absolute": "A number of rows", "percentage": "A percentage"}
        if self.values["mode"] == "scheduled" or self.original.get("auto"):
            kinds["auto"] = "Learned (auto)"
        yield self._control("threshold", "Kind", kinds, refresh=True)
        kind = self.values["threshold"]
        if kind == "auto":
            yield self._control("sensitivity", placeholder="0")
        elif kind == "range":
            if self.model.model_fields["min"].annotation is not type(None):  # Freshness has no lower bound.
                yield self._control("min", "At least")
            yield self._control("max", "At most")
        else:
            unit = " (%)" if kind == "percentage" else ""
            yield self._control("min", f"At least{unit}", hint="Fewer failing rows would fail.")
            yield self._control("max", f"At most{unit}", hint=_MAX_HINTS[kind])

    def _alerts(self) -> Iterator[Control]:
        for name in ("dimension", "level"):
            setting = self.model.model_fields[name]
            default = as_text(self.defaults.get(name) or setting.default)
            yield self._control(name, options=_choices(get_args(setting.annotation), default))
        if channels := self.project.dispatcher.channels.named:
            yield self._control(
                "notify", "Channels", _choices(["default", *channels, *self.values["notify"]]), kind="boxes"
            )
        else:
            hint = "Add one under channels: in the project file."
            yield Control("channels", "Channels", options={"": "None"}, hint=hint)


def _choices(values: Iterable[str], default: str | None = None) -> dict[str, str]:
    """Options that show their own values. The default comes first, and choosing it writes no setting."""
    first = {INHERIT: default} if default else {}
    return first | {value: value for value in values if value != default}
