"""Set monitors up: what fits a column, what a monitor would have done, and saving it to the project's file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fieldhealth.checks import TESTS, Monitor, Profile, ProfileTest, Unique
from fieldhealth.checks.base import ColumnMonitor
from fieldhealth.core.errors import Code, ConfigError, ProblemError, redacting
from fieldhealth.core.text import quoted
from fieldhealth.metrics import ColumnUse
from fieldhealth.project import editing
from fieldhealth.project.loader import Loader
from fieldhealth.project.validation import in_order
from fieldhealth.results.readings import Result
from fieldhealth.scanning import Context, Job, OpenSource, RunOptions, backtest, current_tasks, run, validate_monitors
from fieldhealth.sources import ReadRequest, Table

Settings = Mapping[str, Any]


class MonitorEditor:
    """For one table. Settings are as the file has them: without the table's defaults, and with ${NAME} left in."""

    def __init__(self, context: Callable[[], Context], loaded: Loader, job: Job) -> None:
        self._context, self._loaded, self.job = context, loaded, job
        self.path, self.version = loaded.files[job.table].path, editing.version_of(loaded.files[job.table].data)
        self.defaults: Settings = loaded.files[job.table].value["tables"][job.table]

    def settings(self, monitor: str) -> dict[str, Any]:
        at = self._index(monitor)
        return {**self.defaults["monitors"][at], "test": _listed(self.job)[at].test}

    def columns(self) -> list[dict[str, Any]]:
        """Each with its `type`, the `tests` that fit it, and whether it holds times, or can be grouped by."""
        with redacting(self._context().redact):
            table = self._table()
        return [
            {"name": name, "type": table.type_name(name), "tests": self.tests(table, name)}
            | {"time": _meets(table, name, "time"), "group": _meets(table, name, "group")}
            for name in dict.fromkeys(table.names)
            if _meets(table, name, "any")
        ]

    def tests(self, table: Table | None = None, column: str | None = None) -> list[str]:
        """Those that fit a column, or the table as a whole."""
        profiled = any(isinstance(it, Profile) for it in self.job.monitors)
        offered = {name: test for name, test in TESTS.items() if profiled or not issubclass(test, ProfileTest)}
        if table is None or column is None:
            return [
                name
                for name, test in offered.items()
                if not issubclass(test, ColumnMonitor | Unique) and test.needs != "time"
            ]
        return [
            name
            for name, test in offered.items()
            if "column" in test.model_fields and _meets(table, column, test.needs)
        ]

    def count_groups(self, columns: list[str]) -> int:
        """Among all records. Raises if they cannot be grouped by."""
        monitor = TESTS["volume"](min=0, group_by=columns, where=self._filled(self.defaults.get("where")))  # type: ignore[call-arg]
        context = replace(self._context(), store=None)
        [reading] = run([self.job.with_monitors([monitor])], context, RunOptions(at="latest")).readings
        if reading.problem:
            raise ConfigError(reading.problem)
        return len(reading.groups) if reading.groups.columns else 0

    def preview(self, settings: Settings, replacing: str | None = None) -> list[Result]:
        """Its results on the last windows that have rows, oldest first; without windows, on all records."""
        job, monitor = self._tried(
            self._edited(self._loaded.files[self.job.table].data, settings, replacing), replacing
        )
        return backtest(job.with_monitors([monitor]), self._context())

    def save(self, settings: Settings, replacing: str | None = None, version: str | None = None) -> str:
        """Add a monitor, or replace one, and give its name. Load the project again to see it.

        It is refused if the project would not load or the monitor not run, or if the file is no longer at `version`,
        by default the one that was loaded.
        """
        titles = []

        def change(data: bytes) -> bytes:
            job, monitor = self._tried(new := self._edited(data, settings, replacing), replacing)
            if monitor.enabled and (problems := list(validate_monitors(job.with_monitors([monitor]), self._context()))):
                raise ConfigError(*problems)
            titles.append(monitor.title)
            return new

        editing.replace_file(self.path, version or self.version, change)
        return titles[0]

    def set_enabled(self, monitor: str, enabled: bool) -> None:
        settings = self.settings(monitor)
        if "${" in str(switch := settings.pop("enabled", "")):
            raise ConfigError.of(Code.CONFLICT, f"{monitor} is switched by {switch}", "Change that value.")
        settings |= {} if enabled else {"enabled": False}
        editing.replace_file(self.path, self.version, lambda data: self._edited(data, settings, monitor))

    def _edited(self, data: bytes, settings: Settings, replacing: str | None) -> bytes:
        at = None if replacing is None else self._index(replacing)
        if at is not None and settings.get("test") == _listed(self.job)[at].test:
            settings = {**settings, "test": self.defaults["monitors"][at]["test"]}  # As the file spells it.
        return editing.edited(data, self.path, self.job.table, at, settings)

    def _tried(self, data: bytes, replacing: str | None) -> tuple[Job, Monitor]:
        loaded = Loader(self._loaded.path, self._loaded.env, {self.path.resolve(): data})
        if loaded.problems:
            raise ConfigError(*in_order(loaded.problems))
        job = loaded.jobs[self.job.table]
        return job, _listed(job)[-1 if replacing is None else self._index(replacing)]

    def _index(self, monitor: str) -> int:
        if monitor not in (titles := [it.title for it in _listed(self.job)]):
            raise ConfigError.of(
                Code.NOT_FOUND, f"no monitor {quoted(monitor)} to change", "A profile is changed in the file."
            )
        return titles.index(monitor)

    def _filled(self, value: Any) -> Any:
        return self._loaded.substitutions.fill(value, lambda problem: None)

    def _table(self) -> Table:
        day = datetime.now(UTC)
        if self.job.dated:
            first = self.job.with_monitors(self.job.monitors[:1])
            [task] = current_tasks(OpenSource(first, self._context(), RunOptions(at="latest")))
            day = task.slot.day
        return self.job.read(ReadRequest(None, types_only=True), day)


def _listed(job: Job) -> list[Monitor]:
    return [it for it in job.monitors if not isinstance(it, Profile)]


def _meets(table: Table, column: str, need: ColumnUse) -> bool:
    try:
        return table.column(column, need) is not None
    except ProblemError:
        return False
