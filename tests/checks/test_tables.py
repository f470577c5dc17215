"""values, reference, custom_sql, freshness and schema."""

import json
import shutil
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from deltalake import DeltaTable
from hypothesis import given
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.checks import TESTS

NOT_SQLITE = pytest.mark.not_on("sqlite")
CHECKS = Path(__file__).parent.parent.parent / "checks"


@pytest.mark.parametrize(
    ("column", "allowed", "failing"),
    [
        (["a", "A", "7", None], ["a", 7], 1),
        (pl.Series(["a", "b"], dtype=pl.Categorical), "a", 1),
        ([7, 8, 1, 2**62], [7.0, "8", 1.5, "x", 2**62 + 1], 2),
        (pl.Series([44, 3], dtype=pl.Int8), [300, 3], 1),
        pytest.param(pl.Series([0.1, 2, float("nan")], dtype=pl.Float32), [0.1], 1, marks=NOT_SQLITE),
        ([Decimal("1.10"), Decimal("1.01")], [1.1, 1.005], 1),
        (pl.Series([Decimal("1.1"), Decimal("1e-7"), Decimal(2)], dtype=pl.Decimal(38, 18)), [1.1, 1e-7], 1),
        ([True, False], [True], 1),
        ([date(2026, 3, 1), date(2026, 3, 2)], ["2026-03-01", 5], 1),
        ([None, None], ["a"], 0),
        (["1.0", "2.0", "oops", "v1.0"], [1, 2, "v1"], 2),
        (["True", "FALSE", "true", "yes"], [True, False], 1),
        *((["a", "b", "c"], make(["a", "b"]), 1) for make in (set, pl.Series, np.array)),
    ],
)
def test_values_are_compared_in_the_columns_own_type(scan, column, allowed, failing):
    assert scan({"x": column}, fh.Values("x", allowed)).results[0].failing == failing


@pytest.mark.parametrize(
    ("own", "other", "orphans"),
    [
        ([1, 2, 2, None], [1, None], 2),
        ([1.0, 1.5, 2.0**53], [1, 2**53 + 1], 2),
        ([2**53 + 1, 3], [2.0**53, 3.0, 0.5], 1),
        (["1", "01", "A"], [1], 2),
        ([Decimal("1.50"), Decimal("2.00")], [2], 1),
        (["a"], pl.Series([], dtype=pl.String), 1),
        ([1.0, 2.5, 7.0, None], ["1", "2.50", "007", "V1"], 1),
        pytest.param(["1", "2.50", "007", "V1"], [1.0, 2.5, 7.0], 2, marks=pytest.mark.not_on("databases")),
        pytest.param(pl.Series([0.1, 0.2], dtype=pl.Float32), [0.1], 1, marks=NOT_SQLITE),
        pytest.param([date(2026, 3, 1)], [None], 1, marks=pytest.mark.not_on("servers", "spark")),
    ],
)
def test_a_reference_holds_across_types(scan, own, other, orphans):
    [result] = scan({"x": own}, fh.Reference("x", "Other.ID"), tables={"other": pl.DataFrame({"Id": other})})
    assert result.failing == orphans


@pytest.mark.parametrize(("own", "other"), [("1.10 2.50 1.1", "1.10 2.50 V1"), ("1.10 2.50 1.1 V1", "1.10 2.50")])
def test_beside_text_a_reference_goes_by_the_files_spelling(write, own, other):
    write("own.csv", "\n".join(["x", *own.split()])), write("other.csv", "\n".join(["id", *other.split()]))
    given = "own.csv", fh.Reference("x", "other.id")
    [result], (_, bad) = (call(*given, tables={"other": "other.csv"}) for call in (fh.scan, fh.split))
    assert result.failing == bad.height == len(own.split()) - 2


@pytest.mark.parametrize("column", [[timedelta(1)], [b"a"], [[1]]])
@pytest.mark.not_on("sqlite", "mariadb", "clickhouse", "snowflake", "spark")
def test_a_type_with_no_one_spelling_is_refused(scan, column):
    assert "cannot be compared" in scan({"x": column}, fh.Values("x", column)).results[0].message


def test_split_finds_the_rows_of_a_query_or_says_why_not():
    frame = pl.DataFrame({"id": [1, 2], "x": [-1.25, 2], "t": [timedelta(1)] * 2, "l": [[1], None]})
    for selected in ("*", "id, round(x) AS about"):
        assert fh.split(frame, fh.CustomSql(f"SELECT {selected} FROM data WHERE x < 0"))[1]["id"].to_list() == [1]
    with pytest.raises(fh.ScanError, match="no row of the table has"):
        fh.split(frame, fh.CustomSql("SELECT id, round(x) AS x FROM data WHERE x < 0"))


KEYS = st.lists(st.one_of(st.none(), st.text("ab", max_size=2)), min_size=1, max_size=20)


