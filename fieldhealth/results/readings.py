"""What a scan found. A `Reading` holds arrays over all groups, and makes a `Result` for a group only when asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from itertools import repeat
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from fieldhealth.checks import CustomSql, Measure, Monitor
from fieldhealth.core.errors import Problem
from fieldhealth.core.groups import Groups
from fieldhealth.core.masking import NO_MASK, Mask
from fieldhealth.core.text import Number, age_text, counted, format_number
from fieldhealth.core.windows import WEEKDAYS, Window
from fieldhealth.metrics import Age, Profiled
from fieldhealth.thresholds import Band, Edge, Fixed, Flags, Values

Status = Literal["error", "failed", "no_data", "learning", "passed"]

# The most urgent status comes first. Arrays hold positions in this tuple, since NumPy is slow with an enum.
STATUSES: tuple[Status, ...] = get_args(Status)
ERROR, FAILED, NO_DATA, LEARNING, PASSED = range(len(STATUSES))
_STATUS_NAMES = np.array(STATUSES, object)
_FAILED_OR_PASSED = np.array([FAILED, PASSED], np.int8)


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
    """The numbers of some of a reading's groups, as lists of plain Python values."""

    status: list[Status]
    value: list[Any]
    lower: list[Any]
    upper: list[Any]
    rows: list[Any]
    failing: list[Any]


PER_GROUP = {"group", *Numbers._fields, "incident", "message"}


class FaultHistory(NamedTuple):
    """What a learned band knows about its failures: each group's forecast, and since when it has been failing."""

    expected: Values
    spans: Values  # The start and the end of some earlier scans, as points.
    failed: Flags  # For each of those scans and each group, whether it is part of the present fault.
    rows: Values

    def earlier_scans(self, group: int) -> list[tuple[int, int, int]]:
        """The start, the end and the rows of each earlier scan of this group's fault."""
        scans = self.failed[:, group].nonzero()[0].tolist()
        return [(int(self.spans[at, 0]), int(self.spans[at, 1]), int(self.rows[at, group])) for at in scans]


class SharedIncident(NamedTuple):
    """The incident that a finding of `watch` has together with others, whatever its own group is."""

    groups: Groups  # The one group under which the incident is stored.
    has_windows: bool  # Otherwise it is about the table as it is now, and ends once a scan passes.


