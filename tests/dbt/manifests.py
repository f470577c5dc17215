"""Write small manifests as dbt does, and read a report as dbt's verdicts."""

import json
from pathlib import Path

import fieldhealth as fh


def model(name, *parents, **fields):
    return {
        "unique_id": f"model.shop.{name}",
        "resource_type": "model",
        "name": name,
        "package_name": "shop",
        "fqn": ["shop", name],
        "original_file_path": f"models/{name}.sql",
        "database": "shop",
        "schema": "",
        "relation_name": name,
        "depends_on": {"nodes": [f"model.shop.{parent}" for parent in parents]},
    } | fields


def generic(name, macro, on="t", reads=(), config=None, **arguments):
    package, _, test = macro.rpartition(".")
    package = package or ("dbt_expectations" if test.startswith("expect") else "dbt")
    node = singular(name, "{{ test(**_dbt_generic_test_kwargs) }}", *reads, on, config=config or {})
    node["depends_on"]["macros"] = [f"macro.{package}.test_{test}"]
    arguments["model"] = f"{{{{ get_where_subquery(ref('{on}')) }}}}"
    return node | {"attached_node": f"model.shop.{on}", "test_metadata": {"name": test, "kwargs": arguments}}


def singular(name, code, *reads, **fields):
    own = {"unique_id": f"test.shop.{name}", "resource_type": "test", "original_file_path": "models/schema.yml"}
    return model(name, *reads) | own | {"raw_code": code} | fields


def write_manifest(*nodes, adapter="duckdb", version="manifest/v12", **sections):
    metadata = {"dbt_schema_version": f"https://schemas.getdbt.com/dbt/{version}.json", "adapter_type": adapter}
    content = {"metadata": metadata, "nodes": {node["unique_id"]: node for node in nodes}, **sections}
    Path("target").mkdir(exist_ok=True)
    Path("target/manifest.json").write_text(json.dumps(content))


def load(url="shop.duckdb", top=None, **dbt):
    Path("fieldhealth.yaml").write_text(json.dumps({"dbt": {"url": url, **dbt}, **(top or {})}))
    return fh.Project.load()


def verdicts(report):
    """A test fails if its critical monitor does, and else warns if its other one does."""
    found = {}
    for reading in sorted(report.readings, key=lambda reading: reading.monitor.level != "warning"):
        assert not reading.problem, f"{reading.monitor.title}: {reading.problem}"
        name = reading.monitor.title.removesuffix(":warn").replace("freshness", f"{reading.table}.freshness")
        found.setdefault(name, "pass")
        if reading.fails.any():
            found[name] = "fail" if reading.monitor.level == "critical" else "warn"
    return found
