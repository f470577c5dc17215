"""Values and keys mean in a scan what they mean in their database."""

import sqlite3
from decimal import Decimal

import polars as pl
import pytest

import fieldhealth as fh
from tests.sources.test_databases import sqlite, values

LONG = 2**53


def test_sqlite_keeps_long_integers_apart_beside_a_fraction():
    path = sqlite(f"""
        CREATE TABLE t (x NUMERIC); INSERT INTO t VALUES ({LONG}), ({LONG + 1}), (0.5), (NULL);
        CREATE TABLE o (x INTEGER); INSERT INTO o VALUES ({LONG})""")
    monitors = [fh.Unique("x"), fh.Max("x", max=LONG), fh.Min("x", min=0), fh.Average("x", min=0)]
    monitors += [fh.Values("x", [LONG + 1, 0.5]), fh.Reference("x", "o.x"), fh.Reference("x", "f.x", name="frame")]
    others = {"o": fh.Source(path, table="o"), "f": pl.DataFrame({"x": [LONG + 1]})}
    report = fh.scan(path, monitors, table="t", tables=others)
    assert values(report) == [0, LONG + 1, 0.5, pytest.approx((2 * LONG + 1.5) / 3), 1, 2, 2]
    assert report.results[1].status == "failed"
    groups = [result.group["x"] for result in fh.scan(path, fh.Volume(min=1, group_by="x"), table="t")]
    assert groups == [Decimal("0.5"), LONG, LONG + 1, None]
    assert fh.profile(fh.Source(path, table="t"))["x"]["distinct_count"] == 3


def test_the_failing_rows_of_such_a_column_have_all_their_digits(table, cli):
    path = sqlite(f"CREATE TABLE t (x); INSERT INTO t VALUES ({LONG}), ({LONG + 1}), (0.5), (1e300), (-9e999)")
    monitors = [{"test": "max", "column": "x", "max": LONG}, {"test": "volume", "min": 1, "group_by": "x"}]
    report = table.define(*monitors, source=path, key="x").run()
    assert [result.status for result in report] == ["failed", *["passed"] * 5]
    assert str(LONG + 1) in cli("incidents", "show", "1", "--format", "json").stdout


def test_sqlite_keeps_close_floats_apart_beside_text():
    path = sqlite("CREATE TABLE t (x); INSERT INTO t VALUES (0.3), (0.1 + 0.2), ('n/a')")
    assert values(fh.scan(path, [fh.Unique("x"), fh.Values("x", ["0.3", "n/a"])], table="t")) == [0, 1]


def test_a_sqlite_that_is_too_old_is_named(monkeypatch):
    path = sqlite("CREATE TABLE t (x)")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    assert "needs SQLite 3.30 or later" in values(fh.scan(path, fh.Null("x"), table="t"))[0]


@pytest.mark.parametrize(
    ("parent", "child", "orphans"),
    [("NOCASE", "BINARY", 3), ("RTRIM", "NOCASE", 3), ("BINARY", "NOCASE", 4), ("NOCASE", "NOCASE", 3)],
)
def test_a_sqlite_reference_agrees_with_a_foreign_key(parent, child, orphans):
    path = sqlite(f"""
        CREATE TABLE parent (code TEXT COLLATE {parent} PRIMARY KEY); INSERT INTO parent VALUES ('ab'), ('é');
        CREATE TABLE t (code TEXT COLLATE {child} REFERENCES parent);
        INSERT INTO t VALUES ('ab'), ('AB'), ('ab '), ('É'), ('x'), (NULL);
        CREATE TABLE checked AS SELECT * FROM pragma_foreign_key_check""")
    others = {"parent": fh.Source(path, table="parent")}
    assert values(fh.scan(path, fh.Reference("code", "parent.code"), table="t", tables=others)) == [orphans]
    assert values(fh.scan(path, fh.Volume(min=0), table="checked")) == [orphans]


@pytest.mark.parametrize(
    ("parent", "child", "accepted", "orphans"),
    [
        ("citext", "citext", ["ab", "AB"], ["ab ", "x"]),
        ("any_case", "any_case", ["ab", "AB"], ["x"]),
        ("text", "citext", ["ab"], ["AB"]),
        ("char(5)", "varchar(5)", ["ab", "ab  "], ["AB", " ab"]),
        ("char(5)", "char(3)", ["ab"], ["a"]),
        ("varchar(5)", "text", ["ab"], ["ab "]),
        ('text COLLATE "Loose one"', 'text COLLATE "Loose one"', ["ab", "AB", "áb"], ["x"]),
        ('char(5) COLLATE "Loose one"', 'varchar COLLATE "Loose one"', ["AB "], ["x"]),
        ('text COLLATE "POSIX"', "text", ["ab"], ["AB"]),
    ],
)
def test_a_postgres_reference_agrees_with_a_foreign_key(postgres, parent, child, accepted, orphans):
    postgres.execute(f"""
        CREATE EXTENSION IF NOT EXISTS citext; DROP TABLE IF EXISTS child, "Parent's";
        DROP DOMAIN IF EXISTS any_case; CREATE DOMAIN any_case AS citext;
        CREATE COLLATION IF NOT EXISTS "Loose one" (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        CREATE TABLE "Parent's" (code {parent} PRIMARY KEY); INSERT INTO "Parent's" VALUES ('ab');
        CREATE TABLE child (code {child} CONSTRAINT fk REFERENCES "Parent's");
        INSERT INTO child SELECT unnest(ARRAY{accepted});
        ALTER TABLE child DROP CONSTRAINT fk; INSERT INTO child SELECT unnest(ARRAY{orphans})""")
    others = {"parent": fh.Source(url=postgres.url, table="Parent's")}
    report = fh.scan(postgres.url, fh.Reference("code", "parent.code"), table="child", tables=others)
    assert values(report) == [len(orphans)]


@pytest.mark.parametrize("kind", ["money", "price", "fee", "amount"])
def test_postgres_money_and_domains_are_numbers(postgres, kind):
    postgres.execute(f"""
        DROP TABLE IF EXISTS paid; DROP DOMAIN IF EXISTS fee, price, amount;
        CREATE DOMAIN price AS money; CREATE DOMAIN fee AS price; CREATE DOMAIN amount AS numeric(20, 2);
        CREATE TABLE paid (x {kind}); INSERT INTO paid VALUES (1234.5), (-0.25), (92233720368547758.07), (NULL)""")
    monitors = [fh.Min("x", min=0), fh.Max("x", min=0), fh.Unique("x"), fh.Values("x", [1234.5, -0.25])]
    monitors += [fh.Average("x", min=0, where="x::numeric < 9999"), fh.CustomSql("SELECT * FROM paid WHERE x IS NULL")]
    report = fh.scan(postgres.url, monitors, table="paid")
    assert values(report) == [Decimal("-0.25"), Decimal("92233720368547758.07"), 0, 1, 617.125, 1]
    assert fh.profile(fh.Source(url=postgres.url, table="paid"))["x"]["median"] == 1234.5
