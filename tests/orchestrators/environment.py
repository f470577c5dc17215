"""Airflow and Dagster have an environment of their own, so the tests call them as programs."""

import os
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

ROOT = Path(__file__).parent.parent.parent
PROGRAMS = ROOT / ".venv/orchestrators/bin"


def call(program, *arguments, folder=None, **variables):
    if not (PROGRAMS / program).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run: make .venv/orchestrators/installed")
    given = os.environ | {"PYTHONPATH": str(ROOT), "DO_NOT_TRACK": "1", "DAGSTER_DISABLE_TELEMETRY": "1"} | variables
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([PROGRAMS / program, *arguments], cwd=folder, env=given, timeout=600, **output)


def orders(*without_email):
    """A row for each hour from 1 to 5 March. The e-mail address is null at the given times."""
    times = [datetime(2026, 3, 1) + timedelta(hours=hour) for hour in range(5 * 24)]
    emails = [None if f"{time:%dT%H}" in without_email else "a@example.com" for time in times]
    return pl.DataFrame({"id": range(len(times)), "created_at": times, "email": emails})
