"""A folder whose files differ in their columns and types."""

import json
import os
import sqlite3
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import fieldhealth as fh

TYPED = ["parquet", "arrow"]
FORMATS = [*TYPED, "jsonl", "csv", "xlsx"]
DAILY = {"timestamp": "ts", "schedule": "daily"}


def save(path, day=None, written=None, **columns):
    frame = pl.DataFrame(columns)
    frame = frame.with_columns(ts=date(2026, 3, day)) if day else frame
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith("xlsx"):
        book = openpyxl.Workbook()
        for row in (frame.columns, *frame.rows()):
            book.active.append(row)
        book.save(path)
    else:
        method = {"arrow": "ipc", "jsonl": "ndjson"}.get(ending := path.rpartition(".")[2], ending)
        getattr(frame, f"write_{method}")(path)
    if written is not None:
        os.utime(path, (written, written))


def on(day, *monitors):
    """The results for that day's window."""
    return fh.scan("p", monitors, at=f"2026-03-{day + 1:02}").results


def schema(table, day):
    [result] = table.run(f"2026-03-{day + 1:02}")
    return result.message if result.status in ("failed", "error") else result.status


@pytest.mark.parametrize("ending", FORMATS)
def test_a_column_that_starts_later_is_null_in_older_files(ending):
    save(f"p/1.{ending}", 1, id=[1, 2])
    save(f"p/2.{ending}", 2, coupon=["x"], id=[3])
    results = on(2, fh.Null("coupon", **DAILY), fh.Null("coupon", name="all"), fh.Regex("coupon", "x"))
    assert [(it.value, it.rows) for it in results] == [(0, 1), (2, 3), (0, 3)]


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize("timestamp", ["ts", {"sql": "ts + INTERVAL 1 HOUR"}])
def test_a_column_that_no_file_of_the_window_has_is_an_error(ending, timestamp):
    save(f"p/1.{ending}", 1, id=[1], v=[1])
    save(f"p/2.{ending}", 2, id=[2])
    daily = DAILY | {"timestamp": timestamp}
    monitors = fh.Unique("v", **daily), fh.Null("v", **daily), fh.Unique("id", **daily)
    assert [it.status for it in on(1, *monitors)] == ["passed"] * 3
    assert [it.status for it in on(2, *monitors)] == ["error", "error", "passed"]
    assert f"2.{ending}" in on(2, *monitors)[0].message


@pytest.mark.parametrize("ending", FORMATS)
def test_a_column_that_the_newest_file_lost_passes_no_test_that_skips_nulls(ending):
    save(f"p/1.{ending}", id=[1], v=[1])
    save(f"p/2.{ending}", id=[2])
    unique, filtered, null, other = on(2, fh.Unique("v"), fh.Null("id", where="v > 0"), fh.Null("v"), fh.Unique("id"))
    assert f'2.{ending} has no column "v"' in unique.message
    assert (filtered.status, null.value, other.status) == ("error", 1, "passed")


@pytest.mark.parametrize("ending", [*TYPED, "jsonl"])
def test_fields_are_united_as_columns_are(ending):
    save(f"p/1.{ending}", a=[{"old": 1, "n": 1}])
    save(f"p/2.{ending}", a=[{"n": 2.5, "new": "x"}])
    results = on(2, fh.Max("a.n", min=0), fh.Null("a.new"), fh.Unique("a.old"))
    assert [it.value for it in results] == [2.5, 1, None]


def test_catching_up_judges_each_day_by_its_own_files(table):
    table.define({"test": "unique", "column": "v"}, source="p", **DAILY)
    save("p/1.parquet", 1, v=[1])
    fh.Scheduler().once("2026-03-02")
    save("p/2.parquet", 2, other=[1])
    save("p/3.parquet", 3, v=[1])
    report = fh.Scheduler().once("2026-03-04")
    assert [it.status for it in report] == ["error", "passed"]


NOON = datetime(2026, 3, 1, 12)


