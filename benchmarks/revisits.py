"""Time a run whose table has stopped incidents beside the same run with none.

Run as `python benchmarks/revisits.py`. Every monitor that counts failing rows has failed on ten earlier days.
"""

import argparse
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import polars as pl
from timing import heading, race, show
from workload import FIRST_DAY, orders, project

BAD_DAYS, LAST_DAY = 10, 12
COLUMNS = ["order_id", "order_uuid", "sku", "status", "amount", "quantity"]


def main(rows: int, rounds: int, folder: Path) -> None:
    is_bad = (pl.col("created_at").dt.date() - pl.lit(FIRST_DAY).dt.date()).dt.total_days() < BAD_DAYS
    path = folder / "orders.parquet"
    sound = orders(rows).drop_nulls(COLUMNS).filter(pl.col("amount").is_not_nan())
    sound.with_columns(pl.when(~is_bad).then(pl.col(name)) for name in COLUMNS).write_parquet(path)
    monitors = [{"test": "null", "column": name} for name in COLUMNS]
    heading(sides=("stopped", "none"))
    for group_by in (None, "store_id"):
        stopped, clean = (
            project(path, monitors, timestamp="created_at", schedule="daily", samples=0, group_by=group_by)
            for _ in range(2)
        )
        for day in range(1, LAST_DAY + 1):
            stopped.run(at=FIRST_DAY + timedelta(day))
            if day > BAD_DAYS:
                clean.run(at=FIRST_DAY + timedelta(day))
        incidents = stopped.store.incidents()
        assert {incident["status"] for incident in incidents} == {"stopped"} and not clean.store.incidents()
        for changed in (False, True):

            def run(side=stopped, changed=changed):
                if changed:
                    os.utime(path)
                return side.run(at=FIRST_DAY + timedelta(LAST_DAY))

            name = f"{len(incidents):,} incidents, source {'changed' if changed else 'unchanged'}"
            show(name, *race(run, lambda run=run, clean=clean: run(clean), rounds), None if changed else 1 / 1.2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(options.rows, options.rounds, Path(name))
