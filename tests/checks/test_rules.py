"""The tests rule and sum, and schema with expected columns."""

import math
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.engines.polars.engine import FrameReader
from fieldhealth.engines.sql.engine import SqlReader

PAIRS = {"id": [1, 2, 3, 4], "a": [1, 5, None, 7], "b": [2.0, 4.0, 3.0, math.nan], "g": ["x", "x", "y", "y"]}


def test_a_rule_counts_the_rows_for_which_it_is_false(scan):
    report = scan(PAIRS, fh.Rule("a <= b", group_by="g"), fh.Rule("b < 3.5", name="small", max="25%"))
    assert [(it.group, it.failing, it.rows, it.status) for it in report] == [
        ({"g": "x"}, 1, 2, "failed"),
        ({"g": "y"}, 0, 2, "passed"),
        (None, 1, 4, "passed"),
    ]
    assert report.results[0].message == "the table breaks the rule in 1 of 2 rows; none allowed"


def test_a_rule_may_name_no_column_or_another_table(scan):
    known = fh.Rule("id IN (SELECT n FROM known)", name="known", where="g = 'x'")
    report = scan(PAIRS, fh.Rule("1 = 2"), known, tables={"known": {"n": [2, 3]}})
    assert [(it.failing, it.rows) for it in report] == [(4, 4), (1, 2)]


def test_rules_share_the_one_pass(scan, monkeypatch):
    passes = []
    for reader in (FrameReader, SqlReader):
        monkeypatch.setattr(reader, "measure", lambda *given, own=reader.measure: passes.append(1) or own(*given))
    report = scan(PAIRS, fh.Rule("a <= b"), fh.Rule("id > 2", name="late"), fh.Null("a"), fh.Sum("a", min=0))
    assert ([result.value for result in report], len(passes)) == ([1, 2, 1, 13], 1)


@pytest.mark.parametrize(
    "sql", ["nowhere > 1", "a >", "sum(a) > 1", "a > 1; DROP TABLE data", "a + 1", "CAST(g AS INT) > 0"]
)
def test_a_bad_rule_stops_no_other_monitor(scan, sql):
    if scan.door in ("sqlite", "mariadb", "clickhouse") and sql in ("a + 1", "CAST(g AS INT) > 0"):
        pytest.skip("It takes any number for true or false, and any text for a number.")
    report = scan(PAIRS, fh.Null("a"), fh.Rule(sql), fh.Rule("a <= b", name="good"), fh.Unique("g"))
    assert [(it.status, it.value) for it in report] == [("failed", 1), ("error", None), ("failed", 1), ("failed", 2)]
    assert "the rule" in report.results[1].message


@pytest.mark.not_on("sqlite", "servers")
def test_split_applies_a_rule_only_where_its_filter_holds(scan):
    data = scan.into(pl.DataFrame({"id": [1, 2, 3], "code": ["7", "x", "-1"]}), "codes")
    good, bad = fh.split(data, fh.Rule("CAST(code AS INT) > 0", where="code != 'x'"))
    monitors = [fh.Sum("id", min=0)]
    assert [fh.scan(part, monitors).results[0].value for part in (good, bad)] == [3, 3]


def test_a_rule_has_samples_rows_and_an_explanation(table, put, cli):
    rows = range(400)
    data = {"id": rows, "paid": [-1 if n % 4 == 0 else 5 for n in rows], "price": [2] * 400}
    source = put(data | {"shop": ["abcd"[n % 4] for n in rows]})
    paid = "paid" if "clickhouse" in source.get("url", "") else "PAID"  # Only there does a name's case matter.
    table.define({"test": "rule", "sql": f"{paid} >= price"}, source=source, key="id", samples=1).run()
    assert table.store.incident(1)["samples"] == [{"id": 0, "paid": -1, "price": 2}]
    assert "100% of the 100 failing rows have shop = a" in cli("incidents", "explain", "1").output.replace('"', "")
    cli("incidents", "rows", "1", "--out", "bad.parquet")
    assert pl.read_parquet("bad.parquet")["id"].sort().to_list() == list(range(0, 400, 4))


def test_validate_finds_a_rule_that_cannot_run(table):
    table.define({"test": "rule", "sql": "x < nowhere"}).fill(x=[1])
    [problem] = fh.Project.load().validate()
    assert "the rule failed" in str(problem) and "nowhere" in str(problem)


