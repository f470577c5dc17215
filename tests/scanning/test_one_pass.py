"""A scan goes through its steps once."""

import sqlite3
from datetime import datetime, timedelta

import pytest

import fieldhealth as fh

DAILY = {"timestamp": "ts", "schedule": "daily", "profile": {"type": "time_series"}}
METRIC = {"test": "metric", "column": "x", "metric": "mean", "max": 5}


def fill(table, days):
    return table.fill(ts=[datetime(2026, 3, 1, 12) + timedelta(day) for day in range(days)], x=[1] * days)


@pytest.fixture
def commits(monkeypatch):
    """The transactions that SQLite commits."""
    connect, found = sqlite3.connect, []

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda statement: statement == "COMMIT" and found.append(statement))
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    return found


@pytest.mark.parametrize(
    ("limit", "samples", "status", "writes"), [(10**9, 5, "passed", 1), (0, 0, "failed", 2), (0, 5, "failed", 3)]
)
def test_a_passing_run_with_training_and_a_profile_writes_once(table, commits, limit, samples, status, writes):
    """New incidents take one more write to find their parents, and their samples take another."""
    monitors = METRIC, {"test": "volume", "auto": True}, {"test": "max", "column": "x", "max": limit}
    report = fill(table.define(*monitors, samples=samples, **DAILY), 20).run("2026-03-21")
    assert [result.status for result in report] == ["passed", "passed", status]
    assert len(commits) == writes


def test_a_monitor_that_stays_broken_does_not_keep_the_scheduler_from_saving_the_profile(table):
    table.define(METRIC, {"test": "null", "column": "gone"}, **DAILY)
    for days in (9, 11):
        fill(table, days)
        report = fh.Scheduler().once(f"2026-03-{days + 1}")
    assert [result.status for result in report if result.test == "metric"] == ["passed", "passed"]
    assert fh.Project.load().sql("SELECT count(DISTINCT window_start) AS n FROM t_profile_metrics") == [{"n": 11}]
