"""The rows of a watch incident, and how all its findings are shown."""

import json
import sqlite3
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.alerts import wording
from tests.watch.orders import DAILY, WATCH, after, changed, load, on_days, orders
from tests.watch.test_findings import AMOUNT, DAY, EMAIL, IN_US, SOME, stored_bytes

ID = pl.col("id")


def ids(rows):
    return sorted(rows["id"].cast(pl.Int64))


def failing_ids():
    return ids(fh.Project.load().failing_rows(1))


def three_faults():
    return changed(changed(orders(), IN_US, amount=AMOUNT * 100), SOME, method=pl.lit("N/A"), email=EMAIL.str.head(6))


@pytest.mark.parametrize(
    ("where", "change"),
    [
        (IN_US, {"email": None}),
        (IN_US, {"amount": AMOUNT * 100}),
        (DAY, {"amount": AMOUNT / 100}),
        (SOME, {"amount": 0.0}),
        (SOME, {"amount": -AMOUNT}),
        (SOME, {"amount": 9999.5}),
        (SOME, {"method": pl.lit("N/A")}),
        (DAY & (ID % 3 == 0), {"region": pl.lit("usa")}),
        (SOME, {"email": ID.cast(pl.String)}),
        (SOME, {"email": pl.format("{}{}", pl.lit("u" * 60), ID)}),
        (SOME, {"email": pl.format("USER1{}@X.ORG", ID)}),
        (SOME, {"email": pl.format("usér1{}@x.org", ID)}),
    ],
)
def test_the_rows_of_a_finding_are_those_at_fault(table, where, change):
    rows = changed(orders(), where, **change)
    load(table, rows, key="id", samples=3).run(after(35))
    assert failing_ids() == ids(rows.filter(where))
    samples = table.store.incident(1)["samples"]
    assert len(samples) == 3 and {row["id"] for row in samples} < set(failing_ids())
    assert {"ts", *change} < samples[0].keys()


def test_every_database_finds_and_explains_the_rows_of_several_findings(table, put):
    rows = changed(three_faults(), DAY & (pl.col("region") == "apac"), month=None)
    table.define(WATCH, source=put(rows), key="id", **DAILY).run(after(35))
    assert failing_ids() == ids(rows.filter(DAY & (pl.col("region") != "eu") | SOME))
    assert len(table.store.incident(1)["samples"]) == 5
    text = fh.Project.load().explain(1)["text"]
    assert "Where region = us, which is" in text and "failing rows have region = apac" in text


@pytest.mark.parametrize("days_before", [0, 2])
def test_every_database_finds_the_rows_whose_key_repeats(table, put, days_before):
    again = orders().filter(on_days(35 - days_before), ID % 10 == 0)
    rows = pl.concat([orders(), again.with_columns(pl.col("ts").dt.offset_by(f"{days_before}d"))])
    table.define(WATCH, source=put(rows), **DAILY).run(after(35))
    assert failing_ids() == ids(again)


def test_the_rows_of_all_failing_windows_are_exported_each_by_its_own_findings(table):
    rows = changed(orders(40), on_days(33, 37) & (ID % 4 == 0), method=pl.lit("N/A"))
    rows = changed(rows, on_days(35) & (ID % 4 == 1), amount=0.0)
    load(table, rows)
    for day in (35, 36, 37):
        table.run(after(day))
    assert failing_ids() == ids(rows.filter((pl.col("method") == "N/A") | (AMOUNT == 0)))


def test_rows_are_found_in_text_files_and_in_structs(table):
    three_faults().write_csv("t.csv")
    table.define(WATCH, source="t.csv", **DAILY).run(after(35))
    assert failing_ids() == ids(orders().filter(IN_US | SOME))
    Path(".fieldhealth").rename("old")
    load(table, three_faults().select("ts", "id", "region", payment=pl.struct("amount", "method"))).run(after(35))
    assert failing_ids() == ids(orders().filter(IN_US | SOME))
    assert "Where region = us" in fh.Project.load().explain(1)["text"]


def test_columns_may_have_any_name(table):
    names = {"amount": "^a.*$", "method": "*", "email": 'e "m".ail ', "region": ""}
    report = load(table, three_faults().rename(names)).run(after(35))
    assert {result.column for result in report} == {"^a.*$", "*", 'e "m".ail '}
    assert failing_ids() == ids(orders().filter(IN_US | SOME))
    assert len(fh.Project.load().explain(1)["findings"]) == 3


