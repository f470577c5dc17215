"""The scheduler and the channels."""

import logging
import signal
import sys
import threading
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fieldhealth.cli import listings, output
from fieldhealth.cli.common import SETTINGS, As, ProjectOptions, ReportAs, handled, placed
from fieldhealth.core.text import counted, printable, to_json

channels = typer.Typer(help="List the channels, or test them.", **SETTINGS)


@placed
def schedule(
    place: ProjectOptions,
    once: Annotated[bool, Option("--once", help="Scan what is due or was missed, and exit.")] = False,
    at: Annotated[str | None, Option(metavar="TIME", help="With --once: as at this time.")] = None,
    workers: Annotated[int, Option(help="How many tables are scanned side by side.")] = 4,
    timeout: Annotated[str, Option(metavar="SPAN", help="The longest that a table's scan may take.")] = "1h",
    format: ReportAs = "table",
) -> None:
    """Scan each table when a window is due."""
    from fieldhealth.scheduler import Scheduler

    if at and not once:
        raise typer.BadParameter("--at needs --once")
    with handled(format):
        scheduler = Scheduler(place.project(), workers=workers, timeout=timeout)
        if not once:
            return _reside(scheduler)
        report = scheduler.once(at)
    with handled(exit_code=report.exit_code):
        return output.report(report, format)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))


def _reside(scheduler: Any) -> None:
    handler, log, stop = logging.StreamHandler(sys.stderr), logging.getLogger("fieldhealth"), threading.Event()
    handler.setFormatter(_Printable("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with scheduler:
        while not stop.wait(0.5):  # A signal is only seen between waits on Windows.
            pass


@channels.command("list")
@placed
def list_(place: ProjectOptions, format: As = "table") -> None:
    """List the channels, and the alerts that wait."""
    with handled():
        listings.channels(place.project_to_list().channels(), format)


@channels.command()
@placed
def test(
    place: ProjectOptions,
    names: Annotated[list[str] | None, Argument(metavar="NAME", help="By default, all.", show_default=False)] = None,
    format: As = "table",
) -> None:
    """Send a test message."""
    with handled():
        found = place.project().test_channels(*names or ())
    with handled(exit_code=2 * any(found.values())):
        listings.tested(
            [{"channel": name, "error": problem and str(problem)} for name, problem in found.items()], format
        )


@channels.command()
@placed
def drop(place: ProjectOptions, name: str, format: As = "table") -> None:
    """Give up the alerts that wait for a channel."""
    with handled():
        dropped = place.project().drop_alerts(name)
        print(to_json({"dropped": dropped}) if format == "json" else f"Dropped {counted(dropped, 'alert')}.")
