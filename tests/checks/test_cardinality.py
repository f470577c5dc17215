import polars as pl
import pytest

import fieldhealth as fh


def replay(table, counts, **settings):
    table.define({"test": "cardinality", "column": "x", **settings}, schedule="external")
    return [table.day(day, x=[*range(count), None]).results[0] for day, count in enumerate(counts, 1)]


def test_it_learns_from_five_scans_and_a_rerun_is_no_scan(table):
    assert {result.status for result in replay(table, [4, 4, 4, 4])} == {"learning"}
    assert table.run("2026-03-04").status == "learning"
    assert table.run("2026-03-05").status == "learning"
    [result] = table.day(6, x=range(5))
    assert (result.status, result.value, result.lower, result.upper) == ("failed", 5, 3.96, 4.04)


def test_the_band_is_five_sample_deviations_of_the_scans_that_passed(table):
    last = replay(table, [10, 10, 10, 10, 20, 90, 10])[-1]
    assert (last.lower, last.upper) == pytest.approx((12 - 5 * 20**0.5, 12 + 5 * 20**0.5))


@pytest.mark.parametrize(("count", "status"), [(11, "passed"), (9, "passed"), (12, "failed"), (8, "failed")])
def test_tolerance_sets_an_inclusive_band(table, count, status):
    assert replay(table, [10, 10, count], window=2, tolerance="10%")[-1].status == status


def test_no_data_never_enters_the_baseline(table):
    replay(table, [3, 3], window=3)
    table.day(3, x=pl.Series([], dtype=pl.Int64))
    assert table.day(4, x=range(3)).status == "learning"
    assert table.day(5, x=range(3)).results[0].lower == 2.97


def test_each_group_has_its_own_history_even_with_gaps(table):
    table.define({"test": "cardinality", "column": "x", "group_by": "g", "window": 2}, schedule="external")
    table.day(1, g=["a", "b", "b"], x=[1, 1, 2])
    for day in range(2, 10):
        table.day(day, g=["a"], x=[1])
    table.day(10, g=["a", "b", "b"], x=[1, 1, 2])
    report = table.day(11, g=["a", "b", "c"], x=[1, 1, 1])
    assert [(result.group["g"], result.status) for result in report] == [
        ("a", "passed"),
        ("b", "failed"),
        ("c", "learning"),
    ]


def test_a_backfill_is_judged_by_the_scans_before_it(table):
    replay(table, [3, 3, 3, 50, 50], window=2)
    [result] = table.day(3, x=range(3))
    assert (result.status, result.upper) == ("passed", 3.03)


def test_history_survives_a_new_name_and_bound_but_not_a_new_filter(table):
    replay(table, [3, 3], window=2)
    table.define(
        {"test": "cardinality", "column": "x", "window": 2, "tolerance": "5%", "name": "n"}, schedule="external"
    )
    assert table.run("2026-03-03").status == "passed"
    table.define({"test": "cardinality", "column": "x", "window": 2, "where": "x >= 0"}, schedule="external")
    assert table.run("2026-03-04").status == "learning"
    assert len(table.store.history()) == 4


def test_it_needs_a_schedule_or_a_store(table):
    with pytest.raises(fh.ConfigError, match="needs a schedule"):
        table.define({"test": "cardinality", "column": "x"}).run()
    with pytest.raises(fh.ConfigError, match="needs a schedule"):
        fh.scan(pl.DataFrame({"x": [1]}), fh.Cardinality("x"))
