"""Sources that never answer, logs that were cleaned up, and reminders."""

import json
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import fieldhealth as fh
from tests.activity.logs import append, ended, loads, project
from tests.scheduler.workers import DIE, run_at_start

needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="a named pipe stands for a hung disk")


def hang(name):
    """Opening the table's first commit blocks for ever."""
    Path(name, "_delta_log").mkdir(parents=True)
    os.mkfifo(pipe := Path(name, "_delta_log", f"{0:020}.json"))
    return pipe


def incidents(lake):
    return [(it["table"], it["cause"]) for it in lake.store.incidents()]


@needs_pipes
def test_a_hung_source_is_an_incident_and_the_scheduled_collection_goes_on(table, hook):
    pipe = hang("lake/a")
    loads("lake/b", range(10))
    lake = project(activity={"delta": "lake/*", "schedule": "hourly", "timeout": "2s"}, top=table.top)
    report = fh.Scheduler().once()
    assert report.exit_code == 2 and incidents(lake) == [("lake/a", "error"), ("lake/b", "failed")]
    assert lake.store.incident(1)["message"] == "FH-SRC-006 reading lake/a was given up after 2s"
    pipe.unlink()
    loads("lake/a", range(2))
    fh.Scheduler().once()
    assert hook.events() == [[("opened", 1), ("opened", 2)], [("resolved", 1)]]


@needs_pipes
def test_more_hung_sources_than_streams_keep_no_other_from_being_read(tune):
    tune(slow_source_seconds=0.05)
    for name in "abc":
        hang(f"lake/{name}")
    loads("lake/d", range(10))
    lake = project(delta="lake/*", timeout="2s", max_concurrent_streams=1)
    assert lake.collect().taken == {"lake/d": 10}
    assert incidents(lake) == [("lake/d", "failed"), ("lake/a", "error"), ("lake/b", "error"), ("lake/c", "error")]


def test_a_folder_that_cannot_be_listed_in_time_is_an_incident_and_retires_no_table(monkeypatch):
    loads("lake/a", range(10))
    lake, scandir, (blocked, release) = project(delta="lake/*", timeout="1s"), os.scandir, os.pipe()
    lake.collect()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: os.read(blocked, 1) and scandir(path))
        lake.collect()
    os.write(release, b"x")
    assert incidents(lake) == [("lake/a", "failed"), ("lake/*", "error")]
    lake.collect()
    assert incidents(lake) == [("lake/a", "failed")]


def test_a_collection_that_dies_is_an_incident_until_one_ends(table, hook, monkeypatch):
    loads("t", range(2))
    lake = project(activity={"delta": "t", "schedule": "hourly"}, top=table.top)
    with monkeypatch.context() as patch:
        run_at_start(patch, DIE)
        assert [fh.Scheduler().once().exit_code for _ in range(2)] == [2, 2]
    assert incidents(lake) == [("activity collection", "error")]
    assert fh.Scheduler().once().ok
    assert hook.events() == [[("opened", 1)], [("resolved", 1)]]


def test_late_tables_unreadable_ones_and_failed_runs_are_reminded_of(table, hook):
    loads("t", range(10))
    append("events.jsonl", ended("u1", 1, "FAILED"))
    activity = {"delta": ["t", "missing"], "event_logs": {"ingest": "events.jsonl"}, "remind": "4h"}
    lake = project(activity=activity, top=table.top)
    heard = []
    for hour in (0, 3, 4):
        lake.collect(at=f"2026-04-01T{hour:02}:00")
        heard.append([[kind for kind, _ in message] for message in hook.events()])
    assert heard == [[["opened"] * 3], [], [["reminder"] * 3]]


def cleaned_down_to_an_optimize(days_old, other_partition=False):
    """The writes were so many days ago, and the OPTIMIZE is now."""
    for part in ["a", "a", "b"][: 2 + other_partition]:
        pl.DataFrame({"x": [1], "part": part}).write_delta(
            "t", mode="append", delta_write_options={"partition_by": "part"}
        )
    written = (datetime.now(UTC) - timedelta(days_old)).timestamp()
    for file in Path("t").glob("part=*/*.parquet"):
        os.utime(file, (written, written))
    commits = sorted(Path("t/_delta_log").glob("*.json"))
    for commit in commits:
        actions = [json.loads(line) for line in commit.read_text().splitlines()]
        for action in actions:
            if "add" in action:
                action["add"]["modificationTime"] = int(written * 1_000)
        commit.write_text("\n".join(map(json.dumps, actions)))
    DeltaTable("t").optimize.compact()
    DeltaTable("t").create_checkpoint()
    for commit in commits:
        commit.unlink()


@pytest.mark.parametrize("other_partition", [False, True])
@pytest.mark.parametrize(("days_old", "status"), [(0, "passed"), (40, "failed")])
def test_freshness_after_a_clean_up_goes_by_the_files_and_not_by_the_optimize(days_old, status, other_partition):
    cleaned_down_to_an_optimize(days_old, other_partition)
    report = fh.scan("t", [fh.Freshness(max="1d")])
    assert [(it.status, round(it.value / 86_400)) for it in report] == [(status, days_old)]
    assert "cleaned out of the log" in report.notes[0]


def test_freshness_after_a_vacuum_too_counts_from_the_optimize():
    cleaned_down_to_an_optimize(40)
    DeltaTable("t").vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    [result] = fh.scan("t", [fh.Freshness(max="1d")], at=datetime.now(UTC) + timedelta(7))
    assert (result.status, round(result.value / 86_400)) == ("failed", 7)


def test_collect_gives_a_cleaned_table_a_verdict_and_a_note():
    cleaned_down_to_an_optimize(40)
    found = project(delta="t").collect()
    assert [(it.monitor, it.status, round(it.value / 86_400)) for it in found] == [("freshness", "learning", 40)]
    assert found.notes[-1].startswith("t: its last write was cleaned out of the log")


def test_collect_says_that_a_table_was_never_written():
    DeltaTable.create("t", pl.DataFrame({"x": [1]}).to_arrow().schema)
    assert "t: its log has no write, so there is no verdict" in project(delta="t").collect().notes
