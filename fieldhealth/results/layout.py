"""Arrange a run's results for reading: by table and window, failures first, and the groups that passed on one line."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fieldhealth.core.text import age_text, counted, format_number
from fieldhealth.metrics import Age
from fieldhealth.results.display import group_text, heading
from fieldhealth.results.readings import STATUSES, Reading, Status
from fieldhealth.thresholds import Values

GROUPS_SHOWN = 10


class Line(NamedTuple):
    status: Status
    monitor: str
    message: str


def sections(readings: Iterable[Reading]) -> dict[str, list[Line]]:
    """The lines under each heading. The section with the worst line comes first."""
    by_heading: dict[str, list[Reading]] = {}
    for reading in readings:
        by_heading.setdefault(heading(reading), []).append(reading)
    lines = {title: sorted(_section(members), key=_urgency) for title, members in by_heading.items()}
    return {title: lines[title] for title in sorted(lines, key=lambda title: _urgency(lines[title][0]))}


def _urgency(line: Line) -> int:
    return STATUSES.index(line.status)


def _section(readings: Sequence[Reading]) -> Iterator[Line]:
    """A table that is empty or cannot be read gets one line, rather than one for each of its monitors."""
    unmeasured: dict[tuple[Status, str], set[str]] = {}
    some_use_the_window = any(reading.window and reading.monitor.windowed for reading in readings)
    for reading in readings:
        monitor = reading.monitor
        for status, message in _messages(reading):
            if not (reading.groups.columns or reading.judged[0]):
                unmeasured.setdefault((status, message), set()).add(monitor.title)
            elif some_use_the_window and monitor.by_window and not monitor.timestamp:
                yield Line(status, monitor.title, f"in all records: {message}")
            else:
                yield Line(status, monitor.title, message)
    for (status, message), names in unmeasured.items():
        yield Line(status, names.pop() if len(names) == 1 else counted(len(names), "monitor"), message)


def _messages(reading: Reading) -> Iterator[tuple[Status, str]]:
    for code in np.bincount(reading.status).nonzero()[0].tolist():
        status = STATUSES[code]
        indices = np.flatnonzero(reading.status == code)
        if status in ("learning", "passed"):
            groups = f" in {counted(len(indices), 'group')}" if reading.groups.columns else ""
            yield status, (reading.mask.hide(reading.detail) or _value_range(reading, indices)) + groups
            continue
        for result in reading.results(_worst_first(reading, indices)[:GROUPS_SHOWN].tolist()):
            group = f"{group_text(result.group)}: " if result.group and not reading.detail else ""
            incident = f" (incident {result.incident})" if result.incident else ""
            yield status, f"{group}{result.message}{incident}"
        if len(indices) > GROUPS_SHOWN:
            yield status, f"and {counted(len(indices) - GROUPS_SHOWN, 'more group')}"


def _worst_first(reading: Reading, indices: Values) -> Values:
    """Sort these groups by how far their values lie outside their bounds."""
    values, edges = reading.values.astype(float), (reading.band.lower, reading.band.upper)
    lower, upper = (np.asarray(np.nan if edge is None else edge, float) for edge in edges)
    with np.errstate(all="ignore"):
        distance = np.where(reading.judged, np.fmax(lower - values, values - upper), reading.fails)
    return np.asarray(indices[np.argsort(-distance[indices], kind="stable")])


def _value_range(reading: Reading, indices: Values) -> str:
    """The lowest and the highest value of these groups, such as "0% to 2% null"."""
    values, measure = reading.values[indices], reading.measure
    if isinstance(measure.metric, Age):
        return f"{' to '.join(dict.fromkeys(map(age_text, (values.min(), values.max()))))} old"
    ends = reading.results([indices[values.argmin()], indices[values.argmax()]])
    texts = (f"{format_number(end.value or 0, (end.lower, end.upper))}{measure.unit}" for end in ends)
    numbers = " to ".join(dict.fromkeys(texts))
    if not measure.needs_rows:
        return "1 row" if numbers == "1" else f"{numbers} rows"
    noun = measure.noun.replace("_", " ")
    return f"{noun} {numbers}" if measure.noun == measure.name else f"{numbers} {noun}"
