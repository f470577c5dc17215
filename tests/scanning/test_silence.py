"""Empty windows fail unless they are a table's habit, and a silence is never learned as normal."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldhealth.thresholds import AGE, COUNT, AutoFreshness, AutoVolume, replay
from tests.scanning.test_learning import DAILY, VOLUME, counted, day, statuses
from tests.thresholds.test_auto import history

FRESHNESS = {"test": "freshness", "column": "ts", "auto": True}
START = datetime(2026, 1, 5)


def noisy(size, seed=0):
    return np.random.default_rng(seed).integers(240, 980, size)


def fired(values, kind=COUNT, step="D"):
    threshold = (AutoVolume if kind is COUNT else AutoFreshness)(kind, 0, 2_000, by_hour=step == "h")
    lower, upper, *_ = replay(threshold, history(values, step=step))
    return np.flatnonzero((values < lower[:, 0]) | (values > upper[:, 0])).tolist()


@pytest.mark.parametrize("rows", [0, 1, 15])
def test_an_empty_or_all_but_empty_day_fails_in_a_noisy_table(table, rows):
    [result] = counted(table, [*noisy(40), rows]).run(day(41))
    assert (result.status, result.value) == ("failed", rows) and 15 < result.lower < 240


@pytest.mark.parametrize(("days_with_rows", "size"), [(40, 200), (40, 1), (2, 200)])
@pytest.mark.parametrize("days_dead", [6, 35, 190, 400])
def test_a_table_that_died_before_its_first_run_fails(table, days_with_rows, size, days_dead):
    report = counted(table, [size] * days_with_rows).run(day(days_with_rows + days_dead))
    assert [(result.status, result.value) for result in report] == [("failed", 0)] and report.exit_code == 1


def test_a_history_without_rows_says_so_and_can_be_allowed(table):
    [result] = counted(table, [9]).run(day(300))
    assert result.message == "0 rows, and no earlier window in its history has any; at least 1 expected"
    table.store.feedback(1, "false_alarm")
    assert table.run(day(301)).exit_code == 0
    table.store.path.unlink()
    assert counted(table, [9], allow_empty=True).run(day(300)).exit_code == 0


def test_a_long_silence_is_one_incident_that_stops_with_the_first_rows(table):
    counted(table, [50] * 30 + [0] * 60 + [50])
    assert statuses(table, 29, 38) + statuses(table, 89, 91) == "p" + "f" * 9 + "p"
    assert [incident["status"] for incident in table.store.incidents(all=True)] == ["stopped"]


def test_a_closed_day_in_a_silence_does_not_end_its_incident(table):
    counted(table, [50, 52, 49, 51, 50, 50, 0] * 5 + [50] * 5 + [0] * 11 + [50])
    assert statuses(table, 39, 52) == "pfpfffffffffp"
    assert [incident["status"] for incident in table.store.incidents(all=True)] == ["stopped"]


def test_a_silence_that_a_person_calls_normal_passes(table):
    counted(table, [50] * 30).run(day(40))
    table.store.feedback(1, "false_alarm")
    assert statuses(table, 40, 42) == "pp"


def test_a_group_that_died_goes_on_failing_and_a_rare_one_does_not_fail(table):
    rows = [(day(n), group) for n in range(300) for group in "ab" * 30 if group == "a" or n < 30] + [(day(25), "c")]
    table.define(VOLUME, group_by="g", **DAILY).fill(ts=[row[0] for row in rows], g=[row[1] for row in rows])
    for number in (45, 100, 300):
        assert [result.group for result in table.run(day(number)) if result.status == "failed"] == [{"g": "b"}]


def test_a_group_that_died_months_before_the_first_run_fails(table):
    rows = [(day(n), group) for n in range(120) for group in "ab" * 30 if group == "a" or n < 30]
    table.define(VOLUME, group_by="g", **DAILY).fill(ts=[row[0] for row in rows], g=[row[1] for row in rows])
    assert [(result.status, result.value) for result in table.run(day(120))] == [("passed", 30), ("failed", 0)]


def test_daily_files_that_have_only_a_header_fail(table, write):
    for number in range(30):
        write(f"in/{day(number)}.csv", "x\n" + "1\n" * (50 if number < 15 else 0))
    [result] = table.define(VOLUME, source="in/{date}.csv", schedule="daily").run(day(30))
    assert (result.status, result.value) == ("failed", 0)


def test_cardinality_never_passes_an_empty_window(table):
    counted(table, [50] * 10, {"test": "cardinality", "column": "x"})
    assert [table.run(day(number)).exit_code for number in (10, 11, 20, 300)] == [0, 1, 1, 1]


def test_a_trickle_is_not_learned():
    assert fired(np.r_[noisy(40), [3] * 100, noisy(5)]) == [*range(40, 140)]


def test_a_large_first_load_does_not_make_the_later_days_look_empty():
    assert fired(np.r_[5_000_000, noisy(60)]) == []


@pytest.mark.parametrize("sunday", [0, 4])
@pytest.mark.parametrize("empty_day", range(49, 55))
def test_a_shop_that_closes_on_sundays_must_have_rows_on_other_days(sunday, empty_day):
    values = noisy(63)
    values[6::7], values[empty_day] = sunday, 0
    assert [at for at in fired(values) if at >= 14] == [empty_day]


def test_earlier_outages_make_no_habit():
    values = noisy(100)
    values[20:45] = values[60] = values[90] = 0
    assert fired(values) == [*range(20, 45), 60, 90]


def test_empty_nights_are_a_habit_but_an_empty_noon_and_a_dead_table_are_not():
    hours = np.arange(24 * 28)
    values = np.where((hours % 24 >= 8) & (hours % 24 < 20), noisy(len(hours)), 0)
    values[24 * 20 + 12] = values[24 * 24 :] = 0
    found = [at for at in fired(values, step="h") if at >= 24 * 7 and values[at] == 0]
    assert found == [24 * 20 + 12, *range(24 * 24 + 8, 24 * 24 + 20), *range(24 * 25 + 7, 24 * 28)]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.poisson(0.2, shape),
        lambda rng, shape: rng.poisson(1, shape),
        lambda rng, shape: rng.poisson(4, shape),
        lambda rng, shape: rng.integers(240, 980, shape) * (rng.random(shape) < 0.7),
        lambda rng, shape: rng.integers(240, 980, shape) * (rng.random(shape) < 0.2),
    ],
)
def test_the_gaps_of_a_sparse_table_pass_until_it_dies(draw):
    values = np.vstack([draw(np.random.default_rng(0), (120, 200)), np.zeros((70, 200))])
    failed = (values < replay(AutoVolume(COUNT, 0, 192), history(values)).lower) & (values == 0)
    assert failed[40:120].mean() < 0.01 and failed[-1].mean() > 0.9


@given(st.lists(st.sampled_from([0, 0, 2, 600, 9e5, np.nan]), min_size=1, max_size=60), st.booleans(), st.data())
def test_no_bound_looks_ahead(values, is_age, data):
    threshold = AutoFreshness(AGE, 0, 192) if is_age else AutoVolume(COUNT, 0, 192)
    cut = data.draw(st.integers(0, len(values) - 1))
    whole, alone = replay(threshold, history(values)), threshold.bands(history(values[: cut + 1]))
    assert [whole.lower[cut, 0], whole.upper[cut, 0]] == pytest.approx(np.ravel(alone[:2]), nan_ok=True)
    assert not (whole.lower > whole.upper).any()


def test_freshness_fails_for_as_long_as_nothing_comes(table):
    table.define(FRESHNESS, schedule="daily").fill(ts=[day(n) for n in [*range(10), *range(25, 28)]])
    assert statuses(table, 0, 27) == "lllllpppp" + "f" * 15 + "ppp"
    assert [incident["resolution"] for incident in table.store.incidents(all=True)] == ["recovered"]


def test_freshness_fails_on_a_table_that_died_before_its_first_run(table):
    table.define(FRESHNESS, schedule="daily").fill(ts=[day(0)])
    assert statuses(table, 20, 32) == "lllllfffffff"


@pytest.mark.parametrize(
    ("step", "is_loaded"),
    [
        ("h", lambda scan: True),
        ("h", lambda scan: scan % 24 == 0),
        ("h", lambda scan: scan % 168 < 120),
        ("D", lambda scan: scan % 7 < 5),
        ("D", lambda scan: scan % 7 == 0),
    ],
)
def test_freshness_learns_a_timetable_but_not_its_end(step, is_loaded):
    week, seconds = (168, 3_600) if step == "h" else (7, 86_400)
    loads = np.maximum.accumulate([scan * (scan < 6 * week and is_loaded(scan)) for scan in range(9 * week)])
    found = [at for at in fired((np.arange(9 * week) - loads) * seconds + 600, AGE, step) if at >= 4 * week]
    assert found == [*range(found[0], 9 * week)] and 6 * week <= found[0] <= 7 * week


def test_an_hourly_table_that_died_days_ago_fails_at_night(table):
    stamps = [START + timedelta(hours=hour) for hour in range(24 * 10) if hour % 24 >= 8 for _ in range(30)]
    table.define(VOLUME, timestamp="ts", schedule="hourly").fill(ts=stamps)
    assert [table.run(f"{day(number)}T03:00").status for number in (9, 13)] == ["passed", "failed"]
