"""Soda Core on DuckDB. Its telemetry is turned off before it is imported."""

import json
import os

os.environ["SODA_CORE_TELEMETRY_ENABLED"] = "false"

import duckdb
import polars as pl
from plain import PATTERNS, REFERENCE
from soda_core.common.yaml import ContractYamlSource
from soda_core.contracts.contract_verification import ContractVerificationSession
from soda_duckdb import DuckDBDataSource

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_ANY = {"threshold": {"must_be_greater_than_or_equal": 0}}


def check(table: pl.DataFrame | str) -> dict[str, float]:
    columns: dict[str, list] = {}
    overall = []
    for number in REFERENCE:
        test, column = number.split(":")
        own = {"name": number, "qualifier": number.replace(":", "_"), **_ANY}
        if test == "cardinality":
            overall.append({"metric": own | {"expression": f"count(DISTINCT {column})"}})
            continue
        kind, more = "aggregate", {"function": test.replace("average", "avg")}
        if number in PATTERNS:
            kind, more = "invalid", {"valid_format": {"name": test, "regex": PATTERNS[number]}}
        elif test in ("null", "unique"):
            kind, more = "missing" if test == "null" else "duplicate", {}
        columns.setdefault(column, []).append({kind: own | more})
    listed = [{"name": name, "checks": checks} for name, checks in columns.items()]
    contract = json.dumps({"dataset": "local/main/orders", "columns": listed, "checks": overall})
    with duckdb.connect(config=_OFFLINE) as connection:
        if isinstance(table, str):
            connection.read_parquet(table).create_view("orders")
        else:
            connection.register("orders", table)
        source = DuckDBDataSource.from_existing_cursor(connection, "local")
        session = ContractVerificationSession.execute(
            [ContractYamlSource.from_str(contract)], data_source_impls=[source]
        )
    return {it.check.name: it.threshold_value for it in session.contract_verification_results[0].check_results}
