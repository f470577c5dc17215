"""Delta logs and event logs in an S3 bucket."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import fieldhealth as fh
from tests.activity.logs import ended, loads, project, rows
from tests.buckets import KEY_ID, SECRET_KEY


def lines(*events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


def test_patterns_find_the_tables_and_look_into_none(s3):
    for name in ("sales/orders", "sales/items", "hr/eu/people", "hr/_old"):
        loads(f"lake/{name}", range(2))
    url = s3.upload("lake", "lake")
    s3.put("lake/sales/orders/day=1/a.parquet", "x"), s3.put("lake/sales/notes/a.txt", "x")
    for pattern, names in [("sales/*", "items orders"), ("**", "items orders people"), ("**/eu/*", "people")]:
        taken = project(delta=f"{url}/{pattern}").collect().kinds
        assert sorted(name.rpartition("/")[2] for name in taken) == names.split()
    assert not any("day=1" in request.query for request in s3.requests())
    assert list(project(delta=f"{url}/**", skip=f"{url}/sales").collect().kinds) == [f"{url}/hr/eu/people"]
    assert "there is no Delta table at" in str(project(delta=f"{url}/sales").collect())


def test_a_table_in_a_bucket_gives_what_it_gives_on_a_disk(s3):
    loads("t", range(40))
    lake = project(delta=["t", url := s3.upload("t", "t")])
    assert lake.collect().taken == {"t": 40, url: 40}
    assert rows(lake, "SELECT count(*) FROM (SELECT DISTINCT * EXCLUDE path FROM delta_commits)") == [(40,)]
    assert sorted(it["table"] for it in fh.Store(".fieldhealth/store.db").incidents()) == sorted(["t", url])


def test_a_table_with_nothing_new_takes_two_requests(s3):
    write_deltalake("t", pl.DataFrame({"id": [1]}))
    lake = project(delta=(url := s3.upload("t", "t")))
    lake.collect(), s3.requests()
    assert (lake.collect().status, [request.method for request in s3.requests()]) == ("passed", ["HEAD", "HEAD"])
    write_deltalake("t", pl.DataFrame({"id": [2]}), mode="append")
    s3.upload("t", "t")
    assert lake.collect().taken == {url: 1}


def test_commits_that_were_cleaned_up_are_made_up_for_by_the_checkpoint(s3):
    for number in range(3):
        write_deltalake("t", pl.DataFrame({"id": [number]}), mode="append")
    DeltaTable("t").create_checkpoint()
    for version in range(2):
        Path(f"t/_delta_log/{version:020}.json").unlink()
    (lake := project(delta=s3.upload("t", "t"))).collect()
    assert rows(lake, "SELECT version, files, rows FROM delta_tables") == [(2, 3, 3)]


@pytest.mark.parametrize("refused", [r"prefix=lake/(&|$)", r"prefix=lake/a/", r"1\.json"])
def test_a_refusal_is_an_incident_and_retires_no_table(s3, cli, refused):
    loads("lake/a", range(1)), loads("lake/b", range(1))
    lake = project(delta=f"{s3.upload('lake', 'lake')}/*", storage_options=s3.options)
    lake.collect()
    (
        loads("more", range(2)),
        s3.put(f"lake/a/_delta_log/{1:020}.json", Path(f"more/_delta_log/{1:020}.json").read_bytes()),
    )
    s3.fail(refused, 403)
    done = cli("collect")
    stored = b"".join(file.read_bytes() for file in Path(".fieldhealth").iterdir()).decode(errors="replace")
    assert (done.exit_code, "access is denied" in stored) == (2, True)
    assert not any(secret in done.output + stored + repr(lake.activity) for secret in (KEY_ID, SECRET_KEY))
    assert rows(lake, "SELECT status FROM delta_tables") == [("active",)] * 2
    s3.heal()
    assert lake.collect().status != "error" and rows(lake, "SELECT count(*) FROM delta_commits") == [(3,)]


def test_event_logs_of_each_kind(s3):
    s3.put("logs/a.jsonl", lines(ended("u1", 0)))
    s3.put("logs/old/b.jsonl.gz", gzip.compress(lines(ended("u2", 1)).encode()))
    s3.put("logs/c.parquet", pl.DataFrame([ended("u3", 2)])), s3.put("logs/_SUCCESS", "x")
    write_deltalake("d", pl.DataFrame([ended("u4", 3, flow="f")]))
    lake = project(event_logs={"files": f"{s3.url}/logs", "table": s3.upload("d", "d")})
    assert lake.collect().taken == {"pipeline files": 3, "pipeline table": 1}
    s3.requests()
    assert not lake.collect().taken and not [it for it in s3.requests() if it.method == "GET" and it.key]
    s3.put("logs/a.jsonl", lines(ended("u1", 0), ended("u5", 4, "FAILED")))
    report = lake.collect()
    assert (report.taken, report.status) == ({"pipeline files": 1}, "failed")
    s3.put("logs/a.jsonl.1", lines(ended("u1", 0), ended("u5", 4, "FAILED"), ended("u6", 5)))
    s3.put("logs/a.jsonl", lines(ended("u7", 6)))
    assert project(event_logs={"files": f"{s3.url}/logs/*.jsonl"}).collect().taken == {"pipeline files": 2}
    assert "no file matches" in str(project(event_logs={"files": f"{s3.url}/other/*"}).collect())
