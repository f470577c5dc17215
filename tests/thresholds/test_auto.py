"""The detector on its own: numbers in, bands out."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import detection
from fieldhealth.thresholds import COUNT, EXTREME, LENGTH, MEAN, RATE, Auto, History, replay

KINDS = [RATE, COUNT, MEAN, EXTREME, LENGTH]
WEEK = [1, 1, 1, 1, 1, 0.2, 0.2]


def noise(size, spread=2):
    return np.random.default_rng(size).normal(0, spread, size)


def history(values, rows=1000, start="2026-01-05", step="D", offsets=None):
    values = np.array(values, float).reshape(len(values), -1)
    times = np.datetime64(start, "s") + np.array(offsets or range(len(values))) * np.timedelta64(1, step)
    rows = np.broadcast_to(np.reshape(rows, (-1, 1)), values.shape).astype(float)
    return History(times, values, rows, np.zeros(values.shape, bool))


def edges(values, kind=MEAN, sensitivity=0, depth=2000, **about):
    lower, upper, *_ = replay(Auto(kind, sensitivity, depth), history(values, **about))
    return lower[:, 0], upper[:, 0]


def fired(values, kind=MEAN, **about):
    lower, upper = edges(values, kind, **about)
    return np.flatnonzero((values < lower) | (values > upper)).tolist()


def test_it_is_learning_while_fewer_than_five_of_the_last_thirty_have_a_value():
    lower, _ = edges([7] * 6 + [np.nan] * 25 + [7, 7] + [np.nan] * 30 + [7])
    assert np.flatnonzero(~np.isnan(lower)).tolist() == [*range(5, 34)]


@pytest.mark.parametrize("level", [0.3, -4e9, 1e300, 1e-300])
def test_a_constant_of_any_size_forgives_noise_but_not_a_change(level):
    assert fired(level * np.array([1] * 20 + [1 + 1e-15, 1.2, 1, 0.8])) == [21, 23]


def test_an_infinity_fails_and_spoils_nothing():
    assert fired([*100 + noise(10), np.inf, 100, -np.inf, 1e308, 100, 200]) == [10, 12, 13, 15]


def test_a_wild_value_among_the_first_five_is_not_learned():
    assert fired([100, 9000, 101, 99, 100, 102, 9000]) == [6]


def test_an_old_incident_does_not_widen_the_band():
    clean = 100 + noise(60)
    spoiled = np.where(np.isin(range(60), [18, 33, 34, 35]), 900, clean)
    (low, high), (lower, upper) = edges(clean), edges(spoiled)
    assert fired(spoiled) == [18, 33, 34, 35]
    assert (upper - lower)[36:] == pytest.approx((high - low)[36:], rel=0.3)


@pytest.mark.parametrize("level", [20, 125, 500])
@pytest.mark.parametrize("sensitivity", [-2, 0, 1])
def test_a_lasting_change_fails_five_scans_and_the_way_back_none(level, sensitivity):
    values = np.r_[100 + noise(40, 1), level + noise(15, 1), 100 + noise(9, 1)]
    assert fired(values, sensitivity=sensitivity) == [40, 41, 42, 43, 44]


def test_a_level_long_left_is_a_change_again():
    assert fired(np.r_[100 + noise(40), 200 + noise(45), 100 + noise(9)]) == [*range(40, 45), *range(85, 90)]


@pytest.mark.parametrize("first", range(7))
def test_weekends_are_learned_whichever_day_comes_first(first):
    weeks = np.roll(WEEK * 10, -first)
    values = np.random.default_rng(first).poisson(1000 * weeks)
    wednesday, saturday = 56 + (2 - first) % 7, 63 + (5 - first) % 7
    values[[wednesday, saturday]] = 650, 1000
    assert [at for at in fired(values, COUNT, start=f"2026-01-{5 + first:02}") if at >= 14] == [wednesday, saturday]


@pytest.mark.parametrize("days", [5, 6, 11])
def test_an_outage_leaves_no_trace(days):
    values = np.random.default_rng(days).poisson(1000 * np.array(WEEK * 15))
    values[59 : 59 + days] = 0
    values[[93, 94]] = 700
    assert [at for at in fired(values, COUNT) if at >= 14 and at not in (64, 65)] == [*range(59, 64), 93, 94]


def test_learning_the_weekend_does_not_blind_the_week_after():
    assert fired([*([1000] * 5 + [0] * 2) * 3, 1000, 1000, 500], COUNT)[-1] == 23


def test_a_length_that_varies_by_one_is_learned():
    assert len(fired(21 + np.random.default_rng(0).choice([-1, 0, 1], 192, p=[0.05, 0.9, 0.05]), LENGTH)) <= 4


def test_working_hours_are_learned():
    hours = np.arange(24 * 21)
    values = np.random.default_rng(0).poisson(np.where((hours % 24 >= 9) & (hours % 24 < 18), 1000, 100))
    values[[-21, -12]] = 1000, 100
    assert [at for at in fired(values, COUNT, step="h") if at > 24 * 5] == [len(hours) - 21, len(hours) - 12]


@pytest.mark.parametrize(
    "peak",
    [
        lambda day: day.dt.day() == 1,
        lambda day: day == day.dt.month_end(),
        lambda day: day == day.dt.month_start().dt.add_business_days(0, roll="forward"),
        lambda day: (day.dt.weekday() == 2) & day.dt.day().is_between(8, 14),
        lambda day: day.to_physical() % 14 == 3,
        lambda day: day.to_physical() % 9 == 3,
    ],
)
def test_a_peak_that_keeps_coming_back_is_learned(peak):
    days = pl.date_range(pl.date(2026, 1, 5), pl.date(2026, 10, 1), eager=True)
    values = np.where(peak(days), 400, 100) + noise(len(days))
    alarms = fired(values)
    assert alarms and max(alarms) < 90
    assert fired([*values, 4000])[-1] == len(days)


def test_a_monthly_peak_is_no_excuse_in_mid_month():
    days = pl.date_range(pl.date(2026, 1, 5), pl.date(2026, 6, 16), eager=True)
    assert fired([*np.where(days.dt.day() == 1, 400, 100), 400])[-1] == len(days)


def test_a_monthly_peak_is_learned_by_the_hour_too():
    hours = pl.datetime_range(pl.datetime(2026, 6, 28), pl.datetime(2026, 9, 1, 5), "1h", eager=True)
    values = np.where((hours.dt.day() == 1) & (hours.dt.hour() == 2), 4000, 100)
    assert hours[fired(values, COUNT, start="2026-06-28", step="h")].dt.month().to_list() == [7, 8]


def test_a_growing_table_is_followed_across_gaps_and_its_dip_is_found():
    days = [*range(30), *range(45, 70)]
    values = 10_000 + 500.0 * np.array(days)
    values[[10, 11, 12]], values[-3] = np.nan, values[-3] * 0.85
    assert fired(values, COUNT, offsets=days) == [len(days) - 3]


def test_heavy_tails_raise_few_alarms():
    values = np.random.default_rng(0).lognormal(3, 0.8, (192, 100))
    lower, upper, *_ = replay(Auto(EXTREME, 0, 192), history(values))
    assert ((values < lower) | (values > upper)).mean() < 0.004
    assert np.quantile(upper[-1], 0.95) < 100 * np.median(values)


def test_few_rows_are_given_more_room():
    rates = np.random.default_rng(0).binomial(5000, 0.05, 60) / 50
    assert fired([*rates, 15], RATE, rows=[5000] * 61) == [60]
    assert fired([*rates, 15], RATE, rows=[5000] * 60 + [20]) == []


def test_one_bad_row_in_thousands_is_no_alarm_but_ten_are():
    assert fired([0] * 30 + [0.02, 0, 0.2], RATE, rows=5000) == [32]


def test_sensitivity_scales_the_band():
    widths = [np.subtract(*edges(100 + noise(60, 0.1), sensitivity=each)[::-1])[-1] for each in (-5, 0, 5)]
    assert widths == pytest.approx([2 * widths[1], widths[1], widths[1] / 2], rel=0.01)


SERIES = st.lists(st.one_of(st.floats(0, 100), st.sampled_from([0, 50, np.nan])), min_size=1, max_size=45)


@given(SERIES, st.sampled_from(KINDS), st.data())
def test_no_band_looks_ahead(values, kind, data):
    cut = data.draw(st.integers(0, len(values) - 1))
    whole = edges(values, kind)
    alone = Auto(kind, 0, 192).bands(history(values).part(slice(cut + 1)))
    assert np.array([whole[0][cut], whole[1][cut]]) == pytest.approx(np.ravel(alone[:2]), nan_ok=True)
    assert not (whole[0] > whole[1]).any()


def test_a_series_has_the_same_band_whatever_stands_beside_it(tune):
    tune(detector_block_values=60 * 500)
    rng = np.random.default_rng(0)
    values = np.where(rng.random((60, 700)) < 0.1, np.nan, 100 + 5 * rng.standard_t(1.5, (60, 700)))
    together = replay(Auto(MEAN, 0, 192), history(values))
    for at in (0, 499, 500, 699):
        assert together.upper[:, at] == pytest.approx(edges(values[:, at])[1], nan_ok=True)


def test_the_benchmark_never_looks_ahead_and_needs_no_labels():
    series = detection.made_up(each=5, days=70)
    early = pl.col("ts") < pl.datetime(2025, 2, 20)
    found = detection.alarms(series)
    assert found.filter(early).equals(detection.alarms(series.filter(early).drop("fault")))
    assert detection.score(series, found).filter(metric="all")["F1"].item() > 0.6
