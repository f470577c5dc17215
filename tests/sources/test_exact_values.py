"""Numbers that a float would merge, and Arrow types that Polars refuses by default."""

from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fieldhealth as fh
from fieldhealth.sql.sandbox import OFFLINE


def values(data, *monitors, **options):
    return [it.message if it.status == "error" else it.value for it in fh.scan(data, monitors, **options)]


@pytest.mark.parametrize(
    ("literals", "duplicates"),
    [
        (["0.12345678901234567891", "0.12345678901234567892"], 0),
        (["12345678901234567.1", "12345678901234567.2", "NaN"], 0),
        (["9007199254740992", "9007199254740993", "0.5"], 0),
        (["9007199254740992.0", "9007199254740993.0"], 0),
        (["0.1", "0.10000000000000001"], 0),
        (["1e400", "2e400", "1e-400", "2e-400"], 0),
        (["0." + "1" * 50, "0." + "1" * 51], 0),
        (["[0.12345678901234567891]", "[0.12345678901234567892]"], 0),
        (["250.1", "250.10", "1", "1.0", "0.0", "0"], 3),
        (["0.12345678901234567891", "0.123456789012345678910"], 1),
    ],
)
def test_json_numbers_are_duplicates_only_if_they_are_equal(write, literals, duplicates):
    write("t.jsonl", "".join(f'{{"v": {it}, "a": {{"v": {it}}}}}\n' for it in literals))
    assert values("t.jsonl", fh.Unique("v"), fh.Unique("a.v")) == [duplicates] * 2


def test_json_floats_written_with_17_digits_stay_floats(write):
    write("t.jsonl", '{"v": 0.10000000000000001}\n{"v": 0.0}\n')
    assert fh.scan("t.jsonl", fh.Max("v", max=0.1)).ok


def test_the_text_option_keeps_json_numbers_as_written(write):
    write("t.jsonl", '{"v": 250.1, "x": 0.5}\n{"v": 250.10, "x": 0.50}\n{"v": 12E3, "x": 1}\n')
    monitors = fh.Unique("v"), fh.Values("v", ["250.10", "12E3"]), fh.Max("v", min=0), fh.Unique("x")
    assert values(fh.Source("t.jsonl", text="v"), *monitors) == [0, 1, 12_000, 1]


@pytest.mark.parametrize(
    "objects",
    [
        [2**53, 2**53 + 1, 0.5, None],
        [2**64, 2**64 + 1, float("nan")],
        [Decimal("0.12345678901234567891"), Decimal("0.12345678901234567892"), 0.5],
        [10**40, 10**40 + 1, 0.5],
    ],
)
def test_mixed_numbers_in_pandas_stay_apart(objects):
    assert values(pd.DataFrame({"v": pd.Series(objects, dtype=object)}), fh.Unique("v")) == [0]


def as_arrow_file(rows):
    with pa.ipc.new_file("t.arrow", rows.schema) as file:
        file.write_table(rows)
    return "t.arrow"


def as_parquet_file(rows):
    pq.write_table(rows, "t.parquet")
    return "t.parquet"


def as_duckdb_writes_it(rows):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as cursor:
        cursor.from_arrow(rows).write_parquet("t.parquet")
    return "t.parquet"


@pytest.mark.parametrize("door", [as_parquet_file, as_arrow_file, pa.table, pa.Table.to_pandas, pa.Table.to_reader])
def test_a_time_zone_may_be_an_offset(door, capfd):
    times = [datetime(2026, 3, 1, 18, 29, tzinfo=UTC), datetime(2026, 3, 1, 18, 30, tzinfo=UTC), None]
    rows = pa.table({"id": [1, 1, 2], "ts": pa.array(times, pa.timestamp("us", "+05:30"))})
    monitors = [
        fh.Unique("id"),
        fh.Null("ts"),
        fh.Volume(min=0, timestamp="ts", schedule="daily", timezone="Asia/Kolkata"),
        fh.Freshness("ts", max="1d"),
        fh.Null("id", where="hour(ts) = 18"),
    ]
    assert values(door(rows), *monitors, at=datetime(2026, 3, 1, 19, tzinfo=UTC)) == [1, 1, 1, 1800, 0]
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize("door", [as_duckdb_writes_it, as_arrow_file, pa.table, pa.Table.to_reader])
def test_a_table_may_have_intervals(door, capfd):
    spans = pa.array([(1, 0, 0), (1, 0, 0), (0, 30, 0), None], pa.month_day_nano_interval())
    rows = pa.table({"span": spans, "id": [1, 2, 3, 3]})
    assert values(door(rows), fh.Unique("id")) == [1]
    assert values(door(rows), fh.Volume(min=0)) == [4]
    assert values(door(rows), fh.Null("span"), fh.Unique("span"), fh.Unique("id"), fh.Schema()) == [1, 1, 1, 0]
    assert "panicked" not in capfd.readouterr().err


def test_json_and_uuids_are_read_beside_an_interval():
    rows = """SELECT '{"a": 1}'::JSON AS j, uuid() AS u, INTERVAL 1 DAY AS i"""
    duckdb.connect(config=OFFLINE).sql(rows).write_parquet("t.parquet")
    assert [result.failing for result in fh.scan("t.parquet", [fh.Null("j"), fh.Uuid("u"), fh.Null("i")])] == [0, 0, 0]
