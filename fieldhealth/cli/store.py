"""The commands under `fieldhealth store`."""

from typing import Annotated

import typer

from fieldhealth.cli import output
from fieldhealth.cli.common import SETTINGS, Format, add_command
from fieldhealth.core.text import counted


def copy(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A store's file, or its postgresql:// URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="A new or empty store.")],
    format: Format = "table",
) -> None:
    """Copy a whole store, with all its projects, into another."""
    from fieldhealth.store import Store

    old, new = Store(source), Store(target)
    rows = old.copy_to(new)
    answer = {"from": old.location, "to": new.location, "rows": rows}
    output.answer(format, answer, f"Copied {counted(rows, 'row')} from {old.location} to {new.location}.")


app = typer.Typer(name="store", help="Move a store between a file and PostgreSQL.", **SETTINGS)
add_command(app, copy)
