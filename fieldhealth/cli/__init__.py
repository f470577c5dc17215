"""The command line: it parses, calls the library and prints. Commands import the library late, to keep --help fast."""

import gc
import os
import sys

from fieldhealth.cli.commands import app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here needs its threads, and idle ones use CPU.
    # Imports make many objects and no garbage, so collect less often, and skip the collection at exit.
    gc.set_threshold(200_000)
    try:
        app(prog_name="fieldhealth")
    finally:
        gc.freeze()
