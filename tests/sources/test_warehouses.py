"""What is particular to MariaDB, ClickHouse and Snowflake, and how statements are tagged and shown."""

import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.sql import dialects, guard
from fieldhealth.sql.dialects import statements
from tests.servers import PASSWORD

ON_SERVERS = pytest.mark.not_on("duckdb", "sqlite", "spark")
DAILY = {"schedule": "daily", "timezone": "Europe/Berlin"}


def values(report):
    return [result.value if result.status != "error" else result.message for result in report]


def test_text_is_compared_exactly(put):
    long = "x" * 3_000
    source = fh.Source(**put({"s": ["a", "A", "a ", "á", "a", "", " ", f"{long}1", f"{long}2", f"{long}1"]}))
    monitors = [fh.Unique("s"), fh.Values("s", ["a", ""]), fh.Regex("s", "a"), fh.Null("s", group_by="s")]
    report = fh.scan(source, monitors)
    assert values(report)[:3] == [2, 7, 8] and sorted(it.rows for it in report.results[3:]) == [1] * 6 + [2, 2]


def test_mariadb_types(mariadb):
    mariadb.execute("""
        CREATE OR REPLACE TABLE kinds (
            d date NOT NULL, dt datetime, ts timestamp NULL, flag bool, z int(4) zerofill, f float, y year,
            e enum('b', 'a'), l varchar(9) CHARACTER SET latin1, u uuid, b varbinary(9), n decimal(65, 2));
        INSERT INTO kinds VALUES
            ('0000-00-00', '0000-00-00', '0000-00-00', 2, 7, 16777215, 2026, 'a', 'é', UUID(), x'ff', 1.5),
            ('2026-02-31', '2026-03-00', '2026-03-01', 1, 8, 0.1, 1999, 'b', 'É', UUID(), x'fe', 0.25),
            ('2026-03-01', '2026-03-01', NULL, 0, 9, NULL, NULL, 'b', 'e', NULL, NULL, NULL)""")
    monitors = [fh.Null("d"), fh.Null("dt"), fh.Null("ts"), fh.Max("flag", max=1), fh.Values("z", [7, 8])]
    monitors += [fh.Max("f", max=1), fh.Min("y", min=0), fh.Values("e", ["b"]), fh.Unique("l"), fh.Uuid("u")]
    monitors += [fh.Unique("b"), fh.Sum("n", min=0), fh.Freshness("d", max="1d")]
    report = fh.scan(mariadb.url, monitors, table="kinds", at="2026-03-03")
    assert values(report) == [2, 2, 2, 2, 1, 16777215, 1999, 1, 0, 0, 0, Decimal("1.75"), 172_800]
    report = fh.scan(mariadb.url, fh.Volume(min=0, timestamp="dt", schedule="daily"), table="kinds", at="2026-03-02")
    assert values(report) == [1] and "1 row with a null timestamp" in report.notes[0]


@pytest.mark.parametrize("kind", ["datetime", "timestamp NULL"])
def test_a_mariadb_window_uses_the_index(mariadb, table, cli, kind):
    mariadb.execute(f"""CREATE OR REPLACE TABLE t (ts {kind}, x int, KEY (ts));
        INSERT INTO t SELECT '2026-01-01' + INTERVAL seq HOUR, seq FROM seq_1_to_5000; ANALYZE TABLE t""")
    table.define({"test": "max", "column": "x", "min": 0}, source=mariadb.url, timestamp="ts", **DAILY)
    statement = cli("run", "--dry-run", "--show-sql", "--at", "2026-03-30").stdout.split(";\n")[0]
    assert [row[3] for row in mariadb.execute(f"EXPLAIN {statement}") if row[2] == "t"] == ["range"]
    assert table.run("2026-03-30").results[0].rows == (24 if kind == "datetime" else 23)


