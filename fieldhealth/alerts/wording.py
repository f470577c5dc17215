"""Write the events of one alert as a message that a person can read on a phone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from fieldhealth.checks import rank
from fieldhealth.core.text import counted, printable
from fieldhealth.results.display import group_text, when_text

MONITORS_SHOWN, GROUPS_SHOWN, LONGEST_LINE = 10, 3, 240
KINDS = {"opened": "opened", "reminder": "still open", "resolved": "resolved"}
_REASONS = {"by_hand": "Resolved by hand.", "false_alarm": "A false alarm.", "retired": "No longer watched."}
# Apprise escapes text for Slack and for mail. Other services would take these for mentions.
_MENTION = re.compile(r"(?<![\w.+-])@(?=\w)|<(?=users/|at>)")

Event = dict[str, Any]


def title(payload: dict[str, Any]) -> str:
    events = payload["events"]
    if events[0]["type"] == "test":
        return "fieldhealth: a test"
    kinds = Counter(event["type"] for event in events)
    totals = ", ".join(f"{counted(kinds[kind], 'incident')} {word}" for kind, word in KINDS.items() if kinds[kind])
    text = f"{events[0]['incident']['table']}: {totals}"
    levels = [event["incident"]["level"] for event in events if event["type"] != "resolved"]
    return _safe_line(f"[{max(levels, key=rank)}] {text}" if levels else text)


def incident_title(incident: dict[str, Any]) -> str:
    """The name of an incident's alert in an on-call service."""
    about = filter(None, (incident["table"], incident["monitor"], group_text(incident["group"])))
    return _safe_line(f"[{incident['level']}] {', '.join(about)}")


def body(payload: dict[str, Any], options: str, longest: int | None) -> str:
    """`options` is what a command needs to find the project.

    To fit into `longest` characters, lines are left out from the end, but never the first incident's.
    """
    first = payload["events"][0]
    if not first["incident"]["id"]:  # A test or a fault of the store, which has no incident to look up.
        return printable(first["result"]["message"])
    events = sorted(
        payload["events"], key=lambda event: (-rank(event["incident"]["level"]), -_distance_from_band(event["result"]))
    )
    lines: list[str] = []
    for kind in KINDS:
        lines += map(_safe_line, _section(kind, [event for event in events if event["type"] == kind]))
    urgent = next((event for event in events if event["type"] != "resolved"), events[0])
    ending = [_safe_line(f"Next: fieldhealth incidents show {urgent['incident']['id']}{options}")]
    if longest is not None and len("\n".join(lines + ending)) > longest:
        ending.insert(0, "(shortened)")
        while len(lines) > 2 and len("\n".join(lines + ending)) > longest:
            lines.pop()
    return "\n".join(lines + ending)


def _section(kind: str, events: Sequence[Event]) -> Iterator[str]:
    by_monitor: dict[str, list[Event]] = {}
    for event in events:
        monitor = event["incident"]["monitor"] or f"the table {event['incident']['table']}"
        by_monitor.setdefault(monitor, []).append(event)
    for monitor, members in list(by_monitor.items())[:MONITORS_SHOWN]:
        level, when = members[0]["incident"]["level"], when_text(members[0]["result"])
        yield f"{KINDS[kind].capitalize()}: {monitor} ({level}, {when})"
        for event in members[:GROUPS_SHOWN]:
            incident = event["incident"]
            about = filter(None, (f"incident {incident['id']}", group_text(incident["group"])[: LONGEST_LINE // 3]))
            yield f"- {', '.join(about)}: {_REASONS.get(incident['resolution']) or event['result']['message']}"
        if len(members) > GROUPS_SHOWN:
            yield f"- and {counted(len(members) - GROUPS_SHOWN, 'more group')}"
        yield ""
    if len(by_monitor) > MONITORS_SHOWN:
        yield from (f"{KINDS[kind].capitalize()}: {counted(len(by_monitor) - MONITORS_SHOWN, 'more monitor')}", "")


def _distance_from_band(result: dict[str, Any]) -> float:
    value, lower, upper = (None if result[key] is None else float(result[key]) for key in ("value", "lower", "upper"))
    if value is None:
        return 0
    return max(0 if lower is None else lower - value, 0 if upper is None else value - upper)


def _safe_line(line: str) -> str:
    """Shorten the line, and make sure that it mentions nobody."""
    line = printable(line if len(line) <= LONGEST_LINE else f"{line[: LONGEST_LINE - 3]}...")
    return _MENTION.sub(lambda found: f"{found[0]}\N{ZERO WIDTH SPACE}", line)
