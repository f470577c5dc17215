"""What a scan found: columns of numbers for each monitor, and single results for those who ask."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from itertools import repeat
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from fieldhealth.checks import Measure, Monitor
from fieldhealth.core.errors import Problem
from fieldhealth.core.groups import Groups
from fieldhealth.core.masking import NO_MASK, Mask
from fieldhealth.core.text import Number, age_text, counted, format_number
from fieldhealth.core.windows import WEEKDAYS, Window
from fieldhealth.metrics import Age, Profiled
from fieldhealth.thresholds import Band, Edge, Fixed, Flags, Values

Status = Literal["error", "failed", "no_data", "learning", "passed"]

# In the order in which a person wants to hear of them. Plain numbers, since NumPy is slow with an enum.
STATUSES: tuple[Status, ...] = get_args(Status)
ERROR, FAILED, NO_DATA, LEARNING, PASSED = range(len(STATUSES))


@dataclass(slots=True)
class Result:
    """One number of one monitor in one group. The fields are those of `fieldhealth run --format json`."""

    table: str
    monitor: str
    test: str
    column: str | None
    metric: str
    mode: str
    level: str
    group: dict[str, Any] | None
    window: Window | None
    status: Status
    value: Number | None
    lower: Number | None
    upper: Number | None
    rows: int | None
    failing: int | None
    incident: int | None
    message: str

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS} | {"window": self.window and self.window.to_dict()}


FIELDS = [item.name for item in fields(Result)]


class Numbers(NamedTuple):
    """Some groups of a reading, in Python's own types."""

    status: list[Status]
    value: list[Any]
    lower: list[Any]
    upper: list[Any]
    rows: list[Any]
    failing: list[Any]


PER_GROUP = {"group", *Numbers._fields, "incident", "message"}


class BandHistory(NamedTuple):
    """What tells a recovery from a band that went after the fault, for each group.

    `normal` is the band to come back to, for a group that has failed. `followed` is the point at which the band
    last went after a change, and `returned` marks a value that is back from it.
    """

    normal: Band
    followed: Values
    returned: Flags


