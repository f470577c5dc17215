"""What the detector must learn as normal, and what it must never learn."""

import numpy as np
import polars as pl
import pytest

from fieldhealth.thresholds import COUNT, MEAN, RATE, Auto, AutoVolume, replay
from tests.scanning.test_learning import DAILY, counted, daily, day, statuses
from tests.thresholds.test_auto import WEEK, fired, history, noise

NULLS = {"test": "null", "column": "x", "auto": True}


def with_nulls(table, percentages, rows=400):
    nulls = np.random.default_rng(0).binomial(rows, np.array(percentages) / 100)
    stamps = [day(number) for number in range(len(nulls)) for _ in range(rows)]
    values = [None if row < count else 1 for count in nulls for row in range(rows)]
    return table.define(NULLS, **DAILY).fill(ts=stamps, x=values)


def hourly_alarms(threshold, values):
    values = np.array(values, float)[:, None]
    return np.flatnonzero(replay(threshold, history(values, step="h")).fail(values)).tolist()


@pytest.mark.parametrize("first_hour", [0, 5, 9, 14, 20])
@pytest.mark.parametrize(
    ("threshold", "kind", "night"),
    [(Auto, MEAN, 20), (Auto, RATE, 20), (AutoVolume, COUNT, 20), (AutoVolume, COUNT, 0)],
)
def test_an_hourly_square_wave_raises_no_alarm_until_it_fails_to_rise(threshold, kind, night, first_hour):
    values = np.tile([night] * 9 + [80] * 9 + [night] * 6, 16)[first_hour:]
    values[-12] = night
    assert hourly_alarms(threshold(kind, 0, 1536, by_hour=True), values) == [len(values) - 12]


@pytest.mark.parametrize("seed", range(5))
def test_a_record_on_a_spiky_series_fails_and_its_usual_spikes_mostly_pass(seed):
    rng = np.random.default_rng(seed)
    values = 2 + rng.exponential(8, 700) * (rng.random(700) < 0.3)
    alarms = hourly_alarms(Auto(MEAN, 0, 1536, by_hour=True), [*values, 1.5 * values.max()])
    assert alarms[-1] == 700 and sum(at > 200 for at in alarms) <= 15


@pytest.mark.parametrize("days", [30, 90, 160])
def test_a_creep_to_44_percent_null_fails_on_the_first_run_until_it_is_accepted(table, days):
    with_nulls(table, [2] * 25 + [*np.linspace(2, 44, days)] + [44] * 25)
    assert statuses(table, days + 40, days + 43) == "fff"
    table.store.accept(1)
    assert statuses(table, days + 43, days + 50) == "p" * 7


def test_a_creep_that_is_watched_every_day_turns_red_and_stays_red(table):
    with_nulls(table, [2] * 25 + [*np.linspace(2, 44, 60)])
    assert statuses(table, 25, 85).endswith("f" * 15)


@pytest.mark.parametrize("bad_days", [[2], [5, 6]])
@pytest.mark.parametrize("usual", [0, 2, 10])
def test_a_share_of_bad_rows_that_comes_back_weekly_is_never_learned(bad_days, usual):
    is_bad = np.isin(np.arange(190) % 7, bad_days) & (np.arange(190) >= 21)
    values = np.random.default_rng(0).binomial(1000, np.where(is_bad, 0.5, usual / 100)) / 10
    assert fired(values, RATE) == np.flatnonzero(is_bad).tolist()


def test_a_weekly_half_of_nulls_passes_once_a_person_calls_it_normal(table):
    with_nulls(table, [2, 2, 2, 50, 2, 2, 2] * 12, rows=2000)
    assert statuses(table, 63, 70) == "pppfppp"
    table.store.feedback(1, "false_alarm")
    assert statuses(table, 70, 77) == "p" * 7


@pytest.mark.parametrize("peak", [400, 20])
@pytest.mark.parametrize("is_due", [lambda days: days.dt.day() == 1, lambda days: days == days.dt.month_end()])
def test_a_monthly_peak_or_dip_that_fails_to_come_is_noticed(peak, is_due):
    days = pl.date_range(pl.date(2026, 1, 5), pl.date(2026, 8, 10), eager=True)
    values = np.where(is_due(days), peak, 100) + noise(len(days))
    missing = is_due(days).arg_true()[-2]
    values[missing] = 100
    assert [at for at in fired(values) if at > 90] == [missing]


@pytest.mark.parametrize("factor", [0.8, 1.3])
@pytest.mark.parametrize("first_run", [59, 66])
def test_a_modest_change_stays_red_over_the_weekends(table, factor, first_run):
    sizes = 1000 * np.array(WEEK * 12) * (1 + noise(84, 0.02))
    sizes[59:] *= factor
    counted(table, sizes.astype(int))
    assert statuses(table, first_run, 84) == "f" * (84 - first_run)


def test_a_missing_monthly_peak_says_what_was_expected(table):
    daily(table, [400 if day(number).day == 15 else 100 for number in range(161)] + [100])
    [result] = table.run("2026-06-16")
    assert (result.status, result.value) == ("failed", 100) and 200 < result.lower < 400 < result.upper


@pytest.mark.parametrize(("step", "scans"), [("D", 42), ("h", 24 * 14)])
@pytest.mark.parametrize("share", [0.1, 0.2, 0.4])
def test_a_young_table_that_is_loaded_in_batches_seldom_fails(step, scans, share):
    rng = np.random.default_rng(0)
    values = rng.integers(240, 980, (scans, 100)) * (rng.random((scans, 100)) < share)
    values[0] = 500
    assert replay(AutoVolume(COUNT, 0, 1536, step == "h"), history(values, step=step)).fail(values).mean() < 0.06


def test_a_batch_of_a_sparse_table_is_compared_with_its_other_batches():
    rng = np.random.default_rng(0)
    values = rng.integers(450, 550, 600) * (rng.random(600) < 0.1)
    alarms = hourly_alarms(AutoVolume(COUNT, 0, 1536, by_hour=True), [*values, 520, 0, 5000])
    assert [at for at in alarms if at > 200] == [602]


def test_replay_reads_a_long_history_a_bounded_number_of_times():
    read = []

    class Counting(Auto):
        def bands(self, history, last=1):
            read.append(len(history.times))
            return super().bands(history, last)

    assert len(replay(Counting(MEAN, 0, 192), history(100 + noise(2000))).lower) == 2000
    assert sum(read) < 6 * 2000


@pytest.mark.parametrize("days", [10, 19, 40])
def test_a_share_that_flips_between_0_and_1_percent_does_not_allow_20(days):
    assert fired(np.array([*(np.arange(days) % 2), 20], float), RATE) == [days]
