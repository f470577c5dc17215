"""A run as people read it: failures first, and the groups that are fine folded into one line."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import time, timedelta
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from fieldhealth.results import Reading, Result, Status
from fieldhealth.text import count, figure, plain, printable
from fieldhealth.windows import Window

if TYPE_CHECKING:
    from rich.console import RenderableType

GROUPS_SHOWN = 10
COLOURS = {"error": "magenta", "failed": "red", "no_data": "yellow", "learning": "cyan", "passed": "green"}
_WEB_COLOURS = {"error": "#b83dba", "failed": "#d93025", "no_data": "#b07500", "passed": "#1e8e3e"}


@dataclass(frozen=True)
class Line:
    status: Status
    monitor: str
    message: str


def sections(readings: Iterable[Reading]) -> dict[str, list[Line]]:
    """The lines under each heading, which is a table and a window."""
    found: dict[str, list[Line]] = {}
    for reading in readings:
        heading = f"{reading.table}, {window_text(reading.window)}" if reading.window else reading.table
        found.setdefault(heading, []).extend(_lines(reading))
    ordered = {
        heading: sorted(_merged(lines), key=lambda line: line.status) for heading, lines in found.items()
    }
    return dict(sorted(ordered.items(), key=lambda section: section[1][0].status))


def summary(readings: Sequence[Reading]) -> str:
    totals = sum(
        (np.bincount(reading.status, minlength=len(Status)) for reading in readings),
        np.zeros(len(Status), int),
    )
    return ", ".join(f"{totals[status]:,} {status.name}" for status in Status if totals[status])


def group_text(group: dict[str, Any] | None) -> str:
    def shown(value: Any) -> str:
        return "null" if value is None else f'"{value}"' if value in ("", "null") else plain(value)

    return ", ".join(f"{column}={shown(value)}" for column, value in (group or {}).items())


def window_text(window: Window) -> str:
    start, end = window.start, window.end
    if start.time() == end.time() == time():
        last = end.date() - timedelta(1)
        return str(last) if last == start.date() else f"{start.date()} to {last}"
    return (
        f"{start:%Y-%m-%d %H:%M} to {end:%H:%M}"
        if start.date() == end.date()
        else f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}"
    )


def _lines(reading: Reading) -> Iterator[Line]:
    title = reading.monitor.title
    if len(reading.groups) == 1:
        yield from map(_line, reading.results())
        return
    for status in Status:
        indices = np.flatnonzero(reading.status == status)
        listed = _worst_first(reading, indices)[:GROUPS_SHOWN] if status <= Status.no_data else indices[:0]
        yield from map(_line, reading.results(listed.tolist()))
        if rest := len(indices) - len(listed):
            text = count(rest, "more group" if len(listed) else "group")
            yield Line(
                status, title, f"{text}, {_spread(reading, indices)}" if status > Status.no_data else text
            )


def _line(result: Result) -> Line:
    message = f"{group_text(result.group)}: {result.message}" if result.group else result.message
    if result.incident:
        message += f" (incident {result.incident})"
    return Line(Status[result.status], result.monitor, message)


def _merged(lines: list[Line]) -> list[Line]:
    """A table that is empty or cannot be read says so once, not once for each monitor."""
    alike: dict[tuple[Status, str], dict[str, None]] = {}
    for line in lines:
        whole = line.status in (Status.error, Status.no_data) and not line.message[0].isdigit()
        alike.setdefault((line.status, line.message if whole else f"{line.monitor}\0{line.message}"), {})[
            line.monitor
        ] = None
    return [
        Line(
            status,
            next(iter(names)) if len(names) == 1 else count(len(names), "monitor"),
            key.rpartition("\0")[2],
        )
        for (status, key), names in alike.items()
    ]


def _worst_first(reading: Reading, indices: Any) -> Any:
    if not len(indices):
        return indices
    values = reading.values.astype(float)
    lower, upper = (
        np.nan if edge is None else np.asarray(edge, float)
        for edge in (reading.band.lower, reading.band.upper)
    )
    beyond = np.where(reading.judged, np.fmax(lower - values, values - upper), reading.fails)
    return indices[np.argsort(-beyond[indices], kind="stable")]


def _spread(reading: Reading, indices: Any) -> str:
    values = reading.values[indices]
    ends = reading.results([indices[values.argmin()], indices[values.argmax()]])
    unit = "%" if reading.measure.threshold.mode == "percentage" else ""
    shown = dict.fromkeys(
        f"{figure(end.value, (end.lower, end.upper))}{unit}" for end in ends if end.value is not None
    )
    return f"{reading.measure.name} {' to '.join(shown)}"


def terminal(readings: Sequence[Reading]) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    parts: list[RenderableType] = []
    for heading, lines in sections(readings).items():
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        table.add_column(no_wrap=True)
        table.add_column(max_width=26, overflow="fold")
        table.add_column(overflow="fold")
        for line in lines:
            status = Text(line.status.name, COLOURS[line.status.name])
            table.add_row(status, Text(printable(line.monitor)), Text(printable(line.message)))
        parts += [Text(printable(heading), "bold"), table, Text()]
    return Group(*parts, Text(summary(readings), "bold"))


def notebook(readings: Sequence[Reading], notes: Sequence[str]) -> str:
    left = 'style="text-align:left"'
    rows = []
    for heading, lines in sections(readings).items():
        rows.append(f'<tr><th colspan="3" {left}>{escape(heading)}</th></tr>')
        for line in lines:
            status = (
                f'<b style="color:{_WEB_COLOURS.get(line.status.name, "inherit")}">{line.status.name}</b>'
            )
            cells = (status, f"<code>{escape(line.monitor)}</code>", escape(line.message))
            rows.append(f"<tr>{''.join(f'<td {left}>{cell}</td>' for cell in cells)}</tr>")
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    # Without these classes, a notebook would typeset what stands between two dollar signs.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><p><b>{summary(readings)}</b></p><table>{"".join(rows)}</table>{footer}</div>'
