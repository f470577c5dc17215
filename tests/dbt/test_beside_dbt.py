"""The real dbt builds and tests the project in shop/, and fieldhealth must reach each of its verdicts."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

import fieldhealth as fh
from fieldhealth.sql import sandbox
from tests.dbt.manifests import verdicts

HERE = Path(__file__).parent
DBT = HERE.parent.parent / ".venv/dbt/bin/dbt"
NEED_COMPILING = {
    "at_most_orders_amount__1000",
    "at_most_a_variable",
    "no_blank_names",
    "not_null_real_orders_id",
    "repeated_rows",
    "unique_real_orders_id",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder has the manifest that dbt test wrote in target, and that of dbt source freshness in uncompiled."""
    if not DBT.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("dbt is missing: make .venv/dbt/installed")
    folder = shutil.copytree(HERE / "shop", tmp_path_factory.mktemp("dbt") / "shop")
    with duckdb.connect(folder / "shop.duckdb", config=sandbox.OFFLINE) as connection:
        connection.execute((folder / "raw.sql").read_text())
    given = os.environ | {"DO_NOT_TRACK": "1", "DBT_PROFILES_DIR": str(folder), "PYTHONPATH": ""}
    for command in ("build --exclude-resource-type test", "source freshness", "test"):
        done = subprocess.run([DBT, *command.split()], cwd=folder, env=given, capture_output=True, text=True)
        assert done.returncode == (0 if "build" in command else 1), done.stdout
        if "freshness" in command:
            shutil.copytree(folder / "target", folder / "uncompiled")
    return folder


def dbts_verdicts(folder):
    manifest, tests, sources = (
        json.loads((folder / "target" / name).read_text())
        for name in ("manifest.json", "run_results.json", "sources.json")
    )
    found = {manifest["nodes"][it["unique_id"]]["name"]: it["status"] for it in tests["results"]}
    for source in sources["results"]:
        name = source["unique_id"].rpartition(".")[2].replace("orders", "raw_orders")
        found[f"{name}.freshness"] = source["status"].replace("error", "fail")
    return found


def project(folder, target="target", **settings):
    dbt = {"manifest": str(folder / target / "manifest.json"), "url": str(folder / "shop.duckdb"), **settings}
    Path("fieldhealth.yaml").write_text(json.dumps({"dbt": dbt}))
    return fh.Project.load()


def test_every_verdict_agrees(built):
    expected, loaded = dbts_verdicts(built), project(built)
    assert len(expected) == 56 and set(expected.values()) == {"pass", "warn", "fail"}
    assert verdicts(loaded.run()) == expected
    assert loaded.notes == [] and loaded.validate() == []


def test_without_compiled_sql_the_tests_that_need_it_are_named_and_the_others_agree(built):
    report = project(built, "uncompiled").run(dry_run=True)
    expected = dbts_verdicts(built)
    assert verdicts(report) == {name: verdict for name, verdict in expected.items() if name not in NEED_COMPILING}
    left_out = [note for note in report.notes if "left out" in note]
    assert {note.split("the test ")[1].partition(":")[0] for note in left_out} == NEED_COMPILING
    assert all("dbt compile" in note for note in left_out)


def test_lineage_owners_and_tags_come_along(built):
    loaded = project(built)
    depends_on = {job.table: set(job.depends_on) for job in loaded.context().catalog}
    assert depends_on["orders"] == {"stg_orders", "customers"}  # Through an ephemeral model, and by a relationship.
    assert depends_on["stg_orders"] == {"raw_orders"} and depends_on["revenue_v2"] == {"orders"}
    monitors = {monitor.title: monitor for monitors in loaded.tables.values() for monitor in monitors}
    email = monitors["unique_customers_email"]
    assert (email.owner, email.tags, email.description) == ("crm", ("nightly", "pii"), "One row for each customer.")
    assert monitors["unique_orders_id"].owner == "finance-team"
    assert monitors["source_unique_raw_customers_id"].owner == "ingest"


def test_init_sets_the_folder_up(built, cli, monkeypatch):
    monkeypatch.setenv("DBT_PROFILES_DIR", str(built))
    assert "15 tables" in cli("init", str(built)).stdout
    assert len(Path("fieldhealth.yaml").read_text().splitlines()) == 5
    assert len(verdicts(fh.Project.load().run("customer_history"))) == 2
