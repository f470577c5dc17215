"""What a scan found: columns of numbers for each monitor, and single results for those who ask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldhealth.checks import Measure, Monitor
from fieldhealth.errors import Problem
from fieldhealth.groups import Groups
from fieldhealth.text import Number, count, figure
from fieldhealth.thresholds import Band, Edge, Flags, Values
from fieldhealth.windows import Window


class Status(IntEnum):
    """In the order in which a person wants to hear of them."""

    error = 0
    failed = 1
    no_data = 2
    learning = 3
    passed = 4


@dataclass(frozen=True, slots=True)
class Result:
    """One number of one monitor in one group. The fields are those of `fieldhealth run --format json`."""

    table: str
    monitor: str
    test: str
    column: str
    metric: str
    mode: str
    level: str
    group: dict[str, Any] | None
    window: Window | None
    status: str
    value: Number | None
    lower: Number | None
    upper: Number | None
    rows: int | None
    failing: int | None
    incident: int | None
    message: str

    def to_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _FIELDS}
        return values | {"window": self.window and self.window.to_dict()}


_FIELDS = [item.name for item in fields(Result)]
_STATUS_NAMES = [status.name for status in Status]


@dataclass
class Reading:
    """One measure of one monitor, for all its groups. `fails` marks the results that fail the run."""

    table: str
    monitor: Monitor
    measure: Measure
    window: Window | None
    groups: Groups
    status: NDArray[np.int8]
    fails: Flags
    values: Values
    rows: Values
    failing: Values | None = None
    band: Band = field(default_factory=lambda: Band(None, None))
    problem: Problem | None = None
    why_empty: str = ""
    incidents: dict[int, int] = field(default_factory=dict)

    @property
    def judged(self) -> Flags:
        return (self.status != Status.no_data) & (self.status != Status.error)

    def numbers(self, chosen: NDArray[np.intp] | slice = slice(None)) -> list[list[Any]]:
        """The status, value, lower, upper, rows and failing of each chosen group, as Python's own types."""
        status, judged = self.status[chosen].tolist(), self.judged[chosen]
        nothing = [None] * len(status)

        def listed(edge: Edge, known: Flags | None) -> list[Any]:
            return _python(edge[chosen], known) if isinstance(edge, np.ndarray) else [edge] * len(status)

        return [
            [_STATUS_NAMES[code] for code in status],
            listed(self.values, judged),
            listed(self.band.lower, None),
            listed(self.band.upper, None),
            nothing if self.problem else listed(self.rows, None),
            listed(self.failing, judged),
        ]

    def results(self, indices: Sequence[int] | None = None) -> Iterator[Result]:
        chosen = np.arange(len(self.groups)) if indices is None else np.array(indices, np.intp)
        monitor, measure = self.monitor, self.measure
        about = (
            self.table,
            monitor.title,
            monitor.test,
            monitor.subject,
            measure.name,
            measure.threshold.mode,
        )
        for index, *numbers in zip(chosen.tolist(), *self.numbers(chosen), strict=True):
            where = (monitor.level, self.groups.label(index), self.window)
            yield Result(*about, *where, *numbers, self.incidents.get(index), self.message(*numbers))  # type: ignore[call-arg]

    def message(self, status: str, value: Any, lower: Any, upper: Any, rows: int, failing: int | None) -> str:
        subject, phrase, threshold = self.monitor.subject, self.measure.phrase, self.measure.threshold
        if self.problem:
            return str(self.problem)
        if status == "no_data":
            if not rows:
                return self.why_empty or "no rows in this group"
            if rows < self.monitor.min_rows:
                return f"only {count(rows, 'row')}; min_rows is {self.monitor.min_rows:,}"
            return f"{subject} is null in all of {count(rows, 'row')}"
        shown = "undefined (it holds both infinities)" if value is None else figure(value, (lower, upper))
        if failing is None:
            found = f"{phrase} of {subject} is {shown}"
        elif threshold.mode == "percentage":
            found = f"{shown}% of {subject} {phrase} ({failing:,} of {count(rows, 'row')})"
        else:
            found = f"{subject} {phrase} in {failing:,} of {count(rows, 'row')}"
        if status == "learning":
            return f"{found}; judged once there are {count(threshold.depth, 'earlier scan')}"
        if threshold.depth:
            return f"{found}; {figure(max(lower, 0), [value])} to {figure(upper, [value])} expected"
        return f"{found}; {_allowed(lower, upper, '%' if threshold.mode == 'percentage' else '', failing)}"


def _allowed(lower: Number | None, upper: Number | None, unit: str, failing: int | None) -> str:
    low, high = (None if edge is None else f"{figure(edge, digits=17)}{unit}" for edge in (lower, upper))
    if upper == 0 and failing is not None:
        return "none allowed"
    if high is None:
        return f"at least {low} expected"
    return f"at most {high} allowed" if low is None else f"{low} to {high} allowed"


def _python(values: Values, known: Flags | None) -> list[Any]:
    if values.dtype.kind == "f":
        if values.itemsize < 8:
            values = values.astype(str).astype(float)  # A 32-bit 0.1 is 0.1, not 0.10000000149.
        known = ~np.isnan(values) if known is None else known & ~np.isnan(values)
    listed: list[Any] = (values if known is None or known.all() else np.where(known, values, None)).tolist()  # type: ignore[call-overload]
    return listed
