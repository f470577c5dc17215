"""What one scan of a watched table finds, and how it says so."""

import re
import sqlite3
import zlib

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.watch.summaries import Summary
from tests.watch.orders import DAILY, FIRST, WATCH, after, changed, found, load, on_days, orders

DAY = on_days(35)
SOME = DAY & (pl.col("id") % 4 == 0)
IN_US = DAY & (pl.col("region") == "us")
AMOUNT, EMAIL = pl.col("amount"), pl.col("email")


def first_scan(scan, rows, **settings):
    return list(scan(rows, fh.Watch(**DAILY, **settings), table="t", store="store.db", at=after(35)))


def test_a_sound_window_gives_one_passed_result(scan):
    [result] = first_scan(scan, orders())
    assert (result.status, result.column, result.rows) == ("passed", None, orders().filter(DAY).height)
    assert result.message.endswith("rows and 6 columns are as usual")


def test_faults_of_each_type_are_found_alike_by_every_engine(scan):
    rows = changed(orders(), IN_US, amount=AMOUNT * 100)
    rows = changed(rows, SOME, method=pl.lit("N/A"), email=EMAIL.str.head(6))
    results = {result.column: result for result in first_scan(scan, rows)}
    some, in_us = rows.filter(SOME), rows.filter(IN_US).height
    assert results.keys() == {"amount", "method", "email"}
    assert results["amount"].message == f"amount is about 100x its usual size where region = us ({in_us} rows)"
    assert results["amount"].group == {"region": "us"}
    assert f'of method has the filler "N/A" ({some.height} of ' in results["method"].message
    assert f"of email is 6 characters long ({some['email'].count()} of " in results["email"].message
    assert {(result.status, result.incident) for result in results.values()} == {("failed", 1)}


def test_keys_that_are_delivered_again_are_found_by_every_engine(scan):
    again = orders().filter(on_days(32), pl.col("id") % 10 == 0).with_columns(pl.col("ts").dt.offset_by("3d"))
    [result] = first_scan(scan, pl.concat([orders(), again]))
    assert f"of the rows repeat the id of a row of the last windows ({again.height} of " in result.message


@pytest.mark.parametrize(
    ("where", "change", "column", "group", "words"),
    [
        (
            SOME,
            {"email": None},
            "email",
            None,
            r"2\d% of email is null \(\d+ of \d+ rows\); about [234](\.\d)?% expected",
        ),
        (IN_US, {"email": None}, "email", {"region": "us"}, "100% of email is null where region = us"),
        (DAY, {"amount": None}, "amount", None, "100% of amount is null"),
        (DAY, {"amount": AMOUNT / 100}, "amount", None, "amount is about 0.01x its usual size"),
        (DAY, {"amount": AMOUNT * 1.6}, "amount", None, r"amount is about 1\.[567]x its usual size"),
        (DAY, {"amount": AMOUNT + 40}, "amount", None, "amount is much higher than usual"),
        (DAY, {"amount": AMOUNT.round()}, "amount", None, "100% of amount is a whole number"),
        (SOME, {"amount": 0.0}, "amount", None, "25% of amount is 0"),
        (SOME, {"amount": -AMOUNT}, "amount", None, "25% of amount is negative"),
        (SOME, {"amount": 9999.5}, "amount", None, "25% of amount is far above its usual range"),
        (SOME, {"amount": 21.37}, "amount", None, "of amount repeats another row's value"),
        (SOME, {"amount": float("inf")}, "amount", None, "25% of amount is far above its usual range"),
        (SOME, {"amount": float("nan")}, "amount", None, "25% of amount is null"),
        (DAY, {"method": pl.lit("card")}, "method", None, '100% of method is "card"'),
        (
            DAY,
            {"email": EMAIL + pl.lit("x").repeat_by(pl.col("id") % 9 + 1).list.join("")},
            "email",
            None,
            "100% of email is at least 17 ",
        ),
        (SOME, {"id": -1}, "id", None, "25% of id is -1"),
        (SOME, {"email": EMAIL.str.to_uppercase()}, "email", None, "of email has a capital letter as"),
        (SOME, {"email": EMAIL.str.replace("x", "Ã")}, "email", None, "of email has characters outside ASCII"),
        (SOME, {"email": pl.lit("")}, "email", None, "of email is empty"),
        (IN_US, {"region": pl.lit("US")}, "region", None, 'of region has the new spelling "US"'),
        (IN_US, {"region": pl.lit("usa")}, "region", None, 'of region has the new value "usa"'),
        (
            DAY & (pl.col("region") == "apac"),
            {"amount": AMOUNT * 2.2},
            "amount",
            {"region": "apac"},
            r"about 2(\.\d)?x",
        ),
    ],
)
def test_a_fault_in_a_column_is_one_finding(table, where, change, column, group, words):
    report = load(table, changed(orders(), where, **change)).run(after(35))
    assert found(report) == [("failed", column, group)]
    assert re.search(words, next(iter(report)).message)


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (pl.col("ts").dt.hour().is_between(6, 9), r"there are no rows between 0[56]:\d\d and 10:\d\d"),
        (pl.col("region") == "apac", r"there are no rows where region = apac; about [\d.]+% of the rows expected"),
        (pl.col("id") % 3 > 0, r"\d+ rows; \d+ to \d+ expected on a Monday"),
        (True, r"0 rows; \d+ to \d+ expected on a Monday"),
    ],
)
def test_missing_rows_are_not_blamed_on_other_columns(table, lost, words):
    results = list(load(table, orders().filter(~(DAY & lost))).run(after(35)))
    assert any(re.match(words, result.message) for result in results)
    assert {result.column for result in results} <= {None, "region"}
    assert {result.incident for result in results} == {1}


