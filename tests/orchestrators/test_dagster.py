"""The real Dagster runs the checks that are made from a project."""

import json
import shutil
from pathlib import Path

import pytest

from tests.orchestrators.environment import ROOT, call, orders

NULL, VOLUME = {"test": "null", "column": "email"}, {"test": "volume", "min": 1}


@pytest.fixture
def define(table, write):
    """Write a project whose table orders has these monitors, and the example's definitions."""
    shutil.copy(ROOT / "scheduler/dagster_definitions.py", "definitions.py")
    orders("02T05").write_parquet("orders.parquet")

    def project(*monitors, file="fieldhealth.yaml", **settings):
        own = {"source": "orders.parquet", "timestamp": "created_at", "schedule": "daily", "monitors": monitors}
        write(file, json.dumps(table.top | {"tables": {"orders": own | settings}}))

    return project


def materialize(**request):
    done = call("python", Path(__file__).with_name("materialize.py"), json.dumps(request))
    assert done.returncode == 0, done.stdout
    outcome = json.loads(Path("outcome.json").read_text())
    return outcome | {"verdicts": {name: check["verdict"] for name, check in outcome["checks"].items()}}


def test_the_example_holds_back_what_is_downstream_of_a_bad_partition(define, table, hook):
    define(NULL, VOLUME | {"schedule": "hourly"}, NULL | {"enabled": False, "name": "off"}, profile={})
    good = materialize(partition="2026-03-01")
    assert good["success"] and good["materialized"] == ["orders", "revenue"] and hook.events() == []
    assert good["verdicts"] == {"null_email": "passed", "volume": "passed"}
    assert good["checks"]["volume"]["description"].startswith("24 passed")

    bad = materialize(partition="2026-03-02")
    assert not bad["success"] and bad["materialized"] == ["orders"] and hook.events() == [[("opened", 1)]]
    assert bad["verdicts"] == {"null_email": "ERROR", "volume": "passed"}
    check = bad["checks"]["null_email"]
    assert (check["partition"], check["value"], check["rows"], check["incidents"]) == ("2026-03-02", 1, 24, [1])
    assert check["description"] == "email is null in 1 of 24 rows; none allowed (incident 1)"


def test_one_check_runs_alone_over_a_range_of_partitions(define, table):
    define(NULL, VOLUME)
    outcome = materialize(range={"start": "2026-03-01", "end": "2026-03-03"}, checks=["null_email"])
    assert outcome["verdicts"] == {"null_email": "ERROR"} and outcome["materialized"] == []
    assert [(row["monitor"], row["value"]) for row in table.store.history()] == [("null:email", n) for n in (0, 1, 0)]


def test_levels_errors_and_like_names_on_an_asset_without_partitions(define, write):
    monitors = [NULL | {"name": "a b"}, NULL | {"name": "a:b", "level": "critical"}, {"test": "null", "column": "nope"}]
    define(*monitors, {"test": "volume", "auto": True}, VOLUME | {"name": "own"}, schedule="external")
    write(
        "definitions.py",
        """
        import dagster as dg
        from fieldhealth.orchestrators.dagster import asset_checks

        @dg.asset(key=["shop", "sales"], check_specs=[dg.AssetCheckSpec("own", asset=["shop", "sales"])])
        def sales():
            return dg.MaterializeResult(check_results=[dg.AssetCheckResult(passed=True)])

        defs = dg.Definitions([sales], asset_checks=asset_checks(".", {"orders": sales}, fail_on="critical"))
        """,
    )
    outcome = materialize()
    assert outcome["success"] and {check["asset"] for check in outcome["checks"].values()} == {"shop/sales"}
    verdicts, checks = outcome["verdicts"], outcome["checks"]
    assert sorted(verdict for name, verdict in verdicts.items() if name.startswith("a_b_")) == ["ERROR", "WARN"]
    assert verdicts["null_nope"] == "ERROR" and 'no column "nope"' in checks["null_nope"]["description"]
    assert (verdicts["volume"], checks["volume"]["status"]) == ("passed", "learning")
    assert len([name for name in verdicts if name.startswith("own")]) == 2


def test_a_project_that_is_newer_than_the_definitions_hides_nothing(define):
    define(VOLUME, {"test": "unique", "column": "id"})
    define(VOLUME, NULL, file="edited.yaml")
    outcome = materialize(partition="2026-03-02", edited="edited.yaml")
    assert outcome["verdicts"] == {"volume": "passed", "unique_id": "WARN"} and outcome["materialized"] == ["orders"]
    assert "email is null in 1 of 24 rows" in outcome["errors"][0]


def test_assets_that_fit_no_table_or_fit_it_twice_are_refused(define):
    define(NULL)
    script = """
import dagster as dg, fieldhealth as fh
from fieldhealth.orchestrators.dagster import asset_checks
other, raw, clean = map(dg.AssetSpec, ("backorders", ["raw", "orders"], ["clean", "orders"]))
for assets in ([other], [raw, clean], {"order": raw}, ["orders"]):
    try:
        asset_checks(".", assets)
    except fh.ConfigError as error:
        print(error.problems[0].message)
"""
    assert call("python", "-c", script).stdout.splitlines() == [
        "no asset has the name of a table of the project",
        '2 assets could be the table "orders"',
        'no table "order" in the project',
        "an object of type str is no asset",
    ]
