"""What a store does on either back end."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.store.conftest import DEFAULT_FILE, dump, execute

NULLS = {"test": "null", "column": "x"}


@pytest.mark.parametrize(
    "value", [2**53 + 1, 2**64 - 1, Decimal("1234567890123456789.0123"), 0.1, 5.0, 5e-324, 1e308, float("inf")]
)
def test_values_and_bounds_keep_every_digit(table, value):
    bound = 2**70 + 1
    table.define({"test": "max", "column": "x", "max": bound}).fill(x=[value]).run()
    [row] = table.store.history()
    assert (row["value"], type(row["value"]), row["upper"]) == (value, type(value), bound)
    assert table.store.sql("SELECT value_text AS text FROM results") == [{"text": str(value)}]


def test_a_new_store_is_announced_once(table):
    table.define(NULLS).fill(x=[1])
    assert [table.run().notes for _ in range(2)] == [[f"made a new store at {table.store.location}"], []]


def test_a_dry_run_reads_history_and_writes_nothing(table, location):
    table.define({"test": "cardinality", "column": "x", "window": 2}, schedule="external").fill(x=[1])
    assert table.run(dry_run=True).status == "learning"
    assert (table.store.history(), table.store.exists(), Path(".fieldhealth").exists()) == ([], False, False)
    table.day(1, x=[1]), table.day(2, x=[1])
    before = dump(location)
    assert table.fill(x=[1, 2]).run("2026-03-03", dry_run=True).status == "failed"
    assert dump(location) == before


def test_a_scan_is_one_transaction(table, location):
    table.define(NULLS).fill(x=[1]).run()
    execute(location, "CREATE UNIQUE INDEX one_result_at_most ON results (group_id)")
    with pytest.raises(fh.StoreError):
        table.fill(x=[1, None]).run()
    assert (len(table.store.history()), table.store.incidents()) == (1, [])
    assert table.store.sql("SELECT count(*) AS n FROM scans") == [{"n": 1}]


def test_runs_at_once_on_a_new_store_count_each_scan_once(table):
    table.define(NULLS, schedule="external").fill(x=[1, None])
    command = [sys.executable, "-m", "fieldhealth", "run", "--at", "2026-03-01"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(4)]
    assert [run.wait() for run in runs] == [1] * 4
    assert (len(table.store.history()), [row["occurrences"] for row in table.store.incidents()]) == (1, [1])


def test_a_newer_format_is_refused_by_name(table, location):
    table.define(NULLS).fill(x=[1]).run()
    execute(location, "PRAGMA user_version = 99" if location == DEFAULT_FILE else "UPDATE store_format SET format = 99")
    with pytest.raises(fh.StoreError, match="format 99, newer than this release's 2"):
        table.run()


def test_a_locked_store_is_a_clear_error(table, tune):
    table.define(NULLS).fill(x=[1]).run()
    tune(store_lock_seconds=0)
    with table.store.write():
        assert len(table.store.history()) == 1
        with pytest.raises(fh.StoreError, match="locked"):
            table.run()


def test_no_row_value_or_filter_is_stored(table, location):
    monitors = (
        {"test": "max", "column": "x", "max": 1},
        NULLS | {"where": "x::INT > 1"},
        {"test": "email", "column": "x", "samples": 0},
    )
    report = table.define(*monitors, where="x != 'private-filter'").fill(x=["private-value"]).run()
    assert ["private-value" in result.message for result in report] == [True, True, False]
    assert "private" not in str(dump(location))
    assert not table.store.path or b"private" not in table.store.path.read_bytes()


@pytest.mark.parametrize(
    "query", ["DELETE FROM results", "SELECT 1; SELECT 2", "COPY scans TO 'x'", "FROM 't.parquet'", ""]
)
def test_sql_can_only_read_its_own_tables(table, query):
    table.define(NULLS).fill(x=[1]).run()
    with pytest.raises(fh.SourceError):
        table.store.sql(query)


def test_sql_joins_the_store_with_the_projects_tables(table):
    table.define(NULLS, group_by="g").fill(g=["a", "b", "b"], x=[1, None, 2]).run()
    query = """SELECT g, count(*) AS n, any_value(i.status) AS status FROM t
               JOIN results AS r ON (r."group" ->> 'g') = t.g JOIN incidents AS i ON i.id = r.incident GROUP BY g"""
    assert fh.Project.load().sql(query) == [{"g": "b", "n": 2, "status": "open"}]


def test_a_store_can_be_read_while_it_is_being_made(location):
    with ThreadPoolExecutor(4) as pool:
        for path in (f"{location}_{number}" for number in range(40 if location == DEFAULT_FILE else 5)):
            writer = pool.submit(fh.scan, pl.DataFrame({"x": [1]}), fh.Null("x"), table="t", store=path)
            while not writer.done():
                assert list(pool.map(fh.Store.incidents, [fh.Store(path)] * 2)) == [[], []]
            assert writer.result().ok


@pytest.mark.parametrize(
    "command", ["report", "incidents list", "incidents ack --all", "history", "score", "monitors", "sql FROM/**/scans"]
)
def test_a_mistyped_store_is_an_error_and_never_an_empty_listing(table, location, cli, command):
    table.define(NULLS).fill(x=[None]).run()
    done = cli(*command.split(), "--store", f"{location}_typo")
    assert (done.exit_code, "there is no store at" in done.output) == (2, True)
    assert not fh.Store(f"{location}_typo").exists() and not list(Path().glob("*.html"))


def test_a_dry_run_does_not_wait_for_a_writer(table, tune):
    table.define({"test": "volume", "auto": True, "group_by": "x"}, schedule="external").day(1, x=[1])
    tune(store_lock_seconds=0)
    with table.store.write():
        report = table.fill(x=[2]).run("2026-03-02", dry_run=True)
    assert [(result.group, result.value) for result in report] == [({"x": 2}, 1), ({"x": 1}, 0)]


def test_any_text_comes_back_as_it_was(table):
    """An index in PostgreSQL takes no long text, and its text no character 0."""
    long = random.Random(1).randbytes(5_000).hex()
    texts = ["", "NULL", "a\x00b", "\x01\x01", "'; DROP TABLE scans; --", '\\"{},', ":table %s $1", "Köln 😀", long]
    profile = {"type": "snapshot", "columns": ["x"], "slices": ["g"]}
    table.define(NULLS | {"group_by": "g"}, profile=profile)
    table.day(1, g=texts, x=[None] * 8 + [1]), table.day(2, g=texts, x=pl.Series([None] * 9, dtype=pl.Int64))
    incidents = table.store.incidents()
    assert sorted(row["group"]["g"] for row in incidents) == sorted(texts)
    assert sorted(row["occurrences"] for row in incidents) == [1] + [2] * 8
    for text in texts:
        table.store.comment(1, f"said {text}", author=f"by {text}")
    said = [(event["author"], event["detail"]) for event in table.store.incident(1)["events"][2:]]
    assert said == [(f"by {text}", f"said {text}") for text in texts]
    slices = table.store.sql("SELECT DISTINCT slice_value FROM t_profile_metrics WHERE slice_key = 'g'")
    assert {row["slice_value"] for row in slices} >= set(texts[1:-1])
    assert table.store.history(texts[4]) == table.store.incidents(tag=texts[2], owner=texts[5]) == []


def test_incidents_are_found_by_tag_and_owner(table):
    table.define(NULLS | {"tags": ["a, b", "é"], "owner": "ops"}, NULLS | {"name": "other", "tags": ["a"]}).day(
        1, x=[None]
    )
    found = [table.store.incidents(**it) for it in ({"tag": "é"}, {"tag": "a"}, {"owner": "ops"}, {"monitor": "other"})]
    assert [[row["id"] for row in rows] for rows in found] == [[1], [2], [1], [2]]


def test_a_lock_has_one_holder_and_ends_with_its_process(table, location):
    table.define(NULLS).fill(x=[1]).run()
    code = """import fieldhealth as fh, sys
