import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.onboarding import Request, init

SHOP = """
CREATE TABLE categories AS SELECT i + 1 AS id, 'name ' || i AS name FROM range(8) t(i);
CREATE TABLE products AS
  SELECT i + 1 AS id, 'S' || i AS sku, i % 8 + 1 AS category_id, $today - INTERVAL (60 + 2 * i) DAY AS created_at
  FROM range(200) t(i);
CREATE TABLE orders AS
  SELECT i AS id, i % 200 + 1 AS product_id, ['new', 'paid', 'sent'][i % 3 + 1] AS status,
         $today - INTERVAL (1 + 20 * i) MINUTE AS created_at
  FROM range(2160) t(i);
CREATE TABLE inventory AS
  SELECT ($today - INTERVAL (d) DAY)::DATE AS day, w AS site_id, p AS product_id, (hash(d, w, p) % 50)::INT AS on_hand
  FROM range(1, 31) a(d), range(3) b(w), range(1, 21) c(p);
CREATE TABLE unused (id INTEGER);
"""


def change(sql):
    with duckdb.connect("shop.duckdb", config={"autoinstall_known_extensions": False}) as connection:
        connection.execute(sql.replace("$today", f"TIMESTAMP '{datetime.now(UTC).date()}'"))


def monitors():
    project = fh.Project.load()
    assert not project.validate()
    return {table: {it.title: it for it in own if it.enabled} for table, own in fh.Project.load().tables.items()}


def failing():
    return {(it.table, it.monitor) for it in fh.Project.load().run() if it.status in ("failed", "error")}


def test_a_shop_gets_its_keys_references_and_lists_in_a_short_file(cli):
    change(SHOP)
    assert "a run will report" not in cli("init", "shop.duckdb").stdout
    assert len(Path("fieldhealth.yaml").read_text().splitlines()) < 60 and not failing()
    found = monitors()
    assert found["products"]["reference:category_id"].to == "categories.id" and "unique:sku" in found["products"]
    assert "unique:day,site_id,product_id" in found["inventory"]
    assert found["orders"]["values:status"].allowed == ["new", "paid", "sent"]
    assert (found["orders"]["freshness:created_at"].max, found["inventory"]["freshness:day"].max) == ("26h", "2d")
    assert all(it.is_scheduled for own in found.values() for it in own.values())
    change("DELETE FROM categories; CREATE TABLE later AS SELECT 1 AS id FROM range(2)")
    assert failing() >= {("categories", "volume"), ("products", "reference:category_id"), ("later", "unique:id")}


def test_tables_that_are_named_share_a_set(cli):
    change(SHOP)
    cli("init", "shop.duckdb", "--table", "orders", "--table", "products", "--table", "categories")
    assert Path("fieldhealth.yaml").read_text().count("test: watch") == 1 and not failing()
    assert {table: {"watch", "unique:id"} <= own.keys() for table, own in monitors().items()} == {
        "orders": True,
        "products": True,
        "categories": True,
    }


def test_many_tables_need_a_line_only_where_they_differ(write, steps):
    for number in range(24):
        ids = [7, 7, 7] if number == 5 else range(number + 2)
        write(f"t{chr(97 + number)}.csv", "id,x\n" + "".join(f"{id},1\n" for id in ids))
    write("broken.parquet", "no"), write("notes.md", "hello")
    init(Request(".", Path("fieldhealth.yaml")))
    shown = [step.removeprefix("scanning ") for step in steps]
    assert "tb (3 of 25)" in shown and len(Path("fieldhealth.yaml").read_text().splitlines()) < 25
    report = fh.Project.load().run()
    assert report.ok and not any("also matches" in note for note in report.notes)
    write("ta.csv", "id,x\n"), write("tb.csv", "id,x\n1,1\n1,1\n")
    assert failing() >= {("ta", "volume"), ("tb", "unique:id")} and "unique:id" not in monitors()["tf"]


def test_a_key_is_found_among_any_number_of_columns(cli):
    pl.DataFrame({f"x{at}": 1.5 for at in range(120)} | {"row_id": range(50)}).write_parquet("wide.parquet")
    cli("init", "wide.parquet")
    assert "unique:row_id" in monitors()["wide"]


@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_nested_fields_are_tested_and_watched(cli, write, ending):
    def save(cents_before):
        start = datetime.combine(datetime.now(UTC).date(), datetime.min.time())
        rows = [
            {
                "at": start - timedelta(minutes=1 + 20 * at),
                "user": {"id": at, "email": f"u{at * 7919 % 9000 + 1000}@example.com"},
                "cart": {"total": (20 + at % 17) * (100 if at < cents_before else 1), "items": [{"n": 1}]},
            }
            for at in range(2_160)
        ]
        write("events.jsonl", "\n".join(json.dumps(row, default=str) for row in rows))
        pl.DataFrame(rows).write_parquet("events.parquet")

    save(cents_before=0)
    cli("init", f"events.{ending}")
    assert not failing() and {"unique:user.id", "email:user.email"} <= monitors()["events"].keys()
    assert fh.Project.load().run(monitor="watch").status == "passed"
    save(cents_before=72)
    assert [it.column for it in fh.Project.load().run() if it.status == "failed"] == ["cart.total"]