def test_a_rule_and_a_sum_learn_from_older_windows(table):
    days = [(datetime(2026, 2, 1, 12) + timedelta(day), row) for day in range(30) for row in range(200)]
    amounts = [-90 if at.month == 3 and at.day == 2 and row < 80 else 50 + (row * at.day) % 7 for at, row in days]
    monitors = {"test": "rule", "sql": "x > 0", "auto": True}, {"test": "sum", "column": "x", "auto": True}
    table.define(*monitors, timestamp="ts", schedule="daily").fill(ts=[at for at, _ in days], x=amounts)
    assert [result.status for result in table.run("2026-03-02")] == ["passed", "passed"]
    assert [result.status for result in table.run("2026-03-03")] == ["failed", "failed"]


def test_a_sum_keeps_every_digit(scan):
    report = scan(
        {"n": [2**63 - 1, 2**63 - 1, None], "x": [0.1, 0.2, math.nan]},
        *(
            fh.Sum("n", min=2**64 - 2, max=2**64 - 2),
            fh.Sum("n", max=2**64 - 3, name="one less"),
            fh.Sum("x", min=0.3, max=0.3),
        ),
    )
    assert [result.status for result in report] == ["passed", "failed", "passed"]
    assert report.results[0].value == 2**64 - 2


@pytest.mark.not_on("sqlite")
def test_a_sum_of_decimals_is_exact(scan):
    total = Decimal("12345678901234567890123456.79")
    [result] = scan(
        {"x": [Decimal("12345678901234567890123456.78"), Decimal("0.01")]}, fh.Sum("x", min=total, max=total)
    )
    assert (result.status, result.value) == ("passed", total)


def test_a_sum_of_no_values_is_no_data(scan):
    report = scan({"x": [None, 2], "g": ["a", "b"]}, fh.Sum("x", min=1, group_by="g"))
    assert [(result.status, result.value) for result in report] == [("no_data", None), ("passed", 2)]


TYPED = {"id": [1], "price": [1.5], "email": ["a"], "ok": [True], "day": [date(2026, 1, 1)]}
TYPED |= {"at": [datetime(2026, 1, 1, 9)]}


def test_schema_holds_a_table_to_the_named_columns(scan):
    right = {"ID": "integer", "price": "number", "email": "text", "ok": "boolean", "day": "date", "at": "timestamp"}
    wrong = {"id": "text", "price": "integer", "email": None, "gone": "text", "day": "date", "at": "any"}
    report = scan(
        TYPED,
        fh.Schema(right, allow_extra=False),
        fh.Schema(["id", "email"], name="some"),
        fh.Schema(wrong, allow_extra=False, name="wrong"),
    )
    assert [(result.status, result.value) for result in report] == [("passed", 0), ("passed", 0), ("failed", 4)]
    assert report.results[2].message == (
        '"id" is integer, not text, "price" is float, not integer, "gone" is missing, "ok" is not expected'
    )


def test_a_text_file_passes_for_the_types_that_its_values_could_have(write):
    write("t.csv", "zip,price,count,note,empty\n12345,10,7.0,n1,\n54321,20,,n2,\n")
    right = {"zip": "text", "price": "decimal", "count": "integer", "empty": "date"}
    report = fh.scan("t.csv", [fh.Schema(right), fh.Schema({"note": "integer"}, name="wrong")])
    assert [result.status for result in report] == ["passed", "failed"]


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_schema_expects_nested_fields(name):
    frame = pl.DataFrame({"address": [{"zip": 1, "town": "a"}], "tags": [["a"]]})
    (frame.write_ndjson if name == "t.jsonl" else frame.write_parquet)(name)
    expected = {"address": "object", "address.zip": "integer", "address.street": "text", "tags": "list"}
    assert fh.scan(name, fh.Schema(expected)).results[0].message == '"address.street" is missing'


def test_a_file_without_its_header_shows_no_value(write):
    write("t.csv", "ann@example.com,Ann\nbob@example.com,Bob\n")
    [result] = fh.scan("t.csv", fh.Schema(["email", "name"], allow_extra=False))
    assert (result.status, result.message) == ("failed", "most columns have other names than expected")


def test_expected_columns_stay_failed_until_they_are_right(table, cli):
    table.define({"test": "schema", "columns": {"x": "integer"}})
    assert table.day(1, x=["1"]).exit_code == 1
    cli("incidents", "accept", "1")
    assert [table.day(2, x=["1"]).exit_code, table.day(3, x=[1], y=[1]).exit_code] == [1, 0]


@pytest.mark.parametrize("settings", [{"columns": {"id": "whole"}}, {"columns": {}}, {"allow_extra": False}])
def test_bad_expectations_are_refused(settings):
    with pytest.raises(fh.ConfigError, match="integer"):
        fh.Schema(**settings)
