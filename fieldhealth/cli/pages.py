"""The web page and the report."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from fieldhealth.cli import output
from fieldhealth.cli.common import As, ProjectOptions, handled, placed
from fieldhealth.core.errors import Code, ConfigError, needs_extra
from fieldhealth.core.text import to_json


@placed
def ui(
    place: ProjectOptions,
    port: Annotated[int, Option(min=0, max=65_535, help="0 takes any that is free.")] = 8462,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    format: As = "table",
) -> None:
    """Serve a web page for triage and setting up."""
    with handled():
        with needs_extra("ui", "the web page"):
            import matplotlib  # noqa: F401

            from fieldhealth.web import Server
        server = Server(place.project(), host, port)
        print(to_json({"url": server.url}) if format == "json" else f"Open {server.url}")
        output.log("Ctrl-C stops it." if server.local else "It is open to the network, and HTTP is not encrypted.")
        server.run()


@placed
def report(
    place: ProjectOptions,
    file: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Or - for standard output.")] = Path(
        "fieldhealth-report.html"
    ),
    samples: Annotated[bool, Option("--samples", help="Show failing rows too.")] = False,
    format: As = "table",
) -> None:
    """Write the state of all tables as one HTML file."""
    with handled():
        if str(file) != "-" and os.path.isfile(file) and file.suffix.lower() not in (".html", ".htm"):
            raise ConfigError.of(Code.CONFLICT, f"{file} is there already, and is no page", "Name a .html file.")
        page = place.project().to_html(samples=samples).encode()
        if str(file) == "-":
            sys.stdout.buffer.write(page)
            return
        file.write_bytes(page)
        print(to_json({"file": str(file)}) if format == "json" else f"Wrote {file}")
