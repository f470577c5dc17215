"""Write the events of one alert as a message that a person can read on a phone.

Events that were queued by an earlier release lack some fields, so those are read with `get`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fieldhealth.checks import rank
from fieldhealth.core.text import counted, printable
from fieldhealth.results.display import group_text, since_text, when_text
from fieldhealth.results.symptoms import MISSING_DATA, Symptom, symptom_of

CAUSES_SHOWN, CHILDREN_SHOWN, NAMES_SHOWN, LONGEST_LINE = 5, 2, 3, 240
FINDINGS_SHOWN = 4  # Besides the first.
KINDS = {"opened": "opened", "reminder": "still open", "stopped": "stopped", "resolved": "resolved"}
_SYMPTOMS = {"unreadable": "cannot be read", "empty": "no rows", "short": "too few rows", "late": "late"}
_REASONS = {
    "by_hand": "Resolved by hand.",
    "false_alarm": "A false alarm.",
    "retired": "No longer watched.",
    "accepted": "Accepted as the new normal.",
    "unrepaired": "It has stopped, but its bad windows were never repaired.",
}
# Apprise escapes text for Slack and for mail. Other services would take these for mentions.
_MENTION = re.compile(r"(?<![\w.+-])@(?=\w)|<(?=users/|at>)")

Event = dict[str, Any]
Family = Sequence[Event]  # Events of one type about incidents that share a cause. The first leads.


def title(payload: dict[str, Any]) -> str:
    first = payload["events"][0]
    if first["type"] == "test":
        return "fieldhealth: a test"
    if not first["incident"]["id"]:
        return "The store works again" if first["type"] == "resolved" else "[critical] The store cannot be used"
    family, *others = _families(payload["events"])
    text = _headline(family)
    if others:
        kinds = Counter(other[0]["type"] for other in others)
        text += f" (+ {', '.join(f'{kinds[kind]:,} {word}' for kind, word in KINDS.items() if kinds[kind])})"
    return _safe_line(text if family[0]["type"] == "resolved" else f"[{_level(family)}] {text}")


def body(payload: dict[str, Any], options: str, longest: int | None) -> str:
    """`options` is what a command needs to find the project.

    To fit into `longest` characters, lines are left out from the end, but never the first two.
    """
    first = payload["events"][0]
    if not first["incident"]["id"]:  # A test or a fault of the store, which has no incident to look up.
        return printable(first["result"]["message"])
    families = _families(payload["events"])
    lines = list(_paragraph(families[0]))  # The title is its headline.
    for family in families[1:CAUSES_SHOWN]:
        level = "" if family[0]["type"] == "resolved" else f"[{_level(family)}] "
        lines += ["", level + _headline(family), *_paragraph(family)]
    if rest := [event for family in families[CAUSES_SHOWN:] for event in family]:
        kinds = Counter(event["type"] for event in rest)
        totals = ", ".join(f"{kinds[kind]:,} more {word}" for kind, word in KINDS.items() if kinds[kind])
        lines += ["", f"And {totals}, in {_listed(_tables(rest))}."]
    lines = [*map(_safe_line, lines), ""]
    ending = [_safe_line(f"Next: fieldhealth incidents show {families[0][0]['incident']['id']}{options}")]
    if longest is not None and len("\n".join(lines + ending)) > longest:
        ending.insert(0, "(shortened)")
        while len(lines) > 2 and len("\n".join(lines + ending)) > longest:
            lines.pop()
    return "\n".join(lines + ending)


def symptom(event: Event) -> Symptom:
    incident, result = event["incident"], event["result"]
    has = incident["monitor"] is not None, bool(incident["group"])
    return symptom_of(incident["cause"], *has, result["test"], result["metric"], result["value"], result["lower"])


def _families(events: Sequence[Event]) -> list[Family]:
    """The most urgent comes first. A family is led by its parent, or without that by its worst incident."""
    found: dict[tuple[str, int], list[Event]] = {}
    events = [each for event in events for each in (event, *event.get("related", ()))]
    for event in sorted(events, key=lambda it: (-rank(it["incident"]["level"]), -_distance_from_band(it["result"]))):
        incident = event["incident"]
        family = found.setdefault((event["type"], incident.get("parent") or incident["id"]), [])
        family.insert(len(family) if incident.get("parent") else 0, event)

    def urgency(family: Family) -> tuple[int, ...]:
        kind = family[0]["type"]
        return kind == "resolved", kind == "stopped", -rank(_level(family)), kind == "reminder", -len(_tables(family))

    return sorted(found.values(), key=urgency)


def _headline(family: Family) -> str:
    """What broke and since when, such as "orders and 7 more tables: no rows since 26 Dec"."""
    lead, incident = family[0], family[0]["incident"]
    where = incident["table"][: LONGEST_LINE // 3]
    if more := len(_tables(family)) - 1:
        where += f" and {counted(more, 'more table')}"
    what = _SYMPTOMS.get(symptom(lead))
    if lead["type"] in ("stopped", "resolved"):
        state = "Resolved" if lead["type"] == "resolved" else "Stopped, not repaired"
        return f"{state}: {where} ({what or incident['monitor']})"
    what = what or f"{incident['monitor']} {'cannot run' if incident['cause'] == 'error' else 'fails'}"
    if (groups := sum(_same_monitor(event, lead) for event in family)) > 1:
        what += f" in {groups:,} groups"
    since = f" {since_text(incident)}" if incident.get("since") else ""
    return f"{'Still open: ' if lead['type'] == 'reminder' else ''}{where}: {what}{since}"


def _paragraph(family: Family) -> Iterator[str]:
    """How much is wrong, the likely cause, the owner and the runbook."""
    lead, *children = family
    incident = lead["incident"]
    yield _finding(lead, incident["table"] if len(_tables(family)) > 1 and symptom(lead) != "unreadable" else "")
    others = lead["result"].get("findings", ())[1:] if lead["type"] != "resolved" else ()
    yield from (f"- {finding['message']}" for finding in others[:FINDINGS_SHOWN])
    if len(others) > FINDINGS_SHOWN:
        yield f"- and {counted(len(others) - FINDINGS_SHOWN, 'more finding')}"
    windows = [when_text({"window": window}) for window in incident.get("windows", ())]
    if lead["type"] == "stopped":
        found = "Found late. " if lead.get("is_news") else ""
        yield f"{found}Newer data passes. Still bad: {_listed(windows) or when_text(lead['result'])}"
    elif lead["type"] != "resolved" and len(windows) > 1:
        yield f"{len(windows):,} bad windows: {_listed(windows)}"
    shown = [it for it in children if _is_telling(it, lead)][:CHILDREN_SHOWN] if lead["type"] != "resolved" else []
    for child in shown:
        yield f"- {_finding(child, _name(child, lead))}"
    if rest := [child for child in children if not any(child is it for it in shown)]:
        noun = "more group" if all(_same_monitor(it, lead) for it in rest) else "related incident"
        where = "" if _tables(rest) == [incident["table"]] else f" in {_listed(_tables(rest))}"
        yield f"- and {counted(len(rest), noun)}{where}"
    if lead["type"] == "resolved":
        if survivors := lead.get("outlived_by"):
            yield f"Not over yet: {_listed([f'incident {id}' for id in survivors])}"
        return
    owners = [event["incident"].get("owner") for event in family]
    details = {
        "Likely cause": _likely_cause(family),
        "Owner": _listed(list(dict.fromkeys(filter(None, owners)))),
        "Runbook": _first(family, "runbook"),
        "About": incident.get("description"),
        "Tags": ", ".join(incident.get("tags", ())),
    }
    yield from (f"{label}: {' '.join(text.split())}" for label, text in details.items() if text)


def _finding(event: Event, name: str) -> str:
    incident = event["incident"]
    message = _REASONS.get(incident["resolution"]) or event["result"]["message"]
    if incident["resolution"] == "recovered" and incident["monitor"] is None:
        message = "it can be read again" if incident["cause"] == "error" else "it has its rows now"
    about = ", ".join(filter(None, (name, group_text(incident["group"])[: LONGEST_LINE // 3])))
    return f"{about}: {message}" if about else message


def _name(child: Event, lead: Event) -> str:
    """What sets a child apart from the incident that leads."""
    own, leading = child["incident"], lead["incident"]
    name = ", ".join(own[key] for key in ("table", "monitor") if own[key] and own[key] != leading[key])
    return f"[{own['level']}] {name}".rstrip() if rank(own["level"]) > rank(leading["level"]) else name


def _same_monitor(one: Event, other: Event) -> bool:
    """Whether they are about groups of one monitor."""
    own, others = one["incident"], other["incident"]
    return bool(own["group"]) and (own["table"], own["monitor"]) == (others["table"], others["monitor"])


def _is_telling(child: Event, lead: Event) -> bool:
    """A child is worth a line if it says more than that rows are missing, or is more serious than its parent."""
    return symptom(child) in ("bad", "short") or rank(child["incident"]["level"]) > rank(lead["incident"]["level"])


def _likely_cause(family: Family) -> str | None:
    incident, kind, tables = family[0]["incident"], symptom(family[0]), _tables(family)
    if incident.get("parent"):
        return f"the same as incident {incident['parent']}"
    if len(tables) == 1:
        return {"empty": "a missed load", "late": "a missed load", "short": "a partial load"}.get(kind)
    if kind == "unreadable":
        return "their database or folder is missing or down"
    missing = _tables(event for event in family if symptom(event) in MISSING_DATA)
    if len(missing) > 1:
        return f"a missed load, as {len(missing):,} tables lack new rows at once"
    state = "lacks new rows" if missing else "has the fault too"
    return f"{incident['table']} is upstream of the rest, and {state}"


def _first(family: Family, key: str) -> str | None:
    return next(filter(None, (event["incident"].get(key) for event in family)), None)


def _level(family: Family) -> str:
    return str(max((event["incident"]["level"] for event in family), key=rank))


def _tables(events: Iterable[Event]) -> list[str]:
    return list(dict.fromkeys(event["incident"]["table"] for event in events))


def _listed(names: Sequence[str]) -> str:
    """Such as "a, b, c and 5 more"."""
    if len(names) > NAMES_SHOWN + 1:
        names = [*names[:NAMES_SHOWN], f"{len(names) - NAMES_SHOWN:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _distance_from_band(result: dict[str, Any]) -> float:
    value, lower, upper = (None if result[key] is None else float(result[key]) for key in ("value", "lower", "upper"))
    if value is None:
        return 0
    return max(0 if lower is None else lower - value, 0 if upper is None else value - upper)


def _safe_line(line: str) -> str:
    """Shorten the line, and make sure that it mentions nobody."""
    line = printable(line if len(line) <= LONGEST_LINE else f"{line[: LONGEST_LINE - 3]}...")
    return _MENTION.sub(lambda found: f"{found[0]}\N{ZERO WIDTH SPACE}", line)
