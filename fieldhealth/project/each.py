"""A monitor with `each`, which stands for one monitor of each matching column."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fieldhealth.checks import TESTS, Monitor
from fieldhealth.core.errors import Code, Problem
from fieldhealth.core.text import quoted
from fieldhealth.project.discovery import ColumnPattern
from fieldhealth.project.entries import Entry, build, build_monitor, test_name
from fieldhealth.project.schema import EachSettings
from fieldhealth.sources.table_listing import matches


class Each:
    """`template` is the monitor with its first pattern for a column, so that it can be checked with no table."""

    def __init__(self, entry: Entry, settings: EachSettings, template: Monitor) -> None:
        self.entry, self._exclude, self.template = entry, settings.exclude, template
        self.patterns = [ColumnPattern(pattern, template.needs) for pattern in settings.each]
        self._monitors: dict[str, Monitor | None] = {}
        self._matched: set[ColumnPattern] = set()
        self._answered: set[ColumnPattern] = set()
        self._unanswered: set[ColumnPattern] = set()

    @classmethod
    def of(cls, entry: Entry) -> "Each | None":
        own = {key: value for key, value in entry.value.items() if key in EachSettings.model_fields}
        rest = replace(entry, value={key: value for key, value in entry.value.items() if key not in own})
        test = TESTS.get(test_name(rest.value)) if "test" in rest.value else None
        if test and "column" not in test.model_fields:
            message = f"the test {test_name(rest.value)} takes no column, so it takes no each"
            entry.report(Problem(Code.CONFLICT, message, "Remove each."), "each")
        elif rest.value.keys() & {"column", "columns"}:
            entry.report(Problem(Code.CONFLICT, "each stands in place of column", "Give only one of them."), "each")
        elif (settings := build(EachSettings, replace(entry, value=own))) and (
            template := _monitor_of(rest, settings.each[0])
        ):
            return cls(rest, settings, template)
        return None

    def monitors(self, columns: Mapping[ColumnPattern, list[str]]) -> Iterator[tuple[str, Monitor]]:
        """Yield each of one table's columns with its monitor."""
        for pattern in self.patterns:
            (self._answered if pattern in columns else self._unanswered).add(pattern)
            if columns.get(pattern):
                self._matched.add(pattern)
        for column in dict.fromkeys(name for pattern in self.patterns for name in columns.get(pattern, ())):
            if column not in self._monitors:
                is_excluded = any(matches(column, pattern) for pattern in self._exclude)
                self._monitors[column] = None if is_excluded else self._named(column)
            if monitor := self._monitors[column]:
                yield column, monitor

    def unmatched(self) -> Iterator[Problem]:
        """The patterns that matched in none of the tables. One that could not be read might have had a match."""
        for pattern, need in sorted(self._answered - self._matched - self._unanswered):
            fitting = "" if need == "any" else f" that the test {self.template.test} can take"
            message = f"each: {quoted(pattern)} matches no column{fitting}"
            yield Problem(Code.NO_COLUMN, message, "Mend the pattern, or remove it.")

    def _named(self, column: str) -> Monitor | None:
        monitor = _monitor_of(self.entry, column)
        return monitor.model_copy(update={"name": f"{monitor.name}:{column}"}) if monitor and monitor.name else monitor


def _monitor_of(entry: Entry, column: str) -> Monitor | None:
    return build_monitor(replace(entry, value=entry.value | {"column": column}))
