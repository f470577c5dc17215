"""What the scheduler scans, without its processes."""

import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.scanning import RunOptions, catch_up

NULLS = {"test": "null", "column": "x"}
DAILY = {"timestamp": "ts", "schedule": "daily"}


def march(day):
    return date(2026, 3, 1) + timedelta(day - 1)


def days(table, pattern):
    """From 1 March: . is a sound day, x a bad one, and - one with no rows."""
    rows = [(march(day), None if mark == "x" else 1) for day, mark in enumerate(pattern, 1) if mark != "-"]
    table.fill(ts=[row[0] for row in rows], x=pl.Series([row[1] for row in rows], dtype=pl.Int64))


def once(day, recheck=True, progress=None):
    project = fh.Project.load()
    context, options = project.context(progress), RunOptions(at=march(day) if isinstance(day, int) else day)
    project.follow_edits()
    return project.notify(catch_up(project.scheduled()[0], context, options, recheck), context.as_at(options))


def scanned(report):
    return " ".join(f"{result.window.start.day}{result.status[0]}" for result in report)


def test_missed_windows_are_measured_in_one_pass_and_judged_in_order(table, hook):
    days(table.define(NULLS, **DAILY, samples=0), "...xx.-x")
    assert scanned(once(3)) == "2p"
    passes = []  # These few rows are one batch, so each pass reports its progress once.
    report = once(9, progress=lambda table, rows: passes.append(rows))
    assert (scanned(report), len(passes), report.exit_code) == ("3p 4f 5f 6p 7n 8f", 1, 1)
    assert hook.events() == [[("opened", 1), ("stopped", 1), ("opened", 2), ("opened", 3), ("stopped", 2)]]
    assert (scanned(once(9)), once(9).exit_code, str(once(9))) == ("", 0, "Nothing was due.")
    assert table.store.sql("SELECT count(*) AS n, sum(backfill::int) AS late FROM scans") == [{"n": 7, "late": 0}]


