"""What may be a secret reaches neither the output nor the store, and only its owner can read the store."""

import json
import stat
from pathlib import Path

import polars as pl
import pytest

import fieldhealth as fh

NULLS = {"test": "null", "column": "x"}


@pytest.mark.parametrize("url", ["mysql://user:hunter2secret@127.0.0.1", "host=127.0.0.1 password=hunter2secret"])
def test_a_url_is_refused_as_a_store_and_is_not_shown(table, cli, url):
    table.define(NULLS).fill(x=[1])
    outputs = [cli(*command, "--store", url) for command in (["run"], ["incidents", "list"], ["report"])]
    table.top["store"] = url
    table.define(NULLS)
    outputs += [cli("run"), cli("validate", "--format", "json")]
    for done in outputs:
        assert (done.exit_code, "cannot be a URL" in done.output, "hunter2" in done.output) == (2, True, False)
    with pytest.raises(fh.ConfigError, match="cannot be a URL"):
        fh.scan(pl.DataFrame({"x": [1]}), fh.Null("x"), table="t", store=url)
    assert sorted(path.name for path in Path().iterdir()) == ["fieldhealth.yaml", "t.parquet"]


@pytest.fixture
def secrets(table, monkeypatch):
    for name in ("NAME", "COLUMN", "GROUPING", "GROUP", "KEY"):
        monkeypatch.setenv(name, f"hunter2{name.lower()}")
    groups = ["hunter2group", "hunter2group", "open"]
    return table.fill(hunter2column=[1, None, None], hunter2grouping=groups, hunter2key=[1, 2, 3], x=[None, 1, 1])


def test_substituted_names_groups_and_columns_are_shown_and_stored_as_written(secrets, cli, hook):
    secrets.define(
        {"test": "null", "column": "${COLUMN}", "group_by": "${GROUPING}", "groups": ["${GROUP}"], "key": "${KEY}"},
        NULLS | {"name": "x_${NAME}", "description": "for ${NAME}"},
        {"test": "volume", "auto": True, "group_by": "${GROUPING}"},
        schedule="external",
    )
    done = cli("run", "--format", "json")
    first = json.loads(done.stdout)["results"][0]
    assert (first["monitor"], first["column"]) == ("null:${COLUMN}:by:${GROUPING}", "${COLUMN}")
    assert (first["group"], first["value"], first["rows"]) == ({"${GROUPING}": "${GROUP}"}, 1, 2)
    assert secrets.store.incident(1)["samples"] == [{"${KEY}": 2, "${COLUMN}": None}]
    assert fh.Project.load().failing_rows(1)["hunter2key"].to_list() == [2]
    commands = ["run"], ["monitors", "--format", "json"], ["history"], ["incidents", "show", "1"], ["report", "-o", "-"]
    outputs = [done.output, *(cli(*command).output for command in commands), json.dumps(hook.taken[0][2])]
    assert [text for text in outputs if "hunter2" in text] == []
    assert b"hunter2" not in secrets.store.path.read_bytes()
    assert [result.monitor for result in secrets.run(monitor="x_hunter2name")] == ["x_${NAME}"]


def test_a_group_keeps_its_incident_when_it_becomes_a_substitution_and_another_value_is_another_group(
    secrets, monkeypatch
):
    grouped = NULLS | {"group_by": "hunter2grouping"}
    secrets.define(grouped | {"groups": ["hunter2group"]}, schedule="external").run("2026-03-01")
    secrets.define(grouped | {"groups": ["${GROUP}"]}, schedule="external").run("2026-03-02")
    assert [(row["group"], row["occurrences"]) for row in secrets.store.incidents()] == [
        ({"hunter2grouping": "${GROUP}"}, 2)
    ]
    monkeypatch.setenv("GROUP", "another one")
    secrets.run("2026-03-03")
    assert [row["resolution"] for row in secrets.store.incidents(all=True)] == [None, "retired"]


def test_only_its_owner_can_read_a_new_store_and_a_later_choice_is_kept(table):
    table.define(NULLS).fill(x=[None]).run()
    assert stat.S_IMODE(table.store.path.stat().st_mode) == 0o600
    table.store.path.chmod(0o664)
    table.run()
    assert stat.S_IMODE(table.store.path.stat().st_mode) == 0o664


def test_an_explanation_finds_a_masked_group_of_numbers_and_shows_no_substituted_value(table, monkeypatch):
    monkeypatch.setenv("COLUMN", "hunter2column"), monkeypatch.setenv("GROUP", "1234567")
    table.fill(hunter2column=[100] * 100 + [1] * 300, kind=["bad"] * 100 + ["good"] * 300, g=[1234567.0] * 400)
    table.define({"test": "average", "column": "${COLUMN}", "max": 5, "group_by": "g", "groups": ["${GROUP}"]}).run()
    text = fh.Project.load().explain(1)["text"]
    assert "kind = " in text and "${COLUMN}" in text and "hunter2" not in text
    assert table.store.incident(1)["group"] == {"g": "${GROUP}"}
