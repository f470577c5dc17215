"""The command line: parse, call the library, show. Each command imports the library itself, when it runs."""

import gc
import os
import sys

from fieldhealth.cli.commands import app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would only spin.
    # Imports make many objects and no garbage, and there is none worth looking for on the way out.
    gc.set_threshold(200_000)
    try:
        app(prog_name="fieldhealth")
    finally:
        gc.freeze()