@given(KEYS, KEYS, st.sampled_from([0, 100]))
def test_references_and_split_agree_with_plain_python(tiny_batches, tune, own, other, short):
    tune(hashed_list_values=short)
    frame, tables = pl.DataFrame({"x": own}, {"x": pl.String}), {"o": pl.DataFrame({"id": other}, {"id": pl.String})}
    orphans = [value for value in own if value is not None and value not in other]
    query = fh.CustomSql("FROM data WHERE x NOT NULL AND NOT EXISTS (FROM o WHERE id = x)")
    for monitor in (fh.Reference("x", "o.id"), query, fh.Values("x", [*other, "zzz"])):
        assert fh.scan(frame, monitor, tables=tables).results[0].failing == len(orphans)
        assert fh.split(frame, monitor, tables=tables)[1]["x"].to_list() == orphans


def test_custom_sql_sees_the_window_and_counts_by_group(scan):
    data = {"ts": [date(2026, 3, day) for day in (1, 2, 2, 2, 2)], "g": [1, 1, 1, 2, None], "x": [-1, -1, 1, 1, -1]}
    monitor = fh.CustomSql(
        "select * from t where x < 0; -- bad", max="50%", group_by="g", timestamp="ts", schedule="daily"
    )
    report = scan(data, monitor, table="t", at="2026-03-03")
    assert [(result.value, result.status) for result in report] == [(50, "passed"), (0, "passed"), (100, "failed")]
    assert report.results[2].message == "100% of the table fails the query (1 of 1 row); at most 50% allowed"


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"sql": "DELETE FROM t"}, "not a single SELECT"),
        ({"sql": "SELECT 1; SELECT 2"}, "not a single SELECT"),
        ({"sql": "FROM 't.parquet'"}, "failed"),
        ({"sql": "SELECT nope FROM t"}, "nope"),
        ({"sql": "SELECT x FROM t", "group_by": "g"}, "all the columns of group_by"),
        ({"test": "reference", "column": "x", "to": "u.id"}, 'no table "u"'),
        ({"test": "reference", "column": "x", "to": "t.id"}, 'no column "id" in t'),
        ({"test": "freshness", "max": "1h"}, "needs a column"),
        ({"test": "freshness", "max": "1h", "column": "x"}, "not dates"),
    ],
)
def test_validate_and_run_find_what_is_wrong_and_the_others_still_run(table, settings, says):
    table.define({"test": "custom_sql"} | settings, {"test": "null", "column": "x"}).fill(x=[1], g=[1])
    assert says in str(fh.Project.load().validate()[0])
    broken, sound = table.run()
    assert says in broken.message and (broken.status, sound.status) == ("error", "passed")


@pytest.mark.parametrize("monitor", [fh.CustomSql, lambda sql, **rest: fh.Null("x", where=f"EXISTS ({sql})", **rest)])
def test_sql_has_a_time_limit(monitor):
    slow = monitor("FROM range(10000000000000) AS r(n) WHERE hash(n) = 1", timeout="1s")
    assert "stopped after 1 s" in fh.scan(pl.DataFrame({"x": [1]}), slow).results[0].message


def test_custom_sql_is_trained_and_has_its_failing_rows(table):
    stamps = [date(2026, 3, day) for day in range(1, 12) for _ in range(100)]
    table.fill(ts=stamps, id=range(1100), x=[-1 if n % 100 == 0 or n >= 1070 else 1 for n in range(1100)])
    table.define(
        {"test": "custom_sql", "sql": "SELECT id FROM t WHERE x < 0", "auto": True},
        timestamp="ts",
        schedule="daily",
        key="id",
    )
    [result] = table.run("2026-03-12")
    assert (result.status, result.failing) == ("failed", 31)
    assert table.store.incident(1)["samples"][:2] == [{"id": 1000}, {"id": 1070}]
    assert fh.Project.load().failing_rows(1).shape == (31, 3)


@pytest.mark.parametrize(
    ("newest", "age"),
    [
        pytest.param(datetime(2026, 3, 29, 1), "8h", marks=pytest.mark.not_on("clickhouse")),
        (datetime(2026, 3, 29, 1, tzinfo=UTC), "7h"),
        (date(2026, 3, 28), "1d 9h"),
    ],
)
def test_freshness_looks_at_the_whole_table_and_past_a_mistyped_year(scan, newest, age):
    stamps = [newest - timedelta(9), newest, newest.replace(year=2062), None]
    monitor = fh.Freshness("ts", max="7h", timestamp="ts", schedule="weekly", timezone="Europe/Berlin")
    [result] = scan({"ts": stamps}, monitor, at="2026-03-29T10:00")
    assert (result.message, result.status) == (
        f"the newest ts is {age} old; at most 7h allowed",
        "passed" if age == "7h" else "failed",
    )


def test_what_lies_wholly_in_the_future_is_not_fresh(scan):
    [result] = scan({"ts": [datetime(2062, 1, 1)]}, fh.Freshness("ts", max="6h"), at="2026-03-01")
    assert (result.status, result.message) == ("no_data", "ts has no value up to now in 1 row")