from fieldhealth.core.tuning import tuning
tuning.store_lease_seconds = 3
with fh.Store(sys.argv[1]).lock('a', 0) as taken: print(taken); input()"""
    with subprocess.Popen([sys.executable, "-uc", code, location], stdin=-1, stdout=-1, text=True) as holder:
        assert holder.stdout.readline() == "True\n"
        with table.store.lock("a", 3.5) as same, table.store.lock("b", 0) as other:
            assert (same, other) == (False, True)
        holder.kill()
    for wait in (30, 0):
        with table.store.lock("a", wait) as taken:
            assert taken


def test_a_schedulers_heartbeat_is_seen_by_others_and_waits_for_no_writer(table, location):
    table.define(NULLS).fill(x=[1]).run()
    own, seen = fh.Project.load().store, []
    with own.write():
        for alive in (True, False):
            own.set_scheduler_alive(alive)
            seen.append(
                (fh.Project.load().store.scheduler_is_alive(), fh.Store(location, "another").scheduler_is_alive())
            )
    assert seen == [(True, False), (False, False)]


def test_forgetting_a_table_leaves_nothing_of_it(table, location):
    table.define(NULLS | {"group_by": "g"}, {"test": "volume", "auto": True}, profile={}, schedule="external")
    table.day(1, g=["a"], x=[None])
    assert table.store.forget("t")
    assert [name for name, rows in dump(location).items() if rows] == ["groups", "last ids"]


def test_a_group_keeps_its_id_whether_the_store_has_few_other_groups_or_many(table):
    table.define({"test": "null", "column": "x", "group_by": "100%s"}, schedule="external")
    table.day(1, x=[None, *range(99)], **{"100%s": range(100)})
    for number, groups in enumerate([["0"], [0.0, None], list(range(120))], 2):
        report = table.day(number, x=pl.Series([None] * len(groups), dtype=pl.Int64), **{"100%s": groups})
        assert [it.incident for it in report if it.group["100%s"] in (0, "0")] == [1]
