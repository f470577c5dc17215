"""What `fieldhealth incidents show` prints: first what broke and since when, and last what to do."""

from fieldhealth.cli import output
from fieldhealth.core.text import counted, printable
from fieldhealth.results.display import (
    Row,
    changes_text,
    event_text,
    failing_windows_text,
    headline,
    is_called_normal,
    monitor_text,
    rows_text,
    run_command,
    since_text,
    time_text,
    when_text,
)

RESULTS_LISTED = 10


def print_details(incident: Row) -> None:
    _print_summary(incident)
    if len(findings := incident["result"].get("findings", ())) > 1:
        print(f"{len(findings)} findings, {when_text(incident['result'])}:")
        print(*(f"- {printable(finding['message'])}" for finding in findings), sep="\n", end="\n\n")
    replaced = "Its results were replaced by a later scan."
    results = incident["results"]
    if len(findings) > 1:
        listed = [finding["message"] for finding in findings]
        results = [it for it in results if it["message"] not in listed or it["window"] != incident["result"]["window"]]
    if results or len(findings) < 2:
        output.listing(results[:RESULTS_LISTED], "table", {"when": when_text, "result": "message"}, replaced)
        print()
    if incident["samples"]:
        print("Some failing rows:")
        output.rows(incident["samples"], "table", null="null")
        print()
    if incident["changes"]:
        _print_changes(incident["changes"])
    if incident["child_incidents"]:
        _print_children(incident["child_incidents"])
    events = [event for event in incident["events"] if event["event"] != "repeated"]
    output.listing(
        events, "table", {"time (UTC)": lambda row: time_text(row["time"]), "by": "author", "event": event_text}
    )
    if incident["status"] != "resolved":
        _print_next_steps(incident)
    elif is_called_normal(incident):
        print(f"\nTo take this back: fieldhealth incidents reopen {incident['id']}")


def _print_summary(incident: Row) -> None:
    status, parent = incident["status"], incident["parent_incident"]
    if incident["resolution"]:
        status += f" ({incident['resolution'].replace('_', ' ')})"
    if status == "muted":
        status += f" until {time_text(incident['muted_until'])} UTC"
    print(printable(f"Incident {incident['id']}: {incident['table']}, {since_text(incident)}"))
    print(printable(headline(incident)))
    print(f"{status}, {incident['level']}, failed in {counted(incident['occurrences'], 'scan')}", end="\n\n")
    facts = {
        "Monitor": incident["monitor"],
        "Owner": incident["owner"],
        "Tags": ", ".join(incident["tags"]),
        "Description": incident["description"],
        "Runbook": incident["runbook"],
        "Look first at": parent and f"incident {parent['id']}: {parent['table']}, {monitor_text(parent)}",
        "Unrepaired": failing_windows_text(incident),
    }
    for label, text in facts.items():
        if text:
            print(f"{label}: " + "\n  ".join(map(printable, text.splitlines())))
    if any(facts.values()):
        print()


def _print_changes(changes: Row) -> None:
    columns: output.Columns = {
        "version": "version",
        "time (UTC)": lambda row: row["timestamp"] and time_text(row["timestamp"]),
        "operation": "operation",
        "by": lambda row: row["user_name"] or row["engine"],
        "rows": rows_text,
    }
    print(changes_text(changes) + (":" if changes["commits"] else "."))
    if changes["commits"]:
        output.listing(changes["commits"], "table", columns)
    print()


def _print_children(children: list[Row]) -> None:
    print(f"{counted(len(children), 'related incident')}:")
    columns: output.Columns = {key: key for key in ("id", "status", "level", "table")}
    output.listing(children, "table", {**columns, "monitor": monitor_text})
    print()


def _print_next_steps(incident: Row) -> None:
    id, run = incident["id"], run_command(incident)
    if incident["cause"] == "error":
        print(f"\nNext: {run}" if incident["collected"] else f"\nNext: {run} --dry-run")
        return
    can_explain = incident["samples"] or incident["result"]["test"] in ("average", "sum", "min", "max", "watch")
    print()
    if incident["cause"] == "failed" and can_explain:
        print(f"Next: fieldhealth incidents explain {id}")
    elif incident["status"] == "open":
        print(f"Next: fieldhealth incidents ack {id}")
    print(
        f"Once the unrepaired windows are loaded again: {run}"
        if incident["windows"]
        else f"Once the data is mended: {run}"
    )
    if incident["level_shift"] or incident["result"]["metric"] == "changed_count" or "findings" in incident["result"]:
        print(f"If the change is the new normal: fieldhealth incidents accept {id}")
