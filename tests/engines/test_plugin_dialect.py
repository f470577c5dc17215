"""A dialect that one file outside the package adds works wherever a built-in one does."""

import subprocess
import sys
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.patterns.portable import Flavour
from fieldhealth.sql import dialects
from fieldhealth.sql.dialects.sqlite import Sqlite
from tests.servers import to_sqlite


class Pocket(Sqlite):
    """It is reached by a name, as a server is, and has a regex flavour and a refused function of its own."""

    is_file = False
    regex_flavour = Flavour(code_point=r"\U{:08x}", end=r"(?!(?s:.))", max_repeat=2)
    refused_functions = f"{Sqlite.refused_functions}|randomblob"

    def __init__(self, url):
        super().__init__(Path(f"{url.removeprefix('pocket://')}.db"))


POCKET = dialects.Dialect(Pocket, schemes=("pocket",))
URL = "pocket://shop"
ORDERS = {
    "id": [1, 2, 2, 4, 5],
    "code": ["éé-123", "ab-123\n", None, "ab-1234", "cd-456"],
    "region": ["north", "north", "south", "south", "south"],
    "made": [datetime(2026, 3, day, 12) for day in (1, 1, 1, 2, 2)],
}
PATTERN = r"\w+-\d{3}"


@pytest.fixture(autouse=True)
def pocket():
    to_sqlite(pl.DataFrame(ORDERS), "t")
    dialects.register_dialect(POCKET)
    yield
    dialects.unregister_dialect(POCKET)


def test_it_can_be_scanned():
    monitors = [fh.Null("code"), fh.Unique("id"), fh.Regex("code", PATTERN)]
    monitors.append(fh.Volume(min=0, timestamp="made", schedule="daily"))
    assert [result.value for result in fh.scan(URL, monitors, table="t", at="2026-03-02")] == [1, 1, 2, 3]
    by_region = fh.scan(URL, fh.Null("code", group_by="region"), table="t")
    assert {result.group["region"]: result.value for result in by_region} == {"north": 0, "south": 1}


def test_it_can_be_the_source_of_a_project(table):
    monitors = [
        {"test": "null", "column": "code"},
        {"test": "unique", "column": "id"},
        {"test": "regex", "column": "code", "pattern": PATTERN},
        {"test": "volume", "min": 1, "group_by": "region", "where": "length(region) = 5"},
    ]
    table.define(*monitors, source=URL, timestamp="made", schedule="daily", key="id")
    assert fh.Project.load().validate() == []
    report = table.run("2026-03-02")
    assert [result.value for result in report] == [1, 1, 1, 2, 1]
    assert fh.Project.load().failing_rows(report.results[2].incident)["code"].to_list() == ["ab-123\n"]


def test_it_refuses_its_own_functions(table):
    where = "randomblob(1) IS NOT NULL"
    assert fh.scan("shop.db", fh.Null("id", where=where), table="t").ok
    assert "calls randomblob" in fh.scan(URL, fh.Null("id", where=where), table="t").results[0].message
    table.define({"test": "null", "column": "id", "where": where}, source=URL)
    assert "calls randomblob" in str(fh.Project.load().validate(offline=True)[0])
    assert "calls randomblob" in table.run().results[0].message


def test_the_registry_lists_it():
    assert "pocket" in dialects.schemes() and dialects.plugin_modules() == [__name__]
    assert "pocket://" in fh.scan("nothing://shop", fh.Null("id")).results[0].message


def test_a_scheme_has_only_one_dialect():
    with pytest.raises(fh.ConfigError, match="another dialect has the scheme sqlite://"):
        dialects.register_dialect(dialects.Dialect(Pocket, schemes=("sqlite",)))


@pytest.mark.parametrize(
    ("action", "unused"),
    [
        ("fh.scan('t.csv', fh.Null('id'))", ["sqlglot", "psycopg", "pyspark", "fieldhealth.sql.dialects.base"]),
        ("fh.Project.load().validate(offline=True)", ["psycopg", "pyspark", "fieldhealth.sql.dialects.spark"]),
    ],
)
def test_a_dialect_and_its_driver_are_imported_only_when_used(table, write, action, unused):
    write("t.csv", "id\n1\n")
    table.define({"test": "null", "column": "id", "where": "id > 0"}, source="postgresql://127.0.0.1/shop")
    script = f"import sys, fieldhealth as fh; {action}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(unused) & set(imported.split())
