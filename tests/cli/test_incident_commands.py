"""Owners, parents, stopped incidents and acceptance on the command line."""

import json
from datetime import UTC, datetime, timedelta

import fieldhealth as fh

TODAY = datetime.now(UTC).date()
DAILY = {"timestamp": "ts", "schedule": "daily"}
MAX = {"test": "max", "column": "x", "max": 5}


def ids(cli, *arguments):
    return [row["id"] for row in json.loads(cli("incidents", *arguments, "--format", "json").stdout)]


def days(table, *values):
    table.fill(ts=[TODAY - timedelta(len(values) - at) for at in range(len(values))], x=values)


def test_owners_and_tags_filter_lists_and_triage(table, cli):
    monitors = [MAX | {"owner": "ada", "tags": ["money"]}, {"test": "null", "column": "x", "level": "critical"}]
    table.define(*monitors, owner="bob", tags="core").fill(x=[9, None]).run()
    assert [ids(cli, "list", "--owner", "ada"), ids(cli, "list", "--tag", "core")] == [[1], [2]]
    assert ids(cli, "ack", "--tag", "money") == ids(cli, "list", "--status", "acknowledged") == [1]
    assert ids(cli, "resolve", "--owner", "nobody") == []
    listed = cli("monitors", "--owner", "bob").stdout
    assert "null:x" in listed and "bob" in listed and "max:x" not in listed
    assert "null:x" not in cli("monitors", "--tag", "money").stdout


def test_show_leads_with_what_broke_and_names_the_unrepaired_windows(table, cli):
    days(table.define(MAX, **DAILY, owner="ada", description="Prices.", runbook="Call.\nThen \x1b[2J wait."), 9, 9, 1)
    for days_ago in (2, 1, 0):
        table.run(TODAY - timedelta(days_ago))
    assert ids(cli, "list", "--status", "stopped") == [1]
    shown, first = cli("incidents", "show", "1").stdout, TODAY - timedelta(3)
    assert shown.startswith(f"Incident 1: t, since {first.day} {first:%b}\nthe maximum of x is 9")
    assert "Owner: ada\nDescription: Prices.\nRunbook: Call.\n  Then \\x1b[2J wait.\n" in shown
    assert f"Unrepaired: 2 windows: {first} to {first + timedelta(1)}\n" in shown
    assert shown.endswith("loaded again: fieldhealth run t\n")


def test_a_table_folds_children_and_json_lists_them_all(table, cli):
    days(table.define(MAX | {"level": "critical"}, MAX | {"test": "min"}, MAX | {"test": "average"}, **DAILY), 9)
    table.run()
    [_, line, total] = cli("incidents", "list").stdout.splitlines()
    assert total.startswith("3 incidents in all.")
    assert "max:x +2 related" in line and ids(cli, "list") == [1, 2, 3]
    assert len(cli("incidents", "list", "--level", "warning").stdout.splitlines()) == 3
    assert fh.Project.load().to_html().partition("<details>")[2].partition("</details>")[0].count("<small>#") == 2
    assert "2 related incidents:" in cli("incidents", "show", "1").stdout
    assert "Look first at: incident 1: t, max:x" in cli("incidents", "show", "2").stdout


def test_a_lasting_change_is_accepted_and_that_is_taken_back(table, cli):
    days(table.define({"test": "average", "column": "x", "auto": True}, **DAILY), *[49, 50, 51] * 8, *[5000] * 6)
    for days_ago in range(6, -1, -1):
        table.run(TODAY - timedelta(days_ago))
    assert "level shift" not in cli("incidents", "list").stdout
    assert "fieldhealth incidents accept 1" in cli("incidents", "show", "1").stdout
    assert cli("incidents", "accept", "1", "-m", "cents").stdout.startswith("Incident 1 is accepted: ")
    assert table.store.incident(1)["resolution"] == "accepted"
    assert "fieldhealth incidents reopen 1" in cli("incidents", "show", "1").stdout
    assert ids(cli, "reopen", "1") == ids(cli, "list", "--status", "open") == [1]
    assert cli("incidents", "accept", "9").exit_code == 2
