"""Set monitors up: what fits a column, what a monitor would have done, and saving it to the project's file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fieldhealth.checks import TESTS, Monitor, Profile, ProfileTest, Unique, Volume
from fieldhealth.checks.base import ColumnMonitor
from fieldhealth.core.errors import Code, ConfigError, redacting
from fieldhealth.core.text import quoted
from fieldhealth.project import editing
from fieldhealth.project.loader import Loader
from fieldhealth.project.validation import in_file_order
from fieldhealth.results.readings import Result
from fieldhealth.scanning import Context, Job, RunOptions, backtest, open_for_types, run, validate_monitors

Settings = Mapping[str, Any]


class MonitorEditor:
    """Edits one table's monitors. Settings are as in the file: without the table's defaults, and with ${NAME} in."""

    def __init__(self, context: Callable[[], Context], loaded: Loader, job: Job) -> None:
        self._context, self._loaded, self.job = context, loaded, job
        self._file = loaded.tables[job.table].definition.layers[-1].entry.file
        self.path = self._file.path
        self.version = editing.version_of(self._file.data)
        self.defaults: Settings = self._file.value["tables"][job.table]

    def settings(self, monitor: str) -> dict[str, Any]:
        index = self._index(monitor)
        return {**self.defaults["monitors"][index], "test": _editable(self.job)[index].test}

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

    def save(self, settings: Settings, replacing: str | None = None, version: str | None = None) -> str:
        """Add a monitor, or replace one, and give its name. Load the project again to see it.

        It is refused if the project would not load or the monitor not run, or if the file is no longer at `version`,
        by default the one that was loaded.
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
            return draft

        editing.replace_file(self.path, version or self.version, change)
        return title

    def set_enabled(self, monitor: str, enabled: bool) -> None:
        settings = self.settings(monitor)
        if "${" in str(switch := settings.pop("enabled", "")):
            raise ConfigError.of(Code.CONFLICT, f"{monitor} is switched by {switch}", "Change that value.")
        if not enabled:
            settings["enabled"] = False
        editing.replace_file(self.path, self.version, lambda data: self._edited(data, settings, monitor))

    def _available_tests(self) -> dict[str, type[Monitor]]:
        has_profile = any(isinstance(monitor, Profile) for monitor in self.job.monitors)
        return {name: test for name, test in TESTS.items() if has_profile or not issubclass(test, ProfileTest)}

    def _edited(self, data: bytes, settings: Settings, replacing: str | None) -> bytes:
        index = None if replacing is None else self._index(replacing)
        if index is not None and settings.get("test") == _editable(self.job)[index].test:
            settings = {**settings, "test": self.defaults["monitors"][index]["test"]}  # Keep the file's spelling.
        return editing.edited(data, self.path, self.job.table, index, settings)

    def _load_draft(self, draft: bytes, replacing: str | None) -> Job:
        """Load the project with the edited file, and return the table's job with only the edited monitor."""
        loaded = self._loaded.again(self._loaded.discovery.lookup, {self.path.resolve(): draft})
        if loaded.problems:
            raise ConfigError(*in_file_order(loaded.problems))
        job = loaded.jobs[self.job.table]
        return job.with_monitors([_editable(job)[-1 if replacing is None else self._index(replacing)]])

    def _index(self, title: str) -> int:
        titles = [monitor.title for monitor in _editable(self.job)]
        if title not in titles:
            hint = "A profile is changed in the file."
            raise ConfigError.of(Code.NOT_FOUND, f"no monitor {quoted(title)} to change", hint)
        return titles.index(title)


def _editable(job: Job) -> list[Monitor]:
    return [monitor for monitor in job.monitors if not isinstance(monitor, Profile)]
