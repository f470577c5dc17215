"""Event logs and job runs in the forms that Databricks documents, and their retention."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from fieldhealth.activity.records import add_event, add_job_run
from fieldhealth.store.activity import LogBatch
from tests.activity.logs import START, add, append, checked, commit, ended, event, loads, project, rows, validation
from tests.store import formats
from tests.store.conftest import location  # noqa: F401
from tests.web.client import serving_client

DAY = 1_440
LOG = {"event_logs": {"ingest": "log"}}


@pytest.fixture
def store(location):  # noqa: F811
    """The settings of a store on each back end in turn."""
    return {"name": "shop", "store": str(location)}


def at(minute):
    return START + timedelta(minutes=minute)


def said(update, minute, message, level="INFO", kind="update_progress"):
    """An event as the Pipelines API lists it, without details."""
    return event(update, kind, minute, message=message, level=level) | {"details": None}


def incidents(lake):
    return [it["message"] for it in lake.store.incidents()]


def test_the_rows_of_a_flow_that_appends_are_counted_beside_those_of_one_that_merges():
    merged = {"metrics": {"num_upserted_rows": 7, "num_deleted_rows": 2, "num_output_rows": 9}}
    append("log", checked("u1", 0, 0), checked("u2", 9, 0), event("u2", "flow_progress", 9, merged, flow="b"))
    (lake := project(**LOG)).collect()
    query = "SELECT total_upserted_rows, total_deleted_rows, total_rows_affected FROM events_summary"
    assert rows(lake, query) == [(5_007, 2, 5_009), (5_000, 0, 5_000)]


def test_an_expectation_has_a_view_a_history_an_incident_and_reminders(table, hook, store):
    lake = project(activity=LOG | {"remind": "4h"}, top=table.top | store)
    append("log", checked("u1", 0, 50), ended("u1", 1))
    assert lake.collect(at=at(2)).exit_code == 0
    append("log", checked("u2", 60, 4_000, 4_000), checked("u2", 61, 0, 1_000), ended("u2", 62))
    append("log", checked("other", 61, 0, pipeline="p2"), ended("other", 63, pipeline="p2"))
    assert [lake.collect(at=at(minute)).exit_code for minute in (70, 200, 310)] == [1, 1, 1]
    assert incidents(lake) == [
        "4,000 of 5,000 records of orders (80%) failed valid_id in the update u2; at most 1% allowed"
    ]
    with serving_client() as client:
        page = client.get("/activity?source=pipeline ingest")
    assert "expectation failed" in page and "4,000 of 5,000 records" in page
    append("log", checked("empty", 320, 0, 0), ended("empty", 321))
    assert lake.collect(at=at(330)).exit_code == 1
    append("log", checked("u3", 340, 0), ended("u3", 341))
    assert lake.collect(at=at(350)).exit_code == 0
    assert hook.events() == [[("opened", 1)], [("reminder", 1)], [("resolved", 1)]]
    query = "SELECT update_id, passed_records, failed_records, failed_percent FROM pipeline_expectations"
    assert rows(lake, f"{query} WHERE (pipeline_id, dataset, expectation) = ('p1', 'orders', 'valid_id')") == [
        ("u3", 5_000, 0, 0),
        ("empty", 0, 0, None),
        ("u2", 1_000, 4_000, 80),
        ("u1", 4_950, 50, 1),
    ]
    query = """SELECT DISTINCT "at", failing FROM results WHERE test = 'expectation' ORDER BY 1"""
    assert [failing for _, failing in rows(lake, query)] == [50, 4_000, 0, 0]


@pytest.mark.parametrize(
    ("allowed", "failing"), [(0, ["a", "b", "c"]), (50, []), ({"orders.a": 50, "c*": 0}, ["b", "c"])]
)
def test_the_share_that_may_fail_can_be_set_for_each_expectation(allowed, failing):
    append("log", checked("u", 0, 2_500, name="a"), checked("u", 0, 51, name="b"), checked("u", 0, 1, name="c"))
    (lake := project(**LOG, max_failed_percent=allowed)).collect()
    assert sorted(it.split(" failed ")[1][0] for it in incidents(lake)) == failing


def test_a_continuous_update_is_judged_by_the_hour():
    append("log", *(checked("u", minute, 500 if minute >= 180 else 0) for minute in range(0, 240, 10)))
    lake = project(**LOG)
    assert [lake.collect(at=at(minute)).exit_code for minute in (30, 235, 240)] == [0, 0, 1]
    assert incidents(lake)[0].startswith("3,000 of 30,000 records")


def test_the_incident_of_a_removed_expectation_ends_after_a_week_of_completed_updates():
    append("log", checked("u0", 0, 4_000), ended("u0", 1))
    lake, found = project(**LOG), []
    for day, state in ((1, "COMPLETED"), (9, "FAILED"), (10, "COMPLETED")):
        append("log", ended(f"u{day}", day * DAY, state))
        lake.collect()
        found.append(sum("valid_id" in it for it in incidents(lake)))
    assert (found, lake.collect().exit_code) == ([1, 1, 0], 0)


def test_odd_expectations_stop_nothing():
    odd = [1, {}, {"name": "n" * 300, "failed_records": "3", "passed_records": None}, {"name": 5, "failed_records": []}]
    odd += [{"name": "negative", "failed_records": -1}]
    append("log", *(event("u", "flow_progress", 0, {"data_quality": {"expectations": it}}) for it in (odd, "x", {})))
    assert (lake := project(**LOG)).collect().exit_code == 1
    assert rows(lake, "SELECT failed_records FROM pipeline_expectations") == [(0,), (0,), (3,)]


@pytest.mark.parametrize(
    ("message", "level", "kind", "outcome"),
    [
        ("Update 4f2a1c is FAILED.", "ERROR", "update_progress", "FAILED"),
        ("Update 4f2a1c has failed. Failed to analyze flow 'orders'.", "ERROR", None, "FAILED"),
        ("The cluster could not start.", "ERROR", "update_progress", "FAILED"),
        ("Update 4f2a1c is COMPLETED.", "INFO", "update_progress", "COMPLETED"),
        ("Update 4f2a1c is CANCELED.", "INFO", "update_progress", "CANCELED"),
        ("Update 4f2a1c is RUNNING.", "INFO", "update_progress", None),
        ("Flow 'orders' has FAILED and will be restarted.", "ERROR", "flow_progress", None),
    ],
)
def test_without_details_the_message_says_how_an_update_ended(message, level, kind, outcome):
    add_event(batch := LogBatch({}), said("u", 0, message, level, kind))
    assert batch.events[0].outcome == outcome


def test_an_export_without_details_opens_and_resolves_an_incident():
    append("log", said("u1", 0, "Update u1 is FAILED.", "ERROR"))
    (lake := project(**LOG)).collect()
    assert incidents(lake) == ["the update u1 failed"]
    append("log", said("u2", 1, "Update u2 is COMPLETED."))
    assert (lake.collect().exit_code, incidents(lake)) == (0, [])
    assert rows(lake, "SELECT run_status FROM events_summary") == [("COMPLETED",), ("FAILED",)]


def test_an_update_that_only_validates_neither_resolves_nor_opens_an_incident():
    lake, found = project(**LOG), []
    for news in ([ended("u1", 0, "FAILED")], validation("v1", 1), [ended("u2", 5)], validation("v2", 6, "FAILED")):
        append("log", *news)
        found.append((lake.collect().exit_code, len(incidents(lake))))
    assert found == [(1, 1), (1, 1), (0, 0), (0, 0)]


def job_run(minute=0, **more):
    return {"run_id": minute + 1, "pipeline_id": "p1", "start_time": at(minute).isoformat(), **more}


def terminated(code):
    return {"state": "TERMINATED", "termination_details": {"code": code}}


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({"status": terminated("SUCCESS")}, "SUCCESS"),
        ({"status": terminated("RUN_EXECUTION_ERROR")}, "FAILED"),
        ({"status": terminated("USER_CANCELED")}, "CANCELED"),
        ({"status": '{"state": "RUNNING"}'}, "RUNNING"),
        ({"status": "SUCCESS"}, "SUCCESS"),
        ({"status": {"state": "TERMINATED"}}, None),
        ({"status": terminated("CANCELED"), "state": {"result_state": "TIMEDOUT"}}, "TIMEDOUT"),
        ({"state": {"life_cycle_state": "INTERNAL_ERROR"}}, "FAILED"),
    ],
)
def test_a_job_runs_status_stands_in_for_its_state(given, status):
    add_job_run(batch := LogBatch({}), job_run(**given))
    assert batch.job_runs[0].status == status


def test_a_job_run_that_has_ended_stays_ended(store):
    append("log", ended("u1", 0))
    lake, found = project(activity=LOG | {"job_runs": "jobs"}, top=store), []
    for status in ({"state": "RUNNING"}, terminated("DRIVER_ERROR"), {"state": "QUEUED"}):
        append("jobs", job_run(status=status))
        lake.collect()
        found += rows(lake, "SELECT job_run_status FROM jobs_stats")
    assert found == [("RUNNING",), ("FAILED",), ("FAILED",)]


def test_only_the_retention_under_activity_deletes_what_was_collected(store):
    commit("t", add("first"), day=-2), commit("t", {"remove": {"path": "first"}}, day=-1, operation="DELETE")
    loads("t", range(40))
    append("log", ended("lone", 0, "FAILED", pipeline="p2"), checked("u25", 25 * DAY - 1, 0))
    append("log", *(ended(f"u{day}", day * DAY) for day in range(40)))
    append("jobs", *(job_run(day * DAY) for day in range(40)))
    activity = LOG | {"delta": "t", "job_runs": "jobs"}

    def counts(lake):
        names = ("delta_commits", "delta_files", "pipeline_events", "_job_runs")
        return rows(lake, "SELECT " + ", ".join(f"(SELECT count(*) FROM {name})" for name in names))[0]

    (lake := project(activity=activity, top=store | {"retention": "1d"})).collect(at=at(40 * DAY))
    assert counts(lake) == (42, 41, 42, 40)
    (lake := project(activity=activity | {"retention": "15d"}, top=store)).collect(at=at(40 * DAY))
    assert counts(lake) == (15, 40, 17, 15)
    assert rows(lake, "SELECT max(files) FROM delta_size_over_time") == [(40,)]
    for name in ("log", "jobs"):  # A log that is read again brings nothing back.
        Path(name).write_text("\n" + Path(name).read_text())
    assert not lake.collect(at=at(40 * DAY)).taken.total()
    lake.collect(at=at(200 * DAY))
    assert counts(lake) == (10, 40, 2, 0)
    assert sorted(it["monitor"] for it in lake.store.incidents()) == ["freshness", "run:p2"]
    with serving_client() as client:
        assert "late</span>" in client.get("/activity")


def test_what_a_store_of_format_1_has_collected_is_judged_anew(monkeypatch):
    monkeypatch.setenv("HOOK", "http://127.0.0.1:9/")
    formats.write_project(), Path(".fieldhealth").mkdir()
    shutil.copy(formats.FOLDER / "format-1.db", ".fieldhealth/store.db")
    batch = LogBatch({})
    for record in (checked("u2", 5, 4_000), said("u2", 6, "Update u2 is FAILED.", "ERROR"), *validation("v", 7)):
        add_event(batch, record)
    old = [it._replace(outcome=it.outcome if it.outcome == "COMPLETED" else None) for it in batch.events]
    with closing(sqlite3.connect(".fieldhealth/store.db")) as store, store:
        store.executemany("INSERT INTO events SELECT id, ?, ?, ?, ?, ?, ?, ? FROM sources WHERE kind = 'events'", old)
    lake = project(event_logs={"ingest": "events.jsonl"})
    lake.collect(notify=False)
    assert sorted(it["message"][:20] for it in lake.store.incidents("pipeline ingest")) == [
        "4,000 of 5,000 recor",
        "the update u2 failed",
    ]
    query = "SELECT run_status, total_rows_affected FROM events_summary WHERE update_id = 'u2'"
    assert rows(lake, query) == [("FAILED", 5_000)]