@pytest.mark.parametrize("settings", [{}, {"group_by": "g"}, {"where": "g = 1"}, {"schedule": {"cron": "0 5 * * 1-5"}}])
def test_catching_up_gives_what_a_run_for_each_window_would(table, settings):
    stamps = pl.datetime_range(datetime(2026, 3, 1), datetime(2026, 3, 20), "5h", eager=True)
    stamps = stamps.filter(~stamps.dt.day().is_in([12, 13]))
    table.fill(ts=stamps, x=[n % 11 or None for n in range(len(stamps))], g=[n % 7 // 3 for n in range(len(stamps))])
    tests = [
        {"test": "unique", "column": "x"},
        {"test": "average", "column": "x", "auto": True},
        {"test": "volume", "min": 1},
    ]
    table.define(NULLS, *tests, {"test": "cardinality", "column": "x"}, **DAILY | settings)
    once("2026-03-09T12:00"), once("2026-03-21T12:00")
    caught_up = table.store.history(), [row["message"] for row in table.store.incidents(all=True)]
    table.store.path.unlink()
    for day in range(9, 22):
        table.run(f"2026-03-{day:02}T12:00")
    keys = ("monitor", "group", "window", "status", "value", "lower", "rows", "incident", "message")
    assert [[row[key] for key in keys] for row in caught_up[0]] == [
        [row[key] for key in keys] for row in table.store.history()
    ]
    assert caught_up[1] == [row["message"] for row in table.store.incidents(all=True)]


def test_a_window_is_not_scanned_before_its_time(table):
    days(table.define(NULLS, timestamp="ts", schedule={"every": "1d", "at": "06:00"}), "....")
    assert [scanned(once(f"2026-03-0{at}")) for at in ("3T05:59", "3T06:00", "4T05:00")] == ["1p", "2p", ""]


def test_a_run_by_hand_during_downtime_hides_no_window(table, hook):
    days(table.define(NULLS, **DAILY), "....x")
    once(2), table.run(march(6))
    assert scanned(once(6)) == "2p 3p 4p"
    assert [row["status"] for row in table.store.incidents()] == ["open"]


def test_all_records_cannot_be_scanned_for_the_past(table):
    days(table.define(NULLS, NULLS | {"name": "all", "timestamp": "none"}, **DAILY), ".....")
    once(2)
    assert [(result.monitor, result.window.start.day) for result in once(4)] == [
        ("null:x", 2),
        ("null:x", 3),
        ("all", 3),
    ]


def test_late_rows_change_a_verdict_once(table, hook):
    days(table.define(NULLS, **DAILY, recheck="3d"), "..x.-")
    once(2), once(6)
    assert hook.events() == [[("opened", 1), ("stopped", 1), ("opened", 2)]]
    assert (scanned(once(6)), hook.events(), scanned(once(6, recheck=False))) == ("3f 4p 5n", [], "")
    days(table, "xxxx.")
    assert scanned(once(6)) == "3f 4f 5p"
    assert hook.events() == [[("opened", 1), ("resolved", 2)]]  # It joins the stopped day before it.
    days(table, "xxx..")
    once(6)
    assert (hook.events(), len(table.store.incident(1)["windows"])) == ([], 1)
    assert len(table.store.history()) == 5


def test_an_older_window_that_passes_does_not_resolve_a_later_failure(table):
    days(table.define(NULLS, **DAILY, recheck="2d"), "xx")
    once(2), once(3), days(table, ".x"), once(3)
    assert [(row["status"], row["occurrences"]) for row in table.store.incidents()] == [("open", 2)]


def test_a_damaged_day_is_an_incident_holds_up_no_other_and_is_tried_again(table, hook, write):
    table.define(NULLS, source="in/{date}.csv", schedule="daily")
    for day in range(1, 5):
        write(f"in/{march(day)}.csv", "x,y\n1,2\nsecret,2,3\n" if day == 2 else "x\n1\n")
    once(2)
    assert (scanned(report := once(3)), report.exit_code) == ("2e", 2)
    [(_, _, body)] = hook.taken
    assert body["events"][0]["incident"]["cause"] == "error" and "secret" not in str(body)
    assert [scanned(once(day)) for day in (3, 5, 5)] == ["2e", "2e 3p 4p", "2e"]
    assert hook.events() == [[("opened", 1)]]
    write(f"in/{march(2)}.csv", "x\n1\n")
    assert [scanned(once(5)), scanned(once(5)), hook.events()] == ["2p", "", [[("resolved", 1)]]]


def test_resolving_an_error_by_hand_gives_its_window_up(table):
    table.define(NULLS, **DAILY, recheck="2d")
    assert [scanned(once(day)) for day in (2, 3, 3)] == ["1e", "1e 2e", "1e 2e"]
    assert [row["occurrences"] for row in table.store.incidents()] == [2]
    table.store.resolve(1)
    assert scanned(once(3)) == ""


def test_a_scan_before_its_time_does_not_count(table):
    days(table.define(NULLS, timestamp="ts", schedule={"every": "1d", "at": "06:00"}), ".-")
    table.run("2026-03-03T01:00")
    days(table, ".x")
    assert [scanned(once(f"2026-03-03T{time}")) for time in ("05:00", "06:05", "07:00")] == ["", "2f", ""]
    table.store.path.unlink()
    assert [len(once("2100-01-02T07:00").results) for _ in range(2)] == [1, 0]
    table.store.path.unlink()
    assert [scanned(once("2026-03-04T07:00")) for _ in range(2)] == ["3n", ""]
    with closing(sqlite3.connect(table.store.path)) as connection, connection:  # It was run ahead of its --at.
        connection.execute("UPDATE scans SET stored_at = '2026-03-04T01:00:00+00:00'")
    assert scanned(once("2026-03-04T07:00")) == "3n"


def test_a_rename_during_downtime_loses_no_window_and_the_past_is_left_alone(table):
    days(table.define(NULLS, **DAILY), "x....")
    once(3)
    table.define(NULLS | {"name": "renamed"}, **DAILY)
    assert [scanned(once(6)), scanned(once(2))] == ["3p 4p 5p", ""]


def test_rows_that_break_the_filter_spoil_only_their_own_window(table):
    table.define(NULLS, **DAILY, where="n::int > 0").fill(ts=[*map(march, range(1, 6))], x=1, n=[*"12?45"])
    once(2)
    assert scanned(once(6)) == "2p 3e 4p 5p"


def test_a_second_scheduler_doubles_nothing(table, hook):
    days(table.define(NULLS, **DAILY), ".xx.")
    once(2)
    assert scanned(once(5, progress=lambda table, rows: once(4))) == "4p"
    assert hook.events() == [[("opened", 1)], [("stopped", 1)]]
    assert table.store.sql("SELECT count(*) AS n FROM scans") == [{"n": 4}]


def test_a_very_long_downtime_is_cut_short_and_says_so(table, tune):
    tune(max_catch_up_windows=3)
    days(table.define(NULLS, **DAILY), "." * 9)
    once(2)
    assert scanned(report := once(10)) == "7p 8p 9p" and "only the newest 3" in report.notes[0]
    assert scanned(once(10)) == ""


def test_monitors_shows_the_last_and_the_next_run(table):
    days(
        table.define(NULLS, NULLS | {"name": "n", "schedule": "none"}, timestamp="ts", schedule={"cron": "0 0 1 1 *"}),
        ".",
    )
    due, never = fh.Project.load().monitors()
    assert (due["last_run"], never["next_run"]) == (None, None)
    assert abs(datetime.fromisoformat(due["next_run"]) - datetime.now().astimezone()) < timedelta(minutes=1)
    table.run()
    done, _ = fh.Project.load().monitors()
    assert done["last_run"] and done["next_run"] == f"{int(done['at'][:4]) + 1}-01-01T00:00:00+00:00"
