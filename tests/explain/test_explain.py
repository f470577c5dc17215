import json
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh
from benchmarks import causes

NULLS = {"test": "null", "column": "x"}


def converting_errors(table, monitor, **columns):
    table.define(monitor).fill(**columns).run()
    return fh.Project.load().explain(1)


@pytest.mark.parametrize("kind", ["rows", "average"])
@pytest.mark.parametrize(("columns", "trials", "least"), [(1, 10, 9), (2, 10, 9), (0, 20, 19)])
def test_it_finds_a_planted_cause_and_invents_none(kind, columns, trials, least):
    found = [causes.trial(number, kind, columns, Path.cwd(), 20_000) for number in range(trials)]
    assert sum(planted == named for planted, named in found) >= least, found


def test_the_numbers_are_exact_however_small_the_sample(table, cli, tune, tiny_batches):
    tune(explain_sample_rows=150, batch_rows=700)
    row = np.arange(5000)
    version, region = np.where(row % 5 == 0, "3.2", "3.1"), np.where(row % 3 == 0, "eu", "us")
    x = np.where((row % 15 == 0) | (row % 400 == 1), np.nan, 1)
    found = converting_errors(table, NULLS, x=x, version=version, region=region)
    assert sorted(each["column"] for each in found["conditions"]) == ["region", "version"]
    assert [found[key] for key in ("failing", "rows", "failing_inside", "rows_inside")] == [347, 5000, 334, 334]
    text = "96% of the 347 failing rows have version = 3.2 and region = eu, which is 6.7% of the rows.\n"
    assert cli("incidents", "explain", "1").stdout == text


def test_it_names_a_time_or_several_values(table):
    stamps = pl.datetime_range(pl.datetime(2026, 3, 1), pl.datetime(2026, 3, 2), "1m", eager=True)
    found = converting_errors(table, NULLS, at=stamps, x=np.where(stamps.dt.hour() >= 20, np.nan, 1))
    assert "have at >= 2026-03-01T20:0" in found["text"]
    table.store.path.unlink()
    shop = np.random.default_rng(0).choice(["a", "b", "c", "d", "e", "f"], 900)
    found = converting_errors(
        table, NULLS, shop=pl.Series(shop, dtype=pl.Categorical), x=np.where(np.isin(shop, ["b", "e"]), np.nan, 1)
    )
    assert "have shop in (b, e)," in found["text"]


@pytest.mark.parametrize("x", [[None] * 40, [None] + [1] * 39, [None, 1] * 20])
def test_when_nothing_stands_out_it_says_so(table, x):
    assert converting_errors(table, NULLS, x=x, g=[1] * 20 + [2] * 20)["text"].startswith("Nothing stands out")


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        ("price is null", "price is null"),
        ("coupon is not null", "coupon is not null"),
        ("price < 5", "price < 5"),
        ("shop % 4 = 0", "shop in (0, 4, 8, 12, 16, 20, 24, 28, and 92 more)"),
    ],
)
def test_other_shapes_of_cause(table, fails, words):
    rng, row = np.random.default_rng(0), pl.int_range(20_000)
    frame = pl.select(
        price=pl.Series(rng.integers(1000, size=20_000) / 10 + 0.01), shop=pl.Series(rng.integers(400, size=20_000))
    )
    frame = frame.with_columns(
        price=pl.when(row % 19 > 0).then("price"), coupon=pl.when(row % 7 == 0).then(row.cast(str))
    )
    frame = frame.with_columns(x=pl.when(~pl.sql_expr(fails).fill_null(False)).then(1))
    assert f" have {words}," in converting_errors(table, NULLS, **frame.to_dict())["text"].replace("5.0,", "5,")


@pytest.mark.parametrize(
    ("doubled", "says"),
    [("qty >= 150", "Where qty >= 150,"), ("region in ('eu', 'us')", "Where region in (eu, us),"), ("true", "Nothing")],
)
def test_an_average_names_a_range_or_several_values_but_only_if_they_account_for_the_move(table, doubled, says):
    rng, late = np.random.default_rng(0), pl.int_range(20_000) >= 10_000
    frame = pl.DataFrame(
        {"qty": rng.integers(200, size=20_000), "region": rng.choice(["eu", "us", "jp", "br"], 20_000)}
    )
    x = pl.lit(pl.Series(rng.normal(100, 5, 20_000))) * (
        1 + (pl.col("region") == "eu") * (4 if doubled == "true" else 0)
    )
    table.fill(**frame.with_columns(ts=pl.date(2026, 3, 1 + late), x=x * (1 + (late & pl.sql_expr(doubled)))).to_dict())
    table.define({"test": "average", "column": "x", "max": 110}, timestamp="ts", schedule="daily").run("2026-03-03")
    assert fh.Project.load().explain(1)["text"].startswith(says)


def test_a_mended_source_is_said(table):
    table.define(NULLS).day(1, x=[None])
    table.fill(x=[1])
    assert "The scan saw other rows" in fh.Project.load().explain(1)["text"]


@pytest.mark.parametrize(
    "monitor", [{"test": "average", "min": 45}, {"test": "min", "min": 0}, {"test": "max", "min": 70}]
)
def test_a_statistic_names_the_slice_that_moved_within_its_group(table, cli, monitor):
    row = np.arange(4000)
    late, shop, site = row >= 2000, row % 4, row // 4 % 2
    x = np.where(shop == 2, 100, 40) + row % 7 - np.where(late & (shop == 2) & (site == 1), 150, 0)
    table.fill(ts=[date(2026, 3, 1 + int(each)) for each in late], shop=shop, site=site, x=x)
    table.define(monitor | {"column": "x"}, timestamp="ts", schedule="daily", group_by="site").run("2026-03-03")
    found = json.loads(cli("incidents", "explain", "1", "--format", "json").stdout)
    assert found["conditions"] == [{"column": "shop", "test": "in", "values": [2]}]
    if monitor["test"] == "max":
        says = "Where shop = 2, which is 25% of the values, the maximum of x went from 106 to -44"
        assert found["text"] == f"{says}; elsewhere it went from 46 to 46."


def test_a_slice_that_is_new_can_be_the_one_that_moved(table):
    table.fill(
        ts=[date(2026, 3, 1)] * 100 + [date(2026, 3, 2)] * 100, v=["old"] * 180 + ["new"] * 20, x=[1] * 180 + [90] * 20
    )
    table.define({"test": "average", "column": "x", "max": 9}, timestamp="ts", schedule="daily").run("2026-03-03")
    assert (
        fh.Project.load()
        .explain(1)["text"]
        .startswith("Where v = new, which is 20% of the values, the average of x is 90;")
    )


def test_with_no_earlier_window_an_average_is_compared_with_the_other_rows(table):
    found = converting_errors(
        table, {"test": "average", "column": "x", "max": 9}, g=[*"abcd"] * 50, x=[1, 500, 2, 3] * 50
    )
    assert found["text"] == "Where g = b, which is 25% of the values, the average of x is 500; elsewhere it is 2."
