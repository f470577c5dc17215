"""Tables that hang, and a store that takes no more."""

import json
import logging
import resource
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

import fieldhealth as fh

NULLS = {"test": "null", "column": "x"}
FOR_EVER = "(SELECT sum(hash(n) % 2) FROM range(1000000000000) AS r(n)) > 0"


def test_hung_tables_in_every_worker_keep_no_other_from_being_scanned(table, hook, write, until, tune, caplog):
    tune(slow_scan_seconds=0.2, alert_wait_seconds=1)
    caplog.set_level(logging.INFO, "fieldhealth")
    table.fill(x=[None])
    tables = {name: {"source": "t.parquet", "schedule": "daily", "monitors": [NULLS]} for name in ("a", "b", "z")}
    tables["a"]["where"] = tables["b"]["where"] = FOR_EVER
    write("fieldhealth.yaml", json.dumps(table.top | {"tables": tables}))
    with fh.Scheduler(workers=1):
        assert until(hook.events) == [[("opened", 1)]]
        until(lambda: "the scan of a has run for 0.2 seconds, and will be stopped after 1h" in caplog.messages)


def test_the_log_says_when_slow_scans_take_every_process(table, until, tune, caplog):
    tune(slow_scan_seconds=0.01)
    tune(processes_per_worker=1)
    table.fill(x=[None]).define(NULLS, schedule="daily", where=FOR_EVER)
    with fh.Scheduler(workers=1):
        until(lambda: "keep other tables waiting" in caplog.text)


@contextmanager
def full(store):
    """SQLite refuses the writes that matter here, as it does on a full disk."""
    writes = ("DELETE ON deliveries", "UPDATE ON deliveries", "INSERT ON scans")
    with closing(sqlite3.connect(store.path, timeout=60, isolation_level=None)) as connection:
        for number, write in enumerate(writes):
            connection.execute(f"CREATE TRIGGER t{number} BEFORE {write} BEGIN SELECT raise(FAIL, 'disk is full'); END")
        yield
        connection.executescript("BEGIN IMMEDIATE; DROP TRIGGER t0; DROP TRIGGER t1; DROP TRIGGER t2; COMMIT")


def test_the_resident_scheduler_repeats_no_alert_on_a_full_store_and_says_so_once(table, hook, until, tune, caplog):
    tune(scheduler_tick_seconds=0.01)
    hook.answer = lambda path, body: 503
    table.define(NULLS, group_by="g").day(1, g=[1], x=[None])
    table.day(2, g=[1, 2], x=[None, None])
    with closing(sqlite3.connect(table.store.path)) as connection, connection:
        connection.execute("UPDATE deliveries SET tried_at = 0")
    hook.answer = lambda path, body: 200
    caplog.set_level(logging.INFO, "apscheduler")
    scheduler = fh.Scheduler()
    try:
        with full(table.store):
            scheduler.start()
            until(lambda: len(hook.taken) >= 3)
            jobs = len(caplog.records)
            until(lambda: len(caplog.records) > jobs + 200)
            assert sum("is full" in str(body) for _, _, body in hook.taken) == 1
            assert sorted(hook.events()) == [[("opened", 0)], [("opened", 1)], [("opened", 2)]]
        assert until(hook.events) == [[("resolved", 0)]]
    finally:
        scheduler.stop()
    assert caplog.text.count("FH-STO-001") == 1 and scheduler.project.channels()[0]["waiting"] == 0


@pytest.mark.parametrize("arguments", [["schedule", "--once"], ["run"]])
def test_runs_from_cron_on_a_full_disk_tell_each_channel_once(table, hook, arguments):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    table.top["channels"]["down"] = {"webhook": f"http://127.0.0.1:{port}"}
    table.top["channels"]["chat"] = {"url": hook.url.replace("http", "json")}
    table.define(NULLS, schedule="daily").day(1, x=[1])

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    command = [sys.executable, "-m", "fieldhealth", *arguments]
    for _ in range(2):
        assert subprocess.run(command, capture_output=True, preexec_fn=fill_the_disk).returncode == 2
    assert hook.events("/team") == [[("opened", 0)]]
    [(_, _, chat)] = hook.taken
    assert chat["type"] == "failure" and "FH-STO-001" in chat["message"] and "may be full" in chat["message"]
    for _ in range(2):
        assert fh.Scheduler().once().ok
    assert hook.events("/team") == [[("resolved", 0)]] and len(hook.taken) == 2
