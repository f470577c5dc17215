"""Time the compare test beside datacompy on Polars, and count the rows that it moves out of PostgreSQL.

datacompy is installed into an environment of its own. Its start is not timed, and it stores nothing. It needs
about 12 GB for 10 million rows.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import polars as pl
from databases import load_into, servers
from peers import ENVIRONMENTS, started
from timing import heading, race, show
from workload import orders, project

import fieldhealth as fh
from fieldhealth.sql.dialects.postgres import Postgres

MONITOR = {"test": "compare", "to": "old", "key": "order_id"}


def migrated(old: pl.DataFrame, differing: int) -> pl.DataFrame:
    """A copy in another order. Of the rows that differ, a quarter are missing, a quarter extra and half changed."""
    new = old.sample(fraction=1, shuffle=True, seed=1)
    quarter, row = differing // 4, pl.int_range(pl.len())
    extra = new.head(quarter).with_columns(order_id=-1 - pl.col("order_id"), order_uuid=pl.col("order_uuid") + "x")
    changed = pl.col("quantity") + (row < 2 * quarter)
    return pl.concat([new[quarter:].with_columns(changed), extra])


def counts(report: fh.Report) -> dict[str, int]:
    return {result.metric: result.value for result in report}


def original(rows: int) -> pl.DataFrame:
    (old := orders(rows).with_columns(order_id=pl.int_range(pl.len()))).write_parquet(
        "old.parquet", row_group_size=250_000
    )
    return old


def beside_datacompy(rows: int, differing: int, rounds: int, environments: Path) -> None:
    processor_seconds: tuple[list[float], list[float]] = [], []

    def ours() -> dict:
        start, report = time.process_time(), loaded.run()
        processor_seconds[0].append(time.process_time() - start)
        return counts(report)

    def theirs() -> dict:
        found = ask(paths, False)
        processor_seconds[1].append(found.pop("processor seconds"))
        return found

    def agree(one: dict, other: dict) -> None:
        assert one == other, (one, other)

    paths = [Path("new.parquet").absolute(), Path("old.parquet").absolute()]
    migrated(original(rows), differing).write_parquet(paths[0], row_group_size=250_000)
    loaded = project(paths[0], [MONITOR], {"old": {"source": str(paths[1])}})
    with started("datacompy", environments) as ask:
        show(f"{differing:,} of {rows:,} rows differ", *race(ours, theirs, rounds, agree), 2)
    show("  in processor time", *(statistics.median(side[1:]) for side in processor_seconds), 2)


def rows_moved(old: pl.DataFrame) -> None:
    """Every row that PostgreSQL returns counts, also those with the hashes of ranges."""
    sizes, own = [], Postgres._rows

    def counting(*arguments: object) -> list:
        sizes.append(len(rows := own(*arguments)))
        return rows

    migrated(old, 100).write_parquet("new.parquet", row_group_size=250_000)
    with servers.Postgres(servers.postgres_programs()) as server, patch.object(Postgres, "_rows", counting):
        load_into(server, old, "old")
        for key in ("order_id", "order_uuid"):
            sizes.clear()
            run = project(Path("new.parquet").absolute(), [MONITOR | {"key": key}], {"old": {"source": server.url}}).run
            start, report = time.perf_counter(), run()
            share, seconds = sum(sizes) / old.height, time.perf_counter() - start
            verdict = "met" if share < 0.01 else "MISSED"
            print(f"PostgreSQL and Parquet by {key}: {counts(report)} in {seconds:.0f} s")
            print(f"  {sum(sizes):,} rows moved, which is {share:.2%}; under 1%: {verdict}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["datacompy", "postgres"])
    parser.add_argument("--rows", type=int, help="by default 10 million beside datacompy, and 2 million in PostgreSQL")
    parser.add_argument("--differing", type=int, nargs="*", default=[100, 1_000_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--environments", type=Path, default=ENVIRONMENTS)
    options = parser.parse_args()
    environments = options.environments.absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if "datacompy" in options.parts:
            heading(sides=("ours", "peer"))
            for differing in options.differing:
                beside_datacompy(options.rows or 10_000_000, differing, options.rounds, environments)
        if "postgres" in options.parts:
            rows_moved(original(options.rows or 2_000_000))
