"""The commands that read data: run, collect, train, schedule and profile."""

import logging
import os
import signal
import sys
import threading
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.common import At, Format, InDatabase, Level, ProjectOptions, Tables, handled
from fieldhealth.cli.training import print_training
from fieldhealth.core.errors import Code, ConfigError
from fieldhealth.core.text import printable
from fieldhealth.results.display import summary

if TYPE_CHECKING:
    from fieldhealth.project import Project
    from fieldhealth.scheduler.service import Scheduler

SOURCES_SHOWN = 12  # If a collection has more results than this, only its failures and errors are listed.

Monitors = Annotated[list[str] | None, Option(metavar="NAME", help="Only this monitor; may be repeated.")]
FailOn = Annotated[Level, Option(help="The lowest level that exits 1.")]
NoNotify = Annotated[bool, Option("--no-notify", help="Store as usual, but alert nobody.")]
RunFormat = Annotated[output.RunFormat, Option("--format", help="How to print the answer.")]


def run(
    options: ProjectOptions,
    tables: Tables = None,
    monitor: Monitors = None,
    at: At = None,
    source: Annotated[str | None, Option(metavar="FILE", help="Read this in place of one table's source.")] = None,
    fail_on: FailOn = "info",
    dry_run: Annotated[bool, Option("--dry-run", help="Read the history, but store and send nothing.")] = False,
    show_sql: Annotated[
        bool, Option("--show-sql", help="Print the statements for databases. With --dry-run, no server scans a row.")
    ] = False,
    no_notify: NoNotify = False,
    format: RunFormat = "table",
) -> None:
    """Scan tables, keep the results, and alert."""
    project = options.project()
    is_preview = show_sql and dry_run
    with output.printed_sql(project, is_preview) if show_sql else nullcontext():
        report = project.run(
            *tables or (),
            monitor=monitor or (),
            at=at,
            source=source,
            fail_on=fail_on,
            dry_run=dry_run,
            notify=not no_notify,
        )
    if is_preview:
        raise typer.Exit(output.end_preview(report))
    with handled(report.exit_code):
        output.report(report, format)


def collect(
    options: ProjectOptions,
    at: Annotated[str | None, Option(metavar="TIME", help="Judge as at this time.")] = None,
    fail_on: FailOn = "info",
    no_notify: NoNotify = False,
    format: RunFormat = "table",
) -> None:
    """Take in commits, snapshots and pipelines' events."""
    report = options.project().collect(at=at, fail_on=fail_on, notify=not no_notify)
    with handled(report.exit_code):
        if format != "table":
            output.report(report, format)
            return
        print(report.summary)
        if shown := report.readings:
            if len(shown) > SOURCES_SHOWN:
                shown = [reading for reading in shown if reading.problem or reading.any_fails]
            output.results(shown, summary(report.readings))
        output.problems_and_notes(report)


def train(
    options: ProjectOptions,
    tables: Tables = None,
    monitor: Monitors = None,
    at: At = None,
    sensitivity: Annotated[
        list[float] | None, Option(metavar="-5..5", help="Try this in place of each monitor's; may be repeated.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Store nothing.")] = False,
    format: Format = "table",
) -> None:
    """Learn from older rows; show what would have fired."""
    trained = options.project().train(
        *tables or (), monitor=monitor or (), at=at, sensitivity=sensitivity or (), dry_run=dry_run
    )
    with handled(2 if any(row["error"] for row in trained) else 0):
        if format == "json":
            output.rows(trained, format)
        else:
            for row in trained:
                print_training(row)


def schedule(
    options: ProjectOptions,
    once: Annotated[bool, Option("--once", help="Scan what is due or was missed, and exit.")] = False,
    at: Annotated[str | None, Option(metavar="TIME", help="With --once: as at this time.")] = None,
    workers: Annotated[int, Option(help="How many tables are scanned side by side.")] = 4,
    timeout: Annotated[str, Option(metavar="SPAN", help="The longest that a table's scan may take.")] = "1h",
    format: RunFormat = "table",
) -> None:
    """Scan each table when a window is due."""
    from fieldhealth.scheduler.worker import worker_started_early

    if at and not once:
        raise typer.BadParameter("--at needs --once")
    with worker_started_early() if once else nullcontext():
        from fieldhealth.scheduler.service import Scheduler

        scheduler = Scheduler(options.project(), workers=workers, timeout=timeout)
        if not once:
            _run_until_stopped(scheduler)
            return
        report = scheduler.once(at)
    with handled(report.exit_code):
        output.report(report, format)


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))


def _run_until_stopped(scheduler: "Scheduler") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_PrintableFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("fieldhealth")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with scheduler:
        while not stop.wait(0.5):  # On Windows, a signal is only seen between waits.
            pass


def profile(
    options: ProjectOptions,
    target: Annotated[str | None, Argument(metavar="TABLE|FILE", help="By default, each table with a profile.")] = None,
    against: Annotated[str | None, Option(metavar="FILE", help="Show a file's drift from this one.")] = None,
    table: InDatabase = None,
    at: At = None,
    full: Annotated[bool, Option("--full", help="Profile every window again, not only the recent.")] = False,
    format: Format = "table",
) -> None:
    """Refresh a table's profile, or sum up any file."""
    from fieldhealth.scanning import adhoc

    if project := _project_with(target, options):
        if against or table:
            hint = "Give the profile a baseline."
            raise ConfigError.of(Code.CONFLICT, "--against and --table are for files", hint)
        profiles = project.profile(*filter(None, [target]), at=at, full=full)
    elif against:
        profiles = [adhoc.drift(against, target, table=name) for name in table or ["data"]]
    else:
        profiles = [adhoc.profile(target, table=name) for name in table or ["data"]]
    if format == "json":
        output.rows([{"table": each.title} | row for each in profiles for row in each.to_polars().to_dicts()], format)
    for each in profiles:
        if format != "json":
            if each is not profiles[0]:
                print()
            output.show(each)
        output.notes(each.notes)


def _project_with(target: str | None, options: ProjectOptions) -> "Project | None":
    """Return the project, unless the target is a path rather than the name of a table."""
    if not target:
        return options.project()
    is_path = os.path.isfile(target) or target == "-" or any(character in target for character in "/\\*")
    if is_path or not os.path.exists(options.file):
        return None
    project = options.project()
    may_be_path = os.path.exists(target) or "." in target
    return None if may_be_path and target not in project.tables else project
