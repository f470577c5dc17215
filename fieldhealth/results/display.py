"""The text of values, groups, windows and statuses, shared by the command line, the web page and the alerts.

`fieldhealth --help` imports this module, so heavy libraries are imported only where they are used.
"""

import io
import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from fieldhealth.core.text import age_text, as_text, counted, format_number, printable

if TYPE_CHECKING:
    from fieldhealth.core.windows import Window
    from fieldhealth.results.readings import Reading

COLOURS = {"error": "magenta", "failed": "red", "no_data": "yellow", "learning": "cyan", "passed": "green"}
SPANS_NAMED = 8
_RESOLUTIONS = {
    "by_hand": "resolved by hand",
    "false_alarm": "resolved as a false alarm",
    "accepted": "accepted as normal",
    "unrepaired": "closed without a repair",
    "retired": "closed with its monitor",
}

Row = Mapping[str, Any]


def heading(reading: "Reading") -> str:
    return f"{reading.table}, {window_text(reading.window)}" if reading.window else reading.table


def summary(readings: Sequence["Reading"]) -> str:
    """The number of results with each status, such as "2 failed, 14 passed"."""
    import numpy as np

    from fieldhealth.results.readings import STATUSES

    if not readings:
        return "Nothing was due."
    totals = np.bincount(np.concatenate([reading.status for reading in readings]))
    return ", ".join(f"{total:,} {status}" for status, total in zip(STATUSES, totals, strict=False) if total)


def value_text(value: Any) -> str:
    """A value from a row. Quotes keep the empty text and the text "null" apart from a real null."""
    if value is None:
        return "null"
    return f'"{value}"' if value in ("", "null") else as_text(value)


def group_text(group: Row | None) -> str:
    return ", ".join(f"{column}={value_text(value)}" for column, value in (group or {}).items())


def number_text(value: Any, metric: str = "", bounds: Iterable[Any] = ()) -> str:
    """A measured number in the unit of its metric. It is never rounded onto one of the bounds."""
    if metric == "age_seconds" and math.isfinite(value):
        return age_text(value)
    return format_number(value, bounds) + ("%" if metric.endswith("_percent") else "")


def percent_text(share: float, decimals: int = 1) -> str:
    """A share from 0 to 1 as a percentage, which is never rounded to 0% or 100%."""
    return f"{format_number(100 * share, (0, 100), decimals=decimals)}%"


def rough_percent(part: float, whole: float = 1) -> str:
    """Like `percent_text`, with two digits."""
    return f"{format_number(100 * part / whole, (0, 100), digits=2, decimals=0)}%"


def monitor_text(row: Row) -> str:
    """The monitor and group of a result or an incident. An incident about a whole table has no monitor."""
    name = row["monitor"] or ("(cannot be read)" if row.get("cause") == "error" else "(no rows)")
    return f"{name} {group_text(row['group'])}".rstrip()


def monitor_status(monitor: Row) -> str:
    return (monitor["status"] or "not run") if monitor["enabled"] else "disabled"


def time_text(moment: str | datetime) -> str:
    """A time to the minute, or only the date at midnight."""
    if isinstance(moment, str):
        moment = datetime.fromisoformat(moment)
    return f"{moment:%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def since_text(incident: Row) -> str:
    """When an incident began, such as "since 26 Dec" or "since 26 Dec 14:00". The year is named if it is long ago."""
    since = datetime.fromisoformat(incident["since"])
    year = f" {since.year}" if abs(datetime.now(since.tzinfo) - since) > timedelta(330) else ""
    return f"since {since.day} {since:%b}{year} {since:%H:%M}".removesuffix(" 00:00")


def headline(incident: Row) -> str:
    """What broke, with its group."""
    return f"{group_text(incident['group'])}: {incident['message']}" if incident["group"] else str(incident["message"])


def failing_columns(result: Row) -> list[str]:
    """The columns of an incident's latest failure, which for a watched table has several findings."""
    return list(dict.fromkeys(it["column"] for it in result.get("findings", [result]) if it["column"]))


