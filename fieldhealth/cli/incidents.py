"""The commands under `fieldhealth incidents`."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.common import SETTINGS, Format, Level, OneTable, ProjectOptions, add_command
from fieldhealth.core.text import counted, printable, to_json
from fieldhealth.results.display import Row, changes_text, monitor_text, rows_text, time_text, when_text

Ids = Annotated[list[int] | None, Argument(metavar="ID", help="Or choose them by the options.", show_default=False)]
OfMonitor = Annotated[str | None, Option("--monitor", metavar="NAME", help="Those of this monitor.")]
OfLevel = Annotated[Level | None, Option("--level", help="Those of this level.")]
Author = Annotated[str | None, Option(metavar="NAME", help="By default, your user name.")]
OutFile = Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="All of them: .csv, .parquet, .jsonl.")]


def list_(
    options: ProjectOptions,
    table: OneTable = None,
    monitor: OfMonitor = None,
    level: OfLevel = None,
    status: Annotated[Literal["open", "acknowledged", "muted", "resolved"] | None, Option(help="Only these.")] = None,
    all: Annotated[bool, Option("--all", help="Resolved ones too.")] = False,
    format: Format = "table",
) -> None:
    """List the unresolved incidents."""
    store = options.open_store(table=table, monitor=monitor)
    print_incidents(store.incidents(table, monitor=monitor, level=level, status=status, all=all), format)


def print_incidents(incidents: Sequence[Row], format: output.Format) -> None:
    columns: output.Columns = {
        "id": "id",
        "status": lambda row: "level shift" if row["level_shift"] and row["status"] == "open" else row["status"],
        "level": "level",
        "table": "table",
        "monitor": monitor_text,
        "scans": "occurrences",
    }
    output.listing(incidents, format, columns, "No incidents.")


def show(options: ProjectOptions, id: int, format: Format = "table") -> None:
    """Show an incident and what happened to it."""
    incident = options.open_store().incident(id)
    if format == "json":
        print(to_json(incident))
        return
    status = incident["status"]
    if incident["level_shift"]:
        status += ", level shift"
    if incident["muted_until"]:
        status += f" until {time_text(incident['muted_until'])} UTC"
    print(printable(f"Incident {id}: {incident['table']}, {monitor_text(incident)}"))
    print(f"{status}, {incident['level']}, failed in {counted(incident['occurrences'], 'scan')}")
    print(printable(incident["message"]), end="\n\n")
    replaced = "Its results were replaced by a later scan."
    output.listing(incident["results"][:10], format, {"when": when_text, "result": "message"}, replaced)
    print()
    if incident["samples"]:
        print("Some failing rows:")
        output.rows(incident["samples"], format, null="null")
        print()
    if incident["changes"]:
        _print_changes(incident["changes"])
    events = [event for event in incident["events"] if event["event"] != "repeated"]
    output.listing(events, format, {"time (UTC)": lambda row: time_text(row["time"]), "by": "author", "event": _event})
    if incident["status"] != "resolved":
        _print_next_steps(incident)


def _event(row: Row) -> str:
    return row["event"] if row["event"] == "opened" or not row["detail"] else f"{row['event']}: {row['detail']}"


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


def _print_next_steps(incident: Row) -> None:
    test, table = incident["result"]["test"], printable(shlex.quote(incident["table"]))
    if incident["cause"] == "error":
        command = "collect" if test == "collect" else f"run {table} --dry-run"
    elif incident["samples"] or test in ("average", "min", "max"):
        command = f"incidents explain {incident['id']}"
    else:
        command = f"incidents ack {incident['id']}"
    print(f"\nNext: fieldhealth {command}")
    if incident["cause"] != "error" and test != "collect":
        print(f"Once the data is mended: fieldhealth run {table}")


def _triage(action: str) -> Callable[..., None]:
    """Make the command that calls the store's method of this name."""

    def command(
        options: ProjectOptions,
        ids: Ids = None,
        duration: Annotated[
            str | None, Option("--for", metavar="SPAN", help="Such as 4h.", hidden=action != "mute")
        ] = None,
        table: Annotated[str | None, Option("--table", metavar="NAME", help="Those of this table.")] = None,
        monitor: OfMonitor = None,
        level: OfLevel = None,
        all: Annotated[bool, Option("--all", help="All that are unresolved.")] = False,
        note: Annotated[str, Option("--note", "-m", metavar="TEXT", help="Kept with the change.")] = "",
        author: Author = None,
        format: Format = "table",
    ) -> None:
        if bool(ids) == any((table, monitor, level, all)):
            raise typer.BadParameter("give either ids, or any of --table, --monitor, --level and --all")
        if (duration is None) == (action == "mute"):
            raise typer.BadParameter("mute, and only mute, takes --for, such as --for 1d")
        store = options.open_store(table=table, monitor=monitor)
        # Acknowledging a muted incident would end its mute, so a filter selects only the open ones.
        status = "open" if action == "acknowledge" else None
        ids = ids or [row["id"] for row in store.incidents(table, monitor=monitor, level=level, status=status)]
        if duration is None:
            getattr(store, action)(ids, note=note, author=author)
        else:
            store.mute(ids, duration, note=note, author=author)
        changed = set(ids)
        print_incidents([row for row in store.incidents(table, all=True) if row["id"] in changed], format)
        output.notes(store.undelivered)

    return command


