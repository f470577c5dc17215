import json
import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from rich.cells import cell_len

import fieldhealth as fh
from fieldhealth.onboarding import demo

NULLS = {"test": "null", "column": "x"}
COMMAND = [sys.executable, "-m", "fieldhealth"]


def as_json(cli, *arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout, parse_constant=pytest.fail)


def test_exit_codes(cli, table):
    table.define(NULLS).fill(x=[1])
    assert cli("run").exit_code == 0
    table.fill(x=[1, None])
    assert cli("run").exit_code == 1
    assert [cli("run", "--fail-on", level).exit_code for level in ("warning", "critical")] == [1, 0]
    table.define(NULLS, {"test": "null", "column": "y"})
    assert cli("run").exit_code == 2


def test_the_json_of_a_run(cli, table):
    table.define(NULLS | {"max": "5%"}, group_by="g", schedule="daily", timezone="Europe/Berlin")
    table.fill(g=["eu"] * 40, x=[None] * 3 + [1] * 37)
    found = as_json(cli, "run", "--at", "2026-03-02")
    assert found["status"] == "failed"
    assert found["results"] == [
        {
            "table": "t",
            "monitor": "null:x:by:g",
            "test": "null",
            "column": "x",
            "metric": "null_percent",
            "mode": "percentage",
            "level": "warning",
            "group": {"g": "eu"},
            "status": "failed",
            "value": 7.5,
            "lower": None,
            "upper": 5,
            "rows": 40,
            "failing": 3,
            "incident": 1,
            "window": {"start": "2026-03-01T00:00:00+01:00", "end": "2026-03-02T00:00:00+01:00"},
            "message": "7.5% of x is null (3 of 40 rows); at most 5% allowed",
        }
    ]


def test_the_options_of_run(cli, table, write):
    table.define(NULLS, {"test": "unique", "column": "x"}).fill(x=[1])
    write("other.csv", "x\n1\n1\n")
    [result] = as_json(cli, "run", "t", "--monitor", "unique:x", "--source", "other.csv", "--store", "s.db")["results"]
    assert result["failing"] == 1
    assert cli("run", "--dry-run").exit_code == 0
    assert not Path(".fieldhealth").exists()
    Path("fieldhealth.yaml").unlink()
    assert [row["id"] for row in as_json(cli, "incidents", "list", "--store", "s.db")] == [1]
    assert as_json(cli, "sql", "SELECT sum(failing) AS n FROM results", "--store", "s.db") == [{"n": 1}]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run", "-c", "nope.yaml"], "cannot read nope.yaml"),
        (["run", "u"], "The tables are: t."),
        (["run", "--monitor", "null:y"], 'Did you mean "null:x"'),
        (["run", "--at", "03/04/2026"], "no date or time"),
        (["run", "--env", "../up"], "cannot name an environment"),
        (["run", "--store", "t.parquet/store.db"], "cannot use the store"),
        (["incidents", "show", "7"], "no incident 7"),
        (["sql", "SELECT nope FROM results"], "nope"),
        (["demo", "."], "already holds other files"),
    ],
)
def test_a_mistake_is_a_message_on_standard_error(cli, table, arguments, says):
    table.define(NULLS).fill(x=[1])
    done = cli(*arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert says in done.stderr


def test_validate(cli, table):
    table.define(NULLS).fill(x=[None])
    assert cli("validate").stdout == "fieldhealth.yaml is valid: 1 table, 1 monitor\n"
    table.fill(y=[1])
    assert (cli("validate").exit_code, cli("validate", "--offline").exit_code) == (2, 0)
    assert as_json(cli, "validate")["errors"][0]["code"] == "FH-CFG-012"


def test_the_demo_finds_its_planted_faults_and_every_listing_fits_80_columns(cli, monkeypatch):
    for _ in range(2):
        assert cli("demo", "--field-tests").exit_code == 0
    monkeypatch.chdir("fieldhealth-demo")
    assert {
        (row["monitor"], row["status"], row["occurrences"]) for row in as_json(cli, "incidents", "list", "--all")
    } == {
        ("regex:sku", "stopped", 1),
        ("null:email:by:region", "open", 3),
        ("unique:order_id", "open", 1),
        ("average:amount:by:region", "open", 1),
        ("cardinality:status", "open", 1),
        ("volume", "open", 1),
    }
    assert [row["status"] for row in as_json(cli, "monitors")].count("failed") == 5
    assert len(as_json(cli, "history", "orders", "--monitor", "regex:sku")) == 7
    assert len(as_json(cli, "incidents", "show", "2")["results"]) == 3
    for arguments in ("run --at latest", "monitors", "history", "incidents list", "incidents show 2"):
        lines = cli(*arguments.split()).stdout.splitlines()
        assert len(lines) > 4 and max(map(len, lines)) <= 80


@pytest.mark.parametrize("weekday", range(7))
def test_the_demos_odd_volume_is_an_ordinary_number_that_the_first_run_finds(weekday):
    today = date(2026, 3, 2 + weekday)
    frame = demo.orders(today)
    [result] = fh.scan(
        frame, fh.Volume(auto=True, timestamp="created_at", schedule="daily"), table="t", store="s.db", at=today
    )
    earlier = frame["created_at"].dt.date().rle().struct.field("len")[:-1]
    assert result.status == "failed" and 0.95 * earlier.min() < result.value < 1.05 * earlier.max()


def test_a_fault_of_ours_does_not_look_like_bad_data(table, monkeypatch):
    from typer.testing import CliRunner

    from fieldhealth.cli.commands import app

    monkeypatch.setattr(fh.Project, "load", lambda *_, **__: 1 / 0)
    assert CliRunner().invoke(app, ["run"]).exit_code == 2


def test_a_closed_pipe_keeps_the_exit_code(table):
    table.define(NULLS).fill(x=[None])
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "run"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, "Error" in done.stderr) == (1, False)


