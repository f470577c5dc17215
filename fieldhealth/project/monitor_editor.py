"""Set monitors up: what fits a column, what a monitor would have done, and saving it to the project's file."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fieldhealth.checks import TESTS, Monitor, Options, Profile, ProfileTest, Unique, Volume
from fieldhealth.checks.base import ColumnMonitor
from fieldhealth.core.errors import Code, ConfigError, Problem, ProblemError, redacting
from fieldhealth.core.text import quoted
from fieldhealth.core.windows import Window
from fieldhealth.project import editing
from fieldhealth.project.loader import Loader
from fieldhealth.project.monitor_sets import Listed
from fieldhealth.project.schema import EachSettings
from fieldhealth.project.substitutions import escaped
from fieldhealth.project.tables import AUTO
from fieldhealth.project.validation import in_file_order
from fieldhealth.results.readings import Result
from fieldhealth.results.report import Report
from fieldhealth.scanning import Context, Job, RunOptions, open_for_types, run, validate_monitors
from fieldhealth.scanning.preview import backtest
from fieldhealth.scanning.timing import slot_at

Settings = Mapping[str, Any]
_ROW_SETTINGS = ("where", "timestamp", "group_by", "schedule", "lookback")


class MonitorEditor:
    """Edits one table's monitors. Settings are as in the file: without the table's defaults, and with ${NAME} in.

    A monitor that other tables may share is never changed where it is written. A copy on this table replaces it.
    """

    def __init__(self, context: Callable[[], Context], loaded: Loader, job: Job) -> None:
        self._context, self._loaded, self.job = context, loaded, job
        self._table = loaded.tables[job.table]
        written = self._table.definition.written
        self._file = written.entry.file if written else loaded.main
        self._key = str(written.entry.keys[-1]) if written else job.table
        self.path = self._file.path
        self.version = editing.version_of(self._file.data)
        given = [layer.entry.written for layer in self._table.definition.layers]
        self.defaults = {key: value for it in given for key, value in it.items() if key in Options.model_fields}
        if self.defaults.get("timestamp") == AUTO:
            self.defaults["timestamp"] = self._table.settings.timestamp

    def settings(self, monitor: str) -> dict[str, Any]:
        origin = self._origin(monitor)
        settings = {**origin.entry.written, "test": origin.monitor.test}
        if origin.entry.is_generated:
            return dict(escaped(settings))
        if origin.each:
            settings = {key: value for key, value in settings.items() if key not in EachSettings.model_fields}
            column = escaped(origin.column)
            settings = {"test": settings["test"], "column": column} | settings
            if "name" in settings:
                settings["name"] = f"{settings['name']}:{column}"
        return settings

    def columns(self) -> list[dict[str, Any]]:
        """Each column with its `type`, the `tests` that fit it, and whether it can be a `time` or a `group`."""
        with redacting(self._context().redact):
            table = open_for_types(self.job, self._context())
        tests = {name: test for name, test in self._available_tests().items() if "column" in test.model_fields}
        return [
            {
                "name": column,
                "type": table.type_name(column),
                "tests": [name for name, test in tests.items() if table.fits(column, test.needs)],
                "time": table.fits(column, "time"),
                "group": table.fits(column, "group"),
            }
            for column in dict.fromkeys(table.names)
            if table.fits(column, "any")
        ]

    def table_tests(self) -> list[str]:
        """The tests that need no column."""
        tests = self._available_tests().items()
        return [name for name, test in tests if not issubclass(test, ColumnMonitor | Unique) and test.needs != "time"]

    def count_groups(self, columns: list[str]) -> int:
        """Count the groups among all records. Raise if the table cannot be grouped by these columns."""
        where = self._loaded.substitutions.fill(self.defaults.get("where"), lambda problem: None)
        monitor = Volume(min=0, group_by=columns, where=where)
        context = replace(self._context(), store=None)
        [reading] = run([self.job.with_monitors([monitor])], context, RunOptions(at="latest")).readings
        if reading.problem:
            raise ConfigError(reading.problem)
        return len(reading.groups) if reading.groups.columns else 0

    def preview(self, settings: Settings, replacing: str | None = None) -> list[Result]:
        """The results that a monitor would give on the last windows with rows, oldest first, or on all records."""
        draft = self._edited(self._file.data, settings, replacing)
        return backtest(self._load_draft(draft, replacing), self._context())

    def dry_run(self, settings: Settings, replacing: str | None = None, unless: Window | None = None) -> Report | None:
        """What a monitor would report if it ran now, or None if it would scan the window `unless`."""
        job, context = self._load_draft(self._edited(self._file.data, settings, replacing), replacing), self._context()
        [monitor] = job.monitors
        options = RunOptions(dry_run=True)
        if unless and slot_at(monitor, context.time_in(monitor.zone, options)).window == unless:
            return None
        return run([job], context, options)

    def problems(self, settings: Settings, replacing: str | None = None) -> list[Problem]:
        """All that is wrong with a monitor. The `keys` of each problem lead to its setting, if it has one.

        A monitor that does not load cannot be checked against the table, so its choice of rows is checked by itself.
        """
        problems = self._problems(settings, replacing)
        at_fault = {problem.keys[0] for problem in problems if problem.keys}
        rows = {key: settings[key] for key in _ROW_SETTINGS if key in settings and key not in at_fault}
        if problems and rows:
            row_count = {"test": "volume", "min": 0, "name": "the rows of a draft"} | rows
            problems += [it for it in self._problems(row_count, None) if it.keys and it.keys[0] in rows]
        return problems

    def save(self, settings: Settings, replacing: str | None = None) -> str:
        """Add a monitor, or replace one, and give its name. Load the project again to see it.

        It is refused if the project would not load or the monitor not run, or if the file has changed since it
        was loaded.
        """
        title = ""

        def change(data: bytes) -> bytes:
            nonlocal title
            draft = self._edited(data, settings, replacing)
            job = self._load_draft(draft, replacing)
            [monitor] = job.monitors
            if monitor.enabled and (problems := list(validate_monitors(job, self._context()))):
                raise ConfigError(*problems)
            title = monitor.title
            if replacing and replacing != title and self._index(replacing) is None:
                # Under another name, the copy would run beside the monitor that it is meant to replace.
                return self._edited(draft, self.settings(replacing) | {"enabled": False}, None)
            return draft

        editing.replace_file(self.path, self.version, change)
        return title

    def set_enabled(self, monitor: str, enabled: bool) -> None:
        settings = self.settings(monitor)
        if "${" in str(switch := settings.pop("enabled", "")):
            raise ConfigError.of(Code.CONFLICT, f"{monitor} is switched by {switch}", "Change that value.")
        if not enabled:
            settings["enabled"] = False
        change = self._without_copy if enabled else self._edited
        editing.replace_file(self.path, self.version, lambda data: change(data, settings, monitor))

    def can_delete(self, monitor: str) -> bool:
        """Whether it is written in the table's own list. Any other monitor can only be disabled."""
        return self._index(monitor) is not None

    def delete(self, monitor: str) -> None:
        """Take a monitor out of the file, with the comments on its lines. Its history stays in the store."""
        index = self._index(monitor)
        if index is None:
            message = f"{monitor} is not written on {self.job.table} itself"
            raise ConfigError.of(Code.CONFLICT, message, "Disable it for this table instead.")

        def change(data: bytes) -> bytes:
            shorter = editing.without_monitor(data, self.path, self._key, index, with_comments=True)
            problems = self._loaded.again(drafts={self.path.resolve(): shorter}).problems
            if any(problem.code == Code.NOTHING_TO_DO for problem in problems):
                hint = f"Disable it, or remove the table from {self.path.name}."
                raise ConfigError.of(Code.CONFLICT, f"{monitor} is the last monitor of {self.job.table}", hint)
            if problems:
                raise ConfigError(*in_file_order(problems))
            return shorter

        editing.replace_file(self.path, self.version, change)

    def _problems(self, settings: Settings, replacing: str | None) -> list[Problem]:
        try:
            job = self._load_draft(self._edited(self._file.data, settings, replacing), replacing)
            return list(validate_monitors(job, self._context()))
        except ProblemError as error:
            return list(error.problems)

    def _without_copy(self, data: bytes, settings: Settings, title: str) -> bytes:
        """Remove the monitor's entry if the table then inherits the same monitor. Otherwise write the settings."""
        draft, index = self._edited(data, settings, title), self._index(title)
        with suppress(ConfigError):
            if index is not None:
                shorter = editing.without_monitor(data, self.path, self._key, index, with_comments=False)
                loaded = self._loaded.again(drafts={self.path.resolve(): shorter})
                job = None if loaded.problems else loaded.jobs.get(self.job.table)
                [edited] = self._load_draft(draft, title).monitors
                if job and any(it.model_dump() == edited.model_dump() for it in job.monitors):
                    return shorter
        return draft

    def _available_tests(self) -> dict[str, type[Monitor]]:
        has_profile = any(isinstance(monitor, Profile) for monitor in self.job.monitors)
        return {name: test for name, test in TESTS.items() if has_profile or not issubclass(test, ProfileTest)}

    def _edited(self, data: bytes, settings: Settings, replacing: str | None) -> bytes:
        index = self._index(replacing)
        if replacing and index is not None and settings.get("test") == self._origin(replacing).monitor.test:
            settings = {**settings, "test": self._origin(replacing).entry.written["test"]}  # Keep the file's spelling.
        return editing.edited(data, self.path, self._key, index, settings)

    def _load_draft(self, draft: bytes, replacing: str | None) -> Job:
        """Load the project with the edited file, and return the table's job with only the edited monitor."""
        loaded = self._loaded.again(drafts={self.path.resolve(): draft})
        if loaded.problems:
            raise ConfigError(*in_file_order(loaded.problems))
        job, table = loaded.jobs[self.job.table], loaded.tables[self.job.table]
        by_index = {
            table.origins[monitor.title].entry.keys[-1]: monitor
            for monitor in job.monitors
            if table.is_written_out(monitor.title) and not isinstance(monitor, Profile)
        }
        index = self._index(replacing)
        return job.with_monitors([by_index[max(by_index) if index is None else index]])

    def _index(self, title: str | None) -> int | None:
        """The monitor's position in the table's own list, or None if an entry has to be added to that."""
        if title is None:
            return None
        origin = self._origin(title)
        return int(origin.entry.keys[-1]) if self._table.is_written_out(title) else None

    def _origin(self, title: str) -> Listed:
        origin = self._table.origins.get(title)
        if not origin or isinstance(origin.monitor, Profile):
            hint = "A profile is changed in the file."
            raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(title)} to change", hint)
        return origin
