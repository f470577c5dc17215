import gc
import os
import weakref
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import fieldhealth as fh
from fieldhealth.engines.polars import distinct, row_rules, selection

DATA = pl.DataFrame({"a": [1, 2, None, 2], "b": ["x", "y", "y", "z"], "unused": [0, 0, 0, 0]})


def watched(frames):
    """A lazy frame that notes the columns of each read, and gives the next of `frames` for as long as there is one."""
    reads = []

    def source(columns, predicate, rows, batch_size):
        frame = frames[min(len(reads), len(frames) - 1)]
        reads.append(sorted(columns or frame.columns))
        yield frame.select(columns or frame.columns)

    return register_io_source(source, schema=frames[0].schema), reads


def test_monitors_on_the_same_rows_share_one_read_of_the_needed_columns():
    frame, reads = watched([DATA])
    monitors = [fh.Null("a"), fh.Unique("a"), fh.Max("a", max=5, group_by="b"), fh.Regex("b", "[xy]")]
    assert [result.value for result in fh.scan(frame, monitors)] == [1, 1, 1, 2, 2, 1]
    assert reads == [["a", "b"]]


def test_equal_metrics_are_computed_once(monkeypatch):
    made, condition = [], row_rules.condition
    monkeypatch.setattr(row_rules, "condition", lambda *arguments: made.append(1) or condition(*arguments))
    report = fh.scan(DATA, [fh.Regex("b", "x"), fh.Regex("B", "x", max="90%"), fh.Regex("b", "x", group_by="a")])
    assert [result.failing for result in report] == [3, 3, 0, 2, 1]
    assert len(made) == 1


def damage(path, column, row_group):
    import pyarrow.parquet

    chunk = pyarrow.parquet.ParquetFile(path).metadata.row_group(row_group).column(column)
    with Path(path).open("r+b") as file:
        file.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_row_groups_outside_the_window_are_not_read(zone):
    stamps = pl.Series([datetime(2026, 3, day, 12) for day in (1, 1, 2, 2)]).dt.replace_time_zone(zone)
    pl.DataFrame({"x": [1, 2, 3, 4], "ts": stamps}).write_parquet("t.parquet", row_group_size=2)
    damage("t.parquet", column=0, row_group=0)
    monitor = fh.Min("x", min=0, timestamp="ts", schedule="daily", timezone="Europe/Berlin")
    assert fh.scan("t.parquet", monitor, at="2026-03-03").results[0].value == 3
    assert fh.scan("t.parquet", monitor, at="2026-03-02").status == "error"


def test_a_damaged_column_sinks_only_its_own_monitors():
    DATA.write_parquet("t.parquet")
    damage("t.parquet", column=1, row_group=0)
    report = fh.scan("t.parquet", [fh.Max("a", max=5), fh.Unique("b"), fh.Min("a", min=0), fh.Null("unused")])
    assert [result.status for result in report] == ["passed", "error", "passed", "passed"]
    assert "cannot read t.parquet" in report.results[1].message


def test_too_many_groups_sink_only_that_grouping(tune):
    tune(max_groups=2)
    grouped, whole = fh.scan(DATA, [fh.Null("a", group_by="b"), fh.Null("b")])
    assert (grouped.status, whole.status) == ("error", "passed")
    assert "more than 2 groups" in grouped.message


def test_too_many_groups_are_refused_long_before_the_last_row(table, tune):
    tune(max_groups=150, batch_rows=100)
    table.define({"test": "null", "column": "x", "group_by": "x"}).fill(x=range(10_000))
    read = []
    [result] = table.run(progress=lambda name, rows: read.append(rows))
    assert "more than 150 groups" in result.message
    assert 0 < sum(read) < 1_000


def test_groups_that_are_in_every_batch_count_once_towards_the_limit(tune):
    tune(max_groups=100, batch_rows=100)
    report = fh.scan(pl.select(x=pl.int_range(2_000) % 100), fh.Null("x", group_by="x"))
    assert [result.rows for result in report] == [20] * 100


