import uuid
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest

import fieldhealth as fh


def save(path, **columns):
    pl.DataFrame(columns).write_parquet(path, mkdir=True)


@pytest.mark.parametrize("source", ["lake", "lake/", "lake/*", "lake/*/*.parquet", "lake/**/*.parquet", "lake/**"])
def test_hive_folders_give_columns(source, write):
    save("lake/day=2026-03-01/part.parquet", x=[1, 2])
    save("lake/day=2026-03-02/part.parquet", x=[7])
    write("lake/_SUCCESS", "")
    write("lake/day=2026-03-02/.part.parquet.crc", "")
    monitors = fh.Null("x"), fh.Max("x", min=0, timestamp="day", schedule="daily")
    assert [(result.rows, result.value) for result in fh.scan(source, monitors, at="2026-03-02")] == [(3, 0), (2, 2)]


@pytest.mark.parametrize("source", ["lake", "lake/**/*.parquet"])
def test_unfinished_work_is_left_out(source):
    save("lake/part.parquet", x=[1])
    save("lake/_temporary/0/part.parquet", x=[1])
    assert fh.scan(source, fh.Unique("x")).ok


def test_other_files_in_a_folder_are_named(write):
    save("lake/a.parquet", x=[1])
    write("lake/notes.txt", "")
    assert fh.scan("lake", fh.Null("x")).notes == ["data: left out 1 file of another kind, such as notes.txt"]


def test_csv_files_are_matched_by_column_name_and_typed_together(write):
    write("a.csv", "id,x\n1,2\n")
    write("b.csv", "X,id\n2.5,2\n")
    assert fh.scan("*.csv", fh.Max("x", min=0)).results[0].value == 2.5
    write("c.csv", "id\n3\n")
    lacking, sound = fh.scan("*.csv", [fh.Max("x", min=0), fh.Max("id", min=0)])
    assert ('c.csv has no column "x"' in lacking.message, sound.value) == (True, 3)


def test_a_parquet_file_that_lacks_the_column_is_not_skipped():
    save("a.parquet", x=[1], y=[1])
    save("b.parquet", y=[1])
    assert [result.status for result in fh.scan("*.parquet", [fh.Null("x"), fh.Null("y")])] == ["failed", "passed"]


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("nope.parquet", "no data at nope.parquet"),
        ("nope/*.csv", "no data at nope/*.csv"),
        ("junk.parquet", "cannot read junk.parquet"),
        ("junk.*", "cannot be read as csv and parquet"),
        ("delta", "cannot read delta"),
        ("delta/*.parquet", "Delta table"),
    ],
)
def test_a_source_that_cannot_be_read_is_an_error(write, source, says):
    write("junk.parquet", "junk")
    write("junk.dat", "x\n1\n")
    save("delta/part.parquet", x=[1])
    Path("delta/_delta_log").mkdir()
    report = fh.scan(source, fh.Null("x"))
    assert report.exit_code == 2
    assert says in report.results[0].message


def test_format_names_what_the_ending_does_not(write):
    write("export.dat", "x\n1\n")
    assert fh.scan(fh.Source("export.dat", format="csv"), fh.Null("x")).ok


def test_a_folders_name_never_replaces_a_column_of_the_file():
    save("lake/x=1/g=a b/part.parquet", x=[5, None])
    save("lake/x=2/g=c/part.parquet", x=[6])
    assert {result.group["g"]: result.value for result in fh.scan("lake", fh.Null("x", group_by="g"))} == {
        "a b": 1,
        "c": 0,
    }


@pytest.mark.parametrize(
    ("folders", "groups"),
    [
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["2", "__HIVE_DEFAULT_PARTITION__"], [2, None]),
    ],
)
def test_partitions_that_differ_stay_apart(folders, groups):
    for name in folders:
        save(f"lake/g={name}/part.parquet", x=[1])
    assert [result.group["g"] for result in fh.scan("lake", fh.Null("x", group_by="g"))] == groups


@pytest.mark.parametrize(
    ("folders", "groups"),
    [
        (["my%20key=a", "my%20key=b%2Fc"], ["a", "b/c"]),
        (["my key=1", "my key=2/other=1", "plain"], [1, 2, None]),
        (["my key=0/my key=a=b", "my key=0/my key=b*"], ["a=b", "b*"]),
        (["my key=1", "my key=nan"], ["1", "nan"]),
    ],
)
def test_uneven_hive_layouts(folders, groups):
    for name in folders:
        save(f"lake/{name}/part.parquet", x=[1])
    assert [result.group["my key"] for result in fh.scan("lake", fh.Null("x", group_by="my key"))] == groups


def test_folders_outside_the_window_are_not_opened(write):
    save("lake/day=2026-03-01/part.parquet", x=[1])
    write("lake/day=2026-03-02/part.parquet", "junk")
    assert fh.scan("lake", fh.Null("x", timestamp="day", schedule="daily"), at="2026-03-02").ok


def test_parquets_uuid_type_is_text():
    key = uuid.uuid4()
    columns = {"id": pa.array([key.bytes], pa.uuid()), "raw": pa.array([key.bytes], pa.binary(16))}
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as cursor:
        cursor.from_arrow(pa.table(columns)).write_parquet("t.parquet")
    typed, raw = fh.scan("t.parquet", [fh.Uuid("id", group_by="id"), fh.Uuid("raw")])
    assert (typed.status, typed.group, raw.status) == ("passed", {"id": str(key)}, "error")


@pytest.mark.parametrize("setting", [{"format": ["csv"]}, {"delimiter": [","]}, {"encoding": "hex"}])
def test_a_setting_of_the_wrong_kind_is_a_config_error(setting):
    with pytest.raises(fh.ConfigError):
        fh.Source("t.csv", **setting)


@pytest.mark.parametrize("url", ["lake://ann:secret@bucket/t.csv", "ann:secret@bucket/t.csv"])
def test_a_url_that_is_no_database_is_refused_and_not_shown(url):
    [result] = fh.scan(url, fh.Null("x"))
    assert "a URL of a kind that cannot be read" in result.message
    assert "secret" not in result.message and "bucket" not in result.message
