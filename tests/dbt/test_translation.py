"""dbt's tests as monitors, from small manifests. The packages' expected verdicts follow from their macros' SQL."""

import json
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from fieldhealth.project.dbt import manifest
from fieldhealth.project.dbt.tables import dbt_tables
from fieldhealth.project.schema import DbtSettings
from tests.dbt.manifests import generic, load, model, singular, verdicts, write_manifest
from tests.servers import to_duckdb_file

T = {
    "id": [1, 2, 3, 4],
    "n": [1, 5, 9, None],
    "m": [1, 4, 9, 0],
    "code": ["ab", "abc", " ", None],
    "g": ["x", "x", None, None],
    "h": [1, 2, 7, 7],
    "rare": [None, None, None, "set"],
}
P = {"id": [1, 2, 3, 4, 5], "kind": ["a", "a", "a", "b", "b"]}
FIRST_THREE = {"row_condition": "id < 4"}
# The test, the arguments of both cases, those with which it passes, and those with which it fails.
CASES = [
    ("not_null", {}, {"column_name": "id"}, {"column_name": "n"}),
    ("unique", {}, {"column_name": "n"}, {"column_name": "g"}),
    ("accepted_values", {"column_name": "g"}, {"values": ["x"]}, {"values": ["X"]}),
    ("relationships", {"to": "ref('p')", "field": "id"}, {"column_name": "id"}, {"column_name": "n"}),
    ("dbt_utils.accepted_range", {"column_name": "n", "min_value": 1, "max_value": 9}, {}, {"inclusive": False}),
    ("dbt_utils.at_least_one", {"column_name": "rare"}, {}, {"config": {"where": "id < 4"}}),
    ("dbt_utils.expression_is_true", {}, {"expression": "n >= m"}, {"expression": "> 1", "column_name": "n"}),
    ("dbt_utils.not_accepted_values", {"column_name": "code"}, {"values": ["a"]}, {"values": ["a", "ab"]}),
    ("dbt_utils.not_constant", {}, {"column_name": "h"}, {"column_name": "h", "group_by_columns": ["g"]}),
    ("dbt_utils.not_empty_string", {"column_name": "code"}, {"trim_whitespace": False}, {}),
    ("dbt_utils.not_null_proportion", {"column_name": "n"}, {"at_least": 0.75}, {"at_least": 0.76}),
    ("dbt_utils.not_null_proportion", {"column_name": "n", "at_least": 0}, {"at_most": 0.75}, {"at_most": 0.7}),
    ("dbt_utils.equal_rowcount", {}, {"compare_model": "ref('t')"}, {"compare_model": "ref('p')"}),
    (
        "dbt_utils.relationships_where",
        {"column_name": "id", "to": "ref('p')", "field": "id", "to_condition": "kind = 'a'"},
        {"from_condition": "id < 4"},
        {},
    ),
    (
        "dbt_utils.unique_combination_of_columns",
        {},
        {"combination_of_columns": ["g", "id"]},
        {"combination_of_columns": ["g", "h"], "quote_columns": True},
    ),
    ("expect_column_values_to_not_be_null", {"column_name": "n"}, FIRST_THREE, {}),
    ("expect_column_values_to_be_null", {"column_name": "rare"}, FIRST_THREE, {}),
    ("expect_column_values_to_be_unique", {"column_name": "h"}, FIRST_THREE, {}),
    ("expect_column_values_to_be_between", {"column_name": "n", "max_value": 9}, {}, {"strictly": True}),
    ("expect_column_value_lengths_to_be_between", {"column_name": "code"}, {"min_value": 1}, {"max_value": 2}),
    ("expect_column_value_lengths_to_equal", {"value": 1}, {"column_name": "g"}, {"column_name": "code"}),
    (
        "expect_column_values_to_be_in_set",
        {"column_name": "n", "value_set": [1, 5, 9], "quote_values": False},
        FIRST_THREE,
        {},
    ),
    ("expect_column_values_to_not_be_in_set", {"column_name": "g"}, {"value_set": ["y"]}, {"value_set": ["x"]}),
    ("expect_column_pair_values_A_to_be_greater_than_B", {"column_A": "n", "column_B": "m"}, {"or_equal": True}, {}),
    ("expect_column_pair_values_to_be_equal", {"column_A": "n", "column_B": "m"}, {"row_condition": "id <> 2"}, {}),
    (
        "expect_compound_columns_to_be_unique",
        {"column_list": ["g", "h"]},
        {"ignore_row_if": "any_value_is_missing"},
        {},
    ),
    ("expect_column_min_to_be_between", {"column_name": "n", "min_value": 1}, {}, {"strictly": True}),
    ("expect_column_max_to_be_between", {"column_name": "n"}, {"max_value": 9}, {"min_value": 9.5}),
    ("expect_column_mean_to_be_between", {"column_name": "n", "max_value": 5}, {}, {"group_by": ["g"]}),
    ("expect_column_sum_to_be_between", {"column_name": "h", "min_value": 17}, {}, FIRST_THREE),
    ("expect_table_row_count_to_be_between", {"min_value": 1}, {}, {"row_condition": "id > 4"}),
    ("expect_table_row_count_to_equal", {}, {"value": 4}, {"value": 5}),
    ("expect_column_to_exist", {}, {"column_name": "ID"}, {"column_name": "gone"}),
    ("expect_table_columns_to_contain_set", {}, {"column_list": ["id", "n"]}, {"column_list": ["id", "gone"]}),
    ("expect_table_columns_to_match_set", {}, {"column_list": list(T)}, {"column_list": ["id", "n"]}),
]


