"""Tables in an S3 bucket, on a server that lists its requests and can fail them."""

import gc
import gzip
import io
import json
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import fieldhealth as fh
from tests.buckets import FOREIGN_TOKEN, KEY_ID, SECRET_KEY
from tests.iceberg import Warehouse

ROWS = pl.DataFrame({"id": [1, 2, 3], "city": ["Oslo", None, "Lima"]})
NULLS = {"test": "null", "column": "city"}
DAILY = {"timestamp": "at", "schedule": "daily"}


def day(number, cities=("Oslo", None, "Lima")):
    start = datetime(2026, 3, number, 1)
    times = [start + timedelta(hours=hour) for hour in range(len(cities))]
    return pl.DataFrame({"at": times, "city": pl.Series(cities, dtype=pl.String)})


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(buffer):
    book = openpyxl.Workbook()
    for row in [ROWS.columns, *ROWS.rows()]:
        book.active.append(row)
    book.save(buffer)


def counts(source, **settings):
    [result] = fh.scan(fh.Source(source, **settings), fh.Null("city"))
    assert result.status != "error", result.message
    return result.failing, result.rows


def error_of(source, **settings):
    [result] = fh.scan(fh.Source(source, **settings), fh.Null("city"))
    assert result.status == "error"
    return result.message


def fetched(bucket):
    """How often each object was fetched from since the last call."""
    keys = [request.key for request in bucket.requests() if request.method == "GET" and request.key]
    return {key: keys.count(key) for key in keys}


def to_delta(bucket, key, *frames, **options):
    for frame in frames:
        write_deltalake(key, frame, mode="append", **options)
    return bucket.upload(key, key)


FILES = {
    "t.parquet": written(ROWS.write_parquet),
    "t.csv": written(ROWS.write_csv),
    "t.csv.gz": gzip.compress(written(ROWS.write_csv)),
    "t.jsonl": written(ROWS.write_ndjson),
    "t.json": written(ROWS.write_json),
    "t.arrow": written(ROWS.write_ipc),
    "t.arrows": written(ROWS.write_ipc_stream),
    "t.xlsx": written(workbook),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_as_an_object_a_folder_and_a_glob(s3, name, tmp_path, monkeypatch):
    (copies := tmp_path / "copies").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(copies))
    one = s3.put(f"t/a/{name}", FILES[name])
    s3.put(f"t/b/{name}", FILES[name]), s3.put(f"t/_temporary/{name}", FILES[name]), s3.put("t/_SUCCESS", "")
    s3.put(f"t2/{name}", FILES[name])
    assert counts(one) == counts(s3.put("no_ending", FILES[name.removesuffix(".gz")])) == (1, 3)
    for pattern in ("t", "t/", f"t/*/{name}", "t/*", f"t/**/{name}", "t/**", "t/[ab]"):
        assert counts(f"{s3.url}/{pattern}") == (2, 6)
    gc.collect()
    assert list(copies.iterdir()) == []


@pytest.mark.parametrize("key", ["a b/ü+#.parquet", "x[1].parquet", "100%25/50%.parquet", "what?/*.parquet", "~/t.pq"])
def test_a_key_stands_in_the_url_as_it_is(s3, key):
    assert counts(s3.put(key, ROWS)) == (1, 3)


def test_the_markers_of_folders_are_no_data(s3):
    for marker in ("t/", "t/part.parquet/", "t/day=1/", "t/part_$folder$"):
        s3.server.call("PUT", f"{s3.name}/{marker}", headers={"Content-Length": "0"})
    s3.put("t/part.parquet/0.parquet", ROWS)
    report = fh.scan(fh.Source(f"{s3.url}/t", format="parquet"), fh.Null("city"))
    assert (report.results[0].rows, report.notes, counts(f"{s3.url}/t/*.parquet")) == (3, [], (1, 3))


def test_a_listing_goes_past_a_thousand_keys(s3):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: s3.put(f"t/{number:04}.crc", "x"), range(1_001)))
    s3.put("t/0.parquet", ROWS), s3.put("t/last.parquet", ROWS)
    for pattern in ("t", "t/*.parquet", "**/*.parquet"):
        assert counts(f"{s3.url}/{pattern}") == (2, 6)
        assert any("continuation-token" in request.query for request in s3.requests())


