"""The same rows in every format."""

import gzip
import json
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import fieldhealth as fh

ROWS = pl.DataFrame(
    {
        "zip": ["00123", None, "1"],
        "x": [0.1234567890123, 2.0, None],
        "n": [2**40, 1, 1],
        "day": [date(2026, 3, 1), date(2026, 3, 2), date(2026, 3, 2)],
        "ts": [datetime(2026, 3, 1, 23, 59), datetime(2026, 3, 2), datetime(2026, 3, 2, 5)],
    }
)
MONITORS = [
    fh.Null("zip"),
    fh.Regex("zip", r"\d{5}"),
    fh.Min("x", min=0),
    fh.Max("n", min=0),
    fh.Unique("n", timestamp="day", schedule="daily"),
    fh.Volume(min=0, timestamp="ts", schedule="daily"),
]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


WRITERS = {
    "t.tsv": lambda path: ROWS.write_csv(path, separator="\t"),
    "t.txt": ROWS.write_csv,
    "t.jsonl": ROWS.write_ndjson,
    "t.jsonl.gz": lambda path: Path(path).write_bytes(gzip.compress(ROWS.write_ndjson().encode("utf-8-sig"))),
    "t.json": ROWS.write_json,
    "api.json": lambda path: Path(path).write_text(
        json.dumps({"n": 3, "data": ROWS.to_dicts()}, default=str, indent=2)
    ),
    "t.xlsx": lambda path: workbook(path, About=[["Read me"]], Data=[["Title"], [], ROWS.columns, *ROWS.rows(), []]),
    "t.arrow": ROWS.write_ipc,
    "t.arrows": ROWS.write_ipc_stream,
    "no ending": ROWS.write_parquet,
    "delta": ROWS.write_delta,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_numbers(name):
    WRITERS[name](name)
    assert [result.value for result in fh.scan(name, MONITORS, at="2026-03-03")] == [1, 1, 0.1234567890123, 2**40, 1, 2]


@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz", "t.json", "t.xlsx", "t.arrow", "no ending"])
def test_a_file_that_is_cut_off_is_named(name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:-9])
    [result] = fh.scan(name, fh.Null("zip"))
    assert result.status == "error" and name in result.message


@pytest.mark.parametrize("name", ["t.tsv", "t.jsonl", "no ending"])
def test_standard_input(table, name):
    WRITERS[name](name)
    table.define({"test": "null", "column": "zip"}, key="n")
    command = [sys.executable, "-m", "fieldhealth", "run", "--source", "-"]
    assert subprocess.run(command, input=Path(name).read_bytes(), capture_output=True).returncode == 1
    assert table.store.incident(1)["samples"] == [{"n": 1, "zip": None}]


def test_a_sheet_is_chosen_by_name_and_a_late_word_in_it_is_shown():
    workbook("t.xlsx", A=[["x"], [1]], B=[["x"], *[[2]] * 2_000, ["many"]])
    report = fh.scan("t.xlsx", fh.Max("x", min=0))
    assert report.results[0].value == 1 and 'read the sheet "A"' in report.notes[0]
    assert '"many"' in fh.scan(fh.Source("t.xlsx", sheet="B"), fh.Max("x", min=0)).results[0].message
    assert "The sheets are: A, B" in fh.scan(fh.Source("t.xlsx", sheet="Z"), fh.Null("x")).results[0].message


def test_every_json_record_counts_and_keeps_its_digits(write):
    write("t.jsonl", '{"id": 9007199254740993}\n' * 300 + '{"id": 0.5, "late": NaN}\n{"id": "x", "late": 1}\n')
    assert [result.value for result in fh.scan("t.jsonl", [fh.Null("late"), fh.Unique("id")])] == [301, 299]


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.arrow", "frame"])
def test_a_field_of_a_struct_is_a_column(name):
    frame = pl.DataFrame({"a.b": [1, 1, 1], "a": [{"b": None, "c": {"zip": "1"}}, {"b": 2, "c": None}, None]})
    {"t.parquet": frame.write_parquet, "t.jsonl": frame.write_ndjson, "t.arrow": frame.write_ipc}.get(name, str)(name)
    report = fh.scan(frame if name == "frame" else name, [fh.Null("a.c.zip"), fh.Null("a.b"), fh.Null("a.z")])
    assert [result.value for result in report] == [2, 0, None]


