"""The commands and their options."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.output import Format
from fieldhealth.errors import ProblemError, suggest
from fieldhealth.text import count, quoted, to_json

if TYPE_CHECKING:
    from fieldhealth.project import Project
    from fieldhealth.store import Store

_SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}
app = typer.Typer(**_SETTINGS)
incidents = typer.Typer(help="List incidents, show one, or give feedback.", **_SETTINGS)

DEFAULT_FILE = Path("fieldhealth.yaml")
Config = Annotated[Path, Option("--config", "-c", metavar="FILE", help="The project file.")]
Env = Annotated[str | None, Option(metavar="NAME", help="Use substitutions/NAME.yaml and .fieldhealth/NAME.db.")]
StorePath = Annotated[Path | None, Option("--store", metavar="FILE", help="The store, in place of the project's.")]
As = Annotated[Format, Option("--format", help="How to print the answer.")]
Tables = Annotated[list[str] | None, Argument(metavar="TABLE", help="By default, all.", show_default=False)]
Only = Annotated[list[str] | None, Option(metavar="NAME", help="Only this monitor; may be repeated.")]
At = Annotated[str | None, Option(metavar="TIME", help="Run as at this time, or 'latest' for the newest data.")]
OneTable = Annotated[str | None, Argument(metavar="TABLE", help="By default, all.", show_default=False)]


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
    from fieldhealth.demo import run_demo

    with _handled():
        project, report = run_demo(folder)
        if format == "table":
            output.report(report, format)
            print("\nUnresolved incidents:")
        output.incidents(project.store.incidents(), format)
        output.log("")
        output.log(f"Look around with: cd {shlex.quote(str(folder))} && fieldhealth incidents show 1")


@app.command()
def validate(
    offline: Annotated[bool, Option("--offline", help="Check the files alone, and open no table.")] = False,
    config: Config = DEFAULT_FILE,
    env: Env = None,
    store: StorePath = None,
    format: As = "table",
) -> None:
    """Check the project against its tables."""
    with _handled(format):
        project = _project(config, env, store, strict=False)
        for note in project.notes:
            output.log(f"note: {note}")
        if problems := project.validate(offline=offline):
            raise ProblemError(*problems)
        size = sum(map(len, project.tables.values()))
        summary = f"{config} is valid: {count(len(project.tables), 'table')}, {count(size, 'monitor')}"
        print(to_json({"status": "valid", "errors": []}) if format == "json" else summary)


@app.command()
def run(
    tables: Tables = None,
    monitor: Only = None,
    at: At = None,
    source: Annotated[Path | None, Option(metavar="FILE", help="Read this in place of one table's source.")] = None,
    fail_on: Annotated[Literal["info", "warning", "critical"], Option(help="The lowest level that exits 1.")] = "info",
    dry_run: Annotated[bool, Option("--dry-run", help="Read the history, but store nothing.")] = False,
    config: Config = DEFAULT_FILE,
    env: Env = None,
    store: StorePath = None,
    format: As = "table",
) -> None:
    """Scan tables, and keep results and incidents."""
    with _handled(format):
        project = _project(config, env, store)
        with output.progress() as progress:
            report = project.run(
                *tables or (),
                monitor=monitor or (),
                at=at,
                source=source,
                fail_on=fail_on,
                dry_run=dry_run,
                progress=progress,
            )
    with _handled(exit_code=report.exit_code):
        output.report(report, format)


@app.command()
def train(
    tables: Tables = None,
    monitor: Only = None,
    at: At = None,
    sensitivity: Annotated[
        list[float] | None, Option(metavar="-5..5", help="Try this in place of each monitor's; may be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Store nothing.")] = False,
    config: Config = DEFAULT_FILE,
    env: Env = None,
    store: StorePath = None,
    format: As = "table",
) -> None:
    """Learn from older rows; show what would have fired."""
    with _handled(format), output.progress() as progress:
        options: dict[str, Any] = {"monitor": monitor or (), "sensitivity": sensitivity or (), "dry_run": dry_run}
        found = _project(config, env, store).train(*tables or (), at=at, progress=progress, **options)
    with _handled(exit_code=2 * any(row["error"] for row in found)):
        output.training(found, format)


@app.command()
def monitors(
    tables: Tables = None, config: Config = DEFAULT_FILE, env: Env = None, store: StorePath = None, format: As = "table"
) -> None:
    """List the monitors and their latest status."""
    with _handled():
        output.monitors(_project(config, env, store).monitors(*tables or ()), format)


@app.command()
def history(
    table: OneTable = None,
    monitor: Annotated[str | None, Option(metavar="NAME", help="Only this monitor.")] = None,
    limit: Annotated[int | None, Option(min=1, help="At most this many; by default 50, and all in JSON.")] = None,
    config: Config = DEFAULT_FILE,
    env: Env = None,
    store: StorePath = None,
    format: As = "table",
) -> None:
    """List stored results, the newest first."""
    with _handled():
        shown = limit or (50 if format == "table" else None)
        rows = _store(config, env, store, table=table, monitor=monitor).history(table, monitor, shown and shown + 1)
        output.history(rows[:shown], format)
        if shown and len(rows) > shown:
            output.log("There are older results: raise --limit, or name a table or --monitor.")


app.add_typer(incidents, name="incidents")


@incidents.command("list")
def list_incidents(
    table: OneTable = None,
    all: Annotated[bool, Option("--all", help="Resolved ones too.")] = False,
    config: Config = DEFAULT_FILE,
    env: Env = None,
    store: StorePath = None,
    format: As = "table",
) -> None:
    """List the unresolved incidents."""
    with _handled():
        output.incidents(_store(config, env, store, table=table).incidents(table, all=all), format)


@incidents.command()
def show(
    id: int, config: Config = DEFAULT_FILE, env: Env = None, store: StorePath = None, format: As = "table"
) -> None:
    """Show an incident and what happened to it."""
    with _handled():
        output.incident(_store(config, env, store).incident(id), format)


@incidents.command()
def feedback(
    id: int,
    false_alarm: Annotated[bool, Option("--false-alarm", help="Make its values normal, and resolve it.")] = False,
    confirmed: Annotated[bool, Option("--confirmed", help="Keep its values out of the baseline for good.")] = False,
    config: Config = DEFAULT_FILE,
    env: Env = None,
    store: StorePath = None,
    format: As = "table",
) -> None:
    """Tell a learned band whether it was right."""
    if false_alarm == confirmed:
        raise typer.BadParameter("give either --false-alarm or --confirmed")
    with _handled():
        found = _store(config, env, store)
        outcome = found.feedback(id, "confirmed" if confirmed else "false_alarm")
        verdict = "confirmed" if confirmed else "resolved as a false alarm"
        print(to_json(found.incident(id)) if format == "json" else f"Incident {id} is {verdict}: {outcome}.")


@app.command()
def sql(
    query: str, config: Config = DEFAULT_FILE, env: Env = None, store: StorePath = None, format: As = "table"
) -> None:
    """Query scans, results, incidents and tables."""
    with _handled():
        asked = _store(config, env, store) if store and not os.path.exists(config) else _project(config, env, store)
        output.rows(asked.sql(query), format)


@app.command()
def schema() -> None:
    """Print the project file's JSON Schema."""
    from fieldhealth.project import json_schema

    with _handled():
        print(json.dumps(json_schema(), indent=2))


