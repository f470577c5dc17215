"""The manual's examples run, and its references are complete."""

import re
import shlex
from pathlib import Path

import jsonschema
import polars as pl
import pytest
import typer

import fieldhealth as fh
from fieldhealth.alerts import Channel
from fieldhealth.checks import TESTS
from fieldhealth.cli.commands import app
from fieldhealth.core.errors import Code
from fieldhealth.core.profile_columns import DRIFT, PROFILE
from fieldhealth.onboarding.demo import run_demo
from fieldhealth.project import document, json_schema
from fieldhealth.project.schema import ProjectFile, TableSettings
from tests.activity.logs import append, ended, loads
from tests.dbt.manifests import generic, model, write_manifest
from tests.servers import to_duckdb_file

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_examples_run_in_the_demo(page, cli):
    run_demo(Path())
    loads("lake/sales/orders", range(2)), Path("logs/ingest").mkdir(parents=True)
    append("logs/ingest/a.jsonl", ended("u1", 0))
    if page == "dbt.md":
        to_duckdb_file(pl.read_parquet("data/orders.parquet"), "orders")
        write_manifest(model("orders"), generic("unique_id", "unique", on="orders", column_name="order_id"))
    names = {"__name__": "example"}
    for code in blocks(page, "python"):
        exec(code, names)
    for command in re.findall("^fieldhealth (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        assert cli(*shlex.split(command)).exit_code == 0
    for text in blocks(page, "yaml"):
        Path("example.yaml").write_text(text)
        jsonschema.validate(document.read(Path("example.yaml"), page).value, json_schema())
        if (project := fh.Project.load("example.yaml")).activity:
            assert "run:p1" in str(project.collect(at="2026-03-04")) and not project.validate()
            continue
        report = project.run(at="latest")
        assert report.exit_code < 2 and "no_data" not in str(report), report
    for query in blocks(page, "sql") if page == "profiles.md" else ():
        assert fh.Project.load("example.yaml").sql(query)


def test_every_command_and_option_is_in_the_manual():
    def words(command, name):
        for param in command.params:
            yield from (option for option in param.opts if option.startswith("--") and option != "--version")
        for child, inner in getattr(command, "commands", {}).items():
            yield f"{name} {child}"
            yield from words(inner, f"{name} {child}")

    assert [
        word for word in words(typer.main.get_command(app), "fieldhealth") if word not in PAGES["command-line.md"]
    ] == []


def test_every_key_test_and_code_is_in_the_manual():
    keys = {
        key
        for model in (ProjectFile, Channel, TableSettings, fh.Source, fh.Profile, fh.CustomMetric, *TESTS.values())
        for key in model.model_fields
    }
    manual = PAGES["project-file.md"] + PAGES["tests.md"] + PAGES["alerts.md"] + PAGES["profiles.md"]
    assert [word for word in (*keys, *TESTS) if f"`{word}`" not in manual] == []
    assert dict(re.findall(r"^\| `(\w+)` \| (.*) \|", PAGES["profile-tables.md"], re.MULTILINE)) == {
        name: column.meaning for name, column in (PROFILE | DRIFT).items()
    }
    assert re.findall(r"^\| (FH-\S+)", PAGES["errors.md"], re.MULTILINE) == list(Code)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    assert [link for link in re.findall(r"\]\(([^)#]+)", PAGES[page]) if not (folder / link).exists()] == []


def test_the_guides_new_test_runs_on_every_engine(scan):
    exec(blocks("contributing.md", "python")[0], names := {"__name__": "example"})
    report = scan({"code": ["DE", "Germany", None, "fr"], "g": [1, 1, 2, 2]}, names["Country"]("code", group_by="g"))
    assert [(result.failing, result.rows) for result in report] == [(1, 2), (1, 2)]
    assert report.results[0].message == "code is not a country code in 1 of 2 rows; none allowed"
