"""A watched table over many days: its incidents, people's feedback, holidays and columns that mature."""

import json
import sqlite3
from datetime import timedelta

import polars as pl
import pytest

import fieldhealth as fh
from tests.watch.orders import FIRST, WATCH, after, changed, found, load, on_days, orders

PASSED = [("passed", None, None)]
AMOUNT = pl.col("amount")


def incidents(cli):
    listed = json.loads(cli("incidents", "list", "--all", "--format", "json").stdout)
    return sorted(listed, key=lambda it: it["id"])


def opened(table, days):
    return [sorted((it.column or "", it.incident) for it in table.run(after(day)) if it.incident) for day in days]


def test_a_lasting_fault_stays_one_incident_and_a_new_kind_opens_another(table):
    rows = changed(orders(50), on_days(36, 49), amount=AMOUNT * 100)
    load(table, changed(rows, on_days(47, 48), email=None))
    both = [("amount", 1), ("email", 2)]
    assert opened(table, range(35, 50)) == [[]] + [[("amount", 1)]] * 11 + [both, both, [("amount", 1)]]


def test_an_incident_stops_and_recovers_once_its_window_is_repaired(table, cli):
    load(table, changed(orders(40), on_days(36), email=None, amount=AMOUNT * 100))
    assert opened(table, range(35, 38)) == [[], [("amount", 1), ("email", 1)], []]
    assert [(it["status"], it["group"]) for it in incidents(cli)] == [("stopped", None)]
    load(table, changed(orders(40), on_days(36), email=None)).run(after(38))
    assert [it["status"] for it in incidents(cli)] == ["stopped"]
    load(table, orders(40)).run(after(39))
    assert [(it["status"], it["resolution"]) for it in incidents(cli)] == [("resolved", "recovered")]


def test_a_rerun_keeps_its_incident(table):
    load(table, changed(orders(), on_days(35), email=None))
    assert opened(table, [35, 35]) == [[("email", 1)]] * 2


@pytest.mark.parametrize(
    ("command", "later"), [(["accept"], []), (["feedback", "--false-alarm"], []), (["resolve"], [("amount", 2)])]
)
def test_only_a_persons_word_makes_a_change_normal(table, cli, command, later):
    load(table, changed(orders(50), on_days(36, 49), amount=AMOUNT * 100))
    assert opened(table, [36, 37]) == [[("amount", 1)]] * 2
    assert cli("incidents", command[0], "1", *command[1:]).exit_code == 0
    assert opened(table, range(38, 50)) == [later] * 12


def test_accepting_says_what_follows_and_makes_the_table_healthy(table):
    load(table, changed(orders(), on_days(35), amount=AMOUNT * 100), schedule="external", lookback="1d").run(after(35))
    assert table.store.accept(1) == "later scans are compared with the data as it is now"
    assert [it["health"] for it in fh.Project.load().health()["tables"]] == ["healthy"]


def test_a_fault_that_began_before_the_first_run_is_found_with_its_start(table, cli):
    load(table, changed(orders(40), on_days(30, 39), amount=AMOUNT * 100))
    assert opened(table, [37, 38]) == [[("amount", 1)]] * 2
    assert incidents(cli)[0]["since"].startswith(str(FIRST + timedelta(30)))


def test_an_old_fault_does_not_hide_its_repeat(table):
    load(table, changed(orders(), (on_days(20) | on_days(31) | on_days(35)) & (pl.col("id") % 5 == 0), email=None))
    assert opened(table, range(31, 36)) == [[("email", 1)], [], [], [], [("email", 2)]]


def test_nulls_that_creep_up_are_not_learned_as_normal(table):
    percent = (pl.col("ts").dt.date() - FIRST).dt.total_days() - 36
    load(table, changed(orders(60), pl.col("id") % 100 < percent, email=None))
    assert opened(table, range(35, 60))[-10:] == [[("email", 1)]] * 10


def test_a_fault_stays_red_for_longer_than_the_history_reaches(table, monkeypatch):
    monkeypatch.setattr("fieldhealth.checks.watch.DEPTHS", {24: 16})
    load(table, changed(orders(50), on_days(25, 49), email=None))
    assert opened(table, range(24, 50))[-1] == [("email", 1)]
    with sqlite3.connect(".fieldhealth/store.db") as db:
        assert db.execute("SELECT count(*) FROM history WHERE noun = 'unusual_rows'").fetchone()[0] < 40


def test_a_new_category_that_displaces_none_fails_once(table, cli):
    load(table, changed(orders(50), on_days(36, 49) & (pl.col("id") % 8 == 0), method=pl.lit("voucher")))
    assert opened(table, range(35, 50)) == [[], [("method", 1)]] + [[]] * 13
    assert [it["resolution"] for it in incidents(cli)] == ["recovered"]


def test_a_renamed_category_stays_red(table):
    load(table, changed(orders(50), on_days(36, 49) & (pl.col("method") == "paypal"), method=pl.lit("pp")))
    assert opened(table, range(36, 50)) == [[("method", 1)]] * 14