@pytest.mark.parametrize("ending", TYPED)
@pytest.mark.parametrize(
    ("one", "other", "nulls", "duplicates"),
    [
        (pl.Series([1, 2], dtype=pl.Int32), pl.Series([2, 2**40]), 0, 1),
        (pl.Series([2**53, 2**53 + 1]), pl.Series([1.0, float("nan"), None]), 2, 0),
        (pl.Series([1, 2]), pl.Series([2.0, 2.5]), 0, 1),
        (pl.Series([-1]), pl.Series([2**64 - 1], dtype=pl.UInt64), 0, 0),
        (pl.Series([0.5], dtype=pl.Float32), pl.Series([0.5, 0.1]), 0, 1),
        (pl.Series([Decimal("1.5")]), pl.Series([Decimal("1.50"), Decimal("1.51")]), 0, 1),
        (pl.Series([2]), pl.Series([Decimal("2.00"), Decimal("2.01")]), 0, 1),
        (pl.Series(["a"], dtype=pl.Categorical), pl.Series(["a", "b"]), 0, 1),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b", "a"], dtype=pl.Enum(["b", "a"])), 0, 1),
        (pl.Series([None, None]), pl.Series(["a"]), 2, 0),
        (pl.Series([float("nan"), None]), pl.Series(["a"]), 2, 0),
        (pl.Series([NOON], dtype=pl.Datetime("ms")), pl.Series([NOON], dtype=pl.Datetime("ns")), 0, 1),
        (pl.Series([datetime(9999, 1, 1), NOON]), pl.Series([NOON], dtype=pl.Datetime("ns")), 0, 1),
        (pl.Series([NOON.date()]), pl.Series([NOON, NOON.replace(hour=0)]), 0, 1),
        (
            pl.Series([NOON.replace(tzinfo=UTC)]),
            pl.Series([NOON.replace(tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
            0,
            1,
        ),
        (pl.Series([[1], []]), pl.Series([[1.0], [1.5]]), 0, 1),
    ],
)
def test_types_widen_where_no_value_changes(ending, one, other, nulls, duplicates):
    save(f"p/1.{ending}", v=one)
    save(f"p/2.{ending}", V=other)
    assert [it.value for it in on(1, fh.Null("v"), fh.Unique("v"))] == [nulls, duplicates]


@pytest.mark.parametrize("ending", TYPED)
@pytest.mark.parametrize(
    ("one", "other"), [([1], ["1"]), ([2**53 + 1], [0.5]), ([True], [1]), ([NOON], [NOON.replace(tzinfo=UTC)])]
)
def test_types_that_clash_are_an_error_of_that_column_alone(ending, one, other):
    save(f"p/1.{ending}", v=one, id=[1])
    save(f"p/2.{ending}", v=other, id=[2])
    clash, sound = on(1, fh.Null("v"), fh.Null("id"))
    assert clash.status == "error" and f"1.{ending}" in clash.message and f"2.{ending}" in clash.message
    assert sound.rows == on(1, fh.Volume(min=0))[0].value == 2


@pytest.mark.parametrize("ending", FORMATS)
def test_a_clash_outside_the_window_blocks_nothing(ending):
    save(f"p/0.{ending}", ts=["last year"], v=[1])
    save(f"p/1.{ending}", ts=["2026-03-01"], v=["many"])
    save(f"p/2.{ending}", 2, v=[5, 7])
    save(f"p/3.{ending}", 3, v=["few"])
    assert [(it.value, it.rows) for it in on(2, fh.Max("v", min=0, **DAILY))] == [(7, 2)]
    assert on(3, fh.Max("v", min=0, **DAILY))[0].status == "error"
    assert on(9, fh.Null("v", **DAILY))[0].status == "no_data"


def test_a_day_without_values_has_no_type_of_its_own(table):
    table.define(
        {"test": "schema"}, {"test": "email", "column": "v"}, {"test": "null", "column": "v"}, source="p", **DAILY
    )
    save("p/1.parquet", 1, v=["al@example.com"])
    table.run("2026-03-02")
    save("p/2.parquet", 2, v=[float("nan"), None])
    assert [(it.value, it.rows) for it in table.run("2026-03-03")] == [(0, 2), (0, 2), (2, 2)]


def test_a_group_is_the_same_on_a_day_that_was_saved_as_floats(table):
    table.define({"test": "volume", "min": 1, "group_by": "shop"}, source="p", **DAILY)
    for day, shops in enumerate([[1, 2], [1.0, 2.0], [1, 2]], 1):
        save(f"p/{day}.parquet", day, shop=shops)
        assert [it.status for it in table.run(f"2026-03-0{day + 1}")] == ["passed", "passed"]


def test_rows_without_a_timestamp_are_counted_in_every_file():
    save("p/0.parquet", v=[1, 2])
    save("p/1.parquet", ts=[date(2026, 3, 1), None], v=[1, 2])
    save("p/2.parquet", ts=[date(2026, 3, 2), None], v=[1.5, 2.0])
    report = fh.scan("p", fh.Null("v", **DAILY), at="2026-03-03")
    assert report.notes == ["data: 4 rows with a null timestamp fell in no window"]


def test_rows_in_the_null_partition_are_counted():
    save("p/ts=2026-03-01/a.parquet", v=[1])
    save("p/ts=__HIVE_DEFAULT_PARTITION__/a.parquet", v=["a", "b"])
    report = fh.scan("p", fh.Max("v", min=0, **DAILY), at="2026-03-02")
    assert report.ok and report.notes == ["data: 2 rows with a null timestamp fell in no window"]


@pytest.mark.parametrize("at", ["latest", "2026-03-02"])
def test_one_file_settles_the_order_of_day_and_month_for_all(write, at):
    write("p/a.csv", "ts,v\n28/02/2026,x\n")
    write("p/b.csv", "ts,v\n01/03/2026,y\n01/03/2026,z\n")
    assert fh.scan("p", fh.Null("v", **DAILY), at=at).results[0].rows == 2


def test_the_failing_rows_of_several_windows_are_all_exported(table, cli):
    table.define({"test": "null", "column": "v"}, source="p", **DAILY)
    for day, values in ((1, [None, 1]), (2, [None, 1.5])):
        save(f"p/{day}.parquet", day, v=values)
        table.run(f"2026-03-0{day + 1}")
    cli("incidents", "rows", "1", "--out", "rows.parquet")
    assert pl.read_parquet("rows.parquet").height == 2


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize("settings", [DAILY, {}])
def test_schema_sees_the_newest_file(table, ending, settings):
    table.define({"test": "schema"}, source="p", **settings)
    found = []
    for day, columns in enumerate([{"v": [1]}, {"v": [2]}, {"v": ["x"]}, {"w": [1]}, {"w": [1]}], 8):
        save(f"p/{day}.{ending}", day, id=[day], **columns)
        found.append(schema(table, day))
    numbers = "Int64" if ending in TYPED else "numbers"
    assert found[:3] == ["learning", "passed", f'retyped "v" from {numbers} to text']
    assert found[3:] == ['dropped "v", added "w"'] * 2


@pytest.mark.parametrize("ending", FORMATS)
def test_schema_goes_by_the_window_and_sees_the_timestamp_go(table, ending):
    table.define({"test": "schema"}, source="p", **DAILY)
    save(f"p/c.{ending}", 3, written=1_000, id=[1])
    save(f"p/a.{ending}", 1, written=2_000, id=[1], v=[1])
    assert [schema(table, day) for day in (1, 2, 3)] == ["learning", "passed", 'dropped "v"']
    save(f"p/d.{ending}", 4, written=3_000, id=[1])
    save(f"p/e.{ending}", written=4_000, id=[1])
    assert schema(table, 5) == 'dropped "v", dropped "ts"'


@pytest.mark.parametrize(
    ("older", "newer", "written"),
    [
        ("b", "a", 5_000),
        ("store_9", "store_1", 5_000),
        ("9", "10", 999),
        ("orders_2026-03-01", "orders_2026-03-02", 1),
        ("20260301T0900", "20260301T1000", 1),
        ("year=2026/month=9/z", "year=2026/month=10/a", 1),
    ],
)
def test_without_a_window_the_newest_file_is_known_by_its_name_or_its_writing(table, older, newer, written):
    table.define({"test": "schema"}, source="p")
    save(f"p/{older}.parquet", written=1_000, id=[1], v=[1])
    schema(table, 1)
    save(f"p/{newer}.parquet", written=written, id=[1])
    assert schema(table, 2) == 'dropped "v"'


@pytest.mark.parametrize("settings", [DAILY, {}])
def test_the_files_of_one_load_count_together(table, write, settings):
    table.define({"test": "schema"}, source="p", **settings)
    save("p/2026-03-01/a.jsonl", 1, id=[1], v=[1], w=[1])
    schema(table, 1)
    save("p/2026-03-02/a.jsonl", 2, id=[1], v=[1])
    save("p/2026-03-02/b.jsonl", 2, id=[1], w=[1])
    write("p/2026-03-03/empty.jsonl", "")
    assert schema(table, 2) == "passed"


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_schema_sees_the_fields_inside_objects(table, ending):
    table.define({"test": "schema"}, source=f"t.{ending}")
    values = [
        {"zip": "1", "geo": {"x": 1}, "items": [{"sku": "a"}]},
        {"items": [], "geo": None, "zip": "2"},
        None,
        {"geo": {"x": "1"}, "items": [{"sku": "a", "n": 1}]},
        {"items": [{"sku": "a", "n": 1}]},
        "text",
    ]
    found = [save(f"t.{ending}", a=[value]) or schema(table, day) for day, value in enumerate(values, 1)]
    numbers = "Int64" if ending == "parquet" else "numbers"
    changes = f'dropped "a.zip", retyped "a.geo.x" from {numbers} to text, added "a.items[].n"'
    assert found[:4] == ["learning", "passed", "passed", changes]
    assert found[4] == 'dropped "a.geo", dropped "a.zip", added "a.items[].n"'
    assert found[5].startswith('retyped "a"')


def test_the_keys_of_a_map_are_no_fields(table):
    table.define({"test": "schema"}, source="t.jsonl")
    for day, key in enumerate(["al@example.com", "bo@example.com"], 1):
        save("t.jsonl", a=[{key: 1}])
        assert schema(table, day) in ("learning", "passed")
    assert b"example.com" not in table.store.path.read_bytes()


@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_a_result_that_was_stored_without_fields_raises_no_alarm(table, ending):
    table.define({"test": "schema"}, source=f"t.{ending}")
    save(f"t.{ending}", a=[{"x": 1, "y": 1}])
    schema(table, 1)
    stored = {"a": "text" if ending == "jsonl" else "Struct({'x': Int64, 'y': Int64})"}
    with sqlite3.connect(table.store.path) as connection:
        assert connection.execute("UPDATE history SET samples = ?", [json.dumps(stored).encode()]).rowcount == 1
    connection.close()
    assert schema(table, 2) == "passed"
    save(f"t.{ending}", a=[{"x": 1}])
    assert schema(table, 3) == 'dropped "a.y"'


@pytest.mark.parametrize("source", ["p", "p/*.parquet"])
def test_a_data_file_under_a_leading_underscore_gets_a_note(write, source):
    save("p/a.parquet", x=[1])
    save("p/_b.parquet", x=[1])
    write("p/_SUCCESS", "")
    write("p/_manifest.json", "{}")
    note = "left out 1 data file under a name that starts with _, such as _b.parquet"
    assert fh.scan(source, fh.Unique("x")).notes == [f"data: {note}"]
    Path("p/a.parquet").unlink()
    assert "_b.parquet" in fh.scan("p/*.parquet", fh.Unique("x")).results[0].message
