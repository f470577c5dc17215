"""The events of one delivery as a message that a person can read on a phone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from fieldhealth.checks import rank
from fieldhealth.display import group_text, when_text
from fieldhealth.text import count, printable

MONITORS_SHOWN, GROUPS_SHOWN, LINE = 10, 3, 240
KINDS = {"opened": "opened", "reminder": "still open", "resolved": "resolved"}
_REASONS = {"by_hand": "Resolved by hand.", "false_alarm": "A false alarm.", "retired": "No longer watched."}
# Apprise escapes text for Slack and for mail. Other services would take these for mentions.
_MENTION = re.compile(r"(?<![\w.+-])@(?=\w)|<(?=users/|at>)")

Event = dict[str, Any]


def message(payload: dict[str, Any], options: str) -> tuple[str, str]:
    """A title and a body. `options` is what a command needs to find the project."""
    if payload["events"][0]["type"] == "test":
        return "fieldhealth: a test", payload["events"][0]["result"]["message"]
    events = sorted(payload["events"], key=lambda event: (-rank(event["incident"]["level"]), -_excess(event["result"])))
    kinds, first = Counter(event["type"] for event in events), events[0]["incident"]
    totals = ", ".join(f"{count(kinds[kind], 'incident')} {word}" for kind, word in KINDS.items() if kinds[kind])
    lines = [
        line for kind in KINDS if kinds[kind] for line in _section(kind, [it for it in events if it["type"] == kind])
    ]
    lines += [f"and {count(payload['omitted'], 'more change')}", ""] if "omitted" in payload else []
    urgent = next((event["incident"] for event in events if event["type"] != "resolved"), first)
    lines.append(f"Next: fieldhealth incidents show {urgent['id']}{options}")
    title = (
        f"[{urgent['level']}] {first['table']}: {totals}"
        if set(kinds) != {"resolved"}
        else f"{first['table']}: {totals}"
    )
    return _harmless(title), "\n".join(map(_harmless, lines))


def _section(kind: str, events: Sequence[Event]) -> Iterator[str]:
    by_monitor: dict[str, list[Event]] = {}
    for event in events:
        by_monitor.setdefault(event["incident"]["monitor"] or f"the table {event['incident']['table']}", []).append(
            event
        )
    for monitor, members in list(by_monitor.items())[:MONITORS_SHOWN]:
        level, when = members[0]["incident"]["level"], when_text(members[0]["result"])
        yield f"{KINDS[kind].capitalize()}: {monitor} ({level}, {when})"
        for event in members[:GROUPS_SHOWN]:
            incident = event["incident"]
            about = filter(None, (f"incident {incident['id']}", group_text(incident["group"])[: LINE // 3]))
            yield f"- {', '.join(about)}: {_REASONS.get(incident['resolution']) or event['result']['message']}"
        if len(members) > GROUPS_SHOWN:
            yield f"- and {count(len(members) - GROUPS_SHOWN, 'more group')}"
        yield ""
    if len(by_monitor) > MONITORS_SHOWN:
        yield from (f"{KINDS[kind].capitalize()}: {count(len(by_monitor) - MONITORS_SHOWN, 'more monitor')}", "")


def _excess(result: dict[str, Any]) -> float:
    value, lower, upper = (None if result[key] is None else float(result[key]) for key in ("value", "lower", "upper"))
    if value is None:
        return 0
    return max(0 if lower is None else lower - value, 0 if upper is None else value - upper)


def _harmless(line: str) -> str:
    line = printable(line if len(line) <= LINE else f"{line[: LINE - 3]}...")
    return _MENTION.sub(lambda found: f"{found[0]}\N{ZERO WIDTH SPACE}", line)
