"""The command line: it parses, calls the library and prints. Commands import the library late, to keep --help fast."""

import gc
import sys

from fieldhealth.core.startup import speed_up_imports


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    speed_up_imports()
    from fieldhealth.cli.commands import app, keep_only

    keep_only(sys.argv[1:2])
    try:
        app(prog_name="fieldhealth")
    finally:
        gc.freeze()  # This skips the collection at exit.
