"""The commands that scan, and those that list what was found."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from fieldhealth.cli import incidents, listings, operations, output, pages, profiles
from fieldhealth.cli.common import SETTINGS, As, At, OneTable, Only, ProjectOptions, ReportAs, Tables, handled, placed
from fieldhealth.core.errors import ProblemError
from fieldhealth.core.text import counted, to_json

app = typer.Typer(**SETTINGS)

FailOn = Annotated[Literal["info", "warning", "critical"], Option(help="The lowest level that exits 1.")]
NoNotify = Annotated[bool, Option("--no-notify", help="Store as usual, but alert nobody.")]


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fieldhealth {version('fieldhealth')}")
        raise typer.Exit


@app.callback()
def _(version: Annotated[bool, Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    """Learn that a column has gone bad before anyone downstream does.

    Exit codes: 0 healthy or learning, 1 the data failed, 2 something could not run.
    """


@app.command()
def demo(
    folder: Annotated[Path, Argument(help="Where to put it.")] = Path("fieldhealth-demo"), format: As = "table"
) -> None:
    """Scan built-in data with planted faults."""
    from fieldhealth.onboarding.demo import run_demo

    with handled():
        project, report = run_demo(folder)
        if format == "table":
            output.report(report, format)
            print("\nUnresolved incidents:")
        listings.incidents(project.store.incidents(), format)
        output.log("")
        output.log(f"Look around with: cd {shlex.quote(str(folder))} && fieldhealth incidents show 2")
        output.log("There, fieldhealth ui serves a web page, and fieldhealth report writes one (the extra ui).")


app.command()(profiles.init)


@app.command()
@placed
def validate(
    place: ProjectOptions,
    offline: Annotated[bool, Option("--offline", help="Check the files alone, and open no table.")] = False,
    format: As = "table",
) -> None:
    """Check the project against its tables."""
    with handled(format):
        project = place.project(strict=False)
        for note in project.notes:
            output.log(f"note: {note}")
        if problems := project.validate(offline=offline):
            raise ProblemError(*problems)
        size = sum(map(len, project.tables.values()))
        summary = f"{place.config} is valid: {counted(len(project.tables), 'table')}, {counted(size, 'monitor')}"
        print(to_json({"status": "valid", "errors": []}) if format == "json" else summary)


@app.command()
@placed
def run(
    place: ProjectOptions,
    tables: Tables = None,
    monitor: Only = None,
    at: At = None,
    source: Annotated[Path | None, Option(metavar="FILE", help="Read this in place of one table's source.")] = None,
    fail_on: FailOn = "info",
    dry_run: Annotated[bool, Option("--dry-run", help="Read the history, but store and send nothing.")] = False,
    no_notify: NoNotify = False,
    format: ReportAs = "table",
) -> None:
    """Scan tables, keep the results, and alert."""
    with handled(format):
        project = place.project()
        with output.progress() as progress:
            report = project.run(
                *tables or (),
                monitor=monitor or (),
                at=at,
                source=source,
                fail_on=fail_on,
                dry_run=dry_run,
                notify=not no_notify,
                progress=progress,
            )
    with handled(exit_code=report.exit_code):
        output.report(report, format)


@app.command()
@placed
def collect(
    place: ProjectOptions,
    at: Annotated[str | None, Option(metavar="TIME", help="Judge as at this time.")] = None,
    fail_on: FailOn = "info",
    no_notify: NoNotify = False,
    format: ReportAs = "table",
) -> None:
    """Take in Delta commits and pipelines' events."""
    with handled(format):
        found = place.project().collect(at=at, fail_on=fail_on, notify=not no_notify)
    with handled(exit_code=found.exit_code):
        output.collected(found, format)


@app.command()
@placed
def train(
    place: ProjectOptions,
    tables: Tables = None,
    monitor: Only = None,
    at: At = None,
    sensitivity: Annotated[
        list[float] | None, Option(metavar="-5..5", help="Try this in place of each monitor's; may be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Store nothing.")] = False,
    format: As = "table",
) -> None:
    """Learn from older rows; show what would have fired."""
    with handled(format), output.progress() as progress:
        options: dict[str, Any] = {"monitor": monitor or (), "sensitivity": sensitivity or (), "dry_run": dry_run}
        found = place.project().train(*tables or (), at=at, progress=progress, **options)
    with handled(exit_code=2 * any(row["error"] for row in found)):
        listings.training(found, format)


app.command()(operations.schedule)
app.command()(profiles.profile)


@app.command()
@placed
def monitors(place: ProjectOptions, tables: Tables = None, format: As = "table") -> None:
    """List the monitors with their last and next run."""
    with handled():
        listings.monitors(place.project_to_list().monitors(*tables or ()), format)


@app.command()
@placed
def history(
    place: ProjectOptions,
    table: OneTable = None,
    monitor: Annotated[str | None, Option(metavar="NAME", help="Only this monitor.")] = None,
    limit: Annotated[int | None, Option(min=1, help="At most this many; by default 50, and all in JSON.")] = None,
    format: As = "table",
) -> None:
    """List stored results, the newest first."""
    with handled():
        shown = limit or (50 if format == "table" else None)
        rows = place.open_store(table=table, monitor=monitor).history(table, monitor, shown and shown + 1)
        listings.history(rows[:shown], format)
        if shown and len(rows) > shown:
            output.log("There are older results: raise --limit, or name a table or --monitor.")


@app.command()
@placed
def score(
    place: ProjectOptions,
    table: OneTable = None,
    days: Annotated[int | None, Option(min=1, help="The newest so many; by default 7, and all in JSON.")] = None,
    format: As = "table",
) -> None:
    """Show the quality score by day and dimension."""
    with handled():
        found = place.open_store(table=table).score(table, days or (7 if format == "table" else None))
        listings.score(found, format)


app.add_typer(incidents.app, name="incidents")
app.add_typer(operations.channels, name="channels")


@app.command()
@placed
def sql(place: ProjectOptions, query: str, format: As = "table") -> None:
    """Query scans, results, incidents and tables."""
    with handled():
        asked = place.open_store() if place.store and not os.path.exists(place.config) else place.project_to_list()
        output.rows(asked.sql(query), format)


app.command()(pages.ui)
app.command()(pages.report)
app.command()(profiles.forget)


@app.command()
def schema() -> None:
    """Print the project file's JSON Schema."""
    from fieldhealth.project import json_schema

    with handled():
        print(json.dumps(json_schema(), indent=2))
