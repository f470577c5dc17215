"""The commands under `fieldhealth incidents`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from fieldhealth.cli import listings, output
from fieldhealth.cli.common import SETTINGS, As, OneTable, ProjectOptions, handled, placed
from fieldhealth.core.text import counted, printable, to_json

if TYPE_CHECKING:
    from fieldhealth.store import Store

app = typer.Typer(help="List, triage and explain incidents.", **SETTINGS)

Ids = Annotated[list[int] | None, Argument(metavar="ID", help="Or choose them by the options.", show_default=False)]
OfTable = Annotated[str | None, Option("--table", metavar="NAME", help="Those of this table.")]
OfMonitor = Annotated[str | None, Option("--monitor", metavar="NAME", help="Those of this monitor.")]
OfLevel = Annotated[Literal["info", "warning", "critical"] | None, Option("--level", help="Those of this level.")]
All = Annotated[bool, Option("--all", help="All that are unresolved.")]
Note = Annotated[str, Option("--note", "-m", metavar="TEXT", help="Kept with the change.")]
Author = Annotated[str | None, Option(metavar="NAME", help="By default, your user name.")]


@app.command("list")
@placed
def list_(
    place: ProjectOptions,
    table: OneTable = None,
    monitor: OfMonitor = None,
    level: OfLevel = None,
    status: Annotated[Literal["open", "acknowledged", "muted", "resolved"] | None, Option(help="Only these.")] = None,
    all: Annotated[bool, Option("--all", help="Resolved ones too.")] = False,
    format: As = "table",
) -> None:
    """List the unresolved incidents."""
    with handled():
        found = place.open_store(table=table, monitor=monitor)
        listings.incidents(found.incidents(table, monitor=monitor, level=level, status=status, all=all), format)


@app.command()
@placed
def show(place: ProjectOptions, id: int, format: As = "table") -> None:
    """Show an incident and what happened to it."""
    with handled():
        listings.incident(place.open_store().incident(id), format)


def _change(name: str, about: str, method: str) -> None:
    @app.command(name, help=about)
    @placed
    def change(
        place: ProjectOptions,
        ids: Ids = None,
        duration: Annotated[
            str | None, Option("--for", metavar="SPAN", help="Such as 4h.", hidden=name != "mute")
        ] = None,
        table: OfTable = None,
        monitor: OfMonitor = None,
        level: OfLevel = None,
        all: All = False,
        note: Note = "",
        author: Author = None,
        format: As = "table",
    ) -> None:
        if bool(ids) == any((table, monitor, level, all)):
            raise typer.BadParameter("give either ids, or any of --table, --monitor, --level and --all")
        if (duration is None) == (name == "mute"):
            raise typer.BadParameter("mute, and only mute, takes --for, such as --for 1d")
        with handled():
            found = place.open_store(table=table, monitor=monitor)
            status = "open" if name == "ack" else None  # A filter does not end a mute by the way.
            chosen = ids or [row["id"] for row in found.incidents(table, monitor=monitor, level=level, status=status)]
            getattr(found, method)(chosen, *[duration] * (duration is not None), note=note, author=author)
            changed = set(chosen)
            listings.incidents([row for row in found.incidents(table, all=True) if row["id"] in changed], format)
            _say_what_waits(found)


_change("ack", "Say that somebody is on it; reminders stop.", "acknowledge")
_change("mute", "Send nothing about it for a time.", "mute")
_change("reopen", "Take an acknowledgement or a mute back.", "reopen")
_change("resolve", "Resolve it by hand.", "resolve")


@app.command()
@placed
def comment(place: ProjectOptions, id: int, text: str, author: Author = None, format: As = "table") -> None:
    """Add a comment to an incident's audit trail."""
    with handled():
        (found := place.open_store()).comment(id, text, author=author)
        print(to_json(found.incident(id)) if format == "json" else f"The comment is added to incident {id}.")


@app.command()
@placed
def feedback(
    place: ProjectOptions,
    id: int,
    false_alarm: Annotated[bool, Option("--false-alarm", help="Make its values normal, and resolve it.")] = False,
    confirmed: Annotated[bool, Option("--confirmed", help="Keep its values out of the baseline for good.")] = False,
    author: Author = None,
    format: As = "table",
) -> None:
    """Tell a learned band whether it was right."""
    if false_alarm == confirmed:
        raise typer.BadParameter("give either --false-alarm or --confirmed")
    with handled():
        found = place.open_store()
        outcome = found.feedback(id, "confirmed" if confirmed else "false_alarm", author=author)
        verdict = "confirmed" if confirmed else "resolved as a false alarm"
        print(to_json(found.incident(id)) if format == "json" else f"Incident {id} is {verdict}: {outcome}.")


@app.command()
@placed
def rows(
    place: ProjectOptions,
    id: int,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="All of them: .csv, .parquet, .jsonl.")
    ] = None,
    format: As = "table",
) -> None:
    """Show some failing rows, or export them all."""
    with handled():
        if out:
            done = place.project().export_rows(id, out)
            print(to_json(done) if format == "json" else f"Wrote {counted(done['rows'], 'row')} to {out}.")
            for note in done["notes"]:
                output.log(f"note: {note}")
        else:
            listings.samples(kept := place.open_store().incident(id)["samples"], format)
            more = "-o FILE reads all that fail from the source" if kept else f"try: fieldhealth incidents explain {id}"
            output.log(f"The incident has kept {counted(len(kept), 'row')}; {more}")


@app.command()
@placed
def explain(place: ProjectOptions, id: int, format: As = "table") -> None:
    """Find what the failing rows have in common."""
    with handled():
        found = place.project().explain(id)
        print(to_json(found) if format == "json" else printable(found["text"]))


def _say_what_waits(store: "Store") -> None:
    for problem in store.undelivered:
        output.log(f"note: {problem}")
