"""Where statistics stand in for a column's rows, the numbers are those of reading the rows."""

import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, TableFeatures

import fieldhealth as fh
from fieldhealth.engines.polars.aggregates import Aggregates
from fieldhealth.sources.statistics import Statistics, combined, is_trusted_writer
from fieldhealth.sql.sandbox import OFFLINE
from tests.iceberg import Warehouse, delete_positions

NOW = datetime(2026, 3, 9, tzinfo=UTC)
TIMES = [datetime(1969, 1, 1), None, None, None, datetime(2026, 3, 8, 1, 2, 3, 456_789), datetime(2026, 3, 1)]
ROWS = pl.DataFrame(
    {
        "whole": [-(2**63), 5, None, None, 2**63 - 1, 0],
        "ratio": [1.5, math.nan, None, 2.0, -math.inf, 0.0],
        "money": [Decimal("-1.50"), None, Decimal("9.25"), None, Decimal(0), Decimal(1)],
        "word": ["a" * 200, None, "", "é", None, "10"],
        "nested": [[1], None, [], [None], [None, None], [2]],
        "none": pl.Series([None] * 6, dtype=pl.Int64),
        "day": [it and it.date() for it in TIMES],
        "time": TIMES,
        "zoned": [it and it.replace(tzinfo=UTC) for it in TIMES],
        "future": [date(2026, 3, 1), None, date(2030, 1, 1), None, None, None],
    }
)
MONITORS = [
    *(fh.Null(name) for name in ROWS.columns),
    *(test(name, min=0) for test in (fh.Min, fh.Max) for name in ("whole", "ratio", "money", "none")),
    *(fh.Freshness(name, max="1d") for name in ("day", "time", "zoned", "future")),
    fh.Volume(min=0),
]


@pytest.fixture
def unread(tune, monkeypatch):
    """The columns that the statistics answered for, each with whether they gave its extremes too."""
    tune(statistics_bytes=0)
    names, take = {}, Aggregates.take_as_known

    def noting(self, key, totals):
        name = self.table.names[int(key[1:])]
        names[name] = names.get(name) or any(total.startswith("max") for total in totals)
        take(self, key, totals)

    monkeypatch.setattr(Aggregates, "take_as_known", noting)
    return names


def numbers(data, monitors=MONITORS):
    report = fh.scan(data, monitors, at=NOW)
    assert report.exit_code < 2, report
    return [(result.monitor, result.value, result.rows, result.status) for result in report]


def by_polars(s3):
    ROWS.cast({"time": pl.Datetime("ns")}).write_parquet("t.parquet", row_group_size=2)
    return "t.parquet"


def by_arrow(s3):
    pq.write_table(ROWS.to_arrow(), "t.parquet", row_group_size=2)
    return "t.parquet"


def by_duckdb(s3):
    duckdb.connect(config=OFFLINE).read_parquet(by_arrow(s3)).write_parquet("u.parquet")
    return "u.parquet"


def as_int96(s3):
    pq.write_table(ROWS.to_arrow(), "t.parquet", use_deprecated_int96_timestamps=True)
    return "t.parquet"


def as_folders(s3):
    for number, rows in enumerate(ROWS.iter_slices(2)):
        rows.write_parquet(f"t/part={number}/a.parquet", mkdir=True)
    return "t"


def in_a_bucket(s3):
    s3.put("t.parquet", Path(by_arrow(s3)).read_bytes())
    return f"{s3.url}/t.parquet"


def as_delta(s3):
    for rows in ROWS.iter_slices(2):
        rows.write_delta("t", mode="append")
    return "t"


def as_iceberg(s3):
    warehouse = Warehouse()
    table = warehouse.create("shop.t", *ROWS.iter_slices(2))
    warehouse.catalog.close()
    return table.metadata_location.removeprefix("file://")


@pytest.mark.parametrize(
    ("write", "with_extremes"),
    [
        *((write, "whole day time zoned") for write in (by_polars, by_arrow, by_duckdb, as_folders, in_a_bucket)),
        (as_int96, "whole day"),
        (as_delta, "whole day"),
        (as_iceberg, ""),
    ],
)
def test_only_exact_statistics_are_used(unread, s3, write, with_extremes):
    assert numbers(write(s3)) == numbers(ROWS)
    assert "word" in unread and not unread.keys() & {"ratio", "nested", "money"}
    assert {name for name in unread if unread[name]} == set(with_extremes.split())