@dataclass
class Reading:
    """One measure of one monitor, for all its groups.

    `judged` marks the groups that have a value, and `fails` those that fail the run.
    """

    table: str
    monitor: Monitor
    measure: Measure
    window: Window | None
    groups: Groups
    status: NDArray[np.int8]
    judged: Flags
    fails: Flags
    values: Values
    rows: Values
    failing: Values | None
    band: Band
    noise: Values | None = None
    course: BandHistory | None = None
    problem: Problem | None = None
    why_empty: str = "no rows in this group"
    detail: str = ""  # Its message, where the numbers do not tell what happened.
    empty: bool = False  # The table or window had no rows to measure.
    incidents: dict[int, int] = field(default_factory=dict)
    mask: Mask = NO_MASK

    @property
    def column(self) -> str | None:
        return self.monitor.subject and self.mask.hide(self.monitor.subject)

    def apply_band(self, band: Band) -> None:
        """Judge the groups that have a value."""
        verdicts = np.where(band.holds(self.values, self.noise), np.int8(PASSED), np.int8(FAILED))
        if not isinstance(band, Fixed):
            verdicts[band.learning()] = LEARNING
        self.band, self.status = band, np.where(self.judged, verdicts, self.status)
        self.fails = self.fails | (self.status == FAILED)

    def numbers(self, chosen: list[int] | slice = slice(None)) -> Numbers:
        status = [STATUSES[code] for code in self.status[chosen].tolist()]
        judged = self.judged[chosen].tolist()

        def listed(values: Edge, only_judged: bool = False) -> list[Any]:
            if not isinstance(values, np.ndarray):
                return [values] * len(status)
            found = _python(values[chosen])
            if only_judged and not all(judged):
                return [value if known else None for value, known in zip(found, judged, strict=True)]
            return found

        edges = listed(self.band.lower), listed(self.band.upper)
        rows = listed(None if self.problem else self.rows)
        return Numbers(status, listed(self.values, True), *edges, rows, listed(self.failing, True))

    def columns(self, indices: Sequence[int] | None = None) -> dict[str, Any]:
        """The fields of some results, or all: a list for those in `PER_GROUP`, else the one value they share."""
        monitor, measure = self.monitor, self.measure
        numbers = self.numbers() if indices is None else self.numbers(list(indices))
        chosen = range(len(self.groups)) if indices is None else indices
        about = (self.table, monitor.title, monitor.test, self.column, measure.name, measure.threshold.mode)
        labels = self.groups.labels if indices is None else list(map(self.groups.label, indices))
        messages = list(map(cache(self.message), *numbers))  # Groups often have the same numbers.
        own = (labels, self.window, *numbers, list(map(self.incidents.get, chosen)), messages)
        return dict(zip(FIELDS, (*about, monitor.level, *own), strict=True))

    def results(self, indices: Sequence[int] | None = None) -> Iterator[Result]:
        columns = self.columns(indices).items()
        return map(Result, *(values if name in PER_GROUP else repeat(values) for name, values in columns))

    @cached_property
    def occasion(self) -> str:
        """What an auto band knows about the window."""
        hours = self.monitor.hours if self.monitor.period else None
        if self.measure.threshold.mode != "auto" or not self.window or not hours or hours > 24:
            return ""
        hour = f" at {self.window.start:%H:%M}" if hours < 24 else ""
        return f" on a {WEEKDAYS[self.window.start.weekday()].title()}{hour}"

    def message(self, status: str, value: Any, lower: Any, upper: Any, rows: int, failing: int | None) -> str:
        return self.mask.hide(self._message(status, value, lower, upper, rows, failing))

    def _message(self, status: str, value: Any, lower: Any, upper: Any, rows: int, failing: int | None) -> str:
        if self.problem:
            return str(self.problem)
        if self.detail:
            return self.detail
        subject, phrase, threshold = self.monitor.subject or "the table", self.measure.phrase, self.measure.threshold
        if status == "no_data":
            if not rows:
                return self.why_empty
            if rows < self.monitor.min_rows:
                return f"only {counted(rows, 'row')}; min_rows is {self.monitor.min_rows:,}"
            if isinstance(self.measure.metric, Profiled):
                return f"{phrase} of {subject} is null for these {counted(rows, 'row')}"
            past = " up to now" if isinstance(self.measure.metric, Age) else ""
            return f"{subject} has no value{past} in {counted(rows, 'row')}"
        shown = "undefined, as it holds both infinities" if value is None else format_number(value, (lower, upper))
        if self.monitor.test == "profile":
            return f"{counted(rows, 'row')} profiled"
        if aged := isinstance(self.measure.metric, Age):
            found = f"the {f'newest {subject}' if self.monitor.subject else 'last commit'} is {age_text(value)} old"
        elif not self.measure.needs_rows:
            found = counted(rows, "row")
        elif failing is None:
            found = f"{phrase} of {subject} is {shown}"
        elif self.measure.unit:
            found = f"{shown}% of {subject} {phrase} ({failing:,} of {counted(rows, 'row')})"
        else:
            found = f"{subject} {phrase} in {failing:,} of {counted(rows, 'row')}"
        if aged and status != "learning":
            return f"{found}; at most {age_text(upper)} {'allowed' if isinstance(threshold, Fixed) else 'expected'}"
        if not isinstance(threshold, Fixed):
            if status == "learning":
                return f"{found}; judged once there are {counted(threshold.least, 'earlier scan')}"
            if upper is None:
                return f"{found}, and no earlier window in its history has any; at least 1 expected"
            lower = max(lower, 0) if threshold.mode == "rolling" else lower
            edges = dict.fromkeys(
                f"{format_number(edge, [value], digits=3)}{self.measure.unit}" for edge in (lower, upper)
            )
            return f"{found}; {' to '.join(edges)} expected{self.occasion}"
        if upper == 0 and failing is not None:
            return f"{found}; none allowed"
        return f"{found}; {_allowed(lower, upper, self.measure.unit)}"


def percent(failing: Values, rows: Values) -> Values:
    """One division of whole numbers: 7 of 100 is exactly 7."""
    share: Values = failing * 100 / np.maximum(rows, 1)
    return share


def _allowed(lower: Number | None, upper: Number | None, unit: str) -> str:
    if upper is None:
        return f"at least {lower:,}{unit} expected"
    return f"at most {upper:,}{unit} allowed" if lower is None else f"{lower:,}{unit} to {upper:,}{unit} allowed"


def _python(values: Values) -> list[Any]:
    if values.dtype.kind != "f":
        return list(values.tolist())
    if values.itemsize < 8:
        values = values.astype(str).astype(float)  # A 32-bit 0.1 is 0.1, not 0.10000000149.
    return [None if value != value else value for value in values.tolist()]
