"""The page of a table's profile, in headless Chromium. One project and one server serve all the tests."""

import re
from contextlib import chdir
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import fieldhealth as fh
from fieldhealth.profiling.value_shares import value_shares
from tests.web.browsing import press
from tests.web.client import serving

NOON = datetime.combine(datetime.now(UTC).date() - timedelta(1), time(12), UTC)  # When the profiles are refreshed.
PROJECT = """
tables:
  orders:
    source: orders.parquet
    timestamp: ts
    profile:
      type: time_series
      metrics:
        - {name: revenue, aggregate: sum(quantity), description: Before returns.}
        - {name: revenue_change, drift: "{{current_df}}.revenue - {{base_df}}.revenue"}
  scores:
    source: scores.parquet
    timestamp: ts
    profile: {type: inference, problem: classification, prediction: guess, label: truth, model_id: version}
  sized:
    source: scores.parquet
    timestamp: ts
    profile: {type: time_series, columns: size, slices: "size > 0", baseline: baseline.parquet}
  broken:
    source: broken.parquet
    profile: {}
"""


def day(days_ago):
    return str(NOON.date() - timedelta(days_ago))


def stamps(days, rows):
    """So many rows on each day, and a handful on the day of the refresh. Also return how many days ago each is."""
    ago = np.append(np.arange(days, 0, -1).repeat(rows), [0] * 5)
    return ago, [NOON - timedelta(int(days), minutes=1) for days in ago]


def orders(random):
    ago, ts = stamps(70, 400)
    size = len(ago)
    city = random.choice([f"city {number}" for number in range(12)], size)
    columns = {
        "order_id": np.arange(size),
        "token": [f"t{number}" for number in range(size)],
        "ts": ts,
        "epoch": [int(it.timestamp()) for it in ts],
        "month": [it.month for it in ts],
        "weight": np.where(ago == 0, 500, random.normal(10, 2, size)),
        "colour": random.choice(list("abcde"), size),
        "weekend_basket": random.normal(10, 2, size) + [3 * (it.weekday() > 4) for it in ts],
        "quantity": np.full(size, 2),
        "price": random.lognormal(3, 0.5, size) * np.where(ago <= 20, 1.5, 1),
        "fee": random.normal(10, 2, size) + np.where(ago <= 30, 0.4, 0),
        "latency": random.normal(100, 10, size) - ago / 10,
        "coupon": pl.Series(np.where(ago <= 9, np.nan, random.normal(size=size))).fill_nan(None),
        "city": np.where((ago == 5) & (random.random(size) < 0.12), "Atlantis", city),
        "age": np.where((ago == 7) & (random.random(size) < 0.08), 40, random.integers(18, 90, size)),
        "legacy": random.normal(size=size),
    }
    return pl.DataFrame(columns)


def scores(random):
    ago, ts = stamps(16, 120)
    guess = random.integers(0, 2, len(ago))
    truth = [int(it) if days > 1 else None for it, days in zip(guess, ago, strict=True)]
    truth[-6] = int(1 - guess[-6])  # Only one of yesterday's rows has a label yet, and its guess was wrong.
    columns = {"ts": ts, "guess": guess, "truth": truth, "version": [f"v{(18 - days) // 2}" for days in ago]}
    return pl.DataFrame(columns | {"size": random.normal(size=len(ago)) + 2 * (ago <= 6)})


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("profiles")):
        random = np.random.default_rng(0)
        Path("fieldhealth.yaml").write_text(PROJECT)
        rows, dropped = orders(random), NOON - timedelta(3, hours=12)
        rows.filter(pl.col("ts") < dropped).write_parquet("orders.parquet")
        scores(random).write_parquet("scores.parquet")
        pl.DataFrame({"size": random.normal(size=1_000)}).write_parquet("baseline.parquet")
        pl.DataFrame({"n": [1, 2]}).write_parquet("broken.parquet")
        project = fh.Project.load("fieldhealth.yaml")
        project.run("orders", "broken", at=dropped)
        rows.drop("legacy").write_parquet("orders.parquet")
        Path("broken.parquet").unlink()
        project.run(at=NOON)
        with serving() as address:
            yield address


@pytest.fixture(params=[380, 1200])
def page(browser, url, request):
    with browser.new_context(base_url=url, viewport={"width": request.param, "height": 800}) as context:
        context.request.get(url.replace("/?", "/static/page.js?"))  # This trades the token for a cookie.
        page = context.new_page()
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") == request.param


def cells(page, section):
    """The rows of a section's table, by the first line of their first cell."""
    rows = page.locator(f"#{section} tbody tr").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.innerText))"
    )
    return {first.splitlines()[0].strip(): rest for first, *rest in rows}


def tooltips(page, section):
    return page.locator(f"#{section} .tip title").all_text_contents()


def test_columns_are_ranked_by_drift_beyond_noise_with_their_day(page):
    page.goto("/profiles")
    ranking = cells(page, "ranking")
    assert list(ranking)[:2] == ["legacy", "coupon"]
    assert ranking["legacy"][:2] == [day(3), "the column is gone"]
    assert ranking["coupon"][:2] == [day(9), "null 0% → 100%"]
    assert ranking["price"][0] == day(20) and ranking["fee"][0] == day(30) and ranking["latency"][0] == "gradually"
    assert ranking["city"][0].split() == [day(5), "and", day(4)] and ranking["city"][1].startswith("Atlantis 0% → ")
    assert list(ranking).index("price") < list(ranking).index("fee")
    expect(page.get_by_text("Keys and clocks").locator("..")).to_contain_text("order_id token ts epoch month")
    expect(page.get_by_text("Within noise").locator("..")).to_contain_text("weight colour weekend_basket quantity")
    expect(page.locator("#distribution")).to_contain_text("This window has no such column")


