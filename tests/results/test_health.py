"""A table's health, after runs and after the scheduler's scans."""

import sqlite3
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.project.health import WORST_FIRST, MonitorState, table_health
from fieldhealth.scanning import RunOptions, catch_up
from tests.activity import logs

TODAY = datetime.combine(datetime.now(UTC).date(), time())
DAILY = {"timestamp": "ts", "schedule": "daily"}
MAX = {"test": "max", "column": "x", "max": 5}


def days(table, *values):
    """One row for each day up to yesterday. None stands for a day with no rows."""
    rows = [(TODAY - timedelta(len(values) - at), value) for at, value in enumerate(values) if value is not None]
    table.fill(ts=[row[0] for row in rows], x=[row[1] for row in rows])


@pytest.fixture(params=["run", "scheduler"])
def scan_at(request):
    """Scan as at so many days ago, and give the table's health."""

    def call(days_ago=0):
        project, at = fh.Project.load(), datetime.now(UTC) - timedelta(days_ago)
        if request.param == "run":
            project.run(at=at)
        else:
            catch_up(project.scheduled()[0], project.context(), RunOptions(at=at), True)
        return health()

    return call


def health():
    [row] = fh.Project.load().health()["tables"]
    return row["health"]


@pytest.mark.parametrize("status", ["failed", "error", "no_data", "learning", "passed"])
@pytest.mark.parametrize("overdue", [False, True])
@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("stopped", [0, 1])
def test_a_table_is_healthy_only_if_nothing_speaks_against_it(status, overdue, failing, stopped):
    monitors = [
        MonitorState("a", "info", frozenset({"passed"})),
        MonitorState("b", "info", frozenset({status}), overdue),
    ]
    state, reason = table_health(monitors, {"info": failing}, stopped)
    assert (state == "healthy") == (status == "passed" and not (overdue or failing or stopped)) == (reason is None)


def test_a_fault_stops_and_is_then_repaired(table, scan_at):
    days(table.define(MAX, **DAILY, level="info"), 9, 1)
    assert health() == "not run"
    assert [scan_at(1), scan_at()] == ["info", "stopped"]
    assert WORST_FIRST.index("info") < WORST_FIRST.index("stopped")
    assert [fh.Project.load().health()[key] for key in ("unresolved", "stopped")] == [1, 1]
    days(table, 1, 1)
    assert scan_at() == "healthy"


@pytest.mark.parametrize(
    ("monitor", "value", "wanted"), [(MAX, 9, "warning"), (MAX, None, "warning"), (MAX | {"column": "y"}, 1, "error")]
)
def test_resolving_by_hand_does_not_make_a_failing_table_healthy(table, scan_at, monitor, value, wanted):
    days(table.define(monitor, **DAILY), 1, value)
    assert scan_at() == wanted
    table.store.resolve(1)
    assert not table.store.incidents() and health() == wanted


def test_an_error_in_a_window_that_had_passed_counts_until_the_next_scan(table):
    days(table.define(MAX, **DAILY), 1)
    table.run(), Path("t.parquet").unlink(), table.run(), table.store.resolve(1)
    assert health() == "error"


def test_learning_is_not_healthy(table, scan_at):
    days(table.define(MAX, {"test": "average", "column": "x", "auto": True}, **DAILY), 1, 1)
    assert scan_at() == "learning"


def test_an_allowed_empty_window_has_no_data(table, scan_at):
    days(table.define(MAX, **DAILY, allow_empty=True), 1, None)
    assert scan_at() == "no data" and not table.store.incidents()


def test_an_empty_group_has_no_data(table, scan_at):
    table.define(MAX, **DAILY, group_by="g").fill(ts=[TODAY - timedelta(1)] * 2, g=["a", "b"], x=[1, None])
    assert scan_at() == "no data" and not table.store.incidents()


def test_a_table_that_was_not_scanned_when_due_is_overdue(table, scan_at):
    days(table.define(MAX, **DAILY), 1, 1, 1)
    assert [scan_at(2), scan_at()] == ["overdue", "healthy"]