def test_only_the_columns_in_use_are_fetched(s3):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({f"x{number}": random.random(100_000) for number in range(20)})
    url = s3.put("t.parquet", data := written(frame.write_parquet))
    s3.requests()
    mean, nulls = fh.scan(url, [fh.Average("x3", min=0), fh.Null("x7")])
    requests = s3.requests()
    assert (mean.value, nulls.rows) == (pytest.approx(frame["x3"].mean()), 100_000)
    assert sum(request.size for request in requests) < 0.13 * len(data) and len(requests) <= 12


def test_a_window_on_a_hive_folder_opens_its_own_objects(s3, table):
    for number in range(1, 11):
        s3.put(f"t/day=2026-03-{number:02}/0.parquet", day(number, ["Oslo"] * number))
    [result] = table.define(NULLS, source=f"{s3.url}/t", timestamp="day", schedule="daily").run("2026-03-05")
    assert (result.rows, fetched(s3)) == (4, {"t/day=2026-03-04/0.parquet": 2})


def test_a_window_on_a_column_fetches_only_the_footers_of_other_objects(s3, table):
    for number in range(1, 11):
        s3.put(f"t/{number}.parquet", day(number, ["Oslo"] * number))
    s3.requests()
    [result] = table.define(NULLS, source=f"{s3.url}/t/*.parquet", **DAILY).run("2026-03-05")
    others = {f"t/{number}.parquet": 1 for number in range(1, 11)}
    assert (result.rows, fetched(s3)) == (4, others | {"t/4.parquet": 2})


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("kind", ["date", "ms", "ns", "zoned", "int96", "no statistics"])
def test_footers_choose_the_rows_that_local_files_give(s3, table, kind, zone):
    types = {"date": pl.Date, "ms": pl.Datetime("ms"), "ns": pl.Datetime("ns"), "zoned": pl.Datetime("us", "UTC")}
    undated = day(1).with_columns(at=None)
    across = pl.concat([day(2), day(4)])
    Path("t").mkdir()
    for number, frame in enumerate([day(1), day(3, [None] * 23), pl.concat([day(5), undated]), undated, across]):
        rows = frame.cast({"at": types.get(kind, pl.Datetime)}).to_arrow()
        options = {"use_deprecated_int96_timestamps": kind == "int96", "write_statistics": kind != "no statistics"}
        pq.write_table(rows, f"t/{number}.parquet", row_group_size=2, **options)
    found = []
    for source in ("t", s3.upload("t", "t")):
        table.define(NULLS, source=source, timezone=zone, **DAILY)
        reports = [table.run(f"2026-03-0{number}", dry_run=True) for number in (3, 4, 5, 9)]
        found.append([(it.results[0].failing, it.results[0].rows, it.notes) for it in reports])
    assert found[0] == found[1] and found[0][1][0] >= 19


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_path_with_a_date_opens_the_objects_of_its_day(s3, table, ending):
    for number in (1, 2, 3):
        s3.put(f"t/2026-03-0{number}/a.{ending}", written(getattr(day(number, ["Oslo"] * number), f"write_{ending}")))
    table.define(NULLS, source=f"{s3.url}/t/{{date}}/*.{ending}", schedule="daily")
    assert (table.run("2026-03-03").results[0].rows, list(fetched(s3))) == (2, [f"t/2026-03-02/a.{ending}"])
    assert table.run("latest").results[0].rows == 3
    assert table.run("2026-03-09").results[0].status == "no_data"
    s3.fail(".", 403)
    assert table.run("2026-03-09").results[0].status == "error"
    table.define(NULLS, source="s3://no-such-bucket/t/{date}.csv", schedule="daily")
    assert "s3://no-such-bucket: it does not exist (404 NoSuchBucket)" in table.run("2026-03-09").results[0].message