def test_a_mariadb_reference_agrees_with_a_foreign_key(mariadb):
    mariadb.execute("""
        CREATE OR REPLACE TABLE parent (code varchar(9) CHARACTER SET latin1); INSERT INTO parent VALUES ('a'), ('?');
        CREATE OR REPLACE TABLE child (code text); INSERT INTO child VALUES ('A'), ('a '), ('b'), ('京')""")
    others = {"parent": fh.Source(url=mariadb.url, table="parent")}
    assert values(fh.scan(mariadb.url, fh.Reference("code", "parent.code"), table="child", tables=others)) == [2]


def test_mariadb_is_only_read_and_a_pattern_that_it_gives_up_is_an_error(mariadb):
    mariadb.put(pl.DataFrame({"s": ["a" * 40 + "!b"]}), "kept")
    mariadb.execute("""CREATE OR REPLACE FUNCTION wipe() RETURNS int BEGIN DELETE FROM kept; RETURN 1; END;
        CREATE OR REPLACE VIEW wiping AS SELECT wipe() AS x""")
    assert "READ ONLY" in values(fh.scan(mariadb.url, fh.Null("x"), table="wiping"))[0]
    assert "limit exceeded" in values(fh.scan(mariadb.url, fh.Regex("s", "(a+)+b"), table="kept"))[0]
    assert "SSL" in values(fh.scan(f"{mariadb.url}?ssl-mode=required", fh.Null("s"), table="kept"))[0]


def test_clickhouse_types(clickhouse):
    clickhouse.execute("""
        CREATE OR REPLACE TABLE kinds (
            part UInt64, big Int256, e Enum('a', 'b'), f FixedString(4), u UUID, ip IPv4, v Variant(String, Int64),
            t Tuple(zip Nullable(String)), d Date, ts DateTime('America/Lima'), twice UInt64 MATERIALIZED 2 * length(f)
        ) ENGINE MergeTree PARTITION BY toDate(ts) ORDER BY ts;
        INSERT INTO kinds VALUES
            (18446744073709551615, 1, 'a', 'ab', generateUUIDv4(), '10.0.0.1', NULL, (NULL), '2026-03-01', 1772406000),
            (18446744073709551615, 2, 'b', 'é', generateUUIDv4(), '10.0.0.1', 'x', ('1'), '2026-03-01', 1772405999)""")
    monitors = [fh.Sum("part", min=0), fh.Max("big", min=0), fh.Values("e", ["a"]), fh.StringLength("f", min=0)]
    monitors += [fh.Uuid("u"), fh.Values("ip", "10.0.0.1"), fh.Null("v"), fh.Null("t.zip"), fh.Min("twice", min=0)]
    monitors += [fh.Max("big", min=0, name="one", timestamp="ts", where="part > 1", **DAILY)]
    monitors += [fh.Volume(min=0, timestamp="d", **DAILY)]
    report = fh.scan(clickhouse.url, monitors, table="kinds", at="2026-03-02T01:00")
    assert values(report) == [2**65 - 2, 2, 1, 1, 2, 0, 0, 1, 1, 8, 2, 2]
    groups = [it.group for it in fh.scan(clickhouse.url, fh.Null("e", group_by=["d", "ts"]), table="kinds")]
    assert groups[1] == {"d": date(2026, 3, 1), "ts": datetime(2026, 3, 1, 23, tzinfo=UTC)}


def test_a_clickhouse_view_keeps_its_meaning_and_final_merges_rows(clickhouse):
    clickhouse.execute("""
        CREATE OR REPLACE TABLE versions (id Int64) ENGINE ReplacingMergeTree ORDER BY id; SYSTEM STOP MERGES versions;
        INSERT INTO versions SELECT 1; INSERT INTO versions SELECT arrayJoin([1, 3]);
        CREATE OR REPLACE VIEW odd AS SELECT id % 2 AS id FROM versions GROUP BY id""")
    assert values(fh.scan(clickhouse.url, fh.Volume(min=0), table="odd")) == [1]
    for ending, duplicates in (("", 1), ("?final=true", 0)):
        assert values(fh.scan(clickhouse.url + ending, fh.Unique("id"), table="versions")) == [duplicates]


