"""Samples, exports and `split`."""

import csv
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fieldhealth as fh
from fieldhealth.scanning import rows

NULLS = {"test": "null", "column": "x"}
ROWS = st.fixed_dictionaries(
    {
        "g": st.sampled_from([1, 2, None]),
        "n": st.sampled_from([0.0, -0.0, 1.5, -2.0, float("nan"), None]),
        "s": st.sampled_from(["a@b.co", "nope", "", "é", None]),
    }
)
COUNTED = [
    fh.Null("n", max="90%"),
    fh.Unique("n"),
    fh.Unique(["n", "s"], group_by="g", groups=[1, None]),
    fh.Email("s", where="g = 1"),
    fh.Uuid("s"),
    fh.Regex("s", r"\w+", group_by="g"),
]


@pytest.mark.parametrize("tiny", [False, True])
@given(data=st.lists(ROWS, max_size=25))
def test_split_agrees_with_the_counts(request, tiny, data):
    if tiny:
        request.getfixturevalue("tiny_batches")
    frame = pl.DataFrame(data, {"g": pl.Int64, "n": pl.Float64, "s": pl.String}).with_row_index()
    good, bad = fh.split(frame, COUNTED)
    report, blamed = fh.scan(frame, COUNTED), [name for names in bad["failed_monitors"] for name in names]
    for monitor in COUNTED:
        assert blamed.count(monitor.title) == sum(it.failing or 0 for it in report if it.monitor == monitor.title)
    assert pl.concat([good, bad.drop("failed_monitors")]).sort("index").equals(frame)
    assert not any(result.failing for result in fh.scan(good, COUNTED))


@pytest.mark.parametrize("door", ["eager", "lazy", "arrow", "pandas", "path"])
def test_split_gives_frames_of_the_kind_that_came_in(door):
    frame = pl.DataFrame(
        {"id": [1, 2, 1, None, 5], "mail": ["a@b.co", None, "x", "a@b.co", "a@b.co"], "n": [1, 1, 1, 1, -1]}
    )
    frame.write_csv("in.csv")
    given = {"lazy": frame.lazy(), "arrow": pa.table(frame), "path": "in.csv"}.get(door, frame)
    given = frame.to_pandas().set_axis([7] * 5) if door == "pandas" else given
    monitors = [
        fh.Unique("id"),
        fh.Email("mail"),
        fh.Min("n", min=0, max=-0.0),
        fh.Average("n", min=9),
        fh.Cardinality("n"),
    ]
    parts = fh.split(given, monitors)
    assert {type(part) for part in parts} == {pl.DataFrame if door == "path" else type(given)}
    good, bad = (part.collect() if door == "lazy" else pl.DataFrame(part) for part in parts)
    assert good["id"].to_list() == [1, 2, None] and good.columns == frame.columns
    assert bad["failed_monitors"].to_list() == [["unique:id", "email:mail"], ["min:n"]]


def test_split_holds_values_and_lengths_to_their_bounds_exactly():
    frame = pl.DataFrame({"d": [Decimal("0.10"), Decimal("0.11"), None], "s": ["é", "ab", "abc"]})
    frame = frame.with_columns(f=pl.Series([0.1, 0.1, 0.2], dtype=pl.Float32))
    _, bad = fh.split(frame, [fh.Max("d", max=0.1), fh.Max("f", max=0.1), fh.StringLength("s", min=2, max=2)])
    assert bad["failed_monitors"].to_list() == [["string_length:s"], ["max:d"], ["max:f", "string_length:s"]]
    assert fh.split(pd.DataFrame({"x": [1]}), fh.Null("x"))[1].columns.tolist() == ["x", "failed_monitors"]


def test_split_does_not_pass_rows_that_it_could_not_test():
    with pytest.raises(fh.ScanError, match="no column"):
        fh.split(pl.DataFrame({"x": [1]}), fh.Average("y", min=0))
    with pytest.raises(fh.ConfigError, match="already"):
        fh.split(pl.DataFrame({"x": [1], "failed_monitors": [1]}), fh.Null("x"))


def test_an_incident_keeps_the_tested_column_and_the_key_of_a_few_rows(table, hook, cli):
    table.define({"test": "email", "column": "x", "group_by": "g"}, key="id", samples=2)
    table.day(
        1,
        id=range(6),
        g=[1, 1, 1, 1, None, 3],
        x=["a@b.co", "bad1", "bad2", "bad3", "b" * 900, "a@b.co"],
        pin="private",
    )
    assert table.store.incident(1)["samples"] == [{"id": 1, "x": "bad1"}, {"id": 2, "x": "bad2"}]
    assert json.loads(cli("incidents", "rows", "2", "--format", "json").stdout) == [{"id": 4, "x": "b" * 200 + "..."}]
    assert b"private" not in table.store.path.read_bytes() and "bad1" not in str(hook.taken)


