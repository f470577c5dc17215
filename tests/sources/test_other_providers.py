"""Google Cloud Storage and Azure. All but their credentials and URLs is shared with S3, and tested there."""

import base64
import json
import shutil

import polars as pl
import pytest
from deltalake import write_deltalake

from tests.activity.logs import ended, project
from tests.buckets import AZURITE, Azurite, google_bucket, use_only
from tests.servers import missing
from tests.sources.test_buckets import DAILY, FILES, NULLS, ROWS, counts, day, error_of


@pytest.fixture(scope="module")
def azurite():
    if not (shutil.which("node") and AZURITE.exists()):
        missing("Azurite, which make test fetches,", "npm")
    with Azurite() as server:
        yield server


@pytest.fixture(params=["google", "azure"])
def bucket(request, monkeypatch):
    use_only({}, monkeypatch)
    if request.param == "google":
        made = google_bucket(request.getfixturevalue("s3"))
    else:
        made = request.getfixturevalue("azurite").container()
    use_only(made.variables, monkeypatch)
    return made


def test_each_format(bucket):
    for name, data in FILES.items():
        one = bucket.put(f"{name}s/a b%/{name}", data)
        bucket.put(f"{name}s/c/{name}", data)
        assert (counts(one), counts(f"{bucket.url}/{name}s", storage_options=bucket.options)) == ((1, 3), (2, 6))
    assert f"no data at {bucket.url}/other" in error_of(f"{bucket.url}/other")
    assert "does not exist" in error_of(f"{bucket.url}-other/t")


@pytest.mark.parametrize("timestamp", ["at", "day"])
def test_windows_over_hive_folders(bucket, table, timestamp):
    for number in range(1, 4):
        bucket.put(f"t/day=2026-03-0{number}/0.parquet", day(number, [None] * number))
    bucket.put("t/day=2026-03-02/1.parquet", pl.concat([day(2), day(3)]))
    table.define(NULLS | {"group_by": "day"}, source=f"{bucket.url}/t", **DAILY | {"timestamp": timestamp})
    assert table.run("2026-03-03").results[0].failing == (3 if timestamp == "at" else 4)


def test_delta_and_collect(bucket):
    for _ in range(2):
        write_deltalake("t", ROWS, mode="append", partition_by=["id"])
    assert counts(url := bucket.upload("t", "lake/t")) == (2, 6)
    log = bucket.put("log.jsonl", json.dumps(ended("u1", 0)))
    lake = project(delta=f"{bucket.url}/lake/*", event_logs={"ingest": log})
    assert (lake.collect().taken, lake.collect().taken) == ({url: 2, "pipeline ingest": 1}, {})


def test_iceberg(bucket):
    """The table is written to a disk, under the paths that it will have in the bucket."""
    from pyiceberg.catalog.sql import SqlCatalog

    settings = {"uri": "sqlite:///catalog.db", "py-io-impl": "tests.iceberg.DiskInPlaceOfBucket"}
    with SqlCatalog("default", warehouse=f"{bucket.url}/lake", **settings) as catalog:
        catalog.create_namespace("shop")
        catalog.create_table("shop.t", ROWS.to_arrow().schema).append(ROWS.to_arrow())
    bucket.upload("lake", "lake")
    assert counts("", catalog=settings["uri"], table="shop.t") == (1, 3)


@pytest.mark.parametrize("bucket", ["azure"], indirect=True)
def test_the_credentials_of_azure(bucket, monkeypatch):
    url, endpoint = bucket.put("t.parquet", ROWS), bucket.options["endpoint"]
    assert counts(url.replace("az://", "abfss://").replace("/t.", "@tester.dfs.core.windows.net/t.")) == (1, 3)
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    wrong_key = base64.b64encode(b"another dummy key").decode()
    for options in ({"account_key": wrong_key}, {"sas_key": "sv=2021-08-06&sp=rl&sr=c&se=2099-01-01&sig=aGlkZGVu"}):
        message = error_of(url, storage_options=options)
        assert f"{url}: access is denied" in message and wrong_key not in message and "aGlkZGVu" not in message
    text = f"AccountName=tester;AccountKey={Azurite.KEY};BlobEndpoint={endpoint};"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
    assert counts(url) == (1, 3)