def test_rows_that_differ_on_the_second_read_are_an_error(tiny_batches):
    first = pl.DataFrame({"s": [*"abcdefghijkla"]})
    frame, reads = watched([first, first.head(12)])
    [result] = fh.scan(frame, fh.Unique("s"))
    assert (result.status, len(reads)) == ("error", 2)
    assert "changed during the scan" in result.message


def test_text_with_no_repeats_is_read_once(tiny_batches):
    frame, reads = watched([pl.DataFrame({"s": [*"abcdefghijkl"]})])
    assert fh.scan(frame, fh.Unique("s")).ok
    assert len(reads) == 1


def test_a_file_that_changes_during_the_scan_is_an_error(table):
    table.define({"test": "null", "column": "x"}).fill(x=[1])
    [result] = table.run(progress=lambda name, rows: rows and os.utime("t.parquet", (0, 0)))
    assert "t.parquet changed during the scan" in result.message


def test_a_scan_frees_its_rows_without_the_garbage_collector(tiny_batches, monkeypatch):
    counters, counter = [], distinct.counter

    def noting(*arguments):
        made = counter(*arguments)
        counters.append(weakref.ref(made))
        return made

    monkeypatch.setattr(distinct, "counter", noting)
    gc.disable()
    try:
        fh.scan(pl.DataFrame({"s": [*"abcdefghijkla"]}), fh.Unique("s"))
        assert [alive() for alive in counters] == [None]
    finally:
        gc.enable()


def test_totals_merge_as_they_pile_up(tiny_batches):
    data = pl.select(g=pl.int_range(120) % 6, x=pl.int_range(120))
    report = fh.scan(data, [fh.Null("x", group_by="g"), fh.Max("x", min=0, group_by="g")])
    assert [(result.rows, result.value) for result in report] == [(20, 0)] * 6 + [(20, 114 + g) for g in range(6)]


def test_numbered_rows_of_several_large_files_are_not_read_from_the_start_for_each_batch(
    tiny_batches, table, monkeypatch, tune
):
    tune(large_parquet_bytes=0)
    for name in "ab":
        pl.DataFrame({"x": [None, *range(19)]}).write_parquet(f"{name}.parquet", row_group_size=5)
    chunks, batch = [], selection.RowReader.batch
    monkeypatch.setattr(selection.RowReader, "batch", lambda self, chunk: chunks.append(chunk) or batch(self, chunk))
    table.define({"test": "null", "column": "x"}, source="*.parquet").run()
    assert len(table.store.incident(1)["samples"]) == 2
    assert chunks and not any("SLICED UNION" in chunk.lazy().explain() for chunk in chunks)


def test_samples_of_a_second_copy_are_found_without_reading_to_the_end(tiny_batches, table, monkeypatch):
    pl.DataFrame({"k": [*range(20)] * 50}).write_parquet("t.parquet", row_group_size=4)
    numbered, batch = [], selection.RowReader.batch

    def noting(self, chunk):
        found = batch(self, chunk)
        numbered.extend(found.rows.get_column("row", default=[]))
        return found

    monkeypatch.setattr(selection.RowReader, "batch", noting)
    [result] = table.define({"test": "unique", "column": "k"}).run()
    assert (result.failing, len(table.store.incident(1)["samples"])) == (980, 5)
    assert 20 < len(numbered) < 200


@pytest.mark.parametrize("copies", [2, 7])
def test_later_copies_of_the_first_rows_are_counted_in_their_own_groups(tiny_batches, copies):
    rows = pl.DataFrame({"k": [f"key {at}" for at in range(9)], "g": [1, None, 2] * 3})
    moved = rows.with_columns(pl.col("g").shift(1, fill_value=2))
    pl.concat([*[rows] * copies, moved]).write_parquet("t.parquet", row_group_size=4)
    report = fh.scan("t.parquet", fh.Unique("k", group_by="g"))
    assert [result.failing for result in report] == [3 * (copies - 1)] * 3


