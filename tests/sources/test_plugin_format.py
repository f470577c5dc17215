"""A file format is added from one file outside the package."""

import json
import runpy
from pathlib import Path

import jsonschema
import pytest

import fieldhealth as fh
from fieldhealth.sources import FileFormat, format_modules, register_format
from fieldhealth.sources.formats import FILE_FORMATS

PLUGIN = '''
    """Meter readings: a first line that says METER, and then a time and a number on each line."""

    import polars as pl

    from fieldhealth.sources import FileFormat, lazy_reader, register_format


    def scan(file):
        with open("reads.log", "a") as log:
            print(file.name, file=log)
        rows = [line.split(" ") for line in file.read_text().splitlines()[1:]]
        frame = pl.LazyFrame(rows, schema={"ts": pl.String, "kwh": pl.String}, orient="row")
        return frame.select(pl.col("ts").str.to_datetime("%FT%T"), pl.col("kwh").cast(pl.Int64, strict=False))


    register_format(FileFormat("meter", endings=(".mtr",), first_bytes=(b"METER",), reader=lazy_reader(scan)))
'''
MONDAY = "METER\n2026-03-02T06:00:00 10\n2026-03-02T18:00:00 ?\n"
TUESDAY = "METER\n2026-03-03T06:00:00 30\n"


@pytest.fixture(autouse=True)
def plugin(write):
    write("meters.py", PLUGIN)
    runpy.run_path("meters.py", run_name="meters")
    yield
    del FILE_FORMATS["meter"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mtr", {}), ("a.unknown", {}), ("a.csv", {"format": "meter"}), ("a.csv", {"format": "mtr"})],
)
def test_a_file_is_known_by_its_ending_its_first_bytes_or_the_setting(write, name, options):
    write(name, MONDAY)
    results = fh.scan(fh.Source(name, **options), [fh.Null("kwh"), fh.Max("kwh", max=20)])
    assert [(result.status, result.value) for result in results] == [("failed", 1), ("passed", 10)]


def test_a_folder_has_windows_and_partitions(write):
    write("meters/site=north/1.mtr", MONDAY)
    write("meters/site=south/2.mtr", TUESDAY)
    by_site = fh.scan("meters", fh.Max("kwh", max=20, group_by="site"))
    assert {result.group["site"]: result.value for result in by_site} == {"north": 10, "south": 30}
    [tuesday] = fh.scan("meters", fh.Null("kwh", timestamp="ts", schedule="daily"), at="2026-03-04")
    assert (tuesday.status, tuesday.rows) == ("passed", 1)


def test_a_project_and_its_json_schema_know_the_format(write, cli):
    write("meters/1.mtr", MONDAY)
    write("meters/2.mtr", TUESDAY)
    monitors = [{"test": "max", "column": "kwh", "max": 20}]
    tables = {
        "all": {"source": {"path": "meters", "format": "meter"}, "monitors": monitors},
        "monday": {"source": "meters/1.mtr", "monitors": monitors},
    }
    write("fieldhealth.yaml", json.dumps({"tables": tables}))
    assert {result.table: result.value for result in fh.Project.load().run()} == {"all": 30, "monday": 10}

    schema = jsonschema.Draft202012Validator(json.loads(cli("schema").stdout))
    assert schema.is_valid({"tables": tables})
    tables["all"]["source"]["format"] = "metre"
    assert not schema.is_valid({"tables": tables})


def test_a_run_with_training_opens_its_source_once(write, table):
    write("a.mtr", MONDAY + TUESDAY.removeprefix("METER\n"))
    monitors = {"test": "volume", "auto": True}, {"test": "max", "column": "kwh", "max": 30}
    table.define(*monitors, source="a.mtr", timestamp="ts", schedule="daily", samples=0)
    assert [result.status for result in table.run("2026-03-04")] == ["learning", "passed"]
    assert Path("reads.log").read_text() == "a.mtr\n"


def test_the_schedulers_workers_know_the_format(write, table, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write("a.mtr", MONDAY)
    table.define({"test": "null", "column": "kwh"}, source="a.mtr", timestamp="ts", schedule="daily")
    assert [(result.status, result.value) for result in fh.Scheduler().once("2026-03-03")] == [("failed", 1)]


def test_messages_name_the_format_and_the_damaged_file(write):
    with pytest.raises(fh.ConfigError, match="'arrow', 'meter', 'delta' or 'iceberg'"):
        fh.Source("meters", format="metre")
    assert ".mtr" in fh.scan("meters", fh.Null("kwh")).results[0].message
    write("meters/1.mtr", MONDAY)
    write("meters/2.mtr", "METER\ntoo many fields\n")
    assert "cannot read 2.mtr" in fh.scan("meters", fh.Null("kwh")).results[0].message


def test_the_module_is_listed_and_cannot_take_the_name_of_another_format():
    assert format_modules() == ["meters"]
    with pytest.raises(ValueError, match="csv was already registered"):
        register_format(FileFormat("csv", (), (), FILE_FORMATS["meter"].reader))
