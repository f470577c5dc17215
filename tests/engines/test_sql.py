import subprocess
import sys
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh

DUCKDB_ONLY = pytest.mark.not_on("sqlite", "servers", "spark")
DATA = {"n": [1, 2, 3, 4, None], "s": ["a", "b", "it's", None, "e"], "f": [1.0, float("nan"), 200.0, None, 5.0]}


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("n > 2", 2),
        pytest.param("N > 2", 2, marks=pytest.mark.not_on("clickhouse")),
        ("n > 2 -- a comment", 2),
        pytest.param("s = 'it''s' OR data.n = 1", 2, marks=pytest.mark.not_on("spark")),
        pytest.param("regexp_matches(s, '^[ab]$')", 2, marks=DUCKDB_ONLY),
        ("f > 100", 1),
        ("f IS NULL", 2),
        ("n > (SELECT avg(n) FROM data)", 2),
        pytest.param("COLUMNS(*) IS NOT NULL", 2, marks=DUCKDB_ONLY),
        pytest.param("s.upper() = 'A'", 1, marks=DUCKDB_ONLY),
        pytest.param("(to_json(data) ->> 's') = 'a'", 1, marks=DUCKDB_ONLY),
        ("true", 5),
    ],
)
def test_where_keeps_the_rows_for_which_it_is_true(scan, tiny_batches, where, rows):
    [result] = scan(pl.concat([pl.DataFrame(DATA)] * 3), fh.Null("n", where=where))
    assert result.rows == 3 * rows


def test_a_subquery_keeps_each_verdict_with_its_row():
    data = pl.select(n=pl.int_range(300_000).shuffle(1))
    [result] = fh.scan(data, fh.Max("n", min=0, where="n IN (SELECT n FROM data WHERE n < 1000)"))
    assert (result.rows, result.value) == (1000, 999)


@pytest.mark.parametrize(
    "where",
    [
        "nope > 1",
        "n >",
        "n > 1) OR (true",
        "true; DROP VIEW data",
        "n > avg(n)",
        "row_number() OVER () < 3",
        "s::INT > 1",
        "n IN (SELECT * FROM 'secret.csv')",
        "EXISTS (SELECT * FROM read_text('secret.csv'))",
    ],
)
def test_bad_sql_is_an_error_of_its_monitor_alone(where):
    Path("secret.csv").write_text("n\n1\n")
    broken, sound = fh.scan(pl.DataFrame(DATA), [fh.Null("n", where=where), fh.Null("s", max=1)])
    assert (broken.status, sound.status) == ("error", "passed")
    assert broken.message.startswith("FH-SQL-001 the where filter")


def test_a_filter_works_on_an_empty_column_of_no_type():
    data = pl.DataFrame({"a": [None, None], "b": [1, 2]})
    [result] = fh.scan(data, fh.Null("b", where="a > 5 OR lower(a) = 'x' OR b = 2"))
    assert result.rows == 1


def test_a_filter_that_keeps_nothing_is_no_data():
    report = fh.scan(pl.DataFrame(DATA), fh.Null("n", where="n > 9"))
    assert (report.exit_code, report.results[0].message) == (1, "no row passes the where filter")


def test_a_subquery_can_name_another_table_of_the_project(write):
    write("a.csv", "id,who\n1,7\n2,8\n3,9\n")
    write("b.csv", "id,vip\n7,1\n8,0\n9,1\n")
    write(
        "fieldhealth.yaml",
        """
        tables:
          a: {source: a.csv, monitors: [{test: null, column: id, where: "who IN (SELECT id FROM b WHERE vip = 1)"}]}
          b: {source: b.csv, monitors: [{test: null, column: id}]}
        """,
    )
    assert fh.Project.load().run("a").results[0].rows == 2


@pytest.mark.parametrize("sql", ["strptime(day, '%d.%m.%Y')", "strptime(day, '%d.%m.%Y')::DATE", "local::TIMESTAMPTZ"])
@DUCKDB_ONLY
def test_a_timestamp_can_be_computed(scan, sql):
    local = [datetime(2026, 3, 1, 23, 30), datetime(2026, 3, 2, 0, 30), None]
    data = {"day": ["01.03.2026", "02.03.2026", None], "local": local, "x": [1, 2, 4]}
    monitor = fh.Max("x", min=0, timestamp={"sql": sql}, schedule="daily", timezone="Asia/Tokyo")
    report = scan(data, monitor, at="2026-03-02")
    assert (report.results[0].rows, report.results[0].value) == (1, 1)
    assert report.notes == ["data: 1 row with a null timestamp fell in no window"]


def test_a_timestamp_must_be_a_time():
    monitors = [fh.Null("n", timestamp="s", lookback="1d"), fh.Null("s", timestamp={"sql": "n + 1"}, lookback="1d")]
    column, computed = fh.scan(pl.DataFrame(DATA), monitors)
    assert "holds text, not dates or timestamps" in column.message
    assert "gives Int64, not a date or timestamp" in computed.message


def test_a_process_that_has_checked_sql_can_fork():
    script = "import os, sys, polars as pl, fieldhealth as fh"
    script += "; assert fh.scan(pl.DataFrame({'n': [1]}), fh.Null('n', where='n > 0')).ok; child = os.fork()"
    script += "; sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0
