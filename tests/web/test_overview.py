"""The overview, a table's page and the report, in headless Chromium."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from playwright.sync_api import expect

import fieldhealth as fh
from fieldhealth.project import report
from tests.web.browsing import choose, expect_to_fit, press

TODAY = datetime.now(UTC).date()
NULL = {"test": "null", "column": "x"}


def other(name, nulls, **settings):
    """A table of 1,000 rows, with so many nulls."""
    pl.DataFrame({"x": [None] * nulls + [1] * (1_000 - nulls)}).write_parquet(f"{name}.parquet")
    return {name: {"source": f"{name}.parquet", "monitors": [NULL], **settings}}


@pytest.fixture
def four_tables(table):
    """The daily table t failed three days ago. It is made from a, and c is made from it."""
    table.others = other("a", 1, owner="ada") | other("b", 600, tags="money") | other("c", 0, depends_on="t")
    table.fill(ts=[TODAY - timedelta(day) for day in (4, 3, 2, 1)], x=[1, None, 1, 1])
    return table.define(NULL, timestamp="ts", schedule="daily", depends_on="a")


def names(page):
    return page.locator("#tables tbody td:nth-child(2) > a")


def test_the_grid_has_the_worst_table_first_and_leads_to_a_days_findings(visit, four_tables):
    for day in (3, 2, 1):
        fh.Project.load().run("t", at=TODAY - timedelta(day))
    four_tables.run()
    with visit() as page:
        expect(names(page)).to_have_text(["b", "a", "t", "c"])
        expect(page.get_by_role("cell", name="99.9%")).to_be_visible()
        expect(page.locator("tr", has_text="#1").get_by_text("stopped").locator("visible=true")).to_have_count(1)
        expect_to_fit(page)
        choose(page, "Tag", "money"), press(page, "Filter")
        expect(names(page)).to_have_text(["b"])
        expect(page.locator(".tiles")).to_contain_text("40%")
        page.goto("/?owner=ada")
        expect(names(page)).to_have_text(["a"])
        page.goto("/")
        page.get_by_role("link", name=f"{TODAY - timedelta(3)}: failed").click()
        expect(page.locator("#findings tbody tr")).to_contain_text(["x is null in 1 of 1 row"])
        expect(page.locator("#columns tbody tr")).to_have_text(["ts date", "x int64 null #1"], use_inner_text=True)
        expect(page.locator("#upstream")).to_contain_text("warning")
        expect_to_fit(page)
        page.locator("#downstream").get_by_role("link", name="c").click()
        expect(page.locator("h1")).to_contain_text("healthy")


def test_the_score_covers_all_tables_on_each_day(visit, four_tables):
    four_tables.run()
    with visit() as page:
        expect(page.locator(".tiles b").first).to_have_text("79.97%")  # 601 of 3,001 rows fail.
        expect(page.locator("main")).to_contain_text("There is one score so far")
        fh.Project.load().run("t", at=TODAY - timedelta(2))
        page.reload()
        drawn = page.locator("svg.chart title").all_text_contents()
        assert [it.split()[-1] for it in drawn] == ["79.94%", "79.97%", "79.97%"]
        expect(page.locator("section", has_text="By dimension")).to_contain_text("601 of 3,001 rows failed")


def test_a_tables_page_has_its_commits_and_names_a_source_that_is_gone(visit, table):
    pl.DataFrame({"x": [1, 2, 3]}).write_delta("lake")
    table.others = {"gone": {"source": "gone.parquet", "monitors": [NULL]}}
    table.define(NULL, source="lake")
    with visit() as page:
        page.goto("/table?table=t")
        expect(page.locator("#commits")).to_contain_text("3 added")
        page.goto("/table?table=gone")
        expect(page.locator("#columns")).to_contain_text("gone.parquet")


def test_a_printed_report_keeps_its_columns_and_says_what_it_leaves_out(browser, table, monkeypatch):
    monkeypatch.setattr(report, "LISTED", 5)
    table.define(NULL | {"group_by": "g"}).fill(x=[None] * 9, g=range(9)).run()
    Path("report.html").write_text(fh.Project.load().to_html())
    with browser.new_page(viewport={"width": 700, "height": 900}) as page:
        page.goto(Path("report.html").absolute().as_uri())
        page.emulate_media(media="print")
        for name in ("Score", "Last run", "History"):
            expect(page.get_by_role("columnheader", name=name).first).to_be_visible()
        assert "And 3 more incidents." in page.content()


def test_the_axis_of_a_perfect_score_ends_at_100_percent(table):
    table.fill(ts=[TODAY - timedelta(2), TODAY - timedelta(1)], x=[1, 1]).define(NULL, timestamp="ts", schedule="daily")
    table.run(TODAY - timedelta(1)), table.run()
    assert max(map(float, re.findall(r">([\d.]+)%</text>", fh.Project.load().to_html()))) == 100
