"""Settings for the processes that are fieldhealth's own: a command and a worker."""

import gc
import os


def speed_up_imports() -> None:
    """Call this before Typer, NumPy and pydantic are imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here needs its threads, and idle ones use CPU.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Looking for them reads every package's metadata.
    gc.set_threshold(500_000)  # Imports make nearly so many objects, and no garbage.
