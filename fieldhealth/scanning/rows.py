"""Go back to the rows of one monitor: those that it looked at, and which of them are at fault."""

from collections.abc import Sequence
from typing import Any, Self

import polars as pl

from fieldhealth.checks import Monitor
from fieldhealth.core.errors import ProblemError, SourceError
from fieldhealth.core.groups import Key
from fieldhealth.core.value_classes import value_class
from fieldhealth.engines import Reader, RowFilter, Rule
from fieldhealth.engines.queries import group_columns
from fieldhealth.metrics import Query, inputs
from fieldhealth.scanning.context import Context, RunOptions
from fieldhealth.scanning.job import Job
from fieldhealth.scanning.source import OpenSource
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import ReadRequest


@value_class
class MonitorRows:
    """The rows of a monitor in one window."""

    monitor: Monitor
    reader: Reader

    @classmethod
    def of(cls, source: OpenSource, monitor: Monitor, slot: Slot) -> Self:
        try:
            return cls(monitor, source.reader_for(Task(monitor, [slot])))
        except ProblemError as error:
            raise SourceError(source.problem(error, monitor)) from error

    def keys(self, names: Sequence[str] | None) -> dict[str, str]:
        """The key of each of these columns in the reader's table, or of all the columns that can be read."""
        table = self.reader.table
        if names is not None:
            return {name: table.column(name).key for name in names}
        found: dict[str, str] = {}
        for at, name in enumerate(table.names):
            if f"c{at}" in table.schema:
                found.setdefault(name, table.written(f"c{at}") if at in table.codes else f"c{at}")
        return found

    def returned(self, groups: Sequence[Key]) -> pl.DataFrame:
        """The rows that a custom_sql test returns for these groups, as it returns them."""
        rows, grouping = self.reader.returned(Query(self.monitor.expressions["sql"])), self.monitor.grouping
        names = group_columns(grouping, rows.columns)
        keys = pl.DataFrame(
            {key: rows[name] for key, name in zip(self.reader.group_keys(grouping), names, strict=True)}
        )
        return rows[self.reader.among(keys.with_row_index(), grouping, groups)["index"]] if grouping else rows

    def focus(self, rules: Sequence[Rule], groups: Sequence[Key], value: str | None = None) -> RowFilter:
        return RowFilter(rules, self.monitor.grouping, groups, value)


def open_rows(job: Job, context: Context, monitors: Sequence[Monitor], shown: Sequence[str] | None) -> OpenSource:
    """Open a table to read rows from it. `shown` has the columns to read besides the monitors' own, or None for all."""
    return OpenSource(job.with_monitors(monitors), context, RunOptions(), shown=ReadRequest(shown))


def typed_by(monitor: Monitor) -> list[str]:
    """The columns that the monitor reads as numbers or times."""
    needs = (pair for measure in monitor.measures() for pair in inputs(measure.metric))
    return [name for name, need in needs if need in ("number", "time")]


def rules_of(monitor: Monitor, results: Sequence[dict[str, Any]] = ()) -> list[Rule]:
    """The rules that mark a failing row, with the bounds of these results or else the monitor's own."""
    edges = {result["metric"]: (result["lower"], result["upper"]) for result in results}
    found = []
    for measure in monitor.measures():
        own = getattr(measure.threshold, "lower", None), getattr(measure.threshold, "upper", None)
        found.append(measure.row_rule(*edges.get(measure.name, own)))
    return list(filter(None, found))