def test_objects_are_united_by_name_as_files_are(s3, table):
    s3.put("t/1.parquet", day(1).with_columns(n=pl.lit(1, pl.Int32)).drop("city"))
    s3.put("t/2.parquet", day(2).with_columns(n=2.5))
    mean, nulls = fh.scan(f"{s3.url}/t", [fh.Average("n", min=0), fh.Null("city")])
    assert (mean.value, nulls.failing, fh.scan(f"{s3.url}/t", fh.Volume(min=1)).results[0].value) == (1.75, 4, 6)
    report = table.define(NULLS, source=f"{s3.url}/t", **DAILY).run("2026-03-03")
    assert report.results[0].failing == 1
    assert fh.Project.load().failing_rows(1)["at"].to_list() == [datetime(2026, 3, 2, 2)]


def test_a_delta_table_opens_the_objects_of_its_window(s3, table, cli):
    frames = [day(number).with_columns(part=pl.lit(f"a b:{number}%")) for number in range(1, 6)]
    to_delta(s3, "d", *frames, partition_by=["part"])
    DeltaTable("d").delete("city = 'Lima' AND part = 'a b:3%'")
    url = s3.upload("d", "d")
    s3.requests()
    [result] = table.define(NULLS, source=url, **DAILY).run("2026-03-04", dry_run=True)
    assert (result.failing, result.rows) == (1, 2)
    assert len([key for key in fetched(s3) if key.endswith(".parquet")]) == 1
    table.run("2026-03-04")
    assert "DELETE" in cli("incidents", "show", "1").output
    assert fh.scan(url, fh.Freshness(max="1h")).status == "passed"
    assert "is in a Delta table" in error_of(f"{url}/*/*.parquet")


@pytest.mark.parametrize("kind", ["parquet", "csv", "arrow", "delta"])
@pytest.mark.parametrize(
    ("how", "words"),
    [(403, "access is denied (403 Refused)"), (500, "answered 500"), ("delete", "does not exist"), ("hang", "in time")],
)
def test_an_object_that_cannot_be_fetched_is_an_error_that_names_it(s3, kind, how, words):
    if kind == "delta":
        to_delta(s3, "t", ROWS, ROWS)
        key = f"t/{max(Path('t').glob('*.parquet')).name}"
    else:
        s3.put(f"t/a.{kind}", FILES[f"t.{kind}"]), s3.put(key := f"t/b.{kind}", FILES[f"t.{kind}"])
    s3.fail(f"GET {key}", how, after=kind == "parquet")  # The footer is fetched, and Polars meets the fault.
    message = error_of(
        f"{s3.url}/t", storage_options={"max_retries": 0, "read_timeout": "2s" if how == "hang" else "1m"}
    )
    s3.heal()
    assert f"{s3.url}/{key}" in message and words in message and KEY_ID not in message


@pytest.mark.parametrize(("kind", "after"), [("csv", 0), ("parquet", 0), ("parquet", 1)])
@pytest.mark.parametrize("cities", [["Rome", None, "Lima"], [None] * 900])
def test_an_object_that_is_replaced_during_the_scan_is_an_error(s3, kind, after, cities):
    other = pl.DataFrame({"id": range(1, len(cities) + 1), "city": pl.Series(cities, dtype=pl.String)})
    s3.put("other", written(getattr(other, f"write_{kind}")))
    s3.put(f"t/a.{kind}", FILES[f"t.{kind}"]), s3.put(f"t/b.{kind}", FILES[f"t.{kind}"])
    s3.fail(f"GET t/b.{kind}", "other", after)
    assert f"FH-SRC-005 {s3.url}/t/b.{kind} changed during the scan" in error_of(f"{s3.url}/t")


