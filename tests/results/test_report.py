import json
import logging
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import fieldhealth as fh

DATA = pl.DataFrame({"x": [1, None], "g": ["a", "b"], "d": [date(2026, 3, 1)] * 2})


def test_raise_for_failures_tells_bad_data_from_a_broken_scan():
    bad = fh.scan(DATA, fh.Null("x"))
    bad.raise_for_failures(fail_on="critical")
    with pytest.raises(fh.DataFailed, match="null:x: x is null in 1 of 2 rows"):
        bad.raise_for_failures()
    with pytest.raises(fh.ScanError, match="no column"):
        fh.scan(DATA, [fh.Null("x"), fh.Null("y")]).raise_for_failures(fail_on="critical")
    with pytest.raises(fh.ConfigError, match="no level"):
        bad.raise_for_failures(fail_on="high")


def test_fail_on_raises_the_floor_but_the_status_stays():
    report = fh.scan(DATA, fh.Null("x"), fail_on="critical")
    assert (report.ok, bool(report), report.status) == (True, True, "failed")


def test_to_polars_has_the_fields_of_the_json():
    monitors = [fh.Null("x", group_by="g", timestamp="d", schedule="daily"), fh.Max("x", max=0.5), fh.Null("y")]
    report = fh.scan(DATA.with_columns(pl.col("x") + 2**53), monitors, at="2026-03-02")
    frame = report.to_polars()
    assert frame.columns == [*json.loads(report.to_json())["results"][0], "value_text"]
    assert frame["group"].to_list() == ['{"g": "a"}', '{"g": "b"}', None, None]
    assert frame["value_text"].to_list() == ["0", "1", str(2**53 + 1), None]
    assert frame["window"].struct.field("end").to_list() == [datetime(2026, 3, 2, tzinfo=UTC)] * 2 + [None] * 2


def test_json_is_strict_and_exact():
    data = pl.DataFrame({"f": [float("-inf")], "m": [Decimal("12345678901234567890.12")], "d": [date(2026, 3, 1)]})
    text = fh.scan(data, [fh.Min("f", min=0, group_by="d"), fh.Max("m", min=0)]).to_json()
    infinite, exact = json.loads(text, parse_constant=pytest.fail, parse_float=Decimal)["results"]
    assert (infinite["value"], infinite["group"]) == ("-inf", {"d": "2026-03-01"})
    assert exact["value"] == Decimal("12345678901234567890.12")


def test_the_table_has_the_worst_failures_first_and_folds_the_rest():
    data = pl.DataFrame({"g": range(40), "x": range(40)})
    lines = str(fh.scan(data, [fh.Null("x"), fh.Max("x", max=24, group_by="g")])).splitlines()
    assert lines[1].split() == [
        "failed",
        "max:x:by:g",
        "g=39:",
        "the",
        "maximum",
        "of",
        "x",
        "is",
        "39;",
        "at",
        "most",
        "24",
        "allowed",
    ]
    assert [" ".join(line.split()) for line in lines[11:]] == [
        "failed max:x:by:g and 5 more groups",
        "passed null:x 0 null",
        "passed max:x:by:g max 0 to 24 in 25 groups",
        "",
        "15 failed, 26 passed",
    ]


def test_values_from_the_data_stay_text():
    data = pl.DataFrame({"g": ["<script>[red]\x1b[2J"], "x": [None]})
    report = fh.scan(data, fh.Null("x", group_by="g"))
    assert r"<script>[red]\x1b[2J" in str(report)
    assert "&lt;script&gt;" in report._repr_html_()
    assert "<script>" not in report._repr_html_()


def test_a_scan_prints_nothing_and_leaves_logging_alone(capfd, tmp_path):
    handlers = list(logging.root.handlers)
    report = fh.scan(DATA, fh.Null("x", where="g = 'a'"))
    assert (capfd.readouterr(), logging.root.handlers, list(tmp_path.iterdir())) == (("", ""), handlers, [])
    assert pickle.loads(pickle.dumps(report)).results == report.results


@pytest.mark.parametrize(
    ("monitors", "options", "says"),
    [
        ([], {}, "no enabled monitor"),
        ([fh.Null("x", enabled=False)], {}, "no enabled monitor"),
        ([fh.Null("x"), fh.Null("x", max=1)], {}, "name of its own"),
        (["x"], {}, "is no monitor"),
        ([fh.Null("x")], {"store": "s.db"}, 'table="orders"'),
    ],
)
def test_a_wrong_call_raises(monitors, options, says):
    with pytest.raises(fh.ConfigError, match=says):
        fh.scan(DATA, monitors, **options)


def test_under_a_window_a_monitor_of_all_records_says_so(table):
    table.define(
        {"test": "volume", "min": 0},
        {"test": "null", "column": "t", "timestamp": "none"},
        timestamp="t",
        schedule="daily",
    )
    shown = str(table.day(2, t=[datetime(2026, 3, 1), datetime(2026, 2, 1)]))
    assert "in all records: 0 null" in shown and shown.count("all records") == 1