def test_a_passing_scan_a_repeat_and_samples_0_read_no_row_again(table, monkeypatch):
    table.define(NULLS, {"test": "email", "column": "s", "samples": 0}).day(1, x=[None], s=["a@b.co"])
    monkeypatch.delattr(rows.MonitorRows, "of")
    table.day(2, x=[None], s=["private"]), table.day(3, x=[1], s=["a@b.co"])
    assert b"private" not in table.store.path.read_bytes()


def test_samples_of_duplicates_far_apart_and_of_values_beyond_a_bound(table, tiny_batches):
    table.define({"test": "unique", "column": "x"}, {"test": "max", "column": "x", "max": 27}, key="id")
    table.day(1, id=range(31), x=[*range(30), 2])
    assert [table.store.incident(number)["samples"] for number in (1, 2)] == [
        [{"id": 30, "x": 2}],
        [{"id": 28, "x": 28}, {"id": 29, "x": 29}],
    ]


def test_a_wrong_key_is_said_and_costs_no_result(table, cli):
    report = table.define(NULLS, key="nope").day(1, x=[None])
    assert report.exit_code == 1 and "no failing rows were kept" in report.notes[0]
    assert 'no column "nope"' in cli("validate").stderr
    table.define(NULLS).run()
    assert table.store.incident(1)["samples"] == [{"x": None}]


def test_samples_keep_a_text_files_spelling_and_go_with_samples_0(table, write):
    write("t.csv", "id,phone,x\n1,+4912345,a\n2,+4912346,abc\n3,+4912347,ab\n")
    monitor = {"test": "string_length", "column": "x", "min": 2, "max": 2}
    table.define(monitor, source="t.csv", key=["id", "phone"]).run()
    assert [tuple(row.values()) for row in table.store.incident(1)["samples"]] == [
        (1, "+4912345", "a"),
        (2, "+4912346", "abc"),
    ]
    table.define(monitor, source="t.csv", samples=0).run()
    assert b"4912345" not in table.store.path.read_bytes()


def test_a_file_a_day_is_exported_from_each_days_files_and_says_what_has_changed(table, write):
    for day, line in enumerate(["0,0,", "9007199254740993,2026-01-01,", "1.5,5,"], 1):
        write(f"in/2026-03-0{day}.csv", f"id,t,x\n{line}\n7,,\n")
        write(f"skip/2026-03-0{day}.csv", "id\n7\n")
    tables = {
        name: {"source": f"{name}/{{date}}.csv", "schedule": "daily", "monitors": [NULLS]} for name in ("in", "skip")
    }
    tables["in"]["where"] = "id NOT IN (SELECT id FROM skip)"
    write("fieldhealth.yaml", json.dumps({"tables": tables}))
    for day in (2, 3, 4):
        fh.Project.load().run("in", at=f"2026-03-0{day}")
    Path("in/2026-03-01.csv").unlink()
    with pytest.warns(UserWarning) as said:
        assert fh.Project.load().failing_rows(1).rows() == [
            ("9007199254740993", "2026-01-01", None),
            ("1.5", "5", None),
        ]
    assert [str(each.message)[:24] for each in said] == ["left out: no data at in/", "the scans counted 3 fail"]


def test_an_infinite_group_has_its_rows(table):
    table.define(NULLS, group_by="g").day(1, g=[1, float("inf")][::-1], x=[None, 1])
    assert fh.Project.load().failing_rows(1).height == 1


def test_all_the_rows_of_all_its_windows_are_exported(table, cli):
    table.define(NULLS, timestamp="ts", schedule="daily", group_by="g", samples=1)
    table.fill(
        ts=[date(2026, 3, day) for day in (1, 2, 2, 2, 3, 3, 4)], g=[*"aaabaaa"], x=[None] * 5 + [1, None], id=range(7)
    )
    table.run("2026-03-03"), table.run("2026-03-04")
    assert cli("incidents", "rows", "1", "-o", "bad.parquet").stdout == "Wrote 3 rows to bad.parquet.\n"
    assert pl.read_parquet("bad.parquet").equals(pl.read_parquet("t.parquet")[[1, 2, 4]])
    cli("incidents", "rows", "2", "-o", "bad.jsonl")
    assert pl.read_ndjson("bad.jsonl")["id"].to_list() == [3]


def test_in_a_csv_text_stays_text_and_keeps_its_spelling(table, write):
    write("t.csv", 'x,=h,n\n,"=SUM(A1)",-1.50\n,@a,\n,-2+3,2\n," +b",3\n,"\tc",4\n1,ok,5\n')
    table.define(NULLS, source="t.csv").run()
    assert fh.Project.load().export_rows(1, "out.csv") == {"rows": 5, "notes": []}
    with open("out.csv", newline="") as file:  # noqa: PTH123
        header, *found = csv.reader(file)
    assert header == ["x", "'=h", "n"] and found[0][2] == "-1.50"
    assert [row[1] for row in found] == ["'=SUM(A1)", "'@a", "'-2+3", "' +b", "'\tc"]


