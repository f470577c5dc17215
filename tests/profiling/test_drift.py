"""Drift counts missing values, and is exact for large numbers."""

import math
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh

OF_NUMBERS = ["drift_score", "ks_statistic", "wasserstein_distance", "population_stability_index"]
OF_TEXT = ["drift_score", "js_distance", "tv_distance", "l_infinity_distance", "chi_squared_statistic"]
COLUMNS = [([1, 2], OF_NUMBERS), ([0.0, 0.0], OF_NUMBERS), (["a", "b"], OF_TEXT), ([True, False], OF_TEXT)]
LARGE = [2**62, -(2**62), 1_767_225_600 * 10**9, Decimal("100000000000000000000.01")]


def drift(base, current):
    return fh.drift(pl.DataFrame({"x": base}), pl.DataFrame({"x": current}))["x"]


@pytest.mark.parametrize(("values", "measures"), COLUMNS)
@pytest.mark.parametrize("nulls", [90, 100])
def test_every_measure_notices_values_that_go_missing_or_come_back(values, measures, nulls):
    whole = pl.Series(values * 50)
    holed = whole.clone().scatter(range(nulls), None)
    for found in (drift(whole, holed), drift(holed, whole)):
        assert all(found[name] > 0.4 for name in measures)
        assert (found["ks_pvalue"] if measures is OF_NUMBERS else found["chi_squared_pvalue"]) < 1e-6
    assert [drift(holed[::-1], holed)[name] for name in measures] == [0 if nulls < 100 else None] * len(measures)


def test_the_scores_of_a_column_that_goes_nine_tenths_null():
    numbers = drift([1.0, 3.0] * 50, [1.0, 3.0] * 5 + [math.nan] * 90)
    assert numbers["ks_statistic"] == pytest.approx(0.9)
    assert numbers["wasserstein_distance"] == pytest.approx(0.9 * np.std([1, 3] * 50, ddof=1))
    assert drift(["a", "b"] * 50, ["a", "b"] * 5 + [None] * 90)["tv_distance"] == pytest.approx(0.9)


def test_many_nulls_do_not_hide_a_change_in_the_values():
    assert drift([1] * 5 + [None] * 95, [2] * 5 + [None] * 95)["drift_score"] == 1
    assert drift(["a"] * 5 + [None] * 95, ["b"] * 5 + [None] * 95)["tv_distance"] == 1


@pytest.mark.parametrize("values", [[1, 2], ["a", "b"]])
def test_the_default_test_fails_against_a_stored_snapshot(table, values):
    table.define({"test": "drift", "column": "x", "max": 0.1}, profile={"type": "snapshot"})
    assert table.day(1, x=values * 50).exit_code == 0
    assert table.day(2, x=values * 5 + [None] * 90).status == "failed"


def test_a_summary_names_the_nulls_as_what_changed():
    for current in (["a", "b", None, None], pl.Series([None] * 4, dtype=pl.String)):
        summary = fh.drift(pl.DataFrame({"x": ["a", "b"] * 2}), pl.DataFrame({"x": current}))
        assert summary.lines()[1][-1].startswith("null 0% → ")


@pytest.mark.parametrize("start", [*LARGE, 4.6e18])
@pytest.mark.parametrize("size", [200, 5_000])
@pytest.mark.not_on("snowflake")  # The emulator would take long.
def test_equal_large_numbers_have_not_drifted(scan, start, size):
    data = pl.DataFrame({"x": [start + step for step in range(size)]})
    found = fh.drift(scan.into(data, "data"), scan.into(data.reverse(), "data"))["x"]
    assert [found[name] for name in OF_NUMBERS] == pytest.approx([0] * 4, abs=1e-9)


@pytest.mark.parametrize("start", LARGE)
def test_large_numbers_that_differ_a_little_have_drifted(scan, start):
    if scan.door == "sqlite" and isinstance(start, Decimal):
        pytest.skip("SQLite has no decimals")
    drift_test = [fh.Profile(), fh.Drift("x", max=0.1)]
    for at, shift in (("2026-03-01", 0), ("2026-03-02", 50)):
        data = scan.into(pl.DataFrame({"x": [start + shift + step for step in range(200)]}), "data")
        report = fh.scan(data, drift_test, table="data", store="store.db", at=at)
    assert report.results[-1].value == pytest.approx(0.25)
    profile = fh.profile(data)["x"]
    assert profile["stddev"] == pytest.approx(np.std(range(200), ddof=1))
    assert (profile["median"], profile["num_zeros"]) == (pytest.approx(float(start)), 0)
