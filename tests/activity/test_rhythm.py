import random
from dataclasses import replace
from datetime import timedelta

import pytest

import fieldhealth as fh
from tests.activity.logs import START, add, commit, loads, project


def verdicts(lake, day):
    return {it.monitor: it.status for it in lake.collect(at=START + timedelta(day))}


def test_a_late_table_opens_an_incident_which_only_a_write_resolves(hook, table):
    loads("t", range(30))
    lake = project(activity={"delta": "t"}, top=table.top)
    assert verdicts(lake, 29.9) == {"freshness": "passed", "volume": "passed"}
    assert verdicts(lake, 30.6)["freshness"] == "failed"
    commit("t", add("big", 9, dataChange=False), day=30.7, operation="OPTIMIZE")
    commit("t", add("less", 9), day=30.7, operation="DELETE")
    commit("t", add("older", 1_000), day=30.7, operation="RESTORE")
    commit("t", add("mended", 9), day=30.7, operation="UPDATE", operationMetrics={"numUpdatedRows": "1"})
    assert verdicts(lake, 30.8)["freshness"] == "failed"
    loads("t", [31])
    assert verdicts(lake, 31.1)["freshness"] == "passed"
    assert hook.events() == [[("opened", 1)], [("resolved", 1)]]


def test_a_table_that_stops_is_found_though_nothing_is_new(monkeypatch):
    lake = project(delta="t")
    now = lake.context().now
    loads("t", [(now - START) / timedelta(1) - 0.2 - day for day in range(30)][::-1])
    assert (lake.collect().status, lake.collect().results) == ("passed", [])
    later = replace(lake.context(), now=now + timedelta(2))
    monkeypatch.setattr(lake, "context", lambda: later)
    assert (lake.collect().exit_code, lake.collect().exit_code, len(lake.store.incidents())) == (1, 1, 1)


def test_each_new_load_is_judged_and_only_a_short_one_fails():
    loads("t", range(30))
    verdicts(lake := project(delta="t"), 29.5)
    loads("t", [30], 5_000), loads("t", [31], 100), loads("t", [32]), commit("t", day=33)
    found = [it for it in lake.collect(at=START + timedelta(33)) if it.monitor == "volume"]
    assert [it.status for it in found] == ["passed", "failed", "passed", "failed"]
    assert found[1].message.startswith("a load of 103 rows; at least ")
    assert [it["status"] for it in lake.store.incidents(all=True)] == ["open", "resolved"]
    assert [it["version"] for it in lake.store.incident(1)["changes"]["commits"]] == [31]


def test_a_weekend_is_no_delay_for_a_table_that_rests_then():
    loads("t", [day for day in range(40) if day % 7 < 5])
    assert verdicts(lake := project(delta="t"), 41.9)["freshness"] == "passed"
    loads("t", [42, 43])
    assert verdicts(lake, 44.7)["freshness"] == "failed"


def test_a_load_of_several_commits_is_judged_once_it_has_ended():
    for day in range(20):
        loads("t", [day + minute / 1_440 for minute in range(3)])
    verdicts(lake := project(delta="t"), 19.5)
    loads("t", [20])
    assert (verdicts(lake, 20.001)["volume"], verdicts(lake, 20.1)["volume"]) == ("passed", "failed")


def test_a_stream_is_late_within_the_hour():
    loads("t", [minute / 1_440 for minute in range(-120, 1_440, 2)])
    assert verdicts(lake := project(delta="t"), 1.001) == {"freshness": "passed", "volume": "passed"}
    assert verdicts(lake, 1 + 1 / 24)["freshness"] == "failed"


@pytest.mark.parametrize("hours", [1, 24])
def test_a_table_that_keeps_its_rhythm_roughly_raises_no_alarm(hours):
    chance, lake, found = random.Random(hours), project(delta="t"), []
    for number in range(60):
        day = (number + chance.uniform(0, 0.1)) * hours / 24
        found += verdicts(lake, day).values() if number > 30 else ()
        loads("t", [day], round(chance.gauss(10_000, 300)))
    assert set(found) == {"passed"}


def test_a_young_table_is_learning():
    loads("t", range(3))
    assert set(verdicts(project(delta="t"), 90).values()) == {"learning"}


def test_the_scheduler_collects_once_each_time_that_it_is_due(until):
    loads("t", range(2))
    lake = project(delta="t", schedule="daily")
    told = [fh.Scheduler(lake).once(at).notes[-1:] for at in ("2026-03-04", "2026-03-04 23:00")]
    assert told == [["Collected 2 new commits in 1 table."], []]
    loads("t", [2])
    with fh.Scheduler(lake):
        until(lambda: lake.sql("SELECT version FROM delta_tables") == [{"version": 2}])


@pytest.mark.parametrize("minutes", [15, 30, 60])
def test_office_hours_allow_the_night_and_the_weekend_but_not_a_missed_monday(minutes):
    chance, lake = random.Random(minutes), project(delta="t")
    for day in (day for day in range(33) if day % 7 < 5):
        loads("t", [day + (minute + chance.random()) / 1_440 for minute in range(180, 660, minutes)])
        if day >= 29:
            assert set(verdicts(lake, day + 1.1).values()) == {"passed"}
    assert (verdicts(lake, 35.13)["freshness"], verdicts(lake, 35.25)["freshness"]) == ("passed", "failed")


def test_loads_that_are_about_a_pause_apart_are_judged_by_the_hour():
    chance = random.Random(1)
    times = [(minute + chance.random() / 2) / 1_440 for minute in range(0, 2_940, 10)]
    loads("t", times[:-6])
    assert verdicts(lake := project(delta="t"), 2)["volume"] == "passed"
    loads("t", times[-6:], 300)
    assert verdicts(lake, 2.05)["volume"] == "failed"


def test_empty_loads_do_not_become_normal_and_a_commit_from_the_future_hides_nothing():
    loads("t", range(30)), loads("t", [36_500])
    for day in range(30, 45):
        commit("t", day=day)
    assert [it.status for it in project(delta="t").collect()] == ["failed", "failed"]
