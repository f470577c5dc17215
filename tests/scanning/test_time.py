from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

import fieldhealth as fh

LARGEST = {"test": "max", "column": "x", "min": 0}


def march(*days, hour=12):
    return [datetime(2026, 3, day, hour) for day in days]


def test_a_lookback_is_half_open_on_dates_too(scan):
    data = {"d": [date(2026, 3, day) for day in (4, 5, 6, 7)] + [None], "x": [1, 2, 4, 8, 16]}
    report = scan(data, fh.Average("x", min=0, timestamp="d", lookback="2d"), at="2026-03-07")
    assert (report.results[0].rows, report.results[0].value) == (2, 3)
    assert report.notes == ["data: 1 row with a null timestamp fell in no window"]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize("zone", [pytest.param(None, marks=pytest.mark.not_on("clickhouse")), "UTC", "America/Lima"])
def test_a_day_is_the_local_day(scan, unit, zone):
    local = [
        datetime(2026, 5, 31, 23, 59, 59),
        datetime(2026, 6, 1),
        datetime(2026, 6, 1, 23, 59, 59),
        datetime(2026, 6, 2),
    ]
    stamps = pl.Series(local).cast(pl.Datetime(unit))
    if zone:
        stamps = stamps.dt.replace_time_zone("Asia/Kolkata").dt.convert_time_zone(zone)
    monitor = fh.Average("x", min=0, timestamp="ts", schedule="daily", timezone="Asia/Kolkata")
    [result] = scan({"ts": stamps, "x": [1, 2, 4, 8]}, monitor, at="2026-06-02T06:00")
    assert (result.rows, result.value, result.window.start.isoformat()) == (2, 3, "2026-06-01T00:00:00+05:30")


def test_a_day_with_no_midnight_keeps_its_dates():
    data = pl.DataFrame({"d": [date(2025, 9, 6), date(2025, 9, 7)], "x": [1, 2]})
    monitor = fh.Max("x", min=0, timestamp="d", schedule="daily", timezone="America/Santiago")
    assert [fh.scan(data, monitor, at=at).results[0].value for at in ("2025-09-07T12:00", "2025-09-08T12:00")] == [1, 2]


def test_naive_rows_of_a_repeated_hour_count_once_and_raise_no_alarm():
    data = pl.DataFrame({"ts": [datetime(2026, 10, 25, 2, 30)] * 2})
    monitor = fh.Null("ts", timestamp="ts", schedule="hourly", timezone="Europe/Berlin")
    first, second = (fh.scan(data, monitor, at=f"2026-10-25T0{hour}:00+01:00") for hour in (2, 3))
    assert (first.results[0].rows, second.results[0].rows, second.ok) == (2, 0, True)


def test_dates_cannot_be_cut_by_the_hour():
    [result] = fh.scan(pl.DataFrame({"d": [date(2026, 3, 1)]}), fh.Null("d", timestamp="d", schedule="hourly"))
    assert "cannot be cut into windows shorter than a day" in result.message


def test_late_rows_are_waited_for(table):
    table.define(LARGEST, timestamp="ts", schedule="daily", delay="3h").fill(ts=march(1, 2), x=[1, 2])
    assert [table.run(at).results[0].value for at in ("2026-03-03T02:59", "2026-03-03T03:00")] == [1, 2]


def test_none_takes_the_tables_timestamp_back(table):
    table.define(LARGEST, LARGEST | {"name": "all", "timestamp": "none"}, timestamp="ts", lookback="1d")
    assert [result.rows for result in table.fill(ts=march(1, 2), x=[1, 2]).run("2026-03-03")] == [1, 2]


@pytest.mark.parametrize("timestamp", ["ts", {"sql": "ts"}])
@pytest.mark.parametrize(
    ("settings", "rows"), [({"schedule": "daily"}, 1), ({"schedule": "monthly"}, 3), ({"lookback": "2d"}, 2)]
)
def test_latest_is_the_newest_whole_window_that_has_rows(table, timestamp, settings, rows):
    future = datetime.now() + timedelta(days=2)
    table.define(LARGEST, timestamp=timestamp, **settings).fill(ts=[*march(1, 2, 3), future], x=[1, 2, 3, 9])
    [result] = table.run("latest")
    assert (result.rows, result.value) == (rows, 3)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("in/{date:%Y%m%d}.csv", "in/202603{}.csv"),
        ("in/{date:%b/%F}/**/[ab].csv", "in/Mar/2026-03-{}/x/a.csv"),
        ("in/{date:%Y}/x_{date}_*.csv", "in/2026/x_2026-03-{}_a.csv"),
    ],
)
def test_a_file_a_day(table, write, source, name):
    write(name.format("01"), "x\n1\n")
    write(name.format("02"), "x\n2\n")
    table.define(LARGEST, source=source, schedule="daily")
    assert [table.run(at).results[0].value for at in ("2026-03-02", "latest")] == [1, 2]
    missing = table.run("2026-03-04")
    assert (missing.exit_code, missing.results[0].status, len(table.store.incidents())) == (1, "no_data", 1)
    assert table.define(LARGEST, source=source).run("2026-03-02").results[0].value == 2


def test_a_batch_is_scanned_whole_and_filed_under_the_window(table):
    table.define(LARGEST, timestamp="ts", schedule="daily")
    batch = pl.DataFrame({"x": [1, 2]})
    [by_at], [by_window] = (
        table.run("2026-03-05", data=batch),
        table.run(data=batch, window=(date(2026, 3, 4), "2026-03-05")),
    )
    assert (by_at.rows, by_at.window.start) == (2, datetime(2026, 3, 4, tzinfo=UTC))
    assert by_window.window == by_at.window
    assert len(table.store.history()) == 1


@pytest.mark.parametrize("options", [{"at": "yesterday"}, {"at": 5}, {"window": ("2026-03-02", "2026-03-01")}])
def test_a_wrong_time_is_refused(options):
    with pytest.raises(fh.ConfigError):
        fh.scan(pl.DataFrame({"x": [1]}), fh.Null("x"), **options)


def test_only_its_own_missing_file_is_a_missing_delivery(write):
    write("20260301.csv", "x\n1\n")
    write(
        "fieldhealth.yaml",
        """
        tables:
          t: {source: "{date:%Y%m%d}.csv", allow_empty: true, monitors: [{test: null, column: x, where: x IN (FROM u)}]}
          u: {source: nope.csv, monitors: [{test: null, column: x}]}
        """,
    )
    assert fh.Project.load().run("t", at="2026-03-01").exit_code == 2
