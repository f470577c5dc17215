"""The commands that look at a table as a whole."""

import os
import sys
from typing import Annotated

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.common import DEFAULT_FILE, As, At, Config, ProjectOptions, handled, placed
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import counted, printable, quoted, to_json

Inside = Annotated[list[str] | None, Option("--table", metavar="NAME", help="In a database, this table.")]


def init(
    data: Annotated[str, Argument(help="A file, a folder of tables, or a database's file or URL.")],
    table: Inside = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="Whose days the windows are.")] = "UTC",
    config: Config = DEFAULT_FILE,
    format: As = "table",
) -> None:
    """Write a project file with suggested monitors."""
    from fieldhealth.onboarding import init

    with handled(format):
        made = init(data, config, tables=table or (), timezone=timezone)
        for note in made.notes:
            output.log(f"note: {note}")
        print(to_json(vars(made)) if format == "json" else "\n".join(map(printable, made.told())))


@placed
def profile(
    place: ProjectOptions,
    target: Annotated[str | None, Argument(metavar="TABLE|FILE", help="By default, each table with a profile.")] = None,
    against: Annotated[str | None, Option(metavar="FILE", help="Show a file's drift from this one.")] = None,
    table: Inside = None,
    at: At = None,
    full: Annotated[bool, Option("--full", help="Profile every window again, not only the recent.")] = False,
    format: As = "table",
) -> None:
    """Refresh a table's profile, or sum up any file."""
    from fieldhealth import scanning

    with handled(format), output.progress() as progress:
        pathlike = target and (os.path.isfile(target) or any(mark in target for mark in "/\\*") or target == "-")
        project = None if pathlike or (target and not os.path.exists(place.config)) else place.project()
        if project and not (target and target not in project.tables and (os.path.exists(target) or "." in target)):
            if against or table:
                raise ConfigError.of(
                    Code.CONFLICT, "--against and --table are for files", "Give the profile a baseline."
                )
            found = project.profile(*filter(None, [target]), at=at, full=full, progress=progress)
        else:
            names = table or ["data"]
            found = [
                scanning.drift(against, target, table=it) if against else scanning.profile(target, table=it)
                for it in names
            ]
    with handled():
        if format == "json":
            output.rows([{"table": it.title} | row for it in found for row in it.to_polars().to_dicts()], format)
        for number, summary in enumerate(found):
            if format != "json":
                print(end="\n" * bool(number))
                output.show(summary)
            for note in summary.notes:
                output.log(f"note: {note}")


@placed
def forget(
    place: ProjectOptions,
    table: str,
    profiles_only: Annotated[bool, Option("--profiles-only", help="Keep its results and incidents.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    format: As = "table",
) -> None:
    """Remove what the store holds of a table."""
    what = f"the {'profiles' if profiles_only else 'profiles, results, history and incidents'} of {quoted(table)}"
    if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove {what} for good?", err=True))):
        output.log(f"Nothing was removed. --yes removes {what} for good.")
        raise typer.Exit(2)
    with handled():
        if not (removed := place.open_store().forget(table, profiles_only=profiles_only)):
            raise ConfigError.of(Code.NOT_FOUND, f"the store holds nothing like {what}", "Check the name.")
        print(to_json({"removed": removed}) if format == "json" else f"Removed {what}: {counted(removed, 'row')}.")