def test_help_groups_the_commands_by_job(cli):
    sections = [section.splitlines() for section in cli("--help").stdout.split("\n\n")]
    jobs = {title: [line.split()[0] for line in lines] for title, *lines in sections}
    assert jobs["Get started:"] == ["demo", "watch", "init", "validate"]
    assert jobs["Respond to failures:"] == ["incidents", "channels"]


def test_long_names_and_messages_are_wrapped_in_their_columns(cli, table):
    table.define(NULLS | {"name": "名" * 30}, NULLS).fill(x=[None])
    lines = cli("run").stdout.splitlines()
    assert max(map(cell_len, lines)) <= 80 and "".join(lines).count("名") == 30
    assert len({cell_len(line.partition("1 of")[0]) for line in lines if "1 of" in line}) == 1


@pytest.mark.parametrize(("no_colour", "expected"), [("", True), ("1", False)])
def test_colours_follow_the_environment(cli, table, monkeypatch, no_colour, expected):
    table.define(NULLS).fill(x=[None])
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("NO_COLOR", no_colour)
    assert ("\x1b[31mfailed" in cli("run").stdout) == expected


UNUSED = {
    "pandas",
    "sklearn",
    "scipy",
    "pyarrow",
    "duckdb",
    "sqlglot",
    "rich.console",
    "requests",
    "apprise",
    "holidays",
}
UNUSED |= {"fieldhealth.sources.text", "fieldhealth.scheduler"}
UNUSED |= {f"fieldhealth.{name}" for name in ("watch", "comparing", "profiling", "activity", "explain", "web")}


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["-c", "import fieldhealth"], {"pandas", "sklearn", "polars"}),
        (["-m", "fieldhealth", "--help"], {"pandas", "sklearn", "polars", "pydantic"}),
        (["-m", "fieldhealth", "run"], UNUSED),
    ],
)
def test_heavy_libraries_are_loaded_only_when_used(table, arguments, absent):
    table.define(NULLS).fill(x=[1])
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, check=True)
    assert not absent & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_sql_prints_a_table_if_it_fits_and_else_a_list(cli, table):
    table.define(NULLS).fill(x=[1]).run()
    assert cli("sql", "SELECT monitor, failing FROM results").stdout == "monitor  failing\nnull:x         0\n"
    assert "\n     monitor  null:x\n" in cli("sql", "FROM results").stdout


def test_a_typo_in_a_listing_does_not_look_healthy(cli, table):
    table.define(NULLS).fill(x=[1]).run()
    assert 'Did you mean "null:x"' in cli("history", "--monitor", "nul:x").stderr
    assert 'knows no table "u"' in cli("incidents", "list", "u").stderr
