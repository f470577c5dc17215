import json
import os
import pty
import select
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr

import duckdb
import pytest

from fieldhealth.cli import progress
from fieldhealth.core.progress import listeners, report_scan
from fieldhealth.sql.sandbox import OFFLINE

NULLS = {"test": "null", "column": "x"}


@contextmanager
def opened_terminal():
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "w") as stream:
        yield shown, stream


def read_until(screen, text):
    shown = b""
    while text.encode() not in shown:
        assert select.select([screen], [], [], 120)[0], shown
        shown += screen.read(10_000)
    return shown.decode()


def test_a_command_that_waits_shows_it_on_a_terminal_and_not_in_its_data(table):
    table.define(NULLS).fill(x=[1])
    command = [sys.executable, "-m", "fieldhealth", "run", "--source", "-", "--format", "json"]
    with opened_terminal() as (screen, terminal):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": terminal}
        with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **pipes) as running:
            read_until(screen, " scanning t")
            answer, _ = running.communicate(b"x\n1\n")
    assert json.loads(answer)["status"] == "passed"


def test_the_line_adds_up_rows_fits_the_terminal_and_is_erased_before_output(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    with opened_terminal() as (screen, terminal), redirect_stderr(terminal), progress.progress_shown():
        report_scan("t", 1_000)
        report_scan("t", 500)
        read_until(screen, " scanning t: 1,500 rows read\r")
        report_scan("\x1b[2J" + "x" * 200, 0)
        shown = read_until(screen, "x\r")
        print("a note", file=sys.stderr)
        shown += read_until(screen, "a note")
    assert f"\r{' ' * 79}\ra note" in shown and "\x1b" not in shown
    assert max(map(len, shown.split("\r"))) == 79


def test_nothing_is_shown_without_a_terminal(capsys):
    with progress.progress_shown():
        assert not listeners
        report_scan("t", 1)
    assert capsys.readouterr() == ("", "")


def test_duckdb_draws_no_bar_of_its_own_in_a_worker(cli, write):
    with duckdb.connect("d.duckdb", config=OFFLINE) as database:
        database.execute("CREATE VIEW t AS SELECT nullif(current_setting('enable_progress_bar'), true) AS x")
    tables = {"t": {"source": "d.duckdb", "schedule": "daily", "monitors": [NULLS]}}
    write("fieldhealth.yaml", json.dumps({"tables": tables}))
    assert json.loads(cli("schedule", "--once", "--format", "json").stdout)["status"] == "passed"


@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("run", "scanning t"),
        ("profile t.parquet", "scanning data"),
        ("init t.parquet -c new.yaml", "scanning t (1 of 1)"),
        ("validate", "checking the monitors"),
        ("incidents explain 1", "reading the rows of incident 1"),
        ("incidents rows 1 -o rows.csv", "reading the rows of incident 1"),
        ("store copy .fieldhealth/store.db copy.db", "copying"),
    ],
)
def test_commands_say_what_they_are_doing(cli, table, steps, command, step):
    table.define(NULLS).fill(x=[1, None]).run()
    steps.clear()
    cli(*command.split())
    assert step in steps
