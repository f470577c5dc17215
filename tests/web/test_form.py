"""An edit changes what was typed, and nothing else."""

import html
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh
from tests.watch.orders import changed, on_days, orders
from tests.web.client import serving_client


def load(monitor, table=""):
    days = [date(2026, 3, 1) + timedelta(day) for day in range(4)]
    pl.DataFrame({"ts": days, "x": [1, 2, None, 4], "y": [5, 6, 7, 8], "code": ["+1", "+44"] * 2}).write_parquet(
        "t.parquet"
    )
    Path("fieldhealth.yaml").write_text(
        f"tables:\n  t:\n    source: t.parquet\n{table}    monitors:\n      - {monitor}\n"
    )
    return fh.Project.load()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server is enough for all tests, since it follows the project's file as they rewrite it."""
    folder = tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("KIND", "null")
        load("{test: null, column: x}")
        with serving_client() as client:
            yield folder, client


@pytest.fixture
def client(server, monkeypatch):
    folder, client = server
    monkeypatch.chdir(folder)
    return client


def edit(client, action="save", **typed):
    return client.submit(client.get("/setup?table=t&editing=m"), action=action, **typed)


def written():
    return Path("fieldhealth.yaml").read_text().partition("      - ")[2].strip()


@pytest.mark.parametrize(
    ("before", "typed", "after"),
    [
        ('{name: m, test: null, column: x, where: "x > 0 -- no refunds\\nAND y > 0"}', {}, None),
        ('{name: m, test: "${KIND}", column: x}', {}, None),
        ("{name: m, test: rule, sql: x > 0}", {"sql": "x < y"}, '{name: m, test: rule, sql: "x < y"}'),
        (
            "{name: m, test: schema, columns: {x: integer}}",
            {"columns": "x: number\ncode: text", "allow_extra": "false"},
            "{name: m, test: schema, columns: {x: number, code: text}, allow_extra: false}",
        ),
        (
            '{name: m, test: values, column: code, allowed: ["+1", "", "TRUE"]}',
            {"allowed": '+1\n""\nTRUE\n+49'},
            '{name: m, test: values, column: code, allowed: ["+1", "", "TRUE", "+49"]}',
        ),
        (
            "{name: m, test: null, column: x, group_by: code, groups: [a]}",
            {"group_by": "y"},
            "{name: m, test: null, column: x, group_by: y}",
        ),
        (
            "{name: m, test: null, column: x, timestamp: ts, schedule: external, lookback: 7d}",
            {"every": "1d", "lookback": ""},
            "{name: m, test: null, column: x, timestamp: ts, schedule: daily}",
        ),
        (
            '{name: m, test: null, column: x, schedule: {every: 6h, at: "01:15"}}',
            {"every": "12h"},
            '{name: m, test: null, column: x, schedule: {every: 12h, at: "01:15"}}',
        ),
        (
            "{name: m, test: null, column: x, # a, b\n         level: info}",
            {"level": ""},
            "{name: m, test: null, column: x # a, b\n         }",
        ),
        (
            "name: &n m\n        test: volume\n        min: 1\n        description: *n",
            {"level": "info"},
            "name: &n m\n        test: volume\n        min: 1\n        description: *n\n        level: info",
        ),
    ],
)
def test_an_edit_changes_only_what_was_typed(before, typed, after, client, monkeypatch):
    monkeypatch.setenv("KIND", "null")
    load(before)
    assert "m is saved in fieldhealth.yaml" in edit(client, **typed)
    assert written() == (after or before)


def test_a_test_that_no_longer_fits_its_column_is_not_swapped_for_another(client):
    [problem] = load(before := "{name: m, test: average, column: code, max: 5}").validate()
    assert problem.code == "FH-CFG-013"
    assert problem.message.removeprefix("the") in html.unescape(edit(client, level="info"))
    assert written() == before


def test_a_switch_from_the_environment_is_not_overwritten(monkeypatch):
    monkeypatch.setenv("ON", "true")
    with pytest.raises(fh.ConfigError, match=r"switched by \$\{ON\}"):
        load('{name: m, test: null, column: x, enabled: "${ON}"}').workshop("t").set_enabled("m", False)


def test_a_preview_counts_no_data_where_a_run_would_open_an_incident(client):
    load("{name: m, test: average, column: x, max: 9, schedule: daily}", "    timestamp: ts\n")
    assert "in 1 of the last 4" in edit(client, "preview")
    load("{name: m, test: average, column: x, max: 9}", "    timestamp: ts\n")
    assert "Preview: it would fire now<" in edit(client, "preview", where="y > 100")


def test_pages_keep_apart_what_a_monitor_measured_before_an_edit():
    load("{name: m, test: max, column: y, max: 4}").run()
    (project := load("{name: m, test: max, column: x, max: 4, schedule: monthly}")).run()
    with project.store.read() as tx:
        assert [row["value"] for row in tx.dashboard.newest_results("t", "m", 9, 0)] == [4]
        assert [row["value"] for row in tx.charts.incident_history(project.store.incident(1), 9)] == [8]


def test_a_preview_of_watch_shows_its_findings(client):
    load("{name: m, test: watch}", "    timestamp: ts\n    schedule: daily\n")
    changed(orders(), on_days(30), amount=pl.col("amount") * 100).write_parquet("t.parquet")
    page = edit(client, "preview")
    assert "fired in 1 of the last 30 windows" in page and "amount is about 100x" in page
    assert "fired in 0 of the last 30 windows" in edit(client, "preview", ignore="amount")


DISCOVERED = """\
monitor_sets:
  basics:
    - {test: null, each: [x, y], max: 1}  # For all tables.
discover:
  - {source: "*.parquet", monitors: [{use: basics}]}
"""


def test_a_discovered_monitor_is_overridden_or_switched_off_for_its_table_alone(client):
    load("{test: schema}")
    pl.read_parquet("t.parquet").write_parquet("u.parquet")
    Path("fieldhealth.yaml").write_text(DISCOVERED)
    assert "basics (" in client.get("/monitor?table=t&monitor=null:x")
    client.submit(client.get("/setup?table=t&editing=null:x"), action="save", max="0")
    client.submit(client.get("/setup?table=t&editing=null:y"), action="save", name="mine")
    address, origin = f"{client.origin}/monitors?table=u&monitor=null:y", {"Origin": client.origin}
    client.session.post(address, {"action": "disable"}, headers=origin)
    assert Path("fieldhealth.yaml").read_text().removeprefix(DISCOVERED).splitlines() == [
        "tables:",
        "  t:",
        "    monitors:",
        "      - {test: null, column: x, max: 0}",
        "      - {test: null, column: y, max: 1, name: mine}",
        "      - {test: null, column: y, max: 1, enabled: false}",
        "  u:",
        "    monitors:",
        "      - {test: null, column: y, max: 1, enabled: false}",
    ]
    results = {(result.table, result.monitor): result.status for result in fh.Project.load().run(dry_run=True)}
    assert results == {("t", "null:x"): "failed", ("t", "mine"): "passed", ("u", "null:x"): "passed"}


def test_the_form_sets_up_a_comparison(client):
    load("{name: m, test: compare, to: u}\n  u:\n    source: t.parquet")
    typed = {"key": "ts\ncode", "columns": "x", "renamed": "x: y", "tolerance": "1%"}
    assert "m is saved in fieldhealth.yaml" in edit(client, **typed)
    [monitor] = fh.Project.load().tables["t"]
    assert (monitor.key, monitor.columns, monitor.renamed, monitor.tolerance) == (
        ("ts", "code"),
        ("x",),
        {"x": "y"},
        "1%",
    )
