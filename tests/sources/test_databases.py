"""What is particular to each database."""

import sqlite3
import threading
import traceback
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.sql import sandbox
from tests.servers import PASSWORD, free_port, to_duckdb_file


def values(report):
    return [result.value if result.status != "error" else result.message for result in report]


def sqlite(script):
    with closing(sqlite3.connect("a b#.sqlite")) as connection:
        connection.executescript(script)
    return "a b#.sqlite"


def test_postgres_types(postgres):
    postgres.execute("""
        DROP TABLE IF EXISTS kinds; CREATE EXTENSION IF NOT EXISTS citext;
        CREATE TABLE kinds (c citext, u uuid, j json, n numeric, p char(5), a int[], ts timestamp, b bytea, f float8);
        INSERT INTO kinds VALUES
            ('a', gen_random_uuid(), '{}', 'NaN', 'ab', '{1}', '-infinity', 'x', 5e-324),
            ('A', NULL, '{}', 1e45 + 0.5, 'abc', '{1}', 'infinity', NULL, 1.7e308),
            ('b', NULL, NULL, 2, NULL, '{2}', '2026-03-01', NULL, 1.7e308)""")
    monitors = [fh.Unique("c"), fh.Uuid("u"), fh.Unique("j"), fh.Null("n"), fh.Max("n", min=0), fh.Unique("a")]
    monitors += [fh.StringLength("p", min=0), fh.Freshness("ts", max="1d"), fh.Average("f", min=0)]
    report = fh.scan(postgres.url, monitors, table="public.kinds", at="2026-03-02")
    assert values(report) == [0, 0, 1, 1, Decimal(f"1{'0' * 45}.5"), 1, 2, 3, 86_400, pytest.approx(1.7e308 / 3 * 2)]
    groups = [it.group for it in fh.scan(postgres.url, fh.Null("c", group_by=["ts", "b"]), table="kinds")]
    assert groups[::2] == [{"ts": datetime.min, "b": "78"}, {"ts": datetime.max, "b": None}]


def test_postgres_is_only_read(postgres):
    postgres.put(pl.DataFrame({"x": [1]}), "kept")
    postgres.execute("CREATE OR REPLACE FUNCTION wipe() RETURNS bool AS 'DELETE FROM kept; SELECT true' LANGUAGE sql")
    [result] = fh.scan(postgres.url, fh.Null("x", where="wipe()"), table="kept")
    assert "read-only transaction" in result.message and postgres.execute("TABLE kept") == [(1,)]


def test_a_connection_that_is_cut_is_an_error(postgres, until):
    postgres.put(pl.DataFrame({"x": range(3_000)}), "long")
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query ~ '[C]OUNT' AND state = 'active'"
    (cutter := threading.Thread(target=until, args=[lambda: postgres.execute(cut)])).start()
    report = fh.scan(postgres.url, fh.CustomSql("SELECT 1 FROM long a, long b, long c"), table="long")
    cutter.join()
    assert "FH-SRC-007 cannot reach the database" in report.results[0].message and report.exit_code == 2


@pytest.mark.parametrize("password", ["p@ss/w0rd#x", "100%zz-w0rd"])
def test_a_password_may_be_pasted_as_it_is(postgres, password):
    postgres.execute(f"DROP ROLE IF EXISTS other; CREATE ROLE other LOGIN SUPERUSER PASSWORD '{password}'")
    url = postgres.put(pl.DataFrame({"x": [1]}), "t")["url"].replace(f"tester:{PASSWORD}", f"other:{password}")
    assert fh.scan(url.replace("postgresql", "postgresql+psycopg"), fh.Null("x"), table="t").ok


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:hunter2w0rd@127.0.0.1:{open}/postgres",
        "postgresql://tester:hunter2w0rd@127.0.0.1:{closed}/postgres",
        "postgresql://tester@127.0.0.1:{open}/postgres?password=hunter2w0rd%zz",
        "postgresql://tester:hunter2?w0rd=1@127.0.0.1:{open}/postgres",
        "postgresql://127.0.0.1:hunter2w0rd/postgres",
        "mysql://tester:hunter2w0rd@127.0.0.1:{closed}/shop",
        "host=127.0.0.1 port={closed} password=hunter2w0rd",
        "postgresql:/tester:hunter2w0rd@127.0.0.1:{closed}/postgres",
        "sc://127.0.0.1:{closed}/;token=hunter2w0rd",
        "sc://127.0.0.1:{closed}/hunter2w0rd;;",
    ],
)
def test_a_password_is_never_shown_or_kept(postgres, table, cli, url, capfd):
    url = url.format(open=postgres.port, closed=free_port())
    table.define({"test": "null", "column": "x"}, source={"url": url})
    commands = (
        ["run"],
        ["run", "--format", "json"],
        ["validate"],
        ["monitors"],
        ["incidents", "show", "1"],
        ["sql", "FROM t"],
    )
    said = [cli(*command).output for command in commands] if url[0] != "s" else [cli("run").output]
    with pytest.raises(fh.ScanError) as caught:
        fh.split(url, fh.Null("x"))
    said += [*traceback.format_exception(caught.value), repr(fh.Source(url)), *capfd.readouterr()]
    said += [path.read_text("latin-1") for path in Path(".fieldhealth").iterdir()]
    assert "FH-SRC-00" in said[0] and not any(word in text for text in said for word in ("hunter2", "w0rd"))