def test_freshness_by_group_and_learned(table):
    table.define({"test": "freshness", "column": "ts", "auto": True, "group_by": "g"}, schedule="external")
    for day in range(2, 12):
        late = [datetime(2026, 3, day - 1, 23, day), datetime(2026, 3, min(day, 10) - 1, 22), None]
        report = table.day(day, g=[1, 2, 3], ts=late)
    assert [result.status for result in report] == ["passed", "failed", "no_data"]
    assert table.day(12, g=[1], ts=[datetime(2026, 3, 12)]).results[0].status == "passed"


def test_the_freshness_of_a_delta_table_is_that_of_its_last_write():
    for _ in range(2):
        pl.DataFrame({"x": [1]}).write_delta("lake", mode="append")
    DeltaTable("lake").optimize.compact()
    written = datetime.fromtimestamp(list(DeltaTable("lake").history())[1]["timestamp"] / 1000, UTC)
    [result] = fh.scan("lake", fh.Freshness(max="1h"), at=written + timedelta(hours=2))
    assert (result.value, result.message) == (7200, "the last commit is 2h old; at most 1h allowed")
    assert fh.scan("lake", fh.Freshness(max="1h"), at=written - timedelta(1)).status == "error"


def test_schema_names_what_changed_since_the_last_scan(table):
    table.define({"test": "schema"}, {"test": "null", "column": "s.a", "max": 9}, group_by="b")
    assert (
        table.day(1, a=[1], b=[1], c=["x"], s=[{"a": 1}]).results[0].message
        == "4 columns; judged from the next scan on"
    )
    assert table.day(2, b=[1], a=[1], c=[None], s=[{"a": 1}]).results[0].status == "passed"
    for _ in range(2):
        [result, _] = table.day(3, b=[1], c=[1], d=[1], s=[{"a": 1}])
        assert (result.value, result.message) == (3, 'dropped "a", retyped "c" from text to Int64, added "d"')
    pl.read_parquet("t.parquet").clear().write_parquet("t.parquet")
    table.store.accept(1)
    assert [result.status for result in table.run("2026-03-04")] == ["passed", "no_data"]


@pytest.mark.parametrize("values", [(1, 1.5, "a"), (10001, "02134", "a"), ("13/03/2026", "01/04/2026", "a")])
def test_in_a_text_file_only_a_word_among_numbers_or_dates_is_a_new_type(table, write, values):
    table.define({"test": "schema"}, source="t.csv")
    found = [
        write("t.csv", f"x\n{value}\n") or table.run(f"2026-03-0{day}").status for day, value in enumerate(values, 1)
    ]
    assert found == ["learning", "passed", "failed"]


def test_the_ready_made_files_show_every_test_and_run(write, cli):
    shown = [
        each for file in CHECKS.glob("*.yaml") for table in fh.Project.load(file).tables.values() for each in table
    ]
    assert {monitor.test for monitor in shown} == {*TESTS, "profile"}
    shutil.copy(CHECKS / "subscriptions.yaml", "fieldhealth.yaml")
    write("data/customers.csv", "id\n1\n")
    write("data/crm_customers.csv", "id\n1\n2\n")
    started = [datetime(2026, 3, 1, 20)] * 2
    rows = {"id": [1, 2], "customer_id": [1, 2], "plan": ["free", "gold"], "started_at": started, "ends_at": started}
    pl.DataFrame(rows | {"price": [0, 9]}).write_parquet("data/subscriptions.parquet")
    results = json.loads(cli("run", "--at", "2026-03-02T06:00", "--format", "json").stdout)["results"]
    assert "".join(result["status"][0] for result in results) == "lpfpppffplpl"


def test_a_file_without_its_header_fails_until_a_person_accepts_it_and_no_value_gets_out(table, write, hook):
    table.define({"test": "schema"}, source="t.csv")

    def day(number, text):
        write("t.csv", text)
        return table.run(f"2026-03-0{number}").status

    assert day(1, "id,name,city\n1,Al,Oslo\n") == "learning"
    assert [day(number, "7,Jane Roe,Lima\n8,Bo,Lima\n") for number in (2, 3)] == ["failed", "failed"]
    assert "Jane" not in str(hook.taken) and b"Jane" not in table.store.path.read_bytes()
    assert [day(4, "id,name,city\n1,Al,Oslo\n"), day(5, "a,b,c\n1,Al,Oslo\n")] == ["passed", "failed"]
    table.store.accept(2)
    assert [day(number, "a,b,c\n1,Al,Oslo\n") for number in (6, 7)] == ["passed", "passed"]
    assert day(8, "a,b,c,d\n1,Al,Oslo,1\n") == "failed"
    table.store.resolve([3])
    assert day(9, "7,Jane Roe,Lima,2\n8,Bo,Lima,2\n") == "failed" and b"Jane" not in table.store.path.read_bytes()
