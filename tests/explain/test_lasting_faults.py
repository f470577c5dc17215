"""An explanation compares with the time before the incident began, however long ago that is."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh

TODAY = datetime.now(UTC).date()
AUTO = {"test": "average", "column": "amount", "auto": True}


def orders(table, monitor, bad_days, factor=100):
    """Forty days of orders in three regions. The amounts of one are wrong on these days, counted back from today."""
    rng, ago = np.random.default_rng(0), np.arange(40, 0, -1).repeat(150)
    region = np.tile(["asia", "eu", "us"], len(ago) // 3)
    amount = rng.normal(50, 5, len(ago)) * np.where((region == "us") & np.isin(ago, bad_days), factor, 1)
    table.fill(ts=[TODAY - timedelta(int(days)) for days in ago], region=region, amount=amount)
    table.define(monitor, timestamp="ts", schedule="daily")


def since(days_ago):
    day = TODAY - timedelta(days_ago)
    return f"since {day.day} {day:%b}"


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("first_run", [9, 0], ids=["watched all along", "began before the first run"])
def test_on_day_8_it_names_the_true_slice_and_the_start(table, factor, first_run):
    orders(table, AUTO, range(1, 9), factor)
    for days_ago in range(first_run, -1, -1):
        table.run(TODAY - timedelta(days_ago))
    found = fh.Project.load().explain(1)
    assert found["conditions"] == [{"column": "region", "test": "in", "values": ["us"]}]
    assert found["inside"] == pytest.approx(50 * factor, rel=0.1)
    assert since(8) in found["text"] and " went from " in found["text"]


def test_it_still_compares_with_the_time_before_once_the_first_days_are_repaired(table):
    monitor = {"test": "average", "column": "amount", "max": 60}
    orders(table, monitor, range(1, 5))
    for days_ago in range(3, -1, -1):
        table.run(TODAY - timedelta(days_ago))
    orders(table, monitor, [2, 3])
    table.run()
    found = fh.Project.load().explain(1)
    assert found["window"]["start"].startswith(str(TODAY - timedelta(2)))
    assert found["text"].startswith("Where region = us") and since(4) in found["text"]


def test_the_export_has_the_windows_that_still_fail_and_have_no_stored_result(table, cli):
    monitor = {"test": "max", "column": "amount", "auto": True}
    orders(table, monitor, range(1, 4))
    table.run()
    assert len(table.store.incident(1)["results"]) == 1
    assert "note" not in cli("incidents", "rows", "1", "-o", "rows.parquet").stderr
    rows = pl.read_parquet("rows.parquet").filter(region="us")
    assert (rows.height, rows["ts"].n_unique()) == (150, 3)