def run_with_a_slow_object(s3, table):
    """Polars reads its timer's setting once in a process, and starts the timer after a first quick answer."""
    s3.put("t/a.parquet", ROWS), s3.put("t/b.parquet", ROWS)
    s3.fail("GET t/b", 2.0, after=1)  # The footer is fetched, and Polars meets the delay.
    table.others = {"slow": {"source": f"{s3.url}/t", "monitors": [NULLS]}}
    table.define(NULLS, source=f"{s3.url}/t/a.parquet")
    command = [sys.executable, "-m", "fieldhealth", "run", "--dry-run"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_an_object_that_is_slow_within_the_timeout_is_read(s3, table, monkeypatch):
    monkeypatch.delenv("POLARS_HTTP_STALL_TIMEOUT_MS", raising=False)
    assert "2 of 6" in run_with_a_slow_object(s3, table)


def test_a_request_that_the_timer_of_polars_ends_names_its_variable(s3, table, monkeypatch):
    monkeypatch.setenv("POLARS_HTTP_STALL_TIMEOUT_MS", "200")
    assert "POLARS_HTTP_STALL_TIMEOUT_MS=0" in run_with_a_slow_object(s3, table)


def test_nothing_at_a_url_is_an_error(s3):
    for key in ("t.parquet", "t", "t/*.csv"):
        assert f"no data at {s3.url}/{key}" in error_of(f"{s3.url}/{key}")
    for data in ("", "PAR1", FILES["t.parquet"][:-20]):
        assert f"cannot read {s3.url}/bad.parquet" in error_of(s3.put("bad.parquet", data))
    s3.fail("continuation|prefix=t/", 403)
    assert "access is denied" in error_of(f"{s3.url}/t/*.parquet")


def test_credentials_may_be_limited_to_the_table(s3):
    url = s3.put("lake/t/a.parquet", ROWS)
    s3.fail(r"^HEAD (?!lake/t/)|^GET \?(?!.*prefix=lake/t/)", 403)
    assert counts(f"{s3.url}/lake/t") == (1, 3)
    s3.fail(r"^GET \?", 403)
    assert counts(url) == (1, 3)


def test_credentials_come_from_options_or_a_profile(s3, monkeypatch, write):
    url = s3.put("t.parquet", ROWS)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "no credentials were found" in error_of(url)
    assert counts(url, storage_options=s3.options) == (1, 3)
    write("credentials", f"[lake]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET_KEY}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    assert counts(url, storage_options={"profile": "lake"}) == (1, 3)
    assert "profile does not exist" in error_of(url, storage_options={"profile": "other"})
    monkeypatch.setenv("AWS_PROFILE", "lake")
    assert counts(url) == (1, 3)
    assert 'unknown key "endpiont"' in error_of(url, storage_options={"endpiont": s3.server.endpoint})


@pytest.mark.parametrize("kind", ["parquet", "delta", "iceberg"])
def test_options_win_over_the_variables_of_another_account(s3, monkeypatch, kind):
    if kind == "iceberg":
        with (warehouse := Warehouse(s3)).catalog:
            url = warehouse.create("shop.t", ROWS).metadata_location
    else:
        url = to_delta(s3, "t", ROWS) if kind == "delta" else s3.put("t.parquet", ROWS)
    monkeypatch.setenv("AWS_SESSION_TOKEN", FOREIGN_TOKEN)
    monkeypatch.setenv("AWS_ENDPOINT_URL", elsewhere := f"{s3.server.endpoint}/elsewhere")
    assert counts(url, storage_options=s3.options) == (1, 3)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", elsewhere)
    assert "is not that of AWS_ENDPOINT_URL_S3" in error_of(url, storage_options=s3.options)


@pytest.mark.parametrize("after", [0, 1, 3])
@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_credentials_reach_neither_the_output_nor_the_store(s3, table, cli, hook, kind, after, caplog):
    url = to_delta(s3, "t", ROWS) if kind == "delta" else s3.put("t/a.parquet", ROWS).removesuffix("/a.parquet")
    source = {"path": url, "storage_options": s3.options | {"aws_session_token": "dummy-session-token"}}
    table.define(NULLS, source=source)
    s3.fail(r"GET t/.*\.(parquet|json)|GET t/_delta_log/_last" if after < 3 else r"\.parquet", 403, after % 3)
    shown = cli("run").output + cli("incidents", "show", "1").output + cli("validate").output
    with pytest.raises(fh.FieldhealthError) as raised:
        fh.split(fh.Source(**source), [fh.Null("city")])
    shown += "".join(traceback.format_exception(raised.value)) + repr(fh.Source(**source)) + caplog.text
    stored = b"".join(file.read_bytes() for file in Path(".fieldhealth").iterdir()).decode(errors="replace")
    everything = shown + stored + json.dumps([body for *_, body in hook.taken])
    assert "access is denied" in shown and "access is denied" in stored
    assert not any(secret in everything for secret in (KEY_ID, SECRET_KEY, "dummy-session-token", "Signature="))


@pytest.mark.parametrize(
    "settings",
    [
        {"path": "s3://key:hidden@bucket/t"},
        {"path": "s3://key:hid/den@bucket/t"},
        {"url": "az://container/t?sv=1&sig=hidden"},
        {"path": "t.csv", "storage_options": "secret=hidden"},
        {"path": "t.csv", "storage_options": {"secret": ["hidden"]}},
    ],
)
def test_credentials_in_the_wrong_place_are_refused_and_not_shown(settings):
    with pytest.raises(fh.ConfigError) as raised:
        fh.Source(**settings)
    assert "hid" not in str(raised.value)


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_a_failing_window_is_read_again_only_once_the_bucket_has_changed(s3, table, kind):
    def load(cities):
        frame = pl.concat([day(1, cities), day(2, ["Oslo"])])
        if kind == "parquet":
            return s3.put("t/a.parquet", frame)
        write_deltalake("t", frame, mode="overwrite")
        return s3.upload("t", "t")

    def scans_of_the_first_day():
        table.run("2026-03-03")
        query = "SELECT max(scan_id) FROM results WHERE window_start < '2026-03-02'"
        return fh.Project.load().sql(query), [incident["status"] for incident in table.store.incidents()]

    table.define(NULLS, source=load([None]), **DAILY).run("2026-03-02")
    first = scans_of_the_first_day()
    assert first == scans_of_the_first_day() and first[1] == ["stopped"]
    load(["Rome"])
    assert scans_of_the_first_day()[1] == []


def fill_lake(s3):
    for number in range(1, 4):
        s3.put(f"lake/orders/day=2026-03-0{number}/0.parquet", day(number))
    s3.put("lake/cities.csv", FILES["t.csv"]), s3.put("lake/people.parquet", ROWS), s3.put("lake/items/0.parquet", ROWS)
    s3.put("lake/README.md", "Hello"), s3.put("lake/_tmp/0.parquet", ROWS), s3.put("lake/shop.duckdb", "x")
    write_deltalake("events", ROWS), s3.upload("events", "lake/events")
    return {"orders": 9, "cities": 3, "people": 3, "items": 3, "events": 3}


def test_discover_finds_a_table_for_each_object_or_folder(s3, write, monkeypatch):
    sizes = fill_lake(s3)
    monkeypatch.setenv("LAKE", f"{s3.url}/lake")
    source = {"path": "${LAKE}/*", "storage_options": s3.options}
    write("fieldhealth.yaml", json.dumps({"discover": [{"source": source, "monitors": [NULLS]}]}))
    assert {it.table: it.rows for it in fh.Project.load().run()} == sizes
    s3.fail(".", 403)
    project = fh.Project.load()
    report = project.run()
    assert {it.table: it.status for it in report} == dict.fromkeys(sizes, "error") and "vanished" not in str(report)


@pytest.mark.parametrize(
    "key", ["lake", "lake/", "lake/orders", "lake/events", "lake/cities.csv", "lake/items/*.parquet"]
)
def test_init_writes_a_project_for_a_url(s3, cli, key):
    sizes = fill_lake(s3)
    assert cli("init", f"{s3.url}/{key}").exit_code == 0
    assert f"{s3.url}/lake/" in Path("fieldhealth.yaml").read_text()
    report = fh.Project.load().run(at="latest")
    assert report.exit_code == 0 and {it.table for it in report} == {
        name for name in sizes if name in key or key.strip("/") == "lake"
    }


def test_another_source_for_one_run_may_be_a_url(s3, table, cli):
    table.define(NULLS).fill(city=["Oslo"])
    assert cli("run", "t", "--source", s3.put("t.parquet", ROWS)).exit_code == 1
    assert "a database's file in a bucket" in error_of(s3.put("shop.duckdb", "x"))