@pytest.fixture
def tables():
    to_duckdb_file(pl.DataFrame(T), "t"), to_duckdb_file(pl.DataFrame(P), "p")
    return [model("t"), model("p")]


def load_on(put, *tests):
    source, _ = put(T, "t"), put(P, "p")
    url = source.get("url") or source["path"]
    scheme = url.partition("://")[0] if "://" in url else "duckdb"
    adapter = {"postgresql": "postgres", "sc": "spark"}.get(scheme, scheme)
    write_manifest(model("t"), model("p"), *tests, adapter=adapter)
    return load(url), adapter


@pytest.mark.not_on("spark", "mariadb")  # MariaDB ignores case and trailing spaces, under dbt too.
def test_each_generic_test_passes_and_fails_as_its_macro_does(put):
    tests, expected = [], {}
    for number, (macro, shared, passing, failing) in enumerate(CASES):
        for verdict, own in (("pass", passing), ("fail", failing)):
            expected[name := f"{macro}_{number}_{verdict}"] = verdict
            tests.append(generic(name, macro, reads=["p"], **shared, **own))
    project, _ = load_on(put, *tests)
    assert project.notes == [] and verdicts(project.run(dry_run=True)) == expected


@pytest.mark.not_on("spark", "sqlite", "mariadb", "clickhouse", "snowflake")
def test_a_null_fails_a_pattern_on_postgresql_only(put):
    project, adapter = load_on(
        put,
        generic("some", "expect_column_values_to_match_regex", column_name="code", regex="b|\\s", **FIRST_THREE),
        generic("start", "expect_column_values_to_match_regex", column_name="code", regex="^a", **FIRST_THREE),
        generic("with_null", "expect_column_values_to_match_regex", column_name="g", regex="x"),
        generic("never", "expect_column_values_to_not_match_regex", column_name="code", regex="z"),
        generic("not_c", "expect_column_values_to_not_match_regex", column_name="code", regex="c"),
    )
    with_null = "fail" if adapter == "postgres" else "pass"
    expected = {"some": "pass", "start": "fail", "with_null": with_null, "never": "pass", "not_c": "fail"}
    assert verdicts(project.run()) == expected


def test_quoted_names_and_compiled_sql_work_in_every_database(put):
    project, _ = load_on(
        put,
        generic("repeats", "unique", column_name="g", config={"error_if": ">1"}),
        singular("joined", "select t.id from {{ ref('t') }} join {{ ref('p') }} on t.n = p.id;", "t", "p"),
    )
    assert verdicts(project.run()) == {"repeats": "warn", "joined": "fail"}


@pytest.mark.not_on("spark")
def test_recency_goes_by_the_time_of_the_run(put):
    source = put({"at": [datetime(2026, 3, 1, 12)]})
    write_manifest(model("t"), generic("recent", "dbt_utils.recency", field="at", datepart="day", interval=2))
    project = load(source.get("url") or source["path"])
    assert [verdicts(project.run(at=f"2026-03-0{day}"))["recent"] for day in (3, 4)] == ["pass", "fail"]