def test_doubled_rows_name_the_key(table):
    rows = pl.concat([orders(), orders().filter(DAY, pl.col("id") % 10 == 0)])
    [result] = load(table, rows).run(after(35))
    assert (result.column, "repeat the id of another row of this window" in result.message) == ("id", True)


def test_doubled_rows_are_found_by_their_time_where_no_column_is_a_key(table):
    rows = pl.concat([orders(), orders().filter(DAY, pl.col("id") % 10 == 0)]).select("ts", "region", "method")
    [result] = load(table, rows).run(after(35))
    assert "repeat the region, method and ts of another row" in result.message


def test_a_new_month_and_a_running_id_are_no_faults(table):
    load(table, orders())
    assert {result.status for day in range(28, 33) for result in table.run(after(day))} == {"passed"}


def test_a_running_id_that_steps_back_now_and_then_is_no_fault(table):
    rows = orders().with_columns(order_id=pl.col("id"))
    for day in (22, 25, 28, 31):
        rows = changed(rows, on_days(day), order_id=pl.col("order_id") - 400)
    load(table, rows)
    assert {result.status for day in range(30, 36) for result in table.run(after(day))} == {"passed"}


def test_ignored_columns_are_not_judged(table):
    rows = changed(orders(), DAY, email=None, amount=None)
    assert found(load(table, rows, WATCH | {"ignore": ["EMAIL", "am*"]}).run(after(35))) == [("passed", None, None)]


def test_slices_can_be_given(table):
    rows = changed(orders(), IN_US, email=None)
    assert found(load(table, rows, WATCH | {"slices": ["method"]}).run(after(35))) == [("failed", "email", None)]
    [result] = load(table, rows, WATCH | {"slices": ["regoin"]}).run(after(35))
    assert (result.status, "region" in result.message) == ("error", True)


def test_sensitivity_changes_what_it_takes(table):
    rows = changed(orders(), DAY & (pl.col("id") % 20 == 0), email=None)
    statuses = [found(load(table, rows, WATCH | {"sensitivity": it}).run(after(35), dry_run=True)) for it in (0, 5)]
    assert statuses == [[("passed", None, None)], [("failed", "email", None)]]


def test_under_samples_0_no_value_is_shown_or_stored(table):
    rows = changed(changed(orders(), IN_US, email=None), SOME, method=pl.lit("voucher"))
    results = list(load(table, rows, samples=0).run(after(35)))
    assert {(result.column, result.group) for result in results} == {("email", None), ("method", None)}
    assert not re.search(r"voucher|\bus\b", " ".join(result.message for result in results))
    assert not re.search(rb"voucher|paypal|apac", b"".join(stored_bytes()))


def stored_bytes():
    with sqlite3.connect(".fieldhealth/store.db") as db:
        yield "\n".join(db.iterdump()).encode()
        for (packed,) in db.execute("SELECT samples FROM history WHERE noun = 'unusual_rows'"):
            yield packed + zlib.decompress(Summary.unpack(packed).packed_description)