def test_an_added_column_fails_once_and_a_dropped_one_until_it_is_accepted(table, cli):
    rows = orders(45)
    assert found(load(table, rows).run(after(35))) == PASSED
    assert opened(load(table, rows.with_columns(note=1)), [36, 37]) == [[("note", 1)], []]
    assert incidents(cli)[0]["resolution"] == "recovered"
    assert opened(load(table, rows), [38, 39]) == [[("note", 2)]] * 2
    cli("incidents", "accept", "2")
    assert opened(table, [40, 41]) == [[], []]


def test_a_retyped_column_is_one_finding(table):
    load(table, orders(40)).run(after(35))
    [result] = load(table, orders(40).cast({"amount": pl.String})).run(after(36))
    assert result.message == 'the schema has changed: retyped "amount" from Float64 to text'
    assert found(load(table, orders(40)).run(after(37))) == PASSED


def test_a_holiday_may_be_like_a_weekend_but_not_have_a_fault(table):
    quiet = on_days(35) | (pl.col("ts").dt.weekday() > 5)
    rows = orders().filter(~quiet | (pl.col("method") != "card"))
    holiday = str(FIRST + timedelta(35))
    assert found(load(table, rows).run(after(35), dry_run=True))[0][0] == "failed"
    assert found(load(table, rows, holidays=holiday).run(after(35), dry_run=True)) == PASSED
    with_nulls = changed(rows, on_days(35) & (pl.col("id") % 4 == 0), email=None)
    assert found(load(table, with_nulls, holidays=holiday).run(after(35))) == [("failed", "email", None)]


def as_loaded(day, stuck_from=99):
    """Orders are shipped within three days, unless shipping is stuck."""
    shipped = pl.col("ts") + pl.duration(hours=6 + pl.col("id") % 60)
    known = shipped.dt.date() < min(after(day), after(stuck_from - 1))
    status = pl.when(known).then(pl.lit("shipped")).otherwise(pl.lit("paid"))
    return orders(50).filter(on_days(0, day)).with_columns(shipped_at=pl.when(known).then(shipped), status=status)


def test_columns_that_mature_are_judged_against_windows_of_the_same_age(table):
    messages = []
    for day in range(35, 48):
        [result] = load(table, as_loaded(day)).run(after(day))
        messages.append((result.status, result.message.partition("; ")[2]))
    assert messages == [("passed", "still learning shipped_at, status")] * 5 + [("passed", "")] * 8
    broken = changed(as_loaded(48), on_days(48), status=pl.lit("shipped"))
    assert found(load(table, broken).run(after(48))) == [("failed", "status", None)]


@pytest.mark.parametrize("column", ["paid_at", "status"])
def test_a_fault_that_looked_like_maturing_is_reported_with_its_start(table, cli, column):
    rows = orders(45).with_columns(
        paid_at=pl.col("ts") + pl.duration(minutes=pl.col("id") % 50), status=pl.col("method")
    )
    stuck = changed(rows, on_days(33, 44), **{column: None if column == "paid_at" else pl.lit("card")})
    load(table, stuck)
    assert opened(table, range(35, 44)) == [[]] + [[(column, 1)]] * 8
    assert incidents(cli)[0]["since"].startswith(str(FIRST + timedelta(33)))
    load(table, rows).run(after(44))
    assert [it["resolution"] for it in incidents(cli)] == ["recovered"]


def test_a_column_that_stood_still_for_some_days_is_taken_to_mature_once_it_moves(table):
    reports = [load(table, as_loaded(day, stuck_from=35 if day < 38 else 99)).run(after(day)) for day in range(35, 47)]
    assert [report.ok for report in reports] == [True, False, False] + [True] * 9


@pytest.mark.parametrize("first_day", [3, 7])
def test_a_young_tables_columns_that_mature_are_not_cleared(table, first_day):
    assert all(load(table, as_loaded(day)).run(after(day)).ok for day in range(first_day, first_day + 9))


def test_a_repaired_window_does_not_hide_the_same_fault_in_a_table_that_matures(table):
    def run(day, *bad_days):
        is_bad = pl.any_horizontal(False, *map(on_days, bad_days)) & (pl.col("id") % 5 == 0)
        return load(table, changed(as_loaded(day), is_bad, email=None)).run(after(day)).ok

    assert [run(35, 35), run(36), run(37, 37), run(38), run(39, 39)] == [False, True, False, True, False]


def test_a_catch_up_does_not_clear_a_column_that_had_no_time_to_move(table, cli):
    load(table, as_loaded(30))
    cli("schedule", "--once", "--at", f"{after(30)}T00:30")
    for day in (34, 35, 36):
        load(table, as_loaded(day))
        cli("schedule", "--once", "--at", f"{after(day)}T00:30")
    assert incidents(cli) == []


def test_rechecked_windows_of_columns_that_mature_stay_silent(table, cli):
    for day in range(35, 48):
        load(table, as_loaded(day), recheck="3d")
        assert cli("schedule", "--once", "--at", f"{after(day)}T00:30").exit_code == 0
    assert incidents(cli) == []


def test_another_monitor_shares_the_incident_of_an_empty_window(table):
    load(table, orders(37).filter(~on_days(35))).define(
        WATCH, {"test": "null", "column": "id"}, timestamp="ts", schedule="daily"
    )
    assert opened(table, [35, 36]) == [[("", 1), ("id", 1)], []]
