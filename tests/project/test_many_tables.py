"""Defaults, monitor sets, each and discover."""

import json
import os
import re
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import jsonschema
import polars as pl
import psycopg
import pytest

import fieldhealth as fh
from fieldhealth.project import document, json_schema
from fieldhealth.sql import sandbox

LAKE = """
    discover:
      - source: lake/*
        monitors:
          - {test: null, each: "*id"}
    """


def save(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = pl.DataFrame(columns or {"id": [1]})
    frame.write_csv(path) if path.endswith(".csv") else frame.write_parquet(path)


def days(count, rows=20, start=datetime(2026, 3, 1)):
    return [start + timedelta(day, hours=12) for day in range(count) for _ in range(rows)]


@pytest.fixture
def load(write):
    def load(text):
        write("fieldhealth.yaml", text)
        return fh.Project.load()

    return load


def titles(project):
    return {table: [monitor.title for monitor in monitors] for table, monitors in project.tables.items()}


def statuses(report):
    return {(result.table, result.monitor): result.status for result in report}


def run(**options):
    return fh.Project.load().run(**options)


def test_defaults_reach_each_table_that_has_no_setting_of_its_own(load, write):
    write("more.yaml", "defaults: {owner: sales}\ntables: {c: {source: c.csv, monitors: [{test: schema}]}}")
    project = load("""
        include: more.yaml
        defaults: {schedule: daily, owner: data, level: critical, delay: 1h}
        tables:
          a: {source: a.csv, monitors: [{test: schema}, {test: null, column: x, level: info}]}
          b: {source: b.csv, schedule: none, owner: none, monitors: [{test: schema}]}
        """)
    assert [(row["owner"], row["level"], bool(row["schedule"])) for row in project.monitors()] == [
        ("data", "critical", True),
        ("data", "info", True),
        (None, "critical", False),
        ("sales", "critical", True),
    ]
    assert {row["table"]: row["owner"] for row in project.health()["tables"]} == {"a": "data", "b": None, "c": "sales"}


def test_sets_work_across_files_and_a_table_overrides_them(load, write):
    write(
        "more.yaml",
        """
        monitor_sets:
          keys: [{test: null, column: id}, {test: unique, column: id}]
        tables:
          b: {source: b.csv, monitors: [{use: [basics, keys]}]}
        """,
    )
    project = load("""
        include: more.yaml
        monitor_sets:
          basics: [{test: schema}, {use: keys}]
        tables:
          a: {source: a.csv, monitors: [{test: null, column: id, max: 3}, {use: basics}]}
        """)
    assert titles(project) == {"a": ["null:id", "schema", "unique:id"], "b": ["schema", "null:id", "unique:id"]}
    assert [row["from"] for row in project.monitors("a")] == [None, "basics (fieldhealth.yaml:3)", "keys (more.yaml:2)"]
    assert (project.tables["a"][0].max, project.tables["b"][1].max) == (3, None)


def test_an_error_comes_once_at_the_line_that_was_written(load):
    with pytest.raises(fh.ConfigError) as caught:
        load("""
            defaults:
              level: high
            monitor_sets:
              a:
                - {test: nul, column: x}
                - {use: b}
                - {test: schema, each: x}
                - {test: null, each: x, column: y}
                - {test: regex, each: x}
              b: [{use: a}]
              c: {test: schema}
            discover:
              - {source: lake/*, exclud: x}
              - {monitors: [{use: aa}]}
            tables:
              t: {source: t.csv, monitors: [{use: a}]}
              u: {source: u.csv, monitors: [{use: a, level: info}]}
            """)
    assert [(int(it.place.partition(":")[2]), it.message) for it in caught.value.problems] == [
        (2, 'level cannot be "high"'),
        (5, 'unknown test "nul"'),
        (7, "the test schema takes no column, so it takes no each"),
        (8, "each stands in place of column"),
        (9, "pattern is missing"),
        (10, "sets go in a circle: a uses b uses a"),
        (11, "the set c must be a list of monitors"),
        (13, 'unknown key "exclud"'),
        (14, 'no monitor set "aa"'),
        (14, "source is missing"),
        (17, 'unknown key "level"'),
    ]


def test_an_error_of_a_scan_points_at_the_set_or_the_default(load):
    save("lake/a.parquet")
    report = load("""
        monitor_sets:
          basics:
            - {test: null, column: gone, where: none}
            - {test: null, column: id}
        defaults:
          where: nonsense >
        discover: [{source: lake, monitors: [{use: basics}]}]
        """).run()
    assert [reading.problem.place for reading in report.readings] == ["fieldhealth.yaml:3", "fieldhealth.yaml:6"]


def test_a_table_needs_no_monitors_if_another_names_it(load):
    text = """
        tables:
          a: {source: a.csv}
          b: {source: b.csv}
          t: {source: t.csv, monitors: [{test: reference, column: x, to: a.id}, {test: custom_sql, sql: FROM %s}]}
        """
    assert list(load(text % "B").tables) == ["a", "b", "t"]
    with pytest.raises(fh.ConfigError, match="the table b has no monitors"):
        load(text % "bb")


def test_each_takes_the_matching_columns_that_suit_the_test(load):
    save("t.parquet", ID=[1], shop_id=[None], coupon_id=["x"], price=[2.0], note=["y"])
    project = load("""
        tables:
          t:
            source: t.parquet
            monitors:
              - {test: null, each: [id, "*_id"], exclude: coupon*}
              - {test: null, column: shop_id, max: 1}
              - {test: max, each: "[pn]*", max: 5, name: small}
        """)
    assert statuses(project.run()) == {("t", name): "passed" for name in ("null:ID", "null:shop_id", "small:price")}


def test_each_takes_the_columns_of_data_that_stands_in(load):
    project = load("tables: {t: {source: none.csv, monitors: [{test: null, each: '*'}]}}")
    assert statuses(project.run(data=pl.DataFrame({"a": [None, 1]}))) == {("t", "null:a"): "failed"}


def test_a_pattern_must_match_somewhere_and_stops_nothing_if_it_does_not(load):
    save("lake/a.parquet", id=[1])
    save("lake/b.parquet", x=[1])
    report = load("""
        discover:
          - {source: lake/*, exclude: nothing, monitors: [{test: null, each: [id, "*_key"]}]}
          - {source: pond/*}
        tables:
          aa: {level: info}
        """).run()
    assert (statuses(report), report.exit_code) == ({("a", "null:id"): "passed"}, 2)
    assert [f"{it.place} {it.message}" for it in report.problems] == [
        'fieldhealth.yaml:2 each: "*_key" matches no column',
        'fieldhealth.yaml:3 no table matches "pond/*"',
        'fieldhealth.yaml:5 "aa" has no source, and no table of that name is discovered',
    ]


def test_a_column_that_was_matched_and_vanishes_is_not_retired(load):
    save("lake/a.parquet", id=[1], shop_id=[1])
    load(LAKE).run()
    save("lake/a.parquet", id=[1], user_id=[1])
    for _ in range(2):
        assert {name: status for (_, name), status in statuses(run()).items()} == {
            "null:id": "passed",
            "null:user_id": "passed",
            "null:shop_id": "error",
        }
    assert [incident["status"] for incident in fh.Project.load().store.incidents()] == ["open"]
    assert run().notes[0].startswith("vanished from a: shop_id; to let a column go,")
    report = load(LAKE + "tables: {a: {monitors: [{test: null, column: shop_id, enabled: false}]}}").run()
    assert (report.exit_code, report.notes) == (0, [])
    assert load(LAKE.replace('"*id"', '"*id", exclude: shop_id')).run().ok


def test_files_and_folders_are_named_without_their_endings(load, write):
    for path in ("a.csv", "b/day=1/0.parquet", "c.v2.parquet", "d.csv", "d.parquet", "_e.csv", "f_tmp.csv"):
        save(f"lake/{path}")
    write("lake/README.md", "")
    save("lake/{date}.csv")
    os.mkfifo("lake/pipe.csv")
    project = load(LAKE.replace("lake/*", "lake/*\n        exclude: ['*_tmp']"))
    assert list(project.tables) == ["a", "b", "c.v2", "d.csv", "d.parquet"]
    assert 'lake/*" also matches README.md, pipe.csv, {date}.csv,' in project.notes[0]
    assert not Path(".fieldhealth").exists()


def test_a_new_table_is_watched_from_the_next_run_and_a_known_one_keeps_its_name(load):
    save("lake/eu/orders.csv")
    project = load(LAKE.replace("lake/*", "lake/*/*"))
    assert list(statuses(project.run())) == [("orders", "null:id")]
    save("lake/us/orders.csv")
    Path("lake/eu/orders.csv").unlink()
    save("lake/eu/orders.parquet")
    report = project.run()
    assert statuses(report) == {("orders", "null:id"): "passed", ("us.orders", "null:id"): "passed"}
    assert report.notes == ["discovered 1 new table: us.orders"]


@pytest.mark.parametrize("let_go", ["exclude", "forget"])
def test_a_table_that_vanishes_opens_an_incident_until_it_is_let_go(load, let_go):
    save("lake/a.parquet")
    save("lake/b.parquet")
    load(LAKE).run()
    Path("lake/b.parquet").unlink()
    report = run()
    assert statuses(report) == {("a", "null:id"): "passed", ("b", "null:id"): "error"}
    assert report.notes[0].startswith("vanished: b;")
    store = fh.Project.load().store
    assert [incident["table"] for incident in store.incidents()] == ["b"]
    store.forget("b") if let_go == "forget" else load(LAKE.replace("lake/*", "lake/*\n        exclude: b"))
    assert statuses(run()) == {("a", "null:id"): "passed"}
    assert store.incidents() == []


def test_an_unreadable_table_is_named_and_stops_no_other(load, write):
    save("lake/a.parquet")
    write("lake/b.parquet", "not Parquet")
    report = load(LAKE).run()
    assert (statuses(report), report.exit_code) == ({("a", "null:id"): "passed"}, 2)
    assert "the columns of b are not known" in str(report.problems[0])
    report = load(LAKE + "      - {test: schema}\n        timestamp: auto").run()
    assert statuses(report)["a", "schema"] != statuses(report)["b", "schema"] == "error"


def test_an_auto_timestamp_is_chosen_shown_and_kept(load, cli):
    save("lake/a.parquet", id=range(400), made_on=days(20))
    save("lake/lookup.parquet")
    project = load(LAKE + "    timestamp: auto\n        schedule: daily")
    assert cli("validate").stdout.splitlines()[:2] == ["a (by made_on): null:id", "lookup (all rows): null:id"]
    report = project.run(at="2026-03-21")
    assert "timestamp: auto chose made_on for a" in report.notes
    assert [result.rows for result in report] == [20, 1]
    save("lake/a.parquet", id=range(400), made_on=days(20), created_at=days(20))
    assert run(at="2026-03-21").notes == []
    assert [row["timestamp"] for row in json.loads(cli("monitors", "--format", "json").stdout)] == ["made_on", None]


def test_a_young_table_gets_its_timestamp_later(load):
    save("lake/a.parquet", id=range(40), made=days(2))
    assert [it.rows for it in load(LAKE + "    timestamp: auto\n        schedule: daily").run(at="2026-03-03")] == [40]
    save("lake/a.parquet", id=range(200), made=days(10))
    assert [result.rows for result in run(at="2026-03-11")] == [20]


def test_loading_and_an_offline_check_open_no_source(load, cli):
    project = load("discover: [{source: {url: '${UNSET}', table: 'shop.*'}, monitors: [{test: null, each: id}]}]")
    assert (project.validate(offline=True), cli("validate", "--offline").exit_code) == ([], 0)
    assert [problem.message for problem in project.validate()] == ["${UNSET} has no value"]


def test_the_json_schema_knows_the_keys(write):
    write("fieldhealth.yaml", LAKE + "defaults: {level: info}\n    monitor_sets: {a: [{use: b}]}")
    value = document.read(Path("fieldhealth.yaml"), "").value
    jsonschema.validate(value, json_schema())
    value["discover"][0]["monitors"][0]["column"] = "id"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(value, json_schema())


def test_the_tables_of_a_database_are_discovered(put, write):
    put({"id": [1], "note": ["a"]}, "many_a")
    put({"id": [1]}, "many_tmp")
    source = put({"shop_id": [1, None]}, "many_b") | {"table": "MANY_*"}
    entry = {"source": source, "exclude": "*_tmp", "monitors": [{"test": "null", "each": "*id"}]}
    write("fieldhealth.yaml", json.dumps({"discover": [entry], "tables": {"many_a": {"depends_on": "many_b"}}}))
    assert statuses(run()) == {("many_a", "null:id"): "passed", ("many_b", "null:shop_id"): "failed"}


def test_a_schema_is_in_a_name_only_where_two_would_clash_and_a_lost_database_loses_no_table(load):
    with duckdb.connect("shop.duckdb", config=sandbox.OFFLINE) as database:
        database.execute("CREATE SCHEMA eu; CREATE SCHEMA us; CREATE SCHEMA other")
        for name in ("eu.orders", "us.orders", "us.users", "other.users"):
            database.execute(f"CREATE TABLE {name} AS SELECT 1 AS id")
    project = load("discover: [{source: {path: shop.duckdb, table: '??.*'}, monitors: [{test: null, each: id}]}]")
    assert statuses(project.run()) == {(name, "null:id"): "passed" for name in ("eu.orders", "us.orders", "users")}
    Path("shop.duckdb").unlink()
    assert statuses(run()) == {(name, "null:id"): "error" for name in ("eu.orders", "us.orders", "users")}


def on_server(postgres, write, url):
    for number in range(12):
        postgres.put(pl.DataFrame({"id": [1, None] * number}, {"id": pl.Int64}), f"shared_{number:02}")
    entry = {"source": {"url": url, "table": "shared_*"}, "monitors": [{"test": "volume", "min": 0}]}
    write("fieldhealth.yaml", json.dumps({"discover": [entry]}))
    return fh.Project.load()


def test_tables_on_a_server_make_do_with_the_connections_that_it_allows(postgres, write):
    with psycopg.connect(postgres.url, autocommit=True) as server:
        server.execute("CREATE ROLE limited LOGIN PASSWORD 'limited' CONNECTION LIMIT 2 IN ROLE pg_read_all_data")
    url = re.sub("//([^@]*@)?", "//limited:limited@", postgres.url)
    assert [result.value for result in on_server(postgres, write, url).run()] == list(range(0, 24, 2))


def test_a_shared_connection_that_the_server_has_closed_is_replaced(postgres, write, tune):
    tune(tables_at_once=1)

    def close_connections(table, rows):
        if not rows:
            with psycopg.connect(postgres.url, autocommit=True) as server:
                ours = "FROM pg_stat_activity WHERE application_name = 'fieldhealth' AND state = 'idle'"
                closed.extend(server.execute(f"SELECT pg_terminate_backend(pid, 5000) {ours}"))

    closed = []
    report = on_server(postgres, write, postgres.url).run(progress=close_connections)
    assert [result.value for result in report] == list(range(0, 24, 2)) and len(closed) >= 11


def test_a_database_file_is_free_for_writers_once_the_run_has_turned_to_other_tables(load):
    def write_to_it(table, rows):
        if table == "later":
            with duckdb.connect("shop.duckdb", config=sandbox.OFFLINE) as database:
                database.execute("CREATE OR REPLACE TABLE first AS SELECT 1 AS id")

    write_to_it("later", 0)
    save("later.csv")
    project = load(
        "discover: [{source: shop.duckdb, monitors: &all [{test: null, each: id}]}, {source: '*.csv', monitors: *all}]"
    )
    assert statuses(project.run(progress=write_to_it)) == {
        ("first", "null:id"): "passed",
        ("later", "null:id"): "passed",
    }


def test_a_run_of_many_tables_shows_those_in_which_something_is_wrong(load, cli):
    for number in range(30):
        save(f"lake/t{number}.parquet", id=[number or None])
    load(LAKE)
    printed = cli("run").stdout
    assert "t0" in printed and "t1" not in printed and "Nothing is wrong in 29 other tables." in printed


def test_a_note_that_many_tables_have_comes_once(load):
    for name in "abcd":
        save(f"lake/{name}.parquet", id=range(60), made=days(3))
    load(LAKE + "    timestamp: made\n        schedule: daily").run(at="2026-03-02")
    assert run(at="2026-03-04").notes == [
        "a, b, c, d: the window 2026-03-02 was missed; scan it with: fieldhealth run TABLE --at 2026-03-03"
    ]


def test_the_scheduler_discovers_before_it_scans(load, write):
    save("lake/a.parquet", id=range(400), made=days(20))
    write("lake/b.parquet", "not Parquet")
    load(LAKE + "      - {test: volume, min: 1}\n        timestamp: auto\n        schedule: daily")
    report = fh.Scheduler().once("2026-03-21")
    assert [(it.table, it.status) for it in report] == [("a", "passed"), ("a", "passed"), ("b", "error")]
    assert report.results[0].rows == 20 and "timestamp: auto chose made for a" in report.notes


def test_the_resident_scheduler_picks_up_new_tables_and_columns_and_follows_edits(load, tune, until):
    def scanned():
        return {(row["table"], row["monitor"]) for row in store.history()}

    tune(discovery_seconds=0.2, scheduler_tick_seconds=0.05)
    save("lake/a.parquet")
    store = load(LAKE + "    schedule: daily").store
    with fh.Scheduler():
        until(lambda: scanned() == {("a", "null:id")})
        save("new.parquet", id=[1], shop_id=[1], note=["a"])
        Path("new.parquet").rename("lake/b.parquet")
        until(lambda: scanned() == {("a", "null:id"), ("b", "null:id"), ("b", "null:shop_id")})
        load(LAKE.replace("*id", "note") + "    schedule: daily")
        until(lambda: ("b", "null:note") in scanned())
    assert store.incidents() == []


def test_data_that_is_refused_leaves_no_columns_behind(load):
    save("lake/a.parquet")
    save("lake/b.parquet")
    with pytest.raises(fh.ConfigError, match="only replace one table"):
        load(LAKE).run(data=pl.DataFrame({"other_id": [1]}))
    assert run().ok


def test_a_bad_default_causes_no_further_errors(load):
    with pytest.raises(fh.ConfigError) as caught:
        load("defaults: {schedule: dayly}\ntables: {t: {source: t.csv, monitors: [{test: watch}]}}")
    assert len(caught.value.problems) == 1


def test_the_tests_of_a_profile_get_its_auto_timestamp(load):
    save("lake/a.parquet", id=range(400), x=[1.0, 2.0] * 200, made=days(20))
    report = load("""
        defaults: {timestamp: auto, schedule: daily}
        discover:
          - source: lake/*
            profile: {type: time_series}
            monitors: [{test: drift, column: x, max: 1}]
        """).run(at="2026-03-21")
    assert [(result.test, result.status) for result in report] == [("drift", "passed")]


def switch(monitor, enabled):
    fh.Project.load().workshop("a").set_enabled(monitor, enabled)


@pytest.mark.parametrize(
    "tables",
    [
        "",
        "tables:\n      b: {level: info}\n",
        "tables:\n      a:\n        level: info  # Ours.\n",
        "tables:\n      a:\n        monitors:\n          - {test: schema}\n      b: {level: info}\n",
        "tables: {a: {monitors: [{test: schema}]}}\n",
        "tables: {a: {level: info}}\n",
    ],
)
def test_monitors_that_are_switched_off_and_on_again_leave_no_copy(load, tables):
    save("lake/a.parquet", id=[1], shop_id=[1])
    save("lake/b.parquet")
    load(LAKE + tables).discover()
    before = Path("fieldhealth.yaml").read_text()
    for enabled in (False, True):
        switch("null:id", enabled)
        switch("null:shop_id", enabled)
        assert [it.enabled for it in fh.Project.load().tables["a"] if it.test == "null"] == [enabled, enabled]
    assert Path("fieldhealth.yaml").read_text() == before


@pytest.mark.parametrize("entry", ["{test: null, column: id, max: 1}", "{test: null, column: id}  # Ours."])
def test_a_copy_with_a_change_or_a_comment_stays_when_it_is_switched_on(load, entry):
    save("lake/a.parquet")
    load(f"{LAKE}tables:\n      a:\n        monitors:\n          - {entry}\n").discover()
    before = Path("fieldhealth.yaml").read_text()
    switch("null:id", False)
    switch("null:id", True)
    assert Path("fieldhealth.yaml").read_text() == before
