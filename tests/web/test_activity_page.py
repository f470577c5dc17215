from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.activity import logs
from tests.web.browsing import expect_to_fit


def test_the_page_says_what_is_late_and_what_failed(visit):
    today = (datetime.now(UTC) - logs.START) / timedelta(1)
    logs.loads("lake/t", [today - 5.5 - day for day in reversed(range(20))])
    logs.commit("lake/t", {"remove": {"path": "gone", "dataChange": True}}, day=today - 3, operation="DELETE")
    logs.commit("lake/t", logs.add("corrected"), day=today - 2, operation="UPDATE")
    minute = (today - 3.5) * 1_440
    logs.append("log", logs.checked("u1", minute, 4_000, name="<img src=x>"), logs.ended("u1", minute + 1, "FAILED"))
    logs.append("log", *logs.validation("v1", minute + 2 * 1_440))
    logs.project(delta="lake/*", event_logs={"ingest": "log"}).collect()
    with visit() as page:
        page.goto("/activity")
        table, pipeline = page.locator("section:has(h2:text-is('Sources')) tbody tr").all()
        expect(table).to_contain_text("late")
        expect(table.locator("time")).to_have_text("5d ago")
        assert table.locator("time").evaluate("it => it.getBoundingClientRect().right") < page.viewport_size["width"]
        expect(pipeline.locator(".badge")).to_contain_text(["run failed", "expectation failed"])
        expect(pipeline.locator("time")).to_have_text("3d ago")
        expect(page.locator("section", has_text="Last runs")).to_contain_text("validation completed")
        expect(page.locator("#expectations")).to_contain_text("4,000 of 5,000 records of orders (80%) failed <img")
        expect_to_fit(page)
        assert not page.locator("img").count()
        page.locator("#expectations").get_by_role("link").click()
        expect(page.locator("main")).to_contain_text("4,000 of 5,000 records")

        before = datetime.now(UTC)
        page.goto("/activity?source=lake/t")
        days = page.locator("svg.chart title").all_text_contents()
        assert len(days) >= 25 and days[-1].endswith("writes 0, other commits 0")
        assert days[-1][:10] in {f"{it:%Y-%m-%d}" for it in (before, datetime.now(UTC))}
