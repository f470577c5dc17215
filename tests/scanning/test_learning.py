"""Learned bands as users meet them: training, history, incidents and feedback."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import fieldhealth as fh
from benchmarks import detection
from fieldhealth.engines.polars import engine
from tests.servers import to_duckdb_file

MONDAY = date(2026, 1, 5)
DAILY = {"timestamp": "ts", "schedule": "daily"}
AVERAGE = {"test": "average", "column": "x", "auto": True}
VOLUME = {"test": "volume", "auto": True}
STEADY = [100, 102, 99, 101, 98, 100, 103, 97, 100, 101] * 2


def day(number):
    return MONDAY + timedelta(number)


def daily(table, values, *monitors, **settings):
    """One row a day. Running at day(n + 1) judges values[n]."""
    table.define(*monitors or [AVERAGE], **DAILY | settings)
    return table.fill(ts=[*map(day, range(len(values)))], x=pl.Series(values, strict=False))


def counted(table, sizes, *monitors, **settings):
    stamps = [day(number) for number, size in enumerate(sizes) for _ in range(size)]
    return table.define(*monitors or [VOLUME], **DAILY | settings).fill(ts=stamps, x=range(len(stamps)))


def statuses(table, first, end):
    return "".join(table.run(day(number + 1)).results[0].status[0] for number in range(first, end))


def bands(report):
    return [(r.monitor, r.metric, str(r.group), r.status, r.value, r.lower, r.upper) for r in report]


def orders(days=24, zone=None):
    rng, size = np.random.default_rng(0), days * 60
    stamps = pl.Series(np.datetime64("2026-03-15", "us") + rng.integers(days * 86_400, size=size) * 1_000_000)
    return {
        "ts": stamps.dt.replace_time_zone(zone),
        "g": rng.choice(["a", "b", None], size).tolist(),
        "x": np.where(rng.random(size) < 0.1, np.nan, rng.normal(50, 5, size)),
        "s": [f"{'ab' * rng.integers(1, 4)}{rng.integers(300)}@x.io"[rng.integers(9) // 8 :] for _ in range(size)],
    }


EVERY_TEST = [
    *({"test": test, "column": "x", "auto": True} for test in ("null", "average", "min", "max")),
    *({"test": test, "column": "s", "auto": True} for test in ("unique", "email", "uuid", "string_length")),
    {"test": "regex", "column": "s", "pattern": "a.*", "auto": True},
    {"test": "cardinality", "column": "s"},
    VOLUME,
]


@pytest.mark.parametrize(
    ("zone", "settings"),
    [
        (None, {}),
        ("UTC", {"group_by": "g", "timezone": "Europe/Berlin"}),
        (None, {"timestamp": {"sql": "ts::date"}, "where": "g is not null", "group_by": "g"}),
    ],
)
@pytest.mark.parametrize("tiny", [False, True])
def test_training_gives_the_bands_that_daily_runs_would_have(table, request, zone, settings, tiny):
    table.fill(**orders(17, zone)).define(*EVERY_TEST, **DAILY | settings, smart_training=False)
    for number in range(17):
        lived = table.run(date(2026, 3, 16) + timedelta(number))
    # The failures that a run has reported are kept out of its later bands.
    with_faults = {incident["monitor"] for incident in table.store.incidents(all=True)}
    table.store.path.unlink()
    if tiny:
        request.getfixturevalue("tiny_batches")
        request.getfixturevalue("tune")(batch_rows=300)
    trained = table.define(*EVERY_TEST, **DAILY | settings).run(date(2026, 4, 1))
    assert "t: learned from 16 earlier windows" in trained.notes
    assert {result.status for result in trained} <= {"passed", "failed"}
    trained, lived = ([row for row in bands(it) if row[0] not in with_faults] for it in (trained, lived))
    assert len(trained) >= 8 and trained == [pytest.approx(row) for row in lived]


def test_training_is_one_pass_and_is_not_repeated(table, monkeypatch):
    passes, measure = [], engine.measure
    monkeypatch.setattr(engine, "measure", lambda reader, *rest: passes.append(reader.window) or measure(reader, *rest))
    table.fill(**orders()).define(*EVERY_TEST, AVERAGE | {"group_by": "g"}, **DAILY)
    for at, lengths in (("2026-04-01", [1, 192]), ("2026-04-02", [1]), ("2026-04-06", [1, 4])):
        passes.clear()
        table.run(at)
        assert [(window.end - window.start).days for window in passes] == lengths


def test_a_result_has_its_band_in_the_metrics_units_and_says_what_to_expect(table):
    stamps = [day(number) for number in range(23) for _ in range(1000)]
    nulls = [20 + number % 3 for number in range(22)] + [124]
    table.fill(ts=stamps, x=[None if at < count else 1 for count in nulls for at in range(1000)])
    [result] = table.define({"test": "null", "column": "x", "auto": True}, **DAILY).run(day(23))
    assert (result.status, result.mode, result.metric, result.value) == ("failed", "auto", "null_percent", 12.4)
    assert 0 <= result.lower < 2 and 2.2 < result.upper < 5
    expected = f"{result.lower:.3g}% to {result.upper:.3g}% expected on a Tuesday"
    assert result.message == f"12.4% of x is null (124 of 1,000 rows); {expected}"


def test_training_opens_no_incident_stores_no_result_and_makes_no_backfill(table):
    daily(table, [*STEADY, 900, *STEADY])
    assert table.run(day(41)).status == "passed"
    assert (table.store.incidents(all=True), len(table.store.history())) == ([], 1)
    table.store.path.unlink()
    fh.Project.load().train(at=day(41))
    assert table.run(day(21)).results[0].incident == 1


def test_a_dry_run_trains_in_memory(table):
    daily(table, [*STEADY, 900], AVERAGE, AVERAGE | {"group_by": "x"})
    assert table.run(day(21), dry_run=True).status == "failed"
    assert not table.store.path.exists()
    table.run(day(3))
    before = table.store.path.read_bytes()
    dry = table.run(day(21), dry_run=True)
    assert table.store.path.read_bytes() == before
    assert bands(dry) == bands(table.run(day(21)))


def test_smart_training_can_be_left_to_the_command(table):
    daily(table, [*STEADY, 900], smart_training=False)
    assert table.run(day(21)).status == "learning"
    fh.Project.load().train(at=day(21))
    assert table.run(day(21)).status == "failed"


def test_training_never_replaces_what_a_scan_saw(table):
    daily(table, STEADY, smart_training=False)
    assert statuses(table, 0, 20) == "lllll" + "p" * 15
    daily(table, [value * 9 for value in STEADY] + [100])
    assert fh.Project.load().train(at=day(20))[0]["fired"] == []
    assert table.run(day(21)).status == "passed"


def test_older_rows_that_arrive_while_it_is_learning_are_used(table):
    assert daily(table, []).fill(ts=[day(19)], x=[100]).run(day(20)).status == "learning"
    assert daily(table, [*STEADY, 900]).run(day(21)).status == "failed"


def test_a_new_bound_keeps_the_history(table):
    for number in range(1, 7):
        table.define({"test": "null", "column": "x"}, schedule="external").day(number, x=[1] * 100)
    table.define({"test": "null", "column": "x", "auto": True}, schedule="external")
    assert table.day(7, x=[None, 1] * 50).status == "failed"


def test_a_newly_listed_group_has_its_history(table):
    table.fill(**orders()).define(AVERAGE | {"group_by": "g", "groups": ["a"]}, **DAILY).run("2026-04-01")
    table.define(AVERAGE | {"group_by": "g", "groups": ["b"]}, **DAILY)
    assert table.run("2026-04-02").status == "passed"


def test_a_file_a_day_is_trained_from_its_files(table, write):
    for number, value in enumerate([*STEADY, 900]):
        if number != 17:
            write(f"in/{day(number)}.csv", f"x\n{value}\n")
    report = table.define(AVERAGE, VOLUME, source="in/{date}.csv", schedule="daily").run(day(21))
    assert [result.status for result in report] == ["failed", "passed"]
    write(f"in/{day(22)}.csv", "x\n100\n")
    write(f"in/{day(21)}.csv", "x\n1\nmany,2\n")
    report = table.run(day(23))
    assert report.status == "passed" and "was not fully trained" in str(report.notes)


def test_a_script_with_a_lookback_is_trained_once():
    frame = pl.DataFrame({"ts": [*map(day, range(22))], "x": [*STEADY, 900, 100]})
    monitor = fh.Average("x", auto=True, timestamp="ts", lookback="1d")
    first, second = (fh.scan(frame, monitor, table="t", store="s.db", at=at) for at in (day(21), f"{day(22)}T00:00"))
    assert (first.status, second.status, second.notes) == ("failed", "passed", [])


def test_too_much_to_train_on_is_said_and_the_scan_goes_on(table, tune):
    tune(max_group_windows=10)
    report = daily(table, STEADY).run(day(20))
    assert report.status == "learning" and "FH-CFG-016" in report.notes[0]


@pytest.mark.parametrize("order", ["rising", "falling", "with a null"])
def test_rows_fall_into_the_same_windows_in_any_order(table, tune, order):
    tune(batch_rows=7)
    sizes = [3, 0, 0, 9, 1, 0, 2, 16]
    stamps = [datetime(2026, 1, 5 + at, row) for at, size in enumerate(sizes) for row in range(size)]
    stamps = {"rising": stamps, "falling": stamps[::-1], "with a null": [None, *stamps]}[order]
    report = table.define({"test": "volume", "min": 0}, **DAILY).fill(ts=stamps).run(day(9), since=day(0))
    assert [result.value for result in report] == [*sizes, 0]


@pytest.mark.parametrize("kind", ["file", "file a day", "database"])
@pytest.mark.parametrize(("limit", "trained"), [(399, 0), (400, 20)])
def test_a_group_counts_towards_the_limit_in_windows_where_it_has_no_rows(table, tune, kind, limit, trained):
    tune(max_group_windows=limit)
    rows = pl.DataFrame({"ts": [*map(day, range(21))], "g": range(21), "x": 1})
    rows.write_parquet("t.parquet")
    for one in rows.iter_slices(1):
        one.write_parquet(f"{one['ts'].item()}.parquet")
    source = {"file": "t.parquet", "file a day": "{date}.parquet", "database": to_duckdb_file(rows, "t")}[kind]
    table.define(AVERAGE | {"group_by": "g"}, source=source, **DAILY)
    refusal = "more than 19 groups in 20 windows, and groups times windows may be at most 399"
    notes = str(table.run(day(21), dry_run=True).notes)
    assert (refusal in notes, "20 earlier windows" in notes) == (not trained, bool(trained))
    [row] = fh.Project.load().train(at=day(20))
    assert (refusal in str(row["error"]), row["windows"]) == (not trained, trained)


def test_training_past_the_limit_stops_at_the_first_rows_for_all_its_monitors(table, tune):
    tune(max_group_windows=1_000, batch_rows=100)
    rows = pl.select(x=pl.int_range(10_000)).with_columns(g=pl.col("x") % 100)
    table.define(AVERAGE, VOLUME, group_by="g", **DAILY).fill(ts=[day(n // 100) for n in rows["x"]], **rows.to_dict())
    read = []
    report = table.run(day(100), progress=lambda name, rows: read.append(rows))
    assert str(report.notes).count("more than 10 groups in 99 windows") == 2 and sum(read) < 1_000


def test_train_refuses_to_replay_a_history_that_has_grown_past_the_limit(table, tune):
    table.define(AVERAGE | {"group_by": "g"}, schedule="external")
    for number in range(1, 5):
        table.day(number, g=[number], x=[1])
    tune(max_group_windows=15)
    assert "more than 3 groups in 4 windows" in fh.Project.load().train()[0]["error"]


def test_decimals_and_long_integers_are_judged(table):
    for column in (pl.Series([Decimal(value) / 10 for value in [*STEADY, 900]]), pl.Series([*STEADY, 2**62])):
        daily(table, column, {"test": "max", "column": "x", "auto": True})
        assert statuses(table, 3, 6) + statuses(table, 20, 21) == "llpf"
        table.store.path.unlink()


def test_string_length_watches_the_average_too(table):
    names = [["ab", "abcdefgh", *["abcdefg" if number < 10 else "abc"] * 20] for number in range(11)]
    table.fill(ts=[day(number) for number in range(11) for _ in range(22)], x=[name for some in names for name in some])
    report = table.define({"test": "string_length", "column": "x", "auto": True}, **DAILY).run(day(11))
    assert [(result.metric, result.status, result.value) for result in report] == [
        ("min_length", "passed", 2),
        ("max_length", "passed", 8),
        ("avg_length", "failed", 70 / 22),
    ]


def test_volume_counts_rows_and_none_are_zero(scan):
    data = {"g": ["a", "a", "b"]}
    [result] = scan(data, fh.Volume(min=4, min_rows=10))
    assert (result.monitor, result.column, result.status, result.value) == ("volume", None, "failed", 3)
    assert result.message == "3 rows; at least 4 expected"
    assert [result.value for result in scan(data, fh.Volume(min=1, group_by="g", groups=["a", "c"]))] == [2, 0]
    assert [(r.status, r.value) for r in scan(data, fh.Volume(max=5, where="g = 'z'"))] == [("passed", 0)]


def test_empty_weekends_are_normal_but_the_days_before_the_first_row_are_no_history(table):
    counted(table, [50, 52, 49, 51, 50, 0, 0] * 5 + [50, 0])
    assert statuses(table, 4, 5) + statuses(table, 32, 37) == "lppppf"
    [incident] = table.store.incidents()
    assert (incident["monitor"], incident["message"][:7]) == ("volume", "0 rows;")


def test_days_that_a_source_no_longer_holds_are_not_taken_for_empty(table):
    counted(table, [50] * 10).run(day(10))
    counted(table, [0] * 20 + [50, 0])
    assert statuses(table, 20, 22) == "pf"


def test_the_volume_of_a_vanished_group_is_zero(table):
    rows = [(day(number), group) for number in range(13) for group in "ab" * 30 if number < 12 or group == "a"]
    table.define(VOLUME, group_by="g", **DAILY).fill(ts=[row[0] for row in rows], g=[row[1] for row in rows])
    table.run(day(12))
    assert [(result.status, result.value) for result in table.run(day(13))] == [("passed", 30), ("failed", 0)]
    assert [result.value for result in table.run(day(14))] == [0, 0]


def test_a_pass_on_another_day_of_the_week_or_further_up_a_trend_stops_the_incident(table):
    for values in ([100] * 5 + [20] * 2) * 6, [100 + 30 * number for number in range(42)]:
        values[39] *= 4  # A Friday.
        daily(table, values)
        assert statuses(table, 39, 41) == "fp"
        assert [incident["status"] for incident in table.store.incidents()] == ["stopped"]
        table.store.path.unlink()


def test_a_doubled_weekend_is_no_return_to_the_old_weekday(table):
    week = [100] * 5 + [50] * 2
    counted(table, week * 6 + [2 * size for size in week] * 2 + week)
    assert statuses(table, 42, 63) == "f" * 14 + "p" * 7
    assert [(it["status"], it["level_shift"]) for it in table.store.incidents()] == [("stopped", True)]


def test_the_first_run_misses_a_group_that_training_knew_though_it_comes_once_a_week(table):
    rows = [(day(n), group) for n in range(43) for group in "ab" * 30 if group == "a" or (n % 7 == 0 and n < 42)]
    table.define(VOLUME, group_by="g", **DAILY).fill(ts=[row[0] for row in rows], g=[row[1] for row in rows])
    assert [(result.status, result.value) for result in table.run(day(43))] == [("passed", 30), ("failed", 0)]


def test_train_keeps_what_a_pruned_source_no_longer_holds(table):
    counted(table, [50] * 20)
    fh.Project.load().train(at=day(20))
    counted(table, [0] * 17 + [3, 50, 50])
    [row] = fh.Project.load().train(at=day(20))
    assert (row["windows"], row["fired"]) == (20, [])


def test_empty_windows_between_two_runs_are_history(table):
    counted(table, [50] * 20 + [0] * 6).run(day(20))
    apart = bands(table.run(day(26)))
    table.store.path.unlink()
    assert apart == bands(table.run(day(26)))


def test_a_lookback_of_hours_is_compared_with_its_own_hour_and_train_shows_its_runs(table):
    hours = [datetime(2026, 1, 5) + timedelta(hours=n) for n in range(24 * 14) for _ in range(50 if n % 24 > 7 else 5)]
    table.fill(ts=hours).define(VOLUME, timestamp="ts", schedule="external", lookback="1h")
    assert {table.run(f"{day(number)}T10:00").status for number in range(9, 14)} == {"passed"}
    assert fh.Project.load().train(at=day(14))[0]["windows"] > 200


@pytest.mark.parametrize("at", ["2026-03-29T03:00", "2026-10-25T03:00"])
def test_a_clock_change_is_no_change_of_volume(table, at):
    end = datetime.fromisoformat(at) + timedelta(1)
    table.fill(ts=pl.datetime_range(end - timedelta(20), end, "1m", time_zone="UTC", eager=True))
    [result] = table.define(VOLUME, timestamp="ts", schedule={"every": "3h"}, timezone="Europe/Berlin").run(at)
    assert result.value != 180 and result.status == "passed"


def test_a_false_alarm_is_resolved_and_makes_its_value_normal_and_no_other(table, cli):
    daily(table, [*STEADY, 500, 100, 490, 300, 100, 5000])
    assert statuses(table, 20, 21) == "f"
    assert "will pass" in cli("incidents", "feedback", "1", "--false-alarm").stdout
    incident = table.store.incident(1)
    assert (incident["status"], incident["resolution"], incident["feedback"]) == ("resolved", *["false_alarm"] * 2)
    assert incident["events"][-1]["author"] != "fieldhealth"
    assert statuses(table, 20, 26) == "pppfpf"


def test_a_false_alarm_is_for_its_own_group(table):
    table.define({"test": "cardinality", "column": "x", "group_by": "g"}, schedule="external")
    for number in range(1, 6):
        table.day(number, g=["a", "b"], x=[1, 1])
    table.day(6, g=["a", "a", "b", "b"], x=[1, 2, 1, 2])
    table.store.feedback(1, "false_alarm", author="ops")
    assert [result.status for result in table.run("2026-03-06")] == ["passed", "failed"]
    table.store.feedback(1, "confirmed")
    assert [result.status for result in table.run("2026-03-06")] == ["failed", "failed"]


def test_a_confirmed_fault_is_never_followed(table, cli):
    daily(table, STEADY + [300] * 35 + [100])
    assert statuses(table, 20, 22) == "ff"
    assert json.loads(cli("incidents", "feedback", "1", "--confirmed", "--format", "json").stdout)["status"] == "open"
    assert statuses(table, 22, 56) == "f" * 33 + "p"
    assert [incident["status"] for incident in table.store.incidents()] == ["stopped"]


def test_feedback_on_a_fixed_bound_says_that_nothing_is_learned(table, cli):
    table.define({"test": "null", "column": "x"}).fill(x=[None]).run()
    assert "will fail again" in cli("incidents", "feedback", "1", "--false-alarm").stdout
    for arguments in (["1"], ["1", "--confirmed", "--false-alarm"], ["9", "--confirmed"]):
        assert cli("incidents", "feedback", *arguments).exit_code == 2


def test_train_shows_what_would_have_fired_at_each_sensitivity(table, cli):
    daily(
        table,
        [*STEADY, 900, 108, 100],
        AVERAGE,
        AVERAGE | {"name": "all", "timestamp": "none"},
        {"test": "null", "column": "x"},
    )
    options = ("train", "--at", "latest", "--sensitivity", "0", "--sensitivity", "5")
    done = cli(*options, "--dry-run")
    assert done.exit_code == 0 and not table.store.path.exists()
    assert "t, average:x at sensitivity 0: 1 of 18 results in 23 windows would have fired" in done.stdout
    assert f"  {day(20)}  the average of x is 900; " in done.stdout and "no timestamp" in done.stdout
    usual, keen, *_ = json.loads(cli(*options, "--format", "json").stdout)
    assert [[fired["value"] for fired in row["fired"]] for row in (usual, keen)] == [[900], [900, 108]]
    table.define(AVERAGE | {"column": "y"}, **DAILY)
    assert cli("train").exit_code == 2
    table.define({"test": "null", "column": "x"})
    assert "no monitor to train" in cli("train").stderr


def test_the_benchmark_and_train_and_scans_agree(table):
    values = [*STEADY, 900, 100, 300]
    daily(table, values)
    times = [datetime(2026, 1, 5) + timedelta(number) for number in range(len(values))]
    replayed = detection.alarms(pl.DataFrame({"series": "s", "metric": "avg", "ts": times, "value": values, "n": 1}))
    [trained] = fh.Project.load().train(at="latest", dry_run=True)
    scanned = [table.run(day(number + 1)).results[0] for number in range(len(values))]
    assert [result.upper for result in scanned[5:]] == pytest.approx(replayed["upper"][5:].to_list(), rel=0.02)
    assert [result.message for result in scanned if result.status == "failed"] == [
        fired["message"] for fired in trained["fired"]
    ]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: fh.Null("x", auto=True, max=5), "takes no min or max"),
        (lambda: fh.Null("x", sensitivity=2), "has no effect"),
        (lambda: fh.Min("x", auto=True, sensitivity=6), "less than or equal to 5"),
        (lambda: fh.Volume(), "needs a range"),
        (lambda: fh.scan(pl.DataFrame({"x": [1]}), fh.Volume(auto=True)), "needs a schedule"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, says):
    with pytest.raises(fh.ConfigError, match=says):
        make()