def _project(config: Path, env: str | None, store: Path | None, strict: bool = True) -> "Project":
    from fieldhealth.project import Project

    return Project.load(config, env=env, store=store, strict=strict)


def _store(config: Path, env: str | None, store: Path | None, **names: str | None) -> "Store":
    """A script's store has no project file, and needs none."""
    from fieldhealth.store import Store

    found = Store(store) if store else _project(config, env, store).store
    if not found.path.exists():
        output.log(f"note: there is no store at {found.path} yet")
        return found
    for kind, name in names.items():  # An empty listing looks healthy, so say when it is only a typo.
        if name and name not in (known := sorted({row[kind] for row in found.names()})):
            output.log(f"note: the store knows no {kind} {quoted(name)}. {suggest(name, known, f'{kind}s')}")
    return found


@contextmanager
def _handled(format: Format = "table", exit_code: int = 0) -> Iterator[None]:
    """Exit 1 says that the data failed, so nothing else may end with it: not even a fault of our own."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        output.abandon()
    except ProblemError as error:
        for problem in error.problems:
            output.log(str(problem))
        if format == "json":
            keys = ("place", "code", "message", "hint")
            errors = [{key: getattr(problem, key) for key in keys} for problem in error.problems]
            print(to_json({"status": "error", "errors": errors, "results": []}))
        exit_code = 2
    except OSError as error:
        output.log(f"{error.filename or 'the output'}: {error.strerror or error}")
        output.abandon()
        exit_code = 2
    except Exception:
        import traceback

        traceback.print_exc()
        output.log("This is a fault in fieldhealth, not in your data.")
        exit_code = 2
    if exit_code:
        raise typer.Exit(exit_code)
