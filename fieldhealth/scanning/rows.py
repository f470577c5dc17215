"""Go back to the rows of one monitor: those that it looked at, and which of them are at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from fieldhealth.checks import Monitor
from fieldhealth.engines import Focus, Reader, Rule
from fieldhealth.errors import Code, SourceError
from fieldhealth.groups import Key
from fieldhealth.metrics import inputs
from fieldhealth.scanning.job import Job, Request
from fieldhealth.scanning.plan import Plan
from fieldhealth.scanning.task import Task
from fieldhealth.scanning.timing import Slot
from fieldhealth.sources import Wanted


@dataclass(frozen=True)
class Scope:
    """The rows of a monitor in one window."""

    monitor: Monitor
    reader: Reader

    @classmethod
    def of(cls, plan: Plan, monitor: Monitor, slot: Slot) -> Self:
        plan.bind([task := Task(monitor, monitor.measures(), slot)])
        if not task.reader:
            raise SourceError(task.problem) if task.problem else SourceError.of(Code.NO_SOURCE, task.why_empty)
        return cls(monitor, task.reader)

    def keys(self, names: Sequence[str] | None) -> dict[str, str]:
        """Under which these columns are held, or all that can be read."""
        table = self.reader.table
        if names is not None:
            return {name: table.column(name).key for name in names}
        found = {name: at for at, name in reversed(list(enumerate(table.names))) if f"c{at}" in table.schema}
        return {
            name: table.written(f"c{at}") if at in table.codes else f"c{at}" for name, at in reversed(found.items())
        }

    def focus(self, rules: Sequence[Rule], groups: Sequence[Key], value: str | None = None) -> Focus:
        return Focus(rules, self.monitor.grouping, groups, value)


def plan_for(job: Job, request: Request, monitors: Sequence[Monitor], shown: Sequence[str] | None) -> Plan:
    """`shown` are the columns besides the monitors' own; None for all."""
    return Plan(replace(job, monitors=monitors), request, shown=Wanted(shown))


def typed_by(monitor: Monitor) -> list[str]:
    """The columns that it reads as numbers or times."""
    needs = (pair for measure in monitor.measures() for pair in inputs(measure.metric))
    return [name for name, need in needs if need in ("number", "time")]


def rules_of(monitor: Monitor, results: Sequence[dict[str, Any]] = ()) -> list[Rule]:
    """By the bounds that these results were held to, else by the monitor's own."""
    edges = {result["metric"]: (result["lower"], result["upper"]) for result in results}
    found = []
    for measure in monitor.measures():
        own = getattr(measure.threshold, "lower", None), getattr(measure.threshold, "upper", None)
        found.append(measure.blame(*edges.get(measure.name, own)))
    return list(filter(None, found))
