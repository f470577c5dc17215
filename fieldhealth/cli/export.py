"""The command that writes a table's monitors in another tool's format."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.common import ProjectOptions
from fieldhealth.core.errors import Code, ConfigError


def export(
    options: ProjectOptions,
    table: Annotated[str | None, Argument(help="Needed if there are several.", show_default=False)] = None,
    format: Annotated[Literal["odcs"], Option("--format", help="The Open Data Contract Standard.")] = "odcs",
    file: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new file, or -.")] = Path("-"),
) -> None:
    """Write a table's monitors as a data contract."""
    if str(file) != "-" and file.exists():
        raise ConfigError.of(Code.CONFLICT, f"{file} is there already", "Name a new file, or remove that one.")
    text, notes = options.project().to_odcs(table)
    output.notes(notes)
    if str(file) == "-":
        sys.stdout.buffer.write(text.encode())
    else:
        file.write_bytes(text.encode())
        output.log(f"Wrote {file}")