def comment(options: ProjectOptions, id: int, text: str, author: Author = None, format: Format = "table") -> None:
    """Add a comment to an incident's audit trail."""
    store = options.open_store()
    store.comment(id, text, author=author)
    output.answer(format, store.incident(id), f"The comment is added to incident {id}.")


def feedback(
    options: ProjectOptions,
    id: int,
    false_alarm: Annotated[bool, Option("--false-alarm", help="Make its values normal, and resolve it.")] = False,
    confirmed: Annotated[bool, Option("--confirmed", help="Keep its values out of the baseline for good.")] = False,
    author: Author = None,
    format: Format = "table",
) -> None:
    """Tell a learned band whether it was right."""
    if false_alarm == confirmed:
        raise typer.BadParameter("give either --false-alarm or --confirmed")
    store = options.open_store()
    outcome = store.feedback(id, "confirmed" if confirmed else "false_alarm", author=author)
    state = "confirmed" if confirmed else "resolved as a false alarm"
    output.answer(format, store.incident(id), f"Incident {id} is {state}: {outcome}.")


def rows(options: ProjectOptions, id: int, out: OutFile = None, format: Format = "table") -> None:
    """Show some failing rows, or export them all."""
    if out:
        exported = options.project().export_rows(id, out)
        output.answer(format, exported, f"Wrote {counted(exported['rows'], 'row')} to {out}.")
        output.notes(exported["notes"])
    else:
        samples = options.open_store().incident(id)["samples"]
        output.rows(samples, format, null="null")
        hint = "-o FILE reads all that fail from the source" if samples else f"try: fieldhealth incidents explain {id}"
        output.log(f"The incident has kept {counted(len(samples), 'row')}; {hint}")


def explain(options: ProjectOptions, id: int, format: Format = "table") -> None:
    """Find what the failing rows have in common."""
    explanation = options.project().explain(id)
    output.answer(format, explanation, printable(explanation["text"]))


app = typer.Typer(help="List, triage and explain incidents.", **SETTINGS)
add_command(app, list_, "list")
add_command(app, show)
add_command(app, _triage("acknowledge"), "ack", "Say that somebody is on it; reminders stop.")
add_command(app, _triage("mute"), "mute", "Send nothing about it for a time.")
add_command(app, _triage("reopen"), "reopen", "Take an acknowledgement or a mute back.")
add_command(app, _triage("resolve"), "resolve", "Resolve it by hand.")
for function in (comment, feedback, rows, explain):
    add_command(app, function)
