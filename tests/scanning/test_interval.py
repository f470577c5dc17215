"""A run with `since` scans each window that ended in the interval."""

from datetime import datetime, timedelta

import polars as pl
import pytest

import fieldhealth as fh

HOURS = [datetime(2026, 3, 1) + timedelta(hours=hour) for hour in range(40 * 24)]
VOLUME = {"test": "volume", "min": 1}


@pytest.mark.parametrize(
    ("settings", "since", "at", "starts"),
    [
        ({"schedule": "daily"}, "02", "03", ["02T00"]),
        ({"schedule": {"every": "6h"}}, "02", "03", ["02T00", "02T06", "02T12", "02T18"]),
        ({"schedule": "daily"}, "02T06", "03T06", ["02T00"]),
        ({"schedule": {"cron": "0 6 * * *"}}, "02T06", "03T06", ["02T06"]),
        ({"schedule": "daily"}, "03T05", "03T06", ["02T00"]),
        ({"schedule": "daily"}, "03", "03", ["02T00"]),
        ({"schedule": "daily", "delay": "2h"}, "03", "05", ["02T00", "03T00"]),
        ({"schedule": "daily", "timezone": "Europe/Berlin"}, "28T23:00Z", "30T22:00Z", ["29T00", "30T00"]),
        ({"schedule": "external", "lookback": "90m"}, "02", "03", ["02T22"]),
    ],
)
def test_the_windows_of_an_interval(table, settings, since, at, starts):
    table.define(VOLUME, timestamp="ts", **settings).fill(ts=HOURS)
    report = table.run(f"2026-03-{at}", since=f"2026-03-{since}")
    assert [f"{result.window.start:%dT%H}" for result in report] == starts and report.ok
    assert len(table.store.history()) == len(starts)


def test_a_monitor_of_all_records_is_scanned_once(table):
    table.define(VOLUME, schedule="hourly").fill(ts=HOURS)
    assert [result.value for result in table.run("2026-03-03", since="2026-03-02")] == [len(HOURS)]


def test_a_bad_window_inside_fails_the_run_once_until_a_retry_finds_it_repaired(table, hook):
    table.define(VOLUME, timestamp="ts", schedule="hourly").fill(ts=HOURS[:30] + HOURS[31:])
    interval = {"since": "2026-03-02", "at": "2026-03-03"}
    assert table.run(**interval, dry_run=True).exit_code == 1 and not table.store.exists()
    assert table.run(**interval).exit_code == 1 and hook.events() == [[("opened", 1), ("stopped", 1)]]
    assert table.run(**interval).exit_code == 1 and hook.events() == []
    assert table.fill(ts=HOURS).run(**interval).ok and hook.events() == [[("resolved", 1)]]
    assert len(table.store.history()) == 24


def test_an_old_interval_alerts_nobody(table, hook):
    table.define(VOLUME, timestamp="ts", schedule="hourly").fill(ts=HOURS[:30] + HOURS[31:]).run("2026-04-05")
    assert table.run("2026-03-03", since="2026-03-02").exit_code == 1 and hook.events() == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"at": "2026-03-01"}, "since is later"),
        ({"at": "latest"}, "by the clock"),
        ({"window": ("2026-03-02", "2026-03-03")}, "by the clock"),
        ({"data": pl.DataFrame({"ts": HOURS})}, "by the clock"),
        ({"at": "2027-03-01"}, "more than 5,000 windows"),
    ],
)
def test_what_since_refuses(table, options, says):
    table.define(VOLUME, timestamp="ts", schedule="hourly").fill(ts=HOURS)
    with pytest.raises(fh.ConfigError, match=says):
        table.run(since="2026-03-02", **options)
