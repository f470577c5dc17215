"""Projects that share a store are kept apart."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.activity.logs import loads
from tests.conftest import write
from tests.store.conftest import DEFAULT_FILE, dump, only_on

NULLS = {"test": "null", "column": "x"}
DAILY = {"timestamp": "ts", "schedule": "daily"}


@pytest.fixture(autouse=True)
def shared_store(location, monkeypatch):
    monkeypatch.setenv("STORE", location)


def project(file, values, *monitors, top=None, table="orders", **settings):
    """A project whose table has these values on each day of March 2026."""
    days = [datetime(2026, 3, 1, 12) + timedelta(day) for day in range(31) for _ in values]
    Path(file).parent.mkdir(exist_ok=True)
    pl.DataFrame({"ts": days, "x": pl.Series(values * 31, dtype=pl.Int64)}).write_parquet(f"{file}.parquet")
    own = {"source": f"{Path(file).name}.parquet", **DAILY, **settings, "monitors": list(monitors or [NULLS])}
    if os.environ["STORE"] != DEFAULT_FILE:
        top = {"name": Path(file).name, "store": "${STORE}", **(top or {})}
    write(file, json.dumps({**(top or {}), "tables": {table: own}}))
    return fh.Project.load(file)


def statuses(report):
    return [result.status for result in report]


def test_the_scheduler_scans_each_projects_table_and_neither_resolves_the_others_incident(location):
    good, bad = project("good.yaml", [1, 2]), project("bad.yaml", [1, None])
    assert statuses(fh.Scheduler(good).once("2026-03-02")) == ["passed"]
    assert statuses(fh.Scheduler(bad).once("2026-03-02")) == ["failed"]
    assert statuses(good.run(at="2026-03-03")) == ["passed"]
    assert [(row["project"], row["status"]) for row in bad.store.incidents()] == [("bad.yaml", "open")]
    assert (good.store.incidents(), good.health()["unresolved"], bad.health()["unresolved"]) == ([], 0, 1)
    assert [row["score"] for row in good.store.score(days=1)] == [1, 1]
    assert [row["status"] for row in bad.store.history()] == ["failed"]
    assert bad.sql("SELECT DISTINCT project FROM results") == [{"project": "bad.yaml"}]
    assert len(fh.Store(location).history()) == 3
    with pytest.raises(fh.ConfigError, match="no incident 1"):
        good.store.resolve(1)


def test_a_later_window_of_one_project_makes_no_backfill_of_the_others():
    project("ahead.yaml", [1]).run(at="2026-03-20")
    behind = project("behind.yaml", [None])
    assert "ahead.yaml" in behind.run(at="2026-03-05").notes[0]
    assert len(behind.store.incidents()) == 1


def test_each_project_learns_from_its_own_history_and_has_its_own_profile():
    monitors = {"test": "average", "column": "x", "auto": True}, {"test": "schema"}
    profile = {"type": "time_series", "columns": ["x"]}
    small = project("small.yaml", [10, 12], *monitors, profile=profile)
    large = project("large.yaml", [1_000, 1_200], *monitors, profile=profile)
    for day in (20, 21):
        assert [each.run(at=f"2026-03-{day}").ok for each in (small, large)] == [True, True]
    query = "SELECT DISTINCT mean FROM orders_profile_metrics WHERE column_name = 'x'"
    assert (small.sql(query), large.sql(query)) == ([{"mean": 11}], [{"mean": 1_100}])
    assert small.store.forget("orders") and small.store.history() == []
    assert statuses(large.run(at="2026-03-22")) == ["passed", "passed"]


def test_each_project_sends_only_its_own_alerts(hook):
    def channel(name):
        return {"channels": {"team": {"webhook": f"{hook.url}/{name}", "default": True}}}

    first, second = project("a.yaml", [None], top=channel("a")), project("b.yaml", [1], top=channel("b"))
    hook.answer = lambda path, body: 503
    first.run(at="2026-03-02")
    hook.answer = lambda path, body: 200
    second.run(at="2026-03-02")
    assert (hook.taken, second.channels()[0]["waiting"]) == ([], 0)
    first.run(at="2026-03-02")
    assert hook.events("/a") == [[("opened", 1)]]


def test_each_project_collects_its_own_delta_table(location):
    shared = "../team.db" if location == DEFAULT_FILE else location
    for name, commits in (("a", 3), ("b", 5)):
        loads(f"{name}/lake", range(commits))
        write(f"{name}/{name}.yaml", json.dumps({"name": name, "store": shared, "activity": {"delta": "lake"}}))
    projects = [fh.Project.load(f"{name}/{name}.yaml") for name in "ab"]
    assert [each.collect().taken["lake"] for each in projects * 2] == [3, 5, 0, 0]
    assert [len(each.sql("FROM delta_commits")) for each in projects] == [3, 5]


@only_on("sqlite")
def test_a_project_that_gets_a_name_keeps_its_history_and_then_may_change_its_file():
    project("fieldhealth.yaml", [None]).run(at="2026-03-02")
    named = project("fieldhealth.yaml", [None], top={"name": "shop"})
    assert len(named.store.incidents()) == 1
    named.run(at="2026-03-03")
    moved = project("other.yaml", [None], top={"name": "shop"})
    assert moved.run(at="2026-03-04").notes == []
    assert [(row["project"], row["occurrences"]) for row in moved.store.incidents()] == [("shop", 3)]


def test_one_file_with_two_substituted_names_is_two_projects(location, monkeypatch):
    for tenant, values in (("northwind", [None]), ("southwind", [1])):
        monkeypatch.setenv("TENANT", tenant)
        store = project("fieldhealth.yaml", values, top={"name": "${TENANT}"}).store
        fh.Project.load().run(at="2026-03-02")
    assert (store.incidents(), len(fh.Store(location).incidents())) == ([], 1)
    assert "thwind" not in str(dump(location))


@only_on("sqlite")
def test_files_of_one_name_in_two_folders_do_not_retire_each_others_tables():
    top = {"store": "../team.db"}
    first = project("a/fieldhealth.yaml", [None], top=top)
    second = project("b/fieldhealth.yaml", [None], top=top, table="customers")
    first.run(at="2026-03-02"), second.run(at="2026-03-02")
    assert [row["table"] for row in fh.Store("team.db").incidents()] == ["orders", "customers"]


def test_a_script_must_say_whose_table_it_scans_if_two_projects_have_it(location, cli):
    first, _ = (project(name, [None]) for name in ("a.yaml", "b.yaml"))
    cli("run", "-c", "a.yaml", "--at", "2026-03-02"), cli("run", "-c", "b.yaml", "--at", "2026-03-02")
    frame, store = pl.DataFrame({"x": [1]}), location
    with pytest.raises(fh.ConfigError, match=r'"a\.yaml" and "b\.yaml" each have'):
        fh.scan(frame, fh.Unique("x"), table="orders", store=store)
    fh.scan(frame, fh.Unique("x"), table="orders", store=store, project="a.yaml")
    assert len(first.store.history()) == 2
    listed = (
        cli("incidents", "list", "--store", str(store), *more, "--format", "json") for more in ([], ["-c", "b.yaml"])
    )
    assert [len(json.loads(done.stdout)) for done in listed] == [2, 1]


@only_on("sqlite")
def test_rows_from_before_names_stay_with_the_project_that_wrote_them():
    """In this store of format 1, a.yaml and b.yaml each ran a monitor on orders, and a script ran one on events."""
    average = {"test": "average", "column": "x", "auto": True, "smart_training": False, "group_by": "x"}
    first, second = project("a.yaml", [1, None]), project("b.yaml", [10, 12], average, top={"name": "sales"})
    Path(".fieldhealth").mkdir()
    shutil.copy(Path(__file__).with_name("two-projects-in-format-1.db"), first.store.path)
    assert [row["monitor"] for row in first.store.history("orders")] == ["null:x"] * 8
    assert [row["monitor"] for row in second.store.history("orders")] == ["average:x:by:x"] * 16
    assert [row["group"] for row in second.store.history("orders", limit=2)] == [{"x": 10}, {"x": 12}]
    assert statuses(second.run(at="2026-03-10")) == ["passed", "passed"]
    assert (second.store.incidents(), len(second.store.history("events"))) == ([], 1)
    assert statuses(first.run(at="2026-03-10")) == ["failed"]
    assert [(row["id"], row["occurrences"]) for row in first.store.incidents()] == [(1, 9)]
    with closing(sqlite3.connect(first.store.path)) as connection:
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []


@only_on("sqlite")
def test_a_name_is_kept_even_if_nothing_was_due_when_it_was_given():
    fh.Scheduler(project("old.yaml", [None])).once("2026-03-02")
    assert fh.Scheduler(project("old.yaml", [None], top={"name": "shop"})).once("2026-03-02").results == []
    assert len(project("new.yaml", [None], top={"name": "shop"}).store.incidents()) == 1


@only_on("sqlite")
def test_a_renamed_file_can_go_back_to_its_history_and_leaves_no_incident_behind(hook):
    channels = {"channels": {"team": {"webhook": hook.url, "default": True}}}
    project("a.yaml", [None], top=channels).run(at="2026-03-02")
    project("b.yaml", [None], top=channels).run(at="2026-03-03")
    mended = project("b.yaml", [1], top=channels | {"name": "a.yaml"})
    mended.run(at="2026-03-04")
    assert [row["resolution"] for row in fh.Store(mended.store.path).incidents(all=True)] == ["recovered", "retired"]
    assert hook.events()[2:] == [[("resolved", 2), ("resolved", 1)]]


def test_a_group_that_one_project_masks_is_no_other_group_to_anyone(monkeypatch):
    volume = {"test": "volume", "group_by": "x", "min": 1}
    for value in ("1111111", "2222222", "1111111"):
        monkeypatch.setenv("X", value)
        for name, listed in (("a.yaml", "${X}"), ("b.yaml", value)):
            both = project(name, [1111111, 2222222], volume, volume | {"name": "one", "groups": [listed]})
            report = both.run(at=f"2026-03-{len(both.store.history()) + 2:02}")
            assert statuses(report) == ["passed"] * 3
            assert report.results[-1].group == both.store.history(monitor="one")[0]["group"]
            assert str(report.results[-1].group["x"]) == listed


def test_naming_the_default_file_limits_a_command_to_its_project(location, cli):
    for name in ("fieldhealth.yaml", "b.yaml"):
        project(name, [None]).run(at="2026-03-02")
    cli("incidents", "resolve", "--all", "-c", "fieldhealth.yaml", "--store", location)
    assert [row["project"] for row in fh.Store(location).incidents()] == ["b.yaml"]


def test_a_substitution_elsewhere_that_has_the_projects_name_as_its_value_does_not_rename_it(monkeypatch):
    monkeypatch.setenv("TEAM", "analytics")
    project("a.yaml", [None], top={"name": "analytics"}).run(at="2026-03-02")
    edited = project("a.yaml", [None], NULLS | {"description": "${TEAM}"}, top={"name": "analytics"})
    assert [row["project"] for row in edited.store.incidents()] == ["analytics"]