@dataclass
class Reading:
    """One measure of one monitor, for all its groups.

    `judged` is true for the groups that have a value, and `fails` for those that fail the run.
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
    fault_history: FaultHistory | None = None
    problem: Problem | None = None
    why_empty: str = "no rows in this group"
    detail: str = ""  # This replaces the usual message, where the numbers do not say what happened.
    sentence: str = ""  # This replaces the part of the message that says what was found.
    compared: str = ""  # For the message, the rows among which duplicates were sought.
    matures: bool = False  # It is judged only against windows of the same age.
    empty: bool = False  # The table or window had no rows to measure.
    incidents: dict[int, int] = field(default_factory=dict)
    mask: Mask = NO_MASK
    own_column: str | None = None  # The column of a finding, where the monitor has none.
    shared_incident: SharedIncident | None = None

    @property
    def column(self) -> str | None:
        column = self.own_column or self.monitor.subject
        return column and self.mask.hide(column)

    @property
    def incident_groups(self) -> Groups:
        return self.shared_incident.groups if self.shared_incident else self.groups

    @property
    def any_fails(self) -> bool:
        return bool(np.count_nonzero(self.fails))  # For a few groups, `any` takes five times as long.

    def apply_band(self, band: Band) -> None:
        """Judge the groups that have a value."""
        status = _FAILED_OR_PASSED.take(band.holds(self.values, self.noise))
        if not isinstance(band, Fixed):
            status[band.learning()] = LEARNING
        self.band = band
        self.status = np.where(self.judged, status, self.status)
        self.fails = self.fails | (self.status == FAILED)

    def numbers(self, chosen: list[int] | slice = slice(None)) -> Numbers:
        status = _STATUS_NAMES[self.status[chosen]].tolist()
        judged = self.judged[chosen].tolist()

        def listed(values: Edge, only_judged: bool = False) -> list[Any]:
            if not isinstance(values, np.ndarray):
                return [values] * len(status)
            found = _python_values(values[chosen])
            if only_judged and not all(judged):
                return [value if known else None for value, known in zip(found, judged, strict=True)]
            return found

        return Numbers(
            status=status,
            value=listed(self.values, only_judged=True),
            lower=listed(self.band.lower),
            upper=listed(self.band.upper),
            rows=listed(None if self.problem else self.rows),
            failing=listed(self.failing, only_judged=True),
        )

    def columns(self, indices: Sequence[int] | None = None) -> dict[str, Any]:
        """The result fields of these groups, or of all. Those in `PER_GROUP` are lists, the rest single values."""
        numbers = self.numbers() if indices is None else self.numbers(list(indices))
        return {
            "table": self.table,
            "monitor": self.monitor.title,
            "test": self.monitor.test,
            "column": self.column,
            "metric": self.measure.name,
            "mode": self.measure.threshold.mode,
            "level": self.monitor.level,
            "group": self.groups.labels if indices is None else list(map(self.groups.label, indices)),
            "window": self.window,
            **numbers._asdict(),
            "incident": list(map(self.incidents.get, range(len(self.groups)) if indices is None else indices)),
            "message": list(map(cache(self.message), *numbers)),  # Groups often have the same numbers.
        }

    def results(self, indices: Sequence[int] | None = None) -> Iterator[Result]:
        columns = self.columns(indices).items()
        return map(Result, *(values if name in PER_GROUP else repeat(values) for name, values in columns))

    def message(self, status: str, value: Any, lower: Any, upper: Any, rows: int, failing: int | None) -> str:
        """One group's message. Most say what was found, and then what was expected."""
        if self.problem or self.detail:
            text = str(self.problem or self.detail)
        elif status == "no_data":
            text = self._why_no_data(rows)
        elif self.monitor.test == "profile":
            text = f"{counted(rows, 'row')} profiled"
        elif isinstance(self.monitor, CustomSql) and self.monitor.judges_one_value:
            text = f"the query's value is {'outside' if failing else 'within'} its bounds"
        else:
            found = self._found(value, (lower, upper), rows, failing)
            if self.compared:
                found += f" {self.compared}"
            text = found + self._expected(status, value, lower, upper, failing)
        return self.mask.hide(text)

    def _why_no_data(self, rows: int) -> str:
        subject = self.monitor.subject or "the table"
        if not rows:
            return self.why_empty
        if rows < self.monitor.min_rows:
            return f"only {counted(rows, 'row')}; min_rows is {self.monitor.min_rows:,}"
        if isinstance(self.measure.metric, Profiled):
            return f"{self.measure.phrase} of {subject} is null for these {counted(rows, 'row')}"
        until = " up to now" if isinstance(self.measure.metric, Age) else ""
        return f"{subject} has no value{until} in {counted(rows, 'row')}"

    def _found(self, value: Any, bounds: tuple[Any, Any], rows: int, failing: int | None) -> str:
        subject, phrase = self.monitor.subject or "the table", self.measure.phrase
        if isinstance(self.measure.metric, Age):
            newest = f"newest {subject}" if self.monitor.subject else "last commit"
            return f"the {newest} is {age_text(value)} old"
        if not self.measure.needs_rows:
            return counted(rows, "row")
        number = "undefined, as it holds both infinities" if value is None else format_number(value, bounds)
        if self.sentence:
            return f"{self.sentence}, which is {number}%" if self.measure.unit else self.sentence
        if failing is None:
            return f"{phrase} of {subject} is {number}"
        if failing > rows:  # They are not all the table's own.
            return f"the query returns {counted(failing, 'row')} beside the table's {rows:,}"
        if self.measure.unit:
            return f"{number}% of {subject} {phrase} ({failing:,} of {counted(rows, 'row')})"
        return f"{subject} {phrase} in {failing:,} of {counted(rows, 'row')}"

    def _expected(self, status: str, value: Any, lower: Any, upper: Any, failing: int | None) -> str:
        threshold, unit = self.measure.threshold, self.measure.unit
        is_age = isinstance(self.measure.metric, Age)
        if isinstance(threshold, Fixed):
            if is_age:
                return f"; at most {age_text(upper)} allowed"
            if upper == 0 and failing is not None:
                return "; none allowed"
            if upper is None:
                return f"; at least {lower:,}{unit} expected"
            if lower is None:
                return f"; at most {upper:,}{unit} allowed"
            return f"; {lower:,}{unit} to {upper:,}{unit} allowed"
        if status == "learning" and self.matures:
            earlier = counted(threshold.least, "earlier window")
            return f"; it seems to change as rows age, and is judged once {earlier} were scanned at this age"
        if status == "learning":
            return f"; judged once there are {counted(threshold.least, 'earlier scan')}"
        if is_age:
            return f"; at most {age_text(upper)} expected"
        if upper is None:
            return ", and no earlier window in its history has any; at least 1 expected"
        if threshold.mode == "rolling":
            lower = max(lower, 0)
        edges = dict.fromkeys(f"{format_number(edge, [value], digits=3)}{unit}" for edge in (lower, upper))
        return f"; {' to '.join(edges)} expected{self._weekday_and_hour}"

    @cached_property
    def _weekday_and_hour(self) -> str:
        """An auto band depends on the window's weekday and hour, so its message names them."""
        hours = self.monitor.hours if self.monitor.period else None
        if self.measure.threshold.mode != "auto" or not self.window or not hours or hours > 24:
            return ""
        hour = f" at {self.window.start:%H:%M}" if hours < 24 else ""
        return f" on a {WEEKDAYS[self.window.start.weekday()].title()}{hour}"


def percent(failing: Values, rows: Values) -> Values:
    """Multiply before dividing, so that 7 of 100 is exactly 7."""
    share: Values = failing * 100 / np.maximum(rows, 1)
    return share


def _python_values(values: Values) -> list[Any]:
    is_float = values.dtype.kind == "f"
    if is_float and values.itemsize < 8:
        values = values.astype(str).astype(float)  # A 32-bit 0.1 is 0.1, not 0.10000000149.
    found: list[Any] = values.tolist()
    for at in np.isnan(values).nonzero()[0].tolist() if is_float else ():
        found[at] = None
    return found
