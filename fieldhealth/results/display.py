"""A run as people read it: failures first, and the groups that are fine folded into one line."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from fieldhealth.core.text import age_text, as_text, counted, format_number, printable
from fieldhealth.core.windows import Window
from fieldhealth.metrics import Age
from fieldhealth.results.readings import LEARNING, STATUSES, Reading
from fieldhealth.thresholds import Values

if TYPE_CHECKING:
    from rich.console import RenderableType

GROUPS_SHOWN = 10
COLOURS = {"error": "magenta", "failed": "red", "no_data": "yellow", "learning": "cyan", "passed": "green"}
_WEB_COLOURS = {"error": "#b83dba", "failed": "#d93025", "no_data": "#b07500", "passed": "#1e8e3e"}


@dataclass(frozen=True)
class Line:
    status: str
    monitor: str
    message: str


def sections(readings: Iterable[Reading]) -> dict[str, list[Line]]:
    """The lines under each heading, which is a table and a window."""
    headed: dict[str, list[Reading]] = {}
    for reading in readings:
        headed.setdefault(heading(reading), []).append(reading)
    found = {title: sorted(_section(members), key=_urgency) for title, members in headed.items()}
    return dict(sorted(found.items(), key=lambda section: _urgency(section[1][0])))


def heading(reading: Reading) -> str:
    return f"{reading.table}, {window_text(reading.window)}" if reading.window else reading.table


def summary(readings: Sequence[Reading]) -> str:
    if not readings:
        return "Nothing was due."
    totals = np.bincount(np.concatenate([reading.status for reading in readings]))
    return ", ".join(f"{total:,} {name}" for name, total in zip(STATUSES, totals, strict=False) if total)


def value_text(value: Any) -> str:
    return "null" if value is None else f'"{value}"' if value in ("", "null") else as_text(value)


def group_text(group: dict[str, Any] | None) -> str:
    return ", ".join(f"{column}={value_text(value)}" for column, value in (group or {}).items())


def window_text(window: Window) -> str:
    start, end = window.start, window.end
    if start.time() == end.time() == time():
        last = end.date() - timedelta(1)
        return str(last) if last == start.date() else f"{start.date()} to {last}"
    clock = "%H:%M:%S" if end - start < timedelta(minutes=1) else "%H:%M"
    return f"{start:%Y-%m-%d {clock}} to {end:{'' if start.date() == end.date() else '%Y-%m-%d '}{clock}}"


def when_text(result: Mapping[str, Any]) -> str:
    """Of a result as JSON has it: its window, else its time."""
    if result["window"]:
        return window_text(Window.from_dict(result["window"]))
    at = result.get("at")
    return f"{datetime.fromisoformat(at):%Y-%m-%d %H:%M}".removesuffix(" 00:00") if at else "all records"


def rendered(renderable: Any, notes: Iterable[str]) -> str:
    """What a terminal would show, without colours."""
    from rich.console import Console

    Console(file=(text := io.StringIO()), color_system=None, force_jupyter=False).print(renderable)
    lines = (*text.getvalue().splitlines(), *(f"note: {printable(note)}" for note in notes))
    return "\n".join(line.rstrip() for line in lines)


def changes_text(changes: dict[str, Any]) -> str:
    """What stands above an incident's commits."""
    good, listed = changes["last_good_version"], len(changes["commits"])
    if good is None:
        return "No earlier scan passed; these are the last commits"
    total = changes["version"] - good
    told = f"{counted(total, 'commit') if total else 'No commit'} since the last good scan, at version {good}"
    return f"{told}; the last {listed}" if listed < total else told


def rows_text(commit: dict[str, Any]) -> str:
    return ", ".join(f"{commit[f'rows_{it}']:,} {it}" for it in ("added", "updated", "deleted") if commit[f"rows_{it}"])


def _urgency(line: Line) -> int:
    return STATUSES.index(line.status)