def test_sqlite_columns_are_typed_by_their_values():
    path = sqlite("""
        CREATE TABLE t (n INTEGER, s TEXT COLLATE NOCASE, ts, big INTEGER);
        INSERT INTO t VALUES (1, 'a', '2026-03-01T23:59:59.999999Z', 9223372036854775807),
                             ('', 'A', '2026-03-02 00:30:00+01:00', 9223372036854775807),
                             (3, 'b', '2026-03-02T00:00Z', -1)""")
    monitors = [fh.Average("n", min=0), fh.Null("n"), fh.Unique("s"), fh.Average("big", min=0), fh.Regex("ts", ".*Z")]
    monitors += [fh.Volume(min=0, timestamp="ts", schedule="daily"), fh.Null("s", where='"nope" IS NULL')]
    first, *others, last = values(fh.scan(path, monitors, table="t", at="2026-03-02"))
    assert 'The value "" is none' in first and "no such column: nope" in last
    assert others == [0, 0, (2**64 - 3) / 3, 1, 2]


@pytest.mark.parametrize("name", ["none.db", "junk.db", "junk.duckdb"])
def test_a_file_that_is_no_database_is_an_error_and_none_is_made(write, name):
    write("junk.db", "x" * 9_000), write("junk.duckdb", "x" * 9_000)
    [result] = fh.scan(name, fh.Null("x"), table="t")
    assert result.status == "error" and "database" in result.message and not Path("none.db").exists()


def test_a_duckdb_file_is_let_go_of_and_one_in_use_is_named():
    to_duckdb_file(pl.DataFrame({"x": [1]}), "t")
    Path("shop.duckdb").rename("shop.db")
    assert all(fh.scan(it, fh.Null("x"), table="t").ok for it in ("shop.db", f"duckdb://{Path.cwd()}/shop.db"))
    with duckdb.connect("shop.db", config=sandbox.OFFLINE) as connection:
        assert "give fh.scan that connection" in fh.scan("shop.db", fh.Null("x"), table="t").results[0].message
        assert fh.scan(connection, fh.Null("x"), table="t").ok


def test_a_duckdb_connection_is_left_as_it_was():
    with duckdb.connect(config=sandbox.OFFLINE) as connection, duckdb.connect(config=sandbox.OFFLINE) as elsewhere:
        connection.execute("""
            BEGIN; CREATE TABLE t (s TEXT COLLATE NOCASE, h HUGEINT, a STRUCT(zip TEXT), ns TIMESTAMP_NS);
            INSERT INTO t VALUES ('a', 1::HUGEINT << 126, {zip: '1'}, '2026-03-01 23:59:59.999999999'),
                                 ('A', 1::HUGEINT << 126, NULL, '2026-03-02')""")
        elsewhere.execute("CREATE TABLE t AS SELECT 'a' AS s")
        monitors = [fh.Unique("s"), fh.Average("h", min=0), fh.Null("A.zip"), fh.Reference("s", "o.s")]
        monitors += [fh.Volume(min=0, timestamp="ns", schedule="daily"), fh.Null("a.nope")]
        for data in (connection, connection.table("t")):
            report = fh.scan(data, monitors, table="t", at="latest", tables={"o": elsewhere.table("t")})
            assert values(report)[:-1] == [0, 2.0**126, 1, 1, 1] and "no column" in report.results[-1].message
        assert connection.execute("SHOW TABLES").fetchall() == [("t",)]
        slow = connection.sql("FROM range(10000000000000)")
        assert "stopped after" in values(fh.scan(slow, fh.Max("range", max=1, timeout="1s")))[0]


def test_a_duckdb_relation_is_judged_in_the_monitors_zone_and_its_connection_keeps_its_settings():
    settings = "SELECT current_setting('TimeZone'), current_setting('max_execution_time')"
    with duckdb.connect(config=sandbox.OFFLINE) as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'; SET max_execution_time = 3600000")
        rows = connection.sql("SELECT TIMESTAMPTZ '2026-03-01 12:00Z' AS ts")
        at_one = fh.Volume(min=0, where="hour(ts) = 13", timezone="Europe/Berlin")
        assert values(fh.scan(rows, at_one)) == [1]
        slow = connection.sql("FROM range(10000000000000)")
        assert "stopped after 1 s" in values(fh.scan(slow, fh.Max("range", max=1, timeout="1s")))[0]
        assert connection.execute(settings).fetchall() == [("Asia/Tokyo", 3_600_000)]
        connection.execute("SET lock_configuration = true")
        assert values(fh.scan(rows, fh.Volume(min=0))) == [1]