def test_what_cannot_be_carried_over_is_named_and_stops_nothing(tables, cli):
    write_manifest(
        *tables,
        generic("good", "not_null", column_name="id"),
        generic("unknown", "other.is_prime", column_name="id"),
        generic("new_argument", "unique", column_name="id", ignore_case=True),
        generic("too_long_ago", "dbt_utils.recency", field="id", datepart="week", interval=10**6),
        generic("variable", "accepted_values", column_name="g", values=["{{ var('g') }}"]),
        generic("looked_up", "other.has_type") | {"compiled_code": "select 1 where 1 = 2"},
        singular("frozen", "select 1 from {{ ref('t') }} where '{{ run_started_at }}' = ''", "t", compiled_code="..."),
        singular("elsewhere", "select * from audit.log"),
        singular("garbled", "select from where ("),
        singular("damaged", "", config={"limit": "many"}),
        model("outside", resource_type="source", source_name="s", meta={"external_location": "a.csv"}),
        unit_tests={"unit_test.shop.u": model("adds_up", unique_id="unit_test.shop.u", resource_type="unit_test")},
    )
    assert verdicts(load().run()) == {"good": "pass"}
    names = "unknown new_argument too_long_ago variable looked_up frozen elsewhere garbled damaged outside adds_up"
    for command in ("validate", "run"):
        done = cli(command)
        notes = [line for line in done.stderr.splitlines() if "left out" in line]
        assert done.exit_code == 0 and [sum(name in note for note in notes) for name in names.split()] == [1] * 11


def test_a_test_whose_macro_the_project_overrides_runs_its_compiled_sql(tables):
    test = generic("lenient", "not_null", column_name="n") | {"compiled_code": "select * from t where n < 0"}
    macro = {"package_name": "shop", "name": "default__test_not_null"}
    write_manifest(*tables, test, macros={"macro.shop.default__test_not_null": macro})
    assert verdicts(load().run()) == {"lenient": "pass"}


def test_a_tables_window_filter_and_groups_do_not_change_a_verdict_but_its_own_monitors_do(tables):
    write_manifest(*tables, generic("a", "not_null", column_name="n"), generic("b", "unique", column_name="g"))
    own = [{"test": "unique", "name": "b", "column": "id", "level": "critical"}, {"test": "null", "column": "n"}]
    top = {"defaults": {"where": "id < 3", "group_by": "h", "min_rows": 1}, "tables": {"t": {"monitors": own}}}
    assert verdicts(load(top=top).run()) == {"a": "fail", "b": "pass", "null:n:by:h": "pass"}


def test_the_manifest_is_read_anew_and_an_incident_recovers(tables):
    write_manifest(*tables, generic("a", "not_null", column_name="n", config={"error_if": ">5"}))
    project = load()
    assert verdicts(project.run()) == {"a": "warn"}
    before = project.fingerprint()
    write_manifest(*tables, generic("a", "not_null", column_name="n"), generic("b", "unique", column_name="id"))
    assert project.fingerprint() != before and verdicts(project.reloaded().run()) == {"a": "fail", "b": "pass"}
    to_duckdb_file(pl.DataFrame(T).fill_null(0), "t")
    assert project.reloaded().run().exit_code == 0 and project.store.incidents() == []


GRAPH = [
    model("raw", unique_id="model.shop.raw", resource_type="source", source_name="app"),
    model(
        "staged", "raw", tags=["nightly"], fqn=["shop", "staging", "staged"], original_file_path="models/staging/s.sql"
    ),
    model("orders", "staged", tags=["nightly", "finance"]),
    model("report", "orders"),
    model("daily", version=2, tags=["nightly", "old"]),
    *(generic(f"on_{name}", "unique", on=name, column_name="id") for name in ("staged", "orders", "report")),
    generic(
        "link", "relationships", on="report", reads=["raw"], column_name="id", to="source('app', 'raw')", field="id"
    ),
]


