"""Go back to the rows of one monitor: those that it looked at, and which of them are at fault."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from fieldhealth.checks import Monitor
from fieldhealth.engines import ROW, RowReader, blame
from fieldhealth.engines.grouping import labels
from fieldhealth.engines.members import operands
from fieldhealth.errors import Code, SourceError
from fieldhealth.groups import Key, identity
from fieldhealth.metrics import Outside, RowRule
from fieldhealth.scanning.job import Job, Request
from fieldhealth.scanning.plan import Plan, Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import Wanted

AT_FAULT = "at fault"

Rule = RowRule | Outside


@dataclass(frozen=True)
class Scope:
    """The rows of a monitor in one window."""

    monitor: Monitor
    reader: RowReader

    @classmethod
    def of(cls, plan: Plan, monitor: Monitor, slot: Slot) -> Self:
        plan.bind([task := Task(monitor, monitor.measures(), slot)])
        if not task.reader:
            raise SourceError(task.problem) if task.problem else SourceError.of(Code.NO_SOURCE, task.why_empty)
        return cls(monitor, task.reader)

    def keys(self, names: Sequence[str] | None, as_written: bool = False) -> dict[str, str]:
        """Under which these columns are held, or all that can be read."""
        table = self.reader.table
        if names is not None:
            return {name: table.column(name).key for name in names}
        found = {name: f"c{at}" for at, name in reversed(list(enumerate(table.names))) if f"c{at}" in table.schema}
        return {name: table.written(key) if as_written else key for name, key in reversed(found.items())}

    def marked(
        self, rules: Sequence[Rule], groups: Sequence[Key], keys: Sequence[str], quick: bool = False
    ) -> Iterator[pl.DataFrame]:
        """Batches with these keys, `ROW` and `AT_FAULT`. With `groups`, only their rows."""
        table, grouping = self.reader.table, self.monitor.grouping
        used = [column.key for rule in rules for column in operands(self.reader, rule)]
        with table.reading():
            markers = [blame.marker(self.reader, rule, grouping, quick) for rule in rules]
            for rows in blame.batches(self.reader, [*keys, *used, *self.keys(grouping).values()]):
                marks = [mark(rows) for mark in markers] or [pl.repeat(False, rows.height, eager=True)]
                rows = rows.with_columns(pl.any_horizontal(marks).alias(AT_FAULT))
                yield self.among(rows, groups) if groups and grouping else rows

    def among(self, rows: pl.DataFrame, groups: Sequence[Key]) -> pl.DataFrame:
        """A group is known by its values as text, whatever their type is today."""
        grouping, keys = self.monitor.grouping, self.keys(self.monitor.grouping)
        wanted, found = {identity(grouping, key) for key in groups}, rows.select(set(keys.values())).unique()
        here = zip(*(labels(found[keys[name]]) for name in grouping), strict=True)
        found = found.filter(pl.Series([identity(grouping, key) in wanted for key in here], dtype=pl.Boolean))
        return rows.join(found, found.columns, how="semi", nulls_equal=True).sort(ROW)


def plan_for(job: Job, request: Request, monitors: Sequence[Monitor], shown: Sequence[str] | None) -> Plan:
    """`shown` are the columns besides the monitors' own; None for all."""
    return Plan(replace(job, monitors=monitors), request, shown=Wanted(shown))


def rules_of(monitor: Monitor, results: Sequence[dict[str, Any]] = ()) -> list[Rule]:
    """By the bounds that these results were held to, else by the monitor's own."""
    edges = {result["metric"]: (result["lower"], result["upper"]) for result in results}
    found = []
    for measure in monitor.measures():
        own = getattr(measure.threshold, "lower", None), getattr(measure.threshold, "upper", None)
        found.append(measure.blame(*edges.get(measure.name, own)))
    return list(filter(None, found))
