"""The store as a SQLite file."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.core.sqlite_uris import sqlite_uri
from tests.store.conftest import DEFAULT_FILE, execute

NULLS = {"test": "null", "column": "x"}


@pytest.fixture
def location():
    return DEFAULT_FILE


def test_a_store_is_one_file_in_wal_mode(table):
    table.define(NULLS).fill(x=[1])
    table.run()
    assert [path.name for path in Path(".fieldhealth").iterdir()] == ["store.db"]
    assert execute(table.store.path, "PRAGMA journal_mode") == [("wal",)]


def test_a_file_that_is_no_store_is_left_as_it_is(write):
    write("text.db", "not a database, but a long enough note that SQLite has to read a header")
    execute("other.db", "CREATE TABLE theirs (x)")
    for name in ("text.db", "other.db"):
        before = Path(name).read_bytes()
        with pytest.raises(fh.StoreError, match=name):
            fh.scan(pl.DataFrame({"x": [1]}), fh.Null("x"), table="t", store=name)
        assert Path(name).read_bytes() == before


def test_a_read_only_store_can_be_read_and_gets_no_files_beside_it(table, monkeypatch):
    table.define(NULLS).fill(x=[1]).run()
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    assert (len(table.store.history()), table.run(dry_run=True).ok) == (1, True)
    with pytest.raises(fh.StoreError, match="read-only"):
        table.run()
    assert [path.name for path in Path(".fieldhealth").iterdir()] == ["store.db"]


def test_too_old_a_sqlite_is_named(table, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(fh.StoreError, match=r"needs SQLite 3\.34 or later"):
        table.define(NULLS).fill(x=[1]).run()


def test_the_stores_statements_have_no_operator_that_needs_sqlite_3_38():
    folder = Path(fh.__file__).parent / "store"
    assert [file.name for file in (*folder.glob("*.py"), folder / "schema.sql") if "->>" in file.read_text()] == []


@pytest.mark.parametrize(
    ("path", "uri"),
    [
        (r"\\server\share\a b#.db", "file:////server/share/a%20b%23.db"),
        (r"C:\data\shop.db", "file:///C:/data/shop.db"),
        (r"\\?\C:\data\shop.db", "file:////%3F/C:/data/shop.db"),
    ],
)
def test_a_windows_path_is_spelled_as_sqlite_takes_it(path, uri):
    assert sqlite_uri(PureWindowsPath(path)) == uri


def test_sqlite_opens_the_uri_of_a_unc_path(tmp_path):
    """To any other system, //server/share/file is the path /server/share/file."""
    execute("shop.db", "CREATE TABLE t AS SELECT 7 AS x")
    unc = PureWindowsPath(f"/{tmp_path}/shop.db")
    assert unc.drive.startswith(r"\\")
    with closing(sqlite3.connect(f"{sqlite_uri(unc)}?mode=ro", uri=True)) as connection:
        assert connection.execute("SELECT x FROM t").fetchall() == [(7,)]