def test_any_type_can_be_sampled_and_exported(table):
    odd = {
        "list": [[1]],
        "struct": [{"a": "=1"}],
        "bytes": [b"\0"],
        "span": pl.Series([5], dtype=pl.Duration),
        "^x$": ["a"],
    }
    table.define(NULLS, key=list(odd)).day(1, x=[None], **odd)
    assert list(table.store.incident(1)["samples"][0]) == [*odd, "x"]
    assert [fh.Project.load().export_rows(1, f"out.{kind}")["rows"] for kind in ("csv", "json", "parquet")] == [1] * 3


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("1 -o in/t.parquet", "part of a table's source"),
        ("1 -o in/new.parquet", "part of a table's source"),
        ("1 -o out.txt", "cannot tell a format"),
        ("1 -o missing/out.csv", "cannot write"),
        ("2 -o out.csv", "no single row is at fault"),
        ("3 -o out.csv", "not about rows"),
    ],
)
def test_an_export_that_cannot_be_is_refused(table, cli, write, arguments, says):
    write("in/.keep", "")
    pl.DataFrame({"x": [None, 1]}).write_parquet("in/t.parquet")
    table.define(NULLS, {"test": "average", "column": "x", "min": 5}, NULLS | {"column": "y"}, source="in").run()
    done = cli("incidents", "rows", *arguments.split())
    assert done.exit_code == 2 and says in done.stderr


def test_split_of_a_text_file_changes_no_value_that_no_monitor_reads(write):
    header, row = (
        "id,phone,ip,sku,born,code,day,price,price",
        "1,+4917,192.168.100.200,12E3,3/13/55,250.10,2026-03-01,1.50,2",
    )
    write("in.csv", f"{header}\n{row}\n")
    good, _ = fh.split("in.csv", [fh.Unique("id")])
    assert good.row(0) == (1, *row.split(",")[1:6], date(2026, 3, 1), "1.50", 2)
    assert fh.split("in.csv", [fh.Min("code", min=0)])[0]["code"].item() == 250.1


def test_an_export_of_json_gives_its_records_back(table, write):
    records = [{"x": None, "user": {"id": 1}, "tags": [], "v": "1.10"}, {"x": 1, "user": None, "tags": [2], "v": "1.1"}]
    write("t.jsonl", "\n".join(map(json.dumps, records)))
    table.define(NULLS, {"test": "null", "column": "user.id"}, source="t.jsonl").run()
    for incident, record in enumerate(records, 1):
        fh.Project.load().export_rows(incident, "out.jsonl")
        assert json.loads(Path("out.jsonl").read_text()) == record


def test_a_query_that_returns_one_row_for_many_is_no_sign_of_a_changed_source(table):
    table.define({"test": "custom_sql", "sql": "SELECT x FROM t GROUP BY x HAVING count(*) > 1"}).fill(
        x=[1, 1, 2]
    ).run()
    assert fh.Project.load().export_rows(1, "out.csv") == {"rows": 2, "notes": []}
    assert "other rows" not in fh.Project.load().explain(1)["text"]


def test_an_export_of_files_that_disagree_on_what_is_an_object(table, write):
    table.define(NULLS, source="d/{date}.jsonl", schedule="daily")
    for day, value in enumerate([{"a": 1}, "[urgent] call"], 1):
        write(f"d/2026-03-0{day}.jsonl", json.dumps({"x": None, "o": value, "at": "2026-03-01T10:00+02:00"}))
        table.run(f"2026-03-0{day + 1}")
    assert fh.Project.load().failing_rows(1)["at"].to_list() == ["2026-03-01T10:00+02:00"] * 2
    fh.Project.load().export_rows(1, "out.json")
    assert [row["o"] for row in json.loads(Path("out.json").read_text())] == ['{"a": 1}', "[urgent] call"]


def test_samples_and_exports_keep_the_order_of_the_files(table):
    data = pl.DataFrame({"id": range(60_000)}).with_columns(at=date(2026, 3, 1), x=pl.lit(None, pl.Int64))
    Path("t").mkdir()
    for number, part in enumerate(data.iter_slices(2_000)):
        part.write_parquet(f"t/{number:02}.parquet", row_group_size=100)
    table.define(NULLS, source="t", key="id", timestamp="at", schedule="daily").run("2026-03-02")
    assert [row["id"] for row in table.store.incident(1)["samples"]] == [0, 1, 2, 3, 4]
    assert fh.Project.load().failing_rows(1)["id"].equals(data["id"])