@pytest.mark.parametrize(("minutes_late", "wanted"), [(30, "healthy"), (90, "overdue")])
def test_a_scan_that_is_only_just_due_has_an_hour(table, minutes_late, wanted):
    delay = datetime.now(UTC).replace(tzinfo=None) - TODAY + timedelta(1, minutes=-minutes_late)
    days(table.define(MAX, **DAILY, delay=f"{delay.total_seconds():.0f}s"), 1, 1, 1)
    table.run(datetime.now(UTC) - timedelta(1))
    assert health() == wanted


def test_each_enabled_monitor_counts_whichever_ran_last(table):
    other = {"test": "null", "column": "x"}
    table.define(MAX, other).fill(x=[9]).run(monitor="null:x")
    assert health() == "not run"
    table.run(), table.store.resolve(1), table.run(monitor="null:x")
    assert fh.Project.load().health()["tables"][0]["reason"] == "max:x failed in its newest scan"
    table.define(MAX | {"enabled": False}, other)
    assert health() == "healthy"


def test_a_backfill_that_passes_does_not_hide_the_newest_result(table):
    days(table.define(MAX, **DAILY), 1, 9)
    table.run(), table.store.resolve(1), table.run(TODAY - timedelta(1))
    assert health() == "warning"


def test_an_old_backfill_that_fails_leaves_the_table_healthy(table):
    days(table.define(MAX, **DAILY), 9, *[1] * 30)
    table.run(), table.run(TODAY - timedelta(30))
    assert health() == "healthy"


def test_a_table_has_its_own_owner_and_a_monitor_may_have_another(table):
    table.define(MAX | {"owner": "payments"}, owner="data-eng", tags="core", runbook="Ask Ada.")
    project, keys = fh.Project.load(), ("owner", "tags", "runbook")
    assert [project.health()["tables"][0][key] for key in keys] == ["data-eng", ["core"], "Ask Ada."]
    assert [project.monitors()[0][key] for key in keys] == ["payments", ["core"], "Ask Ada."]


@pytest.mark.parametrize("command", ["collect", "schedule --once"])
def test_late_delta_tables_and_failed_pipelines_are_listed(cli, command):
    logs.loads("lake/t", range(20)), logs.append("log", logs.ended("u1", 0, "FAILED"))
    project = logs.project(delta="lake/*", event_logs={"ingest": "log"}, schedule="hourly")
    assert cli(*command.split()).exit_code == 1
    tables = project.health()["tables"]
    assert {row["table"]: (row["health"], row["unresolved"]) for row in tables} == {
        "lake/t": ("warning", 1),
        "pipeline ingest": ("warning", 1),
    }
    project.store.resolve([1, 2])
    assert [row["health"] for row in project.health()["tables"]] == ["warning"] * 2


def test_a_source_is_overdue_when_the_scheduler_has_stopped_collecting(cli):
    logs.append("log", logs.ended("u1", 0))
    project = logs.project(event_logs={"ingest": "log"}, schedule="hourly")
    cli("schedule", "--once", "--at", "2026-03-03")
    assert health() == "overdue"
    cli("schedule", "--once")
    assert health() == "healthy" and project.health()["tables"][0]["collected"]


def test_the_number_of_queries_does_not_grow_with_the_tables(write, monkeypatch):
    pl.DataFrame({"ts": [TODAY - timedelta(1)], "x": [9]}).write_parquet("t.parquet")
    connect, statements, counts = sqlite3.connect, [], []

    def traced(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    for number in (2, 12):
        tables = {f"t{at}": {"source": "t.parquet", **DAILY, "monitors": [MAX]} for at in range(number)}
        write("fieldhealth.yaml", str({"tables": tables}))
        (project := fh.Project.load()).run()
        statements.clear()
        assert len(project.health()["tables"]) == number
        counts.append(len(statements))
    assert 0 < counts[0] == counts[1]
