from datetime import date

import polars as pl
import pytest

import fieldhealth as fh

EMPTY = {"x": pl.Series([], dtype=pl.Int64), "g": pl.Series([], dtype=pl.String)}


def by_group(report):
    return {result.group["g"]: result.status for result in report}


def test_an_empty_table_is_not_healthy(scan):
    report = scan(EMPTY, fh.Null("x"), fh.Unique("x", group_by="g"))
    assert [(result.status, result.value, result.rows) for result in report] == [("no_data", None, 0)] * 2
    assert report.exit_code == 1


def test_an_empty_table_can_be_allowed_but_has_not_passed(scan):
    report = scan(EMPTY, fh.Null("x", min="1%", allow_empty=True))
    assert (report.ok, report.status) == (True, "no_data")


def test_the_null_group_is_apart_from_the_text_null(scan):
    report = scan({"g": ["n", "null", None], "x": [1, 1, None]}, fh.Null("x", group_by="g"))
    assert by_group(report) == {"n": "passed", "null": "passed", None: "failed"}


def test_groups_of_several_columns_keep_their_types(scan):
    data = {"day": [date(2026, 3, 1)] * 2, "f": [float("nan"), None], "on": [True, True], "x": [1, 2]}
    [result] = scan(data, fh.Null("x", group_by=["day", "f", "on"]))
    assert (result.group, result.rows) == ({"day": date(2026, 3, 1), "f": None, "on": True}, 2)
    assert result.monitor == "null:x:by:day,f,on"


def test_a_group_with_no_data_fails_only_if_it_is_listed(scan):
    data = {"g": ["a", "b"], "x": [1, None]}
    unlisted = scan(data, fh.Min("x", min=0, group_by="g"))
    assert (by_group(unlisted), unlisted.ok) == ({"a": "passed", "b": "no_data"}, True)
    for absent in ("b", "z"):
        listed = scan(data, fh.Min("x", min=0, group_by="g", groups=["a", absent]))
        assert (by_group(listed), listed.ok) == ({"a": "passed", absent: "no_data"}, False)


def test_listed_groups_are_the_only_ones_and_match_by_their_text(scan):
    report = scan({"g": [7.0, 8.0, 9.0, None], "x": [1, 1, None, 1]}, fh.Null("x", group_by="g", groups=[7, "8", None]))
    assert by_group(report) == {7: "passed", 8: "passed", None: "passed"}


def test_too_few_rows_are_no_data_and_do_not_fail(scan):
    data = {"g": ["a", "a", "b"], "x": [1, 1, None]}
    grouped = scan(data, fh.Null("x", group_by="g", groups=["a", "b"], min_rows=2))
    assert (by_group(grouped), grouped.ok) == ({"a": "passed", "b": "no_data"}, True)
    whole = scan(data, fh.Null("x", min_rows=4))
    assert (whole.ok, whole.results[0].message) == (True, "only 3 rows; min_rows is 4")


def test_a_vanished_group_is_reported_for_five_scans(table):
    table.define({"test": "null", "column": "x", "group_by": "g"}, schedule="external")
    table.day(1, g=["a", "b"], x=[1, 1])
    reports = [table.day(day, g=["a"], x=[1]) for day in range(2, 8)]
    assert [by_group(report).get("b") for report in reports] == ["no_data"] * 5 + [None]
    assert all(reports)


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([1, 2]).cast(pl.Datetime("ns")),
        pl.Series([1, 2]).cast(pl.Duration("ns")),
        pl.Series([0, -800_000]).cast(pl.Date),
        pl.Series([1792888200, 1792891800]).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone("Europe/Berlin"),
        pl.Series([b"\x00", b"\xff"]),
        pl.Series([float("inf"), 1e300]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_any_single_values_can_be_groups(keys):
    data = pl.DataFrame({"g": keys, "x": [1, None]})
    reports = [fh.scan(data, fh.Null("x", group_by="g"), table="t", store="s.db") for _ in range(2)]
    assert [sorted(result.status for result in report) for report in reports] == [["failed", "passed"]] * 2
    assert [row["occurrences"] for row in fh.Store("s.db").incidents()] == [2]


def test_a_short_float_is_the_group_that_it_reads_as():
    data = pl.DataFrame({"g": pl.Series([0.1], dtype=pl.Float32)})
    assert by_group(fh.scan(data, fh.Null("g", group_by="g", groups=[0.1]))) == {0.1: "passed"}
