"""The form that sets a monitor up, in headless Chromium."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import duckdb
import polars as pl
import pytest
from flask import Flask, request
from playwright.sync_api import expect

import fieldhealth as fh
from tests.servers import PASSWORD
from tests.web.browsing import DESKTOP, PHONE, choose, expect_to_fit, press
from tests.web.client import serving_client

FILE = Path("fieldhealth.yaml")
TABLE = "tables:\n  t:\n    source: {source}\n    timestamp: ts\n    schedule: daily\n    monitors:\n"


def define(monitors, days_ago=1, source="t.parquet"):
    days = [datetime.now(UTC).date() - timedelta(days_ago + day) for day in (0, 0, 1, 1)]
    columns = {"shop": [1, 2, 1, 2], "line": [1, 1, 2, 2], "amount": [30, 50, None, 70], "status": ["new", "paid"] * 2}
    pl.DataFrame({"ts": days, **columns}).write_parquet("t.parquet")
    FILE.write_text(TABLE.format(source=source) + "".join(f"      {line}\n" for line in monitors.splitlines()))


def monitors():
    return "\n".join(line.removeprefix("      ") for line in FILE.read_text().partition("monitors:\n")[2].splitlines())


def start(page, column, test):
    page.goto("/setup")
    choose(page, "Column", column)
    choose(page, "Test", test)


def save(page):
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("is saved")


@pytest.fixture
def source(request):
    """Where the rows of `define` are."""
    define("")
    if request.param == "postgresql":
        return json.dumps(request.getfixturevalue("postgres").put(pl.read_parquet("t.parquet"), f"form_{uuid4().hex}"))
    with duckdb.connect("t.duckdb") as database:
        database.execute("CREATE TABLE t AS FROM 't.parquet'")
    return {"duckdb": "{url: 'duckdb:///t.duckdb', table: t}", "parquet": "t.parquet"}[request.param]


@pytest.mark.parametrize(
    ("screen", "source"), [(PHONE, "parquet"), (DESKTOP, "duckdb"), (PHONE, "postgresql")], indirect=True
)
def test_a_composite_key_is_made_changed_and_deleted(visit, source):
    define("- {test: schema}", source=source)
    with visit() as page:
        start(page, "shop", "unique")
        page.get_by_label("line").check()
        expect_to_fit(page)
        press(page, "Proceed to Configure")
        save(page)
        assert monitors().endswith("- {test: unique, columns: [shop, line]}")
        page.get_by_role("link", name="Edit").click()
        press(page, "Change")
        page.get_by_label("line").uncheck()
        press(page, "Proceed to Configure")
        save(page)
        assert monitors().endswith("- {test: unique, column: shop}")
        page.get_by_text("Delete this monitor").click()
        press(page, "Delete unique:shop")
        expect(page.get_by_role("status")).to_have_text("unique:shop is deleted.")
        page.goto("/monitor?table=t&monitor=schema")
        page.get_by_text("Delete this monitor").click()
        press(page, "Delete schema")
        expect(page.get_by_role("alert")).to_contain_text("schema is the last monitor of t")
    assert monitors() == "- {test: schema}"


@pytest.mark.parametrize(("screen", "source"), [(DESKTOP, "postgresql")], indirect=True)
def test_a_monitor_of_a_server_is_checked_previewed_and_run(visit, source):
    define("- {test: schema}", source=source)
    with visit() as page:
        start(page, "amount", "max")
        choose(page, "Grouped by", "shop")
        press(page, "Validate the grouping")
        expect(page.get_by_role("status")).to_contain_text("2 groups")
        press(page, "Proceed to Configure")
        page.get_by_label("At most").fill("40")
        page.get_by_label("Filter").fill("nothing > 1")
        press(page, "Save")
        expect(page.get_by_label("Filter")).to_have_accessible_description(re.compile("nothing"))
        assert PASSWORD not in page.content()
        page.get_by_label("Filter").fill("line > 0")
        press(page, "Preview")
        expect(page.locator("#preview h2")).to_contain_text("fired in 2 of the last 2 windows")
        press(page, "Save and Run")
        expect(page.get_by_role("alert")).to_contain_text("(shop=2): the maximum of amount is 50")
        page.goto("/table?table=t")
        expect(page.locator("#columns")).to_contain_text("amount")
        assert PASSWORD not in page.content()


def test_blocks_keep_their_comments_and_their_lines(visit):
    before = """\
