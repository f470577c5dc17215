"""The scheduler with its real processes, and several processes on one store."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

import fieldhealth as fh
from tests.scheduler.workers import DIE, run_at_start

ROOT = Path(__file__).parent.parent.parent
NULLS = {"test": "null", "column": "x"}
EVERY_SECOND = {"cron": "* * * * * ?"}
FOR_EVER = "(SELECT sum(hash(n) % 2) FROM range(1000000000000) AS r(n)) > 0"


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", "fieldhealth", *arguments], stdout=-1, stderr=-1, text=True)


def check_whole(store):
    with closing(sqlite3.connect(store.path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


def test_a_table_that_hangs_or_is_missing_holds_up_no_other_and_is_an_incident(table, hook, write, cli, tune):
    tune(alert_wait_seconds=2)
    table.fill(x=[None])
    tables = {
        name: {"source": "t.parquet", "schedule": "daily", "monitors": [NULLS]} for name in ("hangs", "gone", "t")
    }
    tables["hangs"]["where"], tables["gone"]["source"] = FOR_EVER, "gone.parquet"
    write("fieldhealth.yaml", json.dumps(table.top | {"tables": tables}))
    done = cli("schedule", "--once", "--timeout", "8s", "--format", "json")
    assert done.exit_code == 2
    assert [result["status"] for result in json.loads(done.stdout)["results"]] == ["error", "error", "failed"]
    told = [event["incident"] for _, _, body in hook.taken for event in body["events"]]
    assert len(hook.taken[-1][2]["events"]) == 1
    assert {incident["table"] for incident in told[:2]} == {"gone", "t"}
    assert told[2]["message"] == "FH-SRC-006 the scan of hangs was stopped after 8s"
    del tables["hangs"]["where"], tables["gone"]
    write("fieldhealth.yaml", json.dumps({"tables": tables}))
    assert [(result.table, result.status) for result in fh.Scheduler().once()] == [("hangs", "failed")]
    assert {row["cause"] for row in table.store.incidents()} == {"failed"}


def test_a_scan_that_dies_is_an_error(table, monkeypatch):
    run_at_start(monkeypatch, DIE)
    table.fill(x=[1]).define(NULLS, schedule="daily")
    assert "died" in fh.Scheduler().once().results[0].message


def test_it_follows_edits_keeps_the_project_through_a_broken_one_and_ends_on_sigterm(table, hook, write, until):
    table.fill(x=[None], y=[None]).define(NULLS, schedule=EVERY_SECOND)
    with start("schedule") as process:
        try:
            assert until(hook.events) == [[("opened", 1)]]
            write("more.yaml", "tables: [")
            table.top["include"] = "more.yaml"
            table.define(NULLS, NULLS | {"column": "y"}, schedule=EVERY_SECOND)
            assert next(line for line in process.stderr if "ERROR" in line).endswith("the one before goes on:\n")
            scans = len(table.store.history())
            until(lambda: len(table.store.history()) > scans)
            write("more.yaml", "tables: {}")
            assert until(hook.events) == [[("opened", 2)]]
        finally:
            process.terminate()
        assert process.communicate()[1].endswith("INFO stopped\n") and process.returncode == 0
    check_whole(table.store)


def test_two_schedulers_started_from_python_scan_each_window_once(table, hook, until, tune, capfd):
    tune(scheduler_tick_seconds=1)
    table.fill(x=[None]).define(NULLS, schedule=EVERY_SECOND)
    with fh.Scheduler(), fh.Scheduler(fh.Project.load()):
        until(lambda: hook.taken and len(table.store.history()) > 2)
    [incident], scans = table.store.incidents(), table.store.sql("SELECT id FROM scans")
    assert len(scans) == len(table.store.history()) == incident["occurrences"]
    assert (hook.events(), capfd.readouterr()) == ([[("opened", 1)]], ("", ""))


def test_stopping_ends_a_scan_and_records_no_error(table, until, monkeypatch):
    run_at_start(monkeypatch, "import os; open(f'{os.getpid()}.pid', 'w').close()")
    table.fill(x=[1]).define(NULLS, schedule="daily", where=FOR_EVER)
    with fh.Scheduler():
        [worker] = until(lambda: list(Path().glob("*.pid")))
    with pytest.raises(ProcessLookupError):
        os.kill(int(worker.stem), 0)
    assert table.store.history() == []


def test_six_runs_at_once_on_a_new_store_count_once_and_alert_once(table, hook):
    table.fill(x=[None]).define(NULLS, schedule="daily")
    runs = [start("run", "--at", "2026-03-02") for _ in range(6)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [1] * 6
    assert [row["occurrences"] for row in table.store.incidents()] == [1] and len(table.store.history()) == 1
    assert hook.events() == [[("opened", 1)]]
    check_whole(table.store)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_runs_that_are_killed_lose_and_double_nothing(table, hook):
    """Each process says when it is ready, and scans day after day until it is killed."""
    stamps = [date(2026, 3, day) for day in range(1, 29)]
    table.fill(ts=stamps, x=[None, 1] * 14).define(NULLS, timestamp="ts", schedule="daily")
    script = """if True:
        import requests, fieldhealth as fh
        project = fh.Project.load()
        print(flush=True)
        for day in range(len(project.store.history()) + 2, 30):
            project.run(at=f"2026-03-{day:02}")
        project.run(at="2026-03-29")"""
    rng = random.Random(0)
    for _ in range(8):
        with subprocess.Popen([sys.executable, "-c", script], stdout=-1) as process:
            process.stdout.readline()
            time.sleep(rng.uniform(0, 0.12))
            process.kill()
    subprocess.run([sys.executable, "-c", script], check=True, stdout=-1)
    check_whole(table.store)
    assert [row["occurrences"] for row in table.store.incidents(all=True)] == [1] * 14
    by_id = {body["id"]: [(it["type"], it["incident"]["id"]) for it in body["events"]] for _, _, body in hook.taken}
    events = [event for message in by_id.values() for event in message]
    for number in range(1, 15):
        # The bad days are never repaired. Those of the first two weeks have been stopped for 14 days by the end.
        expected = ["opened", "stopped", "resolved"] if number <= 7 else ["opened", "stopped"]
        assert [kind for kind, incident in events if incident == number] == expected


def test_the_service_files_pass_their_validators(tmp_path):
    workflow = ROOT / "scheduler" / "github-actions.yaml"
    subprocess.run(
        [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "github-workflows", workflow], check=True
    )
    if not (shutil.which("systemd-analyze") and shutil.which("crontab")):
        assert not os.environ.get("CI")
        pytest.skip("install systemd and cron to check the unit and the crontab")
    unit = (ROOT / "scheduler" / "fieldhealth.service").read_text()
    (tmp_path / "fieldhealth.service").write_text(unit.replace("/opt/health/.venv/bin/fieldhealth", sys.executable))
    for command in (
        ["systemd-analyze", "verify", "./fieldhealth.service"],
        ["crontab", "-n", ROOT / "scheduler" / "crontab"],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0 and "fieldhealth.service:" not in done.stderr, done.stderr
