"""Learned bands on holidays. Monday 25 May 2026 is one in the US, and so are Friday 19 June and Friday 3 July."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

FIRST, MAY_25, JUNE_19 = date(2026, 3, 30), date(2026, 5, 25), date(2026, 6, 19)
VOLUME = {"test": "volume", "auto": True}
NULLS = {"test": "null", "column": "x", "auto": True}
FRESHNESS = {"test": "freshness", "column": "ts", "auto": True}


def shop(table, monitors, sizes, weekend=40, until=date(2026, 6, 24), **settings):
    """About 200 rows on a working day, unless `sizes` has the day. They are spread over the day."""
    rng, stamps = np.random.default_rng(1), []
    for day in (FIRST + timedelta(number) for number in range((until - FIRST).days + 1)):
        size = sizes.get(day, round((weekend if day.weekday() > 4 else 200) * rng.normal(1, 0.02)))
        stamps += [datetime(*day.timetuple()[:3]) + timedelta((row + 0.5) / size) for row in range(size)]
    table.define(*monitors, **{"timestamp": "ts", "schedule": "daily", "holidays": "US"} | settings)
    rows = range(len(stamps))
    return table.fill(ts=stamps, id=rows, x=[row % 10 or None for row in rows], g=["ab"[row % 2] for row in rows])


def statuses(table, day):
    return {result.status for result in table.run(day + timedelta(1))}


@pytest.mark.parametrize("settings", [{}, {"group_by": "g"}, {"schedule": "external", "lookback": "1d"}])
@pytest.mark.parametrize(
    ("rows", "status"),
    [(200, "passed"), (110, "passed"), (40, "passed"), (4, "failed"), (0, "failed"), (400, "failed")],
)
def test_a_holiday_may_be_like_a_working_day_or_a_weekend(table, rows, status, settings):
    assert statuses(shop(table, [VOLUME], {MAY_25: rows}, **settings), MAY_25) == {status}


def test_a_holiday_may_be_quieter_than_a_busy_weekend_but_only_with_the_setting(table):
    assert statuses(shop(table, [VOLUME], {MAY_25: 70}, weekend=150, holidays="none"), MAY_25) == {"failed"}
    assert statuses(shop(table, [VOLUME], {MAY_25: 70}, weekend=150), MAY_25) == {"passed"}


def test_a_bridge_day_is_like_a_holiday_and_the_day_after_is_not(table):
    thursday = date(2026, 5, 14)
    shop(table, [VOLUME], {thursday + timedelta(days): 40 for days in range(5)}, holidays="DE")
    assert [statuses(table, thursday + timedelta(days)) for days in range(5)] == [{"passed"}] * 4 + [{"failed"}]


def test_holidays_are_not_learned_from(table):
    mondays = [MAY_25 - timedelta(weeks=weeks) for weeks in range(5)]
    shop(table, [VOLUME], dict.fromkeys(mondays, 40), holidays=[str(day) for day in mondays[1:]])
    [result] = table.run(MAY_25 + timedelta(1))
    assert (result.status, result.lower > 150) == ("failed", True)


@pytest.mark.parametrize(("earlier", "exit_code"), [(0, 0), (200, 1)])
def test_a_holiday_may_be_empty_if_an_earlier_one_was(table, earlier, exit_code):
    shop(table, [VOLUME, NULLS], {MAY_25: earlier, JUNE_19: 0})
    report = table.run(JUNE_19 + timedelta(1))
    assert (report.exit_code, len(table.store.incidents())) == (exit_code, exit_code)


def test_a_fault_in_a_column_fails_on_a_holiday(table):
    distinct = [{"test": "cardinality", "column": column} for column in ("g", "id")]
    shop(table, [NULLS, *distinct], {MAY_25: 60}, weekend=200)
    assert statuses(table, MAY_25) == {"passed"}
    usual = pl.col("ts").dt.date() != MAY_25
    pl.read_parquet("t.parquet").with_columns(
        pl.when(usual).then(pl.col("x", "g")), id=pl.col("id") * usual
    ).write_parquet("t.parquet")
    assert statuses(table, MAY_25) == {"failed"}


def test_the_hours_of_a_holiday_may_be_quiet(table):
    shop(
        table,
        [VOLUME],
        dict.fromkeys((FIRST + timedelta(n) for n in range(60)), 2400) | {MAY_25: 900},
        schedule="hourly",
    )
    assert [table.run(at).results[0].status for at in ("2026-05-25T01:00", "2026-05-26T00:00")] == ["passed"] * 2


@pytest.mark.parametrize(("weekend", "on_holiday"), [(0, "passed"), (40, "failed")])
def test_data_may_age_over_a_holiday_if_it_does_over_weekends(table, weekend, on_holiday):
    found = []
    for day in (MAY_25 + timedelta(days) for days in range(-50, 2)):
        shop(table, [FRESHNESS], {MAY_25: 0, MAY_25 + timedelta(1): 0}, weekend, until=day)
        found += statuses(table, day)
    assert found[-5:] == ["passed", "passed", "passed", on_holiday, "failed"]