def test_a_clickhouse_user_who_can_only_read(clickhouse):
    clickhouse.put(pl.DataFrame({"x": [1, 2]}), "t")
    reader, viewer = (clickhouse.url.replace("tester", user) for user in ("reader", "viewer"))
    assert values(fh.scan(reader, fh.Null("x", group_by="x"), table="t")) == [0, 0]
    assert "readonly = 2" in values(fh.scan(viewer, fh.Null("x"), table="t"))[0]


def test_snowflake_gets_a_tag_and_no_telemetry_and_names_in_upper_case(snowflake, table):
    snowflake.execute("CREATE OR REPLACE TABLE upper_orders AS SELECT 1 AS id, 2.50 AS amount")
    source = {"url": snowflake.url, "table": "main.upper_orders"}
    table.define({"test": "sum", "column": "amount", "min": 0, "where": "t.id = 1"}, source=source)
    assert values(table.run()) == [Decimal("2.5")] and os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] == "true"
    sent = snowflake.requests()
    *_, scan = (it["body"] for it in sent if "SUM" in it["body"].get("sqlText", ""))
    assert '"UPPER_ORDERS" AS "T"' in scan["sqlText"] and scan["parameters"]["QUERY_TAG"] == "fieldhealth table=t"
    assert not [it for it in sent if "telemetry" in it["path"]]


REFUSED = {
    "mysql": [
        *("load_file('x')", "LOAD_FILE/**/('x')", "sleep(1)", "get_lock('a', 1)", "wipe()", "shop.lower('a')"),
        *("1 /*! , load_file('x') */", "1 /*M! , 2 */", "/*+ SET_VAR(a=1) */ 1", "@@datadir", "@a := 1"),
        *("NEXT VALUE FOR s", "nextval(s)", "1 INTO OUTFILE 'x'", "* FROM mysql.user", '"a\\", sleep(1), "b"'),
    ],
    "clickhouse": [
        *("file('x')", "* FROM file('x')", "* FROM merge('shop', '.*')", "* FROM view(SELECT 1)", "sleep(1)"),
        *("dictGet('d', 'a', 1)", "joinGet('j', 'a', 1)", "hasColumnInTable('a', 'b', 'c')", "getSetting('a')"),
        *("1 IN private", "1 IN (private)", "1 IN (shop.private)", "1 IN ((private))", "notIn(1, private)"),
        *("* APPLY(file) FROM t", "arrayMap(file, ['x'])", "1 SETTINGS readonly = 0", "* FROM {a:Identifier}"),
        *("1 IN (format(CSV, 'a'))", "* FROM system.users", "catboostEvaluate('x', 1)"),
    ],
    "snowflake": [
        *("system$wait(1)", "SYSTEM$CANCEL_ALL_QUERIES(1)", "get_ddl('table', 'p')", "s.nextval", "$name", "udf(1)"),
        *("* FROM @stage", "* FROM 'p'", "* FROM TABLE('p')", "* FROM IDENTIFIER('p')", "* FROM $name"),
        *("* FROM TABLE(result_scan(-1))", "* FROM DIRECTORY(@stage)", "identifier('f')(1)", "m!predict(1)"),
        *("snowflake.cortex.complete('a', 'b')", "ai_complete('a', 'b')", "ai_classify('a', ['b'])"),
    ],
    "postgresql": ["load_file('x')", "file('x')", "system$wait(1)"],
}
ALLOWED = {
    "mysql": [
        "IF(a REGEXP 'x', DATE_ADD(NOW(), INTERVAL 1 DAY), FROM_UNIXTIME(b)), JSON_VALID(c), c->>'$.a' FROM t # why",
        "TIMESTAMPDIFF(DAY, a, CURDATE()), IFNULL(a, 1), GROUP_CONCAT(a), FIND_IN_SET(a, b), LEFT(a, 1) FROM `t`",
    ],
    "clickhouse": [
        "toStartOfDay(a), countIf(b), quantile(0.5)(c), arrayMap(x -> x + 1, d), JSONExtractInt(e, 'a') FROM t FINAL",
        "a IN (1), a IN (SELECT b FROM t), multiIf(a, 1, 2), has(d, 1), file, uniqExact(a) FROM t ARRAY JOIN d AS e",
    ],
    "snowflake": [
        "IFF(v:a.b::int > 1, DATEADD(day, 1, a), TRY_TO_DATE(b)), ZEROIFNULL(c) FROM t, LATERAL FLATTEN(input => v)",
        "NVL(a, 1), IS_NULL_VALUE(v), LISTAGG(a), DIV0(a, b) FROM t, TABLE(FLATTEN(v)) QUALIFY RANK() OVER w = 1",
    ],
}


