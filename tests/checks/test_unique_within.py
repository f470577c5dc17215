"""`unique` with `within`, which also compares a window with the rows before it."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.core.windows import Window, parse_moment
from fieldhealth.scanning import Context, Job, OpenSource, RunOptions, as_data, series_of
from fieldhealth.scanning.measure import measure
from fieldhealth.scanning.plan import Plan, tasks_for
from fieldhealth.scanning.rows import MonitorRows, open_rows, rules_of
from fieldhealth.scanning.timing import Slot
from fieldhealth.scanning.within import earlier_days

DAILY = {"timestamp": "ts", "schedule": "daily"}
BERLIN = ZoneInfo("Europe/Berlin")
# The ids of each day of March. The 10th has those of the 9th again, one of the 1st, and one of its own twice.
LOADS = {1: [1, 2], 5: [3], 9: [4, 5, None], 10: [4, 5, 1, 6, 6, None, 7], 11: [7]}
FAILING = {"window": [6], "1d": [4, 5, 6], "8d": [4, 5, 6], "9d": [1, 4, 5, 6], "table": [1, 4, 5, 6]}


def load(day, ids):
    return pl.DataFrame({"ts": [datetime(2026, 3, day)] * len(ids), "id": ids}, {"ts": pl.Datetime, "id": pl.Int64})


ORDERS = pl.concat(load(day, ids) for day, ids in LOADS.items())


def unique(within, **more):
    return {"test": "unique", "column": "id", "name": within, "within": within, **more}


def check_the_tenth(table, cli, **source):
    """The counts, the samples, the export and the explanation all have the same rows."""
    report = table.define(*map(unique, FAILING), **source).run("2026-03-11")
    assert {it.monitor: it.failing for it in report} == {within: len(ids) for within, ids in FAILING.items()}
    for result in report:
        ids = FAILING[result.monitor]
        assert sorted(row["id"] for row in table.store.incident(result.incident)["samples"]) == ids
        assert cli("incidents", "rows", str(result.incident), "-o", "bad.csv").exit_code == 0
        assert sorted(pl.read_csv("bad.csv")["id"]) == ids
    assert "4 of 7 rows fail" in cli("incidents", "explain", str(result.incident)).output


def test_yesterdays_ids_are_loaded_again(scan):
    monitors = [fh.Unique("id", name=it, within=it, **DAILY) for it in ("window", "1d", "14d", "table")]
    assert [result.message for result in scan(ORDERS, *monitors, at="2026-03-11")] == [
        "id is a duplicate in 1 of 7 rows within this window; none allowed",
        "id is a duplicate in 3 of 7 rows within this window and the day before; none allowed",
        "id is a duplicate in 4 of 7 rows within this window and the 14 days before; none allowed",
        "id is a duplicate in 4 of 7 rows within the table up to this window's end; none allowed",
    ]


ROW = st.fixed_dictionaries(
    {
        # The clocks in Berlin go forward on the 29th.
        "ts": st.sampled_from(
            [None, *(datetime(2026, 3, 24, 22, tzinfo=UTC) + timedelta(d, 3600 * h) for d in range(8) for h in (0, 1))]
        ),
        "a": st.sampled_from([1, 1, 2, None]),
        "b": st.sampled_from(["x", "x", "X", None]),
        "g": st.sampled_from(["p", None]),
        "keep": st.sampled_from([1, 1, 1, 0]),
    }
)
TYPES = {"ts": pl.Datetime("us", "UTC"), "a": pl.Int64, "b": pl.String, "g": pl.String, "keep": pl.Int64}
WINDOWS = [Window(*it) for it in pairwise(parse_moment(date(2026, 3, day), BERLIN) for day in (27, 28, 30, 31))]


def duplicates(rows, monitor, window):
    """Return the number of failing rows in each group that has any."""
    spans = {
        "1d": window.start.astimezone(BERLIN) - timedelta(1),
        "2d": window.start.astimezone(BERLIN) - timedelta(2),
        "table": datetime(1, 1, 2, tzinfo=UTC),
    }
    start = spans.get(monitor.within, window.start.astimezone(UTC) - timedelta(hours=24))
    seen, found = set(), Counter()
    for row in sorted((row for row in rows if row["ts"]), key=lambda row: row["ts"]):
        key, group = tuple(row[it] for it in monitor.parts), tuple(row[it] for it in monitor.grouping)
        if start <= row["ts"] < window.end and None not in key and (row["keep"] or not monitor.where):
            found[group] += (group, key) in seen and row["ts"] >= window.start
            seen.add((group, key))
    return +found


def test_counts_and_rows_agree_with_an_oracle(scan, tiny_batches):
    @settings(max_examples=2 if scan.door == "spark" else 6)
    @given(st.lists(ROW, min_size=12, max_size=40), st.permutations(["1d", "24h", "2d", "table"]))
    def check(rows, spans):
        shapes = [
            {"column": "a"},
            {"column": "b", "group_by": "g", "timestamp": {"sql": "ts"}},
            {"columns": ["a", "b"], "where": "keep = 1"},
            {"columns": ["a", "b"], "group_by": ["g", "a"], "where": "keep = 1"},
        ]
        monitors = [
            fh.Unique(**DAILY | shape, within=it, timezone=BERLIN) for shape, it in zip(shapes, spans, strict=True)
        ]
        job = Job("t", monitors, as_data(scan.into(pl.DataFrame(rows, TYPES), "t")))
        source = OpenSource(job, Context(), RunOptions())
        tasks = [
            task for it in monitors for windows in (WINDOWS, WINDOWS[2:]) for task in tasks_for(source, it, windows)
        ]
        for found in measure(Plan(tasks), source).measurements:
            assert not found.problem
            task, numbers = found.task, found.numbers
            counts = Counter(dict(zip(numbers.groups.keys, numbers.values[task.metrics[1]], strict=True)))
            assert +counts == duplicates(rows, task.monitor, task.slot.window)
        for monitor in monitors:
            scope = MonitorRows.of(open_rows(job, Context(), [monitor], ()), monitor, Slot.of(WINDOWS[1]))
            failing = scope.reader.failing(scope.focus(rules_of(monitor), []), [*scope.keys(monitor.parts).values()])
            assert sum(map(len, failing)) == duplicates(rows, monitor, WINDOWS[1]).total()

    check()


def test_days_go_by_the_calendar_and_hours_by_the_clock(scan):
    rows = {"ts": [datetime(2026, 3, day, 22, tzinfo=UTC) for day in (28, 29)], "id": [1, 1]}
    monitors = [fh.Unique("id", name=it, within=it, timezone=BERLIN, **DAILY) for it in ("1d", "24h")]
    assert [result.failing for result in scan(rows, *monitors, at="2026-03-31")] == [0, 1]


def test_in_a_database(table, cli, put):
    check_the_tenth(table, cli, source=put(ORDERS), **DAILY)


def test_in_partitions(table, cli):
    ORDERS.select("id", day=pl.col("ts").dt.date()).write_parquet("t", partition_by="day")
    check_the_tenth(table, cli, source="t", timestamp="day", schedule="daily")


def test_in_a_delta_table(table, cli):
    for day, ids in LOADS.items():
        load(day, ids).write_delta("t", mode="append")
    check_the_tenth(table, cli, source="t", **DAILY)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("file", "source", "timestamp"),
    [
        ("t/{}", "t", "ts"),
        ("t/{}", "t/{date}.*", "ts"),
        ("t/{}", "t/{date}.*", None),
        ("t/{}/part", "t/{date:%Y-%m}-{date:%d}", None),
    ],
)
def test_in_a_file_for_each_day(table, cli, ending, file, source, timestamp):
    for day, ids in LOADS.items():
        path = Path(f"{file.format(date(2026, 3, day))}.{ending}")
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = load(day, ids)
        if day < 10:  # The files differ, so that those of the window must be chosen.
            rows = rows.select(pl.lit(1).alias("old"), pl.col("id").cast(pl.Int32), "ts")
        getattr(rows, f"write_{ending}")(path)
    check_the_tenth(table, cli, source=source, timestamp=timestamp, schedule="daily")


def test_daily_files_whose_columns_changed(table, write):
    write("2019-12-31.csv", "id,g\n1,\n")
    Path("2026-03-04.csv").mkdir()
    write("2026-03-05.csv", "id,g\n")
    write("2026-03-06.csv", "name\n2\n")
    write("2026-03-07.csv", "g,id\n,007\n,A1\n,3\nx,5\n")
    write("2026-03-08.csv", "id,g\n4.0,\n2.5,\n")
    write("2026-03-10.csv", "id,g\n1,\n2,\n3,\n4,\n5,\n7,\n")
    table.define(unique("table"), unique("3d", group_by="g"), source="{date}.csv", schedule="daily")
    report = table.run("2026-03-11")
    assert [result.failing for result in report] == [4, 2]
    assert any('earlier files without the column "id" were not compared' in note for note in report.notes)
    job = Job("t", [], fh.Source("{date}.csv"))
    days = earlier_days(job, fh.Unique("id", within="3d"), Slot(datetime(2026, 3, 10, tzinfo=UTC), None))
    assert [day.day for day in days] == [8, 7]


def test_an_earlier_file_that_cannot_be_compared_breaks_only_its_monitor(table, write):
    write("2026-03-09.csv", "id\n1\n")
    write("2026-03-10.csv", "id,n\n1,1\n")
    table.define(unique("1d"), unique("window"), source="{date}.csv", schedule="daily", where="n = 1")
    broken, sound = table.run("2026-03-11")
    assert (broken.status, sound.status) == ("error", "passed")
    assert "cannot compare with the rows of 2026-03-09" in broken.message


@pytest.mark.parametrize(
    "key", [pl.col("id").cast(pl.String).cast(pl.Categorical), pl.struct("id"), pl.concat_list("id"), pl.col("id") / 2]
)
def test_other_kinds_of_key(table, cli, key):
    ORDERS.drop_nulls().with_columns(key, none=None).write_parquet("t.parquet")
    [result] = table.define(unique("table", group_by="none"), **DAILY).run("2026-03-11")
    assert result.failing == len(table.store.incident(result.incident)["samples"]) == 4


def test_training_and_catching_up_compare_each_window_with_its_own_days(table):
    # Each day has 50 new ids, and the 50 that were new two days before. On the 25th, yesterday's come again instead.
    def fill(days):
        again = {day: day - (1 if day == 25 else 2) for day in range(1, days + 1)}
        loads = (load(day, [it * 50 + n for it in (day, other) for n in range(50)]) for day, other in again.items())
        pl.concat(loads).write_parquet("t.parquet")

    table.define(unique("1d", auto=True), **DAILY)
    fill(23)
    assert [(it.status, it.failing) for it in fh.Scheduler().once("2026-03-24")] == [("passed", 0)]
    fill(25)
    assert [(it.status, it.failing) for it in fh.Scheduler().once("2026-03-26")] == [("passed", 0), ("failed", 50)]


def test_without_a_window_the_table_is_the_default_and_a_span_is_refused():
    whole, span = fh.scan(ORDERS, [fh.Unique("id", within="table"), fh.Unique("id", name="span", within="14d")])
    assert whole.message == "id is a duplicate in 5 of 14 rows; none allowed"
    assert span.status == "error" and "within: 14d needs a window" in span.message
    assert len(fh.split(ORDERS, fh.Unique("id", within="table"))[1]) == 5
    with pytest.raises(fh.ScanError, match="split has no window for within: 14d"):
        fh.split(ORDERS, fh.Unique("id", within="14d", **DAILY))


def test_a_batch_is_not_compared_with_earlier_rows(table):
    own, whole = table.define(unique("window"), unique("table"), **DAILY).run("2026-03-11", data=load(10, [1]))
    assert own.message == "id is a duplicate in 0 of 1 row within this batch; none allowed"
    assert whole.status == "error" and "cannot compare a batch" in whole.message


@pytest.mark.parametrize("within", ["0d", "tabel", 14, None, ["1d"]])
def test_bad_settings(within):
    with pytest.raises(fh.ConfigError, match="within cannot be"):
        fh.Unique("id", within=within)


def test_only_within_starts_a_new_series():
    assert fh.Unique("id").definition() == ("unique", "id")
    assert len({series_of("t", fh.Unique("id", within=it)) for it in ("window", "14d", "table")}) == 3