def _section(readings: Sequence[Reading]) -> Iterator[Line]:
    """A table that is empty or cannot be read says so once, not once for each monitor."""
    shared: dict[tuple[str, str], dict[str, None]] = {}
    windowed = any(it.window and it.monitor.windowed for it in readings)
    for reading in readings:
        whole = windowed and reading.monitor.by_window and not reading.monitor.timestamp
        for line in _lines(reading):
            if reading.groups.columns or reading.judged[0]:
                yield replace(line, message=f"in all records: {line.message}") if whole else line
            else:
                shared.setdefault((line.status, line.message), {})[line.monitor] = None
    for (status, message), names in shared.items():
        yield Line(status, next(iter(names)) if len(names) == 1 else counted(len(names), "monitor"), message)


def _lines(reading: Reading) -> Iterator[Line]:
    for code in np.bincount(reading.status).nonzero()[0].tolist():
        status, title, indices = STATUSES[code], reading.monitor.title, np.flatnonzero(reading.status == code)
        if code >= LEARNING:
            groups = f" in {counted(len(indices), 'group')}" if reading.groups.columns else ""
            yield Line(status, title, f"{_spread(reading, indices)}{groups}")
            continue
        for result in reading.results(_worst_first(reading, indices)[:GROUPS_SHOWN].tolist()):
            group = f"{group_text(result.group)}: " if result.group else ""
            incident = f" (incident {result.incident})" if result.incident else ""
            yield Line(status, title, f"{group}{result.message}{incident}")
        if len(indices) > GROUPS_SHOWN:
            yield Line(status, title, f"and {counted(len(indices) - GROUPS_SHOWN, 'more group')}")


def _worst_first(reading: Reading, indices: Values) -> Values:
    values, edges = reading.values.astype(float), (reading.band.lower, reading.band.upper)
    lower, upper = (np.asarray(np.nan if edge is None else edge, float) for edge in edges)
    with np.errstate(all="ignore"):
        beyond = np.where(reading.judged, np.fmax(lower - values, values - upper), reading.fails)
    return np.asarray(indices[np.argsort(-beyond[indices], kind="stable")])


def _spread(reading: Reading, indices: Values) -> str:
    values, measure = reading.values[indices], reading.measure
    ends = reading.results([indices[values.argmin()], indices[values.argmax()]])
    shown = (f"{format_number(end.value or 0, (end.lower, end.upper))}{measure.unit}" for end in ends)
    name = measure.noun.replace("_", " ")
    numbers = " to ".join(dict.fromkeys(shown))
    if reading.detail:
        return reading.detail
    if isinstance(measure.metric, Age):
        return f"{' to '.join(dict.fromkeys(map(age_text, (values.min(), values.max()))))} old"
    if not measure.needs_rows:
        return f"{numbers} row{'' if numbers == '1' else 's'}"
    return f"{name} {numbers}" if name == measure.name.replace("_", " ") else f"{numbers} {name}"


def terminal(readings: Sequence[Reading], total: str = "") -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    parts: list[RenderableType] = []
    for title, lines in sections(readings).items():
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        table.add_column(no_wrap=True)
        table.add_column(max_width=40, overflow="fold")
        table.add_column(overflow="fold")
        for line in lines:
            status = Text(line.status, COLOURS[line.status])
            table.add_row(status, Text(printable(line.monitor)), Text(printable(line.message)))
        parts += [Text(printable(title), "bold"), table, Text()]
    return Group(*parts, Text(total or summary(readings), "bold"))


def notebook(readings: Sequence[Reading], notes: Sequence[str]) -> str:
    left = 'style="text-align:left"'
    rows = []
    for title, lines in sections(readings).items():
        rows.append(f'<tr><th colspan="3" {left}>{escape(title)}</th></tr>')
        for line in lines:
            status = f'<b style="color:{_WEB_COLOURS.get(line.status, "inherit")}">{line.status}</b>'
            cells = (status, f"<code>{escape(line.monitor)}</code>", escape(line.message))
            rows.append(f"<tr>{''.join(f'<td {left}>{cell}</td>' for cell in cells)}</tr>")
    body = f"<p><b>{summary(readings)}</b></p><table>{''.join(rows)}</table>"
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return as_it_is(body + footer)


def as_it_is(html: str) -> str:
    """Without these classes, a notebook would typeset what stands between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
