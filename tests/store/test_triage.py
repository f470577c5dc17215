"""What people do with incidents, the score, and retention."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh
from tests.store.conftest import execute

NULLS = {"test": "null", "column": "x"}


@pytest.fixture
def three(table):
    table.define(NULLS | {"group_by": "g"}, NULLS | {"level": "critical"}).day(1, g=[1, 2], x=[None, None])
    return lambda: [row["status"] for row in sorted(table.store.incidents(all=True), key=lambda row: row["id"])]


def test_every_change_is_kept_with_its_time_and_author(table, three):
    store = table.store
    store.acknowledge(1, author="ops", note="looking")
    store.acknowledge(1)
    store.comment(1, "upstream knows", author="ops")
    store.mute([1], timedelta(hours=2))
    store.reopen(np.int64(1))
    store.resolve(pl.Series([1, 2]), note="reloaded")
    events = store.incident(1)["events"]
    assert [event["event"] for event in events] == [
        "opened",
        "acknowledged",
        "comment",
        "muted",
        "reopened",
        "resolved",
    ]
    assert [(event["author"], event["detail"]) for event in events[1:3]] == [
        ("ops", "looking"),
        ("ops", "upstream knows"),
    ]
    assert all(event["time"] for event in events) and three() == ["resolved", "resolved", "open"]


def test_an_acknowledged_incident_gathers_repeats_and_resolves_by_itself(table, three):
    table.store.acknowledge([1, 2])
    table.day(2, g=[1, 2], x=[1, None])
    assert three() == ["resolved", "acknowledged", "open"] and table.store.incident(2)["occurrences"] == 2


def test_in_bulk_and_by_filter(three, cli):
    cli("incidents", "ack", "--level", "critical")
    cli("incidents", "mute", "--table", "t", "--monitor", "null:x:by:g", "--for", "1w")
    assert three() == ["muted", "muted", "acknowledged"]
    assert [
        row["id"] for row in json.loads(cli("incidents", "list", "--status", "muted", "--format", "json").stdout)
    ] == [1, 2]
    assert "muted until" in cli("incidents", "show", "1").stdout
    assert len(json.loads(cli("incidents", "resolve", "--all", "--format", "json").stdout)) == 3
    assert three() == ["resolved"] * 3


@pytest.mark.parametrize(
    "command", ["resolve", "resolve 1 9", "resolve 1 --all", "mute 1", "mute 1 --for soon", "ack 1 --for 1d", "ack 1 2"]
)
def test_a_mistake_changes_nothing(table, three, cli, command):
    table.store.resolve(2)
    assert cli("incidents", *command.split()).exit_code == 2
    assert three() == ["open", "resolved", "open"]


def test_a_query_that_returns_more_rows_than_there_are_scores_zero(table):
    table.define({"test": "custom_sql", "sql": "FROM t, range(3)"}).day(2, x=[1, 2])
    assert [row["score"] for row in table.store.score()] == [0, 0]


def test_the_score_pools_rows_within_a_dimension_and_averages_the_dimensions(table, location, cli):
    monitors = [NULLS, NULLS | {"column": "y", "where": "y = 1"}, {"test": "unique", "column": "y"}]
    table.define(*monitors, {"test": "min", "column": "y", "min": 5}, schedule="daily")
    table.day(2, x=[None, 1, 1, 1], y=[1, 2, 2, 2])
    table.day(3, x=[1], y=[1])
    fh.scan("t.parquet", fh.Regex("s", "a"), table="broken", store=location)
    assert [tuple(row.values()) for row in table.store.score()][3:] == [
        ("2026-03-01", "t", "overall", 0.65, None, None),
        ("2026-03-01", "t", "completeness", 0.8, 1, 5),
        ("2026-03-01", "t", "uniqueness", 0.5, 2, 4),
    ]
    fh.scan("t.parquet", fh.Null("x"), table="other", store=location, at="2026-03-01T12:00")
    assert (
        next(row for row in table.store.score() if row["table"] is None and row["day"] == "2026-03-01")["score"]
        == 2 / 3 + 1e-16
    )
    assert cli("score", "t").stdout.splitlines()[2].split() == ["2026-03-01", "t", "65%", "80%", "50%"]


def test_retention_prunes_results_but_no_incident_and_nothing_that_a_band_needs(table, location):
    table.top["retention"] = "3d"
    start = date(2024, 1, 1)
    table.define(NULLS, {"test": "cardinality", "column": "x", "window": 8}, schedule="external")
    fh.scan(table.fill(x=[1]) and "t.parquet", fh.Null("x", name="script"), table="t", store=location, at=start)
    for day in range(115):
        report = table.fill(x=[1, None if day == 1 else 1]).run(start + timedelta(day))
    assert report.status == "passed"
    assert len(table.store.history(monitor="null:x")) == len(table.store.sql("FROM scans")) == 4
    assert len(table.store.history(monitor="script")) == 1
    incident = table.store.incident(1)
    assert (incident["results"], incident["result"]["value"], incident["samples"]) == ([], 1, [{"x": None}])
    assert execute(location, "SELECT count(*) FROM history WHERE noun = 'distinct'") == [(109,)]
