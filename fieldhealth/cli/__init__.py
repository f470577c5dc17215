"""The command line: parse, call the library, show. Each command imports the library itself, when it runs."""

import sys

from fieldhealth.cli.commands import app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="fieldhealth")
