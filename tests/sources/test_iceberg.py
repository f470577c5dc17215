import json
import shutil
import threading
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.transforms import DayTransform, IdentityTransform, MonthTransform
from pyiceberg.types import DoubleType, LongType, StringType

import fieldhealth as fh
from tests.activity.logs import project as activity
from tests.activity.logs import rows
from tests.buckets import KEY_ID, SECRET_KEY
from tests.iceberg import TOKEN, RestCatalog, Warehouse, delete_equal, delete_positions

NULLS = {"test": "null", "column": "city"}
DAILY = {"timestamp": "at", "schedule": "daily"}
in_a_bucket = pytest.mark.parametrize("warehouse", ["s3"], indirect=True)
in_both_places = pytest.mark.parametrize("warehouse", ["disk", "s3"], indirect=True)


@pytest.fixture
def warehouse(s3, request):
    """On the disk, or with the parameter "s3" in a bucket."""
    made = Warehouse(s3 if getattr(request, "param", None) == "s3" else None)
    yield made
    made.catalog.close()


@pytest.fixture
def rest(warehouse):
    with RestCatalog(warehouse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.is_silent = False
        server.shutdown()


def day(number, cities=("Oslo", "Rome", "Lima")):
    """The ids of the second day are 20, 21 and so on."""
    times = [datetime(2026, 3, number, hour, tzinfo=UTC) for hour in range(len(cities))]
    ids = range(10 * number, 10 * number + len(cities))
    return pl.DataFrame({"id": ids, "at": times, "city": pl.Series(cities, dtype=pl.String)})


def ids(source):
    """The ids of all rows, once the count of rows has been held against them."""
    source = fh.Source(**source) if isinstance(source, dict) else source
    good, _ = fh.split(source, [fh.Null("id")])
    assert fh.scan(source, fh.Volume(min=0)).results[0].value == len(good)
    return sorted(good["id"])


def error_of(source):
    [result] = fh.scan(fh.Source(**source), fh.Null("id"))
    assert result.status == "error"
    return result.message


def data_files(table):
    return sorted((task.file for task in table.scan().plan_files()), key=lambda file: file.lower_bounds[1][::-1])


def fetched_data(bucket):
    return {it.key for it in bucket.requests() if it.method == "GET" and it.key.endswith(".parquet")}


@in_both_places
def test_a_table_by_its_catalog_and_by_a_metadata_file(warehouse):
    orders = warehouse.create("shop.orders", day(1))
    first = orders.metadata_location.removeprefix("file://")
    orders.append(day(2, ["Oslo"]).to_arrow())
    assert (ids(warehouse.source()), ids(first)) == ([10, 11, 12, 20], [10, 11, 12])
    folder = orders.location().removeprefix("file://")
    assert "is an Iceberg table, whose catalog knows" in error_of({"path": folder})
    assert "is in an Iceberg table" in error_of({"path": f"{folder}/data/*.parquet"})
    assert "has no table shop.order" in error_of(warehouse.source("shop.order"))


def test_a_table_without_a_catalog_is_read_at_its_highest_version(warehouse):
    orders = warehouse.create("shop.orders", day(1))
    for number in (9, 10):
        shutil.copy(
            orders.metadata_location.removeprefix("file://"), f"lake/shop/orders/metadata/v{number}.metadata.json"
        )
        orders.append(day(number, ["Oslo"]).to_arrow())
    assert ids("lake/shop/orders") == [10, 11, 12, 90]


def test_a_catalog_starts_at_the_project_and_is_never_made(warehouse, table, monkeypatch, tmp_path):
    warehouse.create("shop.orders", day(1, [None]))
    table.define(NULLS, source=warehouse.source())
    Path("elsewhere").mkdir(), monkeypatch.chdir("elsewhere")
    assert fh.Project.load(tmp_path / "fieldhealth.yaml").run().results[0].failing == 1
    assert "no catalog at catalog.db" in error_of(warehouse.source()) and not Path("catalog.db").exists()
    with pytest.raises(fh.ConfigError, match="a catalog takes a table"):
        fh.Source(catalog=warehouse.settings)


def test_a_catalog_in_postgresql(postgres, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    with SqlCatalog("lake", uri=postgres.url.replace(":", "+psycopg:", 1), warehouse=tmp_path.as_uri()) as catalog:
        catalog.create_namespace("shop")
        catalog.create_table("shop.orders", day(1).to_arrow().schema).append(day(1).to_arrow())
    assert ids({"catalog": {"name": "lake", "uri": postgres.url}, "table": "shop.orders"}) == [10, 11, 12]
    wrong = postgres.url.replace("tester:", "tester:wrong-")
    assert "wrong-" not in error_of({"catalog": {"name": "lake", "uri": wrong}, "table": "shop.orders"})
    postgres.execute("DROP TABLE iceberg_tables, iceberg_namespace_properties")


def test_types_and_an_empty_table(warehouse):
    key = uuid.uuid4()
    columns = {"key": pa.array([key.bytes], pa.uuid()), "price": pa.array([Decimal("1.10")], pa.decimal128(9, 2))}
    data = pa.table(columns | {"address": [{"zip": "0150"}], "on": [date(2026, 3, 1)], "items": [[1, 2]]})
    warehouse.catalog.create_namespace("shop")
    orders, source = warehouse.catalog.create_table("shop.orders", data.schema), fh.Source(**warehouse.source())
    assert [(it.status, it.value) for it in fh.scan(source, fh.Volume(min=1))] == [("failed", 0)]
    orders.append(data)
    report = fh.scan(
        source, [fh.Uuid("key"), fh.Max("price", max=2), fh.Regex("address.zip", pattern="0150"), fh.Null("items")]
    )
    assert [(it.status, it.rows) for it in report] == [("passed", 1)] * 4


@in_both_places
def test_deletes_by_rewriting_by_position_and_by_vector(warehouse):
    orders = warehouse.create("shop.orders", *map(day, range(1, 6)))
    orders.delete("id = 11")
    _, second, third, fourth, fifth = data_files(orders)
    delete_positions(orders, {second: [0, 2]})
    assert ids(warehouse.source())[:4] == [10, 12, 21, 30]
    delete_positions(orders, {third: [1]}, vector=True)
    assert ids(warehouse.source()) == [10, 12, 21, 30, 32, 40, 41, 42, 50, 51, 52]
    delete_positions(orders, {fourth: [0], fifth: [1, 2]})
    assert ids(warehouse.source()) == [10, 12, 21, 30, 32, 41, 42, 50]


@in_both_places
def test_an_equality_delete_takes_only_older_rows(warehouse, table):
    orders = warehouse.create("shop.orders", day(1), day(2, ["Oslo", None, "Rome"]))
    delete_positions(orders, {data_files(orders)[0]: [2]})
    delete_equal(orders, {"id": [10, 20, 30]})
    orders.append(pl.concat([day(1, [None]), day(3)]).to_arrow())
    assert ids(warehouse.source()) == [10, 11, 21, 22, 30, 31, 32]
    orders.update_schema().rename_column("city", "town").commit()
    delete_equal(orders, {"id": [21, 22, 31], "town": [None, None, "Rome"]})
    orders.update_schema().rename_column("town", "city").commit()
    assert ids(warehouse.source()) == [10, 11, 22, 30, 32]
    [result] = table.define(NULLS, source=warehouse.source(), **DAILY).run("2026-03-02")
    assert (result.failing, result.rows, fh.Project.load().failing_rows(1)["id"].to_list()) == (1, 2, [10])
    orders.update_schema().delete_column("city").commit()
    assert "by a column that is nested or has been dropped" in error_of(warehouse.source())


def test_an_equality_delete_stays_in_its_partition(warehouse):
    orders = warehouse.create("shop.orders", day(1), day(1, ["Rome"]), by=("city", IdentityTransform()))
    delete_equal(orders, {"id": [10]}, partition=["Oslo"])
    assert ids(warehouse.source()) == [10, 11, 12]
    orders.update_spec().remove_field("city").commit()
    delete_equal(orders, {"id": [10, 12]})
    assert ids(warehouse.source()) == [11]


def test_columns_follow_their_ids_through_changes_of_the_schema(warehouse, table):
    orders = warehouse.create("shop.orders", day(1).with_columns(n=pl.lit(7, pl.Int32), note=pl.lit("old")))
    table.define({"test": "schema"}, source=warehouse.source()).run()
    with orders.update_schema() as update:
        update.rename_column("city", "town").update_column("n", LongType()).delete_column("note")
    orders.update_schema().add_column("note", StringType()).add_column("city", DoubleType()).commit()
    orders.append(
        day(2, ["Oslo"]).rename({"city": "town"}).with_columns(n=2**40, note=pl.lit("new"), city=1.5).to_arrow()
    )
    monitors = [fh.Null("town"), fh.Null("note"), fh.Null("city"), fh.Max("n", min=0)]
    assert [it.value for it in fh.scan(fh.Source(**warehouse.source()), monitors)] == [0, 3, 3, 2**40]
    assert "town" in table.run().results[0].message


@in_a_bucket
@pytest.mark.parametrize("deletes", [False, True])
def test_a_window_opens_its_own_files_under_each_partitioning(warehouse, table, deletes):
    orders = warehouse.create("shop.orders", day(1), day(2, [None]))
    orders.update_spec().add_field("at", MonthTransform(), "month").commit()
    orders.append(day(3, [None] * 2).to_arrow())
    orders.update_spec().remove_field("month").add_field("at", DayTransform(), "day").commit()
    orders.append(pl.concat([day(4, [None] * 3), day(5), day(2, [None] * 3)]).to_arrow())
    if deletes:
        delete_equal(orders, {"id": [51]}, partition=[(date(2026, 3, 5) - date(1970, 1, 1)).days])
    table.define(NULLS, source=warehouse.source(), **DAILY)
    for at, nulls, files in [(3, 4, 2), (4, 2, 1), (5, 3, 1)]:
        warehouse.bucket.requests()
        [result] = table.run(f"2026-03-0{at}", dry_run=True)
        assert (result.failing, len(fetched_data(warehouse.bucket))) == (nulls, files + deletes)


@in_a_bucket
@pytest.mark.parametrize("kind", [r"\.parquet", r"m0\.avro", r"snap-.*\.avro", r"\.metadata\.json"])
@pytest.mark.parametrize(("how", "words"), [(403, "access is denied"), ("delete", "does not exist")])
def test_a_file_that_cannot_be_fetched_is_an_error_that_names_it(warehouse, kind, how, words):
    warehouse.create("shop.orders", day(1))
    warehouse.bucket.fail(f"GET .*{kind}", how)
    message = error_of(warehouse.source())
    assert f"cannot read {warehouse.bucket.url}/lake/shop/orders/" in message and words in message
    assert KEY_ID not in message


@in_a_bucket
def test_a_rest_catalog_hands_out_the_credentials(warehouse, rest, table, cli, monkeypatch, tune):
    warehouse.create("shop.orders", day(1, [None]))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert table.define(NULLS, source={"catalog": rest.settings, "table": "shop.orders"}).run().results[0].failing == 1
    assert "has no table shop.other" in error_of({"catalog": rest.settings, "table": "shop.other"})
    warehouse.bucket.fail("avro", 403)
    shown = cli("run").output
    source = {"catalog": rest.settings | {"token": f"wrong-{TOKEN}"}, "table": "shop.orders"}
    table.define(NULLS, source=source)
    shown += cli("run").output + repr(fh.Source(**source))
    stored = b"".join(file.read_bytes() for file in Path(".fieldhealth").iterdir()).decode(errors="replace")
    assert "in the catalog default: access is denied" in stored
    assert not any(secret in shown + stored for secret in (TOKEN, KEY_ID, SECRET_KEY))
    rest.is_silent = True
    tune(catalog_seconds=0.2)
    assert "did not answer within 0.2 seconds" in error_of(source)


@pytest.mark.parametrize("format", ["1", "2"])
def test_an_incident_lists_the_snapshots_since_its_last_good_scan(warehouse, table, cli, format):
    orders = warehouse.create("shop.orders", day(1), **{"format-version": format})
    table.define(NULLS, source=warehouse.source()).run()
    orders.delete("id < 20")
    orders.append(day(2, [None, "Oslo"]).to_arrow())
    table.run()
    commits = table.store.incident(1)["changes"]["commits"]
    assert [(it["operation"], it["rows_added"], it["rows_deleted"]) for it in commits] == [
        ("APPEND", 2, 0),
        ("DELETE", 0, 3),
    ]
    assert "2 commits since the last good scan" in cli("incidents", "show", "1").output


def test_a_rollback_is_a_change_too(warehouse, table, cli):
    orders = warehouse.create("shop.orders", day(1), day(2))
    table.define({"test": "volume", "min": 6}, source=warehouse.source()).run()
    orders.manage_snapshots().rollback_to_snapshot(orders.snapshots()[0].snapshot_id).commit()
    assert table.run().results[0].value == 3
    shown = cli("incidents", "show", "1").output
    assert "1 commit since the last good scan" in shown and "ROLLBACK" in shown


def test_freshness_counts_from_the_last_write(warehouse):
    orders = warehouse.create("shop.orders", day(1), day(2))
    written = datetime.fromtimestamp(orders.current_snapshot().timestamp_ms / 1000, UTC)
    orders.delete("id < 20")

    def age():
        return fh.scan(fh.Source(**warehouse.source()), fh.Freshness(max="1h"), at=written + timedelta(hours=2))

    assert (age().results[0].status, age().results[0].value, age().notes) == ("failed", 7_200, [])
    orders.maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()
    assert 7_000 < age().results[0].value < 7_200 and "may be greater" in age().notes[0]


def test_a_repaired_window_is_noticed_at_the_next_run(warehouse, table):
    orders = warehouse.create("shop.orders", day(1, [None, "Oslo"]), day(2))
    table.define(NULLS, source=warehouse.source(), **DAILY).run("2026-03-02")
    for _ in range(4):
        table.run("2026-03-03")
    assert [it["status"] for it in table.store.incidents()] == ["stopped"]
    orders.delete("id = 10")
    assert table.run("2026-03-03").status == "passed" and table.store.incidents() == []


@pytest.mark.parametrize("kind", ["sql", "rest"])
def test_discover_finds_the_tables_of_a_catalog(warehouse, rest, write, kind):
    for name in ("shop.orders", "shop.items", "shop.eu.returns", "hr.people"):
        warehouse.create(name, day(1))
    for pattern, names in [
        ("shop.*", {"items", "orders"}),
        ("*.*.*", {"returns"}),
        ("*e*", {"items", "orders", "people", "returns"}),
    ]:
        source = {"catalog": rest.settings if kind == "rest" else warehouse.settings, "table": pattern}
        write("fieldhealth.yaml", json.dumps({"discover": [{"source": source, "monitors": [NULLS]}]}))
        assert {(it.table, it.rows) for it in fh.Project.load().run()} == {(name, 3) for name in names}


@in_both_places
def test_collect_stores_each_snapshot_once(warehouse):
    orders = warehouse.create("shop.orders", day(1), day(2, ["Oslo"]), by=("city", IdentityTransform()))
    project = activity(iceberg=warehouse.source("shop.*"))
    assert project.collect().summary == "Collected 2 new snapshots in 1 Iceberg table."
    orders.delete("city = 'Oslo'")
    assert (project.collect().taken, sum(project.collect().taken.values())) == ({"default/shop.orders": 1}, 0)
    query = "SELECT version, operation, is_write, rows_added, rows_deleted, files_removed FROM delta_commits ORDER BY 1"
    assert rows(project, query) == [
        (1, "APPEND", True, 3, 0, 0),
        (2, "APPEND", True, 1, 0, 0),
        (3, "DELETE", False, 0, 2, 2),
    ]
    query = "SELECT path, version, files, rows, partition_columns FROM delta_tables"
    assert rows(project, query) == [("default/shop.orders", 3, 2, 2, ["city"])]
    assert rows(project, "SELECT min(partition_values ->> 'city') FROM delta_files") == [("Lima",)]


def test_collect_goes_on_after_expiry_a_rollback_and_a_new_table(warehouse):
    def state():
        assert project.collect().status != "error"
        return rows(project, "SELECT status, files, rows FROM delta_tables ORDER BY 1")

    orders, project = warehouse.create("shop.orders", day(1)), activity(iceberg=warehouse.source())
    assert state() == [("active", 1, 3)]
    orders.overwrite(day(2, ["Oslo"]).to_arrow()), orders.append(day(3).to_arrow())
    orders.maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()
    assert state() == [("active", 2, 4)]
    kept = orders.current_snapshot().snapshot_id
    orders.append(day(4).to_arrow())
    assert state() == [("active", 3, 7)]
    orders.manage_snapshots().rollback_to_snapshot(kept).commit()
    assert state() == [("active", 2, 4)]
    orders.append(day(5, ["Oslo"]).to_arrow())
    assert state() == [("active", 3, 5)]
    warehouse.catalog.drop_table("shop.orders"), warehouse.create("shop.orders", day(1))
    assert state() == [("active", 1, 3), ("replaced", 3, 5)]


def test_a_late_table_gets_an_incident_and_a_catalog_that_is_down_retires_none(warehouse, monkeypatch):
    orders = warehouse.create("shop.orders", day(1).clear())
    for number in range(1, 10):
        with monkeypatch.context() as patch:
            patch.setattr("time.time", datetime(2026, 3, number, 6, tzinfo=UTC).timestamp)
            orders.append(day(number).to_arrow())
    project = activity(iceberg=warehouse.source("shop.*"))
    assert project.collect(at="2026-03-09T12:00").status == "passed"
    assert project.collect(at="2026-03-12").status == "failed"
    store = fh.Store(".fieldhealth/store.db")
    assert store.incident(1)["table"] == "default/shop.orders"
    Path("catalog.db").rename("away.db")
    assert project.collect(at="2026-03-12").status == "error"
    assert rows(project, "SELECT status FROM delta_tables") == [("active",)] and store.incident(1)["status"] == "open"
    Path("away.db").rename("catalog.db")
    assert project.collect(at="2026-03-12").status == "failed" and len(store.incidents()) == 1
