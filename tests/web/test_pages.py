"""The real pages, in headless Chromium."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
import requests
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import fieldhealth as fh
from fieldhealth.onboarding.demo import run_demo
from tests.activity import logs
from tests.watch.orders import after, changed, load, on_days, orders
from tests.web.browsing import DESKTOP, PHONE, choose, expect_to_fit, false_alarm, only_at, press
from tests.web.client import serving

MARKUP = '<img src=x onerror="document.title=1">&amp;'


@only_at(DESKTOP)
def test_create_a_monitor_run_it_open_its_incident_and_mute_it(visit):
    project, _ = run_demo(Path())
    before = Path("fieldhealth.yaml").read_text()
    with visit() as page:
        assert "token" not in page.url
        page.get_by_role("link", name="New monitor").click()
        choose(page, "Column", "city")
        assert "average" not in page.get_by_label("Test").inner_text()
        choose(page, "Column", "amount")
        choose(page, "Test", "max")
        choose(page, "Grouped by", "region")
        press(page, "Validate the grouping")
        expect(page.get_by_role("status")).to_contain_text("5 groups")
        press(page, "Proceed to Configure")
        press(page, "Save")
        expect(page.get_by_label("At most")).to_have_accessible_description(re.compile("Give a bound"))
        page.get_by_label("At most").fill("2000.5")
        page.get_by_label("Level").select_option("critical")
        page.get_by_label("At most").press("Enter")
        expect(page.locator("#preview h2")).to_contain_text("fired in 1 of the last 56 windows")
        assert Path("fieldhealth.yaml").read_text() == before
        press(page, "Save and Run")
        expect(page.get_by_role("alert")).to_contain_text("1 failed, 4 passed")
        added = "      - {test: max, column: amount, max: 2000.5, group_by: region, level: critical}\n"
        assert Path("fieldhealth.yaml").read_text() == before + added
        page.get_by_role("link", name="incident 7").click()
        expect(page.locator("h1")).to_contain_text("region=asia: the maximum of amount is")
        expect(page.locator("#cause")).to_contain_text("failing rows")
        press(page, "Mute")
        expect(page.locator(".trail")).to_contain_text("Muted")
    assert project.store.incident(7)["status"] == "muted"


@only_at(DESKTOP)
def test_triage_in_bulk_search_disable_and_edit(visit):
    project, _ = run_demo(Path())
    before = Path("fieldhealth.yaml").read_text()
    with visit() as page:
        page.goto("/incidents?level=warning")
        page.get_by_label("All on this page").check()
        press(page, "Acknowledge")
        assert [it["status"] for it in project.store.incidents()] == ["open", "stopped", *["acknowledged"] * 4]
        page.goto("/incidents/6")
        false_alarm(page)
        expect(page.locator("h1 + p")).to_contain_text("resolved")
        page.goto("/monitors?search=EMAIL&status=passed")
        expect(page.locator("tbody tr")).to_have_count(1)
        press(page, "Disable: email:email")
        assert Path("fieldhealth.yaml").read_text() == before.replace("max: 1%}", "max: 1%, enabled: false}")
        page.goto("/monitors?status=disabled")
        press(page, "Enable: email:email")
        for monitor in project.tables["orders"][:-1]:  # A form that is not touched changes nothing.
            page.goto(f"/setup?table=orders&editing={monitor.title}")
            press(page, "Save")
            expect(page.get_by_role("status")).to_contain_text("is saved")
        assert Path("fieldhealth.yaml").read_text() == before
        page.goto("/setup?table=orders&editing=null:email:by:region")
        page.get_by_label("Name").fill("addresses")
        choose(page, "Kind", "auto")
        choose(page, "Frequency", "1w")
        Path("fieldhealth.yaml").write_text(f"{before}# Somebody else's edit.\n")
        press(page, "Save")
        expect(page.locator("pre")).to_have_text(
            "{test: null, column: email, group_by: region, name: addresses, auto: true, schedule: weekly}"
        )


@only_at(PHONE)
@pytest.mark.parametrize("ran", [False, True], ids=["empty", "full"])
def test_every_page_fits_a_phone_and_shows_data_as_text(visit, table, ran):
    stamps = [datetime.now(UTC) - timedelta(day) for day in (1, 1, 2, 2)]
    table.fill(**{MARKUP: [MARKUP, "$\\x$", MARKUP, None], "ts": stamps, "n": [1.0, None, float("inf"), 3]})
    monitors = [{"test": "email", "column": MARKUP, "group_by": MARKUP}, {"test": "max", "column": "n", "max": 0}]
    monitors += [
        {"test": "schema"},
        {"test": "null", "column": "gone"},
        {"test": "freshness", "column": "ts", "max": "1h"},
    ]
    profile = {
        "type": "inference",
        "problem": "regression",
        "prediction": "n",
        "label": "n",
        "model_id": MARKUP,
        "slices": MARKUP,
    }
    table.define(*monitors, profile=profile, timestamp="ts", schedule="daily")
    if ran:
        table.run(datetime.now(UTC) - timedelta(1)), table.run()
    with visit() as page:
        seen, waiting = set(), {"/"}
        while waiting:
            seen.add(path := waiting.pop())
            assert page.goto(path).ok, path
            expect_to_fit(page)
            assert not page.locator("img").count(), path
            links = page.eval_on_selector_all("a[href^='/']", "links => links.map(it => it.getAttribute('href'))")
            waiting |= {it for it in links if it.count("&") < 2} - seen
        assert len(seen) > (20 if ran else 10)
        page.goto("/monitors")
        expect(page.locator("main")).to_contain_text(f"email:{MARKUP}")


@only_at(PHONE)
def test_collect_from_the_activity_page_and_see_what_changed(visit):
    logs.loads("lake/t", range(20)), logs.append("log", logs.ended(MARKUP, 0, "FAILED"))
    logs.project(delta="lake/*", event_logs={"ingest": "log"}).collect(at=logs.START + timedelta(19.5))
    logs.commit("lake/t", logs.add("f", 3), day=20, userName=MARKUP)
    with visit() as page:
        page.get_by_role("link", name="Activity").click()
        press(page, "Collect now")
        expect(page.get_by_role("alert")).to_contain_text("1 new commit in 1 table")
        expect(page.locator("svg.chart")).to_have_count(2)
        expect_to_fit(page)
        assert not page.locator("img").count()
        page.goto("/incidents/3")
        expect(page.locator("section", has_text="What changed")).to_contain_text("1 commit since the last good scan")
        assert all(page.goto(path).ok for path in ("/", "/monitors", "/profiles", "/setup", "/activity?source=lake/t"))


def test_a_parent_leads_to_its_children_and_an_acceptance_is_taken_back(visit, table):
    today = datetime.now(UTC).date()
    table.fill(ts=[today - timedelta(day) for day in range(30, 0, -1)], x=[49, 50, 51] * 9 + [5000] * 3)
    runbook = f"{MARKUP} javascript:go() https://wiki.example/x."
    average = {"test": "average", "column": "x", "auto": True, "level": "critical", "owner": "ada", "runbook": runbook}
    others = [{"test": "max", "column": "x", "max": 99, "name": f"m{at}", "tags": "money"} for at in range(30)]
    table.define(average, *others, timestamp="ts", schedule="daily").run()
    first = today - timedelta(3)
    with visit() as page:
        expect(page.locator("main")).to_contain_text("+30 related")
        page.goto("/incidents")
        expect(page.locator("tbody tr")).to_have_count(1)
        choose(page, "Tag", "money")
        press(page, "Filter")
        expect(page.locator("tbody tr")).to_have_count(25)
        page.goto("/monitors?owner=ada")
        expect(page.locator("tbody tr")).to_have_count(1)
        page.goto("/incidents/2")
        page.locator("#about").get_by_role("link").first.click()
        for part in ("h1 + p", "svg.chart"):
            expect(page.locator(part)).to_contain_text(f"since {first.day} {first:%b}")
        expect(page.locator("svg.chart .tip")).to_have_count(30)
        expect(page.locator("#related tbody tr")).to_have_count(30)
        expect(page.locator("#about")).to_contain_text(f"3 windows: {first} to ")
        expect(page.locator("#about")).to_contain_text(runbook)
        expect(page.locator("#about a[rel]")).to_have_attribute("href", "https://wiki.example/x")
        expect_to_fit(page)
        assert not page.locator("img").count()
        for call_it_normal in (lambda page: press(page, "Accept as the new normal"), false_alarm):
            call_it_normal(page)
            expect(page.locator("h1 + p")).to_contain_text("resolved")
            press(page, "Reopen")
            expect(page.locator("h1 + p .open")).to_be_visible()


def test_the_overview_the_report_and_the_metrics_agree(visit, table):
    logs.loads("lake/t", range(20)), logs.append("log", logs.ended("u1", 0, "FAILED"))
    table.top["activity"] = {"delta": "lake/*", "event_logs": {"ingest": "log"}}
    now = datetime.now(UTC)
    table.fill(ts=[now - timedelta(2), now - timedelta(1)], x=[9, 1])
    table.define({"test": "max", "column": "x", "max": 5}, timestamp="ts", schedule="daily")
    table.run(now - timedelta(1)), table.run(), (project := fh.Project.load()).collect()
    wanted = {"pipeline ingest": "warning", "lake/t": "warning", "t": "stopped"}
    Path("report.html").write_text(project.to_html())
    with visit() as page, page.context.browser.new_page() as report:
        report.goto(Path("report.html").absolute().as_uri())
        for shown in (page, report):
            for name, health in wanted.items():
                row = shown.locator("table:has(th:text-is('Health')) tr", has_text=re.compile(rf"\s{name}\s"))
                expect(row.locator(".badge")).to_contain_text(health)
            expect(shown.locator(".tiles")).to_contain_text("Unresolved incidents3")
        gauges = {it.name: it.samples for it in text_string_to_metric_families(page.request.get("/metrics").text())}
    assert {it.labels["table"]: it.labels["health"] for it in gauges["fieldhealth_table_health"]} == wanted
    assert sum(it.value for it in gauges["fieldhealth_unresolved_incidents"]) == 3
    assert sum(it.value for it in gauges["fieldhealth_stopped_incidents"]) == 1
    assert {it.labels["table"] for it in gauges["fieldhealth_monitor_status"]} == set(wanted)


def test_only_the_token_the_own_host_and_the_own_origin_get_in(table, until):
    table.define({"test": "null", "column": "x", "name": 'a"b\\'}, schedule="daily").fill(x=[None]).run()
    with serving() as url, requests.Session() as session:
        session.trust_env, (root, token) = False, url.split("/?token=")
        assert root.startswith("http://127.0.0.1:")
        for path in ("/", "/metrics", "/static/style.css", "/?token=wröng", "/nothing"):
            refused = session.get(root + path)
            assert refused.status_code == 401 and "null" not in refused.text
        assert session.get(url, headers={"Host": "rebound.example"}).status_code == 403
        scraped = session.get(f"{root}/metrics", headers={"Authorization": f"Bearer {token}"}).text
        gauges = {it.name: it.samples[0] for it in text_string_to_metric_families(scraped)}
        assert gauges["fieldhealth_monitor_status"].labels == {"table": "t", "monitor": 'a"b\\', "status": "failed"}
        assert gauges["fieldhealth_scheduler_up"].value == 0
        session.get(url)
        for origin in (None, "null", "http://127.0.0.1:1", "http://elsewhere.example"):
            assert (
                session.post(f"{root}/incidents?id=1", {"action": "resolve"}, headers={"Origin": origin}).status_code
                == 403
            )
        assert table.store.incident(1)["status"] == "open"
        assert [
            session.get(root + it).status_code
            for it in ("/incidents/9", "/monitor?table=t&monitor=x", "/incidents?level=x")
        ] == [404, 404, 400]
        with fh.Scheduler():
            until(lambda: "fieldhealth_scheduler_up 1" in session.get(f"{root}/metrics").text)
        assert "Not running" in session.get(root).text
        Path("fieldhealth.yaml").write_text("tables: [")
        assert "not valid YAML" in session.get(f"{root}/monitors").text


def test_a_report_is_one_file_with_no_row_values_unless_asked(browser, table, cli):
    table.define({"test": "email", "column": "e", "group_by": "g"}).fill(e=["private!"], g=[MARKUP]).run()
    assert cli("report", "-o", "r.html").exit_code == 0 and cli("report", "-o", "t.parquet").exit_code == 2
    assert "private!" not in Path("r.html").read_text() and "private!" in cli("report", "--samples", "-o", "-").stdout
    run = fh.scan(pl.DataFrame({"e": ["private!"], "g": [MARKUP]}), [fh.Email("e", group_by="g"), fh.Max("e", max=1)])
    Path("run.html").write_text(run.to_html())
    for name in ("r.html", "run.html"):
        with browser.new_page() as page:
            asked = []
            page.on("request", lambda request, asked=asked: asked.append(request.url))
            page.goto(Path(name).absolute().as_uri())
            assert len(asked) == 1 and MARKUP in page.inner_text("main") and "private!" not in page.content()
            assert page.locator("script, img, a[href^='/']").count() == 0


@only_at(DESKTOP)
def test_add_a_watch_edit_it_and_see_all_findings_of_its_incident(visit, table):
    load(
        table,
        changed(orders(), on_days(35), email=None, amount=pl.col("amount") * 100),
        {"test": "unique", "column": "id"},
    )
    with visit() as page:
        page.get_by_role("link", name="New monitor").first.click()
        choose(page, "Column", "")
        choose(page, "Test", "watch")
        press(page, "Proceed to Configure")
        page.get_by_label("Ignore").fill("month\ndebug_*")
        page.get_by_label("Sensitivity").fill("1")
        press(page, "Preview")
        expect(page.get_by_role("img", name="row_count in 30 scans, of which 1 failed")).to_be_visible(timeout=30_000)
        press(page, "Save")
        expect(page.locator("h1")).to_contain_text("watch")
        page.get_by_role("link", name="Edit").click()
        expect(page.get_by_label("Ignore")).to_have_value("month\ndebug_*")
        page.get_by_label("Slices").fill("region")
        press(page, "Save")
        expect(page.locator("pre")).to_contain_text("region")
        watch = fh.Project.load().tables["t"][-1]
        assert (watch.ignore, watch.slices, watch.sensitivity) == (("month", "debug_*"), ("region",), 1)
        for day in range(32, 36):
            table.run(after(day))
        page.reload()
        expect(page.get_by_role("img", name="row_count in 36 scans, of which 1 failed")).to_be_visible()
        expect(page.locator("tbody tr")).to_have_count(5)
        page.get_by_role("link", name="#1").first.click()
        expect(page.locator("#findings li")).to_have_count(2)
        expect(page.locator("#cause p")).to_have_count(2, timeout=60_000)
        expect(page.get_by_role("img", name="row_count in 36 scans, of which 1 failed")).to_be_visible()