def test_no_value_of_a_column_with_many_is_stored_outside_the_samples(table):
    load(table, changed(orders(), SOME, email=pl.lit("boss@x.org"))).run(after(35))
    with sqlite3.connect(".fieldhealth/store.db") as db:
        db.execute("UPDATE incidents SET samples = NULL")
    stored = b"".join(stored_bytes())
    assert (b"paypal" in stored, b"@x.org" in stored) == (True, False)


def test_many_columns_page_no_more_often(table):
    rng, rows = np.random.default_rng(5), orders(rows=100)
    noise = {f"n{at}": rng.lognormal(0, 1, rows.height) for at in range(90)}
    load(table, rows.with_columns(**noise))
    assert {result.status for day in range(33, 36) for result in table.run(after(day))} == {"passed"}


def test_fields_of_structs_are_watched_and_lists_for_their_nulls(table):
    rows = changed(orders(), DAY, amount=AMOUNT * 100)
    rows = rows.select(
        "ts", "id", payment=pl.struct("amount", "method"), tags=pl.when(~SOME).then(pl.concat_list("region"))
    )
    assert {result.column for result in load(table, rows).run(after(35))} == {"payment.amount", "tags"}


@pytest.mark.parametrize("columns", [["ts"], ["ts", "amount"]])
def test_a_table_with_hardly_any_columns_is_judged(table, columns):
    assert found(load(table, orders().select(columns)).run(after(35))) == [("passed", None, None)]


def test_a_young_table_and_one_with_few_rows_are_learning(table):
    assert found(load(table, orders(3)).run(after(2), dry_run=True)) == [("learning", None, None)]
    [result] = load(table, orders().group_by(pl.col("ts").dt.date().alias("_")).head(2).drop("_")).run(after(35))
    assert (result.status, "too few rows" in result.message) == ("learning", True)


def test_without_a_timestamp_whole_scans_are_compared(table):
    table.define(WATCH, schedule="daily")
    statuses = []
    for day in range(8):
        rows = orders().head(3_000 + 20 * day).drop("ts", "month")
        (changed(rows, pl.col("id") % 10 == 0, amount=None) if day == 7 else rows).write_parquet("t.parquet")
        statuses += found(table.run(after(day)))
    assert statuses[0][0] == "learning"
    assert statuses[-2:] == [("passed", None, None), ("failed", "amount", None)]


def test_an_hourly_table_is_judged_by_its_time_of_day(table):
    rows = changed(orders(10, 3_000), pl.col("ts").dt.hour() < 6, method=pl.lit("card"))
    load(table, changed(rows, on_days(9) & (pl.col("ts").dt.hour() == 15), method=pl.lit("card")), schedule="hourly")
    statuses = [found(table.run(f"2026-03-11T{hour:02}:00")) for hour in (1, 7, 15, 16)]
    assert statuses == [[("passed", None, None)]] * 3 + [[("failed", "method", None)]]


@pytest.mark.parametrize("source", ["data/*.parquet", "data/{date}.csv"])
def test_a_file_for_each_day_is_judged_like_one_table(table, source, tmp_path):
    (tmp_path / "data").mkdir()
    for day in range(36):
        rows = changed(orders(), IN_US, amount=AMOUNT * 100).filter(on_days(day))
        rows.write_parquet(f"data/{after(day - 1)}.parquet")
        rows.write_csv(f"data/{after(day - 1)}.csv")
    assert found(table.define(WATCH, source=source, **DAILY).run(after(35))) == [("failed", "amount", {"region": "us"})]


def test_a_damaged_file_of_an_earlier_day_does_not_break_the_scan(table, write):
    write(f"data/{after(33)}.parquet", "damaged")
    for day in (*range(34), 35):
        orders().filter(on_days(day)).write_parquet(f"data/{after(day - 1)}.parquet")
    assert found(table.define(WATCH, source="data/{date}.parquet", **DAILY).run(after(35))) == [("passed", None, None)]


def test_numbers_that_swing_together_from_day_to_day_are_given_room(table):
    rng, rows = np.random.default_rng(2), orders()
    weather = pl.Series(20 + rng.normal(0, 4, 36).cumsum()).gather((rows["ts"].dt.date() - FIRST).dt.total_days())
    rows = rows.with_columns(temperature=weather + rng.normal(0, 1, rows.height))
    load(table, changed(rows, DAY, temperature=pl.col("temperature") + 273))
    assert [found(table.run(after(day)))[0][0] for day in range(28, 36)] == ["passed"] * 7 + ["failed"]