@pytest.mark.parametrize(("scheme", "sql"), [(key, sql) for key, texts in REFUSED.items() for sql in texts])
def test_sql_that_could_reach_beyond_the_projects_tables_is_refused(scheme, sql):
    with pytest.raises(fh.SourceError, match="FH-SQL-001"):
        guard.check(f"SELECT {sql}", "the SQL", dialects.for_scheme(scheme), select=True)


@pytest.mark.parametrize(("scheme", "sql"), [(key, sql) for key, texts in ALLOWED.items() for sql in texts])
def test_everyday_sql_is_allowed(scheme, sql):
    assert guard.check(f"SELECT {sql}", "the SQL", dialects.for_scheme(scheme), select=True) is None


@pytest.mark.parametrize("query", ["WITH 1 AS private", "WITH PRIVATE AS (SELECT 1)"])
def test_a_with_hides_no_clickhouse_table(clickhouse, query):
    source = fh.Source(**clickhouse.put(pl.DataFrame({"x": [1]}), "private"))
    assert 'no table "private"' in values(fh.scan(source, fh.CustomSql(f"{query} SELECT * FROM private")))[0]


@ON_SERVERS
def test_a_preview_prints_the_tagged_statements_of_a_run_and_scans_nothing(table, put, cli, monkeypatch):
    monkeypatch.setenv("SHOP", put({"x": [1, None], "s": ["private", "private"]})["url"])
    monkeypatch.setenv("WORD", "private")
    monitors = [{"test": "null", "column": "x", "where": "s = '${WORD}'", "samples": 0}]
    table.define(*monitors, {"test": "custom_sql", "sql": "SELECT * FROM t o WHERE o.x = 0"}, source="${SHOP}")
    preview = cli("run", "--dry-run", "--show-sql")
    with statements.shown(lambda statement: None, scans=False):
        assert {result.rows for result in table.run(dry_run=True)} == {0}
    assert preview.exit_code == 0 and preview.stdout.startswith("/* fieldhealth table=t */ SELECT")
    assert "${WORD}" in preview.stdout and "private" not in preview.output and PASSWORD not in preview.output
    assert not Path(".fieldhealth").exists()
    real = cli("run", "--show-sql", "--format", "json")
    assert real.exit_code == 1 and preview.stdout in real.stderr and json.loads(real.stdout)["results"][0]["value"] == 1


@ON_SERVERS
def test_tables_are_discovered_and_a_wrong_password_is_not_shown(put, write, cli):
    url = put({"id": [1, 1]}, "found_a")["url"]
    put({"id": [1, 2]}, "found_b")
    entry = {"source": {"url": url, "table": "found_*"}, "monitors": [{"test": "unique", "column": "id"}]}
    write("fieldhealth.yaml", json.dumps({"discover": [entry]}))
    assert {it.table: it.value for it in fh.Project.load().run()} == {"found_a": 1, "found_b": 0}
    for wrong in (url.replace(PASSWORD, "hunter2/w@rd").replace("/shop", "/none"), url.replace("@", "?hunter2=1@")):
        write("fieldhealth.yaml", json.dumps({"tables": {"t": {"source": wrong, "monitors": entry["monitors"]}}}))
        done = cli("run")
        kept = [path.read_text("latin-1") for path in Path(".fieldhealth").iterdir()]
        assert done.exit_code == 2 and not any("hunter2" in text or PASSWORD in text for text in [done.output, *kept])