@pytest.mark.parametrize(
    "other",
    [
        fh.Unique("whole"),
        fh.Average("whole", min=0),
        fh.Values("whole", allowed=[5]),
        fh.Null("word", group_by="whole"),
        fh.Null("whole", group_by="word"),
    ],
)
def test_a_column_that_another_monitor_needs_is_read(unread, other):
    monitors = [fh.Null("whole", name="plain"), other]
    assert numbers(by_arrow(None), monitors) == numbers(ROWS, monitors)
    assert not unread


@pytest.mark.parametrize("settings", [{"where": "ratio > 0"}, {"timestamp": "time", "schedule": "daily"}])
def test_some_of_the_rows_are_read(unread, settings):
    monitors = [fh.Null("word", **settings)]
    assert numbers(by_arrow(None), monitors) == numbers(ROWS, monitors)
    assert not unread


def with_null_count(claimed, writer=b"parquet-cpp-arrow"):
    pq.write_table(pl.DataFrame({"v": [7] * 3 + [None] * 11}).to_arrow(), "t.parquet")
    before, found, after = Path("t.parquet").read_bytes().rpartition(b"\x16\x16\x28")  # The null count is 11.
    assert found
    data = before + bytes([0x16, 2 * claimed, 0x28]) + after
    Path("t.parquet").write_bytes(data.replace(b"parquet-cpp-arrow", writer))
    assert pq.read_metadata("t.parquet").row_group(0).column(0).statistics.null_count == claimed
    return "t.parquet"


@pytest.mark.parametrize(
    ("claimed", "writer"), [(15, b"parquet-cpp-arrow"), (14, b"parquet-cpp-arrow"), (0, b"x" * 17)]
)
def test_a_footer_that_contradicts_itself_or_has_an_unknown_writer_is_not_used(unread, claimed, writer):
    [result] = fh.scan(with_null_count(claimed, writer), fh.Null("v"))
    assert (result.failing, result.rows) == (11, 14)


def test_statistics_of_other_rows_than_the_pass_finds_are_dropped(unread):
    pl.DataFrame({"v": [1, None, None], "w": [0.5] * 3}).write_delta("t")
    [log] = Path("t/_delta_log").glob("*.json")
    actions = [json.loads(line) for line in log.read_text().splitlines()]
    for action in actions:
        if "add" in action:
            action["add"]["stats"] = json.dumps({"numRecords": 2, "nullCount": {"v": 0}})
    log.write_text("\n".join(map(json.dumps, actions)))
    assert [result.failing for result in fh.scan("t", [fh.Null("v"), fh.Null("w")])] == [2, 0]


def test_a_delta_table_that_may_hide_rows_is_read(unread):
    DeltaTable(as_delta(None)).alter.add_feature(TableFeatures.DeletionVectors, allow_protocol_versions_increase=True)
    assert numbers("t") == numbers(ROWS)
    assert not unread


def test_an_iceberg_table_with_deletes_is_read(unread):
    warehouse = Warehouse()
    table = warehouse.create("shop.t", ROWS.select("word"))
    delete_positions(table, {task.file: [1] for task in table.scan().plan_files()})
    [result] = fh.scan(fh.Source(**warehouse.source("shop.t")), fh.Null("word"))
    warehouse.catalog.close()
    assert (result.failing, result.rows, unread) == (1, 5, {})


@pytest.mark.parametrize("write", [as_delta, as_iceberg])
@pytest.mark.parametrize("monitor", [fh.Null("word"), fh.Volume(min=1)], ids=["null", "volume"])
def test_a_table_that_has_lost_a_file_is_an_error(unread, write, monitor):
    source = write(None)
    next(Path().rglob("*.parquet")).unlink()
    assert [result.status for result in fh.scan(source, monitor)] == ["error"]


def test_parts_without_extremes_leave_only_the_counts():
    assert combined([Statistics(3, 1, 0, 9), Statistics(2, 2)]) == (5, 3, 0, 9)
    assert combined([Statistics(3, 1, 0, 9), Statistics(2, 1)]) == (5, 2, None, None)
    assert combined([Statistics(3, 1, 0, 9), Statistics(2, None)]) is None
    assert combined([Statistics(3, 1, 9, 0)]) is None


@pytest.mark.parametrize(
    ("writer", "trusted"),
    [
        ("parquet-mr version 1.13.1 (build db41831)", True),
        ("parquet-mr version 1.8.1 (build 4aba4da)", False),
        ("parquet-cpp-arrow version 4.0.1", False),
        ("parquet-cpp version 1.5.1-SNAPSHOT", False),
        ("parquet-rs version 4.1.0", False),
        ("Polars", False),
        (None, False),
    ],
)
def test_old_writers_are_not_trusted(writer, trusted):
    assert is_trusted_writer(writer) == trusted