def resolution_text(resolution: str) -> str:
    """How an incident ended, in words that can stand alone."""
    return _RESOLUTIONS.get(resolution, resolution)


def event_text(event: Row) -> str:
    """A line of an incident's audit trail, such as "resolved by hand: reloaded the day"."""
    what, detail = event["event"].replace("_", " "), "" if event["event"] == "opened" else event["detail"]
    if what == "resolved":
        resolution, _, detail = detail.partition(": ")
        what = resolution_text(resolution)
    elif what == "muted":
        until, _, detail = detail.removeprefix("until ").partition("; ")
        what = f"muted until {time_text(until)} UTC"
    return f"{what}: {detail}" if detail else str(what)


def as_row_count(result: Row) -> dict[str, Any]:
    """A watched table's result as the number of rows in its window, which is what its charts show."""
    band = {} if result["metric"] == "row_count" else {"lower": None, "upper": None}
    return {**result, "metric": "row_count", "value": result["rows"], **band}


def is_called_normal(incident: Row) -> bool:
    """Whether a person has resolved it as no fault, which can be taken back."""
    return incident["resolution"] in ("accepted", "false_alarm")


def failing_windows_text(incident: Row) -> str:
    """The windows that still fail. Those that follow each other are named as one span."""
    if not incident["windows"] or is_called_normal(incident):
        return ""
    spans: list[list[datetime]] = []
    for window in incident["windows"]:
        start, end = datetime.fromisoformat(window["start"]), datetime.fromisoformat(window["end"])
        if spans and start <= spans[-1][1]:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    named = ", ".join(_span_text(*span) for span in spans[:SPANS_NAMED])
    more = f", and {counted(len(spans) - SPANS_NAMED, 'later span')}" if len(spans) > SPANS_NAMED else ""
    return f"{counted(len(incident['windows']), 'window')}: {named}{more}"


def run_command(incident: Row) -> str:
    """The command that looks at an incident's data again."""
    if incident["collected"]:
        return "fieldhealth collect"
    return f"fieldhealth run {printable(shlex.quote(incident['table']))}"


def window_text(window: "Window") -> str:
    return _span_text(window.start, window.end)


def when_text(result: Row) -> str:
    """The window of a stored result, or the time of its scan if it has no window."""
    if window := result["window"]:
        return _span_text(datetime.fromisoformat(window["start"]), datetime.fromisoformat(window["end"]))
    return time_text(result["at"]) if result.get("at") else "all records"


def _span_text(start: datetime, end: datetime) -> str:
    if start.time() == end.time() == time():
        last_day = end.date() - timedelta(1)
        return str(last_day) if last_day == start.date() else f"{start.date()} to {last_day}"
    clock = "%H:%M:%S" if end - start < timedelta(minutes=1) else "%H:%M"
    end_format = clock if start.date() == end.date() else f"%Y-%m-%d {clock}"
    return f"{start:%Y-%m-%d {clock}} to {end:{end_format}}"


def changes_text(changes: Row) -> str:
    """The sentence above the list of an incident's commits."""
    good_version = changes["last_good_version"]
    if good_version is None:
        return "No earlier scan passed; these are the last commits"
    total, listed = changes.get("count", changes["version"] - good_version), len(changes["commits"])
    text = f"{counted(total, 'commit') if total else 'No commit'} since the last good scan, at version {good_version}"
    return f"{text}; the last {listed}" if listed < total else text


def rows_text(commit: Row) -> str:
    counts = {change: commit[f"rows_{change}"] for change in ("added", "updated", "deleted")}
    return ", ".join(f"{rows:,} {change}" for change, rows in counts.items() if rows)


def rendered(renderable: Any, notes: Iterable[str]) -> str:
    """What a terminal would show, without colours."""
    from rich.console import Console

    text = io.StringIO()
    Console(file=text, color_system=None, force_jupyter=False).print(renderable)
    lines = (*text.getvalue().splitlines(), *(f"note: {printable(note)}" for note in notes))
    return "\n".join(line.rstrip() for line in lines)


def without_mathjax(html: str) -> str:
    """Keep a notebook from typesetting the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
