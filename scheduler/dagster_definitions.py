"""Copy this into a Dagster code location, with fieldhealth.yaml beside it, and put in your own assets."""

from pathlib import Path

import dagster as dg

from fieldhealth.orchestrators.dagster import asset_checks

daily = dg.DailyPartitionsDefinition(start_date="2026-01-01")


@dg.asset(partitions_def=daily)
def orders() -> None:
    """Load one day of the table orders."""


@dg.asset(partitions_def=daily, deps=[orders])
def revenue() -> None:
    """This runs only if the day's orders pass their checks."""


checks = asset_checks(Path(__file__).with_name("fieldhealth.yaml"), [orders, revenue], blocking=True)
defs = dg.Definitions(assets=[orders, revenue], asset_checks=checks)
