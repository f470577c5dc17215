"""The commands that set a project up, check it, and remove a table from its store."""

import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fieldhealth.cli import incidents, output
from fieldhealth.cli.common import DEFAULT_FILE, Config, Format, InDatabase, ProjectOptions, handled
from fieldhealth.cli.training import print_past
from fieldhealth.core.errors import Code, ConfigError, ProblemError
from fieldhealth.core.text import counted, printable, quoted, some_of, to_json
from fieldhealth.results.display import summary as count_of_results

if TYPE_CHECKING:
    from fieldhealth.onboarding import Watched

Data = Annotated[str, Argument(help="A file, a folder of tables, or a database's file or URL.")]
Timezone = Annotated[str, Option(metavar="ZONE", help="Whose days the windows are.")]
Holidays = Annotated[list[str] | None, Option(metavar="COUNTRY", help="Whose holidays apply, such as US or DE-BY.")]


def demo(
    folder: Annotated[Path, Argument(help="Where to put it.")] = Path("fieldhealth-demo"),
    field_tests: Annotated[bool, Option("--field-tests", help="Run hand-written tests in place of watch.")] = False,
    format: Format = "table",
) -> None:
    """Watch built-in data with planted faults."""
    from fieldhealth.onboarding.demo import DATA, is_demo, run_demo, watch_demo
    from fieldhealth.project import Project

    if field_tests or is_demo(folder):
        _, report = run_demo(folder)
        if format == "table":
            output.report(report, format)
    else:
        watched = watch_demo(folder)
        if format == "table":
            print(f"$ fieldhealth watch {DATA}\n")
            _print_watched(watched)
    if format == "table":
        print("\nUnresolved incidents:")
    incidents.print_incidents(Project.load(folder).store.incidents(), format)
    output.log("")
    output.log(f"Look around with: cd {shlex.quote(str(folder))} && fieldhealth incidents show 1")
    output.log("There, fieldhealth ui serves a web page, and fieldhealth report writes one (the extra ui).")


def watch(
    data: Data,
    table: InDatabase = None,
    timezone: Timezone = "UTC",
    holidays: Holidays = None,
    notify: Annotated[
        str | None, Option(metavar="URL", help="Where to send alerts: a webhook, email, Slack...")
    ] = None,
    config: Config = DEFAULT_FILE,
    format: Format = "table",
) -> None:
    """Learn from a table's past, and judge its newest rows."""
    from fieldhealth import onboarding

    watched = onboarding.watch(onboarding.Request(data, config, table or (), timezone, holidays or (), notify))
    written, past, report = watched
    with handled(report.exit_code):
        if format == "json":
            project = {"file": written.file, "tables": written.tables, "past": past}
            print(to_json(project | json.loads(report.to_json()) | {"notes": _notes_of(watched)}))
            return
        _print_watched(watched)
        commands = [command for command in written.commands if command.startswith("export")]
        if report.exit_code:
            commands.append(onboarding.command_for(config, "incidents list") + "   # then show, rows or accept ID")
        commands.append(onboarding.command_for(config, "run") + "   # after each load; schedule does it for you")
        print("\nNext:", *(printable(f"  {command}") for command in commands), sep="\n")


def _print_watched(watched: "Watched") -> None:
    print(*map(printable, watched.written.table_lines()), "", sep="\n")
    is_one_table = len(watched.past) == 1
    print_past(watched.past)
    print()
    # Of several tables, the results that passed are only counted.
    readings = watched.report.readings
    shown = [it for it in readings if is_one_table or it.problem or it.any_fails]
    output.results(shown, count_of_results(readings))
    output.notes(note for note in _notes_of(watched) if is_one_table or ": learned from " not in note)
    for problem in watched.report.problems:
        output.log(str(problem))


def _notes_of(watched: "Watched") -> list[str]:
    return list(dict.fromkeys([*watched.written.notes, *watched.report.notes]))


def init(
    data: Data,
    table: InDatabase = None,
    timezone: Timezone = "UTC",
    holidays: Holidays = None,
    config: Config = DEFAULT_FILE,
    format: Format = "table",
) -> None:
    """Write a project file with suggested monitors."""
    from fieldhealth.onboarding import Request, init, init_dbt, is_dbt_folder

    request = Request(data, config, table or (), timezone, holidays or ())
    written = init_dbt(request) if is_dbt_folder(data) else init(request)
    output.notes(written.notes)
    output.answer(format, vars(written), "\n".join(map(printable, written.lines())))


def validate(
    options: ProjectOptions,
    offline: Annotated[bool, Option("--offline", help="Check the files alone, and open no table.")] = False,
    format: Format = "table",
) -> None:
    """Check the project against its tables."""
    project = options.project(strict=False)
    problems = project.validate(offline=offline)
    output.notes(project.notes)
    if problems:
        raise ProblemError(*problems)
    if offline and not project.is_discovered:
        summary = f"{options.file} is valid, as far as its files show; without --offline, its patterns are tried too"
        output.answer(format, {"status": "valid", "errors": []}, summary)
        return
    monitors, expansion = sum(map(len, project.tables.values())), project.expansion()
    summary = f"{options.file} is valid: {counted(len(project.tables), 'table')}, {counted(monitors, 'monitor')}"
    answer = {"status": "valid", "errors": []} | ({"tables": expansion} if expansion else {})
    output.answer(format, answer, "\n".join([*map(printable, _expansion_lines(expansion)), summary]))


def _expansion_lines(tables: list[dict[str, Any]]) -> Iterator[str]:
    """Tables with the same timestamp and monitors share a line."""
    alike: dict[tuple[str | None, str], list[str]] = {}
    for row in tables:
        alike.setdefault((row["timestamp"], ", ".join(row["monitors"])), []).append(row["table"])
    for (timestamp, monitors), names in alike.items():
        rows = f"by {timestamp}" if timestamp else "all rows"
        yield f"{some_of(names)} ({rows}): {monitors or 'no monitors'}"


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
