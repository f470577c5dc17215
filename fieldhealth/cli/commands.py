"""The `fieldhealth` command, with its subcommands in the order in which --help lists them."""

from typing import Annotated

import typer

from fieldhealth.cli import channels, export, incidents, scans, setup, store, views
from fieldhealth.cli.common import SETTINGS, add_command

app = typer.Typer(**SETTINGS)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fieldhealth {version('fieldhealth')}")
        raise typer.Exit


@app.callback()
def _(version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False) -> None:
    """Learn that a column has gone bad before anyone downstream does.

    Exit codes: 0 healthy or learning, 1 the data failed, 2 something could not run.
    """


for function in (
    *(setup.demo, setup.watch, setup.init, setup.validate),
    *(scans.run, scans.collect, scans.train, scans.schedule, scans.profile),
    *(views.monitors, views.history, views.score, views.sql, views.ui, views.report),
    *(export.export, setup.forget, setup.schema),
):
    add_command(app, function)
app.add_typer(incidents.app, name="incidents")
app.add_typer(channels.app, name="channels")
app.add_typer(store.app, name="store")
