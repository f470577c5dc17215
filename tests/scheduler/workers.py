"""A way into the scheduler's real worker processes."""

import os
from pathlib import Path

DIE = "import os; os._exit(1)"


def run_at_start(monkeypatch, code):
    """Every Python process that starts from now on runs this code first."""
    Path("startup").mkdir()
    Path("startup/sitecustomize.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(Path("startup").absolute()), prepend=os.pathsep)