@pytest.mark.parametrize("copies", [1, 2, 255, 256, 257, 513])
@pytest.mark.parametrize("first, dtype", [(-300, pl.Int16), (2**63, pl.UInt64), (20_000, pl.Date)])
def test_numbers_that_repeat_in_a_dense_range_are_counted_in_their_own_groups(tune, copies, first, dtype):
    tune(batch_rows=500)
    numbers = [*range(first, first + 1_000), first + 1, None, None, *[first] * (copies - 1)]
    groups = [at % 2 for at in range(1_000)] + [0] * (copies + 2)
    rows = pl.DataFrame({"k": pl.Series(numbers, dtype=dtype), "g": groups})
    assert [result.failing for result in fh.scan(rows, fh.Unique("k", group_by="g"))] == [copies - 1, 0]


@pytest.mark.parametrize("group, first", [(pl.Int8, -128), (pl.UInt64, 2**64 - 256), (pl.Date, -3), (pl.Time, 0)])
@pytest.mark.parametrize("step", [1, 2**24 // 39, 2**24 // 38, 2**57])
def test_pairs_of_a_whole_group_and_number_are_counted_at_any_range(tune, group, first, step):
    tune(batch_rows=40)
    pairs = [(first + offset, number * step - 7) for offset in (0, 3, 255) for number in range(40)]
    groups, numbers = zip(*pairs, *pairs[39:42], pairs[-1], pairs[-1], strict=True)
    groups = pl.Series(groups, dtype=pl.UInt64 if first > 0 else pl.Int64).cast(group)
    if group == pl.Time:
        groups = (groups.to_physical() * 1_000).cast(group)
    report = fh.scan(pl.DataFrame({"g": groups, "k": numbers}), fh.Unique("k", group_by="g"))
    assert [result.failing for result in report] == [1, 2, 2]


@pytest.mark.parametrize("later", [["a", "b"], ["b", "new", None], ["x", "y", "z"]])
def test_values_that_the_first_batch_lacks_are_counted_and_matched(tune, later):
    tune(batch_rows=300)
    texts = ["a", "b"] * 150 + later * 300
    rows = pl.DataFrame({"s": texts, "g": [0] * 500 + [None] * (len(texts) - 500)})
    report = fh.scan(rows, [fh.Cardinality("s", group_by="g"), fh.Regex("s", "a|b")], table="t", store="store.db")
    *counts, mismatches = report
    expected = {0: len({*texts[:500]} - {None}), None: len({*texts[500:]} - {None})}
    assert {result.group["g"]: result.value for result in counts} == expected
    assert mismatches.failing == sum(text not in ("a", "b", None) for text in texts)


def test_numbered_rows_of_a_large_file_are_read_a_slice_at_a_time(tiny_batches, monkeypatch, tune):
    tune(large_parquet_bytes=0)
    pl.DataFrame({"x": [None, *range(19)]}).write_parquet("t.parquet", row_group_size=5)
    plans, batch = [], selection.RowReader.batch
    monkeypatch.setattr(
        selection.RowReader, "batch", lambda self, chunk: plans.append(chunk.explain()) or batch(self, chunk)
    )
    assert len(fh.split("t.parquet", [fh.Null("x")])[1]) == 1
    assert len(plans) == 4 and not any("SLICE[" in plan for plan in plans)


@pytest.mark.parametrize("group", [pl.Categorical, pl.Enum(["a", "b"]), pl.String])
def test_keys_that_all_repeat_far_apart_are_counted_and_sampled(tiny_batches, table, group):
    keys = [f"key {at}" for at in range(20)] * 2
    pl.DataFrame({"k": keys, "g": pl.Series(["a"] * 39 + ["b"], dtype=group)}).write_parquet(
        "t.parquet", row_group_size=4
    )
    report = table.define({"test": "unique", "column": "k", "group_by": "g"}).run()
    assert [it.failing for it in report] == [19, 0]
    assert len(table.store.incident(1)["samples"]) == 5
