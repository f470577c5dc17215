"""One project with discovered tables, dbt's tests, a contract and monitors of its own."""

import json
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl

import fieldhealth as fh
from fieldhealth.sql import sandbox
from tests.dbt.manifests import generic, load, model, write_manifest
from tests.servers import PASSWORD

CONTRACT = {
    "apiVersion": "v3.1.0",
    "kind": "DataContract",
    "schema": [{"name": "all_orders", "properties": [{"name": "amount", "logicalTypeOptions": {"minimum": 0}}]}],
}


def test_a_whole_project_runs_on_a_server_and_keeps_its_url_secret(postgres, write, cli, monkeypatch):
    made = [datetime(2026, 3, 1) + timedelta(hours=hour) for hour in range(240)]
    raw = pl.DataFrame({"id": range(240), "shop_id": 1, "amount": 5, "created_at": made})
    postgres.put(raw, "all_raw")
    postgres.put(raw.with_columns(amount=pl.when(id=239).then(-5).otherwise("amount")), "all_orders")
    nodes = model("all_raw"), model("all_orders", "all_raw"), generic("key", "unique", "all_orders", column_name="id")
    write_manifest(*nodes, adapter="postgres")
    write("orders.odcs.yaml", json.dumps(CONTRACT))
    write(
        "fieldhealth.yaml",
        """
        defaults: {schedule: daily, holidays: US, owner: data-eng}
        monitor_sets:
          basics: [{test: watch}, {test: null, each: "*_id"}]
        discover:
          - {source: {url: "${WAREHOUSE}", table: "all_*"}, timestamp: auto, monitors: [{use: basics}]}
        dbt: {url: "${WAREHOUSE}"}
        tables:
          all_orders:
            contract: orders.odcs.yaml
            monitors:
              - {test: rule, name: positive, sql: amount > 0}
              - {test: compare, to: all_raw, key: id}
              - {test: schema, columns: {id: integer}}
              - {test: sum, column: amount, auto: true}
        """,
    )
    monkeypatch.setenv("WAREHOUSE", postgres.url)
    done = cli("run", "--at", "2026-03-11", "--format", "json")
    results = json.loads(done.stdout)["results"]
    failed = {result["monitor"] for result in results if result["status"] == "failed"}
    assert done.exit_code == 1 and {"contract:minimum:amount", "positive", "compare:all_raw"} <= failed
    assert not failed & {"key", "schema", "null:shop_id"}
    monitors = fh.Project.load().tables["all_orders"]
    assert len({(it.schedule, it.holidays, it.owner) for it in monitors}) == 1 and monitors[0].holidays
    assert PASSWORD not in done.output and PASSWORD.encode() not in Path(".fieldhealth/store.db").read_bytes()
    monkeypatch.delenv("WAREHOUSE")
    assert list(fh.Project.load().tables) == ["all_orders", "all_raw"]


def test_discover_and_dbt_share_a_table_only_if_it_is_the_same_one():
    with duckdb.connect("shop.duckdb", config=sandbox.OFFLINE) as database:
        database.execute("CREATE SCHEMA raw; CREATE SCHEMA mart; CREATE TABLE mart.events AS SELECT NULL::INT AS id")
        database.execute("CREATE TABLE raw.events AS SELECT 1 AS id; CREATE TABLE mart.dim_users AS SELECT 1 AS id")
    pl.DataFrame({"id": [None, 1]}).write_parquet("users.parquet")
    write_manifest(
        model("events", schema="raw", relation_name="shop.raw.events"),
        model("users", schema="mart", alias="dim_users", relation_name="shop.mart.dim_users"),
        generic("key", "unique", "events", column_name="id"),
    )
    sources = [{"path": "./shop.duckdb", "table": "mart.*"}, "*.parquet"]
    discover = [{"source": source, "monitors": [{"test": "null", "column": "id"}]} for source in sources]
    for _ in range(2):
        assert {(it.table, it.monitor): it.status for it in load(top={"discover": discover}).run()} == {
            ("events", "key"): "passed",
            ("mart.events", "null:id"): "failed",
            ("users", "null:id"): "passed",
            ("users.parquet", "null:id"): "failed",
        }


def test_a_database_of_dbt_that_cannot_be_read_is_reported_once_at_its_url():
    write_manifest(*(node for name in "ab" for node in (model(name), generic(name, "unique", name, column_name="id"))))
    assert [problem.place for problem in load("gone.duckdb").validate()] == ["fieldhealth.yaml:1"]
