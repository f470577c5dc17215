"""Each fault ends with a clear message and the right exit code, and nothing that was stored is lost."""

import json
import os
import resource
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.engines.polars.engine import FrameReader

NULLS = {"test": "null", "column": "x"}
COMMAND = [sys.executable, "-m", "fieldhealth"]


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def test_a_full_disk(table):
    table.define(NULLS | {"group_by": "x"}).day(1, x=[1])
    table.fill(x=range(50_000))
    room = table.store.path.stat().st_size + 50_000

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = subprocess.run([*COMMAND, "run"], capture_output=True, text=True, preexec_fn=fill_the_disk)
    assert (done.returncode, done.stderr[:10], "full" in done.stderr) == (2, "FH-STO-001", True)
    assert len(table.store.history()) == 1 and table.run().ok


@pytest.mark.parametrize(
    "damage", [lambda data: data[:5_000], lambda data: data[:4_096] + b"\xff" * (len(data) - 4_096)]
)
def test_a_corrupt_store_is_named_and_left_as_it_is(table, cli, damage):
    table.define(NULLS).day(1, x=[1])
    table.store.path.write_bytes(damaged := damage(table.store.path.read_bytes()))
    for command in (["run"], ["incidents", "list"], ["sql", "FROM results"]):
        done = cli(*command)
        assert (done.exit_code, "FH-STO-001" in done.output, "backup" in done.output) == (2, True, True)
    assert table.store.path.read_bytes() == damaged


def test_a_file_replaced_during_a_scan_is_never_half_of_each(table, tiny_batches):
    table.define(NULLS)
    pl.DataFrame({"x": [1] * 40}).write_parquet("t.parquet", row_group_size=4)
    pl.DataFrame({"x": [None] * 40}, {"x": pl.Int64}).write_parquet("new.parquet", row_group_size=4)

    def replace(name, rows):
        if rows and Path("new.parquet").exists():
            Path("new.parquet").replace("t.parquet")

    [result] = table.run(progress=replace)
    assert result.status == "error" and "FH-SRC-005" in result.message
    assert table.run().results[0].failing == 40


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_file_replaced_during_a_split_lets_no_bad_row_through(kind, monkeypatch):
    def write(values):
        getattr(pl.DataFrame({"id": [1, 2, 3], "x": values}), f"write_{kind}")(f"t.{kind}")

    def then_replace(*arguments, failing=FrameReader.failing):
        yield from failing(*arguments)
        write([None, 2000, 3000])

    write([1, 2, None])
    monkeypatch.setattr(FrameReader, "failing", then_replace)
    with pytest.raises(fh.ScanError, match="changed during the scan"):
        fh.split(f"t.{kind}", fh.Null("x"))


def test_ctrl_c(table):
    table.define(NULLS).day(1, x=[1])
    table.define(NULLS, source={"path": "-", "format": "csv"})
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A job in the background inherits that it is ignored.
    with subprocess.Popen([*COMMAND, "run"], stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed) as run:
        os.write(run.stdin.fileno(), b"x\n" + b"1\n" * 100_000)  # More than a pipe holds, so it is being read.
        run.send_signal(signal.SIGINT)
        assert (run.wait(5), b"Traceback" in run.stderr.read()) == (130, False)
    assert len(table.store.history()) == 1


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20)),
        "a: " + "[" * 100_000,
        "#" * 6_000_000,
        json.dumps({"tables": {"t": {"source": "t.csv", "monitors": [NULLS] * 20_001}}}),
        json.dumps(
            {"tables": {"t": {"source": "t.csv", "monitors": [NULLS | {"test": "regex", "pattern": "(" * 50_000}]}}}
        ),
    ],
    ids=["aliases", "nesting", "size", "monitors", "pattern"],
)
def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_time(text):
    Path("fieldhealth.yaml").write_text(text)
    done = subprocess.run([*COMMAND, "validate", "--offline"], capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == 2 and any(it in done.stderr for it in ("FH-CFG-016", "FH-CFG-009", "nesting depth"))
    with pytest.raises(fh.ConfigError):
        fh.Project.load()


def test_too_many_groups_are_refused_within_that_cap_and_the_other_monitors_run(table):
    table.define(NULLS | {"group_by": "x"}, NULLS).fill(x=pl.int_range(10_000_000, eager=True))
    done = subprocess.run([*COMMAND, "run", "--format", "json"], capture_output=True, preexec_fn=cap)
    refused, other = json.loads(done.stdout)["results"]
    assert (done.returncode, "FH-CFG-016" in refused["message"], other["status"]) == (2, True, "passed")


def test_a_read_only_folder(table):
    table.define(NULLS).day(1, x=[1])
    Path(".fieldhealth").chmod(0o555)
    # Root writes anywhere, unless it gives up that right.
    plainly = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    run, listed = (
        subprocess.run([*plainly, *COMMAND, it], capture_output=True, text=True) for it in ("run", "history")
    )
    Path(".fieldhealth").chmod(0o755)
    assert (run.returncode, "FH-STO-001" in run.stderr, "read-only" in run.stderr) == (2, True, True)
    assert (listed.returncode, "null:x" in listed.stdout, len(table.store.history())) == (0, True, 1)
