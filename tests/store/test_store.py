import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh

NULLS = {"test": "null", "column": "x"}


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("value", [2**53 + 1, 2**64 - 1, Decimal("1234567890123456789.0123"), 0.1, float("inf")])
def test_values_and_bounds_keep_every_digit(table, value):
    bound = 2**70 + 1
    table.define({"test": "max", "column": "x", "max": bound}).fill(x=[value]).run()
    [row] = table.store.history()
    assert (row["value"], type(row["value"]), row["upper"]) == (value, type(value), bound)
    assert table.store.sql("SELECT value_text AS text FROM results") == [{"text": str(value)}]


def test_a_new_store_is_announced_once_and_is_one_file_in_wal_mode(table):
    table.define(NULLS).fill(x=[1])
    assert [len(table.run().notes) for _ in range(2)] == [1, 0]
    assert [path.name for path in Path(".fieldhealth").iterdir()] == ["store.db"]
    assert execute(table.store.path, "PRAGMA journal_mode") == [("wal",)]


def test_a_dry_run_reads_history_and_writes_nothing(table):
    table.define({"test": "cardinality", "column": "x", "window": 2}, schedule="external").fill(x=[1])
    assert table.run(dry_run=True).status == "learning"
    assert (table.store.history(), Path(".fieldhealth").exists()) == ([], False)
    table.day(1, x=[1]), table.day(2, x=[1])
    before = table.store.path.read_bytes()
    assert table.fill(x=[1, 2]).run("2026-03-03", dry_run=True).status == "failed"
    assert table.store.path.read_bytes() == before


def test_a_scan_is_one_transaction(table):
    table.define(NULLS).fill(x=[1]).run()
    execute(table.store.path, "CREATE TRIGGER late BEFORE INSERT ON results BEGIN SELECT raise(FAIL, 'no'); END")
    with pytest.raises(fh.StoreError):
        table.fill(x=[1, None]).run()
    assert (len(table.store.history()), table.store.incidents()) == (1, [])
    assert table.store.sql("SELECT count(*) AS n FROM scans") == [{"n": 1}]


def test_runs_at_once_on_a_new_store_count_each_scan_once(table):
    table.define(NULLS, schedule="external").fill(x=[1, None])
    command = [sys.executable, "-m", "fieldhealth", "run", "--at", "2026-03-01"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(4)]
    assert [run.wait() for run in runs] == [1] * 4
    assert (len(table.store.history()), [row["occurrences"] for row in table.store.incidents()]) == (1, [1])


def test_a_newer_format_is_refused_by_name(table):
    table.define(NULLS).fill(x=[1]).run()
    execute(table.store.path, "PRAGMA user_version = 99")
    with pytest.raises(fh.StoreError, match="format 99, newer than this release's 2"):
        table.run()


def test_a_file_that_is_no_store_is_left_as_it_is(write):
    write("text.db", "not a database, but a long enough note that SQLite has to read a header")
    execute("other.db", "CREATE TABLE theirs (x)")
    for name in ("text.db", "other.db"):
        before = Path(name).read_bytes()
        with pytest.raises(fh.StoreError, match=name):
            fh.scan(pl.DataFrame({"x": [1]}), fh.Null("x"), table="t", store=name)
        assert Path(name).read_bytes() == before


def test_a_locked_store_is_a_clear_error(table, tune):
    table.define(NULLS).fill(x=[1]).run()
    tune(store_lock_seconds=0)
    with closing(sqlite3.connect(table.store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert len(table.store.history()) == 1
        with pytest.raises(fh.StoreError, match="locked"):
            table.run()


def test_no_row_value_or_filter_is_stored(table):
    monitors = (
        {"test": "max", "column": "x", "max": 1},
        NULLS | {"where": "x::INT > 1"},
        {"test": "email", "column": "x", "samples": 0},
    )
    report = table.define(*monitors, where="x != 'private-filter'").fill(x=["private-value"]).run()
    assert ["private-value" in result.message for result in report] == [True, True, False]
    assert b"private" not in table.store.path.read_bytes()


@pytest.mark.parametrize(
    "query", ["DELETE FROM results", "SELECT 1; SELECT 2", "COPY scans TO 'x'", "FROM 't.parquet'", ""]
)
def test_sql_can_only_read_its_own_tables(table, query):
    table.define(NULLS).fill(x=[1]).run()
    with pytest.raises(fh.SourceError):
        table.store.sql(query)


def test_sql_joins_the_store_with_the_projects_tables(table):
    table.define(NULLS, group_by="g").fill(g=["a", "b", "b"], x=[1, None, 2]).run()
    query = """SELECT g, count(*) AS n, any_value(i.status) AS status FROM t
               JOIN results AS r ON (r."group" ->> 'g') = t.g JOIN incidents AS i ON i.id = r.incident GROUP BY g"""
    assert fh.Project.load().sql(query) == [{"g": "b", "n": 2, "status": "open"}]


def test_a_read_only_store_can_be_read_and_gets_no_files_beside_it(table, monkeypatch):
    table.define(NULLS).fill(x=[1]).run()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    assert (len(table.store.history()), table.run(dry_run=True).ok) == (1, True)
    with pytest.raises(fh.StoreError, match="read-only"):
        table.run()
    assert [path.name for path in Path(".fieldhealth").iterdir()] == ["store.db"]


def test_a_store_can_be_read_while_it_is_being_made():
    with ThreadPoolExecutor(4) as pool:
        for path in (f"{number}.db" for number in range(40)):
            writer = pool.submit(fh.scan, pl.DataFrame({"x": [1]}), fh.Null("x"), table="t", store=path)
            while not writer.done():
                assert list(pool.map(fh.Store.incidents, [fh.Store(path)] * 2)) == [[], []]
            assert writer.result().ok


@pytest.mark.parametrize(
    "command", ["report", "incidents list", "incidents ack --all", "history", "score", "monitors", "sql FROM/**/scans"]
)
def test_a_mistyped_store_is_an_error_and_never_an_empty_listing(table, cli, command):
    table.define(NULLS).fill(x=[None]).run()
    done = cli(*command.split(), "--store", "typo.db")
    assert (done.exit_code, "there is no store at" in done.output) == (2, True)
    assert not list(Path().glob("typo*")) and not list(Path().glob("*.html"))


def test_too_old_a_sqlite_is_named(table, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(fh.StoreError, match=r"needs SQLite 3\.34 or later"):
        table.define(NULLS).fill(x=[1]).run()


def test_the_stores_statements_have_no_operator_that_needs_sqlite_3_38():
    folder = Path(fh.__file__).parent / "store"
    assert [file.name for file in (*folder.glob("*.py"), folder / "schema.sql") if "->>" in file.read_text()] == []


def test_a_dry_run_does_not_wait_for_a_writer(table, tune):
    table.define({"test": "volume", "auto": True, "group_by": "x"}, schedule="external").day(1, x=[1])
    tune(store_lock_seconds=0)
    with closing(sqlite3.connect(table.store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        report = table.fill(x=[2]).run("2026-03-02", dry_run=True)
    assert [(result.group, result.value) for result in report] == [({"x": 2}, 1), ({"x": 1}, 0)]
