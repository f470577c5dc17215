"""Incidents and monitors' charts, in headless Chromium."""

from datetime import UTC, datetime, timedelta

import polars as pl
from playwright.sync_api import expect

from tests.watch.orders import after, changed, load, on_days, orders
from tests.web.browsing import expect_to_fit, false_alarm, press

TODAY = datetime.now(UTC).date()
DAILY = {"timestamp": "ts", "schedule": "daily"}


def thirty_days(table, *monitors, **settings):
    table.fill(ts=[TODAY - timedelta(day) for day in range(30, 0, -1)], x=[49, 50, 51] * 9 + [50, 50, 5000])
    table.define(*monitors, **DAILY, **settings).run()


def test_the_first_screen_has_the_answers_and_the_chart_has_what_was_learned_from(visit, table):
    thirty_days(table, {"test": "average", "column": "x", "auto": True}, owner="ada", runbook="Ask billing.")
    with visit() as page:
        page.goto("/incidents/1")
        about = page.locator("#about")
        expect(about).to_be_in_viewport(ratio=1)
        expect(about.locator("dt")).to_have_text(["Where", "How much", "Owner", "Runbook", "Unrepaired", "What to do"])
        expect(about).to_contain_text("t, in x")
        expect(about).to_contain_text("average 5,000 (")
        expect_to_fit(page)
        about.get_by_role("link", name="average:x").click()
        expect(page.locator("svg.chart .tip")).to_have_count(30)
        expect(page.locator("tbody tr")).to_have_count(1)


def test_a_watch_finding_shows_its_column_before_and_after(visit, table):
    rows = changed(orders(), on_days(35), email=None, amount=pl.col("amount") * 100, method=pl.lit("N/A"))
    load(table, rows).run(after(35))
    with visit() as page:
        page.goto("/incidents/1")

        def line(column, label):
            return page.locator(".before-after", has_text=f"{column} before").locator("tr", has_text=label).last

        expect(line("method", "N/A").locator("small")).to_have_text(["0%", "100%"])
        expect(line("email", "null").locator("small").last).to_have_text("100%")
        expect(line("amount", "over").locator("small").first).to_have_text("0%")
        expect_to_fit(page)


def test_false_alarms_are_confirmed_and_a_fixed_bound_is_named_in_bulk(visit, table):
    table.others = {"u": {"source": "t.parquet", "monitors": [{"test": "volume", "max": 2}]}}
    thirty_days(table, {"test": "average", "column": "x", "auto": True})
    with visit() as page:
        page.goto("/incidents?status=open")
        page.get_by_label("All on this page").check()
        page.get_by_text("False alarm…").click()
        assert len(table.store.incidents()) == 2
        press(page, "Mark as a false alarm")
        expect(page.get_by_role("status").filter(has_text="Incident 2 is")).to_contain_text("will fail again")
        expect(page.get_by_role("status").filter(has_text="Incident 1 is")).to_contain_text("will pass")


def test_the_trail_is_in_words_and_keeps_a_comment_typed_before_a_click(visit, table):
    table.define({"test": "null", "column": "x"}).fill(x=[None]).run()
    with visit() as page:
        page.goto("/incidents/1")
        page.get_by_label("Comment").fill("Asked upstream.")
        press(page, "Mute"), press(page, "Resolve")
        trail = page.locator(".trail")
        for text in ("Comment: Asked upstream.", "Muted until ", "Resolved by hand"):
            expect(trail).to_contain_text(text)
        assert "+00:00" not in trail.inner_text() and "by_hand" not in page.inner_text("main")


def test_resolved_incidents_come_newest_first_and_an_emptied_page_leads_back(visit, table):
    table.others = {f"u{at}": {"source": "t.parquet", "monitors": [{"test": "volume", "max": 0}]} for at in range(26)}
    table.define({"test": "volume", "max": 0}).fill(x=[1]).run()
    table.store.resolve(1)
    with visit() as page:
        page.goto("/incidents?page=2")
        page.get_by_label("All on this page").check()
        false_alarm(page)
        expect(page.locator("tbody tr")).to_have_count(25)
        expect(page.get_by_role("status")).to_contain_text("Incident 27 is marked")
        page.goto("/incidents?status=resolved")
        expect(page.locator("tbody tr")).to_contain_text(["resolved as a false alarm", "resolved by hand"])
        expect(page.locator("tbody tr").first.locator("time").locator("visible=true")).to_have_count(1)


def test_the_cause_outlives_the_repair_and_says_when_its_request_fails(visit, table):
    table.define({"test": "null", "column": "x"}).fill(x=[None, 1] * 100, shop=["north", "south"] * 100).run()
    with visit(may_log="ERR_FAILED") as page:
        page.goto("/incidents/1")
        expect(page.locator("#cause")).to_contain_text("failing rows have shop = north")
        table.fill(x=[1, 1], shop=["north", "south"]).run()
        page.reload()
        texts = ["have been repaired", "found earlier: 100% of the 100 failing rows have shop = north"]
        expect(page.locator("#cause p")).to_contain_text(texts)
        page.route("**/cause", lambda route: route.abort())
        page.reload()
        expect(page.locator("#cause")).to_have_text("The request failed. Try again")
