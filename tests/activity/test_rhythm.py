import random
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
    assert verdicts(lake, 30.8)["freshness"] == "failed"
    loads("t", [31])
    assert verdicts(lake, 31.1)["freshness"] == "passed"
    assert hook.events() == [[("opened", 1)], [("resolved", 1)]]


def test_a_table_that_stops_is_found_though_nothing_is_new(monkeypatch):
    lake = project(delta="t")
    now = lake.request().now
    loads("t", [(now - START) / timedelta(1) - 0.2 - day for day in range(30)][::-1])
    assert (lake.collect().status, lake.collect().results) == ("passed", [])
    later = lake.request(now=None).__class__(**vars(lake.request()) | {"now": now + timedelta(2)})
    monkeypatch.setattr(lake, "request", lambda **_: later)
    assert (lake.collect().exit_code, lake.collect().exit_code, len(lake.store.incidents())) == (1, 1, 1)


def test_each_new_load_is_judged_and_only_a_short_one_fails():
    loads("t", range(30))
    verdicts(lake := project(delta="t"), 29.5)
    loads("t", [30], 5_000), loads("t", [31], 100), loads("t", [32]), commit("t", day=33)
    found = [it for it in lake.collect(at=START + timedelta(33)) if it.monitor == "volume"]
    assert [it.status for it in found] == ["passed", "failed", "passed", "failed"]
    assert found[1].message.startswith("a load of 103 rows; at least ")
    assert [it["status"] for it in lake.store.incidents(all=True)] == ["open", "resolved"]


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
    loads("t", [minute / 1_440 for minute in range(0, 1_440, 2)])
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
