"""Wherever files or row groups are skipped, the numbers are those of a scan that skips nothing."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import fieldhealth as fh

START = datetime(2026, 3, 6)  # The clocks of New York go forward two days later.
TYPES = [pl.Date, pl.Datetime("us"), pl.Datetime("ns"), pl.Datetime("us", "UTC"), pl.Datetime("ms", "Asia/Kolkata")]


def split_checkpoint(folder):
    """As Spark writes the checkpoint of a large table."""
    DeltaTable(folder).create_checkpoint()
    [file] = Path(folder, "_delta_log").glob("*.checkpoint.parquet")
    actions = pq.read_table(file)
    for part in range(3):
        name = file.name.replace("parquet", f"{part + 1:010}.{3:010}.parquet")
        pq.write_table(actions.take(list(range(part, len(actions), 3))), file.with_name(name))
    file.unlink()
    file.with_name("_last_checkpoint").unlink()


def as_row_groups(loads, rng):
    pl.concat(loads).write_parquet("t", row_group_size=rng.randint(1, 9))


def as_int96(loads, rng):
    rows = pl.concat(loads).to_arrow()
    pq.write_table(rows, "t", row_group_size=5, use_deprecated_int96_timestamps=True)


def as_files(loads, rng):
    for number, load in enumerate(loads):
        load = load.cast({"v": rng.choice([pl.Int32, pl.Int64, pl.Float64])})
        load.write_parquet(f"t/{number}.parquet", row_group_size=3, mkdir=True)


def as_json(loads, rng):
    Path("t").mkdir()
    for number, load in enumerate(loads):
        load.with_columns(note=pl.lit("x")).write_ndjson(f"t/{number}.jsonl")


def as_hive(loads, rng):
    for (stamp,), rows in pl.concat(loads).partition_by("ts", as_dict=True).items():
        folder = quote(stamp.isoformat()) if stamp else "__HIVE_DEFAULT_PARTITION__"
        rows.drop("ts").write_parquet(f"t/ts={folder}/0.parquet", mkdir=True)


def as_delta(loads, rng, partition_by=None):
    for load in loads:
        if load.schema["ts"] != pl.Date:
            load = load.cast({"ts": pl.Datetime("us", load.schema["ts"].time_zone and "UTC")})
        load.write_delta("t", mode="append", delta_write_options={"partition_by": partition_by})
    split_checkpoint("t")


def as_partitioned_delta(loads, rng):
    as_delta(loads, rng, rng.choice(["ts", "g"]))


def random_loads(rng, dtype):
    """Each has about one day's rows, many on the edge of a window, and some late or without a time."""
    loads = []
    for day in range(6):
        offsets = [timedelta(0), timedelta(microseconds=-1), timedelta(hours=5, microseconds=500), timedelta(hours=4)]
        times = [START + timedelta(day) + rng.choice([*offsets, timedelta(-2)]) for _ in range(rng.randint(2, 8))]
        times = [None if rng.random() < 0.1 else it.replace(tzinfo=UTC) for it in times]
        columns = {
            "ts": pl.Series(times, dtype=pl.Datetime("us", "UTC")).cast(dtype),
            "v": pl.Series([rng.choice([None, 1, 2, day]) for _ in times], dtype=pl.Int64),
            "g": [rng.choice(["a b", "a%", "é"]) for _ in times],
        }
        loads.append(pl.DataFrame(columns))
    return loads


def numbers(data, monitors, **options):
    results = fh.scan(data, monitors, **options).results
    assert all(it.status != "error" for it in results), [it.message for it in results]
    return [(it.group, it.value, it.rows) for it in results]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("save", [as_row_groups, as_int96, as_files, as_json, as_hive, as_delta, as_partitioned_delta])
def test_a_window_has_the_rows_that_a_frame_in_memory_has(save, seed):
    rng = random.Random(f"{save.__name__} {seed}")
    loads = random_loads(rng, TYPES[seed])
    save(loads, rng)
    for day in range(8):
        window = {"timestamp": "ts", "schedule": "daily", "timezone": rng.choice(["UTC", "America/New_York"])}
        monitors = [fh.Null("v", **window), fh.Unique("v", group_by="g", **window), fh.Volume(min=0, **window)]
        at = START + timedelta(day) if day else "latest"
        assert numbers("t", monitors, at=at) == numbers(pl.concat(loads), monitors, at=at)


@pytest.mark.parametrize("seed", range(6))
def test_slices_cover_every_row_once(tiny_batches, tune, seed):
    tune(large_parquet_bytes=0)
    rng = random.Random(seed)
    loads = random_loads(rng, pl.Date)
    for number, load in enumerate(loads):
        load.write_parquet(f"t/{number}.parquet", row_group_size=rng.randint(1, 5), mkdir=True)
    monitors = [fh.Null("v"), fh.Unique("v", group_by="g"), fh.Volume(min=0)]
    assert numbers("t", monitors) == numbers(pl.concat(loads), monitors)


@pytest.mark.parametrize("as_data", [str, pl.scan_delta, lambda path: pl.scan_delta(path).with_columns(more=1)])
def test_a_delta_checkpoint_in_parts_gives_the_same_numbers_every_time(as_data):
    for day in range(12):
        values = pl.Series([None if day == 5 else 1, 1, 1, 1], dtype=pl.Int64)
        pl.DataFrame({"ts": [START + timedelta(day)] * 4, "v": values}).write_delta("t", mode="append")
    split_checkpoint("t")
    monitor = fh.Null("v", timestamp="ts", schedule="daily")
    assert [numbers(as_data("t"), monitor, at=START + timedelta(6))[0][1:] for _ in range(20)] == [(1, 4)] * 20
    assert numbers(as_data("t"), fh.Volume(min=0))[0][1] == 48


def test_a_window_is_pushed_into_an_ordinary_lazy_frame():
    for day in range(2):
        rows = pl.DataFrame({"ts": [START + timedelta(day)], "v": [1]})
        rows.write_parquet(f"t/day={rows['ts'][0].date()}/0.parquet", mkdir=True)
    Path("t/day=2026-03-07/0.parquet").write_text("damaged")
    frame = pl.scan_parquet("t", hive_partitioning=True)
    assert numbers(frame, fh.Null("v", timestamp="day", schedule="daily"), at=START + timedelta(1))[0][1:] == (0, 1)


@pytest.mark.parametrize("claimed", [0, 3, 9])
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("source", ["t/a.parquet", "t"])
def test_the_total_in_a_footer_is_not_trusted(tiny_batches, tune, claimed, large, source):
    if large:
        tune(large_parquet_bytes=0)
        tune(counted_parquet_bytes=0)
    rows = pl.DataFrame({"v": [1, 2, None, 4, 5, 6], "ts": [START] * 6})
    rows.write_parquet("t/b.parquet", mkdir=True)
    data = Path("t/b.parquet").read_bytes()
    Path("t/a.parquet").write_bytes(data.replace(b"\x16\x0c\x19\x1c", bytes([0x16, 2 * claimed, 0x19, 0x1C]), 1))
    assert pq.read_metadata("t/a.parquet").num_rows == claimed
    files = 2 if source == "t" else 1
    assert numbers(source, fh.Volume(min=0))[0][1] == 6 * files
    for window in ({}, {"timestamp": "ts", "schedule": "daily"}):
        assert numbers(source, fh.Null("v", **window), at=START + timedelta(1))[0][1:] == (files, 6 * files)