@pytest.mark.parametrize(("ending", "method"), [("parquet", "write_parquet"), ("arrow", "write_ipc")])
def test_the_damaged_file_is_named(ending, method):
    for name in "ac":
        getattr(pl.DataFrame({"x": [1]}), method)(f"{name}.{ending}")
    Path(f"b.{ending}").write_bytes(b"torn")
    assert f"cannot read b.{ending}" in fh.scan(f"*.{ending}", fh.Max("x", min=0)).results[0].message


@pytest.mark.parametrize("delta", [True, False])
def test_a_days_window_opens_only_that_days_files(delta):
    if delta:
        ROWS.write_delta("lake", delta_write_options={"partition_by": "day"})
    else:
        ROWS.drop("day").head(1).write_parquet("lake/day=2026-03-01/a.parquet", mkdir=True)
        ROWS.drop("day").tail(2).write_parquet("lake/day=2026-03-02/a.parquet", mkdir=True)
    for file in Path("lake/day=2026-03-01").iterdir():
        file.write_bytes(b"torn")
    assert fh.scan("lake", MONITORS[4], at="2026-03-03").results[0].rows == 2


def test_rows_deleted_from_a_delta_table_are_gone():
    ROWS.write_delta("lake")
    DeltaTable("lake").delete("n = 1")
    assert fh.scan("lake", fh.Volume(min=0)).results[0].value == 1


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("delta", "deltalake", "delta"), ("t.xlsx", "python_calamine", "excel")]
)
def test_a_missing_extra_names_its_install_command(monkeypatch, name, module, extra):
    WRITERS[name](name)
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install "fieldhealth[{extra}]"' in fh.scan(name, fh.Null("x")).results[0].message


def test_sparks_far_timestamps_keep_their_year():
    stamps = pa.table({"ts": [datetime(9999, 12, 31), datetime(3000, 1, 1)]})
    with pq.ParquetWriter("t.parquet", stamps.schema, use_deprecated_int96_timestamps=True, store_schema=False) as file:
        file.write_table(stamps)
        file.add_key_value_metadata({"org.apache.spark.version": "4"})
    assert [result.group["ts"].year for result in fh.scan("t.parquet", fh.Null("ts", group_by="ts"))] == [3000, 9999]


@pytest.mark.parametrize("name", ["codes.jsonl", "codes.xlsx", "codes.csv"])
def test_text_that_would_change_as_numbers_stays_text_but_for_numeric_tests(name):
    codes = pl.DataFrame({"v": ["1.1", "1.10", "2.5"]})
    codes.write_ndjson("codes.jsonl"), codes.write_csv("codes.csv")
    book = openpyxl.Workbook()
    for row in (codes.columns, *codes.rows()):
        book.active.append(row)
    book.save("codes.xlsx")
    monitors = [fh.Unique("v"), fh.Values("v", ["1.1", "2.5"]), fh.Volume(min=0, where="v = '1.10'")]
    monitors += [fh.Max("v", max=3), fh.Null("v", group_by="v")]
    report = fh.scan(fh.Source(name, text=["v"] * name.endswith("csv")), monitors)
    assert [it.value for it in report][:4] == [0, 1, 1, 2.5]
    assert [it.group["v"] for it in report if it.group] == codes["v"].to_list()


@pytest.mark.parametrize("prices", [["10.25", "9.50"], ["10.25", "9"], ["1,010.50", "9.00"], ["10.25", 9.5]])
def test_amounts_in_quotes_are_numbers(write, prices):
    write("t.jsonl", "\n".join(json.dumps({"p": price}) for price in prices))
    assert fh.scan("t.jsonl", fh.Volume(min=0, where="p > 10")).results[0].value == 1


def test_a_column_of_text_that_is_gone_breaks_no_other_monitor(write):
    write("t.csv", "id\n1\n")
    assert fh.scan(fh.Source("t.csv", text="code"), fh.Null("id")).ok