def test_rows_that_are_doubled_are_found_where_only_the_time_tells_rows_apart(table):
    again = orders().filter(SOME)
    load(table, pl.concat([orders(), again]).select("ts", "region", "method")).run(after(35))
    assert set(again["ts"]) <= set(fh.Project.load().failing_rows(1)["ts"])
    assert fh.Project.load().failing_rows(1).height < again.height + 3


def test_missing_rows_are_said_to_have_none_to_show(table, cli):
    load(table, orders().filter(~(DAY & (pl.col("region") == "apac")))).run(after(35))
    assert "No single row shows this" in cli("incidents", "explain", "1").output
    refused = cli("incidents", "rows", "1", "-o", "rows.csv")
    assert "has no rows to show: there are no rows where region = apac" in " ".join(refused.output.split())
    assert not Path("rows.csv").exists()


def test_an_empty_window_is_said_to_have_no_rows_to_show(table):
    load(table, orders().filter(~DAY)).run(after(35))
    assert "No single row shows this" in fh.Project.load().explain(1)["text"]


def test_under_samples_0_rows_are_found_but_no_value_is_kept_or_explained(table):
    load(table, three_faults(), samples=0).run(after(35))
    explained = fh.Project.load().explain(1)
    assert "Where region among certain values" in explained["text"]
    assert "N/A" not in json.dumps(explained) and '"us"' not in json.dumps(explained)
    assert table.store.incident(1)["samples"] == []
    assert failing_ids() == ids(orders().filter(IN_US | SOME))


def test_samples_0_deletes_the_values_that_were_stored(table):
    load(table, orders(37)).run(after(35))
    load(table, changed(orders(37), on_days(36) & (pl.col("region") == "apac"), email=None), samples=0)
    [result] = table.run(after(36))
    assert result.message.startswith("100% of email is null for one value of region")
    assert b"apac" not in b"".join(stored_bytes())


def test_every_finding_is_shown(table, cli, hook):
    report = load(table, three_faults()).run(after(35))
    messages = [result.message for result in report]
    [(_, _, payload)] = hook.taken
    for text in (cli("incidents", "show", "1").output, wording.body(payload, "", None)):
        assert [text.count(message) > 0 for message in messages] == [True] * 3
    assert fh.Project.load().to_html().partition('class="findings"')[2].partition("</ul>")[0].count("<li>") == 3
    assert table.store.incidents()[0]["message"] == f"{messages[0]}; and 2 more findings"
    assert len(table.store.incident(1)["results"]) == 3
    names = {case.get("name") for case in ElementTree.fromstring(report.to_junit()).iter("testcase")}
    assert names == {"watch amount region=us", "watch method", "watch email"}


def test_a_substituted_value_is_masked_in_findings_and_their_rows(table, cli, monkeypatch):
    monkeypatch.setenv("BY", "method")
    monkeypatch.setenv("SECRET", "invoice")
    rows = changed(orders(), DAY & (pl.col("method") == "invoice"), amount=AMOUNT * 100)
    [result] = load(table, rows, WATCH | {"slices": "${BY}", "name": "${SECRET}"}).run(after(35))
    assert result.group == {"${BY}": "${SECRET}"}
    for command in ("show", "rows", "explain"):
        text = cli("incidents", command, "1").output
        assert "${SECRET}" in text and "invoice" not in text and "method" not in text
    with sqlite3.connect(".fieldhealth/store.db") as db:
        assert "invoice" not in "".join(db.iterdump())
    assert failing_ids() == ids(rows.filter(DAY, method="invoice"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"slices": ["regoin"]}, 'no column "regoin"'),
        ({"group_by": "regoin"}, 'no column "regoin"'),
        ({"key": ["idd"]}, 'no column "idd"'),
        ({"where": "amont > 0"}, "amont"),
        ({"group_by": "region", "groups": ["us"]}, "watch takes no groups"),
    ],
)
def test_validate_names_a_wrong_setting(table, cli, settings, words):
    load(table, orders(3), WATCH | settings)
    done = cli("validate")
    assert (done.exit_code, words in done.output) == (2, True)
