"""The commands under `fieldhealth incidents`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.common import SETTINGS, Format, Level, OneTable, Owner, ProjectOptions, Tag, add_command
from fieldhealth.cli.incident_details import print_details
from fieldhealth.core.text import counted, printable, to_json
from fieldhealth.results.display import Row, monitor_text, since_text
from fieldhealth.results.incident_list import folded

Status = Literal["open", "acknowledged", "muted", "stopped", "resolved"]
Ids = Annotated[list[int] | None, Argument(metavar="ID", help="Or choose them by the options.", show_default=False)]
OfMonitor = Annotated[str | None, Option("--monitor", metavar="NAME", help="Those of this monitor.")]
OfLevel = Annotated[Level | None, Option("--level", help="Those of this level.")]
Author = Annotated[str | None, Option(metavar="NAME", help="By default, your user name.")]
Note = Annotated[str, Option("--note", "-m", metavar="TEXT", help="Kept with the change.")]
OutFile = Annotated[Path | None, Option("--out", "-o", metavar="FILE", help="All of them: .csv, .parquet, .jsonl.")]


def list_(
    options: ProjectOptions,
    table: OneTable = None,
    monitor: OfMonitor = None,
    level: OfLevel = None,
    owner: Owner = None,
    tag: Tag = None,
    status: Annotated[Status | None, Option(help="Only these.")] = None,
    all: Annotated[bool, Option("--all", help="Resolved ones too.")] = False,
    format: Format = "table",
) -> None:
    """List the unresolved incidents."""
    store = options.open_store(table=table, monitor=monitor)
    found = store.incidents(table, monitor=monitor, level=level, owner=owner, tag=tag, status=status, all=all)
    print_incidents(found, format)


def print_incidents(incidents: Sequence[Row], format: output.Format) -> None:
    """A table folds children into their parents, and JSON has every incident."""
    shown = incidents if format == "json" else folded(incidents)
    columns: output.Columns = {
        "id": "id",
        "status": "status",
        "level": "level",
        "table": "table",
        "monitor": _monitor_and_family,
        "since": lambda row: since_text(row).removeprefix("since "),
        "scans": "occurrences",
        **output.if_filled(shown, "owner"),
    }
    output.listing(shown, format, columns, "No incidents.")
    if len(shown) < len(incidents):
        print(f"{len(incidents):,} incidents in all. fieldhealth incidents show ID lists the related ones.")


def _monitor_and_family(incident: Row) -> str:
    text = monitor_text(incident)
    if incident["monitor"] and incident["cause"] == "error":
        text += " (cannot run)"
    if incident["children"]:
        text += f" +{incident['children']:,} related"
    return f"{text}, see {incident['parent']}" if incident["parent"] else text


def show(options: ProjectOptions, id: int, format: Format = "table") -> None:
    """Show an incident and what happened to it."""
    store = options.open_store()
    incident = store.incident(id)
    if format == "json":
        print(to_json(incident))
        return
    with store.read() as tx:
        context = tx.dashboard.incident_context(incident)
    print_details(incident | context)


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
        owner: Owner = None,
        tag: Tag = None,
        all: Annotated[bool, Option("--all", help="All that are unresolved.")] = False,
        note: Note = "",
        author: Author = None,
        format: Format = "table",
    ) -> None:
        if bool(ids) == any((table, monitor, level, owner, tag, all)):
            raise typer.BadParameter("give either ids, or any of --table, --monitor, --level, --owner, --tag and --all")
        if (duration is None) == (action == "mute"):
            raise typer.BadParameter("mute, and only mute, takes --for, such as --for 1d")
        store = options.open_store(table=table, monitor=monitor)
        # Acknowledging a muted incident would end its mute, so a filter selects only the open ones.
        status = "open" if action == "acknowledge" else None
        if not ids:
            chosen = store.incidents(table, monitor=monitor, level=level, owner=owner, tag=tag, status=status)
            ids = [row["id"] for row in chosen]
        if duration is None:
            getattr(store, action)(ids, note=note, author=author)
        else:
            store.mute(ids, duration, note=note, author=author)
        changed = set(ids)
        print_incidents([row for row in store.incidents(table, all=True) if row["id"] in changed], format)
        output.notes(store.undelivered)

    return command


def accept(options: ProjectOptions, id: int, note: Note = "", author: Author = None, format: Format = "table") -> None:
    """Say that the change is the new normal."""
    store = options.open_store()
    outcome = store.accept(id, note=note, author=author)
    output.answer(format, store.incident(id), f"Incident {id} is accepted: {outcome}.")
    output.notes(store.undelivered)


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
    output.answer(format, explanation, "\n".join(map(printable, explanation["text"].split("\n"))))


app = typer.Typer(name="incidents", help="List, triage and explain incidents.", **SETTINGS)
add_command(app, list_, "list")
add_command(app, show)
add_command(app, _triage("acknowledge"), "ack", "Say that somebody is on it; reminders stop.")
add_command(app, _triage("mute"), "mute", "Send nothing about it for a time.")
add_command(app, _triage("reopen"), "reopen", "Take back an ack, mute, accept or false alarm.")
add_command(app, _triage("resolve"), "resolve", "Resolve it by hand.")
for function in (accept, comment, feedback, rows, explain):
    add_command(app, function)