- test: values
  column: status
  allowed:
    # Agreed with finance.
    - new  # Not paid yet.
    - paid
  schedule:
    every: 1d  # After the load.
    at: "06:00"  # It ends at five.
- test: custom_sql
  sql: |
    SELECT * FROM t
    WHERE amount < 0
  level: info"""
    define(before)
    with visit() as page:
        page.goto("/setup?table=t&editing=values:status")
        page.get_by_label("Allowed").fill('new, paid\nsent,"late, lost"')
        page.get_by_label("At", exact=True).fill("07:00")
        save(page)
        page.goto("/setup?table=t&editing=custom_sql")
        page.get_by_label("SQL").fill("SELECT * FROM t\nWHERE amount < 0\n  OR amount > 99")
        save(page)
    after = before.replace("- paid", '- paid\n    - sent\n    - "late, lost"').replace("06:00", "07:00")
    assert monitors() == after.replace("< 0", "< 0\n      OR amount > 99")


def test_each_error_stands_beside_its_field_and_all_come_at_once(visit):
    define("- {test: schema}")
    with visit() as page:
        start(page, "status", "regex")
        press(page, "Proceed to Configure")
        page.get_by_label("At most").fill("some")
        page.get_by_label("Filter").fill("nothing > 1")
        press(page, "Save")
        expect(page.get_by_role("alert")).to_have_text("Nothing was saved. Please correct the 3 marked fields.")
        expect(page.get_by_label("Pattern")).to_have_accessible_description("Fill this in.")
        expect(page.get_by_label("At most")).to_have_accessible_description(re.compile('"some" is no number'))
        expect(page.get_by_label("Filter")).to_have_accessible_description(re.compile("nothing"))
        page.get_by_label("Pattern").fill("[a-z]+")
        page.get_by_label("Filter").fill("")
        page.get_by_label("At least").fill("3"), page.get_by_label("At most").fill("2")
        page.get_by_label("Name").fill("schema")
        press(page, "Save")
        expect(page.get_by_label("At least")).to_have_accessible_description(re.compile('^"At least" 3 is above "At'))
        page.get_by_label("At least").fill("")
        press(page, "Save")
        expect(page.get_by_label("Name")).to_have_accessible_description(re.compile("Give this one another name"))


def test_only_a_change_to_the_same_monitor_holds_up_a_save(visit):
    define("- {test: null, column: amount}")
    Path("more.yaml").write_text(FILE.read_text().replace("  t:", "  u:"))
    FILE.write_text("include: more.yaml\n" + FILE.read_text())
    with visit() as page:
        page.goto("/setup")
        choose(page, "Table", "u")
        press(page, "Proceed to Configure")
        save(page)
        page.goto("/setup?table=t&editing=null:amount")
        page.get_by_label("At most").fill("1")
        FILE.write_text(FILE.read_text() + "      - {test: schema}\n")
        save(page)
        assert monitors() == "- {test: null, column: amount, max: 1}\n- {test: schema}"
        page.get_by_role("link", name="Edit").click()
        page.get_by_label("At most").fill("2")
        FILE.write_text(FILE.read_text().replace("max: 1", "max: 10"))
        press(page, "Save")
        expect(page.get_by_role("alert")).to_contain_text("changed meanwhile, to {test: null, column: amount, max: 10}")
        save(page)
    assert monitors() == "- {test: null, column: amount, max: 2}\n- {test: schema}"


def test_a_double_click_saves_once_and_says_so(visit, monkeypatch):
    define("- {test: schema}")
    arrived, answer = [threading.Event(), threading.Event()], Flask.full_dispatch_request

    def slowly(app):
        """The second click comes when the first has arrived, and before that has an answer."""
        if request.form.get("action") == "save":
            arrived[arrived[0].is_set()].set()
            arrived[1].wait(30)
        elif "after-the-first" in request.args:
            arrived[0].wait(30)
        return answer(app)

    monkeypatch.setattr(Flask, "full_dispatch_request", slowly)
    with visit() as page:
        start(page, "amount", "null")
        press(page, "Proceed to Configure")
        button = page.get_by_role("button", name="Save", exact=True)
        button.evaluate("it => { it.click(); fetch('/?after-the-first').then(() => it.click()) }")
        expect(page.get_by_role("status")).to_contain_text("null:amount is saved")
        assert arrived[1].is_set() and not page.get_by_role("alert").count()
    assert monitors() == "- {test: schema}\n- {test: null, column: amount}"


def test_a_form_that_is_sent_again_later_saves_once_and_says_so():
    define("- {test: schema}")
    with serving_client() as client, ThreadPoolExecutor() as threads:
        page = client.submit(client.get("/setup"), action="next", column="amount", test="null")
        answers = list(threads.map(lambda _: client.submit(page, action="save"), range(2)))
        answers.append(client.submit(page, action="save"))
    assert "null:amount is saved" in answers[-1] and not any("Nothing was saved" in it for it in answers)
    assert monitors() == "- {test: schema}\n- {test: null, column: amount}"


def test_back_and_reload_show_what_was_chosen(visit):
    define("- {test: schema}")
    with visit() as page:
        start(page, "amount", "average")
        press(page, "Proceed to Configure")
        page.get_by_label("At most").fill("80")
        press(page, "Preview")
        expect(page.locator("#preview")).to_be_visible()
        page.reload()
        expect(page.locator("#preview")).to_be_visible()
        while not page.get_by_label("Column").count():
            page.go_back()
        expect(page.get_by_label("Column")).to_have_value("amount")
        expect(page.get_by_label("Test", exact=True)).to_have_value("average")
        press(page, "Proceed to Configure")
        save(page)
        page.go_back()
        expect(page.get_by_label("At most")).to_have_value("80")
    assert monitors() == "- {test: schema}\n- {test: average, column: amount, max: 80}"


def test_the_preview_and_the_run_agree_on_data_that_has_ended(visit):
    define("- {test: max, column: amount, max: 80}", days_ago=20)
    with visit() as page:
        page.goto("/setup?table=t&editing=max:amount")
        press(page, "Preview")
        expect(page.locator("#preview h2")).to_have_text("Preview: it would fire now")
        expect(page.locator("#preview")).to_contain_text("newest row, it would have fired in 0 of the last 2 windows")
        assert not fh.Project.load().store.exists()
        press(page, "Save and Run")
        expect(page.get_by_role("alert")).to_contain_text("It ran: 1 no_data. t, max:amount: ")


def test_another_test_starts_without_the_old_bounds(visit):
    define("- {test: average, column: amount, min: 20, max: 80}")
    with visit() as page:
        page.goto("/setup?table=t&editing=average:amount")
        press(page, "Change")
        choose(page, "Test", "null")
        press(page, "Proceed to Configure")
        expect(page.get_by_label("At most")).to_have_value("")
        save(page)
    assert monitors() == "- {test: null, column: amount}"


def test_results_from_before_a_new_grouping_or_filter_can_be_reached(visit):
    define("- {test: max, column: amount, max: 41}")
    fh.Project.load().run()
    with visit() as page:
        page.goto("/setup?table=t&editing=max:amount")
        page.get_by_label("Filter").fill("shop = 1")
        press(page, "Save and Run")
        page.get_by_role("link", name="Results of max:amount").click()
        expect(page.locator("tbody")).to_contain_text("the maximum of amount is 50")
        page.goto("/setup?table=t&editing=max:amount&step=1")
        choose(page, "Grouped by", "line")
        press(page, "Proceed to Configure")
        press(page, "Save and Run")
        expect(page.get_by_role("link", name="Results of max:amount")).to_be_visible()
        assert page.goto("/monitor?table=t&monitor=max:amount").ok
        expect(page.locator("tbody tr")).to_have_count(2)
        expect_to_fit(page)
        page.get_by_role("link", name="max:amount:by:line").click()
        expect(page.locator("h1")).to_contain_text("max:amount:by:line")