def test_a_drifted_column_opens_on_its_day_and_any_other_day_can_be_opened(page):
    page.goto("/profiles")
    page.get_by_role("link", name="price", exact=True).click()
    heading = page.locator("#distribution h2")
    expect(heading).to_have_text(f"Distribution of price, {day(20)}")
    before, now = map(float, cells(page, "statistics")["mean"])
    assert 1.4 < now / before < 1.6
    page.get_by_role("link", name="Earlier").click()
    expect(heading).to_contain_text(day(21))
    page.locator("#drift .tip", has_text=day(40)).click()
    expect(heading).to_have_text(f"Distribution of price, {day(40)}")
    page.get_by_label("Day", exact=True).fill(day(68))  # It is older than the period that was shown.
    press(page, "Open")
    expect(heading).to_have_text(f"Distribution of price, {day(68)}")
    page.goto(f"/profiles?window={day(400)}")
    expect(page.get_by_role("status")).to_have_text(f"The profile has no rows of {day(400)}, so this is {day(70)}.")
    assert [page.goto(f"/profiles?{it}").status for it in ("window=9999-12-31", "window=x", "table=x")] == [
        200,
        400,
        404,
    ]


def test_the_unfinished_window_is_not_drawn_but_can_be_opened(page):
    page.goto("/profiles?column=weight")
    assert tooltips(page, "drift")[-1].startswith(day(1))
    page.locator("#ranking").get_by_role("link", name=day(0)).click()
    expect(page.locator("#distribution h2")).to_have_text(f"Distribution of weight, {day(0)} (unfinished)")
    assert cells(page, "statistics")["mean"][1] == "500"


def test_a_distribution_names_the_value_that_drifted(page):
    page.goto(f"/profiles?column=city&window={day(5)}")
    shares = cells(page, "distribution")
    assert (next(iter(shares)), shares["Atlantis"][1], list(shares)[-1]) == ("Atlantis", "0%", "all other values")
    page.goto(f"/profiles?column=age&window={day(7)}")
    assert list(cells(page, "distribution")) == ["40"]
    page.goto("/profiles?column=coupon")
    assert cells(page, "distribution") == {"null": ["", "0%", "100%"]}


def test_times_are_shown_as_times_and_the_table_has_its_custom_metrics(page):
    page.goto("/profiles?column=ts")
    assert cells(page, "statistics")["max"] == [f"{day(2)} 11:59", f"{day(1)} 11:59"]
    assert cells(page, "metric") == {"revenue": ["800", "800"], "revenue change": ["", "0"], "rows": ["400", "400"]}
    assert tooltips(page, "metric")[-1] == f"{day(1)}: revenue 800"
    expect(page.locator("#metric")).to_contain_text("Before returns.")
    expect(page.locator("#failure")).to_have_count(0)


def test_a_profile_that_fails_says_that_its_numbers_are_old(page):
    page.goto("/profiles?table=broken")
    expect(page.locator("#failure")).to_contain_text(re.compile(r"may be out of date.*broken\.parquet", re.DOTALL))
    assert cells(page, "statistics")["mean"] == ["1.5"]
    page.get_by_role("link", name="See incident").click()
    expect(page.locator("main")).to_contain_text("broken.parquet")


def test_model_quality_waits_for_labels_and_draws_every_version(page):
    page.goto("/profiles?table=scores")
    assert list(cells(page, "ranking")) == ["size"]  # Labels that are yet to come are no drift.
    assert cells(page, "model")["v8"] == ["120", "1", "too few labels"]
    assert page.locator("#quality .legend li").all_inner_texts() == ["all versions", *(f"v{8 - n}" for n in range(8))]
    assert tooltips(page, "quality")[0] == f"{day(16)}: all versions 1, v1 1"
    assert tooltips(page, "quality")[-1] == f"{day(1)}: no value"
    page.locator("#model").get_by_role("link", name=day(2)).click()
    expect(page.locator("#model h2")).to_contain_text(day(2))
    assert cells(page, "model")["v8"][:3] == ["120", "120", "1"]


def test_drift_from_a_baseline_is_dated_from_its_first_day_also_in_a_slice(page):
    page.goto("/profiles?table=sized")
    assert cells(page, "ranking")["size"][0] == day(6)
    page.get_by_label("Slice").select_option("size > 0: true")
    press(page, "Show")
    expect(page.locator("#metric h2")).to_contain_text("The whole slice")
    assert cells(page, "ranking")["size"][0] == day(6)


def test_a_rare_value_that_one_sketch_lacks_is_not_called_new():
    random = np.random.default_rng(0)
    before, now = (fh.profile(pl.DataFrame({"x": random.integers(0, 3_000, 200_000)})).records for _ in range(2))
    key = list(now)[-1]
    assert value_shares(now[key], before[key]) == []
