"""The commands under `fieldhealth channels`."""

from typing import Annotated

import typer

from fieldhealth.cli import output
from fieldhealth.cli.common import SETTINGS, Format, ProjectOptions, add_command, handled
from fieldhealth.core.text import counted

Names = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="By default, all.", show_default=False)]


def list_(options: ProjectOptions, format: Format = "table") -> None:
    """List the channels, and the alerts that wait."""
    columns = {name: name for name in ("channel", "kind", "default", "min_level", "waiting", "error")}
    output.listing(options.project_to_list().channels(), format, columns, "No channels.")


def test(options: ProjectOptions, names: Names = None, format: Format = "table") -> None:
    """Send a test message."""
    problems = options.project().test_channels(*names or ())
    rows = [{"channel": name, "error": problem and str(problem)} for name, problem in problems.items()]
    with handled(2 if any(problems.values()) else 0):
        output.listing(rows, format, {"channel": "channel", "test": lambda row: row["error"] or "sent"})


def drop(options: ProjectOptions, name: str, format: Format = "table") -> None:
    """Give up the alerts that wait for a channel."""
    dropped = options.project().drop_alerts(name)
    output.answer(format, {"dropped": dropped}, f"Dropped {counted(dropped, 'alert')}.")


app = typer.Typer(name="channels", help="List the channels, or test them.", **SETTINGS)
add_command(app, list_, "list")
add_command(app, test)
add_command(app, drop)
