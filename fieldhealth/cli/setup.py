"""The commands that set a project up, check it, and remove a table from its store."""

import json
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fieldhealth.cli import incidents, output
from fieldhealth.cli.common import DEFAULT_FILE, Config, Format, InDatabase, ProjectOptions
from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import counted, printable, quoted


def demo(
    folder: Annotated[Path, Argument(help="Where to put it.")] = Path("fieldhealth-demo"), format: Format = "table"
) -> None:
    """Scan built-in data with planted faults."""
    from fieldhealth.onboarding.demo import run_demo

    project, report = run_demo(folder)
    if format == "table":
        output.report(report, format)
        print("\nUnresolved incidents:")
    incidents.print_incidents(project.store.incidents(), format)
    output.log("")
    output.log(f"Look around with: cd {shlex.quote(str(folder))} && fieldhealth incidents show 2")
    output.log("There, fieldhealth ui serves a web page, and fieldhealth report writes one (the extra ui).")


def init(
    data: Annotated[str, Argument(help="A file, a folder of tables, or a database's file or URL.")],
    table: InDatabase = None,
    timezone: Annotated[str, Option(metavar="ZONE", help="Whose days the windows are.")] = "UTC",
    config: Config = DEFAULT_FILE,
    format: Format = "table",
) -> None:
    """Write a project file with suggested monitors."""
    from fieldhealth.onboarding import init

    written = init(data, config, tables=table or (), timezone=timezone)
    output.notes(written.notes)
    output.answer(format, vars(written), "\n".join(map(printable, written.lines())))


def validate(
    options: ProjectOptions,
    offline: Annotated[bool, Option("--offline", help="Check the files alone, and open no table.")] = False,
    format: Format = "table",
) -> None:
    """Check the project against its tables."""
    project = options.project(strict=False)
    output.notes(project.notes)
    if problems := project.validate(offline=offline):
        raise ProblemError(*problems)
    monitors = sum(map(len, project.tables.values()))
    summary = f"{options.file} is valid: {counted(len(project.tables), 'table')}, {counted(monitors, 'monitor')}"
    output.answer(format, {"status": "valid", "errors": []}, summary)


def forget(
    options: ProjectOptions,
    table: str,
    profiles_only: Annotated[bool, Option("--profiles-only", help="Keep its results and incidents.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask.")] = False,
    format: Format = "table",
) -> None:
    """Remove what the store holds of a table."""
    what = f"the {'profiles' if profiles_only else 'profiles, results, history and incidents'} of {quoted(table)}"
    if not (yes or (sys.stdin.isatty() and typer.confirm(f"Remove {what} for good?", err=True))):
        output.log(f"Nothing was removed. --yes removes {what} for good.")
        raise typer.Exit(2)
    removed = options.open_store().forget(table, profiles_only=profiles_only)
    if not removed:
        raise ConfigError.of(Code.NOT_FOUND, f"the store holds nothing like {what}", "Check the name.")
    output.answer(format, {"removed": removed}, f"Removed {what}: {counted(removed, 'row')}.")


def schema() -> None:
    """Print the project file's JSON Schema."""
    from fieldhealth.project import json_schema

    print(json.dumps(json_schema(), indent=2))