def test_intervals_come_back_from_duckdb_in_their_parts():
    span = "INTERVAL '14 months -2 days 25 hours 1 minute 1.5 seconds'"
    parts = {"months": 14, "days": -2, "nanoseconds": 90_061_500_000_000}
    with sandbox.connect() as connection:
        relation = connection.sql(f"SELECT {span} AS a, [{{'b c': [{span}, NULL]}}] AS b, 1 AS c")
        assert sandbox.to_frame(relation).rows() == [(parts, [{"b c": [parts, None]}], 1)]


def test_a_spark_frame_keeps_its_cache_and_leaves_no_view(spark):
    frame = spark.session.sql(
        "SELECT s COLLATE UTF8_LCASE AS s, named_struct('zip', z) AS a FROM VALUES ('a', 1), ('A', NULL) v(s, z)"
    )
    frame.cache()
    assert values(fh.scan(frame, [fh.Unique("s"), fh.Null("a.zip"), fh.Null("a")])) == [0, 1, 0]
    assert frame.storageLevel.useMemory and not any(it.isTemporary for it in spark.session.catalog.listTables())
    assert len(spark.session.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) == 3  # With the driver.


def test_spark_connect_frames_and_split_by_url(spark):
    source = fh.Source(**spark.put(pl.DataFrame({"x": [1, None, 1]}), "parted") | {"table": "default.parted"})
    good, bad = fh.split(source, [fh.Null("x"), fh.Unique("x")])
    assert (good.count(), sorted(row.failed_monitors for row in bad.collect())) == (1, [["null:x"], ["unique:x"]])
    assert values(fh.scan(bad, [fh.Null("x"), fh.Reference("x", "good.x")], tables={"good": good})) == [1, 0]


def test_a_filter_that_fails_leaves_an_open_duckdb_transaction_alone():
    with duckdb.connect(config=sandbox.OFFLINE) as connection:
        connection.execute("CREATE TABLE t (code TEXT); BEGIN; INSERT INTO t VALUES ('1'), ('n/a')")
        report = fh.scan(connection, [fh.Null("code", where="code::INT > 0"), fh.Unique("code")], table="t")
        assert [result.status for result in report] == ["error", "passed"]
        assert connection.execute("COMMIT; SELECT count(*) FROM t").fetchall() == [(2,)]
        known = connection.sql("SELECT range::TEXT AS id FROM range(?)", params=[2])
        assert values(fh.scan(connection, fh.Reference("code", "o.id"), table="t", tables={"o": known})) == [1]


def test_postgres_sql_as_people_write_it(postgres):
    postgres.execute("""
        DROP TABLE IF EXISTS "Hosts"; DROP ROLE IF EXISTS narrow; CREATE ROLE narrow LOGIN PASSWORD 'n';
        CREATE TABLE "Hosts" (id int PRIMARY KEY, ip inet, meta jsonb, load float8);
        GRANT SELECT (id) ON "Hosts" TO narrow;
        INSERT INTO "Hosts" VALUES (1, '10.0.0.1', '{"a": [1, 2]}', 'NaN')""")
    queries = {
        'SELECT id, ip FROM ONLY "Hosts" GROUP BY id': 1,
        """SELECT 1 FROM "Hosts" h, jsonb_path_query(h.meta, '$.a[*]') e""": 2,
        "SELECT * FROM ROWS FROM (generate_series(1, 2), generate_series(1, 3)) t(a, b)": 3,
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 4) SELECT * FROM r": 4,
        'SELECT * FROM "Hosts" WHERE load > 5': 0,
    }
    monitors = [fh.CustomSql(text, name=text) for text in queries] + [
        fh.Values("ip", "10.0.0.1", where='"Hosts".id = 1')
    ]
    assert values(fh.scan(postgres.url, monitors, table="Hosts")) == [*queries.values(), 0]
    assert fh.scan(postgres.url.replace(f"tester:{PASSWORD}", "narrow:n"), fh.Null("id"), table="Hosts").ok
    hidden = fh.CustomSql('WITH "SECRET" AS (SELECT 1) SELECT * FROM secret')
    assert 'no table "secret"' in values(fh.scan(postgres.url, hidden, table="Hosts"))[0]
    assert 'no setting "schema"' in values(fh.scan(f"{postgres.url}?schema=public", hidden, table="Hosts"))[0]