@pytest.mark.parametrize(
    ("settings", "tables", "monitors"),
    [
        ({"select": "orders"}, "orders", "on_orders"),
        ({"select": "orders.sql daily.v2"}, "daily_v2 orders", "on_orders"),
        ({"select": "1+orders"}, "orders staged", "on_orders on_staged"),
        ({"select": "orders+"}, "orders raw report", "on_orders on_report link"),
        ({"select": "+orders", "exclude": "link"}, "orders raw staged", "on_orders on_staged"),
        ({"select": "tag:nightly,tag:fin*"}, "orders", "on_orders"),
        ({"select": ["staging", "on_report"]}, "report staged", "on_report on_staged"),
        ({"select": "path:models/staging ord*"}, "orders staged", "on_orders on_staged"),
        ({"select": "source:app"}, "raw report", "link"),
        ({"exclude": "tag:nightly"}, "raw report", "on_report link"),
    ],
)
def test_select_and_exclude_follow_dbts_syntax(settings, tables, monitors):
    write_manifest(*GRAPH)
    found = load(**settings).tables
    assert list(found) == tables.split() and [it.title for own in found.values() for it in own] == monitors.split()


@pytest.mark.parametrize(
    ("select", "said"), [("ordres", 'selects nothing.*Did you mean "orders"'), ("state:modified", "not supported")]
)
def test_a_bad_selector_is_an_error_at_its_line(select, said):
    write_manifest(*GRAPH)
    with pytest.raises(fh.ConfigError, match=f"fieldhealth.yaml:1: .*{said}"):
        load(select=select)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("manifest/v11", "is dbt's manifest v11, and only manifest v12"),
        ("manifest/v13", "is dbt's manifest v13"),
        ("run-results/v6", "is dbt's run-results v6"),
        (b"[]", "is no dbt manifest"),
        (b'{"metadata": {"dbt_schema_v', "is not valid JSON"),
        (b"[" * 5_000, "nests too deep"),
        (b" " * 10_001, "is over 10,000 bytes"),
        (None, "cannot read target/manifest.json"),
    ],
    ids=range(8),
)
def test_a_manifest_that_cannot_be_read_is_refused_by_name(content, said, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_BYTES", 10_000)
    if content:
        write_manifest(version=content)
    if isinstance(content, bytes):
        Path("target/manifest.json").write_bytes(content)
    with pytest.raises(fh.ConfigError, match=said):
        load()


def test_init_keeps_a_warehouses_address_out_of_the_file(tables, cli, write, monkeypatch):
    write("dbt_project.yml", "name: shop\nprofile: shop\n")
    write("profiles.yml", "shop: {target: a, outputs: {a: {type: postgres, host: db, password: hunter22}}}")
    monkeypatch.setenv("DBT_PROFILES_DIR", "."), monkeypatch.delenv("DATABASE_URL", raising=False)
    assert "dbt compile" in cli("init", ".").stderr and not Path("fieldhealth.yaml").exists()
    write_manifest(*tables, generic("a", "unique", column_name="id"))
    assert "fieldhealth init" in cli("watch", ".").stderr
    assert "export DATABASE_URL" in cli("init", ".").stdout and "hunter22" not in Path("fieldhealth.yaml").read_text()
    assert cli("validate", "--offline").exit_code == 0 and "${DATABASE_URL} has no value" in cli("run").output
    monkeypatch.setenv("DATABASE_URL", "duckdb:///shop.duckdb")
    assert [it["status"] for it in json.loads(cli("run", "--format", "json").stdout)["results"]] == ["passed"]


@pytest.mark.parametrize("opening", ["{#", "{{ config("])
def test_jinja_that_is_never_closed_is_left_out_however_often_it_opens(opening):
    write_manifest(model("t"), singular("open", "select 1 from {{ ref('t') }} " + opening * 200_000, "t"))
    assert "left out the test open: its SQL" in str(load().notes)


def test_half_of_a_surrogate_pair_is_replaced_and_a_whole_pair_is_kept():
    write_manifest(model("t"), singular("a\ud800😀", "select 1", "t"))
    assert "left out the test a?😀" in str(load().notes)


def test_odd_macros_and_many_models_of_one_name_still_load():
    macros = {"m": {"package_name": None, "name": 0.5}}
    write_manifest(*(model("t", unique_id=f"model.{number}") for number in range(200)), macros=macros)
    manifest_tables = dbt_tables(DbtSettings(url="shop.duckdb"), Path()).tables
    assert len({table.name for table in manifest_tables}) == 200 and max(len(it.name) for it in manifest_tables) < 20
