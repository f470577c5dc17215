"""The `fieldhealth` command, with its subcommands as --help lists them."""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fieldhealth.cli import channels, export, incidents, scans, setup, store, views
from fieldhealth.cli.common import SETTINGS, add_command

JOBS: dict[str, list[Callable[..., None] | typer.Typer]] = {
    "Get started": [setup.demo, setup.watch, setup.init, setup.validate],
    "Check the data": [scans.run, scans.schedule, scans.collect, scans.train, scans.profile],
    "Respond to failures": [incidents.app, channels.app],
    "See the results": [views.ui, views.report, views.monitors, views.history, views.score, views.sql],
    "Maintain the project": [export.export, setup.schema, setup.forget, store.app],
}


class _ByJob(TyperGroup):
    """Typer's own panels need Rich, which would double the time of --help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for job, commands in JOBS.items():
            names = [str(it.info.name) if isinstance(it, typer.Typer) else it.__name__ for it in commands]
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(80)) for name in names])


app = typer.Typer(cls=_ByJob, **SETTINGS)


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


def keep_only(names: list[str]) -> None:
    """Typer builds the options of all commands before it runs one. If this names a command, drop the others."""
    if named := [command for command in app.registered_commands if command.name in names]:
        app.registered_commands, app.registered_groups = named, []


for _commands in JOBS.values():
    for _command in _commands:
        if isinstance(_command, typer.Typer):
            app.add_typer(_command)
        else:
            add_command(app, _command)
